"""The mapping from glmnet's options that docs/python.md gives. The expected values are from glmnet 5.0."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from berkson import LogisticRegression, fit_many, logistic_path


@pytest.fixture
def loans():
    return pd.read_csv(Path(__file__).parents[2] / "examples/loans.csv").dropna()


def test_weighted_binary_fit(loans):
    # glmnet(x, default, "binomial", weights=grade, alpha=.3, lambda=.02, penalty.factor=1:3, thresh=1e-14)
    model = LogisticRegression(
        alpha=0.02 * loans["grade"].sum(), l1_ratio=0.3, standardize=True, penalty_factor=[0.5, 1, 1.5]
    ).fit(loans[["income", "age", "grade"]], loans["default"], loans["grade"])
    assert_allclose([*model.intercept_, *model.coef_[0]], [0.454077688, -0.051495555, 0.041632527, -0.027714508], 1e-4)


def test_multinomial_intercepts_sum_to_zero_under_l1(loans):
    # glmnet(x, region, "multinomial", alpha=.3, lambda=.01, thresh=1e-14)
    expected = [-0.1299937, 0.0725648, 0.0574288]
    X, y, alpha = loans[["income", "age"]], loans["region"], 0.01 * len(loans)
    options = {"l1_ratio": 0.3, "standardize": True}
    assert_allclose(LogisticRegression(alpha=alpha, **options).fit(X, y).intercept_, expected, atol=1e-5)
    assert_allclose(logistic_path(X, y, alphas=[alpha], **options).intercepts[0], expected, atol=1e-5)
    assert_allclose(fit_many(X, y, np.zeros(len(y)), alpha=alpha, **options).intercepts[0], expected, atol=1e-5)
