"""Trip counts of loops that step a counter from one constant to another."""

import re

from shardwright.ir.program import CONSTANT, CONSTRAINT, WHILE, Block, Op
from shardwright.ir.types import ValueId

_MIRRORED = {"LT": "GT", "LE": "GE", "GT": "LT", "GE": "LE", "NE": "NE"}
_SIGNS = {"stablehlo.add": 1, "stablehlo.subtract": -1}


def count_trips(body: Block) -> None:
    """Sets `trips` on each `while` whose count can be read off the program."""
    loops = [op for op in body.walk() if op.name == WHILE]
    if loops:
        producers = {value: op for op in body.walk() for value in op.results}
        for loop in loops:
            loop.trips = _Counter(producers).trips(loop)


class _Counter:
    def __init__(self, producers: dict[ValueId, Op]) -> None:
        self._producers = producers

    def trips(self, loop: Op) -> int | None:
        condition, body = loop.regions
        test = self._producers.get(self._origin(condition.ops[-1].operands[0]))
        if test is None or test.name != "stablehlo.compare":
            return None
        direction = test.signature.attributes["comparison_direction"].rstrip(">")[-2:]
        counter, bound = map(self._origin, test.operands)
        if bound in condition.arguments:
            counter, bound, direction = bound, counter, _MIRRORED.get(direction, "")
        if counter not in condition.arguments or direction not in _MIRRORED:
            return None
        slot = condition.arguments.index(counter)
        start, stop = self._constant(loop.operands[slot]), self._constant(bound)
        step = self._step(body.ops[-1].operands[slot], body.arguments[slot])
        if start is None or stop is None or not step:
            return None
        if direction == "NE":
            trips, rest = divmod(stop - start, step)
            return trips if trips >= 0 and not rest else None
        if (step > 0) != (direction in ("LT", "LE")):
            return None
        return max(0, -((start - stop - {"LE": 1, "GE": -1}.get(direction, 0)) // step))

    def _origin(self, value: ValueId) -> ValueId:
        """The value before any op that leaves an integer as it is."""
        while (op := self._producers.get(value)) and op.name in ("stablehlo.convert", CONSTRAINT):
            value = op.operands[0]
        return value

    def _constant(self, value: ValueId) -> int | None:
        op = self._producers.get(self._origin(value))
        if op is None or op.name != CONSTANT:
            return None
        literal = re.match(r"dense<(-?\d+)>", op.signature.attributes["value"])
        return int(literal[1]) if literal else None

    def _step(self, following: ValueId, counter: ValueId) -> int | None:
        op = self._producers.get(self._origin(following))
        if op is None or op.name not in _SIGNS:
            return None
        first, second = map(self._origin, op.operands)
        if second == counter and op.name == "stablehlo.add":
            first, second = second, first
        amount = self._constant(second)
        return _SIGNS[op.name] * amount if first == counter and amount is not None else None
