"""Frames, Parquet and LIBSVM files."""

import datetime
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest
from loans import format_csv, make_loans, write_file
from sklearn.datasets import dump_svmlight_file
from sklearn.linear_model import LogisticRegression

import berkson
from berkson.io import bulk, delimited, frames, lines, parquet

DATA = make_loans()
DATA["age"][3] = DATA["region"][5] = DATA["income"][7] = None
DATA |= {"owner": [None, *(row % 3 == 0 for row in range(199))]}
DATA |= {"opened": [datetime.date(2024, 1, 1 + row % 5) for row in range(200)]}

FRAMES = {
    "dict": lambda: DATA,
    "dict of arrays": lambda: {name: np.array(values) for name, values in DATA.items()},
    "dict of polars series": lambda: pl.DataFrame(DATA).to_dict(),
    "dict of series": lambda: dict(pd.DataFrame(DATA).items()),
    "pandas": lambda: pd.DataFrame(DATA, index=range(400, 0, -2)).astype({"opened": "datetime64[ns]"}),
    "pandas objects": lambda: pd.DataFrame(DATA, dtype=object),
    "pandas nullable": lambda: pd.DataFrame(DATA).convert_dtypes(),
    "pandas on arrow": lambda: pd.DataFrame(DATA).convert_dtypes(dtype_backend="pyarrow"),
    "pandas categories": lambda: pd.DataFrame(DATA).astype(
        {"region": pd.CategoricalDtype(["x", "north", "south", "west coast"])}
    ),
    "polars": lambda: pl.DataFrame(DATA),
    "polars categories": lambda: pl.DataFrame(DATA).cast({"region": pl.Categorical, "age": pl.UInt8}),
    "pyarrow": lambda: pa.table(DATA),
}


@pytest.fixture
def csv_model(tmp_path):
    return berkson.fit(write_file(tmp_path, format_csv(DATA)), "default", categorical="grade")


def assert_same_model(source, expected):
    model = berkson.fit(source, "default", categorical="grade")
    assert model.record() == expected.record()
    assert model.details["rows_dropped"] == 4
    assert np.array_equal(expected.predict_proba(source), model.predict_proba(DATA), equal_nan=True)


@pytest.mark.parametrize("frame", FRAMES.values(), ids=FRAMES)
@pytest.mark.parametrize("small_frame_rows", [100, 1000], ids=["large frame path", "small frame path"])
def test_frame_fit_matches_csv_fit(frame, small_frame_rows, csv_model, monkeypatch):
    monkeypatch.setattr(frames, "_SMALL_FRAME_ROWS", small_frame_rows)
    assert_same_model(frame(), csv_model)


@pytest.mark.parametrize("frame", ["pandas", "pandas categories", "pyarrow"])
def test_parquet_fit_matches_csv_fit(tmp_path, monkeypatch, csv_model, frame):
    monkeypatch.setattr(parquet, "_CHUNK_VALUE_COUNT", 300)
    pa.parquet.write_table(pa.table(FRAMES[frame]()), tmp_path / "data.parquet")
    assert_same_model(tmp_path / "data.parquet", csv_model)


def test_dtypes_determine_categories_and_labels():
    frame = pd.DataFrame({0: pd.Categorical([1, 2, 1, 2, 1, 2]), 1: [True, False, False, True, True, False]})
    model = berkson.fit(frame, 1)
    assert (model.terms, model.predict(frame).tolist()) == (["0=2"], [True, False] * 3)


def test_small_numeric_frame_preserves_integer_labels():
    columns = {"x": np.float32([1, 3, 2, 5, 4, 0]), "n": [1, 1, 2, 3, 5, 8], "y": [2**60, 2**60 + 1] * 3}
    model = berkson.fit(pd.DataFrame(columns), alpha=1)
    assert model.classes == [2**60, 2**60 + 1]
    assert model.record() == berkson.fit(columns, alpha=1).record()


def test_bulk_parser_accepts_missing_value_after_the_sample(tmp_path, monkeypatch):
    columns = make_loans(600)
    columns["age"][500] = None
    monkeypatch.setattr(bulk, "_ARROW_MIN_CHARACTERS", 10**9)
    monkeypatch.delattr(delimited.DelimitedFile, "_parse_with_csv")
    assert berkson.fit(write_file(tmp_path, format_csv(columns))).record() == berkson.fit(columns).record()


def test_large_integer_levels_stay_distinct(tmp_path):
    columns = {"card": [2**60, 2**60 + 1] * 3, "y": [0, 0, 1, 1, 0, 1]}
    for source in (columns, pd.DataFrame(columns), pl.DataFrame(columns), write_file(tmp_path, format_csv(columns))):
        assert berkson.fit(source, categorical="card").terms == [f"card={2**60 + 1}"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"a": [1, 2, 3], "y": [0, 1]}, "column 'y' has 2 values, but 'a' has 3"),
        ({"a": 1, "y": [0, 1]}, "column 'a' must be a list"),
        ({"a": [1, np.inf], "y": [0, 1]}, "row 1, column 'a': the number is infinite"),
        ({}, "0 columns"),
        (pl.DataFrame({"a": [[1], [2]], "y": [0, 1]}), "column 'a' contains List.*ignore='a'"),
        (np.zeros((3, 2)), "use berkson.LogisticRegression"),
    ],
)
def test_rejects_invalid_frames(source, message):
    with pytest.raises((ValueError, TypeError), match=message):
        berkson.fit(source)


def test_pandas_frame_is_read_without_its_private_accessor(csv_model):
    class PublicFrame(pd.DataFrame):
        _get_column_array = None

    assert_same_model(PublicFrame(FRAMES["pandas"]()), csv_model)


def test_reading_imports_no_data_frame_library(tmp_path):
    pa.parquet.write_table(pa.table(DATA), tmp_path / "data.parquet")
    program = f"""
import sys, berkson, berkson.io.bulk as bulk
bulk._ARROW_MIN_CHARACTERS = 0
berkson.fit({str(write_file(tmp_path, format_csv(DATA)))!r}, "default")
assert "pyarrow" in sys.modules
berkson.fit({str(tmp_path / "data.parquet")!r}, "default")
assert not {{"pandas", "polars", "scipy", "sklearn"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("density", [0.1, 0.9])
def test_libsvm_fit_matches_scikit_learn(tmp_path, monkeypatch, density):
    monkeypatch.setattr(lines, "BLOCK_CHARACTERS", 5000)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 12)) * (rng.random((600, 12)) < density)
    y = np.where(X.sum(axis=1) + rng.logistic(size=600) > 0, 1, -1)
    path = str(tmp_path / "data.svm")
    dump_svmlight_file(X, y, path, zero_based=False, comment="generated", query_id=np.arange(600))
    model = berkson.fit(path, alpha=1, scale=False)
    expected = LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(X, y)
    assert (model.classes, model.terms[0]) == ([-1, 1], "x1")
    assert np.allclose(model.predict_proba(path), expected.predict_proba(X), atol=1e-7)
    assert berkson.fit(path, features="x3,x1,x2", ignore="x2").terms == ["x3", "x1"]


def test_libsvm_prediction_ignores_unseen_indices(tmp_path):
    model = berkson.fit(write_file(tmp_path, "0 1:1\n1 1:2 2000000000:1\n0 2000000000:3\n1\n"), alpha=1)
    assert model.terms == ["x1", "x2000000000"]
    probabilities = model.predict_proba(
        write_file(tmp_path, "0 2000000000:1 1:2\n0 1:2 7:9 2000000000:1 2000000001:1\n")
    )
    assert probabilities[:, 1] == pytest.approx(
        [model.predict_one({"x1": 2, "x7": 1, "x2000000000": 1})] * 2, abs=1e-15
    )


@pytest.mark.parametrize("line", ["1 1:x", "1 1:1 1:2", "1 1", "1 1:1e999", "1 99999999999:1", "2:1 3:1", "1 1:2:3"])
def test_rejects_invalid_libsvm_line_with_line_number(tmp_path, line):
    with pytest.raises(ValueError, match=re.escape("line 4")):
        berkson.fit(write_file(tmp_path, f"0 1:1\n1 2:1\n\n{line}\n0 1:3\n"))


def test_detects_libsvm_after_many_comments(tmp_path):
    path = write_file(tmp_path, "# comment\n" * 30 + "1 1:1\n0 1:2\n1 1:3\n")
    assert berkson.fit(path, alpha=1).terms == ["x1"]
