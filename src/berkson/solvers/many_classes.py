"""Shortcuts for a dense X with many classes, where a pass is bound by arithmetic. Neither changes the optimum."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from berkson.data.dataset import Dataset
from berkson.data.matrices import Floats
from berkson.data.partition import estimate_pass_time
from berkson.data.threads import MIN_TASK_NS, ThreadPool
from berkson.kernels import extension

_MIN_CLASS_COUNT = 5
_MIN_SAMPLED_ROWS_PER_COLUMN = 50  # a covariance from fewer rows has errors that slow the iterations
_COVARIANCE_PASS_COUNT = 1.5  # a covariance that costs fewer passes is not sampled
# Within these bounds on a column's variance, its values, coefficients and their products are normal float32 numbers.
_MIN_SINGLE_PRECISION_VARIANCE, _MAX_SINGLE_PRECISION_VARIANCE = 1e-24, 1e12
_MIN_SINGLE_PRECISION_COLUMNS = 32  # with fewer, the loss takes most of a pass


def has_many_classes(dataset: Dataset) -> bool:
    return dataset.raw_output_count >= _MIN_CLASS_COUNT and not dataset.is_sparse


def open_single_precision_evaluator(dataset: Dataset) -> "extension.LossEvaluator | None":
    """Return an evaluator of the same rows with float32 products, or None if those would be slow or out of range."""
    variance = dataset.variance
    is_in_range = (variance == 0) | (variance > _MIN_SINGLE_PRECISION_VARIANCE)
    is_in_range &= variance + (dataset.mean - dataset.center) ** 2 < _MAX_SINGLE_PRECISION_VARIANCE
    if dataset.partition is None or dataset.n_columns < _MIN_SINGLE_PRECISION_COLUMNS or not is_in_range.all():
        return None
    blocks = _SinglePrecisionBlocks(dataset)
    return extension.PartitionedLossEvaluator(blocks, dataset.n_rows, dataset.n_columns, dataset.loss)


class _SinglePrecisionBlocks:
    """Runs each task on a float32 block of the same rows as the dataset's block, and on the same thread."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._blocks = {block.first_row: block for block in dataset.map_partitions(_open_single_precision_block)}

    def sum_partitions(self, task: Callable[["extension.Block"], Any]) -> Any:
        return self._dataset.sum_partitions(lambda block: task(self._blocks[block.first_row]))


def _open_single_precision_block(block: "extension.Block") -> "extension.Block":
    matrix = extension.SinglePrecisionMatrix(block.matrix.stored)
    single = extension.Block(matrix, block.labels, block.loss, block.weights, block.offset, block.first_row)
    single.statistics = block.statistics
    return single


def create_pooled_approximation(
    objective: "extension.Objective", history_size: int, dataset: Dataset
) -> "extension.HessianApproximation":
    compute_covariance = partial(compute_within_class_covariance, dataset)
    solve_ns = dataset.raw_output_count * dataset.n_columns**2 / 10
    pool = dataset.pool if dataset.pool and solve_ns > 2 * MIN_TASK_NS else ThreadPool(1)
    thread_count = min(pool.size, int(solve_ns // MIN_TASK_NS))
    return extension.PooledLbfgs(objective, history_size, compute_covariance, pool.map, thread_count)


def compute_within_class_covariance(dataset: Dataset) -> Floats:
    """Return the weighted covariance of the rows about their classes' means, from a sample if there are many rows."""
    size, width = _select_covariance_sample_size(dataset), 1 + dataset.n_columns
    threshold = dataset.total_weight / size if size < dataset.n_rows else 0.0
    sums = dataset.sum_partitions(_compute_block_scatter, threshold)
    gram, class_sums = sums[1:width, 1:], sums[width:][sums[width:, 0] > 0]
    scaled_sums = class_sums[:, 1:] / np.sqrt(class_sums[:, :1])
    covariance: Floats = gram - extension.compute_cross_product(scaled_sums)
    # A column that is constant within each class still varies among the rows that two classes compete for.
    covariance += 1e-5 * gram
    covariance /= dataset.total_weight
    covariance.flat[::width] += 1e-8 * dataset.variance  # the sample may miss a column's nonzero values
    return covariance


def estimate_covariance_time(dataset: Dataset) -> float:
    return _select_covariance_sample_size(dataset) * _estimate_row_time(dataset)


def _estimate_row_time(dataset: Dataset) -> float:
    return dataset.n_columns * (1 + dataset.n_columns / 70)


def _select_covariance_sample_size(dataset: Dataset) -> float:
    pass_ns = estimate_pass_time(dataset.n_rows, dataset.stored_value_count, dataset.raw_output_count, False)
    min_size = _MIN_SAMPLED_ROWS_PER_COLUMN * dataset.n_columns + dataset.n_classes
    size = max(min_size, _COVARIANCE_PASS_COUNT * pass_ns / max(_estimate_row_time(dataset), 1))
    return size if 2 * size < dataset.n_rows else dataset.n_rows


def _compute_block_scatter(block: "extension.Block", threshold: float) -> Floats:
    return extension.compute_class_scatter(block, threshold)
