"""Effects and prediction intervals, against finite differences of statsmodels' predictions."""

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special, stats
from study import make_study

import berkson

STUDY = make_study()
TERMS = "age + I(age**2) + log(dose) + smoke * region + dose:region"


class Oracle:
    def __init__(self, target, **options):
        design = patsy.dmatrix(TERMS.replace("log", "np.log"), STUDY)
        labels = np.unique(STUDY[target], return_inverse=True)[1]
        model_class = sm.Logit if target == "y" else sm.MNLogit
        result = model_class(labels, np.asarray(design)).fit(disp=0, tol=1e-13, **options)
        self.design_info, self.parameters, self.covariance = design.design_info, result.params.T, result.cov_params()

    def apply_delta_method(self, frames, compute_statistic):
        """`compute_statistic` takes the probabilities of each frame. Complex steps give its exact gradient."""
        designs = [np.asarray(patsy.dmatrix(self.design_info, frame)) for frame in frames]

        def evaluate_statistic(flat):
            coef = np.vstack([np.zeros(designs[0].shape[1]), flat.reshape(-1, designs[0].shape[1])])
            odds = [np.exp(design @ coef.T) for design in designs]
            return compute_statistic(*((part / part.sum(1, keepdims=True))[:, len(coef) == 2 :] for part in odds))

        flat = self.parameters.ravel()
        jacobian = np.stack(
            [evaluate_statistic(flat + 1e-20j * unit).imag * 1e20 for unit in np.eye(flat.size)], axis=-1
        )
        return evaluate_statistic(flat), np.sqrt(((jacobian @ self.covariance) * jacobian).sum(axis=-1))

    def compute_effect(self, frame, variable, level):
        if level is None:
            frames, width = [frame.assign(**{variable: frame[variable] + step}) for step in (-1e-4, 1e-4)], 2e-4
        else:
            frames, width = [frame.assign(**{variable: value}) for value in (0 if level == 1 else "east", level)], 1
        return self.apply_delta_method(frames, lambda low, high: (high - low).mean(axis=0) / width)


@pytest.fixture(params=["y", "grade"], ids=["binary", "softmax"])
def target(request):
    return request.param


@pytest.fixture
def model(target, tmp_path):
    berkson.fit(STUDY, f"{target} ~ {TERMS}").save(tmp_path / "model.json")
    return berkson.load(tmp_path / "model.json")


def make_frame(table):
    return pd.DataFrame(table.records())


@pytest.mark.parametrize("max_expanded_width", [0, 4])
def test_effects_pass_through_every_term(model, target, max_expanded_width, monkeypatch):
    monkeypatch.setattr("berkson.model.post_estimation.averaging._MAX_EXPANDED_WIDTH", max_expanded_width)
    monkeypatch.setattr("berkson.model.post_estimation.rows._MAX_BATCH_ROWS", 200)
    oracle, actual = Oracle(target), make_frame(model.estimate_effects(STUDY))
    effects = [("age", None), ("dose", None), ("smoke", 1), ("region", "north"), ("region", "west")]
    expected = np.concatenate([oracle.compute_effect(STUDY, *effect) for effect in effects], axis=1)
    assert_allclose(actual[["estimate", "std_error"]].T, expected, rtol=1e-6)
    assert_allclose(actual.p_value, 2 * stats.norm.sf(np.abs(expected[0] / expected[1])), rtol=1e-4)
    assert actual.kind.drop_duplicates().tolist() == ["dy/dx", "discrete"]


def test_effects_at_values_by_group(model, target):
    table = model.estimate_effects(STUDY, "dose,smoke", at={"age": [30, 60], "region": "west"}, by="unit")
    oracle, actual = Oracle(target), make_frame(table).query("unit == 3 and age == 60")
    rows = STUDY[STUDY.unit == 3].assign(age=60, region="west")
    expected = np.hstack([oracle.compute_effect(rows, "dose", None), oracle.compute_effect(rows, "smoke", 1)])
    assert_allclose(actual[["estimate", "std_error"]].T, expected, rtol=1e-6)
    assert make_frame(table).unit.unique().tolist() == [0, 1, 2, 3, 4]


def test_effects_by_a_categorical_variable_of_the_model(model, target):
    actual = make_frame(model.estimate_effects(STUDY, "smoke", by="Region")).query("region == 'west'")
    expected = Oracle(target).compute_effect(STUDY[STUDY.region == "west"], "smoke", 1)
    assert_allclose(actual[["estimate", "std_error"]].T, expected, rtol=1e-6)


def test_ratios_use_the_log_scale_and_the_cluster_degrees_of_freedom(target):
    model = berkson.fit(STUDY, f"{target} ~ {TERMS}", cluster="site", confidence_level=0.9)
    oracle = Oracle(target, cov_type="cluster", cov_kwds={"groups": STUDY.site})
    for variable, low, high in [("smoke", 0, 1), ("dose", STUDY.dose, STUDY.dose + 1)]:
        frames = [STUDY.assign(**{variable: value}) for value in (low, high)]
        log_ratio, std_error = oracle.apply_delta_method(frames, lambda a, b: np.log(b.mean(axis=0) / a.mean(axis=0)))
        actual = make_frame(model.estimate_effects(STUDY, variable, contrast="ratio"))
        expected = np.exp(log_ratio + np.outer([0, -1, 1], std_error) * stats.t.isf(0.05, 29))
        assert_allclose(actual[["estimate", "lower", "upper"]].T, expected, rtol=1e-6)


def test_odds_ratios_are_marginal_unless_the_other_variables_are_fixed(model, target):
    frames = [STUDY.assign(smoke=value) for value in (0, 1)]
    log_ratio, std_error = Oracle(target).apply_delta_method(
        frames, lambda a, b: np.log((1 / a.mean(axis=0) - 1) / (1 / b.mean(axis=0) - 1))
    )
    actual = make_frame(model.estimate_effects(STUDY, "smoke", contrast="odds-ratio"))
    expected = np.exp(log_ratio + np.outer([0, -1, 1], std_error) * stats.norm.isf(0.025))
    assert_allclose(actual[["estimate", "lower", "upper"]].T, expected, rtol=1e-6)
    binary = berkson.fit(STUDY, "y ~ age + smoke")
    (record,) = binary.estimate_effects(STUDY, "smoke", contrast="odds-ratio", at={"age": 60}).records()
    assert_allclose([record["lower"], record["upper"]], binary.summary().odds_ratio_interval[2])


@pytest.mark.parametrize("options", [{"target": "y"}, {"target": "grade"}, {"target": "grade", "ordered": [*"abc"]}])
@pytest.mark.parametrize("names", [["age", "dose"], ["age", "dose", "unit", "site"]])
def test_effects_of_plain_columns_equal_those_through_expressions(names, options):
    plain = berkson.fit(STUDY, features=[*names, "region"], counts="count", **options)
    formula = f"{options['target']} ~ {' + '.join(f'I(2 * {name})' for name in names)} + region"
    derived = berkson.fit(STUDY, counts="count", **options | {"target": formula})
    actual, expected = (
        make_frame(model.estimate_effects(STUDY, names, by="smoke"))[["estimate", "std_error"]]
        for model in (plain, derived)
    )
    assert_allclose(actual, expected, rtol=1e-6)


def test_intervals_of_predictions_and_of_their_average(model, target):
    oracle, signs = Oracle(target), np.array([0, -1, 1]) * stats.norm.isf(0.1)
    logits, std_errors = oracle.apply_delta_method([STUDY[:9]], lambda p: np.log(p / (1 - p)))
    expected = special.expit(logits[..., None] + std_errors[..., None] * signs).squeeze()
    rows = pd.concat([STUDY[:9], STUDY[:1].assign(region="unseen")])
    actual = model.predict_interval(rows, confidence_level=0.8)
    assert_allclose(actual[:9], expected, rtol=1e-6)
    assert np.isnan(actual[9]).all()
    logits, std_errors = oracle.apply_delta_method([STUDY.assign(age=33)], lambda p: -np.log(1 / p.mean(axis=0) - 1))
    actual = make_frame(model.estimate_probabilities(STUDY, at={"age": 33}, confidence_level=0.8))
    assert_allclose(
        actual[["estimate", "lower", "upper"]], special.expit(logits[:, None] + np.outer(std_errors, signs)), 1e-6
    )


def test_counts_equal_repeated_rows(target):
    repeated = STUDY.loc[STUDY.index.repeat(STUDY["count"])]
    expected = make_frame(berkson.fit(repeated, f"{target} ~ {TERMS}").estimate_effects(repeated))
    model = berkson.fit(STUDY, f"{target} ~ {TERMS}", counts="count")
    pd.testing.assert_frame_equal(make_frame(model.estimate_effects(STUDY)), expected, rtol=1e-6)
    assert "each row counts once" in model.estimate_effects(STUDY.drop(columns="count")).notes[0]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("terms", [TERMS, "age + smoke + region"])
def test_marginal_effects_of_a_fit_are_its_effects_on_the_training_rows(target, terms, stream, tmp_path):
    frame = STUDY.assign(**{target: STUDY[target].mask(STUDY.age > 65)})
    berkson.fit(frame, f"{target} ~ {terms}", marginal_effects=True, stream=stream).save(tmp_path / "model.json")
    model = berkson.load(tmp_path / "model.json")
    stored, expected = model.summary().marginal_effects(), make_frame(model.estimate_effects(frame.dropna()))
    assert_allclose([stored.effect.T.ravel(), stored.std_error.T.ravel()], expected[["estimate", "std_error"]].T, 1e-8)
    assert stored.terms[-3:] == ["smoke", "region=north", "region=west"]


def test_offset_is_held_fixed_or_set():
    model = berkson.fit(STUDY, "y ~ age + offset(log(dose))", offset="weight")
    p = model.predict_proba(STUDY.assign(dose=2, weight=0))[:, 1]
    (record,) = model.estimate_effects(STUDY, at={"dose": 2, "weight": 0}).records()
    assert_allclose(record["estimate"], model.coef[0, 0] * np.mean(p * (1 - p)))


@pytest.mark.parametrize("term", ["cut(age, [0, 40, 100])", "I(age > 40)"])
def test_effect_through_a_step_is_that_of_a_unit_increase(term):
    model = berkson.fit(STUDY, f"y ~ {term}")
    (record,) = model.estimate_effects(STUDY).records()
    expected = model.predict_proba(STUDY.assign(age=STUDY.age + 1)) - model.predict_proba(STUDY)
    assert (record["kind"], record["estimate"]) == ("+1", pytest.approx(expected[:, 1].mean()))


def test_kind_is_decided_by_the_training_rows():
    model = berkson.fit(STUDY, "y ~ unit + smoke")
    assert make_frame(model.estimate_effects(STUDY[STUDY.unit < 2])).kind.tolist() == ["dy/dx", "discrete"]


def test_effects_that_need_an_empty_cell_or_an_undefined_term_are_missing():
    frame = STUDY[(STUDY.region != "west") | (STUDY.smoke == 0)]
    model = berkson.fit(frame, "y ~ smoke * region + log(dose)")
    assert make_frame(model.estimate_effects(frame)).estimate.isna().tolist() == [True, False, True, False]
    table = model.estimate_probabilities(frame, at={"dose": [-1, 1]})
    assert make_frame(table).estimate.isna().tolist() == [True, False]
    assert "undefined" in table.notes[0]
    assert np.isnan(model.predict_interval({"smoke": [1], "region": ["west"], "dose": [1]})[0, 1:]).all()


def test_a_redundant_term_changes_no_effect_or_interval(target):
    actual, expected = (berkson.fit(STUDY, f"{target} ~ age + smoke{extra}") for extra in (" + I(2 * age + 1)", ""))
    pd.testing.assert_frame_equal(*(make_frame(model.estimate_effects(STUDY)) for model in (actual, expected)))
    assert_allclose(actual.predict_interval(STUDY), expected.predict_interval(STUDY), rtol=1e-6)


def test_penalized_fit_has_estimates_and_the_reason_for_no_errors(target):
    model = berkson.fit(STUDY, f"{target} ~ smoke + age", alpha=5)
    table = model.estimate_effects(STUDY, "smoke")
    expected = model.predict_proba(STUDY.assign(smoke=1)) - model.predict_proba(STUDY.assign(smoke=0))
    assert (table.records()[-1]["estimate"], table.records()[-1]["lower"]) == (
        pytest.approx(expected[:, -1].mean()),
        None,
    )
    assert "penalty" in str(table)


def test_libsvm_model_equals_the_model_of_a_table(tmp_path):
    lines = (f"{row.y} 1:{row.age}" + " 2:1" * row.smoke for row in STUDY.itertuples())
    (path := tmp_path / "rows.svm").write_text("\n".join(lines))
    actual, expected = berkson.fit(path), berkson.fit(STUDY, "y ~ age + smoke")
    assert_allclose(actual.predict_interval(path), expected.predict_interval(STUDY), 1e-7)
    assert_allclose(make_frame(actual.estimate_effects(path)).lower, make_frame(expected.estimate_effects(STUDY)).lower)
    assert_allclose(actual.compute_diagnostics(path).leverage, expected.compute_diagnostics(STUDY).leverage)


def test_groups_are_labeled_as_written_and_never_replace_a_key():
    frame = STUDY.assign(level=np.array(["07", "7", "<b>", ""])[STUDY.index % 4])
    table = berkson.fit(frame, "y ~ smoke").estimate_effects(frame, by="level")
    assert [(record["level"], record["by_level"]) for record in table.records()] == [
        (1, 7),
        (1, "07"),
        (1, "<b>"),
        (1, None),
    ]
    assert "&lt;b&gt;" in table._repr_html_()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variables": ["weight"]}, "which are age, region"),
        ({"contrast": "odds"}, "one of difference, ratio"),
        ({"at": {"region": "south"}}, "not a level of 'region'"),
        ({"at": {"age": "old"}}, "finite numbers"),
        ({"at": {"age": range(1001)}}, "1,000 combinations"),
        ({"at": {"age": range(500)}, "by": "site"}, "1,000 combinations"),
        ({"by": "absent"}, "absent"),
        ({"confidence_level": 95}, "between 0 and 1"),
    ],
)
def test_rejects_invalid_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        berkson.fit(STUDY, "y ~ age + region").estimate_effects(STUDY, **options)
