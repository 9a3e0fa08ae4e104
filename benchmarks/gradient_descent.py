"""One pass over the rows, and both kinds of gradient descent for a fixed number of steps."""

# ruff: noqa: B023 (each task is timed before its loop moves on)

import numpy as np

import berkson
from benchmarks import problems
from benchmarks.timing import Table, check_installed, format_duration, measure_best_time
from berkson.estimators.training_data import make_dataset


def run_numpy_descent(X, y, rate, steps):
    """The loop that anyone would write. It does not even record the cost, as berkson does."""
    Z = np.column_stack([np.ones(len(X)), (X - X.mean(axis=0)) / X.std(axis=0)])
    theta = np.zeros(Z.shape[1])
    for _ in range(steps):
        theta -= rate / len(Z) * (Z.T @ (1 / (1 + np.exp(-(Z @ theta))) - y))
    return theta


def time_one_pass():
    table = Table("One fused pass for the loss and its gradient, beside one bare product")
    X, y = problems.make_dense(1_000_000, 28)
    theta = np.full((1, 29), 0.1)
    for name, matrix in (("C order", X), ("Fortran order", np.asfortranarray(X)), ("float32", X.astype(np.float32))):
        with make_dataset(matrix, y)[0] as dataset:
            seconds = measure_best_time(lambda dataset=dataset: dataset.compute_loss_gradient(theta), 0.5)
        w = theta[0, 1:].astype(matrix.dtype)
        table.add_row(
            f"1,000,000 x 28, {name}", seconds, "X @ w", measure_best_time(lambda matrix=matrix, w=w: matrix @ w, 0.3)
        )


def time_batch():
    table = Table("Batch descent")
    for rows, columns, steps in ((100, 2, 4000), (130, 6, 4000), (5000, 12, 500), (400_000, 40, 30)):
        X, y = problems.make_dense(rows, columns)
        y = y.astype(float)
        model = berkson.BatchGDClassifier(learning_rate=0.1, max_iter=steps, tol=None)
        seconds, baseline = (
            measure_best_time(lambda: model.fit(X, y), 0.4),
            measure_best_time(lambda: run_numpy_descent(X, y, 0.1, steps), 0.4),
        )
        assert np.allclose(model.coef_[0] * model.scale_, run_numpy_descent(X, y, 0.1, steps)[1:])
        table.add_row(f"{rows:,} x {columns}, {steps:,} steps", seconds, "NumPy loop", baseline)


def measure_bare_epoch(X):
    """One thread's time to read X: a product with it and, if it is sparse, the scattered writes of its transpose."""
    from threadpoolctl import threadpool_limits

    coef, residuals = np.ones(X.shape[1]), np.ones(X.shape[0])
    with threadpool_limits(1, "blas"):
        return measure_best_time(lambda: (X @ coef, hasattr(X, "tocsr") and X.T @ residuals), 0.1)


def time_stochastic():
    from sklearn.linear_model import SGDClassifier

    table = Table("Stochastic gradient descent", "Reading X in each epoch")
    tasks = [(problems.make_dense(100, 2), 200), (problems.make_dense(10_000, 8), 10)]
    tasks += [(problems.make_dense(*shape), 5) for shape in ((200_000, 30), (20_000, 300))]
    tasks += [(problems.make_documents(*shape), 5) for shape in ((10_000, 20_000), (100_000, 2**18))]
    for (X, y), epochs in tasks:
        alpha, reading = 1e-4 * hasattr(X, "tocsr"), format_duration(epochs * measure_bare_epoch(X))
        for shuffle in (False, True):
            common = {"max_iter": epochs, "tol": None, "shuffle": shuffle}
            model = berkson.StochasticGDClassifier(
                learning_rate=0.01, standardize=False, alpha=alpha * len(y), **common
            )
            penalty = {"alpha": alpha} if alpha else {"penalty": None}
            baseline = SGDClassifier("log_loss", learning_rate="constant", eta0=0.01, **penalty, **common)
            task = f"{len(y):,} x {X.shape[1]:,}{', sparse, L2' * bool(alpha)}, {epochs} epochs"
            task += ", shuffled" if shuffle else ", in order"
            seconds, baseline_seconds = (measure_best_time(lambda: each.fit(X, y), 0.5) for each in (model, baseline))
            table.add_row(task, seconds, "SGDClassifier", baseline_seconds, reading)


def time_online_learning():
    from sklearn.linear_model import SGDClassifier

    table = Table("`partial_fit` on hashed text with 262,144 columns, and an L2 penalty")
    X, y = problems.make_documents(2000, 2**18)
    for standardize in (False, True):
        for size in (1, 1000):
            model = berkson.StochasticGDClassifier(standardize=standardize, alpha=1e-4 * size)
            baseline, batch = SGDClassifier("log_loss"), (X[-size:], y[-size:])
            for estimator in (model, baseline):
                estimator.partial_fit(X[:1000], y[:1000], [0, 1])
            calls = {"SGDClassifier": lambda: baseline.partial_fit(*batch)}
            table.compare_calls(f"Batches of {size:,}, {standardize=}", lambda: model.partial_fit(*batch), calls, 0.2)


def main():
    time_one_pass()
    time_batch()
    if check_installed("sklearn"):
        time_stochastic()
        time_online_learning()
