import numpy as np
import pytest
from numpy.testing import assert_allclose

import berkson
from berkson import LogisticRegression, LogisticRegressionCV, SeparationError, cross_check, logistic_path

optimize = pytest.importorskip("scipy.optimize")
sparse = pytest.importorskip("scipy.sparse")


def make_problem(seed, n_rows, n_columns, density=1.0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_columns)) + rng.normal(size=(n_rows, 1)) / 2
    X *= rng.random(X.shape) < density
    y = X @ rng.normal(size=n_columns) / np.sqrt(n_columns * density) + rng.logistic(size=n_rows) > 0
    lower = rng.choice([-np.inf, -0.1, 0.0, 0.03], n_columns)
    upper = np.maximum(lower, rng.choice([np.inf, np.inf, 0.1, 0.0], n_columns))
    return X if density == 1 else sparse.csr_matrix(X), y, lower, upper


def compute_objective(X, y, coef, intercept, alpha, l1_ratio):
    margins = (1 - 2.0 * y) * (X @ coef + intercept)
    return np.logaddexp(0, margins).sum() + alpha * ((1 - l1_ratio) / 2 * coef @ coef + l1_ratio * np.abs(coef).sum())


def find_minimum(X, y, lower, upper, alpha, l1_ratio):
    """L-BFGS-B on the positive and negative parts of the coefficients, in which the L1 term is linear."""

    def compute_value_gradient(point):
        positive, negative = point[1:].reshape(2, -1)
        coef, l1 = positive - negative, alpha * l1_ratio
        residuals = np.exp(-np.logaddexp(0, -(X @ coef + point[0]))) - y
        gradient = X.T @ residuals + (alpha - l1) * coef
        value = compute_objective(X, y, coef, point[0], alpha - l1, 0) + l1 * point[1:].sum()
        return value, np.r_[residuals.sum(), l1 + gradient, l1 - gradient]

    bounds = optimize.Bounds(
        np.r_[-np.inf, lower.clip(0), (-upper).clip(0)], np.r_[np.inf, upper.clip(0), (-lower).clip(0)]
    )
    options = {"ftol": 1e-15, "gtol": 1e-9, "maxiter": 10_000}
    start = np.clip(0, bounds.lb, bounds.ub)
    return optimize.minimize(compute_value_gradient, start, jac=True, bounds=bounds, options=options).fun


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("alpha", "l1_ratio"), [(0, 0), (1, 0), (0.05, 0), (3, 1), (2, 0.5)])
@pytest.mark.parametrize("shape", [(80, 4), (3000, 60), (4000, 500, 0.02), (100, 600), (500, 3000, 0.01)])
def test_objective_matches_lbfgsb(shape, alpha, l1_ratio, seed):
    alpha = alpha or 0.3 * (shape[1] > 100)
    X, y, lower, upper = make_problem(seed, *shape)
    model = LogisticRegression(alpha=alpha, l1_ratio=l1_ratio, lower_bounds=lower, upper_bounds=upper).fit(X, y)
    coef = model.coef_[0]
    assert ((lower <= coef) & (coef <= upper)).all()
    distances = np.minimum(coef - lower, upper - coef)
    assert not ((distances > 0) & (distances < 1e-12)).any()
    actual = compute_objective(X, y, coef, model.intercept_[0], alpha, l1_ratio)
    assert actual <= find_minimum(X, y, lower, upper, alpha, l1_ratio) * (1 + 2e-9)


@pytest.mark.parametrize("seed", range(10))
def test_reference_agrees(seed):
    X, y, lower, upper = make_problem(seed, 60, 5)
    options = {"alpha": seed % 3, "l1_ratio": seed % 2, "standardize": seed > 5}
    model = LogisticRegression(lower_bounds=lower, upper_bounds=upper, **options).fit(X * 3 + 1, y)
    assert cross_check(model, X * 3 + 1, y).agrees


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("shape", [(300, 8), (300, 900, 0.03)])
def test_path_and_cross_validation_match_single_fits(shape, l1_ratio):
    X, y, lower, upper = make_problem(0, *shape)
    bounds = {"lower_bounds": lower, "upper_bounds": upper}
    path = logistic_path(X, y, l1_ratio=l1_ratio, alphas=12, **bounds)
    for alpha, coef in zip(path.alphas[::3], path.coefs[::3], strict=True):
        assert_allclose(coef, LogisticRegression(alpha=alpha, l1_ratio=l1_ratio, **bounds).fit(X, y).coef_, atol=2e-3)
    search = LogisticRegressionCV(alphas=6, l1_ratios=[l1_ratio], **bounds).fit(X, y)
    assert ((lower <= search.coefs_paths_[..., :-1]) & (search.coefs_paths_[..., :-1] <= upper)).all()
    expected = LogisticRegression(alpha=search.alpha_, l1_ratio=l1_ratio, **bounds).fit(X, y)
    assert_allclose(search.coef_, expected.coef_, atol=2e-3)


@pytest.mark.parametrize("is_complete", [True, False])
def test_separation_counts_only_in_a_feasible_direction(is_complete):
    X, y, *_ = make_problem(0, 200, 2)
    X[:, 1] = y & (is_complete | (X[:, 1] > 1))
    with pytest.raises(SeparationError):
        LogisticRegression(alpha=0, lower_bounds=[None, 0]).fit(X, y)
    for limit in (-1, 0, 3, 15):
        assert LogisticRegression(alpha=0, upper_bounds=[None, limit]).fit(X, y).coef_[0, 1] == limit


def test_collinear_column_is_aliased_only_if_the_optimum_remains():
    X, y, *_ = make_problem(0, 200, 2)
    expected = LogisticRegression(alpha=0).fit(X, y).coef_[0]
    X = np.column_stack([X * np.sign(expected), X[:, 0] * np.sign(expected[0])])
    with pytest.warns(UserWarning, match="collinear"):
        model = LogisticRegression(alpha=0, lower_bounds=0).fit(X, y)
    assert_allclose(model.coef_[0], [*np.abs(expected), 0], rtol=1e-6)
    with pytest.raises(ValueError, match="depends on which of them is dropped"):
        LogisticRegression(alpha=0, upper_bounds=[0, None, None]).fit(X, y)


@pytest.mark.parametrize(
    ("bounds", "message"),
    [
        ({"lower_bounds": [0, 0, 0]}, "one value for each column"),
        ({"lower_bounds": 1, "upper_bounds": [2, 0]}, "column 1 contain no number"),
        ({"lower_bounds": [0, np.nan]}, "column 1 contain no number"),
        ({"upper_bounds": -np.inf}, "column 0 contain no number"),
    ],
)
def test_invalid_bounds_are_rejected(bounds, message):
    with pytest.raises(ValueError, match=message):
        LogisticRegression(**bounds).fit(*make_problem(0, 30, 2)[:2])


def make_table():
    X, y, *_ = make_problem(1, 300, 2)
    return {"a": X[:, 0], "b": X[:, 1], "group": np.resize(["p", "q", "r"], 300), "y": y}


def test_table_bounds_name_terms_or_coefficients():
    model = berkson.fit(make_table(), "y", bounds=["group=r=2:", "group=:-1", "a=0.5:0.5"])
    assert model.coef[0, [0, 2, 3]].tolist() == [0.5, -1, 2]
    assert model.record()["bounds"]["group"] == [None, -1]


def test_post_estimation_takes_a_bounded_coefficient_as_fixed(tmp_path):
    table = make_table()
    model = berkson.fit(table, "y ~ a + b + group", bounds={"a": (2, None)}, report=tmp_path / "report.html")
    expected = berkson.fit(table, "y ~ b + group + offset(2 * a)")
    assert [record["p_value"] is None for record in model.test_terms().records()] == [True, False, False]
    assert_allclose(model.predict_interval(table), expected.predict_interval(table), rtol=1e-6)
    assert_allclose(model.compute_diagnostics(table).leverage, expected.compute_diagnostics(table).leverage, rtol=1e-6)
    with pytest.raises(ValueError, match="no chi-squared distribution"):
        model.test_terms(table, method="likelihood-ratio")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": {"grup": (0, 1)}}, "did you mean 'group'"),
        ({"bounds": "a=1"}, "a lower and an upper bound"),
        ({"bounds": {"a": 0}}, "a lower and an upper bound"),
        ({"bounds": "a=2:1"}, "contain no number"),
        ({"bounds": "a=0:", "firth": True}, "without firth"),
    ],
)
def test_invalid_table_bounds_are_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        berkson.fit(make_table(), "y", **options)


def test_ordinal_and_conditional_estimators_take_bounds():
    X, y, *_ = make_problem(0, 200, 2)
    ordinal = berkson.OrdinalLogisticRegression(lower_bounds=[5, None]).fit(X, y + (X[:, 1] > 1) * 1)
    conditional = berkson.ConditionalLogisticRegression(lower_bounds=[5, None]).fit(X, y, np.arange(200) // 4)
    assert ordinal.coef_[0, 0] == conditional.coef_[0, 0] == 5
