"""Running the solver that the options select, and reporting its outcome in terms of the table's column names."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from berkson.data.dataset import Dataset
from berkson.data.matrices import Integers
from berkson.data.soft_labels import expand_soft_labels
from berkson.data.splitting import make_stratified_folds
from berkson.encoding.encoder import Encoder
from berkson.encoding.expressions import CategoricalInput
from berkson.errors import CoefficientLimitError, ColumnRangeError, ConvergenceError, SeparationError, format_option
from berkson.inference.metrics import evaluate_dataset
from berkson.kernels import extension
from berkson.model.bounds import resolve_bounds
from berkson.model.options import FitOptions
from berkson.model.separation import Separation, find_simple_separation
from berkson.report.text import format_count, format_list
from berkson.solvers.firth import MAX_FIRTH_COLUMNS
from berkson.solvers.fitting import fit_dataset
from berkson.solvers.options import DEFAULT_TOL, SolverOptions
from berkson.solvers.penalty import Penalty
from berkson.solvers.result import FitResult, FitStatus

if TYPE_CHECKING:
    from berkson.solvers.cross_validation import CrossValidationResult

_OPTIMALITY_TOLERANCE = 1e-6  # a relative gap in the objective that is negligible for any practical purpose
_FOLD_COUNT = 5
_MAX_PRUNING_OPERATIONS = 1e9  # about 0.1 s: a note needs some separating columns, not a minimal set


@dataclass
class Estimate:
    result: FitResult
    notes: list[str] = field(default_factory=list)
    fallback: str | None = None  # why the method or penalty is not the requested one
    cross_validation: "CrossValidationResult | None" = None


def estimate_coefficients(
    dataset: Dataset, encoder: Encoder, options: FitOptions, groups: Integers | None = None
) -> Estimate:
    """Cross-validation keeps the rows with equal `groups`, such as clusters or strata, in one fold."""
    try:
        if options.is_gradient_descent:
            return _fit_by_gradient_descent(dataset.with_hard_labels(), encoder, options)
        if options.alpha == "cv":
            return _fit_by_cross_validation(dataset, encoder, options, groups)
        if (
            options.alpha
            or options.firth
            or options.bounds
            or not (separation := find_simple_separation(dataset, encoder))
        ):
            return _fit_by_newton(dataset, encoder, options)
    except CoefficientLimitError as error:
        raise ValueError(f"{error}{_describe_widest_category(encoder)}") from None
    except SeparationError as error:
        separation = Separation(error.columns, [encoder.column_names[column] for column in error.columns])
    except ColumnRangeError as error:
        raise _describe_range_error(error, encoder) from None
    try:
        return _fit_separated_classes(dataset, encoder, options, separation)
    except ColumnRangeError as error:
        raise _describe_range_error(error, encoder) from None


def _describe_widest_category(encoder: Encoder) -> str:
    categories = [] if encoder.is_sparse else [node for node in encoder.inputs if isinstance(node, CategoricalInput)]
    if not categories:
        return ""
    widest = max(categories, key=lambda node: len(node.levels))
    return f" Or exclude columns: {widest.name!r} has the most levels, {len(widest.levels):,}."


def _describe_range_error(error: ColumnRangeError, encoder: Encoder) -> ColumnRangeError:
    return ColumnRangeError(
        f"the values of {_format_columns(error.columns, encoder)} are too large or too small to square, or some are "
        f"too far beyond the others; change their units, or list a missing-data code in {format_option('na_values')}",
        error.columns,
    )


def _format_columns(columns: Sequence[int], encoder: Encoder) -> str:
    return format_list([encoder.column_names[column] for column in columns], 30)


def _fit_by_newton(dataset: Dataset, encoder: Encoder, options: FitOptions) -> Estimate:
    alpha, bounds = float(options.alpha or 0), resolve_bounds(options.bounds, encoder)
    penalty = Penalty(alpha, float(options.l1_ratio), standardize=options.scale and alpha > 0, bounds=bounds)
    method = "firth" if options.firth else "newton"
    solver_options = SolverOptions(encoder.has_intercept, method=method, max_pruning_operations=_MAX_PRUNING_OPERATIONS)
    result = fit_dataset(dataset.with_hard_labels() if options.firth else dataset, penalty, solver_options)
    if not result.aliased:
        return Estimate(result)
    collinear, aliased = _format_columns(result.collinear, encoder), _format_columns(result.aliased, encoder)
    return Estimate(result, [f"Constant or collinear: {collinear}. Aliased, and set to 0: {aliased}."])


def _fit_separated_classes(dataset: Dataset, encoder: Encoder, options: FitOptions, separation: Separation) -> Estimate:
    cause, columns = f"classes are separated by {format_list(separation.names, 30)}", separation.columns
    if options.alpha is not None:
        remedy = f"increase or omit {format_option('alpha')}, or exclude those columns with {format_option('ignore')}"
        raise SeparationError(f"the {cause}, so the optimal coefficients are infinite; {remedy}", columns) from None
    # Firth's method has a row for each class, which a sandwich would take as independent.
    is_sandwich = options.robust or options.cluster or options.has_survey_design
    allows_firth = not (encoder.strata or options.bounds or (encoder.has_soft_labels and is_sandwich))
    # These do not affect the fit, and conflict with a penalty.
    options = replace(options, robust=False, cluster=None, survey_strata=None, population_size=None, interval="wald")
    if dataset.n_classes == 2 and allows_firth and len(encoder.column_names) <= MAX_FIRTH_COLUMNS:
        with suppress(ConvergenceError):  # the information can be numerically singular, which a penalty remedies
            estimate = _fit_by_newton(dataset, encoder, replace(options, firth=True))
            return replace(estimate, fallback=f"The {cause}, so this fit uses Firth's method.")
    estimate = _fit_by_newton(dataset, encoder, replace(options, alpha=1.0))
    return replace(estimate, fallback=f"The {cause}, so this fit has an L2 penalty, alpha = 1.")


def _fit_by_cross_validation(
    dataset: Dataset, encoder: Encoder, options: FitOptions, groups: Integers | None
) -> Estimate:
    from berkson.solvers.cross_validation import cross_validate

    assert dataset.partition is not None  # the loader keeps the rows in memory for this option
    partition = dataset.partition
    groups = partition.strata if groups is None else groups
    if encoder.has_soft_labels:
        partition, rows = expand_soft_labels(partition)
        groups = rows if groups is None else groups[rows]
    labels, weights = partition.labels, partition.weights
    search = cross_validate(
        partition,
        encoder.loss,
        [Penalty(0.0, float(options.l1_ratio), None, options.scale, bounds=resolve_bounds(options.bounds, encoder))],
        SolverOptions(encoder.has_intercept),
        make_stratified_folds(labels, weights, _FOLD_COUNT, groups, encoder.weight_type == "counts"),
        n_threads=options.n_threads,
    )
    note = f"Cross-validation on the training rows chose alpha = {search.result.penalty.alpha:.4g}."
    return Estimate(search.result, [note], cross_validation=search)


def _fit_by_gradient_descent(dataset: Dataset, encoder: Encoder, options: FitOptions) -> Estimate:
    solver_options = SolverOptions(
        fit_intercept=encoder.has_intercept,
        method=options.method,
        tol=DEFAULT_TOL[options.method] if options.iterations is None else None,
        max_iter=options.iterations,
        learning_rate=None if options.learning_rate == "auto" else float(options.learning_rate),
        shuffle=options.shuffle,
        seed=options.seed,
    )
    penalty = Penalty(float(options.alpha or 0), standardize=options.scale)
    training_dataset = dataset.with_loss(extension.BrierLoss()) if options.loss == "brier" else dataset
    result = fit_dataset(training_dataset, penalty, solver_options)
    if result.status is FitStatus.DIVERGED:
        assert result.history is not None
        costs = result.history.costs
        raise ValueError(
            f"the learning rate, {options.learning_rate}, is too large: the descent ended worse than it began "
            f"(cost {costs[0]:.9g}, then {costs[-1]:.9g}); lower {format_option('learning_rate')}"
        )
    return Estimate(result, _describe_optimality_gap(dataset, result, encoder, options))


def _describe_optimality_gap(dataset: Dataset, result: FitResult, encoder: Encoder, options: FitOptions) -> list[str]:
    """Return a note if the gradient descent `result` is not the optimum that Newton's method finds."""
    try:
        optimum = _fit_by_newton(dataset, encoder, options).result
    except SeparationError as error:
        cause = f"the classes are separated by {_format_columns(error.columns, encoder)}"
        return [f"There is no optimum: {cause}, so more steps would only make the coefficients larger."]
    except (ConvergenceError, ValueError) as error:
        return [f"Gradient descent may have stopped short of the optimum; Newton's method could not check it: {error}"]
    alpha, scale = result.penalty.alpha, dataset.scale if options.scale else 1.0

    def compute_objective(fit: FitResult) -> float:
        metrics = evaluate_dataset(dataset, fit.coef, fit.intercept, n_threads=options.n_threads)
        return metrics.log_loss + alpha / 2 * float(np.square(fit.coef * scale).sum()) / metrics.total_weight

    actual, minimum = compute_objective(result), compute_objective(optimum)
    if actual - minimum <= _OPTIMALITY_TOLERANCE * minimum:
        return []
    iterations = format_count(result.n_iter, "step" if options.method == "batch" else "epoch")
    quantity = "cost with its penalty" if alpha else "cost"
    hint = "The Brier loss has a different minimum" if options.loss == "brier" else "More iterations get closer"
    return [
        f"Stopped short of the optimum after {iterations}: the {quantity} is {actual:.9f}, and could be {minimum:.9f}. "
        f"{hint}; {format_option('method', 'newton')} gives the optimum."
    ]
