"""The report's section on performance: metrics, ROC curves and calibration, on the held-out rows if there are any."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from berkson.data.prediction import PROBABILITIES, RAW_PREDICTIONS, predict_rows
from berkson.inference.grouping import MIN_GROUP_SIZE, WeightedRows, group_by_rank
from berkson.inference.metrics import Metrics, compute_metrics
from berkson.inference.plots import draw_calibration, draw_roc_curves
from berkson.inference.stratified import predict_given_event_counts
from berkson.io.values import format_value
from berkson.kernels import extension
from berkson.model.evaluation import Evaluation, validate_predictions
from berkson.model.report.rows import ReportRows
from berkson.report.fits import format_metric_cells
from berkson.report.html import PlotFunction, render_figures
from berkson.report.summary import format_html_paragraph, format_html_table

_MAX_PLOTTED_CLASSES = 5
_MAX_CONFUSION_CLASSES = 20
_MAX_ROC_SEGMENTS = 50
_METRIC_LABELS = {
    "auc": "AUC",
    "auc_interval": "AUC, {} interval",
    "ks": "KS",
    "calibration_slope": "Calibration slope (ideal: 1)",
    "calibration_intercept": "Calibration intercept (ideal: 0)",
    "log_loss": "Log loss",
    "brier": "Brier score",
    "accuracy": "Accuracy",
    "majority_rate": "Share of the largest class",
}


def get_performance_title(rows: ReportRows) -> str:
    holdout = rows.model.details["holdout"]
    row_count = (holdout or rows.model.details["training"])["rows"]
    return f"Performance on the {row_count:,} {'held-out' if holdout else 'training'} rows"


def render_performance(rows: ReportRows) -> list[str]:
    model, holdout = rows.model, rows.training.holdout
    evaluations = ({"held-out": holdout} if holdout else {}) | {"training": _evaluate_training_rows(rows)}
    evaluation = holdout or evaluations["training"]
    paragraphs = [
        "The held-out rows are a random sample of the same data, and the model learned nothing from them."
        if holdout
        else "No rows were held out. The model was fitted to these same rows, so new rows will probably score worse."
    ]
    if rows.encoder.strata:
        paragraphs.append("The probabilities are conditional on the number of events in each stratum.")
    elif len(model.classes) > 2:
        paragraphs.append("The AUC is the mean over the classes, each against the rest.")
    tables = [_render_metrics(rows, evaluations)]
    if len(model.classes) <= _MAX_CONFUSION_CLASSES:
        headings, *cells = format_metric_cells(vars(evaluation.metrics), list(map(format_value, model.classes)))[1]
        rule = f"a threshold of {model.threshold:g}" if len(model.classes) == 2 else "the most probable class"
        tables.append(format_html_table(cells, headings, f"Predictions by {rule}"))
    parts = [*map(format_html_paragraph, paragraphs), f'<div class="beside">{"".join(tables)}</div>']
    return parts + _render_plots(rows, evaluation)


def _evaluate_training_rows(rows: ReportRows) -> Evaluation:
    model, partition, is_stratified = rows.model, rows.training.partition, rows.encoder.strata is not None
    loss, output = (extension.make_loss(2), RAW_PREDICTIONS) if is_stratified else (model.loss, PROBABILITIES)
    predictions = predict_rows(partition.X, loss, model.coef, model.intercept, partition.offset, output)
    if is_stratified:
        predictions = predict_given_event_counts(predictions, partition).probabilities
    metrics = Metrics(**model.details["training"])
    return Evaluation(metrics, partition.labels, predictions, partition.weights, 0, [], rows.training.clusters)


def _render_metrics(rows: ReportRows, evaluations: dict[str, Evaluation]) -> str:
    level, records = rows.summary.confidence_level, []
    for name, evaluation in evaluations.items():
        metrics = evaluation.metrics
        record = vars(metrics) | validate_predictions(evaluation, rows.encoder, level)
        if name == "training":  # where maximum likelihood makes them ideal, however poor the model is
            record |= dict.fromkeys(["calibration_slope", "calibration_intercept"])
        records.append(record | {"majority_rate": max(map(sum, metrics.confusion)) / metrics.total_weight})
    cells = [
        [label.format(f"{100 * level:.10g}%"), *(_format_metric(key, record[key]) for record in records)]
        for key, label in _METRIC_LABELS.items()
        if any(record[key] is not None for record in records)
    ]
    return format_html_table(cells, ["", *evaluations])


def _format_metric(key: str, value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, Sequence):
        return f"{value[0]:.3f} to {value[1]:.3f}"
    return format(value, ".1%" if key in ("accuracy", "majority_rate") else "z.3f")


def _render_plots(rows: ReportRows, evaluation: Evaluation) -> list[str]:
    weights = rows.make_weights(evaluation.weights, len(evaluation.labels))
    if weights.counts.sum() < 2 * MIN_GROUP_SIZE:
        return [format_html_paragraph(f"Plots of fewer than {2 * MIN_GROUP_SIZE} rows would show single rows.")]
    class_count, level = len(rows.model.classes), rows.summary.confidence_level
    totals = np.bincount(evaluation.labels, weights.weights, class_count)
    classes = [1] if class_count == 2 else sorted(np.argsort(-totals, kind="stable")[:_MAX_PLOTTED_CLASSES].tolist())
    curves = {}
    plots: list[PlotFunction] = []
    for k in classes:
        is_event, probability = evaluation.labels == k, np.ascontiguousarray(evaluation.probabilities[:, k])
        auc = compute_metrics(is_event, np.column_stack([1 - probability, probability]), weights.weights).auc
        if auc is not None:
            prefix = f"{format_value(rows.model.classes[k])}: " * (class_count > 2)
            curves[f"{prefix}AUC {auc:.3f}"] = _compute_grouped_roc(is_event, probability, weights)
        title = f"Calibration of {rows.format_class(k)}"
        plots.append(partial(draw_calibration, is_event, probability, weights, level, MIN_GROUP_SIZE, title))
    caption = (
        f"Each point, bar and segment pools at least {MIN_GROUP_SIZE} observations. The calibration points have "
        f"{100 * level:.10g}% Wilson intervals, for independent rows; "
        "the gray histogram is of the predictions, with sparse bins merged."
    )
    if class_count > _MAX_PLOTTED_CLASSES:
        caption += f" The plots show the {_MAX_PLOTTED_CLASSES} most frequent classes."
    return [render_figures([partial(draw_roc_curves, curves)] * bool(curves) + plots), format_html_paragraph(caption)]


def _compute_grouped_roc(is_event: Any, probability: Any, weights: WeightedRows) -> Any:
    """Return some vertices of the ROC curve. With all of them, each step would give one row's rank and outcome."""
    groups = group_by_rank(-probability, weights, _MAX_ROC_SEGMENTS)
    totals = (np.append(0, np.bincount(groups, weights.weights * mask).cumsum()) for mask in (~is_event, is_event))
    return [total / total[-1] for total in totals]
