"""Corrects a sandwich covariance of Firth's estimate for separation.

A sandwich is built from residuals, which nearly vanish in the separated rows, so it is far too small along the
separating directions. It remains valid for every coefficient that those directions leave unchanged.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from berkson.diagnostics.separation import find_separating_subspace
from berkson.inference.likelihood import FittedLikelihood
from berkson.inference.wald import Covariance
from berkson.solvers.cost_model import make_exact_strategy
from berkson.solvers.newton import CONVERGED, MAX_ITERATIONS_BEFORE_DIAGNOSTICS, NewtonMinimizer
from berkson.solvers.options import SolverOptions
from berkson.solvers.penalty import Penalty

_MIN_VARIANCE_FRACTION = 1e-8  # A smaller addition to a coefficient's variance is rounding error.


def add_separated_variance(likelihood: FittedLikelihood, sandwich: Covariance) -> tuple[Covariance, NDArray[np.bool_]]:
    """Add the model-based variance along the separating directions. Also return which coefficients that changes."""
    dataset, is_estimated = likelihood.dataset, likelihood.is_estimated[0]
    options, penalty = SolverOptions(bool(is_estimated[0])), Penalty(fixed=~is_estimated[1:])
    minimizer = NewtonMinimizer(dataset, penalty, options, likelihood.theta, make_exact_strategy(dataset))
    if minimizer.minimize_objective(0, MAX_ITERATIONS_BEFORE_DIAGNOSTICS, check_degeneracy=True) == CONVERGED:
        return sandwich, np.zeros(len(is_estimated), bool)
    directions = find_separating_subspace(dataset, is_estimated, minimizer.theta)
    information = directions.T @ dataset.compute_hessian(likelihood.theta) @ directions
    if sandwich.basis is not None:
        submatrix = np.ix_(is_estimated, is_estimated)
        directions[is_estimated] = np.linalg.solve(sandwich.basis[submatrix].T, directions[is_estimated])
    addition = replace(sandwich, matrix=directions @ np.linalg.solve(information, directions.T))
    total = replace(sandwich, matrix=sandwich.matrix + (addition.matrix + addition.matrix.T) / 2)
    variances, added_variances = total.compute_coefficient_variances()[0], addition.compute_coefficient_variances()[0]
    return total, is_estimated & (added_variances > _MIN_VARIANCE_FRACTION * variances)
