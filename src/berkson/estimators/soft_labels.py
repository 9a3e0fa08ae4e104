"""Converting the arguments of `fit_proba` to a partition with soft labels."""

from typing import Any

import numpy as np

from berkson.data.matrices import Floats
from berkson.data.partition import Partition
from berkson.data.soft_labels import make_class_probabilities
from berkson.data.store import check_not_dask
from berkson.estimators.labels import compute_class_weights
from berkson.estimators.validation import convert_to_floats, validate_features, validate_offset, validate_sample_weight

_SUM_TOLERANCE = 1e-4  # allows for the rounding error of a float32 softmax


def validate_probabilities(probabilities: Any, n_rows: int) -> Floats:
    """Return the probabilities of class 1 if there are two classes, and otherwise a matrix whose rows sum to 1."""
    values = convert_to_floats(probabilities)
    if values.ndim not in (1, 2) or len(values) != n_rows or not values.size:
        raise ValueError(f"probabilities has the shape {values.shape}, but needs ({n_rows},) or ({n_rows}, n_classes)")
    values = values.reshape(n_rows, -1)
    if not 0 <= values.min() <= values.max() <= 1:
        row, column = np.argwhere(~((values >= 0) & (values <= 1)))[0]
        raise ValueError(f"probabilities must be from 0 to 1, but is {values[row, column]} at row {row}")
    if values.shape[1] > 1:
        sums = np.einsum("ik->i", values)
        if (error := abs(sums[row := np.abs(sums - 1).argmax()] - 1)) > _SUM_TOLERANCE:
            raise ValueError(f"Each row of probabilities must sum to 1, but row {row} sums to {sums[row]}")
        values = values / sums[:, None] if error > 1e-14 else values
    return np.require(values if values.shape[1] > 2 else values[:, -1], requirements=("C", "A"))


def make_soft_partition(
    X: Any, probabilities: Any, sample_weight: Any, offset: Any, class_weight: Any
) -> tuple[Partition, int]:
    """Return the rows and the number of classes."""
    check_not_dask(X, "fit_proba")
    matrix = validate_features(X)
    labels = validate_probabilities(probabilities, n_rows := matrix.shape[0])
    weights = None if sample_weight is None else validate_sample_weight(sample_weight, n_rows)
    if offset is not None:
        offset = validate_offset(offset, n_rows, labels[0].size)
    partition, n_classes = Partition(matrix, labels, weights, offset), max(labels[0].size, 2)
    return partition if class_weight is None else _apply_class_weights(partition, class_weight), n_classes


def _apply_class_weights(partition: Partition, class_weight: Any) -> Partition:
    labels = partition.labels
    matrix = make_class_probabilities(labels)
    totals = matrix.sum(axis=0) if partition.weights is None else partition.weights @ matrix
    weighted = matrix * compute_class_weights(class_weight, np.arange(len(totals)), totals, True)
    sums = weighted.sum(axis=1, keepdims=True)
    matrix = np.divide(weighted, sums, out=matrix.copy(), where=sums > 0)
    return partition.scale_weights(sums[:, 0])._replace(labels=matrix if labels.ndim == 2 else matrix[:, 1].copy())
