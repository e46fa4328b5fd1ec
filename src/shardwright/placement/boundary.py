"""The sharding of each argument and result of a computation, with the reason for it."""

from dataclasses import dataclass, field
from typing import NamedTuple

from shardwright.ir.program import CONSTRAINT, Op
from shardwright.ir.types import Location, TensorType

CLUSTER = "tf_device.cluster_func"
SPMD = "use_spmd_for_xla_partitioning"


class Decision(NamedTuple):
    sharding: bytes  # as the annotation spells it
    reason: str
    path: tuple[Op, ...] = ()  # from the argument or result, or its alias, to the annotation


class End(NamedTuple):
    """An argument or a result."""

    name: str
    type: TensorType
    decision: Decision
    text: str  # its sharding as HloSharding text


@dataclass
class Computation:
    function: str
    location: Location
    inputs: list[End]
    outputs: list[End]
    spmd: bool = True
    fell_back: bool = False
    warnings: list[str] = field(default_factory=list)


def title(op: Op) -> str:
    """Such as `tf.Cast at f.mlir:7`."""
    return f"{'a constraint' if op.name == CONSTRAINT else op.name} at {op.location}"
