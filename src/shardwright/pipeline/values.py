"""Runs a compiled plan beside the unsharded program, on seeded inputs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from shardwright.backends.stablehlo import write_unsharded
from shardwright.checker.violations import Kind, Violation
from shardwright.frontends.platforms import local_platform
from shardwright.ir.program import Program
from shardwright.ir.schedule import Schedule
from shardwright.ir.types import element_bits
from shardwright.pipeline.planning import Job
from shardwright.pipeline.running import arrays_of, boundary_shardings, flat_function
from shardwright.pipeline.sample_inputs import sample_inputs
from shardwright.placement.demands import MANUAL_REGION
from shardwright.placement.record import MeshPlacement

# Relative error in the 2-norm. A sum in another order stays far below; a lost term is far above.
_WIDE_TOLERANCE, _NARROW_TOLERANCE = 2e-3, 6e-2
_NUDGE = 2e-6  # about the rounding error that a sum in another order brings


class Comparison(NamedTuple):
    worst_error: float
    notes: list[str]
    violations: list[Violation]


def compare_values(job: Job, placement: MeshPlacement, compiled: Any, devices: Any) -> Comparison:
    program = job.model.program
    inputs = sample_inputs(job.schedule, arrays_of(job.model)[0])
    call = flat_function(job.model, write_unsharded(program))
    everywhere = reference_sharding(job.schedule, devices)
    reference = jax.jit(lambda *arrays: call(*arrays), in_shardings=everywhere)
    expected = [*map(as_numbers, reference(*inputs))]
    placed = jax.device_put(
        inputs, boundary_shardings(job.model, placement, devices)[0], may_alias=False
    )
    errors = relative_errors(expected, [*map(as_numbers, compiled(*placed))])
    tolerance = tolerance_for(program)
    notes, worst = [], max(errors, default=0.0)
    if tolerance < worst <= _NARROW_TOLERANCE:
        # Rounding can tip a ReLU or a top-k, so see how far it moves the unsharded program.
        own = max(relative_errors(expected, [*map(as_numbers, reference(*map(_nudged, inputs)))]))
        tolerance = max(tolerance, 4 * own)
        notes.append(f"rounding in its inputs alone moves the unsharded program by {own:.1e}")
    if blind := sum(not np.isfinite(value).all() for value in expected):
        notes.append(f"{blind} results are not all finite on random inputs, and say less for that")
    violations = [
        Violation(Kind.VALUES, result.name, f"it differs from the unsharded value by {error:.2g}")
        for result, error in zip(program.results, errors)
        if not error <= tolerance
    ]
    return Comparison(worst, notes, violations)


def tolerance_for(program: Program) -> float:
    narrow = any(t.is_float and element_bits(t.dtype) < 32 for t in set(program.types))
    return _NARROW_TOLERANCE if narrow or local_platform() != "cpu" else _WIDE_TOLERANCE


def _nudged(values: Any) -> Any:
    if not jnp.issubdtype(values.dtype, jnp.floating):
        return values
    noise = np.random.default_rng(1).standard_normal(values.shape)
    return (values * (1 + _NUDGE * noise)).astype(values.dtype)


def reference_sharding(schedule: Schedule, devices: Any) -> Any:
    """The unsharded program runs on one device, unless a `shard_map` in it needs them all."""
    manual = any(op.name == MANUAL_REGION for op in schedule.ops)
    return jax.NamedSharding(devices, jax.P()) if manual else None


def as_numbers(value: Any) -> Any:
    if jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    narrow = jnp.issubdtype(value.dtype, jnp.floating) and value.dtype.itemsize < 4
    return np.asarray(value, np.float32 if narrow else None)


def relative_errors(expected: Sequence[Any], actual: Sequence[Any]) -> list[float]:
    """For floats the relative error; for integers the share of elements that differ.

    A result that is zero but for rounding is measured against the typical result instead.
    """

    def size(values: Any) -> float:
        return (
            float(np.sqrt(np.mean(np.square(np.abs(values), dtype=np.float64))))
            if values.size
            else 0.0
        )

    floats = [size(e[np.isfinite(e)]) for e in expected if e.dtype.kind in "fc"]
    floor = 1e-3 * float(np.median(floats or [0])) + 1e-30
    errors = []
    for want, got in zip(expected, actual):
        finite = np.isfinite(want)
        if want.dtype.kind not in "fc":
            errors.append(size(want != got) ** 2)
        elif not np.array_equal(finite, np.isfinite(got)):
            errors.append(np.inf)
        else:
            errors.append(size(want[finite] - got[finite]) / (size(want[finite]) + floor))
    return errors
