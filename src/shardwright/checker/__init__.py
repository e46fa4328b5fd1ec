"""Judges a plan from the program, the hardware and the plan alone. It trusts no planner."""

from shardwright.checker.accounting import check_accounts
from shardwright.checker.dataflow import Dataflow, check_structure
from shardwright.checker.demands import check_demands
from shardwright.checker.routes import check_routes
from shardwright.checker.strategies import check_strategies
from shardwright.checker.violations import Violation
from shardwright.ir.schedule import Schedule
from shardwright.placement.record import PlanRecord


def check(record: PlanRecord, schedule: Schedule) -> list[Violation]:
    """Every violation. A plan that does not line up with the program is judged no further."""
    violations = list(check_structure(record, schedule))
    if violations:
        return violations
    flow = Dataflow(record.placement, schedule)
    return [
        *check_strategies(record.placement, schedule),
        *flow.check(),
        *check_routes(flow),
        *check_demands(record, schedule),
        *check_accounts(record, flow),
    ]
