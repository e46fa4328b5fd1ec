"""What fills a device's memory at a plan's peak."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from shardwright.ir.program import CONTROL_FLOW
from shardwright.ir.roles import Role, Roles
from shardwright.ir.schedule import TOP
from shardwright.mesh.model import Holding, MeshModel
from shardwright.solver.problem import Ints

_LARGEST = 6


@dataclass(frozen=True)
class Peak:
    bytes_by_kind: dict[str, int]
    largest: tuple[tuple[str, int], ...]


def peak_of(model: MeshModel, roles: Roles, chosen: Ints) -> Peak:
    labels, schedule = chosen.tolist(), model.schedule
    held = [(h, size) for h in model.holdings if h.slots and (size := model.held_bytes(h, labels))]
    change = np.zeros(schedule.slots + 1)
    for holding, size in held:
        change[holding.slots.start] += size
        change[holding.slots.stop] -= size
    moment = int(change.cumsum().argmax())
    alive = sorted(((h, n) for h, n in held if moment in h.slots), key=lambda pair: -pair[1])
    returned = dict(zip(schedule.ops[-1].operands, schedule.program.results))
    kinds: Counter[str] = Counter()
    for holding, size in alive:
        result = returned.get(holding.value)
        if holding.source:
            kinds["resharded copies"] += size
        elif schedule.producer[holding.value] == TOP:
            kinds[roles.of_argument[holding.value]] += size
        elif result is None:
            kinds["activations and gradients"] += size
        elif result.replaces is not None and schedule.program.arguments[result.replaces].donated:
            kinds[roles.of_argument[result.replaces]] += size
        else:
            kinds["results"] += size
    order = [*map(str, Role), "activations and gradients", "resharded copies", "results"]
    return Peak(
        {kind: kinds[kind] for kind in order if kinds[kind]},
        tuple((_describe(model, holding), size) for holding, size in alive[:_LARGEST]),
    )


def _describe(model: MeshModel, holding: Holding) -> str:
    schedule, value = model.schedule, holding.value
    index, whole = schedule.producer[value], schedule.program.types[value]
    copy = "a copy of " if holding.source else ""
    if index == TOP:
        return f"{copy}{schedule.program.arguments[value].name} {whole}"
    op = schedule.ops[index]
    verb = "carried by" if op.name in CONTROL_FLOW else "from"
    return f"{copy}{whole} {verb} {op.signature.title} at {op.location}"
