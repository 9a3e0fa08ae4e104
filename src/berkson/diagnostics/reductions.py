"""Reduces the diagnostics of an ordinal or conditional loss to those of a binary one with the same constraints.

An ordinal row is a binary row for each cutpoint next to its class. A stratum is a binary row, without an intercept, for
the difference between each of its events and each of its non-events.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from berkson.data.csr import Csr
from berkson.data.dataset import Dataset
from berkson.data.matrices import Floats, Matrix, take_rows
from berkson.data.partition import Partition
from berkson.diagnostics.collinearity import find_dependencies
from berkson.diagnostics.separation import find_separating_columns
from berkson.kernels import extension

# All pairs are used if they have about this many values. Otherwise each row is paired with the rows of the other class
# that the current fit ranks closest to it, whose constraints are the first to be violated.
_MAX_PAIR_VALUES = 4_000_000
_MIN_PAIRS_PER_ROW = 8


def find_aliased_columns(dataset: Dataset, columns: Sequence[int], fit_intercept: bool) -> tuple[list[int], list[int]]:
    """Like `find_dependencies`, for any loss. Only differences within strata count for a stratified one."""
    if dataset.loss.is_stratified:
        dataset, fit_intercept = _reduce_strata(dataset, dataset.make_zero_theta(), 1), False
    return find_dependencies(dataset, columns, fit_intercept)


def find_constant_columns(dataset: Dataset) -> list[int]:
    """Return the columns that are constant within every stratum of a stratified dataset."""
    differences = _reduce_strata(dataset, dataset.make_zero_theta(), 1)
    return np.flatnonzero((differences.mean == 0) & (differences.variance == 0)).tolist()


def find_separation(
    dataset: Dataset, columns: Sequence[int], fit_intercept: bool, theta: Floats, max_pruning_operations: float | None
) -> list[int]:
    """Like `find_separating_columns`, for any loss."""
    n_columns, extra_count = dataset.n_columns, dataset.loss.extra_parameter_count
    if dataset.loss.is_stratified:
        limit = max(_MAX_PAIR_VALUES // max(dataset.stored_value_count, 1), _MIN_PAIRS_PER_ROW)
        start = np.column_stack([[0.0], theta[:, 1:]])
        return find_separating_columns(
            _reduce_strata(dataset, theta, limit), columns, False, start, max_pruning_operations
        )
    if not extra_count:
        return find_separating_columns(dataset, columns, fit_intercept, theta, max_pruning_operations)
    binary = dataset.transform_partitions(extension.make_loss(2), _expand_cutpoints)
    binary.compute_column_statistics()
    start = binary.pack_theta(theta[:, 1:], dataset.unpack_theta(theta)[1])
    separating = find_separating_columns(
        binary, [*columns, *range(n_columns, n_columns + extra_count)], True, start, max_pruning_operations
    )
    return [column for column in separating if column < n_columns]


def _expand_cutpoints(block: "extension.Block") -> Partition:
    """Return a binary row for each cutpoint next to a row's class, with an indicator of each cutpoint but the first."""
    labels, extra_count = block.labels, block.loss.extra_parameter_count
    above, below = np.flatnonzero(labels > 0), np.flatnonzero(labels <= extra_count)
    rows = Partition.from_block(block).take_rows(np.append(above, below))
    is_above = (np.arange(len(rows.labels)) < len(above)).astype(np.int32)
    return rows._replace(X=_append_indicators(rows.X, rows.labels - is_above, extra_count), labels=is_above)


def _append_indicators(X: Matrix, codes: NDArray[np.int32], count: int) -> Matrix:
    """Append a column for each code from 1 to `count`."""
    if not isinstance(X, Csr):
        return np.column_stack([X, codes[:, None] == np.arange(1, count + 1)])
    row_ends, columns = X.indptr[1:][codes > 0], X.shape[1] - 1 + codes[codes > 0]
    indptr = X.indptr + np.append(0, np.cumsum(codes > 0))
    shape = X.shape[0], X.shape[1] + count
    return Csr(np.insert(X.data, row_ends, 1), np.insert(X.indices, row_ends, columns), indptr, shape)


def _reduce_strata(dataset: Dataset, theta: Floats, pairs_per_row: int) -> Dataset:
    differences = dataset.transform_partitions(extension.make_loss(2), _subtract_pairs, theta, pairs_per_row)
    differences.compute_column_statistics(centered=False)
    return differences


def _subtract_pairs(block: "extension.Block", theta: Floats, pairs_per_row: int) -> Partition:
    """Return events minus non-events, where one of each pair is among the `pairs_per_row` worst fitted of its class."""
    assert block.strata is not None
    labels, X = block.labels, Partition.from_block(block).X
    groups = 2 * np.cumsum(np.diff(block.strata, prepend=block.strata[0]) != 0) + labels  # a class of a stratum
    order = np.lexsort([block.multiply_vectors(theta)[:, 0] * (2 * labels - 1), groups])
    sizes, groups = np.bincount(groups, minlength=(groups[-1] | 1) + 1), groups[order]
    starts = sizes.cumsum() - sizes
    is_paired = (groups & 1 == 1) | (np.arange(len(order)) - starts[groups] >= pairs_per_row)  # so no pair repeats
    counts = np.minimum(sizes[groups ^ 1], pairs_per_row) * is_paired
    first = order.repeat(counts)
    second = order[np.arange(len(first)) + (starts[groups ^ 1] - (counts.cumsum() - counts)).repeat(counts)]
    pairs = np.where(labels[first] == 1, [first, second], [second, first])
    return Partition(_subtract_rows(X, pairs), np.ones(len(first), np.int32))


def _subtract_rows(X: Matrix, pairs: NDArray[np.intp]) -> Matrix:
    if not isinstance(X, Csr):
        return np.asarray(np.subtract(X[pairs[0]], X[pairs[1]], dtype=float))
    rows = take_rows(X, pairs.T.ravel())  # opening a block sums the duplicate entries
    assert isinstance(rows, Csr)
    signs = np.tile([1.0, -1.0], pairs.shape[1]).repeat(np.diff(rows.indptr))
    return Csr(rows.data * signs, rows.indices, rows.indptr[::2].copy(), (pairs.shape[1], X.shape[1]))
