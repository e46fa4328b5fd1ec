"""The devices that JAX would use here, and the platform to lower for to reach them."""

from typing import Any

import jax


def local_devices() -> list[Any]:
    """Those of the default device's backend, if one is set, on all hosts."""
    default = jax.config.values["jax_default_device"]
    return list(jax.devices(getattr(default, "platform", default)))


def platform_of(device: Any) -> str:
    if device.platform != "gpu":
        return str(device.platform)
    return "rocm" if "rocm" in device.client.platform_version else "cuda"


def local_platform() -> str:
    return platform_of(local_devices()[0])
