"""Tests of terms and models, profile intervals, diagnostics and validation metrics, in Python and as commands."""

import io
import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from study import make_study

import berkson
from berkson.cli import main

STUDY = make_study().assign(code=lambda frame: frame.grade.map({"a": 0, "b": 1, "c": 2}))
FORMULA = "y ~ age + smoke + region"
TIGHT_TOLERANCE = {"disp": 0, "tol": 1e-13}
MODELS = pytest.mark.parametrize(("target", "make_model"), [("y", smf.logit), ("code", smf.mnlogit)])


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fit_and_reload(formula, frame=STUDY, path="model.json", **options):
    berkson.fit(frame, formula, **options).save(path)
    return berkson.load(path)


@MODELS
def test_joint_tests_and_contrasts_match_statsmodels(target, make_model):
    model = fit_and_reload(f"{target} ~ region + age")
    full, reduced = (
        make_model(f"{target} ~ {terms}", STUDY).fit(**TIGHT_TOLERANCE) for terms in ("region + age", "age")
    )
    coef, covariance = np.ravel(np.asarray(full.params).T), np.asarray(full.cov_params())
    assert_allclose(model.summary().covariance, covariance, rtol=1e-6)
    indices = np.flatnonzero(np.isin(np.arange(len(coef)) % 4, [1, 2]))
    wald = coef[indices] @ np.linalg.solve(covariance[np.ix_(indices, indices)], coef[indices])
    for method, statistic in [("wald", wald), ("likelihood-ratio", 2 * (full.llf - reduced.llf))]:
        actual = model.test_terms(STUDY[::-1], method).records()[0]
        expected = {"statistic": statistic, "df": len(indices), "p_value": stats.chi2.sf(statistic, len(indices))}
        assert actual == pytest.approx(expected | {"term": "region"})
    comparison = berkson.compare_models(fit_and_reload(f"{target} ~ age"), model)
    assert comparison.records()[0] == pytest.approx(expected)
    keys = ["(intercept)", "age"] if target == "y" else [(1, "(intercept)"), (2, "age")]
    contrast, weights = model.estimate_contrast(dict(zip(keys, [1, 40], strict=True))), np.zeros(len(coef))
    weights[[0, -1]] = 1, 40
    bounds = stats.norm.interval(0.95, weights @ coef, np.sqrt(weights @ covariance @ weights))
    assert_allclose(contrast.odds_ratio_interval, np.exp(bounds), rtol=1e-6)


@pytest.mark.parametrize("formula", ["y ~ age - 1", "y ~ age + offset(dose)", "y ~ region - 1"])
def test_likelihood_ratio_of_the_only_term_is_the_overall_test(formula):
    model = fit_and_reload(formula)
    assert_allclose(
        model.test_terms(STUDY, "likelihood-ratio").records()[0]["statistic"], model.summary().test.statistic
    )


def test_firth_likelihood_ratios_match_logistf():
    table = fit_and_reload(FORMULA, firth=True).test_terms(STUDY, "likelihood-ratio")
    expected = [1.4141444249, 13.9374135623, 5.9819774016]  # drop1(logistf(y ~ age + smoke + region, d))
    assert_allclose([record["statistic"] for record in table.records()], expected, rtol=1e-5)


def test_terms_are_named_by_their_variables_and_aliased_columns_are_not_counted():
    model = berkson.fit(STUDY, "y ~ ns(age, 3) + C(smoke) * region + dose + I(2 * dose)")
    table = model.test_terms()
    expected = {"age": 3, "smoke": 1, "region": 2, "dose": 1, "I(2 * dose)": 0, "smoke:region": 2}
    assert {record["term"]: record["df"] for record in table.records()} == expected
    assert "smoke, region" in table.notes[0]
    with pytest.raises(ValueError, match="aliased"):
        model.estimate_contrast({"I(2 * dose)": 1})


def test_too_few_clusters_give_no_joint_test():
    table = berkson.fit(STUDY, "y ~ C(stratum) + age", cluster="region").test_terms()
    assert [record["statistic"] is None for record in table.records()] == [True, False]


@pytest.mark.parametrize(
    ("smaller", "larger", "df"),
    [
        ("age", "ns(age, 4)", 3),
        ("unit", "C(unit)", 3),
        ("poly(age, 2)", "bs(age, 5)", 3),
        ("log(dose) + smoke", "smoke * log(dose)", 1),
        ("I(age > 40)", "cut(age, [0, 40, 50, 100])", 1),
        ("1", "region - 1", 2),
    ],
)
def test_nesting_is_decided_by_the_span(smaller, larger, df):
    assert berkson.compare_models(*(berkson.fit(STUDY, f"y ~ {terms}") for terms in (smaller, larger))).df == df


def test_comparison_with_clusters_is_a_wald_test_in_any_parametrization():
    expected = berkson.fit(STUDY, "code ~ age + I(age**2) + smoke", cluster="site").test_terms().records()[1]
    smaller, larger = (berkson.fit(STUDY, f"code ~ {term} + smoke", cluster="site") for term in ("age", "poly(age, 2)"))
    for source in (None, STUDY):
        actual = berkson.compare_models(smaller, larger, source)
        assert_allclose([actual.statistic, actual.p_value], [expected["statistic"], expected["p_value"]], rtol=1e-6)


def test_nesting_in_the_data_needs_the_rows():
    frame = STUDY.assign(is_west=STUDY.region == "west")
    models = [berkson.fit(frame, f"y ~ {term}") for term in ("is_west", "region")]
    with pytest.raises(ValueError, match="pass those too"):
        berkson.compare_models(*models)
    assert berkson.compare_models(*models, frame).df == 1


@pytest.mark.parametrize(
    ("frame", "formula", "options", "message"),
    [
        (STUDY, "y ~ log(age)", {}, "cannot express log"),
        (STUDY, "y ~ age * region", {}, "more coefficients"),
        (STUDY[1:], "y ~ age", {}, "different rows"),
        (STUDY.assign(age=STUDY.age + 1), "y ~ age", {}, "different rows"),
        (STUDY, "smoke ~ age", {}, "different targets"),
        (STUDY, "y ~ age", {"counts": "count"}, "different weights"),
        (STUDY, "y ~ age", {"firth": True}, "Firth"),
        (STUDY, "y ~ age", {"alpha": 1}, "penalty"),
    ],
)
def test_rejects_models_that_cannot_be_compared(frame, formula, options, message):
    with pytest.raises(ValueError, match=message):
        berkson.compare_models(berkson.fit(frame, formula, **options), berkson.fit(STUDY, FORMULA))


@MODELS
def test_profile_bounds_are_where_the_deviance_increases_by_the_critical_value(target, make_model):
    summary = fit_and_reload(f"{target} ~ dose + smoke", STUDY[:60], interval="profile", confidence_level=0.9).summary()
    reference, coef = make_model(f"{target} ~ dose + smoke", STUDY[:60]), summary.coef.ravel()
    for index, bounds in enumerate(summary.interval.reshape(-1, 2)):
        for bound in bounds:
            restricted = optimize.minimize(
                lambda free, index=index, bound=bound: -reference.loglike(np.insert(free, index, bound)),
                np.delete(coef, index),
            )
            assert_allclose(2 * (restricted.fun + summary.log_likelihood), stats.chi2.isf(0.1, 1), rtol=1e-5)
    assert "[5%" in str(summary)


def test_timestamps_and_nearly_collinear_columns_keep_precision_in_a_file():
    frame = STUDY.assign(
        age=STUDY.age.round(), time=STUDY.age.round() + 1.7e11, near=STUDY.age.round() + STUDY.unit / 2**18
    )
    expected = berkson.fit(frame, "y ~ age + unit", interval="profile")
    for formula in ("y ~ time + unit", "y ~ age + near"):
        model = fit_and_reload(formula, frame, interval="profile")
        assert_allclose(model.predict_interval(frame), expected.predict_interval(frame), rtol=1e-5)
    assert_allclose(model.summary().interval[2], expected.summary().interval[2] * 2**18, rtol=1e-5)


def test_diagnostics_match_r_and_follow_the_rows_of_the_source():
    frame = pd.concat([STUDY[:1].assign(age=np.nan), STUDY])
    actual = fit_and_reload(FORMULA, frame, counts="count").compute_diagnostics(frame)
    arrays = np.array([actual.leverage, actual.cooks_distance, actual.pearson_residual, actual.deviance_residual])
    # hatvalues, cooks.distance and residuals of glm(y ~ age + smoke + region, binomial, d, weights=count)
    expected = [[0.013784639281, 0.010634474367], [0.0084416667995, 0.00467781279], [1.7257312554, 1.467253586]]
    assert_allclose(arrays[:, 1:3], [*expected, [2.0339595771, 1.7095538506]], rtol=1e-6)
    assert np.isnan(arrays[:, 0]).all()
    assert actual.vif == pytest.approx({"age": 1.0059009498, "smoke": 1.0049753047, "region": 1.0048371259})


def test_multinomial_cooks_distance_approximates_deletion():
    model = berkson.fit(STUDY, "grade ~ age + dose")
    actual, summary = model.compute_diagnostics(STUDY), model.summary()
    row = actual.cooks_distance.argmax()
    change = (berkson.fit(STUDY.drop(index=row), "grade ~ age + dose").summary().coef - summary.coef).ravel()
    assert_allclose(actual.cooks_distance[row], change @ np.linalg.solve(summary.covariance, change) / 6, rtol=0.05)
    assert_allclose([actual.leverage.sum(), np.square(actual.deviance_residual).sum()], [6, summary.deviance])
    assert_allclose(actual.vif["age"], 1 / (1 - STUDY.age.corr(STUDY.dose) ** 2))


def test_validation_metrics_match_their_definitions():
    model, rows = berkson.fit(STUDY[::2], "y ~ smoke + region + unit"), STUDY[1::2]  # with tied probabilities
    p, is_event, actual = model.predict_proba(rows)[:, 1], rows.y.to_numpy() == 1, model.evaluate(rows)
    pairs = (np.sign(p[is_event, None] - p[~is_event]) + 1) / 2
    std_error = np.sqrt(sum(pairs.mean(axis).var(ddof=1) / pairs.shape[1 - axis] for axis in (0, 1)))
    assert_allclose(actual["auc_interval"], stats.norm.interval(0.95, pairs.mean(), std_error))
    assert_allclose(actual["ks"], stats.ks_2samp(p[is_event], p[~is_event]).statistic)
    slope = sm.Logit(is_event, sm.add_constant(special.logit(p))).fit(**TIGHT_TOLERANCE).params[1]
    intercept = sm.Logit(is_event, np.ones(len(p)), offset=special.logit(p)).fit(**TIGHT_TOLERANCE).params[0]
    assert_allclose([actual["calibration_slope"], actual["calibration_intercept"]], [slope, intercept], rtol=1e-6)


@pytest.mark.parametrize("target", ["y", "grade"])
def test_auc_interval_honors_weights_and_clusters(target):
    def compute_width(frame, **options):
        return np.ptp(berkson.fit(frame, f"{target} ~ dose", **options).evaluate(frame)["auc_interval"])

    repeated = STUDY.loc[STUDY.index.repeat(4)].assign(person=lambda frame: frame.index)
    assert_allclose(compute_width(STUDY.assign(count=4), counts="count"), compute_width(repeated), rtol=1e-6)
    assert_allclose(compute_width(STUDY.assign(weight=4), weights="weight"), compute_width(STUDY), rtol=1e-6)
    assert_allclose(compute_width(repeated, cluster="person"), compute_width(STUDY), rtol=0.01)


def test_holdout_has_the_validation_metrics():
    model = berkson.fit(STUDY, FORMULA, holdout=0.3)
    holdout = model.record()["holdout"]
    assert all(holdout[key] for key in ("ks", "calibration_slope", "calibration_intercept"))
    assert np.mean(holdout["auc_interval"]) == pytest.approx(holdout["auc"])


def test_rejects_a_method_in_place_of_the_rows():
    with pytest.raises(ValueError, match="method='likelihood-ratio'"):
        berkson.fit(STUDY, FORMULA).test_terms("likelihood-ratio")


def test_undefined_validation_metrics_are_none():
    model = berkson.fit(STUDY, "y ~ dose")
    assert model.evaluate(STUDY[STUDY.y == 1])["ks"] is None
    separated = model.evaluate({"dose": [1, 2, 3, 4], "y": [1, 1, 0, 0]})
    assert (separated["calibration_slope"], separated["ks"]) == (None, 1)


def test_unsupported_fits_give_the_reason():
    old = berkson.load(Path(__file__).parents[1] / "model" / "version_1" / "binary.json")
    for model, reason in [(fit_and_reload(FORMULA, alpha=1), "penalty"), (old, "earlier version")]:
        for method, arguments in [("test_terms", []), ("predict_interval", [STUDY]), ("estimate_contrast", [{}])]:
            with pytest.raises(ValueError, match=reason):
                getattr(model, method)(*arguments)
    with pytest.raises(ValueError, match="robust standard errors"):
        fit_and_reload(FORMULA, robust=True).test_terms(STUDY, "likelihood-ratio")
    with pytest.raises(ValueError, match="not the rows"):
        fit_and_reload(FORMULA).compute_diagnostics(STUDY[1:])
    with pytest.raises(ValueError, match="rests on the likelihood"):
        berkson.fit(STUDY, FORMULA, interval="profile", weights="weight")


def test_a_wide_model_is_saved_without_its_covariance():
    random = np.random.default_rng(0)
    frame = {"level": np.arange(12_040) % 301, "y": random.integers(2, size=12_040)}
    model = berkson.fit(frame, "y", categorical="level")
    model.save("model.json")
    assert model.test_terms().records()[0]["df"] == 300
    assert Path("model.json").stat().st_size < 100_000
    with pytest.raises(ValueError, match="up to 300 coefficients"):
        berkson.load("model.json").test_terms()


def test_reference_sets_the_base_class():
    default, rebased = (berkson.fit(STUDY, "grade ~ age", reference=reference) for reference in ((), "grade=B"))
    assert (rebased.summary().base, rebased.classes) == ("b", ["b", "a", "c"])
    assert_allclose(rebased.summary().coef[0], -default.summary().coef[0], rtol=1e-6)
    assert berkson.fit(STUDY, "y ~ age", reference={"y": 1}).classes == [1, 0]
    with pytest.raises(ValueError, match="same class"):
        berkson.fit(STUDY, "y ~ age", reference={"y": 1}, positive=1)


@pytest.mark.parametrize("target", ["y", "grade"])
def test_commands_give_the_results_of_the_methods(target, capsys):
    def run_command(line, status=0):
        assert main(shlex.split(line)) == status
        return capsys.readouterr()

    def read_output(line):
        return pd.read_csv(io.StringIO(run_command(line).out))

    STUDY.to_csv("study.csv", index=False)
    smaller, model = fit_and_reload(f"{target} ~ age", path="smaller.json"), fit_and_reload(f"{target} ~ age + region")
    key, arguments = ("age", "age") if target == "y" else (("c", "age"), "c age")
    for line, table in {
        "test model.json": model.test_terms(),
        "test model.json study.csv --method likelihood-ratio": model.test_terms("study.csv", "likelihood-ratio"),
        f"contrast model.json --term {arguments} -10 --confidence-level 0.5": model.estimate_contrast(
            {key: -10}, confidence_level=0.5
        ),
        "compare smaller.json model.json": berkson.compare_models(smaller, model),
        "effects model.json study.csv --variables region --contrast ratio --at age=30,40 --by smoke": (
            model.estimate_effects("study.csv", "region", contrast="ratio", at={"age": [30, 40]}, by="smoke")
        ),
        "effects model.json study.csv --probabilities": model.estimate_probabilities("study.csv"),
    }.items():
        assert json.loads(run_command(line + " --json").out) == table.to_dict()
        assert run_command(line).out == f"{table}\n"
    assert_allclose(read_output("covariance model.json").iloc[:, 1:], model.summary().covariance)
    bounds = read_output("predict model.json study.csv --interval").filter(regex="lower|upper")
    assert_allclose(bounds, model.predict_interval(STUDY)[..., 1:].reshape(len(STUDY), -1))
    diagnostics, expected = read_output("diagnose model.json study.csv --keep site"), model.compute_diagnostics(STUDY)
    assert_allclose(diagnostics[["site", "cooks_distance"]].T, [STUDY.site, expected.cooks_distance])
    assert f"{expected.vif['region']:.3f}" in run_command("diagnose model.json study.csv --vif").out
    assert "95% interval" in run_command("evaluate model.json study.csv").out
    assert "numeric weight" in run_command("contrast model.json --term age", 2).err
    assert "training rows" in run_command("test model.json --method likelihood-ratio", 2).err
