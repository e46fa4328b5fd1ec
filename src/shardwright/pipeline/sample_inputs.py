"""Seeded inputs on which a program stays finite, and which reach every piece of its tables."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from shardwright.ir.program import CONTROL_FLOW
from shardwright.ir.roles import Role, Roles
from shardwright.ir.rules.indexing import indexing
from shardwright.ir.schedule import Schedule
from shardwright.ir.types import ValueId

_PLAIN_INTEGERS = 4  # for those that index nothing, and might count a loop's trips


def sample_inputs(schedule: Schedule, arrays: Sequence[Any]) -> list[Any]:
    rng, roles = np.random.default_rng(0), Roles(schedule, {}).of_argument
    samples = []
    for index, (array, role) in enumerate(zip(arrays, roles)):
        shape, dtype = array.shape, array.dtype
        if jnp.issubdtype(dtype, jax.dtypes.prng_key):
            data = schedule.program.arguments[index].type.shape
            samples.append(
                jax.random.wrap_key_data(
                    jnp.asarray(rng.integers(0, 2**32, data, np.uint32)), dtype=dtype
                )
            )
            continue
        if dtype == np.bool_:
            values = rng.random(shape) < 0.5
        elif jnp.issubdtype(dtype, jnp.integer):
            most = min(_index_range(schedule, ValueId(index)), jnp.iinfo(dtype).max)
            values = rng.integers(int(not shape and most > 1), most, shape)
        elif role is Role.OPTIMIZER:  # small beside a gradient, and fit for a square root
            values = rng.uniform(1e-4, 2e-4, shape)
        elif role is Role.PARAMETER and len(shape) == 1:  # a scale or a variance, perhaps
            values = rng.uniform(0.25, 1.0, shape)
        elif not shape:
            values = np.asarray(rng.uniform(0.25, 1.0))
        else:
            fan = math.prod(shape) / max(min(shape), 1) if role is Role.PARAMETER else 1
            values = rng.standard_normal(shape, np.float32) / np.float32(
                max(min(fan, 4 * max(shape)), 1) ** 0.5
            )
        samples.append(np.asarray(values).astype(dtype))
    return samples


def _index_range(schedule: Schedule, argument: ValueId) -> int:
    """The smallest dim that the argument's integers come to index."""
    sizes, reached, frontier = [], {argument}, [argument]
    while frontier:
        for index, position in schedule.uses.get(frontier.pop(), ()):
            op = schedule.ops[index]
            if op.name in ("stablehlo.gather", "stablehlo.scatter") and position == len(op.results):
                table = op.signature.operands[0]
                sizes.append(
                    max((table.shape[d] for d in indexing(op.signature).indexed_dims), default=1)
                )
                continue
            onward = op.results
            if op.name in CONTROL_FLOW:
                onward = tuple(
                    v for region in op.regions for v in region.arguments[position : position + 1]
                )
            for value in onward:
                whole = schedule.program.types[value]
                if value not in reached and not whole.is_float and whole.dtype != "i1":
                    reached.add(value)
                    frontier.append(value)
    return min(sizes, default=_PLAIN_INTEGERS)
