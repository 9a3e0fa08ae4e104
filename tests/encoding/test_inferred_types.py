"""Inference on untyped text gives the right model or an error."""

import re

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from coded_tables import FRAME, assert_matches_statsmodels, fit_statsmodels, relabel_levels

import berkson
from berkson.encoding import type_inference
from berkson.io import bulk

ROWS = np.arange(len(FRAME))
IS_MISSING = ROWS % 10 == 0


@pytest.fixture
def write_csv(tmp_path):
    def write_frame(frame, **options):
        frame.to_csv(tmp_path / "data.csv", index=False, **options)
        return tmp_path / "data.csv"

    return write_frame


@pytest.mark.parametrize(
    ("levels", "categorical"),
    [
        (["AA", "Aa", "aa"], ()),
        (["AABB", "AaBb", "aabb"], ()),
        (["cDe", "CDe", "cde"], ()),
        (["mW", "MW", "kW"], ()),
        (["0731", "731", "800"], "k"),
        (["3.1", "3.10", "3.2"], "k"),
        (["3,1", "3,10", "3,2"], "k"),
        (["1e3", "1000", "other"], "k"),
        (["north", "NORTH", "south"], "k"),
    ],
)
def test_distinct_codes_stay_distinct_in_fitting_and_scoring(write_csv, tmp_path, levels, categorical):
    frame = relabel_levels(levels)
    path = write_csv(frame, sep=";", decimal="," if "," in levels[0] else ".")
    berkson.fit(path, categorical=categorical).save(tmp_path / "model.json")
    model = berkson.load(tmp_path / "model.json")
    assert_matches_statsmodels(model, "y ~ x + C(k)", path)
    if levels[0] != "3,1":  # a record has no decimal separator to detect
        actual = [model.predict_one({"x": x, "k": f" {k} "}) for x, k in zip(frame.x[:20], frame.k, strict=False)]
        assert actual == pytest.approx(model.predict_proba(path)[:20, 1])


def test_ambiguous_spelling_is_an_unseen_level():
    model = berkson.fit(relabel_levels(["AA", "Aa", "other"]))
    assert np.isnan(model.predict_proba({"x": [0] * 3, "k": ["aa", "Aa", "OTHER"]})[:, 1]).tolist() == [1, 0, 0]


@pytest.mark.parametrize("levels", [["north", "south", "west"], ["yes", "no", "maybe"], ["McDonald", "iPhone", "Ünï"]])
def test_case_variants_of_a_word_merge(levels):
    frame = relabel_levels(levels)
    frame.loc[::7, "k"], frame.loc[1::7, "k"] = frame.k[::7].str.upper(), frame.k[1::7].str.lower()
    assert_matches_statsmodels(berkson.fit(frame), "y ~ x + C(k)", frame)


def test_case_variants_of_initials_merge():
    assert_matches_statsmodels(berkson.fit(FRAME.assign(y=np.array([*"NYny"])[FRAME.y + ROWS % 2 * 2])), "y ~ x + k")


@pytest.mark.parametrize("ids", [[f"1.{group}" for group in range(1, 21)], [*"abcdefghijABCDEFGHIJ"]])
def test_cluster_ids_are_compared_as_written(write_csv, ids):
    model = berkson.fit(write_csv(FRAME.assign(site=np.array(ids)[ROWS % 20])), "y", cluster="site")
    expected = fit_statsmodels("y ~ x + k", cov_type="cluster", cov_kwds={"groups": ROWS % 20})
    np.testing.assert_allclose(model.summary().std_error, expected.bse, rtol=1e-6)


@pytest.mark.parametrize("name", ["x", "k", "y"])
@pytest.mark.parametrize("codes", [[".a", ".b"], ["#NULL!"], ["None"], ["\\N"], ["-"], ["<NA>"], ["not asked"]])
def test_unknown_missing_code_is_an_error_until_listed(write_csv, name, codes):
    path = write_csv(
        FRAME.assign(**{name: np.where(IS_MISSING, np.resize(np.repeat(codes, 10), len(ROWS)), FRAME[name])})
    )
    with pytest.raises(ValueError, match=f"line 2, column '{name}': {re.escape(repr(codes[0]))}.*na_values"):
        berkson.fit(path)
    assert_matches_statsmodels(berkson.fit(path, na_values=codes), "y ~ x + k", frame=FRAME[~IS_MISSING])


@pytest.mark.parametrize("arrow_min_characters", [0, 10**9], ids=["arrow", "numpy"])
def test_na_values_replaces_the_default_codes(write_csv, monkeypatch, arrow_min_characters):
    monkeypatch.setattr(bulk, "_ARROW_MIN_CHARACTERS", arrow_min_characters)
    path = write_csv(relabel_levels(["AS", "EU", "NA"]))
    assert "Read 'NA' in k as missing; na_values sets the codes." in berkson.fit(path).notes
    assert_matches_statsmodels(berkson.fit(path, na_values=""), "y ~ x + C(k)", path)
    path = write_csv(FRAME.assign(x=FRAME.x.where(ROWS != 300)), na_rep="NA")
    with pytest.raises(ValueError, match="line 302, column 'x': 'NA' is not a number"):
        berkson.fit(path, na_values="-")


def test_numeric_missing_code_is_saved_and_applied_to_every_source(write_csv, tmp_path):
    frame = FRAME.assign(x=FRAME.x.mask(IS_MISSING, -999))
    for source in (write_csv(frame), frame, frame.astype(str), dd.from_pandas(frame, npartitions=2)):
        berkson.fit(source, na_values=[-999]).save(tmp_path / "model.json")
        model = berkson.load(tmp_path / "model.json")
        assert_matches_statsmodels(model, "y ~ x + k", frame=FRAME[~IS_MISSING])
        assert np.array_equal(np.isnan(np.asarray(model.predict_proba(source))[:, 1]), IS_MISSING)
    with pytest.raises(ValueError, match="'x': the value is missing"):
        model.predict_one({"x": -999.0, "k": 1})
    assert np.isnan(berkson.fit(FRAME).predict_proba(frame, na_values=-999)[0, 1])


@pytest.mark.parametrize(
    ("name", "values", "is_excluded"),
    [
        ("EmployeeNumber", 101 + 2 * ROWS, True),
        ("PassengerNo", np.random.default_rng(0).permutation(ROWS), True),
        ("Respondent", 1 + ROWS, True),
        ("patient_id", ROWS // 4, True),
        ("year", 1600 + ROWS, False),
        ("income", ROWS**2, False),
        ("CallNumber", ROWS % 30, False),
    ],
)
@pytest.mark.parametrize("holdout", [None, 0.3])
def test_serial_number_is_not_a_feature(name, values, is_excluded, holdout):
    assert (name not in berkson.fit(FRAME.assign(**{name: values}), "y", holdout=holdout).terms) == is_excluded


def test_plain_numeric_columns_need_no_statistics(monkeypatch):
    series = [ROWS, ROWS[::-1], ROWS % 3, ROWS + 0.5, 45_000 + ROWS / 7, 20_240_101 + ROWS % 9, FRAME.x.where(ROWS < 9)]
    names = "v{}", "v{}_id", "v{}_number", "v{}_date"
    columns = {name.format(index): np.asarray(values) for index, values in enumerate(series) for name in names}
    actual = berkson.fit(columns | {"y": FRAME.y.to_numpy()}, alpha=1).record()
    monkeypatch.setattr(type_inference, "_is_plain_numeric", lambda *_: False)
    assert actual == berkson.fit(columns | {"y": FRAME.y.to_numpy()}, alpha=1).record()


def test_id_with_few_values_is_categorical(write_csv):
    frame = FRAME.rename(columns={"k": "party_id"})
    for source in (frame, write_csv(frame)):
        assert_matches_statsmodels(berkson.fit(source), "y ~ x + C(k)", source)


@pytest.mark.parametrize(
    ("columns", "problem"),
    [
        ({"n": [20] * 5, "y": [1, 4, 9, 13, 18]}, "event counts.*trials='n'"),
        ({"total": [5] * 60, "y": [0, 1, 2, 3, 4, 5] * 10}, "event counts.*trials='total'"),
        ({"y": [0, 1, 2, 3, 4] * 20 + [5, 9]}, "event counts.*trials='COLUMN'"),
        ({"y": [0, 0.25, 0.5, 1] * 10}, "proportions.*trials=.*robust="),
    ],
)
def test_counts_and_proportions_are_classes_only_on_request(columns, problem):
    columns = {"x": np.sin(np.arange(len(columns["y"])))} | columns
    with pytest.raises(ValueError, match=f"{problem}.*categorical='y'"):
        berkson.fit(columns)
    assert berkson.fit(columns, categorical="y", alpha=1).classes == sorted(set(columns["y"]))


@pytest.mark.parametrize("labels", [[0, 1, 2] * 2, [10, 20, 30] * 2, [1, 2, 3, 5, 6, 7] * 9, [*range(10)] * 5])
def test_numbered_classes_are_classes(labels):
    assert berkson.fit({"x": np.sin(np.arange(len(labels))), "y": labels}, alpha=1).classes == sorted(set(labels))


def test_three_digit_fractions_between_tabs_are_ambiguous(write_csv):
    numbers = (FRAME.x * 1000).round() + 5000
    path = write_csv(FRAME.assign(x=[f"{number / 1000:.3f}" for number in numbers]), sep="\t")
    with pytest.raises(ValueError, match=r"line 2, column 'x'.*ambiguous"):
        berkson.fit(path)
    assert np.array_equal(berkson.fit(path, decimal=",").coef, berkson.fit(FRAME.assign(x=numbers)).coef)


def test_one_class_error_names_the_column_that_dropped_the_other():
    with pytest.raises(ValueError, match=r"only one class.*missing values: wage"):
        berkson.fit(pd.concat([FRAME.x.where(FRAME.y == 1).rename("wage"), FRAME.y], axis=1), features="wage")
