"""Rules of ops that work along some dims and treat the others as a batch."""

import re
from collections.abc import Container

import numpy as np

from shardwright.ir.program import Signature
from shardwright.ir.rules.factors import (
    FactorRule,
    Reach,
    RuleBuilder,
    Slide,
    period,
    reduction_kind,
)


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


def steps(op: Signature, attribute: str, count: int) -> tuple[int, ...]:
    """Strides or dilations, which are 1 if left out."""
    return op.ints(attribute) or (1,) * count


def padding(op: Signature, count: int) -> list[tuple[int, int]]:
    """The low and high padding of each dim of a window."""
    text = op.attributes.get("padding", "")
    amounts = op.ints("padding") or (0,)
    if packed := re.match(r'dense<"0x(\w+)"', text):
        amounts = tuple(np.frombuffer(bytes.fromhex(packed[1]), "<i8").tolist())
    if len(amounts) == 1:  # a splat
        amounts *= 2 * count
    return list(zip(amounts[::2], amounts[1::2]))


def reduce_window(op: Signature) -> FactorRule:
    rule, shape = RuleBuilder(op), op.results[0].shape
    names = ("window_dimensions", "window_strides", "window_dilations", "base_dilations")
    forms = zip(padding(op, len(shape)), *(steps(op, name, len(shape)) for name in names))
    for d, (edges, size, stride, spread, dilation) in enumerate(forms):
        if (edges, size, stride, dilation) == ((0, 0), 1, 1, 1):
            rule.align([d], shape)
            continue
        span, inputs = (size - 1) * spread + 1, range(len(op.results))
        reaches = tuple(Reach(i, stride, -edges[0], span, dilation) for i in inputs)
        dims = (tensor[d] for tensor in rule.operands[: len(inputs)] + rule.results)
        rule.slide(shape[d], Slide(reaches, period(stride, dilation)), *dims)
    return rule.build()


def select_and_scatter(op: Signature) -> FactorRule:
    """A device redoes each window that touches its piece, and those past the ends scatter zeros.

    That needs a scatter that adds, and no padding, which unlike any number is never selected.
    """
    rule, shape = RuleBuilder(op), op.results[0].shape
    names = ("window_dimensions", "window_strides")
    forms = zip(padding(op, len(shape)), *(steps(op, name, len(shape)) for name in names))
    for d, (edges, size, stride) in enumerate(forms):
        if (edges, size, stride) == ((0, 0), 1, 1):
            rule.align([d], shape)
        elif edges == (0, 0) and op.combiner == "add":
            slide = Slide((Reach(0), Reach(1, span=2 - size, dilation=stride)), stride, size)
            rule.slide(shape[d], slide, *(t[d] for t in rule.operands[:2] + rule.results))
    return rule.build()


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
