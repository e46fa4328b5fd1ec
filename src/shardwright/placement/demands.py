"""All that a plan must obey: the user's pins, and the shardings written in the program."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

from shardwright.errors import InputError
from shardwright.ir.program import CONSTRAINT, Argument, Op, Program, Result, Signature
from shardwright.ir.types import TensorType
from shardwright.placement.mesh import Mesh
from shardwright.placement.notations import sdy
from shardwright.placement.notations.annotations import read_annotation
from shardwright.placement.record import Settings
from shardwright.placement.sharding import Demand, Sharding, unevenness

MANUAL_REGION = "sdy.manual_computation"


def annotations_of(program: Program) -> Iterator[tuple[str, TensorType]]:
    """Each distinct annotation, with the type that it is on."""
    ends = [(end.annotation, end.type) for end in program.arguments + program.results]
    inner = (
        pair
        for op in dict.fromkeys(op.signature for op in program.body.walk())
        for pair in stated_by(op)
    )
    return iter(dict.fromkeys((text, whole) for text, whole in (*ends, *inner) if text))


def stated_by(op: Signature) -> list[tuple[str, TensorType]]:
    """The annotation of each operand and result of a constraint or a `shard_map` region."""
    if op.name == CONSTRAINT:
        texts = [op.attributes["sharding"]] * 2
    elif op.name == MANUAL_REGION:
        texts = sdy.shardings_in(op.attributes["in_shardings"] + op.attributes["out_shardings"])
    else:
        return []
    return list(zip(texts, op.operands + op.results))


def program_mesh(program: Program) -> Mesh | None:
    """The first mesh that the program's own annotations name."""
    return next(filter(None, (sdy.mesh_of(text) for text, _ in annotations_of(program))), None)


@lru_cache(maxsize=4096)
def _demand(text: str, whole: TensorType, mesh: Mesh, by_name: bool) -> Demand:
    return read_annotation(text, whole, mesh, by_name)


def read_demand(
    text: str, whole: TensorType, mesh: Mesh, program: Program, place: object, by_name: bool = True
) -> Demand:
    try:
        return _demand(text, whole, mesh, by_name)
    except InputError as error:
        raise InputError(f"{program.source}: the sharding of {place}: {error}") from None


def boundary_demands(
    program: Program, settings: Settings, mesh: Mesh
) -> tuple[Mapping[int, Demand], Mapping[int, Demand]]:
    """Those on arguments and those on results. A pin overrides the program's annotation."""

    def demands(ends: Sequence[Argument | Result], pins: Mapping[int, Demand]) -> dict[int, Demand]:
        found = dict(pins)
        for index, end in enumerate(ends):
            if end.annotation and index not in found:
                found[index] = read_demand(end.annotation, end.type, mesh, program, end.name)
                if problem := unplannable(found[index].sharding, end.type):
                    raise InputError(f"{program.source}: the sharding of {end.name}: {problem}")
        return found

    on_arguments = demands(program.arguments, settings.argument_pins)
    return on_arguments, demands(program.results, settings.result_pins)


def unplannable(sharding: Sharding, whole: TensorType) -> str | None:
    """Why a plan cannot take or give an array so, if it cannot."""
    if sharding.partial or sharding.device is not None:
        return f"{sharding} is neither replicated nor a split over the mesh"
    return unevenness(sharding, whole)


def op_demands(op: Op, program: Program, mesh: Mesh, by_name: bool = True) -> list[Demand]:
    """For each operand and result of a constraint or a `shard_map` region; else nothing.

    Inside a program, a value on one device is kept on all, and a partial sum is finished. A region
    is written for pieces that are cut along its manual axes alone.
    """
    demands = []
    for text, whole in stated_by(op.signature):
        if op.name == MANUAL_REGION:
            text = sdy.only_axes(text, op.signature.attributes["manual_axes"])
        demand = read_demand(text, whole, mesh, program, f"{whole} at {op.location}", by_name)
        demands.append(demand._replace(sharding=Sharding(demand.sharding.dims)))
    return demands
