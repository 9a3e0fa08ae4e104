"""The fallback for separated classes, through `fit`."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from statsmodels.genmod.families import Binomial

import berkson
from berkson.inference import firth_profile
from berkson.solvers import firth_objective


def make_frame(rare_level, row_count=2000):
    """The first four rows have `rare_level` and no event."""
    rng = np.random.default_rng(0)
    x, code = rng.normal(size=row_count), rng.integers(3, size=row_count)
    y = (x + code - 1 + (1 + x**2) * rng.logistic(size=row_count) > 0).astype(int)
    frame = pd.DataFrame({"x": x, "k": np.array(["north", "south", "west"])[code], "y": y})
    frame.loc[:3, ["k", "y"]] = rare_level, 0
    return frame.assign(site=np.arange(row_count) % 40, weight=rng.uniform(0.5, 2, row_count))


@pytest.mark.parametrize(("level", "cause"), [("east", "k=east (the reference level)"), ("other", "k=other")])
@pytest.mark.parametrize("options", [{"target": "y", "features": ["x", "k"]}, {"target": "y ~ x + k"}])
def test_note_and_error_name_the_level(level, cause, options):
    fallback = berkson.fit(make_frame(level), **options).record()["fallback"]
    assert fallback == f"The classes are separated by {cause}, so this fit uses Firth's method."
    with pytest.raises(berkson.SeparationError) as caught:
        berkson.fit(make_frame(level), **options, alpha=0)
    assert cause in str(caught.value)
    assert caught.value.columns == ([1, 2, 3] if level == "east" else [1])


def test_level_that_lacks_one_of_three_classes_falls_back_to_a_penalty():
    frame = make_frame("other")
    frame.loc[frame.x > 1, "y"] = frame.site % 3
    frame.loc[:3, "y"] = [0, 1, 0, 1]
    record = berkson.fit(frame, "y", features=["site", "k"]).record()
    assert record["fallback"] == "The classes are separated by k=other, so this fit has an L2 penalty, alpha = 1."


def test_separation_by_a_combination_of_columns_falls_back():
    frame = make_frame("north", 200)
    frame["y"] = (frame.x > frame.weight).astype(int)
    assert "by x, weight, so" in berkson.fit(frame, "y").record()["fallback"]


@pytest.mark.parametrize("level", ["east", "other"])
@pytest.mark.parametrize("options", [{"robust": True}, {"cluster": "site"}, {"weights": "weight"}], ids=str)
def test_rare_level_leaves_other_terms_their_sandwich_errors(level, options):
    frame = make_frame(level)
    summary = berkson.fit(frame, "y", features=["x", "k"], **options).summary()
    rest = frame[4:]
    weights = rest.weight if "weights" in options else None
    covariance = (
        {"cov_type": "cluster", "cov_kwds": {"groups": rest.site}} if "cluster" in options else {"cov_type": "HC0"}
    )
    expected = smf.glm("y ~ x + k", rest, family=Binomial(), var_weights=weights).fit(**covariance)
    assert summary.std_error[1] == pytest.approx(expected.bse["x"], rel=5e-3)
    assert summary.std_error[2] > 1.3  # the sandwich alone gives about 0.5
    affected = "(intercept), k=north, k=south, k=west" if level == "east" else "k=other"
    assert any(note.endswith(f"variance is added for {affected}.") for note in summary.notes)


def test_firth_without_separation_has_a_plain_sandwich():
    frame = make_frame("north")
    X, y = frame[["x"]], frame.y
    summary = berkson.summarize(berkson.FirthClassifier().fit(X, y), X, y, cov="robust")
    expected = smf.logit("y ~ x", frame).fit(disp=False, cov_type="HC0")
    np.testing.assert_allclose(summary.std_error, expected.bse, rtol=5e-3)


def test_work_limit_holds_and_separating_levels_come_first(monkeypatch):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(
        {"k": [f"town {code}" for code in rng.integers(150, size=900)], "y": rng.integers(2, size=900)}
    )
    evaluate_at, work = firth_objective.FirthObjective.evaluate_at, []

    def record_work(objective, parameters):
        iterate = evaluate_at(objective, parameters)
        work.append(objective.evaluation_ns)
        return iterate

    monkeypatch.setattr(firth_profile, "_BASE_WORK_NS", 1e8)
    monkeypatch.setattr("berkson.solvers.firth._MAX_SEARCH_NS", 0)
    monkeypatch.setattr(firth_objective.FirthObjective, "evaluate_at", record_work)
    summary = berkson.fit(frame, "y", categorical=["k"]).summary()
    assert sum(work) < 1e8 + 30 * work[0]  # the fit and the overall test are not limited
    assert np.isfinite(summary.interval).all() and np.isfinite(summary.p_value).all()
    is_profiled = ~np.isclose(summary.interval.mean(axis=1), summary.coef)
    profiled = [term.removeprefix("k=") for term in np.array(summary.terms)[is_profiled]]
    assert profiled and (frame.groupby("k").y.nunique()[profiled] == 1).all()
    (note,) = (note for note in summary.notes if "take too long" in note)
    assert note.endswith(f"most skewed: {', '.join('k=' + level for level in profiled)}. firth=True profiles more.")


def test_term_whose_profile_fails_keeps_its_wald_interval_with_a_note(monkeypatch):
    monkeypatch.setattr("berkson.inference.profile_search._MAX_ITERATIONS", 0)
    summary = berkson.fit(make_frame("other"), "y", features=["x"], firth=True).summary()
    np.testing.assert_allclose(summary.interval.mean(axis=1), summary.coef)
    assert summary.notes.count("The profile of (intercept), x did not converge, so z is used.") == 1


@pytest.mark.parametrize("seed", range(3))
def test_firth_converges_with_heavy_tails_and_many_levels(seed):
    rng = np.random.default_rng(seed)
    code = rng.integers(120, size=1200)
    size = np.exp(rng.normal(8, 3, 120)[code] + rng.normal(size=1200))
    frame = pd.DataFrame({"k": code, "size": size, "y": size * rng.lognormal(0, 0.3, 1200) > 3000})
    model = berkson.fit(frame, "y", categorical=["k"])
    Z = np.column_stack([np.ones(1200), np.eye(120)[code][:, 1:], size])
    p = model.predict_proba(frame)[:, 1]
    leverages = (np.linalg.qr(np.sqrt(p * (1 - p))[:, None] * Z)[0] ** 2).sum(axis=1)
    scores = frame.y - p + leverages * (0.5 - p)
    assert (np.abs(scores @ Z) < 1e-5 * np.sqrt(p * (1 - p) @ Z**2)).all()
