"""Confidence intervals for predicted probabilities: Wald intervals on the logit scale."""

import numpy as np

from berkson.data.matrices import Floats
from berkson.encoding.design import evaluate_design
from berkson.encoding.scorer import Scorer
from berkson.inference.distributions import compute_critical_value
from berkson.inference.links import evaluate_inverse_link
from berkson.inference.results import compute_sigmoid
from berkson.inference.summary import Summary
from berkson.io.table import Table
from berkson.model.post_estimation.rows import split_batches
from berkson.model.scoring import UnscoredRows

_ESTIMABILITY_TOLERANCE = 1e-4  # of a row's distance from the training rows' span, in standard deviations
_WORKSPACE_COUNT = 4  # arrays of the design matrix's size, which should fit in cache together


def predict_table_intervals(scorer: Scorer, summary: Summary, table: Table, confidence_level: float) -> Floats:
    """Return the probability and its two bounds, of shape (rows, reported classes, 3), or NaN for an unscored row."""
    covariance, class_count = summary.get_theta_covariance(), len(summary.effect_classes)
    intervals = np.full((len(table), class_count, 3), np.nan)
    values_per_row = _WORKSPACE_COUNT * class_count * max(summary.theta_shape)
    for batch in split_batches(scorer, table, UnscoredRows(), values_per_row, use_weights=False):
        raw_predictions = batch.raw_predictions
        if scorer.encoder.is_ordered:  # each cutpoint gets a raw prediction of its own
            raw_predictions = raw_predictions + (scorer.intercept - scorer.intercept[0])
        link = evaluate_inverse_link(scorer.loss, raw_predictions)
        Z = np.empty((batch.row_count, 1 + len(covariance.center)), order="F")
        Z[:, 0] = 1
        np.subtract(evaluate_design(scorer.encoder, batch.values, batch.row_count)[0], covariance.center, out=Z[:, 1:])
        logits, variances = link.compute_logits(covariance.compute_raw_covariances(Z))
        std_errors = np.sqrt(np.abs(variances))
        if covariance.null_vectors is not None:
            std_errors[covariance.find_inestimable(Z, _ESTIMABILITY_TOLERANCE)] = np.nan
        half_widths = compute_critical_value(confidence_level, covariance.degrees) * std_errors
        bounds = compute_sigmoid(logits - half_widths), compute_sigmoid(logits + half_widths)
        for index, values in enumerate((link.probabilities, *bounds)):
            intervals[batch.indices, :, index] = values
    return intervals
