"""Reshard routes between any shardings of a tensor. Cost tables and hops both come from here.

Collectives need pieces of one size. So where an end is uneven, a route first recuts the tensor as
if it were padded to a shape that both ends divide, moves that, and recuts it again.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable

import numpy as np

from shardwright.ir.types import TensorType
from shardwright.mesh.even_routes import EvenRoutes, Router
from shardwright.placement.hop_cost import route_seconds
from shardwright.placement.mesh import ways
from shardwright.placement.record import Hop, Recut
from shardwright.placement.sharding import Extent, Sharding

Shape = tuple[int, ...]


def padded_shape(shape: Shape, *counts: Iterable[int]) -> Shape:
    """The least that divides into each of these numbers of pieces, which are by dim."""
    return tuple(size + -size % math.lcm(*each) for size, *each in zip(shape, *counts))


def _as_padded(sharding: Sharding, shape: Shape, padded: Shape) -> Sharding:
    return sharding.with_extents(
        Extent(padded=new * (new != old)) for old, new in zip(shape, padded)
    )


def recutting(target: Sharding) -> Hop:
    return Hop(Recut.RECUT, (), None, None, target)


def padded_route(
    source: Sharding,
    target: Sharding,
    shape: Shape,
    even_route: Callable[[Shape, Sharding, Sharding], tuple[Hop, ...]],
) -> tuple[Hop, ...]:
    if source._replace(extents=()) == target._replace(extents=()):
        return (recutting(target),) * (source != target)
    padded = padded_shape(shape, map(ways, source.dims), map(ways, target.dims))
    start, end = (_as_padded(sharding, shape, padded) for sharding in (source, target))
    middle = even_route(padded, source._replace(extents=()), target._replace(extents=()))
    return (
        *[recutting(start)] * (start != source),
        *(hop._replace(result=_as_padded(hop.result, shape, padded)) for hop in middle),
        *[recutting(target)] * (end != target),
    )


class Routes:
    """Between all pairs of the given shardings, which have no halos or explicit boundaries."""

    def __init__(
        self,
        router: Router,
        whole: TensorType,
        shardings: Iterable[Sharding],
        demanded: Iterable[Sharding] = (),
    ) -> None:
        self._router, self._whole = router, whole
        self.number = {sharding: i for i, sharding in enumerate(dict.fromkeys(shardings))}
        self.seconds = np.empty((len(self.number),) * 2)
        self._even: dict[Shape, EvenRoutes] = {}
        self._hops: dict[tuple[Sharding, Sharding], tuple[Hop, ...]] = {}
        self._recuts: dict[object, tuple[float, float]] = {}
        ends, wanted = list(self.number), list(demanded)
        for padded, blocks in self._blocks().items():
            members = sorted({i for block in blocks for side in block for i in side})
            size = whole.with_shape(padded).traffic_bytes
            even = EvenRoutes(router, padded, size, (ends[i] for i in members), wanted)
            self._even[padded] = even
            place, entry, exit_ = (np.zeros(len(ends), kind) for kind in (np.int64, float, float))
            place[members] = range(len(members))
            for i in members if padded != whole.shape else ():
                entry[i], exit_[i] = self._recut_seconds(ends[i], padded)
            for rows, columns in blocks:
                inner = even.seconds[np.ix_(place[rows], place[columns])]
                self.seconds[np.ix_(rows, columns)] = entry[rows, None] + inner + exit_[columns]
        np.fill_diagonal(self.seconds, 0)

    def _blocks(self) -> dict[Shape, list[tuple[list[int], list[int]]]]:
        """The sources and targets whose routes go through each padded shape."""
        shape = self._whole.shape
        counts = [[ways(axes) for axes in sharding.dims] for sharding in self.number]
        ragged = [any(size % each[d] for each in counts) for d, size in enumerate(shape)]
        classes: dict[Shape, list[int]] = defaultdict(list)
        for i, each in enumerate(counts):
            classes[tuple(count if matters else 1 for count, matters in zip(each, ragged))].append(
                i
            )
        blocks = defaultdict(list)
        for first, rows in classes.items():
            for second, columns in classes.items():
                blocks[padded_shape(shape, first, second)].append((rows, columns))
        return blocks

    def _recut_seconds(self, end: Sharding, padded: Shape) -> tuple[float, float]:
        """In and out. Of the dims that stay as they are, only the size of the piece matters."""
        router, whole = self._router, self._whole
        cut = [axes for axes, old, new in zip(end.dims, whole.shape, padded) if old != new]
        key = (padded, end.local(whole).shape, *cut)
        if key not in self._recuts:
            inside = _as_padded(end, whole.shape, padded)
            self._recuts[key] = (
                route_seconds(router.hardware, router.mesh, [recutting(inside)], end, whole),
                route_seconds(router.hardware, router.mesh, [recutting(end)], inside, whole),
            )
        return self._recuts[key]

    def hops(self, source: Sharding, target: Sharding) -> tuple[Hop, ...]:
        if (source, target) not in self._hops:
            self._hops[source, target] = padded_route(
                source,
                target,
                self._whole.shape,
                lambda shape, *ends: self._even[shape].hops(*ends),
            )
        return self._hops[source, target]
