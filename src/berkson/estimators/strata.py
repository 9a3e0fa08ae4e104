"""Converting the arguments of a conditional fit to a `Partition`."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from berkson.data.matrices import check_finite
from berkson.data.partition import Partition
from berkson.data.store import is_dask
from berkson.data.strata import StratumCounts, center_within_strata, select_informative_rows
from berkson.estimators.base import LinearClassifier, get_fitted_classes
from berkson.estimators.labels import factorize_groups
from berkson.estimators.soft_labels import make_soft_partition
from berkson.estimators.training_data import make_partition


class StratifiedRows(NamedTuple):
    partition: Partition  # the informative strata, in order
    classes: NDArray[Any]
    row_indices: NDArray[np.intp]  # in X
    counts: StratumCounts


def check_in_memory(X: Any) -> None:
    if is_dask(X):
        raise ValueError(
            "A stratum can span the chunks of a Dask collection, so a conditional estimator needs X in memory: "
            "call .compute(), or pass a Dask data frame to berkson.fit"
        )


def encode_strata(strata: Any, n_rows: int) -> NDArray[np.int32]:
    if strata is None:
        raise ValueError("A conditional model needs strata=, with a label for each row")
    return factorize_groups(strata, n_rows, "strata").astype(np.int32)


def make_stratified_partition(
    X: Any, y: Any, strata: Any, sample_weight: Any, offset: Any, classes: Any = None
) -> StratifiedRows:
    check_in_memory(X)
    partition, classes = make_partition(X, y, sample_weight, offset, classes)
    if len(classes) > 2:
        raise ValueError(
            f"Only binary classification is supported by a conditional model, and y has {len(classes)} classes. "
            "For a choice among alternatives, give each alternative a row, and mark the chosen one in y."
        )
    partition = partition._replace(strata=encode_strata(strata, len(partition.labels)))
    rows, counts = select_informative_rows(partition)
    if not counts.informative:
        raise ValueError("No stratum has both classes, so the conditional likelihood has no information")
    if len(rows) < len(partition.labels) or (np.diff(rows) < 0).any():
        check_finite(partition.X)  # while a message can still give the caller's row
        partition = partition.take_rows(rows)
    return StratifiedRows(center_within_strata(partition), classes, rows, counts)


def restore_partition(
    estimator: LinearClassifier, X: Any, y: Any, sample_weight: Any, offset: Any, strata: Any
) -> tuple[Partition, Any]:
    """Return the rows that `estimator.fit` used, given its arguments, and their index in X."""
    classes, make_loss = get_fitted_classes(estimator), estimator._make_loss
    if make_loss(len(classes)).is_stratified:
        rows = make_stratified_partition(X, y, strata, sample_weight, offset, classes)
        return rows.partition, rows.row_indices
    if strata is not None:
        raise ValueError(f"strata is for ConditionalLogisticRegression, not {type(estimator).__name__}")
    if estimator._has_soft_labels:
        partition, n_classes = make_soft_partition(X, y, sample_weight, offset, estimator.class_weight)
        if n_classes != len(classes):
            raise ValueError(f"y has the probabilities of {n_classes} classes, and {len(classes)} had any in the fit")
        return partition, np.s_[:]
    partition, _ = make_partition(X, y, sample_weight, offset, classes, estimator.class_weight, make_loss=make_loss)
    return partition, np.s_[:]
