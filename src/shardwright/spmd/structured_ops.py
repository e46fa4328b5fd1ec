"""The ops of tosa, linalg and tensor as one device runs them.

A piece has no padding: where pieces differ in size, its type has a `?`. So a reduction needs no
mask, and an empty piece is an empty tensor.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from shardwright.ir.builder import array
from shardwright.ir.program import Op, Signature
from shardwright.ir.rules import tensor_ops
from shardwright.ir.rules.tensor_ops import CONSTANTS, RESHAPES
from shardwright.ir.types import DYNAMIC, OtherType, TensorType, ValueId
from shardwright.placement.notations import shard_dialect
from shardwright.placement.notations.shard_dialect import Grid
from shardwright.placement.notations.shard_ops import GET_SHARDING
from shardwright.placement.notes import Notes
from shardwright.placement.record import Strategy
from shardwright.placement.sharding import RunTime, Sharding, Size
from shardwright.placement.windows import Window, fetches_of, recut, slidings
from shardwright.spmd.program import Exchange, Halos, act
from shardwright.spmd.tensor_builder import TensorBuilder

_SLICES, _PADS = ("tensor.extract_slice", "tosa.slice"), ("tensor.pad", "tosa.pad")
_CREATIONS, _JOINS = ("tensor.empty", "tensor.splat"), ("tensor.concat", "tosa.concat")
_KNOW_THEIR_SIZES = {
    *_SLICES,
    *_PADS,
    *_CREATIONS,
    *RESHAPES,
    *CONSTANTS,
    "tensor.dim",
    "tensor.insert_slice",
}

Fetches = dict[int, tuple[Window, ...]]


class StructuredOps:
    def __init__(self, types: list[TensorType], notes: Notes, views: dict[str, Grid]) -> None:
        self.builder, self._notes = TensorBuilder(types, notes.grids, views), notes

    def piece_type(self, sharding: Sharding, whole: TensorType) -> TensorType:
        return sharding.shard_type(whole, self._notes.mesh)

    def is_plain(self, op: Signature, strategy: Strategy) -> bool:
        if op.name == GET_SHARDING or not any(any(s.dims) for s in sum(strategy, ())):
            return op.name != GET_SHARDING
        return op.name not in _KNOW_THEIR_SIZES and not slidings(op, strategy)

    def apart(self, piece: ValueId) -> ValueId:
        return piece

    def recut(
        self, piece: ValueId, source: Sharding, target: Sharding, whole: TensorType
    ) -> ValueId:
        """Halos along one axis are the dialect's own business. All else takes windows."""
        changed = [source.extent(d) != target.extent(d) for d in range(whole.rank)]
        start, end = (
            each.with_extents(
                each.extent(d)._replace(halo=())
                if differs and (each is source or len(axes) == 1)
                else each.extent(d)
                for d, (differs, axes) in enumerate(zip(changed, each.dims))
            )
            for each in (source, target)
        )
        if start != end:
            piece = self._halos(piece, source, start, whole)
            piece, source = self._exchange(Exchange(recut(start, end, whole.shape)), piece), end
        return self.builder.cast(
            self._halos(piece, source, target, whole), self.piece_type(target, whole)
        )

    def _halos(
        self, piece: ValueId, source: Sharding, target: Sharding, whole: TensorType
    ) -> ValueId:
        if source == target:
            return piece
        return act(self.builder, Halos(source, target), [piece], self.piece_type(target, whole))

    def _exchange(self, exchange: Exchange, piece: ValueId, *rest: ValueId) -> ValueId:
        """With no padding to be reversed too, a mirrored window starts at its first cell."""
        result = self.builder.types[piece]
        exchange = exchange._replace(
            windows=tuple(
                replace(w, starts=tuple(a for a, _ in w.wanted)) if w.mirrored else w
                for w in exchange.windows
            )
        )
        for window in exchange.windows:
            result = result.with_size(
                window.dim, DYNAMIC if len(set(window.lengths)) > 1 else window.lengths[0]
            )
        return act(self.builder, exchange, [piece, *rest], result)

    def local_op(self, op: Op, strategy: Strategy, pieces: Sequence[ValueId]) -> Sequence[ValueId]:
        builder, whole = self.builder, op.signature
        if op.name == GET_SHARDING:
            grid = self._notes.grid_of(strategy.operands[0]) or next(
                iter(self._notes.grids.values())
            )
            return [
                builder.sharding(shard_dialect.write(strategy.operands[0], grid, whole.operands[0]))
            ]
        if op.name == "tensor.dim":
            return [builder.index(self._whole_size(whole, strategy.operands[0], pieces[0]))]
        results = [*map(self.piece_type, strategy.results, whole.results)]
        fetches = fetches_of(slidings(whole, strategy))
        if op.name in _CREATIONS:
            made = self._create(whole, strategy.results[0], pieces)
        elif op.name in _SLICES:
            made = self._slice(whole, strategy.results[0], pieces[0], fetches)
        elif op.name in _PADS:
            made = self._pad(op, pieces, fetches)
        elif op.name == "tensor.insert_slice":
            made = self._insert(whole, pieces, fetches)
        elif op.name in _JOINS:
            joined: list[ValueId] = []
            for position, windows in fetches.items():
                joined = [self._exchange(Exchange(windows), pieces[position], *joined)]
            made = joined[0]
        else:
            return self._run(op, pieces, results, fetches)
        return [builder.cast(made, results[0])]

    def _run(
        self, op: Op, pieces: Sequence[ValueId], results: list[TensorType], fetches: Fetches
    ) -> Sequence[ValueId]:
        builder, operands, attributes = self.builder, list(pieces), dict(op.signature.attributes)
        filler = {"tosa.conv2d": "add", "tosa.max_pool2d": "maximum"}.get(op.name)
        for position, windows in fetches.items():
            operands[position] = self._exchange(Exchange(windows, filler), operands[position])
        if filler:
            slid = [window.dim - 1 for window in fetches[0]]
            attributes["pad"] = array(
                n * (i // 2 not in slid) for i, n in enumerate(op.signature.ints("pad"))
            )
        shape = results[0].shape
        if key := CONSTANTS.get(op.name):
            attributes[key] = f"{attributes[key].rpartition(' : ')[0]} : {results[0].mlir()}"
        elif op.name == "tensor.expand_shape":
            operands, attributes["static_output_shape"] = operands[:1], array(shape)
        elif op.name == "tosa.reshape":
            listed = f"dense<{list(shape)}> : tensor<{len(shape)}xindex>"
            operands[1] = builder.op(
                "tosa.const_shape", [], builder.types[operands[1]], values=listed
            )
        return builder.add(
            op.name, operands, results, attributes, op.regions, op.signature.combiner
        )

    def _whole_size(self, op: Signature, sharding: Sharding, piece: ValueId) -> Size:
        builder, d = self.builder, op.number(tensor_ops.known_operand(1))
        extent, size = sharding.extent(d), op.operands[0].shape[d]
        if size != DYNAMIC or extent.bounds:
            return size if size != DYNAMIC else extent.bounds[-1]
        core = builder.arithmetic("subi", builder.size(piece, d), builder.total(*extent.halo))
        return builder.arithmetic("muli", core, builder.group_size(sharding.dims[d]))

    def _piece_size(self, sharding: Sharding, d: int, size: Size) -> Size:
        builder, extent, axes = self.builder, sharding.extent(d), sharding.dims[d]
        if extent.bounds:
            lengths = [
                builder.arithmetic("subi", b, a) for a, b in itertools.pairwise(extent.bounds)
            ]
            return builder.total(builder.per_device(axes, lengths), *extent.halo)
        return builder.total(
            builder.arithmetic("divui", size, builder.group_size(axes)), *extent.halo
        )

    def _create(self, op: Signature, sharding: Sharding, operands: Sequence[ValueId]) -> ValueId:
        scalar = operands[0] if op.name == "tensor.splat" else None
        dynamic, whole = iter(operands[scalar is not None :]), op.results[0]
        sizes = [
            self._piece_size(sharding, d, RunTime(next(dynamic)) if size == DYNAMIC else size)
            for d, size in enumerate(whole.shape)
        ]
        return self.builder.filled(sizes, whole.dtype, scalar)

    def _slice(
        self, op: Signature, sharding: Sharding, piece: ValueId, fetches: Fetches
    ) -> ValueId:
        box = tensor_ops.slice_box(op)
        assert box is not None, "only an op with a rule is split"
        slid = {window.dim for window in fetches.get(0, ())}
        piece = self._exchange(Exchange(fetches[0]), piece) if slid else piece
        cut = [d for d, size in enumerate(op.results[0].shape) if size != op.operands[0].shape[d]]
        sizes = {
            d: self._piece_size(sharding, d, op.results[0].shape[d])
            for d in cut
            if d not in slid or box[1][d] > 1
        }
        starts = {d: box[0][d] for d in cut if d not in slid}
        return self.builder.extract(
            piece, starts, sizes, [s if d in cut else 1 for d, s in enumerate(box[1])]
        )

    def _pad(self, op: Op, pieces: Sequence[ValueId], fetches: Fetches) -> ValueId:
        builder, piece, dtype = self.builder, pieces[0], op.signature.results[0].dtype
        if op.regions:
            *constants, end = op.regions[0].ops
            builder.ops += constants
            scalar = end.operands[0]
        else:
            first = [builder.index(0)] * builder.types[pieces[2]].rank
            scalar = builder.op("tensor.extract", [pieces[2], *first], OtherType((), dtype))
        slid = {window.dim for window in fetches.get(0, ())}
        piece = self._exchange(Exchange(fetches[0]), piece, scalar) if slid else piece
        amounts = enumerate(tensor_ops.padding_of(op.signature) or ())
        left = {d: edges for d, edges in amounts if any(edges) and d not in slid}
        if not left:
            return piece
        grown = {d: builder.total(builder.size(piece, d), *edges) for d, edges in left.items()}
        padded = builder.filled(builder.sizes(piece, grown), dtype, scalar)
        return builder.insert(piece, padded, {d: low for d, (low, _) in left.items()})

    def _insert(self, op: Signature, pieces: Sequence[ValueId], fetches: Fetches) -> ValueId:
        """Along a split dim, each device takes the cells of the part that fall in its piece."""
        builder, part = self.builder, pieces[0]
        starts: dict[int, Size] = dict(enumerate(op.ints("static_offsets")))
        windows, counts = fetches.get(0, ()), {}
        for window in windows:
            cells = [max(b - a, 0) for a, b in window.wanted]
            places = [
                (a - start) * bool(n)
                for (a, _), start, n in zip(window.wanted, window.starts, cells)
            ]
            starts[window.dim] = builder.per_device(window.axes, places)
            counts[window.dim] = builder.per_device(window.axes, cells)
        if windows:
            fetched = self._exchange(Exchange(windows), part)
            part = builder.extract(fetched, {d: starts[d] for d in counts}, counts)
        return builder.insert(part, pieces[1], starts, op.ints("static_strides"))
