"""The shardings that a partly annotated program states, in whatever notation it came."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from shardwright.errors import InputError
from shardwright.ir.program import Op
from shardwright.ir.types import TensorType, ValueId
from shardwright.placement.mesh import Axes, Axis, Mesh, clash
from shardwright.placement.notations.shard_dialect import Grid, with_spares_last, write
from shardwright.placement.sharding import Demand, Sharding


@dataclass
class Notes:
    """With `grids`, the program is in the shard dialect, and `mesh` has the axes of them all."""

    mesh: Mesh
    on_values: dict[ValueId, Demand] = field(default_factory=dict)
    on_results: dict[int, Demand] = field(default_factory=dict)
    on_operands: dict[Op, list[Demand]] = field(default_factory=dict)  # of a `shard_map` region
    grids: Mapping[str, Grid] = field(default_factory=dict)  # by the name of an axis
    for_users: set[ValueId] = field(default_factory=set)  # their users should take them as they are
    by_producer: set[ValueId] = field(default_factory=set)  # their producer should leave them so

    def usable(self, axes: Axes, beside: Axes) -> Axes:
        """As much of the axes, from the major end, as can cut a tensor together with the others."""
        for count, axis in enumerate(axes):
            if self.grids and not axis.is_whole:
                return axes[:count]
            if any(self._conflict(axis, other) for other in beside):
                return axes[:count]
        return axes

    def _conflict(self, axis: Axis, other: Axis) -> bool:
        if axis.name == other.name:
            return clash((axis, other)) is not None
        return self.grids.get(axis.name) is not self.grids.get(other.name)

    def grid_of(self, sharding: Sharding) -> Grid | None:
        return self.grids.get(sharding.axes[0].name) if sharding.axes else None

    def conform(self, sharding: Sharding, whole: TensorType) -> Sharding:
        """Makes a derived sharding one that the program's notation can state."""
        if (grid := self.grid_of(sharding)) is None:
            return sharding
        sharding = with_spares_last(sharding, whole, grid.mesh)
        bare = sharding.with_extents(extent._replace(halo=()) for extent in sharding.extents)
        plain = with_spares_last(sharding._replace(extents=()), whole, grid.mesh)
        return next((s for s in (sharding, bare) if _is_expressible(s, grid, whole)), plain)


def _is_expressible(sharding: Sharding, grid: Grid, whole: TensorType) -> bool:
    try:
        write(sharding._replace(partial=()), grid, whole)
    except InputError:
        return False
    return True
