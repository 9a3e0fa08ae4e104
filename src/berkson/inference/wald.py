"""The covariance of the estimates, and the variances and Wald tests that follow from it. It holds no training rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from berkson.data.matrices import Floats
from berkson.inference.distributions import ChiSquaredTest, FTest, HypothesisTest, compute_critical_value
from berkson.kernels import extension

# A contrast with a larger variance inflation factor is a linear combination of the others, up to rounding.
_MAX_VARIANCE_INFLATION = 1e12


@dataclass(frozen=True, eq=False)
class Covariance:
    """The covariance of the flattened theta, with zeros for the parameters that were not estimated.

    It stays in the coordinates in which it was computed, because a variance on the original columns is a difference of
    huge numbers if a column is far from zero or nearly collinear.
    """

    matrix: Floats
    center: Floats  # theta refers to Z = [1, X - center]
    basis: Floats | None = None  # if set, `matrix` refers to the columns Z @ basis.T
    degrees: int | None = None  # of t and F; None means the normal and chi-squared distributions
    null_vectors: Floats | None = None  # a row v for each aliased column, with Z @ v = 0 in the training rows

    def __deepcopy__(self, _: object) -> Self:
        return self  # immutable, and possibly large

    def compute_variances(self, jacobian: Floats) -> Floats:
        """Apply the delta method to functions of theta, whose gradients lie along the last axis of `jacobian`."""
        rows = self.change_basis(jacobian).reshape(-1, len(self.matrix))
        variances: Floats = np.abs(np.add.reduce(rows.dot(self.matrix) * rows, 1)).reshape(jacobian.shape[:-1])
        return variances

    def compute_coefficient_variances(self) -> Floats:
        """Return the variance of each intercept and coefficient of the uncentered columns, shaped like theta."""
        width = 1 + len(self.center)
        if self.basis is not None:
            return self.compute_variances(self.center_contrasts(np.eye(len(self.matrix)))).reshape(-1, width)
        variances, contrast = self.matrix.diagonal().copy(), np.concatenate([[1.0], -self.center])
        for start in range(0, len(variances), width):
            variances[start] = contrast.dot(self.matrix[start : start + width, start : start + width]).dot(contrast)
        return np.abs(variances).reshape(-1, width)

    def compute_joint_covariance(self, jacobian: Floats) -> Floats:
        """Return the covariance of the functions of theta whose gradients are the rows of `jacobian`."""
        jacobian = self.change_basis(jacobian)
        product = jacobian @ self.matrix @ jacobian.T
        return (product + product.T) / 2

    def compute_raw_covariances(self, Z: Floats) -> Floats:
        """Return the covariance of each row's raw predictions, of shape (rows, raw outputs, raw outputs)."""
        Z, (n_rows, width) = self.change_basis(Z), Z.shape
        count, products = len(self.matrix) // width, np.empty_like(Z, shape=(n_rows, len(self.matrix)))
        covariances = np.empty((n_rows, count, count))
        for k, block in enumerate(self.matrix.reshape(count, width, -1)):
            np.matmul(Z, block, out=products)  # which has the memory order of Z
            covariances[:, k] = np.einsum("imc,ic->im", products.reshape(n_rows, count, width), Z)
        return covariances

    def test_contrasts(self, estimates: Floats, jacobian: Floats) -> HypothesisTest | None:
        """Test that `estimates`, with the gradients `jacobian`, are all zero. None if their covariance is singular."""
        covariance, count = self.compute_joint_covariance(jacobian), len(estimates)
        inverse = extension.invert_positive_definite(covariance) if count else None
        if inverse is None or (inverse.diagonal() * covariance.diagonal()).max() > _MAX_VARIANCE_INFLATION:
            return None
        statistic = float(estimates @ inverse @ estimates)
        if self.degrees is None:
            return ChiSquaredTest("Wald", statistic, count)
        return FTest("Wald", statistic / count, count, self.degrees)

    def find_inestimable(self, gradients: Floats, tolerance: float) -> NDArray[np.bool_]:
        """Return whether each gradient by a row of theta, along the last axis, is outside the training rows' span."""
        if self.null_vectors is None:
            return np.zeros(gradients.shape[:-1], bool)
        return np.asarray((np.abs(gradients @ self.null_vectors.T) > tolerance).any(axis=-1))

    def center_contrasts(self, contrasts: Floats) -> Floats:
        """Convert gradients by the coefficients of the uncentered columns to gradients by theta."""
        rows = contrasts.reshape(-1, 1 + len(self.center)).copy()
        rows[:, 1:] -= rows[:, :1] * self.center
        return rows.reshape(contrasts.shape)

    def change_basis(self, jacobian: Floats) -> Floats:
        if self.basis is None:
            return jacobian
        return (jacobian.reshape(-1, len(self.basis)) @ self.basis.T).reshape(jacobian.shape)


def compute_z(estimates: Floats, std_errors: Floats) -> Floats:
    with np.errstate(divide="ignore", invalid="ignore"):
        return estimates / std_errors


def compute_wald_intervals(
    estimates: Floats, std_errors: Floats, confidence_level: float, degrees: int | None
) -> Floats:
    """Return the lower and upper bounds, along a new last axis."""
    critical_value = compute_critical_value(confidence_level, degrees)
    return estimates[..., None] + std_errors[..., None] * (-critical_value, critical_value)
