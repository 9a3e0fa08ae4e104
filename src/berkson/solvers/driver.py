"""Newton's method with its diagnostics: finds the optimum, or the reason that there is none."""

from collections.abc import Sequence

import numpy as np

from berkson.data.dataset import Dataset
from berkson.data.matrices import Floats
from berkson.errors import CoefficientLimitError, ColumnRangeError, SeparationError, format_option
from berkson.kernels import extension
from berkson.report.text import format_list
from berkson.solvers.bounds import check_aliased_columns
from berkson.solvers.cost_model import MAX_FACTORED_PARAMETERS, make_exact_strategy, needs_working_set
from berkson.solvers.newton import CONVERGED, MAX_ITERATIONS_BEFORE_DIAGNOSTICS, NewtonMinimizer, convert_status
from berkson.solvers.options import SolverOptions
from berkson.solvers.outlier_check import MIN_ITERATIONS, find_lower_point
from berkson.solvers.penalty import Penalty
from berkson.solvers.result import FitResult, FitStatus
from berkson.solvers.working_set import WorkingSet

_MAX_OUTLIER_RESTARTS = 3  # for each column; one is enough unless its huge values have several magnitudes


class NewtonDriver:
    """Fits one alpha after another, each starting from the previous solution."""

    _penalized_solver: NewtonMinimizer | WorkingSet | None = None
    _has_null_model = False
    _aliased: Sequence[int] = ()
    _collinear: Sequence[int] = ()

    def __init__(
        self, dataset: Dataset, penalty: Penalty, options: SolverOptions, start: tuple[Floats, Floats] | None = None
    ) -> None:
        if penalty.bounds and dataset.raw_output_count > 1:
            raise ValueError(
                "A multinomial model cannot take bounds: adding a number to every class's coefficient leaves its "
                "probabilities unchanged. Use two classes, or an ordinal model."
            )
        dataset.compute_column_statistics(options.fit_intercept)
        self._dataset, self._penalty, self._options = dataset, penalty, options
        self._effective_penalty = penalty  # with the aliased columns fixed
        self._start = None if start is None else dataset.pack_theta(*start)

    def fit_alpha(self, alpha: float, later_alphas: Sequence[float] = ()) -> FitResult:
        """`later_alphas` are those that will be requested next, if they are known."""
        dataset, options = self._dataset, self._options
        penalty = self._penalty if alpha == self._penalty.alpha else self._penalty._replace(alpha=alpha)
        if penalty.is_zero:
            theta, n_iter, status = self._fit_unpenalized(dataset, range(dataset.n_columns), penalty, self._start)
        else:
            solver = self._penalized_solver or self._create_penalized_solver()
            previous_n_iter, max_iter = solver.n_iter, options.iteration_limit
            if isinstance(solver, WorkingSet):
                newton_status = solver.minimize_objective(alpha, max_iter, later_alphas)
            else:
                newton_status = solver.minimize_objective(alpha, max_iter)
            theta, n_iter, status = (
                solver.theta,
                solver.n_iter - previous_n_iter,
                convert_status(newton_status, options),
            )
        if n_iter >= MIN_ITERATIONS and status is FitStatus.CONVERGED:
            theta = self._escape_outliers(theta, penalty)
        coef, intercept = dataset.unpack_theta(theta)
        if penalty.l1_ratio and dataset.loss.is_shift_invariant:
            intercept -= intercept.mean()  # in theta they sum to zero only for the centered columns
        aliased, collinear = self._aliased, self._collinear
        return FitResult(coef, intercept, dataset.loss, penalty, options, n_iter, status, aliased, collinear)

    def fit_null_model(self) -> Floats:
        """Return theta for an infinite alpha, at which only unpenalized columns remain, and start from it later."""
        dataset, penalty = self._dataset, self._penalty
        columns = [] if penalty.factors is None else np.flatnonzero(penalty.factors == 0).tolist()
        theta = dataset.make_zero_theta()
        theta[:, dataset.get_parameter_indices(columns)], _, _ = self._fit_unpenalized(
            dataset.select_columns(columns), columns, penalty.select_columns(columns), None
        )
        if self._aliased:
            self._effective_penalty = penalty.fix_columns(list(self._aliased), dataset.n_columns)
        if self._start is None:
            self._start = theta
        self._has_null_model = True
        return theta

    def _escape_outliers(self, theta: Floats, penalty: Penalty) -> Floats:
        """Return the optimum, which is `theta` unless a huge value has stopped the fit short of it."""
        dataset, options = self._dataset, self._options
        if self._aliased:
            penalty = penalty.fix_columns(list(self._aliased), dataset.n_columns)
        restarted_columns: list[int] = []
        while lower_point := find_lower_point(dataset, penalty, theta):
            start, column = lower_point
            restarted_columns.append(column)
            minimizer = NewtonMinimizer(dataset, penalty, options, start)
            status = minimizer.minimize_objective(penalty.alpha, options.iteration_limit)
            if status != CONVERGED or restarted_columns.count(column) > _MAX_OUTLIER_RESTARTS:
                raise ColumnRangeError(
                    f"Column {column} of X has values too many orders of magnitude beyond its others to fit. "
                    "Correct them, or remove their rows if they denote missing data.",
                    [column],
                )
            theta = minimizer.theta
        return theta

    def _create_penalized_solver(self) -> NewtonMinimizer | WorkingSet:
        # Only unpenalized columns can separate the classes or be aliased, so fitting them alone detects both.
        if self._penalty.has_unpenalized_columns and not self._has_null_model:
            self.fit_null_model()
        dataset, penalty = self._dataset, self._effective_penalty
        if penalty.standardize:
            dataset.check_tiny_columns()
        solver_class = WorkingSet if penalty.l1_ratio and needs_working_set(dataset) else NewtonMinimizer
        self._penalized_solver = solver = solver_class(dataset, penalty, self._options, self._start)
        return solver

    def _fit_unpenalized(
        self, dataset: Dataset, x_columns: Sequence[int], penalty: Penalty, start: Floats | None
    ) -> tuple[Floats, int, FitStatus]:
        """Return theta, n_iter and the status. `x_columns` has the index in X of each column of `dataset`."""
        if (coefficient_count := dataset.raw_output_count * dataset.n_columns) > MAX_FACTORED_PARAMETERS:
            raise CoefficientLimitError(
                f"{coefficient_count:,} coefficients are too many to fit without a penalty "
                f"(the limit is {MAX_FACTORED_PARAMETERS:,}). Use one, such as {format_option('alpha', 1)}."
            )
        dataset.check_tiny_columns()
        options, bounds = self._options, penalty.bounds
        penalty, strategy = Penalty(fixed=penalty.fixed, bounds=bounds), make_exact_strategy(dataset, bool(bounds))
        minimizer = NewtonMinimizer(dataset, penalty, options, start, strategy)
        status = minimizer.minimize_with_degeneracy_check(options.iteration_limit)
        if bounds and status == CONVERGED:  # proximal steps do not reveal collinearity
            status = _check_pivots(dataset, penalty._replace(bounds=None), options)
        if status != CONVERGED and dataset.loss.has_soft_labels:  # the diagnostics need classes
            expanded = dataset.with_hard_labels()
            expanded.compute_column_statistics(options.fit_intercept)
            theta, n_iter, fit_status = self._fit_unpenalized(expanded, x_columns, penalty, None)
            return dataset.pack_theta(*expanded.unpack_theta(theta)), n_iter, fit_status
        aliased: list[int] = []
        if status != CONVERGED and not _has_optimum_without_outliers(dataset, penalty._replace(bounds=None), options):
            from berkson.diagnostics.reductions import find_aliased_columns, find_separation

            columns = [j for j in range(dataset.n_columns) if penalty.fixed is None or not penalty.fixed[j]]
            collinear, aliased = find_aliased_columns(dataset, columns, options.fit_intercept)
            if aliased:
                self._aliased, self._collinear = [x_columns[j] for j in aliased], [x_columns[j] for j in collinear]
                penalty, columns = penalty.fix_columns(aliased, dataset.n_columns), sorted({*columns} - {*aliased})
                minimizer = NewtonMinimizer(dataset, penalty, options, None, strategy)
                status = minimizer.minimize_with_degeneracy_check(options.iteration_limit)
            if bounds:
                is_divergent = bounds.find_divergent(minimizer.theta[0, 1 : 1 + dataset.n_columns])
                columns = [j for j in columns if is_divergent[j]]
            if status != CONVERGED and (
                separating := find_separation(
                    dataset, columns, options.fit_intercept, minimizer.theta, options.max_pruning_operations
                )
            ):
                raise _make_separation_error([x_columns[j] for j in separating], dataset)
        if status != CONVERGED:  # the diagnostics have shown that there is a unique optimum
            status = minimizer.minimize_objective(0, options.iteration_limit - minimizer.n_iter)
        if bounds and aliased and status == CONVERGED:
            check_aliased_columns(dataset, bounds, minimizer.theta, aliased)
        return minimizer.theta, minimizer.n_iter, convert_status(status, options)


def _check_pivots(dataset: Dataset, penalty: Penalty, options: SolverOptions) -> "extension.NewtonStatus":
    """Return POSSIBLY_DEGENERATE if the null model's Hessian has a small pivot, and otherwise CONVERGED."""
    minimizer = NewtonMinimizer(dataset, penalty, options, dataset.make_zero_theta(), make_exact_strategy(dataset))
    status = minimizer.minimize_objective(0, 0, check_degeneracy=True)
    return CONVERGED if status == extension.NewtonStatus.MAX_ITER_REACHED else status


def _has_optimum_without_outliers(dataset: Dataset, penalty: Penalty, options: SolverOptions) -> bool:
    """Whether the rows without a huge value have a unique optimum, which implies that `dataset` has one."""
    from berkson.diagnostics.outliers import select_ordinary_rows

    if (subset := select_ordinary_rows(dataset)) is None:
        return False
    subset.compute_column_statistics(options.fit_intercept)
    minimizer = NewtonMinimizer(subset, penalty, options, None, make_exact_strategy(subset))
    return minimizer.minimize_objective(0, MAX_ITERATIONS_BEFORE_DIAGNOSTICS, check_degeneracy=True) == CONVERGED


def format_columns(columns: Sequence[int]) -> str:
    return f"column{'s' * (len(columns) > 1)} {format_list(columns, 20)}"


def _make_separation_error(columns: list[int], dataset: Dataset) -> SeparationError:
    firth_advice = " use FirthClassifier," if type(dataset.loss) is extension.BinomialLoss else ""
    return SeparationError(
        f"The classes are separated by {format_columns(columns)} of X (counting from 0), so the optimal coefficients "
        f"are infinite. Use a penalty such as alpha=1,{firth_advice} or exclude those columns.",
        columns,
    )
