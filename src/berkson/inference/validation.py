"""Discrimination and calibration: the AUC's confidence interval, the KS statistic, and logistic recalibration."""

from typing import Any

import numpy as np

from berkson.data.dataset import Dataset
from berkson.data.matrices import Floats
from berkson.data.partition import Partition
from berkson.errors import ConvergenceError, SeparationError
from berkson.inference.covariance import CovarianceOptions
from berkson.inference.distributions import compute_critical_value
from berkson.inference.metrics import compute_roc_curve
from berkson.kernels import extension
from berkson.solvers.fitting import fit_dataset
from berkson.solvers.options import SolverOptions
from berkson.solvers.penalty import Penalty


def compute_validation_metrics(
    labels: Any, probabilities: Floats, weights: Floats | None, options: CovarianceOptions, confidence_level: float
) -> dict[str, Any]:
    """Return JSON values, with None for a metric that these rows do not define. Only the AUC's is multinomial."""
    if weights is not None and not weights.all():
        rows = np.flatnonzero(weights)
        labels, probabilities, weights = labels[rows], probabilities[rows], weights[rows]
        options = options._replace(clusters=None if options.clusters is None else options.clusters[rows])
    metrics: dict[str, Any] = dict.fromkeys(["auc_interval", "ks", "calibration_slope", "calibration_intercept"])
    if labels.min() == labels.max():
        return metrics
    metrics["auc_interval"] = _compute_auc_interval(labels, probabilities, weights, options, confidence_level)
    if probabilities.shape[1] == 2:
        false_positive_rate, true_positive_rate = compute_roc_curve(labels, probabilities[:, 1], weights)
        metrics["ks"] = float(np.abs(true_positive_rate - false_positive_rate).max())
        metrics["calibration_slope"], metrics["calibration_intercept"] = _fit_recalibration(
            labels, probabilities, weights
        )
    return metrics


def _compute_auc_interval(
    labels: Any, probabilities: Floats, weights: Floats | None, options: CovarianceOptions, confidence_level: float
) -> list[float] | None:
    """Use each row's influence on the AUC (DeLong et al. 1988), summed within any clusters (Obuchowski 1997)."""
    weights = np.ones(len(labels)) if weights is None else weights
    has_frequency_weights = not options.sampling
    classes = [1] if probabilities.shape[1] == 2 else np.flatnonzero(np.bincount(labels)).tolist()
    auc, influence = 0.0, np.zeros(len(labels))
    for k in classes:
        is_event = labels == k
        placements = _compute_placements(is_event, probabilities[:, k], weights)
        class_auc = float(np.average(placements[is_event], weights=weights[is_event]))
        auc += class_auc / len(classes)
        for rows in (is_event, ~is_event):
            total = weights[rows].sum()
            if (count := total if has_frequency_weights else rows.sum()) <= 1:
                return None
            correction = np.sqrt(count / (count - 1)) if options.clusters is None else 1
            influence[rows] += (placements[rows] - class_auc) * (correction / total / len(classes))
    degrees = None
    if options.clusters is None:
        variance = float(np.sum(weights ** (1 if has_frequency_weights else 2) * influence**2))
    elif degrees := int(np.count_nonzero(np.bincount(options.clusters))) - 1:
        variance = float(np.square(np.bincount(options.clusters, weights * influence)).sum()) * (degrees + 1) / degrees
    else:
        return None
    half_width = compute_critical_value(confidence_level, degrees) * variance**0.5
    return [max(0.0, auc - half_width), min(1.0, auc + half_width)]


def _compute_placements(is_event: Any, probability: Floats, weights: Floats) -> Floats:
    """Return the fraction of the other class that each row is correctly ranked against, with ties counting half."""
    _, ranks = np.unique(probability, return_inverse=True)
    totals = (np.bincount(ranks, weights * mask) for mask in (is_event, ~is_event))
    events_below, others_below = ((total.cumsum() - total / 2) / total.sum() for total in totals)
    placements: Floats = np.where(is_event, others_below[ranks], 1 - events_below[ranks])
    return placements


def _fit_recalibration(labels: Any, probabilities: Floats, weights: Floats | None) -> tuple[float | None, float | None]:
    """Return the slope of the outcome on the predicted log odds, and the intercept with that slope fixed at 1."""
    log_odds = np.diff(np.log(np.maximum(probabilities, np.finfo(float).tiny)), axis=1)
    labels, estimates = np.ascontiguousarray(labels, np.int32), list[float | None]()
    for X, offset in ((log_odds, None), (np.empty((len(labels), 0)), log_odds)):
        with Dataset.from_partition(Partition(X, labels, weights, offset), extension.make_loss(2)) as dataset:
            try:
                result = fit_dataset(dataset, Penalty(), SolverOptions())
            except (SeparationError, ConvergenceError):  # perfect discrimination makes the slope infinite
                estimates.append(None)
            else:
                estimates.append(None if result.aliased else float([result.intercept[0], *result.coef[0]][-1]))
    return estimates[0], estimates[1]
