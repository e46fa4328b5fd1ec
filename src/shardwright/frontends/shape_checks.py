"""Verifies the shapes of tosa's and linalg's ops, which jaxlib lets through unseen."""

import math
from collections.abc import Sequence

from shardwright.errors import InputError
from shardwright.ir.loops import loops_of
from shardwright.ir.program import Op, Signature
from shardwright.ir.rules import rule_of
from shardwright.ir.rules.factors import FactorKind
from shardwright.ir.rules.tensor_ops import WINDOWED, padding_of, slice_box, window_spans
from shardwright.ir.types import DYNAMIC


def check_shapes(op: Op) -> None:
    given = op.signature
    try:
        fits = _fits_its_rule(given) and _has_its_sizes(given)
    except (LookupError, ValueError, ZeroDivisionError):
        fits = False
    if not fits:
        listed = ", ".join(map(str, given.operands + given.results))
        raise InputError(
            f"{op.location}: the shapes and attributes of {op.name} do not fit together: {listed}"
        )


def _fits_its_rule(op: Signature) -> bool:
    """The rule must be one that can be made, and must give one size to each factor."""
    loops, rule = loops_of(op) if op.name.startswith("linalg.") else None, rule_of(op)
    ranks = [t.rank for t in op.operands]
    return (not loops or ranks == [len(each) for each in loops.indices]) and all(
        DYNAMIC in (size, rule.sizes[f]) or size == rule.sizes[f]
        for dims, whole in zip(rule.operands + rule.results, op.operands + op.results)
        for (f, *rest), size in zip(dims, whole.shape)
        if not rest and not rule.slide(f) and rule.kinds[f] is not FactorKind.WHOLE
    )


def _has_its_sizes(op: Signature) -> bool:
    """A rule ties no sizes together along a dim that the op pads, cuts, joins or slides over."""
    if not (op.name.startswith("tosa.") and op.operands):
        return True
    given, made = op.operands[0].shape, op.results[0].shape
    if op.name == "tosa.pad" and (edges := padding_of(op)):
        rows = zip(made, given, edges, strict=True)
        return all(_is_sum(size, [old], low + high) for size, old, (low, high) in rows)
    if op.name == "tosa.concat":
        axis = op.number("axis")
        return _is_sum(made[axis], [each.shape[axis] for each in op.operands])
    if op.name == "tosa.slice" and (box := slice_box(op)):
        cuts = zip(box[0], made, given, strict=True)
        return all(start >= 0 and (old == DYNAMIC or start + n <= old) for start, n, old in cuts)
    if op.name == "tosa.reshape":
        return DYNAMIC in given + made or math.prod(given) == math.prod(made)
    if op.name in WINDOWED:
        pads, strides = op.ints("pad"), op.ints("stride")
        return all(
            DYNAMIC in (old, size)
            or size == (old + pads[2 * i] + pads[2 * i + 1] - span) // strides[i] + 1
            for i, (span, old, size) in enumerate(zip(window_spans(op), given[1:], made[1:]))
        )
    return True


def _is_sum(total: int, sizes: Sequence[int], more: int = 0) -> bool:
    return DYNAMIC in (total, *sizes) or total == sum(sizes) + more
