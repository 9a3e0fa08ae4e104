"""A range of labeled rows as plain arrays, and its metadata."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from berkson.data import matrices
from berkson.data.csr import Csr
from berkson.data.matrices import Floats, Matrix
from berkson.kernels import extension


class PartitionInfo(NamedTuple):
    """What is known of one or more partitions without loading them."""

    n_rows: int
    n_columns: int
    stored_value_count: int
    is_sparse: bool
    has_weights: bool
    has_offset: bool


class Partition(NamedTuple):
    """Every field after X is None or has one entry for each row, and is indexed and concatenated along with X."""

    X: Matrix
    labels: NDArray[Any]  # int32 class indices, or float64 probabilities for a loss with soft labels
    weights: Floats | None = None
    offset: Floats | None = None  # (n_rows, raw_output_count)
    strata: NDArray[np.int32] | None = None  # for a stratified loss; a stratum must not span partitions

    @classmethod
    def from_block(cls, block: "extension.Block") -> "Partition":
        return cls(matrices.get_stored_matrix(block.matrix), block.labels, block.weights, block.offset, block.strata)

    def open_block(self, loss: "extension.Loss", first_row: int = 0) -> "extension.Block":
        if self.strata is not None and (self.strata[1:] < self.strata[:-1]).any():
            return self.take_rows(self.strata.argsort(kind="stable")).open_block(loss, first_row)
        matrix = matrices.open_matrix_without_duplicates(self.X)
        block_type = loss.block_type or extension.Block
        return block_type(matrix, self.labels, loss, self.weights, self.offset, first_row, self.strata)

    def get_info(self) -> PartitionInfo:
        X, has_weights, has_offset = self.X, self.weights is not None, self.offset is not None
        n_rows, n_columns = X.shape
        value_count = matrices.count_stored_values(X)
        return PartitionInfo(n_rows, n_columns, value_count, isinstance(X, Csr), has_weights, has_offset)

    def split_rows(self, count: int) -> "list[Partition]":
        """Return up to `count` parts of about equal size, without dividing a stratum."""
        bounds = [start for start, _ in matrices.split_rows(self.X, count)]
        if self.strata is not None:
            if (self.strata[1:] < self.strata[:-1]).any():
                return self.take_rows(self.strata.argsort(kind="stable")).split_rows(count)
            bounds = np.unique(self.strata.searchsorted(self.strata[bounds])).tolist()
        return [self.slice_rows(*row_range) for row_range in pairwise([*bounds, len(self.labels)])]

    def slice_rows(self, start: int, stop: int) -> "Partition":
        return self.replace_matrix(matrices.slice_rows(self.X, start, stop), np.s_[start:stop])

    def take_rows(self, indices: NDArray[np.intp]) -> "Partition":
        return self.replace_matrix(matrices.take_rows(self.X, indices), indices)

    def take_rows_by_length(self, indices: NDArray[np.intp]) -> "Partition":
        """Like `take_rows`, but sparse rows are grouped by length, which makes a pass faster."""
        if isinstance(self.X, Csr):
            indices = indices[extension.argsort_by_length(np.diff(self.X.indptr)[indices])]
        return self.take_rows(indices)

    def scale_weights(self, multipliers: Floats) -> "Partition":
        """Multiply each row's weight by its entry in `multipliers`."""
        return self._replace(weights=multipliers if self.weights is None else multipliers * self.weights)

    def replace_matrix(self, X: Matrix, row_index: Any) -> "Partition":
        """Pair `X` with the other fields' entries at `row_index`."""
        fields: list[Any] = [None if values is None else values[row_index] for values in self[1:]]
        return Partition(X, *fields)


def select_classes(partition: Partition, is_selected: NDArray[np.bool_]) -> Partition:
    """Renumber the two or more selected classes from 0, and give the rows of the others weight 0."""
    labels, offset = partition.labels, partition.offset
    if offset is not None and offset.shape[1] > 1:
        offset = offset[:, is_selected]
        offset = np.ascontiguousarray(np.diff(offset) if offset.shape[1] == 2 else offset)
    new_indices = np.maximum(is_selected.cumsum(dtype=np.int32) - 1, 0)
    return partition.scale_weights(is_selected[labels].astype(np.float64))._replace(
        labels=new_indices[labels], offset=offset
    )


def concatenate_partitions(partitions: Sequence[Partition]) -> Partition:
    """The partitions must be all dense or all sparse."""
    parts, *other_fields = zip(*partitions, strict=True)
    fields: list[Any] = [None if arrays[0] is None else np.concatenate(arrays) for arrays in other_fields]
    return Partition(matrices.stack_sparse(parts) if isinstance(parts[0], Csr) else np.concatenate(parts), *fields)


def merge_infos(infos: Sequence[PartitionInfo]) -> PartitionInfo:
    """The result is sparse if most rows are."""
    row_counts, column_counts, value_counts, _, has_weights, has_offset = zip(*infos, strict=True)
    is_sparse = 2 * sum(info.n_rows for info in infos if info.is_sparse) > sum(row_counts)
    return PartitionInfo(
        sum(row_counts), column_counts[0], sum(value_counts), is_sparse, any(has_weights), any(has_offset)
    )


def estimate_pass_time(n_rows: int, stored_value_count: float, raw_output_count: int, is_sparse: bool) -> float:
    """Estimate the nanoseconds that one thread takes for a pass. Only ratios of such estimates matter."""
    value_time = stored_value_count * (0.7 if is_sparse else 0.1) * (1.5 + 0.5 * raw_output_count)
    return value_time + 2.0 * n_rows * raw_output_count
