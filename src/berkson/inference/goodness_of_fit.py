"""The deviance and Pearson's statistic of proportions, against the saturated model, as R's glm defines them."""

import math
from typing import Any

import numpy as np

from berkson.data.dataset import Dataset
from berkson.data.matrices import Floats
from berkson.inference.distributions import compute_chi_squared_p_value
from berkson.inference.summary import GoodnessOfFit, Summary
from berkson.report.summary import format_p_value
from berkson.solvers.result import FitResult

_MIN_MEAN_TRIALS = 5  # with fewer in a row, neither statistic is approximately chi-squared


def add_goodness_of_fit(summary: Summary, dataset: Dataset, result: FitResult, has_trials: bool) -> None:
    """`dataset` has binary soft labels. With `has_trials` its weights are trials, and the likelihood is binomial."""
    dataset.compute_column_statistics(summary.has_intercept)
    sums = dataset.sum_partitions(_sum_block_statistics, dataset.pack_theta(result.coef, result.intercept), has_trials)
    entropy, pearson, constant, row_count = sums.tolist()
    degrees = None if summary.n_parameters is None else round(row_count) - summary.n_parameters
    summary.goodness_of_fit = GoodnessOfFit(pearson, degrees, constant - entropy, constant)
    summary.log_likelihood += constant
    summary.null_log_likelihood += constant
    if not has_trials:
        summary.notes.append("For proportions the likelihood is a quasi-likelihood, so AIC and BIC are only a guide.")
        return
    summary.observations = round(row_count)
    if degrees is None or degrees < 1 or summary.covariance_type != "model":
        return
    if dataset.total_weight < _MIN_MEAN_TRIALS * row_count:
        summary.notes.append(f"No goodness-of-fit test: it needs about {_MIN_MEAN_TRIALS} or more trials in each row.")
        return
    statistics = {"deviance": summary.deviance, "Pearson": pearson}
    p_values = {name: compute_chi_squared_p_value(statistic, degrees) for name, statistic in statistics.items()}
    results = "; ".join(f"{name} {statistics[name]:.5g}, {format_p_value(p_values[name])}" for name in statistics)
    advice = " If the rows are overdispersed, use robust standard errors." * (p_values["Pearson"] < 0.05)
    summary.notes.append(f"Goodness of fit, on {degrees:,} degrees of freedom: {results}.{advice}")


def compute_binomial_residuals(labels: Any, probabilities: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return the Pearson and deviance residuals of proportions, or of integer labels that are 0 or 1."""
    others, events = np.maximum(probabilities.T, np.finfo(float).tiny, order="C")
    differences = labels * others - (1 - labels) * events
    if labels.dtype.kind == "f":
        divergences = -_compute_entropies(labels) - labels * np.log(events) - (1 - labels) * np.log(others)
    else:
        divergences = -np.log(labels * events + (1 - labels) * others)
    deviance = np.copysign(np.sqrt(2 * weights * np.maximum(divergences, 0)), differences)
    return differences * np.sqrt(weights) / np.sqrt(others * events), deviance


def _compute_entropies(labels: Floats) -> Floats:
    return np.asarray(-sum(p * np.log(np.where(p > 0, p, 1)) for p in (labels, 1 - labels)))


def _sum_block_statistics(block: Any, theta: Floats, has_trials: bool) -> Floats:
    labels, weights = block.labels, np.ones(block.n_rows) if block.weights is None else block.weights
    p = np.maximum(block.compute_probabilities(theta), 1e-150)
    pearson = weights * (labels * p[:, 0] - (1 - labels) * p[:, 1]) ** 2 / (p[:, 0] * p[:, 1])
    constant = 0.0
    if has_trials:
        events = np.rint(labels * weights)
        constant = _sum_log_factorials(weights) - _sum_log_factorials(events) - _sum_log_factorials(weights - events)
    return np.array([(weights * _compute_entropies(labels)).sum(), pearson.sum(), constant, np.count_nonzero(weights)])


def _sum_log_factorials(counts: Floats) -> float:
    values: Any
    if counts.max(initial=0) < 10 * len(counts):  # counting is then faster than sorting
        frequencies = np.bincount(np.rint(counts).astype(np.intp))
        frequencies = frequencies[values := np.flatnonzero(frequencies)]
    else:
        values, frequencies = np.unique(counts, return_counts=True)
    return float((np.fromiter(map(math.lgamma, values + 1), float) * frequencies).sum())
