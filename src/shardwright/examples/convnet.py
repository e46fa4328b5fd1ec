"""A residual convolutional net with grouped convolutions, batch statistics and max pooling."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from shardwright.examples.training import Example, Tree, cross_entropy, shaped, train_step


@dataclass(frozen=True)
class Config:
    stages: tuple[int, ...]  # blocks in each; the width doubles from one to the next
    width: int
    groups: int
    classes: int
    batch: int
    side: int


FULL = Config((3, 4, 6, 3), width=256, groups=32, classes=1000, batch=1024, side=224)
TINY = Config((1, 1), width=32, groups=4, classes=16, batch=8, side=16)


def _convolve(x: jax.Array, kernel: jax.Array, stride: int = 1) -> jax.Array:
    groups = x.shape[-1] // kernel.shape[2]
    layout = ("NHWC", "HWIO", "NHWC")
    y = jax.lax.conv_general_dilated(
        x, kernel, (stride, stride), "SAME", dimension_numbers=layout, feature_group_count=groups
    )
    return (y - y.mean((0, 1, 2))) * jax.lax.rsqrt(y.var((0, 1, 2)) + 1e-5)


def _loss(params: Tree, batch: Tree) -> jax.Array:
    x = jax.nn.relu(_convolve(batch["images"], params["stem"], stride=2))
    x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")
    for number, stage in enumerate(params["stages"]):
        x = _convolve(x, stage["widen"], stride=2 if number else 1)
        for block in stage["blocks"]:
            y = jax.nn.relu(_convolve(x, block["squeeze"]))
            y = jax.nn.relu(_convolve(y, block["grouped"]))
            x = jax.nn.relu(x + _convolve(y, block["expand"]) * block["scale"])
    return cross_entropy(x.mean((1, 2)) @ params["head"], batch["labels"])


def example(config: Config) -> Example:
    stem = before = config.width // 4
    stages = []
    for number, blocks in enumerate(config.stages):
        width = config.width << number
        block = {
            "squeeze": shaped(1, 1, width, width // 2),
            "grouped": shaped(3, 3, width // 2 // config.groups, width // 2),
            "expand": shaped(1, 1, width // 2, width),
            "scale": shaped(width),
        }
        stages.append({"widen": shaped(1, 1, before, width), "blocks": [block] * blocks})
        before = width
    params = {
        "stem": shaped(7, 7, 3, stem),
        "stages": stages,
        "head": shaped(before, config.classes),
    }
    images = shaped(config.batch, config.side, config.side, 3)
    return train_step(
        _loss, params, {"images": images, "labels": shaped(config.batch, dtype="int32")}
    )
