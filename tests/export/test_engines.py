"""Runs each SQL dialect that has a free engine, and the ONNX graph, and compares them with `predict`."""

import sqlite3
from contextlib import closing
from functools import partial

import numpy as np
import pytest
from loans import convert_to_records, make_loans
from numpy.testing import assert_allclose

import berkson
from berkson.cli import main

duckdb = pytest.importorskip("duckdb")
onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
sqlglot = pytest.importorskip("sqlglot")

LEVELS = ["it's", "ends in \\", "'); DROP TABLE data; --", "two\nlines", "é", "e", "AA", "Aa", "aa", "%s 😀"]
NAME = "a \"b\" 'c' -- ]"
FORMULA = (
    "default ~ ns(age, 3) + log(abs(income) + 1) * region + C(grade):I(age > 40) + sqrt(abs(income)) + offset(shift)"
)
CASES = {
    "binary": (2, "default", {"categorical": "grade", "offset": "shift", "threshold": 0.4}),
    "imputed multinomial": (3, "default", {"categorical": "grade", "missing": "impute", "alpha": 1}),
    "ordinal": (
        3,
        "default",
        {"categorical": "grade", "offset": "shift", "ordered": ["late'\\", "early'\\", "never'\\"]},
    ),
    "formula": (2, FORMULA, {"alpha": 1}),
}


@pytest.fixture(params=CASES.values(), ids=CASES, scope="module")
def case(request):
    """A model, and columns to score that end with extreme, missing and unseen values."""
    n_classes, target, options = request.param
    columns = make_loans(300, n_classes=n_classes)
    columns = {name: columns[name] for name in ("income", "age", "region", "grade", "default")}
    columns |= {NAME: LEVELS * 30, "shift": np.linspace(-1, 1, 300).tolist()}
    columns["region"][:20] = columns["grade"][10:30] = [None] * 20
    columns["default"] = [f"{label}'\\" for label in columns["default"]]
    rows = [row for row in convert_to_records(columns) if None not in row.values()][:50]
    changes = {"income": [1e5, -1e5, -100.0, None], "region": ["SOUTH", "moon", None], "grade": [7, None], NAME: ["è"]}
    rows += [rows[0] | {name: value} for name, values in changes.items() for value in values]
    return berkson.fit(columns, target, **options), {name: [row[name] for row in rows] for name in rows[0]}


@pytest.fixture(params=["sqlite", "duckdb", "postgresql", "mysql"])
def run_sql(request):
    dialect = request.param
    if dialect in ("sqlite", "duckdb"):
        connect = partial((sqlite3 if dialect == "sqlite" else duckdb).connect, ":memory:")
    else:
        connect = request.getfixturevalue("connect_mariadb" if dialect == "mysql" else "connect_postgresql")
    quote, placeholder = "`" if dialect == "mysql" else '"', "?" if dialect in ("sqlite", "duckdb") else "%s"
    text_type = "TEXT CHARACTER SET utf8mb4" if dialect == "mysql" else "TEXT"

    def run_sql(model, columns, as_text=False):
        columns = {"n": list(range(len(next(iter(columns.values())))))} | columns
        types = {int: "INTEGER", float: "DOUBLE PRECISION", str: text_type}
        if as_text:
            columns |= {
                name: [value if value is None else str(value) for value in columns[name]] for name in [*columns][1:]
            }
        fields = [f"{quote}{name.replace(quote, 2 * quote)}{quote} {types[type(columns[name][0])]}" for name in columns]
        with closing(connect()) as connection:
            cursor = connection.cursor()
            cursor.execute(f"CREATE TEMPORARY TABLE data ({', '.join(fields)})")
            rows = list(zip(*columns.values(), strict=True))
            cursor.executemany(f"INSERT INTO data VALUES ({', '.join([placeholder] * len(columns))})", rows)
            cursor.execute(model.export("sql", keep="n", dialect=dialect))
            result = sorted(cursor.fetchall())
        return np.array([row[3:] or row[1:2] for row in result], float), [row[2] for row in result]

    return run_sql


@pytest.mark.parametrize("as_text", [False, True])
def test_sql_matches_predict(run_sql, case, as_text):
    model, columns = case
    probabilities, labels = run_sql(model, columns, as_text)
    assert_allclose(probabilities, model.predict_proba(columns)[:, -probabilities.shape[1] :], atol=1e-12, rtol=0)
    assert labels == model.predict(columns).tolist()


@pytest.mark.parametrize("ordered", [False, True])
def test_sql_finds_the_most_probable_of_many_classes(run_sql, ordered):
    y = np.arange(650) % 65
    x = y + np.random.default_rng(0).normal(0, 0.5, len(y))
    model, columns = berkson.fit({"x": x, "y": y}, categorical="y", alpha=1e-3, ordered=ordered), {"x": x[:65].tolist()}
    probabilities, labels = run_sql(model, columns)
    assert_allclose(probabilities, model.predict_proba(columns), atol=1e-12, rtol=0)
    assert labels == model.predict(columns).tolist()
    assert len(set(labels)) > 30
    assert model.export("sql").count(" >= p" if ordered else " >= s") < 5 * 65  # not every pair


def test_sql_gives_null_for_malformed_numbers(run_sql):
    valid = ["0.5", "-.5", "+5.", " 7 ", "1e2", "1.5E-02", "0012", "1e-200"]
    malformed = [
        "2024-01-05",
        "10-20",
        "1.2.3",
        "e5",
        "1e",
        "1e+",
        "--1",
        "1 2",
        "1..2",
        "1e2.5",
        ".",
        "-",
        "1e999",
        "1-",
    ]
    model = berkson.fit({"x": [1, 2, 3, 4, 5, 6], "y": [0, 1, 0, 0, 1, 1]})
    expected = [model.predict_one({"x": float(text)}) for text in valid] + [np.nan] * len(malformed)
    assert_allclose(run_sql(model, {"x": valid + malformed})[0][:, 0], expected, atol=1e-12)


@pytest.mark.parametrize(
    ("dialect", "parser"), [("bigquery",) * 2, ("snowflake",) * 2, ("spark",) * 2, ("sqlserver", "tsql")]
)
def test_dialects_without_a_local_engine_keep_text_as_text(case, dialect, parser):
    model, _ = case
    if dialect == "bigquery" and len(model.classes) > 2:  # a class names an output column
        with pytest.raises(ValueError, match="BigQuery does not allow"):
            model.export("sql", dialect=dialect)
        return
    (tree,) = sqlglot.parse(model.export("sql", dialect=dialect), parser)
    literals = {node.name for node in tree.find_all(sqlglot.exp.Literal, sqlglot.exp.National)}
    assert literals >= {*model.classes}
    if model.encoder.formula is None:
        assert literals >= {"ends in \\", "it's", "two\nlines", "Aa"}
        assert NAME in {node.name for node in tree.find_all(sqlglot.exp.Identifier)}


def test_rejects_an_unknown_dialect(case):
    with pytest.raises(ValueError, match="dialect must be one of sqlite, duckdb, postgresql"):
        case[0].export("sql", dialect="oracle")
    with pytest.raises(ValueError, match="need to='sql'"):
        case[0].export("c", dialect="mysql")


def test_onnx_matches_predict(case):
    model, columns = case
    content = model.export("onnx")
    onnx.checker.check_model(content, full_check=True)
    session = onnxruntime.InferenceSession(content)
    inputs = {
        node.name: np.array(columns[node.name], float)
        if node.type == "tensor(double)"
        else np.array([value or "" for value in columns[node.name]], object)
        for node in session.get_inputs()
    }
    assert (inputs["grade"].dtype, inputs["region"].dtype) == (float, object)
    probabilities, labels = session.run(["probabilities", "prediction"], inputs)
    assert_allclose(probabilities, model.predict_proba(columns), atol=1e-12, rtol=0)
    assert [label or None for label in labels] == model.predict(columns).tolist()


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("formula", ["default ~ income + age", "default ~ I(1 / income) + I(age > 40)"])
def test_onnx_does_not_score_infinite_inputs(formula, n_classes):
    model = berkson.fit(make_loans(300, n_classes=n_classes), formula)
    model.coef[:, 0] = 0
    session = onnxruntime.InferenceSession(model.export("onnx"))
    inputs = {"income": np.array([np.inf, -np.inf, 40, 40]), "age": np.array([30, 30, np.inf, 30])}
    probabilities, labels = session.run(None, inputs)
    assert np.isnan(probabilities[:3]).all() and np.isfinite(probabilities[3]).all()
    assert [bool(label) for label in labels] == [False, False, False, True]


def test_onnx_scores_no_rows(case):
    session = onnxruntime.InferenceSession(case[0].export("onnx"))
    inputs = {node.name: np.empty(0, float if "double" in node.type else object) for node in session.get_inputs()}
    assert [output.shape for output in session.run(None, inputs)] == [(0, len(case[0].classes)), (0,)]


def test_the_command_line_writes_onnx_bytes(case, tmp_path, capsysbinary):
    case[0].save(tmp_path / "model.json")
    assert main(["export", str(tmp_path / "model.json"), "--to", "onnx"]) == 0
    assert capsysbinary.readouterr().out == case[0].export("onnx")
