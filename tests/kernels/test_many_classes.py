"""The float32 passes and the pooled covariance against NumPy."""

import numpy as np
import pytest
from kernels.problems import DENSE_LAYOUTS, Problem, assert_close

from berkson.data.dataset import Dataset
from berkson.data.partition import Partition
from berkson.solvers.many_classes import compute_within_class_covariance

# Rows, columns and classes, on both sides of each vector, register block, batch and tile.
SHAPES = [(1, 1, 3), (15, 7, 4), (17, 8, 5), (127, 9, 6), (128, 24, 7), (129, 25, 9), (300, 49, 13), (70, 131, 34)]


def open_single_precision_block(extension, problem, layout="C"):
    statistics = problem.make_block(extension)
    statistics.compute_column_statistics(True)
    matrix = extension.SinglePrecisionMatrix(DENSE_LAYOUTS[layout](problem.X))
    block = extension.Block(matrix, problem.labels, statistics.loss, problem.weights, problem.offset)
    block.statistics = statistics.statistics
    return block


def check_single_precision_passes(block, problem, weight_scale=1.0):
    theta, Z = problem.make_theta(), problem.make_design(block.statistics.center)
    loss, gradient = problem.compute_loss_gradient(Z, theta)
    for _ in range(2):  # a pass must leave no state that changes the next
        sums = block.compute_loss_gradient(theta)
        assert_close(sums.loss / weight_scale, loss, 1e-6)
        assert_close(sums.gradient / weight_scale, gradient, 2e-6)
    p = np.exp(problem.compute_log_probabilities(Z, theta))
    first = block.compute_column_moments(theta, False).first / weight_scale
    assert_close(first, ((p * (1 - p)).T * problem.row_weights) @ Z, 2e-6)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("layout", DENSE_LAYOUTS)
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int16])
def test_single_precision_passes(extension, shape, layout, dtype):
    problem = Problem.generate_random(*shape, weighted=dtype != np.float32, dtype=dtype)
    check_single_precision_passes(open_single_precision_block(extension, problem, layout), problem)


def test_columns_are_centered_before_rounding(extension):
    problem = Problem.generate_random(200, 20, 6)
    problem.X += 1e9
    check_single_precision_passes(open_single_precision_block(extension, problem), problem)


@pytest.mark.parametrize("scale", [1e-60, 1e60])
def test_weights_may_exceed_the_float32_range(extension, scale):
    problem, scaled = Problem.generate_random(200, 20, 6), Problem.generate_random(200, 20, 6)
    scaled.weights *= scale
    check_single_precision_passes(open_single_precision_block(extension, scaled), problem, scale)


@pytest.mark.parametrize("layout", ["C", "Fortran"])
def test_rows_without_weight_may_overflow(extension, layout):
    problem, overflowing = Problem.generate_random(200, 20, 6), Problem.generate_random(200, 20, 6)
    problem.weights[7] = overflowing.weights[7] = 0
    overflowing.X[7] = 1e100
    check_single_precision_passes(open_single_precision_block(extension, overflowing, layout), problem)


@pytest.mark.parametrize(("n_rows", "tolerance"), [(300, 5e-3), (40_000, 0.1)])  # the second is sampled
def test_within_class_covariance(extension, n_rows, tolerance):
    random = np.random.default_rng(0)
    labels, weights = random.integers(5, size=n_rows).astype(np.int32), random.uniform(0.5, 2, n_rows)
    X = random.normal(size=(n_rows, 70)) + random.normal(size=(n_rows, 1)) + random.normal(size=(5, 70))[labels]
    means = np.array([np.average(X[labels == k], 0, weights[labels == k]) for k in range(5)])
    with Dataset.from_partition(Partition(X, labels, weights), extension.make_loss(5)) as dataset:
        dataset.compute_column_statistics()
        covariance = compute_within_class_covariance(dataset)
    assert_close(covariance, np.cov((X - means[labels]).T, aweights=weights, bias=True), tolerance)
