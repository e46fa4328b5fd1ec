"""Propagation beside Shardy's: how long each takes, how far they agree, and what the outcomes cost.

    python benchmarks/propagation.py FOLDER_OF_STABLEHLO_FILES [--only NAME] [--differences]

Only arguments are annotated, on the mesh x=2, y=4. With `data`, the batch is split over x. With
`FSDP`, a weight's last two dims are also split over x and y where they divide, so that x is
contested at every matmul. Both systems start from the same text.
"""

import argparse
import gc
import statistics
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from jax.extend.mlir import ir, passmanager
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir

from shardwright.files import read_text
from shardwright.frontends.stablehlo_file import read_stablehlo
from shardwright.hardware.catalog import find_hardware
from shardwright.ir.normalize import is_view
from shardwright.ir.program import CONSTRAINT
from shardwright.ir.roles import Roles
from shardwright.ir.schedule import Schedule
from shardwright.mesh.propagation import propagate
from shardwright.mesh.stablehlo_notes import notes_of
from shardwright.pipeline.annotated import Annotated, StableHloUnit
from shardwright.pipeline.models import Model
from shardwright.placement.mesh import Mesh
from shardwright.placement.notations import sdy
from shardwright.placement.sharding import Demand, Sharding
from shardwright.spmd.costs import priced_collectives

MESH, HARDWARE = Mesh.parse("x=2,y=4"), find_hardware("v5e:2x4")
PIPELINE = "builtin.module(sdy-propagation-pipeline)"
# XLA does this before it calls Shardy, which has no rules for CHLO.
LEGALIZE = "builtin.module(func.func(chlo-legalize-to-stablehlo))"
RUNS = 3


class Run(NamedTuple):
    propagation_seconds: float
    total_seconds: float  # from text to text
    text: str


def annotate(text: str, weights: bool) -> str:
    program = read_stablehlo(text, "the model")
    batch_dims = Roles(Schedule(program, 1), {}).batch_dims
    with mlir.make_ir_context(), ir.Location.unknown():
        module = ir.Module.parse(text)
        passmanager.PassManager.parse(LEGALIZE).run(module.operation)
        mesh = {
            "sym_name": ir.StringAttr.get("mesh"),
            "mesh": ir.Attribute.parse(f"#sdy.mesh{sdy.write_mesh(MESH)}"),
        }
        with ir.InsertionPoint.at_block_begin(module.body):
            ir.Operation.create("sdy.mesh", attributes=mesh)
        main = ir.SymbolTable(module.operation)["main"]
        given = main.attributes.get("arg_attrs")
        marks = []
        for index, argument in enumerate(program.arguments):
            shape = argument.type.shape
            last_two = [*range(len(shape))][-2:] * (weights and len(shape) > 1)
            axes = dict(zip([batch_dims[index]] if index in batch_dims else last_two, MESH.axes))
            sharding = Sharding.of(
                [axes[d]] if d in axes and size % axes[d].size == 0 else []
                for d, size in enumerate(shape)
            )
            own = {each.name: each.attr for each in given[index]} if given else {}
            stated = ir.Attribute.parse(f"#sdy.sharding{sdy.write(sharding, MESH, 'mesh')}")
            marks.append(ir.DictAttr.get({**own, "sdy.sharding": stated}))
        main.attributes["arg_attrs"] = ir.ArrayAttr.get(marks)
        return module.operation.get_asm(enable_debug_info=True)


def shardy(text: str) -> Run:
    start = time.perf_counter()
    with mlir.make_ir_context(), ir.Location.unknown():
        module = ir.Module.parse(text)
        parsed = time.perf_counter()
        passmanager.PassManager.parse(PIPELINE).run(module.operation)
        passes = time.perf_counter() - parsed
        result = module.operation.get_asm(enable_debug_info=True)
    return Run(passes, time.perf_counter() - start, result)


def ours(text: str) -> Run:
    start = time.perf_counter()
    program = read_stablehlo(text, "the model")
    read = time.perf_counter()
    function = Annotated(program, notes_of(program, MESH, {}, {}))
    function.propagated = propagate(program, function.notes)
    passes = time.perf_counter() - read
    result = StableHloUnit(Model(program), function).propagated_text()
    return Run(passes, time.perf_counter() - start, result)


def outcome(text: str) -> tuple[Counter[tuple[str, Sharding]], float]:
    """The shardings of all values but views, by where they come from, and the predicted seconds
    of the collectives that they need, with each loop's body counted once.

    What has no annotation is replicated, as XLA takes it.
    """
    program, values = read_stablehlo(text, "the model"), Counter()
    notes = notes_of(program, MESH, {}, {})
    for index, result in enumerate(program.results):
        notes.on_results.setdefault(index, Demand(Sharding.replicated(result.type.rank)))
    for op in program.body.walk():
        op.trips = None
        for value, whole in zip(op.results, op.signature.results):
            stated = notes.on_values.setdefault(value, Demand(Sharding.replicated(whole.rank)))
            if whole.rank and op.name != CONSTRAINT and not is_view(op.signature):
                values[f"{op.signature.title} {whole} {op.location}", stated.sharding] += 1
    device = Annotated(program, notes, HARDWARE).device
    collectives = priced_collectives(device, Schedule(program, 1), HARDWARE)
    return values, sum(collective.seconds for collective in collectives)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="", help="a part of the file names to take")
    parser.add_argument("--differences", action="store_true", help="also list them, by op")
    options = parser.parse_args()
    stablehlo.register_stablehlo_passes()
    print(
        "| program | annotations | propagation, s | Shardy's | text to text, s | Shardy's "
        "| same shardings | collectives, predicted ms | Shardy's |\n"
        + "|---|---"
        + "|--:" * 7
        + "|"
    )
    for path in sorted(p for p in options.folder.iterdir() if options.only in p.name):
        for recipe in ("data", "FSDP"):
            text = annotate(read_text(path), recipe == "FSDP")
            gc.disable()  # as the command does
            runs = [[system(text) for system in (ours, shardy)] for _ in range(RUNS)]
            gc.enable()
            seconds = [statistics.median(run[s][k] for run in runs) for k in (0, 1) for s in (0, 1)]
            (values, talk), (theirs, their_talk) = (outcome(each.text) for each in runs[0])
            print(
                f"| {path.name.partition('.')[0]} | {recipe} "
                f"| {' | '.join(f'{s:.2f}' for s in seconds)} "
                f"| {(values & theirs).total() / values.total():.1%} | {talk * 1e3:.4g} | "
                f"{their_talk * 1e3:.4g} |",
                flush=True,
            )
            for (origin, own), count in (values - theirs).most_common() * options.differences:
                others = " or ".join(str(s) for key, s in theirs - values if key == origin)
                print(f"    {count} x {origin}: {own}, and Shardy {others}")


if __name__ == "__main__":
    main()
