"""Compiled shortest paths that never pass through a piece larger than both ends."""

import numpy as np
from numpy.typing import NDArray

from shardwright.compiling import compiled

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]


@compiled
def _relax(
    first: Ints, heads: Ints, seconds: Floats, share: Floats, cap: float, best: Floats, count: int
) -> None:
    """Bellman-Ford within a cap on size, for the first `count` columns of best[vertex, source]."""
    stale, again = share <= cap, True
    while again:
        again = False
        for tail in range(len(share)):
            if not stale[tail]:
                continue
            stale[tail] = False
            here = best[tail]
            for edge in range(first[tail], first[tail + 1]):
                if share[heads[edge]] <= cap:
                    there, cost, gains = best[heads[edge]], seconds[edge], 0
                    for source in range(count):
                        through = here[source] + cost
                        gains += through < there[source]
                        there[source] = through if through < there[source] else there[source]
                    if gains:
                        stale[heads[edge]] = again = True


@compiled
def distances(
    first: Ints, heads: Ints, seconds: Floats, share: Floats, ends: Ints, out: Floats
) -> None:
    """Fills out[i, j] for all pairs of `ends`, which come smallest first.

    The cap is raised size by size, and a pair is read off when it reaches the larger of the two.
    """
    best = np.full((len(share), len(ends)), np.inf)
    done = 0
    while done < len(ends):
        cap, count = share[ends[done]], done
        while count < len(ends) and share[ends[count]] == cap:
            best[ends[count], count] = 0
            count += 1
        _relax(first, heads, seconds, share, cap, best, count)
        for j in range(count):
            for i in range(0 if j >= done else done, count):
                out[i, j] = best[ends[j], i]
        done = count


@compiled
def arrivals(
    first: Ints, heads: Ints, seconds: Floats, share: Floats, source: int, cap: float
) -> Ints:
    """For each vertex, the last edge of its shortest path from `source`, or -1."""
    best = np.full((len(share), 1), np.inf)
    best[source, 0] = 0
    _relax(first, heads, seconds, share, cap, best, 1)
    edges, reached, depth = np.full(len(share), -1), np.full(len(share), -1), 0
    reached[source], grew = 0, True
    while grew:  # breadth first, so that of equal paths the one with the fewest hops wins
        grew = False
        for tail in range(len(share)):
            if reached[tail] == depth:
                for edge in range(first[tail], first[tail + 1]):
                    head = heads[edge]
                    shortest = best[tail, 0] + seconds[edge] <= best[head, 0] * (1 + 1e-12)
                    if reached[head] < 0 and share[head] <= cap and shortest:
                        reached[head], edges[head], grew = depth + 1, edge, True
        depth += 1
    return edges
