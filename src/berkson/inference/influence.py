"""Leverage, Cook's distance, residuals and variance inflation factors, as R's glm and car define them."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from berkson.data.matrices import Floats
from berkson.inference.covariance import apply_row_weights, invert_information
from berkson.inference.goodness_of_fit import compute_binomial_residuals
from berkson.inference.likelihood import FittedLikelihood
from berkson.inference.links import check_has_inverse_link, evaluate_inverse_link
from berkson.inference.ordinal import OrdinalCovariance, expand_cutpoints
from berkson.inference.results import Diagnostics
from berkson.inference.wald import Covariance

_BATCH_VALUES = 1 << 17  # of the rows' gradients, so that they fit in cache
_MIN_DETERMINANT = 1e-12  # of 1 - leverage; a row that alone determines a coefficient has 0, and no Cook's distance


def compute_influence(likelihood: FittedLikelihood, spans: Mapping[str, slice]) -> Diagnostics:
    """Return the diagnostics of each row of the dataset, and the VIF of the columns in each of `spans`."""
    dataset, parameter_count = likelihood.dataset, int(likelihood.is_estimated.sum())
    check_has_inverse_link(dataset.loss)
    information = dataset.compute_hessian(likelihood.theta)
    raw_covariance = covariance = invert_information(likelihood, information)
    if dataset.loss.extra_parameter_count:
        raw_covariance = OrdinalCovariance(covariance.matrix, dataset.center, covariance.basis)
    task = _compute_binary_influence if dataset.n_classes == 2 else _compute_multiclass_influence
    parts = dataset.map_partitions(task, likelihood.theta, raw_covariance)
    leverage, displacement, pearson, deviance = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    vif = _compute_inflation_factors(likelihood, information, covariance, spans)
    return Diagnostics(leverage, displacement / parameter_count, pearson, deviance, vif)


def _generate_raw_covariances(block: Any, theta: Floats, covariance: Covariance) -> Iterator[tuple[slice, Floats]]:
    """Yield each batch of rows, with the covariance of their raw predictions."""
    batch_size = max(16, _BATCH_VALUES // (len(theta) * max(theta.shape)))
    for start in range(0, block.n_rows, batch_size):
        stop = min(start + batch_size, block.n_rows)
        yield slice(start, stop), covariance.compute_raw_covariances(block.take_rows(np.arange(start, stop)))


def _compute_binary_influence(block: Any, theta: Floats, covariance: Covariance) -> tuple[Floats, ...]:
    """Return the leverage, the displacement of the coefficients, and the Pearson and deviance residuals."""
    probabilities = block.compute_probabilities(theta)
    weights = np.ones(block.n_rows) if block.weights is None else block.weights
    variances = np.concatenate([part[:, 0, 0] for _, part in _generate_raw_covariances(block, theta, covariance)])
    pearson, deviance = compute_binomial_residuals(block.labels, probabilities, weights)
    leverage = weights * probabilities[:, 0] * probabilities[:, 1] * variances
    complement = np.where(np.abs(1 - leverage) < _MIN_DETERMINANT, np.nan, 1 - leverage)
    steps = weights * block.compute_pointwise_gradient(theta)[:, 0] / complement
    return leverage, variances * steps**2, pearson, deviance


def _compute_multiclass_influence(block: Any, theta: Floats, covariance: Covariance) -> tuple[Floats, ...]:
    """As `_compute_binary_influence`, with a matrix in place of each row's variance."""
    p = np.maximum(block.compute_probabilities(theta), np.finfo(float).tiny)
    gradients = apply_row_weights(block, block.compute_pointwise_gradient(theta))
    if block.loss.extra_parameter_count:  # each cutpoint gets a raw prediction of its own
        theta = expand_cutpoints(theta, block.n_columns)
        gradients[:, 0] -= gradients[:, 1:].sum(axis=1)
    raw_predictions = block.multiply_vectors(theta) + (0 if block.offset is None else block.offset)
    weights = np.ones(block.n_rows) if block.weights is None else block.weights
    leverage, displacement = np.empty((2, block.n_rows))
    for rows, variances in _generate_raw_covariances(block, theta, covariance):
        information = evaluate_inverse_link(block.loss, raw_predictions[rows]).hessian_weights
        hat = np.multiply(weights[rows, None, None], information, order="C") @ variances
        leverage[rows] = np.trace(hat, axis1=1, axis2=2)
        # One Newton step without the row, by the Woodbury identity (Pregibon 1981; Lesaffre and Albert 1989).
        steps = _solve_systems(np.eye(len(theta)) - hat, gradients[rows])
        displacement[rows] = np.einsum("ik,ikm,im->i", steps, variances, steps)
    is_actual = block.labels[:, None] == np.arange(p.shape[1])
    deviance = np.sqrt(-2 * weights * np.log(p[is_actual]) + 0.0)
    return leverage, displacement, (is_actual - p) * np.sqrt(weights[:, None] / p), deviance


def _solve_systems(matrices: Floats, vectors: Floats) -> Floats:
    """Solve each system, with NaN for a singular one. This overwrites the arguments."""
    is_singular = np.abs(np.linalg.det(matrices)) < _MIN_DETERMINANT
    matrices[is_singular], vectors[is_singular] = np.eye(vectors.shape[1]), np.nan
    return np.asarray(np.linalg.solve(matrices, vectors[..., None])[..., 0], float)


def _sum_gram(block: Any) -> Any:
    return block.compute_gram(apply_row_weights(block, np.ones(block.n_rows)))


def _compute_inflation_factors(
    likelihood: FittedLikelihood, information: Floats, covariance: Covariance, spans: Mapping[str, slice]
) -> dict[str, float]:
    """Return det(A[t, t]) * det(inv(A)[t, t]) for each term t, where A is the information about the slopes."""
    dataset, is_estimated = likelihood.dataset, np.asarray(likelihood.is_estimated.any(axis=0))
    if len(likelihood.theta) == 1:
        inverse = covariance.compute_joint_covariance(np.eye(len(information)))
    else:  # the coefficients' correlations depend on the base class, so use those of the columns
        information, submatrix = dataset.sum_partitions(_sum_gram), np.ix_(is_estimated, is_estimated)
        inverse = np.zeros_like(information)
        inverse[submatrix] = np.linalg.inv(information[submatrix])
    for index in (0, *range(1 + dataset.n_columns, len(information))):  # adjust for the intercepts
        if is_estimated[index]:
            information = information - np.outer(information[index], information[index]) / information[index, index]
    single_factors, factors = np.abs(information.diagonal() * inverse.diagonal()).tolist(), {}
    for name, span in spans.items():
        columns = [column for column in range(1 + span.start, 1 + span.stop) if is_estimated[column]]
        if len(columns) < 2:
            factors[name] = single_factors[columns[0]] if columns else np.nan
            continue
        log_factor = sum(np.linalg.slogdet(matrix[np.ix_(columns, columns)])[1] for matrix in (information, inverse))
        with np.errstate(over="ignore"):
            factors[name] = float(np.exp(log_factor))
    return factors
