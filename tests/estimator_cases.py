"""The estimators, data and subprocess runner that the concurrency and side-effect tests share."""

import subprocess
import sys
from functools import partial
from textwrap import dedent

import numpy as np

from berkson import BatchGDClassifier, FirthClassifier, LogisticRegression, LogisticRegressionCV, StochasticGDClassifier

THREADED_SHAPE = 60_001, 20  # large enough for fitting and scoring to use threads
ESTIMATORS = {
    "ridge": LogisticRegression,
    "unpenalized": partial(LogisticRegression, alpha=0),
    "lasso": partial(LogisticRegression, alpha=30, l1_ratio=1),
    "cross-validated": partial(LogisticRegressionCV, alphas=3, cv=2),
    "Firth": FirthClassifier,
    "batch": partial(BatchGDClassifier, max_iter=3, tol=None),
    "stochastic": partial(StochasticGDClassifier, learning_rate=0.001, max_iter=1, tol=None),
}


def make_problem(n_rows, n_columns):
    rng = np.random.default_rng(0)
    X = rng.random((n_rows, n_columns))
    return X, X[:, 0] + rng.logistic(size=n_rows) > 0.5


def run_python(program):
    """Return the output of `program` in a new interpreter. It must succeed, with nothing on standard error."""
    process = subprocess.run([sys.executable, "-c", dedent(program)], capture_output=True, text=True, timeout=300)
    assert (process.returncode, process.stderr) == (0, "")
    return process.stdout
