"""The notes of a StableHLO program, on one mesh."""

from collections import defaultdict
from collections.abc import Mapping

from shardwright.errors import InputError
from shardwright.ir.program import CONSTRAINT, Program
from shardwright.ir.types import ValueId
from shardwright.placement.demands import (
    MANUAL_REGION,
    annotations_of,
    op_demands,
    program_mesh,
    read_demand,
)
from shardwright.placement.mesh import Mesh
from shardwright.placement.notations import sdy
from shardwright.placement.notations.annotations import tiling_of
from shardwright.placement.notations.tiling import common_mesh
from shardwright.placement.notes import Notes
from shardwright.placement.sharding import Demand


def own_mesh(program: Program) -> Mesh:
    """The first that the program names, or else the plainest on which its tilings lie."""
    declared = (sdy.mesh_of(text) for text in program.mesh_symbols.values())
    if mesh := program_mesh(program) or next(filter(None, declared), None):
        return mesh
    try:
        tilings = (tiling_of(*pair) for pair in annotations_of(program))
        return common_mesh(tilings, program.partitions)
    except InputError as error:
        raise InputError(f"{program.source}: {error}") from None


def notes_of(
    program: Program,
    mesh: Mesh,
    argument_pins: Mapping[int, Demand],
    result_pins: Mapping[int, Demand],
) -> Notes:
    """A pin overrides the program's annotation."""
    notes = Notes(mesh)
    for value, argument in zip(program.body.arguments, program.arguments):
        if argument.annotation:
            notes.on_values[value] = read_demand(
                argument.annotation, argument.type, mesh, program, argument.name, by_name=False
            )
    for index, result in enumerate(program.results):
        if result.annotation:
            notes.on_results[index] = read_demand(
                result.annotation, result.type, mesh, program, result.name, by_name=False
            )
    notes.on_values.update({program.body.arguments[i]: pin for i, pin in argument_pins.items()})
    notes.on_results.update(result_pins)
    constraints: dict[ValueId, list[Demand]] = defaultdict(list)
    for op in program.body.walk():
        if op.name == CONSTRAINT:
            demand = notes.on_values[op.results[0]] = op_demands(op, program, mesh, False)[0]
            constraints[op.operands[0]].append(demand)
        elif op.name == MANUAL_REGION:
            demands = [Demand(d.sharding) for d in op_demands(op, program, mesh, False)]
            notes.on_operands[op] = demands[: len(op.operands)]
            notes.on_values.update(zip(op.results, demands[len(op.operands) :]))
    _apply_to_producers(program, notes, constraints)
    return notes


def _apply_to_producers(
    program: Program, notes: Notes, constraints: Mapping[ValueId, list[Demand]]
) -> None:
    """A constraint also says how its value is made, if all on that value agree, and either it
    leaves nothing open or it is the value's only user.
    """
    uses: dict[ValueId, int] = defaultdict(int)
    for op in program.body.walk() if constraints else ():
        for value in op.operands:
            uses[value] += 1
    for value, (first, *others) in constraints.items():
        says_all = not first.open_dims or uses[value] == 1
        if says_all and all(other == first for other in others):
            notes.on_values.setdefault(value, first)
