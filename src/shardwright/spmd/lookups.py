"""Indexes a table of which a device has only some rows.

A scatter drops the indices that fall outside them. A gather clamps such indices, so what it fetches
for them is zeroed, and the devices' results add up to the true one.
"""

from shardwright.ir.builder import array
from shardwright.ir.rules.indexing import Indexing
from shardwright.ir.types import TensorType, ValueId
from shardwright.placement.sharding import Sharding
from shardwright.spmd.hlo_builder import INDEX, HloBuilder
from shardwright.spmd.program import Position, act


def split_rows(form: Indexing, table: Sharding) -> list[int]:
    """The dims of the table that are split, and indexed one element at a time."""
    return [d for d in form.indexed_dims if form.window_sizes[d] == 1 and table.dims[d]]


class Lookup:
    def __init__(
        self, builder: HloBuilder, form: Indexing, whole: TensorType, table: Sharding
    ) -> None:
        self._builder, self._form, self._table = builder, form, table
        self._whole, self._split = whole, split_rows(form, table)

    def _per_entry(self, scalars: list[ValueId], like: TensorType) -> ValueId:
        """One number for each entry of an index, spread over all the indices."""
        builder = self._builder
        typed = [builder.convert(scalar, like.dtype) for scalar in scalars]
        if len(typed) == 1:
            return builder.broadcast(typed[0], like.shape)
        entries = [builder.reshape(scalar, (1,)) for scalar in typed]
        vector = builder.op(
            "concatenate", entries, like.with_shape((len(typed),)), dimension="0 : i64"
        )
        return builder.broadcast(vector, like.shape, [self._form.index_vector_dim])

    def _clamped(self, indices: ValueId, table: TensorType) -> ValueId:
        """As a gather would clamp them, if its split dims were those of `table`."""
        builder, form, like = self._builder, self._form, self._builder.types[indices]
        sizes = [(table if d in self._split else self._whole).shape[d] for d in form.indexed_dims]
        ends = [size - form.window_sizes[d] for size, d in zip(sizes, form.indexed_dims)]
        last = self._per_entry([builder.constant(end, like.with_shape(())) for end in ends], like)
        return builder.op("clamp", [builder.constant(0, like), indices, last], like)

    def own_indices(self, indices: ValueId, clamps: bool) -> ValueId:
        builder, given = self._builder, self._builder.types[indices]
        wide = given.dtype in ("i64", "ui64")
        if given.dtype in ("ui32", "ui64"):  # so that none turns negative
            ceiling = builder.constant(2 ** (62 if wide else 31) - 1, given)
            indices = builder.binary("minimum", indices, ceiling)
        indices = builder.convert(indices, "i64" if wide else "i32")
        if clamps:
            indices = self._clamped(indices, self._whole)
        offsets = [
            first_cell(builder, self._table, d, self._whole)
            if d in self._split
            else builder.constant(0)
            for d in self._form.indexed_dims
        ]
        return builder.binary("subtract", indices, self._per_entry(offsets, builder.types[indices]))

    def keep_own(self, fetched: ValueId, indices: ValueId) -> ValueId:
        builder, form = self._builder, self._form
        like, result = builder.types[indices], builder.types[fetched]
        inside = builder.compare(
            "EQ", self._clamped(indices, self._table.local(self._whole)), indices
        )
        if form.index_vector_dim < like.rank:
            flags = TensorType(tuple(like.shape[d] for d in form.batch_dims), "i1")
            (inside,) = builder.add(
                "stablehlo.reduce",
                [inside, builder.identity("and", flags.with_shape(()))],
                [flags],
                {"dimensions": array([form.index_vector_dim])},
                [builder.folding("and", "i1")],
                "and",
            )
        mask = builder.broadcast(inside, result.shape, list(form.batch_dims.values()))
        return builder.select(mask, fetched, builder.constant(0, result))


def first_cell(builder: HloBuilder, sharding: Sharding, dim: int, whole: TensorType) -> ValueId:
    """The index, in the whole tensor, at which this device's buffer starts."""
    position = act(builder, Position(sharding.dims[dim]), [], INDEX)
    return builder.binary(
        "multiply", position, builder.constant(sharding.room(dim, whole.shape[dim]))
    )
