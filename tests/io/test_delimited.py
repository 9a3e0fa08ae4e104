"""Variants of delimited text. Each test runs on every parser in blocks of a few lines, and with default settings."""

import csv
import gzip
import random
import re
import tracemalloc

import numpy as np
import pytest
from loans import format_csv, make_loans, write_file

import berkson
from berkson.io import bulk, delimited, limits, lines, text_file
from berkson.io.options import ReadOptions
from berkson.io.sources import open_source

DATA = make_loans(120)
CLEAN = format_csv(DATA)
HEADER, *ROWS = CLEAN.splitlines(keepends=True)


def raise_value_error(*_):
    raise ValueError


def use_parser(monkeypatch, name):
    monkeypatch.setattr(text_file, "_HEAD_CHARACTERS", 300)
    monkeypatch.setattr(lines, "BLOCK_CHARACTERS", 700)
    monkeypatch.setattr(bulk, "_ARROW_MIN_CHARACTERS", 0 if name == "arrow" else 10**9)
    if name == "csv":
        monkeypatch.setattr(delimited, "parse_block", raise_value_error)


@pytest.fixture(params=["csv", "numpy", "arrow", "default"], autouse=True)
def parser(request, monkeypatch):
    if request.param != "default":
        use_parser(monkeypatch, request.param)
    return request.param


def replace_line(number, text):
    file_lines = [HEADER, *ROWS]
    file_lines[number - 1] = text + "\n"
    return "".join(file_lines)


def use_decimal_commas(columns):
    return columns | {"income": [str(value).replace(".", ",") for value in columns["income"]]}


FORMAT_VARIANTS = {
    "semicolons": format_csv(DATA, delimiter=";"),
    "tabs": format_csv(DATA, delimiter="\t"),
    "pipes": format_csv(DATA, delimiter="|"),
    "spaces": format_csv(DATA, delimiter=" "),
    "aligned": "  "
    + format_csv(DATA, delimiter="|", quoting=csv.QUOTE_NONNUMERIC).replace("|", "   ").replace("\n", " \n "),
    "decimal commas": format_csv(use_decimal_commas(DATA), delimiter=";"),
    "quoted decimal commas": format_csv(use_decimal_commas(DATA)),
    "decimal commas and spaces": format_csv(use_decimal_commas(DATA), delimiter=" "),
    "all quoted": format_csv(DATA, quoting=csv.QUOTE_ALL),
    "padded": CLEAN.replace(",", " , "),
    "padding before quotes": format_csv(DATA, quoting=csv.QUOTE_NONNUMERIC).replace(",", ", "),
    "CRLF and a byte-order mark": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "doubled newlines": CLEAN.replace("\n", "\r\r\n"),
    "no final newline": CLEAN.rstrip(),
    "preamble": "Loans, first quarter\n\n" + CLEAN,
    "preamble from a spreadsheet": "Loans,,,,\nExported,2024-01-31,,,\n,,,,\n" + CLEAN,
    "comments": "# loans\n# units: 1, 2, 3, 4, 5\n" + CLEAN,
    "delimiter hint": "sep=;\n" + format_csv(DATA, delimiter=";"),
    "empty rows": HEADER + "".join(ROWS[:50]) + "\n  \n,,,,\n" + "".join(ROWS[50:]) + ",,,,\n\n",
    "one row of delimiters": HEADER + "".join(ROWS[:90]) + ",,,,\n" + "".join(ROWS[90:]),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "trailing semicolons": CLEAN.replace("\n", ";;;\n"),
    "trailing commas": format_csv(DATA, delimiter=";").replace("\n", ",,\n"),
    "preamble that fills most columns": "Loans,2024,north\n\n" + CLEAN,
    "trailing delimiters on rows only": HEADER + "".join(ROWS).replace("\n", ",\n"),
    "trailing delimiter on the header only": CLEAN.replace("\n", ",\n", 1),
    "pandas index": format_csv({"": range(120)} | DATA),
    "R row names": HEADER + "".join(f'"{number}",{row}' for number, row in enumerate(ROWS, 1)),
    "NumPy header": "# " + CLEAN,
    "line breaks in fields": format_csv({"remark": [f'"{row}",\n\nsaid 1,2\n' for row in range(120)]} | DATA),
}


@pytest.mark.parametrize("text", FORMAT_VARIANTS.values(), ids=FORMAT_VARIANTS)
def test_format_variants_give_the_same_fit(tmp_path, text):
    model, expected = berkson.fit(write_file(tmp_path, text)), berkson.fit(DATA)
    assert (model.terms, model.classes, model.details["rows_dropped"]) == (expected.terms, ["no", "yes"], 0)
    assert np.array_equal(model.coef, expected.coef)


def read_columns(path, keep_empty_rows=False, **options):
    """Return each column as numbers if it is numeric, and otherwise as level keys."""
    with open_source(path, ReadOptions(**options), keep_empty_rows=keep_empty_rows) as source:
        chunks = list(source.read_chunks(source.names, ()))
    columns = {}
    for name in source.names:
        try:
            columns[name] = [None if np.isnan(x) else x for table in chunks for x in table.get_numbers(name).tolist()]
        except ValueError:
            columns[name] = [
                column.keys[code]
                for column in (table.get_dictionary_column(name) for table in chunks)
                for code in column.codes
            ]
    return columns


@pytest.mark.parametrize(
    ("text", "names", "n_rows"),
    [
        ("1.5,2,a\n2.5,3,b\n", ["x1", "x2", "x3"], 2),
        ("a,x\nb,y\na,y\nb,x\n", ["x1", "x2"], 4),
        ("color,kind\nb,y\na,y\nb,x\n", ["color", "kind"], 3),
        ("0,1,2\n0.5,1.5,0\n0.25,3.5,1\n", ["0", "1", "2"], 2),
        ("0,1,2\n1,1,1\n3,0,1\n", ["x1", "x2", "x3"], 3),
        ("2019,2020,won\n5,7,0\n6,2,1\n", ["2019", "2020", "won"], 2),
        ("NA,2,0\n1,3,1\n2,4,0\n", ["x1", "x2", "x3"], 3),
        ("NA,NA,NA\n1,3,1\n2,4,0\n", ["x1", "x2", "x3"], 3),
        ("a,,\nb,3,1\na,4,0\n", ["x1", "x2", "x3"], 3),
        (",a,\n1,b,1\n2,c,0\n", ["x1", "x2", "x3"], 3),
        ("Exams\n1,2,0\n3,4,1\n", ["x1", "x2", "x3"], 2),
        ("1,,,0\n1,2,3,1\n4,5,6,0\n", ["x1", "x2", "x3", "x4"], 3),
        ("a,,y\n1,2,0\n3,4,1\n", ["a", "x2", "y"], 2),
        ("1,5;2,5;0\n3,5;4,5;1\n", ["x1", "x2", "x3"], 2),
        ("# a b y\n1 2 0\n3 4 1\n", ["a", "b", "y"], 2),
        ("street,sold\n12 Main St,yes\n4 High St,no\n9 Mill Rd,no\n1 Low Rd,no\n7 Elm St,no\n", ["street", "sold"], 5),
    ],
)
def test_detects_header(tmp_path, text, names, n_rows):
    columns = read_columns(write_file(tmp_path, text))
    assert (list(columns), len(columns[names[-1]])) == (names, n_rows)


def test_header_option_overrides_detection(tmp_path):
    assert read_columns(write_file(tmp_path, "7,9\n1,0\n"), header=True) == {"7": [1], "9": [0]}
    assert read_columns(write_file(tmp_path, "a,b\nc,d\n"), header=False) == {"x1": ["a", "c"], "x2": ["b", "d"]}


def test_skips_a_row_of_any_whitespace(tmp_path):
    path = write_file(tmp_path, "color,kind\n" + "a,x\nb,y\n" * 60 + "\xa0,\x0c\n" + "a,y\n")
    assert len(read_columns(path)["kind"]) == 121


def test_recognizes_missing_value_variants(tmp_path):
    variants = ["", " ", "NA", "n/a", "nan", "NaN", "nUlL", "#N/A", "?", ".", '"na"', '""', " NA "]
    path = write_file(tmp_path, "a,b\n" + "1.5,x\n" * 200 + "".join(f"{field},x\n" for field in variants))
    assert read_columns(path)["a"] == [1.5] * 200 + [None] * len(variants)


@pytest.mark.parametrize(
    ("delimiter", "early", "late", "expected"),
    [
        (",", '"1,234"', "2.5", [1234, 2.5]),
        (",", '"1,234"', '"2,5"', [1.234, 2.5]),
        (";", "1.234", "2,5", [1234, 2.5]),
        ("\t", "1.200", "2,5", [1200, 2.5]),
        ("\t", "1.200", "7", [1.2, 7]),
        (";", "2,5", "1.234,5", [2.5, 1234.5]),
        (";", "2,5", "1\u00a0234", [2.5, 1234]),
        (";", "1,234", "1,234,567", [1234, 1234567]),
        (",", "1e3", "\u22122", [1000, -2]),
    ],
)
def test_detects_decimal_separator_from_any_field(tmp_path, delimiter, early, late, expected):
    rows = ["a|b", *["1|1"] * 200, f"{early}|1", *["1|1"] * 400, f"1|{late}"]
    columns = read_columns(write_file(tmp_path, "\n".join(rows).replace("|", delimiter)))
    assert [columns["a"][200], columns["b"][-1]] == expected


@pytest.mark.parametrize(
    ("field", "separator", "value"), [("1,234", ",", 1.234), ("1,234", ".", 1234), ("1.234", ",", 1234)]
)
def test_ambiguous_number_requires_decimal_option(tmp_path, field, separator, value):
    path = write_file(tmp_path, f"a;y\n5;0\n{field};1\n7;1\n9;0\n")
    with pytest.raises(ValueError, match=r"line 3, column 'a'.*ambiguous.*decimal='.' or decimal=','"):
        berkson.fit(path)
    assert read_columns(path, decimal=separator)["a"][1] == value


INVALID_FILES = {
    "the input is empty": "\n \n",
    "no rows": HEADER,
    "line 100 has 4 fields, but the table has 5": replace_line(100, "1,2,north,no"),
    "line 100 has 6 fields": replace_line(100, "1,2,north,1,no,extra"),
    "line 1 has 2 fields": "1,2\n1,2,0\n3,4,1\n5,6,0\n",
    "line 1 names 4 columns": HEADER.replace("age,", "") + "".join(ROWS) + ROWS[0],
    "line 110 has 6 fields": CLEAN.replace("\n", ",\n").replace(ROWS[108][:-1] + ",", ROWS[108][:-1] + ",x"),
    "line 100, column 'age': 'old' is not a number": replace_line(100, "1,old,north,1,no"),
    "line 100, column 'age': '4_0' is not a number": replace_line(100, "1,4_0,north,1,no"),
    "line 100, column 'age': '4,5' does not match the other numbers' decimal separator": replace_line(
        100, '1,"4,5",north,1,no'
    ),
    "line 100, column 'age': the number is infinite": replace_line(100, "1,1e999,north,1,no"),
    "line 2, column 'income': '$5' is not a plain number": "income,y\n$5,0\n$6,1\n$7,0\n",
    "line 3, column 'x1': 'abc' is not a number": "1,0\n2,1\nabc,0\n4,1\n",
    "line 1, column 1: 'abc' is not a number": "abc,7,0\n2,3,1\n3,5,0\n4,1,1\n",
    "line 100: a quote is opened": replace_line(100, '1,2,north,1,"no'),
    "line 90: a quote is opened": replace_line(90, '1,2,"north,1,no\n3,4,"south",1,no'),
    "line 121: a quote is opened": replace_line(121, '1,2,north,1,"no'),
    "line 123 has 1 field, but the table has 5 columns; if 'Next year' starts a second": CLEAN
    + "\nNext year\n"
    + CLEAN,
    "line 122 repeats the header": CLEAN + CLEAN,
    "line 2 appears to be a second header": HEADER + "USD,years,,,\n" + "".join(ROWS),
    "line 5 appears to be a row of totals": "id,a,y\n1,5,0\n2,6,1\n3,4,1\nTotal,15,2\n",
    "2 columns are named 'age'": CLEAN.replace("grade", "age"),
    "the input is not utf-8 text; specify its encoding": replace_line(100, "1,2,Bogotá,1,no").encode("cp1252"),
    "NUL characters; if it is text, specify its encoding": CLEAN.encode("utf-16-le"),
    "line 100: a field exceeds the limit": replace_line(100, f"1,2,{'x' * 140_000},1,no"),
}


@pytest.mark.parametrize(("message", "text"), INVALID_FILES.items(), ids=INVALID_FILES)
def test_rejects_invalid_file_with_cause(tmp_path, message, text):
    with pytest.raises(ValueError, match=re.escape(message)):
        berkson.fit(write_file(tmp_path, text))


def test_line_numbers_include_preamble_empty_rows_and_multiline_fields(tmp_path):
    text = "Title\n\n" + replace_line(3, '1,2,"nor\nth",1,no\n') + "1,old,north,1,no\n"
    with pytest.raises(ValueError, match="line 126, column 'age'"):
        berkson.fit(write_file(tmp_path, text))


def test_reads_text_that_first_occurs_in_a_later_block(tmp_path):
    codes = ["1", "2.0", "+1"] * 100 + ["2", "b", "b ", "c"] * 100
    labels = np.random.default_rng(0).integers(0, 2, len(codes)).tolist()
    model = berkson.fit(write_file(tmp_path, format_csv({"code": codes, "y": labels})))
    assert model.terms == ["code=2", "code=b", "code=c"]
    assert np.array_equal(model.coef, berkson.fit({"code": codes, "y": labels}).coef)


def test_reads_gzip_and_other_encodings(tmp_path):
    expected = read_columns(write_file(tmp_path, CLEAN))
    compressed = gzip.compress(CLEAN.encode())
    assert read_columns(write_file(tmp_path, compressed, "data.csv.gz")) == expected
    assert read_columns(write_file(tmp_path, CLEAN.encode("utf-16")), encoding="utf-16") == expected
    with pytest.raises(ValueError, match="truncated"):
        read_columns(write_file(tmp_path, compressed[:-30], "truncated.csv.gz"))
    with pytest.raises(ValueError, match="encoding='klingon'"):
        read_columns(write_file(tmp_path, CLEAN), encoding="klingon")


def test_random_tables_round_trip(tmp_path):
    rng = random.Random(5)
    strings = ["a", "b c", "d,e", "f;g", 'h"i', "j\nk", "é", "#l", "m.n", "o\x0cp"]
    for _ in range(15):
        numbers = [rng.choice([None, 7.0, *[rng.uniform(-1, 1) * 10 ** rng.randint(-9, 9)] * 30]) for _ in range(90)]
        levels = rng.sample(strings, 3)
        columns = {"n": numbers, "w": [rng.choice(levels) for _ in numbers], "k": list(range(90))}
        dialect = {"delimiter": rng.choice(",;\t|"), "quoting": rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])}
        assert read_columns(write_file(tmp_path, format_csv(columns, **dialect))) == columns


@pytest.mark.parametrize("variant", ["decimal commas", "empty rows", "line breaks in fields", "trailing delimiters"])
def test_regular_blocks_use_the_bulk_parser(tmp_path, monkeypatch, parser, variant):
    if parser != "csv":
        monkeypatch.setattr(delimited.DelimitedFile, "_parse_with_csv", raise_value_error)
    assert read_columns(write_file(tmp_path, FORMAT_VARIANTS[variant]))["income"] == DATA["income"]


@pytest.mark.parametrize("keep_empty_rows", [False, True])
@pytest.mark.parametrize("parser", ["numpy", "arrow"], indirect=True)
def test_bulk_parsers_match_csv_module_on_corrupt_input(tmp_path, monkeypatch, parser, keep_empty_rows):
    rng = random.Random(8)
    insertions = ['"', '"', '""', ' "', '" ', "\n", "\n\n", "\n,,,,\n", "\n,\n", *", \t_", "NA", *"\0\xa0e."]
    texts = []
    for _ in range(40):
        text = FORMAT_VARIANTS[rng.choice(["tabs", "all quoted", "decimal commas", "spaces", "line breaks in fields"])]
        for index in rng.sample(range(400, len(text)), rng.randint(1, 2)):
            text = text[:index] + rng.choice(insertions) + text[index:]
        texts.append(text)

    def read_or_get_error(text):
        try:
            return read_columns(write_file(tmp_path, text), keep_empty_rows)
        except ValueError as error:
            return str(error)

    results = list(map(read_or_get_error, texts))
    use_parser(monkeypatch, "csv")
    for text, expected in zip(texts, results, strict=True):
        assert read_or_get_error(text) == expected


def test_rejects_overlong_line_in_bounded_memory(tmp_path):
    path = write_file(tmp_path, CLEAN + "1" * (5 * limits.MAX_LINE_LENGTH))
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="line 122 is longer than the limit"):
            berkson.fit(path)
        assert tracemalloc.get_traced_memory()[1] < 3 * limits.MAX_LINE_LENGTH
    finally:
        tracemalloc.stop()


def test_rejects_too_many_columns(tmp_path):
    with pytest.raises(ValueError, match="the limit is 100,000"):
        berkson.fit(write_file(tmp_path, ("1," * limits.MAX_COLUMNS + "1\n") * 2))
