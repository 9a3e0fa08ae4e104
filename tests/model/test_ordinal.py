"""The proportional-odds model, against R's ordinal and survey packages, and through each interface."""

import json
import pickle

import numpy as np
import pytest
from families import GRADES, get_matrix, make_ratings, take_rows
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit

import berkson
from berkson import OrdinalLogisticRegression
from berkson.cli import main

pandas = pytest.importorskip("pandas")

RATINGS = make_ratings()
X, Y = get_matrix(RATINGS), RATINGS["rating"]
FORMULA = "rating ~ x + z + group"
# clm(y ~ x + z + group), with the cutpoints last
COEF = [0.86671997393, -0.21023089916, 0.89267812131, 0.09268864079, -1.89120678176, -0.61790816793, 0.5532588812]
STD_ERROR = [0.10653390825, 0.04789588883, 0.23021092251, 0.2322960417, 0.31445588982, 0.29875455269, 0.29810028314]


@pytest.fixture(scope="module")
def model():
    return berkson.fit(RATINGS, FORMULA, ordered=True)


def test_coefficients_match_clm(model):
    summary = model.summary()
    assert summary.terms == ["x", "z", "group=b", "group=c", "0|1", "1|2", "2|3"]
    assert_allclose([summary.coef, summary.std_error], [COEF, STD_ERROR], rtol=1e-7)
    assert_allclose(np.sqrt(summary.covariance.diagonal()), STD_ERROR, rtol=1e-7)
    assert_allclose(model.cutpoints, COEF[4:], rtol=1e-7)
    assert (round(summary.aic, 4), summary.test.degrees) == (1018.659, 4)


def test_counts_and_offset_match_clm():
    # clm(y ~ x + z + group + offset(shift), weights = count)
    summary = berkson.fit(RATINGS, FORMULA, ordered=True, counts="count", offset="shift").summary()
    actual = summary.log_likelihood, summary.coef[0], summary.std_error[0], summary.coef[-1], summary.std_error[-1]
    assert_allclose(actual, [-967.0274205, 0.9068513767, 0.07636317571, 0.924272332, 0.21586057336], rtol=1e-7)


def test_clustered_errors_match_svyolr():
    # svyolr(y ~ x + z + group, svydesign(~site, weights = ~count)), whose optimizer and Hessian are approximate
    columns = RATINGS | {"area": np.zeros(len(Y), int)}
    summary = berkson.fit(
        columns, FORMULA, ordered=True, weights="count", cluster="site", survey_strata="area"
    ).summary()
    expected = [0.1208585741, 0.05738166541, 0.22447142938, 0.2263012584, 0.29746659055, 0.33140129189, 0.29535778702]
    assert_allclose(summary.std_error, expected, rtol=1e-3)
    assert summary.proportional_odds_test is None


def test_post_estimation_matches_clm(model):
    # drop1(m, test = "Chisq"), predict(m, d[1, ], interval = TRUE) and confint(m)
    ratios = [record["statistic"] for record in model.test_terms(RATINGS, "likelihood-ratio").records()]
    assert_allclose(ratios, [75.014399, 19.88909, 19.07856], rtol=1e-6)
    lower, upper = (
        [0.08486783903, 0.1632691194, 0.235025128, 0.3129274427],
        [0.1667200054, 0.2598965777, 0.3376049986, 0.4711731108],
    )
    assert_allclose(model.predict_interval(RATINGS)[0, :, 1:].T, [lower, upper], rtol=1e-6)
    interval = berkson.fit(RATINGS, FORMULA, ordered=True, interval="profile").summary().interval
    assert_allclose(interval[[0, 3]], [[0.6616531176, 1.0796787629], [-0.3623492067, 0.5490419143]], atol=1e-4)


def test_effect_errors_match_the_numerical_delta_method(model):
    def compute_effects(parameters):
        logits = parameters[4:] - (X @ parameters[:4])[:, None]
        return -parameters[0] * np.diff((expit(logits) * expit(-logits)).mean(axis=0), prepend=0, append=0)

    summary = model.summary()
    steps = 1e-6 * np.eye(7)
    jacobian = np.array([compute_effects(summary.coef + h) - compute_effects(summary.coef - h) for h in steps]).T / 2e-6
    actual = [record["std_error"] for record in model.estimate_effects(RATINGS, "x").records()]
    assert_allclose(actual, np.sqrt(np.diag(jacobian @ summary.covariance @ jacobian.T)), rtol=1e-6)


def test_score_test_matches_its_definition(model):
    def compute_probabilities(parameters):
        cumulative = expit(np.column_stack([np.ones(len(X)), X]) @ parameters.reshape(3, 5).T)
        return np.diff(cumulative, prepend=0, append=1)

    null = np.column_stack([model.cutpoints, -model.coef.repeat(3, axis=0)]).ravel()
    p = compute_probabilities(null)
    jacobian = (
        np.array([compute_probabilities(null + h) - compute_probabilities(null - h) for h in 1e-6 * np.eye(15)]) / 2e-6
    )
    score, information = (
        (jacobian / p)[:, np.arange(len(Y)), Y].sum(axis=1),
        np.einsum("aik,bik->ab", jacobian / p, jacobian),
    )
    test = model.summary().proportional_odds_test
    assert test.degrees == 8
    assert_allclose(test.statistic, score @ np.linalg.solve(information, score), rtol=1e-6)
    assert abs(test.statistic - 6.78386) < 0.5  # the likelihood ratio against clm(y ~ 1, nominal = ~ x + z + group)
    assert "Proportional-odds score test" in repr(model.summary())


def test_score_test_rejects_unequal_slopes():
    y = np.where(Y == 3, 3, np.random.default_rng(0).integers(3, size=len(Y)))
    assert berkson.fit(RATINGS | {"rating": y}, FORMULA, ordered=True).summary().proportional_odds_test.p_value < 0.01


def test_order_is_listed_or_declared_but_never_alphabetical(model):
    formula, declared = "grade ~ x + z + group", pandas.Categorical(RATINGS["grade"], ["none", *GRADES], ordered=True)
    frame = pandas.DataFrame(RATINGS).assign(grade=declared)
    for source, ordered in ((RATINGS, GRADES), (RATINGS, "Low, mid,high,top,unused"), (frame, True)):
        actual = berkson.fit(source, formula, ordered=ordered)
        assert actual.classes == GRADES
        assert_allclose(actual.coef, model.coef)
    assert any("ordered=True" in note for note in berkson.fit(frame, formula).notes)
    for ordered, message in (
        (True, "no declared order"),
        (GRADES[1:], "omits low"),
        ([*GRADES, "low"], "twice"),
        (set(GRADES), "a list"),
    ):
        with pytest.raises(ValueError, match=message):
            berkson.fit(RATINGS, formula, ordered=ordered)
    with pytest.raises(ValueError, match="no base class"):
        berkson.fit(frame, formula, ordered=True, reference={"grade": "mid"})
    assert_allclose(OrdinalLogisticRegression(alpha=0).fit(X, frame.grade).coef_, model.coef)
    assert_allclose(OrdinalLogisticRegression(alpha=0, order=GRADES[::-1]).fit(X, RATINGS["grade"]).coef_, -model.coef)
    with pytest.raises(ValueError, match="order="):
        OrdinalLogisticRegression().fit(X, RATINGS["grade"])


def test_command_line(model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pandas.DataFrame(RATINGS).to_csv("data.csv", index=False)
    assert main(["fit", "data.csv", "--formula", FORMULA, "--ordered", "--save", "model.json", "--json"]) == 0
    assert_allclose(json.loads(capsys.readouterr().out)["cutpoints"], model.cutpoints)
    assert main(["predict", "model.json", "data.csv"]) == 0
    assert_allclose(
        np.array(capsys.readouterr().out.splitlines()[1].split(",")[2:], float), model.predict_proba(RATINGS)[0]
    )
    document = json.loads((tmp_path / "model.json").read_text())
    (tmp_path / "model.json").write_text(json.dumps(document | {"intercept": document["intercept"][::-1]}))
    with pytest.raises(ValueError, match="'intercept'"):
        berkson.load("model.json")


def test_two_classes_are_the_binary_model():
    columns = take_rows(RATINGS, Y < 2)
    ordinal, binary = (berkson.fit(columns, FORMULA, ordered=ordered) for ordered in ([1, 0], False))
    assert_allclose([*ordinal.coef[0], *ordinal.cutpoints], [*-binary.coef[0], *binary.intercept])
    assert binary.cutpoints is None


@pytest.mark.parametrize("convert", [np.asfortranarray, sparse.csr_array, sparse.csc_matrix, np.float32])
def test_estimator_matches_the_model(model, convert, tmp_path):
    estimator = pickle.loads(pickle.dumps(OrdinalLogisticRegression(alpha=0).fit(convert(X), Y)))
    expected = model.predict_proba(RATINGS)
    assert_allclose(estimator.predict_proba(convert(X)), expected, rtol=1e-5)
    assert (estimator.predict(convert(X)) == expected.argmax(axis=1)).all()
    assert_allclose(berkson.summarize(estimator, convert(X), Y).std_error, STD_ERROR, rtol=1e-5)
    estimator.save(tmp_path / "model.json")
    assert_allclose(berkson.load(tmp_path / "model.json").predict_proba(X), expected, rtol=1e-5)


def test_estimator_on_dask(model):
    array = pytest.importorskip("dask.array")
    chunks, offset = array.from_array(X, (150, -1)), array.from_array(X[:, 0], 150)
    estimator = OrdinalLogisticRegression(alpha=0).fit(chunks, array.from_array(Y, 150), offset=offset)
    assert_allclose(estimator.predict_proba(chunks, offset).compute(), model.predict_proba(RATINGS), rtol=1e-6)


def test_methods_that_assume_softmax_raise():
    pytest.importorskip("matplotlib")
    estimator = OrdinalLogisticRegression().fit(X[:, :2], Y)
    with pytest.raises(ValueError, match="an ordinal or a conditional"):
        berkson.plot_boundary(estimator, X[:, :2], Y)
    with pytest.raises(ValueError, match="scikit-learn has no model"):
        estimator.to_sklearn()


def test_a_class_without_weight_is_dropped():
    actual = OrdinalLogisticRegression().fit(X, Y, Y != 1)
    assert actual.classes_.tolist() == [0, 2, 3]
    assert_allclose(actual.cutpoints_, OrdinalLogisticRegression().fit(X[Y != 1], Y[Y != 1]).cutpoints_)


def test_cross_validation_with_a_class_of_one_row():
    rating = np.append(4, Y[1:])
    assert len(berkson.fit(RATINGS | {"rating": rating}, FORMULA, ordered=True, alpha="cv").cutpoints) == 4


def test_nearly_collinear_columns_keep_their_standard_errors():
    shifted = np.column_stack([1e6 + X[:, 0], X[:, 0] + 1e-5 * X[:, 1], X[:, 2:]])
    summary = berkson.summarize(OrdinalLogisticRegression(alpha=0).fit(shifted, Y), shifted, Y)
    assert_allclose(summary.std_error[1:4] * [1e-5, 1, 1], STD_ERROR[1:4], rtol=1e-4)


@pytest.mark.parametrize(
    ("shape", "l1_ratio"), [((60_000, 8), 0), ((60_000, 8), 1), ((3000, 6000), 0), ((3000, 6000), 0.9)]
)
def test_large_fits_satisfy_the_optimality_conditions(shape, l1_ratio):
    rng = np.random.default_rng(0)
    X = sparse.random_array(shape, density=min(20 / shape[1], 1), rng=rng, format="csr")
    y = np.digitize(X @ rng.normal(size=shape[1]) + rng.logistic(size=shape[0]), [-2, 0, 1, 3])
    estimator = OrdinalLogisticRegression(l1_ratio=l1_ratio, n_threads=2).fit(X, y)
    coef, cutpoints = estimator.coef_[0], np.array([-np.inf, *estimator.cutpoints_, np.inf])
    lower, upper = expit(cutpoints[y] - X @ coef), expit(cutpoints[y + 1] - X @ coef)
    gradient = X.T @ (1 - lower - upper) + (1 - l1_ratio) * coef
    assert (
        np.abs(np.where(coef, gradient + l1_ratio * np.sign(coef), gradient - gradient.clip(-l1_ratio, l1_ratio))).max()
        < 0.05
    )
    by_upper, by_lower = (np.bincount(y, p * (1 - p) / (upper - lower)) for p in (upper, lower))
    assert_allclose(by_upper[:-1], by_lower[1:], rtol=1e-4)


def test_scikit_learn_checks():
    checks = pytest.importorskip("sklearn.utils.estimator_checks")
    expected_failures = {"check_classifiers_classes": "text labels have no default order"}
    checks.check_estimator(OrdinalLogisticRegression(), expected_failed_checks=expected_failures, on_skip=None)
