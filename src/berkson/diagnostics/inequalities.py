"""Finds the rows of a dense matrix A that some direction d makes positive, subject to A d >= 0.

The other rows are implicit equalities: zero for every such d. The method is Han's (1980): Newton steps on the sum of
max(0, 1 - a . d)^2. At its minimum the hinge residuals s satisfy s >= 0 and A's = 0. Either s = 0, and d strictly
satisfies every row, or the rows with s > 0 are implicit equalities. Rows must have a norm of at most 1.
"""

from bisect import bisect_left

import numpy as np
from numpy.typing import NDArray

from berkson.data.matrices import Floats

# Norms under this count as zero: far above the rounding error of data whose mean is 1e5 standard deviations, and far
# below the overlap of data that is only nearly separated.
ZERO_TOLERANCE = 1e-10
# The margin that counts as strictly satisfied, with a target of 1. Any value well above rounding error would do.
MIN_MARGIN = 0.25
_EPSILON = float(np.finfo(float).eps)
# The method terminates in 5 to 50 iterations. This limit only prevents cycling caused by rounding.
_MAX_ITERATIONS = 500


def compute_row_norms(matrix: Floats) -> Floats:
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", matrix, matrix)))


def compute_null_space(matrix: Floats) -> tuple[Floats, float]:
    """Return an orthonormal basis, in columns, of the null space of `matrix`, and a bound on its error."""
    if len(matrix) > 2 * matrix.shape[1]:
        matrix = np.asarray(np.linalg.qr(matrix, mode="r"))
    _, singular_values, right_vectors = np.linalg.svd(matrix)
    rank = int((singular_values > ZERO_TOLERANCE).sum())
    return right_vectors[rank:].T, 8 * _EPSILON * singular_values[0] / singular_values[rank - 1] if rank else 0.0


def _run_line_search(hinge_residuals: Floats, margin_changes: Floats, max_step_size: float) -> float:
    """Return the exact minimizer. The derivative is linear between the step sizes where a hinge residual reaches 0."""

    def compute_derivative(step_size: float) -> float:
        return -float(np.maximum(hinge_residuals - step_size * margin_changes, 0) @ margin_changes)

    is_crossing = (hinge_residuals * margin_changes > 0) & (
        np.abs(hinge_residuals) < max_step_size * np.abs(margin_changes)
    )
    breakpoints = np.concatenate(
        [[0], np.sort(hinge_residuals[is_crossing] / margin_changes[is_crossing]), [max_step_size]]
    )
    index = bisect_left(breakpoints, 0.0, key=compute_derivative)
    if index in (0, len(breakpoints)):
        return max_step_size if index else 0.0
    low, high = breakpoints[index - 1 : index + 1]
    return float(low + (high - low) * compute_derivative(low) / (compute_derivative(low) - compute_derivative(high)))


class InequalitySolver:
    """Solves systems of inequalities, and keeps an approximate count of the multiplications used.

    `max_operations` is for the caller to check between systems.
    """

    def __init__(self, max_operations: float = np.inf) -> None:
        self.operation_count, self.max_operations = 0.0, max_operations

    def find_direction(self, matrix: Floats, start: Floats) -> tuple[Floats, NDArray[np.bool_]]:
        """Return a direction that strictly satisfies every row, or else a nonempty mask of some implicit equalities."""
        is_equality = compute_row_norms(matrix) <= ZERO_TOLERANCE
        if is_equality.any() or not len(matrix):
            return start, is_equality
        margins = matrix @ start
        if margins.min() > ZERO_TOLERANCE * np.linalg.norm(start):
            return start / margins.min(), is_equality
        direction = start * _run_line_search(np.ones(len(matrix)), margins, max_step_size=1)

        use_svd = False
        for _ in range(_MAX_ITERATIONS):
            hinge_residuals = 1 - matrix @ direction
            if hinge_residuals.max() < 1 - MIN_MARGIN:
                return direction, is_equality
            is_active = hinge_residuals > 0
            step = self._solve_least_squares(matrix[is_active], hinge_residuals[is_active], use_svd)
            margin_changes = matrix @ step
            step_residuals = (hinge_residuals - margin_changes)[is_active]
            rounding_error = 100 * _EPSILON * (100 + np.linalg.norm(direction) + np.linalg.norm(step))
            step_size = _run_line_search(hinge_residuals, margin_changes, max_step_size=4)
            is_stationary = step_residuals.max() > 0.5 and step_residuals.min() > -(rounding_error if use_svd else 1e-4)
            if use_svd and is_stationary:
                hinge_residuals = np.where(is_active, hinge_residuals - margin_changes, 0)
                break
            if use_svd and step_size == 0:
                break
            use_svd = bool(use_svd or is_stationary or step_size == 0)
            direction = direction + step_size * step
        # At a minimum the largest residual is at least 1. Small ones may be rounding error, so a later call decides.
        return direction, hinge_residuals > 0.01

    def _solve_least_squares(self, matrix: Floats, target: Floats, use_svd: bool) -> Floats:
        """The normal equations are ten times faster but lose small singular values, so the SVD confirms equalities."""
        self.operation_count += (10 if use_svd else 1) * matrix.shape[1] ** 2 * sum(matrix.shape)
        if use_svd:
            return np.asarray(np.linalg.lstsq(matrix, target, rcond=ZERO_TOLERANCE / np.linalg.norm(matrix))[0])
        gram = matrix.T @ matrix
        gram.flat[:: len(gram) + 1] += 1e-12 * gram.trace()
        return np.asarray(np.linalg.solve(gram, target @ matrix))

    def split_constraints(self, matrix: Floats, start: Floats) -> tuple[Floats, Floats, NDArray[np.bool_]]:
        """Return the implicit equalities' null space, a direction that strictly satisfies the rest, and their mask."""
        is_equality = np.zeros(len(matrix), dtype=bool)
        basis = np.eye(matrix.shape[1])
        reduced = matrix
        while True:
            direction, is_new_equality = self.find_direction(reduced[~is_equality], start @ basis)
            if not is_new_equality.any():
                return basis, basis @ direction, is_equality
            is_equality[~is_equality] = is_new_equality
            # Rows in the span of the equalities are equalities too. Including them makes the basis more accurate.
            for _ in range(2):
                basis, error = compute_null_space(matrix[is_equality])
                reduced = matrix @ basis
                is_equality |= compute_row_norms(reduced) <= ZERO_TOLERANCE + error
                if error < ZERO_TOLERANCE / 1000:
                    break
