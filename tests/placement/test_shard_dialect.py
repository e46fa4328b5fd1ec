"""Shardings as the shard dialect has them: its equality tests, its sizes, and its limits."""

import pytest

from shardwright import InputError
from shardwright.ir.types import DYNAMIC, TensorType, read_type
from shardwright.placement.notations.shard_dialect import Grid, Written, as_written, read, write
from shardwright.placement.sharding import RunTime, Sharding, gathered_size, sharded_size

GRID, OPEN_GRID = Grid("g", (2, 4, 1)), Grid("g", (2, 4, DYNAMIC))


def literal(axes, halos=(), offsets=(), grid=GRID):
    return as_written(Written(grid.name, axes, halos, offsets), grid)


def test_equality_is_of_what_is_written():
    plain, halved = literal([[0]]), literal([[0]], offsets=(0, 4, 8))
    assert plain.same_as_written(literal([[0], [], []]))
    assert not plain.same_split_axes(literal([[], [0]]))
    assert not literal([[0, 1]]).same_split_axes(literal([[1, 0]]))
    assert not literal([[]]).same_split_axes(literal([[]], grid=Grid("other", GRID.shape)))
    zero = literal([[0]], (0, 0))
    assert plain.same_split_axes(zero) and plain.same_offsets(zero) and not plain.same_halos(zero)
    assert plain.same_halos(halved) and not plain.same_halos_and_offsets(halved)
    assert zero.canonical((8,)) == halved.canonical((8,)) == plain.canonical((8,))


def test_sizes_from_values_are_equal_by_identity():
    one, same, other = (literal([[0]], (1, RunTime(value))) for value in (7, 7, 8))
    assert one.same_as_written(same) and not one.same_as_written(other)
    assert Sharding.parse(str(one), GRID.mesh).same_halos(one)


def test_an_axis_of_size_one_still_counts_as_a_cut():
    assert literal([[], []]).is_replicated and not literal([[2]]).is_replicated
    assert literal([[2]]).canonical((8,)).is_replicated


def test_group_sizes():
    assert [OPEN_GRID.group_size(axes) for axes in ([], [1], [1, 0], [0, 2])] == [1, 4, 8, DYNAMIC]
    assert (gathered_size(3, 4), gathered_size(DYNAMIC, 4), gathered_size(3, DYNAMIC)) == (
        12,
        DYNAMIC,
        DYNAMIC,
    )
    assert (sharded_size(12, 4), sharded_size(DYNAMIC, 4), sharded_size(12, DYNAMIC)) == (
        3,
        DYNAMIC,
        DYNAMIC,
    )


@pytest.mark.parametrize(
    ("grid", "whole", "written", "piece"),
    [
        (GRID, "16x6", ([[1]], (1, 2), ()), "7x6"),
        (GRID, "16", ([[2]], (1, 2), ()), "19"),
        (GRID, "16x6", ([[1]], (1, RunTime(0)), ()), "?x6"),
        (GRID, "8x6", ([[0], [1]], (), (0, 4, 8, 0, 0, 1, 5, 6)), "4x?"),
        (GRID, "?", ([[0]], (), (0, 4, 8)), "4"),
        (GRID, "8", ([[0]], (), (0, RunTime(0), 8)), "?"),
        (GRID, "10", ([[1]], (), ()), "?"),
        (OPEN_GRID, "?x8x1", ([[0], [1], [2]], (), ()), "?x2x?"),
    ],
)
def test_the_type_of_a_piece(grid, whole, written, piece):
    tensor, given = (
        read_type(f"tensor<{whole}xf32>"),
        Written("g", tuple(map(tuple, written[0])), *written[1:]),
    )
    sharding = read(given, grid, tensor)
    assert sharding.shard_type(tensor, grid.mesh).mlir() == f"tensor<{piece}xf32>"
    assert write(sharding, grid, tensor) == given


def test_the_dialect_and_xla_cut_an_uneven_dim_differently():
    ten = TensorType((10,), "f32")
    assert read(Written("g", ((1,),)), GRID, ten).bounds(0, 10) == (0, 2, 4, 7, 10)
    assert write(Sharding((GRID.axes([1]),)), GRID, ten).offsets == (0, 3, 6, 9, 10)


@pytest.mark.parametrize(
    "text",
    ["P(None, sum='g0_0')", "P(None, device=0)", "P('g0_1:(1)2')", "P('g0_1', halo=[[1, 1]])"],
)
def test_what_it_cannot_express(text):
    with pytest.raises(InputError, match="the shard dialect cannot express"):
        write(Sharding.parse(text, GRID.mesh), GRID, TensorType((10,), "f32"))
