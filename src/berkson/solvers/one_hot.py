"""Finds categories that are encoded with a column for every level.

Adding a constant to such a group's coefficients leaves the loss unchanged, so only the L2 penalty has curvature in that
direction. A diagonal preconditioner overestimates it by orders of magnitude, so `Deflation` corrects that.
"""

import numpy as np
from numpy.typing import NDArray

from berkson.data.dataset import Dataset
from berkson.data.matrices import Floats
from berkson.kernels import extension

_ROUNDING = 1e-9
_MAX_ROW_SUM_ERROR = 1e-10


def find_one_hot_groups(dataset: Dataset) -> NDArray[np.int64] | None:
    """Return the start and stop of each range of 0/1 columns that sum to 1 in every row. X must be centered."""
    mean = dataset.mean
    is_indicator = (np.abs(dataset.variance - mean * (1 - mean)) <= _ROUNDING * mean) & (dataset.center == mean)
    columns = np.flatnonzero(is_indicator & (mean > 0))
    if len(columns) < 2:
        return None
    # Any other column ends a group, so that no range across it sums to 1.
    totals = np.append(0, np.where(is_indicator, mean, 2).cumsum())
    stops = totals.searchsorted(totals[columns] + 1 - _ROUNDING).clip(max=len(mean))
    is_candidate = (np.abs(totals[stops] - totals[columns] - 1) < _ROUNDING) & (stops > columns + 1)
    groups: list[tuple[int, int]] = []
    for start, stop in zip(columns[is_candidate].tolist(), stops[is_candidate].tolist(), strict=True):
        if not groups or start >= groups[-1][1]:
            groups.append((start, stop))
    return np.array(groups, np.int64) if groups and _has_constant_row_sums(dataset, groups) else None


def is_sparse_one_hot(dataset: Dataset) -> bool:
    """Whether X is sparse and in memory, and most of its stored values belong to one-hot groups."""
    if not dataset.is_sparse or dataset.latency_ns or (groups := find_one_hot_groups(dataset)) is None:
        return False
    return len(groups) * dataset.n_rows > 0.7 * dataset.stored_value_count


def _has_constant_row_sums(dataset: Dataset, groups: list[tuple[int, int]]) -> bool:
    """Test all the groups in one pass, with multipliers that cannot cancel."""
    vector = np.zeros((1, 1 + dataset.n_columns))
    for index, (start, stop) in enumerate(groups):
        vector[0, 1 + start : 1 + stop] = 1 / (np.pi + index)
    return max(dataset.map_partitions(_compute_max_product, vector)) < _MAX_ROW_SUM_ERROR


def _compute_max_product(block: "extension.Block", vector: Floats) -> float:
    products = np.abs(block.multiply_vectors(vector)[:, 0])
    return float(products.max(initial=0, where=True if block.weights is None else block.weights > 0))
