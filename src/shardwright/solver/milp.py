"""A layout as a mixed-integer program for HiGHS, with memory rows added as they are broken."""

import math
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from shardwright.solver import highs
from shardwright.solver.layout import Layout
from shardwright.solver.problem import Ints

_MOST_ROWS = 64
_COST_RANGE = 1e4  # what a typical plan costs after scaling, well above HiGHS's tolerances


@dataclass(frozen=True)
class MilpResult:
    labels: Ints | None  # a plan that fits
    bound: float  # infinite if there is provably none


def solve_milp(
    layout: Layout,
    typical_cost: float,
    gap: float = 0.0,
    points: Iterable[int] = (),
    most_nodes: int | None = None,
    seconds: float = math.inf,
) -> MilpResult:
    """`points` are moments at which memory is already known to bind."""
    problem, deadline = layout.problem, time.monotonic() + seconds
    scale = _COST_RANGE / (abs(typical_cost) or 1.0)
    costs = layout.costs(layout.length)
    possible = np.isfinite(costs)
    matrix, sums = _consistency(layout)
    model = highs.linear_program(
        np.where(possible, costs * scale, 0), possible.astype(float), matrix, sums, sums
    )
    highs.make_integer(model, int(layout.starts[-1]))
    model.setOptionValue("mip_rel_gap", gap)
    if most_nodes is not None:
        model.setOptionValue("mip_max_nodes", most_nodes)
        # Sub-MIPs and strong branching take seconds, and no limit on nodes holds them.
        for option in ("rins", "rens", "root_reduced_cost", "feasibility_jump"):
            model.setOptionValue(f"mip_heuristic_run_{option}", False)
        model.setOptionValue("mip_allow_restart", False)
        model.setOptionValue("mip_pscost_minreliable", 0)
    slack = dict.fromkeys(points, 0.0)
    new, bound = list(slack), -math.inf
    for _ in range(_MOST_ROWS):
        for point in new:
            row = np.zeros(layout.length)
            layout.add_usages(row, problem.held_at(point))
            unit = max(problem.limit, 1.0) / _COST_RANGE
            highs.add_row(model, row / unit, problem.limit / unit - slack[point])
        model.setOptionValue("time_limit", max(deadline - time.monotonic(), 1e-3))
        model.run()
        if highs.is_infeasible(model):
            return MilpResult(None, bound if any(slack.values()) else math.inf)
        if not any(slack.values()):
            bound = max(bound, model.getInfo().mip_dual_bound / scale)
        if not highs.has_solution(model):
            break
        chosen = np.array(model.getSolution().col_value[: layout.starts[-1]]) > 0.5
        labels = layout.labels_of(np.flatnonzero(chosen) - layout.starts[:-1])
        profile = problem.profile(labels)
        if profile.max() <= problem.limit:
            return MilpResult(labels, bound)
        new = [int(profile.argmax())]
        # A row that is there but broken was met only within tolerance, so it is tightened.
        slack[new[0]] = 10 * slack[new[0]] + 1e-4 if new[0] in slack else 0.0
    return MilpResult(None, bound)


def _consistency(layout: Layout) -> tuple[Any, Any]:
    """Each variable takes one option, and each pair's block sums to its variables' vectors."""
    count, options = len(layout.sizes), int(layout.starts[-1])
    rows, columns = [np.repeat(np.arange(count), layout.sizes)], [np.arange(options)]
    values, top = [np.ones(options)], count
    for (a, b), block in zip(layout.pairs, layout.pair_starts):
        n, m = layout.sizes[a], layout.sizes[b]
        entries = np.arange(n * m)
        rows += [top + entries // m, top + n + entries % m, top + np.arange(n + m)]
        ends = np.r_[layout.starts[a] + np.arange(n), layout.starts[b] + np.arange(m)]
        columns += [block + entries, block + entries, ends]
        values += [np.ones(2 * n * m), -np.ones(n + m)]
        top += n + m
    triples = (np.concatenate(values), (np.concatenate(rows), np.concatenate(columns)))
    sums = (np.arange(top) < count).astype(float)
    return scipy.sparse.coo_array(triples, shape=(top, layout.length)), sums
