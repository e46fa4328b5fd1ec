"""Writes a StableHLO program with a sharding on every value, as sdy or as HloSharding text."""

from collections.abc import Sequence
from functools import cache

from shardwright.backends.stablehlo import Boundary, write_module
from shardwright.ir.carries import NESTED
from shardwright.ir.program import CONSTRAINT, CUSTOM_CALL, Block, Op, Program, Signature, signature
from shardwright.ir.types import TensorType
from shardwright.placement.demands import MANUAL_REGION
from shardwright.placement.mesh import Mesh
from shardwright.placement.notations import hlo_text, sdy
from shardwright.placement.notations.tiling import Kind, Tiling
from shardwright.placement.sharding import Sharding
from shardwright.syntax.tokens import quoted


def mesh_symbol(program: Program, mesh: Mesh) -> str:
    """The program's own name for the mesh, if it has one."""
    named = (name for name, text in program.mesh_symbols.items() if sdy.mesh_of(text) == mesh)
    return next(named, "mesh")


def write_annotated(
    program: Program,
    mesh: Mesh,
    values: Sequence[Sharding],
    results: Sequence[Sharding],
    as_sdy: bool,
) -> str:
    symbol = mesh_symbol(program, mesh)

    @cache
    def stating(shardings: tuple[Sharding, ...], on_op: bool) -> dict[str, str]:
        if as_sdy:
            texts = ", ".join(sdy.write(sharding, mesh, symbol) for sharding in shardings)
            return {"sdy.sharding": f"#sdy.sharding{f'_per_value<[{texts}]>' if on_op else texts}"}
        first, *rest = parts = tuple(Tiling.of(sharding, mesh) for sharding in shardings)
        return {
            "mhlo.sharding": quoted(
                hlo_text.write(Tiling(Kind.TUPLE, parts=parts) if rest else first)
            )
        }

    @cache
    def marked(op: Signature, shardings: tuple[Sharding, ...]) -> Signature:
        name, attributes = op.name, {**op.attributes, **stating(shardings, True)}
        if name == CONSTRAINT and as_sdy:
            name, attributes = (
                "sdy.sharding_constraint",
                {"sharding": stating(shardings, False)["sdy.sharding"]},
            )
        elif name == CONSTRAINT:
            name, attributes = (
                CUSTOM_CALL,
                {"call_target_name": '"Sharding"', **stating(shardings, True)},
            )
        return signature(name, attributes, op.operands, op.results)

    def annotated(op: Op) -> Op:
        made = tuple([values[value] for value in op.results])
        idle = op.name == CONSTRAINT and made[0] == values[op.operands[0]]
        bare = (
            idle or op.name == MANUAL_REGION or not any(t.is_tensor for t in op.signature.results)
        )
        regions = tuple(map(block, op.regions)) if op.name in NESTED else op.regions
        stated = op.signature if bare else marked(op.signature, made)
        return Op(stated, op.operands, op.results, op.location, regions)

    def block(given: Block) -> Block:
        return Block(given.arguments, [*map(annotated, given.ops)])

    def marks(sharding: Sharding, whole: TensorType) -> dict[str, str]:
        return stating((sharding,), False)

    boundary = Boundary([values[value] for value in program.body.arguments], results, marks)
    return write_module(
        program, block(program.body), program.types, mesh, symbol if as_sdy else None, boundary
    )
