"""The reference against independent answers, and `cross_check` on correct and incorrect models."""

import ast
import inspect

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import approx_fprime
from sklearn.linear_model import LogisticRegression as SklearnLogisticRegression

from berkson import (
    BatchGDClassifier,
    FirthClassifier,
    LogisticRegression,
    LogisticRegressionCV,
    StochasticGDClassifier,
    cross_check,
    reference,
)


def make_sample(classes=2, n_rows=60, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 3))
    y = (X @ rng.normal(size=(3, classes)) / 2 + rng.gumbel(size=(n_rows, classes))).argmax(axis=1)
    return X * [1, 3, 0.5] + [0, 2, -1], y


def make_weights_and_offset(classes, n_rows=60):
    rng = np.random.default_rng(1)
    offset = rng.normal(size=n_rows if classes == 2 else (n_rows, classes))
    return {"sample_weight": rng.integers(0, 4, n_rows), "offset": offset}


def test_the_reference_is_plain_python():
    nodes = list(ast.walk(ast.parse(inspect.getsource(reference))))
    imported = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    imported |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    assert imported == {"math", "collections.abc", "dataclasses"}
    assert not any(isinstance(node, ast.comprehension) for node in nodes)


def test_extreme_raw_predictions_neither_overflow_nor_lose_the_small_probability():
    assert reference.hypothesis([[0.0, 1.0]], [900.0]) == [0.0, 1.0]
    assert reference.compute_log_probabilities([[0.0, 1.0]], [50.0]) == pytest.approx(
        [-50, -np.exp(-50)], rel=1e-15, abs=0
    )


@pytest.mark.parametrize("classes", [2, 3])
def test_derivatives_match_finite_differences(classes):
    X, y = make_sample(classes)
    problem = reference.plain_problem(X.tolist(), y.tolist())
    problem.l2, problem.weights = [0.5, 0.0, 2.0], np.linspace(0.5, 2, len(y)).tolist()
    point = np.linspace(-0.3, 0.4, 4 * len(problem.offsets[0]))

    def wrap_for_flat_theta(function):
        return lambda flat: np.squeeze(np.ravel(function(problem, flat.reshape(-1, 4).tolist())))

    for function, derivative in ((reference.objective, reference.gradient), (reference.gradient, reference.hessian)):
        np.testing.assert_allclose(
            wrap_for_flat_theta(derivative)(point),
            approx_fprime(point, wrap_for_flat_theta(function)).ravel(),
            atol=1e-4,
        )


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("l1_ratio", [0.0, 0.5, 1.0])
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_newton_matches_scikit_learn(classes, l1_ratio):
    X, y = make_sample(classes)
    expected = SklearnLogisticRegression(
        C=0.5, l1_ratio=l1_ratio, solver="saga", tol=1e-12, max_iter=100_000, random_state=0
    ).fit(X, y)
    problem = reference.plain_problem(X.tolist(), y.tolist())
    problem.l2, problem.l1 = [2 * (1 - l1_ratio)] * 3, [2 * l1_ratio] * 3
    np.testing.assert_allclose(np.array(reference.newton(problem))[:, 1:], expected.coef_, atol=1e-7)


def test_firth_adds_a_half_to_each_cell_of_a_two_by_two_table():
    problem = reference.plain_problem([[0.0]] * 7 + [[1.0]] * 4, [0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1])
    intercept, slope = reference.firth(problem)[0]
    assert (intercept, intercept + slope) == pytest.approx((np.log(2.5 / 5.5), np.log(4.5 / 0.5)), abs=1e-6)


MODELS = [
    LogisticRegression(alpha=0),
    LogisticRegression(C=0.2, class_weight="balanced"),
    LogisticRegression(alpha=3, l1_ratio=1),
    LogisticRegression(alpha=3, l1_ratio=0.5, penalty_factor=[0, 1, 2], standardize=True),
    LogisticRegression(fit_intercept=False, standardize=True, class_weight={0: 2}),
    LogisticRegressionCV(alphas=4, l1_ratios=[0.2, 1], cv=3),
    BatchGDClassifier(),
    BatchGDClassifier(learning_rate=0.05, max_iter=30, tol=None, alpha=2, standardize=False),
    BatchGDClassifier(max_iter=10, tol=None, fit_intercept=False, class_weight="balanced"),
    StochasticGDClassifier(max_iter=5, tol=None, alpha=2, random_state=7),
    StochasticGDClassifier(learning_rate=0.02, max_iter=5, tol=None, shuffle=False, standardize=False),
]
BINARY_MODELS = [FirthClassifier(), StochasticGDClassifier(loss="brier", max_iter=5, tol=None)]


@pytest.mark.parametrize("has_weights_and_offset", [False, True])
@pytest.mark.parametrize(
    ("model", "classes"), [(model, 3) for model in MODELS] + [(model, 2) for model in MODELS + BINARY_MODELS], ids=repr
)
def test_a_fit_agrees_until_it_is_perturbed(model, classes, has_weights_and_offset):
    X, y = make_sample(classes)
    keywords = make_weights_and_offset(classes) if has_weights_and_offset else {}
    result = cross_check(model.fit(X, y, **keywords), X, y, **keywords)
    assert result.agrees, result
    assert result.probability_difference < 1e-6
    model.coef_[0, 0] += 1e-3
    assert not cross_check(model, X, y, **keywords).agrees


def test_a_weak_lasso_on_nearly_equal_columns_agrees():
    X, y = make_sample(3)
    X = X[:, :1] + 1e-4 * X
    assert cross_check(LogisticRegression(alpha=1e-5, l1_ratio=1).fit(X, y), X, y).agrees


def test_a_fit_to_another_objective_disagrees():
    X, y = make_sample()
    assert not cross_check(LogisticRegression().fit(X, y).set_params(alpha=1.1), X, y).agrees
    assert not cross_check(LogisticRegression().fit(X, y), X, np.roll(y, 1)).agrees
    assert not cross_check(
        LogisticRegression().fit(X, y, **make_weights_and_offset(2)), X, y, offset=make_weights_and_offset(2)["offset"]
    ).agrees


def test_sparse_collinear_columns_and_text_labels_agree():
    X, y = make_sample()
    X, y = sp.coo_array(np.column_stack([X, X[:, 0] - X[:, 1]])), np.array(["no", "yes"])[y]
    with pytest.warns(UserWarning, match="collinear"):
        model = LogisticRegression(alpha=0).fit(X, y)
    result = cross_check(model, X, y)
    assert result.agrees
    assert result.coef_difference < 1e-8


def test_rejects_fits_that_the_reference_cannot_repeat():
    X, y = make_sample()
    with pytest.raises(ValueError, match="random_state"):
        cross_check(StochasticGDClassifier(random_state=None, max_iter=2, tol=None).fit(X, y), X, y)
    wide = np.random.default_rng(0).normal(size=(60, 2000))
    with pytest.raises(ValueError, match="fewer rows or columns"):
        cross_check(LogisticRegression().fit(wide, y), wide, y)


def test_a_firth_fit_that_is_lower_than_the_references_local_minimum_agrees():
    X = np.array([[4, 2], [2, 3], [-2, -1], [-15, -20], [-1, 1], [20, -15], [4, 2], [0, -5]], float)
    y = (X[:, 0] > 0).astype(int)
    model, problem = FirthClassifier().fit(X, y), reference.plain_problem(X.tolist(), y.tolist())
    actual = reference.compute_firth_objective(problem, [[*model.intercept_, *model.coef_[0]]])
    assert actual < reference.compute_firth_objective(problem, reference.firth(problem)) - 0.5
    assert cross_check(model, X, y).agrees
    model.coef_ *= 1.02
    assert not cross_check(model, X, y).agrees
