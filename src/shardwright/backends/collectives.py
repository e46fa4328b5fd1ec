"""Writes one device's part in a hop of a reshard."""

import itertools

import numpy as np
from numpy.typing import NDArray

from shardwright.backends.mlir_text import Text, Value, array
from shardwright.hardware.costs import Collective
from shardwright.ir.types import TensorType
from shardwright.placement.mesh import Axes, Mesh, ways
from shardwright.placement.record import Hop, LocalStep
from shardwright.placement.sharding import Sharding

INDEX = TensorType((), "i32")


class Collectives:
    def __init__(self, text: Text, mesh: Mesh) -> None:
        self._text, self._mesh = text, mesh
        self._channels = itertools.count(1)
        self._groups: dict[Axes, str] = {}

    def position(self, axes: Axes, scale: int = 1) -> Value:
        """This device's place along the axes, times `scale`."""
        text = self._text
        device = text.op("convert", [text.op("partition_id", [], TensorType((), "ui32"))], INDEX)
        total = text.constant(0, INDEX)
        for axis in reversed(axes):
            digit = device
            for name, number in (
                ("divide", self._mesh.stride(axis)),
                ("remainder", axis.size),
                ("multiply", scale),
            ):
                digit = text.op(name, [digit, text.constant(number, INDEX)], INDEX)
            total, scale = text.op("add", [total, digit], INDEX), scale * axis.size
        return total

    def hop(self, piece: Value, source: Sharding, hop: Hop, whole: TensorType) -> Value:
        text, result = self._text, hop.result.local(whole)
        if 0 in whole.shape:  # StableHLO's collectives refuse an empty array
            return text.constant(0, result)
        if hop.kind is LocalStep.SLICE:
            starts = [
                self.position(hop.axes, size) if d == hop.to_dim else text.constant(0, INDEX)
                for d, size in enumerate(result.shape)
            ]
            return text.op(
                "dynamic_slice", [piece, *starts], result, slice_sizes=array(result.shape)
            )
        if hop.kind is LocalStep.MASK:
            is_first = compare(text, "EQ", self.position(hop.axes), text.constant(0, INDEX))
            return text.op("select", [is_first, piece, text.constant(0, result)], result)
        channel = f"#stablehlo.channel_handle<handle = {next(self._channels)}, type = 1>"
        if hop.kind is Collective.PERMUTE:
            pairs = _matrix(self._pairs(source, hop))
            return text.op(
                "collective_permute",
                [piece],
                result,
                source_target_pairs=pairs,
                channel_handle=channel,
            )
        attributes = {"channel_handle": channel, "replica_groups": self._replica_groups(hop.axes)}
        if hop.kind is Collective.ALL_TO_ALL:
            return text.op(
                "all_to_all",
                [piece],
                result,
                concat_dimension=f"{hop.from_dim} : i64",
                split_dimension=f"{hop.to_dim} : i64",
                split_count=f"{ways(hop.axes)} : i64",
                **attributes,
            )
        attributes["use_global_device_ids"] = "unit"
        if hop.kind is Collective.ALL_GATHER:
            return text.op(
                "all_gather", [piece], result, all_gather_dim=f"{hop.from_dim} : i64", **attributes
            )
        if hop.kind is Collective.REDUCE_SCATTER:
            attributes["scatter_dimension"] = f"{hop.to_dim} : i64"
        pending = text.begin(f"stablehlo.{hop.kind.replace('-', '_')}", [piece], [result])
        scalar = result.with_shape(())
        text.ops(
            "stablehlo.return", [text.op(source.combiner, text.region([scalar] * 2), scalar)], []
        )
        return text.end(pending, attributes)[0]

    def _replica_groups(self, axes: Axes) -> str:
        if axes not in self._groups:
            mesh = self._mesh
            self._groups[axes] = _matrix(
                np.add.outer(mesh.group(mesh.unused(axes)), mesh.group(axes))
            )
        return self._groups[axes]

    def _pairs(self, source: Sharding, hop: Hop) -> NDArray[np.int64]:
        """Within each group, matches the devices that have a piece with those that want it."""
        group = self._mesh.positions(self._mesh.unused(hop.axes))
        ends = [np.lexsort((self._mesh.positions(s.axes), group)) for s in (source, hop.result)]
        return np.column_stack(ends)


def compare(text: Text, direction: str, left: Value, right: Value) -> Value:
    how = f"#stablehlo<comparison_direction {direction}>"
    return text.op(
        "compare", [left, right], TensorType(left.type.shape, "i1"), comparison_direction=how
    )


def _matrix(rows: NDArray[np.int64]) -> str:
    return f"dense<{rows.tolist()}> : tensor<{rows.shape[0]}x{rows.shape[1]}xi64>"
