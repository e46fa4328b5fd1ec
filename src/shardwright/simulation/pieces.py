"""What each device holds of a whole array, by the plain meaning of a sharding."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from shardwright.placement.mesh import Mesh
from shardwright.placement.sharding import Sharding, static
from shardwright.simulation.elements import FOLDS, Array, undefined


def _cells(
    sharding: Sharding, shape: Sequence[int], mesh: Mesh, device: int, padded: bool
) -> list[Array]:
    """For each dim, the index that each cell of the device's buffer stands for, or -1 for none."""
    found = []
    for d, (axes, size) in enumerate(zip(sharding.dims, shape)):
        place, bounds = mesh.positions(axes)[device], sharding.bounds(d, size)
        low, high = static(sharding.extent(d).halo) or (0, 0)
        cells = np.arange(bounds[place] - low, bounds[place + 1] + high)
        cells[(cells < 0) | (cells >= size)] = -1
        spare = (sharding.room(d, size) - len(cells)) * padded
        found.append(np.append(cells, np.full(spare, -1)))
    return found


def cut(whole: Array, sharding: Sharding, mesh: Mesh, padded: bool) -> list[Array]:
    """Cells that stand for nothing are undefined. The terms of a partial sum are unequal."""
    pieces = []
    spoilt = undefined(tuple(size + 1 for size in whole.shape), whole.dtype)
    spoilt[tuple(map(slice, whole.shape))] = whole
    terms = mesh.positions(sharding.partial)
    for device in range(mesh.device_count):
        piece = np.asarray(spoilt[np.ix_(*_cells(sharding, whole.shape, mesh, device, padded))])
        if sharding.partial:
            piece = np.asarray(
                piece + terms.max() if terms[device] == 0 else -np.ones_like(piece), whole.dtype
            )
        holds = sharding.device in (None, device)
        pieces.append(piece if holds else undefined(piece.shape, piece.dtype))
    return pieces


def compared(
    pieces: Sequence[Array], whole: Array, sharding: Sharding, mesh: Mesh, padded: bool
) -> tuple[Array, Array]:
    """All the cells that should hold a value: as they should be, and as they are."""
    expected, actual = [], []
    for device in range(mesh.device_count) if sharding.device is None else [sharding.device]:
        if mesh.positions(sharding.partial)[device]:
            continue
        piece = np.asarray(
            reduce(
                FOLDS[sharding.combiner], (pieces[device + d] for d in mesh.group(sharding.partial))
            )
        )
        cells = _cells(sharding, whole.shape, mesh, device, padded)
        expected.append(np.ravel(whole[np.ix_(*(each[each >= 0] for each in cells))]))
        fits = piece.shape == tuple(map(len, cells))
        got = (
            piece[np.ix_(*(each >= 0 for each in cells))]
            if fits
            else undefined(expected[-1].shape, whole.dtype)
        )
        actual.append(np.ravel(got))
    return np.concatenate(expected), np.concatenate(actual)
