"""Odds ratios between two values of a variable, through all of its terms."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from berkson.data.matrices import Floats
from berkson.encoding.design import evaluate_design
from berkson.encoding.expressions import Input
from berkson.inference.summary import Summary
from berkson.inference.wald import compute_wald_intervals
from berkson.io.values import format_value
from berkson.model.post_estimation.averaging import TermSubset
from berkson.model.report.rows import ReportRows, format_number
from berkson.report.plots import OddsRatio, format_label

_MAX_LEVELS = 1000  # of one variable, whose contrasts form a dense square matrix


class VariableContrasts(NamedTuple):
    node: Input
    ratios: list[OddsRatio]


def list_odds_ratios(rows: ReportRows) -> list[VariableContrasts]:
    """Compare each level with the reference, and a number's upper quartile with its lower quartile."""
    contrasts, classes = [], [label for label in rows.summary.classes if label != rows.summary.base]
    for node in rows.values:
        values, labels = _select_compared_values(rows, node)
        estimates = estimate_log_odds_ratios(rows, node, values[1:], values[0])
        prefixes = [f"{format_label(format_value(label), 16)}: " for label in classes] if len(estimates) > 1 else [""]
        ratios = [
            OddsRatio(prefix + label, *estimates[row, column])
            for column, label in enumerate(labels)
            for row, prefix in enumerate(prefixes)
            if np.isfinite(estimates[row, column, 0])
        ]
        contrasts.append(VariableContrasts(node, ratios))
    return contrasts


def _select_compared_values(rows: ReportRows, node: Input) -> tuple[Sequence[float], list[str]]:
    """Return the baseline and the values that are compared with it, and a label for each of those."""
    name = format_label(node.name, 24)
    if levels := rows.list_levels(node):
        levels = [format_label(level, 16) for level in levels[:_MAX_LEVELS]]
        return range(len(levels)), [f"{name}: {level} vs {levels[0]}" for level in levels[1:]]
    if quantiles := rows.quantiles[node]:
        for low, high in (quantiles[1::2], quantiles[::4]):  # the quartiles are equal if one value predominates
            if low < high:
                return [low, high], [f"{name}: {format_number(high)} vs {format_number(low)}"]
    baseline = _get_typical_value(rows, node)
    return [baseline, baseline + 1], [f"{name}: +1"]


def _get_typical_value(rows: ReportRows, node: Input) -> float:
    if rows.list_levels(node):
        return 0
    quantiles = rows.quantiles[node]
    return quantiles.median if quantiles else float(np.average(rows.values[node], weights=rows.weights.weights))


def estimate_log_odds_ratios(rows: ReportRows, node: Input, values: Sequence[float], baseline: float) -> Floats:
    """Return estimates with their bounds, of shape (rows of the summary, values, 3), or NaN where undefined.

    The variables that interact with `node` are at their median or their reference level.
    """
    terms, summary = TermSubset(rows.model, rows.term_indices[node]), rows.summary
    inputs: dict[Input, Any] = {
        other: _get_typical_value(rows, other) if other in rows.values else 1.0 for other in terms.encoder.inputs
    }
    inputs[node] = np.array([baseline, *values], rows.values[node].dtype)
    if offset := terms.encoder.offset_input:
        inputs[offset] = 0.0
    with np.errstate(all="ignore"):
        design = evaluate_design(terms.encoder, inputs, 1 + len(values))[0]
        differences = design[1:] - design[0]
    columns = terms.columns + summary.has_intercept
    starts = range(0, summary.coef.size, len(summary.terms))
    estimates = np.full((len(starts), len(values), 3), np.nan)
    for index, difference in enumerate(differences):
        used = np.flatnonzero(difference)
        if np.isfinite(difference).all() and not summary.aliased[columns[used]].any():
            for row, start in enumerate(starts):
                estimates[row, index] = _estimate_sum(summary, start + columns[used], difference[used])
    return estimates


def _estimate_sum(summary: Summary, indices: Any, weights: Floats) -> list[float]:
    """Return a weighted sum of the entries of `summary.coef.ravel()` at `indices`, and its bounds."""
    estimate = float(weights @ summary.coef.ravel()[indices])
    if summary.std_error is None or summary.interval is None or np.isnan(summary.std_error.ravel()[indices]).any():
        return [estimate, np.nan, np.nan]
    if len(indices) == 1:  # the table's own interval, which may be from the profile likelihood
        return [estimate, *(weights * summary.interval.reshape(-1, 2)[indices[0]])[:: int(np.sign(weights[0]))]]
    if not len(indices):
        return [0.0, 0.0, 0.0]
    std_error = np.sqrt(
        summary.get_theta_covariance().compute_variances(weights[None].dot(summary.make_jacobian(indices)))
    )
    bounds = compute_wald_intervals(
        np.array([estimate]), std_error, summary.confidence_level, summary.degrees_of_freedom
    )
    return [estimate, *bounds[0]]
