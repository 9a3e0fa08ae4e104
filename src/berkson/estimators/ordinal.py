"""`OrdinalLogisticRegression`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from berkson.data.dataset import Dataset
from berkson.data.matrices import Floats
from berkson.estimators.base import LinearClassifier
from berkson.estimators.keywords import translate_options
from berkson.estimators.protocol import check_unknown_options
from berkson.estimators.training_data import make_dataset
from berkson.estimators.validation import validate_number, validate_penalty
from berkson.kernels import extension
from berkson.solvers.options import SolverOptions
from berkson.solvers.penalty import Penalty


class OrdinalLogisticRegression(LinearClassifier):
    """Proportional-odds regression of ordered classes: ``P(y <= classes_[k]) = sigmoid(cutpoints_[k] - x . coef)``.

    A positive coefficient favors the higher classes. With two classes this is `LogisticRegression`.

    Parameters
    ----------
    alpha, l1_ratio, penalty_factor, standardize, class_weight, tol, max_iter, warm_start, n_threads
        As in `LogisticRegression`. The cutpoints are never penalized.
    lower_bounds, upper_bounds : float or array-like of shape (n_features,), optional
        As in `LogisticRegression`.
    order : sequence of labels, optional
        The classes, from lowest to highest. By default, the order that a pandas or polars `y` declares, or else the
        numeric order. Three or more text labels have no default order.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels that have weight, from lowest to highest.
    coef_ : ndarray of shape (1, n_features)
    cutpoints_ : ndarray of shape (n_classes - 1,)
        Ascending.
    intercept_ : ndarray of shape (n_classes - 1,)
        The negated cutpoints: the log odds of exceeding each class where x is 0.
    aliased_, n_iter_, n_features_in_, feature_names_in_, has_offset_
        As in `LogisticRegression`. An offset has one value for each row.

    Examples
    --------
    >>> from berkson import OrdinalLogisticRegression
    >>> X, y = [[1], [2], [3], [4], [5], [6]], ["low", "mid", "low", "high", "mid", "high"]
    >>> model = OrdinalLogisticRegression(alpha=0, order=["low", "mid", "high"]).fit(X, y)
    >>> model.predict([[1], [3.5], [6]]).tolist()
    ['low', 'mid', 'high']
    """

    def __init__(
        self,
        *,
        alpha: float = 1.0,
        l1_ratio: float = 0.0,
        penalty_factor: Any = None,
        lower_bounds: Any = None,
        upper_bounds: Any = None,
        standardize: bool = False,
        order: Any = None,
        class_weight: Any = None,
        tol: float | None = None,
        max_iter: int | None = None,
        warm_start: bool = False,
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
        self.order = order
        self.class_weight = class_weight
        self.tol = tol
        self.max_iter = max_iter
        self.warm_start = warm_start
        self.n_threads = n_threads

    @property
    def cutpoints_(self) -> Floats:
        return -self._get_parameters()[1]

    def _make_loss(self, n_classes: int) -> "extension.Loss":
        return extension.make_ordinal_loss(n_classes)

    _make_prediction_loss = _make_loss

    def _make_penalty(self, n_columns: int) -> Penalty:
        alpha = validate_number("alpha", self.alpha)
        return validate_penalty(n_columns, alpha, self.l1_ratio, self.penalty_factor, self.standardize)

    def _make_options(self) -> SolverOptions:
        return translate_options(True, self.tol, self.max_iter, "auto", bool(self.l1_ratio))

    def _make_dataset(
        self, X: Any, y: Any, sample_weight: Any, offset: Any, classes: Any, n_threads: int | None
    ) -> tuple[Dataset, NDArray[Any]]:
        def open_dataset(labels: Any) -> tuple[Dataset, NDArray[Any]]:
            return make_dataset(X, y, sample_weight, offset, labels, self.class_weight, n_threads, self._make_loss)

        order = _get_declared_order(y) if self.order is None else _validate_order(self.order)
        dataset, classes = open_dataset(order)
        if order is None:
            if len(classes) > 2 and isinstance(classes[0], str | bytes):
                raise ValueError(
                    f"The labels {classes.tolist()[:10]} are text, which has no order: list them from lowest to "
                    "highest in order=, or pass y as an ordered categorical"
                )
            return dataset, classes
        with dataset:
            dataset.compute_column_statistics()
        is_present = dataset.class_totals > 0  # a class without weight would have equal cutpoints on both sides
        return (dataset, classes) if is_present.all() else open_dataset(classes[is_present])

    def decision_function(self, X: Any, offset: Any = None) -> Floats:
        """Compute scores whose largest is the predicted class's. The parameters are those of `predict_proba`.

        Returns
        -------
        ndarray of shape (n_samples, n_classes), or (n_samples,) for two classes
            The log probabilities; for two classes, the log odds. The latent score is ``X @ coef_[0]``.
        """
        if len(self.cutpoints_) == 1:
            return super().decision_function(X, offset)
        return self.predict_log_proba(X, offset)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True  # the checks' classes are not ordered
        return tags


def _validate_order(order: Any) -> NDArray[Any]:
    labels = np.asarray(order)
    if labels.ndim != 1 or len(labels) < 2 or len(set(labels.tolist())) < len(labels):
        raise ValueError(f"order must list two or more distinct labels, not {order!r}")
    return labels


def _get_declared_order(y: Any) -> NDArray[Any] | None:
    """Return the categories of an ordered pandas categorical or of a polars Enum."""
    dtype = getattr(y, "dtype", None)
    if getattr(dtype, "ordered", False) or type(dtype).__name__ == "Enum":
        return np.asarray(dtype.categories)  # type: ignore[union-attr]
    return None
