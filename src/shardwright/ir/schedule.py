"""The order in which ops run, which of them fuse, and how long each value lives.

Ops are numbered in program order, with the ops of loops and branches following their owner. A
*kernel* is a root op with the producers fused into it; it runs at the root's number, and the
values inside it never reach memory. Op i has three time slots: 3i, for conversions that prepare
its operands, 3i + 1, in which it runs, and 3i + 2, for conversions of its results.
"""

from collections import defaultdict
from enum import Enum, auto

from shardwright.ir.normalize import is_view
from shardwright.ir.program import (
    BARRIER,
    CONSTRAINT,
    CONTROL_FLOW,
    STRUCTURAL,
    WHILE,
    Block,
    Op,
    Program,
    Signature,
)
from shardwright.ir.rules.elementwise import ELEMENTWISE
from shardwright.ir.types import ValueId

TOP = -1  # the owner of the ops in the program's own body

Use = tuple[int, int]  # an op's number, and the position of the operand

_READS_PART = frozenset({"stablehlo.slice", "stablehlo.dynamic_slice", "stablehlo.gather"})
_UPDATES = frozenset({"stablehlo.dynamic_update_slice", "stablehlo.scatter"})
_RENAMES = frozenset({"stablehlo.reshape", CONSTRAINT})
_MOVES = frozenset(
    f"stablehlo.{name}"
    for name in ("bitcast_convert", "concatenate", "dynamic_slice", "pad", "reverse", "slice")
)


class _Fusion(Enum):
    VIEW = auto()  # fuses into any kernel
    LOOP = auto()  # fuses into loop and sink kernels, and takes producers
    SINK = auto()  # takes producers, but its own result reaches memory
    HEAVY = auto()  # takes only views
    BOUNDARY = auto()  # its operands are in memory


def _fusion(op: Signature) -> _Fusion:
    if is_view(op):
        return _Fusion.VIEW
    if op.name in ELEMENTWISE or op.name in _MOVES or op.name in _RENAMES:
        return _Fusion.LOOP
    if op.name in _UPDATES or op.name == "stablehlo.reduce":
        return _Fusion.SINK
    heavy = ("dot_general", "convolution", "gather", "reduce_window", "select_and_scatter")
    return _Fusion.HEAVY if op.name.removeprefix("stablehlo.") in heavy else _Fusion.BOUNDARY


class Schedule:
    """`assumed_trips` stands in for a loop count that the program does not fix.

    The branches of a conditional are taken to be equally likely.
    """

    def __init__(self, program: Program, assumed_trips: int) -> None:
        self.program = program
        self.assumed_trips = assumed_trips
        self.ops: list[Op] = []
        self.owner: list[int] = []  # the loop or conditional around each op
        self.block: list[Block] = []
        self.runs: list[float] = []  # how often each op runs in a step
        self.last: list[int] = []  # the last op nested in each op, or itself
        self.producer: dict[ValueId, int] = {}  # a block's arguments belong to its owner
        self.home: dict[ValueId, int] = {}  # the first op of the block that defines each value
        self.uses: dict[ValueId, list[Use]] = defaultdict(list)
        self.origin: dict[ValueId, ValueId] = {}  # a barrier's result is its operand's buffer
        self._flatten(program.body, TOP, 1.0)
        self.slots = 3 * len(self.ops)
        self.root = list(range(len(self.ops)))
        self.fused: set[ValueId] = set()
        self.overwritten: set[ValueId] = set()  # by the result of its last reader
        self._members: dict[int, list[int]] = {}
        self._fuse()
        self._kept = {
            value
            for value, argument in zip(program.body.arguments, program.arguments)
            if not argument.donated
        }
        self._find_in_place()
        self.traffic = [self._traffic(index) for index in range(len(self.ops))]

    def _flatten(self, block: Block, owner: int, runs: float) -> None:
        first = len(self.ops)
        for value in block.arguments:
            self.producer[value], self.home[value] = owner, first
        for op in block.ops:
            index = len(self.ops)
            self.ops.append(op)
            self.owner.append(owner)
            self.block.append(block)
            self.runs.append(runs)
            self.last.append(index)
            for position, value in enumerate(op.operands):
                self.uses[self.origin.get(value, value)].append((index, position))
            if op.name == BARRIER:
                for result, value in zip(op.results, op.operands):
                    self.origin[result] = self.origin.get(value, value)
            elif op.name in CONTROL_FLOW:
                trips = self.trips(index)
                for number, region in enumerate(op.regions):
                    share = trips + 1 - number if op.name == WHILE else 1 / len(op.regions)
                    self._flatten(region, index, runs * share)
                self.last[index] = len(self.ops) - 1
            for value in op.results:
                self.producer[value], self.home[value] = index, first

    def _fuse(self) -> None:
        by_signature = {s: _fusion(s) for s in {op.signature for op in self.ops}}
        kinds = [by_signature[op.signature] for op in self.ops]
        for index in reversed(range(len(self.ops))):
            kind, op = kinds[index], self.ops[index]
            if kind in (_Fusion.VIEW, _Fusion.LOOP) and (uses := self.uses.get(op.results[0])):
                root = self.root[uses[0][0]]
                fuses = (
                    kinds[root] is not _Fusion.BOUNDARY
                    and (kinds[root] is not _Fusion.HEAVY or kind is _Fusion.VIEW)
                    and self.block[root] is self.block[index]
                    and all(self.root[user] == root for user, _ in uses)
                )
                if fuses:
                    self.root[index] = root
                    self.fused.add(op.results[0])
            self._members.setdefault(self.root[index], []).append(index)

    def _find_in_place(self) -> None:
        for root, members in self._members.items():
            op = self.ops[root]
            if op.name == WHILE:
                candidates = list(op.operands)
            elif op.name in _UPDATES or op.name in _RENAMES:
                candidates = [op.operands[0]]
            elif all(self.ops[i].name != "stablehlo.transpose" for i in members):
                candidates = [
                    value
                    for i in members
                    if op.name in ELEMENTWISE and self.ops[i].name in ELEMENTWISE
                    for value in self.ops[i].operands
                    if self.program.types[value] == op.signature.results[0]
                ]
            else:
                candidates = []
            dying = [
                value
                for value in (self.origin.get(v, v) for v in candidates)
                if value not in self.fused and self.last_slot(value) == 3 * root + 1
            ]
            self.overwritten.update(dying if op.name == WHILE else dying[:1])

    def trips(self, index: int) -> int:
        """How often a loop's body runs, as known or as assumed."""
        known = self.ops[index].trips
        return self.assumed_trips if known is None else known

    def enclosing(self, index: int, block: Block) -> int:
        """The op of `block` that is op `index`, or contains it."""
        while self.block[index] is not block:
            index = self.owner[index]
        return index

    def first_slot(self, value: ValueId) -> int:
        index = self.producer[value]
        if index == TOP:
            return 0
        if self.last[index] > index and value in self.ops[index].results:
            return 3 * self.last[index] + 2
        return 3 * self.root[index] + 1

    def read_slot(self, user: int, block: Block) -> int:
        """Until when a buffer of `block` is kept for a user: a loop needs it on every trip."""
        outer = self.enclosing(user, block)
        return 3 * (self.root[user] if outer == user else self.last[outer]) + 1

    def last_slot(self, value: ValueId) -> int:
        """The last slot in which the value is needed. The caller keeps what it did not donate."""
        if value in self._kept:
            return self.slots - 1
        block = self.block[self.home[value]]
        reads = (self.read_slot(user, block) for user, _ in self.uses.get(value, ()))
        return max(reads, default=self.first_slot(value))

    def lifetime(self, value: ValueId) -> range:
        """The slots in which a value holds memory of its own."""
        if value in self.fused or self._is_condition_argument(value):
            return range(0)
        return range(
            self.first_slot(value), self.last_slot(value) + (value not in self.overwritten)
        )

    def _is_condition_argument(self, value: ValueId) -> bool:
        """A loop's condition looks at the buffers of its body's arguments."""
        index = self.producer[value]
        return self.home[value] == index + 1 and index != TOP and self.ops[index].name == WHILE

    def _traffic(self, index: int) -> tuple[int, ...]:
        """The tensors that an op moves to or from memory, by position in operands + results.

        One that stands twice is moved twice. A slice reads as much as it yields, and an update
        in place writes as much as it is given.
        """
        op, root = self.ops[index], self.root[index]
        if op.name in STRUCTURAL:
            return ()
        members, count = self._members[root], len(op.operands)
        if op.name in _RENAMES and len(members) == 1:
            return ()
        reads = [
            position
            for position, value in enumerate(op.operands)
            if value not in self.fused and self._first_read(value, root) == (index, position)
        ]
        writes = [count + i for i, value in enumerate(op.results) if value not in self.fused]
        if op.name in _READS_PART and op.operands[0] not in self.fused:
            reads = [count, *(position for position in reads if position)]
        elif op.name in _UPDATES and self.origin.get(v := op.operands[0], v) in self.overwritten:
            reads = [position for position in reads if position]
            writes = [count - 1] * 2 if op.name == "stablehlo.scatter" else [1]
        return (*reads, *writes)

    def _first_read(self, value: ValueId, root: int) -> Use:
        """A kernel reads each of its inputs once, however many of its ops use it."""
        uses, members = self.uses[self.origin.get(value, value)], self._members[root]
        if len(uses) <= len(members):
            return next(use for use in uses if self.root[use[0]] == root)
        index = next(i for i in reversed(members) if value in self.ops[i].operands)
        return index, self.ops[index].operands.index(value)
