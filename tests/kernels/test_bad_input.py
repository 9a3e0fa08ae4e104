"""No input may crash the process. `make sanitize` runs these where any out-of-bounds access is fatal."""

import contextlib
import warnings

import numpy as np
import pytest
from kernels.problems import Problem, assert_close, make_csr

import berkson
from berkson.data.csr import Csr

pytestmark = pytest.mark.usefixtures("extension")

PROBLEM = Problem.generate_random(40, 9, 2)


def corrupt_array(array, position, value):
    array = array.copy()
    array[position] = value
    return array


def generate_corrupt_matrices():
    data, indices, indptr = (getattr(make_csr(PROBLEM.X), name) for name in ("data", "indices", "indptr"))
    for position in (0, 100, -1):
        for index in (-1, 9, 2**31 - 1, -(2**31)):
            yield data, corrupt_array(indices, position, index), indptr
        yield data, corrupt_array(indices.astype(np.int64), position, 2**32 + 1), indptr
    for position in (0, 20, -1):
        for start in (-1, len(data) + 1, 2**62, -(2**63)):
            yield data, indices, corrupt_array(indptr, position, start)
    yield data, indices, indptr[::-1]
    yield data, indices, indptr[:-1]
    yield data, indices, indptr[:0]
    yield data[:-1], indices, indptr
    yield data, indices[:-1], indptr
    yield data[:-1], indices[:-1], indptr


def generate_api_calls(X, y):
    yield lambda: berkson.LogisticRegression().fit(X, y)
    yield lambda: berkson.LogisticRegressionCV(alphas=2, cv=2).fit(X, y)
    yield lambda: berkson.FirthClassifier().fit(X, y)
    yield lambda: berkson.logistic_path(X, y, l1_ratio=1, alphas=2)
    yield lambda: berkson.fit_many(X, y, np.arange(len(y)) % 2)
    yield lambda: berkson.hypothesis(np.ones(10), X)
    yield lambda: berkson.cost(np.ones(10), X, y)
    yield lambda: berkson.LogisticRegression().fit(PROBLEM.X, PROBLEM.labels).predict(X)
    yield lambda: berkson.summarize(berkson.LogisticRegression(alpha=0).fit(PROBLEM.X, PROBLEM.labels), X, y)
    yield lambda: berkson.cross_check(berkson.LogisticRegression().fit(PROBLEM.X, PROBLEM.labels), X, y)


def test_sparse_indices_out_of_range_are_rejected():
    for arrays in generate_corrupt_matrices():
        for call in generate_api_calls(Csr(*arrays, PROBLEM.X.shape), PROBLEM.labels):
            with pytest.raises(ValueError, match="not a valid sparse matrix"):
                call()


@pytest.mark.parametrize("index", [-1, 10**6])
@pytest.mark.parametrize(
    ("layout", "name"),
    [(layout, name) for layout in ("csr", "csc", "bsr") for name in ("indices", "indptr")]
    + [("coo", "row"), ("coo", "col")],
)
def test_a_corrupt_scipy_matrix_is_rejected(layout, name, index):
    X = pytest.importorskip("scipy.sparse").csr_array(PROBLEM.X).asformat(layout)
    getattr(X, name)[1] = index
    for call in generate_api_calls(X, PROBLEM.labels):
        with pytest.raises(ValueError, match=r"ind(ex|ices|ptr)"):
            call()


def make_unaligned(array):
    shifted = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    shifted[...] = array
    return shifted


@pytest.mark.parametrize(
    "convert",
    [make_unaligned, lambda array: array.astype(array.dtype.newbyteorder()), lambda array: array[::-1].copy()[::-1]],
    ids=["not aligned", "byte-swapped", "reversed"],
)
def test_unusual_memory_layouts_give_the_same_result(convert):
    arrays, csr = (PROBLEM.X, PROBLEM.labels, PROBLEM.weights, PROBLEM.offset), make_csr(PROBLEM.X)
    expected = berkson.LogisticRegression().fit(*arrays)
    probabilities = expected.predict_proba(PROBLEM.X, PROBLEM.offset)
    for X in (convert(PROBLEM.X), Csr(convert(csr.data), convert(csr.indices), convert(csr.indptr), csr.shape)):
        model = berkson.LogisticRegression().fit(X, *map(convert, arrays[1:]))
        assert_close(model.coef_, expected.coef_, 1e-9)
        assert_close(model.predict_proba(X, convert(PROBLEM.offset)), probabilities, 1e-9)


def test_a_block_accepts_misaligned_parameters_and_statistics(extension):
    expected, actual, theta = PROBLEM.make_block(extension), PROBLEM.make_block(extension), PROBLEM.make_theta()
    expected.compute_column_statistics(True)
    actual.statistics = extension.ColumnStatistics(*map(make_unaligned, expected.statistics))
    for name in ("compute_hessian", "compute_probabilities", "compute_pointwise_gradient"):
        assert_close(getattr(actual, name)(make_unaligned(theta)), getattr(expected, name)(theta), 0)
    assert actual.compute_loss_gradient(make_unaligned(theta)).loss == expected.compute_loss_gradient(theta).loss


@pytest.mark.parametrize("shape", [(0, 9), (40, 0), (0, 0), (1, 9)])
def test_too_little_data_is_rejected(shape):
    estimators = "LogisticRegression LogisticRegressionCV FirthClassifier BatchGDClassifier StochasticGDClassifier"
    for name in estimators.split():
        with pytest.raises(ValueError, match=r"minimum of 1|one class"):
            getattr(berkson, name)().fit(np.ones(shape), PROBLEM.labels[: shape[0]])


@pytest.mark.parametrize("shape", [(1, 8), (1, 10), (0, 9), (3, 9), (8,)])
def test_coefficients_of_the_wrong_shape_are_rejected(shape):
    model = berkson.LogisticRegression().fit(PROBLEM.X, PROBLEM.labels)
    model.coef_ = np.ones(shape)
    for X in (PROBLEM.X, make_csr(PROBLEM.X)):
        with pytest.raises(ValueError):
            model.predict_proba(X)


def test_the_kernels_validate_their_arguments(extension):
    def make_block(labels=PROBLEM.labels, n_classes=2, weights=None, offset=None):
        return extension.Block(
            extension.DenseMatrix(PROBLEM.X), labels, extension.make_loss(n_classes), weights, offset
        )

    for call in (
        lambda: extension.DenseMatrix(PROBLEM.X[0]),
        lambda: extension.DenseMatrix(PROBLEM.X.astype(np.float16)),
        lambda: extension.DenseMatrix(make_unaligned(PROBLEM.X)),
        lambda: extension.Block(None, PROBLEM.labels, extension.BinomialLoss()),
        lambda: extension.Block(extension.DenseMatrix(PROBLEM.X), PROBLEM.labels, None),
        lambda: extension.Block(extension.DenseMatrix(PROBLEM.X), PROBLEM.labels, extension.Loss()),
        lambda: make_block(labels=corrupt_array(PROBLEM.labels, -1, 2)),
        lambda: make_block(labels=corrupt_array(PROBLEM.labels, -1, -1)),
        lambda: make_block(labels=PROBLEM.labels[1:]),
        lambda: make_block(n_classes=1),
        lambda: make_block(weights=PROBLEM.weights.astype(np.float32)),
        lambda: make_block(n_classes=3, offset=PROBLEM.offset),
        lambda: make_block().compute_loss_gradient(np.zeros(9)),
        lambda: make_block().compute_loss_gradient(None),
        lambda: make_block().compute_hessian(np.zeros(20)[::2]),
        lambda: make_block().compute_gram(np.ones(39)),
        lambda: make_block().take_rows([40]),
        lambda: make_block().take_rows([-1]),
        lambda: extension.symmetrize_matrix(np.ones((3, 2))),
    ):
        with pytest.raises((TypeError, ValueError, IndexError)):
            call()


EXTREMES = [0, 1, -1, 5e-324, 1e-160, 1e-30, 1e30, 1e139, 1e160, -1.7e308, np.inf, np.nan]


def make_extreme_fit(random):
    """Return a model and arguments for its `fit`, some of whose entries are extreme values."""

    def draw_values(*shape, low=-2.0):
        values = random.uniform(low, 2, shape).round(random.choice([0, 9]))
        is_extreme = random.random(shape) < random.choice([0, 0, 0, 0.05, 1])
        return np.where(is_extreme, random.choice(EXTREMES), values)

    n_rows, n_columns, n_classes = random.choice([2, 3, 9, 33]), random.choice([1, 2, 9, 17]), random.choice([2, 2, 3])
    alpha, intercept = random.choice([0, 0, 1e-300, 1, 1, 1e300]), random.random() < 0.7
    common = {"alpha": alpha, "fit_intercept": intercept, "standardize": random.random() < 0.5}
    model = random.choice([
        berkson.LogisticRegression(**common, max_iter=20),
        berkson.LogisticRegression(**common, max_iter=20, l1_ratio=1, penalty_factor=draw_values(n_columns, low=0)),
        berkson.FirthClassifier(fit_intercept=intercept),
        berkson.BatchGDClassifier(**common, max_iter=5),
        berkson.StochasticGDClassifier(**common, max_iter=2),
    ])  # fmt: skip
    X = draw_values(n_rows, n_columns)
    X = make_csr(X) if random.random() < 0.3 and not hasattr(model, "learning_rate") else X
    offset = draw_values(n_rows, 1 if n_classes == 2 else n_classes)
    return model, (X, np.arange(n_rows) % n_classes, draw_values(n_rows, low=0), offset)


@pytest.mark.parametrize("seed", range(4))
def test_extreme_values_give_finite_coefficients_or_an_error(seed):
    random, fitted_count = np.random.default_rng(seed), 0
    for case in range(100):
        model, arguments = make_extreme_fit(random)
        with contextlib.suppress(ValueError, berkson.ConvergenceError), warnings.catch_warnings(action="ignore"):
            model.fit(*arguments)
            assert np.isfinite(model.coef_).all() and np.isfinite(model.intercept_).all(), (case, model)
            fitted_count += 1
    assert fitted_count > 20
