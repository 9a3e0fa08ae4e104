"""Runs batch or stochastic gradient descent."""

from math import log
from typing import NamedTuple

import numpy as np

from berkson.data.dataset import Dataset
from berkson.data.matrices import Floats, open_matrix_without_duplicates
from berkson.data.partition import Partition
from berkson.kernels import extension
from berkson.solvers.options import SolverOptions
from berkson.solvers.penalty import Penalty
from berkson.solvers.result import FitResult, FitStatus, GradientDescentHistory

_ITERATIONS_PER_CALL = 65_536  # so that a huge max_iter allocates no history for iterations that never run
_MAX_SPARSE_STEP = 1e100  # a batch that changes the raw predictions by less cannot overflow them


class SgdState(NamedTuple):
    """What one epoch of online learning passes to the next."""

    coef: Floats
    intercept: Floats
    center: Floats  # of the first batch, like `scale`
    scale: Floats
    epoch_count: int
    rows_seen: int  # in all epochs; it determines the adaptive rate


def run_gradient_descent(
    dataset: Dataset, penalty: Penalty, options: SolverOptions, start: tuple[Floats, Floats] | None = None
) -> FitResult:
    if has_statistics := _needs_statistics(dataset, penalty, options):
        _prepare_dataset(dataset, penalty, options)
    center, scale = _get_scaling(dataset, penalty)
    solver = _create_solver(dataset, penalty, options, start)
    history = GradientDescentHistory(*_run_iterations(solver, options.iteration_limit), center, scale)
    if not has_statistics and (solver.has_diverged() or not history.costs[-1] < history.costs[0]):
        _prepare_dataset(dataset, penalty, options)  # raises if X is the cause
    if solver.has_diverged():
        status = FitStatus.DIVERGED
    elif penalty.alpha == 0 and _is_separated(dataset, history.costs[-1]):
        status = FitStatus.SEPARATED
    else:
        status = FitStatus.CONVERGED if solver.has_converged() else FitStatus.MAX_ITER_REACHED
    return _make_result(dataset, penalty, options, solver.theta, status, history)


def run_sgd_epoch(
    dataset: Dataset, penalty: Penalty, options: SolverOptions, state: SgdState | None = None
) -> tuple[FitResult, SgdState]:
    """Run one epoch on a new batch of rows. The status is DIVERGED if the updates overflowed."""
    options = options._replace(method="sgd", tol=None)
    _prepare_dataset(dataset, penalty, options)
    if state is None:
        center, scale = _get_scaling(dataset, penalty)
        start, epoch_count, rows_seen = None, 0, dataset.n_rows
    else:
        center, scale = state.center, state.scale
        start = (state.coef, state.intercept)
        epoch_count = state.epoch_count
        rows_seen = state.rows_seen + dataset.n_rows
        variance = scale**2 if penalty.standardize else dataset.variance
        dataset.statistics = extension.ColumnStatistics(dataset.mean, variance, center)
    solver = _create_solver(dataset, penalty, options, start, epoch_count, rows_seen)
    history = GradientDescentHistory(*_run_iterations(solver, 1), center, scale)
    status = FitStatus.MAX_ITER_REACHED if len(history.learning_rates) else FitStatus.DIVERGED
    result = _make_result(dataset, penalty, options, solver.theta, status, history)
    return result, SgdState(result.coef, result.intercept, center, scale, epoch_count + result.n_iter, rows_seen)


def run_sparse_sgd_epoch(
    batch: Partition,
    loss: "extension.Loss",
    penalty: Penalty,
    options: SolverOptions,
    state: SgdState,
    scaling: "extension.SparseScaling | None",
) -> tuple[float, float] | None:
    """Update the coefficients of `state` in place, without a pass over all the columns. Return the cost and the rate.

    Return None, with nothing changed, if a value is not finite or might overflow: `run_sgd_epoch` reports that.
    """
    matrix, (_, labels, weights, offset, *_) = open_matrix_without_duplicates(batch.X), batch
    assert isinstance(matrix, extension.SparseMatrix)
    updater = extension.SparseUpdater(matrix, labels, loss, weights, offset, options.fit_intercept, scaling)
    n_rows = len(labels)
    total_weight, row_count = (n_rows, n_rows) if weights is None else (weights.sum(), np.count_nonzero(weights))
    squared_norm, decay = updater.sum_squared_norms() / total_weight, penalty.alpha / total_weight
    rate = options.learning_rate or extension.compute_initial_rate(loss, squared_norm, decay, state.rows_seen + n_rows)
    unit_rate = rate * row_count / total_weight  # of a row of weight 1
    max_decay = unit_rate * decay * (1 if weights is None else weights.max())
    if not (rate * squared_norm < _MAX_SPARSE_STEP and max_decay <= 2):
        return None
    seed = _get_epoch_seed(options, state.epoch_count)
    updater.update_coefficients(state.coef, state.intercept, unit_rate, decay, options.shuffle, seed)
    logs = np.empty((n_rows, loss.n_classes))
    extension.predict_rows(matrix, loss, state.coef, state.intercept, offset, extension.LOG_PROBABILITIES, logs)
    losses = -logs[np.arange(n_rows), labels]
    return float((losses if weights is None else losses * weights).sum() / total_weight), rate


def _needs_statistics(dataset: Dataset, penalty: Penalty, options: SolverOptions) -> bool:
    """They take as long as an epoch or two. With weights, only they reveal a NaN in a row that the updates skip."""
    is_rate_from_statistics = options.learning_rate is None and not dataset.is_sparse
    is_plain_sgd = options.method == "sgd" and options.tol is None and not penalty.standardize
    return not is_plain_sgd or is_rate_from_statistics or dataset.has_weights


def _prepare_dataset(dataset: Dataset, penalty: Penalty, options: SolverOptions) -> None:
    dataset.compute_column_statistics(bool(penalty.standardize and options.fit_intercept), exact_center=True)
    if penalty.standardize:
        dataset.check_tiny_columns()


def _get_scaling(dataset: Dataset, penalty: Penalty) -> tuple[Floats, Floats]:
    if penalty.standardize:
        return dataset.center, dataset.scale
    return np.zeros(dataset.n_columns), np.ones(dataset.n_columns)


def _create_solver(
    dataset: Dataset,
    penalty: Penalty,
    options: SolverOptions,
    start: tuple[Floats, Floats] | None,
    epoch_count: int = 0,
    rows_seen: int | None = None,
) -> "extension.GradientDescent":
    theta = dataset.pack_theta(*start) if start else dataset.make_zero_theta()
    block = dataset.open_whole_block() if options.method == "sgd" else None
    objective = extension.Objective(block or dataset.evaluator, options.fit_intercept, penalty.standardize)
    penalty.configure_objective(objective, penalty.alpha)
    if block is None:
        return extension.BatchGradientDescent(objective, theta, options.learning_rate, options.tol)
    updater = None
    if isinstance(matrix := block.matrix, extension.SparseMatrix):
        scaling = extension.SparseScaling(dataset.center, dataset.scale) if penalty.standardize else None
        if scaling is None or scaling.is_deferrable:
            rows = block.labels, block.loss, block.weights, block.offset
            updater = extension.SparseUpdater(matrix, *rows, options.fit_intercept, scaling)
    return extension.StochasticGradientDescent(
        objective, theta, options.learning_rate, options.tol, options.shuffle, _get_epoch_seed(options, epoch_count),
        not epoch_count, rows_seen, updater, dataset.pool.map if dataset.pool else None,
    )  # fmt: skip


def _get_epoch_seed(options: SolverOptions, epoch_count: int) -> int:
    seed = int(np.random.default_rng().integers(2**62)) if options.seed is None else options.seed
    return (seed + epoch_count) % 2**64


def _run_iterations(solver: "extension.GradientDescent", max_iter: int) -> tuple[Floats, Floats]:
    """Return the costs and the learning rates."""
    costs, rates = [np.array([solver.cost])], []
    for completed in range(0, max_iter, _ITERATIONS_PER_CALL):
        requested = min(_ITERATIONS_PER_CALL, max_iter - completed)
        new_costs, new_rates = solver.run_iterations(requested)
        costs.append(new_costs)
        rates.append(new_rates)
        if len(new_rates) < requested:
            break
    return np.concatenate(costs), np.concatenate(rates)


def _is_separated(dataset: Dataset, cost: float) -> bool:
    """A misclassified row would by itself add log(2) times its weight to the loss."""
    if dataset.has_offset:
        return False
    total_weight = dataset.total_weight if dataset.has_weights else dataset.n_rows
    return cost * total_weight < log(2) * min(dataset.map_partitions(_find_min_weight)) * (1 - 1e-9)


def _find_min_weight(block: "extension.Block") -> float:
    return 1.0 if block.weights is None else float(block.weights.min(initial=np.inf, where=block.weights > 0))


def _make_result(
    dataset: Dataset,
    penalty: Penalty,
    options: SolverOptions,
    theta: Floats,
    status: FitStatus,
    history: GradientDescentHistory,
) -> FitResult:
    coef, intercept = dataset.unpack_theta(theta)
    return FitResult(
        coef, intercept, dataset.loss, penalty, options, len(history.learning_rates), status, history=history
    )
