"""Every estimator, inside scikit-learn."""

import pickle

import numpy as np
import pytest
import sklearn
from optimum import assert_same_fit, make_problem
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier, StackingClassifier
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.linear_model import LogisticRegression as SklearnLogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from berkson import BatchGDClassifier, FirthClassifier, LogisticRegression, LogisticRegressionCV, StochasticGDClassifier

for_each_estimator = pytest.mark.parametrize(
    "estimator",
    [LogisticRegression(), LogisticRegressionCV(), FirthClassifier(), BatchGDClassifier(), StochasticGDClassifier()],
    ids=repr,
)


@for_each_estimator
@pytest.mark.filterwarnings("ignore")
def test_check_estimator(estimator):
    expected_failures = {}
    if isinstance(estimator, StochasticGDClassifier):
        expected_failures = {
            f"check_sample_weight_equivalence_on_{kind}_data": "one large step is not several small ones"
            for kind in ("dense", "sparse")
        }
    results = check_estimator(estimator, expected_failed_checks=expected_failures, on_fail=None)
    assert len(results) > 40
    assert {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"} == {}


@for_each_estimator
def test_a_pipeline_survives_pickling(estimator):
    X, y = make_problem()
    pipeline = pickle.loads(pickle.dumps(make_pipeline(StandardScaler(), clone(estimator)).fit(X, y)))
    scaled = StandardScaler().fit_transform(X)
    np.testing.assert_array_equal(pipeline.predict_proba(X), clone(estimator).fit(scaled, y).predict_proba(scaled))
    assert type(estimator).__name__ in pipeline._repr_html_()


@for_each_estimator
def test_routed_weights_reach_fit_and_score(estimator):
    X, y = make_problem()
    weights, train, test = 1.0 + 3 * y, np.arange(200), np.arange(200, 300)
    direct = clone(estimator).fit(X[train], y[train], weights[train])
    with sklearn.config_context(enable_metadata_routing=True):
        requester = clone(estimator).set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        requester = pickle.loads(pickle.dumps(requester))
        scores = cross_val_score(requester, X, y, cv=[(train, test)], params={"sample_weight": weights})
        with pytest.raises(ValueError, match="not explicitly set"):
            make_pipeline(clone(estimator)).fit(X, y, sample_weight=weights)
    assert scores.tolist() == [direct.score(X[test], y[test], weights[test])]


def test_a_routed_offset_reaches_fit_and_predict():
    X, y = make_problem()
    offset = np.sin(np.arange(len(y)))
    direct = LogisticRegression().fit(X, y, offset=offset)
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(LogisticRegression().set_fit_request(offset=True).set_predict_request(offset=True))
        predicted = pipeline.fit(X, y, offset=offset).predict(X, offset=offset)
    assert_same_fit(pipeline[-1], direct)
    np.testing.assert_array_equal(predicted, direct.predict(X, offset))


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    ("make_wrapper", "method"),
    [
        (lambda inner: GridSearchCV(inner, {"C": [0.001, 0.1, 10]}, scoring="neg_log_loss"), "predict_proba"),
        (lambda inner: GridSearchCV(inner, {"C": [0.001, 10]}, scoring="roc_auc_ovr"), "decision_function"),
        (CalibratedClassifierCV, "predict_proba"),
        (OneVsRestClassifier, "predict_proba"),
        (lambda inner: BaggingClassifier(inner, random_state=0), "predict_proba"),
        (lambda inner: StackingClassifier([("first", inner)], inner), "predict_proba"),
        (RFE, "predict_proba"),
        (SelectFromModel, "transform"),
    ],
)
def test_meta_estimators_give_the_same_results_as_with_scikit_learns_estimator(make_wrapper, method):
    X, y = make_problem(classes=3)
    actual, expected = (
        make_wrapper(inner).fit(X, y)
        for inner in (LogisticRegression(), SklearnLogisticRegression(solver="newton-cg", tol=1e-10))
    )
    np.testing.assert_allclose(getattr(actual, method)(X), getattr(expected, method)(X), atol=1e-5)
