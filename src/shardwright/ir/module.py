"""A module of functions that may call each other, in dialects that are not planned."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from shardwright.ir.program import Block, Op
from shardwright.ir.types import Location, TensorType, ValueId

CALL = "func.call"


@dataclass(eq=False)
class Function:
    """Attributes keep their MLIR text."""

    name: str
    body: Block
    location: Location = field(default_factory=Location)
    attributes: Mapping[str, str] = field(default_factory=dict)
    on_arguments: tuple[Mapping[str, str], ...] = ()
    on_results: tuple[Mapping[str, str], ...] = ()


@dataclass(eq=False)
class Module:
    source: str
    functions: dict[str, Function]  # those with a body
    types: list[TensorType]  # by value, for all functions
    others: list[tuple[Op, str]] = field(default_factory=list)  # at the top level, with their text
    header: str = ""  # the module's own name and attributes
    resources: str = ""  # the data that `dense_resource` constants refer to

    def walk(self) -> Iterator[Op]:
        return (op for function in self.functions.values() for op in function.body.walk())

    def producers(self) -> dict[ValueId, Op]:
        return {value: op for op in self.walk() for value in op.results}


def symbol(reference: str) -> str:
    """The name in `@name` or `@"name"`."""
    return reference.removeprefix("@").strip('"')
