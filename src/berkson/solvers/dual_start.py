"""A starting point for L2-penalized fits with many columns, from coordinate ascent on the dual.

It is usually within the tolerance already, but only Newton's method decides that, and continues from it otherwise.
"""

from _queue import SimpleQueue  # `queue` would also import `threading`
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from berkson.data.dataset import Dataset
from berkson.data.matrices import Floats
from berkson.kernels import extension
from berkson.solvers.cost_model import select_strategies
from berkson.solvers.options import SolverOptions
from berkson.solvers.penalty import Penalty

_TOL_FRACTION = 0.03  # Newton's bound on the gap can be over ten times the duality gap
_MIN_ITERATION_LIMIT = 20  # a smaller `max_iter` asks for less work than the ascent takes
_MAX_DUAL_ROWS_PER_COLUMN = 1.5  # of a sparse X; with more, a small alpha slows the ascent
_MIN_TOL = 1e-14  # rounding error hides a smaller gap
_MAX_USEFUL_GAP = 0.1  # further from the optimum, the duals' coefficients are mostly noise
# With less than this many columns' worth of variance, as in unscaled tables, the rows are too correlated.
_MIN_EFFECTIVE_COLUMNS = 30


def supports_dual_start(dataset: Dataset, penalty: Penalty, options: SolverOptions) -> bool:
    """Whether the fit has a suitable dual, and solving that is likely to save time."""
    if not penalty.is_smooth or penalty.has_unpenalized_columns or options.iteration_limit < _MIN_ITERATION_LIMIT:
        return False
    return _estimate_dual_cost(dataset) < np.inf and dataset.loss.make_dual_step() is not None


def _estimate_dual_cost(dataset: Dataset) -> float:
    """Return the cost of dual coordinate ascent in iterations of L-BFGS, or inf if another strategy is faster."""
    n_rows, n_columns, output_count = dataset.n_rows, dataset.n_columns, dataset.raw_output_count
    if n_rows > n_columns * (_MAX_DUAL_ROWS_PER_COLUMN if dataset.is_sparse else 1) or dataset.partition is None:
        return np.inf
    row_ns = 60 if output_count == 1 else 150 + 5 * output_count
    if dataset.is_sparse:
        dual_ns = 15 * (n_rows * row_ns + dataset.stored_value_count * (4 + output_count / 2))
    else:
        dual_ns = n_rows * (n_rows * n_columns / 80 + 2 * n_columns + 60 * (row_ns + n_rows * output_count / 8))
    first = select_strategies(dataset, has_l1=False)[0]
    if first.use_exact_final_step or dual_ns > first.estimate_fit_time():
        return np.inf
    return dual_ns / first.iteration_ns


class DualStart:
    """Resumes from its previous solution along a path."""

    _kernel: "extension.DualAscent | None" = None
    _alpha = np.inf  # of the previous solution
    _has_stalled = False

    def __init__(self, dataset: Dataset, penalty: Penalty, fit_intercept: bool) -> None:
        self._dataset, self._fit_intercept = dataset, fit_intercept
        # The reciprocal of each column's penalty, for alpha = 1.
        self._inverse_factors = np.ones(dataset.n_columns) if penalty.factors is None else 1 / penalty.factors
        if penalty.standardize:
            self._inverse_factors /= dataset.scale**2
        if penalty.fixed is not None:
            self._inverse_factors[penalty.fixed] = 0
        with np.errstate(all="ignore"):
            mean_squares = (dataset.variance + (dataset.mean - dataset.center) ** 2) * self._inverse_factors
            self._mean_norm = float(mean_squares.sum())  # squared, of a row
            self._inverse_factors /= self._mean_norm  # which keeps float32 in range
            self._has_stalled = not ((mean_squares / self._mean_norm) ** 2).sum() * _MIN_EFFECTIVE_COLUMNS < 1
        self._has_stalled |= not 1e-100 < self._mean_norm < 1e100

    def compute_theta(self, alpha: float, tol: float) -> Floats | None:
        """Return the approximate optimum, or None if Newton's method is better off with its current iterate."""
        dataset = self._dataset
        if self._has_stalled or alpha > self._alpha:
            return None
        # Under a strong penalty L-BFGS ends sooner: its iterations grow as the root of a row's curvature over alpha.
        cost = _estimate_dual_cost(dataset)
        if 4 + 8 * (dataset.total_weight / dataset.n_rows / alpha * self._mean_norm) ** 0.5 < cost:
            return None
        self._kernel, self._alpha = self._kernel or self._create_kernel(), alpha
        target = max(_TOL_FRACTION * tol, _MIN_TOL)
        # At a slower rate, the ascent would cost more than about 200 iterations of L-BFGS.
        min_progress = 10 ** min(cost / 30, 2) if dataset.is_sparse else 3
        gap = self._kernel.maximize_objective(alpha / self._mean_norm, target, min_progress)
        self._has_stalled = not 0 <= gap <= max(tol, 1e-9)  # a smaller alpha would be slower still
        theta = self._convert_to_theta(*self._kernel.get_solution()) if 0 <= gap < _MAX_USEFUL_GAP else None
        if self._has_stalled:
            self._kernel = None
        return theta

    def _convert_to_theta(self, duals: Floats, intercepts: Floats) -> Floats:
        theta: Floats = self._dataset.sum_partitions(
            lambda block: block.multiply_transpose(duals[block.first_row : block.first_row + block.n_rows])
        )
        theta[:, 1:] *= self._inverse_factors
        theta[:, 0] = intercepts
        return theta

    def _create_kernel(self) -> "extension.DualAscent":
        dataset, block = self._dataset, self._dataset.open_whole_block()
        scale, output_count = np.sqrt(self._inverse_factors), dataset.raw_output_count
        rows: extension.DualRows
        if isinstance(block.matrix, extension.SparseMatrix):
            rows = extension.SparseDualRows(block.matrix, dataset.center, scale, output_count)
            keys = rows.keys
        else:
            assert isinstance(block.matrix, extension.DenseMatrix)
            products = extension.RowGram(block.matrix, dataset.center, scale, block.weights)
            _compute_row_gram(products, dataset)
            rows, keys = extension.GramDualRows(products.gram, output_count), products.keys
        return extension.DualAscent(block, rows, *_link_duplicate_rows(keys, block), self._fit_intercept)


def _compute_row_gram(products: "extension.RowGram", dataset: Dataset) -> None:
    """Run on the dataset's threads, each of which takes the next strip when it is free. The longest come first."""
    for method in products.copy_strip, products.multiply_strip:
        strips: SimpleQueue[int | None] = SimpleQueue()
        for strip in reversed(range(products.strip_count)):
            strips.put(strip)
        list(dataset.map_partitions(_process_strips, method, strips))


def _process_strips(_: "extension.Block", method: Callable[[int], None], strips: "SimpleQueue[int | None]") -> None:
    strips.put(None)  # ends this thread's loop, or another's
    for strip in iter(strips.get, None):
        extension.check_interrupts()
        method(strip)


def _link_duplicate_rows(keys: Floats, block: "extension.Block") -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Group the rows of positive weight by key and offset. Returns each group's first row, and each row's successor."""
    rows = np.arange(len(keys)) if block.weights is None else np.flatnonzero(block.weights)
    rows = rows[keys[rows].argsort(kind="stable")]
    is_duplicate = keys[rows[1:]] == keys[rows[:-1]]
    if block.offset is not None:
        offset = block.offset.reshape(len(keys), -1)
        is_duplicate &= (offset[rows[1:]] == offset[rows[:-1]]).all(axis=1)
    next_duplicates = np.full(len(keys), -1, np.intp)
    next_duplicates[rows[:-1][is_duplicate]] = rows[1:][is_duplicate]
    return np.sort(rows[np.append(True, ~is_duplicate)]), next_duplicates
