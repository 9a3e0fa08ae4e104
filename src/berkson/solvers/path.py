"""Fits along a descending sequence of alphas. `penalty.alpha` is ignored."""

from collections.abc import Iterator

import numpy as np

from berkson.data.dataset import Dataset
from berkson.data.matrices import Floats
from berkson.solvers.driver import NewtonDriver
from berkson.solvers.options import SolverOptions
from berkson.solvers.penalty import Penalty
from berkson.solvers.result import FitResult
from berkson.solvers.working_set import compute_screening_scores


def make_alpha_grid(dataset: Dataset, penalty: Penalty, options: SolverOptions, count: int) -> Floats:
    """Return `count` log-spaced alphas, from one that shrinks the coefficients to 0 to one with almost no effect."""
    dataset.compute_column_statistics(options.fit_intercept)
    total_weight, factors = dataset.total_weight, penalty.factors
    if penalty.l1_ratio:
        null_theta = NewtonDriver(dataset, penalty, options).fit_null_model()
        scores = compute_screening_scores(dataset.compute_loss_gradient(null_theta).gradient, dataset, penalty)
        # The margin keeps rounding error from making a coefficient non-zero at the first alpha.
        max_alpha = (1 + 1e-9) * scores.max(initial=0, where=scores < np.inf) or 1.0
        return np.geomspace(max_alpha, max_alpha * (1e-3 if total_weight > dataset.n_columns else 1e-2), count)
    # An L2 penalty halves a coefficient when it equals the curvature of the loss along that column.
    variances = (dataset.variance > 0) * 1.0 if penalty.standardize else dataset.variance
    if factors is not None:
        variances = variances[factors > 0] / factors[factors > 0]
    variances = variances[variances > 0] if variances.any() else np.ones(1)
    min_alpha = min(total_weight * 1e-5, 0.01) * np.median(variances)
    return np.geomspace(10 * total_weight * variances.max(), min_alpha, count)


def fit_path(
    dataset: Dataset, penalty: Penalty, options: SolverOptions, alphas: Floats, is_default_grid: bool = False
) -> Iterator[FitResult]:
    """Yield the fit for each of `alphas`. `is_default_grid` says that `make_alpha_grid` made them for this dataset."""
    driver = NewtonDriver(dataset, penalty, options)
    if is_default_grid and penalty.l1_ratio:  # the null model is then the solution at the first alpha
        driver.fit_null_model()
    remaining = alphas.tolist()
    while remaining:
        yield driver.fit_alpha(remaining.pop(0), remaining)
