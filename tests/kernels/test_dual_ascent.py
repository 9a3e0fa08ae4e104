"""Fits that start from dual coordinate ascent, checked against the gradient that NumPy computes."""

import numpy as np
import pytest
import scipy.sparse as sp
from optimum import estimate_gap
from scipy.special import log_softmax

from berkson import LogisticRegression, logistic_path


def make_wide_problem(is_sparse, class_count, n_rows=150, n_columns=900):
    rng = np.random.default_rng(class_count)
    X = rng.normal(size=(n_rows, n_columns)) + 0.3
    if is_sparse:
        X = sp.csr_matrix(X * (rng.random(X.shape) < np.geomspace(0.3, 0.002, n_columns)))
    return X, rng.permutation(n_rows) % class_count


def bound_gap(X, y, coef, intercept, strengths, weights=None, offset=0):
    """Bound the relative gap by strong convexity. `intercept` is None if it is not fitted."""
    weights = np.ones(len(y)) if weights is None else weights
    raw_predictions = X @ coef.T + (0 if intercept is None else intercept) + offset
    logs = log_softmax(np.pad(raw_predictions, ((0, 0), (int(len(coef) == 1), 0))), axis=1)
    residuals = weights[:, None] * (np.exp(logs) - np.eye(logs.shape[1])[y])[:, -len(coef) :]
    value = (strengths * coef**2).sum() / 2 - weights @ logs[np.arange(len(y)), y]
    bound = (((X.T @ residuals).T + strengths * coef) ** 2 / strengths).sum() / 2
    if intercept is not None:
        bound += (residuals.sum(axis=0) ** 2 / np.abs(residuals).sum(axis=0)).sum()
    return bound / value


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("class_count", [2, 3, 37])
@pytest.mark.parametrize(("alpha", "fit_intercept"), [(1e-6, True), (0.1, True), (0.1, False)])
@pytest.mark.usefixtures("extension")
def test_wide_fit_needs_few_newton_iterations(is_sparse, class_count, alpha, fit_intercept):
    X, y = make_wide_problem(is_sparse, class_count)
    model = LogisticRegression(alpha=alpha, fit_intercept=fit_intercept).fit(X, y)
    assert model.n_iter_[0] <= 4
    assert bound_gap(X, y, model.coef_, model.intercept_ if fit_intercept else None, alpha) < 1e-8


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("class_count", [2, 5])
@pytest.mark.usefixtures("extension")
def test_weights_offsets_and_scaled_penalties(is_sparse, class_count):
    X, y = make_wide_problem(is_sparse, class_count)
    rng = np.random.default_rng(0)
    weights, factors = rng.integers(4, size=len(y)).astype(float), rng.uniform(0.5, 2, X.shape[1])
    offset = rng.normal(size=(len(y), 1 if class_count == 2 else class_count))
    model = LogisticRegression(alpha=0.01, standardize=True, penalty_factor=factors)
    model.fit(X, y, weights, offset=offset.squeeze())
    dense = X.toarray() if is_sparse else X
    variances = np.average((dense - np.average(dense, 0, weights)) ** 2, 0, weights)
    strengths = 0.01 * factors * np.where(variances > 0, variances, 1)
    assert model.n_iter_[0] <= 4
    assert bound_gap(X, y, model.coef_, model.intercept_, strengths, weights, offset) < 1e-8


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.usefixtures("extension")
def test_equal_rows_with_different_labels(is_sparse, class_count):
    X, y = make_wide_problem(is_sparse, class_count, n_columns=500)
    X, y = X[np.r_[:150, :20, :5]], np.r_[y, (y[:20] + 1) % class_count, y[:5]]
    model = LogisticRegression(alpha=1e-2).fit(X, y)
    assert model.n_iter_[0] <= 10
    assert estimate_gap(model, X, y) < 1e-9


@pytest.mark.usefixtures("extension")
def test_newton_finishes_when_the_ascent_stalls():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200, 60)) @ rng.normal(size=(60, 800)), rng.integers(2, size=200)
    model = LogisticRegression(alpha=1e-2).fit(X, y)
    assert model.n_iter_[0] > 10
    assert bound_gap(X, y, model.coef_, model.intercept_, 1e-2) < 1e-8


@pytest.mark.parametrize("is_sparse", [False, True])
def test_path_resumes_the_ascent(is_sparse):
    X, y = make_wide_problem(is_sparse, 4)
    path = logistic_path(X, y, alphas=np.geomspace(1e4, 1e-4, 9), l1_ratio=0)
    for alpha, coef, intercept in zip(path.alphas, path.coefs, path.intercepts, strict=True):
        assert bound_gap(X, y, coef, intercept, alpha) < 1e-8


@pytest.mark.parametrize("order", "CF")
def test_row_gram_matches_numpy(extension, order):
    rng = np.random.default_rng(0)
    X, scale = np.asarray(1e6 + rng.normal(size=(53, 301)), order=order), rng.random(301)
    weights = np.ones(53)
    X[50], X[7], weights[7] = X[2], 1e200, 0
    products = extension.RowGram(extension.DenseMatrix(X), X[0].copy(), scale, weights)
    for method in products.copy_strip, products.multiply_strip:
        for strip in range(products.strip_count):
            method(strip)
    rows = (X - X[0]) * scale * weights[:, None]
    np.testing.assert_allclose(products.gram, rows @ rows.T, atol=2e-4)
    assert products.keys[50] == products.keys[2] != products.keys[3]
