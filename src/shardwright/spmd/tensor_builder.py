"""Shorthand for the arith, tensor and shard ops that partitioning adds, on sizes of either kind."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from shardwright.ir.builder import Builder, array
from shardwright.ir.program import Block
from shardwright.ir.types import DYNAMIC, OtherType, TensorType, ValueId
from shardwright.placement.mesh import Axes, Axis, ways
from shardwright.placement.notations.shard_dialect import Grid, Written
from shardwright.placement.sharding import RunTime, Size
from shardwright.spmd.hlo_builder import identity_literal
from shardwright.syntax.tokens import quoted

INDEX, FLAG = OtherType((), "index"), OtherType((), "i1")
_FOLDED: dict[str, Callable[[int, int], int]] = {
    "addi": int.__add__,
    "subi": int.__sub__,
    "muli": int.__mul__,
    "divui": int.__floordiv__,
}


def _statics(sizes: Sequence[Size]) -> tuple[int, ...]:
    return tuple(size if isinstance(size, int) else DYNAMIC for size in sizes)


def axis_lists(split_axes: Sequence[Sequence[int]]) -> str:
    return f"#shard<axisarray{[list(numbers) for numbers in split_axes]}>"


class TensorBuilder(Builder):
    """The dialect has no sub-axes. Where a route needs them, `views` gains a finer grid of the
    same devices, in the same order.
    """

    def __init__(
        self, types: list[TensorType], grids: Mapping[str, Grid], views: dict[str, Grid]
    ) -> None:
        super().__init__(types)
        self._grids, self._views = grids, views
        self._known: dict[object, tuple[ValueId, ...]] = {}  # the pure ops that are in scope
        self._sizes: dict[ValueId, Sequence[Size]] = {}  # of the tensors that were made here

    @contextmanager
    def block(self, arguments: Sequence[ValueId] = ()) -> Iterator[Block]:
        outer, self._known = self._known, dict(self._known)
        with super().block(arguments) as block:
            yield block
        self._known = outer

    def _once(
        self,
        name: str,
        operands: Sequence[ValueId],
        types: Sequence[TensorType],
        attributes: Mapping[str, str],
    ) -> tuple[ValueId, ...]:
        key = (name, *operands, *types, *attributes.items())
        if key not in self._known:
            self._known[key] = self.add(name, operands, types, attributes)
        return self._known[key]

    def _sized(self, tensor: ValueId, sizes: Sequence[Size]) -> ValueId:
        self._sizes[tensor] = sizes
        return tensor

    def op(
        self, name: str, operands: Sequence[ValueId], result: TensorType, **attributes: str
    ) -> ValueId:
        is_pure = name.startswith("arith.") or name in ("tensor.dim", "tensor.extract")
        return (self._once if is_pure else self.add)(name, operands, [result], attributes)[0]

    def index(self, size: Size) -> ValueId:
        if isinstance(size, int):
            return self.op("arith.constant", [], INDEX, value=f"{size} : index")
        value = ValueId(size.value)
        return value if self.types[value] == INDEX else self.op("arith.index_cast", [value], INDEX)

    def _dynamic(self, sizes: Sequence[Size]) -> list[ValueId]:
        return [self.index(size) for size in sizes if isinstance(size, RunTime)]

    def arithmetic(self, name: str, left: Size, right: Size) -> Size:
        if isinstance(left, int) and isinstance(right, int):
            return _FOLDED[name](left, right)
        if right == int(name in ("muli", "divui")):
            return left
        if (name, left) in (("addi", 0), ("muli", 1)):
            return right
        return RunTime(self.op(f"arith.{name}", [self.index(left), self.index(right)], INDEX))

    def total(self, *sizes: Size) -> Size:
        found: Size = sum(size for size in sizes if isinstance(size, int))
        for size in sizes:
            found = found if isinstance(size, int) else self.arithmetic("addi", size, found)
        return found

    def equals(self, left: Size, right: Size) -> ValueId:
        return self.op(
            "arith.cmpi", [self.index(left), self.index(right)], FLAG, predicate="0 : i64"
        )

    def identity(self, combiner: str, dtype: str) -> ValueId:
        literal = identity_literal(combiner, dtype)
        return self.op(
            "arith.constant",
            [],
            OtherType((), dtype),
            value=literal if dtype == "i1" else f"{literal} : {dtype}",
        )

    def size(self, tensor: ValueId, dim: int) -> Size:
        known = self._sizes.get(tensor, self.types[tensor].shape)[dim]
        return (
            known
            if known != DYNAMIC
            else RunTime(self.op("tensor.dim", [tensor, self.index(dim)], INDEX))
        )

    def sizes(self, tensor: ValueId, changed: Mapping[int, Size] | None = None) -> list[Size]:
        given = changed or {}
        return [
            given[d] if d in given else self.size(tensor, d) for d in range(self.types[tensor].rank)
        ]

    def cast(self, tensor: ValueId, to: TensorType) -> ValueId:
        return tensor if self.types[tensor] == to else self.op("tensor.cast", [tensor], to)

    def filled(self, sizes: Sequence[Size], dtype: str, scalar: ValueId | None = None) -> ValueId:
        """With no scalar, its contents have no meaning."""
        result = TensorType(_statics(sizes), dtype)
        if scalar is None:
            return self._sized(self.op("tensor.empty", self._dynamic(sizes), result), sizes)
        return self._sized(self.op("tensor.splat", [scalar, *self._dynamic(sizes)], result), sizes)

    def _boxed(
        self, name: str, tensors: list[ValueId], box: Sequence[Sequence[Size]], result: TensorType
    ) -> ValueId:
        dynamic = [*map(self._dynamic, box)]
        attributes = {
            f"static_{key}": array(_statics(sizes))
            for key, sizes in zip(("offsets", "sizes", "strides"), box)
        }
        segments = array([*[1] * len(tensors), *map(len, dynamic)], "i32")
        operands = [*tensors, *(value for each in dynamic for value in each)]
        return self.op(name, operands, result, operandSegmentSizes=segments, **attributes)

    def extract(
        self,
        tensor: ValueId,
        starts: Mapping[int, Size],
        sizes: Mapping[int, Size],
        strides: Sequence[int] = (),
    ) -> ValueId:
        """The dims that are left out are taken whole."""
        given = self.types[tensor]
        if all(starts.get(d, 0) == 0 and given.shape[d] == size for d, size in sizes.items()):
            return tensor
        every = self.sizes(tensor, sizes)
        box = ([starts.get(d, 0) for d in range(given.rank)], every, strides or [1] * given.rank)
        result = given.with_shape(_statics(every))
        return self._sized(self._boxed("tensor.extract_slice", [tensor], box, result), every)

    def insert(
        self, part: ValueId, into: ValueId, starts: Mapping[int, Size], strides: Sequence[int] = ()
    ) -> ValueId:
        rank = self.types[into].rank
        box = ([starts.get(d, 0) for d in range(rank)], self.sizes(part), strides or [1] * rank)
        return self._boxed("tensor.insert_slice", [part, into], box, self.types[into])

    def on_grid(self, axes: Axes) -> tuple[Grid, list[int]]:
        """A grid on which these are whole axes, and their numbers there."""
        grid = self._grids[axes[0].name]
        if all(axis.is_whole for axis in axes):
            return grid, [grid.mesh.names.index(axis.name) for axis in axes]
        pieces = [*axes, *grid.mesh.unused(axes)]
        pieces.sort(key=lambda axis: -grid.mesh.stride(axis))
        shape = tuple(axis.size for axis in pieces)
        name = f"{grid.name}_as_{'x'.join(map(str, shape))}"
        return self._views.setdefault(name, Grid(name, shape)), [*map(pieces.index, axes)]

    def _ask(self, name: str, axes: Axes) -> list[Size]:
        grid, numbers = self.on_grid(axes)
        attributes = {"grid": f"@{quoted(grid.name)}", "axes": array(numbers, "i16")}
        return [*map(RunTime, self._once(f"shard.{name}", [], [INDEX] * len(axes), attributes))]

    def _axis_size(self, axis: Axis) -> Size:
        is_known = axis.name not in self._grids[axis.name].mesh.run_time
        return axis.size if is_known else self._ask("grid_shape", (axis,))[0]

    def group_size(self, axes: Axes) -> Size:
        count: Size = 1
        for axis in axes:
            count = self.arithmetic("muli", count, self._axis_size(axis))
        return count

    def position(self, axes: Axes) -> Size:
        place: Size = 0
        for axis, coordinate in zip(axes, self._ask("process_multi_index", axes) if axes else ()):
            scaled = place if place == 0 else self.arithmetic("muli", place, self._axis_size(axis))
            place = self.arithmetic("addi", scaled, coordinate)
        return place

    def per_device(self, axes: Axes, table: Sequence[Size]) -> Size:
        """The entry at this device's position."""
        if len(set(table)) == 1:
            return table[0]
        entries = TensorType((len(table),), "index")
        if DYNAMIC in _statics(table):
            listed = self.op("tensor.from_elements", [*map(self.index, table)], entries)
        else:
            listed = self.op(
                "arith.constant", [], entries, value=f"dense<{list(table)}> : {entries.mlir()}"
            )
        return RunTime(self.op("tensor.extract", [listed, self.index(self.position(axes))], INDEX))

    def by_position(
        self, axes: Axes, entries: Mapping[int, int], otherwise: int | None = None
    ) -> Size:
        """Unless `otherwise` is given, the devices that are left out do not care."""
        rest = next(iter(entries.values())) if otherwise is None else otherwise
        return self.per_device(axes, [entries.get(place, rest) for place in range(ways(axes))])

    def coordinates(self, axes: Axes, places: Mapping[int, int]) -> list[Size]:
        """Those of the device that each device names, by position."""
        below = [math.prod(axis.size for axis in axes[i + 1 :]) for i in range(len(axes))]
        return [
            self.by_position(
                axes, {own: other // step % axis.size for own, other in places.items()}
            )
            for axis, step in zip(axes, below)
        ]

    def mixed(self, sizes: Sequence[Size], dtype: str = "index") -> tuple[str, list[ValueId]]:
        """A list of numbers and values, as an attribute and operands."""
        values = [ValueId(size.value) for size in sizes if isinstance(size, RunTime)]
        wanted = OtherType((), dtype)
        typed = [
            v if self.types[v] == wanted else self.op("arith.index_cast", [v], wanted)
            for v in values
        ]
        return array(_statics(sizes)), typed

    def sharding(self, written: Written) -> ValueId:
        (offsets, cuts), (halos, widths) = (
            self.mixed(each, "i64") for each in (written.offsets, written.halo_sizes)
        )
        return self.op(
            "shard.sharding",
            cuts + widths,
            OtherType((), "!shard.sharding"),
            grid=f"@{quoted(written.grid)}",
            split_axes=axis_lists(written.split_axes),
            static_sharded_dims_offsets=offsets,
            static_halo_sizes=halos,
            operandSegmentSizes=array([len(cuts), len(widths)], "i32"),
        )
