"""Makes a plan into a jitted function with the model's own signature."""

import contextlib
import inspect
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from shardwright.backends.islands import write_planned
from shardwright.backends.jax_runtime import module_function, named_sharding
from shardwright.backends.stablehlo import write_spmd
from shardwright.errors import InputError
from shardwright.frontends.jax_function import Tree
from shardwright.ir.types import TensorType
from shardwright.pipeline.models import Model
from shardwright.pipeline.pins import trees
from shardwright.pipeline.planning import Job
from shardwright.placement.record import MeshPlacement
from shardwright.spmd.partitioner import device_program

_DTYPES = {
    "i1": "bool",
    "bf16": "bfloat16",
    "complex<f32>": "complex64",
    "complex<f64>": "complex128",
}
_PREFIXES = (("ui", "uint"), ("i", "int"), ("f", "float"))


def array_of(whole: TensorType) -> jax.ShapeDtypeStruct:
    name = _DTYPES.get(whole.dtype)
    for short, long in _PREFIXES:
        if name is None and whole.dtype.startswith(short):
            name = long + whole.dtype.removeprefix(short).lower().replace("e", "_e", 1)
    if name is None:
        raise InputError(f"JAX cannot pass a value of type {whole.dtype} to a program")
    return jax.ShapeDtypeStruct(whole.shape, jnp.dtype(name))


def arrays_of(model: Model) -> tuple[Sequence[Any], Sequence[Any]]:
    """The shapes and dtypes of the arguments and of the results, as JAX sees them."""
    if model.function:
        return model.function.arguments, model.function.results
    program = model.program
    return [array_of(a.type) for a in program.arguments], [
        array_of(r.type) for r in program.results
    ]


def boundary_shardings(model: Model, placement: MeshPlacement, devices: Any) -> list[list[Any]]:
    """Flat, for the arguments and for the results."""
    return [
        [
            named_sharding(s, placement.mesh, devices, len(array.shape))
            for s, array in zip(shardings, arrays)
        ]
        for shardings, arrays in zip((placement.arguments, placement.results), arrays_of(model))
    ]


def flat_function(model: Model, text: str) -> Any:
    arguments, results = arrays_of(model)
    names = [argument.name for argument in model.program.arguments]
    callbacks = model.function.callbacks if model.function else ()
    return module_function(text, list(zip(names, arguments)), results, callbacks)


def _planned_function(job: Job, placement: MeshPlacement, spmd: bool) -> Any:
    device = device_program(job.schedule, placement)
    text = write_spmd(device) if spmd else write_planned(device, job.schedule, standalone=False)
    return flat_function(job.model, text)


def flat_jit(job: Job, placement: MeshPlacement, devices: Any, spmd: bool = False) -> Any:
    call = _planned_function(job, placement, spmd)
    given, taken = boundary_shardings(job.model, placement, devices)
    donated = [i for i, argument in enumerate(job.model.program.arguments) if argument.donated]

    def planned(*arrays: Any) -> list[Any]:
        return list(call(*arrays))

    return jax.jit(planned, in_shardings=given, out_shardings=taken, donate_argnums=donated)


def jitted(job: Job, placement: MeshPlacement, devices: Any, spmd: bool) -> Any:
    model, (inputs, outputs) = job.model, trees(job.model)
    if inputs.fixed or outputs.fixed:
        return _FilteredJit(flat_jit(job, placement, devices, spmd), inputs, outputs)
    call = _planned_function(job, placement, spmd)
    given, taken = boundary_shardings(model, placement, devices)

    def planned(*args: Any) -> Any:
        return outputs.join(call(*inputs.arrays(args)))

    donated = tuple(i for i, argument in enumerate(model.program.arguments) if argument.donated)
    if model.function:
        donated = model.function.donate_argnums
        planned.__name__ = planned.__qualname__ = model.function.name
        with contextlib.suppress(TypeError, ValueError):
            vars(planned)["__signature__"] = inspect.signature(model.function.step)
    return jax.jit(
        planned,
        in_shardings=inputs.join(given),
        out_shardings=outputs.join(taken),
        donate_argnums=donated,
    )


class _FilteredJit:
    """For pytrees with leaves that `jax.jit` refuses, such as an Equinox module's functions."""

    def __init__(self, flat: Any, inputs: Tree, outputs: Tree) -> None:
        self._flat, self._inputs, self._outputs = flat, inputs, outputs

    def __call__(self, *args: Any) -> Any:
        return self._outputs.join(self._flat(*self._inputs.arrays(args)))

    def lower(self, *args: Any) -> Any:
        return self._flat.lower(*self._inputs.arrays(args))
