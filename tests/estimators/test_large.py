"""Problems large enough for the solver to sample rows, screen columns or do without a Hessian."""

import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse as sp
from optimum import draw_labels, estimate_gap, make_problem

from berkson import CollinearityWarning, LogisticRegression, SeparationError

N_ROWS = 500_000


@pytest.fixture(scope="module")
def tall_problem():
    return make_problem(N_ROWS, 6)


def add_rare_column(rng, X, y):
    rows = rng.choice(N_ROWS, 10, replace=False)
    X[:, 2] = 0
    X[rows, 2], y[rows] = 1, [0] + [1] * 9
    return X, y, None


def make_events_rare(rng, X, y):
    return X, draw_labels(rng, X, shift=-10), None


def add_heavy_tails(rng, X, y):
    X[:, :3] = rng.standard_cauchy((N_ROWS, 3))
    return X, draw_labels(rng, np.arcsinh(X)), None


def add_large_weights(rng, X, y):
    weights = np.ones(N_ROWS)
    weights[rng.choice(N_ROWS, 5)] = 1e6
    return X, y, weights


def add_large_weights_and_rare_columns(rng, X, y):
    X *= rng.random(X.shape) < np.geomspace(0.5, 1e-4, X.shape[1])
    return add_large_weights(rng, X, y)


def shift_to_large_float32(rng, X, y):
    return (X + 1e5).astype(np.float32), y, None


def sort_by_class(rng, X, y):
    order = np.argsort(y, kind="stable")
    return X[order], y[order], None


def add_periodic_column(rng, X, y):
    X[:, 0] = np.arange(N_ROWS) % 4096 == 1
    return X, y, None


@pytest.mark.parametrize("alpha", [0, 1])
@pytest.mark.parametrize(
    "transform",
    [
        add_rare_column,
        make_events_rare,
        add_heavy_tails,
        add_large_weights,
        add_large_weights_and_rare_columns,
        shift_to_large_float32,
        sort_by_class,
        add_periodic_column,
    ],
)
def test_an_unrepresentative_row_sample_does_not_prevent_convergence(tall_problem, transform, alpha):
    data = transform(np.random.default_rng(1), *map(np.copy, tall_problem))
    assert estimate_gap(LogisticRegression(alpha=alpha).fit(*data), *data) < 1e-9


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(("l1_ratio", "alpha"), [(0, 0.1), (0.5, 2), (1, 2)])
@pytest.mark.parametrize("shape", [(200, 900, 2), (3000, 400, 2), (1500, 120, 5)], ids=str)
def test_many_columns_reach_the_optimum(shape, l1_ratio, alpha, container):
    X, y = make_problem(*shape, density=0.1)
    model = LogisticRegression(alpha=alpha, l1_ratio=l1_ratio).fit(container(X), y)
    assert estimate_gap(model, X, y) < 1e-9
    assert (model.coef_ == 0).any() == bool(l1_ratio)


def test_the_oracle_detects_a_perturbed_fit():
    X, y = make_problem(classes=3)
    model = LogisticRegression(l1_ratio=0.5).fit(X, y)
    model.coef_[0, 0] += 1e-3
    assert estimate_gap(model, X, y) > 1e-8


def test_sparse_data_too_large_to_densify():
    rng = np.random.default_rng(0)
    n_rows, n_columns = 50_000, 500_000
    X = sp.csr_array((np.ones(4 * n_rows), rng.integers(n_columns, size=4 * n_rows), 4 * np.arange(n_rows + 1)))
    y = rng.integers(2, size=n_rows)
    model = LogisticRegression().fit(X, y)
    np.testing.assert_allclose(X.T @ (y - model.predict_proba(X)[:, 1]), model.coef_[0], atol=1e-3)


def test_ten_rows_in_half_a_million_are_diagnosed(tall_problem):
    X, y = map(np.copy, tall_problem)
    X[:, 4] = 0
    X[np.flatnonzero(y)[::25_000], 4] = 1
    with pytest.raises(SeparationError) as caught:
        LogisticRegression(alpha=0).fit(X, y)
    assert caught.value.columns == [4]
    X[:, 4] = X[:, 0] - 2 * X[:, 1]
    with pytest.warns(CollinearityWarning, match="columns 0, 1, 4 "):
        LogisticRegression(alpha=0).fit(X, y)


MEMORY_SCRIPT = """
import sys
import numpy as np
from berkson import LogisticRegression

def read_kilobytes(field):
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith(field))

rng = np.random.default_rng(0)
X = np.empty((300_000, 40), sys.argv[1], sys.argv[2])
for start in range(0, len(X), 1000):
    X[start : start + 1000] = rng.integers(9, size=(1000, 40))
y = X[:, 0] + rng.integers(12, size=len(X), dtype=np.uint8) > 9
LogisticRegression().fit(X[:500], y[:500])
before = read_kilobytes("VmRSS")
for alpha in (0, 1):
    LogisticRegression(alpha=alpha).fit(X, y)
print(1024 * (read_kilobytes("VmHWM") - before) / (8 * X.size))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak resident size from /proc")
@pytest.mark.parametrize("layout", [("f8", "C"), ("f8", "F"), ("f4", "C"), ("f4", "F"), ("u1", "C")], ids=str)
def test_a_tall_fit_needs_under_a_third_of_x_in_extra_memory(layout):
    assert float(subprocess.check_output([sys.executable, "-c", MEMORY_SCRIPT, *layout])) < 1 / 3


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_correctly_classified_outlier_does_not_end_the_fit_early(l1_ratio):
    """Until it is far from the boundary, its curvature makes every step along its column look tiny."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 30))
    y = X[:, 0] + rng.logistic(size=3000) > 0
    with_outlier = LogisticRegression(l1_ratio=l1_ratio).fit(np.vstack([X, 1e10 * np.eye(30)[0]]), [*y, True])
    np.testing.assert_allclose(with_outlier.coef_, LogisticRegression(l1_ratio=l1_ratio).fit(X, y).coef_, atol=1e-4)


def make_correlated_problem(n_rows, n_columns):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_columns)) + 2 * rng.normal(size=(n_rows, 10)) @ rng.normal(size=(10, n_columns))
    return X, draw_labels(rng, X)


@pytest.mark.parametrize("alpha", [1, 2, 3, 5])
def test_a_column_with_a_late_and_small_kkt_violation_enters_the_lasso(alpha):
    X, y = make_correlated_problem(200, 900)
    assert estimate_gap(LogisticRegression(alpha=alpha, l1_ratio=1).fit(X, y), X, y) < 1e-9


def test_correlated_columns_too_many_for_a_hessian_reach_the_optimum():
    """A ridge fit lies in the span of the rows, where the oracle can compute the Hessian."""
    X, y = make_correlated_problem(150, 5200)
    model, basis = LogisticRegression().fit(X, y), np.linalg.qr(X.T)[0]
    full_coef, model.coef_ = model.coef_, model.coef_ @ basis
    outside = np.square(full_coef - model.coef_ @ basis.T).sum() / np.square(full_coef).sum()
    assert estimate_gap(model, X @ basis, y) + outside < 1e-9
