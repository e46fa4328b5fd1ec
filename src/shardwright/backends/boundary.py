"""Writes the shardings of arguments and results into a module's own text."""

from collections.abc import Sequence

from shardwright.ir.program import Program
from shardwright.placement.boundary import CLUSTER, SPMD, Computation, End
from shardwright.placement.notations import sdy
from shardwright.syntax.editing import set_on_function, set_on_op
from shardwright.syntax.tokens import Tokens, quoted


def with_cluster_boundaries(text: str, source: str, computations: Sequence[Computation]) -> str:
    """As TensorFlow writes them. Of two clusters with one function, the last marks it."""
    tokens = Tokens(text, source)
    for number, each in enumerate(computations):
        attributes = {
            "input_sharding_configuration": _listed(each.inputs),
            "output_sharding_configuration": _listed(each.outputs),
        }
        set_on_op(tokens, CLUSTER, number, attributes | ({SPMD: "false"} if each.fell_back else {}))
    for name, each in {each.function: each for each in computations}.items():
        inputs, outputs = (
            [{"mhlo.sharding": quoted(end.decision.sharding)} for end in ends]
            for ends in (each.inputs, each.outputs)
        )
        set_on_function(tokens, name, inputs, outputs)
    return tokens.edited()


def _listed(ends: Sequence[End]) -> str:
    return f"[{', '.join(quoted(end.decision.sharding) for end in ends)}]"


def with_program_boundary(text: str, program: Program, found: Computation) -> str:
    """What nothing decided is left out, and so stays free for propagation or a plan."""

    def marks(end: End) -> dict[str, str]:
        annotation = end.decision.sharding.decode()
        if not end.decision.path:
            return {}
        if not sdy.is_sdy(annotation):
            return {"mhlo.sharding": quoted(end.text)}
        for name, mesh in program.mesh_symbols.items():
            annotation = annotation.replace(mesh.removeprefix("#sdy."), f"@{name}")
        return {"sdy.sharding": f"#sdy.sharding{annotation}"}

    tokens = Tokens(text, program.source)
    set_on_function(tokens, program.name, [*map(marks, found.inputs)], [*map(marks, found.outputs)])
    return tokens.edited()
