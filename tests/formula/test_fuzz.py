"""Random formulas and damaged model files give a result or a ValueError, and nothing else."""

import json
import random
import sqlite3
import tracemalloc

import numpy as np
import pytest
from loans import convert_to_records, make_loans

import berkson

pytest.importorskip("formulaic")

COLUMNS = make_loans(120)
RECORD = convert_to_records(COLUMNS)[0]
MAX_BYTES = 200 << 20
ATOMS = [*["age", "income"] * 6, "grade", "region", "0", "1", "2", "-3", "0.5", "1e308", "1e-320", "Inf", "'south'"]
OPERATORS = ["+", "-", "*", "/", "**", "^", "<", ">=", "==", "!=", "&", "|"]
FUNCTIONS = ["I", "log", "sqrt", "exp", "abs", "log1p", "C", "offset", "poly", "ns", "bs", "cut", "pmax", "eval"]
ARGUMENTS = ["2", "3", "100", "-1", "df=4", "degree=10", "knots=[40, 40]", "[0, 45, Inf]", "[]", "right=False", "None"]
FRAGMENTS = [*"()[]{}`'\"~.,:;*^+-/|%#\\=!_ \n\0é", "**", "%in%", " in ", "lambda", "_0_", "f0", "9" * 5000, "0", "1"]
REPLACEMENTS = [None, True, 0, -1, 2, 0.5, 1e308, 10**400, "", "age", "region", "log", [], [[]], {}, ["exp", "age"]]


def make_expression(generator, depth):
    kind = generator.random() if depth else 0
    if kind < 0.35:
        return generator.choice(ATOMS)
    left, right = make_expression(generator, depth - 1), make_expression(generator, depth - 1)
    if kind < 0.75:
        return f"({left} {generator.choice(OPERATORS)} {right})"
    return f"{generator.choice(FUNCTIONS[:6])}({left})"


def make_formula(generator):
    def make_factor():
        function = generator.choice(FUNCTIONS)
        count = generator.choice([1, 1, 2]) if function in FUNCTIONS[8:] else 0
        return f"{function}({', '.join([make_expression(generator, 2), *generator.sample(ARGUMENTS, count)])})"

    text = "default ~ " + generator.choice(["{}", "{} + {}", "region * {}", "{}:{} - 1", "(. + {})^2"])
    text = text.format(make_factor(), make_factor())
    for _ in range(generator.choice([0, 0, 1, 2])):
        index = generator.randrange(len(text))
        text = text[:index] + generator.choice(FRAGMENTS) + text[index + generator.randrange(3) :]
    return text


def check_predictors_agree(model):
    expected = model.predict_proba({name: [value] for name, value in RECORD.items()})[0, 1]
    namespace, database = {}, sqlite3.connect(":memory:")
    exec(model.export("python"), namespace)
    database.execute(
        f"CREATE TABLE data AS SELECT {', '.join(f'? AS [{name}]' for name in RECORD)}", [*RECORD.values()]
    )
    (row,) = database.execute(model.export("sql"))
    database.close()
    actual = [row[0], (namespace["probabilities"](RECORD) or [None, None])[1]]
    np.testing.assert_allclose(np.array(actual, float), expected, atol=1e-6)
    assert model.predict_one(RECORD) == pytest.approx(expected, abs=1e-6)


@pytest.fixture
def limit_memory():
    tracemalloc.start()
    yield
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < MAX_BYTES


@pytest.mark.parametrize("seed", range(3))
def test_random_formula_gives_a_model_or_value_error(seed, tmp_path, limit_memory):
    generator, model_count = random.Random(seed), 0
    for _ in range(150):
        formula = make_formula(generator)
        print(repr(formula[:300]))
        try:
            model = berkson.fit(COLUMNS, formula=formula, alpha=1.0)
        except ValueError:
            continue
        model.save(tmp_path / "model.json")
        check_predictors_agree(berkson.load(tmp_path / "model.json"))
        model_count += 1
    assert model_count > 5


def list_slots(value):
    """Yield each container, with each of its keys or indices."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from list_slots(value[key])


@pytest.fixture(scope="module")
def model_text(tmp_path_factory):
    path = tmp_path_factory.mktemp("fuzz") / "model.json"
    berkson.fit(COLUMNS, "default ~ region * log(age) + ns(income, 1) + cut(age, 2) + offset(1 / age)").save(path)
    return path.read_text()


@pytest.mark.parametrize("seed", range(3))
def test_damaged_file_gives_a_model_or_value_error(seed, model_text, tmp_path, limit_memory):
    generator, path, model_count = random.Random(seed), tmp_path / "model.json", 0
    for _ in range(200):
        document = json.loads(model_text)
        section = generator.choice([document, document["features"], document["features"]])
        container, key = generator.choice(list(list_slots(section)))
        print(key, repr(container)[:200])
        if generator.random() < 0.2:
            del container[key]
        else:
            container[key] = generator.choice(REPLACEMENTS)
        path.write_text(json.dumps(document))
        try:
            model = berkson.load(path)
            assert str(model.summary())
            model.save(path)
            model.export("c")
            check_predictors_agree(model)
        except ValueError:
            continue
        model_count += 1
    assert model_count > 5


def nest_expression(depth):
    return "age" if depth == 0 else ["exp", nest_expression(depth - 1)]


def branch_expression(depth):
    return "age" if depth == 0 else ["+", branch_expression(depth - 1), branch_expression(depth - 1)]


@pytest.mark.parametrize(
    "factors",
    [
        [{"name": "deep", "columns": [nest_expression(60)]}],
        [{"name": "large", "columns": [branch_expression(11)]}],
        [{"name": "code", "columns": [["__import__", "age", "age"]]}],
        [{"name": "wide", "columns": ["age"] * 1000}] * 10,
        [{"name": "index", "code": ["piecewise", "age", [40], [[0], [7]]], "levels": ["a", "b"], "reference": True}],
        [{"name": "index", "code": "age", "levels": ["a", "b"], "reference": True}],
    ],
    ids=lambda factors: factors[0]["name"],
)
def test_load_rejects_invalid_term(model_text, tmp_path, factors):
    document = json.loads(model_text)
    document["features"][1]["factors"] = factors
    (tmp_path / "model.json").write_text(json.dumps(document))
    with pytest.raises(ValueError, match="damaged"):
        berkson.load(tmp_path / "model.json")
