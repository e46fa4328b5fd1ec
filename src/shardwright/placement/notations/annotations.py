"""An annotation of a StableHLO program, in whichever notation it is written.

A reader keeps it as text: sdy with the mesh written in, or an HloSharding that may be followed by
`unspecified_dims=[..]`.
"""

import re
from collections.abc import Iterable
from dataclasses import replace

from shardwright.ir.types import TensorType
from shardwright.placement.mesh import Mesh
from shardwright.placement.notations import hlo_text, sdy
from shardwright.placement.notations.tiling import Kind, Tiling
from shardwright.placement.sharding import Demand

UNCONSTRAINED = "{unknown}"


def with_open_dims(text: str, open_dims: Iterable[int]) -> str:
    listed = ",".join(map(str, sorted(open_dims)))
    return f"{text} unspecified_dims=[{listed}]" if listed else text


def says_nothing(text: str) -> bool:
    """Whether it has dims, and leaves each of them wholly open."""
    return text.startswith(UNCONSTRAINED) or bool(re.search(r">, \[\{\?\}(, \{\?\})*\]>", text))


def tiling_of(text: str, whole: TensorType) -> Tiling:
    if sdy.is_sdy(text):
        return sdy.read_tiling(text, whole)
    tiles, _, open_dims = text.partition(" unspecified_dims=")
    listed = frozenset(map(int, re.findall(r"\d+", open_dims)))
    return replace(hlo_text.parse(tiles), open_dims=listed)


def read_annotation(text: str, whole: TensorType, mesh: Mesh, by_name: bool = True) -> Demand:
    if sdy.is_sdy(text):
        return sdy.read(text, whole, mesh, by_name)
    tiling = tiling_of(text, whole)
    if tiling.kind is Kind.UNKNOWN:
        return Demand.anything(whole.rank)
    return Demand(tiling.sharding(whole.rank, mesh), tiling.open_dims)
