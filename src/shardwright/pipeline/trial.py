"""`check --run`: XLA as the judge of a plan's collectives, and of its values."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from shardwright.backends.compiled_hlo import collective_bytes, compile_and_dump
from shardwright.backends.stablehlo import write_unsharded
from shardwright.checker.dataflow import Dataflow
from shardwright.checker.violations import Kind, Violation
from shardwright.hardware.costs import Collective
from shardwright.ir.types import element_bits
from shardwright.pipeline.planning import Job
from shardwright.pipeline.running import arrays_of, boundary_shardings, flat_function, flat_jit
from shardwright.pipeline.sample_inputs import sample_inputs
from shardwright.placement.demands import MANUAL_REGION
from shardwright.placement.record import PlanRecord
from shardwright.report.collectives import priced_collectives
from shardwright.units import format_bytes

BYTES_TOLERANCE = 0.05
# Relative error in the 2-norm. A sum in another order stays far below; a lost term is far above.
_WIDE_TOLERANCE, _NARROW_TOLERANCE = 2e-3, 6e-2
_HOST_COPIES = 3  # the inputs and both sets of results, and XLA's temporaries


@dataclass(frozen=True)
class Trial:
    priced_bytes: Counter[Collective]
    compiled_bytes: Counter[Collective]
    worst_error: float | None  # None if the values were not compared
    notes: tuple[str, ...]
    violations: tuple[Violation, ...]


def run_trial(job: Job, record: PlanRecord, devices: Any) -> Trial:
    schedule, placement, source = job.schedule, record.placement, job.model.program.source
    arrays, _ = arrays_of(job.model)
    compiled, hlo = compile_and_dump(flat_jit(job, placement, devices).lower(*arrays))

    def trips(index: int) -> int:
        known = schedule.ops[index].trips
        return schedule.assumed_trips if known is None else known

    priced: Counter[Collective] = Counter()
    for collective in priced_collectives(Dataflow(placement, schedule), record.hardware):
        priced[collective.kind] += round(collective.size_bytes)
    actual = collective_bytes(hlo, trips)
    manual = any(op.name == MANUAL_REGION for op in schedule.ops)
    notes = ["a shard_map's own collectives are not priced, so XLA's bytes may be more"] * manual
    violations = list(_compare_bytes(priced, actual, source, at_least=manual))
    need, room = _HOST_COPIES * record.estimate.peak_bytes * devices.size, _memory_here(devices)
    if need > room:
        notes.append(
            f"the values were not compared: that takes about {format_bytes(need)}, "
            f"and this machine has {format_bytes(room)}"
        )
        return Trial(priced, actual, None, tuple(notes), tuple(violations))
    inputs = sample_inputs(schedule, arrays)
    everywhere = jax.NamedSharding(devices, jax.P()) if manual else None
    reference = flat_function(job.model, write_unsharded(job.model.program))
    expected = jax.jit(lambda *xs: reference(*xs), in_shardings=everywhere)(*inputs)
    expected = [_as_numbers(value) for value in expected]
    placed = jax.device_put(inputs, boundary_shardings(job.model, placement, devices)[0])
    errors = _errors(expected, [_as_numbers(value) for value in compiled(*placed)])
    narrow = any(t.is_float and element_bits(t.dtype) < 32 for t in set(job.model.program.types))
    tolerance = _NARROW_TOLERANCE if narrow or jax.default_backend() != "cpu" else _WIDE_TOLERANCE
    for result, error in zip(job.model.program.results, errors):
        if not error <= tolerance:
            message = f"it differs from the unsharded program's by {error:.2g}, relatively"
            violations.append(Violation(Kind.VALUES, result.name, message))
    if blind := sum(not np.isfinite(value).all() for value in expected):
        notes.append(f"{blind} results are not all finite on random inputs, and say less for that")
    return Trial(priced, actual, max(errors, default=0.0), tuple(notes), tuple(violations))


def _compare_bytes(
    priced: Counter[Collective], actual: Counter[Collective], source: str, at_least: bool
) -> Iterator[Violation]:
    """XLA may run a reduce-scatter as an all-reduce and a slice, so those two count together."""
    reductions = (Collective.ALL_REDUCE, Collective.REDUCE_SCATTER)
    for kinds in (reductions, *([kind] for kind in Collective if kind not in reductions)):
        ours, theirs = (sum(totals[kind] for kind in kinds) for totals in (priced, actual))
        if abs(theirs - ours) > BYTES_TOLERANCE * ours + 1 and not (at_least and theirs > ours):
            message = f"{' and '.join(kinds)}: XLA moves {theirs:,} bytes, but {ours:,} were priced"
            yield Violation(Kind.COLLECTIVES, source, message)


def _memory_here(devices: Any) -> int:
    """The unsharded program runs on one device."""
    statistics = devices.devices.flat[0].memory_stats() or {}
    host = (
        os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        if hasattr(os, "sysconf")
        else 2**33
    )
    return min(host, _HOST_COPIES * int(statistics.get("bytes_limit", host)))


def _as_numbers(value: Any) -> Any:
    if jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    narrow = jnp.issubdtype(value.dtype, jnp.floating) and value.dtype.itemsize < 4
    return np.asarray(value, np.float32 if narrow else None)


def _errors(expected: Sequence[Any], actual: Sequence[Any]) -> list[float]:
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
