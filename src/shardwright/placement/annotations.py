"""Shardings as programs carry them: Shardy's attributes, and XLA's HloSharding text."""

import math
import re

import numpy as np
from numpy.typing import NDArray

from shardwright.errors import InputError
from shardwright.hardware.family import prime_factors
from shardwright.ir.types import TensorType
from shardwright.placement.mesh import Axes, Axis, Mesh
from shardwright.placement.sharding import Demand, Sharding, misfit, spec_entries

_SDY_MESH = re.compile(r"mesh<\[(.*?)\](, device_ids=\[.*?\])?>")
_TILES = re.compile(r"devices=\[([\d,]+)\](?:<=\[([\d,]+)\](?:T\(([\d,]+)\))?|([\d,]+))")


def mesh_of(annotation: str) -> Mesh | None:
    """The mesh that a Shardy attribute is written for."""
    found = _SDY_MESH.search(annotation)
    return Mesh.parse(found[1]) if found and found[1] else None


def sdy_shardings(attribute: str) -> list[str]:
    """The shardings of a `#sdy.sharding_per_value`."""
    return re.findall(r"<mesh<.*?>, .*?>", attribute)


def read_annotation(text: str, whole: TensorType, mesh: Mesh) -> Demand:
    if "mesh<" in text:
        return _read_sdy(text, whole, mesh)
    open_dims = re.search(r"unspecified_dims=\[(.*?)\]", text)
    if "unknown" in text:
        return Demand(Sharding.replicated(whole.rank), frozenset(range(whole.rank)))
    if text.startswith("{replicated") or (text.startswith("{maximal") and mesh.device_count == 1):
        sharding = Sharding.replicated(whole.rank)
    elif (tiles := _TILES.search(text)) and "manual" not in text:
        sharding = _read_tiles(tiles, whole, mesh)
    else:
        raise InputError(f"the sharding {text} is neither replicated nor a split over the mesh")
    return Demand(
        sharding, frozenset(map(int, re.findall(r"\d+", open_dims[1] if open_dims else "")))
    )


def _read_sdy(text: str, whole: TensorType, mesh: Mesh) -> Demand:
    own, body = mesh_of(text), re.sub(r"\}p\d+", "}", _SDY_MESH.sub("", text))
    dims = re.search(r"\[.*\]", body)
    entries = spec_entries(dims[0]) if dims else []
    if any(name != "?" for entry in entries for name in entry):
        assert own is not None
        if own.device_count != mesh.device_count:
            raise InputError(f"it is written for the mesh {own}, but the plan's mesh is {mesh}")
        if not set(own.axes) <= set(mesh.axes):
            return _translate(Demand.of(entries, whole, own), own, whole, mesh)
    barred = re.search(r"replicated=\{(.*?)\}", body)
    axes = tuple(mesh.axis(entry[0]) for entry in spec_entries(barred[1])) if barred else ()
    return Demand.of(entries, whole, mesh)._replace(barred=axes)


def _translate(demand: Demand, own: Mesh, whole: TensorType, mesh: Mesh) -> Demand:
    """The same pieces on the same devices, in the axes of another mesh."""
    places = [own.positions(axes) for axes in demand.sharding.dims]
    return demand._replace(sharding=_from_positions(places, whole, mesh))


def _read_tiles(found: re.Match[str], whole: TensorType, mesh: Mesh) -> Sharding:
    tiles, iota, order, listed = (
        [int(n) for n in (group or "").split(",") if n] for group in found.groups()
    )
    counts = {math.prod(tiles), len(listed) or math.prod(iota), mesh.device_count}
    if len(counts) > 1 or sorted(order) not in ([], list(range(len(iota)))):
        raise InputError(f"{found[0]} does not cover the {mesh.device_count} devices of {mesh}")
    devices = listed or np.arange(mesh.device_count).reshape(iota).transpose(order or None).ravel()
    places = np.unravel_index(np.argsort(devices), tiles)
    return _from_positions(list(places[: whole.rank]), whole, mesh)


def _from_positions(places: list[NDArray[np.int64]], whole: TensorType, mesh: Mesh) -> Sharding:
    """The axes that give each device the piece that `places` lists for it, dim by dim."""
    atoms = [atom for axis in mesh.axes for atom in prime_pieces(axis)]
    dims = []
    for place in places:
        steps = sorted(((int(place[mesh.stride(atom)]), atom) for atom in atoms), reverse=True)
        dims.append([atom for step, atom in steps if step])
        if (mesh.positions(dims[-1]) != place).any():
            raise InputError(f"its order of devices cannot be written in the axes of {mesh}")
    sharding = Sharding.of(dims)
    if problem := misfit(sharding, whole):
        raise InputError(problem)
    return sharding


def prime_pieces(axis: Axis) -> Axes:
    pieces = []
    for prime in prime_factors(axis.size):
        piece, axis = axis.cut(prime)
        pieces.append(piece)
    return tuple(pieces)


def write_sdy(dims: tuple[Axes, ...], mesh_symbol: str) -> str:
    """As in `<@mesh, [{"x", "y":(1)2}, {}]>`."""
    texts = (
        ", ".join(f'"{a.name}"' + ("" if a.is_whole else f":({a.before}){a.size}") for a in axes)
        for axes in dims
    )
    return f"<@{mesh_symbol}, [{', '.join(f'{{{text}}}' for text in texts)}]>"
