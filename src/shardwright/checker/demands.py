"""Checks that a plan obeys its pins, the program's constraints, and donation."""

from collections.abc import Iterator

from shardwright.checker.violations import Kind, Violation
from shardwright.ir.schedule import Schedule
from shardwright.placement.demands import boundary_demands, op_demands
from shardwright.placement.record import PlanRecord


def check_demands(record: PlanRecord, schedule: Schedule) -> Iterator[Violation]:
    program, placement = schedule.program, record.placement
    on_arguments, on_results = boundary_demands(program, record.settings, placement.mesh)
    demanded = [
        *((program.arguments[i].name, d, placement.arguments[i]) for i, d in on_arguments.items()),
        *((program.results[i].name, d, placement.results[i]) for i, d in on_results.items()),
    ]
    for op, strategy in zip(schedule.ops, placement.strategies):
        if demands := op_demands(op, program, placement.mesh):
            given = strategy.operands + strategy.results
            demanded += [(str(op.location), *pair) for pair in zip(demands, given)]
    for place, demand, sharding in demanded:
        if not demand.admits(sharding):
            yield Violation(Kind.PIN, place, f"it must be {demand}, but is {sharding}")
    for index, (result, leaves) in enumerate(zip(program.results, placement.results)):
        if result.replaces is not None and program.arguments[result.replaces].donated:
            enters = placement.arguments[result.replaces]
            both_pinned = result.replaces in on_arguments and index in on_results
            if leaves != enters and not both_pinned:
                name = program.arguments[result.replaces].name
                yield Violation(
                    Kind.DONATION, name, f"it enters as {enters} and leaves as {leaves}"
                )
