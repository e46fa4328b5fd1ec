"""The table of factor rules. Supporting an op means a row here, and its test."""

import weakref
from collections.abc import Callable

from shardwright.ir.program import CONSTANT, CUSTOM_CALL, Signature
from shardwright.ir.rules import (
    along_dims,
    contraction,
    custom,
    elementwise,
    indexing,
    linalg,
    movement,
    tensor_ops,
)
from shardwright.ir.rules.factors import FactorRule

_RULES: dict[str, Callable[[Signature], FactorRule | None]] = {
    **dict.fromkeys(elementwise.ELEMENTWISE, elementwise.elementwise),
    **tensor_ops.RULES,
    "linalg.softmax": linalg.softmax,
    CONSTANT: elementwise.elementwise,
    CUSTOM_CALL: custom.custom_call,
    "chlo.ragged_dot": contraction.ragged_dot,
    "chlo.scan": along_dims.scan,
    "chlo.top_k": along_dims.top_k,
    "stablehlo.after_all": elementwise.whole,
    "stablehlo.bitcast_convert": elementwise.bitcast_convert,
    "stablehlo.broadcast_in_dim": movement.broadcast_in_dim,
    "stablehlo.cholesky": along_dims.matrix_routine,
    "stablehlo.concatenate": movement.concatenate,
    "stablehlo.convolution": contraction.convolution,
    "stablehlo.create_token": elementwise.whole,
    "stablehlo.dot_general": contraction.dot_general,
    "stablehlo.dynamic_slice": movement.dynamic_slice,
    "stablehlo.dynamic_update_slice": movement.dynamic_update_slice,
    "stablehlo.fft": along_dims.fft,
    "stablehlo.gather": indexing.gather,
    "stablehlo.get_tuple_element": elementwise.whole,
    "stablehlo.iota": elementwise.elementwise,
    "stablehlo.pad": movement.pad,
    "stablehlo.reduce": along_dims.reduce,
    "stablehlo.reduce_window": along_dims.reduce_window,
    "stablehlo.reshape": movement.reshape,
    "stablehlo.reverse": movement.reverse,
    "stablehlo.rng": elementwise.whole,
    "stablehlo.rng_bit_generator": elementwise.whole,
    "stablehlo.scatter": indexing.scatter,
    "stablehlo.select_and_scatter": along_dims.select_and_scatter,
    "stablehlo.slice": movement.slice_,
    "stablehlo.sort": along_dims.sort,
    "stablehlo.transpose": movement.transpose,
    "stablehlo.triangular_solve": along_dims.triangular_solve,
    "stablehlo.tuple": elementwise.whole,
}

# For the ops of these dialects that have no row of their own.
_BY_DIALECT: dict[str, Callable[[Signature], FactorRule | None]] = {
    "arith": tensor_ops.pointwise,
    "linalg": linalg.structured,
    "math": tensor_ops.pointwise,
}

_MADE: weakref.WeakKeyDictionary[Signature, FactorRule] = weakref.WeakKeyDictionary()


def _declared(op: Signature) -> FactorRule | None:
    make = _RULES.get(op.name) or _BY_DIALECT.get(op.name.partition(".")[0])
    return make(op) if make else None


def has_rule(op: Signature) -> bool:
    return _declared(op) is not None


def rule_of(op: Signature) -> FactorRule:
    """The op's rule. One that has none keeps every dim whole, so it runs replicated."""
    if op not in _MADE:
        _MADE[op] = _declared(op) or elementwise.whole(op)
    return _MADE[op]


def is_linear_in(op: Signature, operands: tuple[int, ...]) -> bool:
    """Whether partial sums in exactly these operands give the partial sums of the result."""
    if not operands:
        return elementwise.is_zero(op) and op.results[0].can_hold_partial_sums
    linear = rule_of(op).linear
    return operands == linear or (
        op.name == "stablehlo.multiply" and (operands, linear) == ((1,), (0,))
    )
