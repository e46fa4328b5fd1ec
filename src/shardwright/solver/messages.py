"""Message passing on the variables that elimination leaves: their order, the rounds, and a dive."""

import heapq
import math
from typing import NamedTuple

import numpy as np

from shardwright.solver import message_kernels
from shardwright.solver.layout import Layout
from shardwright.solver.problem import Floats, Ints, offsets

Neighbours = list[dict[int, int]]  # for each variable, its neighbours and the blocks between

# With this momentum and the order below, the bound on real models needs about an eighth of the
# rounds that it does with neither.
_MOMENTUM = 0.85
_ROUNDS_A_LOOK = 4
_MOST_LOOKS = 16
_ROUNDS_A_FIX = 3


class SavedMessages(NamedTuple):
    """A warm start that survives the deletion of labels: each entry with its sender and label."""

    keys: Ints
    values: Floats


def _balanced_order(neighbours: Neighbours) -> list[int]:
    """Next comes the variable with the most neighbours behind it, less those ahead.

    A pass then carries news along long chains, and decoding breaks a symmetry only once.
    """
    place: dict[int, None] = {}
    ahead = [len(others) for others in neighbours]
    for seed in sorted((v for v, count in enumerate(ahead) if count), key=ahead.__getitem__):
        frontier = [(0, seed)]
        while frontier:
            if (v := heapq.heappop(frontier)[1]) not in place:
                place[v] = None
                for u in neighbours[v]:
                    ahead[u] -= 2
                    heapq.heappush(frontier, (ahead[u], u))
    return list(place)


class Messages:
    """`work` counts the table entries visited."""

    def __init__(
        self, layout: Layout, neighbours: Neighbours, kept: Ints, saved: SavedMessages | None
    ) -> None:
        place = {v: i for i, v in enumerate(_balanced_order(neighbours))}
        ends = [(v, u) for v in place for u in neighbours[v]]
        receivers, senders = np.array(ends, np.int64).reshape(-1, 2).T
        lengths = layout.sizes[receivers]
        starts = offsets(lengths)
        inbox = dict(zip(ends, starts.tolist()))
        arcs = [(u, place[u], neighbours[v][u], inbox[v, u], inbox[u, v]) for v, u in ends]
        self.variables = np.array(list(place), np.int64)
        self.degrees = np.array([len(neighbours[v]) for v in place], np.int64)
        self._graph = (
            self.variables,
            offsets(self.degrees),
            np.array(arcs, np.int64).reshape(-1, 5),
            layout.sizes,
            layout.starts,
        )
        options = np.arange(starts[-1]) + np.repeat(layout.starts[receivers] - starts[:-1], lengths)
        self._keys = kept[options] * len(neighbours) + np.repeat(senders, lengths)
        self._messages = np.zeros(len(self._keys))
        if saved is not None and len(saved.keys):
            found = np.minimum(np.searchsorted(saved.keys, self._keys), len(saved.keys) - 1)
            self._messages = np.where(saved.keys[found] == self._keys, saved.values[found], 0.0)
        self._layout = layout
        self._beliefs = np.empty(layout.starts[-1])
        self._round_work = int((lengths * layout.sizes[senders] + 250).sum()) + 10_000
        self.work = 0

    def save(self) -> SavedMessages:
        order = np.argsort(self._keys)
        return SavedMessages(self._keys[order], self._messages[order])

    def _rounds(self, values: Floats, messages: Floats, earlier: Floats, count: int) -> float:
        self.work += count * self._round_work
        bound: float = message_kernels.rounds(
            values, messages, earlier, *self._graph, count, _MOMENTUM, self._beliefs
        )
        return bound

    def _decode(self, values: Floats, messages: Floats, options: Ints) -> float:
        self.work += self._round_work // 2
        cost: float = message_kernels.decode(values, messages, *self._graph, options)
        return cost

    def settle(self, values: Floats, enough: float, precision: float) -> tuple[float, float, Ints]:
        """A bound, and the best cost and options seen on the way to it.

        It stops when the bound reaches `enough`, or is or rises by no more than `precision`.
        """
        options, trial = np.zeros((2, len(self._layout.sizes)), np.int64)
        bound, best, earlier = -math.inf, math.inf, self._messages.copy()
        for _ in range(_MOST_LOOKS):
            before, bound = bound, self._rounds(values, self._messages, earlier, _ROUNDS_A_LOOK)
            if bound >= enough:
                break
            cost = self._decode(values, self._messages, trial)
            if cost <= best:
                best, options[:] = cost, trial
            if 0 <= bound - before <= precision or best - bound <= precision:
                break
        return bound, best, options

    def dive(self, values: Floats, best: float, options: Ints, good_enough: float) -> None:
        """Improves `options` by fixing ever more variables, with a few rounds after each batch.

        Where plans tie, as mirror images do, plain decoding takes a part from each of them.
        """
        starts, sizes = self._layout.starts, self._layout.sizes
        vectors, messages = values[: starts[-1]].copy(), self._messages.copy()
        free, trial, batch = self.variables, options.copy(), 1
        owner = np.repeat(np.arange(len(sizes)), sizes)
        self._decode(values, messages, trial)
        while len(free) and best > good_enough:
            fixed = np.isin(owner, free[:batch])
            fixed[starts[:-1] + trial] = False
            values[: starts[-1]][fixed] = np.inf
            free, batch = free[batch:], min(2 * batch, len(self.variables) // 8 + 1)
            if self._rounds(values, messages, messages.copy(), _ROUNDS_A_FIX) >= best:
                break
            if (cost := self._decode(values, messages, trial)) < best:
                best, options[:] = cost, trial
        values[: starts[-1]] = vectors

    def excess(self, values: Floats, out: Floats) -> bool:
        """Fills in the least by which each option and pair exceeds the last bound, if any plan is left."""
        self.work += self._round_work
        possible = (
            message_kernels.sweep(values, self._messages.copy(), *self._graph, 1, out) < math.inf
        )
        message_kernels.pair_excess(*self._graph, out)
        return bool(possible)
