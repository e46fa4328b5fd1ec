"""Appends ops to a program, and spells the attributes that they need."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from shardwright.ir.program import CONSTRAINT, RETURN, Block, Op, signature
from shardwright.ir.types import Location, TensorType, ValueId


def array(numbers: Iterable[int], element: str = "i64") -> str:
    listed = ", ".join(map(str, numbers))
    return f"array<{element}: {listed}>" if listed else f"array<{element}>"


def matrix(rows: Sequence[Sequence[int]]) -> str:
    return f"dense<{[list(row) for row in rows]}> : tensor<{len(rows)}x{len(rows[0])}xi64>"


class Builder:
    """New ops go to `ops` and take `location`. New values are added to `types`."""

    def __init__(self, types: list[TensorType]) -> None:
        self.types = types
        self.ops: list[Op] = []
        self.location = Location()

    def new(self, value_type: TensorType) -> ValueId:
        self.types.append(value_type)
        return ValueId(len(self.types) - 1)

    def add(
        self,
        name: str,
        operands: Sequence[ValueId],
        types: Sequence[TensorType],
        attributes: Mapping[str, str] | None = None,
        regions: Sequence[Block] = (),
        combiner: str | None = None,
    ) -> tuple[ValueId, ...]:
        given = tuple([self.types[value] for value in operands])
        made = signature(name, attributes or {}, given, tuple(types), combiner)
        results = tuple(map(self.new, types))
        self.ops.append(Op(made, tuple(operands), results, self.location, tuple(regions)))
        return results

    def bind(self, value: ValueId, to: ValueId) -> None:
        """Defines `value` as another name for `to`."""
        types = (self.types[to],)
        self.ops.append(Op(signature(CONSTRAINT, {}, types, types), (to,), (value,), self.location))

    def end(self, operands: Sequence[ValueId]) -> None:
        self.add(RETURN, operands, [])

    @contextmanager
    def block(self, arguments: Sequence[ValueId] = ()) -> Iterator[Block]:
        """Within it, ops go to a new block."""
        outer, location = self.ops, self.location
        self.ops = []
        yield Block(tuple(arguments), self.ops)
        self.ops, self.location = outer, location
