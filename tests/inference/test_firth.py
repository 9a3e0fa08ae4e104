import numpy as np
import pytest
from scipy import optimize, sparse, special, stats

import berkson
from berkson import FirthClassifier, summarize
from berkson.inference import firth_profile
from berkson.kernels import extension
from berkson.solvers import firth, firth_objective


@pytest.fixture(params=["copied", "in_place"])
def row_storage(request, monkeypatch):
    if request.param == "in_place":
        monkeypatch.setattr(firth_objective, "_MAX_COPIED_VALUES", 0)


def make_problem(kind, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(60, 3))
    y = X.sum(axis=1) + (kind != "separated") * rng.logistic(size=60) > 0
    if kind == "rare level":
        X[:, 2] = y & (rng.random(60) < 0.2)
    return X, y.astype(int)


def make_objective(X, y, offset=0):
    """Return Firth's objective as it is defined, for a general-purpose optimizer."""
    Z = np.column_stack([np.ones(len(X)), X])

    def compute_objective(coef):
        raw_predictions = Z @ coef + offset
        curvature = np.exp(-np.logaddexp(0, raw_predictions) - np.logaddexp(0, -raw_predictions))
        return (
            np.sum(np.logaddexp(0, raw_predictions) - y * raw_predictions)
            - np.linalg.slogdet(Z.T * curvature @ Z)[1] / 2
        )

    return compute_objective


def minimize_objective(compute_objective, start, fixed=()):
    """Minimize `compute_objective`, keeping the `fixed` entries of `start` constant."""
    directions = np.delete(np.eye(len(start)), fixed, axis=1)
    return optimize.minimize(
        lambda step: compute_objective(start + directions @ step),
        np.zeros(directions.shape[1]),
        jac="3-point",
        tol=1e-9,
    )


def compute_profile(compute_objective, coef, j, target):
    """Follow the profile from the estimate in short steps."""
    coef, is_free = coef.copy(), np.arange(len(coef)) != j
    for coefficient in np.linspace(coef[j], target, 5)[1:]:
        coef[j] = coefficient
        result = minimize_objective(compute_objective, coef, [j])
        coef[is_free] += result.x
    return result.fun


def fit_summary(X, y, *data, **options):
    return summarize(FirthClassifier().fit(X, y, *data), X, y, *data, **options)


@pytest.mark.parametrize(
    ("kind", "offset"),
    [("overlapping", None), ("rare level", None), ("rare level", np.linspace(29, 31, 60))],
)
def test_estimates_intervals_and_tests_match_their_definitions(kind, offset, row_storage):
    X, y = make_problem(kind)
    summary, compute_objective = fit_summary(X, y, None, offset), make_objective(X, y, 0 if offset is None else offset)
    optimum = minimize_objective(compute_objective, summary.coef + 0.1)
    np.testing.assert_allclose(optimum.x, -0.1, atol=2e-6)
    for j in range(1, 4):
        increases = [
            compute_profile(compute_objective, summary.coef, j, target) - optimum.fun
            for target in (*summary.interval[j], 0)
        ]
        np.testing.assert_allclose(increases[:2], stats.chi2.isf(0.05, 1) / 2, rtol=1e-7)
        np.testing.assert_allclose(summary.p_value[j], stats.chi2.sf(2 * increases[2], 1), rtol=1e-6)
    null = minimize_objective(compute_objective, summary.coef * [1, 0, 0, 0], [1, 2, 3])
    np.testing.assert_allclose(summary.test.statistic, 2 * (null.fun - optimum.fun), rtol=1e-7)


def find_global_minimum(X, y, coef, index=None, target=None):
    """Minimize Firth's objective from many random starts around multiples of `coef`, with `coef[index] = target`."""
    Z, rng = np.column_stack([np.ones(len(X)), X]), np.random.default_rng(0)
    is_free, point = np.arange(len(coef)) != index, np.full(len(coef), target, float)

    def compute_value_and_gradient(free_coef):
        point[is_free] = free_coef
        logits = Z @ point
        p, curvatures = special.expit(logits), special.expit(logits) * special.expit(-logits)
        Q, R = np.linalg.qr(np.sqrt(curvatures + 1e-300)[:, None] * Z)
        value = np.logaddexp(0, logits).sum() - y @ logits - np.log(np.abs(R.diagonal()) + 1e-300).sum()
        return value, ((p - y + (Q * Q).sum(axis=1) * (p - 0.5)) @ Z)[is_free]

    starts = coef * rng.choice([0, 1, 2, 4, 8], (25, 1)) * rng.lognormal(0, 0.3, (25, len(coef)))
    return min(optimize.minimize(compute_value_and_gradient, start[is_free], jac=True).fun for start in starts)


@pytest.mark.parametrize("seed", [1, 3, 27])
def test_finds_the_global_maximum(seed, row_storage, monkeypatch):
    rng = np.random.default_rng(seed)
    X = rng.lognormal(size=(30, 3))
    y = (X @ [-1, 2, -1] > 1).astype(int)

    def fit_value():
        fitted = FirthClassifier().fit(X, y)
        return make_objective(X, y)(np.append(fitted.intercept_, fitted.coef_))

    expected = find_global_minimum(X, y, np.array([-1.0, -1, 2, -1]))
    assert fit_value() == pytest.approx(expected, abs=1e-6)
    monkeypatch.setattr(firth, "_MAX_SEARCH_NS", 0)
    assert fit_value() > expected + 0.01  # the problem has another local minimum


def test_profile_takes_the_lowest_branch_under_complete_separation():
    X, y = make_problem("separated")
    summary = fit_summary(X, y)
    minimum = find_global_minimum(X, y, summary.coef)
    for j in range(1, 4):
        *bounds, null = (find_global_minimum(X, y, summary.coef, j, target) for target in (*summary.interval[j], 0))
        np.testing.assert_allclose(np.subtract(bounds, minimum), stats.chi2.isf(0.05, 1) / 2, rtol=1e-6)
        np.testing.assert_allclose(summary.p_value[j], stats.chi2.sf(2 * (null - minimum), 1), rtol=1e-5)


def test_adds_one_half_to_each_cell_of_a_two_by_two_table(row_storage):
    fitted = FirthClassifier().fit([[0], [0], [1], [1]], [0, 1, 0, 1], sample_weight=[7, 3, 0, 12])
    assert fitted.intercept_[0] == pytest.approx(np.log(3.5 / 7.5), rel=1e-8)
    assert fitted.coef_[0, 0] == pytest.approx(np.log(12.5 / 0.5) - np.log(3.5 / 7.5), rel=1e-8)


def test_fits_levels_with_one_row_each(row_storage):
    y = np.arange(40) % 3 == 0
    fitted = FirthClassifier().fit(sparse.eye(40, format="csr")[:, 1:], y)
    np.testing.assert_allclose(fitted.predict_proba(np.eye(40)[:, 1:])[:, 1], np.where(y, 0.75, 0.25), rtol=1e-7)


# Confidence bounds that R's logistf confirms, for the data of Heinze and Schemper (2002) and of Cytel's LogXact manual.
PUBLISHED_INTERVALS = {
    "endometrial.csv": (
        3,
        [
            [1.082537108, 7.209280498],
            [0.6097244363, 7.854631714],
            [-0.1244587209, 0.04045547318],
            [-4.365183247, -1.232721057],
        ],
    ),
    "sex2.csv": (
        0,
        [
            [-0.8185591064, 1.073151216],
            [-1.973788383, -0.3074251416],
            [-0.9414363302, 0.7892020213],
            [1.273021571, 3.435432731],
            [-3.260861118, -1.117734947],
            [-1.60808789, 0.01518467907],
            [0.7745681692, 8.030293522],
        ],
    ),
}


@pytest.mark.parametrize("name", PUBLISHED_INTERVALS)
def test_intervals_match_published_values(name, public_data, row_storage):
    target, intervals = PUBLISHED_INTERVALS[name]
    table = np.loadtxt(public_data / name, delimiter=",", skiprows=1)
    summary = fit_summary(np.delete(table, target, axis=1), table[:, target])
    np.testing.assert_allclose(summary.interval, intervals, rtol=2e-7)
    if name == "endometrial.csv":
        assert summary.p_value[1] == pytest.approx(0.00912367, abs=5e-9)
        np.testing.assert_allclose(summary.coef, [3.77455971365, 2.92927335320, -0.03475175987, -2.60416392529], 1e-7)
        np.testing.assert_allclose(summary.std_error, [1.488691663, 1.550763729, 0.03957814735, 0.7760176425], 1e-7)


def test_counts_equal_repeated_rows(row_storage):
    X, y = make_problem("rare level")
    counts = np.arange(60) % 4
    actual = fit_summary(np.where(counts[:, None] > 0, X, 1e200), y, counts, weights_are="counts")
    repeated = fit_summary(X.repeat(counts, axis=0), y.repeat(counts))
    for attribute in "coef", "std_error", "interval", "p_value":
        np.testing.assert_allclose(getattr(actual, attribute), getattr(repeated, attribute), rtol=1e-6)


def test_intervals_are_equivariant_to_scale_and_shift():
    X, y = make_problem("separated")
    X = np.round(X * 1024) / 1024
    units = np.array([1e-9, 1, 1e9])
    rescaled = fit_summary(X * units + [0, 1e9, 0], y)
    np.testing.assert_allclose(rescaled.interval[1:] * units[:, None], fit_summary(X, y).interval[1:], rtol=1e-5)


def test_nearly_collinear_columns_keep_precision(row_storage):
    X, y = make_problem("overlapping")
    well_conditioned = np.round(X[:, :2] * 64)
    collinear = fit_summary(
        np.column_stack([well_conditioned[:, 0], well_conditioned[:, 0] + well_conditioned[:, 1] / 2**23]), y
    )
    expected = fit_summary(well_conditioned, y)
    np.testing.assert_allclose(collinear.interval[2], expected.interval[2] * 2**23, rtol=1e-6)
    np.testing.assert_allclose(collinear.p_value[2], expected.p_value[2], rtol=1e-6)
    np.testing.assert_allclose(collinear.test.statistic, expected.test.statistic, rtol=1e-6)


def test_nearly_collinear_sparse_columns_keep_precision(monkeypatch):
    rng = np.random.default_rng(0)
    code, noise = rng.integers(12, size=200), rng.integers(-50, 50, 200)
    indicators, y = np.eye(12)[code][:, 1:], (noise / 30 + rng.logistic(size=200) > 0) & (code != 3)
    expected = fit_summary(np.column_stack([indicators, noise]), y)
    expected.release_dataset()
    monkeypatch.setattr(firth_objective, "_copy_rows", None)  # the rows must stay sparse
    actual = fit_summary(sparse.csr_array(np.column_stack([indicators, code + noise / 2**22])), y)
    np.testing.assert_allclose(actual.coef[-1], expected.coef[-1] * 2**22, rtol=1e-6)
    np.testing.assert_allclose(actual.interval[-1], expected.interval[-1] * 2**22, rtol=1e-6)
    np.testing.assert_allclose(actual.test.statistic, expected.test.statistic, rtol=1e-6)


@pytest.mark.filterwarnings("ignore::berkson.CollinearityWarning")
@pytest.mark.parametrize("other_count", [0, 2, 3])
def test_many_levels_start_at_the_optimum(other_count):
    rng = np.random.default_rng(0)
    indicators, x = np.eye(160)[np.arange(900) % 160][:, 1:], rng.normal(size=900)
    X = np.column_stack([np.column_stack([x + 500, x > 1, indicators[:, 7]])[:, :other_count], indicators])
    y, weights, offset = x + rng.logistic(size=900) > 1, rng.integers(1, 4, 900), rng.normal(size=900)
    actual, expected = (FirthClassifier().fit(rows, y, weights, offset) for rows in (sparse.csr_array(X), X))
    np.testing.assert_allclose(actual.coef_, expected.coef_, atol=1e-6)
    assert np.max(actual.n_iter_) <= 3 < np.max(expected.n_iter_)


def test_sparse_and_dense_columns_agree():
    X, y = make_problem("rare level")
    np.testing.assert_allclose(fit_summary(sparse.csr_matrix(X), y).interval, fit_summary(X, y).interval, rtol=1e-6)


def test_column_of_ones_equals_an_intercept(row_storage):
    X, y = make_problem("rare level")
    Z = np.column_stack([np.ones(60), X])
    actual = summarize(FirthClassifier(fit_intercept=False).fit(Z, y), Z, y)
    np.testing.assert_allclose(actual.interval, fit_summary(X, y).interval, rtol=1e-6)


def test_aliased_columns_are_excluded(row_storage):
    X, y = make_problem("rare level")
    with pytest.warns(berkson.CollinearityWarning) as caught:
        actual = fit_summary(np.column_stack([np.full(60, 3), X, X[:, 0] - X[:, 1]]), y)
    assert caught[0].message.aliased == [0, 4]
    np.testing.assert_allclose(actual.interval[~actual.aliased], fit_summary(X, y).interval, rtol=1e-6)


def test_profiles_the_separating_column_above_the_cost_limit(monkeypatch):
    X, y = make_problem("rare level")
    full = fit_summary(X, y).interval
    monkeypatch.setattr(firth_profile, "_BASE_WORK_NS", 4e5)
    monkeypatch.setattr(firth_profile, "_REQUESTED_WORK_FACTOR", 1)
    limited = fit_summary(X, y)
    np.testing.assert_allclose(limited.interval[3], full[3])
    np.testing.assert_allclose(limited.interval[1].mean(), limited.coef[1])
    assert limited.notes[0].endswith("the most skewed: x3.")


@pytest.mark.parametrize("dimension", [1, 7, 33, 130, 301])
def test_compiled_inverse_matches_numpy(dimension):
    columns = np.random.default_rng(dimension).normal(size=(2 * dimension, dimension))
    matrix = columns.T @ columns
    np.testing.assert_allclose(extension.invert_positive_definite(matrix), np.linalg.inv(matrix), rtol=1e-9, atol=1e-14)
    assert extension.invert_positive_definite(-matrix) is None


def test_omits_sandwich_standard_errors_under_complete_separation():
    summary = fit_summary(*make_problem("separated"), cov="robust")
    assert summary.std_error is None
    assert "far too small" in summary.notes[0]


def test_rejects_multiclass_targets_and_too_many_columns():
    with pytest.raises(ValueError, match="3 classes"):
        FirthClassifier().fit([[0], [1], [2]], [0, 1, 2])
    with pytest.raises(ValueError, match="too many"):
        FirthClassifier().fit(sparse.eye(1001, format="csr"), np.arange(1001) % 2)
