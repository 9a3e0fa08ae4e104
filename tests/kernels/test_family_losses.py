"""The ordinal and conditional losses and their derivatives, against mpmath at ordinary and extreme margins."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

INTERCEPTS = np.array([2.0, 1.999, -1.0, -60.0])


def open_block(extension, loss, x, labels, strata=None):
    matrix = extension.DenseMatrix(np.array(x, float)[:, None])
    return loss.block_type(matrix, np.array(labels, np.int32), loss, None, None, 0, strata)


def compute_ordinal_derivatives(label, theta):
    """Differentiate -log(P), where P is the plain difference of two sigmoids and x is 1."""
    probability, first, second = 0, np.zeros(5, object), np.zeros((5, 5), object)
    for cutpoint, sign in ((label - 1, 1), (label, -1)):
        row = np.array([1, 1, cutpoint == 1, cutpoint == 2, cutpoint == 3], object)
        p = mpmath.sigmoid(mpmath.fdot(row, theta)) if 0 <= cutpoint < 4 else mpmath.mpf(cutpoint < 0)
        probability, first = probability + sign * p, first + row * sign * p * (1 - p)
        second = second + np.outer(row, row) * sign * p * (1 - p) * (1 - 2 * p)
    gradient = -first / probability
    hessian = np.outer(gradient, gradient) - second / probability
    return float(-mpmath.log(probability)), gradient.astype(float), hessian.astype(float)


@pytest.mark.parametrize("margin", [-600, -40, -1.5, 0, 0.3, 38, 600])
@pytest.mark.parametrize("label", range(5))
def test_ordinal_row(extension, margin, label):
    theta, loss = np.array([[INTERCEPTS[0], margin, *(INTERCEPTS[1:] - INTERCEPTS[0])]]), extension.OrdinalLoss(5)
    block = open_block(extension, loss, [1], [label])
    with mpmath.workdps(700):
        value, gradient, hessian = compute_ordinal_derivatives(label, theta[0].tolist())
    actual = block.compute_loss_gradient(theta)
    assert_allclose(actual.loss, value, rtol=1e-12)
    assert_allclose(actual.gradient[0], gradient, rtol=1e-11, atol=1e-15 * min(value, 1))
    assert_allclose(block.compute_hessian(theta), hessian, rtol=1e-11, atol=1e-300)
    output, matrix = np.empty((1, 5)), extension.DenseMatrix(np.ones((1, 1)))
    extension.predict_rows(matrix, loss, theta[:, 1:2].copy(), INTERCEPTS, None, extension.LOG_PROBABILITIES, output)
    assert_allclose(
        [output[0, label], block.compute_probabilities(theta)[0, label]], [-value, np.exp(-value)], rtol=1e-11
    )


def test_unordered_cutpoints_have_an_infinite_loss(extension):
    block = open_block(extension, extension.OrdinalLoss(3), [1, 2, 3], [0, 1, 2])
    assert block.compute_loss_gradient(np.array([[0, 0, 0.1]])).loss == np.inf


def compute_conditional_derivatives(x, labels, slope):
    """Sum exp(slope * t), times 1, t and t ** 2, over the subsets of each size, where t is a subset's total of x."""
    x = list(map(mpmath.mpf, x.tolist()))
    sums = [[mpmath.mpf(size == 0), 0, 0] for size in range(labels.sum() + 1)]
    for index, value in enumerate(x):
        weight = mpmath.exp(slope * value)
        for size in range(min(index + 1, len(sums) - 1), max(0, len(sums) - 1 - len(x) + index), -1):
            (a, b, c), target = sums[size - 1], sums[size]
            sums[size] = [
                target[0] + weight * a,
                target[1] + weight * (b + value * a),
                target[2] + weight * (c + value * (2 * b + value * a)),
            ]
    (total, first, second), observed = sums[-1], mpmath.fsum(x[i] for i in np.flatnonzero(labels))
    values = mpmath.log(total) - slope * observed, first / total - observed, second / total - (first / total) ** 2
    return list(map(float, values))


@pytest.mark.parametrize(
    ("size", "event_count", "slope", "is_separated"),
    [
        (*shape, slope, is_separated)
        for shape in [(2, 1), (6, 1), (6, 5), (4, 2), (13, 5), (60, 3)]
        for slope in (0, 1, -7, 25, 400)
        for is_separated in (False, True)
    ]
    + [(500, 250, 1, False), (500, 250, -300, False)],
)
def test_conditional_stratum(extension, size, event_count, slope, is_separated):
    rng = np.random.default_rng(size)
    labels = rng.permutation(np.arange(size) < event_count)
    x = rng.uniform(size=size) + (1.2 * labels if is_separated else 0)
    block = open_block(extension, extension.ConditionalLoss(), x, labels, np.zeros(size, np.int32))
    with mpmath.workdps(400 if size < 100 else 30):
        expected = compute_conditional_derivatives(x, labels, slope)
    theta = np.array([[0.0, slope]])
    actual = block.compute_loss_gradient(theta)
    assert_allclose(actual.loss, expected[0], rtol=1e-8)
    # With several events, the derivatives' error is relative to the square root of a tiny loss.
    tolerance = 1e-13 * min(expected[0], 1) ** (1 if event_count in (1, size - 1) else 0.5)
    assert_allclose(
        [actual.gradient[0, 1], block.compute_hessian(theta)[1, 1]], expected[1:], rtol=1e-9, atol=tolerance
    )
