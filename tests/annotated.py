"""What the tests of annotated programs share."""

import json
import shutil
import subprocess

import jax
import pytest
from click.testing import CliRunner

from shardwright.cli import main
from shardwright.frontends.foreign_module import read_foreign
from shardwright.frontends.stablehlo_file import read_stablehlo
from shardwright.mesh.stablehlo_notes import notes_of
from shardwright.pipeline.annotated import Annotated, StableHloUnit, shard_unit
from shardwright.pipeline.models import Model
from shardwright.pipeline.partition_trial import run_partitioned, simulate
from shardwright.placement.sharding import Demand

MLIR_OPT = shutil.which("mlir-opt-22")
needs_mlir_opt = pytest.mark.skipif(not MLIR_OPT, reason="mlir-opt-22 is not installed")


def mlir_opt(text, *flags):
    """Debian's build has no assertions, and may complain and still exit with 0."""
    done = subprocess.run([MLIR_OPT, *flags], input=text, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, ""), f"{done.stderr}\n{text}"
    return done.stdout


def command(tmp_path, name, text, *options):
    path = tmp_path / "model.mlir"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    result = CliRunner().invoke(main, [name, str(path), *map(str, options)], catch_exceptions=False)
    result.errors = result.stderr.replace(f"{tmp_path}/", "")
    return result


def answer(tmp_path, name, text, *options):
    result = command(tmp_path, name, text, "--json", *options)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout.replace(f"{tmp_path}/", ""))


def refusal(tmp_path, name, text, *options):
    result = command(tmp_path, name, text, *options)
    assert (result.exit_code, result.stdout) == (2, ""), result.output
    return result.errors


def simulated(text):
    """Partitions a module in the shard dialect, and requires the whole program's values.

    Gives the per-device text, and the simulation of each function.
    """
    unit = shard_unit(text, "model.mlir")
    partitioned, simulations = unit.partitioned_text(), {}
    written = read_foreign(partitioned, "partitioned.mlir")
    assert unit.functions
    for function in unit.functions:
        outcome, simulations[outcome.function] = simulate(unit.module.module, written, function)
        assert outcome.error < 1e-5, f"{outcome}\n{text[:9000]}\n{partitioned[:9000]}"
    return partitioned, simulations


def on_xla(function, args, mesh, arguments, results=()):
    """Partitions a JAX function within that boundary, and requires the whole program's values."""
    text = jax.jit(function, keep_unused=True).lower(*args).as_text()
    program = read_stablehlo(text, "model.mlir")
    pins = (
        {i: Demand(s) for i, s in enumerate(side) if s is not None} for side in (arguments, results)
    )
    unit = StableHloUnit(Model(program), Annotated(program, notes_of(program, mesh, *pins)))
    partitioned = unit.partitioned_text()
    (outcome,) = run_partitioned(unit, partitioned)
    assert outcome.error < 1e-4, (
        f"{outcome} {[*map(str, arguments)]} {[*map(str, results)]}\n{partitioned[:9000]}"
    )
    return partitioned
