"""Rewrites that XLA would make anyway, made first so that plans describe what really runs.

Loop invariants leave the carry, dead ops go, and each user gets its own copy of a cheap
producer: a shared mask or constant would otherwise tie distant layers to one placement.
"""

from shardwright.ir.program import (
    CONSTANT,
    CONSTRAINT,
    CONTROL_FLOW,
    RETURN,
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
_EFFECTS = ("stablehlo.infeed", "stablehlo.outfeed", "stablehlo.send", "stablehlo.recv")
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
    _drop_dead(program.body, set())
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


def _retype(op: Op, types: list[TensorType]) -> None:
    operands, results = (tuple(types[v] for v in side) for side in (op.operands, op.results))
    op.signature = signature(op.name, op.signature.attributes, operands, results)


def _capture_invariants(
    block: Block, renamed: dict[ValueId, ValueId], types: list[TensorType]
) -> None:
    for op in block.ops:
        if renamed:
            op.operands = tuple(renamed.get(v, v) for v in op.operands)
        if op.name == WHILE:
            condition, body = op.regions
            end = body.ops[-1]
            kept = [i for i, value in enumerate(body.arguments) if end.operands[i] != value]
            for i in set(range(len(op.operands))) - set(kept):
                for value in (condition.arguments[i], body.arguments[i], op.results[i]):
                    renamed[value] = op.operands[i]
            op.operands, op.results, condition.arguments, body.arguments, end.operands = (
                tuple(values[i] for i in kept)
                for values in (
                    op.operands,
                    op.results,
                    condition.arguments,
                    body.arguments,
                    end.operands,
                )
            )
            _retype(op, types)
            _retype(end, types)
        for region in op.regions:
            _capture_invariants(region, renamed, types)


def _has_effect(op: Op) -> bool:
    if op.name in _EFFECTS or op.signature.attributes.get("has_side_effect") == "true":
        return True
    return any(_has_effect(inner) for region in op.regions for inner in region.ops)


def _drop_dead(block: Block, used: set[ValueId]) -> None:
    kept = []
    for op in reversed(block.ops):
        if not used.isdisjoint(op.results) or op.name in (RETURN, CONSTRAINT) or _has_effect(op):
            kept.append(op)
            used.update(op.operands)
            for region in op.regions:
                _drop_dead(region, used)
    block.ops = kept[::-1]


class _ViewCopier:
    """Moves each view to just before its user, with a copy for each further user."""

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
            # XLA does not fuse through a loop's boundary, so each carry needs a value of its own.
            if op.name in CONTROL_FLOW or op.name == RETURN:
                op.operands = tuple(self._copy(v, ops) for v in op.operands)
            else:
                copies = {v: self._copy(v, ops) for v in dict.fromkeys(op.operands)}
                op.operands = tuple(copies[v] for v in op.operands)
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
