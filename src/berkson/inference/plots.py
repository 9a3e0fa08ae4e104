"""Plots of the discrimination and calibration of predicted probabilities."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from berkson.inference.grouping import WeightedRows, compute_wilson_intervals, group_by_rank, merge_small_groups
from berkson.inference.metrics import compute_roc_curve, validate_events
from berkson.report.plots import add_legend, format_label, make_labeled_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CALIBRATION_BINS, _HISTOGRAM_BINS = 10, 20
_HISTOGRAM_HEIGHT = 0.2  # of the axes
_AXIS_LIMITS = 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1  # a rare event needs a magnified plot


def plot_roc(
    events: ArrayLike, probability: ArrayLike, sample_weight: ArrayLike | None = None, *, ax: "Axes | None" = None
) -> "Axes":
    """Plot the ROC curve, with the area under it in the legend.

    Parameters
    ----------
    events : array-like of shape (n_rows,)
        True or 1 where the event occurred.
    probability : array-like of shape (n_rows,)
        The predicted probability of the event. Rows where it is NaN are skipped.
    sample_weight : array-like of shape (n_rows,), optional
        Frequency weights.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on; by default those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import berkson
    >>> ax = berkson.plot_roc([0, 0, 1, 1], [0.2, 0.6, 0.4, 0.9])
    >>> ax.lines[-1].get_label()
    'AUC 0.750'
    """
    false_positive_rate, true_positive_rate = compute_roc_curve(
        *_select_scored_rows(events, probability, sample_weight)
    )
    auc = float(np.sum(np.diff(false_positive_rate) * (true_positive_rate[1:] + true_positive_rate[:-1]))) / 2
    return draw_roc_curves({f"AUC {auc:.3f}": (false_positive_rate, true_positive_rate)}, ax=ax)


def _select_scored_rows(
    events: ArrayLike, probability: ArrayLike, weights: ArrayLike | None
) -> tuple[ArrayLike, ArrayLike, ArrayLike | None]:
    """Drop the rows to which `Model.predict_proba` gives NaN. Invalid shapes are left for `validate_events`."""
    is_scored = ~np.isnan(np.asarray(probability, np.float64))
    if is_scored.all() or is_scored.ndim != 1 or is_scored.shape != np.shape(events):
        return events, probability, weights
    if not is_scored.any():
        raise ValueError("probability is NaN in every row")
    weights = None if weights is None else np.asarray(weights)[is_scored]
    return np.asarray(events)[is_scored], np.asarray(probability)[is_scored], weights


def draw_roc_curves(curves: Mapping[str, Any], *, ax: "Axes | None" = None) -> "Axes":
    """`curves` maps each label to the false and true positive rates."""
    ax = _make_square_axes(ax, "ROC curve", "false positive rate", "true positive rate", 1)
    lines = [ax.plot(*rates, label=label)[0] for label, rates in curves.items()]
    add_legend(ax, lines, list(curves), loc="lower right")
    return ax


def plot_calibration(
    events: ArrayLike, probability: ArrayLike, sample_weight: ArrayLike | None = None, *, ax: "Axes | None" = None
) -> "Axes":
    """Plot the event rate against the mean predicted probability, in ten bins of about equal weight.

    Each rate has its 95% Wilson interval, and a histogram of the probabilities lies along the x axis.

    Parameters
    ----------
    events : array-like of shape (n_rows,)
        True or 1 where the event occurred.
    probability : array-like of shape (n_rows,)
        The predicted probability of the event. Rows where it is NaN are skipped, and equal values share a bin.
    sample_weight : array-like of shape (n_rows,), optional
        Frequency weights.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on; by default those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import berkson
    >>> ax = berkson.plot_calibration([0, 1, 1, 1], [0.25, 0.25, 0.75, 0.75])
    >>> ax.lines[-1].get_xydata().tolist()
    [[0.25, 0.5], [0.75, 1.0]]
    """
    events, probability, sample_weight = _select_scored_rows(events, probability, sample_weight)
    is_event, p = validate_events(events, probability)
    weights = np.ones(len(p)) if sample_weight is None else np.asarray(sample_weight, np.float64)
    return draw_calibration(is_event, p, WeightedRows(weights), 0.95, 0, "Calibration", ax=ax)


def draw_calibration(
    is_event: Any,
    probability: Any,
    rows: WeightedRows,
    confidence_level: float,
    min_size: int,
    title: str,
    *,
    ax: "Axes | None" = None,
) -> "Axes":
    """Each point and each bar of the histogram pools at least `min_size` observations."""
    groups = group_by_rank(probability, rows, _CALIBRATION_BINS, min_size)
    totals = np.bincount(groups, rows.weights)
    predicted, observed = (np.bincount(groups, rows.weights * values) / totals for values in (probability, is_event))
    lower, upper = compute_wilson_intervals(observed, rows.compute_effective_sizes(groups), confidence_level)
    limit = next((limit for limit in _AXIS_LIMITS if limit >= max(predicted.max(), upper.max())), 1)
    ax = _make_square_axes(ax, format_label(title, 50), "predicted probability", "observed rate", limit)

    density = _compute_histogram(probability / limit, rows, min_size)
    edges = np.linspace(0, limit, _HISTOGRAM_BINS + 1)
    ax.stairs(density * (_HISTOGRAM_HEIGHT * limit / density.max()), edges, fill=True, color="0.85", zorder=0)
    (line,) = ax.plot(predicted, observed, marker="o")
    ax.vlines(predicted, lower, upper, line.get_color(), linewidth=1)
    return ax


def _compute_histogram(values: Any, rows: WeightedRows, min_size: int) -> Any:
    """Return the weight in equal bins from 0 to 1. Sparse tails move inward, and adjacent sparse bins are averaged."""
    bins = (values * _HISTOGRAM_BINS).astype(np.intp).clip(max=_HISTOGRAM_BINS - 1)
    cumulative_counts = np.bincount(bins, rows.counts, _HISTOGRAM_BINS).cumsum()
    first = cumulative_counts.searchsorted(min_size)
    last = cumulative_counts[:-1].searchsorted(cumulative_counts[-1] - min_size, "right")
    bins = bins.clip(first, last)
    counts = np.bincount(bins, rows.counts, last + 1)
    bars = merge_small_groups(counts, min_size)
    is_drawn = np.maximum.accumulate(np.where(counts > 0, bars, -1)) == bars  # from a bar's first non-empty bin
    density = np.bincount(bars[bins], rows.weights, bars[-1] + 1) / np.bincount(bars, is_drawn).clip(1)
    return np.pad(density[bars] * is_drawn, (0, _HISTOGRAM_BINS - len(bars)))


def _make_square_axes(ax: "Axes | None", title: str, x_label: str, y_label: str, limit: float) -> "Axes":
    """Return axes that span 0 to `limit`, with their diagonal."""
    ax = make_labeled_axes(ax, title, x_label, y_label)
    ax.plot([0, limit], [0, limit], color="0.6", linewidth=1, linestyle="--")
    ax.set(xlim=(-0.02 * limit, 1.02 * limit), ylim=(-0.02 * limit, 1.02 * limit))
    return ax
