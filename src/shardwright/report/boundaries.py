"""What `identify` found, and what `propagate` and `partition` made of a function's boundary."""

from collections.abc import Sequence
from typing import Any

from shardwright.ir.program import Argument, Result
from shardwright.ir.types import DYNAMIC, TensorType
from shardwright.placement.boundary import Computation, End, title
from shardwright.placement.notations import shard_dialect
from shardwright.placement.notes import Notes
from shardwright.placement.sharding import RunTime, Sharding
from shardwright.report.tables import columns, printable

_LONGEST_PATH = 6


def computation_text(found: Computation) -> str:
    mode = "SPMD" if found.spmd else "MPMD, by falling back" if found.fell_back else "MPMD"
    rows = [(end.name, _type(end), end.text, _why(end)) for end in found.inputs + found.outputs]
    head = printable(f"{found.function} at {found.location}: {mode}")
    return "\n".join([head, *(columns(rows, "<<<<") or ["  no inputs or outputs"])])


def _type(end: End) -> str:
    return str(end.type) if end.type.is_tensor else end.type.mlir()


def _why(end: End) -> str:
    passed = [f"{op.name} ({op.location.line})" for op in end.decision.path[:-1]]
    if len(passed) > _LONGEST_PATH:
        passed[2:-2] = [f"{len(passed) - 4} more"]
    return f"from {end.decision.reason}" + f", through {', '.join(passed)}" * bool(passed)


def computation_json(found: Computation) -> dict[str, Any]:
    def reasons(ends: Sequence[End]) -> list[dict[str, Any]]:
        return [
            {
                "name": end.name,
                "reason": end.decision.reason,
                "path": [*map(title, end.decision.path)],
            }
            for end in ends
        ]

    return {
        "function": found.function,
        "location": str(found.location),
        "spmd": found.spmd,
        "inputs": [end.text for end in found.inputs],
        "outputs": [end.text for end in found.outputs],
        "input_reasons": reasons(found.inputs),
        "output_reasons": reasons(found.outputs),
        "warnings": found.warnings,
    }


def end_json(
    end: Argument | Result, sharding: Sharding, notes: Notes, piece: TensorType
) -> dict[str, Any]:
    """A size that is known only at run time is null."""

    def sizes(numbers: Sequence[int | RunTime]) -> list[int | None]:
        return [n if isinstance(n, int) and n != DYNAMIC else None for n in numbers]

    found = {"name": end.name, "shape": sizes(end.type.shape), "local_shape": sizes(piece.shape)}
    if not notes.grids:
        spec = Sharding(sharding.dims).spec()
        return found | {"spec": spec, "sharding": str(sharding)}
    grid = notes.grid_of(sharding) or next(iter(notes.grids.values()))
    written = shard_dialect.write(sharding, grid, end.type)
    cuts = {"halo_sizes": sizes(written.halo_sizes), "sharded_dims_offsets": sizes(written.offsets)}
    return found | {"grid": written.grid, "split_axes": written.split_axes, **cuts}
