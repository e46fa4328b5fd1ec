"""The plans seen so far, and the memory prices that they suggest."""

import math
from dataclasses import dataclass

import numpy as np

from shardwright.solver import highs
from shardwright.solver.problem import Floats, Ints, Mask, Problem

Prices = dict[int, float]  # cost per byte, at the points of time that have a price

_MOST_PLANS = 120


@dataclass(frozen=True, eq=False)
class Candidate:
    labels: Ints
    cost: float
    profile: Floats
    peak: float


@dataclass(frozen=True)
class Mixture:
    """The cheapest blend of plans that fits on average, paying `cap` per limit of overflow.

    Its cost is as high as any prices can push the bound, as far as these plans can tell.
    """

    cost: float
    prices: Prices
    shares: list[tuple[float, Candidate]]  # largest first
    overflows: bool


class Pool:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._seen: dict[bytes, Candidate] = {}
        self._held: dict[int, Floats] = {}
        self.best: Candidate | None = None  # the cheapest that fits

    @property
    def best_cost(self) -> float:
        return self.best.cost if self.best else math.inf

    def add(self, labels: Ints) -> Candidate | None:
        """Records a plan, unless it is forbidden."""
        plan = self._seen.pop(labels.tobytes(), None)
        if plan is None:
            cost = self._problem.cost(labels)
            if cost == math.inf:
                return None
            profile = self._problem.profile(labels)
            plan = Candidate(labels, cost, profile, float(profile.max()))
        self._seen[labels.tobytes()] = plan
        if len(self._seen) > 8 * _MOST_PLANS:
            del self._seen[next(iter(self._seen))]
        if plan.peak <= self._problem.limit and plan.cost < self.best_cost:
            self.best = plan
        return plan

    def within(self, allowed: Mask) -> list[Candidate]:
        """The latest plans that use only allowed labels."""
        starts = self._problem.label_starts[:-1]
        return [p for p in self._seen.values() if allowed[starts + p.labels].all()][-_MOST_PLANS:]

    def usage_prices(self, prices: Prices) -> Floats:
        total = np.zeros(len(self._problem.usages))
        for point, price in prices.items():
            if point not in self._held:
                self._held[point] = self._problem.held_at(point)
            total += price * self._held[point]
        return total


def mix(
    costs: Floats, plans: list[Candidate], points: list[int], limit: float, unit: float, cap: float
) -> Mixture:
    """Solves the blend's linear program, adding to `points` any at which it overflows.

    Memory is counted in `unit`s, and a unit of overflow costs `cap`.
    """
    profiles = (np.array([plan.profile for plan in plans]) - limit) / unit
    scale = max(float(np.abs(costs).min()), cap * 1e-6) or 1.0
    one = np.ones(1)
    model = highs.linear_program(
        np.append(np.minimum(costs / scale, 1e12), cap / scale),
        np.full(len(plans) + 1, np.inf),
        np.append(np.ones(len(plans)), 0)[None],
        one,
        one,
    )
    for point in points:
        highs.add_row(model, np.append(profiles[:, point], -1), 0)
    while True:
        model.run()
        if not highs.is_optimal(model):  # numerical trouble: price the leanest plan's peak
            index = int(profiles.max(axis=1).argmin())
            over = float(profiles[index].max())
            prices = {int(profiles[index].argmax()): cap / unit}
            return Mixture(costs[index] + cap * max(over, 0), prices, [(1, plans[index])], over > 0)
        solution = model.getSolution()
        *shares, overflow = solution.col_value
        used = np.flatnonzero(shares)
        blend = (np.array(shares)[used, None] * profiles[used]).sum(axis=0)
        worst = int(blend.argmax())
        if blend[worst] <= overflow + 1e-7 or worst in points:
            break
        points.append(worst)
        highs.add_row(model, np.append(profiles[:, worst], -1), 0)
    duals = zip(points, solution.row_dual[1:])
    return Mixture(
        model.getInfo().objective_function_value * scale,
        {point: -dual * scale / unit for point, dual in duals if dual < 0},
        sorted(((shares[i], plans[i]) for i in used), key=lambda pair: -pair[0]),
        overflow > 1e-9,
    )


def blend_prices(old: Prices, new: Prices, share_of_new: float) -> Prices:
    blended = {
        point: (1 - share_of_new) * old.get(point, 0.0) + share_of_new * new.get(point, 0.0)
        for point in sorted(old.keys() | new.keys())
    }
    floor = 1e-4 * sum(blended.values())
    return {point: price for point, price in blended.items() if price > floor}
