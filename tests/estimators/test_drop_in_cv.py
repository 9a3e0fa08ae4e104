"""`LogisticRegressionCV` against scikit-learn's."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn
from numpy.testing import assert_allclose
from optimum import make_problem
from sklearn import linear_model
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold
from sklearn.pipeline import make_pipeline

from berkson import LogisticRegression, LogisticRegressionCV, plot_path

X, y = make_problem()


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "options",
    [
        {"Cs": 4, "scoring": "neg_log_loss"},
        {"Cs": [1.0, 0.001, 0.1], "scoring": "accuracy"},
        {"Cs": [0.01, 0.1, 1], "scoring": "balanced_accuracy", "refit": False, "fit_intercept": False},
        {"Cs": [0.3, 1], "l1_ratios": [0.2, 0.8], "scoring": "neg_log_loss", "solver": "saga", "fit_intercept": False},
        {"Cs": [0.03, 1], "scoring": "neg_log_loss", "use_legacy_attributes": True},
    ],
    ids=str,
)
def test_attributes_match_scikit_learns(options, n_classes):
    X, y = make_problem(classes=n_classes)
    defaults = {"cv": StratifiedKFold(3), "l1_ratios": [0], "solver": "newton-cg", "use_legacy_attributes": False}
    options = defaults | {"tol": 1e-9, "max_iter": 5000} | options
    actual, expected = (cls(**options).fit(X, y) for cls in (LogisticRegressionCV, linear_model.LogisticRegressionCV))
    assert actual.n_iter_.shape == expected.n_iter_.shape
    for name in ("C_", "Cs_", "l1_ratio_", "l1_ratios_", "scores_", "coefs_paths_", "coef_", "intercept_"):
        values = [getattr(model, name) for model in (actual, expected)]
        if isinstance(values[1], dict):
            assert values[0].keys() == values[1].keys()
            values = [list(value.values()) for value in values]
        assert_allclose(*values, atol=2e-5, err_msg=name)
    assert actual.score(X, y) == pytest.approx(expected.score(X, y))


def test_a_named_solver_makes_a_count_mean_scikit_learns_grid():
    assert_allclose(LogisticRegressionCV(alphas=3, solver="lbfgs", cv=None).fit(X, y).Cs_, [1e-4, 1, 1e4])


@pytest.mark.parametrize("container", [np.array, sp.coo_array])
def test_a_scorer_gets_weights_offsets_and_string_labels(container):
    weights, offset, labels = 1.0 + np.arange(len(y)) % 3, np.sin(np.arange(len(y))), np.array(["no", "yes"])[y]
    folds = list(KFold(3).split(X))
    model = LogisticRegressionCV(Cs=[1], cv=folds, scoring="roc_auc").fit(container(X), labels, weights, offset)
    for (train, test), score in zip(folds, model.scores_.ravel(), strict=True):
        fold = LogisticRegression().fit(X[train], y[train], weights[train], offset[train])
        expected = roc_auc_score(y[test], fold.decision_function(X[test], offset[test]), sample_weight=weights[test])
        assert score == pytest.approx(expected)


@pytest.mark.parametrize("cv", [GroupKFold(3), 3])
def test_groups_stay_in_one_fold(cv):
    groups, seen = np.arange(len(y)) % 12, []

    def record_groups(model, X, y):
        seen.extend(np.unique(X[:, 0]))
        return 0.0

    with sklearn.config_context(enable_metadata_routing=True):
        make_pipeline(LogisticRegressionCV(Cs=[1], cv=cv, scoring=record_groups)).fit(
            np.c_[groups, X], y, groups=groups
        )
    assert sorted(seen) == list(range(12))


@pytest.mark.parametrize("scoring", [None, "accuracy", "neg_brier_score"])
def test_a_training_fold_may_lack_a_class(scoring):
    labels = np.where(np.arange(len(y)) < 3, 2, y)
    model = LogisticRegressionCV(Cs=[0.1, 1], cv=KFold(3), scoring=scoring).fit(X, labels)
    assert np.isfinite(model.scores_).all()
    assert model.coefs_paths_.shape == (3, 1, 2, 3, 6)
    if scoring is None:
        expected = log_loss(y[3:100], LogisticRegression().fit(X[100:], y[100:]).predict_proba(X[3:100]))
        assert -model.scores_[0, 0, 1] == pytest.approx(expected, rel=1e-5)


def test_a_fold_with_one_training_class_is_not_counted():
    model = LogisticRegressionCV(alphas=3).fit(X, np.arange(len(y)) == 0)
    assert np.isnan(model.scores_).any(axis=(1, 2)).sum() == 1
    assert model.alpha_ == model.alphas_[0, np.nanmean(model.scores_, axis=0).argmax()]


@pytest.mark.parametrize("name", ["binary", "multinomial"])
def test_the_scores_of_a_released_pickle_are_migrated_once(name):
    model = pickle.loads((Path(__file__).parent / f"pickles_0_1_0/cross_validation_{name}.pickle").read_bytes())
    model = pickle.loads(pickle.dumps(model))
    assert model.scores_.shape == (model.cv, *model.alphas_.shape)
    assert (model.scores_ < 0).all()
    if model.rule == "best":
        assert model.alphas_.flat[model.scores_.mean(axis=0).argmax()] == model.alpha_
    assert model.C_ in model.Cs_
    assert plot_path(model).get_xscale() == "log"
