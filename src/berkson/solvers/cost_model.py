"""Selects the Hessian approximation for Newton's method from a problem's size and structure.

A more accurate approximation needs fewer iterations but costs more to compute. A fit starts with the one that is
typically fastest at its size, and switches to a more accurate one once it has spent what that one would have cost.
Times are approximate nanoseconds on one core, fitted to the kernels' timings; only their ratios matter.
"""

from collections.abc import Callable
from functools import lru_cache
from math import inf
from typing import NamedTuple

from berkson.data.dataset import Dataset
from berkson.data.partition import estimate_pass_time
from berkson.kernels import extension
from berkson.solvers.many_classes import create_pooled_approximation, estimate_covariance_time, has_many_classes
from berkson.solvers.one_hot import find_one_hot_groups, is_sparse_one_hot

MAX_FACTORED_PARAMETERS = 5000  # their Hessian takes 200 MB
_TYPICAL_HESSIAN_COUNT = 2.5  # in one fit
_SAMPLES_PER_COEFFICIENT = 15  # a Hessian with this many sampled terms gains over a digit in each iteration
_SAMPLES_PER_BLOCK_COEFFICIENT = 6  # the block-diagonal approximation is inexact anyway
_MIN_SAMPLE_SIZE = 2000  # a smaller sample would save almost no time
_NEGLIGIBLE_HESSIAN_NS = 60_000  # an exact Hessian that is this fast is always worth using for the final step
_WORKING_SET_COST = 20  # in iterations: about what the rounds of a working set cost
_MIN_ROWS_PER_COEFFICIENT = 100  # for a row sample whose fit is a good starting point
_ROW_SAMPLE_DIVISOR = 16  # the sample's dozen passes then cost less than one pass over all the rows
_NEGLIGIBLE_DOUBLES = 1_000_000  # 8 MB
_MAX_SAMPLED_VALUES = 4_000_000  # 32 MB
_SEGMENT_DOUBLES = 262_144  # as in kernels/block.pyx, which adds a Gram matrix for each segment and class
_LBFGS_HISTORY_DOUBLES = 250_000  # L-BFGS keeps as many pairs as stay in cache; under L1, old pairs are of little use


class Approximation(NamedTuple):
    """A kind of `HessianApproximation`. To add one, define it here and list it in `select_strategies`."""

    typical_iterations: int  # as measured on the benchmarks
    # The integer is the L-BFGS history size.
    create: "Callable[[extension.Objective, int, Dataset], extension.HessianApproximation]"


DIAGONAL = Approximation(
    60, lambda objective, size, dataset: extension.DiagonalLbfgs(objective, size, find_one_hot_groups(dataset))
)
POOLED = Approximation(20, create_pooled_approximation)
BLOCK_DIAGONAL = Approximation(18, lambda objective, size, _: extension.CholeskyLbfgs(objective, size, False))
FULL = Approximation(10, lambda objective, size, _: extension.CholeskyLbfgs(objective, size, True))
PROXIMAL = Approximation(10, lambda objective, *_: extension.ProximalNewton(objective))  # the same under L1 or bounds


class HessianStrategy(NamedTuple):
    approximation: Approximation
    iteration_ns: float
    fixed_cost: float  # of computing the approximation, in iterations
    cost_per_term: float = 0
    term_count: float = 0  # of the exact Hessian: one for each row and pair of classes
    hessian_sample_size: float = inf  # in terms
    use_exact_final_step: bool = False
    history_size: int = 12  # of L-BFGS; a Hessian is seldom kept for more iterations
    setup_ns: float = 0  # spent once, in `Approximation.create`
    # Recomputing the approximation is scheduled as if its fixed cost were at least this, if it gains little.
    min_scheduling_cost: float = 0
    min_iteration_count: int = 0  # before a more accurate strategy may replace it

    @property
    def cost_in_iterations(self) -> float:
        return self.fixed_cost + self.cost_per_term * min(self.hessian_sample_size, self.term_count)

    def estimate_fit_time(self) -> float:
        iterations = self.approximation.typical_iterations + _TYPICAL_HESSIAN_COUNT * self.cost_in_iterations
        return self.setup_ns + self.iteration_ns * iterations


def select_strategies(dataset: Dataset, has_l1: bool) -> list[HessianStrategy]:
    """Return the strategies to try, in order of increasing accuracy. Bounds count as an L1 penalty."""
    full = _make_hessian_strategy(PROXIMAL if has_l1 else FULL, dataset, dataset.n_rows)
    if full.use_exact_final_step:
        return [full]
    output_count, width = dataset.raw_output_count, 1 + dataset.n_columns
    strategies = [_make_diagonal_strategy(dataset, has_l1)]
    if has_many_classes(dataset) and not has_l1 and width <= min(MAX_FACTORED_PARAMETERS // 2, dataset.n_rows):
        strategies.append(_make_pooled_strategy(dataset))
    if output_count > 1 and not has_l1 and output_count * width**2 <= MAX_FACTORED_PARAMETERS**2:
        strategies.append(_make_hessian_strategy(BLOCK_DIAGONAL, dataset, dataset.n_rows))
    if output_count * width <= MAX_FACTORED_PARAMETERS:
        strategies.append(full)
    if output_count > 1 and not has_l1 and len(strategies) > 1 and is_sparse_one_hot(dataset):
        # Such columns are nearly orthogonal, and a sampled Hessian is poor for their rare levels.
        return [strategies[0]._replace(min_iteration_count=100), *strategies[1:]]
    return strategies[strategies.index(min(strategies, key=HessianStrategy.estimate_fit_time)) :]


def make_exact_strategy(dataset: Dataset, has_bounds: bool = False) -> HessianStrategy:
    """For an unpenalized fit, whose standard errors and proof of overlap need the exact Hessian at any cost."""
    strategy = _make_hessian_strategy(PROXIMAL if has_bounds else FULL, dataset, dataset.n_rows)
    return strategy if strategy.use_exact_final_step else strategy._replace(use_exact_final_step=True)


def select_group_strategy(dataset: Dataset, group_count: int, has_l1: bool) -> HessianStrategy | None:
    """For fitting every group in one compiled loop. None if the groups are large enough to be fitted one by one."""
    strategy = _make_hessian_strategy(PROXIMAL if has_l1 else FULL, dataset, dataset.n_rows // group_count)
    return strategy if strategy.use_exact_final_step else None


def needs_working_set(dataset: Dataset) -> bool:
    """Whether an L1 fit has too many columns for one Hessian approximation."""
    first = select_strategies(dataset, has_l1=True)[0]
    is_expensive = first.cost_in_iterations > _WORKING_SET_COST and not first.use_exact_final_step
    return first.approximation is DIAGONAL or is_expensive


def select_row_sample_size(dataset: Dataset) -> int:
    """Return the number of rows to fit for a starting point, or 0 to start on all the rows."""
    if dataset.loss.is_stratified:
        return 0
    if (n_rows := dataset.n_rows) < _ROW_SAMPLE_DIVISOR * _MIN_SAMPLE_SIZE:
        return 0
    size = min(n_rows // _ROW_SAMPLE_DIVISOR, _MAX_SAMPLED_VALUES * n_rows // max(dataset.stored_value_count, 1))
    # A less accurate starting point still saves round trips.
    rows_per_coefficient = _MIN_ROWS_PER_COEFFICIENT // (2 if dataset.latency_ns else 1)
    min_size = max(rows_per_coefficient * dataset.raw_output_count * (1 + dataset.n_columns), _MIN_SAMPLE_SIZE)
    return size if size >= min_size else 0


def _make_diagonal_strategy(dataset: Dataset, has_l1: bool) -> HessianStrategy:
    parameter_count = dataset.raw_output_count * (1 + dataset.n_columns)
    min_size = 7 if dataset.raw_output_count == 1 else 4  # with many classes, the history dominates the memory
    history_size = min(max(_LBFGS_HISTORY_DOUBLES // parameter_count, min_size), 7 if has_l1 else 50)
    pass_ns = estimate_pass_time(
        dataset.n_rows, dataset.stored_value_count, dataset.raw_output_count, dataset.is_sparse
    )
    # Dense columns are more correlated, especially harmful under L1. That is modeled as a slower iteration.
    slowdown = 1 if dataset.is_sparse else 4 if has_l1 else 2
    iteration_ns = (pass_ns + history_size * parameter_count / 2) * slowdown + dataset.latency_ns
    # Computing the diagonal takes only two passes, but its cost is set higher because recomputing it gains little.
    return HessianStrategy(DIAGONAL, iteration_ns, 8, history_size=history_size)


def _make_pooled_strategy(dataset: Dataset) -> HessianStrategy:
    output_count, width = dataset.raw_output_count, 1 + dataset.n_columns
    pass_ns = estimate_pass_time(dataset.n_rows, dataset.stored_value_count, output_count, dataset.is_sparse)
    iteration_ns = pass_ns + output_count * width * (10 + width / 20) + dataset.latency_ns
    setup_ns = estimate_covariance_time(dataset) + 3 * width**3 / 180
    # The blocks for each class, with their factors and the threads' sums, are a last resort if they are larger than X.
    are_blocks_large = 4 * output_count * width**2 > max(dataset.stored_value_count, _NEGLIGIBLE_DOUBLES)
    strategy = HessianStrategy(POOLED, iteration_ns, 1, history_size=8, setup_ns=setup_ns, min_scheduling_cost=8)
    return strategy._replace(min_iteration_count=100 if are_blocks_large else POOLED.typical_iterations)


def _make_hessian_strategy(approximation: Approximation, dataset: Dataset, n_rows: int) -> HessianStrategy:
    output_count, width = dataset.raw_output_count, 1 + dataset.n_columns
    row_length = dataset.stored_value_count / dataset.n_rows
    return _estimate_hessian_costs(
        approximation, n_rows, output_count, width, row_length, dataset.is_sparse, dataset.latency_ns
    )


@lru_cache(maxsize=64)  # this takes several percent of a tiny fit, and resampling repeats the same shapes
def _estimate_hessian_costs(
    approximation: Approximation,
    n_rows: int,
    output_count: int,
    width: int,
    row_length: float,
    is_sparse: bool,
    latency_ns: float,
) -> HessianStrategy:
    size = output_count * width
    is_full = approximation is not BLOCK_DIAGONAL
    dimension, pairs = (size, output_count * (output_count - 1) // 2 or 1) if is_full else (width, output_count)
    pass_ns = estimate_pass_time(n_rows, n_rows * row_length, output_count, is_sparse)
    term_ns = 5 + (0.6 * row_length**2 if is_sparse else width * (0.25 + width / 70))
    factorization_ns = size * (20 + dimension * (0.5 + dimension / 180))
    segment_count = 1 if is_full else 1 + n_rows * output_count // _SEGMENT_DOUBLES
    fixed_ns = 0.7 * pass_ns + pairs * (1.5 * n_rows + segment_count * width * width) + factorization_ns
    iteration_ns = 200 + pass_ns + size * (10 + dimension * (2 if approximation is PROXIMAL else 0.25))
    is_exact = is_full and fixed_ns + term_ns * pairs * n_rows < _NEGLIGIBLE_HESSIAN_NS * (4 if n_rows < 100 else 1)
    sample_size = inf
    if not is_exact:
        if latency_ns:  # each pass is a round trip, and the Hessian must be transferred too
            pass_ns, iteration_ns = pass_ns + latency_ns, iteration_ns + latency_ns
            fixed_ns += latency_ns + 10 * size * dimension
        samples = _SAMPLES_PER_COEFFICIENT if is_full else _SAMPLES_PER_BLOCK_COEFFICIENT
        sample_size = max(samples * size, _MIN_SAMPLE_SIZE, pass_ns / 2 / term_ns)  # sampling takes a pass anyway
    fixed_cost, cost_per_term = fixed_ns / iteration_ns, term_ns / iteration_ns
    return HessianStrategy(
        approximation, iteration_ns, fixed_cost, cost_per_term, pairs * n_rows, sample_size, is_exact
    )
