"""`ConditionalLogisticRegression`."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from berkson.data.dataset import Dataset
from berkson.data.matrices import Floats
from berkson.data.prediction import RAW_PREDICTIONS
from berkson.data.strata import compute_choice_log_probabilities
from berkson.estimators.base import LinearClassifier
from berkson.estimators.fit_warnings import emit_fit_warnings
from berkson.estimators.keywords import translate_options
from berkson.estimators.labels import validate_labels
from berkson.estimators.protocol import check_unknown_options
from berkson.estimators.strata import check_in_memory, encode_strata, make_stratified_partition
from berkson.estimators.validation import validate_number, validate_penalty, validate_sample_weight
from berkson.kernels import extension
from berkson.solvers.fitting import fit_dataset
from berkson.solvers.options import SolverOptions
from berkson.solvers.penalty import Penalty


class ConditionalLogisticRegression(LinearClassifier):
    """Logistic regression conditional on the number of events in each stratum: matched sets, panels and choices.

    The likelihood is exact for any number of events. Whatever is constant within a stratum cancels, so there is no
    intercept, and a column that is constant within every stratum gets a coefficient of 0.

    Parameters
    ----------
    alpha, l1_ratio, penalty_factor, lower_bounds, upper_bounds, standardize, tol, max_iter, n_threads
        As in `LogisticRegression`.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
        The second is the event.
    coef_ : ndarray of shape (1, n_features)
    intercept_ : ndarray of shape (1,)
        Always 0.
    n_strata_ : int
        The number of strata that have both classes. The others carry no information, and are ignored.
    aliased_, n_iter_, n_features_in_, feature_names_in_, has_offset_
        As in `LogisticRegression`.

    Examples
    --------
    >>> from berkson import ConditionalLogisticRegression
    >>> exposed, case = [[1], [0], [1], [0], [1], [0], [0], [1]], [1, 0, 1, 0, 1, 0, 1, 0]
    >>> model = ConditionalLogisticRegression(alpha=0).fit(exposed, case, [1, 1, 2, 2, 3, 3, 4, 4])
    >>> model.predict_proba([[1], [0]], ["a", "a"])[:, 1].round(2)
    array([0.75, 0.25])
    """

    _accepts_multiclass = False

    def __init__(
        self,
        *,
        alpha: float = 1.0,
        l1_ratio: float = 0.0,
        penalty_factor: Any = None,
        lower_bounds: Any = None,
        upper_bounds: Any = None,
        standardize: bool = False,
        tol: float | None = None,
        max_iter: int | None = None,
        n_threads: int | None = None,
        **unknown_options: Any,
    ) -> None:
        check_unknown_options(unknown_options)
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.penalty_factor = penalty_factor
        self.lower_bounds = lower_bounds
        self.upper_bounds = upper_bounds
        self.standardize = standardize
        self.tol = tol
        self.max_iter = max_iter
        self.n_threads = n_threads

    def _make_loss(self, n_classes: int) -> "extension.Loss":
        return extension.ConditionalLoss()

    def _make_penalty(self, n_columns: int) -> Penalty:
        alpha = validate_number("alpha", self.alpha)
        return validate_penalty(n_columns, alpha, self.l1_ratio, self.penalty_factor, self.standardize)

    def _make_options(self) -> SolverOptions:
        return translate_options(False, self.tol, self.max_iter, "auto", bool(self.l1_ratio))

    def fit(  # type: ignore[override]
        self, X: Any, y: Any, strata: Any, sample_weight: Any = None, offset: Any = None
    ) -> Self:
        """Fit the coefficients.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
            Two classes.
        strata : array-like of shape (n_samples,)
            Each row's stratum, as labels of any type, in any order.
        sample_weight : array-like of shape (n_samples,), optional
            Equal within a stratum, and counts as that many repeats of it. A row of weight 0 is excluded.
        offset : array-like of shape (n_samples,), optional
            Added to the linear predictor.

        Returns
        -------
        self
        """
        partition, classes, _, counts = make_stratified_partition(X, y, strata, sample_weight, offset)
        with Dataset.from_partition(partition, self._make_loss(2), self._get_thread_limit()) as dataset:
            penalty = self._adapt_penalty(self._make_penalty(dataset.n_columns), 2, dataset.n_columns)
            result = fit_dataset(dataset, penalty, self._make_options())
        self._record_inputs(X, dataset.n_columns, classes, offset)
        self._store_result(result, dataset)
        self.n_strata_ = counts.informative
        emit_fit_warnings(result, self.max_iter)
        return self

    def predict_log_proba(self, X: Any, strata: Any, offset: Any = None) -> Floats:  # type: ignore[override]
        """Compute the logarithm of `predict_proba`.

        Returns
        -------
        ndarray of shape (n_samples, 2)
        """
        check_in_memory(X)
        raw_predictions = self._predict_output(X, offset, RAW_PREDICTIONS)[:, 0]
        return compute_choice_log_probabilities(raw_predictions, encode_strata(strata, len(raw_predictions)))

    def predict_proba(self, X: Any, strata: Any, offset: Any = None) -> Floats:  # type: ignore[override]
        """Compute the probability that each row is not, and is, the event of its stratum, if the stratum has one.

        Parameters
        ----------
        X, strata, offset
            As in `fit`. The strata need not be those of the training rows.

        Returns
        -------
        ndarray of shape (n_samples, 2)
            The second column sums to 1 within each stratum.
        """
        return np.exp(self.predict_log_proba(X, strata, offset))

    def predict(self, X: Any, strata: Any, offset: Any = None) -> NDArray[Any]:  # type: ignore[override]
        """Predict the event where its probability is at least 1/2. The parameters are those of `predict_proba`.

        Returns
        -------
        ndarray of shape (n_samples,)
            Values of `classes_`.
        """
        is_event = self.predict_proba(X, strata, offset)[:, 1] >= 0.5
        return self.classes_.take(is_event)

    def score(  # type: ignore[override]
        self, X: Any, y: Any, strata: Any, sample_weight: Any = None, offset: Any = None
    ) -> float:
        """Compute the accuracy. The parameters are those of `fit`.

        Returns
        -------
        float
        """
        predicted = self.predict(X, strata, offset)
        weights = None if sample_weight is None else validate_sample_weight(sample_weight, len(predicted))
        return float(np.average(predicted == validate_labels(y, len(predicted)), weights=weights))
