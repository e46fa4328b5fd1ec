"""Which values are one tensor on either side of a loop, a branch or a barrier."""

from typing import NamedTuple

from shardwright.ir.program import BARRIER, CONTROL_FLOW, WHILE, Op
from shardwright.ir.types import ValueId

FOR = "scf.for"
NESTED = CONTROL_FLOW | {FOR, "scf.if", "scf.while"}  # their regions hold ops on tensors


class Carry(NamedTuple):
    """The `values` have one sharding, in which the `feeds`, each an op's operand, are handed on."""

    values: tuple[ValueId, ...]
    feeds: tuple[tuple[Op, int], ...]


def carries(op: Op) -> list[Carry]:
    ends = [region.ops[-1] for region in op.regions]
    if op.name == BARRIER:
        return [Carry((value,), ((op, i),)) for i, value in enumerate(op.results)]
    if op.name in (WHILE, "tf.WhileRegion"):
        slots = zip(op.results, *(region.arguments for region in op.regions))
        return [Carry(values, ((op, i), (ends[-1], i))) for i, values in enumerate(slots)]
    if op.name == FOR:  # three bounds come before the operands, and a counter before the arguments
        slots = zip(op.results, op.regions[0].arguments[1:])
        return [Carry(values, ((op, i + 3), (ends[0], i))) for i, values in enumerate(slots)]
    if op.name == "scf.while":  # the first region hands on a flag, and what the second takes
        before, after = op.regions
        entering = [Carry((v,), ((op, i), (ends[1], i))) for i, v in enumerate(before.arguments)]
        slots = zip(op.results, after.arguments)
        return entering + [Carry(values, ((ends[0], i + 1),)) for i, values in enumerate(slots)]
    return [Carry((v,), tuple((end, i) for end in ends)) for i, v in enumerate(op.results)]
