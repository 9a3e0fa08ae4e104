"""Calls that users of statsmodels and R write first: each works, or gets an error that says what to write."""

import numpy as np
import pandas as pd
import pytest
from families import make_matched_sets
from numpy.testing import assert_allclose

import berkson

SETS = pd.DataFrame(make_matched_sets(60))


@pytest.mark.parametrize("option", ["weights", "trials", "offset", "cluster", "strata"])
def test_rejects_values_for_a_column_name(option):
    with pytest.raises(TypeError, match=f"{option} is the name of one column of the data, not a Series"):
        berkson.fit(SETS, "case ~ x", **{option: SETS["count"]})


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (["case ~ x", SETS], {}, "the formula is the second argument"),
        (["case ~ x"], {"data": SETS}, "the data is the first argument"),
        ([SETS], {"standardize": False}, "write scale="),
        ([SETS], {"cov_type": "HC0"}, "write robust=True"),
    ],
)
def test_explains_the_calling_conventions_of_other_libraries(arguments, options, message):
    with pytest.raises(TypeError, match=message):
        berkson.fit(*arguments, **options)


@pytest.mark.parametrize("robust", [False, True])
@pytest.mark.parametrize("source", [None, SETS], ids=["terms", "rows"])
def test_conditional_models_are_nested_whatever_their_reference_levels(robust, source):
    larger = berkson.fit(SETS, "case ~ x + group", strata="set", robust=robust)
    smaller = berkson.fit(SETS, "case ~ group", strata="set", reference={"group": max(SETS["group"])})
    expected = larger.test_terms(SETS, "wald" if robust else "likelihood-ratio").records()[0]["statistic"]
    assert_allclose(berkson.compare_models(smaller, larger, source).statistic, expected, rtol=1e-6)


@pytest.mark.parametrize("plot", [berkson.plot_roc, berkson.plot_calibration])
def test_plots_skip_rows_that_cannot_be_scored(plot):
    from matplotlib.figure import Figure

    frame = SETS.assign(x=SETS["x"].mask(SETS.index % 5 == 0))
    frame["probability"] = berkson.fit(frame, "case ~ x").predict_proba(frame)[:, 1]
    actual, expected = (
        plot(rows["case"], rows["probability"], rows["count"], ax=Figure().subplots()).lines[-1].get_xydata()
        for rows in (frame, frame.dropna())
    )
    assert_allclose(actual, expected)
    with pytest.raises(ValueError, match="NaN in every row"):
        plot([0, 1], [np.nan, np.nan])


def test_diagnostics_of_a_penalized_fit_say_what_they_need():
    with pytest.raises(ValueError, match=r"diagnostics need the covariance.* a penalty"):
        berkson.fit(SETS, "case ~ x", alpha=1).compute_diagnostics(SETS)
