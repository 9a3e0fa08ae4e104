"""How soon separated or collinear data is reported, beside berkson's own fit of well-posed data of the same shape."""

import warnings
from contextlib import suppress
from functools import partial

import numpy as np

from benchmarks import problems
from benchmarks.timing import Table
from berkson import CollinearityWarning, LogisticRegression, SeparationError


def fit_unpenalized(X, y):
    with suppress(SeparationError), warnings.catch_warnings(action="ignore", category=CollinearityWarning):
        LogisticRegression(alpha=0).fit(X, y)


def main():
    table = Table("Diagnostics")

    def compare_fits(task, degenerate, well_posed):
        table.compare_calls(
            task,
            partial(fit_unpenalized, *degenerate),
            {"a well-posed fit": partial(fit_unpenalized, *well_posed)},
            min_seconds=0.3,
        )

    well_posed = X, y = problems.make_dense(500_000, 30)
    compare_fits("500,000 x 30, separated by all columns", (X, X.sum(axis=1) > 0), well_posed)
    rare = (np.arange(len(y)) % 10_000 == 0) & (y == 0)
    compare_fits("500,000 x 30, a rare flag with no event", (np.column_stack([X[:, 1:], rare]), y), well_posed)
    compare_fits("500,000 x 30, collinear", (np.column_stack([X[:, 1:], X[:, 1] - X[:, 2]]), y), well_posed)

    X, _ = problems.make_one_hot(200_000, levels=(1000,))
    well_posed = _, y = X[:, 1:], np.random.default_rng(0).integers(2, size=X.shape[0])
    compare_fits("200,000 rows, 1,000 levels, 40 with no event", (X[:, 1:], y * (X.indices % 25 != 3)), well_posed)
    compare_fits("200,000 rows, 1,000 levels, none left out", (X, y), well_posed)
