"""L1 fits with many columns: solve on a working set, then check the KKT conditions on all the columns."""

from collections.abc import Sequence

import numpy as np

from berkson.data.dataset import Dataset
from berkson.data.matrices import Floats
from berkson.kernels import extension
from berkson.solvers.newton import CONVERGED, MAX_ITER_REACHED, NewtonMinimizer
from berkson.solvers.options import SolverOptions
from berkson.solvers.penalty import Penalty

_MIN_ADDED_COLUMNS = 100  # a smaller set would be no faster to solve
_MAX_DENSE_FRACTION = 0.25  # of the columns; copying a larger set saves too little time to justify its memory
_MAX_SPARSE_FRACTION = 0.8  # a sparse copy has its rows grouped by length, which amortizes the copy
_MAX_BATCH_OUTPUTS = 8  # a sparse pass over this many rows of theta takes about as long as two passes over one
_MIN_BATCH_ALPHA_RATIO = 0.7  # with a wider range of alphas, the set would be too large for the first fits
_SCREENING_TOL = 1e-2  # while the set is still incomplete
_FIRST_SHRINK_INTERVAL = 8  # in iterations; a sparse fit's first set has all the columns that violate the conditions
_INTERMEDIATE_TOL = 1e-3  # reveals nearly every missing column, with most iterations remaining
_LARGE_SET_FRACTION = 0.3  # of the stored values; iterations on a larger set justify an intermediate KKT check
_CANDIDATE_SCORE_RATIO = 0.85  # columns this close to alpha are also added, if there is room, to save a round
_KKT_SLACK = 1e-7  # a column that exceeds alpha by this fraction can decrease the objective by about its square


def compute_screening_scores(gradient: Floats, dataset: Dataset, penalty: Penalty) -> Floats:
    """Return the alpha below which each column's coefficients would be non-zero: infinite if it is unpenalized."""
    l1_weights = penalty.l1_ratio * (np.ones(dataset.n_columns) if penalty.factors is None else penalty.factors)
    if penalty.standardize:
        l1_weights *= dataset.scale
    gradient = gradient[..., 1 : 1 + dataset.n_columns]
    magnitudes = np.abs(penalty.bounds.project_gradient(gradient) if penalty.bounds else gradient).max(axis=-2)
    scores: Floats = np.divide(magnitudes, l1_weights, out=np.full_like(magnitudes, np.inf), where=l1_weights > 0)
    if penalty.fixed is not None:
        scores[..., penalty.fixed] = 0
    return scores


class WorkingSet:
    def __init__(self, dataset: Dataset, penalty: Penalty, options: SolverOptions, start: Floats | None) -> None:
        self._dataset, self._penalty, self._options = dataset, penalty, options
        self.theta = self._latest_theta = NewtonMinimizer(dataset, penalty, options).theta if start is None else start
        self.n_iter = 0
        self._mask = np.zeros(dataset.n_columns, bool)  # the columns in the working set
        self._minimizer: NewtonMinimizer | None = None  # on those columns
        self._solutions: dict[float, Floats] = {}  # the most recent thetas, by descending alpha
        self._scores = compute_screening_scores(dataset.compute_loss_gradient(self.theta).gradient, dataset, penalty)
        self._score_derivatives: Floats | None = None  # with respect to alpha
        self._shrink_interval = 0  # the iterations until the size of the support is next checked

    def minimize_objective(
        self, alpha: float, max_iter: int, later_alphas: Sequence[float]
    ) -> "extension.NewtonStatus":
        status = CONVERGED
        if alpha not in self._solutions:
            self._solutions = dict(list(self._solutions.items())[-2:])
            status = self._solve_batch(self._select_alpha_batch(alpha, later_alphas), max_iter)
        self.theta = self._solutions.get(alpha, self._latest_theta)
        return status

    def _select_alpha_batch(self, alpha: float, later_alphas: Sequence[float]) -> list[float]:
        """Return the alphas to solve on one working set, and to check in one pass."""
        if not (self._solutions and self._dataset.is_sparse):
            return [alpha]
        following = later_alphas[: max(_MAX_BATCH_OUTPUTS // self._dataset.raw_output_count - 1, 0)]
        return sorted({alpha, *(other for other in following if other > _MIN_BATCH_ALPHA_RATIO * alpha)}, reverse=True)

    def _solve_batch(self, alphas: list[float], max_iter: int) -> "extension.NewtonStatus":
        iteration_limit, min_alpha = self.n_iter + max_iter * len(alphas), alphas[-1]
        is_complete = self._prepare_set(min_alpha) or len(alphas) > 1
        needs_intermediate_check = not self._solutions  # at most once, and only without a warm start
        can_shrink = self._dataset.is_sparse and not self._solutions
        self._shrink_interval = _FIRST_SHRINK_INTERVAL if can_shrink else iteration_limit
        while True:
            tol = None if is_complete else _SCREENING_TOL
            if is_complete and needs_intermediate_check and _LARGE_SET_FRACTION < self._compute_set_fraction() < 1:
                tol, needs_intermediate_check = _INTERMEDIATE_TOL, False
            for alpha in alphas:
                status = self._solve_until_sparse(alpha, iteration_limit, tol)
                if status is not None and status != CONVERGED:
                    return status
            if status is None:
                self._check_kkt_conditions(alphas)
                is_complete = self._select_columns(min_alpha)
                continue
            if tol is None and self._mask.all():
                return CONVERGED
            if unsolved_alphas := self._check_kkt_conditions(alphas):
                alphas = unsolved_alphas
                is_complete = self._select_columns(min_alpha) or len(alphas) > 1
            elif tol is None:
                return CONVERGED
            else:
                if self._mask.all():  # the support is now approximately known, and may be small
                    self._select_columns(min_alpha)
                is_complete = True

    def _compute_set_fraction(self) -> float:
        assert self._minimizer is not None
        return self._minimizer.dataset.stored_value_count / max(self._dataset.stored_value_count, 1)

    def _prepare_set(self, alpha: float) -> bool:
        """Ensure that there is a working set for `alpha`. Returns whether it is probably complete."""
        decrease = min(self._solutions, default=alpha) - alpha
        # The strong rule (Tibshirani et al., 2012): along a path, a score seldom changes faster than alpha.
        threshold = max(alpha - decrease, _CANDIDATE_SCORE_RATIO * alpha)
        if self._score_derivatives is not None:
            self._scores, self._score_derivatives = self._scores - decrease * self._score_derivatives, None
        elif self._minimizer and not self._has_kkt_violation(self._scores, threshold):
            return True
        return self._select_columns(alpha)

    def _solve_until_sparse(
        self, alpha: float, iteration_limit: int, tol: float | None
    ) -> "extension.NewtonStatus | None":
        """Return None if so many columns have become zero that the rest of the fit justifies a smaller set."""
        while True:
            remaining = iteration_limit - self.n_iter
            status = self._solve_subproblem(alpha, min(remaining, self._shrink_interval), tol)
            if status != MAX_ITER_REACHED or remaining <= self._shrink_interval:
                return status
            self._shrink_interval *= 2
            if 2 * np.count_nonzero(self._latest_theta.any(axis=0)) < np.count_nonzero(self._mask):
                return None

    def _solve_subproblem(self, alpha: float, max_iter: int, tol: float | None) -> "extension.NewtonStatus":
        assert self._minimizer is not None
        minimizer, indices = self._minimizer, self._dataset.get_parameter_indices(np.flatnonzero(self._mask))
        start = self._solutions[alpha] if alpha in self._solutions else self._extrapolate_path(alpha)
        if start is not self._latest_theta:
            minimizer.kernel.set_iterate(start.take(indices, axis=1))
        previous_n_iter = minimizer.n_iter
        status = minimizer.minimize_objective(alpha, max_iter, tol=tol)
        self.n_iter += minimizer.n_iter - previous_n_iter
        self._solutions[alpha] = self._latest_theta = np.zeros_like(start)
        self._latest_theta[:, indices] = minimizer.theta
        return status

    def _extrapolate_path(self, alpha: float) -> Floats:
        """Extrapolate theta linearly to `alpha`, clipping coefficients that would change sign to 0."""
        if len(self._solutions) < 2:
            return self._latest_theta
        *_, (previous_alpha, previous), (last_alpha, last) = self._solutions.items()
        if not 0 < last_alpha - alpha < 2 * (previous_alpha - last_alpha):
            return last
        theta = last + (last_alpha - alpha) / (previous_alpha - last_alpha) * (last - previous)
        slopes = np.s_[:, 1 : 1 + self._dataset.n_columns]
        theta[slopes] *= theta[slopes] * last[slopes] > 0
        return theta

    def _check_kkt_conditions(self, alphas: list[float]) -> list[float]:
        """Update the scores. Returns `alphas` from the first whose solution violates the conditions, if any does."""
        gradients = self._dataset.compute_loss_gradients([self._solutions[alpha] for alpha in alphas]).gradient
        scores = compute_screening_scores(gradients, self._dataset, self._penalty)
        for index, alpha in enumerate(alphas):
            if self._has_kkt_violation(scores[index], alpha * (1 + _KKT_SLACK)):
                self._scores = (scores * (alphas[-1] / np.array(alphas))[:, None]).max(axis=0)
                return alphas[index:]
        self._scores = scores[-1]
        if len(alphas) > 1:
            change = np.subtract(scores[-1], scores[-2], out=np.zeros_like(self._scores), where=self._scores < np.inf)
            self._score_derivatives = change / (alphas[-1] - alphas[-2])
        return []

    def _has_kkt_violation(self, scores: Floats, threshold: float) -> bool:
        return bool(((scores > threshold) & ~self._mask).any())

    def _select_columns(self, alpha: float) -> bool:
        """Keep the support and add the highest-scoring columns. Returns whether the set is probably complete."""
        dataset, scores = self._dataset, self._scores
        mask = self._latest_theta[:, 1 : 1 + dataset.n_columns].any(axis=0) | (scores == np.inf)
        candidates = np.flatnonzero((scores > _CANDIDATE_SCORE_RATIO * alpha) & ~mask)
        max_added = max(int(np.count_nonzero(mask)), _MIN_ADDED_COLUMNS)
        is_complete = np.count_nonzero(scores[candidates] > alpha) <= max_added // 2
        # Dense columns are correlated, so most violations disappear once a few columns are added. Sparse ones remain.
        if len(candidates) > max_added and not dataset.is_sparse:
            candidates = candidates[np.argpartition(scores[candidates], -max_added)[-max_added:]]
        mask[candidates] = True
        max_fraction = _MAX_SPARSE_FRACTION if dataset.is_sparse else _MAX_DENSE_FRACTION
        if np.count_nonzero(mask) <= max_fraction * dataset.n_columns:
            self._mask, self._minimizer = mask, None  # frees the previous copy of the columns before making the next
            start = self._latest_theta.take(dataset.get_parameter_indices(np.flatnonzero(mask)), axis=1)
            subset = dataset.select_columns(np.flatnonzero(mask))
            self._minimizer = NewtonMinimizer(subset, self._penalty.select_columns(mask), self._options, start)
        elif not self._mask.all():
            self._mask[:] = True
            self._minimizer = NewtonMinimizer(dataset, self._penalty, self._options, self._latest_theta)
        return bool(is_complete)
