"""Completes a partly annotated program, forward and backward, to a fixed point.

Ops and carries are *links* between tensors, each with a factor rule. Axes spread along factors, a
dim only ever gains axes, and so the process ends. Where two could spread to one place, the order
decides: the user's priorities first, and within each the stages of `Stage`.
"""

import heapq
from collections import Counter
from dataclasses import dataclass
from enum import IntEnum

from shardwright.ir.carries import NESTED, carries
from shardwright.ir.program import BARRIER, CONSTRAINT, DIRECTION, GROUP, RETURN, Block, Op, Program
from shardwright.ir.rules import rule_of
from shardwright.ir.rules.factors import FactorKind, FactorRule
from shardwright.ir.types import TensorType, ValueId
from shardwright.mesh.spreading import Flow, State, spread
from shardwright.placement.mesh import dividing_prefix, ways
from shardwright.placement.notes import Notes
from shardwright.placement.sharding import PLAIN, Demand, RunTime, Sharding


class Stage(IntEnum):
    """Each lets axes spread along more than the one before, from the surest to the least sure."""

    CHAINS = 0  # ops that keep every dim, whose operands have no other user
    KEEPING = 1  # any op that keeps every dim
    FREE_FACTORS = 2  # factors that need no communication, but not from a broadcast's operand
    ALL_FACTORS = 3
    BROADCASTS = 4


@dataclass(frozen=True)
class Propagated:
    values: list[Sharding]  # by number
    results: tuple[Sharding, ...]


@dataclass(eq=False)
class _Form:
    """What the links with one rule have in common, such as what they did to given states."""

    rule: FactorRule
    flow: Flow
    first_stage: Stage
    widens: bool
    outcomes: dict[tuple[int, ...], tuple[int, ...]]


def propagate(program: Program, notes: Notes) -> Propagated:
    return _Propagation(program, notes).run()


def _form(rule: FactorRule, flow: Flow) -> _Form:
    every = {factor for factor, size in enumerate(rule.sizes) if size != 1}
    present = [{f for dim in t for f in dim} & every for t in rule.operands + rule.results if t]
    free = all(rule.is_free(f) and rule.kinds[f] is FactorKind.PASS for f in every)
    keeps = free and all(factors == every for factors in present)
    widens = free and len(rule.operands) == 1 and not keeps
    return _Form(rule, flow, Stage.KEEPING if keeps else Stage.FREE_FACTORS, widens, {})


def _identity(whole: TensorType) -> FactorRule:
    dims = (tuple((d,) for d in range(whole.rank)),)
    return FactorRule(whole.shape, (FactorKind.PASS,) * whole.rank, dims, dims)


class _Propagation:
    def __init__(self, program: Program, notes: Notes) -> None:
        self._program, self._notes = program, notes
        self._types = list(program.types)  # by slot: values, and then ends that are no values
        self._slot = list(range(len(self._types)))  # values with one sharding share a slot
        self._demands: dict[int, Demand] = dict(notes.on_values.items())
        self._groups: dict[str, int] = {}
        self._forms: dict[object, _Form] = {}
        self._links: list[tuple[_Form, tuple[int, ...]]] = []
        self._link_block(program.body)
        self._results = [
            self._end(value, notes.on_results.get(index))
            for index, value in enumerate(program.body.ops[-1].operands)
        ]
        self._states: list[State] = []
        self._numbers: dict[State, int] = {}
        ranks = [whole.rank for whole in self._types]
        blank = {rank: self._number(State.of(Demand.anything(rank))) for rank in set(ranks)}
        self._now = [blank[rank] for rank in ranks]
        self._stages = self._first_stages()
        self._touching: list[list[int]] = [[] for _ in ranks]
        for number, (_, slots) in enumerate(self._links):
            for slot in slots:
                self._touching[slot].append(number)

    def _number(self, state: State) -> int:
        if state not in self._numbers:
            self._numbers[state] = len(self._states)
            self._states.append(state)
        return self._numbers[state]

    def _join(self, source: int, target: int, flow: Flow = Flow.BOTH) -> None:
        key = (self._types[source].shape, flow)
        if key not in self._forms:
            self._forms[key] = _form(_identity(self._types[source]), flow)
        self._links.append((self._forms[key], (self._slot[source], self._slot[target])))

    def _end(self, value: ValueId, demand: Demand | None) -> int:
        """A slot for how a value is handed to something outside the program's ops."""
        slot = len(self._types)
        self._types.append(self._types[value])
        self._slot.append(slot)
        if demand:
            self._demands[slot] = demand
        self._join(value, slot)
        return slot

    def _share(self, value: ValueId, slot: int) -> None:
        self._slot[value] = slot
        if value in self._demands and value != slot:
            demand = self._demands.pop(value)
            if demand != Demand.anything(self._types[value].rank):
                self._demands.setdefault(slot, demand)

    def _link_block(self, block: Block) -> None:
        forms, slot = self._forms, self._slot
        for op in block.ops:
            signature = op.signature
            if form := forms.get(signature):
                self._links.append((form, tuple([slot[v] for v in op.operands + op.results])))
            elif op.name in NESTED or op.name == BARRIER:
                self._link_carries(op)
            elif op.name == CONSTRAINT:
                self._link_constraint(op)
            elif op in self._notes.on_operands:
                for value, demand in zip(op.operands, self._notes.on_operands[op]):
                    self._end(value, demand)
            elif op.name != RETURN and any(t.rank for t in signature.operands + signature.results):
                form = forms[signature] = _form(rule_of(signature), Flow.BOTH)
                self._links.append((form, tuple([slot[v] for v in op.operands + op.results])))

    def _link_carries(self, op: Op) -> None:
        every = carries(op)
        for carry in every:
            for value in carry.values:
                self._share(value, carry.values[0])
        for region in op.regions:
            self._link_block(region)
        for carry in every:
            for user, position in carry.feeds:
                self._join(user.operands[position], carry.values[0])

    def _link_constraint(self, op: Op) -> None:
        (given,), (result,), attributes = op.operands, op.results, op.signature.attributes
        if GROUP in attributes:
            first = self._groups.setdefault(attributes[GROUP], result)
            if self._types[first].shape == self._types[result].shape:
                self._share(result, first)
        self._join(given, result, Flow(op.signature.number(DIRECTION, default=Flow.BOTH)))

    def run(self) -> Propagated:
        demands = self._demands
        for priority in sorted({0, *(p for demand in demands.values() for p in demand.priorities)}):
            for slot, demand in demands.items():
                if not priority or priority in demand.priorities:
                    now = self._states[self._now[slot]] if priority else None
                    self._now[slot] = self._number(State.of(demand, priority, now))
            for stage in Stage:
                self._settle(stage)
        return self._finish()

    def _first_stages(self) -> list[Stage]:
        users = Counter(
            slot for form, slots in self._links for slot in slots[: len(form.rule.operands)]
        )
        shared = {slot for slot, count in users.items() if count > 1 and self._types[slot].rank}
        return [
            Stage.CHAINS
            if form.first_stage is Stage.KEEPING
            and shared.isdisjoint(slots[: len(form.rule.operands)])
            else form.first_stage
            for form, slots in self._links
        ]

    def _settle(self, stage: Stage) -> None:
        """Always visits the earliest link that may have something new. So a batch axis has run
        down the program before a later weight's axes can take its place.
        """
        links, now, touching = self._links, self._now, self._touching
        idle = [first <= stage for first in self._stages]
        waiting = [
            number
            for number, first in enumerate(self._stages)
            if first == stage or Stage.KEEPING < first < stage
        ]
        for number in waiting:
            idle[number] = False
        for form in self._forms.values():
            form.outcomes.clear()
        while waiting:
            number = heapq.heappop(waiting)
            form, slots = links[number]
            before = tuple([now[slot] for slot in slots])
            if (after := form.outcomes.get(before)) is None:
                after = form.outcomes[before] = self._outcome(form, before, stage)
            if after != before:
                for slot, old, new in zip(slots, before, after):
                    if new != old and now[slot] == old:  # an op may take one tensor twice
                        now[slot] = new
                        for other in touching[slot]:
                            if idle[other]:
                                idle[other] = False
                                heapq.heappush(waiting, other)
            idle[number] = True

    def _outcome(self, form: _Form, before: tuple[int, ...], stage: Stage) -> tuple[int, ...]:
        states = [self._states[number] for number in before]
        flow = Flow.BACKWARD if form.widens and stage < Stage.BROADCASTS else form.flow
        only_free = stage < Stage.ALL_FACTORS
        keeps = form.first_stage is Stage.KEEPING
        return tuple(
            map(self._number, spread(form.rule, states, self._notes, flow, only_free, keeps))
        )

    def _finish(self) -> Propagated:
        notes, made = self._notes, [state.sharding for state in self._states]
        shardings = [made[self._now[slot]] for slot in self._slot]
        if notes.grids:
            in_scope = map(self._in_scope, shardings, range(len(shardings)))
            shardings = [*map(notes.conform, in_scope, self._types)]
        for slot in (*self._program.body.arguments, *self._results):
            shardings[slot] = self._at_boundary(shardings[slot], slot)
        values = shardings[: len(self._program.types)]
        return Propagated(values, tuple(shardings[slot] for slot in self._results))

    def _in_scope(self, sharding: Sharding, slot: int) -> Sharding:
        """A tensor cannot be cut by a size that is computed after it, unless it arrives so."""
        last = max(slot, len(self._program.arguments) - 1)
        if slot in self._program.body.arguments and slot in self._demands:
            return sharding
        return sharding.with_extents(
            PLAIN
            if any(isinstance(n, RunTime) and n.value > last for n in e.bounds + e.halo)
            else e
            for e in sharding.extents
        )

    def _at_boundary(self, sharding: Sharding, slot: int) -> Sharding:
        """JAX passes only even pieces, so axes that were not asked for must divide."""
        if self._notes.grids:
            return sharding
        whole = self._types[slot]
        asked = self._demands.get(slot, Demand.anything(whole.rank)).sharding
        dims = (
            max(dividing_prefix(axes, size), given, key=ways)
            for axes, size, given in zip(sharding.dims, whole.shape, asked.dims)
        )
        return asked._replace(dims=tuple(dims))
