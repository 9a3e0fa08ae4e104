"""The exceptions and warnings that berkson raises. Any other invalid input raises `ValueError`."""

import sys
import warnings
from collections.abc import Callable, Sequence
from contextvars import ContextVar


class _ColumnsError(Exception):
    """Carries the zero-based indices of the columns of X that are involved."""

    def __init__(self, message: str, columns: Sequence[int] = ()) -> None:
        super().__init__(message)
        self.columns = [int(column) for column in columns]


class SeparationError(_ColumnsError, ValueError):
    """Unpenalized columns separate the classes, so the optimal coefficients are infinite.

    The separation may be complete or quasi-complete. Use a penalty or, for a binary model, `FirthClassifier`.

    Attributes
    ----------
    columns : list of int
        Zero-based indices of columns that together separate every row that can be separated. When hundreds do so
        jointly, some may be redundant.

    Examples
    --------
    >>> import berkson
    >>> try:
    ...     berkson.LogisticRegression(alpha=0).fit([[1], [2], [3], [4]], [0, 0, 1, 1])
    ... except berkson.SeparationError as error:
    ...     print(error.columns)
    [0]
    """


class ColumnRangeError(_ColumnsError, ValueError):
    """A column's values are too large or too small to square in double precision, or too far apart to fit.

    Attributes
    ----------
    columns : list of int
        The zero-based index of that column.

    Examples
    --------
    >>> import berkson
    >>> try:
    ...     berkson.LogisticRegression().fit([[1, 1e200], [2, 3e200]], [0, 1])
    ... except berkson.ColumnRangeError as error:
    ...     print(error.columns)
    [1]
    """


class CoefficientLimitError(ValueError):
    """An unpenalized model has too many coefficients. Internal: `fit` catches it to name the widest term."""


class CollinearityWarning(_ColumnsError, UserWarning):
    """Unpenalized columns are linearly dependent, so the coefficients are not unique.

    Attributes
    ----------
    columns : list of int
        Zero-based indices of the dependent columns.
    aliased : list of int
        The subset of `columns` whose coefficients were set to 0.

    Examples
    --------
    >>> import warnings, berkson
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     model = berkson.LogisticRegression(alpha=0).fit([[1, 2], [2, 4], [3, 6], [4, 8]], [0, 1, 0, 1])
    >>> caught[0].message.columns, caught[0].message.aliased
    ([0, 1], [1])
    """

    def __init__(self, message: str, columns: Sequence[int] = (), aliased: Sequence[int] = ()) -> None:
        super().__init__(message, columns)
        self.aliased = [int(column) for column in aliased]


class ConvergenceError(RuntimeError):
    """The solver could not converge to `tol`, although `max_iter` did not limit it.

    Examples
    --------
    >>> import berkson
    >>> X, y = [[1], [2], [3], [4]], [0, 1, 0, 1]
    >>> try:
    ...     model = berkson.LogisticRegression(alpha=0).fit(X, y)
    ... except berkson.ConvergenceError:  # a penalty improves the conditioning
    ...     model = berkson.LogisticRegression(alpha=1).fit(X, y)
    >>> model.alpha
    0
    """


class ConvergenceWarning(UserWarning):
    """A fit stopped before it reached the optimum, or gradient descent showed that there is none.

    Examples
    --------
    >>> import warnings, berkson
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     model = berkson.BatchGDClassifier(max_iter=1).fit([[1], [2], [3], [4]], [0, 1, 0, 1])
    >>> caught[0].category.__name__
    'ConvergenceWarning'
    """


class DivergenceWarning(ConvergenceWarning):
    """Gradient descent increased the objective, because its learning rate is too large.

    Examples
    --------
    >>> import warnings, berkson
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     model = berkson.BatchGDClassifier(learning_rate=100).fit([[1], [2], [3], [4]], [0, 1, 0, 1])
    >>> caught[0].category.__name__
    'DivergenceWarning'
    """


def emit_warning(warning: Warning) -> None:
    """Issue a warning, attributed to the line that called into berkson."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("berkson."):
        frame, level = frame.f_back, level + 1
    warnings.warn(warning, stacklevel=level)


def _format_keyword(name: str, value: object) -> str:
    return name if value is ... else f"{name}={value!r}"


option_formatter: ContextVar[Callable[[str, object], str]] = ContextVar("option_formatter", default=_format_keyword)


def format_option(name: str, value: object = ...) -> str:
    """Spell an option for a message: as a Python keyword, unless the command line has set `option_formatter`."""
    return option_formatter.get()(name, value)


def format_missing_extra(purpose: str, extra: str, package: str) -> str:
    return f"{purpose} requires the `{extra}` extra: pip install {package}"
