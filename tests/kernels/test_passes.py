"""Every pass over the rows against NumPy, at sizes on both sides of each vector, register block and tile."""

import numpy as np
import pytest
from kernels.problems import DENSE_LAYOUTS, LAYOUTS, Problem, assert_close, make_csr

from berkson.data.matrices import open_matrix
from berkson.data.prediction import LOG_PROBABILITIES, PROBABILITIES, RAW_PREDICTIONS, predict_rows

# Rows, columns and classes.
SHAPES = [
    (1, 1, 2), (1, 9, 3), (2, 2, 2), (3, 17, 4), (5, 3, 5), (7, 8, 2), (9, 7, 9), (31, 4, 3), (33, 13, 2), (34, 25, 6),
    (127, 5, 2), (129, 33, 3), (257, 16, 2), (513, 11, 7), (1031, 1, 2), (70, 131, 2), (19, 139, 3), (40, 0, 3),
]  # fmt: skip


def check_passes(block, problem, Z):
    theta, random = problem.make_theta(), np.random.default_rng(2)
    loss, gradient = problem.compute_loss_gradient(Z, theta)
    for _ in range(2):  # a pass must leave no state that changes the next
        sums = block.compute_loss_gradient(theta)
        assert_close(sums.loss, loss)
        assert_close(sums.gradient, gradient)
    for factors in ([1], [1, -0.5, 2]):
        losses, gradients = zip(*(problem.compute_loss_gradient(Z, factor * theta) for factor in factors), strict=True)
        sums = block.compute_loss_gradients(np.multiply.outer(factors, theta))
        assert_close(sums.loss, losses)
        assert_close(sums.gradient, gradients)
    probabilities = np.exp(problem.compute_log_probabilities(Z, theta))
    assert_close(block.compute_probabilities(theta), probabilities)
    derivatives = probabilities - np.eye(problem.n_classes)[problem.labels]
    assert_close(block.compute_pointwise_gradient(theta), derivatives[:, -len(theta) :])
    assert_close(block.compute_max_raw_prediction(theta), np.abs(Z @ theta.T).max(initial=0))

    hessian, width = problem.compute_hessian(Z, theta), Z.shape[1]
    assert_close(block.compute_hessian(theta), hessian)
    diagonal_blocks = np.einsum("kikj->kij", hessian.reshape(len(theta), width, len(theta), width))
    assert_close(
        np.triu(block.compute_upper_hessian(theta, 0, False).reshape(diagonal_blocks.shape)), np.triu(diagonal_blocks)
    )
    curvatures = (probabilities * (1 - probabilities)).T[-len(theta) :] * problem.row_weights
    moments = block.compute_column_moments(theta)
    assert_close([moments.first, moments.second], [curvatures @ Z, curvatures @ Z**2])

    for count in (1, 2, 5):
        vectors, values = random.normal(size=(count, width)), random.normal(size=(len(Z), count))
        assert_close(block.multiply_vectors(vectors), Z @ vectors.T)
        assert_close(block.multiply_transpose(values), values.T @ Z)
    signed = random.normal(size=len(Z)).round(1)
    assert_close(block.compute_gram(signed), (Z.T * signed) @ Z)
    rows = random.permutation(np.tile(np.arange(len(Z)), 2))[:21]
    assert_close(block.take_rows(rows), Z[rows])


def check_statistics_and_passes(block, problem):
    mean = np.average(problem.X.astype(float), axis=0, weights=problem.row_weights)
    assert block.compute_column_statistics(True) is None
    assert_close(block.statistics.mean, mean)
    assert_close(
        block.statistics.variance, np.average((problem.X - mean) ** 2, axis=0, weights=problem.row_weights), 1e-10
    )
    assert_close(block.class_totals, np.bincount(problem.labels, problem.row_weights, problem.n_classes))
    assert_close(block.total_weight, problem.row_weights.sum())
    assert block.statistics.center.tolist() == block.statistics.mean.tolist()
    check_passes(block, problem, problem.make_design(block.statistics.center))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_passes(extension, layout, shape):
    unweighted, weighted = Problem.generate_random(*shape, weighted=False), Problem.generate_random(*shape)
    check_passes(unweighted.make_block(extension, layout), unweighted, unweighted.make_design())
    check_statistics_and_passes(weighted.make_block(extension, layout), weighted)


@pytest.mark.parametrize("layout", ["C", "Fortran", "strided", "sparse"])
@pytest.mark.parametrize("dtype", "fqlihbQLIHB?")
def test_every_dtype(extension, layout, dtype):
    problem = Problem.generate_random(67, 11, 2, weighted=False, dtype=dtype)
    check_statistics_and_passes(problem.make_block(extension, layout), problem)
    if dtype not in "f?":  # the limits distinguish signed from unsigned
        limits = np.array([[np.iinfo(dtype).min, np.iinfo(dtype).max]] * 2, dtype)
        assert np.array_equal(
            predict_rows(
                LAYOUTS[layout](limits), extension.MultinomialLoss(2), np.eye(2), np.zeros(2), None, RAW_PREDICTIONS
            ),
            limits.astype(float),
        )


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_an_empty_block_sums_to_zero(extension, layout, n_classes):
    problem = Problem.generate_random(0, 9, n_classes)
    check_passes(problem.make_block(extension, layout), problem, problem.make_design())


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_column_with_a_large_mean_keeps_its_precision(extension, layout):
    problem = Problem.generate_random(301, 10, 3)
    problem.X[:, 4] += 1.7e9
    check_statistics_and_passes(problem.make_block(extension, layout), problem)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_values_in_rows_of_weight_zero_are_ignored(extension, layout, n_classes):
    problem = Problem.generate_random(75, 10, n_classes)
    problem.weights[::3] = 0
    ordinary, theta = problem.make_block(extension, layout), problem.make_theta()
    problem.X = np.where(problem.weights[:, None] == 0, 1e300, problem.X)
    extreme = problem.make_block(extension, layout)
    assert extreme.compute_column_statistics(True) is None and ordinary.compute_column_statistics(True) is None
    for name in ("compute_loss_gradient", "compute_column_moments"):
        for field, actual in vars(getattr(extreme, name)(theta)).items():
            assert_close(actual, getattr(getattr(ordinary, name)(theta), field))
    assert not extreme.compute_pointwise_gradient(theta)[::3].any()
    for name in ("compute_hessian", "compute_max_raw_prediction", "compute_pointwise_gradient"):
        assert_close(getattr(extreme, name)(theta), getattr(ordinary, name)(theta))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("value", [np.nan, np.inf, -1e200])
def test_column_statistics_report_an_out_of_range_column(extension, layout, value):
    for column in (0, 5, 10):
        problem = Problem.generate_random(45, 11, 2)
        problem.X[44, column] = value
        assert problem.make_block(extension, layout).compute_column_statistics(True) == column


@pytest.mark.parametrize("layout", ["C", "sparse"])
def test_a_hessian_of_several_segments(extension, layout):
    problem = Problem.generate_random(90_001, 2, 2)
    hessian = problem.make_block(extension, layout).compute_hessian(problem.make_theta())
    assert_close(hessian, problem.compute_hessian(problem.make_design(), problem.make_theta()))


@pytest.mark.parametrize("layout", ["C", "Fortran", "sparse"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_sampled_sums_approximate_the_exact_sums(extension, layout, n_classes):
    problem = Problem.generate_random(20_001, 4, n_classes)
    block, theta = problem.make_block(extension, layout), problem.make_theta()
    block.compute_column_statistics(True)
    exact, sampled = block.compute_upper_hessian(theta, 0, True), block.compute_upper_hessian(theta, 1.0, True)
    assert 0 < np.abs(sampled - exact).max() < 0.1 * exact.max()
    rows, weights = block.sample_rows(4000 / n_classes / block.class_totals)
    assert len(rows) == pytest.approx(4000, rel=0.1)
    assert weights @ problem.X[rows] ** 2 == pytest.approx(problem.row_weights @ problem.X**2, rel=0.1)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_predict_rows(extension, layout):
    for shape in [(0, 3, 2), *SHAPES]:
        problem = Problem.generate_random(*shape)
        theta, Z = problem.make_theta(), problem.make_design()
        logs = problem.compute_log_probabilities(Z, theta)
        expected = {RAW_PREDICTIONS: Z @ theta.T + problem.offset, PROBABILITIES: np.exp(logs), LOG_PROBABILITIES: logs}
        for output, values in expected.items():
            assert_close(
                predict_rows(
                    LAYOUTS[layout](problem.X),
                    extension.make_loss(problem.n_classes),
                    theta[:, 1:],
                    theta[:, 0],
                    problem.offset,
                    output,
                ),
                values,
            )


@pytest.mark.parametrize("layout", DENSE_LAYOUTS)
def test_predict_rows_detects_any_non_finite_value(extension, layout):
    for row, column in np.ndindex(11, 10):
        X = np.ones((11, 10))
        X[row, column] = np.inf
        with pytest.raises(ValueError, match=f"infinity at row {row}, column {column} "):
            predict_rows(
                LAYOUTS[layout](X), extension.BinomialLoss(), np.zeros((1, 10)), np.zeros(1), None, PROBABILITIES
            )


@pytest.mark.parametrize("shape", [(1, 13), (37, 1)])
def test_a_broadcast_matrix(extension, shape):
    problem = Problem.generate_random(37, 13, 2)
    problem.X = np.broadcast_to(problem.X[: shape[0], : shape[1]], problem.X.shape)
    block = extension.Block(
        extension.DenseMatrix(problem.X), problem.labels, extension.BinomialLoss(), problem.weights, problem.offset
    )
    check_passes(block, problem, problem.make_design())


def test_select_sparse_columns(extension):
    X = Problem.generate_random(301, 7, 2).X
    actual, order = open_matrix(make_csr(X)).select_columns(np.array([-1, 0, -1, -1, 1, 2, -1], np.int32))
    kept = X[:, [1, 4, 5]]
    assert order.tolist() == sorted(range(len(X)), key=lambda row: np.count_nonzero(kept[row]))
    expected = make_csr(kept[order])
    assert [part.tolist() for part in actual] == [
        part.tolist() for part in (expected.data, expected.indices, expected.indptr)
    ]


@pytest.mark.parametrize("layout", ["sparse", "sparse slice"])
@pytest.mark.parametrize("dtype", "dfqb?")
@pytest.mark.parametrize("rows", [[], [30, 0, 7, 7]], ids=str)
def test_take_sparse_rows(extension, layout, dtype, rows):
    X = Problem.generate_random(31, 7, 2, dtype=dtype).X
    matrix, expected = open_matrix(LAYOUTS[layout](X)), make_csr(X[rows])
    parts = expected.data, expected.indices, expected.indptr
    for actual, part in zip(matrix.take_rows(np.array(rows, np.intp)), parts, strict=True):
        np.testing.assert_array_equal(actual, part, strict=True)
    for invalid_index in (-1, 31):
        with pytest.raises(IndexError, match="out of range"):
            matrix.take_rows(np.array([0, invalid_index], np.intp))


@pytest.mark.parametrize(
    ("rows", "has_duplicates"),
    [([[0, 1], [], [1, 2]], False), ([[2, 0], [0]], False), ([[], [1, 1]], True), ([[0], [], [2, 0, 2], []], True)],
)
def test_duplicate_entries_are_found(extension, rows, has_duplicates):
    indices, indptr = np.concatenate(rows).astype(np.int32), np.cumsum([0, *map(len, rows)], dtype=np.int64)
    assert extension.SparseMatrix(np.ones(len(indices)), indices, indptr, 3).has_duplicates() == has_duplicates


@pytest.mark.parametrize("dtype", "?bBiIqQfd")
def test_encode_binary_labels(extension, dtype):
    for labels in ([0, 1], [1, 0], [1] * 66 + [0], np.random.default_rng(0).integers(2, size=131)):
        classes, codes = extension.encode_binary_labels(np.array(labels, dtype))
        assert classes.dtype == dtype
        assert (classes.tolist(), codes.tolist()) == ([0, 1], list(labels))


@pytest.mark.parametrize("labels", [[], [1], [2, 2], [0, 1] * 20 + [2], [0, np.nan], [0.0, -0.0]])
def test_encode_binary_labels_returns_none_for_other_labels(extension, labels):
    assert extension.encode_binary_labels(np.array(labels, float)) is None
