"""The conditional model, against R's survival package, and through each interface."""

import numpy as np
import pytest
from families import get_matrix, make_matched_sets, take_rows
from numpy.testing import assert_allclose
from scipy import sparse

import berkson
from berkson import ConditionalLogisticRegression
from berkson.cli import main

pandas = pytest.importorskip("pandas")

SETS = make_matched_sets()
X, Y, STRATA = get_matrix(SETS), SETS["case"], SETS["set"]
FORMULA = "case ~ x + z + group"
# clogit(case ~ x + z + group + offset(shift) + strata(set))
COEF = [1.0713617373, -0.2003605284, 0.9597552989, 0.3061608507]
STD_ERROR = [0.14011766417, 0.05459662596, 0.26268347123, 0.27161356312]


@pytest.fixture(scope="module")
def model():
    return berkson.fit(SETS, FORMULA, strata="set", offset="shift")


def test_coefficients_match_clogit(model):
    summary = model.summary()
    assert_allclose([summary.coef, summary.std_error], [COEF, STD_ERROR], rtol=1e-7)
    actual = summary.null_log_likelihood, summary.log_likelihood, model.record()["log_likelihood"]
    assert_allclose(actual, [-241.2241356, -192.8588012, -192.8588012], rtol=1e-8)
    evaluation = model.evaluate(SETS)
    assert_allclose(evaluation["log_loss"] * evaluation["rows"], 192.8588012, rtol=1e-8)


@pytest.mark.parametrize("convert", [np.asfortranarray, sparse.csr_array, lambda X: X + 1e4 * STRATA[:, None]])
def test_estimator_matches_clogit(model, convert):
    arguments = {"strata": [f"s{stratum}" for stratum in STRATA], "offset": SETS["shift"]}
    estimator = ConditionalLogisticRegression(alpha=0).fit(convert(X), Y, **arguments)
    summary = berkson.summarize(estimator, convert(X), Y, **arguments)
    assert_allclose([summary.coef, summary.std_error], [COEF, STD_ERROR], rtol=1e-5)
    assert_allclose(estimator.predict_proba(convert(X), **arguments), model.predict_proba(SETS), atol=1e-5)
    assert (estimator.predict(convert(X), **arguments) == model.predict(SETS)).all()


def test_matched_pairs_are_a_binary_model_of_their_differences():
    cases, controls, pairs = X[:200] + 0.3, X[200:400], np.tile(np.arange(200), 2)
    rows = np.vstack([cases, controls]), np.repeat([1, 0], 200)
    signs = np.resize([1, -1], 200)
    differences = (cases - controls) * signs[:, None], signs
    conditional = ConditionalLogisticRegression(alpha=0).fit(*rows, pairs)
    binary = berkson.LogisticRegression(alpha=0, fit_intercept=False).fit(*differences)
    actual = berkson.summarize(conditional, *rows, strata=pairs, cov="robust")
    expected = berkson.summarize(binary, *differences, cov="robust")
    assert_allclose([actual.coef, actual.std_error], [expected.coef, expected.std_error], rtol=1e-7)


def test_probabilities_are_within_the_stratum_across_chunks(model, tmp_path, monkeypatch, capsys):
    columns = SETS | {"x": np.where(np.arange(len(Y)) == 0, np.nan, SETS["x"])}
    expected = model.predict_proba(columns)
    assert np.isnan(expected[0]).all()
    assert_allclose(np.bincount(STRATA[1:], expected[1:, 1])[np.unique(STRATA[1:])], 1)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("berkson.io.lines.BLOCK_CHARACTERS", 2000)
    pandas.DataFrame(columns).to_csv("data.csv", index=False)
    model.save("model.json")
    assert main(["predict", "model.json", "data.csv"]) == 0
    lines = capsys.readouterr().out.splitlines()[2:]
    assert_allclose([float(line.partition(",")[0]) for line in lines], expected[1:, 1])


@pytest.mark.parametrize("options", [{}, {"alpha": 1}])
def test_uninformative_strata_and_constant_terms_are_dropped(options):
    actual = berkson.fit(SETS, "case ~ age * x + z", strata="set", **options)
    assert (actual.coef[0, 0], actual.record()["aliased"]) == (0, ["age"])
    assert actual.summary().aliased.tolist() == [True, False, False, False]
    assert_allclose(
        actual.coef[0, 1:], berkson.fit(SETS, "case ~ x + z + age:x", strata="set", **options).coef[0], rtol=1e-5
    )
    means, notes = np.bincount(STRATA, Y) / np.bincount(STRATA), " ".join(actual.notes)
    assert (
        f"Dropped {np.count_nonzero(means % 1 == 0)} strata ({np.count_nonzero(means[STRATA] % 1 == 0)} rows)" in notes
    )
    assert "constant within every stratum" in notes


def test_collinearity_and_separation_are_within_strata():
    for convert in (np.asarray, sparse.csr_array):
        with pytest.warns(berkson.CollinearityWarning, match="columns 0, 4"):
            ConditionalLogisticRegression(alpha=0).fit(convert(np.column_stack([X, X[:, 0] + STRATA])), Y, STRATA)
        with pytest.raises(berkson.SeparationError, match="column 4"):
            ConditionalLogisticRegression(alpha=0).fit(convert(np.column_stack([X, Y + STRATA])), Y, STRATA)


def test_a_category_with_few_rows_for_each_level_gets_a_note():
    assert any("strata='set'" in note for note in berkson.fit(SETS, "case ~ x + C(set)").notes)
    assert not any("strata=" in note for note in berkson.fit(SETS, "case ~ x + C(site)").notes)


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"count": 1 + np.arange(len(Y)) % 2}, {"counts": "count"}, "applies to a whole stratum"),
        ({"site": np.arange(len(Y)) % 20}, {"cluster": "site"}, "within one cluster"),
        ({"set": np.arange(len(Y))}, {}, "no stratum of 'set' has both classes"),
        ({"case": np.arange(len(Y)) % 3}, {}, "needs two classes"),
        ({}, {"ordered": True}, "different models"),
    ],
)
def test_invalid_input_is_rejected(columns, options, message):
    with pytest.raises(ValueError, match=message):
        berkson.fit(SETS | columns, FORMULA, strata="set", **options)


def test_row_order_and_threads_do_not_change_a_large_fit():
    columns = make_matched_sets(20_000)
    arguments = get_matrix(columns), columns["case"], columns["set"]
    expected = ConditionalLogisticRegression(n_threads=1).fit(*(values[arguments[2].argsort()] for values in arguments))
    assert_allclose(ConditionalLogisticRegression(n_threads=2).fit(*arguments).coef_, expected.coef_, atol=1e-5)
    assert_allclose(expected.coef_[0], [1, -0.3, 0.8, 0], atol=0.05)


def test_a_stream_is_regrouped_by_stratum(model, tmp_path, monkeypatch):
    monkeypatch.setattr("berkson.io.lines.BLOCK_CHARACTERS", 2000)
    monkeypatch.setattr("berkson.encoding.strata._BUCKET_BYTES", 3000)
    pandas.DataFrame(SETS).to_csv(tmp_path / "data.csv", index=False)
    actual = berkson.fit(tmp_path / "data.csv", FORMULA, strata="set", offset="shift", stream=True)
    assert_allclose([actual.coef[0], actual.summary().std_error], [COEF, STD_ERROR], rtol=1e-7)
    assert set(model.notes) < set(actual.notes)


def test_a_dask_cluster_regroups_by_stratum():
    distributed, dataframe = pytest.importorskip("distributed"), pytest.importorskip("dask.dataframe")
    with distributed.Client(processes=False, n_workers=1, dashboard_address=None):
        frame = dataframe.from_pandas(pandas.DataFrame(SETS), npartitions=4)
        assert_allclose(berkson.fit(frame, FORMULA, strata="set", offset="shift").coef[0], COEF, rtol=1e-7)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_wide_sparse_fits_satisfy_the_optimality_conditions(l1_ratio):
    rng, strata = np.random.default_rng(0), np.arange(1000).repeat(4)
    X = sparse.random_array((4000, 6000), density=0.003, rng=rng, format="csr")
    y = np.eye(4)[(X @ rng.normal(size=6000) + rng.gumbel(size=4000)).reshape(-1, 4).argmax(axis=1)].ravel()
    estimator = ConditionalLogisticRegression(alpha=0.5, l1_ratio=l1_ratio).fit(X, y, strata)
    coef, l1 = estimator.coef_[0], 0.5 * l1_ratio
    gradient = X.T @ (estimator.predict_proba(X, strata)[:, 1] - y) + (0.5 - l1) * coef
    assert np.abs(np.where(coef, gradient + l1 * np.sign(coef), gradient - gradient.clip(-l1, l1))).max() < 2e-3


def test_scikit_learn_routes_the_strata():
    sklearn, selection = pytest.importorskip("sklearn"), pytest.importorskip("sklearn.model_selection")
    with sklearn.config_context(enable_metadata_routing=True):
        estimator = ConditionalLogisticRegression().set_fit_request(strata=True).set_score_request(strata=True)
        metadata = {"strata": STRATA, "groups": STRATA}
        assert selection.cross_val_score(estimator, X, Y, cv=selection.GroupKFold(3), params=metadata).min() > 0.5


def test_large_strata_agree_with_the_reference():
    columns = take_rows(SETS, np.s_[:160])
    arguments = get_matrix(columns)[:, :2], columns["case"]
    estimator = ConditionalLogisticRegression(alpha=0).fit(*arguments, columns["set"] % 2)
    assert berkson.cross_check(estimator, *arguments, strata=columns["set"] % 2).coef_difference < 1e-8


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_boolean_exposures_are_numbers(convert):
    exposed = np.array([[1], [0], [1], [0], [1], [0], [0], [1]], bool)
    model = ConditionalLogisticRegression(alpha=0).fit(convert(exposed), [1, 0] * 4, np.arange(8) // 2)
    assert np.exp(model.coef_[0, 0]) == pytest.approx(3)  # the ratio of the discordant pairs
