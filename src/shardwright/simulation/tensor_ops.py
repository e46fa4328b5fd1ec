"""The ops of tensor, tosa and linalg on one device, in NumPy."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import scipy.special

from shardwright.errors import InputError
from shardwright.ir.loops import Loops, loops_of
from shardwright.ir.program import Signature
from shardwright.ir.rules.tensor_ops import CONSTANTS
from shardwright.ir.rules.tensor_ops import FOLDS as TOSA_FOLDS
from shardwright.ir.types import DYNAMIC, TensorType
from shardwright.simulation.elements import (
    FOLDS,
    POINTWISE,
    Array,
    dtype_of,
    extreme,
    literal,
    pointwise,
    undefined,
)

# Runs an op's region on these arguments, with these loop counters for `linalg.index`.
Region = Callable[[Sequence[Array], dict[int, Array]], list[Array]]


def filled_in(numbers: Sequence[int], values: Iterator[Array]) -> tuple[int, ...]:
    return tuple(int(next(values)) if number == DYNAMIC else number for number in numbers)


def evaluate(op: Signature, operands: Sequence[Array], region: Region) -> list[Array]:
    if op.name.startswith("linalg.") and (loops := loops_of(op)):
        return _structured(op, loops, operands, region)
    if key := CONSTANTS.get(op.name):
        return [literal(op.attributes[key], op.results[0])]
    if function := pointwise(op):
        return [np.asarray(function(*operands))]
    if op.name not in _OPS:
        raise InputError(f"{op.name} cannot be simulated")
    return [np.asarray(_OPS[op.name](op, region, *operands))]


def _structured(
    op: Signature, loops: Loops, operands: Sequence[Array], region: Region
) -> list[Array]:
    """All the parallel loops run at once, and the folded ones in turn."""
    sizes = loops.sizes([operand.shape for operand in operands])
    kept = list(
        dict.fromkeys(
            loop for each in loops.indices[loops.inputs :] for i in each for loop, _ in i.weights
        )
    )
    folded = [loop for loop in sizes if loop not in kept]
    if not all(index.is_linear for each in loops.indices for index in each):
        raise InputError(f"the indexing maps of {op.name} cannot be simulated")
    for each, operand in zip(loops.indices, operands):
        if any(
            index.loop is not None and sizes[index.loop] != n
            for index, n in zip(each, operand.shape)
        ):
            raise InputError(
                f"the operands of {op.name} differ in size: {[o.shape for o in operands]}"
            )
    values = [*operands[: loops.inputs], *map(np.array, operands[loops.inputs :])]
    counters = dict(zip(kept, np.indices([sizes[loop] for loop in kept])))
    for point in itertools.product(*(range(sizes[loop]) for loop in folded)):
        counters |= dict(zip(folded, map(np.asarray, point)))
        places = [
            tuple(
                sum(counters[loop] * w for loop, w in index.weights) + index.constant
                for index in each
            )
            for each in loops.indices
        ]
        elements = [np.asarray(value[place]) for value, place in zip(values, places)]
        for i, result in enumerate(_body(op, loops, elements, counters, region), loops.inputs):
            values[i][places[i]] = result
    return values[loops.inputs :]


def _body(
    op: Signature, loops: Loops, elements: list[Array], counters: dict[int, Array], region: Region
) -> list[Any]:
    name = op.name.removeprefix("linalg.")
    if name in ("generic", "map", "reduce"):
        return region(elements, counters)
    *inputs, total = (element.astype(elements[-1].dtype) for element in elements)
    if name == "elementwise":
        name = re.sub(r".*<(\w+)>", r"\1", op.attributes["kind"])
    if name in POINTWISE:
        return [POINTWISE[name](*inputs)]
    if name in ("broadcast", "transpose"):
        return inputs
    term = inputs[0] if name.startswith("pooling") else inputs[0] * inputs[1]
    return [FOLDS[loops.combiner or "add"](total, term)]


def _box(op: Signature, values: Sequence[Array], within: Array) -> tuple[slice, ...]:
    given = iter(values)
    lists = [filled_in(op.ints(f"static_{key}"), given) for key in ("offsets", "sizes", "strides")]
    for start, size, step, limit in zip(*lists, within.shape):
        if min(start, size) < 0 or (size and start + (size - 1) * step >= limit):
            raise InputError(f"{op.name} reaches outside a tensor of shape {within.shape}: {lists}")
    return tuple(slice(start, start + size * step, step) for start, size, step in zip(*lists))


def _extract(op: Signature, _: Region, source: Array, *values: Array) -> Array:
    part = source[_box(op, values, source)]
    return (
        part
        if part.ndim == op.results[0].rank
        else part.reshape([max(n, -1) for n in op.results[0].shape])
    )


def _insert(op: Signature, _: Region, part: Array, target: Array, *values: Array) -> Array:
    result, box = np.array(target), _box(op, values, target)
    if part.ndim == result.ndim and part.shape != result[box].shape:
        raise InputError(f"{op.name} puts {part.shape} in the place of {result[box].shape}")
    result[box] = part.reshape(result[box].shape)
    return result


def _pad(op: Signature, region: Region, source: Array, *values: Array) -> Array:
    given = iter(values)
    low, high = (filled_in(op.ints(key), given) for key in ("static_low", "static_high"))
    shape = tuple(map(sum, zip(low, source.shape, high)))
    result = np.array(np.broadcast_to(region(list(np.indices(shape)), {})[0], shape))
    result[tuple(slice(start, start + size) for start, size in zip(low, source.shape))] = source
    return result


def _reduce(op: Signature, _: Region, source: Array) -> Any:
    combiner = TOSA_FOLDS[op.name.removeprefix("tosa.reduce_")]
    start = (
        {"initial": extreme(combiner, source.dtype)} if combiner in ("maximum", "minimum") else {}
    )
    return FOLDS[combiner].reduce(source, op.number("axis"), keepdims=True, **start)


def _windows(
    op: Signature, image: Array, taps: Sequence[int], filler: Any
) -> Iterator[tuple[int, int, Array]]:
    """For each tap, the cells of an NHWC image that it meets."""
    top, bottom, left, right = op.ints("pad")
    padded = np.pad(image, ((0, 0), (top, bottom), (left, right), (0, 0)), constant_values=filler)
    spreads, strides = op.ints("dilation") or (1, 1), op.ints("stride")
    room = [max(n - (k - 1) * d, 0) for n, k, d in zip(padded.shape[1:3], taps, spreads)]
    for tap in np.ndindex(*taps):
        rows, columns = (
            slice(t * d, t * d + n, s) for t, d, n, s in zip(tap, spreads, room, strides)
        )
        yield tap[0], tap[1], padded[:, rows, columns]


def _convolve(
    op: Signature, _: Region, image: Array, kernel: Array, bias: Array, *zeros: Array
) -> Any:
    taps = _windows(op, image - zeros[0], kernel.shape[1:3], 0)
    return sum(cells @ (kernel[:, i, j] - zeros[1]).T for i, j, cells in taps) + bias


def _pool(op: Signature, _: Region, image: Array, *zeros: Array) -> Any:
    def cells(source: Array, filler: Any) -> list[Array]:
        return [met for _, _, met in _windows(op, source, op.ints("kernel"), filler)]

    if op.name == "tosa.max_pool2d":
        return np.max(cells(image, extreme("maximum", image.dtype)), axis=0)
    return np.sum(cells(image, 0), axis=0) / np.sum(cells(np.ones_like(image), 0), axis=0)


def _shape_of(op: Signature, values: Sequence[Array]) -> tuple[int, ...]:
    return filled_in(op.results[0].shape, iter(values))


def _collapse(op: Signature, _: Region, source: Array) -> Array:
    groups = [
        [*map(int, re.findall(r"\d+", text))]
        for text in re.findall(r"\[([\d, ]+)\]", op.attributes["reassociation"])
    ]
    return source.reshape([int(np.prod([source.shape[d] for d in group])) for group in groups])


def _const_shape(op: Signature, _: Region) -> Array:
    count = int(re.sub(r"\D", "", op.results[0].dtype))
    return literal(op.attributes["values"], TensorType((count,), "index"))


_OPS: dict[str, Callable[..., Any]] = {
    "linalg.softmax": lambda op, _, x, out: (
        scipy.special.softmax(x, op.number("dimension")) if x.size else x
    ),
    "tensor.cast": lambda op, _, x: x,
    "tensor.collapse_shape": _collapse,
    "tensor.concat": lambda op, _, *parts: np.concatenate(parts, op.number("dim")),
    "tensor.dim": lambda op, _, x, d: x.shape[d],
    "tensor.empty": lambda op, _, *sizes: undefined(_shape_of(op, sizes), dtype_of(op.results[0])),
    "tensor.expand_shape": lambda op, _, x, *sizes: x.reshape(
        filled_in(op.ints("static_output_shape"), iter(sizes))
    ),
    "tensor.extract": lambda op, _, x, *place: x[place],
    "tensor.extract_slice": _extract,
    "tensor.from_elements": lambda op, _, *elements: np.reshape(elements, op.results[0].shape),
    "tensor.insert_slice": _insert,
    "tensor.pad": _pad,
    "tensor.rank": lambda op, _, x: x.ndim,
    "tensor.splat": lambda op, _, x, *sizes: np.full(_shape_of(op, sizes), x),
    "tosa.argmax": lambda op, _, x: x.argmax(op.number("axis")),
    "tosa.avg_pool2d": _pool,
    "tosa.concat": lambda op, _, *parts: np.concatenate(parts, op.number("axis")),
    "tosa.const_shape": _const_shape,
    "tosa.conv2d": _convolve,
    "tosa.matmul": lambda op, _, a, b, *zeros: (
        (a.astype(dtype_of(op.results[0])) - sum(zeros[:1])) @ (b - sum(zeros[1:]))
    ),
    "tosa.max_pool2d": _pool,
    "tosa.pad": lambda op, _, x, amounts, value: np.pad(
        x, amounts.reshape(-1, 2), constant_values=value.item()
    ),
    **{f"tosa.reduce_{name}": _reduce for name in TOSA_FOLDS},
    "tosa.reshape": lambda op, _, x, shape: x.reshape(shape),
    "tosa.reverse": lambda op, _, x: np.flip(x, op.number("axis")),
    "tosa.slice": lambda op, _, x, starts, sizes: x[tuple(map(slice, starts, starts + sizes))],
    "tosa.transpose": lambda op, _, x: x.transpose(op.ints("perms")),
}
