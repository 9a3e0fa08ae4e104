"""Converting the arguments of `fit` to a `Dataset` or a `Partition`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from berkson.data.dataset import Dataset
from berkson.data.partition import Partition
from berkson.data.store import is_dask
from berkson.estimators.labels import compute_class_weights, encode_labels
from berkson.estimators.validation import validate_features, validate_offset, validate_sample_weight
from berkson.kernels import extension


def make_dataset(
    X: Any,
    y: Any,
    sample_weight: Any = None,
    offset: Any = None,
    classes: Any = None,
    class_weight: Any = None,
    n_threads: int | None = None,
    make_loss: "Callable[[int], extension.Loss]" = extension.make_loss,
    keep_absent_classes: bool = False,
) -> tuple[Dataset, NDArray[Any]]:
    """Return the dataset, for use in a `with` block, and its classes.

    They default to the labels of `y` that have weight or, with `keep_absent_classes`, to all its labels.
    """
    if type(X) is not np.ndarray and is_dask(X):
        from berkson.estimators.distributed import make_dask_dataset

        dataset, classes = make_dask_dataset(
            X, y, sample_weight, offset, classes, class_weight, keep_absent_classes, make_loss
        )
        return dataset, classes
    partition, classes = make_partition(
        X, y, sample_weight, offset, classes, class_weight, keep_absent_classes, make_loss
    )
    return Dataset.from_partition(partition, make_loss(len(classes)), n_threads), classes


def make_partition(
    X: Any,
    y: Any,
    sample_weight: Any,
    offset: Any,
    classes: Any = None,
    class_weight: Any = None,
    keep_absent_classes: bool = False,
    make_loss: "Callable[[int], extension.Loss]" = extension.make_loss,
) -> tuple[Partition, NDArray[Any]]:
    X = validate_features(X)
    n_rows = X.shape[0]
    weights = None if sample_weight is None else validate_sample_weight(sample_weight, n_rows)
    classes, labels = encode_labels(y, n_rows, weights, classes, keep_absent_classes)
    if offset is not None:
        offset = validate_offset(offset, n_rows, make_loss(len(classes)).raw_output_count)
    partition = Partition(X, labels, weights, offset)
    if class_weight is not None:
        class_weights = compute_class_weights(
            class_weight, classes, np.bincount(labels, weights, len(classes)), keep_absent_classes
        )
        partition = partition.scale_weights(class_weights.take(labels))
    return partition, classes
