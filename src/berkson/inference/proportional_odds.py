"""The score test of proportional odds, against a model in which each cutpoint has its own coefficients."""

from typing import Any

import numpy as np

from berkson.data.matrices import Floats
from berkson.inference.covariance import apply_row_weights
from berkson.inference.distributions import ChiSquaredTest
from berkson.inference.likelihood import FittedLikelihood
from berkson.kernels import extension

MAX_TESTED_PARAMETERS = 1000  # of the larger model; beyond that, the test takes far longer than the fit
_MIN_PROBABILITY = 1e-300


def compute_score_test(likelihood: FittedLikelihood) -> ChiSquaredTest | None:
    """Use the expected information (Peterson and Harrell 1990). None if the larger model is too large or singular."""
    dataset, cutpoint_count = likelihood.dataset, likelihood.dataset.n_classes - 1
    is_estimated = likelihood.is_estimated[0, : 1 + dataset.n_columns]
    degrees = (cutpoint_count - 1) * (int(is_estimated.sum()) - 1)
    if not degrees or cutpoint_count * len(is_estimated) > MAX_TESTED_PARAMETERS:
        return None
    indices = np.flatnonzero(np.tile(is_estimated, cutpoint_count))
    sums = dataset.sum_partitions(_sum_information_and_score, likelihood.theta)
    inverse, score = extension.invert_positive_definite(sums[np.ix_(indices, indices)]), sums[-1, indices]
    return None if inverse is None else ChiSquaredTest("Proportional-odds score", abs(score @ inverse @ score), degrees)


def _sum_information_and_score(block: Any, theta: Floats) -> Floats:
    """Return the larger model's information, which is block tridiagonal, with its score as an extra row."""
    p = np.fmax(block.compute_probabilities(theta).T, _MIN_PROBABILITY, order="C")
    count, width = len(p) - 1, 1 + block.n_columns
    densities = p[:-1].cumsum(axis=0) * p[:0:-1].cumsum(axis=0)[::-1]  # the derivative of each P(y > k) by its logit
    below, above = densities / p[:-1], densities / p[1:]
    information, scores = np.zeros((count, width, count, width)), np.empty((count, block.n_rows))
    for k in range(count):
        scores[k] = above[k] * (block.labels == k + 1) - below[k] * (block.labels == k)
        information[k, :, k] = block.compute_gram(apply_row_weights(block, densities[k] * (below[k] + above[k])))
        if k:
            gram = block.compute_gram(apply_row_weights(block, densities[k - 1] * below[k]))
            information[k, :, k - 1] = information[k - 1, :, k] = -gram
    score = block.multiply_transpose(apply_row_weights(block, scores.T))
    return np.vstack([information.reshape(count * width, -1), score.ravel()])
