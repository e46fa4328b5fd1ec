"""Writes ops in MLIR's generic syntax, which needs no knowledge of any op."""

import itertools
from collections import ChainMap
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from shardwright.ir.program import CONSTRAINT, RETURN, Block, Op
from shardwright.ir.types import Location, TensorType, ValueId

ValueTypes = Sequence[TensorType] | Mapping[ValueId, TensorType]


class Value(NamedTuple):
    name: str
    type: TensorType


_type_text = lru_cache(maxsize=4096)(TensorType.mlir)


def quoted(text: str) -> str:
    plain = (chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:02X}" for b in text.encode())
    return f'"{"".join(plain)}"'


def array(numbers: Sequence[int]) -> str:
    return f"array<i64: {', '.join(map(str, numbers))}>" if len(numbers) else "array<i64>"


def declared(values: Sequence[Value]) -> str:
    return ", ".join(f"{value.name}: {_type_text(value.type)}" for value in values)


def types_of(types: Sequence[TensorType]) -> str:
    return ", ".join(map(_type_text, types))


class Text:
    """The lines of one function. Every op takes the current `location`."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.location = Location()
        self._names = itertools.count()
        self._aliases: dict[Location, str] = {}
        self._depth = 2

    def value(self, value_type: TensorType) -> Value:
        return Value(f"%{next(self._names)}", value_type)

    def line(self, text: str) -> None:
        self.lines.append("  " * self._depth + text)

    def aliases(self) -> list[str]:
        """The definitions of the locations that were used."""
        lines = []
        for location, alias in self._aliases.items():
            place = f"{quoted(location.file)}:{location.line}:0" if location.file else "unknown"
            named = f"{quoted(location.scope)}({place})" if location.scope else place
            lines.append(f"{alias} = loc({named})")
        return lines

    def located(self) -> str:
        return f"loc({self._aliases.setdefault(self.location, f'#loc{len(self._aliases)}')})"

    def begin(self, name: str, operands: Sequence[Value], types: Sequence[TensorType]) -> "Pending":
        """Starts an op that has regions. Write each after `region`, then call `end`."""
        results = [self.value(t) for t in types]
        self.line(f"{_head(name, operands, results)} ({{")
        self._depth += 1
        return Pending(operands, results, self.location)

    def region(self, types: Sequence[TensorType], first: bool = True) -> list[Value]:
        arguments = [self.value(t) for t in types]
        self._depth -= 1
        if not first:
            self.line("}, {")
        if arguments:
            self.line(f"^bb0({declared(arguments)}):")
        self._depth += 1
        return arguments

    def end(self, pending: "Pending", attributes: Mapping[str, str]) -> list[Value]:
        self._depth -= 1
        self.location = pending.location
        self.line(f"}}){self._tail(pending.operands, pending.results, attributes)}")
        return pending.results

    def ops(
        self,
        name: str,
        operands: Sequence[Value],
        types: Sequence[TensorType],
        attributes: Mapping[str, str] | None = None,
    ) -> list[Value]:
        results = [self.value(t) for t in types]
        self.line(_head(name, operands, results) + self._tail(operands, results, attributes or {}))
        return results

    def op(
        self, name: str, operands: Sequence[Value], result: TensorType, **attributes: str
    ) -> Value:
        """A StableHLO op with one result."""
        return self.ops(f"stablehlo.{name}", operands, [result], attributes)[0]

    def _tail(
        self, operands: Sequence[Value], results: Sequence[Value], attributes: Mapping[str, str]
    ) -> str:
        pairs = ", ".join(f'"{key}" = {text}' for key, text in attributes.items())
        sides = (types_of([value.type for value in side]) for side in (operands, results))
        return f"{f' {{{pairs}}}' if pairs else ''} : ({') -> ('.join(sides)}) {self.located()}"

    def constant(self, number: int, value_type: TensorType) -> Value:
        literal = f"{number}.0" if value_type.is_float else str(number)
        if value_type.dtype.startswith("complex"):
            literal = f"({literal}, 0.0)"
        return self.op("constant", [], value_type, value=f"dense<{literal}> : {value_type.mlir()}")

    def reshape(self, value: Value, shape: tuple[int, ...]) -> Value:
        same = value.type.shape == shape
        return value if same else self.op("reshape", [value], value.type.with_shape(shape))

    def copy(
        self,
        op: Op,
        operands: Sequence[Value],
        types: Sequence[TensorType],
        attributes: Mapping[str, str],
        outer: Mapping[ValueId, Value],
        value_types: ValueTypes,
    ) -> list[Value]:
        """Writes an op of a program with its regions as they stand, less their constraints."""
        if not op.regions:
            return self.ops(op.name, operands, types, attributes)
        pending = self.begin(op.name, operands, types)
        end = "sdy.return" if op.name.startswith("sdy.") else "stablehlo.return"
        for number, block in enumerate(op.regions):
            arguments = self.region([value_types[v] for v in block.arguments], first=not number)
            self.copy_block(block, arguments, end, outer, value_types)
        return self.end(pending, attributes)

    def copy_block(
        self,
        block: Block,
        arguments: Sequence[Value],
        end: str,
        outer: Mapping[ValueId, Value],
        value_types: ValueTypes,
    ) -> None:
        own = dict(zip(block.arguments, arguments))
        values = ChainMap(own, outer)  # type: ignore[arg-type]
        for op in block.ops:
            self.location, operands = op.location, [values[v] for v in op.operands]
            if op.name == RETURN:
                self.ops(end, operands, [])
            elif op.name == CONSTRAINT:
                own[op.results[0]] = operands[0]
            else:
                types, attributes = [value_types[v] for v in op.results], op.signature.attributes
                own.update(
                    zip(op.results, self.copy(op, operands, types, attributes, values, value_types))
                )


class Pending(NamedTuple):
    operands: Sequence[Value]
    results: list[Value]
    location: Location


def _head(name: str, operands: Sequence[Value], results: Sequence[Value]) -> str:
    names = ", ".join([value.name for value in results])
    return f'{names}{" = " if names else ""}"{name}"({", ".join([v.name for v in operands])})'
