"""Translating scikit-learn's keywords to a penalty, a thread limit and stopping rules. The solvers never see them."""

from math import inf
from typing import Any

import numpy as np

from berkson.data.csr import Csr
from berkson.data.dataset import Dataset
from berkson.data.matrices import Floats
from berkson.data.threads import count_threads
from berkson.errors import emit_warning
from berkson.estimators.base import LinearClassifier
from berkson.estimators.validation import validate_boolean, validate_integer, validate_number
from berkson.solvers.options import DEFAULT_TOL, MIN_TOL, SolverOptions
from berkson.solvers.penalty import Penalty
from berkson.solvers.result import FitResult

_SOLVERS = ("auto", "lbfgs", "liblinear", "newton-cd", "newton-cd-gram", "newton-cg", "newton-cholesky", "sag", "saga")
_DEFAULTS = ("auto", "deprecated", "warn")  # the last two are placeholders in scikit-learn's `get_params`
_L1_RATIO_BY_PENALTY = {"l2": 0.0, "l1": 1.0, "none": 0.0, None: 0.0}
_DEFAULT_OPTIONS = SolverOptions()
# One of scikit-learn's iterations can be an exact Newton step or an epoch, which is worth many quasi-Newton steps.
_MAX_STEPS_PER_ITERATION = 50


def is_unset(value: Any) -> bool:
    return value is None or (isinstance(value, str) and value in _DEFAULTS)


def translate_alpha(alpha: Any, C: Any, penalty: Any) -> float:
    if C is None or is_unset(C):
        alpha = validate_number("alpha", alpha)
    elif alpha != 1.0:
        raise ValueError("Give alpha or C, not both: C is 1 / alpha")
    elif inf != C and not validate_number("C", C):
        raise ValueError("C must be above 0")
    else:
        alpha = 1 / float(C)
    return 0.0 if penalty is None or penalty == "none" else alpha


def translate_l1_ratio(l1_ratio: Any, penalty: Any) -> Any:
    """As in scikit-learn, a `penalty` other than "elasticnet" overrides `l1_ratio`."""
    if penalty in _DEFAULTS:
        return 0.0 if l1_ratio is None else l1_ratio
    if penalty == "elasticnet":
        if l1_ratio is None:
            raise ValueError("penalty='elasticnet' needs an l1_ratio from 0 to 1, not None")
        return l1_ratio
    if penalty not in (*_L1_RATIO_BY_PENALTY,):
        raise ValueError(f"penalty must be 'l2', 'l1', 'elasticnet' or None, not {penalty!r}")
    implied_ratio = _L1_RATIO_BY_PENALTY[penalty]
    if l1_ratio not in (None, 0, implied_ratio):
        emit_warning(UserWarning(f"penalty={penalty!r} overrides l1_ratio={l1_ratio}: write penalty='elasticnet'."))
    return implied_ratio


def translate_l1_ratios(l1_ratios: Any, penalty: Any) -> list[Any]:
    if penalty is None or penalty == "none":
        raise ValueError("penalty=None leaves nothing to cross-validate: use LogisticRegression")
    ratios = [None] if is_unset(l1_ratios) else np.ravel(l1_ratios).tolist()
    if not ratios:
        raise ValueError("l1_ratios is empty")
    return list(dict.fromkeys(translate_l1_ratio(ratio, penalty) for ratio in ratios))


def translate_cs(Cs: Any) -> Floats:
    """Return the alphas for `Cs`, which is the values or the size of scikit-learn's grid."""
    if np.ndim(Cs) == 0:
        return 1 / np.logspace(-4, 4, validate_integer("Cs, unless it lists the values,", Cs))
    values = np.asarray(Cs, float)
    if values.ndim != 1 or not len(values) or not values.min() > 0:
        raise ValueError(f"Cs must be a count, or a list of numbers above 0, not {Cs!r}")
    return np.asarray(1 / values)


def translate_n_jobs(n_jobs: Any, n_threads: int | None) -> int | None:
    """Return the thread limit. As in joblib, -1 is every CPU and -2 is all but one."""
    if not isinstance(n_jobs, int | np.integer) or n_jobs == 0:
        raise ValueError(f"n_jobs must be None or a non-zero integer, not {n_jobs!r}")
    if n_threads is not None:
        return n_threads
    return int(n_jobs if n_jobs > 0 else max(count_threads(None, 1e15) + 1 + n_jobs, 1))


def translate_options(fit_intercept: Any, tol: Any, max_iter: Any, solver: Any, has_l1: bool) -> SolverOptions:
    """Return stopping rules that are at least as strict as the same `tol` and `max_iter` are in scikit-learn."""
    if tol is None and max_iter is None and fit_intercept is True:
        return _DEFAULT_OPTIONS
    gap = DEFAULT_TOL["newton"]
    if tol is not None:  # scikit-learn bounds the gradient, and the gap in the objective is about its square
        gap = min(gap, min(validate_number("tol", tol), 1) ** 2 + MIN_TOL)
    if max_iter is not None:
        max_iter = validate_integer("max_iter", max_iter)
        is_quasi_newton = solver in ("auto", "lbfgs") and not has_l1
        max_iter *= min(max_iter**2, _MAX_STEPS_PER_ITERATION) if is_quasi_newton else _MAX_STEPS_PER_ITERATION
    return SolverOptions(validate_boolean("fit_intercept", fit_intercept), gap, max_iter)


def check_model_keywords(solver: Any, multi_class: Any, n_classes: int) -> None:
    """Raise if `solver` or `multi_class` is unknown, or requests one-vs-rest models."""
    if solver not in _SOLVERS:
        raise ValueError(f"solver must be one of {', '.join(_SOLVERS)}, not {solver!r}")
    if multi_class not in (*_DEFAULTS, "multinomial", "ovr"):
        raise ValueError(f"multi_class must be 'auto', 'multinomial' or 'ovr', not {multi_class!r}")
    if n_classes > 2 and (multi_class == "ovr" or solver == "liblinear"):
        cause, keyword = (
            (f"multi_class='ovr' requests one model for each of the {n_classes} classes", "multi_class")
            if multi_class == "ovr"
            else ("The 'liblinear' solver does not support multiclass classification", "solver")
        )
        raise ValueError(
            f"{cause}. For one-vs-rest, wrap this estimator in scikit-learn's OneVsRestClassifier; "
            f"for softmax, omit {keyword}."
        )


class KeywordClassifier(LinearClassifier):
    """The base of the estimators that take scikit-learn's keywords."""

    solver: str
    multi_class: str
    n_jobs: int | None

    def _get_thread_limit(self) -> int | None:
        return self.n_threads if self.n_jobs is None else translate_n_jobs(self.n_jobs, self.n_threads)

    def _adapt_penalty(self, penalty: Penalty, n_classes: int, n_columns: int) -> Penalty:
        penalty = LinearClassifier._adapt_penalty(self, penalty, n_classes, n_columns)
        if self.solver == self.multi_class == "auto":
            return penalty
        check_model_keywords(self.solver, self.multi_class, n_classes)
        if n_classes > 2 or self.multi_class != "multinomial":
            return penalty
        # A two-class softmax has the coefficients -b/2 and b/2: the binary model's L1 norm, and half its squared norm.
        scale = (1 + penalty.l1_ratio) / 2
        factors = np.full(n_columns, scale) if penalty.factors is None else scale * penalty.factors
        return penalty._replace(l1_ratio=penalty.l1_ratio / scale, factors=factors)

    def _store_result(self, result: FitResult, dataset: Dataset) -> None:
        LinearClassifier._store_result(self, result, dataset)
        if self.solver not in ("auto", "liblinear") and dataset.partition is not None:
            X = dataset.partition.X  # scikit-learn's other solvers return the dtype of X
            if (X.data if isinstance(X, Csr) else X).dtype == np.float32:
                self.coef_, self.intercept_ = self.coef_.astype(np.float32), self.intercept_.astype(np.float32)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = self.solver != "liblinear" and self.multi_class != "ovr"
        return tags
