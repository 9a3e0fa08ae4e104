import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import berkson
from berkson.model.checking import check_fit
from berkson.model.options import FitOptions

TERMS = "x + group"


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    x, trials = rng.normal(size=60), rng.integers(1, 30, 60)
    events = rng.binomial(trials, 1 / (1 + np.exp(0.5 - x)))
    columns = {"x": x, "group": np.resize([*"abc"], 60), "site": np.arange(60) // 5, "n": trials, "events": events}
    return pd.DataFrame(columns | {"others": trials - events, "proportion": events / trials})


def fit_trials(source, terms=TERMS, **options):
    return berkson.fit(source, f"events ~ {terms}", trials="n", **options)


def repeat_trials(frame):
    rows = frame.loc[frame.index.repeat(frame["n"])]
    return rows.assign(y=1 * (rows.groupby(level=0).cumcount() < rows["events"])).reset_index(drop=True)


def test_statistics_match_statsmodels(frame, tmp_path):
    fit_trials(frame, "group + x").save(tmp_path / "model.json")
    model = berkson.load(tmp_path / "model.json")
    summary, expected = (
        model.summary(),
        smf.glm("events + others ~ group + x", frame, family=sm.families.Binomial()).fit(tol=1e-13),
    )
    assert_allclose([summary.coef, summary.std_error], [expected.params, expected.bse], rtol=1e-6)
    assert_allclose(
        [summary.residual_deviance, summary.null_deviance, summary.aic, model.record()["log_likelihood"]],
        [expected.deviance, expected.null_deviance, expected.aic, expected.llf],
        rtol=1e-9,
    )
    assert summary.goodness_of_fit[:2] == (pytest.approx(expected.pearson_chi2), expected.df_resid)
    assert model.record()["rows_used"] == summary.observations == 60
    diagnostics = model.compute_diagnostics(frame)
    assert_allclose(diagnostics.deviance_residual, expected.resid_deviance, rtol=1e-6)
    assert_allclose(diagnostics.pearson_residual, expected.resid_pearson, rtol=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"firth": True},
        {"alpha": 9, "l1_ratio": 0.5},
        {"interval": "profile"},
        {"stream": True},
        {"bounds": "x=:0.5"},
    ],
)
def test_fit_matches_a_row_for_each_trial(frame, options):
    rows = repeat_trials(frame)
    model, expected = fit_trials(frame, **options), berkson.fit(rows, f"y ~ {TERMS}", **options)
    assert_allclose(model.coef, expected.coef, atol=1e-6)
    if "alpha" not in options:
        assert_allclose(model.summary().interval, expected.summary().interval, atol=1e-5)
    actual_metrics, expected_metrics = model.evaluate(frame), expected.evaluate(rows)
    for key in ("auc", "log_loss", "accuracy", "brier", "confusion"):
        assert_allclose(actual_metrics[key], expected_metrics[key], rtol=1e-5)


def test_rows_with_equal_probabilities_are_tied_in_the_auc(frame):
    expected = berkson.fit(repeat_trials(frame), "y ~ group").record()["training"]["auc"]
    assert fit_trials(frame, "group").record()["training"]["auc"] == pytest.approx(expected)


def test_titles_name_the_event(frame):
    model = fit_trials(frame)
    assert str(model.summary()).startswith("Log odds of an event in events;")
    assert model.estimate_effects(frame).title.endswith("probability of an event in events")


@pytest.mark.parametrize("terms", [TERMS, f"{TERMS} - 1"])
def test_penalized_likelihood_ratios_match_a_row_for_each_trial(frame, terms):
    frame["x"] += 1000
    rows = repeat_trials(frame)
    actual = fit_trials(frame, terms, firth=True).test_terms(frame, "likelihood-ratio")
    expected = berkson.fit(rows, f"y ~ {terms}", firth=True).test_terms(rows, "likelihood-ratio")
    assert_allclose(*([record["statistic"] for record in table.records()] for table in (actual, expected)), rtol=1e-5)


def test_post_estimation_matches_a_row_for_each_trial(frame):
    rows = repeat_trials(frame)
    model, expected = fit_trials(frame, marginal_effects=True), berkson.fit(rows, f"y ~ {TERMS}", marginal_effects=True)
    assert_allclose(model.summary().effects.std_error, expected.summary().effects.std_error, rtol=1e-6)
    tests = model.test_terms(frame, method="likelihood-ratio"), expected.test_terms(rows, method="likelihood-ratio")
    assert_allclose(*([record["statistic"] for record in table.records()] for table in tests), rtol=1e-6)
    comparison = berkson.compare_models(fit_trials(frame, "x"), model)
    assert comparison.statistic == pytest.approx(tests[1].records()[1]["statistic"])


def test_robust_errors_take_each_row_as_one_unit(frame):
    model, X = fit_trials(frame, "x", robust=True), sm.add_constant(frame["x"].to_numpy())
    p, trials = model.predict_proba(frame)[:, 1], frame["n"].to_numpy()
    scores = X * (frame["events"].to_numpy() - trials * p)[:, None]
    bread = np.linalg.inv(X.T * (trials * p * (1 - p)) @ X)
    assert_allclose(model.summary().covariance, bread @ scores.T @ scores @ bread, rtol=1e-6)


@pytest.mark.parametrize("options", [{"robust": True}, {"robust": True, "stream": True}, {"cluster": "site"}])
def test_proportions_match_statsmodels(frame, options):
    covariance = {"cov_type": "cluster", "cov_kwds": {"groups": frame["site"]}} if "cluster" in options else {}
    expected = smf.glm("proportion ~ x", frame, family=sm.families.Binomial()).fit(**{"cov_type": "HC0"} | covariance)
    summary = berkson.fit(frame, "proportion ~ x", **options).summary()
    assert_allclose([summary.coef, summary.std_error], [expected.params, expected.bse], rtol=1e-6)
    assert summary.deviance == pytest.approx(expected.deviance)


def test_many_distinct_proportions_are_not_taken_for_classes():
    x = np.linspace(-3, 3, 30_000)
    table = {"x": x, "weight": 1 + x**2, "proportion": 1 / (1 + np.exp(-2 * x))}
    assert_allclose(berkson.fit(table, "proportion", robust=True, weights="weight", stream=True).coef, [[2]])


@pytest.mark.parametrize("options", [{"holdout": 0.3}, {"alpha": "cv"}, {"method": "batch"}, {"cluster": "site"}])
def test_report_and_reference_take_trials(frame, options, tmp_path):
    frame.loc[:11, "x"] = np.nan
    fit_trials(frame, report=tmp_path / "report.html", **options)
    assert "events counts events, out of n trials" in (tmp_path / "report.html").read_text("utf-8")
    assert check_fit(frame, FitOptions(formula=f"events ~ {TERMS}", trials="n", **options))["agrees"]


def test_dask_frame_gives_the_same_fit(frame):
    source = pytest.importorskip("dask.dataframe").from_pandas(frame, npartitions=3)
    assert_allclose(fit_trials(source).coef, fit_trials(frame).coef, rtol=1e-7)


def test_level_without_events_falls_back_to_firth(frame):
    frame.loc[frame["group"] == "c", "events"] = 0
    model = fit_trials(frame)
    assert "separated by group=c" in model.record()["fallback"]
    assert_allclose(model.coef, berkson.fit(repeat_trials(frame), f"y ~ {TERMS}").coef, rtol=1e-5)


@pytest.mark.parametrize("options", [{"robust": True}, {"survey_strata": "site"}])
def test_separation_with_sandwich_errors_falls_back_to_a_penalty(frame, options):
    frame.loc[frame["group"] == "c", "events"] = 0
    assert "L2 penalty" in fit_trials(frame, **options).record()["fallback"]


def test_rows_without_trials_or_events_are_dropped(tmp_path):
    (tmp_path / "doses.csv").write_text("dose,n,died\n1,20,1\n2,0,0\n3,20,\n4,,3\n5,20,9\n6,20,18\n")
    record = berkson.fit(tmp_path / "doses.csv", trials="n").record()
    assert (record["rows_used"], record["rows_dropped"]) == (3, 3)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("3,20,21", "line 4, column 'died': the number of events exceeds the trials in 'n'"),
        ("3,20,-1", "line 4, column 'died': the number of events must be an integer"),
        ("3,20,0.5", "line 4, column 'died': .*for proportions"),
        ("3,2.5,1", "line 4, column 'n': the number of trials must be an integer"),
        ("3,20,0", "has no events"),
    ],
)
def test_invalid_counts_are_rejected(row, message, tmp_path):
    (tmp_path / "doses.csv").write_text(f"dose,n,died\n1,20,0\n2,20,0\n{row}\n")
    with pytest.raises(ValueError, match=message):
        berkson.fit(tmp_path / "doses.csv", trials="n")


@pytest.mark.parametrize(
    "options",
    [
        {"counts": "site"},
        {"ordered": True},
        {"strata": "site"},
        {"positive": 1},
        {"firth": True, "survey_strata": "site"},
    ],
)
def test_conflicting_options_are_rejected(frame, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        fit_trials(frame, **options)
