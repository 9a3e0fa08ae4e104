"""`logistic_path` and `LogisticRegressionCV`."""

import numpy as np
import pytest
import scipy.sparse as sp
from optimum import assert_same_fit, estimate_gap, make_problem
from sklearn.linear_model import LogisticRegression as SklearnLogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from berkson import LogisticRegression, LogisticRegressionCV, logistic_path

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")  # only `C` suits every scikit-learn release


def assert_optimal(path, l1_ratio, X, y, weights=None):
    for alpha, coef, intercept in zip(path.alphas, path.coefs, path.intercepts, strict=True):
        model = LogisticRegression(alpha=alpha, l1_ratio=l1_ratio)
        model.coef_, model.intercept_ = coef, intercept
        assert estimate_gap(model, X, y, weights) < 1e-9


@pytest.mark.parametrize("container", [np.asarray, sp.csc_array])
@pytest.mark.parametrize("l1_ratio", [0, 0.3, 1])
@pytest.mark.parametrize("shape", [(300, 8, 2), (300, 8, 3), (150, 500, 2), (1000, 100, 3)], ids=str)
def test_every_point_of_a_path_is_optimal(shape, l1_ratio, container):
    X, y = make_problem(*shape, density=0.3)
    path = logistic_path(container(X), y, l1_ratio=l1_ratio, alphas=6)
    assert (np.diff(path.alphas) < 0).all()
    assert_optimal(path, l1_ratio, X, y)


@pytest.mark.parametrize("classes", [2, 3])
def test_close_alphas_on_wide_sparse_rows_are_optimal(classes):
    X, y = make_problem(400, 500, classes, density=0.05)
    weights = np.arange(len(y)) % 3
    alphas = np.geomspace(10, 1, 25).repeat([2] + [1] * 11 + [3] + [1] * 12)
    path = logistic_path(sp.csr_array(X), y, l1_ratio=1, alphas=alphas, sample_weight=weights)
    assert_optimal(path, 1, X, y, weights)


def test_a_wide_sparse_path_matches_separate_dense_fits():
    X, y = make_problem(400, 500, density=0.05)
    options = {"l1_ratio": 0.8, "standardize": True, "penalty_factor": np.arange(500) % 97 / 50}
    offset = np.sin(np.arange(len(y)))
    path = logistic_path(sp.csr_array(X), y, alphas=np.geomspace(60, 30, 12), offset=offset, **options)
    for alpha, coef in zip(path.alphas, path.coefs, strict=True):
        expected = LogisticRegression(alpha=alpha, **options).fit(X, y, offset=offset)
        np.testing.assert_allclose(coef, expected.coef_, atol=1e-4)


@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"fit_intercept": False}], ids=str)
def test_a_path_starts_just_where_the_first_penalized_column_enters(options):
    X, y = make_problem()
    options = {"l1_ratio": 0.7, "penalty_factor": [1, 0, 2, 1, 0.5], **options}
    fit_arguments = {"sample_weight": np.arange(len(y)) % 3, "offset": np.sin(np.arange(len(y)))}
    path = logistic_path(X * [1, 2, 3, 4, 5], y, alphas=3, **options, **fit_arguments)
    assert np.flatnonzero(path.coefs[0]).tolist() == [1]
    weaker = LogisticRegression(alpha=0.999 * path.alphas[0], **options).fit(X * [1, 2, 3, 4, 5], y, **fit_arguments)
    assert np.count_nonzero(weaker.coef_) == 2


def test_a_path_matches_scikit_learn():
    X, y = make_problem()
    path = logistic_path(X, y, l1_ratio=0.5, alphas=[1, 30, 10])
    assert path.alphas.tolist() == [30, 10, 1]
    for alpha, coef in zip(path.alphas, path.coefs, strict=True):
        expected = SklearnLogisticRegression(
            C=1 / alpha, l1_ratio=0.5, solver="saga", tol=1e-10, max_iter=10_000, random_state=0
        ).fit(X, y)
        np.testing.assert_allclose(coef, expected.coef_, atol=1e-6)
        np.testing.assert_array_equal(coef == 0, expected.coef_ == 0)


@pytest.mark.parametrize("classes", [2, 3])
def test_cross_validation_matches_a_grid_search_that_scales_inside_each_fold(classes):
    X, y = make_problem(120, 10, classes)
    X[:30] *= 4
    alphas, folds = np.array([100, 10, 1, 0.1]), KFold(4)
    pipeline = make_pipeline(StandardScaler(), SklearnLogisticRegression(solver="newton-cholesky", tol=1e-12))
    search = GridSearchCV(pipeline, {"logisticregression__C": 1 / alphas}, scoring="neg_log_loss", cv=folds).fit(X, y)
    model = LogisticRegressionCV(alphas=alphas, cv=folds, standardize=True).fit(X, y)
    np.testing.assert_allclose(model.scores_[:, 0].mean(axis=0), search.cv_results_["mean_test_score"], rtol=1e-5)
    assert model.alpha_ == alphas[search.best_index_]
    np.testing.assert_allclose(model.predict_proba(X), search.predict_proba(X), atol=1e-5)


def test_weights_and_offsets_reach_both_sides_of_each_fold():
    X, y = make_problem()
    weights, offset = np.arange(len(y)) % 3, np.sin(np.arange(len(y)))
    folds = list(StratifiedKFold(3).split(X, y))
    model = LogisticRegressionCV(alphas=[5], l1_ratios=[0, 1], cv=folds).fit(sp.csr_array(X), y, weights, offset)
    for (train, test), score in zip(folds, -model.scores_[:, 1, 0], strict=True):
        fold = LogisticRegression(alpha=5, l1_ratio=1).fit(X[train], y[train], weights[train], offset[train])
        expected = log_loss(y[test], fold.predict_proba(X[test], offset[test]), sample_weight=weights[test])
        assert score == pytest.approx(expected, rel=1e-6)
    assert_same_fit(model, LogisticRegression(alpha=5, l1_ratio=model.l1_ratio_).fit(X, y, weights, offset))


@pytest.mark.parametrize("n_threads", [2, 3])
def test_cross_validation_is_the_same_on_any_number_of_threads(n_threads):
    X, y = make_problem(4000, 300, density=0.1)
    expected, actual = (
        LogisticRegressionCV(alphas=[40, 35, 30, 10], l1_ratios=[1], n_threads=count).fit(sp.csr_array(X), y)
        for count in (1, n_threads)
    )
    np.testing.assert_allclose(actual.scores_, expected.scores_, rtol=1e-9)
    assert_same_fit(actual, expected, 1e-9)


def test_the_one_standard_error_rule_takes_the_strongest_penalty_within_it():
    X, y = make_problem(300, 20)
    best, simple = (LogisticRegressionCV(l1_ratios=[1], rule=rule).fit(X, y) for rule in ("best", "1se"))
    folds, alphas = -best.scores_[:, 0], best.alphas_[0]
    losses_at_best = folds[:, alphas == best.alpha_]
    is_within_one_error = folds.mean(axis=0) <= losses_at_best.mean() + losses_at_best.std(ddof=1) / np.sqrt(5)
    assert simple.alpha_ == alphas[is_within_one_error].max() > best.alpha_


@pytest.mark.parametrize("rare_count", [1, 2])
def test_cross_validation_accepts_a_rare_class(rare_count):
    X, y = make_problem()
    y = np.array(["no", "yes", "odd"])[y]
    y[:rare_count] = "odd"
    model = LogisticRegressionCV(alphas=3).fit(X, y)
    assert np.isfinite(model.scores_).all()
    assert_same_fit(model, LogisticRegression(alpha=model.alpha_).fit(X, y), 1e-3)


def test_a_generated_grid_ends_where_the_folds_overfit():
    X, y = make_problem(400, 600, density=0.05)
    truncated = LogisticRegressionCV().fit(X, y)
    complete = LogisticRegressionCV(alphas=logistic_path(X, y, l1_ratio=0, alphas=30).alphas).fit(X, y)
    count = truncated.alphas_.shape[1]
    assert count < 25
    assert truncated.alpha_ == complete.alpha_
    assert len(truncated.coefs_) == truncated.n_iter_.shape[2] == count
    np.testing.assert_allclose(truncated.scores_, complete.scores_[..., :count], rtol=1e-9)
    np.testing.assert_allclose(truncated.coefs_paths_, complete.coefs_paths_[:, :, :count], atol=1e-9)
    np.testing.assert_allclose(truncated.coef_, complete.coef_, atol=1e-5)


def test_one_atypical_fold_does_not_end_the_grid():
    rng = np.random.default_rng(0)
    y = np.arange(300) % 2
    X = rng.normal(size=(300, 500)) + 0.3 * y[:, None]
    y[0] = 1 - y[0]
    rows = np.arange(300)
    folds = [(rows[1:], rows[:1])] + [(rows[rows % 20 != fold], rows[fold::20]) for fold in range(1, 20)]
    search = LogisticRegressionCV(cv=folds).fit(X, y)
    assert search.scores_.shape == (20, 1, 30)
    assert (np.diff(search.scores_[0, 0]) < 0).all()
