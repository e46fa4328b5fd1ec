"""The operands of `shard.sharding`: lists of numbered axes, with halos or with offsets.

Where a dim does not divide, the dialect's `shard_shape` gives the spare cells to the last devices,
and XLA to the first. So such a dim always gets explicit boundaries, on the way in and out.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from shardwright.errors import InputError
from shardwright.ir.types import DYNAMIC, TensorType, size_text
from shardwright.placement.mesh import Axes, Axis, Mesh, ways
from shardwright.placement.sharding import (
    PLAIN,
    Extent,
    Sharding,
    Size,
    extent_misfit,
    refuse_features,
)

_STAND_IN = 2  # for an axis whose size is known only at run time


class Written(NamedTuple):
    grid: str
    split_axes: tuple[tuple[int, ...], ...]
    halo_sizes: tuple[Size, ...] = ()
    offsets: tuple[Size, ...] = ()


@dataclass(frozen=True)
class Grid:
    """`number` tells its axes from those of the module's other grids."""

    name: str
    shape: tuple[int, ...]
    number: int = 0

    @cached_property
    def mesh(self) -> Mesh:
        names = tuple(f"g{self.number}_{k}" for k in range(len(self.shape)))
        sizes = tuple(_STAND_IN if size == DYNAMIC else size for size in self.shape)
        run_time = frozenset(name for name, size in zip(names, self.shape) if size == DYNAMIC)
        return Mesh(names, sizes, run_time=run_time)

    def axes(self, numbers: Sequence[int]) -> Axes:
        mesh = self.mesh
        for number in numbers:
            if not 0 <= number < len(self.shape):
                known = (
                    "only axis 0" if len(self.shape) == 1 else f"axes 0 to {len(self.shape) - 1}"
                )
                raise InputError(f"axis {number} is outside the grid {self}, which has {known}")
            if numbers.count(number) > 1:
                raise InputError(f"axis {number} of the grid {self} is used twice")
        return tuple(Axis(mesh.names[number], 1, mesh.sizes[number], 1) for number in numbers)

    def group_size(self, numbers: Sequence[int]) -> int:
        return self.mesh.group_size(self.axes(numbers))

    def __str__(self) -> str:
        return f"@{self.name} ({'x'.join(map(size_text, self.shape))})"


def as_written(written: Written, grid: Grid) -> Sharding:
    """Before it meets a tensor, so its rank is only that of its lists."""
    grid.axes([number for numbers in written.split_axes for number in numbers])
    dims = tuple(map(grid.axes, written.split_axes))
    counts = [grid.mesh.group_size(axes) for axes in dims if axes]
    if written.halo_sizes and written.offsets:
        raise InputError("a sharding may have halo_sizes or sharded_dims_offsets, but not both")
    if written.halo_sizes and len(written.halo_sizes) != 2 * len(counts):
        raise InputError(
            f"halo_sizes needs a low and a high size for each split dim, {2 * len(counts)} in "
            f"all, but has {len(written.halo_sizes)}"
        )
    if written.offsets and DYNAMIC in grid.shape:
        raise InputError(f"sharded_dims_offsets needs a grid of known size, unlike {grid}")
    if written.offsets and len(written.offsets) != sum(counts) + len(counts):
        raise InputError(
            f"sharded_dims_offsets needs {sum(counts) + len(counts)} entries, one more than the "
            f"pieces of each split dim, but has {len(written.offsets)}"
        )
    halos, offsets = iter(written.halo_sizes), iter(written.offsets)
    extents = [
        Extent(
            tuple(itertools.islice(offsets, (ways(axes) + 1) * bool(axes))),
            tuple(itertools.islice(halos, 2 * bool(axes))),
        )
        for axes in dims
    ]
    for d, (axes, extent) in enumerate(zip(dims, extents)):
        if problem := extent_misfit(extent, grid.mesh.group_size(axes), DYNAMIC):
            raise InputError(f"dim {d} {problem}")
    return Sharding(dims, grid=grid.name).with_extents(extents)


def spares_last(size: int, count: int) -> tuple[int, ...]:
    """10 over 4 is cut at 0, 2, 4, 7, 10."""
    piece, spare = divmod(size, count)
    return tuple(j * piece + max(0, j - (count - spare)) for j in range(count + 1))


def read(written: Written, grid: Grid, whole: TensorType) -> Sharding:
    """The canonical sharding that it gives a tensor."""
    literal = as_written(written, grid)
    if len(literal.dims) > max(whole.rank, 1) or (literal.axes and not whole.rank):
        raise InputError(
            f"split_axes has {len(literal.dims)} lists, but {whole} has rank {whole.rank}"
        )
    dims = (*literal.dims, *[()] * whole.rank)[: whole.rank]
    given = Sharding(dims).with_extents(
        literal.extent(d) if a else PLAIN for d, a in enumerate(dims)
    )
    given = with_spares_last(given, whole, grid.mesh)
    for d, (axes, size) in enumerate(zip(dims, whole.shape)):
        if problem := extent_misfit(given.extent(d), grid.mesh.group_size(axes), size):
            raise InputError(f"dim {d} of {whole} {problem}")
    canonical = given.canonical(whole.shape)
    # A halo is there even if its axis has one device, and the dialect can say so only with it.
    kept = [axes if canonical.extent(d).halo else canonical.dims[d] for d, axes in enumerate(dims)]
    return canonical._replace(dims=tuple(kept)).with_extents(
        canonical.extent(d)._replace(bounds=given.extent(d).bounds)
        if size != DYNAMIC and size % ways(dims[d])
        else canonical.extent(d)
        for d, size in enumerate(whole.shape)
    )


def with_spares_last(sharding: Sharding, whole: TensorType, mesh: Mesh) -> Sharding:
    """Cuts the dims that do not divide, and have no boundaries, as the dialect does."""
    extents = []
    for d, (axes, size) in enumerate(zip(sharding.dims, whole.shape)):
        extent, count = sharding.extent(d), mesh.group_size(axes)
        ragged = DYNAMIC not in (size, count) and size % count and not extent.bounds
        extents.append(extent._replace(bounds=spares_last(size, count)) if ragged else extent)
    return sharding.with_extents(extents)


def write(sharding: Sharding, grid: Grid, whole: TensorType) -> Written:
    notation, mesh = "the shard dialect", grid.mesh
    refuse_features(sharding, notation, "one device", "partial results", "sub-axes")
    lists = [tuple(mesh.names.index(axis.name) for axis in axes) for axes in sharding.dims]
    while len(lists) > 1 and not lists[-1]:
        lists.pop()
    split = [(d, size) for d, size in enumerate(whole.shape) if sharding.dims[d]]
    known = [(d, n) for d, n in split if DYNAMIC not in (n, mesh.group_size(sharding.dims[d]))]
    explicit = any(sharding.extent(d).bounds for d, size in split if (d, size) not in known) or any(
        not all(isinstance(bound, int) for bound in sharding.extent(d).bounds)
        or sharding.bounds(d, size) != spares_last(size, ways(sharding.dims[d]))
        for d, size in known
    )
    halos = [cells for d, _ in split for cells in sharding.extent(d).halo or (0, 0)]
    written = Written(grid.name, tuple(lists) or ((),), tuple(halos) * bool(sharding.halo_sizes))
    if not explicit:
        return written
    unknown = [d for d, n in split if (d, n) not in known and not sharding.extent(d).bounds]
    if written.halo_sizes or unknown or mesh.run_time:
        cause = "halos" if written.halo_sizes else "sizes that are known only at run time"
        raise InputError(f"{notation} cannot express {sharding}: its offsets exclude {cause}")
    bounds = (sharding.extent(d).bounds or sharding.bounds(d, size) for d, size in split)
    return written._replace(offsets=tuple(bound for each in bounds for bound in each))
