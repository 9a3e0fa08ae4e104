"""Transformations that must not change the solution."""

import numpy as np
import pytest
import scipy.sparse as sp
from optimum import assert_same_fit, get_theta, make_problem

from berkson import LogisticRegression

PENALTIES = [{"alpha": 0}, {"alpha": 2}, {"alpha": 2, "l1_ratio": 0.5}, {"alpha": 4, "l1_ratio": 1}]


@pytest.fixture(params=[(2, 0), (2, 1), (3, 2), (5, 3)], ids=lambda param: "{} classes, seed {}".format(*param))
def data(request):
    classes, seed = request.param
    return *make_problem(classes=classes, seed=seed, density=0.7), np.random.default_rng(seed)


@pytest.fixture(params=PENALTIES, ids=str)
def fit_model(request):
    def fit_model(*args, **options):
        return LogisticRegression(**request.param, **options, tol=1e-15).fit(*args)

    return fit_model


def test_the_order_of_rows_and_columns(data, fit_model):
    X, y, rng = data
    rows, columns = rng.permutation(len(y)), rng.permutation(X.shape[1])
    shuffled = fit_model(X[rows][:, columns], y[rows])
    shuffled.coef_ = shuffled.coef_[:, np.argsort(columns)]
    assert_same_fit(shuffled, fit_model(X, y))


def test_units_and_origins_when_standardized(data, fit_model):
    X, y, rng = data
    units = 10 ** rng.uniform(-8, 8, X.shape[1])
    transformed = (X + rng.uniform(-1e5, 1e5, X.shape[1])) * units
    model, other = fit_model(X, y, standardize=True), fit_model(transformed, y, standardize=True)
    np.testing.assert_allclose(other.coef_ * units, model.coef_, atol=1e-6)
    np.testing.assert_allclose(other.predict_proba(transformed), model.predict_proba(X), atol=1e-6)


def test_standardizing_is_penalizing_scaled_columns(data, fit_model):
    X, y, _ = data
    scaled = fit_model((X - X.mean(axis=0)) / X.std(axis=0), y)
    np.testing.assert_allclose(fit_model(X, y, standardize=True).coef_ * X.std(axis=0), scaled.coef_, atol=1e-6)


@pytest.mark.parametrize("options", [{}, {"standardize": True, "class_weight": "balanced"}], ids=str)
def test_weights_are_repeats_and_zero_drops_a_row(data, fit_model, options):
    X, y, rng = data
    counts = rng.integers(0, 4, len(y))
    X[counts == 0] = -1e200
    assert_same_fit(
        fit_model(X, y, counts, **options), fit_model(X.repeat(counts, axis=0), y.repeat(counts), **options)
    )


def test_class_weights_are_row_weights(data, fit_model):
    X, y, _ = data
    assert_same_fit(fit_model(X, y, class_weight={1: 3.5}), fit_model(X, y, np.where(y == 1, 3.5, 1)))


@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"fit_intercept": False}], ids=str)
def test_sparse_is_dense(data, fit_model, options):
    X, y, _ = data
    assert_same_fit(fit_model(sp.csr_array(X), y, **options), fit_model(X, y, **options))


def test_a_warm_start_from_anywhere(data, fit_model):
    X, y, rng = data
    warm_started = fit_model(X, y, warm_start=True)
    warm_started.coef_ = 30 * rng.normal(size=warm_started.coef_.shape)
    warm_started.intercept_ = warm_started.intercept_ + 5
    assert_same_fit(warm_started.fit(X, y), fit_model(X, y))


def test_an_offset_along_a_column_is_subtracted_from_its_coefficient(data):
    X, y, _ = data
    without_offset = LogisticRegression(alpha=0).fit(X, y)
    multipliers = np.linspace(-1, 1, len(without_offset.coef_))
    offset = np.outer(X[:, 2], multipliers)
    model = LogisticRegression(alpha=0).fit(X, y, offset=offset)
    np.testing.assert_allclose(model.coef_[:, 2], without_offset.coef_[:, 2] - multipliers, atol=1e-8)
    np.testing.assert_allclose(model.predict_proba(X, offset=offset), without_offset.predict_proba(X), atol=1e-8)
    with pytest.raises(ValueError, match="offset"):
        model.predict(X)


def test_a_penalty_factor_is_a_change_of_units(data):
    X, y, _ = data
    units = np.array([1, 2, 0.5, 3, 1e7])
    factors = np.append(1 / units[:-1] ** 2, 0)
    model = LogisticRegression(alpha=20, penalty_factor=factors).fit(X, y)
    np.testing.assert_allclose(model.coef_, LogisticRegression(alpha=20).fit(X * units, y).coef_ * units, atol=1e-6)


def test_softmax_with_an_impossible_class_is_binary():
    X, y = make_problem()
    y[0] = 2
    offset = np.zeros((len(y), 3))
    offset[:, 2] = np.where(y == 2, 500, -500)
    # Each of the two classes carries half of the difference between them, which halves the penalty.
    softmax = LogisticRegression(alpha=4, fit_intercept=False).fit(X, y, offset=offset)
    binary = LogisticRegression(alpha=2, fit_intercept=False).fit(X[1:], y[1:])
    np.testing.assert_allclose(softmax.coef_[1] - softmax.coef_[0], binary.coef_[0], atol=1e-6)


def test_unpenalized_softmax_sums_to_zero_over_classes():
    np.testing.assert_allclose(
        get_theta(LogisticRegression(alpha=0).fit(*make_problem(classes=4))).sum(axis=0), 0, atol=1e-12
    )


@pytest.mark.parametrize(
    ("shape", "options"),
    [((120_000, 12, 2), {}), ((40_000, 12, 3), {}), ((8_000, 150, 2), {"l1_ratio": 1, "alpha": 30})],
    ids=str,
)
def test_repeats_give_the_same_bits_and_other_thread_counts_the_same_solution(shape, options):
    X, y = make_problem(*shape)
    one, two, again, three = (LogisticRegression(n_threads=count, **options).fit(X, y) for count in (1, 2, 2, 3))
    np.testing.assert_array_equal(get_theta(two), get_theta(again))
    assert_same_fit(one, two, 1e-9)
    assert_same_fit(one, three, 1e-9)
