"""Average marginal effects of the design columns on the class probabilities, with delta-method standard errors."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from berkson.data.csr import Csr
from berkson.data.dataset import Dataset
from berkson.data.matrices import Floats, Indices, get_stored_matrix
from berkson.data.partition import Partition
from berkson.inference.covariance import apply_row_weights
from berkson.inference.links import evaluate_inverse_link
from berkson.inference.wald import Covariance
from berkson.kernels import extension

_BATCH_VALUES = 1 << 17  # of the inverse link's Jacobian, so that it fits in cache
_MIN_BATCH_ROWS = 64


def compute_average_effects(
    dataset: Dataset, theta: Floats, covariance: Covariance | None, categories: Sequence[Sequence[int]]
) -> tuple[Floats, Floats | None, NDArray[np.bool_]]:
    """Return the effects and their standard errors, each of shape (classes, columns), and which are discrete changes.

    Each of `categories` lists the indicator columns of one variable, whose effects are the mean differences between
    that column's level and the reference level (all zeros). Any other 0/1 column is a variable of two levels. The
    effect of each remaining column is the mean derivative.
    """
    is_discrete = dataset.sum_partitions(_count_non_binary_values) == 0
    variables = _validate_categories(dataset, categories, is_discrete)
    undeclared = np.setdiff1d(np.flatnonzero(is_discrete), [column for columns in variables for column in columns])
    variables += list(undeclared[:, None])
    has_jacobian = covariance is not None
    sums = _compute_mean_derivatives(dataset, theta, np.flatnonzero(~is_discrete), has_jacobian)
    if variables:
        sums[is_discrete] = dataset.sum_partitions(_sum_level_changes, theta, variables, has_jacobian)[is_discrete]
    means = sums.transpose(1, 0, 2) / dataset.total_weight
    std_errors = None if covariance is None else np.sqrt(covariance.compute_variances(means[..., 1:]))
    return means[..., 0], std_errors, is_discrete


def _validate_categories(
    dataset: Dataset, categories: Sequence[Sequence[int]], is_binary: NDArray[np.bool_]
) -> list[Indices]:
    variables = list(map(np.asarray, categories))
    for columns in variables:
        is_index = columns.ndim == 1 and columns.dtype.kind in "iu"
        if not is_index or not 0 <= columns.min() <= columns.max() < dataset.n_columns:
            raise ValueError("categories must hold a list of column indices for each category, such as [[2, 3], [5]]")
        if not is_binary[columns].all() or dataset.sum_partitions(_count_overlapping_rows, columns):
            raise ValueError(f"columns {columns.tolist()} are not one category's: 0 or 1, with at most one 1 in a row")
    return variables


def _select_weighted_rows(block: Any) -> Partition:
    """Return the rows of positive weight. The others may hold any value."""
    partition = Partition.from_block(block)
    has_zeros = block.weights is not None and not block.weights.all()
    return partition.take_rows(np.flatnonzero(block.weights)) if has_zeros else partition


def _count_non_binary_values(block: Any) -> Any:
    X = _select_weighted_rows(block).X
    if not isinstance(X, Csr):
        return np.count_nonzero((X != 0) & (X != 1), axis=0)
    data, indices = (values[X.indptr[0] : X.indptr[-1]] for values in (X.data, X.indices))
    return np.bincount(indices[(data != 0) & (data != 1)], minlength=X.shape[1])


def _count_overlapping_rows(block: Any, columns: Indices) -> int:
    vector = np.zeros((1, 1 + block.n_columns))
    vector[0, 0], vector[0, 1 + columns] = block.statistics.center[columns].sum(), 1
    return int(np.count_nonzero(apply_row_weights(block, block.multiply_vectors(vector) > 1.5)))


def _generate_batches(block: Any, theta: Floats, has_jacobian: bool) -> Iterator[tuple[Any, Floats]]:
    """Yield the rows of positive weight as small blocks, with their raw predictions."""
    partition = _select_weighted_rows(block)
    n_rows, batch_size = len(partition.labels), max(_MIN_BATCH_ROWS, _BATCH_VALUES // len(theta) ** (1 + has_jacobian))
    for start in range(0, n_rows, batch_size):
        batch = partition.slice_rows(start, min(start + batch_size, n_rows)).open_block(block.loss)
        batch.statistics = block.statistics
        yield batch, batch.multiply_vectors(theta) + (0 if batch.offset is None else batch.offset)


def _compute_mean_derivatives(dataset: Dataset, theta: Floats, columns: Indices, has_jacobian: bool) -> Floats:
    """Return an array of shape (all columns, classes, 1 + parameters): each summed effect, then its gradient."""
    slopes = theta[:, 1 + columns].T
    # The sums are linear in the slopes, so a basis of the raw outputs can replace a larger number of columns.
    uses_basis = len(theta) < len(columns)
    directions = np.eye(len(theta)) if uses_basis else slopes
    jacobian, second_derivatives = dataset.sum_partitions(_sum_derivatives, theta, directions, has_jacobian)
    sums = np.zeros((dataset.n_columns, len(jacobian), 1 + theta.size * has_jacobian))
    sums[columns, :, 0] = slopes @ jacobian.T
    if has_jacobian:
        gradients = np.tensordot(slopes, second_derivatives, 1) if uses_basis else second_derivatives
        gradients[np.arange(len(columns)), :, :, 1 + columns] += jacobian
        sums[columns, :, 1:] = gradients.reshape(len(columns), len(jacobian), theta.size)
    return sums


def _sum_derivatives(block: Any, theta: Floats, directions: Floats, has_jacobian: bool) -> NDArray[np.object_]:
    """Return the summed Jacobian of the inverse link, and the gradient in theta of its product with each direction."""
    shape = evaluate_inverse_link(block.loss, np.zeros((1, len(theta)))).jacobian.shape[1:]
    jacobian, gradients = np.zeros(shape), np.zeros((len(directions) * has_jacobian, *shape, theta.shape[1]))
    for batch, raw_predictions in _generate_batches(block, theta, True):
        link = evaluate_inverse_link(block.loss, raw_predictions)
        jacobian += apply_row_weights(batch, link.jacobian).sum(axis=0)
        for gradient, direction in zip(gradients, directions, strict=False):
            values = apply_row_weights(batch, link.differentiate_jacobian(direction[None]))
            gradient += batch.multiply_transpose(values.reshape(len(values), -1)).reshape(gradient.shape)
    return np.fromiter([jacobian, gradients], object)  # which adds elementwise over the partitions


def _sum_level_changes(block: Any, theta: Floats, variables: list[Indices], has_jacobian: bool) -> Floats:
    """Return the sums of `_compute_mean_derivatives` for the indicator columns in `variables`."""
    class_count = evaluate_inverse_link(block.loss, np.zeros((1, len(theta)))).probabilities.shape[1]
    sums, center = np.zeros((block.n_columns, class_count, 1 + theta.size * has_jacobian)), block.statistics.center
    for batch, raw_predictions in _generate_batches(block, theta, has_jacobian):
        find_rows = _index_nonzero_rows(batch)
        for columns in variables:
            reference = raw_predictions.copy()
            for column in columns:
                reference[find_rows(column)] -= theta[:, 1 + column]
            other_columns, other_block = _drop_columns(batch, columns) if has_jacobian else (columns, None)
            reference_link = evaluate_inverse_link(block.loss, reference)
            for column in columns:
                link = evaluate_inverse_link(block.loss, reference + theta[:, 1 + column])
                sums[column, :, 0] += apply_row_weights(batch, link.probabilities - reference_link.probabilities).sum(0)
                if other_block is None:
                    continue
                changes = apply_row_weights(batch, link.jacobian - reference_link.jacobian)
                gradient = np.empty((class_count * len(theta), theta.shape[1]))
                gradient[:, other_columns] = other_block.multiply_transpose(changes.reshape(len(changes), -1))
                gradient[:, 1 + columns] = -gradient[:, :1] * center[columns]
                gradient[:, 1 + column] += apply_row_weights(batch, link.jacobian).sum(axis=0).ravel()
                sums[column, :, 1:] += gradient.reshape(class_count, -1)
    return sums


def _index_nonzero_rows(block: Any) -> Callable[[int], Indices]:
    """Return a function that gives the rows in which a column is not zero."""
    X = get_stored_matrix(block.matrix)
    if not isinstance(X, Csr):
        return lambda column: np.flatnonzero(X[:, column])
    is_nonzero = X.data[X.indptr[0] : X.indptr[-1]] != 0
    columns = X.indices[X.indptr[0] : X.indptr[-1]][is_nonzero]
    rows = np.repeat(np.arange(X.shape[0]), np.diff(X.indptr))[is_nonzero][columns.argsort()]
    bounds = np.append(0, np.bincount(columns, minlength=X.shape[1]).cumsum())
    return lambda column: rows[bounds[column] : bounds[column + 1]]


def _drop_columns(block: Any, columns: Indices) -> tuple[Any, Any]:
    """Return indices into Z and a block of those columns, whose products cost the same for any number of `columns`."""
    X = get_stored_matrix(block.matrix)
    if isinstance(X, Csr) or len(columns) < 8:  # a copy would cost more than it saves
        return np.s_[:], block
    kept = np.setdiff1d(np.arange(block.n_columns), columns)
    subset = Partition(X[:, kept], block.labels).open_block(block.loss)
    subset.statistics = extension.ColumnStatistics(*(values[kept] for values in block.statistics))
    return np.append(0, 1 + kept), subset
