"""Separation by one column or one reference level, against its definition."""

import numpy as np
import pytest
import scipy.sparse as sp

from berkson.data.dataset import Dataset
from berkson.data.matrices import as_matrix
from berkson.data.partition import Partition
from berkson.diagnostics import single_columns
from berkson.kernels import extension


def make_dataset(X, y, weights):
    dataset = Dataset.from_partition(
        Partition(as_matrix(X), y.astype(np.int32), weights), extension.make_loss(y.max() + 1)
    )
    dataset.compute_column_statistics()
    return dataset


def is_separating(values, y, fit_intercept):
    for threshold in np.unique(values) if fit_intercept else [0]:
        for label in np.unique(y):
            margins = np.where(y == label, 1, -1) * (values - threshold)
            if margins.any() and ((margins >= 0).all() or (margins <= 0).all()):
                return True
    return False


@pytest.mark.parametrize("container", [np.asarray, np.asfortranarray, sp.csr_array])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("sample_size", [3, 2000])
def test_finds_exactly_the_separating_columns(container, fit_intercept, class_count, sample_size, monkeypatch):
    monkeypatch.setattr(single_columns, "_SAMPLE_SIZE", sample_size)
    rng = np.random.default_rng(class_count)
    y, weights = np.arange(18) % class_count, (np.arange(18) % 5 > 0) * 0.5
    X = rng.integers(-1, 3, (18, 300)) * (rng.random((18, 300)) < rng.random(300)) + rng.choice([0, 0, 2], 300)
    X += (y[:, None] == 1) * rng.choice([0, 0, 2, -3], 300)
    is_used = weights > 0
    expected = [j for j in range(300) if is_separating(X[is_used, j], y[is_used], fit_intercept)]
    assert 20 < len(expected) < 280
    dataset = make_dataset(container(X), y, weights)
    assert single_columns.find_single_separating_columns(dataset, fit_intercept) == expected


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_finds_reference_levels_that_lack_a_class(container):
    y = np.array([0, 0, 1, 1, 2, 2, 2])
    codes = [[0, 1, 0, 2, 0, 1, 1], [0, 1, 0, 2, 1, 2, 0], [1, 1, 2, 2, 1, 2, 0]]  # the last row has weight 0
    X = np.hstack([np.eye(3)[code][:, 1:] for code in codes])
    dataset = make_dataset(container(X), y, np.array([1, 2, 3, 1, 0.1, 1, 0]))
    assert single_columns.find_separating_references(dataset, [slice(0, 2), slice(2, 4), slice(4, 6)]) == [1]
