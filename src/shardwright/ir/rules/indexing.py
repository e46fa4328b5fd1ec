"""Rules of gather and scatter, in their general form.

Besides batch and full window dims, a dim that is indexed one element at a time can be split:
each piece serves the indices that fall in it. That is how a vocabulary gets split.
"""

from dataclasses import dataclass

from shardwright.ir.program import Signature
from shardwright.ir.rules.factors import FactorKind, FactorRule, RuleBuilder, reduction_kind


@dataclass(frozen=True, slots=True)
class Indexing:
    """What gather and scatter have in common. The *slices* are the result, or the updates."""

    window_dims: dict[int, int]  # table dim -> dim of the slices
    batch_dims: dict[int, int]  # indices dim -> dim of the slices
    paired_dims: dict[int, int]  # indices dim -> the table's batch dim
    indexed_dims: tuple[int, ...]  # the table dim that each entry of an index addresses
    index_vector_dim: int
    window_sizes: tuple[int, ...]  # by table dim


_PARTS = {
    "stablehlo.gather": (
        "dimension_numbers",
        "offset_dims collapsed_slice_dims operand_batching_dims start_indices_batching_dims"
        " start_index_map",
    ),
    "stablehlo.scatter": (
        "scatter_dimension_numbers",
        "update_window_dims inserted_window_dims input_batching_dims"
        " scatter_indices_batching_dims scatter_dims_to_operand_dims",
    ),
}


def indexing(op: Signature) -> Indexing:
    attribute, parts = _PARTS[op.name]
    windows, dropped, table_batch, index_batch, indexed = (
        op.ints(attribute, part) for part in parts.split()
    )
    vector_dim = op.number(attribute, "index_vector_dim")
    table, indices = op.operands[0], op.operands[len(op.results)]
    slices = op.results[0] if op.name == "stablehlo.gather" else op.operands[-1]
    kept = [d for d in range(table.rank) if d not in dropped + table_batch]
    window_dims = dict(zip(kept, windows))
    index_dims = [d for d in range(indices.rank) if d != vector_dim]
    return Indexing(
        window_dims,
        dict(zip(index_dims, (d for d in range(slices.rank) if d not in windows))),
        dict(zip(index_batch, table_batch)),
        indexed,
        vector_dim,
        tuple(slices.shape[window_dims[d]] if d in kept else 1 for d in range(table.rank)),
    )


def _share_dims(
    op: Signature,
    rule: RuleBuilder,
    tables: list[list[list[int]]],
    slices: list[list[list[int]]],
    index_kind: FactorKind,
    indexed_kind: FactorKind,
) -> None:
    form, position = indexing(op), len(op.results)
    for d, slice_dim in form.batch_dims.items():
        dims = [rule.operands[position][d], *(s[slice_dim] for s in slices)]
        size = op.operands[position].shape[d]
        if d in form.paired_dims:
            rule.share(size, *dims, *(t[form.paired_dims[d]] for t in tables))
        else:
            rule.share(size, *dims, kind=index_kind)
    for d, size in enumerate(op.operands[0].shape):
        if d in form.window_dims and form.window_sizes[d] == size:
            rule.share(size, *(t[d] for t in tables), *(s[form.window_dims[d]] for s in slices))
        elif d in form.indexed_dims and form.window_sizes[d] == 1:
            rule.share(size, *(t[d] for t in tables), kind=indexed_kind)


def gather(op: Signature) -> FactorRule:
    rule = RuleBuilder(op)
    _share_dims(op, rule, rule.operands[:1], rule.results, FactorKind.PASS, FactorKind.REDUCTION)
    return rule.build()


def scatter(op: Signature) -> FactorRule:
    rule, count = RuleBuilder(op), len(op.results)
    tables, updates = rule.operands[:count] + rule.results, rule.operands[count + 1 :]
    _share_dims(op, rule, tables, updates, reduction_kind(op), FactorKind.PASS)
    linear = (0, 2) if op.combiner == "add" else ()
    return rule.build(op.combiner or "add", accumulator=0, linear=linear)
