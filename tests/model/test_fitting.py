"""`fit` and its options, against statsmodels and scikit-learn."""

import inspect
import re
from dataclasses import fields
from typing import get_args

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from loans import make_loans
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

import berkson
from berkson.cli import main
from berkson.cli.arguments import format_flag
from berkson.errors import SeparationError
from berkson.io.options import ReadOptions
from berkson.model.options import FitOptions, ReadKeywords
from berkson.model.training import train_model

FRAME = pd.DataFrame(make_loans(300))
X = pd.get_dummies(FRAME.drop(columns="default"), prefix_sep="=", drop_first=True).astype(float)
Y = (FRAME["default"] == "yes").astype(int)
COUNTS = np.random.default_rng(1).integers(1, 5, 300)


def get_parameters(model):
    return [model.intercept[0], *(model.coef[0, model.terms.index(term)] for term in X)]


@pytest.mark.parametrize(
    ("options", "baseline_options"),
    [
        ({"ignore": "extra"}, {}),
        ({"counts": "extra"}, {"freq_weights": COUNTS}),
        ({"weights": "extra"}, {"var_weights": COUNTS / COUNTS.mean()}),
        ({"offset": "extra"}, {"offset": COUNTS}),
    ],
)
def test_matches_statsmodels(options, baseline_options):
    frame = FRAME.assign(extra=COUNTS)
    model = berkson.fit(frame, **options)
    baseline = sm.GLM(Y, sm.add_constant(X), sm.families.Binomial(), **baseline_options).fit(tol=1e-12)
    assert get_parameters(model) == pytest.approx(baseline.params.tolist(), rel=1e-7)
    assert model.details["log_likelihood"] == pytest.approx(baseline.llf)
    assert model.predict_proba(frame)[:, 1] == pytest.approx(baseline.fittedvalues.to_numpy())
    assert model.evaluate(frame)["log_loss"] == pytest.approx(model.details["final_cost"])


def test_counts_are_repeats_even_for_the_median():
    frame = FRAME.assign(income=FRAME["income"].mask(FRAME.index % 7 == 0))
    counted = berkson.fit(frame.assign(n=COUNTS), counts="n", missing="impute", alpha=2)
    repeated = berkson.fit(frame.loc[frame.index.repeat(COUNTS)], missing="impute", alpha=2)
    assert counted.encoder.features == repeated.encoder.features
    assert counted.coef == pytest.approx(repeated.coef, rel=1e-6)


@pytest.mark.parametrize(("scale", "l1_ratio"), [(True, 0), (False, 0), (True, 0.7)])
def test_penalties_match_scikit_learn(scale, l1_ratio):
    Z = StandardScaler(with_std=scale).fit_transform(X)
    baseline = LogisticRegression(solver="saga", l1_ratio=l1_ratio, tol=1e-10, max_iter=10**4)
    baseline.set_params(**{"alpha": 8} if "alpha" in baseline.get_params() else {"C": 1 / 8})
    model = berkson.fit(FRAME, alpha=8, l1_ratio=l1_ratio, scale=scale)
    assert model.predict_proba(FRAME) == pytest.approx(baseline.fit(Z, Y).predict_proba(Z), abs=1e-5)
    assert model.details["standardize"] is scale


def test_cross_validation_reports_the_penalty_that_it_used():
    model = berkson.fit(FRAME, alpha="cv")
    assert model.coef == pytest.approx(berkson.fit(FRAME, alpha=model.details["alpha"]).coef, rel=1e-4)


def test_nothing_is_learned_from_held_out_rows():
    frame = FRAME.assign(income=np.arange(300.0) ** 2, age=FRAME["age"].mask(FRAME.index % 9 == 0))
    options = FitOptions(holdout=0.25, missing="impute", alpha=1)
    training = train_model(frame, options)
    is_held_out = ~frame["income"].isin(training.partition.X[:, 0])
    assert is_held_out.sum() == 75
    assert abs(Y[is_held_out].mean() - Y.mean()) < 1 / 75
    assert training.model.details["holdout"]["log_loss"] == training.model.evaluate(frame[is_held_out])["log_loss"]

    frame.loc[is_held_out, "age"] = 1000
    frame.loc[frame.index[is_held_out][:5], "region"] = "moon"
    changed = train_model(frame, options).model
    assert np.array_equal(changed.coef, berkson.fit(frame[~is_held_out], missing="impute", alpha=1).coef)
    assert changed.details["holdout"]["rows"] == 70
    assert "5 rows could not be scored" in changed.notes[-1]


def test_collinear_columns_are_marked_and_not_warned_about():
    model = berkson.fit(FRAME.assign(months=12 * FRAME["age"]), "default")
    assert model.details["aliased"] == ["months"]
    assert any("age, months" in note for note in model.notes)
    assert model.predict_proba(FRAME.assign(months=0)) == pytest.approx(berkson.fit(FRAME).predict_proba(FRAME))


def test_separation_is_reported_by_column_name():
    columns = make_loans(n_classes=3)
    columns["region"] = [
        "moon" if row < 30 and label == "late" else "earth" for row, label in enumerate(columns["default"])
    ]
    model = berkson.fit(columns)
    assert model.details["alpha"] == 1
    assert "separated by region=moon" in model.notes[0]
    with pytest.raises(SeparationError, match="separated by region=moon"):
        berkson.fit(columns, alpha=0)


@pytest.mark.parametrize("alpha", [None, 5])
def test_gradient_descent_notes_a_gap_to_the_optimum(alpha):
    def get_notes(**options):
        return " ".join(berkson.fit(FRAME, alpha=alpha, **options).notes)

    assert "Stopped short of the optimum after 10 steps" in get_notes(method="batch", learning_rate=0.01, iterations=10)
    assert "Stopped short of the optimum after 1 epoch:" in get_notes(method="sgd", iterations=1)
    assert not re.search("short of the optimum|no optimum", get_notes(method="batch"))


def test_gradient_descent_notes_separation():
    model = berkson.fit({"x": [1, 2, 3, 4], "y": [0, 0, 1, 1]}, method="batch", iterations=50)
    assert "There is no optimum: the classes are separated by x" in model.notes[-1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": -1}, "^alpha must be"),
        ({"alpha": float("nan")}, "^alpha must be"),
        ({"alpha": "best"}, "^alpha must be"),
        ({"l1_ratio": 1}, "needs a penalty"),
        ({"threshold": 2}, "^threshold must be"),
        ({"holdout": 1}, "^holdout must be"),
        ({"holdout": 1e-6}, "held-out set empty"),
        ({"missing": "skip"}, "drop, impute, error"),
        ({"iterations": 5}, "need method='batch' or method='sgd'"),
        ({"method": "batch", "loss": "brier"}, "needs method='sgd'"),
        ({"method": "batch", "learning_rate": 500, "iterations": 20}, "learning rate, 500, is too large"),
        ({"weights": "age", "counts": "age"}, "not both"),
        ({"target": "region", "offset": "age"}, "^offset needs two classes"),
        ({"featurs": "age"}, "did you mean 'features'"),
    ],
)
def test_rejects_invalid_options(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        berkson.fit(FRAME, **options)


def test_the_signature_and_the_docstring_of_fit_match_the_options():
    parameters = inspect.signature(berkson.fit).parameters
    defaults = {name: parameter.default for name, parameter in parameters.items()}
    del defaults["source"], defaults["unknown"]
    assert defaults == {field.name: field.default for field in fields(FitOptions)} | {"report": None}
    assert re.findall(r"^(\w+) : ", inspect.getdoc(berkson.fit), re.MULTILINE) == ["source", *defaults]
    assert ReadKeywords.__optional_keys__ == {field.name for field in fields(ReadOptions)}


def test_the_command_line_has_a_flag_for_each_option(capsys):
    with pytest.raises(SystemExit):
        main(["fit", "--help"])
    usage = capsys.readouterr().out.split("\n\n")[0]
    options = [field for field in fields(FitOptions) if field.name not in ("n_threads", "progress")]
    expected = {format_flag(field.name, False if field.default is True else ...) for field in options}
    expected |= {"--no-header", "--no-stream", "--json", "--save", "--report", "--trace"}
    assert set(re.findall(r"--[\w-]+", usage)) == expected
    choices = {
        field.name: get_args(field.type) for field in options if field.name in ("missing", "interval", "method", "loss")
    }
    assert {name: tuple(text.split(",")) for name, text in re.findall(r"--(\w+) \{(.*?)\}", usage)} == choices


def test_arguments_for_another_api_get_a_hint():
    data = make_loans()
    with pytest.raises(TypeError, match="for separate X and y"):
        berkson.fit(data, data["default"])
    with pytest.raises(TypeError, match="the model's save method"):
        berkson.fit(data, save="model.json")
    with pytest.raises(TypeError, match="cross_check needs one of berkson's estimators, not Model"):
        berkson.cross_check(berkson.fit(data), data, data["default"])
