"""Rules of ops that move elements. A dim that is cut, padded, joined or reversed has a slide."""

import itertools
import math
from collections.abc import Iterable, Sequence

from shardwright.ir.program import Signature
from shardwright.ir.rules.factors import FactorKind, FactorRule, Reach, RuleBuilder, Slide, period


def broadcast_in_dim(op: Signature) -> FactorRule:
    rule = RuleBuilder(op)
    sources = {d: i for i, d in enumerate(op.ints("broadcast_dimensions"))}
    for d, size in enumerate(op.results[0].shape):
        if d in sources and op.operands[0].shape[sources[d]] == size:
            rule.share(size, rule.results[0][d], rule.operands[0][sources[d]])
        else:
            rule.share(size, rule.results[0][d])
    return rule.build(linear=(0,))


def transpose(op: Signature, attribute: str = "permutation") -> FactorRule:
    rule = RuleBuilder(op)
    for d, source in enumerate(op.ints(attribute)):
        rule.share(op.results[0].shape[d], rule.results[0][d], rule.operands[0][source])
    return rule.build(linear=(0,))


def reshape(op: Signature) -> FactorRule:
    """Walks both shapes from the major end, sharing what divides both.

    6x4 to 4x6 shares a factor of 2. The rest of both is whole, up to where they line up again.
    """
    rule = RuleBuilder(op)
    if min(op.operands[0].shape + op.results[0].shape, default=1) < 1:  # empty, or dynamic
        return rule.build()
    # What is left of each dim, minor first, with the list that takes its factors.
    left = [(n, dim) for n, dim in zip(op.operands[0].shape, rule.operands[0]) if n > 1][::-1]
    right = [(n, dim) for n, dim in zip(op.results[0].shape, rule.results[0]) if n > 1][::-1]
    while left:
        common = math.gcd(left[-1][0], right[-1][0])
        if common > 1:
            rule.share(common, left[-1][1], right[-1][1])
            for side in (left, right):
                size, dim = side.pop()
                if size > common:
                    side.append((size // common, dim))
            continue
        passed = [1, 1]
        while passed[0] == 1 or passed[0] != passed[1]:
            behind = int(passed[1] < passed[0])
            size, dim = (left, right)[behind].pop()
            rule.share(size, dim, kind=FactorKind.WHOLE)
            passed[behind] *= size
    return rule.build(linear=(0,))


def slice_(op: Signature) -> FactorRule:
    return sliced(op, op.ints("start_indices"), op.ints("strides"))


def sliced(
    op: Signature, starts: Sequence[int], strides: Sequence[int], linear: Sequence[int] = (0,)
) -> FactorRule:
    rule = RuleBuilder(op)
    for d, (before, after) in enumerate(zip(op.operands[0].shape, op.results[0].shape)):
        if before == after:
            rule.align([d], op.results[0].shape)
        else:
            _shift(op, rule, d, Reach(0, strides[d], starts[d]))
    return rule.build(linear=linear)


def _shift(op: Signature, rule: RuleBuilder, d: int, *reaches: Reach) -> None:
    slide = Slide(reaches, period(reaches[0].step, reaches[0].dilation), fuses=True)
    dims = (rule.operands[reach.operand][d] for reach in reaches)
    rule.slide(op.results[0].shape[d], slide, rule.results[0][d], *dims)


def dynamic_slice(op: Signature) -> FactorRule:
    """A slice of a dim's full size can only start at 0."""
    rule, shape = RuleBuilder(op), op.operands[0].shape
    rule.align([d for d, size in enumerate(op.results[0].shape) if size == shape[d]], shape)
    return rule.build(linear=(0,))


def dynamic_update_slice(op: Signature) -> FactorRule:
    rule, shape = RuleBuilder(op), op.operands[0].shape
    rule.align([d for d, size in enumerate(op.operands[1].shape) if size == shape[d]], shape)
    return rule.build(linear=(0, 1))


def pad(op: Signature) -> FactorRule:
    names = ("edge_padding_low", "edge_padding_high", "interior_padding")
    return padded(op, zip(*map(op.ints, names)), linear=(0, 1))


def padded(
    op: Signature, padding: Iterable[Sequence[int]], linear: Sequence[int] = ()
) -> FactorRule:
    """From the low, high and interior padding of each dim."""
    rule = RuleBuilder(op)
    for d, (low, high, interior) in enumerate(padding):
        if low or high or interior:
            _shift(op, rule, d, Reach(0, offset=-low, dilation=interior + 1))
        else:
            rule.align([d], op.results[0].shape)
    return rule.build(linear=linear)


def concatenate(op: Signature) -> FactorRule:
    return joined(op, op.number("dimension"))


def joined(op: Signature, dim: int) -> FactorRule:
    rule, shape = RuleBuilder(op), op.results[0].shape
    rule.align([d for d in range(len(shape)) if d != dim], shape)
    starts = itertools.accumulate((t.shape[dim] for t in op.operands[:-1]), initial=0)
    _shift(op, rule, dim, *(Reach(i, offset=-start) for i, start in enumerate(starts)))
    return rule.build(linear=range(len(op.operands)))


def reverse(op: Signature) -> FactorRule:
    return mirrored(op, op.ints("dimensions"))


def mirrored(op: Signature, dims: Sequence[int]) -> FactorRule:
    rule, shape = RuleBuilder(op), op.results[0].shape
    rule.align([d for d in range(len(shape)) if d not in dims], shape)
    for d in dims:
        _shift(op, rule, d, Reach(0, step=-1, offset=shape[d] - 1))
    return rule.build(linear=(0,))
