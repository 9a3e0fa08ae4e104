"""The HTML report: its figures against independent answers, that it discloses no row, and each kind of fit."""

import re
from html import unescape
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from loans import make_loans
from matplotlib.figure import Figure
from scipy import stats
from sklearn.metrics import roc_auc_score

import berkson
from berkson.inference.grouping import WeightedRows, compute_quantiles, group_by_rank

ROW_INDICES = np.arange(400)
FRAME = pd.DataFrame(make_loans(400)).assign(branch=ROW_INDICES % 40, times=ROW_INDICES % 4)
FRAME["event"], FRAME["stage"] = 1 * (FRAME["default"] == "yes"), make_loans(400, n_classes=3)["default"]
INCOMPLETE = FRAME.assign(age=FRAME["age"].mask((ROW_INDICES < 120) & ((ROW_INDICES < 15) | (FRAME["event"] == 1))))


@pytest.fixture
def make_report(tmp_path, monkeypatch):
    """Return a function that gives the model, the page's text and table rows, and the axes by their titles."""
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.append(figure))

    def make_report(source, target, **options):
        figures.clear()
        model = berkson.fit(source, target, report=tmp_path / "page.html", **options)
        page = (tmp_path / "page.html").read_text("utf-8")
        rows = [re.findall("<t[hd].*?>(.*?)</t[hd]>", row) for row in re.findall("<tr>(.*?)</tr>", page)]
        axes = {figure.axes[0].get_title(): figure.axes[0] for figure in figures}
        return SimpleNamespace(model=model, text=unescape(page), rows={row[0]: row[1:] for row in rows}, axes=axes)

    return make_report


def read_odds_ratios(report):
    (ax,) = (ax for title, ax in report.axes.items() if title.startswith("Odds ratios"))
    return {label.get_text(): line.get_xdata() for label, line in zip(ax.get_yticklabels(), ax.lines, strict=False)}


def test_leads_with_the_data_and_held_out_performance(make_report):
    report = make_report(FRAME, "default ~ income + region", holdout=0.25)
    assert re.findall("<h2>(.*?)</h2>", report.text)[:2] == ["Data", "Performance on the 100 held-out rows"]
    assert report.rows["AUC"] == [f"{report.model.record()[key]['auc']:.3f}" for key in ("holdout", "training")]
    assert report.rows["region=north"] == ["reference", "", "", "", "1", "", ""]
    assert "Log odds of default = yes against no; the limits are of the odds ratio" in report.text
    test = report.model.test_terms().records()[1]
    assert report.rows["region"][:2] == [f"{test['statistic']:.2f}", "2"]


@pytest.mark.parametrize("counts", [None, "times"])
def test_compares_the_event_rate_of_dropped_rows(make_report, counts):
    frame = FRAME.assign(age=FRAME["age"].mask((ROW_INDICES < 25) | ((ROW_INDICES < 45) & (FRAME["event"] == 1))))
    report = make_report(frame, "event ~ age", counts=counts)
    expanded = frame.loc[frame.index.repeat(frame[counts] if counts else 1)]
    table = pd.crosstab(expanded["age"].isna().to_numpy(), expanded["event"].to_numpy()).to_numpy()
    assert report.rows["Dropped from the fit"][-1] == f"{table[1, 1] / table[1].sum():.1%}"
    p_value = stats.chi2_contingency(table, correction=False).pvalue
    assert f"independent rows: p = {p_value:.3g})" in report.text
    assert ("dropped rows differs" in report.text) == (p_value < 0.05)


def test_odds_ratios_span_the_quartiles_through_all_terms(make_report):
    ratios = read_odds_ratios(make_report(FRAME, "event ~ income + I(income**2) + age * region"))
    expected = smf.logit("event ~ income + I(income**2) + age * region", FRAME).fit(disp=0)
    (label,) = (label for label in ratios if label.startswith("income"))
    high, low = map(float, re.findall(r"[\d.]+", label))
    np.testing.assert_allclose([low, high], FRAME["income"].quantile([0.25, 0.75]), atol=0.6)
    contrasts = {
        label: {"income": high - low, "I(income ** 2)": high**2 - low**2},
        "region: south vs north": {"region[T.south]": 1, "age:region[T.south]": FRAME["age"].quantile(0.5, "lower")},
    }
    for name, weights in contrasts.items():
        test = expected.t_test(np.array([weights.get(term, 0) for term in expected.params.index]))
        np.testing.assert_allclose(np.log(ratios[name]), np.insert(test.conf_int(), 1, test.effect), rtol=1e-5)


def test_odds_ratio_plot_keeps_profile_intervals(make_report):
    report = make_report(FRAME[:40], "event ~ region", firth=True)
    bounds = read_odds_ratios(report)["region: south vs north"][::2]
    np.testing.assert_allclose(bounds, report.model.summary().odds_ratio_interval[1])


def test_effect_curve_is_the_average_prediction_with_its_band(make_report):
    report = make_report(FRAME, "event ~ income * region")
    ax, expected = report.axes["Effect of income"], smf.logit("event ~ income * region", FRAME).fit(disp=0)
    grid, curve = ax.lines[0].get_data()
    np.testing.assert_allclose(curve[::6], [expected.predict(FRAME.assign(income=x)).mean() for x in grid[::6]], 1e-6)
    record = report.model.estimate_probabilities(FRAME, at={"income": grid[3]}).records()[0]
    band = ax.collections[0].get_paths()[0].vertices
    np.testing.assert_allclose(np.sort(band[band[:, 0] == grid[3], 1]), [record["lower"], record["upper"]])


def test_plots_disclose_no_single_row(make_report):
    frame = FRAME.assign(income=np.where(ROW_INDICES == 7, 987.654, FRAME["income"] + 0.00123))
    frame["age"] = frame["age"].mask(ROW_INDICES == 0)
    report = make_report(frame, "event", features=["income", "age"])
    assert report.rows["Dropped from the fit"] == ["1", ""]
    assert not re.search(r"987\.|\.\d\d123", report.text)
    for title in "Decision boundary", "Effect of income":
        ax = report.axes[title]
        assert frame["income"].min() < ax.get_xlim()[0] < ax.get_xlim()[1] < 100
        assert not any(np.isin(line.get_xdata(), frame["income"]).any() for line in ax.lines)
        assert all(len(collection.get_offsets()) <= 1 for collection in ax.collections)
    events, curve = frame["event"][1:], report.axes["ROC curve"].lines[-1]
    assert (np.diff(curve.get_xydata() @ [(1 - events).sum(), events.sum()]).round() >= 10).all()
    assert curve.get_label() == f"AUC {roc_auc_score(events, report.model.predict_proba(frame[1:])[:, 1]):.3f}"
    heights = report.axes["Calibration of event = 1"].patches[0].get_data().values
    areas = np.bincount(np.unique(heights, return_inverse=True)[1], heights)  # merged bins have equal heights
    assert areas[areas > 0].min() / areas.sum() * len(events) > 9.99


def test_histogram_leaves_gaps_between_predictions_empty(make_report):
    report = make_report({"dose": [0, 0, 1, 1], "y": [0, 1, 0, 1], "n": [78, 22, 56, 144]}, "y", counts="n")
    heights = report.axes["Calibration of y = 1"].patches[0].get_data().values
    np.testing.assert_allclose(heights / heights.sum(), np.bincount([4, 14], [1 / 3, 2 / 3], 20))
    assert report.rows["Used for the fit"] == ["4", "300", "55.3%"]


def test_few_rows_get_no_distribution_plots(make_report):
    report = make_report(FRAME[:15], "event", features=["income", "age"])
    assert list(read_odds_ratios(report)) == ["income: +1", "age: +1"]
    assert len(report.axes) == 1


def test_heavy_sampling_weight_does_not_isolate_a_row():
    values, rows = np.arange(100.0), WeightedRows(np.append(np.ones(99), 1e6), is_sampling=True)
    assert np.bincount(group_by_rank(values, rows, 10)).min() >= 10
    assert compute_quantiles(values, rows).high == 94


STAGES = ["early", "late", "never"]


@pytest.mark.parametrize(
    ("formula", "options", "titles"),
    [
        ("event ~ 1", {}, ["ROC curve", "Calibration of event = 1"]),
        ("event ~ region + offset(age / 50) - 1", {"confidence_level": 0.9}, ["Odds ratios with 90% intervals"]),
        ("event ~ ns(age, 3)", {"weights": "times", "cluster": "branch", "holdout": 0.3}, ["Effect of age"]),
        ("event ~ age + I(2 * age)", {"missing": "impute"}, ["ROC curve"]),
        ("stage ~ income + age", {"method": "batch"}, ["Odds ratios", "Decision boundary", "Cost by step"]),
        ("stage ~ age + region", {"alpha": "cv", "l1_ratio": 1}, ["Calibration of stage = late", "Penalty path"]),
        ("stage ~ age * region", {"ordered": STAGES}, ["Odds ratios with 95% intervals", "Effect of region"]),
        ("event ~ age + region", {"strata": "branch", "holdout": 0.3}, ["ROC curve", "Effect of age"]),
    ],
)
def test_each_kind_of_fit_has_its_plots(make_report, formula, options, titles):
    assert set(titles) <= set(make_report(INCOMPLETE, formula, **options).axes)


def test_wide_model_is_abridged_to_its_strongest_effects(make_report):
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(generator.normal(size=(300, 40))).add_prefix("x")
    frame["y"], frame["x39"] = frame["x39"] + generator.logistic(size=300) > 0, 1000 * frame["x39"]
    report = make_report(frame, "y", alpha=10)
    assert sum(title.startswith("Effect of") for title in report.axes) == 24
    assert "Effect of x39" in report.axes
    assert next(iter(read_odds_ratios(report))).startswith("x39: ")
    assert "There are no tests, because this fit has no standard errors" in report.text
