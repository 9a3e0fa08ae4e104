"""The rank and separation checks, against a singular value decomposition and a linear-programming solver."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import linprog
from sklearn.linear_model import LogisticRegression as SklearnLogisticRegression

from berkson.data.dataset import Dataset
from berkson.data.matrices import as_matrix
from berkson.data.partition import Partition
from berkson.diagnostics import separation
from berkson.diagnostics.collinearity import find_dependencies
from berkson.diagnostics.outliers import select_ordinary_rows
from berkson.diagnostics.separation import find_separating_columns
from berkson.kernels import extension


def prepare_dataset(X, y, weights=None, fit_intercept=True):
    partition = Partition(as_matrix(X), y.astype(np.int32), weights)
    dataset = Dataset.from_partition(partition, extension.make_loss(y.max() + 1), n_threads=1)
    dataset.compute_column_statistics(fit_intercept)
    return dataset


def add_intercept(X, fit_intercept):
    return np.column_stack([np.ones(len(X)), X]) if fit_intercept else X


def count_separable_pairs(X, y, fit_intercept):
    """Return the maximum number of (row, other class) pairs that one direction separates."""
    Z, classes = add_intercept(X, fit_intercept), np.eye(y.max() + 1)
    A = np.array(
        [np.kron(classes[label] - other_class, z) for z, label in zip(Z, y, strict=True) for other_class in classes]
    )
    n, width = A.shape
    cost = np.append(np.zeros(width), -np.ones(n))
    result = linprog(cost, sp.hstack([-A, sp.eye(n)]), np.zeros(n), bounds=[(None, None)] * width + [(0, 1)] * n)
    return round(-result.fun)


def transform_problem(rng, X, y, fit_intercept):
    """Return an equivalent dataset: rescaled, and randomly sparse, or weighted with extreme rows of weight 0."""
    weights = None
    if rng.random() < 0.5:
        weights = np.append(10 ** rng.uniform(-2, 2, len(y)), [0, 0])
        X, y = np.vstack([X, 1e30 * rng.normal(size=(2, X.shape[1]))]), np.append(y, [0, 1])
    units = 10 ** rng.uniform(-6, 6, X.shape[1])
    if rng.random() < 0.3:
        return prepare_dataset(sp.csr_matrix(X * units), y, weights, fit_intercept)
    return prepare_dataset(
        (X + fit_intercept * rng.choice([0, 3, 1000], X.shape[1])) * units, y, weights, fit_intercept
    )


def make_small_problem(rng):
    while True:
        n, p, classes, fit_intercept = (
            rng.integers(8, 60),
            rng.integers(1, 7),
            rng.choice([2, 2, 3, 4]),
            rng.random() < 0.8,
        )
        kinds = [rng.normal(size=(n, p)).round(2), rng.integers(-1, 2, (n, p)), rng.random((n, p)) < 0.12]
        X = np.choose(rng.choice(3, p, p=rng.dirichlet([1, 1, 1])), kinds).astype(float)
        raw_predictions = X @ rng.normal(size=(p, classes)) * rng.choice([0.5, 3, 20])
        y = (raw_predictions + rng.gumbel(size=raw_predictions.shape)).argmax(axis=1)
        if len(set(y)) == classes and np.linalg.matrix_rank(add_intercept(X, fit_intercept)) == p + fit_intercept:
            return X, y, bool(fit_intercept)


def assert_minimal_separating_set(columns, X, y, fit_intercept):
    max_count = count_separable_pairs(X, y, fit_intercept)
    assert bool(columns) == bool(max_count)
    if columns:
        assert count_separable_pairs(X[:, columns], y, fit_intercept) == max_count
        for column in columns:
            assert (
                count_separable_pairs(X[:, [other for other in columns if other != column]], y, fit_intercept)
                < max_count
            )


def fit_theta(dataset, X, y, fit_intercept=True):
    fit = SklearnLogisticRegression(C=1e9, solver="newton-cholesky", fit_intercept=fit_intercept, tol=1e-9).fit(X, y)
    return dataset.pack_theta(fit.coef_, fit.intercept_)


@pytest.mark.parametrize("seed", range(120))
def test_separation_agrees_with_linear_programming(seed):
    rng = np.random.default_rng(seed)
    X, y, fit_intercept = make_small_problem(rng)
    columns = find_separating_columns(
        transform_problem(rng, X, y, fit_intercept), range(X.shape[1]), fit_intercept, None
    )
    assert_minimal_separating_set(columns, X, y, fit_intercept)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(60))
def test_separation_result_is_valid_for_any_theta(seed, monkeypatch):
    monkeypatch.setattr(separation, "_MIN_CERTIFICATE_COEFFICIENTS", 0)
    rng = np.random.default_rng([1, seed])
    X, y, fit_intercept = make_small_problem(rng)
    dataset = prepare_dataset(X, y, None, fit_intercept)
    theta = fit_theta(dataset, X, y, fit_intercept)
    theta = theta if seed % 3 else 5 * rng.normal(size=theta.shape)
    assert_minimal_separating_set(
        find_separating_columns(dataset, range(X.shape[1]), fit_intercept, theta), X, y, fit_intercept
    )


@pytest.mark.parametrize("gap", [1e-2, 1e-5, 1e-7])
@pytest.mark.parametrize("seed", range(4))
def test_distinguishes_tiny_overlap_from_tiny_gap(gap, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(3000, 4))
    y = (X[:, 0] > 0).astype(int)
    X[:8, 1:] = np.repeat(np.vstack([np.eye(3), -np.ones(3)]), 2, axis=0)
    y[:8] = [0, 1] * 4
    mixing = np.eye(4)
    mixing[1, 0] = 0.7
    for sign, expected in ((1, [0, 1]), (-1, [])):
        X[:8, 0] = sign * gap * (2 * y[:8] - 1)
        assert find_separating_columns(prepare_dataset(X @ mixing, y), range(4), True, None) == expected


@pytest.mark.parametrize("max_operations", [0, 1e6])
def test_columns_separate_when_pruning_reaches_operation_limit(max_operations, monkeypatch):
    monkeypatch.setattr(separation, "_MAX_PRUNING_OPERATIONS", max_operations)
    X = np.random.default_rng(0).normal(size=(1500, 20))
    y = (X[:, :8] @ np.geomspace(1, 0.01, 8) > 0).astype(int)
    columns = find_separating_columns(prepare_dataset(X, y), range(20), True, None)
    assert count_separable_pairs(X[:, columns], y, True) == len(y)


def test_only_the_given_columns_are_considered():
    X = np.random.default_rng(0).normal(size=(200, 4))
    dataset = prepare_dataset(X, (X[:, 2] > 0.3).astype(int))
    assert find_separating_columns(dataset, [1, 2], True, None) == [2]
    assert find_separating_columns(dataset, [0, 1, 3], True, None) == []


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("has_theta", [False, True])
@pytest.mark.parametrize(
    ("eventless_levels", "expected"), [([], []), ([5, 17, 90], [4, 16, 89]), ([0], list(range(119)))]
)
def test_every_level_without_events_is_listed(eventless_levels, expected, has_theta):
    rng = np.random.default_rng(0)
    level = np.arange(6000) % 120
    X = sp.csr_matrix(np.column_stack([level[:, None] == np.arange(1, 120), rng.normal(size=6000)]))
    y = ((rng.random(6000) < 0.4) & ~np.isin(level, eventless_levels)).astype(int)
    dataset = prepare_dataset(X, y)
    assert (
        find_separating_columns(dataset, range(120), True, fit_theta(dataset, X, y) if has_theta else None) == expected
    )


def test_finds_rare_separating_value_despite_sparse_rounding_error():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20_000, 110)) * (rng.random((20_000, 110)) < 0.1)
    y = rng.integers(2, size=20_000)
    X[:, 7] = 0
    X[:2, 7], y[:2] = [0.7, 1.3], 1
    dataset = prepare_dataset(sp.csr_array(X + 5 * X.std(axis=0) * (np.arange(110) < 10)), y)
    theta = np.zeros((1, 111))
    theta[0, 8] = 40
    assert find_separating_columns(dataset, range(110), True, theta) == [7]


@pytest.mark.parametrize("seed", range(150))
def test_dependencies_agree_with_the_singular_values(seed):
    rng = np.random.default_rng(seed)
    n, p, fit_intercept = rng.integers(4, 40), rng.integers(2, 12), bool(rng.random() < 0.7)
    X = rng.integers(-4, 5, (n, p)) * (rng.random((n, p)) < rng.uniform(0.1, 1.5, p)).astype(float)
    for column in rng.choice(p, rng.integers(3)):
        X[:, column] = X @ (rng.integers(-2, 3, p) * (rng.random(p) < 0.3)) + rng.choice([0, 2])

    def compute_rank(columns):
        return (
            np.linalg.matrix_rank(add_intercept(X[:, list(columns)], fit_intercept))
            if fit_intercept or len(columns)
            else 0
        )

    involved, aliased = find_dependencies(
        transform_problem(rng, X, np.arange(n) % 2, fit_intercept), range(p), fit_intercept
    )
    assert aliased == [j for j in range(p) if compute_rank(range(j + 1)) == compute_rank(range(j))]
    assert involved == [j for j in range(p) if compute_rank(np.delete(np.arange(p), j)) == compute_rank(range(p))]


@pytest.mark.parametrize("difference", [1e-3, 1e-5, 1e-6, 1.5e-7])
def test_nearly_collinear_columns_are_not_reported(difference):
    a, b, c = np.random.default_rng(0).normal(size=(3, 5000))
    y = np.arange(5000) % 2
    near = a + difference * b
    assert find_dependencies(prepare_dataset(np.column_stack([a, near, c]), y), range(3), True) == ([], [])
    assert find_dependencies(prepare_dataset(np.column_stack([a, near, c, near]), y), range(4), True) == ([1, 3], [3])


def test_finds_dependency_despite_rounding_of_large_values():
    rng = np.random.default_rng(0)
    start, length, other = 1.7e9 + rng.random(500), rng.random(500), rng.random(500)
    dataset = prepare_dataset(np.column_stack([other, start, length, start + length]), np.arange(500) % 2)
    assert find_dependencies(dataset, range(4), True) == ([1, 2, 3], [3])
    assert find_dependencies(dataset, [0, 1, 3], True) == ([], [])


def test_ordinary_rows_exclude_only_huge_values():
    X, y = np.random.default_rng(0).normal(size=(500, 2)), np.arange(500) % 2
    assert select_ordinary_rows(prepare_dataset(X, y)) is None
    assert select_ordinary_rows(prepare_dataset(1e9 * X, y)) is None
    X[[3, 8], 1] = 1e30
    assert select_ordinary_rows(prepare_dataset(X, y)).n_rows == 498
    assert select_ordinary_rows(prepare_dataset(X, np.isin(np.arange(500), [3, 8]).astype(int))) is None
