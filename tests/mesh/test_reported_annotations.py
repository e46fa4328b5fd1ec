"""Small cases of annotation and partitioning, reduced from reports against other systems."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from annotated import answer, on_xla, refusal, simulated
from dialect_samples import note, on_grid, spelled
from harness import collectives, plan, shaped, trial
from jax import P, lax

from shardwright.frontends.foreign_module import read_foreign
from shardwright.placement.mesh import Mesh
from shardwright.placement.sharding import Sharding
from shardwright.simulation.devices import Simulation

LINE = Mesh.parse("x=4")
SPLIT = Sharding.parse("P('x')", LINE)


def function(arguments, body, result):
    return spelled(f"func.func @f({arguments}) -> {result} {{\n{body}return %r : {result}\n}}\n")


def moved(whole, source, target):
    return function(
        f"%a: {whole}",
        note("%b", "%a", source, whole) + note("%r", "%b", target, whole, True),
        whole,
    )


def run(text, grid, *pieces):
    simulation = Simulation(read_foreign(text, "partitioned"), {"g": grid})
    return [results[0].tolist() for results in simulation.run("f", list(zip(*pieces)))], simulation


@pytest.mark.parametrize("command", ["propagate", "partition"])
@pytest.mark.parametrize(
    ("axes", "message"),
    [
        ("[[1]]", "model.mlir:3: axis 1 is outside the grid"),
        ("[[], [0]]", "model.mlir:4: split_axes has 2 lists"),
    ],
)
def test_a_sharding_that_fits_neither_grid_nor_tensor(tmp_path, command, axes, message):
    """llvm/llvm-project 128803"""
    assert message in refusal(tmp_path, command, on_grid((2,), moved("<4>", axes, "[[]]")))


def test_ten_elements_over_four_devices_are_all_kept():
    """llvm/llvm-project 128803"""
    text, _ = simulated(on_grid((4,), moved("<10>", "[[0]]", "[[]]")))
    assert "(%arg0: tensor<?xf32>) -> tensor<10xf32>" in text
    assert run(text, (4,), np.split(np.arange(10, dtype="f"), [2, 4, 7]))[0] == [[*range(10)]] * 4


def test_transposing_the_grid_swaps_two_blocks():
    """llvm/llvm-project 128801"""
    text, _ = simulated(on_grid((2, 2), moved("<16x16>", "[[0], [1]]", "[[1], [0]]")))
    blocks, simulation = run(text, (2, 2), [np.full((8, 8), device, "f") for device in range(4)])
    assert [block[0][0] for block in blocks] == [0, 2, 1, 3]
    assert simulation.received == {1: 64, 2: 64}


def test_an_unused_argument_stays_whole():
    """llvm/llvm-project 106172"""
    text, _ = simulated(
        on_grid((2,), function("%a: <4>, %unused: <6>", note("%r", "%a", "[[0]]", "<4>"), "<4>"))
    )
    assert "(%arg0: tensor<2xf32>, %arg1: tensor<6xf32>)" in text


def test_a_reshape_whose_pieces_do_not_line_up_is_resharded_first():
    """tenstorrent/tt-mlir 8787"""
    text = on_xla(
        lambda a: a.reshape(6, 2),
        [shaped(12)],
        LINE,
        [SPLIT],
        [Sharding.parse("P('x', None)", LINE)],
    )
    assert re.search("all_gather|collective_permute", text).start() < text.index("x2xf32>\n")
    body = (
        note("%b", "%a", "[[0]]", "<12>")
        + "%r = tensor.expand_shape %b [[0, 1]] output_shape [6, 2] : <12> into <6x2>\n"
    )
    text, _ = simulated(on_grid((4,), function("%a: <12>", body, "<6x2>")))
    assert text.index("shard.all_gather") < text.index("expand_shape")


BOXES = {
    "convolution": lambda a: jnp.convolve(a, jnp.ones(3), "same"),
    "window": lambda a: lax.reduce_window(a, 0.0, lax.add, (3,), (1,), [(1, 1)]),
    "slices": lambda a: (lambda p: p[:-2] + p[1:-1] + p[2:])(jnp.pad(a, 1)),
}
BOXED = [1, 3, 6, 9, 12, 15, 18, 13]


@pytest.mark.parametrize("name", BOXES)
def test_a_box_filter_takes_halos(name):
    """tenstorrent/tt-mlir 8216"""
    text = on_xla(BOXES[name], [shaped(8)], LINE, [SPLIT], [SPLIT])
    assert "collective_permute" in text and "all_gather" not in text
    if name != "slices":
        assert re.findall(r"collective_permute.*-> tensor<(.*)f32>", text) in (
            ["1x"] * 2,
            ["1x1x1x"] * 2,
        )


@pytest.mark.parametrize("name", ["convolution", "window"])
def test_and_so_does_its_plan(name):
    ends = {"in_shardings": P("y"), "out_shardings": P("y")}
    found = plan(BOXES[name], shaped(8), **ends)
    assert collectives(found) == [("collective-permute", 2)]
    for spmd in (False, True):
        assert trial(found, spmd).compiled_bytes == {"collective-permute": 8}
        assert found.jit(spmd=spmd)(jnp.arange(8.0)).tolist() == BOXED


def test_and_so_does_the_shard_dialect():
    body = (
        note("%b", "%a", "[[0]]", "<8>")
        + """%zero = arith.constant 0.0 : f32
    %p = tensor.pad %b low[1] high[1] { ^bb0(%i: index): tensor.yield %zero : f32 } : <8> to <10>
    %taps = arith.constant dense<1.0> : <3>
    %o = arith.constant dense<0.0> : <8>
    %r = linalg.conv_1d ins(%p, %taps : <10>, <3>) outs(%o : <8>) -> <8>
    """
    )
    text, _ = simulated(on_grid((4,), function("%a: <8>", body, "<8>")))
    assert "shard.shift" in text and "gather" not in text
    assert sum(run(text, (4,), np.split(np.arange(8, dtype="f"), 4))[0], []) == BOXED  # noqa: RUF017


def test_a_scalar_beside_a_tiled_tensor_stays_replicated(tmp_path):
    """openxla/xla 45717"""
    whole = "tensor<4x8x2xf32>"
    text = f"""func.func @main(%a: {whole} {{mhlo.sharding = "{{devices=[2,4,1]<=[8]}}"}},
        %s: tensor<f32>) -> {whole} {{
      %0 = stablehlo.broadcast_in_dim %s, dims = [] : (tensor<f32>) -> {whole}
      %1 = stablehlo.add %a, %0 : {whole}
      return %1 : {whole}
    }}"""
    assert (
        '%arg1: tensor<f32> {mhlo.sharding = "{replicated}"}'
        in answer(tmp_path, "propagate", text)["text"]
    )
    found = answer(tmp_path, "partition", text, "--run")
    assert [a["local_shape"] for a in found["functions"][0]["arguments"]] == [[2, 2, 2], []]
    assert "channel_handle" not in found["text"] and found["run"][0]["agrees"]


def test_two_elements_over_four_devices():
    """tinygrad/tinygrad 5131"""
    assert np.diff(SPLIT.bounds(0, 2)).tolist() == [1, 1, 0, 0]
    on_xla(jax.nn.softmax, [shaped(2)], LINE, [SPLIT], [SPLIT])
    body = note("%b", "%a", "[[0]] sharded_dims_offsets = [0, 1, 2, 2, 2]", "<2>")
    simulated(
        on_grid(
            (4,),
            function(
                "%a: <2>", body + "%r = tosa.reduce_max %b {axis = 0 : i32} : (<2>) -> <1>\n", "<1>"
            ),
        )
    )

    def step(a):
        split = lax.with_sharding_constraint(jnp.exp(a), P("y"))
        return split.sum(), split * 2

    found = plan(step, shaped(2))
    for spmd in (False, True):
        trial(found, spmd)


def test_the_search_splits_a_large_image_that_is_alone_in_its_batch():
    def step(image, kernel):
        for _ in range(2):
            image = jax.nn.relu(
                lax.conv_general_dilated(
                    image, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
                )
            )
        return image

    found = plan(step, shaped(1, 1024, 1024, 3), shaped(3, 3, 3, 3))
    assert {kind for kind, _ in collectives(found)} == {"collective-permute"}
    assert np.prod(found.out_shardings().shard_shape((1, 1024, 1024, 3))) == 3 * 1024**2 // 8
    for spmd in (False, True):
        trial(found, spmd)


def test_the_search_splits_a_vocabulary_that_nothing_divides():
    def step(table, hidden):
        return jax.nn.logsumexp(hidden @ table.T, 1)

    found = plan(step, shaped(50257, 127), shaped(251, 127), memory="33MiB")
    pairs = zip(found._job.schedule.ops, found._record.placement.strategies)
    (logits,) = (
        strategy.results[0] for op, strategy in pairs if op.signature.title == "dot_general"
    )
    assert logits.ways == 8
    for spmd in (False, True):
        trial(found, spmd)
