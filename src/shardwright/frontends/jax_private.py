"""The one module that uses names which JAX does not promise to keep."""

from collections.abc import Sequence
from typing import Any

from jax.interpreters import mlir


def lower(traced: Any, platform: str) -> Any:
    """With captured arrays as constants, where newer releases would add arguments for them."""
    parameters = mlir.LoweringParameters(hoist_constants_as_args=False)
    return traced.lower(lowering_platforms=(platform,), _private_parameters=parameters)


def static_positions(step: Any) -> tuple[int, ...]:
    """The arguments that a jitted function takes as static."""
    return tuple(getattr(getattr(step, "_jit_info", None), "static_argnums", ()))


def donated_positions(step: Any) -> tuple[int, ...]:
    """The arguments that a jitted function donates, whether by number or by name."""
    return tuple(getattr(getattr(step, "_jit_info", None), "donate_argnums", ()))


def host_callbacks(lowered: Any) -> Sequence[Any]:
    """The Python callbacks that a lowered module refers to by position."""
    return tuple(lowered._lowering.compile_args.get("host_callbacks", ()))
