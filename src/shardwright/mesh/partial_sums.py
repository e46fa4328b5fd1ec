"""Which values can be partial sums. Only ops that might meet one get strategies for them."""

from enum import IntEnum

from shardwright.ir.program import BARRIER, CONTROL_FLOW, WHILE, Block, Op, Program, Signature
from shardwright.ir.rules import is_linear_in, rule_of
from shardwright.ir.rules.factors import FactorKind
from shardwright.ir.types import ValueId
from shardwright.mesh.strategies import Mode


class Partiality(IntEnum):
    NEVER = 0
    ZERO = 1  # made of zeros, which are partial sums of themselves
    SUMMED = 2  # comes from a reduction by linear ops


class PartialSums:
    def __init__(self, program: Program) -> None:
        self._types = program.types
        self.of_value = [Partiality.NEVER] * len(program.types)
        self.modes: dict[Op, tuple[Mode, ...]] = {}
        self._facts: dict[Signature, tuple[list[Mode], bool]] = {}
        self._visit(program.body)

    def merges(self, op: Op) -> bool:
        """Whether the op can join several partial sums into one, so that one reduction serves."""
        summed = {v for v in op.operands if self.of_value[v] is Partiality.SUMMED}
        return len(summed) > 1 and any(len(mode) > 1 for mode in self.modes[op])

    def _visit(self, block: Block) -> None:
        state = self.of_value
        for op in block.ops:
            if op.name == WHILE:
                self._visit_loop(op)
            elif op.name in CONTROL_FLOW:
                for region in op.regions:
                    self._visit(region)
                for value, *given in zip(op.results, *(r.ops[-1].operands for r in op.regions)):
                    summed = any(state[v] is Partiality.SUMMED for v in given)
                    state[value] = Partiality.SUMMED if summed else Partiality.NEVER
            elif op.name == BARRIER:
                for result, operand in zip(op.results, op.operands):
                    state[result] = state[operand]
            else:
                self._visit_op(op)

    def _visit_op(self, op: Op) -> None:
        if op.signature not in self._facts:
            rule = rule_of(op.signature)
            candidates = dict.fromkeys((rule.linear, (1,)))
            linear = [mode for mode in candidates if is_linear_in(op.signature, mode)]
            sums = FactorKind.REDUCTION in rule.kinds and rule.combiner == "add"
            self._facts[op.signature] = (linear, sums)
        linear, sums = self._facts[op.signature]
        state, operands = self.of_value, op.operands
        modes, result = [], Partiality.NEVER
        for mode in linear:
            given = [state[operands[position]] for position in mode] or [Partiality.ZERO]
            if all(given) and not (sums and max(given) is Partiality.ZERO):
                modes.append(mode)
                result = max(result, *given)
        self.modes[op] = tuple(modes)
        for value in op.results:
            state[value] = Partiality.SUMMED if sums else result

    def _visit_loop(self, loop: Op) -> None:
        """Supposes that every carry may be partial, and withdraws those that do not stay so."""
        condition, body = loop.regions
        slots = {i for i, v in enumerate(loop.results) if self._types[v].can_hold_partial_sums}
        for supposed in (Partiality.ZERO, Partiality.SUMMED):
            while True:
                for values in (condition.arguments, body.arguments, loop.results):
                    self._set(values, slots, supposed)
                self._visit(body)
                given = body.ops[-1].operands
                kept = {i for i in slots if self.of_value[given[i]] is Partiality.SUMMED}
                if kept == slots:
                    break
                slots = kept
        self._visit(condition)

    def _set(self, values: tuple[ValueId, ...], slots: set[int], state: Partiality) -> None:
        for index, value in enumerate(values):
            self.of_value[value] = state if index in slots else Partiality.NEVER
