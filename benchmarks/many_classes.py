"""Dense fits with many classes: 1,000 classes in units of a pass, their memory, and a cross-validated sweep."""

import sys
import warnings
from time import perf_counter

import numpy as np

from benchmarks import comparison, problems
from benchmarks.baselines import Task
from benchmarks.timing import Table, check_installed, measure_best_time
from berkson import LogisticRegression, LogisticRegressionCV


def read_peak_bytes():
    """The peak resident size since the last call, which includes the kernels' allocations. Linux only."""
    with open("/proc/self/status") as status:
        kilobytes = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    with open("/proc/self/clear_refs", "w") as control:
        control.write("5")
    return 1024 * kilobytes


def measure_large_fit(rows=100_000, columns=512, classes=1000):
    X, y = problems.make_embeddings(rows, columns, classes)
    can_measure_memory = sys.platform == "linux"
    if can_measure_memory:
        read_peak_bytes()
        initial_bytes = read_peak_bytes()
    start = perf_counter()
    model = LogisticRegression(alpha=1.0).fit(X, y)
    seconds = perf_counter() - start
    if can_measure_memory:
        extra_bytes, limit = read_peak_bytes() - initial_bytes, 8 * X.size + 40 * model.coef_.nbytes
        print(
            f"Extra memory: {extra_bytes / 1e6:,.0f} MB; float64 X and 40 coefficient matrices: {limit / 1e6:,.0f} MB"
        )
    tenth = X[::10].astype(float)
    pass_seconds = 10 * measure_best_time(lambda: (tenth @ model.coef_.T).T @ tenth)
    print(f"{rows:,} x {columns}, {classes:,} classes: {seconds:.1f} s, or {seconds / pass_seconds:.0f} float64 passes")


def compare_sweeps(X, y, alphas, solver="newton-cg"):
    """scikit-learn gets the loosest tolerance at which its path on all the rows reaches the same objectives."""
    from sklearn.linear_model import LogisticRegressionCV as BaselineCV

    task = Task(X, y, tuple(alphas))
    with comparison.BenchmarkProcess("berkson", task) as process:
        _, optimum = process.time_fit(None)
    with comparison.BenchmarkProcess(f"scikit-learn {solver}", task) as process:
        tol, _, _ = process.find_tolerance(optimum, 1e-5, seconds=0)
    start = perf_counter()
    LogisticRegressionCV(alphas=alphas, cv=5).fit(X, y)
    middle = perf_counter()
    with warnings.catch_warnings(action="ignore"):
        BaselineCV(Cs=1 / alphas, cv=5, solver=solver, tol=tol, max_iter=50_000, scoring="neg_log_loss").fit(X, y)
    baseline = f"LogisticRegressionCV {solver}, tol {tol:g}"
    title = f"{len(alphas)} alphas, 5 folds: {len(X):,} x {X.shape[1]}, {y.max() + 1} classes"
    Table("Cross-validation with many classes").add_row(title, middle - start, baseline, perf_counter() - middle)


def main():
    measure_large_fit()
    if check_installed("sklearn"):
        X, y = problems.make_embeddings(6_000, 192, 40, separation=0.4)
        compare_sweeps(X.astype(float), y, np.geomspace(1e4, 1e-4, 10))


if __name__ == "__main__":
    main()
