"""Tensor types and source locations."""

import math
import re
from dataclasses import dataclass
from functools import cache
from typing import NewType

ValueId = NewType("ValueId", int)


@cache
def element_bits(dtype: str) -> int:
    """Bits that one element takes in memory. A boolean takes a byte, and a token nothing."""
    if inner := re.fullmatch(r"complex<(.*)>", dtype):
        return 2 * element_bits(inner[1])
    width = re.match(r"(?:[su]?i|[bt]?f)(\d+)", dtype)
    if not width:
        return 0
    return 8 if dtype == "i1" else int(width[1])


@dataclass(frozen=True, slots=True)
class TensorType:
    """A static shape and an element type in MLIR's spelling. Prints as `f32[8,128]`.

    A token or tuple is a scalar whose `dtype` is its whole MLIR type.
    """

    shape: tuple[int, ...]
    dtype: str

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size_bytes(self) -> int:
        return -(-math.prod(self.shape) * element_bits(self.dtype) // 8)

    @property
    def is_tensor(self) -> bool:
        return element_bits(self.dtype) > 0

    @property
    def is_float(self) -> bool:
        return self.dtype.startswith(("f", "bf", "complex"))

    @property
    def can_hold_partial_sums(self) -> bool:
        """Narrow types would round or overflow too much, and collectives do not add them."""
        return self.dtype != "i1" and element_bits(self.dtype) >= (16 if self.is_float else 8)

    def with_shape(self, shape: tuple[int, ...]) -> "TensorType":
        return TensorType(shape, self.dtype)

    def mlir(self) -> str:
        if not self.is_tensor:
            return self.dtype
        return f"tensor<{''.join(f'{size}x' for size in self.shape)}{self.dtype}>"

    def __str__(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.shape))}]"


@dataclass(frozen=True, slots=True)
class Location:
    """The user's line that made an op, and its name stack, such as `attn/dot_general`."""

    file: str = ""
    line: int = 0
    scope: str = ""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.file else self.scope or "unknown line"
