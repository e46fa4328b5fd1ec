"""A structured linalg op as a nest of loops, with each operand's indices as sums of them."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from shardwright.ir.program import Signature

UNARY = "abs ceil copy erf exp floor log negf reciprocal round rsqrt sqrt square tanh".split()
POINTWISE = frozenset([*UNARY, *"add div div_unsigned max min mul powf select sub".split()])
_CONTRACTIONS = {
    "matmul": "mk,kn,mn",
    "batch_matmul": "bmk,bkn,bmn",
    "batch_reduce_matmul": "bmk,bkn,mn",
    "matvec": "mk,k,m",
    "vecmat": "k,kn,n",
    "batch_matvec": "bmk,bk,bm",
    "batch_vecmat": "bk,bkn,bn",
    "dot": "k,k,",
    "mmt4d": "mkac,nkbc,mnab",
    "batch_mmt4d": "zmkac,znkbc,zmnab",
}
_SPATIAL = "dhw"
_POOLS = {"sum": "add", "max": "maximum", "min": "minimum"}
_OWN_LISTS = (
    "linalg.map",
    "linalg.reduce",
    "linalg.broadcast",
    "linalg.transpose",
    "linalg.softmax",
)


class Index(NamedTuple):
    """The sum of each loop's counter times its weight, and a constant."""

    weights: tuple[tuple[int, int], ...]
    constant: int = 0
    is_linear: bool = True  # if not, `weights` only says which loops it involves

    @property
    def loop(self) -> int | None:
        """The loop whose counter it is, if it is no more than that."""
        is_plain = self.is_linear and not self.constant and [w for _, w in self.weights] == [1]
        return self.weights[0][0] if is_plain else None


class Loops(NamedTuple):
    indices: tuple[tuple[Index, ...], ...]  # by operand and dim
    inputs: int  # the number of `ins`
    combiner: str | None  # by which the loops that no output has are folded

    def sizes(self, shapes: Sequence[tuple[int, ...]]) -> dict[int, int]:
        """Of each loop that some dim runs along. A known size wins over a dynamic one."""
        found: dict[int, int] = {}
        for indices, shape in zip(self.indices, shapes):
            for index, size in zip(indices, shape):
                if index.loop is not None:
                    found[index.loop] = max(size, found.get(index.loop, size))
        return found


def input_count(name: str, segments: tuple[int, ...], operands: int) -> int | None:
    """How many operands are `ins`, or None if the op is not a structured one."""
    if name in _OWN_LISTS:
        return operands // 2 if name == "linalg.reduce" else operands - 1
    return segments[0] if len(segments) == 2 else None


def _plain(*loops: int) -> tuple[Index, ...]:
    return tuple(Index(((loop, 1),)) for loop in loops)


def loops_of(op: Signature) -> Loops | None:
    """None for an op whose loops we do not know."""
    name = op.name.removeprefix("linalg.")
    inputs = input_count(op.name, op.ints("operandSegmentSizes"), len(op.operands))
    if inputs is None or name == "softmax" or not op.results:
        return None
    rank = op.operands[-1].rank
    combiner = op.combiner if name in ("generic", "reduce") else "add"
    if "indexing_maps" in op.attributes:
        maps = re.findall(r"-> \((.*?)\)>", op.attributes["indexing_maps"])
        indices = [tuple(map(_index, filter(None, text.split(", ")))) for text in maps]
    elif name in POINTWISE or name in ("elementwise", "fill", "map"):
        indices = [_plain(*range(operand.rank)) for operand in op.operands]
    elif name == "transpose":
        order = op.ints("permutation")
        indices = [
            _plain(*(order.index(d) for d in range(rank) if d in order)),
            _plain(*range(rank)),
        ]
    elif name in ("broadcast", "reduce"):
        every = range(max(operand.rank for operand in op.operands))
        sides = [_plain(*every), _plain(*(d for d in every if d not in op.ints("dimensions")))]
        indices = [side for side in sides[:: 1 if name == "reduce" else -1] for _ in range(inputs)]
    elif name in _CONTRACTIONS:
        indices = [_plain(*map(ord, word)) for word in _CONTRACTIONS[name].split(",")]
    elif window := _window(op, name):
        indices, combiner = window
    else:
        return None
    return Loops(tuple(indices), inputs, combiner)


def _index(text: str) -> Index:
    terms = [
        re.fullmatch(r"(-?)(?:d(\d+)(?: \* (-?\d+))?|(\d+))", term)
        for term in text.replace(" - ", " + -").split(" + ")
    ]
    if not all(terms):
        return Index(
            tuple((int(loop), 1) for loop in re.findall(r"\bd(\d+)", text)), is_linear=False
        )
    found = [term for term in terms if term]
    weights = tuple((int(t[2]), int(t[3] or 1) * (-1 if t[1] else 1)) for t in found if t[2])
    return Index(weights, sum(int(t[1] + t[4]) for t in found if t[4]))


def _window(op: Signature, name: str) -> tuple[list[tuple[Index, ...]], str] | None:
    """A convolution or a pool, from the layouts in its name, as in `conv_2d_nhwc_hwcf`."""
    combiner = "add"
    if found := re.fullmatch(r"conv_([123])d", name):
        image = kernel = result = _SPATIAL[-int(found[1]) :]
    elif found := re.fullmatch(r"(depthwise_)?conv_\dd_([a-z]+)_([a-z]+)", name):
        image, kernel = found[2], found[3]
        result = image + "m" * ("m" in kernel) if found[1] else image.replace("c", "f")
    elif found := re.fullmatch(r"pooling_([a-z]+)_(sum|max|min)", name):
        image = result = found[1]
        kernel, combiner = "".join(c for c in image if c in _SPATIAL), _POOLS[found[2]]
    else:
        return None
    spatial = [c for c in image if c in _SPATIAL]
    strides, spreads = (
        dict(zip(spatial, (op.ints(key) or (1,)) * len(spatial)))
        for key in ("strides", "dilations")
    )

    def slid(c: str) -> Index:
        return Index(((ord(c), strides[c]), (ord(c.upper()), spreads[c])))

    taps = (c.upper() if c in spatial else c for c in kernel)
    read = tuple(slid(c) if c in spatial else _plain(ord(c))[0] for c in image)
    return [read, _plain(*map(ord, taps)), _plain(*map(ord, result))], combiner
