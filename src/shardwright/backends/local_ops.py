"""Writes an op as one device runs it, on its own pieces of the operands."""

from collections.abc import Sequence

from shardwright.backends.collectives import Collectives, compare
from shardwright.backends.mlir_text import Text, Value, ValueTypes, array
from shardwright.ir.program import Op, Signature
from shardwright.ir.rules.contraction import convolution_dims
from shardwright.ir.rules.indexing import Indexing, indexing
from shardwright.ir.types import TensorType
from shardwright.placement.mesh import Axes
from shardwright.placement.record import Strategy


def local_op(
    text: Text,
    collectives: Collectives,
    op: Op,
    strategy: Strategy,
    pieces: Sequence[Value],
    value_types: ValueTypes,
) -> list[Value]:
    operands = list(pieces)
    results = [s.local(whole) for s, whole in zip(strategy.results, op.signature.results)]
    attributes = {**op.signature.attributes, **_local_sizes(op.signature, operands, results)}
    mine = None
    if op.name in ("stablehlo.gather", "stablehlo.scatter"):
        form, position = indexing(op.signature), len(op.results)
        table = strategy.operands[0]
        split = {
            d: table.dims[d]
            for d in form.indexed_dims
            if form.window_sizes[d] == 1 and table.dims[d]
        }
        if split:
            lookup = _Lookup(
                text, collectives, form, op.signature.operands[0], operands[0].type, split
            )
            operands[position] = lookup.own_indices(
                operands[position], op.name == "stablehlo.gather"
            )
            mine = lookup if op.name == "stablehlo.gather" else None
    if op.name == "chlo.scan":  # its region works on whole slices, not on scalars
        (body,) = op.regions
        value_types = dict.fromkeys((*body.arguments, *body.ops[0].results), results[1])
    made = text.copy(op, operands, results, attributes, {}, value_types)
    if op.name == "stablehlo.fft":
        return [_row_major(text, made[0])]
    return [mine.keep_own(made[0], operands[1])] if mine else made


def _row_major(text: Text, value: Value) -> Value:
    """XLA's CPU backend lets a collective give an FFT a layout that the FFT then refuses."""
    order = list(reversed(range(value.type.rank)))
    layouts = f"[dense<{order}> : tensor<{len(order)}xindex>]"
    attributes = {"operand_layouts": layouts, "result_layouts": layouts}
    return text.op(
        "custom_call", [value], value.type, call_target_name='"LayoutConstraint"', **attributes
    )


def _local_sizes(op: Signature, operands: list[Value], results: list[TensorType]) -> dict[str, str]:
    """The attributes that repeat a size which has been split."""
    if op.name == "stablehlo.convolution":
        image, kernel = (
            dict(zip(dims, v.type.shape)) for dims, v in zip(convolution_dims(op), operands)
        )
        batch = results[0].shape[convolution_dims(op)[2].index("b")]
        return {
            "feature_group_count": f"{image['f'] // kernel['i']} : i64",
            "batch_group_count": f"{image['b'] // batch} : i64",
        }
    name = "limit_indices" if op.name == "stablehlo.slice" else "slice_sizes"
    if name not in op.attributes:
        return {}
    return {name: array([min(pair) for pair in zip(op.ints(name), operands[0].type.shape)])}


class _Lookup:
    """Indexes a table of which this device has only some rows.

    A scatter drops the indices that fall outside them. A gather clamps such indices, so what it
    fetches for them is zeroed, and the devices' results add up to the true one.
    """

    def __init__(
        self,
        text: Text,
        collectives: Collectives,
        form: Indexing,
        whole: TensorType,
        piece: TensorType,
        split: dict[int, Axes],
    ) -> None:
        self._text, self._collectives, self._form = text, collectives, form
        self._whole, self._piece, self._split = whole, piece, split

    def _per_entry(self, scalars: list[Value], like: TensorType) -> Value:
        """One number for each entry of an index, spread over all the indices."""
        text, dim = self._text, self._form.index_vector_dim
        typed = [text.op("convert", [s], like.with_shape(())) for s in scalars]
        if len(typed) == 1:
            return text.op("broadcast_in_dim", typed, like, broadcast_dimensions=array([]))
        entries = [text.reshape(s, (1,)) for s in typed]
        vector = text.op(
            "concatenate", entries, like.with_shape((len(typed),)), dimension="0 : i64"
        )
        return text.op("broadcast_in_dim", [vector], like, broadcast_dimensions=array([dim]))

    def _last_starts(self, table: TensorType, like: TensorType) -> Value:
        """The greatest index that needs no clamping, for the split dims of `table`."""
        form, scalar = self._form, like.with_shape(())
        sizes = [(table if d in self._split else self._whole).shape[d] for d in form.indexed_dims]
        ends = [size - form.window_sizes[d] for size, d in zip(sizes, form.indexed_dims)]
        return self._per_entry([self._text.constant(end, scalar) for end in ends], like)

    def own_indices(self, indices: Value, clamps: bool) -> Value:
        text = self._text
        wide = indices.type.dtype in ("i64", "ui64")
        like = TensorType(indices.type.shape, "i64" if wide else "i32")
        if indices.type.dtype in ("ui32", "ui64"):  # so that none turns negative
            ceiling = text.constant(2 ** (62 if wide else 31) - 1, indices.type)
            indices = text.op("minimum", [indices, ceiling], indices.type)
        indices = text.op("convert", [indices], like)
        if clamps:
            last = self._last_starts(self._whole, like)
            indices = text.op("clamp", [text.constant(0, like), indices, last], like)
        offsets = [
            self._collectives.position(self._split.get(d, ()), self._piece.shape[d])
            for d in self._form.indexed_dims
        ]
        return text.op("subtract", [indices, self._per_entry(offsets, like)], like)

    def keep_own(self, fetched: Value, indices: Value) -> Value:
        text, form, like = self._text, self._form, indices.type
        bounds = [text.constant(0, like), indices, self._last_starts(self._piece, like)]
        inside = compare(text, "EQ", text.op("clamp", bounds, like), indices)
        if form.index_vector_dim < like.rank:
            flag = TensorType((), "i1")
            shape = tuple(like.shape[d] for d in form.batch_dims)
            pending = text.begin(
                "stablehlo.reduce", [inside, text.constant(1, flag)], [flag.with_shape(shape)]
            )
            text.ops("stablehlo.return", [text.op("and", text.region([flag] * 2), flag)], [])
            (inside,) = text.end(pending, {"dimensions": array([form.index_vector_dim])})
        spread = array(list(form.batch_dims.values()))
        mask = text.op(
            "broadcast_in_dim",
            [inside],
            TensorType(fetched.type.shape, "i1"),
            broadcast_dimensions=spread,
        )
        return text.op("select", [mask, fetched, text.constant(0, fetched.type)], fetched.type)
