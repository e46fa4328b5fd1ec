"""Recomputes a plan's time and peak memory, op by op and buffer by buffer."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from shardwright.checker.dataflow import Dataflow
from shardwright.checker.violations import Kind, Violation
from shardwright.hardware.costs import memory_seconds_per_byte, seconds_per_flop
from shardwright.hardware.model import Hardware
from shardwright.ir.program import BARRIER, CONTROL_FLOW, Block, Signature
from shardwright.ir.rules import rule_of
from shardwright.ir.rules.contraction import precision
from shardwright.ir.schedule import TOP
from shardwright.ir.types import ValueId
from shardwright.placement.hop_cost import route_seconds
from shardwright.placement.mesh import ways
from shardwright.placement.record import PlanRecord, Strategy
from shardwright.placement.sharding import Sharding
from shardwright.units import format_bytes, format_seconds


def check_accounts(record: PlanRecord, flow: Dataflow) -> Iterator[Violation]:
    source, estimate, limit = record.source, record.estimate, record.settings.limit_bytes
    seconds, peak = step_seconds(record.hardware, flow), peak_bytes(flow)
    if peak > limit:
        message = f"the peak is {format_bytes(peak)}, over the limit of {format_bytes(limit)}"
        yield Violation(Kind.MEMORY, source, message)
    if peak > estimate.peak_bytes:
        message = f"the peak is {peak:,} bytes, but the plan states {estimate.peak_bytes:,}"
        yield Violation(Kind.ESTIMATE, source, message)
    stated = estimate.step_seconds
    if not math.isclose(seconds, stated, rel_tol=1e-6, abs_tol=1e-18):
        message = (
            f"a step takes {format_seconds(seconds)}, but the plan states {format_seconds(stated)}"
        )
        yield Violation(Kind.ESTIMATE, source, message)
    if estimate.bound_seconds > stated:
        yield Violation(Kind.ESTIMATE, source, "its lower bound is above its own time")


def step_seconds(hardware: Hardware, flow: Dataflow) -> float:
    schedule, placement = flow.schedule, flow.placement
    per_byte = memory_seconds_per_byte(hardware.device)

    @cache
    def times(op: Signature, strategy: Strategy, traffic: tuple[int, ...]) -> tuple[float, float]:
        tensors = list(zip(op.operands + op.results, strategy.operands + strategy.results))
        moved = sum(tensors[i][0].size_bytes / tensors[i][1].ways for i in traffic) * per_byte
        if not (flops := rule_of(op).flops):
            return 0.0, moved
        result = strategy.results[0]
        share = 1 / (result.ways * ways(result.partial))
        return flops * share * seconds_per_flop(hardware.device, *precision(op)), moved

    compute: dict[int, float] = defaultdict(float)
    memory: dict[int, float] = defaultdict(float)
    for index, (op, strategy) in enumerate(zip(schedule.ops, placement.strategies)):
        on_unit, in_memory = times(op.signature, strategy, schedule.traffic(index))
        compute[schedule.root[index]] += on_unit
        memory[schedule.root[index]] += in_memory
    total = sum(max(compute[root], memory[root]) * schedule.runs[root] for root in memory)
    for reshard in placement.reshards:
        whole = schedule.program.types[reshard.value]
        source, target = flow.source_of(reshard), reshard.hops[-1].result
        seconds = route_seconds(hardware, placement.mesh, reshard.hops, source, whole.size_bytes)
        if reshard.value in schedule.fused:  # both ends must now pass through memory
            seconds += whole.size_bytes * (1 / source.ways + 1 / target.ways) * per_byte
        total += seconds * schedule.runs[reshard.site(schedule)]
    return total


@dataclass(slots=True)
class _Buffer:
    size_bytes: int
    block: Block
    first: int
    last: int


def peak_bytes(flow: Dataflow) -> int:
    """Each buffer lives from the slot that makes it to the last that reads it."""
    schedule = flow.schedule
    change = [0] * (schedule.slots + 1)
    for buffer in _Buffers(flow).every:
        if buffer.first <= buffer.last:
            change[buffer.first] += buffer.size_bytes
            change[buffer.last + 1] -= buffer.size_bytes
    return max(itertools.accumulate(change))


class _Buffers:
    def __init__(self, flow: Dataflow) -> None:
        self._flow, self._schedule = flow, flow.schedule
        schedule, reshards = flow.schedule, flow.placement.reshards
        self.every: list[_Buffer] = []
        self._values: dict[ValueId, _Buffer] = {}
        resharded = {reshard.value for reshard in reshards}
        for value, sharding in flow.made.items():
            if value in schedule.fused and value in resharded:
                start = schedule.first_slot(value) - 1
                self._values[value] = self._new(value, sharding, schedule.home[value], start)
            elif value not in schedule.origin and schedule.lifetime(value):
                start = schedule.first_slot(value)
                self._values[value] = self._new(value, sharding, schedule.home[value], start)
        for value, argument in zip(schedule.program.body.arguments, schedule.program.arguments):
            if not argument.donated:
                self._values[value].last = schedule.slots - 1
        self._copies = []
        for reshard in reshards:
            early = reshard.before is None and reshard.value not in schedule.fused
            start = schedule.first_slot(reshard.value) // 3 * 3 + 2 if early else schedule.slots
            at = reshard.site(schedule)
            self._copies.append(self._new(reshard.value, reshard.hops[-1].result, at, start))
            self._copies[-1].last = start if early else -1
        self._follow_ops()
        for reshard, copy in reversed(list(zip(reshards, self._copies))):
            source = (
                self._values.get(reshard.value)
                if reshard.source is None
                else self._copies[reshard.source]
            )
            if source and copy.first < schedule.slots:
                at = copy.first // 3 if reshard.before is None else reshard.before
                self._read(source, at, copy.first)

    def _new(self, value: ValueId, sharding: Sharding, at: int, start: int) -> _Buffer:
        size = -(-self._schedule.program.types[value].size_bytes // sharding.ways)
        self.every.append(_Buffer(size, self._schedule.block[at], start, start))
        return self.every[-1]

    def _follow_ops(self) -> None:
        schedule = self._schedule
        for index, op in enumerate(schedule.ops):
            for position, value in enumerate(op.operands):
                number = self._flow.reads.get((index, position))
                buffer = self._values.get(value) if number is None else self._copies[number]
                if buffer is None:
                    continue
                slot, origin = 3 * schedule.root[index] + 1, schedule.origin.get(value, value)
                in_place = origin in schedule.overwritten and slot == schedule.last_slot(origin)
                self._read(buffer, index, slot - (in_place or op.name in CONTROL_FLOW))
                if op.name == BARRIER:
                    self._values[op.results[position]] = buffer

    def _read(self, buffer: _Buffer, index: int, slot: int) -> None:
        """A buffer that a loop reads must exist before the loop, and outlast it."""
        schedule, needed = self._schedule, slot // 3 * 3
        while schedule.block[index] is not buffer.block and schedule.owner[index] != TOP:
            index = schedule.owner[index]
            needed, slot = 3 * index, 3 * schedule.last[index] + 1
        if buffer.last < 0 or buffer.first % 3 == 0:  # made just in time
            buffer.first = min(buffer.first, needed)
        buffer.last = max(buffer.last, slot)
