"""Firth's method, whose minimum is finite even when the classes are separated."""

import math
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from berkson.data.dataset import Dataset
from berkson.data.matrices import Floats
from berkson.errors import ConvergenceError, format_option
from berkson.kernels import extension
from berkson.solvers.firth_levels import fit_many_levels
from berkson.solvers.firth_objective import FirthObjective
from berkson.solvers.firth_restarts import find_local_minima
from berkson.solvers.firth_solver import FirthSolver
from berkson.solvers.sparse_whitening import whiten_sparse_columns
from berkson.solvers.whitening import make_whitening_basis, needs_whitening

MAX_FIRTH_COLUMNS = 1000  # An iteration costs rows x columns^2, and profiling that much again for each column.

_FINAL_DECREMENT = 1e-13  # The step that follows leaves an error of at most about 1e-8 standard errors.
_MAX_SEARCH_NS = 2e8  # for restarts, which only problems with hundreds of coefficients reach


class FirthSolution(NamedTuple):
    theta: Floats
    aliased: list[int]
    collinear: list[int]
    n_iter: int


def solve_firth(dataset: Dataset, fit_intercept: bool) -> FirthSolution:
    """Fit a dataset of two classes whose column statistics have been computed."""
    if dataset.n_columns > MAX_FIRTH_COLUMNS:
        raise ValueError(
            f"{dataset.n_columns:,} coefficients are too many for Firth's method (the limit is {MAX_FIRTH_COLUMNS:,}). "
            f"Use a penalty, such as {format_option('alpha', 1)}."
        )
    dataset.check_tiny_columns()
    is_estimated = np.ones(1 + dataset.n_columns, bool)
    is_estimated[0] = fit_intercept
    theta = np.zeros((1, len(is_estimated)))
    if fit_intercept:
        theta[0, 0] = compute_initial_intercept(dataset)
    collinear: list[int] = []
    aliased: list[int] = []
    if (solver := _start_without_whitening(dataset, is_estimated, theta)) is None:
        from berkson.diagnostics.collinearity import find_dependencies

        collinear, aliased = find_dependencies(dataset, range(dataset.n_columns), fit_intercept)
        is_estimated[1:][aliased] = False
        if not is_estimated.any():
            return FirthSolution(theta, aliased, collinear, 0)
    if (start := fit_many_levels(dataset, is_estimated, theta)) is not None:
        with suppress(ConvergenceError):
            solver = start_firth_solver(dataset, is_estimated, start)
    solver = solver or start_firth_solver(dataset, is_estimated, theta)
    solver.minimize_objective(_FINAL_DECREMENT)
    objective = solver.objective
    assert isinstance(objective, FirthObjective)
    objective.remaining_ns = _MAX_SEARCH_NS
    if (lowest := find_local_minima(solver)[0]) is not solver:
        objective.remaining_ns, solver = math.inf, lowest
        solver.minimize_objective(_FINAL_DECREMENT)
    theta = objective.convert_to_theta(solver.iterate.parameters + solver.step)
    return FirthSolution(theta, aliased, collinear, solver.n_iter + 1)


def start_firth_solver(dataset: Dataset, is_estimated: NDArray[np.bool_], theta: Floats) -> FirthSolver:
    """Return a solver that starts at `theta`, on whitened columns if they are ill-conditioned."""
    if solver := _start_without_whitening(dataset, is_estimated, theta):
        return solver
    information = dataset.compute_hessian(theta)
    basis = make_whitening_basis(information, is_estimated)

    def convert_theta(basis: Floats) -> Floats:
        return np.asarray(np.linalg.solve(basis[np.ix_(is_estimated, is_estimated)].T, theta[0, is_estimated]), float)

    if dataset.is_sparse and (whitened := whiten_sparse_columns(dataset, basis, information)):
        objective = FirthObjective(whitened.dataset, is_estimated, whitened.basis, is_transformed=True)
        if solver := _start_if_well_conditioned(objective, convert_theta(whitened.basis)):
            return solver
    objective = FirthObjective(dataset, is_estimated, basis)
    return FirthSolver(objective, objective.evaluate_at(convert_theta(basis)))


def _start_without_whitening(dataset: Dataset, is_estimated: NDArray[np.bool_], theta: Floats) -> FirthSolver | None:
    return _start_if_well_conditioned(FirthObjective(dataset, is_estimated), theta[0, is_estimated])


def _start_if_well_conditioned(objective: FirthObjective, parameters: Floats) -> FirthSolver | None:
    start = objective.evaluate_at(parameters)
    inverse = extension.invert_positive_definite(start.information)
    return None if needs_whitening(start.information, inverse) else FirthSolver(objective, start)


def compute_initial_intercept(dataset: Dataset, parameter_count: int = 1) -> float:
    """Return Firth's estimate, minus the mean offset, when all other parameters are fixed at 0."""
    negative_weight, positive_weight = dataset.class_totals.tolist()
    mean_offset = dataset.sum_partitions(_sum_offsets) / dataset.total_weight if dataset.has_offset else 0.0
    return math.log((positive_weight + parameter_count / 2) / (negative_weight + parameter_count / 2)) - mean_offset


def _sum_offsets(block: Any) -> float:
    return float((block.offset[:, 0] * (1 if block.weights is None else block.weights)).sum())
