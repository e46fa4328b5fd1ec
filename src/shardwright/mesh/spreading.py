"""One step of propagation: axes spread between the tensors of one op, along its factors."""

import math
from collections.abc import Sequence
from enum import IntFlag
from typing import NamedTuple

from shardwright.ir.rules.factors import FactorKind, FactorRule, TensorFactors
from shardwright.placement.mesh import Axes, deal, dividing_prefix, merged, ways
from shardwright.placement.notes import Notes
from shardwright.placement.sharding import PLAIN, Demand, Extent, Sharding


class Flow(IntFlag):
    """Numbered as in `sdy.propagation_barrier`."""

    NONE = 0
    FORWARD = 1
    BACKWARD = 2
    BOTH = 3


class State(NamedTuple):
    """What is known of a tensor so far."""

    sharding: Sharding
    open_dims: frozenset[int]
    barred: Axes

    @staticmethod
    def of(demand: Demand, priority: int = 0, now: "State | None" = None) -> "State":
        """Dims whose turn has not come are closed and empty, and their axes are kept for them."""
        given = demand.sharding
        turns = demand.priorities or (0,) * len(given.dims)
        dims = tuple(
            now.sharding.dims[d] if now and turn < priority else axes * (turn <= priority)
            for d, (axes, turn) in enumerate(zip(given.dims, turns))
        )
        later = tuple(a for axes, turn in zip(given.dims, turns) if turn > priority for a in axes)
        open_dims = frozenset(d for d in demand.open_dims if turns[d] <= priority)
        barred = demand.barred + given.partial + later
        return State(Sharding(dims, extents=given.extents), open_dims, barred)


class Cut(NamedTuple):
    """How a factor is split."""

    axes: Axes = ()
    extent: Extent = PLAIN


def cuts_of(rule: FactorRule, tensor: TensorFactors, sharding: Sharding) -> dict[int, Cut]:
    """How a tensor splits each of its factors. Only whole dims pass on halos and boundaries."""
    cuts = {}
    for d, (factors, axes) in enumerate(zip(tensor, sharding.dims)):
        shares, _ = deal(axes, [rule.sizes[factor] for factor in factors])
        for factor, share in zip(factors, shares):
            extent = PLAIN if factors[1:] or rule.slide(factor) else sharding.extent(d)
            if rule.kinds[factor] is not FactorKind.PASS:
                extent = extent._replace(halo=())
            cuts[factor] = Cut(share, extent)
    return cuts


def common_prefix(first: Axes, second: Axes) -> Axes:
    for count, (one, other) in enumerate(zip(first, second)):
        if one != other:
            shared = math.gcd(one.size, other.size) if one[:2] == other[:2] else 1
            return merged([*first[:count], one.cut(shared)[0]])
    return min(first, second, key=len)


def extends(longer: Axes, shorter: Axes) -> bool:
    return longer != shorter and common_prefix(longer, shorter) == shorter


def _agreed(cuts: Sequence[Cut]) -> Cut:
    """The finest cut that each of these is, or is on the way to; or else what they share."""
    axes: Axes = ()
    diverged = False
    for cut in cuts:
        if extends(cut.axes, axes):
            axes = axes if diverged else cut.axes
        elif cut.axes != axes and not extends(axes, cut.axes):
            axes, diverged = common_prefix(axes, cut.axes), True
    return Cut(axes, next((c.extent for c in cuts if c.axes == axes and c.extent != PLAIN), PLAIN))


def spread(
    rule: FactorRule,
    states: Sequence[State],
    notes: Notes,
    flow: Flow,
    only_free: bool,
    keeps: bool,
) -> list[State]:
    """If two factors want one axis in a tensor, that which has it from the larger tensor wins.

    In an op that `keeps` every dim, one operand takes nothing from another that the result cannot
    have: that would only move the reshard.
    """
    tensors, count = rule.operands + rule.results, len(rule.operands)
    cuts = [cuts_of(rule, tensor, state.sharding) for tensor, state in zip(tensors, states)]
    sizes = [math.prod(max(rule.sizes[factor], 1) for factor in own) for own in cuts]
    offers: list[tuple[tuple[int, ...], int, Cut]] = []
    for factor, kind in enumerate(rule.kinds):
        is_free = kind is FactorKind.PASS and not rule.slide(factor)
        if kind is FactorKind.WHOLE or rule.sizes[factor] == 1 or (only_free and not is_free):
            continue
        cut = _agreed([own[factor] for own in cuts if factor in own])
        if cut.axes:
            sources = (
                i
                for i, own in enumerate(cuts)
                if ways(own.get(factor, Cut()).axes) >= ways(cut.axes)
            )
            source = max(sources, key=sizes.__getitem__)
            offers.append(((-sizes[source], -ways(cut.axes) * keeps, source), factor, cut))
    offers.sort()
    after = list(states)
    for position in (*range(count, len(tensors)), *range(count)):
        if flow & (Flow.BACKWARD if position < count else Flow.FORWARD):
            for _, factor, cut in offers:
                if keeps and position < count < len(tensors):
                    taken = cuts_of(rule, tensors[count], after[count].sharding).get(factor, cut)
                    cut = taken if extends(cut.axes, taken.axes) else cut
                after[position] = _adopt(
                    rule, tensors[position], after[position], factor, cut, notes
                )
    return after


def _adopt(
    rule: FactorRule, tensor: TensorFactors, state: State, factor: int, cut: Cut, notes: Notes
) -> State:
    d = next((d for d in state.open_dims if factor in tensor[d]), None)
    if d is None:
        return state
    factors, sharding = tensor[d], state.sharding
    shares, placed = deal(sharding.dims[d], [rule.sizes[each] for each in factors])
    place = factors.index(factor)
    if not placed or any(ways(shares[i]) < rule.sizes[factors[i]] for i in range(place)):
        return state
    others = [axis for e, axes in enumerate(sharding.dims) if e != d for axis in axes]
    others += [axis for i, share in enumerate(shares) if i != place for axis in share]
    axes = dividing_prefix(cut.axes, rule.sizes[factor]) if factors[1:] else cut.axes
    axes = notes.usable(axes, (*others, *state.barred))
    if not extends(axes, shares[place]):
        return state
    shares[place] = axes
    dims = (*sharding.dims[:d], merged(sum(shares, ())), *sharding.dims[d + 1 :])
    sharding = sharding._replace(dims=dims)
    if cut.extent == PLAIN or factors[1:] or axes != cut.axes:
        return state._replace(sharding=sharding)
    extents = (cut.extent if e == d else sharding.extent(e) for e in range(len(dims)))
    return State(sharding.with_extents(extents), state.open_dims - {d}, state.barred)
