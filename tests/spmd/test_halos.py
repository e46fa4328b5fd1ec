"""StableHLO's ops on split and uneven dims: the right values, from neighbours alone."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from annotated import on_xla
from harness import shaped
from jax import lax
from op_samples import SAMPLES, sample

from shardwright.placement.mesh import Mesh
from shardwright.placement.sharding import Sharding

MESHES = [*map(Mesh.parse, ["x=2,y=4", "x=3,y=2", "x=5"])]
NHWC = ("NHWC", "HWIO", "NHWC")


def conv(strides=(1, 1), padding="SAME", **options):
    return lambda x, k: lax.conv_general_dilated(
        x, k, strides, padding, dimension_numbers=NHWC, **options
    )


def gradient(function):
    def both(*args):
        value, back = jax.vjp(function, *args)
        return value, *back(jnp.sin(value))

    return both


def window(init, fold, size, stride, padding="VALID", **options):
    return lambda x: lax.reduce_window(
        x, init, fold, (1, *size, 1), (1, *stride, 1), padding, **options
    )


IMAGE, KERNEL = (2, 41, 38, 3), (3, 3, 3, 2)
SLIDES = {
    "conv": (conv(), IMAGE, KERNEL),
    "conv_strided": (conv((2, 3), "VALID"), IMAGE, (4, 5, 3, 2)),
    "conv_dilated": (conv(rhs_dilation=(2, 1)), IMAGE, KERNEL),
    "conv_transposed": (conv(padding=[(2, 1), (0, 3)], lhs_dilation=(2, 3)), IMAGE, KERNEL),
    "conv_cropping": (conv(padding=[(-2, 1), (1, -3)]), IMAGE, KERNEL),
    "conv_gradient": (gradient(conv()), IMAGE, KERNEL),
    "conv_strided_gradient": (gradient(conv((2, 2))), IMAGE, KERNEL),
    "conv_transposed_gradient": (
        gradient(conv(padding=[(1, 1)] * 2, lhs_dilation=(2, 2))),
        IMAGE,
        KERNEL,
    ),
    "conv_depthwise_gradient": (gradient(conv(feature_group_count=3)), IMAGE, (3, 3, 1, 3)),
    "max_pool_gradient": (gradient(window(-jnp.inf, lax.max, (3, 2), (2, 2), "SAME")), IMAGE),
    "min_pool_gradient": (gradient(window(jnp.inf, lax.min, (2, 3), (3, 1))), IMAGE),
    "sum_pool_gradient": (gradient(window(0.0, lax.add, (3, 3), (2, 1), "SAME")), IMAGE),
    "dilated_window": (
        window(
            0.0, lax.add, (2, 3), (1, 2), base_dilation=(1, 2, 1, 1), window_dilation=(1, 1, 2, 1)
        ),
        IMAGE,
    ),
    "pad": (lambda x: lax.pad(x, 2.5, [(0, 0, 0), (2, 1, 0), (-1, 3, 0), (1, 0, 0)]), IMAGE),
    "pad_interior": (
        lambda x: lax.pad(x, 2.5, [(0, 0, 0), (2, 1, 1), (0, -2, 2), (0, 0, 0)]),
        IMAGE,
    ),
    "slice": (lambda x: lax.slice(x, (0, 1, 2, 1), (2, 40, 37, 3), (1, 2, 1, 1)), IMAGE),
    "roll": (lambda x: jnp.roll(x, (1, -2), (1, 2)), IMAGE),
    "concatenate": (lambda x: jnp.concatenate([x[:, :2], x, x[:, 1:2]], 1), IMAGE),
    "reverse": (lambda x: lax.rev(x, (1, 2)), IMAGE),
}


@pytest.mark.parametrize("mesh", MESHES, ids=str)
@pytest.mark.parametrize("name", SLIDES)
def test_a_split_image_trades_only_halos(name, mesh):
    function, *shapes = SLIDES[name]
    arrays, spatial = (
        [shaped(*shape) for shape in shapes],
        Sharding.of([(), *zip(mesh.axes), (), ()][:4]),
    )
    results = [
        spatial if r.shape[0] == 2 else None
        for r in jax.tree.leaves(jax.eval_shape(function, *arrays))
    ]
    text = on_xla(function, arrays, mesh, [spatial], results)
    assert "all_gather" not in text and "all_to_all" not in text


FOLDS = {
    "sum": lambda x: jnp.exp(x).sum(0),
    "max": lambda x: (-jnp.abs(x) - 1).max(),
    "min": lambda x: (jnp.abs(x) + 1).min(0),
    "max_of_integers": lambda x: (-jnp.abs(x * 9).astype("int32") - 1).max(0),
    "min_of_unsigned": lambda x: (jnp.abs(x * 9).astype("uint8") + 1).min(0),
    "max_of_bfloat16": lambda x: (-jnp.abs(x) - 1).astype("bfloat16").max(0),
    "all": lambda x: (x == x).all(0),
    "any": lambda x: (x != x).any(0),
    "matmul": lambda x: jnp.cos(x).T @ jnp.exp(x),
    "softmax": lambda x: jax.nn.softmax(x, 0),
    "mean_of_iota": lambda x: (x + jnp.arange(len(x))[:, None]).mean(0),
    "scatter_max": lambda x: (
        jnp.full((3, 4), -99.0).at[jnp.arange(len(x)) % 3].max(-jnp.abs(x) - 1)
    ),
    "lookup": lambda x: x[jnp.array([len(x) - 1, 0, 1])],
}


@pytest.mark.parametrize("rows", [2, 10])
@pytest.mark.parametrize("name", FOLDS)
def test_padding_is_masked_with_the_right_identity(name, rows):
    mesh = MESHES[0]
    text = on_xla(FOLDS[name], [shaped(rows, 4)], mesh, [Sharding.parse("P('y', None)", mesh)])
    assert "all_reduce" in text or "reduce_scatter" in text or rows == 2


def random_sharding(rng, mesh, rank):
    dims = [[] for _ in range(rank)]
    for number in rng.permutation(len(mesh.axes)) if rank else ():
        if rng.random() < 0.85:
            dims[rng.integers(rank)].append(mesh.axes[number])
    return Sharding.of(dims)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", SAMPLES)
def test_every_op_under_random_annotations(name, seed):
    function, args = sample(name)
    rng, mesh = np.random.default_rng([seed, len(name)]), MESHES[seed]
    results = jax.tree.leaves(jax.eval_shape(function, *args))
    ends = ([random_sharding(rng, mesh, len(a.shape)) for a in side] for side in (args, results))
    on_xla(function, args, mesh, *ends)
