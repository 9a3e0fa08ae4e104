"""Profile-likelihood confidence intervals of an unpenalized fit, for any number of classes."""

import numpy as np

from berkson.data.matrices import Floats
from berkson.errors import ConvergenceError
from berkson.inference.distributions import compute_critical_value
from berkson.inference.likelihood import FittedLikelihood
from berkson.inference.profile_search import FINAL_DECREMENT, find_interval
from berkson.inference.summary import Summary
from berkson.inference.wald import Covariance
from berkson.report.text import format_list
from berkson.solvers.firth_objective import Iterate, SmoothObjective
from berkson.solvers.firth_solver import FirthSolver
from berkson.solvers.whitening import compute_block_information, run_in_basis


class _LikelihoodObjective(SmoothObjective):
    """The loss as a function of the estimated parameters' change from the optimum, in the basis of `covariance`."""

    def __init__(self, likelihood: FittedLikelihood, covariance: Covariance) -> None:
        self._likelihood, self._covariance = likelihood, covariance
        self._indices = np.flatnonzero(likelihood.is_estimated)

    def transform_gradient(self, gradient: Floats) -> Floats:
        return self._covariance.change_basis(gradient.ravel())[self._indices]

    def evaluate_at(self, parameters: Floats) -> Iterate:
        dataset, basis = self._likelihood.dataset, self._covariance.basis
        change = np.zeros_like(self._likelihood.theta)
        change.flat[self._indices] = parameters
        theta = self._likelihood.theta + (change if basis is None else change @ basis)
        sums = dataset.compute_loss_gradient(theta)
        information = dataset.sum_partitions(run_in_basis, compute_block_information, theta, basis)
        information = np.ascontiguousarray(information[np.ix_(self._indices, self._indices)])
        gradient = Covariance.change_basis(self._covariance, sums.gradient.ravel())[self._indices]  # by theta itself
        return Iterate(parameters, float(sums.loss), gradient, np.zeros(len(parameters)), information)


def add_profile_intervals(summary: Summary) -> None:
    """Replace the Wald intervals of `summary`, which still has its training rows and a model-based covariance."""
    likelihood, covariance, intervals = summary._likelihood, summary.get_theta_covariance(), summary.interval
    assert likelihood is not None and intervals is not None
    z, objective = compute_critical_value(summary.confidence_level), _LikelihoodObjective(likelihood, covariance)
    bounds, failed = intervals.reshape(-1, 2).copy(), []
    with likelihood.reopen_dataset():
        optimum = FirthSolver(objective, objective.evaluate_at(np.zeros(likelihood.is_estimated.sum())))
        optimum.minimize_objective(FINAL_DECREMENT)
        for index in np.flatnonzero(np.isfinite(bounds[:, 0])):
            contrast = objective.transform_gradient(summary.make_jacobian(np.array([index])))
            try:
                bounds[index] = summary.coef.flat[index] + np.array(find_interval(optimum, contrast, z))
            except ConvergenceError:
                failed.append(summary.terms[index % len(summary.terms)])
    summary.interval = bounds.reshape(intervals.shape)
    summary.notes.append("Intervals come from the profile likelihood; p-values come from z.")
    if failed:
        summary.notes.append(f"The profile of {format_list(failed)} did not converge, so z is used.")
