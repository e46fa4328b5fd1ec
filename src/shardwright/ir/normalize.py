"""Rewrites that XLA would make anyway, made first so that plans describe what really runs.

Loop invariants leave the carry, dead ops and carries go, and each user gets its own copy of a cheap
producer: a shared mask or constant would otherwise tie distant layers to one placement.
"""

from collections.abc import Iterable

from shardwright.ir.program import (
    CONSTANT,
    CONSTRAINT,
    CONTROL_FLOW,
    WHILE,
    Block,
    Op,
    Program,
    Signature,
    signature,
)
from shardwright.ir.rules.elementwise import is_widening
from shardwright.ir.trips import count_trips
from shardwright.ir.types import TensorType, ValueId

_VIEWS = ("stablehlo.broadcast_in_dim", "stablehlo.iota", "stablehlo.transpose")
_EFFECTS = (CONSTRAINT, *(f"stablehlo.{name}" for name in ("infeed", "outfeed", "send", "recv")))
_LONGEST_COPIED_LITERAL = 200  # characters; longer ones are tables worth holding once


def is_view(op: Signature) -> bool:
    """Whether any user can compute the op's elements as it reads them, at no cost."""
    if op.name == CONSTANT:
        return len(op.attributes["value"]) <= _LONGEST_COPIED_LITERAL
    if op.name == "stablehlo.reshape":
        before, after = ([n for n in t.shape if n != 1] for t in op.operands + op.results)
        return before == after
    return op.name in _VIEWS or is_widening(op)


def normalize(program: Program) -> Program:
    """The same computation in normal form. It takes over the ops of `program`."""
    _capture_invariants(program.body, {}, program.types)
    needed: set[ValueId] = set()
    _find_needed(program.body, needed)
    _drop_dead(program.body, needed, program.types)
    count_trips(program.body)
    _ViewCopier(program.types).rewrite(program.body)
    _renumber(program)
    return program


def _renumber(program: Program) -> None:
    """Numbers values in order of definition, so that equal programs number them alike."""
    numbers: dict[ValueId, ValueId] = {}

    def define(values: tuple[ValueId, ...]) -> tuple[ValueId, ...]:
        return tuple([numbers.setdefault(value, ValueId(len(numbers))) for value in values])

    program.body.arguments = define(program.body.arguments)
    for op in program.body.walk():
        op.operands = tuple([numbers[value] for value in op.operands])
        op.results = define(op.results)
        for region in op.regions:
            region.arguments = define(region.arguments)
    program.types = [program.types[value] for value in numbers]


def _keep_slots(op: Op, slots: list[int], types: list[TensorType]) -> None:
    """Leaves a loop or conditional only these of its results, and what feeds them."""

    def kept(values: tuple[ValueId, ...]) -> tuple[ValueId, ...]:
        return tuple(values[i] for i in slots)

    ends = [region.ops[-1] for region in op.regions[op.name == WHILE :]]
    op.results = kept(op.results)
    for taker in (*ends, op) if op.name == WHILE else ends:
        taker.operands = kept(taker.operands)
    for region in op.regions if op.name == WHILE else ():
        region.arguments = kept(region.arguments)
    for changed in (*ends, op):
        operands, results = (
            tuple(types[v] for v in vs) for vs in (changed.operands, changed.results)
        )
        changed.signature = signature(changed.name, changed.signature.attributes, operands, results)


def _capture_invariants(
    block: Block, renamed: dict[ValueId, ValueId], types: list[TensorType]
) -> None:
    for op in block.ops:
        if renamed:
            op.operands = tuple(renamed.get(v, v) for v in op.operands)
        if op.name == WHILE:
            condition, body = op.regions
            given = body.ops[-1].operands
            changing = [i for i, value in enumerate(body.arguments) if given[i] != value]
            for i in set(range(len(op.operands))) - set(changing):
                for value in (condition.arguments[i], body.arguments[i], op.results[i]):
                    renamed[value] = op.operands[i]
            _keep_slots(op, changing, types)
        for region in op.regions:
            _capture_invariants(region, renamed, types)


def _has_effect(op: Op) -> bool:
    """A constraint counts, since one with no users constrains the value that it is given."""
    if op.name in _EFFECTS or op.signature.attributes.get("has_side_effect") == "true":
        return True
    return any(_has_effect(inner) for region in op.regions for inner in region.ops)


def _find_needed(block: Block, needed: set[ValueId], slots: Iterable[int] | None = None) -> None:
    """Adds the values behind the block's effects, and behind those `slots` of what it returns."""
    returned = block.ops[-1].operands
    needed.update(returned if slots is None else (returned[i] for i in slots))
    for op in reversed(block.ops[:-1]):
        if needed.isdisjoint(op.results) and not _has_effect(op):
            continue
        if op.name == WHILE:
            _find_needed(op.regions[0], needed)
            live = None
            while live != (now := _live_slots(op, needed)):
                _find_needed(op.regions[1], needed, live := now)
            needed.update(op.operands[i] for i in now)
        else:
            needed.update(op.operands)
            for region in op.regions:
                _find_needed(
                    region, needed, _live_slots(op, needed) if op.name in CONTROL_FLOW else None
                )


def _live_slots(op: Op, needed: set[ValueId]) -> list[int]:
    sides = [op.results, *(region.arguments for region in op.regions if op.name == WHILE)]
    return [i for i, values in enumerate(zip(*sides)) if not needed.isdisjoint(values)]


def _drop_dead(block: Block, needed: set[ValueId], types: list[TensorType]) -> None:
    *ops, end = block.ops
    block.ops = [*(op for op in ops if not needed.isdisjoint(op.results) or _has_effect(op)), end]
    for op in block.ops:
        if op.name in CONTROL_FLOW:
            _keep_slots(op, _live_slots(op, needed), types)
        for region in op.regions:
            _drop_dead(region, needed, types)


class _ViewCopier:
    """Moves each view to just before its use, with a copy for each further use."""

    def __init__(self, types: list[TensorType]) -> None:
        self._types = types
        self._views: dict[ValueId, Op] = {}
        self._is_view: dict[Signature, bool] = {}

    def rewrite(self, block: Block) -> None:
        ops: list[Op] = []
        for op in block.ops:
            if op.signature not in self._is_view:
                self._is_view[op.signature] = is_view(op.signature)
            if self._is_view[op.signature]:
                self._views[op.results[0]] = op
                continue
            op.operands = tuple([self._copy(value, ops) for value in op.operands])
            for region in op.regions:
                self.rewrite(region)
            ops.append(op)
        block.ops = ops

    def _copy(self, value: ValueId, ops: list[Op]) -> ValueId:
        chain = []
        while value in self._views:
            chain.append(self._views[value])
            if not chain[-1].operands:
                break
            value = chain[-1].operands[0]
        for view in reversed(chain):
            operands = (value,) if view.operands else ()
            value = ValueId(len(self._types))
            self._types.append(view.signature.results[0])
            ops.append(Op(view.signature, operands, (value,), view.location))
        return value
