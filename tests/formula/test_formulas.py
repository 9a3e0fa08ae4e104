import json
import pickle
import re

import numpy as np
import pytest
from loans import convert_to_records, format_csv, make_loans, write_file

import berkson
from berkson.cli import main
from berkson.encoding.design import build_design, evaluate_design, read_inputs
from berkson.io.options import ReadOptions
from berkson.model.scoring import read_chunks

pd = pytest.importorskip("pandas")
pytest.importorskip("formulaic")

LOANS = pd.DataFrame(make_loans(400))
RICH_FORMULA = (
    "default ~ ns(age, 3) * region + poly(income, 2) + bs(log(income), df=4):I(age > 40) + cut(age, 3):C(grade)"
    " + I(abs(income - 50)^1.5 / age) + exp(-age / 30) + offset(sqrt(income) / 10)"
)


def fit_terms(terms, table=LOANS, **options):
    return berkson.fit(table, f"default ~ {terms}", **options)


def compute_design(model, table):
    (chunk,) = read_chunks(model.encoder, table, ReadOptions())
    return evaluate_design(model.encoder, read_inputs(model.encoder, chunk), len(chunk))[0]


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ("age * C(grade)", ["age", "grade=2", "grade=3", "age:grade=2", "age:grade=3"]),
        ("age:C(grade)", ["age:grade=1", "age:grade=2", "age:grade=3"]),
        ("0 + C(grade, 2) + region", ["grade=2", "grade=1", "grade=3", "region=south", "region=west coast"]),
        ("log(income) + ns(age, 2)", ["log(income)", "ns(age, 2)[1]", "ns(age, 2)[2]"]),
        ("I(age**2) + I(age ^ 2) + I(age > 40)", ["I(age**2)", "I(age > 40)=True"]),
        (". - region + C(grade)", ["income", "age", "grade=2", "grade=3"]),
        ("(income + age + grade)^2 - age:grade", ["income", "age", "grade", "income:age", "income:grade"]),
        ("C(grade) + grade:age", ["C(grade)=2", "C(grade)=3", "grade:age"]),
        ("cut(age, [0, 30, Inf], labels=['young', 'old'])", ["cut(age, [0, 30, Inf], labels=['young', 'old'])=old"]),
        ("1", []),
        ("(. - region - grade) * age", ["income", "age", "income:age"]),
    ],
)
def test_term_names(terms, expected):
    assert fit_terms(terms).terms == expected


@pytest.mark.parametrize(
    ("factor", "compute_expected"),
    [
        ("I(-age^2 / 2 ** 3 + 1e-1)", lambda t: -(t.age**2) / 8 + 0.1),
        ("I((45.5 - age)**-3)", lambda t: (45.5 - t.age) ** -3.0),
        ("I(1.01^age)", lambda t: 1.01**t.age),
        (
            "I(log2(age) + np.log10(age) + log1p(age) + log(age, 3))",
            lambda t: np.log(t.age) * (1 / np.log([2, 10, 3])).sum() + np.log1p(t.age),
        ),
        ("I(pmin(age, income) - 2 * pmax(age, 40))", lambda t: np.minimum(t.age, t.income) - 2 * np.maximum(t.age, 40)),
        ("I(30 <= age < 50)", lambda t: (t.age >= 30) & (t.age < 50)),
        ("I(age <= 30 | !(income > age))", lambda t: (t.age <= 30) | (t.income <= t.age)),
        ("I(region %in% c('south', 'west coast') and grade != 2)", lambda t: (t.region != "north") & (t.grade != 2)),
        ("I(age * (grade not in [1, 3]))", lambda t: t.age * (t.grade == 2)),
        ("cut(age, [20, 30, 69], right=False, include_lowest=True)", lambda t: t.age >= 30),
    ],
)
def test_factor_values(factor, compute_expected):
    np.testing.assert_allclose(compute_design(fit_terms(factor), LOANS)[:, 0], compute_expected(LOANS), rtol=1e-13)


def test_column_names_need_not_be_identifiers():
    names = {"income": "in ~ (come)", "age": "Sepal.Length", "grade": "class", "region": "région", "default": "1 or 0"}
    model = berkson.fit(
        LOANS.rename(columns=names), "`1 or 0` ~ log(`in ~ (come)`) + sqrt(Sepal.Length) + C(class) + région"
    )
    np.testing.assert_array_equal(model.coef, fit_terms("log(income) + sqrt(age) + C(grade) + region").coef)


def test_target_that_names_a_column_is_not_a_formula():
    assert berkson.fit(LOANS.rename(columns={"default": "a ~ b"}), "a ~ b").target == "a ~ b"


def test_dot_selects_the_same_columns_as_no_formula():
    table = LOANS.assign(id=range(400), note=[f"note {row}" for row in range(400)], w=2.0)
    plain, dotted = berkson.fit(table, "default", counts="w"), fit_terms(".", table, counts="w")
    assert (dotted.terms, dotted.notes) == (plain.terms, plain.notes)
    assert fit_terms("age + id", table).terms == ["age", "id"]


def test_only_the_formulas_columns_drop_rows():
    table = LOANS.assign(income=LOANS.income.mask(LOANS.index < 7))
    assert fit_terms(". - income", table).record()["rows_used"] == 400
    assert (
        fit_terms("ns(age, 3) + log(income)", table).encoder == fit_terms("ns(age, 3) + log(income)", table[7:]).encoder
    )


def test_imputation_precedes_transforms_and_skips_offsets():
    table = LOANS.assign(income=LOANS.income.mask(LOANS.index < 7), age=LOANS.age.mask(LOANS.index > 396))
    formula = "ns(income, 3) + offset(log(age))"
    model, filled = fit_terms(formula, table, missing="impute"), table[:397].fillna(table.income[:397].median())
    np.testing.assert_allclose(model.coef, fit_terms(formula, filled).coef, rtol=1e-10)
    assert np.isnan(model.predict_proba(table)[:, 1]).tolist() == [False] * 397 + [True] * 3


def test_counts_equal_repeated_rows():
    table = LOANS.assign(n=np.arange(400) % 4)
    expected = fit_terms("ns(income, 4) + poly(age, 3)", table.loc[table.index.repeat(table.n)])
    np.testing.assert_allclose(
        fit_terms("ns(income, 4) + poly(age, 3)", table, counts="n").coef, expected.coef, rtol=1e-8
    )


def test_knots_come_from_the_training_side_of_a_holdout():
    def fit_knots(table):
        return fit_terms("ns(income, 3)", table, holdout=0.5).encoder.groups[0].factor.breaks

    # An extreme value changes the boundary knot only if its row is a training row: about half of them.
    maxima = [fit_knots(LOANS.assign(income=LOANS.income.mask(LOANS.index == row, 200)))[-1] for row in range(20)]
    assert 3 < maxima.count(200) < 17


@pytest.mark.parametrize("store", ["stream", "dask"])
@pytest.mark.parametrize("options", [{}, {"counts": "n"}])
def test_out_of_core_fit_matches_in_memory_fit(store, options):
    table = LOANS.assign(n=np.arange(400) % 4).sort_values("age")
    expected = berkson.fit(table, RICH_FORMULA, **options)
    if store == "dask":
        frame = pytest.importorskip("dask.dataframe").from_pandas(table, npartitions=5, sort=False)
        actual = berkson.fit(frame, RICH_FORMULA, **options)
        np.testing.assert_array_equal(actual.predict_proba(frame).compute(), actual.predict_proba(table))
    else:
        actual = berkson.fit(table, RICH_FORMULA, stream=True, **options)
    assert any("in chunks" in note for note in actual.notes)
    assert actual.encoder.features[0] == expected.encoder.features[0]  # the same knots
    np.testing.assert_allclose(actual.predict_proba(table), expected.predict_proba(table), atol=1e-8)


@pytest.mark.parametrize(
    "options",
    [{}, {"firth": True}, {"alpha": 1.0, "l1_ratio": 0.5}, {"alpha": "cv"}, {"method": "batch"}, {"method": "sgd"}],
)
def test_every_method_omits_the_intercept(options, tmp_path):
    fit_terms("region - 1", **options).save(tmp_path / "model.json")
    model = berkson.load(tmp_path / "model.json")
    assert model.intercept.tolist() == [0]
    assert model.summary().terms == ["region=north", "region=south", "region=west coast"]


def test_sparse_design_equals_dense_design():
    table = LOANS.assign(branch=[f"branch {row % 40}" for row in range(400)])
    model = fit_terms("branch * ns(age, 2) + branch:region", table, alpha=1.0)
    X = build_design(model.encoder, read_chunks(model.encoder, table, ReadOptions(), labeled=True)).partition.X
    dense = pytest.importorskip("scipy.sparse").csr_array((X.data, X.indices, X.indptr), X.shape).toarray()
    np.testing.assert_array_equal(dense, compute_design(model, table))


def test_derivatives_match_finite_differences():
    encoder = berkson.fit(LOANS, RICH_FORMULA + " + I(income^(age / 50))", alpha=1.0).encoder
    (chunk,) = read_chunks(encoder, LOANS, ReadOptions())
    values = read_inputs(encoder, chunk)
    for node in (node for node in encoder.inputs if node.name in ("age", "income")):
        x = values[node] + 0.0031  # away from the breaks
        lower, upper = (evaluate_design(encoder, values | {node: x + step}, 400) for step in (-1e-5, 1e-5))
        for actual, low, high in zip(
            evaluate_design(encoder, values | {node: x}, 400, node), lower, upper, strict=True
        ):
            np.testing.assert_allclose(actual, (high - low) / 2e-5, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_saved_pickled_and_single_row_predictions_match(tmp_path, n_classes):
    columns = make_loans(400, n_classes=n_classes)
    model = berkson.fit(columns, RICH_FORMULA if n_classes == 2 else RICH_FORMULA.partition(" + offset")[0])
    model.save(tmp_path / "model.json")
    loaded, expected = berkson.load(tmp_path / "model.json"), model.predict_proba(columns)
    assert loaded.encoder == model.encoder
    np.testing.assert_array_equal(loaded.predict_proba(columns), expected)
    records = convert_to_records(columns)
    loaded.predict_one(records[0])
    results = list(map(pickle.loads(pickle.dumps(loaded)).predict_one, records))
    actual = results if n_classes == 2 else [list(result.values()) for result in results]
    np.testing.assert_allclose(actual, expected[:, 1] if n_classes == 2 else expected, rtol=1e-11)


@pytest.mark.parametrize(
    ("term", "value"),
    [
        ("log(income)", 0),
        ("sqrt(income)", -1),
        ("I(1 / income)", 0),
        ("I(log(income) > 4)", -1),
        ("exp(income / 50)", 1e6),
        ("I(income^2)", 1e200),
        ("ns(log(income), 2)", -1),
        ("cut(income, [0, 50, 200])", 0),
        ("region:log(income)", -1),
    ],
)
def test_domain_error_names_the_term_and_the_row(term, value):
    table, message = LOANS.assign(income=LOANS.income.mask(LOANS.index == 17, value)), re.escape(f"term {term!r}")
    with pytest.raises(ValueError, match=f"row 17, {message}.*income = "):
        fit_terms(term, table)
    model = fit_terms(term)
    with pytest.raises(ValueError, match=f"row 17, {message}"):
        model.predict_proba(table)
    with pytest.raises(ValueError, match=message):
        model.predict_one(table.iloc[17].to_dict())


def test_missing_value_is_not_a_domain_error():
    model = fit_terms("I(income > 50):region + cut(age, [0, 40, 90])")
    rows = {"income": [None, 40, 40, 40], "age": [30, None, 30, 30], "region": ["north", "north", "moon", "north"]}
    assert np.isnan(model.predict_proba(rows)[:, 1]).tolist() == [True, True, True, False]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("default ~ sin(age)", r"term 'sin\(age\)': there is no function 'sin'"),
        ("cbind(grade, age) ~ income", "plus non-events with trials='COLUMN'"),
        ("default ~ age + strata(region)", "specify strata='COLUMN'"),
        ("default ~ relevel(region, 'south')", r"reference level with C\(x"),
        ("default ~ rcs(age, 4)", r"ns\(x, df\) is"),
        ("default ~ scale(age)", "write the arithmetic"),
        ("default ~ is.na(income)", "add the indicator"),
        ("default ~ I(age.__class__)", "no column 'age.__class__'"),
        ("default ~ I([age for age in age])", "term"),
        ("default ~ agee", "did you mean 'age'"),
        ("default ~ age +", "not valid"),
        ("~ age", "has the form"),
        ("default + age ~ income", "left side"),
        ("default ~ default", "is the target"),
        ("default ~ age^2", r"write I\(x\*\*2\)"),
        ("default ~ log(region)", "'region' is categorical"),
        ("default ~ I(region == 'moon')", "not a level"),
        ("default ~ I(2 * ns(age, 2))", "cannot be inside"),
        ("default ~ ns(age, 1000)", "from 1 to 100"),
        ("default ~ ns(age, knots=[5])", "between the boundary knots"),
        ("default ~ ns(age, degree=2)", "must match ns"),
        ("default ~ poly(grade, 3)", "distinct values"),
        ("default ~ age:offset(income)", "interaction"),
        ("default ~ I(3)", "constant"),
        ("default ~ 0", "no terms"),
        ("default ~ " + "*".join(f"I(age + {number})" for number in range(30)), "the limit"),
        ("default ~ I(((age^32)^32)^32)", "the limit"),
        ("default ~ " + "abs(" * 100 + "age" + ")" * 100, "the limit"),
        ("default ~ ns(age, 40):ns(income, 40):ns(log(income), 40)", "nodes, the limit"),
        ("default ~ cut(age, 100):cut(income, 100):cut(grade, 100)", "the limit"),
        ("default ~ " + "age + " * 20_000 + "age", "the limit"),
    ],
    ids=lambda text: text[:40],
)
def test_rejects_invalid_formula(formula, message):
    with pytest.raises(ValueError, match=message):
        berkson.fit(LOANS, formula)


@pytest.mark.parametrize("options", [{"target": "default"}, {"features": "age"}, {"ignore": "age"}])
def test_rejects_conflicting_option(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        berkson.fit(LOANS, formula="default ~ age", **options)


def test_rejects_repeated_expansion_of_a_wide_table():
    columns = {f"v{index}": [1, 2] for index in range(1000)} | {"y": [0, 1]}
    with pytest.raises(ValueError, match="adds or removes"):
        berkson.fit(columns, "y ~ " + " + ".join("." * 2000))


def test_formula_runs_no_code(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for call in ("I(open('marker', 'w').write('x') + age)", "{open('marker', 'w')}", "ns(age, open('marker', 'w'))"):
        with pytest.raises(ValueError, match="no function 'open'"):
            fit_terms(call)
    assert not list(tmp_path.iterdir())


def test_trace_without_an_intercept_ends_at_the_coefficients(tmp_path, capsys):
    options = ["--formula", "default ~ age + income - 1", "--method", "batch", "--iterations", "3", "--no-scale"]
    assert main(["fit", str(write_file(tmp_path, format_csv(make_loans()))), *options, "--trace", "--json"]) == 0
    output, trace = capsys.readouterr()
    last_step = [float(line.split()[-1]) for line in trace.strip().splitlines()[-3:]]
    assert last_step == pytest.approx([0, *json.loads(output)["coef"][0]], abs=1e-9)


def test_command_line_fits_a_formula(tmp_path, capsys):
    path = write_file(tmp_path, format_csv(make_loans(400)))
    assert main(["fit", str(path), "--formula", RICH_FORMULA, "--json"]) == 0
    record = json.loads(capsys.readouterr().out)
    assert record["log_likelihood"] == pytest.approx(berkson.fit(LOANS, RICH_FORMULA).record()["log_likelihood"])
