"""Lasso paths and cross-validation. `python -m benchmarks.paths [WORD ...] [--tune]` picks among them."""

import numpy as np

from benchmarks import comparison, problems
from benchmarks.baselines import Task


def make_lasso_path_task(data, n_folds=0):
    """100 penalties, from the one that zeroes every coefficient down to a hundredth of it."""
    X, y = data
    rows = np.arange(len(y))
    folds = [(rows[rows % n_folds != fold], rows[fold::n_folds]) for fold in range(n_folds)]
    return Task(X, y, tuple(problems.compute_max_alpha(X, y) * np.geomspace(1, 0.01, 100)), 1.0, tuple(folds))


TASKS = {
    "path: 20,000 x 500": lambda: make_lasso_path_task(problems.make_dense(20_000, 500)),
    "path: 50,000 x 20,000, sparse": lambda: make_lasso_path_task(problems.make_documents(50_000, 20_000)),
    "5 folds: 10,000 x 100": lambda: make_lasso_path_task(problems.make_dense(10_000, 100), n_folds=5),
    "5 folds: 10,000 x 5,000, sparse": lambda: make_lasso_path_task(problems.make_documents(10_000, 5_000), n_folds=5),
}


def main():
    tasks, should_tune = comparison.select_tasks(TASKS)
    table = comparison.make_table("100-step lasso paths and cross-validation")
    for title, make_task in tasks.items():
        task = make_task()
        berkson_seconds, optimum = comparison.run_benchmark(table, title, task, should_tune)
        if not task.folds:
            with comparison.BenchmarkProcess("adelie", task) as adelie:
                result = adelie.time_fit(tol=None, seconds=0.7)
            if result:
                seconds, reached = result
                baseline = f"adelie at its defaults, {(reached / optimum - 1).max():.0e} short"
                table.add_row(title, berkson_seconds, baseline, seconds, "")


if __name__ == "__main__":
    main()
