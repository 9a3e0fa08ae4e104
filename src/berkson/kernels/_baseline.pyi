# The interface of every build, checked by `python -m mypy.stubtest berkson.kernels._baseline`.

from _thread import _local
from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum
from typing import Any, Final, Self, TypeAlias, final

import numpy as np
from numpy.typing import ArrayLike, NDArray
from typing_extensions import disjoint_base

from berkson.kernels.records import ColumnMoments as ColumnMoments
from berkson.kernels.records import ColumnStatistics as ColumnStatistics
from berkson.kernels.records import LossGradient as LossGradient

_Floats: TypeAlias = NDArray[np.float64]
_Int32s: TypeAlias = NDArray[np.int32]
_Indices: TypeAlias = NDArray[np.intp]
_CsrArrays: TypeAlias = tuple[NDArray[Any], _Int32s, NDArray[np.int64]]

__test__: dict[str, str]  # added by Cython
thread_state: _local

def check_interrupts() -> int: ...
def generate_row_orders(n_rows: int, shuffled: bool, seed: int) -> Iterator[_Indices]: ...
def argsort_by_length(lengths: NDArray[Any]) -> _Indices: ...
def symmetrize_matrix(matrix: _Floats) -> _Floats: ...
def encode_binary_labels(labels: NDArray[Any]) -> tuple[NDArray[Any], _Int32s] | None: ...

@final
class Arena: ...

RAW_PREDICTIONS: Final[int]
PROBABILITIES: Final[int]
LOG_PROBABILITIES: Final[int]
EVENT_PROBABILITY: Final[int]
PREDICTED_CLASS: Final[int]

@disjoint_base
class Loss:
    n_classes: Final[int]
    raw_output_count: Final[int]
    is_shift_invariant: Final[bool]
    extra_parameter_count: Final[int]
    is_stratified: Final[bool]
    has_soft_labels: Final[bool]
    block_type: Final[type[Block] | None]
    def make_dual_step(self) -> DualStep | None: ...
    def get_parameter_count(self, n_columns: int) -> int: ...
    def get_output_width(self, output: int) -> int: ...

class BinomialLoss(Loss): ...

@final
class BrierLoss(BinomialLoss): ...

@final
class SoftBinomialLoss(BinomialLoss): ...

@final
class SoftMultinomialLoss(MultinomialLoss): ...

def make_soft_loss(n_classes: int) -> Loss: ...

class MultinomialLoss(Loss):
    def __new__(cls, n_classes: int) -> Self: ...

@final
class ConditionalLoss(BinomialLoss): ...

@final
class OrdinalLoss(Loss):
    def __new__(cls, n_classes: int) -> Self: ...

def make_ordinal_loss(n_classes: int) -> Loss: ...
def make_loss(n_classes: int) -> Loss: ...
def predict_rows(
    matrix: Matrix, loss: Loss, coef: _Floats, intercept: _Floats, offset: _Floats | None, output: int, result: _Floats
) -> bool: ...

@disjoint_base
class Matrix:
    n_rows: Final[int]
    n_columns: Final[int]
    stored_value_count: Final[int]
    stored: Final[Any]  # the array, or the three CSR arrays
    def has_duplicates(self) -> bool: ...

@final
class DenseMatrix(Matrix):
    def __new__(cls, array: NDArray[Any]) -> Self: ...

@final
class SinglePrecisionMatrix(Matrix):
    def __new__(cls, array: NDArray[Any]) -> Self: ...

@final
class SparseMatrix(Matrix):
    def __new__(cls, data: NDArray[Any], indices: _Int32s, indptr: NDArray[np.int64], n_columns: int) -> Self: ...
    def select_columns(self, new_columns: _Int32s) -> tuple[_CsrArrays, _Indices]: ...
    def take_rows(self, rows: _Indices) -> _CsrArrays: ...

@disjoint_base
class LossEvaluator:
    loss: Final[Loss]
    n_rows: Final[int]
    n_columns: Final[int]
    n_classes: Final[int]
    raw_output_count: Final[int]
    total_weight: Final[float]
    class_totals: Final[_Floats]
    column_means: Final[_Floats]
    column_variances: Final[_Floats]
    column_centers: Final[_Floats]
    statistics: ColumnStatistics
    def compute_column_statistics(self, centered: bool, exact_center: bool = False) -> int | None: ...
    def find_tiny_column(self) -> int | None: ...
    def inherit_statistics(self, other: LossEvaluator, statistics: ColumnStatistics) -> None: ...
    def unpack_theta(self, theta: _Floats) -> tuple[_Floats, _Floats]: ...
    def compute_loss_gradient(self, theta: _Floats) -> LossGradient: ...
    def compute_hessian(self, theta: _Floats) -> _Floats: ...
    def compute_upper_hessian(self, theta: _Floats, threshold: float, is_full: bool) -> _Floats: ...
    def compute_column_moments(self, theta: _Floats | None, has_second: bool = True) -> ColumnMoments: ...
    def compute_max_raw_prediction(self, theta: _Floats) -> float: ...

@final
class PartitionedLossEvaluator(LossEvaluator):
    def __new__(cls, partitions: object, n_rows: int, n_columns: int, loss: Loss) -> Self: ...

@disjoint_base
class Block(LossEvaluator):
    matrix: Final[Matrix]
    labels: Final[_Int32s]
    weights: Final[_Floats | None]
    offset: Final[_Floats | None]
    strata: Final[_Int32s | None]
    first_row: Final[int]
    def __new__(
        cls,
        matrix: Matrix,
        labels: _Int32s,
        loss: Loss,
        weights: _Floats | None = None,
        offset: _Floats | None = None,
        first_row: int = 0,
        strata: _Int32s | None = None,
    ) -> Self: ...
    def compute_loss_gradients(self, thetas: _Floats) -> LossGradient: ...
    def compute_pointwise_gradient(self, theta: _Floats) -> _Floats: ...
    def compute_probabilities(self, theta: _Floats) -> _Floats: ...
    def sample_rows(self, rates: _Floats) -> tuple[_Indices, _Floats]: ...
    def multiply_vectors(self, vectors: _Floats) -> _Floats: ...
    def multiply_transpose(self, values: ArrayLike) -> _Floats: ...
    def compute_gram(self, weights: ArrayLike) -> _Floats: ...
    def take_rows(self, indices: ArrayLike) -> _Floats: ...

@final
class OrdinalBlock(Block): ...

@final
class ConditionalBlock(Block): ...

@final
class EventCountModel:
    def __new__(cls, max_row_count: int) -> Self: ...

@final
class OuterProductSum: ...

@final
class Objective:
    def __new__(cls, evaluator: LossEvaluator, fit_intercept: bool, standardize: bool) -> Self: ...
    def set_bounds(self, lower: _Floats, upper: _Floats) -> None: ...
    def set_single_precision_evaluator(self, evaluator: LossEvaluator | None) -> None: ...
    def set_penalty(
        self,
        l2_strength: float,
        l1_strength: float,
        factors: _Floats | None = None,
        fixed: NDArray[np.bool_] | None = None,
        sample: LossEvaluator | None = None,
    ) -> None: ...

@disjoint_base
class GradientDescent:
    theta: Final[_Floats]
    cost: Final[float]
    def __init__(
        self,
        objective: Objective,
        theta: _Floats,
        learning_rate: float | None,
        tol: float | None,
        compute_initial_cost: bool = True,
    ) -> None: ...
    def has_converged(self) -> bool: ...
    def has_diverged(self) -> bool: ...
    def run_iterations(self, max_iter: int) -> tuple[_Floats, _Floats]: ...

@final
class BatchGradientDescent(GradientDescent): ...

@final
class StochasticGradientDescent(GradientDescent):
    def __init__(
        self,
        objective: Objective,
        theta: _Floats,
        learning_rate: float | None,
        tol: float | None,
        shuffle: bool,
        seed: int,
        compute_initial_cost: bool = True,
        rows_seen: int | None = None,
        sparse_updater: SparseUpdater | None = None,
        map_tasks: Callable[[Callable[[bool], None], Sequence[bool]], object] | None = None,
    ) -> None: ...

def compute_initial_rate(loss: Loss, squared_norm: float, decay: float, row_count: int) -> float: ...

@final
class SparseScaling:
    center: Final[_Floats]
    scale: Final[_Floats]
    is_deferrable: Final[bool]
    def __new__(cls, center: _Floats, scale: _Floats) -> Self: ...

@final
class SparseUpdater:
    def __new__(
        cls,
        matrix: SparseMatrix,
        labels: NDArray[np.int32],
        loss: Loss,
        weights: _Floats | None,
        offset: _Floats | None,
        fit_intercept: bool,
        scaling: SparseScaling | None,
    ) -> Self: ...
    def sum_squared_norms(self) -> float: ...
    def update_coefficients(
        self, coef: _Floats, intercept: _Floats, rate: float, decay: float, shuffle: bool, seed: int
    ) -> None: ...

@disjoint_base
class HessianApproximation:
    def __new__(cls, objective: Objective) -> Self: ...

@disjoint_base
class Lbfgs(HessianApproximation):
    def __new__(cls, objective: Objective, history_size: int) -> Self: ...

@final
class CholeskyLbfgs(Lbfgs):
    def __new__(cls, objective: Objective, history_size: int, is_full_hessian: bool) -> Self: ...

@final
class DiagonalLbfgs(Lbfgs):
    def __new__(
        cls, objective: Objective, history_size: int, one_hot_groups: NDArray[np.int64] | None = None
    ) -> Self: ...

@final
class Deflation:
    def __new__(cls, objective: Objective, groups: NDArray[np.int64]) -> Self: ...

@final
class PooledLbfgs(Lbfgs):
    def __new__(
        cls,
        objective: Objective,
        history_size: int,
        compute_covariance: Callable[[], _Floats],
        map_tasks: Callable[[Callable[[int], None], Sequence[int]], object],
        thread_count: int,
    ) -> Self: ...

def compute_class_scatter(block: Block, threshold: float) -> _Floats: ...
def compute_cross_product(matrix: _Floats) -> _Floats: ...

@final
class ProximalNewton(HessianApproximation): ...

class NewtonStatus(IntEnum):
    CONVERGED = 0
    MAX_ITER_REACHED = 1
    STALLED = 2
    POSSIBLY_DEGENERATE = 3
    INVALID_GROUP = 4

@final
class NewtonSolver:
    theta: Final[_Floats]
    n_iter: Final[int]
    pass_count: Final[int]
    hessian_count: Final[int]
    penalty_fraction: Final[float]
    relative_gap: Final[float]
    def __new__(cls, objective: Objective, start: _Floats | None = None) -> Self: ...
    def set_approximation(
        self,
        approximation: HessianApproximation,
        sample_size: float,
        term_count: float,
        cost_per_term: float,
        fixed_cost: float,
    ) -> None: ...
    def set_iterate(self, theta: _Floats, is_nearby: bool = True) -> None: ...
    def finish_sample_fit(self) -> None: ...
    def minimize_objective(
        self,
        tol: float,
        max_iter: int,
        use_exact_final_step: bool = False,
        check_degeneracy: bool = False,
        is_rough: bool = False,
    ) -> NewtonStatus: ...
    def fit_groups(
        self,
        starts: NDArray[np.int64],
        tol: float,
        max_iter: int,
        check_degeneracy: bool,
        coefs: _Floats,
        intercepts: _Floats,
        statuses: _Int32s,
    ) -> None: ...

@disjoint_base
class DualStep: ...

@final
class BinomialDualStep(DualStep): ...

@final
class MultinomialDualStep(DualStep):
    def __new__(cls, n_classes: int) -> Self: ...

@final
class RowGram:
    strip_count: Final[int]
    gram: Final[_Floats]
    keys: Final[_Floats]
    def __new__(cls, matrix: DenseMatrix, center: _Floats, scale: _Floats, weights: _Floats | None) -> Self: ...
    def copy_strip(self, strip: int) -> None: ...
    def multiply_strip(self, strip: int) -> None: ...

@disjoint_base
class DualRows: ...

@final
class SparseDualRows(DualRows):
    keys: Final[_Floats]
    def __new__(cls, matrix: SparseMatrix, center: _Floats, scale: _Floats, raw_output_count: int) -> Self: ...

@final
class GramDualRows(DualRows):
    def __new__(cls, gram: _Floats, raw_output_count: int) -> Self: ...

@final
class DualAscent:
    epoch_count: Final[int]
    def __new__(
        cls,
        block: Block,
        rows: DualRows,
        active_rows: NDArray[np.intp],
        next_duplicates: NDArray[np.intp],
        fit_intercept: bool,
    ) -> Self: ...
    def maximize_objective(self, alpha: float, tol: float, min_progress: float) -> float: ...
    def get_solution(self) -> tuple[_Floats, _Floats]: ...

def invert_cholesky_factor(matrix: _Floats) -> _Floats | None: ...
def invert_positive_definite(matrix: _Floats) -> _Floats | None: ...
def expand_inverse_factor(factor_array: _Floats) -> _Floats: ...

@final
class CholeskyFactor:
    is_positive_definite: Final[bool]
    def __new__(cls, matrix: _Floats) -> Self: ...
    def solve_system(self, vector: _Floats) -> _Floats: ...

def compute_row_variances(block: Block, inverse_factor: _Floats) -> _Floats: ...
def compute_sparse_row_variances(block: Block, covariance: _Floats) -> _Floats: ...
def compute_firth_step_ratio(logits: _Floats, changes: _Floats) -> float: ...
def update_firth_correction(
    information: _Floats, correction: _Floats, step: _Floats, gradient_change: _Floats
) -> _Floats: ...

@final
class FirthRows:
    def __new__(cls, parts: list[list[Any]]) -> Self: ...
    def evaluate_objective(self, theta: _Floats) -> tuple[float, _Floats, _Floats, _Floats]: ...
    def compute_step_ratio(self, theta: _Floats, step: _Floats) -> float: ...

@final
class ExpressionProgram:
    def __new__(cls, input_count: int, output_count: int) -> Self: ...
    def append_constant(self, value: float) -> int: ...
    def append_operation(self, operator: str, first: int, second: int = 0) -> int: ...
    def append_piecewise(self, operand: int, origins: tuple[float, ...], pieces: _Floats) -> int: ...
    def append_summand(self, factor: int, code: int, coef: _Floats) -> None: ...
    def add_summands(self, totals: list[float], values: list[float]) -> list[float]: ...
