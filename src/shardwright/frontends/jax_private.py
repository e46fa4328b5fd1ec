"""The one module that uses names which JAX does not promise to keep."""

from collections.abc import Sequence
from typing import Any

import jax
from jax.interpreters import mlir


def lower(traced: Any, platform: str) -> Any:
    """With captured arrays as constants, where newer releases would add arguments for them."""
    parameters = mlir.LoweringParameters(hoist_constants_as_args=False)
    return traced.lower(lowering_platforms=(platform,), _private_parameters=parameters)


def host_callbacks(lowered: Any) -> Sequence[Any]:
    """The Python callbacks that a lowered module refers to by position."""
    return tuple(lowered._lowering.compile_args.get("host_callbacks", ()))


def local_platform() -> str:
    """The default backend's name, as lowering spells it."""
    if jax.default_backend() != "gpu":
        return jax.default_backend()
    return "rocm" if "rocm" in jax.devices()[0].client.platform_version else "cuda"
