"""Converting soft labels to weighted rows with hard labels, which have the same log loss.

Newton's method and inference work on the soft labels. The rest (metrics, separation, Firth's method, gradient descent
and folds) is defined for classes, and uses this conversion.
"""

import numpy as np
from numpy.typing import NDArray

from berkson.data.matrices import Floats
from berkson.data.partition import Partition


def make_class_probabilities(labels: Floats) -> Floats:
    """Return a column for each class. Binary soft labels hold only the second."""
    return np.column_stack([1 - labels, labels]) if labels.ndim == 1 else labels


def split_soft_labels(labels: Floats, weights: Floats | None) -> tuple[NDArray[np.intp], NDArray[np.int32], Floats]:
    """Return the row index, class index and weight of each positive probability, in order of their rows."""
    probabilities = make_class_probabilities(labels)
    indices = np.flatnonzero(probabilities)
    rows, classes = np.divmod(indices, probabilities.shape[1])
    return rows, classes.astype(np.int32), probabilities.take(indices) * (1.0 if weights is None else weights[rows])


def expand_soft_labels(partition: Partition) -> tuple[Partition, NDArray[np.intp]]:
    """Return a row for each positive probability, and the index of its row in `partition`."""
    rows, labels, weights = split_soft_labels(partition.labels, partition.weights)
    unlabeled = partition._replace(labels=np.empty(partition.X.shape[0], np.int32))  # avoids copying the soft labels
    return unlabeled.take_rows(rows)._replace(labels=labels, weights=weights), rows
