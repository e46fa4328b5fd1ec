"""A plan's collectives, each with its price and the line that it serves."""

from collections.abc import Iterator
from dataclasses import dataclass

from shardwright.checker.dataflow import Dataflow
from shardwright.hardware.costs import Collective
from shardwright.hardware.model import Hardware
from shardwright.ir.schedule import TOP
from shardwright.ir.types import TensorType
from shardwright.placement.hop_cost import hop_bytes, hop_seconds
from shardwright.placement.mesh import Axes


@dataclass(frozen=True, slots=True)
class PricedCollective:
    """`count`, `size_bytes` and `seconds` are totals for one step on one device."""

    kind: Collective
    axes: Axes
    tensor: TensorType
    line: str
    count: float
    size_bytes: float
    seconds: float


def priced_collectives(flow: Dataflow, hardware: Hardware) -> list[PricedCollective]:
    """Costliest first, with those of one kind, tensor and line taken together."""
    totals: dict[tuple[Collective, Axes, TensorType, str], list[float]] = {}
    for key, figures in _each(flow, hardware):
        totals[key] = [a + b for a, b in zip(totals.get(key, (0, 0, 0)), figures)]
    found = (PricedCollective(*key, *figures) for key, figures in totals.items())
    return sorted(found, key=lambda collective: -collective.seconds)


def _each(
    flow: Dataflow, hardware: Hardware
) -> Iterator[tuple[tuple[Collective, Axes, TensorType, str], tuple[float, ...]]]:
    schedule, mesh = flow.schedule, flow.placement.mesh
    for reshard in flow.placement.reshards:
        whole, now = schedule.program.types[reshard.value], flow.source_of(reshard)
        runs = schedule.runs[reshard.site(schedule)]
        # Partial sums are the producer's doing. Any other reshard serves its first reader.
        maker = schedule.producer[reshard.value]
        readers = [index for index, _ in reshard.readers] + [
            schedule.uses[schedule.origin.get(reshard.value, reshard.value)][0][0]
        ]
        blamed = [maker, *readers] if now.partial else [*readers, maker]
        places = [schedule.ops[schedule.root[index]].location for index in blamed if index != TOP]
        line = str(next((place for place in places if place.file), places[0]))
        for hop in reshard.hops:
            if isinstance(hop.kind, Collective):
                size, seconds = (
                    hop_bytes(hop, now, whole.size_bytes),
                    hop_seconds(hardware, mesh, hop, now, whole.size_bytes),
                )
                yield (hop.kind, hop.axes, whole, line), (runs, runs * size, runs * seconds)
            now = hop.result
