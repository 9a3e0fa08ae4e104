"""The losses against mpmath, in units in the last place. Beyond 708 the results are subnormal, and beyond 745 zero."""

from functools import cache

import mpmath
import numpy as np
import pytest
from kernels.problems import Problem, assert_close

from berkson.data.prediction import EVENT_PROBABILITY, LOG_PROBABILITIES, PROBABILITIES, predict_rows

RANDOM = np.random.default_rng(0)
EDGES = [0, 5e-324, 1e-300, 1e-17, 36.7, 37.5, 708.3, 709.8, 744.4, 745.1, 745.2, 799, 800, 801, 1e4, 1e18, 1.7e308]
# The breakpoints of the range reductions in exp and log1p.
BREAKPOINTS = [*(np.log(2) * (np.arange(40) + 0.5)), -np.log(np.sqrt(2) - 1)]
MAGNITUDES = np.concatenate(
    [EDGES, BREAKPOINTS, RANDOM.uniform(0, 4, 300), RANDOM.uniform(0, 820, 300), np.logspace(-18, 2, 99)]
)
LOGITS = np.concatenate([MAGNITUDES, -MAGNITUDES])


def make_softmax_logits(n_classes):
    """Multiples of 2**-20, so that their differences are exact and all of the error is the kernel's."""
    scales = np.repeat([0.01, 1, 5, 30, 400, 1e6], 20)[:, None]
    logits = np.round(RANDOM.normal(size=(len(scales), n_classes)) * scales * 2**20) / 2**20
    ties = np.zeros((4, n_classes))
    ties[1], ties[2, 1:], ties[3, -1] = 1e300, 800, -1e300
    return np.vstack([logits, ties])


RAW_PREDICTIONS = {
    2: np.column_stack([np.zeros_like(LOGITS), LOGITS]),
    3: make_softmax_logits(3),
    11: make_softmax_logits(11),
}
MAX_ULPS = {2: 3, 3: 4, 11: 6}


@cache
def compute_expected(n_classes):
    """Each class's probability, its logarithm, and the probability minus 1."""
    results = []
    with mpmath.workdps(30):
        for logits in RAW_PREDICTIONS[n_classes].tolist():
            exponentials = [mpmath.exp(max(mpmath.mpf(logit) - max(logits), -5000)) for logit in logits]
            for k, exponential in enumerate(exponentials):
                others = mpmath.fsum(exponentials[:k] + exponentials[k + 1 :])
                gap = mpmath.mpf(max(logits)) - logits[k]
                log = -gap - mpmath.log(exponential + others) if gap else -mpmath.log1p(others)
                results.append([exponential / (exponential + others), log, -others / (exponential + others)])
    return np.array(results, object).T.reshape(3, -1, n_classes)


def count_ulps(actual, expected):
    assert np.isfinite(actual).all()
    with mpmath.workdps(30):
        errors = np.abs(expected - actual.astype(object)) / np.spacing(np.abs(expected.astype(float))).astype(object)
    return float(errors.max())


def predict_output(extension, n_classes, output):
    logits = RAW_PREDICTIONS[n_classes][:, 1:] if n_classes == 2 else RAW_PREDICTIONS[n_classes]
    return predict_rows(
        logits, extension.make_loss(n_classes), np.eye(logits.shape[1]), np.zeros(logits.shape[1]), None, output
    )


@pytest.mark.parametrize("n_classes", RAW_PREDICTIONS)
def test_probabilities(extension, n_classes):
    assert (
        count_ulps(predict_output(extension, n_classes, PROBABILITIES), compute_expected(n_classes)[0])
        <= MAX_ULPS[n_classes]
    )


def test_event_probability(extension):
    assert count_ulps(predict_output(extension, 2, EVENT_PROBABILITY), compute_expected(2)[0][:, 1:]) <= MAX_ULPS[2]


@pytest.mark.parametrize("n_classes", RAW_PREDICTIONS)
def test_log_probabilities(extension, n_classes):
    assert (
        count_ulps(predict_output(extension, n_classes, LOG_PROBABILITIES), compute_expected(n_classes)[1])
        <= MAX_ULPS[n_classes]
    )


@pytest.mark.parametrize(("n_classes", "label"), [(2, 0), (2, 1), (3, 0), (3, 1), (3, 2), (11, 0), (11, 10)])
def test_losses_and_derivatives(extension, n_classes, label):
    # With one row of zeros, the intercepts are the raw predictions, and their gradient is the pointwise gradient.
    block = extension.Block(
        extension.DenseMatrix(np.zeros((1, 1))), np.array([label], np.int32), extension.make_loss(n_classes)
    )
    outputs = np.s_[:, -block.raw_output_count :]
    sums = [block.compute_loss_gradient(np.column_stack([row, 0 * row])) for row in RAW_PREDICTIONS[n_classes][outputs]]
    probabilities, logs, minus_one = compute_expected(n_classes)
    derivatives = np.where(np.arange(n_classes) == label, minus_one, probabilities)
    assert count_ulps(np.array([result.loss for result in sums]), -logs[:, label]) <= MAX_ULPS[n_classes]
    assert count_ulps(np.array([result.gradient[:, 0] for result in sums]), derivatives[outputs]) <= MAX_ULPS[n_classes]


@pytest.mark.parametrize("weighted", [False, True])
def test_brier_loss(extension, weighted):
    problem = Problem.generate_random(301, 9, 2, weighted)
    Z, theta, matrix = problem.make_design(), problem.make_theta(), extension.DenseMatrix(problem.X)
    block = extension.Block(matrix, problem.labels, extension.BrierLoss(), problem.weights, problem.offset)
    p = np.exp(problem.compute_log_probabilities(Z, theta)[:, 1])
    sums, errors = block.compute_loss_gradient(theta), p - problem.labels
    assert_close(sums.loss, problem.row_weights @ errors**2 / 2)
    assert_close(sums.gradient, [(problem.row_weights * errors * p * (1 - p)) @ Z])


def test_probabilities_are_not_clamped(extension):
    actual = predict_rows(
        np.array([[-800.0], [-740.0], [0.0], [40.0]]),
        extension.BinomialLoss(),
        np.ones((1, 1)),
        np.zeros(1),
        None,
        PROBABILITIES,
    )
    assert actual[0].tolist() == [1, 0]
    assert 0 < actual[1, 1] < 1e-320
    assert actual[2].tolist() == [0.5, 0.5]
    assert actual[3, 1] == 1
    assert 0 < actual[3, 0] < 1e-17


def test_an_overflowing_logit_gives_probability_one(extension):
    actual = predict_rows(
        np.array([[1e308], [-1e308]]), extension.BinomialLoss(), np.array([[10.0]]), np.zeros(1), None, PROBABILITIES
    )
    assert actual.tolist() == [[0, 1], [1, 0]]
