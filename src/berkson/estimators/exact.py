"""`LogisticRegression`. Pickles refer to this module by name."""

from functools import lru_cache
from typing import Any, Self

import numpy as np

from berkson.data.dataset import Dataset
from berkson.estimators.keywords import KeywordClassifier, translate_alpha, translate_l1_ratio, translate_options
from berkson.estimators.protocol import check_unknown_options
from berkson.estimators.validation import validate_penalty
from berkson.kernels import extension
from berkson.solvers.options import SolverOptions
from berkson.solvers.penalty import Penalty


@lru_cache(maxsize=64)  # validating and constructing it is 2% of a tiny fit
def _make_uniform_penalty(alpha: float, l1_ratio: float) -> Penalty:
    return validate_penalty(0, alpha, l1_ratio, None, False)


class LogisticRegression(KeywordClassifier):
    """Binary or multinomial logistic regression, converged to `tol` by Newton's method.

    It minimizes::

        sum_i weight_i * log_loss_i + alpha * sum_j factor_j * ((1 - l1_ratio) / 2 * coef_j**2 + l1_ratio * |coef_j|)

    Parameters
    ----------
    alpha : float, default=1.0
        The strength of the penalty; 0 for none.
    C : float, optional
        An alternative to `alpha`, equivalent to ``alpha=1 / C``.
    l1_ratio : float, default=0.0
        0 for ridge, 1 for the lasso, and between them for the elastic net.
    penalty_factor : array-like of shape (n_features,), optional
        A multiplier of the penalty for each column; 0 leaves it unpenalized.
    lower_bounds, upper_bounds : float or array-like of shape (n_features,), optional
        Limits on `coef_`, in the units of X; None or an infinity is no limit. They need two classes.
    fit_intercept : bool, default=True
        Whether to fit an intercept, which is never penalized.
    standardize : bool, default=False
        Penalize the coefficients that columns of unit variance would have. Results stay in the units of X.
    class_weight : "balanced" or dict, optional
        A weight for each class, which multiplies `sample_weight`.
    tol : float, optional
        The objective is always within 1e-9 of its minimum, relatively. `tol` tightens that to ``tol**2``.
    max_iter : int, optional
        A limit on iterations, each of up to 50 solver steps. By default the fit converges or raises an error.
    warm_start : bool, default=False
        Start from the previous fit's coefficients, if they have the right shape.
    n_threads : int, optional
        The maximum number of threads; by default, every CPU that the process may use.
    penalty : {"auto", "l2", "l1", "elasticnet", None}, default="auto"
        As in scikit-learn: "l2" and "l1" override `l1_ratio`, and None overrides `alpha`.
    multi_class : {"auto", "multinomial", "ovr"}, default="auto"
        As in scikit-learn, except that "ovr" raises ValueError for three or more classes.
    n_jobs : int, optional
        An alternative to `n_threads`; -1 is every CPU.
    solver, dual, intercept_scaling, random_state, verbose
        scikit-learn's keywords, which do not change the optimum. "liblinear" needs two classes, as it does there.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    coef_ : ndarray of shape (1, n_features), or (n_classes, n_features) for three or more classes
    intercept_ : ndarray of shape (1,), or (n_classes,) for three or more classes
    aliased_ : ndarray of bool, of shape (n_features,)
        The collinear columns whose coefficients were set to 0.
    n_iter_ : ndarray of shape (1,)
        The number of solver steps, up to `max_iter`.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Defined only if X was a data frame whose column names are strings. A frame to be scored must then match them.
    has_offset_ : bool
        Whether `fit` had an offset, in which case prediction needs one.

    Examples
    --------
    >>> from berkson import LogisticRegression
    >>> X, y = [[1], [2], [3], [4], [5], [6]], [0, 0, 1, 0, 1, 1]
    >>> model = LogisticRegression(alpha=0).fit(X, y)
    >>> model.coef_.round(3)
    array([[1.214]])
    >>> model.predict([[2], [5]])
    array([0, 1])
    """

    def __init__(
        self,
        *,
        alpha: float = 1.0,
        C: float | None = None,
        l1_ratio: float | None = 0.0,
        penalty_factor: Any = None,
        lower_bounds: Any = None,
        upper_bounds: Any = None,
        fit_intercept: bool = True,
        standardize: bool = False,
        class_weight: Any = None,
        tol: float | None = None,
        max_iter: int | None = None,
        warm_start: bool = False,
        n_threads: int | None = None,
        penalty: str | None = "auto",
        solver: str = "auto",
        multi_class: str = "auto",
        n_jobs: int | None = None,
        dual: bool = False,
        intercept_scaling: float = 1.0,
        random_state: Any = None,
        verbose: int = 0,
        **unknown_options: Any,
    ) -> None:
        if unknown_options:
            check_unknown_options(unknown_options)
        self.alpha = alpha
        self.C = C
        self.l1_ratio = l1_ratio
        self.penalty_factor = penalty_factor
        self.lower_bounds = lower_bounds
        self.upper_bounds = upper_bounds
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.class_weight = class_weight
        self.tol = tol
        self.max_iter = max_iter
        self.warm_start = warm_start
        self.n_threads = n_threads
        self.penalty = penalty
        self.solver = solver
        self.multi_class = multi_class
        self.n_jobs = n_jobs
        self.dual = dual
        self.intercept_scaling = intercept_scaling
        self.random_state = random_state
        self.verbose = verbose

    def fit_proba(self, X: Any, probabilities: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        """Fit to soft labels, by minimizing the cross-entropy. `classes_` is 0, 1, and so on.

        `summarize` and `cross_check` then take the same probabilities as their `y`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        probabilities : array-like of shape (n_samples,) or (n_samples, n_classes)
            The probability of class 1, or of each class.
        sample_weight, offset : array-like, optional
            As in `fit`.

        Returns
        -------
        self

        Examples
        --------
        >>> from berkson import LogisticRegression
        >>> LogisticRegression(alpha=0).fit_proba([[0], [1]], [0.5, 0.75]).coef_.round(3)
        array([[1.099]])
        """
        from berkson.estimators.soft_labels import make_soft_partition

        partition, n_classes = make_soft_partition(X, probabilities, sample_weight, offset, self.class_weight)
        dataset = Dataset.from_partition(partition, extension.make_soft_loss(n_classes), self._get_thread_limit())
        self._fit_dataset(X, dataset, np.arange(n_classes), offset)._has_soft_labels = True
        return self

    def _make_penalty(self, n_columns: int) -> Penalty:
        alpha = translate_alpha(self.alpha, self.C, self.penalty)
        l1_ratio = translate_l1_ratio(self.l1_ratio, self.penalty)
        if type(l1_ratio) is float and self.penalty_factor is None and self.standardize is False:
            return _make_uniform_penalty(alpha, l1_ratio)
        return validate_penalty(n_columns, alpha, l1_ratio, self.penalty_factor, self.standardize)

    def _make_options(self) -> SolverOptions:
        has_l1 = self.penalty == "l1" or bool(self.l1_ratio)
        return translate_options(self.fit_intercept, self.tol, self.max_iter, self.solver, has_l1)
