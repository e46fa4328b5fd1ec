"""Has jaxlib verify a module that we wrote in generic form, and print it as people read it."""

from jax.extend.mlir import ir
from jax.interpreters import mlir


def pretty(generic: str, locations: bool) -> str:
    with mlir.make_ir_context() as context, ir.Location.unknown():
        context.allow_unregistered_dialects = True
        return str(ir.Module.parse(generic).operation.get_asm(enable_debug_info=locations))
