"""Dense fits with many classes reach the optimum, although most of their passes use float32."""

import numpy as np
import pytest
from optimum import estimate_gap, get_theta

from berkson import LogisticRegression, logistic_path
from berkson.data.dataset import Dataset
from berkson.data.partition import Partition
from berkson.kernels import extension
from berkson.solvers import cost_model, newton
from berkson.solvers.options import SolverOptions
from berkson.solvers.penalty import Penalty


def make_clusters(n_rows=900, n_columns=36, n_classes=14, separation=0.5, skew=0.0):
    random = np.random.default_rng(0)
    frequencies = np.arange(1.0, n_classes + 1) ** -skew
    y = random.choice(n_classes, n_rows, p=frequencies / frequencies.sum())
    y[:n_classes] = np.arange(n_classes)
    X = random.normal(size=(n_rows, n_columns)) + separation * random.normal(size=(n_classes, n_columns))[y]
    rotation = np.linalg.qr(random.normal(size=(n_columns, n_columns)))[0]
    return (X / np.sqrt(np.arange(1, n_columns + 1))) @ rotation + 0.3, y


def make_class_subspaces():
    """Each class varies in its own columns, so that no shared covariance describes it."""
    X, y = make_clusters()
    return X * np.where(np.random.default_rng(1).random((14, 36)) < 0.3, 1, 1e-3)[y], y


def make_distant_groups(distance=3):
    """Shifting one group's intercepts has far less curvature than shifting one class's."""
    X, y = make_clusters(separation=0.2)
    return X + distance * np.random.default_rng(1).normal(size=(3, 36))[y % 3], y


def make_one_hot():
    X, y = make_clusters()
    return np.hstack([np.eye(12)[(X[:, j] * 9).astype(int) % 12] for j in range(3)]), y


def transform_clusters(transform):
    X, y = make_clusters()
    return transform(X), y


def insert_outlier(X):
    X[3, 5] = 999_999
    return X


PROBLEMS = {
    "balanced": make_clusters,
    "imbalanced": lambda: make_clusters(skew=1.5, separation=0.3),
    "separated": lambda: make_clusters(separation=1.5),
    "class subspaces": make_class_subspaces,
    "distant groups": make_distant_groups,
    "one-hot": make_one_hot,
    "float32": lambda: transform_clusters(lambda X: np.asfortranarray(X, np.float32)),
    "unscaled": lambda: transform_clusters(lambda X: (X + 50) * np.geomspace(1e-3, 1e3, 36)),
    "outlier": lambda: transform_clusters(insert_outlier),
    "nearly collinear": lambda: transform_clusters(lambda X: X[:, :1] + 1e-4 * X),
    "constant and duplicate": lambda: transform_clusters(lambda X: np.column_stack([X, X[:, 0], 0 * X[:, 0] + 3])),
    "beyond float32": lambda: transform_clusters(lambda X: X * np.append(1e45, np.ones(35))),
}


@pytest.fixture
def pooled_first(monkeypatch):
    """Start with the pooled covariance, although a problem this small may be faster without it."""

    def select_strategies(dataset, has_l1):
        return [cost_model._make_pooled_strategy(dataset), cost_model.select_strategies(dataset, has_l1)[-1]]

    monkeypatch.setattr(newton, "select_strategies", select_strategies)


@pytest.mark.usefixtures("pooled_first")
@pytest.mark.parametrize("alpha", [1e4, 1, 1e-3])
@pytest.mark.parametrize("name", PROBLEMS)
def test_fit_reaches_the_optimum(name, alpha):
    X, y = PROBLEMS[name]()
    assert estimate_gap(LogisticRegression(alpha=alpha).fit(X, y), X, y) < 1e-9


@pytest.mark.usefixtures("pooled_first")
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_weights(fit_intercept):
    X, y = make_clusters()
    weights = np.random.default_rng(1).integers(4, size=len(y)) * 100.0
    model = LogisticRegression(alpha=10, fit_intercept=fit_intercept).fit(X, y, weights)
    assert estimate_gap(model, X, y, weights) < 1e-9
    assert model.intercept_.any() == fit_intercept


@pytest.mark.parametrize("standardize", [True, False])
def test_penalty_factors_and_offsets_match_the_exact_hessian(monkeypatch, standardize):
    X, y = make_clusters()
    X[:, 1] = X[:, 0]  # unpenalized duplicates, so one coefficient is fixed at 0
    factors, offset = np.append([0, 0], np.geomspace(0.1, 10, 34)), np.random.default_rng(1).normal(size=(len(y), 14))
    thetas = []
    for make_strategy in cost_model._make_pooled_strategy, cost_model.make_exact_strategy:
        monkeypatch.setattr(newton, "select_strategies", lambda dataset, _, make=make_strategy: [make(dataset)])
        model = LogisticRegression(alpha=1, penalty_factor=factors, standardize=standardize)
        with pytest.warns(UserWarning, match="ollinear"):
            thetas.append(get_theta(model.fit(X, y, offset=offset)))
    assert not thetas[0][:, 2].any()
    np.testing.assert_allclose(*thetas, atol=1e-3)


def test_variance_between_classes_does_not_loosen_the_bound_on_the_gap(monkeypatch):
    monkeypatch.setattr(newton, "select_strategies", lambda dataset, _: [cost_model._make_pooled_strategy(dataset)])
    X, y = make_distant_groups(100)
    assert estimate_gap(LogisticRegression(alpha=1e-5).fit(X, y), X, y) < 1e-9


def test_elastic_net():
    X, y = make_clusters()
    assert estimate_gap(LogisticRegression(alpha=0.3, l1_ratio=0.5).fit(X, y), X, y) < 1e-9


@pytest.mark.usefixtures("pooled_first")
def test_path_reaches_each_optimum():
    X, y = make_clusters(separation=1.0)
    path = logistic_path(X, y, l1_ratio=0, alphas=np.geomspace(100, 1e-6, 6))
    for alpha, coef, intercept in zip(path.alphas, path.coefs, path.intercepts, strict=True):
        model = LogisticRegression(alpha=alpha)
        model.coef_, model.intercept_ = coef, intercept
        assert estimate_gap(model, X, y) < 1e-9


def count_passes(X, y, alpha):
    with Dataset.from_partition(Partition(X, y.astype(np.int32)), extension.make_loss(y.max() + 1)) as dataset:
        dataset.compute_column_statistics()
        minimizer = newton.NewtonMinimizer(dataset, Penalty(alpha), SolverOptions())
        assert minimizer.minimize_objective(alpha, 1000) == newton.CONVERGED
    return minimizer.kernel.pass_count


def test_correlated_columns_take_few_passes():
    assert count_passes(*make_clusters(4000, 128, 40, separation=0.25), alpha=1.0) <= 22


def test_threads_repeat_the_same_bits():
    X, y = make_clusters(3000, 400, 40, separation=0.2)
    first, second, serial = (get_theta(LogisticRegression(alpha=3, n_threads=count).fit(X, y)) for count in (2, 2, 1))
    np.testing.assert_array_equal(first, second)
    np.testing.assert_allclose(first, serial, atol=1e-5)
