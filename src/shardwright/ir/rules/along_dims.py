"""Rules of ops that work along some dims and treat the others as a batch."""

from collections.abc import Container

from shardwright.ir.program import Signature
from shardwright.ir.rules.factors import FactorRule, RuleBuilder, reduction_kind


def _batched(op: Signature, working: Container[int]) -> FactorRule:
    rule, shape = RuleBuilder(op), op.operands[0].shape
    rule.align([d for d in range(len(shape)) if d not in working], shape)
    return rule.build()


def _last(op: Signature, count: int) -> range:
    return range(op.operands[0].rank - count, op.operands[0].rank)


def reduce(op: Signature) -> FactorRule:
    rule, folded = RuleBuilder(op), op.ints("dimensions")
    inputs, kept = rule.operands[: len(op.results)], 0
    for d, size in enumerate(op.operands[0].shape):
        if d in folded:
            rule.share(size, *(t[d] for t in inputs), kind=reduction_kind(op))
        else:
            rule.share(size, *(t[d] for t in inputs), *(t[kept] for t in rule.results))
            kept += 1
    linear = (0, 1) if op.combiner == "add" else ()
    return rule.build(op.combiner or "add", accumulator=1, linear=linear)


def window(op: Signature) -> FactorRule:
    """`reduce_window` and `select_and_scatter`: a dim passes if windows leave it as it is."""
    steps = ("window_dimensions", "window_strides", "base_dilations")
    working = {d for name in steps for d, step in enumerate(op.ints(name)) if step != 1}
    padding = op.ints("padding")
    if len(padding) == 1:  # a splat
        padding *= 2 * op.operands[0].rank
    return _batched(op, working | {i // 2 for i, amount in enumerate(padding) if amount})


def scan(op: Signature) -> FactorRule | None:
    """A cumulative sum or the like. Its carry is one slice across the scanned dim."""
    if op.combiner is None or (len(op.operands), len(op.results)) != (2, 2):
        return None
    rule, shape = RuleBuilder(op), op.operands[0].shape
    for kept, d in enumerate(d for d in range(len(shape)) if d != op.number("dimension")):
        carries = (rule.operands[1][kept], rule.results[1][kept])
        rule.share(shape[d], rule.operands[0][d], rule.results[0][d], *carries)
    return rule.build()


def sort(op: Signature) -> FactorRule:
    return _batched(op, [op.number("dimension", default=-1) % op.operands[0].rank])


def top_k(op: Signature) -> FactorRule:
    return _batched(op, _last(op, 1))


def approximate_top_k(op: Signature) -> FactorRule:
    return _batched(op, op.ints("mhlo.backend_config", "reduction_dim") or _last(op, 1))


def fft(op: Signature) -> FactorRule:
    return _batched(op, _last(op, len(op.ints("fft_length"))))


def matrix_routine(op: Signature) -> FactorRule:
    """A factorisation of each matrix in a batch."""
    return _batched(op, _last(op, 2))


def triangular_solve(op: Signature) -> FactorRule:
    rule, shape = RuleBuilder(op), op.results[0].shape
    rule.align(range(len(shape) - 2), shape)
    free = -1 if op.attributes["left_side"] == "true" else -2
    rule.share(shape[free], rule.operands[1][free], rule.results[0][free])
    return rule.build()
