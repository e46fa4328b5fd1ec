"""The boundary of a StableHLO program, by the deep walk.

The first of these decides: the function's own attribute, an annotation that the value reaches
through ops which keep its shape, and the other side of a donated argument's alias.
"""

from collections.abc import Mapping, Sequence

from shardwright.errors import InputError
from shardwright.ir.carries import NESTED
from shardwright.ir.module import Function, Module
from shardwright.ir.program import BARRIER, CONSTRAINT, Argument, Op, Program, Result
from shardwright.ir.rules.elementwise import ELEMENTWISE
from shardwright.ir.types import Location
from shardwright.mesh.boundary import decided_by, passed_over, share_by_alias
from shardwright.mesh.walks import Hit, Reach, Walker
from shardwright.placement.boundary import Computation, Decision, End
from shardwright.placement.demands import MANUAL_REGION, read_demand, stated_by, unplannable
from shardwright.placement.mesh import Mesh
from shardwright.placement.notations import hlo_text
from shardwright.placement.notations.annotations import says_nothing, tiling_of
from shardwright.placement.sharding import Demand

_FREE = Decision(b"{replicated}", "the default")


def _stops(op: Op, position: int) -> Hit | None:
    """`position` counts operands, and then results."""
    if op.name not in (CONSTRAINT, MANUAL_REGION):
        return None
    text = stated_by(op.signature)[position][0]
    return None if says_nothing(text) else Hit(text.encode(), ())


def _keeps_shape(op: Op, position: int) -> bool:
    return (
        op.name in ELEMENTWISE
        and op.signature.operands[position].shape == op.signature.results[0].shape
    )


_REACH = Reach(
    _stops,
    lambda op, number: _stops(op, len(op.operands) + number),
    lambda op, position: [0] * _keeps_shape(op, position),
    lambda op, _: [i for i in range(len(op.operands)) if _keeps_shape(op, i)],
    lambda op: [],
    lambda op: op.name in NESTED or op.name == BARRIER,
    comes_back=True,
)


def identify_program(program: Program) -> tuple[Computation, set[int]]:
    """Also gives the ends, inputs first, for which annotations tie."""
    ends: Sequence[Argument | Result] = program.arguments + program.results
    count, hits = len(program.arguments), _hits(program)
    found = [
        Decision(end.annotation.encode(), "its own attribute")
        if end.annotation and not says_nothing(end.annotation)
        else decided_by(each[0])
        if each
        else None
        for end, each in zip(ends, hits)
    ]
    inputs, outputs = found[:count], found[count:]
    aliases = [
        (result.replaces, number)
        for number, result in enumerate(program.results)
        if result.replaces is not None and program.arguments[result.replaces].donated
    ]
    list(share_by_alias(aliases, inputs, outputs))
    made, warnings, tied = [], [], set()
    for number, (end, decision, each) in enumerate(zip(ends, inputs + outputs, hits)):

        def show(text: bytes, end: Argument | Result = end) -> str:
            try:
                return hlo_text.write(tiling_of(text.decode(), end.type))
            except InputError as error:
                raise InputError(f"{program.source}: the sharding of {end.name}: {error}") from None

        made.append(End(end.name, end.type, decision or _FREE, show((decision or _FREE).sharding)))
        rivals = each if decision and decision.path else []
        ties = list(passed_over(made[-1], rivals, [], show, lambda a, b: show(a) == show(b)))
        warnings += ties
        tied |= {number} if ties else set()
    place = Location(scope=program.source)
    return Computation(program.name, place, made[:count], made[count:], warnings=warnings), tied


def learned_boundary(
    program: Program,
    mesh: Mesh,
    argument_pins: Mapping[int, Demand],
    result_pins: Mapping[int, Demand],
) -> tuple[dict[int, Demand], dict[int, Demand]]:
    """What annotations inside the program say of the arguments and results that are still free.

    State leaves as it entered, so what either side learns goes to the argument, unless the user
    has spoken for one side. Where annotations tie, or JAX could not pass the pieces, none counts.
    """
    if not _has_inner_annotations(program):
        return {}, {}
    found, tied = identify_program(program)
    count = len(program.arguments)
    state = {count + i: r.replaces for i, r in enumerate(program.results) if r.replaces is not None}
    given = {*argument_pins, *(count + i for i in result_pins)}
    given |= {i for i, end in enumerate(program.arguments + program.results) if end.annotation}
    spoken = {state.get(number, number) for number in given}
    learned: dict[int, Demand] = {}
    for number, end in enumerate(found.inputs + found.outputs):
        if end.decision.path and number not in tied and state.get(number, number) not in spoken:
            place = f"{end.type} at {end.decision.path[-1].location}"
            demand = read_demand(end.decision.sharding.decode(), end.type, mesh, program, place)
            if not unplannable(demand.sharding, end.type):
                learned.setdefault(state.get(number, number), demand)
    results = {number - count: demand for number, demand in learned.items() if number >= count}
    return {number: demand for number, demand in learned.items() if number < count}, results


def _has_inner_annotations(program: Program) -> bool:
    return any(op.name in (CONSTRAINT, MANUAL_REGION) for op in program.body.walk())


def _hits(program: Program) -> list[list[Hit]]:
    body = program.body
    if not _has_inner_annotations(program):
        return [[] for _ in program.arguments + program.results]
    walker = Walker(
        Module(program.source, {program.name: Function(program.name, body)}, program.types)
    )
    forward = [list(walker.forward(value, _REACH)) for value in body.arguments]
    return forward + [list(walker.backward(value, _REACH)) for value in body.ops[-1].operands]
