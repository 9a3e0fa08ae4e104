"""Each library's way to minimize berkson's objective, to a tolerance in its own terms.

Each function takes a `Task` and a tolerance, and returns a (coef, intercept) for each of the task's penalties.
It raises `UnsupportedTaskError` for a task that it cannot express. Its time includes any conversion of X.
"""

import os
import sys
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse


@dataclass
class Task:
    X: object
    y: np.ndarray
    alphas: tuple = (1.0,)  # several make a path, strongest first
    l1_ratio: float = 0.0
    folds: tuple = ()  # (train, test) pairs ask for cross-validation

    @property
    def is_binary(self):
        return self.y.max() == 1

    @property
    def mean_alphas(self):
        """The penalties, for libraries that average the loss."""
        return np.array(self.alphas) / len(self.y)


class UnsupportedTaskError(Exception):
    pass


def require_support(condition):
    if not condition:
        raise UnsupportedTaskError


def count_threads():
    return int(os.environ.get("OMP_NUM_THREADS", os.cpu_count()))


def fit_berkson(task, tol):
    """At its defaults, whatever the tolerance."""
    from berkson import LogisticRegression, logistic_path

    if len(task.alphas) > 1:
        path = logistic_path(task.X, task.y, l1_ratio=task.l1_ratio, alphas=task.alphas)
        return list(zip(path.coefs, path.intercepts, strict=True))
    model = LogisticRegression(alpha=task.alphas[0], l1_ratio=task.l1_ratio).fit(task.X, task.y)
    return [(model.coef_, model.intercept_)]


def fit_sklearn(solver, task, tol):
    from sklearn.linear_model import LogisticRegression

    require_support(task.l1_ratio == 0 or "-cd" in solver)
    require_support(solver not in ("newton-cholesky", "newton-cd-gram") or task.X.shape[1] <= 6000)
    model = LogisticRegression(solver=solver, l1_ratio=task.l1_ratio, tol=tol, max_iter=50_000, warm_start=True)
    X = task.X
    if solver == "newton-cd" and len(task.alphas) > 1:  # or it would convert X at every step
        X = X.tocsc() if sparse.issparse(X) else np.asfortranarray(X)
    fits = (model.set_params(alpha=alpha).fit(X, task.y) for alpha in task.alphas)
    return [(fit.coef_.copy(), fit.intercept_.copy()) for fit in fits]


def fit_sklearn_defaults(task, tol):
    """At its defaults, whatever the tolerance."""
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(alpha=task.alphas[0]).fit(task.X, task.y)
    return [(model.coef_, model.intercept_)]


def fit_onedal(solver, task, tol):
    """Intel's extension lags behind scikit-learn. SKLEARN_FOR_ONEDAL may name a compatible release's directory."""
    require_support(task.l1_ratio == 0 and not sparse.issparse(task.X))
    if "sklearn" not in sys.modules and (directory := os.environ.get("SKLEARN_FOR_ONEDAL")):
        sys.path.insert(0, directory)
    from sklearnex.linear_model import LogisticRegression

    model = LogisticRegression(solver=solver, C=1 / task.alphas[0], tol=tol, max_iter=50_000).fit(task.X, task.y)
    return [(model.coef_, model.intercept_)]


def fit_liblinear(task, tol):
    from liblinear import liblinearutil

    require_support(task.is_binary and len(task.alphas) == 1)
    method = {0: 0, 1: 6}[task.l1_ratio]
    options = ["-q", "-s", method, "-c", 1 / task.alphas[0], "-e", tol, "-m", count_threads()]
    free_intercept = ["-B", 1, "-R"]
    model = liblinearutil.train(task.y, sparse.csr_matrix(task.X), " ".join(map(str, options + free_intercept)))
    theta = np.ctypeslib.as_array(model.w, shape=[1 + task.X.shape[1]])
    theta = theta * (2 * model.get_labels()[0] - 1)  # it scores whichever class it lists first
    return [(theta[:-1], theta[-1])]


def fit_glum(task, tol):
    from glum import GeneralizedLinearRegressor

    require_support(task.is_binary and (task.l1_ratio or task.X.shape[1] <= 6000))
    model = GeneralizedLinearRegressor(family="binomial", l1_ratio=task.l1_ratio, gradient_tol=tol, max_iter=500)
    if len(task.alphas) > 1:
        model.set_params(alpha=list(task.mean_alphas), alpha_search=True).fit(task.X, task.y)
        return list(zip(model.coef_path_, model.intercept_path_, strict=True))
    model.set_params(alpha=task.mean_alphas[0]).fit(task.X, task.y)
    return [(model.coef_, model.intercept_)]


def fit_cyanure(task, tol):
    from cyanure.estimators import Classifier

    require_support(task.is_binary and len(task.alphas) == 1)
    penalty = {"penalty": {0: "l2", 1: "l1"}[task.l1_ratio], "lambda_1": task.mean_alphas[0]}
    model = Classifier(loss="logistic", fit_intercept=True, verbose=False, n_threads=count_threads(), **penalty)
    model.set_params(tol=tol, max_iter=10_000).fit(task.X, task.y)
    return [(model.coef_, model.intercept_)]


def fit_adelie(task, tol):
    """A tolerance of None leaves its defaults."""
    import adelie

    require_support(task.is_binary and task.l1_ratio)
    if sparse.issparse(task.X):
        X = adelie.matrix.sparse(task.X.tocsc(), n_threads=count_threads())
    else:
        X = np.asfortranarray(task.X)
    settings = {"n_threads": count_threads(), "progress_bar": False, "early_exit": False}
    if tol is not None:
        settings |= {"tol": tol, "irls_tol": tol}
    family = adelie.glm.binomial(task.y.astype(float))
    path = adelie.grpnet(X, family, alpha=task.l1_ratio, lmda_path=task.mean_alphas, **settings)
    return list(zip(path.betas.toarray(), path.intercepts, strict=True))


BASELINES = {
    **{
        f"scikit-learn {solver}": partial(fit_sklearn, solver)
        for solver in ("newton-cholesky", "newton-cd-gram", "newton-cg", "newton-cd", "lbfgs")
    },
    **{f"oneDAL {solver}": partial(fit_onedal, solver) for solver in ("newton-cg", "lbfgs")},
    "LIBLINEAR": fit_liblinear,
    "glum": fit_glum,
    "Cyanure": fit_cyanure,
    "adelie": fit_adelie,
}
