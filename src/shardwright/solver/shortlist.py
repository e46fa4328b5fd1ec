"""Exact variable elimination over each variable's few most promising options.

Message passing can blend options that no single plan can, such as a plan and its mirror image,
in many places at once. Branching pays for those places together, and elimination one by one.
Over a shortlist it gives a plan. With all other options merged into one, which costs the least
that any of them does, it gives a lower bound.
"""

import heapq
import math
from collections.abc import Iterator

import numpy as np
import scipy.sparse

from shardwright.solver.problem import Floats, Ints

Factor = tuple[tuple[int, ...], Floats]  # variables, and a table with a dim for each

_WIDEST = 40  # a graph that needs wider cliques is left to message passing
_LONGEST_LIST = 8


def elimination_cliques(neighbours: list[dict[int, int]]) -> list[tuple[int, ...]] | None:
    """In order of least fill-in: each variable, then its neighbours at that time, in order."""
    graph = {v: set(others) for v, others in enumerate(neighbours) if others}

    def fill(v: int) -> int:
        wide = len(graph[v]) > _WIDEST
        return 10**9 if wide else sum(len(graph[v] - graph[u]) - 1 for u in graph[v])

    queue, cliques = sorted((fill(v), v) for v in graph), []
    while queue:
        score, v = heapq.heappop(queue)
        if v not in graph:
            continue
        if score != (now := fill(v)):
            heapq.heappush(queue, (now, v))
            continue
        others = graph.pop(v)
        if len(others) > _WIDEST:
            return None
        cliques.append((v, others))
        for u in others:
            graph[u] = (graph[u] | others) - {u, v}
        for u in others:
            heapq.heappush(queue, (fill(u), u))
    place = {v: i for i, (v, _) in enumerate(cliques)}
    return [(v, *sorted(others, key=place.__getitem__)) for v, others in cliques]


class Shortlists:
    """`work` counts the table entries visited."""

    def __init__(self, cliques: list[tuple[int, ...]], starts: Ints) -> None:
        self._cliques, self._starts = cliques, starts
        self._place = {clique[0]: i for i, clique in enumerate(cliques)}
        rows = [i for i, clique in enumerate(cliques) for _ in clique]
        ends = (rows, [v for clique in cliques for v in clique])
        self._members = scipy.sparse.csr_array(
            (np.ones(len(rows)), ends), (len(cliques), len(starts) - 1)
        )
        self.work = 0

    def lengths(self, beliefs: Floats, most_entries: float) -> Ints:
        """Each list takes the options whose belief is below one threshold, and one more.

        The threshold is as high as keeps all cliques' tables within `most_entries`.
        """
        starts = self._starts[:-1]
        alive = np.maximum(np.add.reduceat(np.isfinite(beliefs), starts), 1)
        levels = np.unique(beliefs[np.isfinite(beliefs)])

        def at(level: int) -> Ints:
            counts = np.add.reduceat(beliefs <= levels[level], starts) + 1
            return np.asarray(np.minimum(np.minimum(counts, _LONGEST_LIST), alive))

        def entries(lengths: Ints) -> Floats:
            return np.asarray(np.exp(self._members @ np.log(lengths)))

        low, high = 0, len(levels) - 1
        while low < high:
            middle = (low + high + 1) // 2
            low, high = (
                (middle, high) if entries(at(middle)).sum() <= most_entries else (low, middle - 1)
            )
        lengths = at(low)
        while (sizes := entries(lengths)).sum() > most_entries and lengths.max() > 1:
            lengths[np.argmax((self._members.T @ sizes) * (lengths > 1))] = 1
        return lengths

    def solve(self, factors: Iterator[Factor]) -> tuple[float, dict[int, int]]:
        """The least sum of the factors, and each variable's place in its list for that sum."""
        buckets: list[list[Factor]] = [[] for _ in self._cliques]
        total = 0.0

        def file(variables: tuple[int, ...], table: Floats) -> float:
            """Puts a factor in its first variable's bucket, or gives its value if it has none."""
            if live := tuple(v for v, size in zip(variables, table.shape) if size > 1):
                buckets[self._place[live[0]]].append((live, table.squeeze()))
                return 0.0
            return float(table.item())

        for variables, table in factors:
            backward = self._place[variables[0]] > self._place[variables[-1]]
            total += file(variables[::-1], table.T) if backward else file(variables, table)
        for clique, bucket in zip(self._cliques, buckets):
            if bucket:
                sizes = {v: size for variables, t in bucket for v, size in zip(variables, t.shape)}
                scope = [v for v in clique if v in sizes]
                joined = np.zeros(())
                for variables, table in sorted(bucket, key=lambda factor: factor[1].size):
                    joined = joined + table.reshape(
                        [sizes[v] if v in variables else 1 for v in scope]
                    )
                total += file(tuple(scope[1:]), joined.min(axis=0))
                self.work += 5 * math.prod(sizes.values()) + 25_000 * len(bucket)
        chosen = dict.fromkeys(self._place, 0)
        for clique, bucket in zip(reversed(self._cliques), reversed(buckets)):
            if bucket:
                columns = [t.T[tuple(chosen[v] for v in vs[:0:-1])] for vs, t in bucket]
                chosen[clique[0]] = int(np.sum(columns, axis=0).argmin())
        return total, chosen
