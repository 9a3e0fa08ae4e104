"""Workbooks, statistical packages' files, ARFF, Feather and compressed files."""

import gzip
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
from coded_tables import FRAME, assert_matches_statsmodels, relabel_levels

import berkson
from berkson.io import arff, compression, statistical
from berkson.io.options import ReadOptions
from berkson.io.sources import open_source

LEVELS = ["low", "medium", "high"]
TEXT = relabel_levels(LEVELS)
LABELS = {"k": dict(enumerate(LEVELS)), "y": {0: "control", 1: "case"}}
IS_MISSING = FRAME.index % 10 == 0
ARFF_HEADER = (
    "% c\n@RELATION r\n@attribute\tx\tinteger\n@attribute 'k' {low, medium, high}\n@attribute y {0,1}\n@DATA\n"
)

WRITERS = {
    "data.xlsx": lambda path: TEXT.to_excel(path, index=False),
    "index.xlsx": lambda path: TEXT.to_excel(path, startrow=3, startcol=2),
    "text.xlsx": lambda path: TEXT.astype(str).to_excel(path, index=False),
    "data.dta": lambda path: pyreadstat.write_dta(FRAME, path, variable_value_labels=LABELS),
    "pandas.dta": lambda path: TEXT.astype({"k": "category"}).to_stata(path),
    "data.dta.gz": lambda path: TEXT.to_stata(path, write_index=False),
    "data.sav": lambda path: pyreadstat.write_sav(FRAME, path, variable_value_labels=LABELS),
    "data.zsav": lambda path: pyreadstat.write_sav(TEXT, path, compress=True),
    "data.por": lambda path: pyreadstat.write_por(TEXT, path),
    "data.xpt": lambda path: pyreadstat.write_xport(TEXT, path),
    "data.arff": lambda path: path.write_text(ARFF_HEADER + TEXT.to_csv(index=False, header=False)),
    "data.feather": TEXT.to_feather,
    "data.parquet": TEXT.to_parquet,
    **{f"data.CSV.{suffix}": lambda path: TEXT.to_csv(path, index=False) for suffix in ("gz", "bz2", "xz", "zip")},
}


def read_columns(path):
    """Return each column's value in each row."""
    with open_source(path, ReadOptions()) as source:
        (table,) = source.read_chunks(source.names, ())
    columns = {name: table.get_dictionary_column(name) for name in table.columns}
    return {name: [column.exact_texts[code] for code in column.codes] for name, column in columns.items()}


@pytest.mark.parametrize("name", WRITERS)
def test_format_gives_the_same_fit_and_scores(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    assert_matches_statsmodels(berkson.fit(path), "y ~ x + C(k)", path)


@pytest.mark.parametrize("name", [name for name in WRITERS if name != "data.arff"])
@pytest.mark.parametrize("fraction", [0.03, 0.61])
def test_truncated_file_is_named(tmp_path, name, fraction):
    WRITERS[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * fraction)])
    with pytest.raises(ValueError, match=name):
        berkson.fit(path)


@pytest.mark.parametrize(
    ("name", "module", "package"),
    [("data.xlsx", "python_calamine", "python-calamine"), ("data.sav", "pyreadstat", "pyreadstat")],
)
def test_missing_extra_gives_the_install_command(tmp_path, monkeypatch, name, module, package):
    WRITERS[name](tmp_path / name)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ValueError, match=f"pip install {package}"):
        berkson.fit(tmp_path / name)


def test_zip_must_contain_one_file(tmp_path):
    WRITERS["data.xlsx"](tmp_path / "data.xlsx")
    with zipfile.ZipFile(path := tmp_path / "data.zip", "w") as archive:
        archive.write(tmp_path / "data.xlsx", "export/data.xlsx")
        archive.writestr("__MACOSX/export/._data.xlsx", "metadata")
    assert_matches_statsmodels(berkson.fit(path), "y ~ x + C(k)")
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("other.csv", "a,b")
    with pytest.raises(ValueError, match=r"one file, but has export/data.xlsx, other.csv"):
        berkson.fit(path)


def test_rejects_gzip_with_a_wrong_checksum(tmp_path):
    content = bytearray(gzip.compress(TEXT.to_csv().encode(), 0))
    content[content.index(b"medium")] ^= 1
    (tmp_path / "data.csv.gz").write_bytes(content)
    with pytest.raises(ValueError, match=r"data.csv.gz is damaged"):
        berkson.fit(tmp_path / "data.csv.gz")


@pytest.mark.parametrize("name", ["data.dta", "data.sav"])
def test_value_labels_are_levels_in_the_order_of_their_codes(tmp_path, name):
    WRITERS[name](tmp_path / name)
    model = berkson.fit(tmp_path / name)
    assert (model.classes, model.terms) == (["control", "case"], ["x", "k=medium", "k=high"])


def test_declared_missing_codes_are_missing(tmp_path):
    stata, spss = tmp_path / "data.dta", tmp_path / "data.sav"
    pyreadstat.write_dta(
        FRAME.assign(x=FRAME.x.astype(object).mask(IS_MISSING, "a")), stata, missing_user_values={"x": ["a"]}
    )
    labels = {"k": LABELS["k"] | {9: "refused"}}
    pyreadstat.write_sav(
        FRAME.assign(k=FRAME.k.mask(IS_MISSING, 9)), spss, missing_ranges={"k": [9]}, variable_value_labels=labels
    )
    assert_matches_statsmodels(berkson.fit(stata), "y ~ x + k", frame=FRAME[~IS_MISSING])
    assert_matches_statsmodels(berkson.fit(spss), "y ~ x + C(k)", frame=FRAME[~IS_MISSING])


def test_partly_labeled_column_is_numeric_unless_it_has_a_survey_code(tmp_path):
    path, labels = tmp_path / "data.dta", {"k": {0: "never", 2: "always", -9: "refused"}}
    pyreadstat.write_dta(FRAME, path, variable_value_labels=labels)
    model = berkson.fit(path)
    assert_matches_statsmodels(model, "y ~ x + k", path)
    pyreadstat.write_dta(FRAME[FRAME.k != 1], path, variable_value_labels=labels)
    assert np.array_equal(model.predict_proba(path), model.predict_proba(FRAME[FRAME.k != 1]))
    pyreadstat.write_dta(FRAME.assign(k=FRAME.k.mask(IS_MISSING, -9)), path, variable_value_labels=labels)
    with pytest.raises(ValueError, match="-9 is labeled 'refused'"):
        berkson.fit(path)
    for code in (-9, "refused"):
        assert_matches_statsmodels(berkson.fit(path, na_values=code), "y ~ x + k", frame=FRAME[~IS_MISSING])


def test_codes_that_share_a_label_stay_distinct(tmp_path):
    pyreadstat.write_sav(FRAME, tmp_path / "data.sav", variable_value_labels={"k": {0: "NA", 1: "b", 2: "b"}})
    assert berkson.fit(tmp_path / "data.sav").terms == ["x", "k=b (1)", "k=b (2)"]


def test_sparse_arff_with_dates_and_missing_values(tmp_path):
    header = ARFF_HEADER.replace("@DATA", "@attribute day date 'yyyy-MM-dd'\n@DATA")
    rows = [
        f"{{0 {'?' if is_missing else x}, {'' if k == 'low' else f'1 {k}, '}2 {y}, 3 2024-01-0{y + 1}}}\n"
        for is_missing, (x, k, y) in zip(IS_MISSING, TEXT.itertuples(index=False), strict=True)
    ]
    (tmp_path / "data.arff").write_text(header + "".join(rows))
    assert_matches_statsmodels(berkson.fit(tmp_path / "data.arff", "y"), "y ~ x + C(k)", frame=FRAME[~IS_MISSING])


@pytest.fixture
def fit_workbook(tmp_path):
    def fit(edit, frame=TEXT, **options):
        workbook = openpyxl.Workbook()
        for row in [list(frame), *frame.itertuples(index=False)]:
            workbook.active.append(row)
        edit(workbook.active)
        workbook.save(tmp_path / "data.xlsx")
        return berkson.fit(tmp_path / "data.xlsx", **options)

    return fit


def add_merged_title(sheet):
    sheet.insert_rows(1, 3)
    sheet["A1"], sheet["A2"], sheet["B2"] = "Trial results", "Year", 2024
    sheet.merge_cells("A1:C1")


def add_hidden_and_empty_sheets(sheet):
    sheet.parent.create_sheet("empty", 0)
    hidden = sheet.parent.create_sheet("lists", 0)
    hidden["A1"], hidden.sheet_state = "low", "hidden"


@pytest.mark.parametrize(
    "edit",
    [
        add_merged_title,
        add_hidden_and_empty_sheets,
        lambda sheet: sheet.parent.create_sheet("Read me", 0).cell(1, 1, "Exported in May"),
        lambda sheet: sheet.insert_rows(50, 2),
        lambda sheet: sheet.insert_cols(2),
        lambda sheet: sheet.delete_rows(1),
        lambda sheet: sheet.cell(5, 5, "checked"),
        lambda sheet: [sheet.cell(row, 5, value) for row, value in enumerate(["mean", 0.2, 0.4], 1)],
        lambda sheet: sheet.cell(1, 6, "Source: the registry"),
    ],
)
def test_workbook_layouts_give_the_same_fit(fit_workbook, edit):
    assert_matches_statsmodels(fit_workbook(edit), "y ~ x + C(k)")


def test_merged_cells_apply_to_all_their_rows(fit_workbook):
    def merge_levels(sheet):
        for rows in frame.groupby("k").indices.values():
            sheet.merge_cells(f"B{rows[0] + 2}:B{rows[-1] + 2}")

    frame = TEXT.sort_values("k")
    assert_matches_statsmodels(fit_workbook(merge_levels, frame), "y ~ x + C(k)")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda sheet: sheet.cell(9, 1, "#DIV/0!"), "row 9, column 'x': '#DIV/0!' is not a number"),
        (lambda sheet: sheet.cell(9, 1, "=1+1"), "formulas without results"),
        (lambda sheet: sheet.append([3.5, "Total", 1]), "row 402 appears to be a row of totals"),
        (lambda sheet: sheet.append([3.5, "low", FRAME.y.sum()]), "in one row, which appears to be a row of totals"),
        (lambda sheet: [sheet.cell(2, 1, "cm"), sheet.cell(2, 3, "flag")], "row 2 appears to be a second header"),
        (lambda sheet: sheet.append(["x", "k", "y"]), "row 402 repeats the header"),
        (lambda sheet: sheet.parent.copy_worksheet(sheet), "sheets Sheet, Sheet Copy; select one"),
    ],
)
def test_rejects_ambiguous_workbook(fit_workbook, edit, message):
    with pytest.raises(ValueError, match=message):
        fit_workbook(edit)


def test_sheet_option_selects_a_sheet(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "data.xlsx") as writer:
        FRAME.to_excel(writer, sheet_name="numbers", index=False)
        TEXT.to_excel(writer, sheet_name="2024", index=False)
    assert_matches_statsmodels(berkson.fit(path, sheet=0), "y ~ x + k")
    model = berkson.fit(path, sheet="2024")
    assert np.array_equal(model.predict_proba(path, sheet="2024"), berkson.fit(TEXT).predict_proba(TEXT))
    with pytest.raises(ValueError, match="no sheet 'other'; its sheets are numbers, 2024"):
        berkson.fit(path, sheet="other")


@pytest.mark.parametrize("version", [10, 13, 15])
def test_stata_file_gives_the_same_fit_without_pandas(tmp_path, monkeypatch, version):
    path, rng = str(tmp_path / "data.dta"), np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=200), "k": rng.integers(3, size=200).astype(np.int32)})
    frame = frame.assign(text=rng.choice(["a", "b"], 200), y=rng.integers(2, size=200).astype(float))
    frame["x"] = [{0: "a", 1: np.nan}.get(index % 20, value) for index, value in enumerate(frame["x"])]
    labels = {"k": LABELS["k"]}
    pyreadstat.write_dta(frame, path, version=version, variable_value_labels=labels, missing_user_values={"x": ["a"]})
    monkeypatch.setattr(statistical, "_PANDAS_MIN_BYTES", 0)
    with_pandas = berkson.fit(path, target="y", missing="drop").summary()
    monkeypatch.setitem(sys.modules, "pandas", None)
    without_pandas = berkson.fit(path, target="y", missing="drop").summary()
    assert str(with_pandas) == str(without_pandas)


@pytest.mark.parametrize("version", [5, 8])
@pytest.mark.parametrize("text", [None, "a", "a" * 100])
def test_transport_file_gives_the_values_written(tmp_path, monkeypatch, version, text):
    monkeypatch.setattr(statistical, "_PANDAS_MIN_BYTES", 0)
    texts = {"t": [text, text, "", "", ""]} if text else {}
    frame = pd.DataFrame({"x": [0, -0.1, np.nan, 1e-30, 7], **texts})
    pyreadstat.write_xport(frame, tmp_path / "data.xpt", file_format_version=version)
    assert read_columns(tmp_path / "data.xpt") == {"x": ["0", "-0.1", "", "1e-30", "7"], **texts}


def test_rejects_transport_file_with_two_data_sets(tmp_path):
    pyreadstat.write_xport(FRAME, path := tmp_path / "data.xpt", file_format_version=5)
    path.write_bytes(path.read_bytes() + path.read_bytes()[240:])  # without the three cards of the library's header
    with pytest.raises(ValueError, match="contains 2 data sets"):
        berkson.fit(path)


@pytest.mark.parametrize(
    ("suffix", "display_format", "value", "expected"),
    [
        ("dta", "%tdDD/NN/CCYY", 14610, "2000-01-01"),
        ("dta", "%dD_m_Y", -1, "1959-12-31"),
        ("dta", "%tcCCYY-NN-DD_HH:MM:SS", 90_061_000, "1960-01-02T01:01:01"),
        ("dta", "%ty", 2010, "2010"),
        ("xpt", "MONNAME3.", 12054, "1993-01-01"),
        ("xpt", "DTDATE9.", 86_400, "1960-01-02"),
        ("xpt", "TIME8.", 129_600, "1.5"),
        ("xpt", "BEST12.", 12054, "12054"),
        ("sav", "MOYR8", 13_630_723_200, "2014-09-22"),
        ("sav", "DATETIME20", 6_306_150_067_200, "201416-09-22"),
    ],
)
def test_display_format_declares_dates_and_durations(tmp_path, suffix, display_format, value, expected):
    write = {"dta": pyreadstat.write_dta, "xpt": pyreadstat.write_xport, "sav": pyreadstat.write_sav}[suffix]
    write(
        pd.DataFrame({"x": [value, np.nan]}), path := tmp_path / f"data.{suffix}", variable_format={"x": display_format}
    )
    assert read_columns(path) == {"x": [expected, ""]}


def test_wrong_encoding_of_a_stata_file_names_the_option(tmp_path):
    pyreadstat.write_dta(relabel_levels(["low", "Koln", "high"]), path := tmp_path / "data.dta")
    path.write_bytes(path.read_bytes().replace(b"Koln", "Köln".encode("cp1252")))
    with pytest.raises(ValueError, match="specify its encoding"):
        berkson.fit(path)
    assert "k=Köln" in berkson.fit(path, encoding="cp1252").terms


@pytest.mark.parametrize(
    ("rows", "is_plain"),
    [
        ("1.5,low,0\n?,'high',1\n\n% a, comment\n-2e3,?,?", True),
        ("1.5, low ,0\n2, 'high',1\n", False),
        ('1.5,"low",0\n{0 2, 2 1}\n', False),
    ],
)
def test_dense_arff_rows_are_read_as_by_the_library(tmp_path, monkeypatch, rows, is_plain):
    (path := tmp_path / "data.arff").write_text(ARFF_HEADER + rows)
    assert bool(arff._parse_dense_rows("\n" + rows, ["NUMERIC", LEVELS, ["0", "1"]])) == is_plain
    actual = read_columns(path)
    monkeypatch.setattr(arff, "_parse_dense_rows", lambda *_: None)
    assert actual == read_columns(path)


@pytest.mark.parametrize("row", ["1,other,0", "1,low", "one,low,0", "1,low,0,0", "1,'low,0", "1,low,'", "1,5%,0", "1%"])
def test_rejects_invalid_arff_row(tmp_path, row):
    (tmp_path / "data.arff").write_text(f"{ARFF_HEADER}1,low,1\n{row}\n")
    with pytest.raises(ValueError, match=r"data.arff is damaged"):
        berkson.fit(tmp_path / "data.arff")


def test_compressed_file_of_many_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(compression, "BLOCK_CHARACTERS", 100)
    TEXT.to_csv(path := tmp_path / "data.csv.xz", index=False)
    assert_matches_statsmodels(berkson.fit(path), "y ~ x + C(k)", path)
