"""Estimators pickled by berkson 0.1.0, against what that release computed from them."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from berkson import LogisticRegression, cross_check, summarize

DIRECTORY = Path(__file__).parent / "pickles_0_1_0"
NAMES = sorted(path.stem for path in DIRECTORY.glob("*.pickle"))
with np.load(DIRECTORY / "expected.npz") as archive:
    EXPECTED = dict(archive)
X = EXPECTED["X"]


def load_estimator(name):
    estimator = pickle.loads((DIRECTORY / f"{name}.pickle").read_bytes())
    return estimator, EXPECTED[f"y{len(estimator.classes_)}"]


def test_the_fixtures_cover_the_five_estimators():
    assert len({type(load_estimator(name)[0]) for name in NAMES}) == 5


@pytest.mark.parametrize("name", NAMES)
def test_predictions_are_unchanged(name):
    estimator, _ = load_estimator(name)
    np.testing.assert_array_equal(estimator.predict(X), EXPECTED[f"{name}.predict"])
    for method in ("predict_proba", "decision_function"):  # the last bits depend on the CPU
        np.testing.assert_allclose(getattr(estimator, method)(X), EXPECTED[f"{name}.{method}"], rtol=0, atol=1e-13)


@pytest.mark.parametrize("name", NAMES)
def test_a_refit_is_unchanged(name):
    estimator, y = load_estimator(name)
    np.testing.assert_allclose(estimator.fit(X[10:], y[10:]).predict_proba(X), EXPECTED[f"{name}.refit"], atol=1e-6)


@pytest.mark.parametrize("name", [name for name in NAMES if name.startswith("sgd")])
def test_partial_fit_continues_from_the_pickled_state(name):
    estimator, y = load_estimator(name)
    estimator.partial_fit(X[40:], y[40:]).partial_fit(X[:40], y[:40])
    np.testing.assert_allclose(estimator.predict_proba(X), EXPECTED[f"{name}.partial_fit"], rtol=1e-10)
    np.testing.assert_allclose(estimator.cost_history_, EXPECTED[f"{name}.cost_history"], rtol=1e-10)


@pytest.mark.parametrize("name", [name for name in NAMES if name != "sgd_partial_fit"])
def test_summarize_and_cross_check_accept_a_pickled_estimator(name):
    estimator, y = load_estimator(name)
    expected = estimator.predict_log_proba(X)[np.arange(len(y)), estimator.classes_.searchsorted(y)].sum()
    if estimator.class_weight is None:
        assert summarize(estimator, X, y).log_likelihood == pytest.approx(expected)
    assert cross_check(estimator, X, y).agrees


def test_feature_names_are_still_checked():
    estimator, _ = load_estimator("newton_data_frame")
    with pytest.raises(ValueError, match="same order"):
        estimator.predict(pd.DataFrame(X, columns=["b", "a", "c"]))


def test_a_parameter_that_a_pickle_lacks_gets_its_default():
    estimator = LogisticRegression(alpha=3)
    del estimator.tol
    assert pickle.loads(pickle.dumps(estimator)).get_params() == LogisticRegression(alpha=3).get_params()
