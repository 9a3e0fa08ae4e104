"""`logistic_path`."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from berkson.data.matrices import Floats
from berkson.estimators.fit_warnings import emit_fit_warnings
from berkson.estimators.training_data import make_dataset
from berkson.estimators.validation import add_bounds, validate_alphas, validate_newton_options, validate_penalty
from berkson.solvers.path import fit_path, make_alpha_grid


class PenaltyPath(NamedTuple):
    """The result of `logistic_path`."""

    alphas: Floats
    coefs: Floats
    intercepts: Floats
    classes: NDArray[Any]


def logistic_path(
    X: Any,
    y: Any,
    sample_weight: Any = None,
    offset: Any = None,
    *,
    l1_ratio: float,
    alphas: Any = 100,
    penalty_factor: Any = None,
    lower_bounds: Any = None,
    upper_bounds: Any = None,
    fit_intercept: bool = True,
    standardize: bool = False,
    class_weight: Any = None,
    tol: float = 1e-9,
    n_threads: int | None = None,
) -> PenaltyPath:
    """Fit `LogisticRegression` at each of a descending sequence of penalties, with warm starts.

    Parameters
    ----------
    X, y, sample_weight, offset
        As in `LogisticRegression.fit`.
    l1_ratio : float
        0 for ridge, 1 for the lasso, and between them for the elastic net.
    alphas : int or array-like of shape (n_alphas,), default=100
        The values, or the size of a logarithmic grid. With an L1 penalty the grid starts at the smallest alpha that
        zeroes every penalized coefficient, and ends at 1e-3 of that (1e-2 unless the rows outnumber the columns).
        For ridge it runs from coefficients of almost 0 to an almost unpenalized fit.
    penalty_factor, lower_bounds, upper_bounds, fit_intercept, standardize, class_weight, tol, n_threads
        As in `LogisticRegression`.

    Returns
    -------
    alphas : ndarray of shape (n_alphas,)
        In descending order. This and the other results are the fields of a named tuple.
    coefs : ndarray of shape (n_alphas, 1, n_features), or (n_alphas, n_classes, n_features) for three or more classes
    intercepts : ndarray of shape (n_alphas, 1), or (n_alphas, n_classes)
    classes : ndarray of shape (n_classes,)

    Examples
    --------
    >>> from berkson import logistic_path
    >>> X, y = [[1], [2], [3], [4], [5], [6]], [0, 0, 1, 0, 1, 1]
    >>> logistic_path(X, y, l1_ratio=1, alphas=[10, 0]).coefs[:, 0, 0].round(3)
    array([0.   , 1.214])
    """
    dataset, classes = make_dataset(X, y, sample_weight, offset, class_weight=class_weight, n_threads=n_threads)
    with dataset:
        penalty = validate_penalty(dataset.n_columns, 0.0, l1_ratio, penalty_factor, standardize)
        penalty = add_bounds(penalty, dataset.n_columns, lower_bounds, upper_bounds)
        options, grid = validate_newton_options(fit_intercept, tol), validate_alphas(alphas)
        is_default_grid = isinstance(grid, int)
        if isinstance(grid, int):
            grid = make_alpha_grid(dataset, penalty, options, grid)
        intercepts = np.empty((len(grid), dataset.raw_output_count))
        coefs = np.empty((*intercepts.shape, dataset.n_columns))
        for index, result in enumerate(fit_path(dataset, penalty, options, grid, is_default_grid)):
            coefs[index], intercepts[index] = result.coef, result.intercept
    emit_fit_warnings(result)  # the weakest penalty has every aliased column
    return PenaltyPath(grid, coefs, intercepts, classes)
