"""Judges a plan from the program, the hardware and the plan alone. It trusts no planner."""

from shardwright.checker.accounts import check_accounts
from shardwright.checker.dataflow import Dataflow, check_structure
from shardwright.checker.demands import check_demands
from shardwright.checker.routes import check_routes
from shardwright.checker.strategies import check_strategies
from shardwright.checker.violations import Violation
from shardwright.ir.schedule import Schedule
from shardwright.placement.record import PlanRecord


def check(record: PlanRecord, schedule: Schedule) -> list[Violation]:
    """Every violation, in three rounds: one that finds any leaves the next nothing to judge."""
    violations = list(check_structure(record, schedule))
    if violations:
        return violations
    flow = Dataflow(record.placement, schedule)
    violations = [
        *check_strategies(record.placement, schedule),
        *flow.check(),
        *check_routes(flow),
    ]
    accounts = [] if violations else check_accounts(record, schedule)
    return [*violations, *check_demands(record, schedule), *accounts]
