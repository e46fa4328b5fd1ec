"""Rules of ops that move elements. A dim that such an op cuts, shifts or joins stays whole."""

import math

from shardwright.ir.program import Signature
from shardwright.ir.rules.factors import FactorKind, FactorRule, RuleBuilder


def broadcast_in_dim(op: Signature) -> FactorRule:
    rule = RuleBuilder(op)
    sources = {d: i for i, d in enumerate(op.ints("broadcast_dimensions"))}
    for d, size in enumerate(op.results[0].shape):
        if d in sources and op.operands[0].shape[sources[d]] == size:
            rule.share(size, rule.results[0][d], rule.operands[0][sources[d]])
        else:
            rule.share(size, rule.results[0][d])
    return rule.build(linear=(0,))


def transpose(op: Signature) -> FactorRule:
    rule = RuleBuilder(op)
    for d, source in enumerate(op.ints("permutation")):
        rule.share(op.results[0].shape[d], rule.results[0][d], rule.operands[0][source])
    return rule.build(linear=(0,))


def reshape(op: Signature) -> FactorRule:
    """Walks both shapes from the major end, sharing what divides both.

    6x4 to 4x6 shares a factor of 2. The rest of both is whole, up to where they line up again.
    """
    rule = RuleBuilder(op)
    if 0 in op.operands[0].shape:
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
    """Static or dynamic: a slice of a dim's full size can only start at 0."""
    rule, shape = RuleBuilder(op), op.operands[0].shape
    rule.align([d for d, size in enumerate(op.results[0].shape) if size == shape[d]], shape)
    return rule.build(linear=(0,))


def dynamic_update_slice(op: Signature) -> FactorRule:
    rule, shape = RuleBuilder(op), op.operands[0].shape
    rule.align([d for d, size in enumerate(op.operands[1].shape) if size == shape[d]], shape)
    return rule.build(linear=(0, 1))


def pad(op: Signature) -> FactorRule:
    rule = RuleBuilder(op)
    padding = zip(*map(op.ints, ("edge_padding_low", "edge_padding_high", "interior_padding")))
    rule.align([d for d, amounts in enumerate(padding) if not any(amounts)], op.results[0].shape)
    return rule.build(linear=(0, 1))


def concatenate(op: Signature) -> FactorRule:
    rule, shape = RuleBuilder(op), op.results[0].shape
    rule.align([d for d in range(len(shape)) if d != op.number("dimension")], shape)
    return rule.build(linear=range(len(op.operands)))


def reverse(op: Signature) -> FactorRule:
    rule, shape = RuleBuilder(op), op.results[0].shape
    rule.align([d for d in range(len(shape)) if d not in op.ints("dimensions")], shape)
    return rule.build(linear=(0,))
