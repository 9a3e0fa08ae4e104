"""Thousands of small models in one call."""

from functools import partial

import numpy as np

import berkson
from benchmarks import problems
from benchmarks.timing import Table, check_installed, measure_best_time


def fit_in_loop(X, y, groups):
    from sklearn.linear_model import LogisticRegression

    members = np.argsort(groups, kind="stable").reshape(groups.max() + 1, -1)
    return [LogisticRegression(solver="newton-cholesky").fit(X[rows], y[rows]) for rows in members]


def main():
    if not check_installed("sklearn"):
        return
    table = Table("fit_many")
    X, y = problems.make_dense(100_000, 6)
    sorted_groups = np.arange(1000).repeat(100)
    for name, groups in (
        ("rows by group", sorted_groups),
        ("rows mixed", np.random.default_rng(0).permutation(sorted_groups)),
    ):
        seconds, baseline = (
            measure_best_time(partial(berkson.fit_many, X, y, groups)),
            measure_best_time(partial(fit_in_loop, X, y, groups), 0, 2),
        )
        table.add_row(f"1,000 groups of 100 x 6, {name}", seconds, "a loop of newton-cholesky", baseline)
