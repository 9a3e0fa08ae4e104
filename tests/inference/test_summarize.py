import json
import pickle
import weakref

import mpmath
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import sparse, stats

import berkson
from berkson import LogisticRegression, summarize
from berkson.data.dataset import Dataset
from berkson.inference.distributions import compute_chi_squared_p_value, compute_critical_value, compute_f_p_value
from berkson.inference.serialization import deserialize_summary, serialize_summary

N_ROWS = 400
rng = np.random.default_rng(5)
LEVEL = rng.integers(3, size=N_ROWS)
X = np.column_stack(
    [rng.normal(50, 10, N_ROWS), rng.normal(size=N_ROWS) / 100, rng.random(N_ROWS) < 0.4, LEVEL == 1, LEVEL == 2]
)
Z = sm.add_constant(X)
RAW_PREDICTIONS = (X - X.mean(axis=0)) / X.std(axis=0) @ rng.normal(size=(5, 3)) / 2 + rng.gumbel(size=(N_ROWS, 3))
Y2, Y3 = RAW_PREDICTIONS[:, :2].argmax(axis=1), RAW_PREDICTIONS.argmax(axis=1)
COUNTS = rng.integers(4, size=N_ROWS)
WEIGHTS = rng.gamma(2, size=N_ROWS)
OFFSET = rng.normal(1, 0.5, size=N_ROWS)
CLUSTERS = rng.integers(25, size=N_ROWS)
TIGHT_TOLERANCE = {"disp": 0, "tol": 1e-13, "maxiter": 100}


def fit_summary(y, X=X, sample_weight=None, offset=None, parameters=None, **options):
    fitted = LogisticRegression(alpha=0, **parameters or {}).fit(X, y, sample_weight, offset)
    return summarize(fitted, X, y, sample_weight, offset, **options)


def assert_close(actual, expected, rtol=1e-7):
    np.testing.assert_allclose(actual, expected, rtol=rtol)


def assert_same_table(actual, expected, degrees=None):
    distribution = stats.t(degrees) if degrees else stats.norm
    assert_close(actual.coef, expected.params.T)
    assert_close(actual.std_error, expected.bse.T)
    assert_close(actual.z, expected.tvalues.T)
    assert_close(actual.p_value, 2 * distribution.sf(np.abs(expected.tvalues.T)), 1e-6)
    assert_close(actual.odds_ratio, np.exp(expected.params.T))
    bounds = expected.params.T[..., None] + expected.bse.T[..., None] * distribution.interval(0.95)
    assert_close(actual.odds_ratio_interval, np.exp(bounds), 1e-6)


def assert_same_likelihood(actual, expected):
    assert_close([actual.log_likelihood, actual.aic, actual.bic], [expected.llf, expected.aic, expected.bic])
    assert_close([actual.null_deviance, actual.mcfadden_r2], [-2 * expected.llnull, expected.prsquared], 1e-6)
    assert_close([actual.test.statistic, actual.test.degrees], [expected.llr, expected.df_model], 1e-6)
    assert_close(actual.test.p_value, expected.llr_pvalue, 1e-4)  # statsmodels finds its null model only roughly


@pytest.fixture(params=["one_partition", "three_partitions"])
def partitioning(request, monkeypatch):
    """Repeat a test on uneven partitions, such as threads, files and Dask produce."""

    def split_partition(partition, loss, n_threads=None):
        row_ranges = [(0, 1), (1, 90), (90, len(partition.labels))]
        return Dataset._open_partitions([partition.slice_rows(*row_range) for row_range in row_ranges], loss, None)

    if request.param == "three_partitions":
        monkeypatch.setattr(Dataset, "from_partition", split_partition)


MODELS = pytest.mark.parametrize(("y", "model_class"), [(Y2, sm.Logit), (Y3, sm.MNLogit)], ids=["binary", "softmax"])


@MODELS
@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray, sparse.csr_matrix])
def test_table_matches_statsmodels(y, model_class, layout, partitioning):
    actual, expected = fit_summary(y, layout(X)), model_class(y, Z).fit(**TIGHT_TOLERANCE)
    assert_same_table(actual, expected)
    assert_same_likelihood(actual, expected)


@MODELS
def test_robust_errors_match_statsmodels(y, model_class, partitioning):
    actual, expected = fit_summary(y, cov="robust"), model_class(y, Z).fit(cov_type="HC0", **TIGHT_TOLERANCE)
    assert_same_table(actual, expected)
    slopes = np.eye(expected.params.size)[np.arange(expected.params.size) % 6 > 0]
    values = slopes @ expected.params.T.ravel()
    assert_close(actual.test.statistic, values @ np.linalg.solve(slopes @ expected.cov_params() @ slopes.T, values))


@MODELS
@pytest.mark.parametrize(
    "labels", [CLUSTERS, CLUSTERS * -1000.5, CLUSTERS.astype(str)], ids=["codes", "floats", "text"]
)
def test_clustered_errors_match_statsmodels(y, model_class, labels, partitioning):
    expected = model_class(y, Z).fit(cov_type="cluster", cov_kwds={"groups": CLUSTERS}, **TIGHT_TOLERANCE)
    actual = fit_summary(y, clusters=labels)
    assert_same_table(actual, expected, 24)
    assert_close(actual.covariance, expected.cov_params(), 1e-6)
    slopes = np.arange(expected.params.size) % 6 > 0
    values = expected.params.T.ravel()[slopes]
    assert actual.test.name == "Wald"
    statistic = values @ np.linalg.solve(expected.cov_params()[np.ix_(slopes, slopes)], values) / len(values)
    assert_close(
        [actual.test.statistic, actual.test.p_value], [statistic, stats.f.sf(statistic, len(values), 24)], 1e-6
    )
    assert f"on {len(values)} and 24 df" in str(actual)


def test_cluster_scores_are_summed_in_batches(monkeypatch, partitioning):
    expected = fit_summary(Y3, clusters=CLUSTERS).std_error
    monkeypatch.setattr("berkson.inference.covariance._CLUSTER_BATCH_VALUES", 18 * 4)
    monkeypatch.setattr("berkson.inference.covariance._SCORE_BATCH_VALUES", 18 * 7)
    assert_close(fit_summary(Y3, clusters=CLUSTERS).std_error, expected, 1e-12)


@MODELS
@pytest.mark.parametrize("kind", ["nonrobust", "HC0", "cluster"])
def test_counts_equal_repeated_rows(y, model_class, kind, partitioning):
    counts = COUNTS * (CLUSTERS != 3)
    rows = np.repeat(np.arange(N_ROWS), counts)
    groups = {"cov_kwds": {"groups": CLUSTERS[rows]}} if kind == "cluster" else {}
    expected = model_class(y[rows], Z[rows]).fit(cov_type=kind, **groups, **TIGHT_TOLERANCE)
    options = {"nonrobust": {}, "HC0": {"cov": "robust"}, "cluster": {"clusters": CLUSTERS}}[kind]
    extreme_X = np.where(counts[:, None] > 0, X, 1e200)
    actual = fit_summary(y, extreme_X, counts, weights_are="counts", **options)
    assert_same_table(actual, expected, 23 if kind == "cluster" else None)
    if kind == "nonrobust":
        assert_same_likelihood(actual, expected)
    assert_close(actual.marginal_effects().std_error.T[:2], expected.get_margeff().margeff_se[:2], 1e-6)
    repeated_options = {"clusters": CLUSTERS[rows]} if kind == "cluster" else options
    repeated = fit_summary(y[rows], X[rows], **repeated_options).marginal_effects()
    assert_close(actual.marginal_effects().std_error, repeated.std_error, 1e-6)


@pytest.mark.filterwarnings("ignore:cov_type not fully supported")
@pytest.mark.parametrize("clusters", [None, CLUSTERS], ids=["independent", "clustered"])
@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_sampling_weights_match_statsmodels(scale, clusters, partitioning):
    kind = {"cov_type": "HC0"} if clusters is None else {"cov_type": "cluster", "cov_kwds": {"groups": clusters}}
    expected = sm.GLM(Y2, Z, sm.families.Binomial(), var_weights=WEIGHTS).fit(tol=1e-13, **kind)
    actual = fit_summary(Y2, X, WEIGHTS * scale, weights_are="sampling", clusters=clusters)
    assert_same_table(actual, expected, None if clusters is None else 24)
    assert_close([actual.deviance, actual.null_deviance], [expected.deviance * scale, expected.null_deviance * scale])
    assert actual.test.name == "Wald"


def test_class_weights_are_sampling_weights():
    actual = fit_summary(Y2, parameters={"class_weight": {0: 1, 1: 5}})
    assert_close(actual.std_error, fit_summary(Y2, X, 1 + 4 * Y2, weights_are="sampling").std_error)


def test_offset_matches_statsmodels(partitioning):
    expected = sm.GLM(Y2, Z, sm.families.Binomial(), offset=OFFSET).fit(tol=1e-13)
    actual = fit_summary(Y2, offset=OFFSET)
    assert_same_table(actual, expected)
    assert_close(
        [actual.deviance, actual.null_deviance, actual.aic], [expected.deviance, expected.null_deviance, expected.aic]
    )


def test_multinomial_offset_shifts_only_its_own_coefficient():
    baseline, shifted = fit_summary(Y3), fit_summary(Y3, offset=np.outer(X[:, 2], [0, 1, 3]))
    assert_close(shifted.coef[:, 3], baseline.coef[:, 3] - [1, 3])
    assert_close(shifted.std_error, baseline.std_error)


@MODELS
def test_null_model_without_an_intercept_is_uniform(y, model_class):
    actual = fit_summary(y, parameters={"fit_intercept": False})
    assert_same_table(actual, model_class(y, X).fit(**TIGHT_TOLERANCE))
    assert_close(actual.null_log_likelihood, -N_ROWS * np.log(y.max() + 1))
    assert actual.test.degrees == actual.coef.size


def test_base_selects_the_reference_class():
    labels = np.array(["a", "b", "c"])[Y3]
    actual = fit_summary(labels, base="c")
    assert_same_table(actual, sm.MNLogit((Y3 + 1) % 3, Z).fit(**TIGHT_TOLERANCE))
    assert "Log odds of a against c" in str(actual)


@MODELS
def test_aliased_columns_are_marked_and_not_counted(y, model_class):
    with pytest.warns(berkson.CollinearityWarning):
        actual = fit_summary(y, np.column_stack([X, X[:, 0] + X[:, 2]]))
    expected = model_class(y, Z).fit(**TIGHT_TOLERANCE)
    assert_close(actual.std_error[..., :-1], expected.bse.T)
    assert_same_likelihood(actual, expected)
    assert np.isnan(actual.std_error[..., -1]).all()
    assert "x6 aliased" in " ".join(str(actual).split())
    assert_close(actual.marginal_effects().std_error[..., :-1], fit_summary(y).marginal_effects().std_error, 1e-6)


@MODELS
@pytest.mark.parametrize("options", [{}, {"cov": "robust"}, {"clusters": CLUSTERS}], ids=["model", "robust", "cluster"])
def test_nearly_collinear_columns_keep_precision(y, model_class, options, partitioning):
    # A change of basis that is exact in binary, so the other fit gives the last standard error.
    well_conditioned = np.round(X[:, :2] * [1, 1000])
    collinear = np.column_stack([well_conditioned[:, 0], well_conditioned[:, 0] + well_conditioned[:, 1] / 2**21])
    assert_close(
        fit_summary(y, collinear, **options).std_error[..., 2],
        fit_summary(y, well_conditioned, **options).std_error[..., 2] * 2**21,
        1e-6,
    )


def test_timestamps_keep_precision():
    seconds = np.round(X[:, :1])
    assert_close(fit_summary(Y2, seconds + 1.7e12).std_error[1], fit_summary(Y2, seconds).std_error[1], 1e-6)


@pytest.mark.parametrize(("y", "model_class", "width"), [(Y2, sm.Logit, 2), (Y2, sm.Logit, 3), (Y3, sm.MNLogit, 2)])
def test_marginal_effects_match_statsmodels(y, model_class, width, partitioning):
    actual = fit_summary(y, X[:, :width]).marginal_effects()
    expected = model_class(y, Z[:, : 1 + width]).fit(**TIGHT_TOLERANCE).get_margeff(dummy=width == 3)
    assert_close(actual.effect.T, expected.margeff)
    assert_close(actual.std_error.T, expected.margeff_se)
    assert_close([record["p_value"] for record in actual.records()], expected.pvalues.T.ravel(), 1e-6)
    assert actual.kinds == ["dy/dx", "dy/dx", "discrete"][:width]
    assert all(kind in str(actual) for kind in actual.kinds)


@MODELS
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("level_count", [2, 3, 10])
def test_level_effects_are_differences_from_the_reference_level(y, model_class, layout, level_count, partitioning):
    indicators = np.eye(level_count)[:, 1:]
    design = np.column_stack([Z[:, :4], indicators[CLUSTERS % level_count]])
    expected = model_class(y, design).fit(**TIGHT_TOLERANCE)

    def compute_differences(flat):
        coef = np.vstack([np.zeros(design.shape[1]), flat.reshape(-1, design.shape[1])])
        odds = [np.exp(np.column_stack([Z[:, :4], np.tile(row, (N_ROWS, 1))]) @ coef.T) for row in indicators]
        means = np.array([(part / part.sum(axis=1, keepdims=True)).mean(axis=0) for part in odds])
        return (means[1:] - means[0]).T[int(model_class is sm.Logit) :].ravel()

    flat = expected.params.T.ravel()
    jacobian = np.column_stack([compute_differences(flat + 1e-20j * unit).imag * 1e20 for unit in np.eye(len(flat))])
    categories = [range(3, 2 + level_count)] if level_count > 2 else []
    actual = fit_summary(y, layout(design[:, 1:])).marginal_effects(categories)
    assert_close(actual.effect[..., 3:].ravel(), compute_differences(flat), 1e-6)
    assert_close(actual.std_error[..., 3:].ravel() ** 2, np.diag(jacobian @ expected.cov_params() @ jacobian.T))


@pytest.mark.parametrize("categories", [[[0]], [[9]], [2], [[]], [[2, 3]]])
def test_categories_must_be_indicator_columns(categories):
    with pytest.raises(ValueError, match="categor"):
        fit_summary(Y2).marginal_effects(categories)


def test_rejects_rows_modified_after_summarizing():
    mutable_X = X.copy()
    summary = fit_summary(Y2, mutable_X)
    mutable_X[:, 1] *= 2
    with pytest.raises(ValueError, match="have changed"):
        summary.marginal_effects()


@pytest.mark.parametrize(
    ("estimator", "reason"),
    [
        (LogisticRegression(), "penalty"),
        (LogisticRegression(C=10), "penalty"),
        (berkson.LogisticRegressionCV(alphas=3), "penalty"),
        (berkson.BatchGDClassifier(max_iter=5, tol=None), "descent"),
    ],
)
def test_fits_without_p_values_give_the_reason(estimator, reason):
    summary = summarize(estimator.fit(X, Y2), X, Y2)
    assert summary.std_error is summary.p_value is summary.interval is summary.aic is summary.test is None
    assert reason in summary.notes[0]
    assert summary.marginal_effects().std_error is None
    assert_close(summary.log_likelihood, np.log(estimator.predict_proba(X)[np.arange(N_ROWS), Y2]).sum())


@pytest.mark.parametrize("estimator", [LogisticRegression(alpha=0), berkson.FirthClassifier()])
def test_rows_other_than_the_training_rows_get_no_p_values(estimator):
    summary = summarize(estimator.fit(X, Y2), X[1:], Y2[1:])
    assert summary.std_error is None
    assert "not the best fit" in summary.notes[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sample_weight": WEIGHTS}, "weights_are='counts'"),
        ({"weights_are": "counts"}, "not given"),
        ({"cov": "HC3"}, "cov must be"),
        ({"clusters": CLUSTERS[1:]}, "one label for each row"),
        ({"clusters": np.zeros(N_ROWS)}, "two or more clusters"),
        ({"clusters": [*CLUSTERS[1:], np.nan]}, "missing label at row 399"),
        ({"clusters": pd.array(["a", "b", None] + ["c"] * (N_ROWS - 3), "string")}, "missing label at row 2"),
        ({"confidence_level": 95}, "between 0 and 1"),
        ({"interval": "profile", "cov": "robust"}, "rests on the likelihood"),
        ({"base": 1}, "base must be 0"),
        ({"names": ["a"]}, "1 entries"),
    ],
)
def test_rejects_invalid_options(options, message):
    with pytest.raises(ValueError, match=message):
        summarize(LogisticRegression(alpha=0).fit(X, Y2), X, Y2, **options)


def test_profile_intervals_equal_those_of_a_model():
    options = {"interval": "profile", "confidence_level": 0.8}
    expected = berkson.fit({"a": X[:, 0], "b": X[:, 1], "y": Y3}, **options).summary().interval
    assert_close(fit_summary(Y3, X[:, :2], **options).interval, expected, 1e-6)


def test_rejects_a_missing_offset():
    with pytest.raises(ValueError, match="offset"):
        summarize(LogisticRegression(alpha=0).fit(X, Y2, offset=OFFSET), X, Y2)


@pytest.mark.parametrize("y", [Y2, Y3])
def test_table_fits_a_terminal_and_keeps_names_as_text(y):
    frame = pd.DataFrame(X * [1e9, 1e-9, 1, 1, 1], columns=["<b>", "$x$", "long " * 30, "a\n\x1b[2J", "plain"])
    summary = fit_summary(y, frame)
    assert max(map(len, str(summary).splitlines())) <= 80
    assert "a\\n\\x1b[2J" in str(summary)
    assert "<b>" not in summary._repr_html_()
    assert "&lt;b&gt;" in summary._repr_html_()
    assert "$x$" not in summary._repr_html_()
    records = json.loads(json.dumps(summary.to_dict(), allow_nan=False))["terms"]
    assert [record["std_error"] for record in records] == summary.std_error.ravel().tolist()


def test_pickle_holds_the_statistics_but_not_the_rows():
    summary = summarize(berkson.FirthClassifier().fit(X, Y2), X, Y2)
    stored = pickle.dumps(summary)
    assert pickle.loads(stored).to_dict() == summary.to_dict()
    assert len(stored) < X.nbytes / 4


@pytest.mark.parametrize("degrees", [1, 2, 3, 10, 201, 4000, 20_001])
def test_chi_squared_p_value_matches_mpmath(degrees):
    for tail in [0.999, 0.5, 0.05, 1e-12, 1e-250]:
        statistic = stats.chi2.isf(tail, degrees)
        exact = mpmath.gammainc(degrees / 2, statistic / 2, regularized=True)
        assert_close(compute_chi_squared_p_value(statistic, degrees), float(exact), 1e-10)


@pytest.mark.parametrize("denominator_degrees", [1, 2, 7, 100, 100_000])
def test_t_and_f_distributions_match_scipy(denominator_degrees):
    for degrees in [1, 2, 5, 300]:
        for statistic in [0, 1e-9, 0.3, 1, 1.2, 4, 1e3, np.inf]:
            expected = stats.f.sf(statistic, degrees, denominator_degrees)
            assert_close(compute_f_p_value(statistic, degrees, denominator_degrees), expected, 1e-8)
    for level in [0.01, 0.5, 0.95, 1 - 2**-30]:
        assert_close(compute_critical_value(level), stats.norm.isf((1 - level) / 2), 1e-12)
        expected = stats.t.isf((1 - level) / 2, denominator_degrees)
        assert_close(compute_critical_value(level, denominator_degrees), expected, 1e-8)


@pytest.mark.parametrize("y", [Y2, Y3])
def test_serialization_preserves_statistics_and_marginal_effects(y):
    with pytest.warns(berkson.CollinearityWarning):
        estimator = LogisticRegression(alpha=0).fit(collinear_X := np.column_stack([X, X[:, 2]]), y)
    summary = summarize(estimator, collinear_X, y)
    summary.effects = summary.marginal_effects([[3, 4]])
    record = json.loads(json.dumps(serialize_summary(summary), allow_nan=False))
    fit = summary.terms[1:], summary.classes, estimator.coef_, estimator.intercept_, ["x6"]
    restored = deserialize_summary(record, *fit)
    assert restored.to_dict() == summary.to_dict()
    assert restored.marginal_effects().to_dict() == summary.effects.to_dict()
    np.testing.assert_array_equal(restored.covariance, summary.covariance)
    nested = [(key, inner) for key in ("test", "marginal_effects", "covariance") for inner in record[key]]
    for key, inner in [*((key, None) for key in record), *nested]:
        for value in [[1.0], [[]], {"a": 1}, 10**400, float("nan")] + ["text"] * (inner != "name"):
            with pytest.raises(ValueError, match="damaged"):
                deserialize_summary(record | {key: record[key] | {inner: value} if inner else value}, *fit)


def test_release_dataset_frees_the_rows_and_keeps_the_profile():
    rows = X.copy()
    summary, expected = (summarize(berkson.FirthClassifier().fit(X, Y2), data, Y2) for data in (rows, X))
    rows_reference = weakref.ref(rows)
    del rows
    assert rows_reference() is not None
    summary.release_dataset()
    assert rows_reference() is None
    assert summary.to_dict() == expected.to_dict()
