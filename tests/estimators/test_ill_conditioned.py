"""Problems with flat directions, which once took many iterations."""

import numpy as np
import pytest
import scipy.sparse as sp
from optimum import draw_labels, estimate_gap

from berkson import LogisticRegression
from berkson.data.dataset import Dataset
from berkson.data.matrices import as_matrix
from berkson.data.partition import Partition
from berkson.kernels import extension
from berkson.solvers.one_hot import find_one_hot_groups


def make_one_hot(rng, n_rows, level_counts):
    levels = [(count ** rng.random(n_rows)).astype(int) for count in level_counts]
    return np.hstack([np.eye(count)[level] for count, level in zip(level_counts, levels, strict=True)])


def find_groups(X, weights=None):
    partition = Partition(as_matrix(X), np.arange(X.shape[0], dtype=np.int32) % 2, weights)
    dataset = Dataset.from_partition(partition, extension.make_loss(2))
    dataset.compute_column_statistics()
    groups = find_one_hot_groups(dataset)
    return None if groups is None else groups.tolist()


@pytest.mark.parametrize("container", [np.asarray, sp.csr_matrix])
def test_one_hot_groups_are_found_among_other_columns(container):
    rng = np.random.default_rng(0)
    first, second = np.eye(3)[rng.integers(3, size=499)], np.eye(5)[rng.integers(5, size=499)]
    X = np.column_stack([rng.random(499), first, first[:, 1:] * 2, second])
    assert find_groups(container(X)) == [[1, 4], [6, 11]]
    X[0], weights = 7, np.append(0, rng.random(498))
    assert find_groups(container(X), weights) == [[1, 4], [6, 11]]


def test_columns_whose_means_sum_to_one_are_not_a_group():
    assert find_groups(np.array([[1.0, 1], [1, 0], [0, 1], [0, 0]])) is None


@pytest.mark.parametrize("class_count", [2, 3])
def test_weakly_penalized_one_hot_fit_needs_few_iterations(class_count, monkeypatch):
    rng = np.random.default_rng(0)
    X = make_one_hot(rng, 6000, [600, 40, 10, 4])
    y = draw_labels(rng, X, class_count)
    model = LogisticRegression(alpha=0.01).fit(sp.csr_matrix(X), y)
    assert estimate_gap(model, X, y) < 1e-9
    monkeypatch.setattr("berkson.solvers.cost_model.find_one_hot_groups", lambda _: None)
    assert model.n_iter_[0] < 0.6 * LogisticRegression(alpha=0.01).fit(sp.csr_matrix(X), y).n_iter_[0]


@pytest.mark.parametrize(
    ("n_rows", "n_columns", "rank", "noise"), [(200, 30, 3, 1e-3), (200, 30, 3, 1e-5), (20, 30, 20, 0)]
)
def test_weak_multinomial_lasso_of_low_rank_reaches_the_optimum(n_rows, n_columns, rank, noise):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, rank)) @ rng.normal(size=(rank, n_columns))
    X += noise * rng.normal(size=X.shape)
    y, alpha = rng.permutation(n_rows) % 7, 0.1 * noise or 1e-3
    model = LogisticRegression(alpha=alpha, l1_ratio=1, fit_intercept=False).fit(X, y)
    assert model.n_iter_[0] < 200
    assert estimate_gap(model, X, y) < 1e-9
