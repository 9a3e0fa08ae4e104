"""The base class of the estimators: fitting through `fit_dataset`, and prediction."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from berkson.data.dataset import Dataset
from berkson.data.matrices import Floats, Matrix, as_matrix
from berkson.data.prediction import (
    LOG_PROBABILITIES,
    PREDICTED_CLASS,
    PROBABILITIES,
    RAW_PREDICTIONS,
    multiply_with_scipy,
    predict_rows,
)
from berkson.data.store import is_dask
from berkson.estimators.deployment import ExportableEstimator
from berkson.estimators.fit_warnings import emit_fit_warnings
from berkson.estimators.labels import validate_labels
from berkson.estimators.protocol import make_not_fitted_error
from berkson.estimators.training_data import make_dataset
from berkson.estimators.validation import (
    add_bounds,
    convert_to_matrix,
    get_feature_names,
    validate_offset,
    validate_sample_weight,
)
from berkson.kernels import extension
from berkson.solvers.options import SolverOptions
from berkson.solvers.penalty import Penalty
from berkson.solvers.result import FitResult

_MISSING_OFFSET_MESSAGE = (
    "This model was fitted with an offset, so it needs one here too: pass offset=, or in a search use OffsetScorer"
)


@cache
def _load_solver() -> Callable[..., FitResult]:
    """Import the solvers at the first fit, so that a program that only predicts starts faster."""
    from berkson.solvers.fitting import fit_dataset

    return fit_dataset


class LinearClassifier(ExportableEstimator):
    """A subclass translates its parameters to a loss, a penalty and solver options.

    The fitted state is only arrays and numbers, so that a pickle does not depend on the solvers' classes.
    """

    class_weight: Any = None
    n_threads: int | None = None
    warm_start: bool = False
    max_iter: Any = None
    lower_bounds: Any = None
    upper_bounds: Any = None

    classes_: NDArray[Any]
    coef_: Floats
    intercept_: Floats
    n_iter_: NDArray[np.int_]
    aliased_: NDArray[np.bool_]
    n_features_in_: int
    feature_names_in_: NDArray[np.object_]
    has_offset_: bool = False
    _is_present: NDArray[np.bool_] | None = None  # which classes had weight, unless all did
    _has_soft_labels = False  # whether the last fit was by `fit_proba`
    _default_offset: Any = None  # set only on the copy that a scorer uses

    def _make_prediction_loss(self, n_classes: int) -> "extension.Loss":
        """Only its inverse link matters, so the log loss also serves a fit by the Brier loss."""
        return extension.make_loss(n_classes)

    def _make_loss(self, n_classes: int) -> "extension.Loss":
        return extension.make_loss(n_classes)

    def _make_penalty(self, n_columns: int) -> Penalty:
        return Penalty()

    def _adapt_penalty(self, penalty: Penalty, n_classes: int, n_columns: int) -> Penalty:
        """Apply the bounds, and the parameters whose meaning depends on the number of classes."""
        if self.lower_bounds is None and self.upper_bounds is None:
            return penalty
        return add_bounds(penalty, n_columns, self.lower_bounds, self.upper_bounds)

    def _get_thread_limit(self) -> int | None:
        return self.n_threads

    def _make_options(self) -> SolverOptions:
        raise NotImplementedError

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        """Fit the coefficients. If that raises an error, the estimator is unchanged.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask collection of shape (n_samples, n_features)
            Finite numbers, in any layout; a data frame will do. X is never modified, and a sparse one stays sparse.
            Stochastic gradient descent needs it in memory.
        y : array-like of shape (n_samples,)
            Class labels of any sortable type.
        sample_weight : array-like of shape (n_samples,), optional
            A weight counts as that many repeats of its row. A class with no weight gets a probability of almost 0.
        offset : array-like of shape (n_samples,), or (n_samples, n_classes) for three or more classes, optional
            Added to the linear predictor.

        Returns
        -------
        self
        """
        dataset, classes = self._make_dataset(X, y, sample_weight, offset, None, self._get_thread_limit())
        return self._fit_dataset(X, dataset, classes, offset)

    def _fit_dataset(self, X: Any, dataset: Dataset, classes: NDArray[Any], offset: Any) -> Self:
        n_columns, is_present = dataset.n_columns, None
        try:
            penalty = self._adapt_penalty(self._make_penalty(n_columns), len(classes), n_columns)
            options = self._make_options()
            if dataset.has_weights or dataset.loss.has_soft_labels:
                dataset.compute_column_statistics(options.fit_intercept)
                if not dataset.class_totals.all():
                    is_present = dataset.class_totals > 0
                    if is_present.sum() == 1:
                        return self._fit_single_class(X, n_columns, classes, offset, is_present, penalty)
                    dataset = dataset.with_hard_labels().select_classes(
                        is_present, self._make_loss(int(is_present.sum()))
                    )
            start = self._get_warm_start(dataset, len(classes)) if self.warm_start else None
            result = _load_solver()(dataset, penalty, options, start)
        finally:
            dataset.close()
        self._record_inputs(X, n_columns, classes, offset)
        self._store_result(result, dataset)
        if is_present is not None:
            self._insert_absent_classes(is_present)
        emit_fit_warnings(result, self.max_iter)
        return self

    def _get_warm_start(self, dataset: Dataset, n_classes: int) -> tuple[Floats, Floats] | None:
        """Return the previous fit's parameters, if they have the layout that `dataset` needs."""
        if not hasattr(self, "coef_"):
            return None
        coef, intercept = self._get_parameters()
        has_same_shape = coef.shape == (dataset.raw_output_count, dataset.n_columns) and n_classes == len(self.classes_)
        return (coef, intercept) if has_same_shape and self._is_present is None else None

    def _fit_single_class(
        self,
        X: Any,
        n_columns: int,
        classes: NDArray[Any],
        offset: Any,
        is_present: NDArray[np.bool_],
        penalty: Penalty,
    ) -> Self:
        """Predict the only class that has weight, as a bootstrap sample without a rare event requires.

        Ensembles set `random_state` on their members. In any other fit, such weights are more likely a mistake.
        """
        if penalty.is_zero or getattr(self, "random_state", None) is None:
            raise ValueError(
                f"y has only one class among the rows whose weight is not zero, {classes[is_present].tolist()[0]!r}: "
                "a fit needs at least two classes"
            )
        self._record_inputs(X, n_columns, classes, offset)
        self.coef_, self.intercept_, self.n_iter_ = np.zeros((1, n_columns)), np.zeros(1), np.zeros(1, int)
        self.aliased_ = np.zeros(n_columns, bool)
        self._insert_absent_classes(is_present)
        return self

    def _insert_absent_classes(self, is_present: NDArray[np.bool_]) -> None:
        from berkson.solvers.absent_classes import insert_absent_classes

        self.coef_, self.intercept_ = insert_absent_classes(self.coef_, self.intercept_, is_present)
        self._is_present = is_present

    def _make_dataset(
        self, X: Any, y: Any, sample_weight: Any, offset: Any, classes: Any, n_threads: int | None
    ) -> tuple[Dataset, NDArray[Any]]:
        return make_dataset(X, y, sample_weight, offset, classes, self.class_weight, n_threads, self._make_loss, True)

    def _record_inputs(self, X: Any, n_columns: int, classes: NDArray[Any], offset: Any) -> None:
        if hasattr(self, "feature_names_in_"):  # not `vars(self).pop`, which slows every later attribute access
            del self.feature_names_in_
        self.classes_, self.n_features_in_, self.has_offset_ = classes, n_columns, offset is not None
        self._is_present, self._has_soft_labels = None, False
        if type(X) is not np.ndarray and (names := get_feature_names(X)) is not None:
            self.feature_names_in_ = names

    def _store_result(self, result: FitResult, dataset: Dataset) -> None:
        n_iter = result.n_iter if self.max_iter is None else min(result.n_iter, self.max_iter)
        self.coef_, self.intercept_, self.n_iter_ = result.coef, result.intercept, np.array([n_iter])
        self.aliased_ = np.zeros(dataset.n_columns, bool)
        if result.aliased:
            self.aliased_[list(result.aliased)] = True

    def _restore_result(self) -> FitResult:
        """Return the fit that the public attributes describe, for `summarize` and `cross_check`."""
        aliased = np.asarray(getattr(self, "aliased_", ())).nonzero()[0].tolist()
        coef, intercept = self._get_parameters()
        n_classes, n_columns = len(self.classes_), coef.shape[1]
        return FitResult(
            coef=coef,
            intercept=intercept,
            loss=self._make_loss(n_classes),
            penalty=self._adapt_penalty(self._make_penalty(n_columns), n_classes, n_columns),
            options=self._make_options(),
            n_iter=int(max(np.asarray(getattr(self, "n_iter_", 0)).flat)),
            aliased=aliased,
        )

    def _get_parameters(self) -> tuple[Floats, Floats]:
        """Return `coef_` and `intercept_` as arrays of the fitted shapes, in whatever form they were assigned."""
        if not hasattr(self, "coef_"):
            raise make_not_fitted_error(self)
        coef = np.atleast_2d(np.asarray(self.coef_.toarray() if hasattr(self.coef_, "toarray") else self.coef_, float))
        intercept = np.ravel(self.intercept_).astype(float)
        return coef, intercept.repeat(len(coef)) if len(intercept) == 1 else intercept

    def sparsify(self) -> Self:
        """Convert `coef_` to a SciPy sparse matrix, which makes the pickle of a lasso model smaller.

        Returns
        -------
        self
        """
        from scipy.sparse import csr_matrix

        self.coef_ = csr_matrix(self._get_parameters()[0])
        return self

    def densify(self) -> Self:
        """Convert `coef_` back to an array.

        Returns
        -------
        self
        """
        self.coef_ = self._get_parameters()[0]
        return self

    def to_sklearn(self) -> Any:
        """Return a fitted scikit-learn estimator with the same predictions, for tools such as skl2onnx and skops.

        It has this estimator's `alpha`, `l1_ratio`, `fit_intercept` and `class_weight`. scikit-learn has no equivalent
        of the other options, so refitting it can give another model. A model with an offset raises ValueError.

        Returns
        -------
        sklearn.linear_model.LogisticRegression

        Examples
        --------
        >>> from berkson import LogisticRegression
        >>> LogisticRegression().fit([[1], [2], [3], [4]], [0, 0, 1, 1]).to_sklearn().predict([[0], [5]])
        array([0, 1])
        """
        from berkson.estimators.conversion import make_sklearn_estimator

        self._get_parameters()  # raises if the estimator is not fitted
        result = self._restore_result()
        if result.loss.block_type:
            raise ValueError(f"scikit-learn has no model that is equivalent to {type(self).__name__}")
        return make_sklearn_estimator(self, result)

    def _check_columns(self, X: Any, n_columns: int) -> None:
        if type(X) is not np.ndarray and hasattr(self, "feature_names_in_"):
            names = get_feature_names(X)
            if names is not None and names.tolist() != self.feature_names_in_.tolist():
                raise ValueError(_describe_name_mismatch(self.feature_names_in_.tolist(), names.tolist()))
        if n_columns != (expected_count := np.shape(self.coef_)[-1]):
            name = type(self).__name__
            raise ValueError(f"X has {n_columns} features, but {name} is expecting {expected_count} features as input")

    def _predict_output(self, X: Any, offset: Any, output: int) -> Floats:
        try:
            coef, intercept = self.coef_, self.intercept_
            is_normalized = type(coef) is np.ndarray and coef.ndim == 2 and intercept.shape == (len(coef),)
        except AttributeError:
            is_normalized = False
        if not is_normalized:
            coef, intercept = self._get_parameters()
        if offset is None and self.has_offset_ and (offset := self._default_offset) is None:
            raise ValueError(_MISSING_OFFSET_MESSAGE)
        loss = self._make_prediction_loss(len(self.classes_))
        matrix: Matrix
        if type(X) is np.ndarray and X.ndim == 2 and X.shape[1] == coef.shape[1]:  # first, for the latency of one row
            matrix = as_matrix(X)
        elif is_dask(X):
            from berkson.estimators.distributed import align_chunks, predict_lazily

            array, others = align_chunks(X, offset=offset)
            self._check_columns(X, array.shape[1])
            lazy_output: Floats = predict_lazily(array, loss, coef, intercept, others.get("offset"), output)
            return lazy_output
        elif type(X).__name__[:4] in ("csc_", "coo_") and (products := multiply_with_scipy(X, coef)) is not None:
            matrix, coef = products, np.eye(len(coef))
        else:
            matrix = convert_to_matrix(X)
            self._check_columns(X, matrix.shape[1])
        if offset is not None:
            offset = validate_offset(offset, matrix.shape[0], len(coef))
        n_threads = 1 if matrix.shape[0] == 1 else self._get_thread_limit()
        return predict_rows(matrix, loss, coef, intercept, offset, output, n_threads)

    def decision_function(self, X: Any, offset: Any = None) -> Floats:
        """Compute the linear predictor. The parameters are those of `predict_proba`.

        Returns
        -------
        ndarray of shape (n_samples,), or (n_samples, n_classes) for three or more classes
            For two classes, the log odds of `classes_[1]`.
        """
        raw_predictions = self._predict_output(X, offset, RAW_PREDICTIONS)
        return raw_predictions[:, 0] if raw_predictions.shape[1] == 1 else raw_predictions

    def predict_proba(self, X: Any, offset: Any = None) -> Floats:
        """Compute the probability of each class.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask collection of shape (n_samples, n_features)
            A Dask collection gives a lazy result.
        offset : array-like, optional
            Shaped as in `fit`, and required if `fit` had one.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The columns are ordered as `classes_`.
        """
        return self._predict_output(X, offset, PROBABILITIES)

    def predict_log_proba(self, X: Any, offset: Any = None) -> Floats:
        """Compute the logarithm of `predict_proba`, accurately even where a probability rounds to 0 or 1.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
        """
        return self._predict_output(X, offset, LOG_PROBABILITIES)

    def predict(self, X: Any, offset: Any = None) -> NDArray[Any]:
        """Predict the most probable class. The parameters are those of `predict_proba`.

        Returns
        -------
        ndarray of shape (n_samples,)
            Values of `classes_`. For two classes, a tie gives `classes_[1]`.
        """
        indices = self._predict_output(X, offset, PREDICTED_CLASS)
        classes = np.asarray(self.classes_)
        if type(indices) is np.ndarray:
            return _decode_classes(classes, indices)
        from berkson.estimators.distributed import decode_classes_lazily

        decode = partial(_decode_classes, classes)
        lazy_labels: NDArray[Any] = decode_classes_lazily(indices, decode, classes.dtype)
        return lazy_labels

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """Compute the accuracy. The parameters are those of `fit`.

        Returns
        -------
        float
            The weighted fraction of rows whose predicted class equals `y`.
        """
        predicted = self.predict(X, offset)
        if type(predicted) is not np.ndarray:
            from berkson.estimators.distributed import compute_accuracy

            return compute_accuracy(self.predict, X, y, sample_weight, offset)
        is_correct = predicted == validate_labels(y, len(predicted))
        if sample_weight is None:
            return int(np.count_nonzero(is_correct)) / len(is_correct)
        return float(np.average(is_correct, weights=validate_sample_weight(sample_weight, len(is_correct))))


def restore_result(estimator: LinearClassifier, offset: Any, caller: str) -> FitResult:
    """Return the result of a fitted estimator, after checking that `caller` has the offset that it needs."""
    if not isinstance(estimator, LinearClassifier):
        raise TypeError(f"{caller} needs one of berkson's estimators, not {type(estimator).__name__}")
    if not hasattr(estimator, "coef_"):
        raise make_not_fitted_error(estimator)
    if offset is None and estimator.has_offset_:
        raise ValueError(_MISSING_OFFSET_MESSAGE)
    result = estimator._restore_result()
    if (is_present := estimator._is_present) is None:
        return result
    parameters = np.column_stack([result.coef, result.intercept])
    if is_present.sum() < 2:
        raise ValueError(
            f"{caller} needs two classes, and the fit had only one among the rows whose weight is not zero"
        )
    parameters = np.diff(parameters[is_present], axis=0) if is_present.sum() == 2 else parameters[is_present]
    loss = estimator._make_loss(int(is_present.sum()))
    return result._replace(coef=parameters[:, :-1].copy(), intercept=parameters[:, -1].copy(), loss=loss)


def get_fitted_classes(estimator: LinearClassifier) -> NDArray[Any]:
    """Return the classes of `restore_result`: those that had weight."""
    classes = np.asarray(estimator.classes_)
    return classes if estimator._is_present is None else classes[estimator._is_present]


def _decode_classes(classes: NDArray[Any], indices: Floats) -> NDArray[Any]:
    return classes.take(indices[:, 0].astype(np.intp))


def _describe_name_mismatch(expected: list[str], actual: list[str]) -> str:
    """The wording is scikit-learn's, whose estimator checks match it."""

    def format_section(heading: str, names: set[str]) -> str:
        lines = [f"- {name}\n" for name in sorted(names)[:5]] + ["- ...\n"] * (len(names) > 5)
        return f"{heading}:\n{''.join(lines)}" if names else ""

    unseen = format_section("Feature names unseen at fit time", {*actual} - {*expected})
    missing = format_section("Feature names seen at fit time, yet now missing", {*expected} - {*actual})
    order = "Feature names must be in the same order as they were in fit.\n"
    return f"The feature names should match those that were passed during fit.\n{unseen + missing or order}"
