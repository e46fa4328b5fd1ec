"""All that a plan must obey: the user's pins, and the shardings written in the program."""

from collections.abc import Mapping

from shardwright.errors import InputError
from shardwright.ir.program import CONSTRAINT, Op, Program
from shardwright.ir.types import TensorType
from shardwright.placement.annotations import mesh_of, read_annotation, sdy_shardings
from shardwright.placement.mesh import Mesh
from shardwright.placement.record import Settings
from shardwright.placement.sharding import Demand

MANUAL_REGION = "sdy.manual_computation"


def program_mesh(program: Program) -> Mesh | None:
    """The first mesh that the program's own annotations use."""
    texts = [end.annotation for end in program.arguments if end.annotation]
    texts += [end.annotation for end in program.results if end.annotation]
    for op in program.body.walk():
        if op.name in (CONSTRAINT, MANUAL_REGION):
            texts += op.signature.attributes.values()
    return next(filter(None, map(mesh_of, texts)), None)


def _read(text: str, whole: TensorType, mesh: Mesh, program: Program, place: object) -> Demand:
    try:
        return read_annotation(text, whole, mesh)
    except InputError as error:
        raise InputError(f"{program.source}: the sharding of {place}: {error}") from None


def boundary_demands(
    program: Program, settings: Settings, mesh: Mesh
) -> tuple[Mapping[int, Demand], Mapping[int, Demand]]:
    """Those on arguments and those on results. A pin overrides the program's annotation."""
    arguments, results = dict(settings.argument_pins), dict(settings.result_pins)
    for index, argument in enumerate(program.arguments):
        if argument.annotation and index not in arguments:
            arguments[index] = _read(
                argument.annotation, argument.type, mesh, program, argument.name
            )
    for index, result in enumerate(program.results):
        if result.annotation and index not in results:
            results[index] = _read(result.annotation, result.type, mesh, program, result.name)
    return arguments, results


def op_demands(op: Op, program: Program, mesh: Mesh) -> list[Demand]:
    """For each operand and result of a constraint or a `shard_map` region; else nothing."""
    attributes = op.signature.attributes
    if op.name == CONSTRAINT:
        texts = [attributes["sharding"]] * 2
    elif op.name == MANUAL_REGION:
        texts = sdy_shardings(attributes["in_shardings"] + attributes["out_shardings"])
    else:
        return []
    types = op.signature.operands + op.signature.results
    return [_read(text, t, mesh, program, f"{t} at {op.location}") for text, t in zip(texts, types)]
