"""Models without variables, extreme strata, and messages that must suit the kind of model."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import berkson
from berkson.cli import main

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame({"x": RNG.integers(-8, 8, 400) / 4, "z": RNG.normal(size=400), "set": np.arange(400) // 4})
ROWS["y"] = (ROWS.x + ROWS.z + RNG.logistic(size=400) > 0).astype(int)
ROWS["grade"] = RNG.integers(0, 3, 400)
SHIFTS = RNG.integers(-9, 9, 100)[ROWS.set]


@pytest.mark.parametrize(("target", "ordered"), [("y", False), ("grade", False), ("grade", True)])
def test_intercept_only_model_scores_every_row(target, ordered):
    model = berkson.fit(ROWS, f"{target} ~ 1", ordered=ordered, marginal_effects=True)
    fractions = np.bincount(ROWS[target]) / len(ROWS)
    assert_allclose(model.predict_proba(ROWS), np.tile(fractions, (len(ROWS), 1)), rtol=1e-7)
    assert len(model.predict_interval(ROWS)) == len(ROWS)
    record = model.estimate_probabilities(ROWS).records()[-1]
    expected = [fractions[-1], np.sqrt(fractions[-1] * (1 - fractions[-1]) / len(ROWS))]
    assert_allclose([record["estimate"], record["std_error"]], expected, rtol=1e-6)


def test_intercept_only_model_predicts_each_line_of_a_file(tmp_path, capsys):
    ROWS.to_csv(path := tmp_path / "rows.csv", index=False)
    berkson.fit(path, "y ~ 1").save(tmp_path / "model.json")
    assert main(["predict", str(tmp_path / "model.json"), str(path)]) == 0
    assert len(capsys.readouterr().out.splitlines()) == 1 + len(ROWS)


@pytest.mark.parametrize("scale", [1e9, 1e13])
def test_conditional_fit_ignores_shifts_between_strata(scale):
    expected, shifted = berkson.fit(ROWS, "y ~ x + z", strata="set"), ROWS.assign(x=ROWS.x + scale * SHIFTS)
    for stream in (False, True):
        model = berkson.fit(shifted, "y ~ x + z", strata="set", stream=stream)
        assert_allclose(model.coef, expected.coef, rtol=1e-9)
        assert_allclose(model.summary().std_error, expected.summary().std_error, rtol=1e-9)
    dense = shifted[["x", "z"]].to_numpy() + np.array([scale / 2, 0])  # no zeros, so CSR stores every value
    for X in (dense.copy(), sparse.csr_array(dense)):
        estimator = berkson.ConditionalLogisticRegression(alpha=0).fit(X, ROWS.y, strata=ROWS.set)
        assert_allclose(estimator.coef_, expected.coef, rtol=1e-7)
        assert (dense == X).all()


def test_conditional_evaluation_skips_strata_with_one_class():
    model, is_informative = berkson.fit(ROWS, "y ~ x", strata="set"), ROWS.groupby("set").y.transform("nunique") > 1
    actual, expected = model.evaluate(ROWS), model.evaluate(ROWS[is_informative])
    assert actual["rows_skipped"] == (~is_informative).sum() > 0
    for key in ("auc", "accuracy", "log_loss"):
        assert_allclose(actual[key], expected[key])
    assert_allclose(actual["log_loss"], model.record()["training"]["log_loss"])
    with pytest.raises(ValueError, match="no stratum of 'set' has both classes"):
        model.evaluate(ROWS[~is_informative])


def test_parquet_notes_that_it_lost_the_order_of_integer_levels(tmp_path):
    frame = ROWS[["x"]].assign(y=pd.Categorical(ROWS.y, [1, 0]))
    frame.to_parquet(path := tmp_path / "rows.parquet")
    assert sum("Sorted the levels of y by value" in note for note in berkson.fit(path).notes) == 1
    assert_allclose(berkson.fit(path, positive=0).coef, berkson.fit(frame).coef)


@pytest.mark.parametrize("level", [">3", "4+", "4 or more", "Other"])
def test_rare_open_ended_level_makes_numbered_levels_a_category(level):
    children = np.where(ROWS.index < 12, level, ROWS.grade.astype(str)).tolist()
    rows = {"children": children, "x": ROWS.x.tolist(), "y": ROWS.y.tolist()}
    assert berkson.fit(rows).terms == ["children=1", "children=2", f"children={level}", "x"]
    assert berkson.fit(rows, "children").coef.shape == (4, 2)


def test_detection_limit_in_measurements_is_still_rejected():
    with pytest.raises(ValueError, match="'<1' is not a"):
        berkson.fit({"dose": ["<1", *map(str, ROWS.set[1:])], "y": ROWS.y.tolist()})


@pytest.mark.parametrize(
    ("estimator", "y", "keywords", "suggests_firth"),
    [
        (berkson.LogisticRegression, [0, 0, 0, 1, 1, 1], {}, True),
        (berkson.LogisticRegression, [0, 0, 1, 1, 2, 2], {}, False),
        (berkson.OrdinalLogisticRegression, [0, 0, 1, 1, 2, 2], {}, False),
        (berkson.ConditionalLogisticRegression, [0, 1] * 3, {"strata": [0, 0, 1, 1, 2, 2]}, False),
    ],
)
def test_separation_suggests_firth_only_for_the_binary_model(estimator, y, keywords, suggests_firth):
    with pytest.raises(berkson.SeparationError) as error:
        estimator(alpha=0).fit(np.arange(6.0)[:, None], y, **keywords)
    assert ("Firth" in str(error.value)) == suggests_firth


def test_coefficient_limit_names_the_widest_category():
    rows = {"store": [f"s{index // 3}" for index in range(6000)], "kind": ["a", "b"] * 3000, "y": [0, 1, 2] * 2000}
    with pytest.raises(ValueError, match=r"too many .* 'store' has the most levels, 2,000"):
        berkson.fit(rows)
