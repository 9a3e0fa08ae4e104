"""The entry point of the solvers."""

from berkson.data.dataset import Dataset
from berkson.data.matrices import Floats
from berkson.solvers.driver import NewtonDriver
from berkson.solvers.options import SolverOptions
from berkson.solvers.penalty import Penalty
from berkson.solvers.result import FitResult


def fit_dataset(
    dataset: Dataset, penalty: Penalty, options: SolverOptions, start: tuple[Floats, Floats] | None = None
) -> FitResult:
    """Minimize the dataset's loss plus `penalty`, starting at the coef and intercept in `start` if it is given.

    Emits no warnings: see the result's `status` and `aliased`. Firth's method ignores `penalty` and `start`.
    Raises SeparationError, ColumnRangeError or ConvergenceError.
    """
    if options.method == "newton":
        return NewtonDriver(dataset, penalty, options, start).fit_alpha(penalty.alpha)
    if options.method == "firth":
        return _fit_firth(dataset, penalty, options)
    from berkson.solvers.gradient_descent import run_gradient_descent

    return run_gradient_descent(dataset, penalty, options, start)


def _fit_firth(dataset: Dataset, penalty: Penalty, options: SolverOptions) -> FitResult:
    from berkson.solvers.firth import solve_firth

    if dataset.n_classes > 2:
        raise ValueError(
            f"Only binary classification is supported by Firth's method, and y has {dataset.n_classes} classes. "
            "Use LogisticRegression with a penalty, such as alpha=1."
        )
    dataset.compute_column_statistics(options.fit_intercept)
    theta, aliased, collinear, n_iter = solve_firth(dataset, options.fit_intercept)
    coef, intercept = dataset.unpack_theta(theta)
    return FitResult(coef, intercept, dataset.loss, penalty, options, n_iter, aliased=aliased, collinear=collinear)
