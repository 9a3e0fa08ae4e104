"""Runs exported code and compares it with `predict`."""

import contextlib
import ctypes
import runpy
import shutil
import sqlite3
import subprocess

import numpy as np
import pytest
from loans import convert_to_records, make_loans

import berkson
from berkson.data.matrices import to_dense
from berkson.encoding.design import build_design
from berkson.encoding.encoder import Encoder
from berkson.encoding.expressions import Operation
from berkson.encoding.terms import CategoricalFeature, ColumnGroup, NumericFeature, Term
from berkson.io.options import ReadOptions
from berkson.model.scoring import read_chunks

SPECIAL_LEVELS = [
    "it's",
    'say "no"',
    "back\\slash\\",
    "two\nlines",
    "*/ -- /* #",
    "'); DROP TABLE data; --",
    "??/ $x {y}",
    "Ünï",
]
SPECIAL_NAME = "a \"b\" 'c'\n*/ -- \\"


def make_table(n_classes):
    columns = make_loans(300, n_classes=n_classes)
    extra = {
        SPECIAL_NAME: [SPECIAL_LEVELS[row % 8] for row in range(300)],
        "owner": [row % 3 == 0 for row in range(300)],
    }
    columns["region"][:30] = [None] * 30
    columns["default"] = [f"{label}'\"\\" for label in columns["default"]]
    return extra | {"shift": np.linspace(-1, 1, 300).tolist()} | columns


def make_edge_case_rows(columns):
    changes = [
        *({"income": value} for value in (1e5, -1e5, 400.0, -400.0, 1e300, 1e-300, None)),
        *({"region": value} for value in (" SOUTH ", "South.", "moon", None, "NA", "")),
        *({"grade": value} for value in (7, None)),
        *({SPECIAL_NAME: value} for value in ("ÜNÏ", "ünï")),
        {"owner": None},
        {"shift": None},
    ]
    rows = convert_to_records(columns)[30:70]
    return rows + [row | change for row, change in zip(rows, changes, strict=False)]


def run_sql(connect, model, rows, as_text=False):
    names = list(rows[0])
    types = {bool: "BOOLEAN", int: "INTEGER", float: "DOUBLE", str: "TEXT"}
    quoted = ['"' + name.replace('"', '""') + '"' for name in names]
    column_types = ["TEXT" if as_text else types[type(rows[0][name])] for name in names]
    database = connect(":memory:")
    database.execute(
        f'CREATE TABLE "my rows" (n INTEGER, {", ".join(map(" ".join, zip(quoted, column_types, strict=True)))})'
    )
    convert_value = (lambda value: "" if value is None else str(value)) if as_text else (lambda value: value)
    values = [(index, *map(convert_value, row.values())) for index, row in enumerate(rows)]
    database.executemany(f'INSERT INTO "my rows" VALUES (?{", ?" * len(names)})', values)
    result = sorted(database.execute(model.export("sql", table="my rows", keep="n")).fetchall())
    database.close()
    probabilities = np.array([row[3:] or row[1:2] for row in result], float)
    return probabilities, [row[2] for row in result]


def run_duckdb(model, rows, _, as_text=False):
    return run_sql(pytest.importorskip("duckdb").connect, model, rows, as_text)


def run_python(model, rows, directory):
    (directory / "score.py").write_text(model.export("python"), encoding="ascii")
    module = runpy.run_path(str(directory / "score.py"))
    probabilities = [module["probabilities"](row) or [np.nan] * len(model.classes) for row in rows]
    return np.array(probabilities), list(map(module["predict"], rows))


def run_c(model, rows, directory):
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler")
    (directory / "score.c").write_text(model.export("c"), encoding="ascii")
    flags = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "-shared", "-fPIC"]
    subprocess.run(["cc", *flags, "score.c", "-o", "score.so", "-lm"], cwd=directory, check=True)
    library = ctypes.CDLL(str(directory / "score.so"))

    def read_names(symbol):
        start = ctypes.cast(ctypes.byref(ctypes.c_char_p.in_dll(library, symbol)), ctypes.POINTER(ctypes.c_char_p))
        return [name.decode() for name in iter(map(start.__getitem__, range(10**6)).__next__, None)]

    probabilities, labels = np.empty((len(rows), len(model.classes))), []
    assert read_names("berkson_classes") == list(map(str, model.classes))
    for row, out in zip(rows, probabilities, strict=True):
        numbers = np.array([row[name] for name in read_names("berkson_number_names")], float)
        levels = [
            None if row[name] is None else str(row[name]).encode() for name in read_names("berkson_category_names")
        ]
        code = library.berkson_predict(numbers.ctypes, (ctypes.c_char_p * len(levels))(*levels), out.ctypes)
        labels.append([*model.classes, None][code])
    return probabilities, labels


RUNNERS = {
    "sqlite": lambda model, rows, _: run_sql(sqlite3.connect, model, rows),
    "sqlite, all text": lambda model, rows, _: run_sql(sqlite3.connect, model, rows, as_text=True),
    "duckdb": run_duckdb,
    "duckdb, all text": lambda *arguments: run_duckdb(*arguments, as_text=True),
    "python": run_python,
    "c": run_c,
}
parametrize_languages = pytest.mark.parametrize("run", RUNNERS.values(), ids=RUNNERS)


def assert_matches_predict(run, model, rows, directory):
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    probabilities, labels = run(model, rows, directory)
    expected = model.predict_proba(columns)[:, -probabilities.shape[1] :]
    np.testing.assert_allclose(probabilities, expected, rtol=1e-12, atol=1e-300)
    assert labels == model.predict(columns).tolist()
    return labels


@parametrize_languages
@pytest.mark.parametrize(
    ("n_classes", "options"),
    [
        (2, {"offset": "shift", "threshold": 0.3}),
        (2, {"missing": "impute"}),
        (3, {"missing": "impute"}),
        (3, {}),
        (3, {"offset": "shift", "ordered": [f"{label}'\"\\" for label in ("early", "late", "never")]}),
    ],
)
def test_exported_code_matches_predict(tmp_path, run, n_classes, options):
    columns = make_table(n_classes)
    model = berkson.fit(columns, categorical="grade", alpha=0.1, **options)
    labels = assert_matches_predict(run, model, make_edge_case_rows(columns), tmp_path)
    assert set(labels) == {*model.classes, None}


@parametrize_languages
def test_numeric_levels_match_by_value(tmp_path, run):
    columns = {
        "band": ["10", "10-24", "2.5", "-3", "1,000"] * 40,
        "y": [int(label == "yes") for label in make_loans()["default"]],
    }
    model = berkson.fit(columns)
    rows = [
        {"band": band} for band in ("10", "10.0", "+10", "010", "10-24", "10-25", "2.50", "-3.0", "2.5.1", "x", "1,000")
    ]
    assert assert_matches_predict(run, model, rows, tmp_path).count(None) == 3


@pytest.mark.parametrize("language", ["sqlite", "python", "c"])
def test_exports_wide_numeric_model(tmp_path, language):
    random = np.random.default_rng(0)
    columns = {f"v{index}": random.normal(size=12).tolist() for index in range(1100)} | {"y": [0, 1] * 6}
    model = berkson.fit(columns, alpha=10)
    assert all(isinstance(feature, NumericFeature) for feature in model.encoder.features)
    assert_matches_predict(RUNNERS[language], model, convert_to_records(columns), tmp_path)


@pytest.mark.parametrize("language", ["python", "c"])
def test_exports_many_classes(tmp_path, language):
    columns = {"x": np.linspace(0, 1, 100).tolist(), "y": [f"class {index // 5}" for index in range(100)]}
    labels = assert_matches_predict(
        RUNNERS[language], berkson.fit(columns, alpha=1e-3), convert_to_records(columns), tmp_path
    )
    assert len(set(labels)) == 20


def test_sqlite_rejects_missing_column():
    with pytest.raises(sqlite3.OperationalError, match="no such column"):
        run_sql(sqlite3.connect, berkson.fit(make_loans()), [{"income": 1.0}])


class InteractionTerm(Term):
    """Defined only here, to check that a new kind of term needs no change to any consumer of the graph."""

    name = "interaction"

    def __init__(self, grade_count):
        self.region = CategoricalFeature("region", ["north", "south", "west coast"])
        self.grade = CategoricalFeature("grade", list(range(1, grade_count + 1)))
        self.width = 3 * grade_count - 1

    @property
    def inputs(self):
        return [NumericFeature("age"), NumericFeature("income"), self.grade, self.region]

    def get_column_names(self):
        return [f"column {index}" for index in range(1 + self.width)]

    def build_groups(self):
        age, income = NumericFeature("age"), NumericFeature("income")
        code = Operation("+", (Operation("*", (self.grade, 3)), self.region))
        return [ColumnGroup(Operation("*", (age, Operation("+", (income, -50.5))))), ColumnGroup(age, code, self.width)]

    def serialize_term(self):
        return {}


@parametrize_languages
@pytest.mark.parametrize("grade_count", [3, 20], ids=["dense", "sparse"])
def test_new_term_works_in_every_consumer(tmp_path, run, grade_count):
    columns, term = make_loans(40), InteractionTerm(grade_count)
    rows, X = convert_to_records(columns), np.zeros((40, 1 + term.width))
    for index, row in enumerate(rows):
        X[index, 3 * (row["grade"] - 1) + term.region.levels.index(row["region"])] = row["age"]
        X[index, 0] = row["age"] * (row["income"] - 50.5)
    encoder = Encoder(CategoricalFeature("default", ["no", "yes"]), [term])
    model = berkson.Model(encoder, np.random.default_rng(0).normal(0, 0.01, (1, X.shape[1])), np.array([0.2]), 0.5)
    expected = 1 / (1 + np.exp(-X @ model.coef[0] - 0.2))

    design = build_design(encoder, read_chunks(encoder, columns, ReadOptions(), labeled=True)).partition.X
    assert isinstance(design, np.ndarray) == (grade_count == 3)
    np.testing.assert_array_equal(design if grade_count == 3 else to_dense(design), X)
    np.testing.assert_allclose(model.predict_proba(columns)[:, 1], expected, rtol=1e-12)
    np.testing.assert_allclose(list(map(model.predict_one, rows)), expected, rtol=1e-12)
    assert_matches_predict(run, model, [*rows, rows[0] | {"region": "moon"}, rows[0] | {"age": None}], tmp_path)


@parametrize_languages
@pytest.mark.parametrize("missing", ["drop", "impute"])
@pytest.mark.parametrize("levels", [["AA", "Aa", "aa"], ["0731", "731", "3.10"], ["NA", "nan", "EU"]])
def test_exact_levels_and_missing_codes_match_predict(run, tmp_path, levels, missing):
    columns = make_loans()
    columns["region"] = [[*levels, "-"][row % 4] for row in range(200)]
    columns["income"][::9] = [-999.0] * 23
    model = berkson.fit(columns, categorical="region", na_values="-999,-", missing=missing)
    assert len(model.terms) == 5 + (missing == "impute")
    rows = convert_to_records(columns)[:20]
    rows += [rows[1] | {"region": value} for value in (None, "aA", " Aa ", "00731", "3.1", "eu", "null")]
    assert (None in assert_matches_predict(run, model, rows, tmp_path)[:20]) == (missing == "drop")


@parametrize_languages
@pytest.mark.parametrize(
    "terms",
    [
        "ns(age, 3) * region + bs(log(income), df=4) + poly(income, 2):C(grade) + offset(sqrt(age) / 10) - 1",
        "I(log(income) > 4):region + cut(age, [20, 40, 69], include_lowest=True) + I(grade / (income - 1))",
        "exp(income / 100) + I(income^(age / 50)) + I(abs(income - 50) * (region == 'south'))",
        "I(income^2) + age",
        "1",
    ],
)
def test_exported_formula_matches_predict_one(tmp_path, run, terms):
    pytest.importorskip("formulaic")
    model, rows = berkson.fit(make_loans(300), f"default ~ {terms}"), convert_to_records(make_loans(20, seed=1))
    changes = {
        "income": [0.0, 1.0, -1.0, 130.0, 1e6, 1e200, None],
        "age": [19, 20, 40, 69, 70, None],
        "region": ["moon"],
    }
    rows += [rows[0] | {name: value} for name, values in changes.items() for value in values]
    expected = np.full(len(rows), np.nan)
    for index, row in enumerate(rows):
        with contextlib.suppress(ValueError):  # a value is missing, unseen or outside a domain
            expected[index] = model.predict_one(row)
    assert np.isfinite(expected[:20]).all()
    np.testing.assert_allclose(run(model, rows, tmp_path)[0][:, -1], expected, rtol=0, atol=1e-12)
