"""How little memory any plan can do with, whatever it costs."""

import math
from dataclasses import dataclass, replace

import numpy as np

from shardwright.solver.pool import Candidate, Pool, Prices, blend_prices, mix
from shardwright.solver.problem import Ints, Problem
from shardwright.solver.relaxation import Relaxation
from shardwright.solver.search import Budget, Status, solve

_PRICE_ROUNDS = 30
_TRIALS = 6
_CLOSE = 0.005
_TRIAL_BUDGET = Budget(gap=1e300, polish_steps=0, steps=2e9)  # any plan that fits ends a trial


@dataclass(frozen=True)
class LeastPeak:
    bound: float  # no plan has a lower peak
    peak: float
    labels: Ints


def least_peak(problem: Problem, start: Ints) -> LeastPeak:
    """Prices memory alone for a bound, then tries limits between that and the leanest plan.

    `start` is any plan that is not forbidden. The problem's own limit plays no part.
    """
    allowed = np.ones(problem.label_starts[-1], bool)
    problem = replace(problem, limit=math.inf)
    pool = Pool(problem)
    best = pool.add(start)
    assert best is not None
    relaxation = Relaxation(problem, allowed, cost_scale=0.0)
    bound = float(problem.add_up(relaxation.layout.least_usages).max())
    plans: list[Candidate] = [best]
    points: list[int] = []
    centre: Prices = {}
    for _ in range(_PRICE_ROUNDS):
        unit = max(best.peak, 1.0)
        mixture = mix(np.zeros(len(plans)), plans, points, 0.0, unit, unit)
        if mixture.cost <= bound * (1 + _CLOSE) or not mixture.prices:
            break
        query = blend_prices(centre, mixture.prices, 0.5)
        priced, labels = relaxation.solve(pool.usage_prices(query), precision=_CLOSE * unit / 10)
        if priced / sum(query.values()) > bound:
            bound, centre = priced / sum(query.values()), query
        if (plan := pool.add(labels)) and plan not in plans:
            plans.append(plan)
            best = min(best, plan, key=lambda p: p.peak)
    low = bound = math.ceil(bound * (1 - 1e-9))
    for trial in range(_TRIALS):
        if best.peak <= low * (1 + _CLOSE):
            break
        limit = math.floor(low + min((best.peak - low) / 2, low * _CLOSE * 4**trial))
        found = solve(replace(problem, limit=limit), _TRIAL_BUDGET)
        if found.labels is not None:
            best = pool.add(found.labels) or best
        else:
            low = limit + 1
            bound = low if found.status is Status.INFEASIBLE else bound
    return LeastPeak(min(bound, best.peak), best.peak, best.labels)
