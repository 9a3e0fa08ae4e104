"""Selecting a penalty by held-out log loss, or by a score that the caller computes."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from berkson.data.dataset import Dataset
from berkson.data.matrices import Floats
from berkson.data.partition import Partition, estimate_pass_time, select_classes
from berkson.data.splitting import Split
from berkson.data.threads import ThreadPool, count_threads
from berkson.kernels import extension
from berkson.solvers.absent_classes import insert_absent_classes
from berkson.solvers.options import SolverOptions
from berkson.solvers.path import fit_path, make_alpha_grid
from berkson.solvers.penalty import Penalty
from berkson.solvers.result import FitResult

_PASSES_PER_FIT = 10  # an estimate, to decide whether threads amortize their cost
# With this many coefficients, the fits at the weak end of a generated grid can take 20 times as long as all the others.
_MIN_TRUNCATED_COEFFICIENTS = 500
_OVERFITTED_RATIO_TO_MINIMUM, _OVERFITTED_RATIO_TO_FIRST = 2.0, 1.2  # of a fold's held-out losses


class CrossValidationResult(NamedTuple):
    result: FitResult  # at the selected penalty, on all the rows; `n_iter` counts the whole path
    alphas: Floats  # (n_penalties, n_alphas)
    fold_losses: Floats  # (n_penalties, n_folds, n_alphas): the held-out mean loss
    coefs: Floats  # (n_alphas, raw_output_count, n_columns): the selected penalty's path on all the rows
    penalty_index: int
    fold_iterations: NDArray[np.int_]  # shaped as `fold_losses`
    fold_paths: Floats | None  # (n_folds, n_penalties, n_alphas, raw_output_count, n_columns + 1), the intercept last


def cross_validate(
    partition: Partition,
    loss: "extension.Loss",
    penalties: Sequence[Penalty],
    options: SolverOptions,
    splits: Sequence[Split],
    *,
    alphas: int | Floats = 30,
    rule: str = "best",
    compute_class_weights: Callable[[Floats], Floats] | None = None,
    keep_paths: bool = False,
    compute_losses: Callable[[Floats], Floats] | None = None,
    n_threads: int | None = None,
) -> CrossValidationResult:
    """Try each of `penalties` at each of `alphas`, which is a count or the values. The results keep their order.

    A count is only a maximum if one penalty on many coefficients is judged by log loss: see `_is_overfitted`.
    `compute_class_weights` maps the class totals of a training fold to weights for both sides of that fold.
    `compute_losses` maps `fold_paths`, which need `keep_paths`, to the `fold_losses` to use instead of the log loss.
    """
    for fold, (_, test) in enumerate(splits):
        if not (len(test.indices) if partition.weights is None else partition.weights[test.indices].any()):
            raise ValueError(f"Fold {fold} has no rows to test on: use fewer folds")

    def apply_class_weights(rows: Partition, training_rows: Partition) -> Partition:
        if not compute_class_weights:
            return rows
        return rows.scale_weights(compute_class_weights(_sum_classes(training_rows, loss)).take(rows.labels))

    def evaluate_fold(fold: int, stops_early: bool, thread_count: int | None) -> int:
        """Return how many alphas were fitted."""
        train, test = (sample.select_rows(partition) for sample in splits[fold])
        train, test = apply_class_weights(train, train), apply_class_weights(test, train)
        is_present = _sum_classes(train, loss) > 0
        if not is_present.any():
            raise ValueError(f"Fold {fold} has no rows to train on")
        for index, fit in _fit_fold(train, test, is_present, loss, penalties, options, grids, order, thread_count):
            fold_losses[index[0], fold, index[1]], fold_iterations[index[0], fold, index[1]] = fit.loss, fit.n_iter
            if fold_paths is not None:
                parameters = fold_paths[fold, *index]
                parameters[:, :-1], parameters[:, -1] = fit.coef, fit.intercept
            if stops_early and _is_overfitted(fold_losses[0, fold, : index[1] + 1]):
                return index[1] + 1
        return len(order)

    def fit_all_rows(penalty_index: int, thread_count: int | None) -> list[FitResult]:
        with Dataset.from_partition(all_rows, loss, thread_count) as dataset:
            results = list(fit_path(dataset, penalties[penalty_index], options, grids[penalty_index, order]))
        return [results[index] for index in order.argsort()]

    all_rows = apply_class_weights(partition, partition)
    if isinstance(alphas, int):
        with Dataset.from_partition(all_rows, loss, n_threads) as dataset:
            grids = np.array([make_alpha_grid(dataset, penalty, options, alphas) for penalty in penalties])
    else:
        grids = np.tile(alphas, (len(penalties), 1))
    order = np.argsort(-grids[0], kind="stable")  # a path is fitted from the strongest penalty
    fold_losses = np.empty((len(penalties), len(splits), len(order)))
    fold_iterations = np.zeros(fold_losses.shape, int)
    path_shape = (len(splits), *grids.shape, loss.raw_output_count, partition.X.shape[1] + 1)
    fold_paths = np.empty(path_shape) if keep_paths else None
    is_large = loss.raw_output_count * partition.X.shape[1] >= _MIN_TRUNCATED_COEFFICIENTS
    can_truncate = is_large and isinstance(alphas, int) and len(penalties) == 1 and not compute_losses
    jobs: list[Callable[[int | None], Any]] = [
        partial(evaluate_fold, fold, can_truncate) for fold in range(len(splits))
    ]
    if is_path_independent := len(penalties) == 1 and not can_truncate:  # of the folds, so it can run beside them
        jobs.append(partial(fit_all_rows, 0))
    outputs = _run_jobs(jobs, partition, loss.n_classes, n_threads)
    if can_truncate and (count := min(outputs)) < len(order):
        if select_penalty(fold_losses[..., :count], grids[:, :count], "best")[1] < count - 2:
            grids, order = grids[:, :count], order[:count]
            fold_losses, fold_iterations = fold_losses[..., :count], fold_iterations[..., :count]
            fold_paths = None if fold_paths is None else fold_paths[:, :, :count]
        else:  # the mean loss has not turned upward, so one fold is atypical
            jobs = [partial(evaluate_fold, fold, False) for fold, length in enumerate(outputs) if length < len(order)]
            _run_jobs(jobs, partition, loss.n_classes, n_threads)
    if compute_losses and fold_paths is not None:
        fold_losses = compute_losses(fold_paths)
    penalty_index, alpha_index = select_penalty(fold_losses, grids, rule)
    path = outputs[-1] if is_path_independent else fit_all_rows(penalty_index, n_threads)
    selected = path[alpha_index]._replace(n_iter=sum(result.n_iter for result in path))
    coefs = np.array([result.coef for result in path])
    return CrossValidationResult(selected, grids, fold_losses, coefs, penalty_index, fold_iterations, fold_paths)


def _is_overfitted(losses: Floats) -> bool:
    """Whether the last of a fold's held-out losses is so high that no weaker penalty can be expected to be the best."""
    return bool(losses[-1] > min(_OVERFITTED_RATIO_TO_MINIMUM * losses.min(), _OVERFITTED_RATIO_TO_FIRST * losses[0]))


class _FoldFit(NamedTuple):
    coef: Floats
    intercept: Floats
    n_iter: int
    loss: float  # the mean over the held-out rows


def _fit_fold(
    train: Partition,
    test: Partition,
    is_present: NDArray[np.bool_],
    loss: "extension.Loss",
    penalties: Sequence[Penalty],
    options: SolverOptions,
    grids: Floats,
    order: NDArray[np.intp],
    n_threads: int | None,
) -> Iterator[tuple[tuple[int, ...], _FoldFit]]:
    """Yield each index into `grids` with its fit.

    Held-out rows of a class that `train` lacks have an infinite loss at every penalty, so they are not counted.
    """
    if is_present.sum() == 1:
        parameters = insert_absent_classes(np.zeros((1, train.X.shape[1])), np.zeros(1), is_present)
        yield from ((index, _FoldFit(*parameters, 0, np.nan)) for index in np.ndindex(grids.shape))
        return
    is_softmax = loss.is_shift_invariant  # only its paths are kept
    if has_absent_class := not is_present.all():
        train, test = select_classes(train, is_present), select_classes(test, is_present)
        make_loss = extension.make_ordinal_loss if loss.extra_parameter_count else extension.make_loss
        loss = make_loss(int(is_present.sum()))
    has_test_rows = test.weights is None or test.weights.any()
    with (
        Dataset.from_partition(train, loss, n_threads) as dataset,
        Dataset.from_partition(test, loss, n_threads) as held_out,
    ):
        if has_test_rows:
            held_out.compute_column_statistics()
        for penalty_index, (penalty, grid) in enumerate(zip(penalties, grids, strict=True)):
            for index, result in zip(order.tolist(), fit_path(dataset, penalty, options, grid[order]), strict=True):
                coef, intercept = result.coef, result.intercept
                if has_absent_class and is_softmax:
                    coef, intercept = insert_absent_classes(coef, intercept, is_present)
                mean_loss = _compute_mean_loss(held_out, result) if has_test_rows else np.nan
                yield (penalty_index, index), _FoldFit(coef, intercept, result.n_iter, mean_loss)


def _sum_classes(rows: Partition, loss: "extension.Loss") -> Floats:
    return np.bincount(rows.labels, rows.weights, loss.n_classes).astype(float)


def _compute_mean_loss(dataset: Dataset, result: FitResult) -> float:
    theta = dataset.pack_theta(result.coef, result.intercept)
    return float(dataset.compute_loss_gradient(theta).loss) / dataset.total_weight


def select_penalty(fold_losses: Floats, grids: Floats, rule: str) -> tuple[int, int]:
    """Return the indices of the penalty and of its alpha. A fold with an undefined loss is not counted."""
    fold_losses = fold_losses[:, ~np.isnan(fold_losses).any(axis=(0, 2))]
    if not fold_losses.size:
        raise ValueError(
            "No fold has a defined score: the classes are too rare to be in both its training and its test rows"
        )
    means = fold_losses.mean(axis=1)
    alpha_index, penalty_index = divmod(int(means.T.argmin()), len(means))  # ties are resolved as in scikit-learn
    losses = fold_losses[penalty_index, :, alpha_index]
    if rule == "1se" and len(losses) > 1:
        threshold = means[penalty_index, alpha_index] + losses.std(ddof=1) / np.sqrt(len(losses))
        alpha_index = int(np.where(means[penalty_index] <= threshold, grids[penalty_index], -1).argmax())
    return penalty_index, alpha_index


def _run_jobs(
    jobs: list[Callable[[int | None], Any]], partition: Partition, n_classes: int, n_threads: int | None
) -> list[Any]:
    """One thread for each job has less overhead than threads within a fit. The remaining jobs use all the threads."""
    info = partition.get_info()
    pass_ns = estimate_pass_time(info.n_rows, info.stored_value_count, n_classes, info.is_sparse)
    with ThreadPool(count_threads(n_threads, _PASSES_PER_FIT * pass_ns)) as pool:
        concurrent_count = len(jobs) - len(jobs) % pool.size if len(jobs) > pool.size else len(jobs)
        outputs = pool.map(lambda job: job(1), jobs[:concurrent_count])
    return outputs + [job(n_threads) for job in jobs[concurrent_count:]]
