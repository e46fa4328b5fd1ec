"""What one hop of a reshard moves and costs."""

from collections.abc import Iterable
from functools import lru_cache

from shardwright.hardware.costs import Collective, Price, collective_price, memory_seconds_per_byte
from shardwright.hardware.model import Hardware
from shardwright.placement.mesh import Axes, Mesh
from shardwright.placement.record import Hop, LocalStep
from shardwright.placement.sharding import Sharding


@lru_cache(maxsize=2**14)
def hop_price(hardware: Hardware, mesh: Mesh, kind: Collective | LocalStep, axes: Axes) -> Price:
    if isinstance(kind, LocalStep):
        return Price(0.0, memory_seconds_per_byte(hardware.device))
    return collective_price(hardware, kind, mesh.group(axes))


def is_priced_by_result(kind: Collective | LocalStep) -> bool:
    """A reduce-scatter is priced by its operand, and every other hop by its result."""
    return kind is not Collective.REDUCE_SCATTER


def hop_bytes(hop: Hop, source: Sharding, size_bytes: int) -> float:
    return size_bytes / (hop.result if is_priced_by_result(hop.kind) else source).ways


def hop_seconds(
    hardware: Hardware, mesh: Mesh, hop: Hop, source: Sharding, size_bytes: int
) -> float:
    return hop_price(hardware, mesh, hop.kind, hop.axes).seconds(hop_bytes(hop, source, size_bytes))


def route_seconds(
    hardware: Hardware, mesh: Mesh, hops: Iterable[Hop], source: Sharding, size_bytes: int
) -> float:
    total = 0.0
    for hop in hops:
        total += hop_seconds(hardware, mesh, hop, source, size_bytes)
        source = hop.result
    return total
