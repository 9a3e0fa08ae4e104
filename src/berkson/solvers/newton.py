"""Runs the compiled Newton loop, and holds the rules for stopping it and running it again.

The tests within one run are stated in kernels/newton.pyx. Between runs:

1. With many rows and no starting point, a row sample is fitted first, to the accuracy of its sampling error.
   With many columns and an L2 penalty, each run starts from the result of dual coordinate ascent.
   With many classes and a weak L2 penalty, it starts from rough fits at stronger penalties.
2. A strategy runs for as long as the next, more accurate one would typically take, and then that one replaces it.
   One that has a `min_iteration_count` keeps running while its rate of convergence is good enough.
3. An unpenalized fit stops at the first sign of collinearity or separation, or after
   MAX_ITERATIONS_BEFORE_DIAGNOSTICS. The driver then runs the diagnostics, and resumes it if an optimum exists.
4. Reaching a `max_iter` that the caller set is a status. Any other failure to converge is a ConvergenceError.
"""

from berkson.data.dataset import Dataset
from berkson.data.matrices import Floats
from berkson.errors import ConvergenceError
from berkson.kernels import extension
from berkson.solvers.continuation import STAGE_TOL, Continuation
from berkson.solvers.cost_model import HessianStrategy, select_row_sample_size, select_strategies
from berkson.solvers.dual_start import DualStart, supports_dual_start
from berkson.solvers.many_classes import has_many_classes, open_single_precision_evaluator
from berkson.solvers.options import SolverOptions
from berkson.solvers.penalty import Penalty
from berkson.solvers.result import FitStatus

NewtonStatus = extension.NewtonStatus
CONVERGED, MAX_ITER_REACHED = NewtonStatus.CONVERGED, NewtonStatus.MAX_ITER_REACHED

MAX_ITERATIONS_BEFORE_DIAGNOSTICS = 25  # most unpenalized fits that have an optimum need fewer
_INITIAL_ITERATION_COUNT = 9  # after which the raw predictions of such a fit barely change
_MIN_DUAL_COLUMNS = 100  # with fewer, a Hessian is cheap
_MIN_CONTINUATION_CLASSES = 5  # with fewer, its stages take more iterations than they save
_MAX_STAGE_ITERATIONS = 20
_MAX_SAMPLE_ITERATIONS = 30  # twice what a row sample typically needs; it is only a starting point


class NewtonMinimizer:
    """Each minimization resumes from the previous one, and keeps its Hessian approximation."""

    _continuation: Continuation | None = None

    def __init__(
        self,
        dataset: Dataset,
        penalty: Penalty,
        options: SolverOptions,
        start: Floats | None = None,
        strategy: HessianStrategy | None = None,
    ) -> None:
        """`start` is a theta. Without a `strategy`, the cost model selects a sequence of them."""
        self.dataset, self._penalty, self._tol = dataset, penalty, options.tol or 0.0
        self.objective = extension.Objective(dataset.evaluator, options.fit_intercept, penalty.standardize)
        if penalty.bounds:
            self.objective.set_bounds(*penalty.bounds)
        self.kernel = extension.NewtonSolver(self.objective, start)
        self._strategies = [strategy] if strategy else select_strategies(dataset, not penalty.is_smooth)
        self._apply_strategy(self._strategies[0])
        if not self._strategies[0].use_exact_final_step and has_many_classes(dataset):
            self.objective.set_single_precision_evaluator(open_single_precision_evaluator(dataset))
        self._row_sample_size = select_row_sample_size(dataset) if start is None else 0
        self._dual_start = None
        if dataset.n_columns >= _MIN_DUAL_COLUMNS and supports_dual_start(dataset, penalty, options):
            self._dual_start = DualStart(dataset, penalty, options.fit_intercept)
        if dataset.raw_output_count >= _MIN_CONTINUATION_CLASSES and not (
            penalty.l1_ratio or self._strategies[0].use_exact_final_step
        ):
            self._continuation = Continuation(dataset, penalty)
        self._is_warm_start = start is not None

    @property
    def theta(self) -> Floats:
        return self.kernel.theta

    @property
    def n_iter(self) -> int:
        return self.kernel.n_iter

    def minimize_objective(
        self, alpha: float, max_iter: int, check_degeneracy: bool = False, tol: float | None = None
    ) -> "extension.NewtonStatus":
        if self._row_sample_size:
            self._fit_row_sample(alpha)
            self._is_warm_start = True
        if (
            self._dual_start
            and alpha
            and (theta := self._dual_start.compute_theta(alpha, tol or self._tol)) is not None
        ):
            self.kernel.set_iterate(theta, is_nearby=False)
            self.objective.set_single_precision_evaluator(None)  # the first pass is probably the last
            self._is_warm_start = True
        elif self._continuation and alpha:
            return self._follow_path(self._continuation, alpha, max_iter, tol or self._tol)
        return self._run_strategies(alpha, max_iter, tol or self._tol, check_degeneracy)

    def _follow_path(
        self, continuation: Continuation, alpha: float, max_iter: int, tol: float
    ) -> "extension.NewtonStatus":
        iteration_limit = self.n_iter + max_iter

        def fit_stage(alpha: float, max_iter: int, tol: float, is_rough: bool = False) -> "extension.NewtonStatus":
            if (theta := continuation.predict_theta(alpha)) is not None:
                self.kernel.set_iterate(theta)
            previous_n_iter, status = self.n_iter, self._run_strategies(alpha, max_iter, tol, is_rough=is_rough)
            continuation.record_solution(alpha, self.theta, self.n_iter - previous_n_iter, self.kernel.penalty_fraction)
            return status

        for stage_alpha in () if self._is_warm_start else continuation.iterate_stages(alpha):
            if stage_iterations := min((iteration_limit - self.n_iter) // 4, _MAX_STAGE_ITERATIONS):
                fit_stage(stage_alpha, stage_iterations, STAGE_TOL, is_rough=True)
        self._is_warm_start = False
        return fit_stage(alpha, iteration_limit - self.n_iter, tol)

    def _run_strategies(
        self, alpha: float, max_iter: int, tol: float, check_degeneracy: bool = False, is_rough: bool = False
    ) -> "extension.NewtonStatus":
        self._penalty.configure_objective(self.objective, alpha)
        strategies, self._previous_gap = self._strategies, 1.0
        if is_rough:
            return self.kernel.minimize_objective(tol, max_iter, is_rough=True)
        while len(strategies) > 1:
            iteration_limit = int(strategies[1].estimate_fit_time() / strategies[0].iteration_ns)
            iteration_limit = max(iteration_limit, strategies[0].min_iteration_count)
            if iteration_limit >= max_iter:
                break
            if self.kernel.minimize_objective(tol, iteration_limit) == CONVERGED:
                return CONVERGED
            max_iter -= iteration_limit
            if strategies[0].min_iteration_count and self._is_converging(tol):
                continue
            del strategies[0]
            self._apply_strategy(strategies[0])
        return self.kernel.minimize_objective(tol, max_iter, strategies[0].use_exact_final_step, check_degeneracy)

    def _is_converging(self, tol: float) -> bool:
        """Whether two more runs that reduce the gap as much as the last one would reach `tol`."""
        previous, self._previous_gap = self._previous_gap, (gap := self.kernel.relative_gap)
        return gap < previous and gap * (gap / previous) ** 2 < tol

    def minimize_with_degeneracy_check(self, max_iter: int) -> "extension.NewtonStatus":
        """Minimize without a penalty, until there is an optimum or a reason to run the diagnostics."""
        dataset, limit = self.dataset, MAX_ITERATIONS_BEFORE_DIAGNOSTICS
        # Stopping early saves no time on small data, and with many coefficients converging speeds up the diagnostics.
        if (
            max_iter < limit
            or dataset.stored_value_count < 100_000
            or dataset.raw_output_count * dataset.n_columns >= 100
        ):
            return self.minimize_objective(0, min(limit, max_iter), True)
        status = self.minimize_objective(0, _INITIAL_ITERATION_COUNT, True)
        if status == MAX_ITER_REACHED:
            previous = self.theta
            status = self.minimize_objective(0, 2, True)
            # Every iteration changes the raw prediction of a separated row by about 1.
            if status == MAX_ITER_REACHED and dataset.evaluator.compute_max_raw_prediction(self.theta - previous) < 1:
                status = self.minimize_objective(0, limit - self.n_iter, True)
        return status

    def _apply_strategy(self, strategy: HessianStrategy) -> None:
        approximation = strategy.approximation.create(self.objective, strategy.history_size, self.dataset)
        self.kernel.set_approximation(
            approximation,
            strategy.hessian_sample_size,
            strategy.term_count,
            strategy.cost_per_term,
            max(strategy.fixed_cost, strategy.min_scheduling_cost),
        )

    def _fit_row_sample(self, alpha: float) -> None:
        dataset, size = self.dataset, self._row_sample_size
        self._penalty.configure_objective(self.objective, alpha, dataset.sample_rows(size).evaluator)
        sampling_error = dataset.raw_output_count * (1 + dataset.n_columns) / size
        self.kernel.minimize_objective(sampling_error, _MAX_SAMPLE_ITERATIONS)
        self.kernel.finish_sample_fit()
        self._row_sample_size = 0


def convert_status(status: "extension.NewtonStatus", options: SolverOptions) -> FitStatus:
    """Return the status of a finished fit, or raise ConvergenceError."""
    if status == CONVERGED:
        return FitStatus.CONVERGED
    if status == MAX_ITER_REACHED and options.max_iter:
        return FitStatus.MAX_ITER_REACHED
    raise ConvergenceError(
        "The fit could not reach the optimum. Look for values many orders of magnitude beyond the rest of their "
        "column, such as codes for missing data; or, if columns are nearly collinear, try a larger alpha."
    )
