"""`cross_check`: refit with the pure-Python reference, and compare."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from berkson import reference
from berkson.data.matrices import Floats, to_dense
from berkson.data.partition import Partition
from berkson.data.prediction import PROBABILITIES, RAW_PREDICTIONS, predict_rows
from berkson.data.soft_labels import expand_soft_labels
from berkson.data.strata import compute_choice_log_probabilities
from berkson.estimators.base import restore_result
from berkson.estimators.strata import restore_partition
from berkson.kernels import extension
from berkson.reference import conditional, ordinal
from berkson.solvers.penalty import Penalty
from berkson.solvers.result import FitResult

# Relative, and twice the default `tol` of Newton's method.
_OBJECTIVE_TOLERANCE = 2e-9
# The objective is flat at its minimum, so probabilities can differ by about the square root of its tolerance.
_PROBABILITY_TOLERANCE = 1e-4
# Two runs of gradient descent take the same steps, and differ only by rounding error, which large steps amplify.
_GRADIENT_DESCENT_TOLERANCE = 1e-6
# Iterations of the reference's innermost loops: about a minute.
_MAX_OPERATION_COUNT = 1e9
_OPERATIONS_PER_ROW = 40  # the function calls and logarithms, in the same units
_TYPICAL_NEWTON_ITERATIONS = 10

_REFERENCE_BY_LOSS = {extension.OrdinalLoss: ordinal, extension.ConditionalLoss: conditional}


@dataclass(frozen=True)
class CrossCheck:
    """The largest differences between a fit and the reference's.

    Attributes
    ----------
    agrees : bool
        For Newton's and Firth's methods, whether the probabilities are within 1e-4 and the objectives within 2e-9.
        For gradient descent, whether the probabilities and the coefficients are within 1e-6; the latter relative to
        the largest coefficient, if that is over 1.
    probability_difference : float
        Over the training rows.
    objective_difference : float
        Relative, and positive if the reference's objective is lower.
    coef_difference : float
        On scaled columns. Equally good fits to collinear columns can differ, so it counts only for gradient descent.

    Examples
    --------
    >>> from berkson import LogisticRegression, cross_check
    >>> X, y = [[1], [2], [3], [4]], [0, 1, 0, 1]
    >>> model = LogisticRegression().fit(X, y)
    >>> model.coef_ += 0.01
    >>> result = cross_check(model, X, y)
    >>> result.agrees, result.objective_difference > 0
    (False, True)
    """

    agrees: bool
    probability_difference: float
    objective_difference: float
    coef_difference: float


def cross_check(
    estimator: Any, X: Any, y: Any, sample_weight: Any = None, offset: Any = None, *, strata: Any = None
) -> CrossCheck:
    """Refit with `berkson.reference`, and compare the results.

    Newton's and Firth's methods must match the reference's optimum. Gradient descent must match the reference after the
    same steps, converged or not; `partial_fit` on several batches cannot be replayed. A problem that would take the
    reference over a minute raises `ValueError`.

    Parameters
    ----------
    estimator : fitted berkson estimator
    X, y, sample_weight, offset, strata
        The arguments that `estimator.fit` was given.

    Returns
    -------
    CrossCheck

    Examples
    --------
    >>> from berkson import LogisticRegression, cross_check
    >>> X, y = [[1], [2], [3], [4], [5], [6]], [0, 0, 1, 0, 1, 1]
    >>> cross_check(LogisticRegression().fit(X, y), X, y).agrees
    True
    """
    result = restore_result(estimator, offset, "cross_check")
    partition, _ = restore_partition(estimator, X, y, sample_weight, offset, strata)
    estimator._check_columns(X, partition.X.shape[1])
    return cross_check_result(partition, result)


def cross_check_result(partition: Partition, result: FitResult) -> CrossCheck:
    """Compare `result` with the reference's fit to its training rows."""
    if partition.labels.dtype.kind == "f":  # by definition, a soft label is a weighted row for each class
        partition, _ = expand_soft_labels(partition)
    _check_operation_count(result, len(partition.labels), _count_row_visits(partition, result))
    has_positive_weight = np.ones(len(partition.labels), bool) if partition.weights is None else partition.weights > 0
    rows = partition.take_rows(np.flatnonzero(has_positive_weight))
    problem, means, scales = _build_problem(rows, result)
    actual = np.column_stack([result.intercept[: len(result.coef)] + result.coef @ means, result.coef * scales])
    if family := _REFERENCE_BY_LOSS.get(type(result.loss)):
        actual = np.append(actual, [result.intercept[1:] - result.intercept[0]], axis=1)
        return _cross_check_family(family, problem, rows, result, actual)
    is_firth = result.options.method == "firth"
    if result.history is not None:
        expected = _replay_gradient_descent(problem, result, result.history.learning_rates, has_positive_weight)
    else:
        expected = _find_firth_optimum(problem, actual.tolist()) if is_firth else reference.newton(problem)

    probabilities = predict_rows(rows.X, result.loss, result.coef, result.intercept, rows.offset, PROBABILITIES)
    expected_probabilities = [
        reference.hypothesis(expected, *row) for row in zip(problem.X, problem.offsets, strict=True)
    ]
    probability_difference = float(np.abs(probabilities - expected_probabilities).max())
    compute_objective = reference.compute_firth_objective if is_firth else reference.objective
    objective_difference = compute_objective(problem, actual.tolist()) - compute_objective(problem, expected)
    objective_difference /= reference.objective(problem, expected) or 1.0
    differences = actual - expected
    if result.loss.is_shift_invariant:
        differences -= differences.mean(axis=0)
    coef_difference = float(np.abs(differences).max())
    if result.history is not None:
        magnitude = max(1.0, float(np.abs(expected).max()))
        agrees = max(probability_difference, coef_difference / magnitude) <= _GRADIENT_DESCENT_TOLERANCE
    else:
        agrees = _is_same_optimum(probability_difference, objective_difference)
    return CrossCheck(agrees, probability_difference, objective_difference, coef_difference)


def _find_firth_optimum(problem: reference.Problem, actual: reference.Matrix) -> reference.Matrix:
    """Return the reference's own minimum, unless `actual` is lower: then the minimum that it reaches from there."""
    expected = reference.firth(problem)
    difference = reference.compute_firth_objective(problem, actual) - reference.compute_firth_objective(
        problem, expected
    )
    is_local = difference < -_OBJECTIVE_TOLERANCE * reference.objective(problem, expected)
    return reference.firth(problem, actual) if is_local else expected


def _cross_check_family(
    family: Any, problem: reference.Problem, rows: Partition, result: FitResult, actual: Floats
) -> CrossCheck:
    """`family` is a module of the reference, and `actual` is the fit in its layout."""
    expected = family.find_optimum(problem)
    output = PROBABILITIES if rows.strata is None else RAW_PREDICTIONS
    probabilities = predict_rows(rows.X, result.loss, result.coef, result.intercept, rows.offset, output)
    if rows.strata is not None:
        probabilities = np.exp(compute_choice_log_probabilities(probabilities[:, 0], rows.strata))
    probability_difference = float(np.abs(probabilities - family.compute_all_probabilities(problem, expected)).max())
    minimum = family.compute_objective(problem, expected)
    objective_difference = (family.compute_objective(problem, actual.tolist()) - minimum) / (minimum or 1.0)
    agrees = _is_same_optimum(probability_difference, objective_difference)
    return CrossCheck(agrees, probability_difference, objective_difference, float(np.abs(actual - expected).max()))


def _is_same_optimum(probability_difference: float, objective_difference: float) -> bool:
    return probability_difference <= _PROBABILITY_TOLERANCE and abs(objective_difference) <= _OBJECTIVE_TOLERANCE


def _count_row_visits(partition: Partition, result: FitResult) -> int:
    """Return how many rows of a binary problem would take the reference as long."""
    if partition.strata is not None:  # a row is added to the subsets of each size
        return 6 * int(np.bincount(partition.strata, partition.labels)[partition.strata].sum())
    return len(partition.labels) * (6 if result.loss.extra_parameter_count else 1)


def _check_operation_count(result: FitResult, n_rows: int, visit_count: int) -> None:
    size = result.coef.size + result.intercept.size
    count: float
    if result.history is not None:
        count, remedy = result.n_iter * n_rows * (_OPERATIONS_PER_ROW + 3 * size), "rows or steps"
    else:
        hessian_count = 4 if result.options.method == "firth" else 1
        factorization_count = 1 if result.penalty.is_smooth else 20
        per_hessian = size * (visit_count * (_OPERATIONS_PER_ROW + size) / 2 + factorization_count * size**2 / 6)
        count, remedy = hessian_count * _TYPICAL_NEWTON_ITERATIONS * per_hessian, "rows or columns"
    if count > _MAX_OPERATION_COUNT:
        raise ValueError(
            f"{n_rows:,} rows and {size:,} coefficients would take the plain-Python reference about "
            f"{count / _MAX_OPERATION_COUNT:,.1f} minutes, and the limit is 1. Check a fit with fewer {remedy}."
        )


def _build_problem(rows: Partition, result: FitResult) -> tuple[reference.Problem, list[float], list[float]]:
    """Return the reference's problem, and the means and scales that were applied to its columns."""
    (n_rows, n_columns), fit_intercept = rows.X.shape, result.options.fit_intercept
    X, means, scales = to_dense(rows.X).tolist(), [0.0] * n_columns, [1.0] * n_columns
    weights = [1.0] * n_rows if rows.weights is None else rows.weights.tolist()
    if result.history is None or result.penalty.standardize:
        X, means, scales = reference.scale_features(X, weights, fit_intercept)
    offsets = np.zeros((n_rows, result.loss.raw_output_count)) if rows.offset is None else rows.offset
    l2, l1 = _expand_penalty(result.penalty, np.array(scales))
    problem = reference.Problem(X, rows.labels.tolist(), weights, offsets.tolist(), l2, l1, fit_intercept=fit_intercept)
    if bounds := result.penalty.bounds:
        problem.bounds = list(zip((bounds.lower * scales).tolist(), (bounds.upper * scales).tolist(), strict=True))
    problem.strata = None if rows.strata is None else rows.strata.tolist()
    return problem, means, scales


def _expand_penalty(penalty: Penalty, scales: Floats) -> tuple[list[float], list[float]]:
    """Return the L2 and the L1 weight of each scaled column."""
    alphas = penalty.alpha * (np.ones(len(scales)) if penalty.factors is None else penalty.factors)
    units = 1.0 if penalty.standardize else scales
    return (alphas * (1 - penalty.l1_ratio) / units**2).tolist(), (alphas * penalty.l1_ratio / units).tolist()


def _replay_gradient_descent(
    problem: reference.Problem, result: FitResult, learning_rates: Floats, has_positive_weight: NDArray[np.bool_]
) -> reference.Matrix:
    options = result.options
    rates = [options.learning_rate or rate for rate in learning_rates.tolist()]
    if options.method == "batch":
        return reference.batch_descent(problem, rates)
    if options.shuffle and options.seed is None:
        raise ValueError("The reference cannot repeat a shuffle that had no seed: fit with an integer random_state")
    problem_indices = np.cumsum(has_positive_weight) - 1
    orders = extension.generate_row_orders(len(has_positive_weight), options.shuffle, options.seed or 0)
    epochs = (problem_indices[order[has_positive_weight[order]]].tolist() for order in orders)
    is_brier = isinstance(result.loss, extension.BrierLoss)
    return reference.stochastic_descent(problem, zip(rates, epochs, strict=False), is_brier)
