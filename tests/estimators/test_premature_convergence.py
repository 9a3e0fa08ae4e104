"""Problems on which Newton's decrement is tiny long before the optimum, or on which a Hessian approximation is poor."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import softmax

from berkson import ColumnRangeError, LogisticRegression, SeparationError, logistic_path


@pytest.mark.parametrize("penalty", [{"alpha": 0}, {"l1_ratio": 0}, {"l1_ratio": 1}], ids=str)
@pytest.mark.parametrize("outlier", [999_999_999, 1e15, 1e30])
@pytest.mark.parametrize("n_rows", [300, 20_000])
def test_a_correctly_classified_outlier_does_not_affect_the_fit(n_rows, outlier, penalty):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 5))
    y = X.sum(axis=1) + rng.logistic(size=n_rows) > 0
    X[0, 2], y[0] = outlier, True
    expected = LogisticRegression(**penalty).fit(X[1:], y[1:])
    assert LogisticRegression(**penalty).fit(X, y).coef_ == pytest.approx(expected.coef_, rel=1e-4)


def test_outliers_in_one_row_are_not_collinearity_and_do_not_hide_separation():
    rng = np.random.default_rng(3)
    X = rng.normal(size=(500, 3))
    y = X.sum(axis=1) + rng.logistic(size=500) > 0
    X[0, :2], y[0] = 1e20, True
    expected = LogisticRegression(alpha=0).fit(X[1:], y[1:])
    assert LogisticRegression(alpha=0).fit(X, y).coef_ == pytest.approx(expected.coef_, rel=1e-6)
    X[0, 1] = 0
    with pytest.raises(SeparationError) as caught:
        LogisticRegression(alpha=0).fit(X, X[:, 2] > 0)
    assert 2 in caught.value.columns


@pytest.mark.parametrize("alpha", [0, 1])
def test_one_outlier_does_not_mask_another(alpha):
    rng = np.random.default_rng(4)
    X = rng.normal(size=(300, 4))
    y = X.sum(axis=1) + rng.logistic(size=300) > 0
    X[[0, 1, 2], [0, 1, 2]], y[:3] = [1e20, 3e20, 1e17], True
    expected = LogisticRegression(alpha=alpha).fit(X[3:], y[3:])
    assert LogisticRegression(alpha=alpha).fit(X, y).coef_ == pytest.approx(expected.coef_, rel=1e-6)


def compute_ridge_gradient(coef, intercept, X, y, alpha):
    residuals = softmax(X @ coef.T + intercept, axis=1) - np.eye(len(coef))[y]
    return residuals.T @ X + alpha * coef


def test_a_class_of_one_row_along_a_ridge_path():
    rng = np.random.default_rng(1)
    X = rng.poisson(np.exp(1.5 * rng.normal(size=(2000, 1)))) * 100.0
    y = np.append(4, rng.integers(4, size=1999))
    path = logistic_path(X, y, l1_ratio=0, alphas=25)
    for alpha, coef, intercept in zip(path.alphas, path.coefs, path.intercepts, strict=True):
        assert np.abs(compute_ridge_gradient(coef, intercept, X, y, alpha)).max() < 1e-3 * np.linalg.norm(X)


def test_softmax_coefficients_sum_to_zero_after_many_iterations():
    rng = np.random.default_rng(2)
    X, y = rng.normal(size=(12, 60)) * 10 ** rng.uniform(-4, 4, 60), np.arange(12) % 5
    model = LogisticRegression(alpha=0.01).fit(X, y, np.where(np.arange(12) < 2, 1e6, 1))
    assert np.abs(model.coef_.sum(axis=0)).max() < 1e-12 * np.abs(model.coef_).max()


@pytest.mark.parametrize("penalty", [{"alpha": 0}, {"l1_ratio": 0}, {"l1_ratio": 1}], ids=str)
@pytest.mark.parametrize("outlier", [1e14, 1e30, 1e60, 1e100, 1e130])
@pytest.mark.parametrize("classes", [2, 3])
def test_huge_value_gives_the_optimum_or_names_its_column(classes, outlier, penalty):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 2))
    y = np.digitize(X.sum(axis=1) + rng.logistic(size=600), np.arange(classes - 1))
    expected = LogisticRegression(**penalty).fit(X[1:], y[1:])
    X[0, 1], y[0] = -outlier, 0
    try:
        assert LogisticRegression(**penalty).fit(X, y).coef_ == pytest.approx(expected.coef_, abs=1e-5)
    except ColumnRangeError as error:
        assert (error.columns, outlier > 1e50) == ([1], True)


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("seed", range(4))
def test_a_saturated_outlier_does_not_hide_the_gradient_of_a_sparse_column(seed, l1_ratio):
    rng = np.random.default_rng(seed)
    X = sp.csr_array(rng.random((3000, 1200)) * (rng.random((3000, 1200)) < 0.008))
    y = X @ rng.normal(size=1200) + rng.logistic(size=3000) > 0
    expected = LogisticRegression(alpha=0.5, l1_ratio=l1_ratio, tol=1e-7).fit(X, y).coef_[0]
    columns = rng.choice(np.flatnonzero(np.abs(expected) > 0.1), 3, replace=False)
    outliers = sp.csr_array((np.full(3, 2e6), (np.arange(3), columns)), (3, 1200))
    model = LogisticRegression(alpha=0.5, l1_ratio=l1_ratio).fit(
        sp.vstack([X, outliers]), [*y, *(expected[columns] > 0)]
    )
    assert model.coef_[0] == pytest.approx(expected, abs=2e-3)
