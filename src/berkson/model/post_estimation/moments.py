"""The moments of a model's variables in its training rows, which identify those rows and the 0/1 variables."""

import math
from typing import Self

import numpy as np

from berkson.data.dataset import Dataset
from berkson.data.matrices import Floats
from berkson.encoding.accumulators import Chunks, run_accumulators
from berkson.encoding.design import make_row_filter
from berkson.encoding.encoder import Encoder
from berkson.encoding.expressions import Input
from berkson.encoding.roles import Roles
from berkson.encoding.row_filter import RowFilter
from berkson.io.table import Table
from berkson.model.post_estimation.rows import MAX_SPARSE_FEATURES

_BATCH_VALUES = 1 << 15  # Short columns are processed together, since a NumPy call for each would take longer.


def compute_variable_moments(chunks: Chunks, encoder: Encoder, roles: Roles) -> dict[str, list[float]]:
    """Return the unweighted mean and variance of each variable (or of its level codes) in the usable rows."""
    if encoder.is_sparse:
        return {}
    accumulator = _MomentAccumulator(encoder.inputs, make_row_filter(encoder, roles.required_columns))
    (accumulator,) = run_accumulators(chunks, [accumulator], in_order=True)
    moments = zip(accumulator.means.tolist(), (accumulator.squares / accumulator.row_count).tolist(), strict=True)
    pairs = zip(encoder.inputs, moments, strict=True)
    return {node.name: list(pair) for node, pair in pairs if all(map(math.isfinite, pair))}


def get_column_moments(dataset: Dataset, encoder: Encoder) -> dict[str, list[float]]:
    """Return the moments of a LIBSVM model's variables, which are its columns."""
    if dataset.n_columns > MAX_SPARSE_FEATURES:
        return {}
    return dict(zip(encoder.column_names, np.column_stack([dataset.mean, dataset.variance]).tolist(), strict=True))


def is_binary_variable(mean: float, variance: float) -> bool:
    """Among integers, only 0 and 1 equal their squares. For other values, equal means would be a coincidence."""
    return 0 <= mean <= 1 and math.isclose(variance, mean * (1 - mean), rel_tol=1e-9)


class _MomentAccumulator:
    def __init__(self, inputs: list[Input], row_filter: RowFilter) -> None:
        self._inputs, self._row_filter, self.row_count = inputs, row_filter, 0
        self.means, self.squares = np.zeros((2, len(inputs)))  # the second sums the squared deviations

    def add_table(self, table: Table) -> None:
        mask = self._row_filter.select_rows(table)[0]
        if not (row_count := int(np.count_nonzero(mask))):
            return
        rows, (means, squares) = np.s_[:] if row_count == len(mask) else mask, np.empty((2, len(self._inputs)))
        batch_size = max(1, _BATCH_VALUES // row_count)
        with np.errstate(over="ignore", invalid="ignore"):
            for batch in (slice(start, start + batch_size) for start in range(0, len(self._inputs), batch_size)):
                values = np.array([node.encode_column(table)[rows] for node in self._inputs[batch]], float)
                means[batch] = values.sum(axis=1) / row_count
                values -= means[batch, None]
                squares[batch] = np.einsum("ji,ji->j", values, values)
            self._add_moments(row_count, means, squares)

    def merge_from(self, other: Self) -> None:
        if other.row_count:
            self._add_moments(other.row_count, other.means, other.squares)

    def _add_moments(self, row_count: int, means: Floats, squares: Floats) -> None:
        """The pairwise update of Chan, Golub and LeVeque."""
        difference, fraction = means - self.means, row_count / (self.row_count + row_count)
        self.squares = self.squares + squares + difference**2 * (self.row_count * fraction)
        self.means, self.row_count = self.means + difference * fraction, self.row_count + row_count
