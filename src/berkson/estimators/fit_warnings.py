"""The warnings that report a `FitResult`'s status and aliased columns."""

from berkson.errors import CollinearityWarning, ConvergenceWarning, DivergenceWarning, emit_warning
from berkson.estimators.protocol import make_compatible_exception
from berkson.solvers.result import FitResult, FitStatus


def emit_fit_warnings(result: FitResult, max_iter: int | None = None) -> None:
    """`max_iter` is the caller's parameter, if it differs from the solver's."""
    if result.status is not FitStatus.CONVERGED and (warning := _make_status_warning(result, max_iter)):
        emit_warning(make_compatible_exception(type(warning), str(warning), "ConvergenceWarning"))
    if result.aliased:
        from berkson.solvers.driver import format_columns

        message = (
            f"X is collinear in {format_columns(result.collinear)} (counting from 0), so the coefficients are not "
            f"unique. Those of {format_columns(result.aliased)} are set to 0, which does not change the probabilities."
        )
        emit_warning(CollinearityWarning(message, result.collinear, result.aliased))


def _make_status_warning(result: FitResult, max_iter: int | None) -> Warning | None:
    options = result.options
    if result.status is FitStatus.DIVERGED:
        return DivergenceWarning(
            f"The objective ended higher than it began: learning_rate={options.learning_rate or 'auto'!r} is too "
            "large. Use a smaller one, or 'auto'."
        )
    if options.tol is None:  # the caller requested a fixed number of iterations
        return None
    if result.status is FitStatus.SEPARATED:
        return ConvergenceWarning(
            "The classes are separated, so there is no optimum: the coefficients grow with every iteration. "
            "Use a penalty, such as alpha=1."
        )
    if result.history is None:
        return ConvergenceWarning(
            f"max_iter={max_iter or options.max_iter} stopped the fit short of the optimum. Leave it unset."
        )
    unit = "steps" if options.method == "batch" else "epochs"
    return ConvergenceWarning(
        f"Gradient descent stopped short of the optimum after {result.n_iter:,} {unit}. "
        "Increase max_iter, or use LogisticRegression, which converges to tol."
    )
