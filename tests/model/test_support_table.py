"""Walks the table of docs/models.md: each "yes" must give a consistent result, and each "no" a clear error."""

import re
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from families import make_matched_sets, make_ratings, take_rows
from numpy.testing import assert_allclose

import berkson
from berkson.model.checking import check_fit
from berkson.model.options import FitOptions

pandas = pytest.importorskip("pandas")

TERMS = "x + z + group"
RATINGS = make_ratings(240)


class Case(NamedTuple):
    columns: dict
    target: str
    options: dict

    def fit(self, terms=TERMS, source=None, **options):
        return berkson.fit(
            self.columns if source is None else source, f"{self.target} ~ {terms}", **self.options | options
        )

    def add_columns(self, **columns):
        return self._replace(columns=self.columns | columns)


CASES = {
    "Binary": Case(RATINGS | {"is_high": 1 * (RATINGS["rating"] > 1)}, "is_high", {}),
    "Multinomial": Case(RATINGS, "rating", {}),
    "Ordinal": Case(RATINGS, "rating", {"ordered": True}),
    "Conditional": Case(make_matched_sets(60), "case", {"strata": "set"}),
}


def assert_same_fit(actual, expected):
    assert_allclose(actual.summary().coef, expected.summary().coef, rtol=1e-6, atol=1e-8)
    assert_allclose(actual.summary().std_error, expected.summary().std_error, rtol=1e-6)


def get_coefficient(model, term):
    return model.summary().coef[..., model.summary().terms.index(term)]


def check_formulas(case):
    expected = case.add_columns(product=case.columns["x"] * case.columns["z"]).fit("x + z + product")
    assert_same_fit(case.fit("x * z"), expected)


def check_weights(case):
    counts = case.columns["count"]
    repeated = take_rows(case.columns, np.arange(len(counts)).repeat(counts))
    if "set" in repeated:  # a count repeats a whole stratum
        repeated["set"] = 10 * repeated["set"] + np.concatenate(list(map(np.arange, counts)))
    for robust in (False, True):
        assert_same_fit(case.fit(counts="count", robust=robust), case.fit(source=repeated, robust=robust))
    assert_allclose(case.fit(weights="count").coef, case.fit(counts="count").coef, atol=1e-7)


def check_offsets(case):
    assert_allclose(
        get_coefficient(case.fit(f"{TERMS} + offset(x)"), "x"), get_coefficient(case.fit(), "x") - 1, atol=1e-7
    )


def check_penalties(case):
    assert 0 < np.abs(case.fit(alpha=30).coef).sum() < np.abs(case.fit().coef).sum()
    coef = case.fit(alpha=26, l1_ratio=1).coef
    assert 0 < np.count_nonzero(coef) < coef.size


def check_bounds(case):
    bound = float(np.ravel(get_coefficient(case.fit(), "x"))[0]) - 0.2
    model = case.fit(bounds={"x": (None, bound)})
    summary, expected = (
        model.summary(),
        case.add_columns(fixed=bound * case.columns["x"]).fit("z + group + offset(fixed)"),
    )
    is_free = np.array(summary.terms) != "x"
    assert get_coefficient(model, "x") == bound
    assert np.isnan(summary.p_value).tolist() == (~is_free).tolist()
    assert_allclose(summary.coef[is_free], expected.summary().coef, rtol=1e-6)
    assert_allclose(summary.std_error[is_free], expected.summary().std_error, rtol=1e-6)
    model.save("model.json")
    assert str(berkson.load("model.json").summary()) == str(summary)
    options = FitOptions(formula=f"{case.target} ~ {TERMS}", bounds={"x": (None, bound)}, **case.options)
    assert check_fit(case.columns, options)["agrees"]


def check_splitting(case):
    record = case.fit(alpha="cv", holdout=0.3).record()
    assert record["alpha"] > 0
    assert record["holdout"]["auc"] > 0.55


def check_sparse_designs(case):
    levels = np.random.default_rng(0).permutation(len(case.columns["x"])) % 40
    indicators = {f"level{level}": 1.0 * (levels == level) for level in range(1, 40)}
    sparse = case.add_columns(level=levels).fit("x + C(level)", alpha=1)
    assert_allclose(
        sparse.coef, case.add_columns(**indicators).fit(" + ".join(["x", *indicators]), alpha=1).coef, atol=1e-4
    )


def check_firth(case):
    assert np.abs(case.fit(firth=True).coef).sum() < np.abs(case.fit().coef).sum()


def check_gradient_descent(case):
    assert_allclose(case.fit(method="batch").summary().coef, case.fit().summary().coef, atol=1e-3)


def check_sandwich_errors(case):
    units = case.columns.get("set", np.arange(len(case.columns["x"])))
    ratios = (
        case.add_columns(unit=units).fit(cluster="unit").summary().std_error / case.fit(robust=True).summary().std_error
    )
    assert_allclose(ratios, ratios.flat[0], rtol=1e-9)  # the small-sample correction
    assert 1 < ratios.flat[0] < 1.1


def check_survey_designs(case):
    summary = case.add_columns(area=case.columns["site"] % 2).fit(survey_strata="area", cluster="site").summary()
    assert summary.covariance_type == "survey"
    assert (summary.std_error > 0).all()


def check_profile_intervals(case):
    profile, wald = case.fit(interval="profile").summary().interval, case.fit().summary().interval
    assert 1e-4 < np.abs(profile - wald).max() < 0.3


def check_degeneracy(case):
    y, x = case.columns[case.target], case.columns["x"]
    degenerate = case.add_columns(leak=(y == y.max()) * (x > 0) * 1.0, copy=2 * x)
    assert "separated by leak" in degenerate.fit(f"{TERMS} + leak").record()["fallback"]
    collinear = degenerate.fit(f"{TERMS} + copy")
    assert collinear.record()["aliased"] == ["copy"]
    assert_allclose(collinear.predict_proba(degenerate.columns), case.fit().predict_proba(case.columns), atol=1e-8)


def check_hypothesis_tests(case):
    larger, smaller = case.fit(), case.fit("x + z")
    ratio = larger.test_terms(case.columns, "likelihood-ratio").records()[2]["statistic"]
    assert_allclose(
        [ratio, berkson.compare_models(smaller, larger).statistic],
        smaller.summary().deviance - larger.summary().deviance,
    )
    robust = case.fit(robust=True)
    wald = robust.test_terms().records()[2]["statistic"]
    assert_allclose(berkson.compare_models(smaller, robust).statistic, wald, rtol=1e-6)
    key = "x" if larger.summary().coef.ndim == 1 else (larger.classes[1], "x")
    assert_allclose(larger.estimate_contrast({key: 2}).estimate, 2 * get_coefficient(larger, "x").flat[0])


def check_effects(case):
    model = case.fit(marginal_effects=True)
    above, below = (model.predict_proba(case.columns | {"x": case.columns["x"] + step}) for step in (1e-5, -1e-5))
    records, stored = model.estimate_effects(case.columns, "x").records(), model.summary().marginal_effects()
    expected = ((above - below).mean(axis=0) / 2e-5)[-len(records) :]
    assert_allclose([record["estimate"] for record in records], expected, atol=1e-8)
    assert_allclose(stored.effect[..., 0], expected, atol=1e-8)
    assert_allclose(stored.std_error[..., 0], [record["std_error"] for record in records], rtol=1e-7)


def check_prediction_intervals(case):
    probability, lower, upper = np.moveaxis(case.fit().predict_interval(case.columns), -1, 0)
    assert ((lower > 0) & (lower < probability) & (probability < upper) & (upper < 1)).all()


def check_influence(case):
    model = case.fit()
    diagnostics = model.compute_diagnostics(case.columns)
    assert_allclose(diagnostics.leverage.sum(), model.summary().n_parameters, rtol=0.02)
    assert_allclose(np.square(diagnostics.deviance_residual).sum(), model.summary().deviance)
    assert all(1 <= factor < 1.2 for factor in diagnostics.vif.values())


def check_report(case):
    pytest.importorskip("matplotlib")
    case.fit("x + z", report="report.html")
    assert "<img" in Path("report.html").read_text("utf-8")


def check_model_files(case):
    model = case.fit()
    model.save("model.json")
    loaded = berkson.load("model.json")
    assert repr(loaded.summary()) == repr(model.summary())
    assert_allclose(loaded.summary().covariance, model.summary().covariance)
    assert (loaded.predict_proba(case.columns) == model.predict_proba(case.columns)).all()


def check_predict_one(case):
    model = case.fit()
    actual = model.predict_one({name: values[0] for name, values in case.columns.items()})
    actual = list(actual.values()) if isinstance(actual, dict) else [actual]
    assert_allclose(actual, model.predict_proba(case.columns)[0, -len(actual) :])


def check_sql(case):
    model = case.fit()
    with closing(sqlite3.connect(":memory:")) as connection:
        pandas.DataFrame(case.columns).to_sql("data", connection, index_label="n")
        actual = pandas.read_sql(model.export("sql", keep="n"), connection).sort_values("n")
    expected = model.predict_proba(case.columns)
    assert_allclose(actual.probability, expected[:, 1] if expected.shape[1] == 2 else expected.max(axis=1))
    assert actual.prediction.tolist() == model.predict(case.columns).tolist()


def check_exported_code(case):
    """tests/export runs the C and the ONNX."""
    model, module = case.fit(), {}
    exec(model.export("python"), module)
    actual = module["probabilities"]({name: values[0] for name, values in case.columns.items()})
    assert_allclose(actual, model.predict_proba(case.columns)[0])


def make_dask_frame(case):
    return pytest.importorskip("dask.dataframe").from_pandas(pandas.DataFrame(case.columns), npartitions=3)


def check_out_of_core_fits(case):
    pandas.DataFrame(case.columns).to_csv("data.csv", index=False)
    expected = case.fit(robust=True, counts="count")
    assert_same_fit(case.fit(source="data.csv", stream=True, robust=True, counts="count"), expected)
    assert_same_fit(case.fit(source=make_dask_frame(case), robust=True, counts="count"), expected)


def check_lazy_scoring(case):
    model = case.fit()
    assert_allclose(model.predict_proba(make_dask_frame(case)).compute(), model.predict_proba(case.columns))


def check_reference(case):
    for options in ({}, {"alpha": 5, "l1_ratio": 0.5, "counts": "count"}):
        assert check_fit(case.columns, FitOptions(formula=f"{case.target} ~ {TERMS}", **case.options, **options))[
            "agrees"
        ]


# For each row of the table: its check, and a pattern that the message of each "no" must match.
CHECKS = {
    "Formulas": (check_formulas, None),
    "Weights and counts": (check_weights, None),
    "Offsets": (check_offsets, "offset.* needs two classes"),
    "L2 and L1 penalties": (check_penalties, None),
    "[Bounds](#bounds)": (check_bounds, "cannot take bounds"),
    "Cross-validation and holdout": (check_splitting, None),
    "Sparse designs": (check_sparse_designs, None),
    "Firth's method": (check_firth, "firth"),
    "Gradient descent": (check_gradient_descent, "method='newton'"),
    "Robust and clustered errors": (check_sandwich_errors, None),
    "Survey designs": (check_survey_designs, "survey_strata"),
    "Profile intervals": (check_profile_intervals, None),
    "Separation and collinearity": (check_degeneracy, None),
    "Tests, contrasts and comparisons": (check_hypothesis_tests, None),
    "Effects on the probability": (check_effects, "has no effects"),
    "Intervals for predictions": (check_prediction_intervals, "intervals"),
    "Influence diagnostics": (check_influence, "diagnostics"),
    "HTML report": (check_report, None),
    "Model files": (check_model_files, None),
    "`predict_one`": (check_predict_one, "cannot score one record"),
    "Export to SQL": (check_sql, None),
    "Export to Python, C and ONNX": (check_exported_code, "scores each row alone"),
    "[Fitting a stream or a Dask frame](large-data.md)": (check_out_of_core_fits, None),
    "Scoring a Dask frame": (check_lazy_scoring, "Dask frame"),
    "`berkson check`": (check_reference, None),
}


def list_cells():
    page = (Path(__file__).parents[2] / "docs/models.md").read_text("utf-8")
    section = page.partition("## What works with what")[2].partition("\n## ")[0]
    (_, *models), _, *rows = (
        [cell.strip() for cell in line.split("|")] for line in re.findall(r"^\|(.*)\|$", section, re.MULTILINE)
    )
    return [(feature, *pair) for feature, *cells in rows for pair in zip(models, cells, strict=True)]


@pytest.mark.parametrize(("feature", "model", "cell"), list_cells())
def test_cell(feature, model, cell, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    check, message = CHECKS[feature]
    if cell == "yes":
        check(CASES[model])
        return
    assert (cell, bool(message)) == ("no", True)
    with pytest.raises(ValueError, match=message):
        check(CASES[model])
