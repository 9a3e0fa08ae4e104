"""Metrics of a conditional model, whose probabilities depend on the other rows of a stratum."""

from typing import NamedTuple

import numpy as np

from berkson.data.matrices import Floats
from berkson.data.partition import Partition
from berkson.kernels import extension


class StratifiedPrediction(NamedTuple):
    probabilities: Floats  # (n_rows, 2), given the number of events in each row's stratum
    log_loss: float  # the negative conditional log likelihood, over the rows' total weight


def predict_given_event_counts(raw_predictions: Floats, rows: Partition) -> StratifiedPrediction:
    """`raw_predictions` has the shape (n_rows, 1), and replaces the X and offset of `rows`."""
    assert rows.strata is not None
    order, theta = rows.strata.argsort(kind="stable"), np.array([[0.0, 1.0]])
    block = rows._replace(X=raw_predictions, offset=None).take_rows(order).open_block(extension.ConditionalLoss())
    probabilities = np.empty((len(order), 2))
    probabilities[order] = block.compute_probabilities(theta)
    total_weight = len(order) if rows.weights is None else float(rows.weights.sum())
    return StratifiedPrediction(probabilities, block.compute_loss_gradient(theta).loss / total_weight)
