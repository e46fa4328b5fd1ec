"""The problem with memory priced rather than limited, solved for a plan and a lower bound."""

import heapq
import math
from collections import deque

import numpy as np

from shardwright.solver import elimination_kernels, message_kernels
from shardwright.solver.layout import Layout
from shardwright.solver.problem import Floats, Ints, Mask, Problem, offsets

_MOST_ROUNDS = 24
_SETTLED = 1e-5  # of the bound: a round that gains less is the last


class Relaxation:
    """`work` counts table entries visited, which stands in for time in a budget."""

    def __init__(self, problem: Problem, allowed: Mask, cost_scale: float = 1.0) -> None:
        self.layout = layout = Layout.narrowed(problem, allowed)
        self.kept = np.flatnonzero(allowed)
        self._sizes: list[int] = layout.sizes.tolist()
        self._length = layout.length
        self._neighbours: list[dict[int, int]] = [{} for _ in self._sizes]  # to their block
        for (a, b), block in zip(layout.pairs.tolist(), layout.pair_starts.tolist()):
            self._neighbours[a][b] = self._neighbours[b][a] = block
        self._schedule_elimination()
        self._schedule_messages()
        self._costs = layout.costs(self._length, cost_scale)
        self._values = self._costs
        self.work = 4 * self._length + 4000 * len(self._sizes)

    def _schedule_elimination(self) -> None:
        neighbours, sizes, starts = self._neighbours, self._sizes, self.layout.starts.tolist()
        queue = deque(sorted(range(len(sizes)), key=lambda v: len(neighbours[v])))
        gone, steps, saved, self._elimination_work = set(), [], 0, 0
        while queue:
            v = queue.popleft()
            if v in gone or len(neighbours[v]) > 2:
                continue
            gone.add(v)
            (a, va), (b, vb) = [*neighbours[v].items(), (-1, 0), (-1, 0)][:2]
            if b >= 0 and b not in neighbours[a]:
                neighbours[a][b] = neighbours[b][a] = self._length
                self._length += sizes[a] * sizes[b]
            steps.append((v, a, b, va, vb, neighbours[a][b] if b >= 0 else starts[a], saved))
            area = math.prod(sizes[u] for u in neighbours[v])
            saved += area
            self._elimination_work += area * sizes[v] // 4 + 400  # vectorised, plus its set-up
            for u in neighbours[v]:
                del neighbours[u][v]
                queue.append(u)
            neighbours[v] = {}
        self._steps = np.array(steps, np.int64).reshape(-1, 7)
        self._saved = np.empty(saved)

    def _schedule_messages(self) -> None:
        """Orders the rest so that each variable touches an earlier one. Decoding then breaks a
        symmetry once, where it would otherwise break it differently in different places.
        """
        neighbours, sizes = self._neighbours, self._sizes
        place: dict[int, int] = {}
        for seed in (v for v in range(len(sizes)) if neighbours[v]):
            frontier = [seed]
            while frontier:
                if (v := heapq.heappop(frontier)) not in place:
                    place[v] = len(place)
                    for u in neighbours[v]:
                        heapq.heappush(frontier, u)
        inbox, length = {}, 0
        for v in place:
            for u in neighbours[v]:
                inbox[v, u], length = length, length + sizes[v]
        arcs = [(u, place[u], neighbours[v][u], inbox[v, u], inbox[u, v]) for v, u in inbox]
        self.core = np.array(list(place), np.int64)
        self.degrees = np.array([len(neighbours[v]) for v in place], np.int64)
        self._graph = (
            self.core,
            offsets(self.degrees),
            np.array(arcs, np.int64).reshape(-1, 5),
            self.layout.sizes,
            self.layout.starts,
        )
        self._messages = np.zeros(length)
        self._round_work = sum(sizes[v] * sizes[u] + 200 for v, u in inbox)

    def solve(self, usage_prices: Floats, enough: float = math.inf) -> tuple[float, Ints]:
        """A bound on cost plus priced memory, and labels that come close to it.

        It stops early once the bound reaches `enough`.
        """
        layout = self.layout
        shape = (self._steps, layout.sizes, layout.starts)
        self._values = values = self._costs.copy()
        layout.add_usages(values, usage_prices)
        constant = elimination_kernels.eliminate(values, *shape, self._saved)
        self.work += 2 * self._length + self._elimination_work + 400_000
        beliefs = np.empty(layout.starts[-1])
        options, trial = np.zeros((2, len(layout.sizes)), np.int64)
        bound, best = -math.inf, math.inf
        for _ in range(_MOST_ROUNDS):
            self.work += self._round_work
            message_kernels.sweep(values, self._messages, *self._graph, 1, beliefs)
            before = bound
            bound = message_kernels.sweep(values, self._messages, *self._graph, -1, beliefs)
            if bound + constant == math.inf:
                break
            cost = message_kernels.decode(values, self._messages, *self._graph, trial)
            if cost < best or best == math.inf:
                best, options[:] = cost, trial
            close = _SETTLED * abs(bound + constant - min(enough, 0))
            if min(bound - before, best - bound) <= close or bound + constant >= enough:
                break
        elimination_kernels.substitute(values, *shape, options)
        return bound + constant, layout.labels_of(options)

    def excess(self) -> Floats:
        """For each kept label, the least by which a plan with it exceeds the last finite bound."""
        layout, excess = self.layout, np.zeros(self._length)
        messages = self._messages.copy()
        if message_kernels.sweep(self._values, messages, *self._graph, 1, excess) == math.inf:
            return np.full(layout.starts[-1], math.inf)
        message_kernels.pair_excess(*self._graph, excess)
        elimination_kernels.spread_excess(
            self._values, self._steps, layout.sizes, layout.starts, self._saved, excess
        )
        self.work += self._round_work + 2 * self._elimination_work + 2 * self._length
        return excess[: layout.starts[-1]]
