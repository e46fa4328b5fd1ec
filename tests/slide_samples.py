"""Ops that slide along the rows and columns of an image, with the shapes of their arguments."""

import jax
import jax.numpy as jnp
from jax import lax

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
