"""Walks from an argument or a result to the annotations that can speak for it.

A walk stops at each annotation, and passes only what its `Reach` allows. It meets annotations in
TensorFlow's order: forward breadth first, with later users before earlier ones, and backward depth
first, with later operands before earlier ones.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from shardwright.ir.carries import carries
from shardwright.ir.module import Function, Module
from shardwright.ir.program import RETURN, Block, Op
from shardwright.ir.types import ValueId


class Hit(NamedTuple):
    """`sharding` is None where the op that ends the walk has none to give."""

    sharding: bytes | None
    path: tuple[Op, ...]  # from the argument or result, and so ending at the annotation


class Call(NamedTuple):
    """Operand `first` of the op is argument 0 of the function."""

    function: Function
    first: int = 0
    gives_results: bool = True
    loops: bool = False  # its results are also its next arguments


class Reach(NamedTuple):
    """What a walk can see and pass. Positions are those of an operand, or of a result."""

    stops_forward: Callable[[Op, int], Hit | None]
    stops_backward: Callable[[Op, int], Hit | None]
    passes_forward: Callable[[Op, int], list[int]]  # to these results
    passes_backward: Callable[[Op, int], list[int]]  # to these operands
    calls: Callable[[Op], list[Call]]
    enters: Callable[[Op], bool]  # an op with regions that carry values
    comes_back: bool  # out of the calls and regions that it enters


class _Place(NamedTuple):
    value: ValueId
    stack: tuple[tuple[Op, Call], ...]
    trail: "tuple[Op, _Place] | None"

    def to(
        self, value: ValueId, op: Op, stack: "tuple[tuple[Op, Call], ...] | None" = None
    ) -> "_Place":
        return _Place(value, self.stack if stack is None else stack, (op, self))

    def path(self) -> tuple[Op, ...]:
        ops, trail = [], self.trail
        while trail:
            ops.append(trail[0])
            trail = trail[1].trail
        return tuple(reversed(ops))


class Walker:
    def __init__(self, module: Module) -> None:
        self.producer: dict[ValueId, Op] = module.producers()
        self.uses: dict[ValueId, list[tuple[Op, int]]] = defaultdict(list)  # latest first
        self._owner: dict[Op | ValueId, Op] = {}  # of a region's arguments and of its return
        for function in module.functions.values():
            self._index(function.body)
        for uses in self.uses.values():
            uses.reverse()

    def _index(self, block: Block) -> None:
        """MLIR makes an op after those in its regions, and lists uses by when they were made."""
        for op in block.ops:
            for region in op.regions:
                self._index(region)
                self._owner.update(dict.fromkeys((*region.arguments, region.ops[-1]), op))
            for position, value in enumerate(op.operands):
                self.uses[value].append((op, position))

    def forward(self, value: ValueId, reach: Reach) -> Iterator[Hit]:
        waiting, seen = deque([_Place(value, (), None)]), set[object]()
        while waiting:
            place = waiting.popleft()
            if _is_new(place, seen):
                for op, position in self.uses.get(place.value, ()):
                    if hit := reach.stops_forward(op, position):
                        yield hit._replace(path=(*place.path(), op))
                    else:
                        waiting += self._onward(place, op, position, reach)

    def _onward(self, place: _Place, op: Op, position: int, reach: Reach) -> Iterator[_Place]:
        owner = self._owner.get(op, op)
        if reach.enters(owner) and (reach.comes_back or op is owner):
            for carry in carries(owner):
                inner = [value for value in carry.values if value not in owner.results]
                if (op, position) in carry.feeds:
                    outer = [
                        value for value in carry.values if value not in inner and reach.comes_back
                    ]
                    yield from (place.to(value, owner) for value in inner + outer)
        elif op.name == RETURN and op is owner and place.stack and reach.comes_back:
            site, call = place.stack[-1]
            if call.gives_results and position < len(site.results):
                yield place.to(site.results[position], site, place.stack[:-1])
            if call.loops:
                yield from self._into_calls(
                    place._replace(stack=place.stack[:-1]), site, position, reach
                )
        yield from (place.to(op.results[i], op) for i in reach.passes_forward(op, position))
        yield from self._into_calls(place, op, position, reach)

    def _into_calls(self, place: _Place, op: Op, position: int, reach: Reach) -> Iterator[_Place]:
        for call in reach.calls(op):
            arguments = call.function.body.arguments
            if 0 <= position - call.first < len(arguments):
                yield place.to(arguments[position - call.first], op, (*place.stack, (op, call)))

    def backward(self, value: ValueId, reach: Reach) -> Iterator[Hit]:
        waiting, seen = [_Place(value, (), None)], set[object]()
        while waiting:
            place = waiting.pop()
            op = self.producer.get(place.value)
            if not _is_new(place, seen):
                continue
            if op and (hit := reach.stops_backward(op, op.results.index(place.value))):
                yield hit._replace(path=(*place.path(), op))
            else:
                waiting += self._back(place, op, reach)

    def _back(self, place: _Place, op: Op | None, reach: Reach) -> Iterator[_Place]:
        owner = op or self._owner.get(place.value)
        if owner and reach.enters(owner) and (op or reach.comes_back):
            for carry in carries(owner):
                for user, position in carry.feeds if place.value in carry.values else ():
                    if position < len(user.operands) and (reach.comes_back or user is not owner):
                        yield place.to(user.operands[position], owner)
        elif owner is None and place.stack and reach.comes_back:
            site, call = place.stack[-1]
            position = call.function.body.arguments.index(place.value)
            if position + call.first < len(site.operands):
                yield place.to(site.operands[position + call.first], site, place.stack[:-1])
        if op is None:
            return
        number = op.results.index(place.value)
        yield from (place.to(op.operands[i], op) for i in reach.passes_backward(op, number))
        for call in reach.calls(op):
            returned = call.function.body.ops[-1].operands
            if call.gives_results and number < len(returned):
                yield place.to(returned[number], op, (*place.stack, (op, call)))


def _is_new(place: _Place, seen: set[object]) -> bool:
    """A value counts once for each op that calls its function, which also ends a recursion."""
    key = (place.value, place.stack[-1][0] if place.stack else None)
    is_new = key not in seen
    seen.add(key)
    return is_new
