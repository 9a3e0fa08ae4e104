"""`fit_many`."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from berkson.data.matrices import Floats, check_finite
from berkson.data.partition import Partition
from berkson.data.threads import ThreadPool, count_threads
from berkson.estimators.exact import LogisticRegression
from berkson.estimators.labels import (
    compute_balanced_weights,
    encode_groups,
)
from berkson.estimators.training_data import make_partition
from berkson.kernels import extension
from berkson.solvers.grouped import GroupFits, fit_groups

_MIN_FIT_NS_PER_ROW = 100


class ManyFits(NamedTuple):
    """The result of `fit_many`."""

    groups: NDArray[Any]
    coefs: Floats
    intercepts: Floats
    status: NDArray[np.str_]
    classes: NDArray[Any]


def fit_many(X: Any, y: Any, groups: Any, sample_weight: Any = None, offset: Any = None, **params: Any) -> ManyFits:
    """Fit a separate `LogisticRegression` to each group's rows.

    Parameters
    ----------
    X, y, sample_weight, offset
        As in `LogisticRegression.fit`, with X in memory.
    groups : array-like of shape (n_samples,)
        The group of each row, in any order. A group that cannot be fitted does not stop the others.
    **params
        Parameters of `LogisticRegression`.

    Returns
    -------
    groups : ndarray of shape (n_groups,)
        Sorted. This and the other results are the fields of a named tuple.
    coefs : ndarray of shape (n_groups, n_features), or (n_groups, n_classes, n_features) for three or more classes
    intercepts : ndarray of shape (n_groups,), or (n_groups, n_classes)
    status : ndarray of str, of shape (n_groups,)
        "ok", "collinear" (fitted, with the aliased columns at 0), or the reason that the coefficients are NaN:
        "one class", "missing class", "separated", "out of range" or "not converged". If `max_iter` caused the last,
        the coefficients are those of the final iteration.
    classes : ndarray of shape (n_classes,)

    Examples
    --------
    >>> from berkson import fit_many
    >>> X, y = [[1], [2], [3], [4], [1], [2]], [0, 1, 0, 1, 1, 1]
    >>> fit_many(X, y, ["a", "a", "a", "a", "b", "b"]).status.tolist()
    ['ok', 'one class']
    """
    template = LogisticRegression(**params)
    is_balanced = isinstance(template.class_weight, str) and template.class_weight == "balanced"
    unsorted, classes = make_partition(
        X, y, sample_weight, offset, None, None if is_balanced else template.class_weight
    )
    loss = extension.make_loss(len(classes))
    n_columns, options = unsorted.X.shape[1], template._make_options()
    penalty = template._adapt_penalty(template._make_penalty(n_columns), len(classes), n_columns)
    group_labels, group_indices = encode_groups(groups, len(unsorted.labels))
    partition = _balance_classes(unsorted, group_indices, len(group_labels), len(classes)) if is_balanced else unsorted
    if (group_indices[1:] < group_indices[:-1]).any():
        # NumPy sorts 16-bit keys by radix, in linear time.
        order = np.argsort(
            group_indices.astype(np.uint16) if len(group_labels) <= 2**16 else group_indices, kind="stable"
        )
        partition, group_indices = partition.take_rows(order), group_indices[order]
    starts = group_indices.searchsorted(np.arange(len(group_labels) + 1, dtype=np.int32)).astype(np.int64)

    def fit_group_range(group_range: tuple[int, int]) -> GroupFits:
        local_starts = starts[group_range[0] : group_range[1] + 1]
        rows = partition.slice_rows(local_starts[0], local_starts[-1])
        return fit_groups(rows, local_starts - local_starts[0], loss, penalty, options)

    with ThreadPool(count_threads(template._get_thread_limit(), _MIN_FIT_NS_PER_ROW * len(group_indices))) as pool:
        bounds = starts.searchsorted(np.linspace(0, starts[-1], pool.size + 1))
        try:
            outputs = pool.map(fit_group_range, list(pairwise(sorted(set(bounds.tolist())))))
        except ValueError:
            check_finite(unsorted.X)  # reports the caller's row index, not the sorted one
            raise
    coefs, intercepts, status = (np.concatenate(parts) for parts in zip(*outputs, strict=True))
    if loss.raw_output_count == 1:
        coefs, intercepts = coefs[:, 0], intercepts[:, 0]
    return ManyFits(group_labels, coefs, intercepts, status, classes)


def _balance_classes(
    partition: Partition, group_indices: NDArray[np.int32], n_groups: int, n_classes: int
) -> Partition:
    """Give each class the same weight within each group."""
    pair_indices = group_indices.astype(np.intp) * n_classes + partition.labels
    totals = np.bincount(pair_indices, partition.weights, n_groups * n_classes).reshape(n_groups, n_classes)
    return partition.scale_weights(compute_balanced_weights(totals).take(pair_indices))
