"""Distinguishes a huge value, such as a missing-value code, from separation or collinearity.

Relative to such a value the rest of its column rounds to zero, so the column looks like an indicator of that row.
"""

from collections.abc import Iterator
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from berkson.data.dataset import Dataset
from berkson.data.matrices import Floats
from berkson.data.partition import Partition
from berkson.kernels import extension

# Under this standard deviation, the other diagnostics can still resolve a column's ordinary values.
_MIN_STANDARD_DEVIATION = 1e5
# In standard deviations. Most values of a well-behaved column exceed this; those masked by an outlier are far smaller.
_MAX_ORDINARY_VALUE = 1e-3


def select_ordinary_rows(dataset: Dataset, max_stored_values: int = 4_000_000) -> Dataset | None:
    """Return the rows without a huge value, subsampled to about `max_stored_values`, with no column statistics.

    If they have a unique optimum, so does `dataset`. Returns None if no value is huge or a class would be empty.
    """
    deviations = np.sqrt(dataset.variance)
    limits = _MAX_ORDINARY_VALUE * deviations
    columns = np.flatnonzero(deviations > _MIN_STANDARD_DEVIATION)
    if len(columns):
        columns = columns[dataset.sum_partitions(_count_ordinary_rows, columns, limits[columns]) > dataset.n_rows / 2]
    if not len(columns):
        return None
    stride = 1 + dataset.stored_value_count // max_stored_values
    subset = dataset.gather_partitions(_take_ordinary_rows, columns, limits[columns], stride)
    return subset if subset.n_rows and subset.sum_partitions(_sum_class_weights, dataset.n_classes).all() else None


def _generate_masks(block: "extension.Block", columns: NDArray[np.intp], limits: Floats) -> Iterator[NDArray[np.bool_]]:
    """For each column, yield which rows have a centered value within its limit."""
    for column, limit in zip(columns, limits, strict=True):
        yield np.abs(block.multiply_vectors(np.eye(1, 1 + block.n_columns, 1 + column))[:, 0]) < limit


def _count_ordinary_rows(block: "extension.Block", columns: NDArray[np.intp], limits: Floats) -> Floats:
    return np.array([np.count_nonzero(mask) for mask in _generate_masks(block, columns, limits)], float)


def _take_ordinary_rows(block: "extension.Block", columns: NDArray[np.intp], limits: Floats, stride: int) -> Partition:
    is_ordinary = reduce(np.logical_and, _generate_masks(block, columns, limits))
    return Partition.from_block(block).take_rows(np.flatnonzero(is_ordinary)[::stride])


def _sum_class_weights(block: "extension.Block", n_classes: int) -> Floats:
    return np.bincount(block.labels, block.weights, n_classes).astype(float)
