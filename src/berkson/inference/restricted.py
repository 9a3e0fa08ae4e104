"""Likelihood-ratio statistics, from fits in which some coefficients are fixed at zero."""

from collections.abc import Callable
from functools import partial

import numpy as np

from berkson.inference.likelihood import FittedLikelihood
from berkson.solvers.firth import start_firth_solver
from berkson.solvers.firth_objective import FirthObjective
from berkson.solvers.firth_solver import FirthSolver
from berkson.solvers.fitting import fit_dataset
from berkson.solvers.options import SolverOptions
from berkson.solvers.penalty import Penalty

_FINAL_DECREMENT = 1e-10


def make_restricted_fitter(likelihood: FittedLikelihood, is_firth: bool) -> Callable[[slice], float]:
    """Return a function that gives the likelihood-ratio statistic of a span of columns."""
    if not is_firth:
        return partial(_compute_statistic, likelihood)
    dataset = likelihood.dataset.with_hard_labels()  # on which Firth's method is defined
    dataset.compute_column_statistics(bool(likelihood.is_estimated[0, 0]))
    theta = dataset.pack_theta(*likelihood.dataset.unpack_theta(likelihood.theta))
    optimum = start_firth_solver(dataset, likelihood.is_estimated[0], theta)
    optimum.minimize_objective(_FINAL_DECREMENT)
    return partial(_compute_penalized_statistic, likelihood, optimum)


def _compute_statistic(likelihood: FittedLikelihood, span: slice) -> float:
    is_kept = np.asarray(likelihood.is_estimated.any(axis=0))
    is_kept[1:][span] = False
    dataset = likelihood.dataset.select_columns(np.flatnonzero(is_kept[1 : 1 + likelihood.dataset.n_columns]))
    theta = dataset.make_zero_theta()
    if is_kept.any():
        result = fit_dataset(dataset, Penalty(), SolverOptions(fit_intercept=bool(is_kept[0])))
        theta = dataset.pack_theta(result.coef, result.intercept)
    return 2 * float(dataset.compute_loss_gradient(theta).loss - likelihood.loss)


def _compute_penalized_statistic(likelihood: FittedLikelihood, optimum: FirthSolver, span: slice) -> float:
    """The penalty remains that of the full model (Heinze and Schemper 2002)."""
    is_estimated, objective = likelihood.is_estimated[0], optimum.objective
    assert isinstance(objective, FirthObjective)
    constraints = objective.transform_contrasts(np.eye(len(is_estimated))[1:][span][is_estimated[1:][span]])
    solver = FirthSolver(objective, objective.evaluate_at(np.zeros(constraints.shape[1])))
    if not (directions := np.linalg.qr(constraints.T, "complete")[0][:, len(constraints) :]).size:
        return 2 * (solver.iterate.value - optimum.predicted_minimum)
    solver.minimize_objective(_FINAL_DECREMENT, directions=np.ascontiguousarray(directions))
    return 2 * (solver.predicted_minimum - optimum.predicted_minimum)
