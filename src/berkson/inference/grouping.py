"""Summaries of rows that disclose no single row: groups of a minimum size, and trimmed, rounded quantiles.

`counts` is the number of observations in each row: its frequency weight, or else 1.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from berkson.data.matrices import Floats
from berkson.inference.distributions import compute_critical_value

MIN_GROUP_SIZE = 10  # observations behind each plotted point, bar or rate
MIN_TAIL_SIZE = 5  # observations beyond each quantile


class WeightedRows(NamedTuple):
    """The weights of some rows. Sampling weights change the estimates, but each row remains one observation."""

    weights: Floats
    is_sampling: bool = False

    @property
    def counts(self) -> Floats:
        return (self.weights > 0).astype(np.float64) if self.is_sampling else self.weights

    def compute_effective_sizes(self, groups: Any) -> Floats:
        """Return each group's sample size for a binomial variance: for sampling weights, that of Kish (1965)."""
        totals = np.bincount(groups, self.weights)
        return np.asarray(totals**2 / np.bincount(groups, self.weights**2) if self.is_sampling else totals, float)


def merge_small_groups(sizes: Any, min_size: float = MIN_GROUP_SIZE) -> Any:
    """Return a new index for each group, after merging adjacent ones until each has `min_size` or only one is left."""
    indices, index, total = np.empty(len(sizes), np.intp), 0, 0.0
    for group, size in enumerate(sizes.tolist()):
        indices[group], total = index, total + size
        if total >= min_size:
            index, total = index + 1, 0.0
    return indices.clip(max=max(index - 1, 0))


def group_by_rank(values: Floats, rows: WeightedRows, max_groups: int, min_size: float = MIN_GROUP_SIZE) -> Any:
    """Return each row's index among ascending groups of about equal weight. Equal values share a group."""
    ranks = np.unique(values, return_inverse=True)[1]
    weights = np.bincount(ranks, rows.weights)
    bins = ((weights.cumsum() - weights / 2) * (max_groups / weights.sum())).astype(np.intp).clip(max=max_groups - 1)
    groups = bins[ranks]
    return merge_small_groups(np.bincount(groups, rows.counts), min_size or np.finfo(float).tiny)[groups]


def compute_wilson_intervals(rates: Floats, sizes: Floats, confidence_level: float) -> Floats:
    """Return the lower and the upper bounds of binomial proportions, as two rows."""
    shrinkage = compute_critical_value(confidence_level, None) ** 2 / sizes
    half_width = np.sqrt(shrinkage * (rates * (1 - rates)).clip(0) + shrinkage**2 / 4)
    return np.array([(rates + shrinkage / 2 + sign * half_width) / (1 + shrinkage) for sign in (-1, 1)])


class Quantiles(NamedTuple):
    """The 2.5th, 25th, 50th, 75th and 97.5th percentiles."""

    low: float
    first_quartile: float
    median: float
    third_quartile: float
    high: float


def compute_quantiles(values: Floats, rows: WeightedRows) -> Quantiles | None:
    """Return None for too few rows. A quantile is some row's value, so it is rounded, and is never an extreme one."""
    order = values.argsort()
    values, weights, counts = values[order], rows.weights[order].cumsum(), rows.counts[order].cumsum()
    if counts[-1] < 2 * MIN_GROUP_SIZE:
        return None
    first = counts.searchsorted(MIN_TAIL_SIZE, "right")
    last = counts.searchsorted(counts[-1] - MIN_TAIL_SIZE)
    indices = weights.searchsorted(weights[-1] * np.array([0.025, 0.25, 0.5, 0.75, 0.975])).clip(first, last)
    quantiles = values[indices].tolist()
    width = quantiles[3] - quantiles[1] or quantiles[4] - quantiles[0]
    return Quantiles(*(_round_quantile(quantile, width) for quantile in quantiles))


def _round_quantile(value: float, width: float) -> float:
    """Keep two significant digits of `width`, or of `value` if that is smaller, so that its sign is preserved."""
    magnitude = min(abs(value), width or math.inf)
    return round(value, 1 - math.floor(math.log10(magnitude))) if magnitude else 0.0
