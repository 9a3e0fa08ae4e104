"""Finds the columns, and the reference levels, that separate the classes by themselves. It needs no fit.

Most separation in real tables is of this kind: a level of a category in which some class never occurs.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from berkson.data.csr import Csr
from berkson.data.dataset import Dataset
from berkson.data.matrices import Floats, Matrix
from berkson.data.partition import Partition

_SAMPLE_SIZE = 2000  # rows of a dense block; the classes of most columns already overlap in these


class ClassRanges(NamedTuple):
    """The minimum and maximum of each column within each class, with the classes on the first axis."""

    minimum: Floats
    maximum: Floats

    def find_separating(self, fit_intercept: bool) -> NDArray[np.bool_]:
        """Return which columns have a threshold with one class on one side and the other classes on the other."""
        mirrored = ClassRanges(-self.maximum, -self.minimum)
        return self._has_lowest_class(fit_intercept) | mirrored._has_lowest_class(fit_intercept)

    def _has_lowest_class(self, fit_intercept: bool) -> NDArray[np.bool_]:
        lowest, second_lowest = np.partition(self.minimum, 1, axis=0)[:2]
        other_minimum, highest = np.where(self.minimum == lowest, second_lowest, lowest), self.maximum.max(axis=0)
        if fit_intercept:
            return np.asarray((self.maximum <= other_minimum).any(axis=0) & (lowest < highest))
        is_nonzero = (lowest < 0) | (highest > 0)
        return np.asarray(((self.maximum <= 0) & (other_minimum >= 0)).any(axis=0) & is_nonzero)


def compute_ranges(X: Matrix, keys: NDArray[Any], key_count: int) -> ClassRanges:
    """Return the range of each column among the rows with each key, which is empty (inf, -inf) if there are none."""
    n_columns = X.shape[1]
    ranges = ClassRanges(np.full((key_count, n_columns), np.inf), np.full((key_count, n_columns), -np.inf))
    if isinstance(X, Csr):
        entries = slice(X.indptr[0], X.indptr[-1])
        indices = np.repeat(keys.astype(np.intp) * n_columns, np.diff(X.indptr)) + X.indices[entries]
        stored_counts = np.bincount(indices, minlength=key_count * n_columns).reshape(key_count, n_columns)
        has_zero = stored_counts < np.bincount(keys, minlength=key_count)[:, None]
        for operation, extremes in zip((np.minimum, np.maximum), ranges, strict=True):
            extremes[has_zero] = 0
            operation.at(extremes.reshape(-1), indices, X.data[entries].astype(float, copy=False))
    elif len(keys):
        order = np.argsort(keys.astype(np.uint16) if key_count <= 2**16 else keys, kind="stable")  # a radix sort
        starts, rows = np.flatnonzero(np.diff(keys[order], prepend=-1)), X[order]
        for operation, extremes in zip((np.minimum, np.maximum), ranges, strict=True):
            extremes[keys[order[starts]]] = operation.reduceat(rows, starts)
    return ranges


def find_single_separating_columns(dataset: Dataset, fit_intercept: bool) -> list[int]:
    """Return every column that separates some class from the others by itself."""
    ranges = reduce(_merge_ranges, dataset.map_partitions(_compute_block_ranges))
    columns: list[int] = np.flatnonzero(ranges.find_separating(fit_intercept)).tolist()
    return columns


def find_separating_references(dataset: Dataset, categories: Sequence[slice]) -> list[int]:
    """Return the indices of the `categories`, each a range of indicator columns, whose reference level lacks a class.

    Such a level separates the classes if the model has an intercept.
    """
    if not categories:
        return []
    counts = dataset.sum_partitions(_count_reference_rows, categories)
    indices: list[int] = np.flatnonzero(counts.any(axis=1) & ~counts.all(axis=1)).tolist()
    return indices


def _merge_ranges(first: ClassRanges, second: ClassRanges) -> ClassRanges:
    return ClassRanges(np.minimum(first.minimum, second.minimum), np.maximum(first.maximum, second.maximum))


def _get_keys(block: Any) -> NDArray[np.int32]:
    """Return the labels, with an extra class for the rows of weight 0."""
    return np.asarray(block.labels if block.weights is None else np.where(block.weights, block.labels, block.n_classes))


def _compute_block_ranges(block: Any) -> ClassRanges:
    """A range may be too narrow where the classes overlap within it anyway."""
    X, keys, n_classes = Partition.from_block(block).X, _get_keys(block), block.n_classes

    def compute_class_ranges(X: Matrix, keys: NDArray[np.int32]) -> ClassRanges:
        return ClassRanges(*(extremes[:n_classes] for extremes in compute_ranges(X, keys, n_classes + 1)))

    if isinstance(X, Csr) or (stride := block.n_rows // _SAMPLE_SIZE) < 2:
        return compute_class_ranges(X, keys)
    ranges = compute_class_ranges(X[::stride], keys[::stride])
    is_constant = ranges.minimum.min(axis=0) >= ranges.maximum.max(axis=0)
    for column in np.flatnonzero(ranges.find_separating(fit_intercept=True) | is_constant):
        for operation, extremes in zip((np.minimum, np.maximum), ranges, strict=True):
            class_extremes = np.append(extremes[:, column], 0)
            operation.at(class_extremes, keys, X[:, column].astype(float, copy=False))
            extremes[:, column] = class_extremes[:-1]
    return ranges


def _count_reference_rows(block: Any, categories: Sequence[slice]) -> Floats:
    """Return an array of shape (categories, classes)."""
    keys, counts = _get_keys(block), np.empty((len(categories), block.n_classes))
    for label in range(block.n_classes):
        sums = block.multiply_transpose((keys == label)[:, None])[0]
        level_counts = np.round(sums[1:] + sums[0] * block.statistics.center)
        counts[:, label] = [sums[0] - level_counts[columns].sum() for columns in categories]
    return counts
