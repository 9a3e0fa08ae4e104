"""Stratified splits of the rows, for cross-validation and for a holdout set.

The unit that a split assigns is a row; or a group of rows, such as a cluster; or one of the observations that a row
with a count represents.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from berkson.data.matrices import Floats, Integers
from berkson.data.partition import Partition

_MAX_HYPERGEOMETRIC_TOTAL = 10**9  # NumPy's limit; binomial sampling is indistinguishable beyond it


class RowSample(NamedTuple):
    indices: NDArray[np.intp]
    fractions: Floats | None = None  # of each row's weight; None means all of it

    def select_rows(self, partition: Partition) -> Partition:
        if self.fractions is not None:
            multipliers = np.zeros(len(partition.labels))
            multipliers[self.indices] = self.fractions
            partition = partition.scale_weights(multipliers)
        return partition.take_rows_by_length(self.indices)


class Split(NamedTuple):
    train: RowSample
    test: RowSample


def make_stratified_folds(
    labels: Integers, weights: Floats | None, fold_count: int, groups: Integers | None = None, are_counts: bool = False
) -> list[Split]:
    """Divide each class evenly among the folds. Rows of weight 0 are in no fold.

    Rows with equal `groups` share a fold; with fewer groups than `fold_count`, each is a fold. Otherwise, if the
    weights `are_counts`, each row's observations are divided as that many repeated rows would be.
    """
    if groups is None and are_counts and weights is not None and weights.max() > 1:
        return _split_counts_into_folds(labels, weights, fold_count)
    rows = np.arange(len(labels)) if weights is None else np.flatnonzero(weights)
    unit_labels, units = _list_units(labels[rows], None if groups is None else groups[rows])
    if groups is not None:
        if len(unit_labels) < 2:
            raise ValueError("Cross-validation keeps each group or cluster in one fold, so it needs at least two")
        fold_count = min(fold_count, len(unit_labels))
    unit_folds = np.empty(len(unit_labels), np.intp)
    unit_folds[_order_by_class(unit_labels, seed=0)] = np.arange(len(unit_labels)) % fold_count
    folds = unit_folds[units]
    return [Split(RowSample(rows[folds != fold]), RowSample(rows[folds == fold])) for fold in range(fold_count)]


def sample_holdout(
    labels: Integers, fraction: float, seed: int, counts: Floats | None = None, groups: Integers | None = None
) -> Floats:
    """Return the fraction of each row to hold out, so that about `fraction` of each class is.

    Rows with equal `groups` are held out together. Otherwise a row with a count is split as repeated rows would be.
    """
    if groups is None and counts is not None and counts.max() > 1:
        unit_counts = np.ceil(counts).astype(np.int64)
        return _sample_counts(labels, unit_counts, fraction, np.random.default_rng(seed)) / np.maximum(unit_counts, 1)
    unit_labels, units = _list_units(labels, groups)
    unit_count = len(unit_labels)
    holdout_count = round(fraction * unit_count)
    fractions = np.zeros(unit_count)
    if holdout_count:
        indices = (2 * np.arange(holdout_count) + 1) * unit_count // (2 * holdout_count)
        fractions[_order_by_class(unit_labels, seed)[indices]] = 1
    return fractions[units]


def _list_units(labels: Integers, groups: Integers | None) -> tuple[Integers, Integers]:
    """Return the class by which to stratify each unit, and each row's unit. A group's class is its rarest one."""
    if groups is None:
        return labels, np.arange(len(labels))
    unique_groups, units = np.unique(groups, return_inverse=True)
    frequency_ranks = np.bincount(labels).argsort(kind="stable").argsort()
    unit_labels = np.full(len(unique_groups), len(frequency_ranks))
    np.minimum.at(unit_labels, units, frequency_ranks[labels])
    return unit_labels, units


def _order_by_class(labels: Integers, seed: int) -> NDArray[np.intp]:
    """Sort the indices by label, in random order within each class. Evenly spaced entries are a stratified sample."""
    shuffled = np.random.default_rng(seed).permutation(len(labels))
    return shuffled[np.argsort(labels[shuffled], kind="stable")]


def _split_counts_into_folds(labels: Integers, counts: Floats, fold_count: int) -> list[Split]:
    unit_counts = np.ceil(counts).astype(np.int64)  # a count of 2.4 is three observations of weight 0.8
    remaining, generator, splits = unit_counts.copy(), np.random.default_rng(0), []
    for fold in range(fold_count):
        test_counts = _sample_counts(labels, remaining, 1 / (fold_count - fold), generator)
        remaining -= test_counts
        sides = ((np.flatnonzero(side), side) for side in (unit_counts - test_counts, test_counts))
        splits.append(Split(*(RowSample(rows, side[rows] / unit_counts[rows]) for rows, side in sides)))
    return splits


def _sample_counts(labels: Integers, counts: Integers, fraction: float, generator: "np.random.Generator") -> Integers:
    """Draw `fraction` of each class's observations without replacement, and return the number from each row."""
    sample, cumulative_total = np.zeros_like(counts), 0
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        total = int(counts[rows].sum())
        size = round(fraction * (cumulative_total + total)) - round(fraction * cumulative_total)
        cumulative_total += total
        if total < _MAX_HYPERGEOMETRIC_TOTAL:
            sample[rows] = generator.multivariate_hypergeometric(counts[rows], min(size, total))
        else:
            sample[rows] = generator.binomial(counts[rows], fraction)
    return sample
