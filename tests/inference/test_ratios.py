"""Ratios of coefficients, and the printed forms of contrasts and diagnostics."""

import json

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from study import make_study

import berkson
from berkson.cli import main

STUDY = make_study()
FORMULA = "y ~ age + smoke + region"


def test_ratio_matches_the_delta_method_of_statsmodels():
    result = smf.logit(FORMULA, STUDY).fit(disp=0, tol=1e-13, cov_type="HC0")
    smoke, age = map(result.params.index.get_loc, ["smoke", "age"])
    expected = result._get_wald_nonlinear(lambda params: np.array([-2 * params[smoke] / params[age]]))
    actual = berkson.fit(STUDY, FORMULA, robust=True).estimate_ratio({"smoke": -2}, "age", confidence_level=0.9)
    assert_allclose([actual.estimate, actual.std_error], [*expected.predicted(), *expected.se_vectorized()], rtol=1e-6)
    assert_allclose(actual.interval, expected.conf_int(0.1)[0], rtol=1e-6)


def test_ratio_of_a_coefficient_to_itself_has_no_variance():
    model = berkson.fit(STUDY, "grade ~ age")
    ratio = model.estimate_ratio(("b", "age"), ("b", "age"))
    assert (ratio.estimate, ratio.std_error) == (1, 0)


def test_ratio_notes_a_denominator_near_zero():
    model = berkson.fit(STUDY.assign(noise=np.arange(len(STUDY)) % 7), "y ~ dose + noise")
    assert model.summary().p_value[1] < 0.05 < model.summary().p_value[2]
    assert not model.estimate_ratio("noise", "dose").notes
    assert "contains 0" in model.estimate_ratio("dose", "noise").notes[0]


def test_contrast_prints_its_odds_ratio():
    model = berkson.fit(STUDY, FORMULA)
    contrast, summary = model.estimate_contrast({"smoke": 1}), model.summary()
    index, (record,) = summary.terms.index("smoke"), contrast.records()
    actual = [record["odds_ratio"], record["odds_ratio_low"], record["odds_ratio_high"]]
    assert_allclose(actual, [summary.odds_ratio[index], *summary.odds_ratio_interval[index]])
    assert f"{actual[0]:#.4g}" in repr(contrast)
    assert model.estimate_contrast({"smoke": 1e9}).records()[0]["odds_ratio"] is None  # JSON has no infinity


def test_diagnostics_print_the_most_influential_row():
    frame = STUDY.assign(age=STUDY.age.mask(STUDY.index == 3).mask(STUDY.index == 7, 150))
    diagnostics = berkson.fit(frame, FORMULA).compute_diagnostics(frame)
    index = np.nanargmax(diagnostics.cooks_distance)
    for text in repr(diagnostics), diagnostics._repr_html_():
        assert f"{diagnostics.cooks_distance[index]:.3g}, at row index {index}." in text
        assert f"{diagnostics.vif['region']:#.4g}" in text


@pytest.mark.parametrize(("target", "options"), [("y", {}), ("grade", {"ordered": ["a", "b", "c"]})])
def test_contrast_command_takes_a_denominator(target, options, tmp_path, capsys):
    model = berkson.fit(STUDY, f"{target} ~ age + smoke", **options)
    model.save(path := str(tmp_path / "model.json"))
    assert main(["contrast", path, "--term", "smoke", "1", "--denominator", "age", "-1", "--json"]) == 0
    assert_allclose(json.loads(capsys.readouterr().out)["records"][0]["estimate"], -model.coef[0, 1] / model.coef[0, 0])
