"""`fit_many` against one estimator for each group."""

from contextlib import nullcontext

import numpy as np
import pytest
import scipy.sparse as sp
from optimum import get_theta, make_problem

from berkson import LogisticRegression, SeparationError, fit_many

OPTIONS = [
    {},
    {"alpha": 0},
    {"C": 0.3, "l1_ratio": 1},
    {"alpha": 3, "l1_ratio": 0.5, "standardize": True, "penalty_factor": [0, 1, 2]},
    {"class_weight": "balanced", "fit_intercept": False},
    {"class_weight": {1: 3}},
]


@pytest.mark.parametrize("container", [np.asarray, np.asfortranarray, sp.csr_array])
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_each_group_gets_its_own_fit(options, classes, container):
    X, y = make_problem(900, 3, classes)
    rng = np.random.default_rng(1)
    groups = rng.choice(["north", "east", "south", "west"], len(y), p=[0.4, 0.3, 0.2, 0.1])
    X[groups == "east"] = 1000 * X[groups == "east"] + 1e5
    weights, offset = rng.integers(3, size=len(y)), rng.normal(size=(len(y), classes if classes > 2 else 1))
    fits = fit_many(container(X), y, groups, weights, offset, **options)
    assert fits.groups.tolist() == ["east", "north", "south", "west"]
    assert set(fits.status) == {"ok"}
    for name, coef, intercept in zip(fits.groups, fits.coefs, fits.intercepts, strict=True):
        in_group = groups == name
        expected = LogisticRegression(**options).fit(X[in_group], y[in_group], weights[in_group], offset[in_group])
        np.testing.assert_allclose(np.column_stack([intercept, np.atleast_2d(coef)]), get_theta(expected), 1e-6, 1e-8)


def test_a_failing_group_gets_a_status_and_does_not_affect_the_others():
    X, y = make_problem(800, 3)
    groups, weights = np.arange(800) // 100, np.ones(800)
    y[groups == 1] = X[groups == 1, 0] > 0
    y[groups == 2] = 1
    X[groups == 3, 2] = X[groups == 3, 0]
    X[groups == 4, 1] *= 1e200
    weights[groups == 5] = 0
    X[groups == 6, 1] = np.where(np.arange(100) < 30, y[groups == 6], 0)
    fits = fit_many(X, y, groups, weights, alpha=0)
    expected = ["ok", "separated", "one class", "collinear", "out of range", "one class", "separated", "ok"]
    assert fits.status.tolist() == expected
    assert np.isnan(fits.coefs).all(axis=1).tolist() == [status not in ("ok", "collinear") for status in expected]
    reduced = LogisticRegression(alpha=0).fit(X[300:400, :2], y[300:400])
    np.testing.assert_allclose(fits.coefs[3], [*reduced.coef_[0], 0])
    np.testing.assert_allclose(fits.coefs[7], LogisticRegression(alpha=0).fit(X[700:], y[700:]).coef_[0])


def test_a_group_that_lacks_one_of_three_classes():
    X, y = make_problem(200, 3, 3)
    y[100:] = y[100:] > 0
    assert fit_many(X, y, np.arange(200) // 100).status.tolist() == ["ok", "missing class"]


def test_threads_do_not_change_the_fits():
    X, y = make_problem(60_000, 4)
    groups = np.arange(len(y)) % 700
    single_threaded, multithreaded = (fit_many(X, y, groups, n_threads=count) for count in (1, 3))
    np.testing.assert_allclose(single_threaded.coefs, multithreaded.coefs, atol=1e-12)


def test_invalid_values_are_reported_by_their_original_row_index():
    X, y = make_problem(200, 3)
    groups = np.arange(200) % 4
    for invalid_groups in (
        [*groups[:5], None, *groups[6:]],
        [*"abcde", np.nan, *"a" * 194],
        np.where(np.arange(200) == 5, np.nan, 1),
    ):
        with pytest.raises(ValueError, match=r"groups .* row 5"):
            fit_many(X, y, invalid_groups)
    X[13, 2] = np.nan
    with pytest.raises(ValueError, match="row 13, column 2"):
        fit_many(X, y, groups)


@pytest.mark.filterwarnings("ignore::berkson.CollinearityWarning")
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "options", [{"alpha": 0}, {"alpha": 0, "fit_intercept": False}, {"penalty_factor": [1, 0, 0, 1]}]
)
def test_separated_groups_are_those_whose_own_fit_raises(options, classes, container):
    rng = np.random.default_rng(0)
    groups = np.arange(60).repeat(12 * classes)
    X = np.column_stack([rng.normal(size=(len(groups), 2)), np.eye(3)[rng.integers(3, size=len(groups))][:, 1:]])
    y = np.digitize(X[:, 0] - X[:, 1] + groups % 3 * rng.logistic(size=len(groups)), np.arange(classes - 1))
    weights = rng.choice([0, 1, 2], len(y), p=[0.1, 0.6, 0.3])
    statuses = fit_many(container(X), y, groups, weights, **options).status
    assert {"ok", "separated"} <= set(statuses)
    for group in np.flatnonzero(statuses != "missing class"):
        rows = groups == group
        with pytest.raises(SeparationError) if statuses[group] == "separated" else nullcontext():
            LogisticRegression(**options).fit(X[rows], y[rows], weights[rows])


def test_huge_value_does_not_give_a_wrong_fit():
    X, y = make_problem(200, 2, 2)
    expected = LogisticRegression().fit(X[1:], y[1:]).coef_[0]
    X[0, 0], y[0] = 1e130 * np.sign(expected[0]), 1
    fits = fit_many(X, y, np.zeros(200))
    assert fits.status[0] == "out of range" or np.allclose(fits.coefs[0], expected)
