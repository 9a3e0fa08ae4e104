"""Type inference and encoding: the columns and rows in the design matrix, and the notes about them."""

import numpy as np
import pandas as pd
import pytest
from loans import make_loans

import berkson
from berkson.data.csr import Csr
from berkson.model.options import FitOptions
from berkson.model.training import train_model

DATA = make_loans()


def join_notes(model):
    return " ".join(model.notes)


@pytest.mark.parametrize("n_levels", [3, 90])
def test_design_matches_pandas_dummy_coding(n_levels):
    frame = pd.DataFrame({"shop": [f"s{row % n_levels:02}" for row in range(200)]} | DATA)
    frame.loc[[4, 9], "age"] = np.nan
    training = train_model(frame, FitOptions(categorical=["grade"], alpha=1))
    expected = pd.get_dummies(frame.dropna(), prefix_sep="=", columns=["shop", "region", "grade"], drop_first=True)
    X = training.dataset.partition.X
    assert isinstance(X, Csr) == (n_levels == 90)
    if isinstance(X, Csr):
        from scipy.sparse import csr_array

        X = csr_array((X.data, X.indices, X.indptr), X.shape).toarray()
    assert sorted(training.model.terms) == sorted(expected.columns.drop("default"))
    assert np.array_equal(X, expected[training.model.terms].to_numpy(float))
    assert "region = north, grade = 1" in join_notes(training.model)
    assert "Dropped 2 rows with missing values: age (2)" in join_notes(training.model)


@pytest.mark.parametrize(
    ("labels", "positive", "classes"),
    [
        (["+1", "-1"], None, [-1, 1]),
        (["10", "9"], None, [9, 10]),
        (["1", "0", "1.0"], None, [0, 1]),
        (["Yes", "no"], None, ["no", "Yes"]),
        (["yes", "no", "yes", "YES "], None, ["no", "yes"]),
        (["TRUE", "FALSE"], None, ["FALSE", "TRUE"]),
        (["a", "A"], None, ["A", "a"]),
        (["a", "A"], "A", ["a", "A"]),
        (["yes", "no"], "NO", ["yes", "no"]),
        ([1, 2], "1", [2, 1]),
    ],
)
def test_event_class_is_last_and_reported(labels, positive, classes):
    columns = {"x": DATA["income"], "y": [labels[row % len(labels)] for row in range(200)]}
    model = berkson.fit(columns, positive=positive)
    assert model.classes == classes
    assert f"The event is y = {classes[1]}" in join_notes(model)
    assert model.evaluate(columns)["rows"] == 200


def test_merges_equivalent_levels_with_a_note():
    region = [[name.upper(), f" {name}.", name, name][row % 4] for row, name in enumerate(DATA["region"])]
    model = berkson.fit(DATA | {"region": region})
    assert np.array_equal(model.coef, berkson.fit(DATA).coef)
    assert "Merged equivalent values in region" in join_notes(model)


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("CustomerId", range(200), "an id"),
        ("loan_id", [row % 70 for row in range(200)], "an id"),
        ("CUSTOMERID", range(200), "an id"),
        ("Unnamed: 0", range(200), "row names"),
        ("remark", [f"note {row // 3 * 2 + row % 2}" for row in range(200)], "free text"),
        ("rare", [row if row % 3 == 0 else None for row in range(200)], "missing in 133 of 200"),
        ("when", [f"2024-01-0{1 + row % 3}T10:00:00" for row in range(200)], "dates"),
        ("when", [f"{1 + row % 3}/2/2024" for row in range(200)], "dates"),
        ("when", [f"{1 + row % 3}.2.2024" for row in range(200)], "dates"),
        ("when", [f"March {1 + row % 3}, 2024" for row in range(200)], "dates"),
        ("joined", [45292 + row % 50 for row in range(200)], "dates"),
        ("start_date", [20240101 + row % 3 for row in range(200)], "dates"),
        ("start_date", [45292 + row / 8 for row in range(200)], "dates"),
    ],
)
def test_excludes_columns_with_a_note_unless_requested(name, values, reason):
    columns = {name: list(values)} | DATA
    model = berkson.fit(columns)
    assert model.terms == berkson.fit(DATA).terms
    assert any(note.startswith(f"Excluded {name}") and reason in note for note in model.notes)
    assert berkson.fit(columns, features=[name], alpha=1).terms[0].startswith(name)


@pytest.mark.parametrize(("last", "has_note"), [(45000, True), (None, True), (52000, False)])
def test_retains_possible_serial_dates_with_a_note(last, has_note):
    model = berkson.fit({"wage": [*range(45292, 45491), last]} | DATA)
    assert "wage" in model.terms
    assert any("wage" in note and "dates" in note for note in model.notes) == has_note


@pytest.mark.parametrize(
    ("name", "cycle", "n_terms"),
    [
        ("month", ["oct", "may", "jan"], 2),
        ("band", ["10-24", "25-39", "40-54"], 2),
        ("cover", ["none", "unknown", "full"], 2),
        ("children", ["0", "1", "2", "3+"], 3),
        ("vehicle", ["car", "car", "car", "1", "2"], 2),
        ("amountpaid", [3, 1, 2], 1),
        ("PAID", [0, 1, 1], 1),
        ("size", ["1,234", "big", "small"], 2),
    ],
)
def test_retains_ordinary_columns(name, cycle, n_terms):
    model = berkson.fit({name: [cycle[row % len(cycle)] for row in range(200)], "y": DATA["default"]})
    assert (len(model.terms), model.details["rows_used"]) == (n_terms, 200)


def test_imputes_median_and_missing_level():
    incomplete = DATA | {"age": [None] * 20 + DATA["age"][20:], "region": DATA["region"][:-20] + ["NA"] * 20}
    median = np.median(DATA["age"][20:])
    imputed = DATA | {"age": [median] * 20 + DATA["age"][20:], "region": DATA["region"][:-20] + ["~"] * 20}
    model = berkson.fit(incomplete, missing="impute")
    assert "region=missing" in model.terms
    assert np.array_equal(model.predict_proba(incomplete), berkson.fit(imputed).predict_proba(imputed))
    with pytest.raises(ValueError, match="row 0, column 'age': the value is missing"):
        berkson.fit(incomplete, missing="error")


def test_omits_levels_that_occur_only_in_dropped_rows():
    columns = DATA | {"age": [None, *DATA["age"][1:]], "region": ["moon", "mars", *DATA["region"][2:]]}
    model = berkson.fit(columns | {"n": [1, 0] + [1] * 198}, counts="n")
    assert (model.terms, model.details["rows_dropped"]) == (berkson.fit(DATA).terms, 2)


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, {"target": "defualt"}, "did you mean 'default'"),
        ({}, {"features": "age,default"}, "is the target"),
        ({}, {"positive": "maybe"}, "not a class of 'default', which has no, yes"),
        ({}, {"target": "income"}, "contains continuous values"),
        ({}, {"ignore": "income,age,region,grade"}, "no column is left"),
        ({"default": ["yes"] * 200}, {}, "only one class, 'yes'"),
        ({"default": [None] * 200}, {}, "'default' has no values"),
        ({"default": [0, 1] * 99 + [0, "one"]}, {}, "row 199, column 'default': 'one' is not a number"),
        ({"age": [None, 1] * 100, "grade": [1, None] * 100}, {}, "no row is usable"),
        (
            {"age": [None, 1] * 100, "grade": [1, 0] * 100},
            {"counts": "grade", "missing": "impute"},
            "column 'age' has no values in the usable rows",
        ),
        ({"age": [1] * 199 + [-1]}, {"weights": "age"}, "row 199, column 'age': a weight cannot be negative"),
        ({}, {"offset": "region"}, "row 0, column 'region'.*not a number"),
    ],
)
def test_rejects_invalid_columns_and_options(changes, options, message):
    with pytest.raises(ValueError, match=message):
        berkson.fit(DATA | changes, **options)


def test_rejects_too_many_levels_or_classes():
    with pytest.raises(ValueError, match="more than 100,000 levels"):
        berkson.fit({"a": np.arange(100_002), "y": np.arange(100_002) % 2}, categorical="a")
    with pytest.raises(ValueError, match="more than 1,000 classes"):
        berkson.fit({"a": np.arange(2000) % 2, "y": np.arange(2000)})
