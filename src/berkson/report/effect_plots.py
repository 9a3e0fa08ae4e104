"""The report's plots of how the prediction depends on the variables. They take aggregates, never rows."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from berkson.report.plots import LITERAL_TEXT, add_legend, draw_regions, format_label, make_labeled_axes, set_log_scale

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CONTOUR_MASSES = 0.5, 0.8


class EffectCurve(NamedTuple):
    variable: str
    values: Sequence[Any]  # numbers, or the labels of levels
    classes: Sequence[str]
    estimates: NDArray[np.float64]  # (classes, values, 3): the estimate and its bounds, with NaN where undefined


class NormalDensity(NamedTuple):
    mean: NDArray[np.float64]
    covariance: NDArray[np.float64]


def draw_effect_curve(curve: EffectCurve, label: str, max_probability: float | None, *, ax: "Axes") -> "Axes":
    """Draw probabilities from 0 to `max_probability` or, if that is None, odds ratios on a logarithmic axis."""
    name, is_categorical = format_label(curve.variable), isinstance(curve.values[0], str)
    label = format_label(label)
    make_labeled_axes(ax, f"Effect of {name}", *((label, "") if is_categorical else (name, label)))
    handles = []
    for index, (estimate, lower, upper) in enumerate(curve.estimates.transpose(0, 2, 1)):
        color = f"C{index}"
        if is_categorical:
            positions = np.arange(len(estimate)) + 0.6 * ((index + 0.5) / len(curve.classes) - 0.5)
            ax.hlines(positions, lower, upper, color)
            handles += ax.plot(estimate, positions, "o", color=color, markersize=4, clip_on=False)
        else:
            ax.fill_between(curve.values, lower, upper, color=color, alpha=0.18, linewidth=0)
            handles += ax.plot(curve.values, estimate, color=color)
    if is_categorical:
        ax.set_yticks(range(len(curve.values)), [format_label(value, 20) for value in curve.values], **LITERAL_TEXT)
        ax.set_ylim(len(curve.values) - 0.5, -0.5)
    else:
        ax.locator_params(axis="x", nbins=5)
    if max_probability is not None:
        (ax.set_xlim if is_categorical else ax.set_ylim)(0, max_probability)
    else:
        (ax.axvline if is_categorical else ax.axhline)(1, color="0.6", linewidth=1, zorder=0)
        set_log_scale(ax, "x" if is_categorical else "y")
    if len(curve.classes) > 1:
        add_legend(ax, handles, curve.classes, loc="upper center", bbox_to_anchor=(0.5, -0.25), ncols=3, frameon=False)
    return ax


def draw_density_boundary(
    coef: Any,
    intercept: Any,
    threshold: float,
    densities: dict[str, NormalDensity | None],
    limits: dict[str, tuple[float, float]],
    *,
    ax: "Axes",
) -> "Axes":
    """Draw the contours of each class's density over the predicted classes, within the `limits` of two variables."""
    make_labeled_axes(ax, "Decision boundary", *map(format_label, limits))
    angles, handles = np.linspace(0, 2 * np.pi, 60), []
    for index, density in enumerate(densities.values()):
        handles += ax.plot([], [], color=f"C{index}")
        if density is None:
            continue
        variances, directions = np.linalg.eigh(density.covariance)
        ellipse = directions * np.sqrt(variances.clip(0)) @ [np.cos(angles), np.sin(angles)]
        for mass, linewidth in zip(_CONTOUR_MASSES, (1.8, 0.8), strict=True):
            radius = np.sqrt(-2 * np.log1p(-mass))
            ax.plot(*(density.mean[:, None] + radius * ellipse), color=f"C{index}", linewidth=linewidth)
    x_limits, y_limits = limits.values()
    ax.set(xlim=x_limits, ylim=y_limits)
    draw_regions(ax, coef, intercept, len(densities), threshold)
    add_legend(ax, handles, list(densities))
    return ax
