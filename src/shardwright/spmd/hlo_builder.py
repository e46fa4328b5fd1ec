"""Shorthand for the StableHLO ops that partitioning adds."""

from collections.abc import Sequence

import ml_dtypes
import numpy as np

from shardwright.ir.builder import Builder, array
from shardwright.ir.program import Block
from shardwright.ir.types import TensorType, ValueId, element_bits

INDEX = TensorType((), "i32")
_FLOATS = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}


def identity_literal(combiner: str, dtype: str) -> str:
    """The MLIR text of the element that the combiner ignores."""
    bits, is_float = element_bits(dtype), TensorType((), dtype).is_float
    if dtype == "i1":
        return "true" if combiner in ("and", "minimum", "multiply") else "false"
    if combiner not in ("maximum", "minimum", "and"):
        return number_literal(int(combiner == "multiply"), dtype)
    if is_float:
        kind = _FLOATS.get(dtype) or getattr(ml_dtypes, f"float{bits}_{dtype[2:].lower()}")
        sign = -1 if combiner == "maximum" else 1
        extreme = np.array(sign * np.inf, kind)
        if not np.isinf(extreme):  # the type has no infinity
            extreme = np.array(sign * float(ml_dtypes.finfo(kind).max), kind)
        return f"0x{int.from_bytes(extreme.tobytes(), 'little'):X}"
    low, high = (0, 2**bits - 1) if dtype[0] == "u" else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
    return str({"maximum": low, "minimum": high, "and": low + high}[combiner])


def number_literal(number: int, dtype: str) -> str:
    if dtype.startswith("complex"):
        return f"({number}.0, 0.0)"
    return f"{number}.0" if TensorType((), dtype).is_float else str(number)


class HloBuilder(Builder):
    def op(
        self, name: str, operands: Sequence[ValueId], result: TensorType, **attributes: str
    ) -> ValueId:
        return self.add(f"stablehlo.{name}", operands, [result], attributes)[0]

    def literal(self, text: str, like: TensorType) -> ValueId:
        return self.op("constant", [], like, value=f"dense<{text}> : {like.mlir()}")

    def constant(self, number: int, like: TensorType = INDEX) -> ValueId:
        return self.literal(number_literal(number, like.dtype), like)

    def identity(self, combiner: str, like: TensorType) -> ValueId:
        return self.literal(identity_literal(combiner, like.dtype), like)

    def binary(self, name: str, left: ValueId, right: ValueId) -> ValueId:
        return self.op(name, [left, right], self.types[left])

    def compare(self, direction: str, left: ValueId, right: ValueId) -> ValueId:
        how = f"#stablehlo<comparison_direction {direction}>"
        flags = TensorType(self.types[left].shape, "i1")
        return self.op("compare", [left, right], flags, comparison_direction=how)

    def select(self, flags: ValueId, chosen: ValueId, other: ValueId) -> ValueId:
        return self.op("select", [flags, chosen, other], self.types[chosen])

    def convert(self, value: ValueId, dtype: str) -> ValueId:
        return self.op("convert", [value], TensorType(self.types[value].shape, dtype))

    def reshape(self, value: ValueId, shape: tuple[int, ...]) -> ValueId:
        given = self.types[value]
        return (
            value if given.shape == shape else self.op("reshape", [value], given.with_shape(shape))
        )

    def broadcast(
        self, value: ValueId, shape: tuple[int, ...], dims: Sequence[int] = ()
    ) -> ValueId:
        result = self.types[value].with_shape(shape)
        return self.op("broadcast_in_dim", [value], result, broadcast_dimensions=array(dims))

    def pad(self, value: ValueId, dim: int, low: int, high: int) -> ValueId:
        """With zeros. A negative amount cuts cells off."""
        given = self.types[value]
        if not (low or high):
            return value
        amounts = {"edge_padding_low": low, "edge_padding_high": high, "interior_padding": 0}
        return self.op(
            "pad",
            [value, self.constant(0, given.with_shape(()))],
            given.with_size(dim, given.shape[dim] + low + high),
            **{key: array(n * (d == dim) for d in range(given.rank)) for key, n in amounts.items()},
        )

    def slice(self, value: ValueId, dim: int, start: ValueId, size: int) -> ValueId:
        result, zero = self.types[value].with_size(dim, size), self.constant(0)
        starts = [start if d == dim else zero for d in range(result.rank)]
        return self.op("dynamic_slice", [value, *starts], result, slice_sizes=array(result.shape))

    def folding(self, combiner: str, dtype: str) -> Block:
        """A region that applies the combiner to two scalars."""
        left, right = (self.new(TensorType((), dtype)) for _ in range(2))
        with self.block([left, right]) as block:
            self.end([self.binary(combiner, left, right)])
        return block
