"""The graph whose vertices are a tensor's shardings and whose edges are single hops."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from shardwright.hardware.costs import Collective
from shardwright.hardware.model import Hardware
from shardwright.mesh.assignments import UNORDERED, Assignment, placements
from shardwright.placement.hop_cost import hop_price, is_priced_by_result
from shardwright.placement.mesh import Axes, Axis, Mesh, merged, ways
from shardwright.placement.record import LocalStep
from shardwright.placement.sharding import Sharding
from shardwright.solver.problem import Floats, Ints

Cut = tuple[str, int]  # a mesh axis, and the size of its major piece


class Move(NamedTuple):
    kind: Collective | LocalStep
    axes: Axes
    from_dim: int | None = None
    to_dim: int | None = None


def cuts_of(sharding: Sharding) -> set[Cut]:
    ends = ((a, end) for a in sharding.axes for end in (a.before, a.before * a.size))
    return {(a.name, end) for a, end in ends if 1 < end < a.before * a.size * a.after}


def footprint(sharding: Sharding, name: str) -> tuple[tuple[Axis, int, int], ...]:
    """Where each piece of a mesh axis lies: its dim, and how many pieces are minor to it.

    Two shardings that agree on this need no permute along that axis.
    """
    return tuple(
        (axis, d, ways(axes[place + 1 :]))
        for d, axes in enumerate(sharding.dims)
        for place, axis in enumerate(axes)
        if axis.name == name
    )


class RouteGraph:
    """For tensors whose dims have these capacities, with each of `cuts` usable one at a time."""

    def __init__(
        self,
        hardware: Hardware,
        mesh: Mesh,
        axes: Axes,
        capacities: tuple[int, ...],
        cuts: frozenset[Cut],
        partial: bool,
    ) -> None:
        self._axes = axes
        self.vertex: dict[Sharding, int] = {}
        self._moves: dict[Move, int] = {}
        edges: list[tuple[int, int, int]] = []
        atom_sets = [axes] * (not cuts) + [
            tuple(p for a in axes for p in (a.cut(major) if a.name == name else [a]))
            for name, major in sorted(cuts)
        ]
        for atoms in atom_sets:
            edges += self._edges(capacities, atoms, partial)
        self.shardings = list(self.vertex)
        unique = np.array(list(dict.fromkeys(edges)), np.int64).reshape(-1, 3)
        table = np.concatenate([unique, self._permutes()])
        self.moves = list(self._moves)
        table = table[np.argsort(table[:, 0], kind="stable")]
        self.tails, self.heads, self.move_of_edge = (np.ascontiguousarray(c) for c in table.T)
        self.first_edge = np.searchsorted(self.tails, np.arange(len(self.shardings) + 1))
        self.share = 1 / np.array([sharding.ways for sharding in self.shardings])
        prices = [hop_price(hardware, mesh, m.kind, m.axes) for m in self.moves]
        self._latency, rate = np.array(prices).reshape(-1, 2)[self.move_of_edge].T
        by_result = np.array([is_priced_by_result(m.kind) for m in self.moves], bool)
        self._rate = (
            rate * self.share[np.where(by_result[self.move_of_edge], self.heads, self.tails)]
        )

    def seconds(self, size_bytes: float) -> Floats:
        """The cost of each edge, for a tensor of that whole size."""
        seconds: Floats = self._latency + self._rate * size_bytes
        return seconds

    def _move(self, move: Move) -> int:
        return self._moves.setdefault(move, len(self._moves))

    def _edges(
        self, capacities: tuple[int, ...], atoms: Axes, partial: bool
    ) -> Iterator[tuple[int, int, int]]:
        """States here are a tuple of atoms for each dim, and last for the partial axes."""
        rank = len(capacities)
        states: dict[Assignment, int] = {}
        for state in placements((*capacities, UNORDERED if partial else 1), atoms):
            sharding = Sharding.of(state[:rank], state[rank])
            states[state] = self.vertex.setdefault(sharding, len(self.vertex))
        moves: dict[tuple[Axes, int], tuple[int, int, int, list[int]]] = {}
        for state, here in states.items():
            pending = state[rank]
            for d in range(rank):
                for place in range(len(state[d])):
                    leaving = state[d][place:]
                    if (leaving, d) not in moves:
                        moves[leaving, d] = self._moves_of(merged(leaving), d, rank)
                    gather, slice_, scatter, exchanges = moves[leaving, d]
                    base = [*state[:d], state[d][:place], *state[d + 1 :]]
                    yield here, states[tuple(base)], gather
                    yield states[tuple(base)], here, slice_
                    if partial:
                        summed = tuple(a for a in atoms if a in pending or a in leaving)
                        yield states[(*base[:rank], summed)], here, scatter
                    for e in range(rank):
                        there = states.get((*base[:e], base[e] + leaving, *base[e + 1 :]))
                        if e != d and there is not None:
                            yield here, there, exchanges[e]
            for count in range(1, len(pending) + 1):
                for axes in itertools.combinations(pending, count):
                    there = states[(*state[:rank], tuple(a for a in pending if a not in axes))]
                    yield here, there, self._move(Move(Collective.ALL_REDUCE, merged(axes)))
                    yield there, here, self._move(Move(LocalStep.MASK, merged(axes)))

    def _moves_of(self, axes: Axes, d: int, rank: int) -> tuple[int, int, int, list[int]]:
        return (
            self._move(Move(Collective.ALL_GATHER, axes, from_dim=d)),
            self._move(Move(LocalStep.SLICE, axes, to_dim=d)),
            self._move(Move(Collective.REDUCE_SCATTER, axes, to_dim=d)),
            [self._move(Move(Collective.ALL_TO_ALL, axes, d, e)) for e in range(rank)],
        )

    def _permutes(self) -> Ints:
        """Shardings with pieces of one shape differ only in which device holds which."""
        axes = self._axes
        alike: dict[object, list[int]] = defaultdict(list)
        numbers: dict[object, int] = {}
        prints = np.zeros((len(self.vertex), len(axes)), np.int64)
        for sharding, vertex in self.vertex.items():
            alike[tuple(map(ways, sharding.dims)), sharding.partial].append(vertex)
            prints[vertex] = [
                numbers.setdefault(footprint(sharding, a.name), len(numbers)) for a in axes
            ]
        by_bits = np.array(
            [
                self._move(
                    Move(Collective.PERMUTE, tuple(a for i, a in enumerate(axes) if bits >> i & 1))
                )
                for bits in range(2 ** len(axes))
            ]
        )
        pairs = [pair for group in alike.values() for pair in itertools.permutations(group, 2)]
        tails, heads = np.array(pairs, np.int64).reshape(-1, 2).T
        bits = ((prints[tails] != prints[heads]) << np.arange(len(axes))).sum(axis=1)
        return np.column_stack((tails, heads, by_bits[bits]))
