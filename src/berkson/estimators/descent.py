"""`BatchGDClassifier` and `StochasticGDClassifier`. Pickles refer to this module by name."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from berkson.data.csr import Csr
from berkson.data.dataset import Dataset
from berkson.data.matrices import Floats
from berkson.data.partition import Partition
from berkson.data.store import check_not_dask
from berkson.errors import DivergenceWarning, emit_warning
from berkson.estimators.base import LinearClassifier
from berkson.estimators.protocol import check_unknown_options
from berkson.estimators.training_data import make_partition
from berkson.estimators.validation import validate_integer, validate_number
from berkson.kernels import extension
from berkson.solvers.gradient_descent import (
    SgdState,
    run_sgd_epoch,
    run_sparse_sgd_epoch,
)
from berkson.solvers.options import SolverOptions
from berkson.solvers.penalty import Penalty
from berkson.solvers.result import FitResult, FitStatus, GradientDescentHistory


class _GradientDescentClassifier(LinearClassifier):
    learning_rate: float | str
    max_iter: int
    tol: float | None
    standardize: bool
    alpha: float
    fit_intercept: bool

    cost_history_: Floats
    learning_rates_: Floats
    converged_: bool
    mean_: Floats
    scale_: Floats
    _rows_seen: int  # summed over the epochs; it determines the learning rate of the next `partial_fit`

    def _validate_learning_rate(self) -> float | None:
        if isinstance(self.learning_rate, str) and self.learning_rate == "auto":
            return None
        if isinstance(self.learning_rate, str) or not validate_number("learning_rate", self.learning_rate):
            raise ValueError(f"learning_rate must be 'auto' or a number above 0, not {self.learning_rate!r}")
        return float(self.learning_rate)

    def _make_penalty(self, n_columns: int) -> Penalty:
        return Penalty(validate_number("alpha", self.alpha), standardize=bool(self.standardize))

    def _make_options(self) -> SolverOptions:
        tol = None if self.tol is None else validate_number("tol", self.tol)
        max_iter = validate_integer("max_iter", self.max_iter)
        return SolverOptions(bool(self.fit_intercept), tol, max_iter, "batch", self._validate_learning_rate())

    def _store_result(self, result: FitResult, dataset: Dataset) -> None:
        assert result.history is not None
        self.coef_, self.intercept_, self.n_iter_ = result.coef, result.intercept, np.array([result.n_iter])
        self.cost_history_, self.learning_rates_, self.mean_, self.scale_ = result.history
        self.converged_, self._rows_seen = result.status is FitStatus.CONVERGED, dataset.n_rows * result.n_iter

    def _restore_result(self) -> FitResult:
        history = GradientDescentHistory(self.cost_history_, self.learning_rates_, self.mean_, self.scale_)
        return super()._restore_result()._replace(history=history)


class BatchGDClassifier(_GradientDescentClassifier):
    """Logistic regression by batch gradient descent from zero.

    Each step is ``theta -= learning_rate * gradient of (objective / total weight)``.

    Parameters
    ----------
    learning_rate : float or "auto", default="auto"
        A constant, or "auto" for a backtracking line search that starts from 1, and then from twice the previous rate.
    max_iter : int, default=10_000
        The maximum number of steps.
    tol : float or None, default=1e-7
        Stop when no column's mean gradient, in standard units, is larger. None takes all `max_iter` steps.
    standardize : bool, default=True
        Optimize, and penalize, on scaled columns. `coef_` stays in the units of X.
    alpha : float, default=0.0
        The strength of an L2 penalty, as in `LogisticRegression`.
    fit_intercept : bool, default=True
        Whether to fit an intercept, which is never penalized.
    class_weight : "balanced" or dict, optional
        A weight for each class, which multiplies `sample_weight`.
    n_threads : int, optional
        The maximum number of threads; by default, every CPU that the process may use.

    Attributes
    ----------
    cost_history_ : ndarray of shape (n_steps + 1,)
        The cost at the start and after each step.
    learning_rates_ : ndarray of shape (n_steps,)
        The rate of each step; 0 for one that was reverted.
    converged_ : bool
        Whether `tol` was met.
    mean_, scale_ : ndarray of shape (n_features,)
        Gradient descent ran on ``(X - mean_) / scale_``. Without `standardize` they are 0 and 1.
    classes_, coef_, intercept_, n_iter_, n_features_in_, feature_names_in_, has_offset_
        As in `LogisticRegression`.

    Examples
    --------
    >>> from berkson import BatchGDClassifier
    >>> X, y = [[1], [2], [3], [4], [5], [6]], [0, 0, 1, 0, 1, 1]
    >>> model = BatchGDClassifier().fit(X, y)
    >>> model.coef_.round(3), model.converged_
    (array([[1.214]]), True)
    """

    def __init__(
        self,
        *,
        learning_rate: float | str = "auto",
        max_iter: int = 10_000,
        tol: float | None = 1e-7,
        standardize: bool = True,
        alpha: float = 0.0,
        fit_intercept: bool = True,
        class_weight: Any = None,
        n_threads: int | None = None,
        **unknown_options: Any,
    ) -> None:
        check_unknown_options(unknown_options)
        self.learning_rate = learning_rate
        self.max_iter = max_iter
        self.tol = tol
        self.standardize = standardize
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.n_threads = n_threads

    def _make_dataset(self, X: Any, *args: Any) -> tuple[Dataset, NDArray[Any]]:
        if type(X) is np.ndarray and X.ndim == 2 and X.shape[1] < 24 and X.size < 400_000:
            X = np.asfortranarray(X)  # short rows that fit in the cache are read a third faster in column-major order
        return super()._make_dataset(X, *args)


class StochasticGDClassifier(_GradientDescentClassifier):
    """Logistic regression by stochastic gradient descent from zero, one row at a time.

    Each step is ``theta -= learning_rate * weight / mean weight * (error * x + alpha / total weight * coef)``, where
    the error is the derivative of the row's loss by its linear predictor: ``p - y`` for log loss. On a sparse matrix a
    step costs only the row's stored values. Text columns already share a scale, and train faster unstandardized.

    Parameters
    ----------
    learning_rate : float or "auto", default="auto"
        A constant, or "auto" to revert each epoch that does not decrease the objective, and halve the rate.
    max_iter : int, default=1000
        The maximum number of epochs.
    tol : float or None, default=1e-3
        Stop when no column's mean gradient, in standard units, is larger. None runs all `max_iter` epochs.
    standardize : bool, default=True
        Optimize, and penalize, on scaled columns. `coef_` stays in the units of X.
    alpha : float, default=0.0
        The strength of an L2 penalty, as in `LogisticRegression`.
    loss : {"log", "brier"}, default="log"
        "brier" minimizes ``(y - p)**2 / 2``, and needs two classes.
    shuffle : bool, default=True
        Whether each epoch takes the rows in a new order.
    random_state : int or None, default=0
        The seed of those orders; None draws one at random.
    fit_intercept : bool, default=True
        Whether to fit an intercept, which is never penalized.
    class_weight : "balanced" or dict, optional
        A weight for each class, which multiplies `sample_weight`.
    n_threads : int, optional
        The maximum number of threads; by default, every CPU that the process may use.

    Attributes
    ----------
    cost_history_, learning_rates_, converged_, mean_, scale_
        As in `BatchGDClassifier`, with an epoch for each step.
    classes_, coef_, intercept_, n_iter_, n_features_in_, feature_names_in_, has_offset_
        As in `LogisticRegression`.

    Examples
    --------
    >>> from berkson import StochasticGDClassifier
    >>> X, y = [[1], [2], [3], [4], [5], [6]], [0, 0, 1, 0, 1, 1]
    >>> model = StochasticGDClassifier(max_iter=20, tol=None).fit(X, y)
    >>> model.partial_fit(X, y).n_iter_
    array([21])
    >>> model.predict([[1], [6]])
    array([0, 1])
    """

    _scaling: "extension.SparseScaling | None" = None  # caches `mean_` and `scale_`, so that no batch scans them

    def __init__(
        self,
        *,
        learning_rate: float | str = "auto",
        max_iter: int = 1000,
        tol: float | None = 1e-3,
        standardize: bool = True,
        alpha: float = 0.0,
        loss: str = "log",
        shuffle: bool = True,
        random_state: int | None = 0,
        fit_intercept: bool = True,
        class_weight: Any = None,
        n_threads: int | None = None,
        **unknown_options: Any,
    ) -> None:
        check_unknown_options(unknown_options)
        self.learning_rate = learning_rate
        self.max_iter = max_iter
        self.tol = tol
        self.standardize = standardize
        self.alpha = alpha
        self.loss = loss
        self.shuffle = shuffle
        self.random_state = random_state
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.n_threads = n_threads

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_scaling"}

    def _make_loss(self, n_classes: int) -> "extension.Loss":
        if self.loss not in ("log", "brier"):
            raise ValueError(f"loss must be 'log' or 'brier', not {self.loss!r}")
        if self.loss == "brier" and n_classes > 2:
            raise ValueError(f"loss='brier' is for two classes, and y has {n_classes}. Use loss='log'.")
        return extension.BrierLoss() if self.loss == "brier" else extension.make_loss(n_classes)

    def _make_options(self) -> SolverOptions:
        seed = None if self.random_state is None else validate_integer("random_state", self.random_state, 0) % 2**64
        return super()._make_options()._replace(method="sgd", shuffle=bool(self.shuffle), seed=seed)

    def _make_dataset(self, X: Any, *args: Any) -> tuple[Dataset, NDArray[Any]]:
        check_not_dask(X, "Stochastic gradient descent")
        return super()._make_dataset(X, *args)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None, offset: Any = None) -> Self:
        """Run one epoch on a batch, continuing from the current coefficients with the scaling of the first batch.

        The penalty counts once for each batch. A sparse batch updates `coef_` in place.

        Parameters
        ----------
        X, y, sample_weight, offset
            As in `fit`.
        classes : array-like of shape (n_classes,), optional
            All the labels. The first call needs them, unless its `y` contains every class.

        Returns
        -------
        self
        """
        if isinstance(self.class_weight, str):
            raise ValueError("One batch cannot determine balanced class weights: give class_weight as a dict")
        is_fitted, classes = hasattr(self, "coef_"), None if classes is None else np.unique(classes)
        if is_fitted and classes is not None and not np.array_equal(classes, self.classes_):
            raise ValueError(f"classes={classes.tolist()} is not the same as before: {self.classes_.tolist()}")
        check_not_dask(X, "Stochastic gradient descent")
        known_classes = self.classes_ if is_fitted else classes
        batch, classes = make_partition(X, y, sample_weight, offset, known_classes, self.class_weight)
        n_columns, loss = batch.X.shape[1], self._make_loss(len(classes))
        penalty, options, state = self._make_penalty(n_columns), self._make_options(), None
        if is_fitted:
            self._check_columns(X, n_columns)
            if self.has_offset_ != (offset is not None):
                raise ValueError("Give an offset with every batch, or with none")
            coef, intercept = _make_writable(self.coef_), _make_writable(self.intercept_)
            state = SgdState(coef, intercept, self.mean_, self.scale_, len(self.learning_rates_), self._rows_seen)
            if isinstance(batch.X, Csr) and self._update_in_place(batch, loss, penalty, options, state):
                return self
        dataset = Dataset.from_partition(batch, loss, 1)
        result, state = run_sgd_epoch(dataset, penalty, options, state)
        assert result.history is not None
        if is_fitted:
            self._append_epoch(state, result.history.costs[1:], result.history.learning_rates)
        else:
            self._record_inputs(X, n_columns, classes, offset)
            self._store_result(result, dataset)
            self._rows_seen = state.rows_seen
        if result.status is FitStatus.DIVERGED:
            emit_warning(DivergenceWarning(f"The steps overflowed: learning_rate={self.learning_rate!r} is too large."))
        return self

    def _update_in_place(
        self, batch: Partition, loss: "extension.Loss", penalty: Penalty, options: SolverOptions, state: SgdState
    ) -> bool:
        """Run an epoch whose time does not depend on the column count, or return False if that is not possible."""
        scaling = None
        if penalty.standardize:
            scaling = self._scaling
            if scaling is None or scaling.center is not self.mean_ or scaling.scale is not self.scale_:
                self._scaling = scaling = extension.SparseScaling(self.mean_, self.scale_)
            if not scaling.is_deferrable:
                return False
        if (epoch := run_sparse_sgd_epoch(batch, loss, penalty, options, state, scaling)) is None:
            return False
        self._append_epoch(state._replace(rows_seen=state.rows_seen + len(batch.labels)), epoch[:1], epoch[1:])
        return True

    def _append_epoch(self, state: SgdState, costs: Any, learning_rates: Any) -> None:
        self.coef_, self.intercept_, self._rows_seen = state.coef, state.intercept, state.rows_seen
        self.cost_history_ = _extend_history(self.cost_history_, costs)
        self.learning_rates_ = _extend_history(self.learning_rates_, learning_rates)
        self.n_iter_, self.converged_ = np.array([len(self.learning_rates_)]), False


def _make_writable(values: Any) -> Floats:
    """Like `np.require`, which takes a tenth of a one-row batch."""
    array = np.asarray(values, float)
    return array if array.flags.carray else array.copy()


def _extend_history(history: Floats, values: Any) -> Floats:
    """Append into spare capacity, since copying the history for each of millions of batches takes quadratic time."""
    buffer, length = history.base, len(history) + len(values)
    if not (type(buffer) is _HistoryBuffer and len(buffer) >= length):
        buffer = _HistoryBuffer(2 * length)
        buffer[: len(history)] = history
    extended: Floats = np.ndarray(length, buffer=buffer)
    extended[len(history) :] = values
    return extended


class _HistoryBuffer(np.ndarray[Any, Any]):
    """Marks memory that `_extend_history` allocated, and so may write to."""
