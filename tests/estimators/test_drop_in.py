"""Code written for scikit-learn's `LogisticRegression`, with only its import changed."""

import pickle
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse as sp
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from optimum import assert_same_fit, make_problem
from scipy.optimize import minimize
from scipy.special import expit, softmax
from sklearn import exceptions, linear_model
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.ensemble import BaggingClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import berkson
from berkson import LogisticRegression, LogisticRegressionCV, OffsetScorer

X, y = make_problem()
X3, y3 = make_problem(classes=3)
ESTIMATORS = [
    LogisticRegression(),
    LogisticRegression(l1_ratio=0.5),
    LogisticRegressionCV(alphas=3),
    berkson.FirthClassifier(),
    berkson.BatchGDClassifier(),
    berkson.StochasticGDClassifier(),
]


@pytest.mark.parametrize(
    ("keywords", "equivalent"),
    [
        ({"solver": "saga", "random_state": 1, "verbose": 2, "n_jobs": -1}, {}),
        ({"solver": "liblinear", "dual": True, "intercept_scaling": 9, "multi_class": "ovr"}, {}),
        ({"penalty": "l2", "C": 0.5, "l1_ratio": None}, {"alpha": 2}),
        ({"penalty": "l1", "C": 0.1}, {"alpha": 10, "l1_ratio": 1}),
        ({"penalty": "elasticnet", "l1_ratio": 0.3}, {"l1_ratio": 0.3}),
        ({"penalty": None, "C": 0.1}, {"alpha": 0}),
        ({"tol": 0.1, "max_iter": 10}, {}),
        (linear_model.LogisticRegression().get_params(), {}),
    ],
    ids=str,
)
def test_keywords_work_in_the_constructor_set_params_and_clone(keywords, equivalent):
    expected = LogisticRegression(**equivalent).fit(X, y)
    for model in (LogisticRegression(**keywords), clone(LogisticRegression().set_params(**keywords))):
        assert_same_fit(model.fit(X, y), expected)


@pytest.mark.parametrize("estimator_class", [LogisticRegression, LogisticRegressionCV])
@pytest.mark.parametrize(
    "keywords",
    [{"multi_class": "ovr"}, {"solver": "liblinear"}, {"solver": "x"}, {"penalty": "l3"}, {"n_jobs": 0}],
    ids=str,
)
def test_rejects_keywords_that_request_another_model(estimator_class, keywords):
    with pytest.raises(ValueError, match=next(iter(keywords))):
        estimator_class(**keywords).fit(X3, y3)


def test_fit_many_rejects_one_vs_rest():
    with pytest.raises(ValueError, match="multi_class"):
        berkson.fit_many(X3, y3, np.arange(len(y3)) % 2, multi_class="ovr")


def test_penalty_overrides_l1_ratio_with_a_warning():
    with pytest.warns(UserWarning, match="overrides l1_ratio"):
        assert_same_fit(LogisticRegression(penalty="l2", l1_ratio=0.5).fit(X, y), LogisticRegression().fit(X, y))


def test_multinomial_with_two_classes_is_the_two_class_softmax():
    def compute_probabilities(theta):
        return softmax(X @ theta[2:].reshape(-1, 2) + theta[:2], axis=1)

    def compute_objective(theta):
        return log_loss(y, compute_probabilities(theta), normalize=False) + 50 / 2 * theta[2:] @ theta[2:]

    expected = compute_probabilities(minimize(compute_objective, np.zeros(2 + 2 * X.shape[1])).x)
    model = LogisticRegression(alpha=50, multi_class="multinomial").fit(X, y)
    assert_allclose(model.predict_proba(X), expected, atol=1e-5)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("solver", ["lbfgs", "newton-cg", "newton-cholesky", "saga"])
@pytest.mark.parametrize("limits", [{"tol": 1e-2}, {"tol": 1e-7}, {"max_iter": 2}, {"max_iter": 10}], ids=str)
@pytest.mark.parametrize("load", [load_breast_cancer, load_digits])
def test_ported_limits_give_no_worse_a_fit(solver, limits, load):
    X, y = (array[:300] for array in load(return_X_y=True))
    X = StandardScaler().fit_transform(X)
    models = (module.LogisticRegression(solver=solver, **limits).fit(X, y) for module in (berkson, linear_model))
    actual, expected = (log_loss(y, m.predict_proba(X), normalize=False) + (m.coef_**2).sum() / 2 for m in models)
    assert actual <= expected * (1 + 1e-13)


def test_a_named_solver_returns_the_dtype_of_x():
    models = [LogisticRegression(solver=solver).fit(X.astype(np.float32), y) for solver in ("auto", "lbfgs")]
    assert [model.coef_.dtype for model in models] == [np.float64, np.float32]
    assert_allclose(*(model.predict_proba(X) for model in models), atol=1e-6)


@pytest.mark.parametrize("container", [np.array, sp.csr_array, sp.csc_array, pd.DataFrame])
@pytest.mark.parametrize(
    ("coef", "intercept"), [(np.array([[1.0, 2.0]]), np.array([0.5])), ([[1, 2]], [0.5]), (np.array([1, 2]), 0.5)]
)
def test_assigned_coefficients_predict(coef, intercept, container):
    for model in (LogisticRegression(), LogisticRegression().fit(X3, y3)):
        model.coef_, model.intercept_, model.classes_ = coef, intercept, ["no", "yes"]
        rows = container([[1.0, 1.0], [-1.0, 0.0]])
        assert_allclose(model.predict_proba(rows)[:, 1], expit([3.5, -0.5]))
        assert model.predict(rows).tolist() == model.to_sklearn().predict(rows).tolist() == ["yes", "no"]
        with pytest.raises(ValueError, match="expecting 2 features"):
            model.predict(X)


def test_sparsify_and_densify_keep_the_predictions():
    model = LogisticRegression(alpha=20, l1_ratio=1).fit(X3, y3)
    expected = model.predict_proba(X3)
    assert sp.issparse(model.sparsify().coef_)
    assert_array_equal(model.predict_proba(X3), expected)
    assert_array_equal(model.densify().predict_proba(X3), expected)


@pytest.mark.parametrize("n_classes", [3, 4])
@pytest.mark.parametrize("by_class_weight", [False, True])
@pytest.mark.parametrize("estimator", [LogisticRegression(), LogisticRegressionCV(alphas=[1])], ids=repr)
def test_a_class_without_weight_keeps_its_column(n_classes, by_class_weight, estimator):
    X, y = make_problem(classes=n_classes)
    offset, rows = np.sin(np.arange(len(y) * n_classes)).reshape(-1, n_classes), y != 1
    model = clone(estimator).set_params(class_weight={1: 0} if by_class_weight else None)
    model.fit(X, y, None if by_class_weight else rows, offset)
    other_offset = np.delete(offset, 1, axis=1)
    other_offset = np.diff(other_offset) if n_classes == 3 else other_offset
    expected = LogisticRegression().fit(X[rows], y[rows], offset=other_offset[rows]).predict_proba(X, other_offset)
    assert_allclose(model.predict_proba(X, offset), np.insert(expected, 1, 0, axis=1), atol=1e-5)


def test_summarize_omits_a_class_without_weight():
    rows = y3 != 0
    actual = berkson.summarize(LogisticRegression(alpha=0).fit(X3, y3, rows), X3, y3, rows, weights_are="counts")
    expected = berkson.summarize(LogisticRegression(alpha=0).fit(X3[rows], y3[rows]), X3[rows], y3[rows])
    assert_allclose(actual.std_error, expected.std_error, rtol=1e-6)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_bagging_with_a_rare_class_matches_scikit_learn(n_classes):
    labels = np.where(np.arange(len(y)) < 2, 2, y * (n_classes - 2))
    actual, expected = (
        BaggingClassifier(inner, n_estimators=30, random_state=0).fit(X, labels)
        for inner in (LogisticRegression(), linear_model.LogisticRegression(tol=1e-8))
    )
    assert any(member.intercept_.min() < -39 for member in actual.estimators_)
    assert_allclose(actual.predict_proba(X), expected.predict_proba(X), atol=5e-3)


def test_one_class_with_weight_is_an_error_outside_an_ensemble():
    with pytest.raises(ValueError, match="one class among the rows whose weight is not zero"):
        LogisticRegression().fit(X, y, y)


@pytest.mark.parametrize("category", [exceptions.ConvergenceWarning, berkson.ConvergenceWarning])
@pytest.mark.parametrize("estimator_class", [LogisticRegression, berkson.BatchGDClassifier])
def test_either_librarys_warning_filter_applies(category, estimator_class):
    with warnings.catch_warnings(action="error", category=category), pytest.raises(category) as caught:
        estimator_class(max_iter=1).fit(X, y)
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), category)


def test_a_routed_offset_reaches_the_scorers():
    offset, train, test = np.sin(np.arange(len(y))), np.arange(200), np.arange(200, 300)
    direct = LogisticRegression().fit(X[train], y[train], offset=offset[train])
    expected_loss = log_loss(y[test], direct.predict_proba(X[test], offset[test]))
    arguments = {"cv": [(train, test)], "params": {"offset": offset}, "error_score": "raise"}
    with sklearn.config_context(enable_metadata_routing=True):
        model = LogisticRegression().set_fit_request(offset=True).set_score_request(offset=True)
        assert cross_val_score(model, X, y, **arguments) == direct.score(X[test], y[test], offset=offset[test])
        for estimator in (model, make_pipeline("passthrough", model)):
            scores = cross_val_score(estimator, X, y, scoring=OffsetScorer("neg_log_loss"), **arguments)
            assert scores == pytest.approx(-expected_loss)
        with pytest.raises(ValueError, match="OffsetScorer"):
            cross_val_score(model, X, y, scoring="neg_log_loss", **arguments)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_notebook_display(estimator):
    assert "Not fitted" in estimator._repr_html_()
    assert "<span>Fitted</span>" in clone(estimator).fit(X, y)._repr_html_()
    with sklearn.config_context(display="text"):
        assert estimator._repr_html_() is None


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_a_failed_refit_keeps_the_fitted_model(estimator):
    model = clone(estimator).fit(pd.DataFrame(X, columns=list("abcde")), y)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match="NaN"):
        model.fit(np.where(X > 2, np.nan, X)[:, :3], y + 5)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize("container", [pa.table, pa.record_batch])
def test_arrow_column_names_are_checked(container):
    model = LogisticRegression().fit(container({"a": X[:, 0], "b": X[:, 1]}), y)
    assert model.feature_names_in_.tolist() == ["a", "b"]
    with pytest.raises(ValueError, match="same order"):
        model.predict(container({"b": X[:, 1], "a": X[:, 0]}))


@pytest.mark.parametrize("name", ["sample_weight", "offset"])
def test_rejects_masked_values(name):
    with pytest.raises(ValueError, match=f"{name} .* row 7"):
        LogisticRegression().fit(X, y, **{name: np.ma.masked_array(np.ones(len(y), int), np.arange(len(y)) == 7)})


def test_pandas_sparse_frames_stay_sparse():
    levels = np.random.default_rng(0).integers(500, size=5000)
    frame = pd.get_dummies(pd.Series(levels), sparse=True, prefix="level").assign(dense=np.sin(levels))
    labels = (levels + (np.arange(5000) % 5 == 0)) % 2
    expected = LogisticRegression().fit(frame.to_numpy(float), labels)
    tracemalloc.start()
    try:
        model = LogisticRegression().fit(frame, labels)
        probabilities, (_, peak_bytes) = model.predict_proba(frame), tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 8 * frame.size / 4
    assert_allclose(probabilities, expected.predict_proba(frame.to_numpy(float)), atol=1e-4)


def test_a_frame_from_a_sparse_matrix_gives_its_fit():
    matrix = sp.csr_array(X * (X > 1))
    frame = pd.DataFrame.sparse.from_spmatrix(matrix).fillna(0)
    assert_same_fit(LogisticRegression().fit(frame, y), LogisticRegression().fit(matrix, y))


@pytest.mark.parametrize(
    ("estimator", "n_classes"), [*((estimator, 2) for estimator in ESTIMATORS), (ESTIMATORS[0], 3)]
)
def test_to_sklearn_works_with_skl2onnx_and_skops(estimator, n_classes):
    import onnxruntime
    import skl2onnx
    import skops.io

    X, y = make_problem(classes=n_classes)
    model = clone(estimator).fit(X, np.array(["a", "b", "c"])[y])
    converted = model.to_sklearn()
    assert type(converted) is linear_model.LogisticRegression
    assert not np.shares_memory(converted.coef_, model.coef_)
    assert_allclose(skops.io.loads(skops.io.dumps(converted)).predict_proba(X), model.predict_proba(X), atol=1e-12)
    graph = skl2onnx.to_onnx(converted, X[:1].astype(np.float32), options={"zipmap": False})
    labels, probabilities = onnxruntime.InferenceSession(graph.SerializeToString()).run(None, {"X": np.float32(X)})
    assert_array_equal(labels, model.predict(X))
    assert_allclose(probabilities, model.predict_proba(X), atol=1e-5)


def test_to_sklearn_keeps_the_penalty_and_rejects_an_offset():
    model = LogisticRegression(alpha=20, l1_ratio=0.5).fit(X, y)
    assert_allclose(clone(model.to_sklearn()).set_params(tol=1e-8).fit(X, y).coef_, model.coef_, atol=1e-5)
    with pytest.raises(ValueError, match="offset"):
        model.fit(X, y, offset=X[:, 0]).to_sklearn()
    with pytest.raises(exceptions.NotFittedError):
        LogisticRegression().to_sklearn()
