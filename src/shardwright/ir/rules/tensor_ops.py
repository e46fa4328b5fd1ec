"""Rules of the ops of tosa, tensor, arith and math."""

from collections.abc import Callable
from functools import partial

from shardwright.ir.program import DERIVED, Signature
from shardwright.ir.rules import movement
from shardwright.ir.rules.factors import FactorKind, FactorRule, Reach, RuleBuilder, Slide
from shardwright.ir.types import DYNAMIC

RESHAPES = frozenset({"tensor.collapse_shape", "tensor.expand_shape", "tosa.reshape"})
WINDOWED = ("tosa.avg_pool2d", "tosa.conv2d", "tosa.max_pool2d")
CONSTANTS = {"arith.constant": "value", "tosa.const": "values"}  # with the attribute that holds it
NEEDS_STATIC_PIECES = RESHAPES | CONSTANTS.keys()
FOLDS = {
    "sum": "add",
    "product": "multiply",
    "max": "maximum",
    "min": "minimum",
    "all": "and",
    "any": "or",
}
_POINTWISE = """abs add arithmetic_right_shift bitwise_and bitwise_not bitwise_or bitwise_xor cast
    ceil clamp clz cos equal erf exp floor greater greater_equal identity intdiv log logical_and
    logical_left_shift logical_not logical_or logical_right_shift logical_xor maximum minimum mul
    negate pow reciprocal rsqrt select sigmoid sin sub tanh"""


def known_operand(position: int) -> str:
    """The attribute in which a reader notes the integers of an operand that is a constant."""
    return f"{DERIVED}operand{position}"


def pointwise(op: Signature) -> FactorRule:
    """An operand's dim of size 1 is broadcast, and an operand of lower rank is a parameter."""
    rule, shape = RuleBuilder(op), op.results[0].shape
    tensors = list(zip(rule.operands + rule.results, op.operands + op.results))
    for d, size in enumerate(shape):
        spanning = [(t[d], whole.shape[d]) for t, whole in tensors if whole.rank == len(shape)]
        rule.share(size, *(dim for dim, own in spanning if own != 1 or size == 1))
    return rule.build()


def query(op: Signature) -> FactorRule:
    """It asks about a tensor, and reads none of it."""
    rule = RuleBuilder(op)
    rule.align(range(op.operands[0].rank), op.operands[0].shape)
    return rule.build()


def constant(op: Signature) -> FactorRule:
    """A table is made whole, and then sliced like any replicated value."""
    is_splat = op.attributes[CONSTANTS[op.name]][:7] not in (
        "dense<[",
        'dense<"',
        "dense_r",
        "sparse<",
    )
    return pointwise(op) if is_splat else RuleBuilder(op).build()


def along_axis(op: Signature, combiner: str | None = None) -> FactorRule:
    """A reduction keeps its axis, with size 1, and an argmax drops it."""
    rule, axis = RuleBuilder(op), op.number("axis")
    for d, size in enumerate(op.operands[0].shape):
        if d != axis:
            rule.share(size, rule.operands[0][d], rule.results[0][d - (d > axis and not combiner)])
        elif combiner:
            rule.share(size, rule.operands[0][d], kind=FactorKind.REDUCTION)
    return rule.build(combiner or "add")


def matmul(op: Signature) -> FactorRule:
    rule = RuleBuilder(op)
    (left, right), (result,) = rule.operands[:2], rule.results
    batch, rows, columns = op.results[0].shape
    rule.share(batch, left[0], right[0], result[0])
    rule.share(rows, left[1], result[1])
    rule.share(columns, right[2], result[2])
    rule.share(op.operands[0].shape[2], left[2], right[1], kind=FactorKind.REDUCTION)
    return rule.build()


def window_spans(op: Signature) -> list[int]:
    taps = op.ints("kernel") if "pool" in op.name else op.operands[1].shape[1:3]
    spreads = op.ints("dilation") or (1, 1)
    return [(count - 1) * spread + 1 for count, spread in zip(taps, spreads, strict=True)]


def windowed(op: Signature) -> FactorRule:
    """A convolution or pool in NHWC. Only some can be given their padding as cells: an average
    does not count it, and integers are padded with their zero point.
    """
    rule, shape = RuleBuilder(op), op.results[0].shape
    image, (result,), is_pool = rule.operands[0], rule.results, "pool" in op.name
    rule.share(shape[0], image[0], result[0])
    if is_pool:
        rule.share(shape[3], image[3], result[3])
    else:
        bias = rule.operands[2] * (op.operands[2].shape == shape[3:])
        rule.share(shape[3], rule.operands[1][0], *bias, result[3])
    slides = op.name == "tosa.max_pool2d" or (not is_pool and op.operands[0].is_float)
    for i, (stride, span) in enumerate(zip(op.ints("stride"), window_spans(op))):
        reach = Reach(0, stride, -op.ints("pad")[2 * i], span)
        if slides:
            rule.slide(shape[i + 1], Slide((reach,)), image[i + 1], result[i + 1])
    return rule.build()


def _is_static_box(op: Signature) -> bool:
    numbers = [n for key in ("offsets", "sizes", "strides") for n in op.ints(f"static_{key}")]
    return DYNAMIC not in numbers and op.operands[0].rank == op.results[0].rank


def slice_box(op: Signature) -> tuple[tuple[int, ...], tuple[int, ...]] | None:
    """The starts and strides of a slice, if they are known, and it drops no dim."""
    if op.name == "tosa.slice":
        starts = op.ints(known_operand(1))
        return (
            (starts, (1,) * len(starts)) if starts and DYNAMIC not in op.results[0].shape else None
        )
    strides = op.ints("static_strides")
    return (
        (op.ints("static_offsets"), strides)
        if _is_static_box(op) and min(strides, default=1) > 0
        else None
    )


def extract(op: Signature) -> FactorRule | None:
    box = slice_box(op)
    return box and movement.sliced(op, *box, linear=())


def insert(op: Signature) -> FactorRule | None:
    if not _is_static_box(op):
        return None
    rule, (part, whole) = RuleBuilder(op), op.operands[:2]
    for d, (start, stride) in enumerate(zip(op.ints("static_offsets"), op.ints("static_strides"))):
        dims = [tensor[d] for tensor in (*rule.operands[:2], *rule.results)]
        if part.shape[d] == whole.shape[d]:
            rule.share(whole.shape[d], *dims)
        elif stride == 1:
            rule.slide(whole.shape[d], Slide((Reach(0, offset=-start),), fuses=True), *dims)
    return rule.build()


def padding_of(op: Signature) -> list[tuple[int, int]] | None:
    """The low and high padding of each dim, if it is known, and one value fills it."""
    if op.name == "tosa.pad":
        amounts = op.ints(known_operand(1))
        return list(zip(amounts[::2], amounts[1::2])) or None
    low, high = op.ints("static_low"), op.ints("static_high")
    return list(zip(low, high)) if op.combiner == "constant" and DYNAMIC not in low + high else None


def pad(op: Signature) -> FactorRule | None:
    amounts = padding_of(op)
    return None if amounts is None else movement.padded(op, ((*edges, 0) for edges in amounts))


RULES: dict[str, Callable[[Signature], FactorRule | None]] = {
    **{f"tosa.{name}": pointwise for name in _POINTWISE.split()},
    **{f"tosa.reduce_{name}": partial(along_axis, combiner=fold) for name, fold in FOLDS.items()},
    **dict.fromkeys(("tensor.bitcast", "tensor.cast", "tensor.empty", "tensor.splat"), pointwise),
    **dict.fromkeys(("shard.get_sharding", "tensor.rank"), query),
    **dict.fromkeys(WINDOWED, windowed),
    **dict.fromkeys(("tensor.extract_slice", "tosa.slice"), extract),
    **dict.fromkeys(("tensor.pad", "tosa.pad"), pad),
    **dict.fromkeys(CONSTANTS, constant),
    **dict.fromkeys(RESHAPES, movement.reshape),
    "tensor.concat": lambda op: movement.joined(op, op.number("dim")),
    "tensor.dim": lambda op: query(op) if op.ints(known_operand(1)) else None,
    "tensor.insert_slice": insert,
    "tosa.argmax": along_axis,
    "tosa.concat": lambda op: movement.joined(op, op.number("axis")),
    "tosa.matmul": matmul,
    "tosa.reverse": lambda op: movement.mirrored(op, op.ints("axis")),
    "tosa.transpose": partial(movement.transpose, attribute="perms"),
}
