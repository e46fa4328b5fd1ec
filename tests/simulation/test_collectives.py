"""Each collective and query of the shard dialect, against values that are worked out here."""

import re

import numpy as np
import pytest
from annotated import mlir_opt, needs_mlir_opt, refusal
from dialect_samples import on_grid, spelled

from shardwright import InputError
from shardwright.frontends.foreign_module import read_foreign
from shardwright.pipeline.annotated import shard_unit
from shardwright.simulation.devices import Simulation

N = float("nan")
GRID = (2, 2)


def module(line, results, grid=GRID, argument="<2>"):
    names = ", ".join(f"%r#{i}" for i in range(results.count(",") + 1))
    body = f"""%me = shard.process_linear_index on @g : index
      %one = arith.constant 1 : index
      %at:{len(grid)} = shard.process_multi_index on @g : {", ".join(["index"] * len(grid))}
      %other = arith.subi %one, %at#{len(grid) - 1} : index
      {line if "%r" in line else f"%r:{results.count(',') + 1} = shard.{line}"}
      return {names} : {results}"""
    return on_grid(grid, spelled(f"func.func @f(%a: {argument}) -> ({results}) {{\n{body}\n}}"))


def run(text, grid=GRID, pieces=None):
    """Device d has [10 d, 10 d + 1]. The text goes through our writer first."""
    written = read_foreign(shard_unit(text, "model.mlir").partitioned_text(), "written.mlir")
    pieces = pieces or [np.array([10 * d, 10 * d + 1], "f") for d in range(np.prod(grid))]
    return np.squeeze(Simulation(written, {"g": grid}).run("f", [[piece] for piece in pieces]))


ON = "%a on @g grid_axes ="
CASES = {
    f"all_gather {ON} [1] gather_axis = 0 : <2> -> <4>": [[0, 1, 10, 11]] * 2
    + [[20, 21, 30, 31]] * 2,
    f"all_gather {ON} [1, 0] gather_axis = 0 : <2> -> <8>": [[0, 1, 20, 21, 10, 11, 30, 31]] * 4,
    f"all_slice {ON} [0] slice_axis = 0 : <2> -> <1>": [0, 10, 21, 31],
    f"all_to_all {ON} [0] split_axis = 0 concat_axis = 0 : <2> -> <2>": [
        [0, 20],
        [10, 30],
        [1, 21],
        [11, 31],
    ],
    f"all_reduce {ON} [0] : <2> -> tensor<2xf64>": [[20, 22], [40, 42]] * 2,
    f"all_reduce {ON} [0, 1] reduction = max : <2> -> <2>": [[30, 31]] * 4,
    f"all_reduce {ON} [0] reduction = min : <2> -> <2>": [[0, 1], [10, 11]] * 2,
    f"all_reduce {ON} [0] reduction = product : <2> -> <2>": [[0, 21], [300, 341]] * 2,
    f"all_reduce {ON} [0] reduction = average : <2> -> <2>": [[10, 11], [20, 21]] * 2,
    f"all_reduce {ON} [0] reduction = bitwise_and : <2> -> tensor<2xi32>": [[0, 1], [10, 11]] * 2,
    f"all_reduce {ON} [0] reduction = bitwise_or : <2> -> tensor<2xi32>": [[20, 21], [30, 31]] * 2,
    f"all_reduce {ON} [0] reduction = bitwise_xor : <2> -> tensor<2xi32>": [[20, 20]] * 4,
    "all_reduce %a on @g : <2> -> <2>": [[0, 1], [10, 11], [20, 21], [30, 31]],
    f"reduce_scatter {ON} [1] scatter_axis = 0 : <2> -> <1>": [10, 12, 50, 52],
    f"reduce {ON} [1] root = [1] : (<2>) -> <2>": [[N, N], [10, 12], [N, N], [50, 52]],
    f"broadcast {ON} [1, 0] root = [0, %one] : (<2>, index) -> <2>": [[20, 21]] * 4,
    f"scatter {ON} [0] scatter_axis = 0 root = [1] : (<2>) -> <1>": [20, 30, 21, 31],
    f"gather {ON} [0] gather_axis = 0 root = [0] : (<2>) -> <4>": [
        [0, 1, 20, 21],
        [10, 11, 30, 31],
        [N] * 4,
        [N] * 4,
    ],
    f"shift {ON} [0] shift_axis = 0 offset = 1 : <2> -> <2>": [[N, N], [N, N], [0, 1], [10, 11]],
    f"shift {ON} [0, 1] shift_axis = 1 offset = -1 rotate : <2> -> <2>": [
        [10, 11],
        [0, 1],
        [30, 31],
        [20, 21],
    ],
    "process_linear_index on @g : index": [0, 1, 2, 3],
    "process_multi_index on @g axes = [1, 0] : index, index": [[0, 0], [1, 0], [0, 1], [1, 1]],
    "grid_shape @g : index, index": [[2, 2]] * 4,
    "neighbors_linear_indices on @g[%at#0, %at#1] split_axes = [0] : index, index": [
        [-1, 2],
        [-1, 3],
        [0, -1],
        [1, -1],
    ],
}


def of(line, grid=GRID):
    return module(line, re.split(" : |-> ", line)[-1], grid)


@pytest.mark.parametrize("line", CASES)
def test_gives_each_device_its_value(line):
    np.testing.assert_array_equal(run(of(line)), CASES[line])


@needs_mlir_opt
def test_we_print_each_as_mlir_opt_does_and_read_its_generic_form():
    for line in CASES:
        generic = mlir_opt(of(line), "--mlir-print-op-generic")
        assert mlir_opt(shard_unit(generic, "model.mlir").partitioned_text()) == mlir_opt(of(line))


TALK = """%first = arith.cmpi eq, %other, %one : index
    %r = scf.if %first -> <2> {{
      %s = shard.send %a on @g grid_axes = [1] destination = [%other] : (<2>, index) -> <2>
      scf.yield %s : <2>
    }} else {{
      %s = shard.{} : (<2>) -> <2>
      scf.yield %s : <2>
    }}"""


@pytest.mark.parametrize("source", ["source = [0]", ""])
def test_send_and_receive(source):
    text = module(TALK.format(f"recv {ON} [1] {source}"), "<2>")
    assert run(text).tolist() == [[0, 1], [0, 1], [20, 21], [20, 21]]


def test_two_sends_wait_for_each_other():
    with pytest.raises(InputError, match=r"device 0 waits for ever in shard\.send"):
        run(module(TALK.format(f"send {ON} [1] destination = [0]"), "<2>"))


@pytest.mark.parametrize(
    ("sharding", "sizes"),
    [
        ("[[0, 1]]", [2, 2, 3, 3]),
        ("[[1]] halo_sizes = [1, 2]", [8] * 4),
        ("[[1, 0]] sharded_dims_offsets = [0, 1, 1, 6, 10]", [1, 5, 0, 4]),
    ],
)
@pytest.mark.parametrize("device", ["%at#0, %at#1", "%me"])
def test_shard_shape(sharding, sizes, device):
    line = f"%s = shard.sharding @g split_axes = {sharding} : !shard.sharding\n"
    line += (
        f"%r:2 = shard.shard_shape dims = [10, %one] sharding = %s device = [{device}] : index, "
        "index"
    )
    assert run(module(line, "index, index")).tolist() == [[size, 1] for size in sizes]


def test_corners_arrive_and_border_halos_stay():
    text = module(
        "update_halo %a on @g split_axes = [[0], [1]] halo_sizes = [1, 1, 1, 0] : <3x2>",
        "<3x2>",
        argument="<3x2>",
    )
    buffers = [np.array([[-1, -1], [-1, d], [-1, -1]], "f") for d in range(4)]
    assert run(text, pieces=buffers)[[0, 3]].tolist() == [
        [[-1, -1], [-1, 0], [-1, 2]],
        [[0, 1], [2, 3], [-1, -1]],
    ]


@needs_mlir_opt
@pytest.mark.parametrize("device", range(4))
def test_halo_windows_and_peers_are_those_of_mlir_opts_lowering_to_mpi(device):
    line = "shard.update_halo %a on @g split_axes = [[0]] halo_sizes = [1, 2] : memref<7xf32>"
    text = on_grid(
        (4,),
        "func.func @f(%a: memref<7xf32>) -> memref<7xf32> "
        f"{{\n%r = {line}\nreturn %r : memref<7xf32>\n}}",
    )
    ranked = (
        f'module attributes {{mpi.dlti = #dlti.map<"MPI:comm_world_rank" = {device}>}} {{{text}}}'
    )
    lowered = mlir_opt(
        shard_unit(ranked, "model.mlir").partitioned_text(),
        "--convert-shard-to-mpi",
        "--canonicalize",
    )
    received = re.findall(
        r"mpi.recv\(\S+ \S+ %c(\d+)_i32.*\n.*subview %arg0\[(\d+)\] \[(\d+)\]", lowered
    )
    theirs = [device] * 7
    for peer, start, size in (map(int, each) for each in received):
        theirs[start : start + size] = [peer] * size
    assert received
    assert run(text, (4,), [np.full(7, d, "f") for d in range(4)])[device].tolist() == theirs


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"all_gather {ON} [2] gather_axis = 0 : <2> -> <4>", "axis 2 is outside the grid"),
        (
            f"all_gather {ON} [0, 0] gather_axis = 0 : <2> -> <8>",
            "axis 0 of the grid @g (2x2) is used twice",
        ),
        (f"all_gather {ON} [0] gather_axis = 1 : <2> -> <4>", "names dim 1"),
        (f"all_gather {ON} [0] gather_axis = 0 : <2> -> <6>", "gives f32[4], not f32[6]"),
        (f"all_gather {ON} [0] gather_axis = 0 : <2> -> tensor<4xi8>", "cannot change f32 to i8"),
        (f"all_gather {ON} [0] : <2> -> <4>", "expected gather_axis"),
        (f"all_gathr {ON} [0] : <2> -> <4>", "did you mean shard.all_gather?"),
        (f"all_slice {ON} [0, 1] slice_axis = 0 : <2> -> <1>", "into 4 equal pieces"),
        (f"all_reduce {ON} [0] reduction = mx : <2> -> <2>", "did you mean max?"),
        ("all_reduce %a on @h : <2> -> <2>", "no grid @h"),
        (f"broadcast {ON} [0] root = [2] : (<2>) -> <2>", "coordinate 2 on axis 0"),
        (f"broadcast {ON} [0] root = [0, 0] : (<2>) -> <2>", "root needs a coordinate for each"),
        (f"shift {ON} [0] shift_axis = 1 offset = 1 : <2> -> <2>", "must be among grid_axes"),
        (
            "update_halo %a on @g split_axes = [[0]] halo_sizes = [2, 0] : <2>",
            "wider than a neighbour's",
        ),
        ("grid_shape @g : index", "gives 2 results"),
    ],
)
def test_a_wrong_one_is_refused_at_its_line(tmp_path, line, message):
    error = refusal(tmp_path, "partition", of(line))
    assert "model.mlir:7: " in error and message in error
