"""Where to split a set of plans that prices could not settle. Each rule gives one side's labels."""

import numpy as np

from shardwright.solver.pool import Candidate
from shardwright.solver.problem import ALONE, Floats, Ints, Mask, Problem

Split = tuple[int, Mask]  # a node, and which of its labels go to the first side


def on_memory(
    problem: Problem, allowed: Mask, one: Candidate, two: Candidate, usage_prices: Floats
) -> Split | None:
    """Separates two plans at the usage on which their priced memory differs most."""
    first, second = (problem.look_up(problem.usages, plan.labels) for plan in (one, two))
    swings = np.abs(first - second) * usage_prices
    for usage in np.argsort(-swings, kind="stable")[:32]:
        if swings[usage] <= 0:
            break
        node, other, _ = read = problem.usages[usage]
        table, middle = problem.table(read), (first[usage] + second[usage]) / 2
        views = [(node, table[:, 0])] if other == ALONE else []
        if other != ALONE:
            for plan in (one, two):
                views += [(other, table[plan.labels[node]]), (node, table[:, plan.labels[other]])]
        for split, amounts in views:
            side = amounts < middle
            live = allowed[problem.label_starts[split] : problem.label_starts[split + 1]]
            apart = side[one.labels[split]] != side[two.labels[split]]
            if apart and (side & live).any() and (~side & live).any():
                return int(split), side
    return None


def on_doubt(problem: Problem, label_bounds: Floats, importance: Floats, labels: Ints) -> Split:
    """Sets apart the best label of an important node whose runner-up is nearly as good.

    `label_bounds` is infinite for labels that are gone, and some node has two that are not.
    """
    starts = problem.label_starts[:-1]
    ranked = np.lexsort((label_bounds, problem.node_of_label))
    best = label_bounds[ranked[starts]]
    runner_up = label_bounds[ranked[np.minimum(starts + 1, len(ranked) - 1)]]
    open_nodes = np.flatnonzero((problem.sizes > 1) & np.isfinite(runner_up))
    margins = runner_up[open_nodes] - best[open_nodes]
    blur = 1e-5 * np.abs(best).max() or 1.0
    node = int(open_nodes[np.argmax(importance[open_nodes] / (margins + blur))])
    chosen = labels[node]
    if not np.isfinite(label_bounds[starts[node] + chosen]):
        chosen = ranked[starts[node]] - starts[node]
    return node, np.arange(problem.sizes[node]) == chosen
