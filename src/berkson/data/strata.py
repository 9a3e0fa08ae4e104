"""Preparing rows for a stratified loss, which needs each stratum's rows to be adjacent and equally weighted."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from berkson.data.csr import Csr
from berkson.data.matrices import Floats
from berkson.data.partition import Partition

_MAX_RANGE_RATIO = 1e6  # of a column's range between strata to that within them: beyond it, over 6 digits cancel
_SAMPLE_STRATA = 64


class StratumCounts(NamedTuple):
    """The number of strata that have both classes and that do not, and the number of rows in the latter."""

    informative: int
    uninformative: int
    uninformative_rows: int


def select_informative_rows(partition: Partition) -> tuple[NDArray[np.intp], StratumCounts]:
    """Return the indices of the rows of positive weight in strata with both classes, sorted by stratum.

    Raises ValueError if the weights differ within a stratum.
    """
    strata, labels, weights = partition.strata, partition.labels, partition.weights
    assert strata is not None
    rows = np.arange(len(strata)) if weights is None else np.flatnonzero(weights)
    if (np.diff(strata) < 0).any():
        rows = rows[strata[rows].argsort(kind="stable")]
    if not len(rows):
        return rows, StratumCounts(0, 0, 0)
    starts = find_stratum_starts(strata[rows])
    sizes, event_counts = np.diff(starts, append=len(rows)), np.add.reduceat(labels[rows], starts)
    if weights is not None and (is_unequal := weights[rows] != weights[rows[starts]].repeat(sizes)).any():
        index = int(is_unequal.argmax())
        first, second = weights[rows[index - 1 : index + 1]].tolist()
        raise ValueError(
            f"a weight or count applies to a whole stratum, but one stratum has both {first:g} and {second:g}; "
            "give its rows equal values, and repeat a row that represents several members"
        )
    is_informative = (event_counts > 0) & (event_counts < sizes)
    selected, count = rows[is_informative.repeat(sizes)], int(is_informative.sum())
    return selected, StratumCounts(count, len(starts) - count, len(rows) - len(selected))


def count_strata(partition: Partition) -> NDArray[np.int64]:
    """Return the fields of `StratumCounts` as an array, which adds over partitions."""
    return np.array(select_informative_rows(partition)[1])


def drop_uninformative_strata(partition: Partition) -> Partition:
    return center_within_strata(partition.take_rows(select_informative_rows(partition)[0]))


def center_within_strata(partition: Partition) -> Partition:
    """Subtract each stratum's first value from the columns that vary far more between strata than within them.

    The conditional likelihood is unchanged, and the raw predictions no longer cancel. The rows must be sorted by
    stratum. A sparse column qualifies only if every row stores it.
    """
    X, strata = partition.X, partition.strata
    assert strata is not None
    if not len(strata):
        return partition
    starts = find_stratum_starts(strata)
    if not isinstance(X, Csr):
        centered = _center_columns(X, starts)
        return partition if centered is X else partition._replace(X=centered)
    columns = X.indices[X.indptr[0] : X.indptr[-1]]
    is_full = np.bincount(columns, minlength=X.shape[1]) == len(strata)
    positions = X.indptr[0] + np.flatnonzero(is_full[columns])
    positions = positions[X.indices[positions].argsort(kind="stable")].reshape(-1, len(strata)).T
    if not ((X.indptr[:-1, None] <= positions) & (positions < X.indptr[1:, None])).all():  # duplicate entries
        return partition
    values = X.data[positions]
    if (centered := _center_columns(values, starts)) is values:
        return partition
    data = X.data.astype(float)
    data[positions] = centered
    return partition._replace(X=Csr(data, X.indices, X.indptr, X.shape))


def _center_columns(X: Any, starts: NDArray[np.intp]) -> Any:
    """Return a centered copy of X, or X itself if no column qualifies."""
    with np.errstate(invalid="ignore", over="ignore"):  # a later check reports values that are not finite
        # The last rows of a few strata exclude nearly every column without a pass.
        sample = starts[:: 1 + len(starts) // _SAMPLE_STRATA]
        ends = np.append(starts[1:], len(X))[:: 1 + len(starts) // _SAMPLE_STRATA] - 1
        firsts = X[sample].astype(float)  # booleans cannot be subtracted, and unsigned integers would wrap around
        columns = np.flatnonzero(_is_dominated(firsts, X[ends] - firsts))
        if not len(columns):
            return X
        firsts = X[np.ix_(starts, columns)].astype(float)
        differences = X[:, columns] - firsts.repeat(np.diff(starts, append=len(X)), axis=0)
        is_selected = _is_dominated(firsts, differences) & differences.any(axis=0)
    if is_selected.any():
        X = X.astype(float)
        X[:, columns[is_selected]] = differences[:, is_selected]
    return X


def _is_dominated(firsts: Any, differences: Any) -> Any:
    return np.ptp(firsts, axis=0) > _MAX_RANGE_RATIO * np.abs(differences).max(axis=0)


def find_stratum_starts(sorted_strata: NDArray[np.integer]) -> NDArray[np.intp]:
    return np.flatnonzero(np.append(True, sorted_strata[1:] != sorted_strata[:-1]))


def compute_choice_log_probabilities(raw_predictions: Floats, strata: NDArray[np.integer]) -> Floats:
    """Return the log probability that each row is not, and is, the one event of its stratum.

    `strata` are codes from 0. A raw prediction of NaN gives NaN for its whole stratum.
    """
    maxima = np.full(strata.max(initial=-1) + 1, -np.inf)
    with np.errstate(invalid="ignore", divide="ignore"):
        np.maximum.at(maxima, strata, raw_predictions)
        logits = raw_predictions - maxima[strata]
        # The terms equal to 1 are counted separately, since they would absorb the small ones.
        is_maximum, exponentials = logits == 0, np.exp(logits)
        excess = np.bincount(strata, np.where(is_maximum, 0, exponentials)) + (np.bincount(strata, is_maximum) - 1)
        excess = excess[strata]
        unnormalized = np.column_stack([np.log(excess + (1 - exponentials)), logits])
    return np.asarray(unnormalized - np.log1p(excess)[:, None])
