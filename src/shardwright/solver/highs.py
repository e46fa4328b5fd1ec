"""The one place that speaks to HiGHS."""

from typing import Any

import highspy
import numpy as np
import scipy.sparse

from shardwright.solver.problem import Floats


def linear_program(
    costs: Floats, upper: Floats, matrix: Any, row_lower: Floats, row_upper: Floats
) -> Any:
    """A silent, single-threaded model over variables from 0 to `upper`."""
    highs = highspy.Highs()
    highs.setOptionValue("output_flag", False)
    highs.setOptionValue("parallel", "off")
    highs.addVars(len(costs), np.zeros(len(costs)), upper)
    highs.changeColsCost(len(costs), np.arange(len(costs), dtype=np.int32), costs)
    rows = scipy.sparse.csr_array(matrix)
    highs.addRows(
        rows.shape[0], row_lower, row_upper, rows.nnz, rows.indptr[:-1], rows.indices, rows.data
    )
    return highs


def add_row(highs: Any, coefficients: Floats, upper: float) -> None:
    columns = np.flatnonzero(coefficients).astype(np.int32)
    highs.addRow(-highspy.kHighsInf, upper, len(columns), columns, coefficients[columns])


def make_integer(highs: Any, count: int) -> None:
    """Makes the first `count` variables integers."""
    kinds = np.full(count, int(highspy.HighsVarType.kInteger), np.uint8)
    highs.changeColsIntegrality(count, np.arange(count, dtype=np.int32), kinds)


def is_optimal(highs: Any) -> bool:
    return bool(highs.getModelStatus() == highspy.HighsModelStatus.kOptimal)


def is_infeasible(highs: Any) -> bool:
    return bool(highs.getModelStatus() == highspy.HighsModelStatus.kInfeasible)


def has_solution(highs: Any) -> bool:
    feasible = int(highspy.SolutionStatus.kSolutionStatusFeasible)
    return bool(highs.getInfo().primal_solution_status == feasible)
