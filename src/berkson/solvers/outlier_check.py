"""Checks a converged fit against a huge value, whose curvature can hide a large decrease of the objective.

While such a row saturates, Newton's steps in its column are as small as the value is large, and the fit appears to
have converged. The objective is convex, so trying much longer steps in that column settles whether it has.
"""

from itertools import product

import numpy as np

from berkson.data.dataset import Dataset
from berkson.data.matrices import Floats
from berkson.solvers.penalty import Penalty

MIN_ITERATIONS = 15  # Saturating a row until its loss is within the tolerance takes more.
_MIN_STANDARD_DEVIATION = 1e5  # Smaller columns show the decrease in Newton's decrement.
_STEP_GROWTH = 1e3
_MAX_STEP = 1e9
_MIN_RELATIVE_CHANGE = 1e-8  # of the objective; above the solver's tolerance


def find_lower_point(dataset: Dataset, penalty: Penalty, theta: Floats) -> tuple[Floats, int] | None:
    """Return a point with a lower objective, which differs from `theta` in one large column, and that column."""
    is_large = dataset.variance > _MIN_STANDARD_DEVIATION**2
    columns = np.flatnonzero(is_large if penalty.fixed is None else is_large & ~penalty.fixed).tolist()
    if not columns or (penalty.standardize and penalty.alpha):  # that penalty is as large as the curvature
        return None
    loss = dataset.compute_loss_gradient(theta).loss
    tolerance = _MIN_RELATIVE_CHANGE * loss
    for column, row, sign in product(columns, range(len(theta)), (1, -1)):
        lowest, min_change, step = None, -tolerance, _STEP_GROWTH / dataset.scale[column]
        while step < _MAX_STEP:
            trial = theta.copy()
            trial[row, 1 + column] += sign * step
            if bounds := penalty.bounds:
                trial[row, 1 + column] = np.clip(trial[row, 1 + column], bounds.lower[column], bounds.upper[column])
            change = dataset.compute_loss_gradient(trial).loss - loss
            change += _compute_penalty(penalty, trial, column) - _compute_penalty(penalty, theta, column)
            if change < min_change:
                lowest, min_change = trial, change
            elif not change < min_change + 2 * tolerance:
                break
            step *= _STEP_GROWTH
        if lowest is not None:
            return lowest, column
    return None


def _compute_penalty(penalty: Penalty, theta: Floats, column: int) -> float:
    coefs, strength = theta[:, 1 + column], penalty.alpha * (1 if penalty.factors is None else penalty.factors[column])
    return float(strength * ((1 - penalty.l1_ratio) / 2 * coefs @ coefs + penalty.l1_ratio * np.abs(coefs).sum()))
