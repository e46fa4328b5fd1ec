"""Verifies the ops of the shard dialect, which jaxlib lets through unseen."""

from collections.abc import Mapping

from shardwright.errors import InputError, suggestion
from shardwright.ir.module import Module
from shardwright.ir.program import Op, Signature
from shardwright.ir.types import DYNAMIC, read_type
from shardwright.placement.notations import shard_ops
from shardwright.placement.notations.shard_dialect import Grid, as_written
from shardwright.placement.sharding import RunTime
from shardwright.syntax.shard import NAMES


def check_shard_ops(module: Module, grids: Mapping[str, Grid]) -> None:
    for op in module.walk():
        try:
            if op.name.startswith("shard."):
                _check(op, grids)
        except InputError as error:
            raise InputError(f"{op.location}: {error}") from None


def _check(op: Op, grids: Mapping[str, Grid]) -> None:
    given, name = op.signature, op.name.removeprefix("shard.")
    if op.name not in NAMES:
        raise InputError(f"the shard dialect has no op {op.name}{suggestion(op.name, NAMES)}")
    takes_tensor = op.name in shard_ops.COMMUNICATING or name in ("shard", "get_sharding")
    least = 2 if name == "shard" else int(takes_tensor)
    if len(op.operands) < least or not op.results:
        raise InputError(f"{op.name} lacks an operand or a result")
    if takes_tensor and name != "update_halo" and not given.operands[0].is_tensor:
        raise InputError(f"{op.name} needs a ranked tensor, but has {given.operands[0].mlir()}")
    if name == "shard_shape":
        _require_count(given, len(given.ints("dims")))
    if name in ("shard", "get_sharding", "shard_shape"):
        return
    grid = shard_ops.grid_of(given, grids)
    if name in ("sharding", "update_halo"):
        _check_sharding(op, grid)
    elif op.name in shard_ops.COMMUNICATING:
        _check_collective(given, grid)
    elif name == "neighbors_linear_indices":
        if len(op.operands) != len(grid.shape) or len(grid.axes(given.ints("split_axes"))) != 1:
            raise InputError(
                f"{op.name} needs a coordinate for each axis of {grid}, and one split axis"
            )
        _require_count(given, 2)
    else:
        asked = len(grid.axes(given.ints("axes"))) or len(grid.shape)
        _require_count(given, 1 if name == "process_linear_index" else asked)


def _require_count(op: Signature, count: int) -> None:
    if len(op.results) != count:
        raise InputError(
            f"{op.name} gives {count} results here, but is written with {len(op.results)}"
        )


def _check_sharding(op: Op, grid: Grid) -> None:
    sharding = as_written(shard_ops.written_by(op, RunTime), grid)
    if op.name == shard_ops.SHARDING:
        return
    buffer = read_type(op.signature.operands[0].mlir().replace("memref<", "tensor<"))
    if len(sharding.dims) > max(buffer.rank, 1):
        raise InputError(
            f"split_axes has {len(sharding.dims)} lists, but {buffer} has rank {buffer.rank}"
        )
    for d, (axes, size) in enumerate(zip(sharding.dims, buffer.shape)):
        halo = [cells for cells in sharding.extent(d).halo if isinstance(cells, int)]
        if (
            halo
            and size != DYNAMIC
            and max(halo) > size - sum(halo)
            and grid.mesh.group_size(axes) != 1
        ):
            raise InputError(
                f"dim {d} of {buffer} has a halo of {max(halo)}, wider than a neighbour's piece "
                f"of {size - sum(halo)}"
            )


def _check_collective(op: Signature, grid: Grid) -> None:
    numbers, operand, result = op.ints("grid_axes"), op.operands[0], op.results[0]
    shape = shard_ops.result_shape(op, operand, grid.group_size(numbers))
    if len(shape) != result.rank or any(
        got not in (DYNAMIC, size) for got, size in zip(result.shape, shape)
    ):
        raise InputError(
            f"{op.name} of {operand} on {grid} gives {result.with_shape(shape)}, not {result}"
        )
    if "reduce" not in op.name and operand.dtype != result.dtype:
        raise InputError(f"{op.name} cannot change {operand.dtype} to {result.dtype}")
    if (kind := shard_ops.reduction_of(op)) not in shard_ops.REDUCTIONS:
        raise InputError(f"{kind} is no reduction{suggestion(kind, shard_ops.REDUCTIONS)}")
    if op.name == "shard.shift" and op.number("shift_axis") not in numbers:
        raise InputError(
            f"shift_axis {op.number('shift_axis')} must be among grid_axes {list(numbers)}"
        )
    key = shard_ops.ROOTED.get(op.name.removeprefix("shard."))
    if key and (key in op.attributes or key != "source"):
        place = op.ints(key)
        if len(place) != len(numbers):
            raise InputError(
                f"{key} needs a coordinate for each of the {len(numbers)} grid_axes, but has "
                f"{len(place)}"
            )
        for number, coordinate in zip(numbers, place):
            size = grid.shape[number]
            if coordinate != DYNAMIC and (coordinate < 0 or 0 < size <= coordinate):
                raise InputError(
                    f"{key} has coordinate {coordinate} on axis {number}, outside the grid {grid}"
                )
