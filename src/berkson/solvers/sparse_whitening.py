"""Whitens only the nearly dependent columns of a sparse dataset, so that the others stay sparse."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from berkson.data.csr import Csr
from berkson.data.dataset import Dataset
from berkson.data.matrices import Floats
from berkson.data.partition import Partition
from berkson.diagnostics.null_space import multiply_rows
from berkson.kernels import extension

# A column's contribution to the sum of the variance inflation factors. A thousand of these stay well conditioned.
_MAX_VARIANCE_INFLATION = 3e3
_MAX_WHITENED_FRACTION = 0.2  # of the columns; with more, dense arithmetic is as fast


class WhitenedDataset(NamedTuple):
    dataset: Dataset  # its Z is the original Z @ basis.T
    basis: Floats


def whiten_sparse_columns(dataset: Dataset, full_basis: Floats, gram: Floats) -> WhitenedDataset | None:
    """Apply the rows of `full_basis`, which whitens `gram`, that matter. Return None if there are too many."""
    columns = np.flatnonzero(full_basis[1:] ** 2 @ gram.diagonal() > _MAX_VARIANCE_INFLATION)
    if not 0 < len(columns) <= _MAX_WHITENED_FRACTION * dataset.n_columns:
        return None
    basis = np.eye(len(full_basis))
    basis[1 + columns] = full_basis[1 + columns]
    whitened = dataset.transform_partitions(dataset.loss, _replace_columns, columns, basis[1 + columns])
    whitened.compute_column_statistics()
    center = dataset.center.copy()
    center[columns] = 0
    whitened.statistics = extension.ColumnStatistics(whitened.mean, whitened.variance, center)
    return WhitenedDataset(whitened, basis)


def _replace_columns(block: Any, columns: NDArray[np.intp], vectors: Floats) -> Partition:
    partition, values = Partition.from_block(block), multiply_rows(block, vectors)
    if not isinstance(X := partition.X, Csr):
        X = np.array(X, float)
        X[:, columns] = values
        return partition._replace(X=X)
    entries = np.arange(X.indptr[0], X.indptr[-1])
    entries = entries[~np.isin(X.indices[entries], columns)]
    row_pointers = entries.searchsorted(X.indptr)
    row_ends = row_pointers[1:].repeat(len(columns))
    data = np.insert(X.data[entries].astype(float), row_ends, values.ravel())
    indices = np.insert(X.indices[entries], row_ends, np.tile(columns, block.n_rows))
    row_pointers += len(columns) * np.arange(block.n_rows + 1)
    return partition._replace(X=Csr(data, indices, row_pointers.astype(np.int64), X.shape))
