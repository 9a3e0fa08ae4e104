"""Detects separation of the classes, under which no finite optimum exists, and finds the columns involved.

This is a system of linear inequalities (see `margins`), solved by constraint generation: solve a small subset,
add the constraints that its solution violates in a pass over the rows, and repeat until there are none.
"""

from collections.abc import Iterable
from functools import partial, reduce

import numpy as np
from numpy.typing import NDArray

from berkson.data.dataset import Dataset
from berkson.data.matrices import Floats
from berkson.diagnostics import margins
from berkson.diagnostics.inequalities import (
    MIN_MARGIN,
    ZERO_TOLERANCE,
    InequalitySolver,
    compute_null_space,
    compute_row_norms,
)
from berkson.diagnostics.null_space import GramFactor

# With fewer coefficients, constraint generation alone is faster than the passes of `_find_candidate_subspace`.
_MIN_CERTIFICATE_COEFFICIENTS = 100
# Multiplications allowed by default for removing redundant columns: a second or two. Only hundreds of jointly
# separating coefficients reach the limit; the columns listed then still separate, but might not be a minimal set.
_MAX_PRUNING_OPERATIONS = 3e10


def _has_near_zero_loss(dataset: Dataset, theta: Floats) -> bool:
    """Return whether the loss is under 1% of the null model's, so that few constraints can be implicit equalities."""
    class_fractions = dataset.class_totals[dataset.class_totals > 0] / dataset.total_weight
    null_loss = -dataset.total_weight * (class_fractions @ np.log(class_fractions))
    return bool(dataset.compute_loss_gradient(theta).loss < 0.01 * null_loss)


def _find_candidate_subspace(
    dataset: Dataset, theta: Floats, is_estimated: NDArray[np.bool_], scale: Floats
) -> Floats | None:
    """Return an orthonormal basis containing every separating direction, or None if `theta` gives no certificate.

    Given positive multipliers m, solve (sum m a a') step = sum m a. If no margin of that step reaches 1, then
    m (1 - margin) are positive multipliers under which the constraints sum to zero, so all are implicit equalities
    (Stiemke's lemma). Constraints that invalidate the certificate are excluded from the next attempt.
    """
    steps = np.empty((0, len(scale)))
    for _ in range(8):  # a fit that has converged needs one or two
        sums = dataset.sum_partitions(margins.compute_weighted_gram, theta, steps)
        factor = GramFactor(sums[:-1], is_estimated, dataset)
        step = factor.solve_system(sums[-1:])
        if np.max(list(dataset.map_partitions(margins.compute_max_margins, theta, steps, step))) <= 0.5:
            break
        steps = np.vstack([steps, step])
    else:
        return None
    vectors = factor.compute_residual_vectors(
        lambda vectors: dataset.sum_partitions(margins.multiply_weighted_gram, theta, steps, vectors)
    )
    basis = np.asarray(np.linalg.qr((vectors * scale).T)[0])
    # Columns that are only nearly dependent within the equalities leave the certificate incomplete.
    probe = basis @ np.random.default_rng(0).standard_normal(len(vectors)) / scale
    max_margins = dataset.map_partitions(margins.compute_max_margins, theta, steps, np.array([probe, -probe]))
    return basis if np.max(list(max_margins)) < ZERO_TOLERANCE else None


class _ConstraintSet:
    """A subset of the constraints, on standardized columns, in the coordinates of an orthonormal `basis`."""

    def __init__(self, dataset: Dataset, scale: Floats, basis: Floats) -> None:
        self.dataset, self.scale, self.basis = dataset, scale, basis
        self.matrix = np.empty((0, basis.shape[1]))
        self.rng = np.random.default_rng(0)

    def add_violated_constraints(self, direction: Floats, force: bool = False) -> bool:
        """Return whether `direction` fails to strictly satisfy any constraint that is nonzero on the basis.

        If so, or if `force` is set, add the constraints with the lowest margins.
        """
        # A solution has about one active constraint per dimension. Adding several times as many saves passes.
        count = 200 + min(6 * len(direction), 2000)
        probe = self.rng.standard_normal(len(direction))
        directions = np.array([direction, probe]) @ self.basis.T / self.scale
        parts = self.dataset.map_partitions(
            margins.find_violated_constraints, directions, self.dataset.n_classes, count
        )
        _, _, dense_rows, signs = reduce(partial(margins.merge_constraints, count), parts)
        constraints = (signs[:, :, None] * dense_rows[:, None, :]).reshape(len(signs), len(self.scale)) / self.scale
        constraints = constraints / compute_row_norms(constraints)[:, None] @ self.basis
        constraints = constraints[compute_row_norms(constraints) > ZERO_TOLERANCE]
        # Far under the margin of the constraints in the set, so that none of them can be added again.
        has_violation = bool((constraints @ direction < MIN_MARGIN / 100).any())
        if has_violation or force:
            self.matrix = np.vstack([self.matrix, constraints])
        return has_violation

    def find_direction(self, theta: Floats | None) -> Floats | None:
        """Return a direction that separates every separable row, or None. Restricts the basis to satisfy equalities."""
        if not self.basis.size:
            return None
        start = 0 if theta is None else (theta if len(theta) == 1 else theta[1:] - theta[0]).ravel()
        direction = start * self.scale @ self.basis
        self.add_violated_constraints(direction, force=True)
        solver = InequalitySolver()
        while True:
            null_space, direction, is_equality = solver.split_constraints(self.matrix, direction)
            if not null_space.size:
                return None
            if is_equality.any():
                self.basis, self.matrix = self.basis @ null_space, self.matrix[~is_equality] @ null_space
                direction = direction @ null_space
            if not len(self.matrix):
                direction = np.zeros(len(direction))
            if not self.add_violated_constraints(direction):
                return direction if direction.any() else None

    def find_required_columns(self, direction: Floats, max_operations: float) -> NDArray[np.intp]:
        """Return a minimal set of columns that strictly satisfies every constraint that `direction` does."""
        by_column = self.basis.reshape(self.dataset.n_classes - 1, 1 + self.dataset.n_columns, -1).swapaxes(0, 1)[1:]
        candidates = np.flatnonzero(np.linalg.norm(by_column, axis=(1, 2)) > 10 * ZERO_TOLERANCE)
        if not max_operations:
            return candidates
        by_column = by_column[candidates]
        contributions = np.linalg.norm(by_column @ direction, axis=1)
        order = np.argsort(contributions, kind="stable")
        # Columns that contribute under 5% of the largest contribution can usually be removed in one batch.
        batch_size = max(int((20 * contributions < contributions.max(initial=0)).sum()), 1)
        solver, is_retry = InequalitySolver(max_operations), False
        while True:
            is_kept, pruned_direction = self._prune_columns(solver, by_column[order], direction, batch_size, is_retry)
            if is_kept.all() or not self.add_violated_constraints(pruned_direction):
                return np.asarray(np.sort(candidates[order[is_kept]]))
            # `direction` still satisfies the larger constraint set, and the same columns can probably be removed.
            order, batch_size = np.append(order[~is_kept], order[is_kept]), int((~is_kept).sum())
            is_retry = solver.operation_count <= max_operations / 2  # so every kept column was tested

    def _prune_columns(
        self, solver: InequalitySolver, columns: Floats, direction: Floats, batch_size: int, is_retry: bool
    ) -> tuple[NDArray[np.bool_], Floats]:
        """Remove columns in order while the constraints stay satisfiable. The batch doubles after each success.

        `is_retry` means that if the first `batch_size` columns can be removed, all the others are required.
        """
        is_kept = np.ones(len(columns), dtype=bool)
        basis, matrix = np.eye(len(direction)), self.matrix
        first = 0
        # Half is reserved for pruning again after more constraints are added.
        operation_limit = (solver.operation_count + solver.max_operations) / 2
        while first < len(columns) and (solver.operation_count <= operation_limit or not first):
            removed = columns[first : first + batch_size].reshape(-1, len(basis))
            null_space, _ = compute_null_space(removed @ basis)
            reduced = matrix @ null_space
            solver.operation_count += matrix.shape[1] ** 2 * sum(matrix.shape)
            new_direction, is_equality = solver.find_direction(reduced, direction @ null_space)
            if not is_equality.any():
                is_kept[first : first + batch_size] = False
                basis, matrix, direction = basis @ null_space, reduced, new_direction
                first, batch_size = len(columns) if is_retry else first + batch_size, 2 * batch_size
            elif batch_size > 1:
                batch_size = min(batch_size, len(columns) - first + 1) // 2
            else:
                first += 1
            is_retry = False
        return is_kept, basis @ direction


def find_separating_columns(
    dataset: Dataset,
    columns: Iterable[int],
    fit_intercept: bool,
    theta: Floats | None,
    max_pruning_operations: float | None = None,
) -> list[int]:
    """Return a minimal subset of `columns` that separates every separable row; empty if the classes overlap.

    The columns must have full rank. `theta`, an iterate of Newton's method, affects only the speed and the choice
    among equally valid results. A low `max_pruning_operations` saves time, but may leave needless columns.
    """
    indices = np.fromiter(columns, dtype=np.intp)
    if not len(indices):
        return []
    if theta is not None:
        theta = np.ascontiguousarray(theta[:, np.append(0, indices + 1)]) if np.isfinite(theta).all() else None
    if len(indices) < dataset.n_columns:
        dataset = dataset.select_columns(indices)

    scale = _compute_scale(dataset)
    is_estimated = np.tile(np.append(fit_intercept, np.ones(len(indices), dtype=bool)), dataset.n_classes - 1)
    basis = None
    if theta is not None and len(scale) >= _MIN_CERTIFICATE_COEFFICIENTS and not _has_near_zero_loss(dataset, theta):
        basis = _find_candidate_subspace(dataset, theta, is_estimated, scale)
    constraints = _ConstraintSet(dataset, scale, np.eye(len(scale))[:, is_estimated] if basis is None else basis)
    if (direction := constraints.find_direction(theta)) is None:
        return []
    max_operations = _MAX_PRUNING_OPERATIONS if max_pruning_operations is None else max_pruning_operations
    return list(map(int, indices[constraints.find_required_columns(direction, max_operations)]))


def find_separating_subspace(dataset: Dataset, is_estimated: NDArray[np.bool_], theta: Floats) -> Floats:
    """Return columns whose span contains every separating change to the `theta` of two classes.

    `theta` is an iterate of Newton's method, and the parameters that are not `is_estimated` stay at zero.
    """
    scale = _compute_scale(dataset)
    if (basis := _find_candidate_subspace(dataset, theta, is_estimated, scale)) is None:
        constraints = _ConstraintSet(dataset, scale, np.eye(len(scale))[:, is_estimated])
        basis = np.empty((len(scale), 0)) if constraints.find_direction(theta) is None else constraints.basis
    return basis / scale[:, None]


def _compute_scale(dataset: Dataset) -> Floats:
    """Return the root mean square of the centered column of each coefficient of a direction."""
    root_mean_square = np.hypot(np.sqrt(dataset.variance), dataset.mean - dataset.center)
    return np.tile(np.append(1, np.where(root_mean_square > 0, root_mean_square, 1)), dataset.n_classes - 1)
