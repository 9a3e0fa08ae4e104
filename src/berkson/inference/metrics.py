"""Classification metrics of predicted probabilities.

Throughout, `labels` are class indices, `probabilities` has a column for each class, and weights are frequency weights.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from berkson.data.matrices import Floats
from berkson.data.partition import Partition
from berkson.data.prediction import PROBABILITIES, RAW_PREDICTIONS, predict_rows
from berkson.inference.stratified import predict_given_event_counts
from berkson.kernels import extension

if TYPE_CHECKING:
    from berkson.data.dataset import Dataset


@dataclass(frozen=True)
class Metrics:
    """JSON-serializable through `dataclasses.asdict`.

    `auc` is None when the rows hold one class; with more than two it is the one-vs-rest mean over the classes present.
    `brier` is the mean squared error of the event's probability, or its sum over three or more classes.
    `confusion[actual][predicted]` is a count of rows, or their total weight.
    """

    rows: int
    log_loss: float
    accuracy: float
    auc: float | None
    brier: float
    confusion: list[list[float]]

    @property
    def total_weight(self) -> float:
        return sum(map(sum, self.confusion))


def evaluate_dataset(
    dataset: "Dataset", coef: Floats, intercept: Floats, threshold: float = 0.5, n_threads: int | None = None
) -> Metrics:
    """Compute the metrics of a model on `dataset`. The AUC ranks all rows, so it is None out of core."""
    if dataset.loss.is_stratified and dataset.partition is not None:
        return _evaluate_strata(dataset.partition, coef, threshold, with_auc=True)
    if (partition := dataset.partition) is None:
        return merge_metrics(dataset.map_partitions(_evaluate_block, coef, intercept, threshold))
    probabilities = predict_rows(partition.X, dataset.loss, coef, intercept, partition.offset, PROBABILITIES, n_threads)
    return compute_label_metrics(partition.labels, probabilities, partition.weights, threshold)


def _evaluate_block(block: Any, coef: Floats, intercept: Floats, threshold: float) -> Metrics:
    if block.loss.is_stratified:
        return _evaluate_strata(Partition.from_block(block), coef, threshold, with_auc=False)
    X = Partition.from_block(block).X
    probabilities = predict_rows(X, block.loss, coef, intercept, block.offset, PROBABILITIES, n_threads=1)
    return compute_label_metrics(block.labels, probabilities, block.weights, threshold, with_auc=False)


def _evaluate_strata(rows: Partition, coef: Floats, threshold: float, with_auc: bool) -> Metrics:
    raw_predictions = predict_rows(rows.X, extension.make_loss(2), coef, np.zeros(1), rows.offset, RAW_PREDICTIONS, 1)
    probabilities, log_loss = predict_given_event_counts(raw_predictions, rows)
    metrics = compute_metrics(rows.labels, probabilities, rows.weights, threshold, with_auc=with_auc)
    return replace(metrics, log_loss=log_loss)


def compute_label_metrics(
    labels: Any, probabilities: Floats, weights: Floats | None, threshold: float, with_auc: bool = True
) -> Metrics:
    """Like `compute_metrics`, but float labels are proportions, which divide each row's weight between two classes."""
    if labels.dtype.kind != "f":
        return compute_metrics(labels, probabilities, weights, threshold, with_auc=with_auc)
    weights = np.ones(len(labels)) if weights is None else weights
    others, events = np.ascontiguousarray(probabilities.T)
    positives, negatives, total_weight = labels * weights, (1 - labels) * weights, float(weights.sum())

    def compute_mean(positive_values: Floats, negative_values: Floats) -> float:
        total = np.einsum("i,i", positives, positive_values) + np.einsum("i,i", negatives, negative_values)
        return float(total) / total_weight

    auc = None
    if with_auc:
        order = events.argsort()
        auc = _compute_ranked_auc(*_merge_ties(events[order], positives[order], negatives[order]))
    predicted = (events >= threshold).astype(np.intp)
    confusion = np.array([np.bincount(predicted, class_weights, 2) for class_weights in (negatives, positives)])
    log_loss, brier = compute_mean(*map(_compute_losses, (events, others))), compute_mean((events - 1) ** 2, events**2)
    accuracy = float(confusion.trace()) / float(confusion.sum())
    return Metrics(int(np.count_nonzero(weights)), log_loss + 0.0, accuracy, auc, brier, confusion.tolist())


def _compute_losses(true_class_probability: Floats) -> Floats:
    """A probability that underflowed to zero is clipped to the smallest double, so that its loss is finite."""
    return np.asarray(-np.log(np.maximum(true_class_probability, np.finfo(np.float64).smallest_subnormal)))


def compute_metrics(
    labels: ArrayLike,
    probabilities: ArrayLike,
    weights: ArrayLike | None = None,
    threshold: float = 0.5,
    *,
    with_auc: bool = True,
) -> Metrics:
    """Evaluate `probabilities`, of shape (rows, classes). With two classes, `threshold` or more predicts the event."""
    actual, p, weight = _validate_rows(labels, probabilities, weights)
    n_rows, n_classes = p.shape
    total_weight = n_rows if weight is None else float(weight.sum())

    def compute_mean(values: Floats) -> float:
        return float(values.sum() if weight is None else np.einsum("i,i", weight, values)) / total_weight

    # Of two classes, the first adds no information.
    scored_classes = range(n_classes)[-extension.make_loss(n_classes).raw_output_count :]
    brier = sum(compute_mean(np.square(p[:, k] - (actual == k))) for k in scored_classes)
    class_aucs = (_compute_auc(actual == k, p[:, k], weight) for k in scored_classes if with_auc)
    defined_aucs = [auc for auc in class_aucs if auc is not None]
    auc = sum(defined_aucs) / len(defined_aucs) if defined_aucs else None
    predicted = p[:, 1] >= threshold if n_classes == 2 else p.argmax(axis=1)
    confusion: Any = np.bincount(actual * n_classes + predicted, weight, n_classes**2).reshape(n_classes, n_classes)
    true_class_probability = p.ravel().take(np.arange(0, p.size, n_classes) + actual)
    log_loss = compute_mean(_compute_losses(true_class_probability))
    return Metrics(n_rows, log_loss + 0.0, float(confusion.trace()) / total_weight, auc, brier, confusion.tolist())


def merge_metrics(parts: Iterable[Metrics]) -> Metrics:
    """Combine the metrics of disjoint sets of rows, except the AUC, which is not a sum over rows."""
    n_rows, log_loss, brier = 0, 0.0, 0.0
    confusion: Any = 0
    for part in parts:
        n_rows, confusion = n_rows + part.rows, confusion + np.array(part.confusion)
        log_loss += part.log_loss * part.total_weight
        brier += part.brier * part.total_weight
    total = float(confusion.sum())
    return Metrics(n_rows, log_loss / total, float(confusion.trace()) / total, None, brier / total, confusion.tolist())


def compute_roc_curve(
    events: ArrayLike, probability: ArrayLike, weights: ArrayLike | None = None
) -> tuple[Floats, Floats]:
    """Return the false and true positive rates, from (0, 0) to (1, 1), at each distinct threshold."""
    totals = _sum_weights_by_probability(*validate_events(events, probability), weights)
    true_positives, false_positives = (np.append(0.0, total[::-1].cumsum()) for total in totals)
    if not (true_positives[-1] and false_positives[-1]):
        raise ValueError("a ROC curve needs rows of both classes")
    return false_positives / false_positives[-1], true_positives / true_positives[-1]


def validate_events(events: ArrayLike, probability: ArrayLike) -> tuple[NDArray[np.bool_], Floats]:
    is_event, p = np.asarray(events), np.asarray(probability, np.float64)
    if is_event.dtype.kind not in "biuf" or not np.isin(is_event, (0, 1)).all():
        raise ValueError("events must be true or false, such as y == estimator.classes_[1]")
    if p.ndim != 1 or p.shape != is_event.shape or not ((p >= 0) & (p <= 1)).all():
        raise ValueError("each row needs one probability from 0 to 1, such as estimator.predict_proba(X)[:, 1]")
    return is_event.astype(bool), p


def _validate_rows(
    labels: ArrayLike, probabilities: ArrayLike, weights: ArrayLike | None
) -> tuple[NDArray[np.intp], Floats, Floats | None]:
    """Convert the arguments to arrays, without the rows of weight 0."""
    actual, p = np.asarray(labels, np.intp), np.asarray(probabilities, np.float64)
    weight = None if weights is None else np.asarray(weights, np.float64)
    if p.ndim != 2 or actual.shape != p.shape[:1] or (weight is not None and weight.shape != actual.shape):
        raise ValueError("each row needs one label, a probability for each class, and one weight if any row has one")
    if weight is not None and not weight.all():
        has_weight = weight != 0
        actual, p, weight = actual[has_weight], p[has_weight], weight[has_weight]
    if not len(actual):
        raise ValueError("there are no rows to evaluate")
    if actual.min() < 0 or actual.max() >= p.shape[1]:
        raise ValueError(f"labels must be class indices from 0 to {p.shape[1] - 1}")
    return actual, p, weight


def _compute_auc(is_event: NDArray[np.bool_], probability: Floats, weights: Floats | None) -> float | None:
    """Return the probability that an event ranks above a non-event, with ties counting half."""
    return _compute_ranked_auc(*_sum_weights_by_probability(is_event, probability, weights))


def _compute_ranked_auc(positives: Floats, negatives: Floats) -> float | None:
    pair_weight = float(positives.sum()) * float(negatives.sum())
    return float(np.einsum("i,i", positives, negatives.cumsum() - negatives / 2)) / pair_weight if pair_weight else None


def _sum_weights_by_probability(
    is_event: NDArray[np.bool_], probability: Floats, weights: ArrayLike | None
) -> tuple[Floats, Floats]:
    """Return the weights of the events and of the non-events at each distinct probability, in ascending order."""
    # Non-negative doubles sort like their bit patterns. Shifting out the sign bit makes room to sort the label too.
    keys = probability.view(np.uint64) << np.uint64(1)
    keys |= is_event
    weight: Any = 1.0
    if weights is None:
        keys.sort()
    else:
        order = keys.argsort()
        keys, weight = keys[order], np.asarray(weights, np.float64)[order]
    positives = (keys & np.uint64(1)) * weight
    keys >>= np.uint64(1)
    return _merge_ties(keys, positives, weight - positives)


def _merge_ties(sorted_keys: NDArray[Any], positives: Floats, negatives: Floats) -> tuple[Floats, Floats]:
    is_distinct = sorted_keys[1:] != sorted_keys[:-1]
    if is_distinct.all():
        return positives, negatives
    groups = np.append(0, is_distinct.cumsum())
    return np.bincount(groups, positives).astype(np.float64), np.bincount(groups, negatives).astype(np.float64)
