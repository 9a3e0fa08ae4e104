"""Plots of a fit. The public `plot_*` functions take estimators, and the `draw_*` functions under them take arrays."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from berkson.errors import format_missing_extra
from berkson.report.text import escape_control_characters

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Users' names are drawn literally, never typeset as mathematics.
LITERAL_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}

_MAX_POINTS = 2000  # More would overlap, and enlarge a saved figure.
_MAX_ODDS_RATIOS = 30  # The number of labels that fit beside one plot.
_MAX_LABELED_PATHS = 10  # One for each of matplotlib's default colors.
_MAX_LABEL_LENGTH = 40  # A longer label would leave no space for the axes.
MAX_LOG_ODDS = 50  # A larger ratio would overflow the axis, so it is clipped.


class OddsRatio(NamedTuple):
    """A log odds ratio with its bounds, which are NaN if there are none."""

    label: str
    estimate: float
    lower: float
    upper: float

    @property
    def strength(self) -> float:
        """Proportional to the z statistic if there is an interval, and otherwise the absolute estimate."""
        return abs(self.estimate) / (self.upper - self.lower if self.upper > self.lower else 1)


def require_matplotlib() -> None:
    try:
        import matplotlib  # noqa: F401
    except ImportError:
        raise ImportError(format_missing_extra("plotting", "plot", "matplotlib")) from None


def make_labeled_axes(ax: "Axes | None", title: str, x_label: str, y_label: str) -> "Axes":
    if ax is None:
        require_matplotlib()
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    ax.set_title(escape_control_characters(title), **LITERAL_TEXT)
    ax.set_xlabel(escape_control_characters(x_label), **LITERAL_TEXT)
    ax.set_ylabel(escape_control_characters(y_label), **LITERAL_TEXT)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def plot_cost(estimator: Any, *, ax: "Axes | None" = None) -> "Axes":
    """Plot the cost after each step or epoch of gradient descent.

    Parameters
    ----------
    estimator : BatchGDClassifier or StochasticGDClassifier
        A fitted estimator.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on; by default those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import berkson
    >>> estimator = berkson.BatchGDClassifier(max_iter=20, tol=None).fit([[1], [2], [3], [4]], [0, 1, 0, 1])
    >>> berkson.plot_cost(estimator).get_title()
    'Cost by step'
    """
    if not hasattr(estimator, "cost_history_"):
        raise ValueError("plot_cost needs a fitted BatchGDClassifier or StochasticGDClassifier")
    return draw_cost_history(estimator.cost_history_, "epoch" if hasattr(estimator, "partial_fit") else "step", ax=ax)


def draw_cost_history(costs: ArrayLike, unit: str, *, ax: "Axes | None" = None) -> "Axes":
    ax = make_labeled_axes(ax, f"Cost by {unit}", unit, "cost (mean log loss)")
    ax.plot(costs)
    ax.locator_params(axis="x", integer=True)
    return ax


def plot_boundary(
    estimator: Any,
    X: ArrayLike,
    y: ArrayLike,
    *,
    names: Sequence[str] | None = None,
    threshold: float = 0.5,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot up to 2,000 rows over the regions in which each class is predicted.

    Parameters
    ----------
    estimator : estimator
        Fitted to two features, without an offset.
    X : array-like of shape (n_rows, 2)
        The features.
    y : array-like of shape (n_rows,)
        The class labels.
    names : sequence of 2 str, optional
        The axis labels; by default `feature_names_in_`, or x1 and x2.
    threshold : float, default=0.5
        With two classes, the event's probability at the boundary.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on; by default those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import berkson
    >>> X, y = [[1, 2], [2, 1], [3, 4], [4, 3]], ["fail", "fail", "pass", "pass"]
    >>> ax = berkson.plot_boundary(berkson.LogisticRegression().fit(X, y), X, y, names=["hours", "sleep"])
    >>> ax.get_xlabel()
    'hours'
    """
    if np.shape(estimator.coef_)[1] != 2:
        raise ValueError("a decision boundary can be drawn only for a fit to two features")
    if hasattr(estimator, "n_strata_") or np.size(estimator.intercept_) > len(estimator.coef_):
        raise ValueError("a decision boundary cannot be drawn for an ordinal or a conditional model")
    if getattr(estimator, "has_offset_", False):
        raise ValueError("a fit with an offset has a different boundary for each row")
    names = _get_feature_names(estimator, names, 2)
    classes = estimator.classes_
    points, labels = np.asarray(X, np.float64), np.asarray(y)
    ax = make_labeled_axes(ax, "Decision boundary", *map(format_label, names))
    sample = np.random.default_rng(0).permutation(len(points))[:_MAX_POINTS]
    markers = []
    for k, label in enumerate(classes):
        x1, x2 = points[sample[labels[sample] == label]].T
        markers.append(ax.scatter(x1, x2, s=16, color=f"C{k}", marker="o^sDv"[k % 5], zorder=2))
    draw_regions(ax, estimator.coef_, estimator.intercept_, len(classes), threshold)
    add_legend(ax, markers, classes)
    return ax


def draw_regions(ax: "Axes", coef: ArrayLike, intercept: ArrayLike, class_count: int, threshold: float) -> None:
    """Shade the region in which each class is predicted, within the limits of `ax`."""
    grid = np.meshgrid(np.linspace(*ax.get_xlim(), 120), np.linspace(*ax.get_ylim(), 120))
    raw_predictions = np.dstack(grid) @ np.transpose(coef) + intercept
    if class_count == 2:  # the first class is predicted below the threshold's log odds
        odds = max(threshold, 1e-300) / max(1 - threshold, 1e-300)
        raw_predictions = np.insert(raw_predictions, 0, np.log(odds), axis=2)
    for k in range(class_count):
        margin = raw_predictions[..., k] - np.delete(raw_predictions, k, axis=2).max(axis=2)
        if margin.max() > 0:
            ax.contourf(*grid, margin, [0, margin.max()], colors=f"C{k}", alpha=0.12)
            if margin.min() < 0:
                ax.contour(*grid, margin, [0], colors="0.2", linewidths=1)


def plot_odds_ratios(summary: Any, *, scale: ArrayLike | None = None, ax: "Axes | None" = None) -> "Axes":
    """Plot the odds ratios on a logarithmic axis, with their confidence intervals where they exist.

    Of more than 30 terms, it shows those with the largest z statistics, or else the largest coefficients.

    Parameters
    ----------
    summary : Summary or Model
        The fit.
    scale : array-like of shape (n_features,), optional
        The increase in each column that its odds ratio is for, such as its interquartile range. Default: 1.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on; by default those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import berkson
    >>> model = berkson.fit({"dose": [1, 2, 3, 4, 5, 6], "cured": [0, 0, 1, 0, 1, 1]})
    >>> berkson.plot_odds_ratios(model).get_title()
    'Odds ratios with 95% intervals'
    """
    summary = summary.summary() if hasattr(summary, "summary") else summary
    column_count = getattr(summary, "column_count", len(summary.terms) - summary.has_intercept)  # without cutpoints
    scales = np.ones(column_count) if scale is None else np.asarray(scale, np.float64)
    if scales.shape != (column_count,) or not (np.isfinite(scales) & (scales > 0)).all():
        raise ValueError(f"scale must have a positive number for each of the {column_count:,} columns")
    ratios = []
    for index, term in enumerate(summary.records()):
        if 0 <= (column := index % len(summary.terms) - summary.has_intercept) < column_count and not term["aliased"]:
            label = f"{term['class']}: " * (summary.coef.ndim > 1) + term["term"]
            label = format_label(label) + f" (+{scales[column]:.3g})" * bool(scales[column] != 1)
            log_odds = np.array([term.get(key) for key in ("coef", "coef_low", "coef_high")], float)
            ratios.append(OddsRatio(label, *scales[column] * log_odds))
    return draw_odds_ratios(ratios, summary, ax=ax)


def draw_odds_ratios(ratios: Sequence[OddsRatio], summary: Any, *, ax: "Axes | None" = None) -> "Axes":
    title = "Odds ratios" + f" with {100 * summary.confidence_level:.10g}% intervals" * (summary.std_error is not None)
    if len(ratios) > _MAX_ODDS_RATIOS:
        title += f" ({_MAX_ODDS_RATIOS} of {len(ratios):,})"
        ratios = sorted(ratios, key=lambda ratio: -ratio.strength)[:_MAX_ODDS_RATIOS]
    if summary.coef.ndim > 1:
        x_label = f"odds ratio, against class {format_label(summary.base)}"
    elif len(summary.classes) > 2:
        x_label = "odds ratio of a higher class"
    elif summary.target is not None:
        x_label = f"odds ratio of {format_label(f'{summary.target} = {summary.classes[1]}')}"
    else:
        x_label = "odds ratio"
    ax = make_labeled_axes(ax, title, x_label, "")
    for row, (_, estimate, lower, upper) in enumerate(ratios):
        log_odds = np.nan_to_num([lower, estimate, upper], nan=estimate).clip(-MAX_LOG_ODDS, MAX_LOG_ODDS)
        ax.plot(np.exp(log_odds), [row] * 3, color="C0", marker="o", markevery=[1])
    ax.axvline(1, color="0.6", linewidth=1, zorder=0)
    set_log_scale(ax)
    ax.set_yticks(range(len(ratios)), [ratio.label for ratio in ratios], **LITERAL_TEXT)
    ax.set_ylim(max(len(ratios), 1) - 0.5, -0.5)
    return ax


def plot_path(
    estimator: Any, *, names: Sequence[str] | None = None, scale: ArrayLike | None = None, ax: "Axes | None" = None
) -> "Axes":
    """Plot the coefficients against `alpha`, with the cross-validated log loss if there is one.

    Parameters
    ----------
    estimator : LogisticRegressionCV, or the result of logistic_path
        The fitted regularization path.
    names : sequence of n_features str, optional
        The feature names; by default `feature_names_in_`, or x1, x2, ...
    scale : array-like of shape (n_features,), optional
        The columns' standard deviations, which make coefficients in different units comparable.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on; by default those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import berkson
    >>> path = berkson.logistic_path([[1, 2], [2, 1], [3, 4], [4, 3]], [0, 1, 0, 1], l1_ratio=1, alphas=5)
    >>> berkson.plot_path(path, names=["hours", "sleep"]).get_xscale()
    'log'
    """
    fold_losses = selected_alpha = None
    if hasattr(estimator, "scores_"):
        (alphas, coefs, fold_losses), selected_alpha = estimator._get_plotted_path(), estimator.alpha_
    elif hasattr(estimator, "coefs"):
        alphas, coefs = estimator.alphas, estimator.coefs
    else:
        raise ValueError("plot_path needs the result of logistic_path, or a fitted LogisticRegressionCV")
    names = _get_feature_names(estimator, names, coefs.shape[2])
    classes = getattr(estimator, "classes_", range(coefs.shape[1]))
    return draw_path(alphas, coefs, names, classes, scale, fold_losses, selected_alpha, ax=ax)


def draw_path(
    alphas: Any,
    coefs: Any,
    names: Sequence[str],
    classes: Sequence[Any],
    scale: ArrayLike | None = None,
    fold_losses: Any = None,
    selected_alpha: Any = None,
    *,
    ax: "Axes | None" = None,
) -> "Axes":
    """`coefs` has shape (alphas, raw outputs, columns), and `fold_losses` has shape (folds, alphas)."""
    ax = make_labeled_axes(ax, "Penalty path", "alpha", "coefficient" + " per standard deviation" * (scale is not None))
    paths = np.reshape(np.multiply(coefs, 1 if scale is None else scale), (len(alphas), -1))
    order = np.argsort(-np.abs(paths).max(axis=0), kind="stable")
    labeled, unlabeled = order[:_MAX_LABELED_PATHS], order[_MAX_LABELED_PATHS : 10 * _MAX_LABELED_PATHS]
    ax.plot(alphas, paths[:, unlabeled], color="0.8", linewidth=0.7)
    lines = list(ax.plot(alphas, paths[:, labeled], linewidth=1.3))
    raw_output_count, n_columns = np.shape(coefs)[1:]
    labels = [f"{classes[i // n_columns]}: " * (raw_output_count > 1) + names[i % n_columns] for i in labeled]
    set_log_scale(ax)
    if fold_losses is not None:
        mean, std_error = fold_losses.mean(axis=0), fold_losses.std(axis=0, ddof=1) / np.sqrt(len(fold_losses))
        loss_ax = ax.twinx()
        loss_ax.set_ylabel("cross-validated log loss")
        loss_ax.spines["top"].set_visible(False)
        loss_ax.fill_between(alphas, mean - std_error, mean + std_error, color="black", alpha=0.08, linewidth=0)
        lines += loss_ax.plot(alphas, mean, color="black", linestyle="--")
        lines.append(ax.axvline(selected_alpha, color="black", linestyle=":"))
        labels += ["log loss", f"alpha = {selected_alpha:.3g}"]
    column_count = 3 if max(map(len, labels), default=0) <= _MAX_LABEL_LENGTH // 2 else 2
    add_legend(ax, lines, labels, loc="upper center", bbox_to_anchor=(0.5, -0.16), ncols=column_count, frameon=False)
    return ax


def set_log_scale(ax: "Axes", name: str = "x") -> None:
    """Make the axis `name` logarithmic, with ticks such as 0.5, 1, 2 rather than powers of ten."""
    from matplotlib import ticker

    ax.set(**{f"{name}scale": "log"})
    axis, (low, high) = (ax.xaxis, ax.get_xlim()) if name == "x" else (ax.yaxis, ax.get_ylim())
    if high / low < 300:
        axis.set_major_locator(ticker.MaxNLocator(5) if high / low < 5 else ticker.LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_locator(ticker.NullLocator())


def _get_feature_names(estimator: Any, names: Sequence[str] | None, count: int) -> list[str]:
    names = getattr(estimator, "feature_names_in_", None) if names is None else names
    return [f"x{index + 1}" for index in range(count)] if names is None else list(map(str, names))


def format_label(name: object, max_length: int = _MAX_LABEL_LENGTH) -> str:
    text, half = escape_control_characters(name), max_length // 2
    return text if len(text) <= max_length else f"{text[:half]}…{text[1 - half :]}"


def add_legend(ax: "Axes", handles: Sequence[Any], labels: Sequence[object], **layout: Any) -> None:
    # The labels are set afterward because matplotlib hides those that begin with an underscore.
    legend = ax.legend(handles, ["-"] * len(handles), fontsize="small", **layout)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=format_label(label), **LITERAL_TEXT)
