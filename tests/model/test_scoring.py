"""Scoring raw rows, and saving and loading models."""

import json
import os
import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from loans import convert_to_records, format_csv, make_loans, write_file
from sklearn import metrics

import berkson
from berkson.io import lines

DATA, NEW = make_loans(), make_loans(60, seed=1)


@pytest.fixture(scope="module")
def model():
    return berkson.fit(DATA, categorical="grade", threshold=0.4)


def test_columns_are_matched_by_name(model, tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_CHARACTERS", 300)
    shuffled = {"unused": ["?!"] * 60, "GRADE": [f"{grade}.0" for grade in NEW["grade"]]}
    shuffled |= {name: NEW[name] for name in ("region", "age", "income")}
    assert np.array_equal(model.predict_proba(write_file(tmp_path, format_csv(shuffled))), model.predict_proba(NEW))
    shuffled["incomes"] = shuffled.pop("income")
    with pytest.raises(ValueError, match="no column 'income'; did you mean 'incomes'"):
        model.predict(shuffled)


def test_unscored_rows_keep_their_index(model, tmp_path):
    path = write_file(
        tmp_path, "income,age,region,grade\n50,40,north,1\n,40,north,1\n,,,\n50,40,moon,1\n\n90,20,north,2\n"
    )
    assert np.isnan(model.predict_proba(path)).tolist() == [[is_nan] * 2 for is_nan in (False, True, True, True, False)]
    assert model.predict(path, threshold=0.01e-9).tolist() == ["yes", None, None, None, "yes"]


def test_a_blank_line_is_a_row_of_a_one_column_file(tmp_path):
    model = berkson.fit(DATA, features="region")
    scored = model.predict_proba(write_file(tmp_path, 'region\nwest coast\n\n""\nwest coast\n'))
    assert np.isnan(scored[:, 1]).tolist() == [False, True, True, False]


def test_a_probability_at_the_threshold_predicts_the_event(model):
    first = model.predict_proba(NEW)[0, 1]
    assert [model.predict(NEW, threshold=value)[0] for value in (first, np.nextafter(first, 1))] == ["yes", "no"]


def test_evaluate_against_scikit_learn(model):
    p, y = model.predict_proba(NEW)[:, 1], np.array(NEW["default"]) == "yes"
    result = model.evaluate({name: [*values, None] for name, values in NEW.items()})
    expected = [metrics.log_loss(y, p), metrics.accuracy_score(y, p >= 0.4), metrics.roc_auc_score(y, p)]
    assert [result[key] for key in ("log_loss", "accuracy", "auc")] == pytest.approx(expected)
    assert result["brier"] == pytest.approx(metrics.brier_score_loss(y, p))
    assert result["confusion"] == metrics.confusion_matrix(y, p >= 0.4).tolist()
    assert (result["rows"], result["rows_skipped"]) == (60, 1)
    with pytest.raises(ValueError, match="row 0, column 'default': '1' is not one of the model's classes"):
        model.evaluate(NEW | {"default": [1] * 60})


@pytest.mark.parametrize("n_classes", [2, 3])
def test_predict_one_agrees_with_predict_proba(n_classes):
    data = make_loans(n_classes=n_classes)
    data["region"][:20] = [None] * 20
    model = berkson.fit(data, categorical="grade", missing="impute")
    changes = [
        *(
            {"income": value}
            for value in (1e6, -1e6, None, np.nan, pd.NA, "NA", " 41.5", "41,5", np.float32(40.1), True)
        ),
        *({"region": value} for value in (" North", None, np.nan, "")),
        *({"grade": value} for value in (2.0, "2", "2.0", np.int64(2))),
        {"unused": object()},
    ]
    for row, change in zip(convert_to_records(NEW), changes, strict=False):
        expected = model.predict_proba({name: [value] for name, value in (row | change).items()})[0]
        expected = expected[1] if n_classes == 2 else dict(zip(model.classes, expected, strict=True))
        assert model.predict_one(row | change) == pytest.approx(expected, rel=1e-13, abs=1e-300)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"age": None}, "'age': the value is missing"),
        ({"age": "old"}, "'old' is not a number"),
        ({"age": np.inf}, "infinite"),
        ({"region": "moon"}, "'moon' was not seen in training"),
    ],
)
def test_predict_one_reports_invalid_value(model, change, message):
    with pytest.raises(ValueError, match=message):
        model.predict_one(convert_to_records(NEW)[0] | change)


def test_predict_one_reports_missing_column(model):
    with pytest.raises(ValueError, match="no column 'age'"):
        model.predict_one({"income": 1, "region": "north", "grade": 1})


def test_saving_and_pickling_round_trip_exactly(model, tmp_path):
    model.predict_one(convert_to_records(NEW)[0])
    model.save(tmp_path / "model.json")
    for copy in (berkson.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        assert copy.predict_proba(NEW).tobytes() == model.predict_proba(NEW).tobytes()
        assert (copy.record(), copy.encoder, copy.statistics) == (model.record(), model.encoder, model.statistics)


def test_failed_save_preserves_existing_file(model, tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    path = write_file(tmp_path, "the old model", "model.json")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match=r"No space left.*model\.json"):
        model.save(path)
    assert (path.read_text(), os.listdir(tmp_path)) == ("the old model", ["model.json"])


@pytest.mark.skipif(os.name != "posix", reason="needs permission bits and links")
def test_saving_keeps_a_files_permissions_and_links(model, tmp_path):
    path = write_file(tmp_path, "", "private.json")
    path.chmod(0o600)
    (tmp_path / "link.json").symlink_to(path)
    model.save(tmp_path / "link.json")
    assert (berkson.load(path).terms, path.stat().st_mode & 0o777) == (model.terms, 0o600)


@pytest.mark.parametrize(
    ("corrupt_text", "message"),
    [
        (lambda text: text[: len(text) // 2], "not valid JSON"),
        (lambda text: "", "not a berkson model"),
        (lambda text: format_csv(DATA), "not a berkson model"),
        (lambda text: '{"a":' * 100_000, "not valid JSON"),
        (lambda text: text.replace('"version": 2', '"version": 3'), "version 3 model, from a newer berkson"),
        (lambda text: text.replace('"south", ', "", 1), "'coef'"),
        (lambda text: text.replace('"south"', '"north"', 1), "'levels'"),
        (lambda text: re.sub(r'"intercept": \[.*?\]', '"intercept": [NaN]', text), "'intercept'"),
    ],
)
def test_load_rejects_corrupt_file(model, tmp_path, corrupt_text, message):
    path = tmp_path / "model.json"
    model.save(path)
    path.write_text(corrupt_text(path.read_text()))
    with pytest.raises(ValueError, match=message):
        berkson.load(path)


def test_load_validates_each_key(model, tmp_path):
    path = tmp_path / "model.json"
    model.save(path)
    document = json.loads(Path(path).read_text())
    for key in document.keys() - {"written_by"}:
        for damaged in (document | {key: [[]]}, {other: document[other] for other in document.keys() - {key}}):
            path.write_text(json.dumps(damaged))
            with pytest.raises(ValueError, match=r"damaged|not a berkson model"):
                berkson.load(path)


def test_predict_one_accepts_offset_that_is_also_a_feature():
    data = make_loans() | {"shift": np.linspace(-1, 1, 200).tolist()}
    model = berkson.fit(data, "default", features=["age", "shift"], offset="shift")
    assert model.predict_one(convert_to_records(data)[0]) == pytest.approx(model.predict_proba(data)[0, 1], rel=1e-12)
