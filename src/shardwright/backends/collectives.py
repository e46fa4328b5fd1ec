"""Lowers the actions of a per-device program to StableHLO."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from shardwright.hardware.costs import Collective
from shardwright.ir.builder import matrix
from shardwright.ir.program import Op
from shardwright.ir.types import TensorType, ValueId
from shardwright.placement.mesh import Axes, Mesh, ways
from shardwright.placement.record import LocalStep
from shardwright.placement.windows import Move, Window
from shardwright.spmd.hlo_builder import INDEX, HloBuilder
from shardwright.spmd.program import ActionOp, Exchange, Position, Transfer


class Collectives:
    def __init__(self, builder: HloBuilder, mesh: Mesh) -> None:
        self._builder, self._mesh = builder, mesh
        self._channels = itertools.count(1)
        self._groups: dict[Axes, list[list[int]]] = {}

    def lower(self, op: Op) -> None:
        """Appends the op, or the ops that its action comes to."""
        builder = self._builder
        builder.location = op.location
        action = op.action if isinstance(op, ActionOp) else None
        if isinstance(action, Transfer):
            builder.bind(
                op.results[0], self.transfer(action, op.operands[0], op.signature.results[0])
            )
        elif isinstance(action, Exchange):
            piece, *base = op.operands
            for window in action.windows:
                piece = self._window(window, piece, next(iter(base), None), action.identity)
            builder.bind(op.results[0], piece)
        elif isinstance(action, Position):
            builder.bind(op.results[0], self.position(action.axes))
        else:
            builder.ops.append(op)

    def position(self, axes: Axes) -> ValueId:
        """This device's place along the axes."""
        builder, mesh = self._builder, self._mesh
        device = builder.convert(builder.op("partition_id", [], TensorType((), "ui32")), "i32")
        if mesh.device_ids:
            device = self._entry(np.argsort(mesh.device_ids).tolist(), device)
        total = None
        for axis in axes:
            digit = builder.binary("divide", device, builder.constant(mesh.stride(axis)))
            digit = builder.binary("remainder", digit, size := builder.constant(axis.size))
            if total is not None:
                digit = builder.binary("add", builder.binary("multiply", total, size), digit)
            total = digit
        return builder.constant(0) if total is None else total

    def is_at(self, axes: Axes, place: int) -> ValueId:
        return self._builder.compare("EQ", self.position(axes), self._builder.constant(place))

    def _entry(self, table: list[int], index: ValueId) -> ValueId:
        builder = self._builder
        entries = builder.literal(str(table), INDEX.with_shape((len(table),)))
        return builder.reshape(builder.slice(entries, 0, index, 1), ())

    def _per_device(self, axes: Axes, numbers: Mapping[int, int]) -> ValueId:
        """Those that are left out get 0."""
        table = [numbers.get(place, 0) for place in range(ways(axes))]
        if len(set(table)) == 1:
            return self._builder.constant(table[0])
        return self._entry(table, self.position(axes))

    def transfer(self, action: Transfer, piece: ValueId, result: TensorType) -> ValueId:
        builder, hop = self._builder, action.hop
        if 0 in result.shape:  # StableHLO's collectives refuse an empty array
            return builder.constant(0, result)
        if hop.kind is LocalStep.SLICE and hop.to_dim is not None:
            size = result.shape[hop.to_dim]
            start = builder.binary("multiply", self.position(hop.axes), builder.constant(size))
            return builder.slice(piece, hop.to_dim, start, size)
        if hop.kind is LocalStep.MASK:
            others = builder.identity(action.combiner, result)
            return builder.select(self.is_at(hop.axes, action.keeper), piece, others)
        if hop.kind is Collective.PERMUTE:
            return self._permute(piece, hop.axes, action.pairs)
        attributes = {
            "channel_handle": self._channel(),
            "replica_groups": matrix(self._grouped(hop.axes)),
        }
        if hop.kind is Collective.ALL_TO_ALL:
            return builder.op(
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
            return builder.op(
                "all_gather", [piece], result, all_gather_dim=f"{hop.from_dim} : i64", **attributes
            )
        if hop.kind is Collective.REDUCE_SCATTER:
            attributes["scatter_dimension"] = f"{hop.to_dim} : i64"
        name, fold = hop.kind.replace("-", "_"), builder.folding(action.combiner, result.dtype)
        return builder.add(f"stablehlo.{name}", [piece], [result], attributes, [fold])[0]

    def _channel(self) -> str:
        return f"#stablehlo.channel_handle<handle = {next(self._channels)}, type = 1>"

    def _grouped(self, axes: Axes) -> list[list[int]]:
        if axes not in self._groups:
            mesh = self._mesh
            numbers = np.add.outer(mesh.group(mesh.unused(axes)), mesh.group(axes))
            self._groups[axes] = mesh.ids(numbers).tolist()
        return self._groups[axes]

    def _permute(self, piece: ValueId, axes: Axes, pairs: Sequence[tuple[int, int]]) -> ValueId:
        every = [(group[a], group[b]) for group in self._grouped(axes) for a, b in pairs]
        return self._builder.op(
            "collective_permute",
            [piece],
            self._builder.types[piece],
            source_target_pairs=matrix(every),
            channel_handle=self._channel(),
        )

    def _window(
        self, window: Window, piece: ValueId, base: ValueId | None, identity: str | None
    ) -> ValueId:
        """Each message is slid to its place in a buffer of the new length, and masked in."""
        builder, dim = self._builder, window.dim
        result = builder.types[piece].with_size(dim, window.length)
        if base is not None and builder.types[base] != result:
            base = builder.broadcast(base, result.shape)
        elif identity:
            base = builder.identity(identity, result)
        for move in window.moves:
            takes = {part.sender: part.take for part in move.parts}
            if move.is_local:
                shifts = {part.sender: part.take - part.place for part in move.parts}
                placed = self._slid(piece, window, shifts, window.length)
            else:
                message = self._slid(piece, window, takes, move.width)
                arrived = self._permute(message, window.axes, move.pairs)
                shifts = {part.receiver: -part.place for part in move.parts}
                placed = self._slid(arrived, window, shifts, window.length)
            base = (
                placed
                if base is None
                else builder.select(self._mask(window, move, result), placed, base)
            )
        return builder.constant(0, result) if base is None else base

    def _slid(
        self, value: ValueId, window: Window, starts: Mapping[int, int], size: int
    ) -> ValueId:
        """`size` cells from each device's start, which may lie outside the value."""
        builder, dim = self._builder, window.dim
        least, most = min(starts.values()), max(starts.values())
        reach = most + size - builder.types[value].shape[dim]
        # In two steps, so that no pad cuts off more than the value has.
        value = builder.pad(value, dim, max(-least, 0), max(reach, 0))
        value = builder.pad(value, dim, min(-least, 0), min(reach, 0))
        if least == most:
            return value
        start = self._per_device(window.axes, {p: start - least for p, start in starts.items()})
        return builder.slice(value, dim, start, size)

    def _mask(self, window: Window, move: Move, result: TensorType) -> ValueId:
        builder, line = self._builder, INDEX.with_shape((window.length,))
        cells = builder.op("iota", [], line, iota_dimension="0 : i64")
        first, stop = (
            builder.broadcast(self._per_device(window.axes, ends), line.shape)
            for ends in (
                {part.receiver: part.place for part in move.parts},
                {part.receiver: part.place + part.cells for part in move.parts},
            )
        )
        inside = builder.binary(
            "and", builder.compare("GE", cells, first), builder.compare("LT", cells, stop)
        )
        return builder.broadcast(inside, result.shape, [window.dim])
