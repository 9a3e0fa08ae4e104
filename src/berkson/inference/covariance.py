"""Estimating the covariance from the training rows: the inverse of the information, or a sandwich."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from berkson.data.matrices import Floats, Indices
from berkson.data.partition import Partition
from berkson.errors import ConvergenceError
from berkson.inference.likelihood import FittedLikelihood
from berkson.inference.wald import Covariance
from berkson.kernels import extension
from berkson.solvers.whitening import compute_block_information, make_whitening_basis, needs_whitening, run_in_basis

_SCORE_BATCH_VALUES = 1 << 15  # Scores are computed in batches of about this many values, which fit in cache.
_CLUSTER_BATCH_VALUES = 1 << 20  # The clusters' summed scores are held in batches of 8 MB.


class SurveyDesign(NamedTuple):
    """A stratified sample of clusters. It includes the clusters that have no usable row, whose scores are zero."""

    cluster_strata: Indices  # the stratum index of each cluster
    sampling_fractions: Floats  # of each stratum's clusters; 0 for sampling with replacement


class CovarianceOptions(NamedTuple):
    """The type of covariance. By default it is the inverse of the information."""

    robust: bool = False
    sampling: bool = False  # the weights are sampling weights, not counts
    clusters: Indices | None = None  # a cluster index for each row
    survey: SurveyDesign | None = None  # requires `clusters`
    has_trials: bool = False  # the weights are numbers of trials, and each row is one independent unit

    @property
    def is_design_based(self) -> bool:
        """Whether the rows are not a simple random sample."""
        return self.sampling or self.clusters is not None

    @property
    def covariance_type(self) -> str:
        if self.clusters is not None:
            return "cluster" if self.survey is None else "survey"
        return "robust" if self.robust or self.sampling else "model"


class CovarianceEstimate(NamedTuple):
    covariance: Covariance
    max_rank: int
    notes: list[str]


def invert_information(likelihood: FittedLikelihood, information: Floats) -> Covariance:
    """Return the model-based covariance, given the Hessian at theta. Raises ConvergenceError if that is singular."""
    dataset, theta, is_estimated = likelihood.dataset, likelihood.theta, likelihood.is_estimated
    inverse, basis, width = _invert_submatrix(information, is_estimated), None, 1 + dataset.n_columns
    gram = information[-theta.shape[1] :, -theta.shape[1] :][:width, :width]
    is_column_estimated = is_estimated[:, :width]
    null_vectors = None if is_estimated.all() else _find_null_vectors(gram, is_column_estimated)
    if needs_whitening(information, inverse):
        basis = np.eye(theta.shape[1])
        basis[:width, :width] = make_whitening_basis(gram, np.asarray(is_column_estimated.any(axis=0)))
        information = dataset.sum_partitions(run_in_basis, compute_block_information, theta, basis)
        inverse = _invert_submatrix(information, is_estimated)
    if inverse is None:
        raise ConvergenceError("the information matrix is singular, so there are no standard errors")
    extra_count = dataset.loss.extra_parameter_count  # these parameters act as further columns, which are not centered
    center = np.append(dataset.center, [0] * extra_count) if extra_count else dataset.center
    return Covariance(inverse, center, basis, None, null_vectors)


def apply_covariance_options(
    likelihood: FittedLikelihood, inverse_information: Covariance, options: CovarianceOptions, observations: float
) -> CovarianceEstimate:
    """Convert `inverse_information` to the type of covariance that `options` selects."""
    dataset, theta, basis = likelihood.dataset, likelihood.theta, inverse_information.basis
    max_rank = parameter_count = int(np.count_nonzero(likelihood.is_estimated))
    if options.covariance_type == "model":
        return CovarianceEstimate(inverse_information, max_rank, [])
    degrees = None
    if options.clusters is None:
        # A sampling weight or a number of trials enters squared; a count repeats its row.
        products = dataset.sum_partitions(
            run_in_basis, _sum_products, theta, basis, 2 if options.sampling or options.has_trials else 1
        )
        notes = ["Standard errors are robust (HC0)" + ", for sampling weights" * options.sampling + "."]
    else:
        if dataset.loss.is_stratified:
            list(dataset.map_partitions(_check_strata_within_clusters, options.clusters))
        scores = list(dataset.map_partitions(run_in_basis, _BlockScores, theta, basis))
        if options.survey is None:
            products, degrees, notes = _sum_cluster_products(scores, options.clusters, observations, parameter_count)
            max_rank = degrees  # the scores sum to zero
        else:
            products, max_rank, notes = _sum_survey_products(scores, options.clusters, options.survey)
            degrees = max_rank + 1 - parameter_count  # the residual degrees of freedom of R's svyglm
            if degrees < 1:
                degrees = max_rank
                notes.append("The coefficients outnumber the design's degrees of freedom, so none are subtracted.")
        notes[0] += f" Tests and intervals use t and F with {degrees:,} degrees of freedom."
    bread = inverse_information.matrix
    matrix = bread @ products @ bread
    covariance = replace(inverse_information, matrix=(matrix + matrix.T) / 2, degrees=degrees)
    return CovarianceEstimate(covariance, max_rank, notes)


def apply_row_weights(block: Any, values: Floats, power: int = 1) -> Floats:
    """Multiply each row of `values` by the block's weight for that row, raised to `power`."""
    return values if block.weights is None else (values.T * block.weights**power).T


def _find_null_vectors(gram: Floats, is_estimated: NDArray[np.bool_]) -> Floats | None:
    """Regress each aliased column on the estimated ones. Each vector gives the residual in standard deviations."""
    is_kept = np.asarray(is_estimated.any(axis=0))
    if not len(aliased := 1 + np.flatnonzero(~is_kept[1:])):
        return None
    scales = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal() / gram[0, 0], 1))
    scaled, vectors = gram / np.outer(scales, scales), np.zeros((len(aliased), len(gram)))
    vectors[np.arange(len(aliased)), aliased] = 1
    with suppress(np.linalg.LinAlgError):  # the caller reports a singular matrix
        vectors[:, is_kept] = -np.linalg.solve(scaled[np.ix_(is_kept, is_kept)], scaled[np.ix_(is_kept, aliased)]).T
    return vectors / scales


def _invert_submatrix(information: Floats, is_estimated: NDArray[np.bool_]) -> Floats | None:
    if is_estimated.all():
        return extension.invert_positive_definite(information)
    padded_inverse, submatrix = np.zeros_like(information), np.ix_(is_estimated.ravel(), is_estimated.ravel())
    if (inverse := extension.invert_positive_definite(information[submatrix])) is None:
        return None
    padded_inverse[submatrix] = inverse
    return padded_inverse


def _sum_products(block: Any, theta: Floats, power: int) -> Floats:
    if block.loss.block_type:
        return _sum_unit_products(block, theta, power)
    gradients = block.compute_pointwise_gradient(theta).T
    products = np.empty(theta.shape * 2)
    for k in range(len(theta)):
        for m in range(k + 1):
            weights = apply_row_weights(block, gradients[k] * gradients[m], power)
            products[k, :, m] = products[m, :, k] = block.compute_gram(weights)
    return products.reshape(theta.size, theta.size)


def _sum_unit_products(block: Any, theta: Floats, power: int) -> Floats:
    """Like `_sum_products`, for any parameter layout. The independent units are the strata, if there are any."""
    rows = Partition.from_block(block).open_block(block.loss)  # numbered from 0
    rows.statistics = block.statistics
    is_first_row = np.ones(block.n_rows, bool) if block.strata is None else np.diff(block.strata, prepend=-1) != 0
    weights = np.ones(block.n_rows) if block.weights is None else np.where(block.weights > 0, block.weights, 1)
    multipliers = weights[is_first_row] ** (power - 2)  # the scores already have one factor of the weight
    return _sum_group_products([_BlockScores(rows, theta)], is_first_row.cumsum() - 1, multipliers)


def _check_strata_within_clusters(block: Any, clusters: Indices) -> None:
    if np.diff(clusters[block.first_row : block.first_row + block.n_rows])[np.diff(block.strata) == 0].any():
        raise ValueError("the rows of a stratum are not independent, so each stratum must lie within one cluster")


class _BlockScores:
    """The weighted scores of the rows of a block in memory, computed on demand."""

    def __init__(self, block: Any, theta: Floats) -> None:
        self._block, self.parameter_count = block, theta.size
        self._gradients = apply_row_weights(block, block.compute_pointwise_gradient(theta))
        self._rows = np.arange(block.n_rows) if block.weights is None else np.flatnonzero(block.weights)

    def select_groups(self, groups: Indices) -> Indices:
        """Return the entries of `groups`, which covers the dataset, for this block's rows of positive weight."""
        selected: Indices = groups[self._block.first_row + self._rows]
        return selected

    def sort_rows(self, groups: Indices) -> tuple[Indices, Indices]:
        """Return the rows of positive weight in order of their group, and the group of each."""
        selected = self.select_groups(groups)
        is_narrow = selected.max(initial=0) < 1 << 16  # such integers get a radix sort
        order = selected.astype(np.uint16).argsort(kind="stable") if is_narrow else selected.argsort()
        return self._rows[order], selected[order]

    def add_group_sums(self, sums: Floats, sorted_rows: Indices, sorted_groups: Indices) -> None:
        batch_size = max(1, _SCORE_BATCH_VALUES // self.parameter_count)
        for start in range(0, len(sorted_rows), batch_size):
            rows, groups = sorted_rows[start : start + batch_size], sorted_groups[start : start + batch_size]
            gradients, count = self._gradients[rows], self._block.raw_output_count
            scores = (gradients[:, :count, None] * self._block.take_rows(rows)[:, None]).reshape(len(rows), -1)
            if gradients.shape[1] > count:  # the derivatives by the loss's extra parameters
                scores = np.hstack([scores, gradients[:, count:]])
            first_rows = np.flatnonzero(np.diff(groups, prepend=-1))
            sums[groups[first_rows]] += scores if len(first_rows) == len(rows) else np.add.reduceat(scores, first_rows)


def _generate_group_sums(scores: list[_BlockScores], groups: Indices, count: int) -> Iterator[tuple[slice, Floats]]:
    """Yield each batch of the `count` groups, with the summed scores of each group."""
    size, sorted_parts = scores[0].parameter_count, [part.sort_rows(groups) for part in scores]
    batch_size = max(1, _CLUSTER_BATCH_VALUES // size)
    for start in range(0, count, batch_size):
        sums = np.zeros((min(batch_size, count - start), size))
        for part, (rows, row_groups) in zip(scores, sorted_parts, strict=True):
            batch = slice(*row_groups.searchsorted([start, start + batch_size]))
            part.add_group_sums(sums, rows[batch], row_groups[batch] - start)
        yield slice(start, start + batch_size), sums


def _sum_outer_products(sums: Floats, multipliers: Floats) -> Floats:
    scaled = sums * np.sqrt(multipliers)[:, None]
    return np.asarray(scaled.T @ scaled)


def _sum_group_products(scores: list[_BlockScores], groups: Indices, multipliers: Floats) -> Floats:
    """Sum the outer product of each group's summed scores, times that group's entry in `multipliers`."""
    batches = _generate_group_sums(scores, groups, len(multipliers))
    return np.asarray(sum(_sum_outer_products(sums, multipliers[batch]) for batch, sums in batches))


def _find_used_groups(scores: list[_BlockScores], groups: Indices) -> NDArray[np.bool_]:
    is_used = np.zeros(groups.max() + 1, bool)
    for part in scores:
        is_used[part.select_groups(groups)] = True
    return is_used


def _sum_cluster_products(
    scores: list[_BlockScores], clusters: Indices, observations: float, parameter_count: int
) -> tuple[Floats, int, list[str]]:
    """Return the covariance of the total score, its degrees of freedom and a note."""
    is_used = _find_used_groups(scores, clusters)
    count = int(np.count_nonzero(is_used))
    if count < 2 or observations <= parameter_count:
        raise ValueError("clustered standard errors need two or more clusters, and more rows than coefficients")
    # The small-sample correction of Stata and statsmodels.
    correction = count / (count - 1) * (observations - 1) / (observations - parameter_count)
    products = _sum_group_products(scores, (is_used.cumsum() - 1)[clusters], np.full(count, correction))
    return products, count - 1, [f"Standard errors allow for correlation within each of {count:,} clusters."]


def _sum_survey_products(
    scores: list[_BlockScores], clusters: Indices, design: SurveyDesign
) -> tuple[Floats, int, list[str]]:
    """Return the linearized covariance of the total score (Binder 1983), the design's degrees of freedom and a note."""
    strata, sample_sizes = design.cluster_strata, np.bincount(design.cluster_strata)
    multipliers = (1 - design.sampling_fractions) * sample_sizes / np.maximum(sample_sizes - 1, 1)
    size = scores[0].parameter_count
    products, stratum_sums = np.zeros((size, size)), np.zeros((size, len(sample_sizes)))
    for batch, sums in _generate_group_sums(scores, clusters, len(strata)):
        products += _sum_outer_products(sums, multipliers[strata[batch]])
        for totals, column in zip(stratum_sums, sums.T, strict=True):
            np.add.at(totals, strata[batch], column)
    products -= _sum_outer_products(stratum_sums.T, multipliers / sample_sizes)  # centers within strata
    used_clusters = np.flatnonzero(_find_used_groups(scores, clusters))
    cluster_count, stratum_count = len(used_clusters), int(np.count_nonzero(np.bincount(strata[used_clusters])))
    if cluster_count == stratum_count:
        raise ValueError("the survey design has no degrees of freedom: no stratum has usable rows in two clusters")
    sample = f"{cluster_count:,} sampling units" + f" in {stratum_count:,} strata" * (stratum_count > 1)
    correction = ", with a finite population correction" * bool(design.sampling_fractions.any())
    return products, cluster_count - stratum_count, [f"Standard errors are linearized for {sample}{correction}."]
