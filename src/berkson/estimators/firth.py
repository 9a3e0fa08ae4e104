"""`FirthClassifier`. Pickles refer to this module by name."""

from typing import Any

from berkson.estimators.base import LinearClassifier
from berkson.estimators.protocol import check_unknown_options
from berkson.solvers.options import SolverOptions


class FirthClassifier(LinearClassifier):
    """Binary logistic regression by Firth's method.

    It maximizes ``log likelihood + log(det(information)) / 2``. The coefficients are less biased than those of maximum
    likelihood, and finite even when the classes are separated. `summarize` gives their profile-likelihood intervals.

    Parameters
    ----------
    fit_intercept : bool, default=True
        Whether to fit an intercept.
    n_threads : int, optional
        The maximum number of threads; by default, every CPU that the process may use.

    Attributes
    ----------
    classes_, coef_, intercept_, aliased_, n_iter_, n_features_in_, feature_names_in_, has_offset_
        As in `LogisticRegression`.

    Examples
    --------
    >>> from berkson import FirthClassifier
    >>> FirthClassifier().fit([[0], [0], [1], [1]], [0, 0, 1, 1]).predict_proba([[1]]).round(3)
    array([[0.167, 0.833]])
    """

    _accepts_multiclass = False

    def __init__(self, *, fit_intercept: bool = True, n_threads: int | None = None, **unknown_options: Any) -> None:
        check_unknown_options(unknown_options)
        self.fit_intercept = fit_intercept
        self.n_threads = n_threads

    def _make_options(self) -> SolverOptions:
        return SolverOptions(bool(self.fit_intercept), method="firth")
