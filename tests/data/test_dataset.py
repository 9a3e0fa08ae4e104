"""`Dataset` gives NumPy's results in every store."""

import gc
import weakref

import numpy as np
import pytest
import scipy.sparse
from scipy.special import expit

from berkson.data.dataset import Dataset
from berkson.data.disk_store import DiskPartitionStore
from berkson.data.matrices import as_matrix
from berkson.data.memory_store import MemoryPartitionStore
from berkson.data.partition import Partition
from berkson.kernels import extension

N_ROWS = 60_000  # enough for two threads
RNG = np.random.default_rng(0)
X = RNG.normal(3, 2, (N_ROWS, 20)) * (RNG.random((N_ROWS, 20)) < 0.5)
LABELS, WEIGHTS = RNG.integers(2, size=N_ROWS, dtype=np.int32), RNG.integers(4, size=N_ROWS).astype(float)
OFFSET, COEF, INTERCEPT = RNG.normal(size=(N_ROWS, 1)), RNG.normal(size=(1, 20)) / 10, np.array([0.3])
PROBABILITIES = expit(X @ COEF.T + INTERCEPT + OFFSET)[:, 0]
LOG_LOSS = -WEIGHTS @ np.log(np.where(LABELS, PROBABILITIES, 1 - PROBABILITIES))
STORES = ["one thread", "two threads", "sparse", "memory store", "disk store"]


def make_dataset(store_name):
    partition = Partition(
        as_matrix(scipy.sparse.csr_array(X) if store_name == "sparse" else X), LABELS, WEIGHTS, OFFSET
    )
    if not store_name.endswith("store"):
        return Dataset.from_partition(partition, extension.BinomialLoss(), 1 if store_name == "one thread" else 2)
    parts = [partition.slice_rows(*row_range) for row_range in [(0, 7), (7, 7), (7, 40_000), (40_000, N_ROWS)]]
    store = MemoryPartitionStore(parts)
    if store_name == "disk store":
        store = DiskPartitionStore()
        for part in parts:
            store.append(part)
    return Dataset.from_store(store, extension.BinomialLoss())


@pytest.fixture(params=STORES)
def dataset(request):
    with make_dataset(request.param) as dataset:
        dataset.compute_column_statistics()
        yield dataset


def compute_loss(dataset, coef=COEF):
    return dataset.compute_loss_gradient(dataset.pack_theta(coef, INTERCEPT)).loss


def test_statistics_and_derivatives_match_numpy(dataset):
    assert (dataset.n_rows, dataset.n_columns, dataset.has_weights, dataset.has_offset) == (N_ROWS, 20, True, True)
    mean = np.average(X, axis=0, weights=WEIGHTS)
    np.testing.assert_allclose(dataset.mean, mean)
    np.testing.assert_allclose(dataset.variance, np.average((X - mean) ** 2, axis=0, weights=WEIGHTS))
    np.testing.assert_allclose(dataset.class_totals, np.bincount(LABELS, WEIGHTS))
    theta, Z = dataset.pack_theta(COEF, INTERCEPT), np.column_stack([np.ones(N_ROWS), X - dataset.center])
    result = dataset.compute_loss_gradient(theta)
    assert result.loss == pytest.approx(LOG_LOSS, rel=1e-12)
    np.testing.assert_allclose(result.gradient[0], WEIGHTS * (PROBABILITIES - LABELS) @ Z)
    hessian = Z.T * (WEIGHTS * PROBABILITIES * (1 - PROBABILITIES)) @ Z
    np.testing.assert_allclose(dataset.compute_hessian(theta), hessian, atol=1e-6)


def test_selected_columns_keep_their_statistics(dataset):
    subset, coef = dataset.select_columns([2, 5]), COEF * np.isin(np.arange(20), [2, 5])
    assert subset.mean.tolist() == dataset.mean[[2, 5]].tolist()
    assert compute_loss(subset, coef[:, [2, 5]]) == pytest.approx(compute_loss(dataset, coef), rel=1e-12)


def test_sampled_rows_estimate_the_loss(dataset):
    sample = dataset.sample_rows(5000)
    assert sample.n_rows == pytest.approx(5000, rel=0.3)
    assert compute_loss(sample) == pytest.approx(LOG_LOSS, rel=0.1)


def test_normalized_positive_weights_have_mean_one(dataset):
    normalized, row_count = dataset.normalize_weights(), np.count_nonzero(WEIGHTS)
    normalized.compute_column_statistics()
    assert normalized.total_weight == pytest.approx(row_count, rel=1e-12)
    assert compute_loss(normalized) == pytest.approx(LOG_LOSS * row_count / WEIGHTS.sum(), rel=1e-12)
    assert compute_loss(dataset) == pytest.approx(LOG_LOSS, rel=1e-12)


def test_with_loss_leaves_the_original_unchanged(dataset):
    brier_loss = WEIGHTS @ (PROBABILITIES - LABELS) ** 2 / 2
    assert compute_loss(dataset.with_loss(extension.BrierLoss())) == pytest.approx(brier_loss, rel=1e-12)
    assert compute_loss(dataset) == pytest.approx(LOG_LOSS, rel=1e-12)


@pytest.mark.parametrize("store_name", STORES)
def test_dataset_is_reusable_after_exit_and_freed_without_garbage_collection(store_name):
    dataset = make_dataset(store_name)
    for _ in range(2):
        with dataset:
            assert compute_loss(dataset) == pytest.approx(LOG_LOSS, rel=1e-12)
    reference = weakref.ref(dataset._runner)
    gc.disable()
    try:
        del dataset
        assert reference() is None
    finally:
        gc.enable()
