"""Gradient descent on sparse matrices takes the same steps as on their dense form."""

import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from berkson import BatchGDClassifier, StochasticGDClassifier, cross_check


def make_problem(n_classes=2, n_rows=120, seed=0):
    """Mostly zeros, with an empty row, an empty column and a full column."""
    rng = np.random.default_rng(seed)
    X = rng.integers(1, 4, (n_rows, 12)) * (rng.random((n_rows, 12)) < 0.3) / 2
    X[:, 0], X[:, 1], X[5] = rng.integers(4, 9, n_rows), 0, 0
    y = (X @ rng.normal(size=(12, n_classes)) / 9 + rng.gumbel(size=(n_rows, n_classes))).argmax(axis=1)
    offset = rng.normal(size=n_rows if n_classes == 2 else (n_rows, n_classes))
    return X, y, {"sample_weight": rng.integers(0, 4, n_rows), "offset": offset}


def assert_same_fit(actual, expected):
    for name in ("coef_", "intercept_", "cost_history_", "learning_rates_", "n_iter_"):
        assert_allclose(getattr(actual, name), getattr(expected, name), rtol=1e-8, atol=1e-11, err_msg=name)


OPTIONS = [
    {},
    {"alpha": 3.0},
    {"alpha": 3.0, "standardize": False, "learning_rate": 0.01},
    {"alpha": 3.0, "fit_intercept": False, "learning_rate": 0.02},
]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("estimator_class", [BatchGDClassifier, StochasticGDClassifier])
def test_fit_matches_dense_input_and_the_reference(estimator_class, n_classes, options):
    X, y, extra = make_problem(n_classes)
    actual, expected = (
        estimator_class(max_iter=4, tol=None, **options).fit(data, y, **extra) for data in (sp.csr_array(X), X)
    )
    assert_same_fit(actual, expected)
    assert cross_check(actual, sp.csr_array(X), y, **extra).agrees


@pytest.mark.parametrize("convert", [sp.csc_array, sp.coo_matrix, lambda X: sp.csr_array(X, dtype=np.float32)])
def test_brier_loss_on_other_sparse_formats(convert):
    X, y, _ = make_problem()
    estimators = (StochasticGDClassifier(loss="brier", max_iter=3, tol=None).fit(data, y) for data in (convert(X), X))
    assert_same_fit(*estimators)


@pytest.mark.parametrize("rate_times_decay", [0.99, 1.0])
def test_decay_that_underflows_the_multiplier(rate_times_decay):
    X, y, _ = make_problem(n_rows=400)
    options = {"alpha": rate_times_decay * 400 * 1024, "learning_rate": 1 / 1024, "max_iter": 2, "tol": None}
    assert_same_fit(*(StochasticGDClassifier(**options).fit(data, y) for data in (sp.csr_array(X), X)))


@pytest.mark.parametrize("mean", [0, 1e9], ids=["deferred centering", "far from zero"])
@pytest.mark.parametrize("batch_size", [1, 30])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_partial_fit_matches_dense_input(n_classes, batch_size, mean):
    X, y, extra = make_problem(n_classes)
    X[:, 0] += mean
    extra["sample_weight"] += batch_size == 1
    estimators = [StochasticGDClassifier(alpha=0.5, learning_rate=0.02) for _ in range(2)]
    for start in range(0, len(y), batch_size):
        rows = slice(start, start + batch_size)
        keywords = {name: values[rows] for name, values in extra.items()}
        for estimator, batch in zip(estimators, (sp.csr_array(X[rows]), X[rows]), strict=True):
            estimator.partial_fit(batch, y[rows], range(n_classes), **keywords)
        estimators[0] = pickle.loads(pickle.dumps(estimators[0])) if start == 60 else estimators[0]
    assert_allclose(estimators[0].coef_, estimators[1].coef_, rtol=1e-4 if mean else 1e-9, atol=1e-11)
    assert_allclose(estimators[0].cost_history_, estimators[1].cost_history_, rtol=1e-4 if mean else 1e-9)


def test_adaptive_partial_fit_matches_dense_input_without_standardizing():
    X, y, _ = make_problem()
    estimators = [StochasticGDClassifier(standardize=False) for _ in range(2)]
    for rows in np.split(np.arange(len(y)), 6):
        estimators[0].partial_fit(sp.csr_array(X[rows]), y[rows], [0, 1])
        estimators[1].partial_fit(X[rows], y[rows], [0, 1])
    assert_same_fit(*estimators)


def test_a_rejected_sparse_batch_changes_nothing():
    X, y, _ = make_problem()
    estimator = StochasticGDClassifier().partial_fit(sp.csr_array(X), y)
    expected = estimator.coef_.copy()
    X[70, 3] = np.nan
    with pytest.raises(ValueError, match="row 70, column 3"):
        estimator.partial_fit(sp.csr_array(X), y)
    assert_array_equal(estimator.coef_, expected)


def test_a_sparse_batch_allocates_nothing_for_each_column():
    X = sp.csr_array(([1.0, 2.0], ([0, 1], [5, 700_000])), shape=(2, 1 << 20))
    estimator = StochasticGDClassifier(alpha=0.1).partial_fit(X, [0, 1]).partial_fit(X, [0, 1])
    tracemalloc.start()
    estimator.partial_fit(X, [0, 1])
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 100_000


@pytest.mark.filterwarnings("ignore:Gradient descent stopped short")
@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("options", [{"tol": None, "standardize": False}, {"tol": 1e-3}, {"loss": "brier"}], ids=str)
def test_an_epoch_that_runs_beside_the_previous_evaluation_changes_nothing(is_sparse, options):
    X, y, _ = make_problem(n_rows=100_000)
    X = sp.csr_array(X) if is_sparse else X
    expected, actual = (StochasticGDClassifier(max_iter=12, n_threads=count, **options).fit(X, y) for count in (1, 2))
    assert 0 in expected.learning_rates_[:-1]  # an epoch was rejected, so the one that followed it was discarded
    assert_same_fit(actual, expected)


@pytest.mark.parametrize("learning_rate", ["auto", 0.01])
@pytest.mark.parametrize(("value", "message"), [(np.nan, "row 70, column 3"), (1e200, "column 3 of X are larger")])
@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array])
def test_a_fit_that_needs_no_statistics_still_rejects_invalid_values(convert, learning_rate, value, message):
    X, y, _ = make_problem()
    X[70, 3] = value
    with pytest.raises(ValueError, match=message):
        StochasticGDClassifier(learning_rate=learning_rate, standardize=False, tol=None).fit(convert(X), y)


def test_duplicate_entries_of_a_batch_are_summed():
    X, y, _ = make_problem()
    X = sp.csr_array(X)
    halves = sp.csr_array((X.data.repeat(2) / 2, X.indices.repeat(2), 2 * X.indptr), shape=X.shape)
    assert_same_fit(*(StochasticGDClassifier().partial_fit(X, y).partial_fit(batch, y) for batch in (halves, X)))
