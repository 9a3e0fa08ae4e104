"""`hypothesis`, `cost` and `scale_features`, against the formulas in NumPy."""

import numpy as np
import pytest

from berkson import cost, hypothesis, scale_features


@pytest.mark.parametrize("container", [np.array, np.asfortranarray, np.float32, lambda X: X.astype(int)])
@pytest.mark.parametrize("n_rows", [7, 1024, 2013, 200_003])
def test_the_functions_follow_their_formulas(n_rows, container):
    rng = np.random.default_rng(0)
    X, y, theta = rng.integers(50, size=(n_rows, 5)) + 0.0, np.arange(n_rows) % 2, rng.normal(0, 0.05, 6)
    p = 1 / (1 + np.exp(-theta[0] - X @ theta[1:]))
    np.testing.assert_allclose(hypothesis(theta, container(X)), p, rtol=1e-12)
    assert cost(theta, container(X), y) == pytest.approx(-np.log(np.where(y, p, 1 - p)).mean(), rel=1e-12)
    np.testing.assert_allclose(scale_features(container(X)).X, (X - X.mean(axis=0)) / X.std(axis=0), atol=1e-10)
