"""A type that the source declares is used as declared, by every kind of frame and file."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from coded_tables import FRAME, assert_matches_statsmodels, relabel_levels

import berkson
from berkson.encoding.fitting import fit_encoder, read_training_chunks
from berkson.encoding.roles import ColumnOptions, assign_roles
from berkson.io.options import ReadOptions
from berkson.io.sources import open_source


def make_writer(method, name):
    def write_frame(frame, directory):
        getattr(frame, method)(directory / name)
        return directory / name

    return write_frame


CONTAINERS = {
    "pandas": lambda frame, _: frame,
    "dict of series": lambda frame, _: dict(frame.items()),
    "dict of pandas arrays": lambda frame, _: {name: series.array for name, series in frame.items()},
    "pyarrow": lambda frame, _: pa.table(frame),
    "parquet": make_writer("to_parquet", "data.parquet"),
    "feather": make_writer("to_feather", "data.feather"),
}
for_each_container = pytest.mark.parametrize("convert", CONTAINERS.values(), ids=CONTAINERS)


def declare_levels(levels, ordered=False):
    return FRAME.assign(
        k=pd.Categorical.from_codes(FRAME.k, levels, ordered),
        y=pd.Categorical.from_codes(FRAME.y, ["control", "case"], ordered),
    )


@for_each_container
@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("levels", [["low", "medium", "high"], ["NA", "?", "EU"], ["north", "NORTH", "01"]])
def test_declared_levels_keep_their_order_and_spelling(tmp_path, convert, ordered, levels):
    source = convert(declare_levels(levels, ordered), tmp_path)
    model = berkson.fit(source)
    assert (model.classes, model.terms) == (["control", "case"], ["x", f"k={levels[1]}", f"k={levels[2]}"])
    assert_matches_statsmodels(model, "y ~ x + C(k)", source)


def test_polars_enum_is_ordered_and_its_categorical_is_not(tmp_path):
    frame = pl.from_pandas(relabel_levels(["z", "NA", "b"]))
    for dtype, terms in [(pl.Enum(["z", "NA", "b"]), ["k=NA", "k=b"]), (pl.Categorical, ["k=NA", "k=z"])]:
        frame.cast({"k": dtype}).write_parquet(tmp_path / "data.parquet")
        for source in (frame.cast({"k": dtype}), tmp_path / "data.parquet"):
            assert berkson.fit(source).terms[1:] == terms


def test_default_category_order_does_not_choose_the_event():
    frame = FRAME.assign(y=np.array(["no", "Yes"])[FRAME.y]).astype({"y": "category"})
    assert berkson.fit(frame).classes == ["no", "Yes"]


@pytest.mark.parametrize("ordered", [False, True])
def test_reports_whether_the_target_is_ordered(ordered):
    with open_source(declare_levels(["low", "medium", "high"], ordered), ReadOptions()) as source:
        roles = assign_roles(source, ColumnOptions(target="k"))
        result = fit_encoder(list(read_training_chunks(source, roles)), roles, "drop", None)
    assert (result.is_target_ordered, result.encoder.target.levels) == (ordered, ["low", "medium", "high"])


@for_each_container
def test_integer_categorical_is_categorical(tmp_path, convert):
    assert berkson.fit(convert(FRAME.astype({"k": "category"}), tmp_path)).terms == ["x", "k=1", "k=2"]


@for_each_container
@pytest.mark.parametrize("unit", ["s", "ns"])
def test_duration_is_a_number_of_days(tmp_path, convert, unit):
    frame = FRAME.assign(k=pd.to_timedelta(FRAME.k, "D").astype(f"m8[{unit}]"))
    model = berkson.fit(convert(frame, tmp_path))
    assert "Read the durations in k as numbers of days." in model.notes
    for source in (FRAME, pl.from_pandas(frame), frame.to_dict("list"), frame.convert_dtypes(dtype_backend="pyarrow")):
        assert_matches_statsmodels(model, "y ~ x + k", source)
    assert model.predict_one({"x": 0, "k": datetime.timedelta(hours=36)}) == model.predict_one({"x": 0, "k": 1.5})


@for_each_container
def test_null_duration_is_missing(tmp_path, convert):
    frame = FRAME.assign(k=pd.to_timedelta(FRAME.k.where(FRAME.index > 4), "D"))
    assert berkson.fit(convert(frame, tmp_path)).details["rows_dropped"] == 5


@pytest.mark.parametrize("dtype", [pl.Datetime("ns"), pl.Datetime("ms", "UTC"), pl.Date])
@pytest.mark.parametrize("copies", [1, 8])
def test_datetime_column_is_excluded(tmp_path, dtype, copies):
    frame = pl.from_pandas(pd.concat([FRAME] * copies)).with_columns(pl.col("k").cast(dtype))
    frame.write_parquet(tmp_path / "data.parquet")
    for source in (frame, frame.to_arrow(), frame.to_pandas(), tmp_path / "data.parquet"):
        assert berkson.fit(source).terms == ["x"]


def test_text_with_leading_zeros_is_categorical():
    assert_matches_statsmodels(berkson.fit(relabel_levels(["0731", "731", "800"])), "y ~ x + C(k)")
    assert berkson.fit(relabel_levels(["0731", "0950", "1200"])).terms == ["x", "k=0950", "k=1200"]


def test_rejects_series_with_different_indexes():
    with pytest.raises(ValueError, match="'y' and 'x' have different indexes"):
        berkson.fit({"x": FRAME.x.sort_values(), "y": FRAME.y})


@for_each_container
def test_index_is_not_a_column(tmp_path, convert):
    model = berkson.fit(convert(FRAME.set_index("k"), tmp_path))
    assert (model.target, model.terms) == ("y", ["x"])


def test_scoring_reads_a_parquet_index_by_name(tmp_path):
    FRAME.set_index("k").to_parquet(tmp_path / "data.parquet")
    assert_matches_statsmodels(berkson.fit(FRAME), "y ~ x + k", tmp_path / "data.parquet")


@pytest.mark.parametrize(
    ("frame", "formula"),
    [
        (FRAME, "y ~ x + k"),
        (FRAME.astype({"k": "category"}), "y ~ x + C(k)"),
        (relabel_levels(["0731", "731", "800"]), "y ~ x + C(k)"),
        (relabel_levels(["a b", "c/d", "e"]), "y ~ x + C(k)"),
    ],
)
@pytest.mark.parametrize("partition", ["k", "y"])
def test_partitioned_parquet_matches_its_frame(tmp_path, frame, formula, partition):
    frame.to_parquet(tmp_path / "dataset", partition_cols=[partition])
    assert_matches_statsmodels(berkson.fit(tmp_path / "dataset"), formula, frame)


def test_rejects_parquet_with_a_wrong_checksum(tmp_path):
    path = tmp_path / "data.parquet"
    pq.write_table(pa.table(FRAME), path, write_page_checksum=True, compression="none", use_dictionary=False)
    content = bytearray(path.read_bytes())
    content[content.index(FRAME.x.to_numpy()[5:7].tobytes())] ^= 1
    path.write_bytes(content)
    for source in (path, tmp_path):
        with pytest.raises(ValueError, match=f"{source.name} is damaged.*checksum"):
            berkson.fit(source)


def test_declared_category_is_not_free_text():
    frame = FRAME.assign(k=pd.Categorical([f"level {row % 250}" for row in FRAME.index]))
    assert len(berkson.fit(frame, alpha=1).terms) == 250
