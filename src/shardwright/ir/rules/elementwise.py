"""Rules of ops that treat each element alone, or make elements from nothing."""

import re

from shardwright.ir.program import CONSTANT, CONSTRAINT, Signature
from shardwright.ir.rules.factors import FactorRule, RuleBuilder
from shardwright.ir.types import element_bits

_STABLEHLO = """abs add and atan2 cbrt ceil clamp compare complex convert cosine
    count_leading_zeros divide exponential exponential_minus_one floor imag is_finite log
    log_plus_one logistic map maximum minimum multiply negate not or popcnt power real
    reduce_precision remainder round_nearest_afz round_nearest_even rsqrt select shift_left
    shift_right_arithmetic shift_right_logical sign sine sqrt subtract tan tanh xor"""
_CHLO = """acos acosh asin asinh atan atanh bessel_i1e conj cosh digamma erf erf_inv erfc is_inf
    is_neg_inf is_pos_inf lgamma mulhi next_after polygamma sinh square tan zeta"""

ELEMENTWISE = frozenset(
    [f"stablehlo.{name}" for name in _STABLEHLO.split()]
    + [f"chlo.{name}" for name in _CHLO.split()]
    + [CONSTRAINT]
)

_LINEAR = {
    "stablehlo.add": (0, 1),
    "stablehlo.subtract": (0, 1),
    "stablehlo.negate": (0,),
    "stablehlo.select": (1, 2),
}


def is_widening(op: Signature) -> bool:
    """A conversion that is exact, and so commutes with a sum."""
    if op.name != "stablehlo.convert":
        return False
    source, target = op.operands[0], op.results[0]
    wider = element_bits(target.dtype) > element_bits(source.dtype)
    return source.is_float and target.dtype in ("f32", "f64") and wider


def is_zero(op: Signature) -> bool:
    value = op.attributes.get("value", "")
    return op.name == CONSTANT and bool(re.match(r"dense<(0|-?0\.0+e\+00)>", value))


def elementwise(op: Signature) -> FactorRule:
    rule, result = RuleBuilder(op), op.results[0]
    rule.align(range(result.rank), result.shape)
    linear = _LINEAR.get(op.name, ())
    scales = op.name == "stablehlo.multiply" or (op.name == "stablehlo.divide" and result.is_float)
    if scales or is_widening(op):
        linear = (0,)
    return rule.build(linear=linear)


def bitcast_convert(op: Signature) -> FactorRule:
    """Between widths, the narrower type has one more dim, which stays whole."""
    rule = RuleBuilder(op)
    shape = min(op.operands[0].shape, op.results[0].shape, key=len)
    rule.align(range(len(shape)), shape)
    return rule.build()


def whole(op: Signature) -> FactorRule:
    """For random bits, whose stream would change if split, and for ops on tokens and tuples."""
    return RuleBuilder(op).build()
