import json
from dataclasses import asdict

import numpy as np
import pytest
from sklearn import metrics

from berkson.inference.metrics import compute_metrics, compute_roc_curve


def make_predictions(n_classes, ties, weighted):
    rng = np.random.default_rng(n_classes)
    probabilities = rng.dirichlet(np.ones(n_classes), 12 if ties else 500)
    if ties:
        probabilities = probabilities[rng.integers(12, size=500)]
    labels = (probabilities.cumsum(axis=1) < rng.random((500, 1))).sum(axis=1)
    return labels, probabilities, rng.integers(4, size=500) * 0.7 if weighted else None


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("ties", [False, True])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_metrics_match_scikit_learn(n_classes, ties, weighted):
    labels, probabilities, weights = make_predictions(n_classes, ties, weighted)
    actual = compute_metrics(labels, probabilities, weights)
    options = {"sample_weight": weights}
    scores = probabilities[:, 1] if n_classes == 2 else probabilities
    predicted = probabilities.argmax(axis=1)
    assert actual.log_loss == pytest.approx(metrics.log_loss(labels, probabilities, **options), rel=1e-12)
    assert actual.accuracy == pytest.approx(metrics.accuracy_score(labels, predicted, **options), rel=1e-12)
    assert actual.auc == pytest.approx(metrics.roc_auc_score(labels, scores, multi_class="ovr", **options), rel=1e-12)
    assert actual.brier == pytest.approx(metrics.brier_score_loss(labels, scores, **options), rel=1e-12)
    np.testing.assert_allclose(actual.confusion, metrics.confusion_matrix(labels, predicted, **options))


def test_probability_at_the_threshold_predicts_the_event():
    assert compute_metrics([0, 1, 1], [[0.8, 0.2], [0.7, 0.3], [0.1, 0.9]], threshold=0.3).confusion == [[1, 0], [0, 2]]


def test_metrics_are_finite_for_one_class_and_zero_probability():
    result = compute_metrics([1, 1], [[1.0, 0.0], [0.0, 1.0]])
    assert json.loads(json.dumps(asdict(result), allow_nan=False))["auc"] is None
    assert result.log_loss > 300


@pytest.mark.parametrize(
    ("labels", "weights", "message"),
    [([0], None, "each row"), ([0, 2], None, "class indices"), ([0, 1], [0, 0], "no rows")],
)
def test_rejects_invalid_input(labels, weights, message):
    with pytest.raises(ValueError, match=message):
        compute_metrics(labels, [[0.5, 0.5]] * 2, weights)


@pytest.mark.parametrize("ties", [False, True])
def test_roc_curve_matches_scikit_learn(ties):
    labels, probabilities, _ = make_predictions(2, ties, False)
    weights = np.linspace(1, 2, len(labels))
    expected = metrics.roc_curve(labels, probabilities[:, 1], sample_weight=weights, drop_intermediate=False)
    np.testing.assert_allclose(compute_roc_curve(labels, probabilities[:, 1], weights), expected[:2])
