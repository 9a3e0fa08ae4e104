import mpmath
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.sparse import csr_matrix
from scipy.special import softmax

from berkson import LogisticRegression, SeparationError, cross_check, summarize
from berkson.data.partition import Partition
from berkson.kernels import extension

X = np.random.default_rng(0).normal(size=(200, 3))


@pytest.mark.parametrize("convert", [np.asarray, np.asfortranarray, csr_matrix, pd.DataFrame])
def test_proportions_match_statsmodels(convert):
    proportions, weights, offset = np.random.default_rng(1).uniform(size=(3, 200))
    expected = sm.GLM(proportions, sm.add_constant(X), sm.families.Binomial(), offset, var_weights=weights).fit()
    model = LogisticRegression(alpha=0).fit_proba(convert(X), proportions, weights, offset)
    assert_allclose([*model.intercept_, *model.coef_[0]], expected.params, atol=1e-6)


def test_multinomial_probabilities_recover_their_coefficients():
    coef = np.random.default_rng(2).normal(size=(4, 3))
    model = LogisticRegression(alpha=0).fit_proba(pd.DataFrame(X, columns=[*"abc"]), softmax(X @ coef.T, axis=1))
    assert_allclose(model.coef_, coef - coef.mean(axis=0), atol=1e-6)
    assert model.feature_names_in_.tolist() == [*"abc"]


def test_class_without_probability_keeps_its_column():
    model = LogisticRegression().fit_proba(X, np.tile([0.25, 0, 0.75], (200, 1)))
    assert_allclose(model.predict_proba(X[:1]), [[0.25, 0, 0.75]], atol=1e-6)


def test_separation_is_detected():
    with pytest.raises(SeparationError):
        LogisticRegression(alpha=0).fit_proba([[1], [2], [3]], [0, 0.5, 1])


@pytest.mark.parametrize(
    ("features", "probabilities", "message"),
    [
        ([[1], [2]], [0.5, 1.5], "1.5 at row 1"),
        ([[1], [2]], [np.nan, 0.5], "nan at row 0"),
        ([[1], [2]], [[0.5, 0.5], [0.5, 0.25]], "row 1 sums to 0.75"),
        ([[1], [2]], [0.5], "shape"),
        ([[1], [np.nan]], [0.5, 0.5], "row 1"),
    ],
)
def test_invalid_input_is_rejected(features, probabilities, message):
    with pytest.raises(ValueError, match=message):
        LogisticRegression().fit_proba(features, probabilities)


def make_probabilities(X, n_classes):
    logits = 2 * X @ np.random.default_rng(3).normal(size=(X.shape[1], n_classes)) / np.sqrt(X.shape[1])
    return softmax(logits + np.random.default_rng(4).normal(size=logits.shape), axis=1)


@pytest.mark.parametrize("options", [{}, {"alpha": 0.01}, {"alpha": 2, "l1_ratio": 1}, {"class_weight": "balanced"}])
@pytest.mark.parametrize("shape", [(300, 4, 3), (40_000, 3, 2), (1500, 40, 12), (60, 300, 2), (60, 300, 6)])
def test_fit_matches_repeated_rows(shape, options):
    n_rows, n_columns, n_classes = shape
    features = np.random.default_rng(5).normal(size=(n_rows, n_columns))
    probabilities = make_probabilities(features, n_classes)
    model = LogisticRegression(**options).fit_proba(features, probabilities)
    rows = features.repeat(n_classes, axis=0), np.tile(np.arange(n_classes), n_rows), probabilities.ravel()
    expected = LogisticRegression(**options).fit(*rows)
    assert_allclose(model.predict_proba(features), expected.predict_proba(features), atol=2e-4)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_reference_agrees(n_classes):
    probabilities = make_probabilities(X[:40], n_classes)
    model = LogisticRegression(l1_ratio=0.5).fit_proba(X[:40], probabilities)
    assert cross_check(model, X[:40], probabilities).agrees


def test_summary_has_robust_errors():
    proportions = make_probabilities(X, 2)[:, 1]
    expected = sm.GLM(proportions, sm.add_constant(X), sm.families.Binomial()).fit(cov_type="HC0")
    summary = summarize(LogisticRegression(alpha=0).fit_proba(X, proportions), X, proportions)
    assert_allclose(summary.std_error, expected.bse, rtol=1e-6)


def test_collinear_column_is_aliased():
    proportions = make_probabilities(X, 2)[:, 1]
    with pytest.warns(UserWarning, match="collinear"):
        model = LogisticRegression(alpha=0).fit_proba(np.column_stack([X, X[:, 0]]) + 5, proportions)
    expected = LogisticRegression(alpha=0).fit_proba(X + 5, proportions)
    assert_allclose([*model.intercept_, *model.coef_[0]], [*expected.intercept_, *expected.coef_[0], 0], rtol=1e-6)


@pytest.mark.parametrize("weights", [None, np.ones(1)])
@pytest.mark.parametrize("margin", [-700, -40, -1e-9, 0, 3, 40, 700])
@pytest.mark.parametrize("label", [(1, 0), (0, 1), (0.25, 0.75), (1, 0, 0), (0, 1, 0), (0.125, 0.25, 0.625)])
def test_loss_and_gradient_match_mpmath(label, margin, weights):
    labels = np.array([label if len(label) > 2 else label[1]], float)
    block = Partition(np.zeros((1, 1)), labels, weights).open_block(extension.make_soft_loss(len(label)))
    logits = [0, margin, -margin / 2][: len(label)]
    theta = np.column_stack([logits, np.zeros(len(label))])[1 if len(label) == 2 else 0 :]
    actual = block.compute_loss_gradient(theta)
    with mpmath.workdps(400):
        log_sum = mpmath.log(sum(map(mpmath.exp, logits)))
        loss = float(sum(p * (log_sum - logit) for p, logit in zip(label, logits, strict=True)))
        gradient = [float(mpmath.exp(logit - log_sum) - p) for p, logit in zip(label, logits, strict=True)]
    assert actual.loss == pytest.approx(loss, rel=1e-13, abs=1e-300)
    assert_allclose(actual.gradient[:, 0], gradient[-len(theta) :], rtol=1e-13, atol=1e-300)
