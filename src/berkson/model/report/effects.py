"""The report's plots of the odds ratios, the effect curves and the decision boundary."""

from functools import partial
from typing import Any

import numpy as np

from berkson.data.matrices import Floats, to_dense
from berkson.encoding.expressions import CategoricalInput, Input
from berkson.encoding.terms import NumericFeature
from berkson.inference.grouping import MIN_GROUP_SIZE
from berkson.io.table import Table
from berkson.io.values import format_value
from berkson.model.post_estimation.effects import EffectQuery
from berkson.model.report.contrasts import VariableContrasts, estimate_log_odds_ratios
from berkson.model.report.rows import MAX_VARIABLES, ReportRows
from berkson.report.effect_plots import EffectCurve, NormalDensity, draw_density_boundary, draw_effect_curve
from berkson.report.html import render_figures
from berkson.report.plots import MAX_LOG_ODDS, draw_odds_ratios, plot_odds_ratios
from berkson.report.summary import format_html_paragraph
from berkson.report.text import format_list

_MAX_CURVES = 24
_MAX_LEVELS = 12  # in one plot
_MAX_CLASSES = 10  # one for each of matplotlib's default colors
_GRID_SIZE = 25
# Each point of a curve is a pass over the sampled rows, which therefore are fewer for a wide model.
_MAX_AVERAGED_VALUES, _MIN_AVERAGED_ROWS, _MAX_AVERAGED_ROWS = 200_000, 300, 10_000


def render_odds_ratios(rows: ReportRows, contrasts: list[VariableContrasts]) -> list[str]:
    if len(rows.encoder.features) > MAX_VARIABLES:
        plot = partial(plot_odds_ratios, rows.summary, scale=rows.training.dataset.scale)
        return [render_figures([plot], "wide"), format_html_paragraph("Each ratio is for one standard deviation.")]
    if not (ratios := [ratio for contrast in contrasts for ratio in contrast.ratios]):
        return []
    caption = (
        "A level is compared with the reference. A number is compared across its interquartile range, through all of "
        "its terms or, if its quartiles are equal, across its central 95%."
    )
    if any(len(term.inputs) > 1 for term in rows.encoder.features):
        caption += " The variables that it interacts with are at their median or reference level."
    plot = partial(draw_odds_ratios, ratios, rows.summary)
    return [render_figures([plot], "wide"), format_html_paragraph(caption)]


def render_effect_curves(rows: ReportRows, contrasts: list[VariableContrasts]) -> list[str]:
    summary, is_conditional = rows.summary, rows.encoder.strata is not None
    if len(summary.classes) > _MAX_CLASSES or len(rows.encoder.features) > MAX_VARIABLES:
        limits = f"{_MAX_CLASSES} classes and {MAX_VARIABLES:,} terms"
        return [format_html_paragraph(f"Effect curves are drawn for models of up to {limits}.")]
    strengths = {node: max(ratio.strength for ratio in ratios) for node, ratios in contrasts if ratios}
    grids = {node: grid for node in strengths if (grid := _make_grid(rows, node))}
    selected = sorted(grids, key=lambda node: -strengths[node])[:_MAX_CURVES]
    if not selected:
        return []
    row_limit = _MAX_AVERAGED_VALUES // (len(rows.encoder.groups) * len(rows.model.intercept))
    tables = rows.sample_tables(min(max(row_limit, _MIN_AVERAGED_ROWS), _MAX_AVERAGED_ROWS))
    curves = [_estimate_curve(rows, node, grid, tables) for node, grid in grids.items() if node in selected]
    if is_conditional:
        label, max_probability = "odds ratio", None
        caption = "The odds ratio within a stratum, against the variable's median or reference level."
    else:
        label = f"P({rows.format_class(1)})" if len(summary.classes) == 2 else "probability"
        max_probability = min(1, 1.05 * max(np.nan_to_num(curve.estimates).max() for curve in curves)) or 1
        averaged = "the" if tables is rows.tables else f"a random sample of {sum(map(len, tables)):,}"
        caption = (
            f"The predicted probability with one variable set to each value, averaged over {averaged} training rows."
        )
    if summary.std_error is not None:
        caption += f" Bands and bars are pointwise {100 * summary.confidence_level:.10g}% intervals."
    caption += " A curve spans about the central 95% of its variable."
    if len(curves) < len(grids):
        caption += f" Of {len(grids):,} variables, the {len(curves)} with the strongest odds ratios are shown."
    if omitted := [node.name for node in rows.values if node not in grids]:
        caption += f" Not shown, as aliased or with too few rows away from one value: {format_list(omitted)}."
    if any(len(rows.list_levels(node) or ()) > _MAX_LEVELS for node in selected):
        caption += f" A plot shows up to {_MAX_LEVELS} levels, the most frequent."
    plots = [partial(draw_effect_curve, curve, label, max_probability) for curve in curves]
    return [format_html_paragraph(caption), render_figures(plots, "small")]


def _make_grid(rows: ReportRows, node: Input) -> list[Any]:
    """Return the numbers or level codes at which to estimate the curve. It is empty if there is no range to show."""
    if levels := rows.list_levels(node):
        totals = np.bincount(rows.values[node].astype(np.intp), rows.weights.weights, len(levels))
        return sorted(np.argsort(-totals, kind="stable")[:_MAX_LEVELS].tolist())
    quantiles = rows.quantiles[node]
    if quantiles is None or quantiles.low == quantiles.high:
        return []
    return list(np.linspace(quantiles.low, quantiles.high, _GRID_SIZE).tolist())


def _estimate_curve(rows: ReportRows, node: Input, grid: list[Any], tables: list[Table]) -> EffectCurve:
    summary, levels = rows.summary, rows.list_levels(node)
    if rows.encoder.strata:
        baseline = quantiles.median if (quantiles := rows.quantiles.get(node)) else 0
        estimates = np.exp(estimate_log_odds_ratios(rows, node, grid, baseline).clip(-MAX_LOG_ODDS, MAX_LOG_ODDS))
    else:
        at = {node.name: [node.levels[code] for code in grid] if isinstance(node, CategoricalInput) else grid}
        query = EffectQuery(rows.model, summary, None, "probability", at)
        records = query.estimate_effects(tables, summary.confidence_level).records()
        estimates = np.array([[record[key] for key in ("estimate", "lower", "upper")] for record in records], float)
        estimates = estimates.reshape(len(grid), -1, 3).swapaxes(0, 1)
    values = [levels[code] for code in grid] if levels else grid
    return EffectCurve(node.name, values, list(map(format_value, summary.effect_classes)), estimates)


def render_boundary(rows: ReportRows) -> list[str]:
    """Draw the decision boundary of a model that has two numeric features and nothing else."""
    model, encoder, partition = rows.model, rows.encoder, rows.training.partition
    is_plain = not (encoder.is_ordered or encoder.strata or encoder.total_offset) and len(model.classes) <= _MAX_CLASSES
    if not is_plain or len(encoder.features) != 2 or not all(type(term) is NumericFeature for term in encoder.features):
        return []
    ranges = {node.name: (q.low, q.high) for node, q in rows.quantiles.items() if q and q.low < q.high}
    if len(ranges) < 2:
        return []
    lows, highs = np.transpose(list(ranges.values()))
    widths = highs - lows
    limits = dict(zip(ranges, zip(lows - widths / 4, highs + widths / 4, strict=True), strict=True))
    X = to_dense(partition.X).clip(lows - widths, highs + widths)  # an outlier would dominate a covariance
    weights, densities = rows.make_weights(partition.weights, len(X)), {}
    for index, label in enumerate(model.classes):
        is_member = partition.labels == index
        is_large = weights.counts[is_member].sum() >= MIN_GROUP_SIZE
        densities[format_value(label)] = _fit_density(X[is_member], weights.weights[is_member]) if is_large else None
    plot = partial(draw_density_boundary, model.coef, model.intercept, model.threshold, densities, limits)
    caption = (
        "Shading marks the predicted class. Ellipses enclose 50% and 80% of a normal density fitted to each class."
    )
    return [render_figures([plot]), format_html_paragraph(caption)]


def _fit_density(X: Floats, weights: Floats) -> NormalDensity:
    mean = np.average(X, axis=0, weights=weights)
    return NormalDensity(mean, (X - mean).T * weights @ (X - mean) / weights.sum())
