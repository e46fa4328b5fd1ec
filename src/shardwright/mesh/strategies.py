"""The strategies of an op, derived from its factor rule.

A strategy gives mesh axes to the op's factors. It may also carry partial sums through the op
along further axes, in a *mode*: the set of operands that are then partial.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from shardwright.ir.program import Signature
from shardwright.ir.rules import rule_of
from shardwright.ir.rules.factors import FactorKind, FactorRule, TensorFactors
from shardwright.ir.types import TensorType
from shardwright.mesh.assignments import UNORDERED, Assignment, assignments
from shardwright.placement.mesh import Axes, Mesh, ways
from shardwright.placement.sharding import Demand, Sharding
from shardwright.solver.problem import Floats

Mode = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Options:
    """One tensor's sharding under each label of a solver node. Equal ones are one object."""

    shardings: tuple[Sharding, ...]
    share: Floats  # of the tensor, on one device


@dataclass(frozen=True, eq=False)
class Space:
    """An op's strategies, as the options of each operand and then each result."""

    tensors: tuple[Options, ...]
    factor_axes: tuple[dict[int, Axes], ...]
    work_share: Floats  # of the op's flops, on one device


class Catalogue:
    """Enumerates strategies on one mesh, once for all ops that split alike."""

    def __init__(self, mesh: Mesh) -> None:
        self.mesh = mesh
        self._options: dict[tuple[Sharding, ...], Options] = {}
        self._spaces: dict[object, Space] = {}
        self._by_signature: dict[tuple[Signature, tuple[Mode, ...]], Space] = {}
        self._of_tensor: dict[tuple[TensorType, bool, Demand | None], Options] = {}
        self._unions: dict[tuple[Options, ...], Options] = {}
        self._projections: dict[object, tuple[Options, ...] | None] = {}
        self._projected: dict[tuple[Options, tuple[int | None, ...], bool], Options] = {}

    def options(self, shardings: Iterable[Sharding]) -> Options:
        key = tuple(shardings)
        if (known := self._options.get(key)) is None:
            known = self._options[key] = Options(key, 1 / np.array([s.ways for s in key]))
        return known

    def _capacity(self, size: int) -> int:
        return math.gcd(size, self.mesh.device_count) if size else 1

    def of_tensor(
        self, tensor: TensorType, partial: bool = False, demand: Demand | None = None
    ) -> Options:
        """Every sharding of a tensor that stands alone: an argument, a result or a carry."""
        key = (tensor, partial, demand)
        if key not in self._of_tensor:
            capacities = (*map(self._capacity, tensor.shape), *[UNORDERED] * partial)
            every = [
                Sharding.of(slots[: tensor.rank], slots[-1] if partial else ())
                for slots in assignments(capacities, self.mesh.axes)
            ]
            if demand is not None:
                every = [demand.sharding, *filter(demand.admits, every)]
            self._of_tensor[key] = self.options(dict.fromkeys(every))
        return self._of_tensor[key]

    def union(self, several: Iterable[Options]) -> Options:
        """The shardings in which a value might wait. Only sums are worth leaving partial."""
        key = tuple(dict.fromkeys(several))
        if key not in self._unions:
            every = (s for options in key for s in options.shardings if s.combiner == "add")
            self._unions[key] = self.options(dict.fromkeys(every))
        return self._unions[key]

    def space(self, op: Signature, modes: tuple[Mode, ...]) -> Space:
        if (op, modes) not in self._by_signature:
            rule = rule_of(op)
            capacities = tuple(
                1 if kind is FactorKind.WHOLE else self._capacity(size)
                for size, kind in zip(rule.sizes, rule.kinds)
            )
            exact = tuple(size == capacity for size, capacity in zip(rule.sizes, capacities))
            shape = (rule.kinds, rule.operands, rule.results, rule.combiner, rule.accumulator)
            key = (capacities, exact, shape, modes)
            if key not in self._spaces:
                self._spaces[key] = self._enumerate(rule, capacities, modes)
            self._by_signature[op, modes] = self._spaces[key]
        return self._by_signature[op, modes]

    def _enumerate(
        self, rule: FactorRule, capacities: tuple[int, ...], modes: tuple[Mode, ...]
    ) -> Space:
        factors = [f for f, capacity in enumerate(capacities) if capacity > 1]
        slots = (*(capacities[f] for f in factors), *[UNORDERED] * bool(modes))
        compound = {dim for tensor in rule.operands + rule.results for dim in tensor if dim[1:]}
        rows: list[tuple[dict[int, Axes], Axes, Mode]] = []
        for assignment in assignments(slots, self.mesh.axes):
            axes = {f: given for f, given in zip(factors, assignment) if given}
            if all(_is_contiguous(dim, axes, rule) for dim in compound):
                carried = _carried(assignment, modes)
                rows += [(axes, carried, mode) for mode in (modes if carried else [()])]
        summed = [f for f in factors if rule.kinds[f] is FactorKind.REDUCTION]
        pending = [sum((axes.get(f, ()) for f in summed), carried) for axes, carried, _ in rows]
        tensors = []
        for position, tensor in enumerate(rule.operands + rule.results):
            takes_all = position >= len(rule.operands) or position == rule.accumulator
            tensors.append(
                self.options(
                    Sharding.of(
                        _dims(tensor, axes),
                        left if takes_all else carried if position in mode else (),
                        rule.combiner,
                    )
                    for (axes, carried, mode), left in zip(rows, pending)
                )
            )
        split = np.array([math.prod(map(ways, axes.values())) for axes, _, _ in rows])
        return Space(tuple(tensors), tuple(axes for axes, _, _ in rows), 1 / split)

    def project(
        self, op: Signature, modes: tuple[Mode, ...], wanted: Options
    ) -> tuple[Options, ...] | None:
        """The operands from which an op gives exactly `wanted`, if it always can, in one way."""
        key = (op, modes, wanted)
        if key not in self._projections:
            self._projections[key] = self._project(rule_of(op), modes, wanted)
        return self._projections[key]

    def _project(
        self, rule: FactorRule, modes: tuple[Mode, ...], wanted: Options
    ) -> tuple[Options, ...] | None:
        dims = (dim for tensor in rule.operands + rule.results for dim in tensor)
        if FactorKind.REDUCTION in rule.kinds or any(dim[1:] for dim in dims):
            return None
        dim_of = {factor: d for d, (factor,) in enumerate(rule.results[0])}
        whole = [d for factor, d in dim_of.items() if rule.kinds[factor] is FactorKind.WHOLE]
        partial = any(sharding.partial for sharding in wanted.shardings)
        if (partial and len(modes) != 1) or any(s.dims[d] for d in whole for s in wanted.shardings):
            return None
        operands = []
        for position, tensor in enumerate(rule.operands):
            sources = tuple(dim_of.get(factor) for (factor,) in tensor)
            key = (wanted, sources, partial and position in modes[0])
            if key not in self._projected:
                self._projected[key] = self.options(
                    Sharding(
                        tuple([() if d is None else s.dims[d] for d in sources]),
                        s.partial if key[2] else (),
                    )
                    for s in wanted.shardings
                )
            operands.append(self._projected[key])
        return tuple(operands)


def _carried(assignment: Assignment, modes: tuple[Mode, ...]) -> Axes:
    return assignment[-1] if modes else ()


def _dims(tensor: TensorFactors, axes: dict[int, Axes]) -> list[Axes]:
    return [
        axes.get(dim[0], ()) if len(dim) == 1 else sum((axes.get(f, ()) for f in dim), ())
        for dim in tensor
    ]


def _is_contiguous(dim: tuple[int, ...], axes: dict[int, Axes], rule: FactorRule) -> bool:
    """A piece of a dim is one block only if each factor before a split one is split completely."""
    last = max((i for i, factor in enumerate(dim) if factor in axes), default=0)
    return all(ways(axes.get(factor, ())) == rule.sizes[factor] for factor in dim[:last])
