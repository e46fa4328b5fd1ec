"""How one tensor lies on a mesh, and what a user or a program may demand of that."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from shardwright.errors import InputError
from shardwright.ir.types import TensorType
from shardwright.placement.mesh import Axes, Axis, Mesh, clash, merged, ways

_COMBINERS = {"sum": "add", "max": "maximum", "min": "minimum", "all": "and", "any": "or"}
_COMBINER_WORDS = {combiner: word for word, combiner in _COMBINERS.items()}
_TOKEN = re.compile(r"[^\W\d][\w-]*(?::\(\d+\)\d+)?=?|\S")
OPEN = "?"

SpecEntry = str | tuple[str, ...] | None


class Sharding(NamedTuple):
    """Even splits. Prints as `P('x', None)`, or `P(None, None, sum='y')` with partial sums.

    Along the `partial` axes, each device holds a term that `combiner` folds into the true value.
    Along any other unused axis, devices hold copies.
    """

    dims: tuple[Axes, ...]
    partial: Axes = ()
    combiner: str = "add"

    @staticmethod
    def of(
        dims: Iterable[Sequence[Axis]], partial: Iterable[Axis] = (), combiner: str = "add"
    ) -> "Sharding":
        """In canonical form, so that `==` means the same placement."""
        pending = merged(sorted(partial))
        return Sharding(tuple(map(merged, dims)), pending, combiner if pending else "add")

    @staticmethod
    def replicated(rank: int) -> "Sharding":
        return Sharding(((),) * rank)

    @staticmethod
    def parse(text: str, mesh: Mesh) -> "Sharding":
        entries, keywords = _entries(text)
        if any(OPEN in entry for entry in entries) or len(keywords) > 1:
            raise InputError(f"{text} is not a complete sharding")
        word, partial = next(iter(keywords.items()), ("sum", []))
        dims = [[mesh.axis(name) for name in entry] for entry in entries]
        return Sharding.of(dims, map(mesh.axis, partial), _COMBINERS[word])

    @property
    def axes(self) -> Axes:
        return (*(axis for dim in self.dims for axis in dim), *self.partial)

    @property
    def ways(self) -> int:
        return ways(axis for dim in self.dims for axis in dim)

    def local(self, whole: TensorType) -> TensorType:
        return whole.with_shape(tuple(n // ways(dim) for n, dim in zip(whole.shape, self.dims)))

    def spec(self) -> tuple[SpecEntry, ...]:
        """The entries of a PartitionSpec."""
        return tuple(map(_spec_entry, self.dims))

    def __str__(self) -> str:
        entries = [*map(repr, self.spec())]
        if self.partial:
            entries.append(f"{_COMBINER_WORDS[self.combiner]}={_spec_entry(self.partial)!r}")
        return f"P({', '.join(entries)})"


def _spec_entry(axes: Axes) -> SpecEntry:
    names = tuple(map(str, axes))
    return names if len(names) > 1 else next(iter(names), None)


def misfit(sharding: Sharding, whole: TensorType) -> str | None:
    """Why a sharding cannot apply to a tensor, if it cannot."""
    if len(sharding.dims) != whole.rank:
        return f"{sharding} has {len(sharding.dims)} dims, but {whole} has {whole.rank}"
    if pair := clash(sharding.axes):
        return f"{sharding} uses axis {pair[0].name} twice"
    for d, (size, axes) in enumerate(zip(whole.shape, sharding.dims)):
        if size % ways(axes):
            return f"{sharding} cannot divide dim {d} of {whole}: {size} into {ways(axes)} pieces"
    return None


class Demand(NamedTuple):
    """A sharding whose `open_dims` may take further, more minor axes, except `barred` ones."""

    sharding: Sharding
    open_dims: frozenset[int] = frozenset()
    barred: Axes = ()

    @staticmethod
    def of(entries: Sequence[Sequence[str]], whole: TensorType | None, mesh: Mesh) -> "Demand":
        """From each dim's axis names, with `?` for an open dim. Dims left off are not split."""
        dims = [[mesh.axis(name) for name in entry if name != OPEN] for entry in entries]
        sharding = Sharding.of(dims + [[]] * (whole.rank - len(dims) if whole else 0))
        if whole and (problem := misfit(sharding, whole)):
            raise InputError(problem)
        open_dims = (d for d, entry in enumerate(entries) if OPEN in entry)
        return Demand(sharding, frozenset(open_dims))

    def admits(self, sharding: Sharding) -> bool:
        return (
            sharding.partial == self.sharding.partial
            and not any(
                a.name == b.name and clash((a, b)) for a in self.barred for b in sharding.axes
            )
            and all(
                has[: len(wanted)] == wanted if d in self.open_dims else has == wanted
                for d, (has, wanted) in enumerate(zip(sharding.dims, self.sharding.dims))
            )
        )

    def __str__(self) -> str:
        entries = (
            _spec_entry(axes) if d not in self.open_dims else (*map(str, axes), OPEN)
            for d, axes in enumerate(self.sharding.dims)
        )
        return f"P({', '.join(map(repr, entries))})" if self.open_dims else str(self.sharding)


def spec_entries(text: str) -> list[list[str]]:
    """Each dim's axis names, from `P(('x','y'), None)`, `(x,y),None` or `[{"x","y"}, {}]`."""
    entries, keywords = _entries(text)
    if keywords:
        raise InputError(f"{text} has partial sums, which only values inside a program can have")
    return entries


def _entries(text: str) -> tuple[list[list[str]], dict[str, list[str]]]:
    malformed = InputError(f"expected a spec such as P('x', None) or x,None, got {text!r}")
    body = re.sub(
        "['\"\u2018\u2019\u201c\u201d]", "", re.sub(r"[\w.]*UNCONSTRAINED", "?", text)
    ).strip()
    if outer := re.fullmatch(r"(?:[\w.]*\.)?(?:P|PartitionSpec)\((.*)\)|\[(.*)\]", body, re.S):
        body = outer[1] or outer[2] or ""
    elif re.fullmatch(r"\((?:[^()]|\([^()]*\))*\)", body):  # one tuple of all the entries
        body = body[1:-1]
    entries: list[list[str]] = []
    keywords: dict[str, list[str]] = {}
    current: list[str] | None = None
    nested = False
    for token in _TOKEN.findall(body):
        if token == ",":
            if current is None:
                raise malformed
            current = current if nested else None
            continue
        if token.endswith("=") and token[:-1] in _COMBINERS and current is None:
            current = keywords.setdefault(token[:-1], [])
            continue
        if current is None:
            current = []
            entries.append(current)
        if token in "([{" and not nested and not current:
            nested = True
        elif token in ")]}" and nested:
            nested = False
        elif token in ("None", "null", "_", "-") and not nested and not current:
            pass
        elif (token == OPEN or re.match(r"[^\W\d]", token)) and (nested or not current):
            current.append(token)
        else:
            raise malformed
    if nested:
        raise malformed
    return entries, keywords
