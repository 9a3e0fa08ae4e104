"""The objective of Firth's method: the loss minus half the log determinant of the information (Firth 1993)."""

import math
from abc import ABC, abstractmethod
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from berkson.data.dataset import Dataset
from berkson.data.matrices import Floats
from berkson.kernels import extension
from berkson.solvers.whitening import compute_block_information, run_in_basis

# Up to 32 MB of narrow, dense rows are copied into the layout that the kernel reads fastest.
_MAX_COPIED_VALUES = 1 << 22
_MAX_COPIED_COLUMNS = 128
_MIN_SEARCH_EVALUATIONS = 10
_MAX_LEVERAGE = 1 - 1e-10  # The only row of a level has a leverage of 1, up to rounding.


class WorkLimitError(Exception):
    """An evaluation would exceed the objective's `remaining_ns`."""


class Iterate(NamedTuple):
    parameters: Floats
    value: float  # infinite where the information is singular
    gradient: Floats
    penalty_gradient: Floats
    information: Floats
    penalty_hessian: Floats | None = None  # an upper bound on it, if the objective computes one


class InfluentialRow(NamedTuple):
    leverage: float
    values: Floats  # its row of Z, in the parameters' basis
    logit_gradient: float  # the derivative by its log odds of its terms in the objective
    sign: int  # 1 for an event, and otherwise -1


class SmoothObjective(ABC):
    """What `FirthSolver` and the profile search need from a function."""

    @abstractmethod
    def evaluate_at(self, parameters: Floats) -> Iterate:
        """Return the value and the derivatives."""

    def compute_step_ratio(self, parameters: Floats, step: Floats) -> float:
        """Return the factor, at least 1, by which `step` exceeds the region where a quadratic model is usable."""
        return 1.0


class FirthObjective(SmoothObjective):
    """A function of `parameters`: the coefficients of the estimated columns of Z, or of Z @ basis.T.

    A basis only adds a constant to the objective. Each evaluation subtracts `evaluation_ns` from `remaining_ns`. That
    is an estimate from the size of the problem, not a measurement, so a limit gives the same result on any machine.
    """

    remaining_ns = math.inf

    def __init__(
        self,
        dataset: Dataset,
        is_estimated: NDArray[np.bool_],
        basis: Floats | None = None,
        is_transformed: bool = False,
    ) -> None:
        """`is_transformed` means that `dataset` already has the columns Z @ basis.T."""
        self._dataset, self._is_estimated, self._basis = dataset, is_estimated, basis
        self._row_basis = basis = None if is_transformed else basis
        self._copied_rows = None
        n_rows, width = dataset.n_rows, len(is_estimated)
        self._is_sparse = dataset.is_sparse and basis is None
        if not self._is_sparse and width <= _MAX_COPIED_COLUMNS and n_rows * width <= _MAX_COPIED_VALUES:
            self._copied_rows = extension.FirthRows(list(dataset.map_partitions(_copy_rows, is_estimated, basis)))
            row_ns, overhead_ns = 8 + width * (0.6 + width / 14), 20_000
        elif self._is_sparse:
            row_ns, overhead_ns = 60 + 1.5 * (3 + dataset.stored_value_count / n_rows) ** 2, 100_000
        else:
            row_ns, overhead_ns = 60 + width * (3 + width / 7) * (1 if basis is None else 2), 100_000
        self.evaluation_ns = overhead_ns + n_rows * row_ns + width**2 * (20 + width / 18)

    @property
    def can_afford_search(self) -> bool:
        """Whether a restart, or the profile of one term, might finish within `remaining_ns`."""
        return self.remaining_ns >= _MIN_SEARCH_EVALUATIONS * self.evaluation_ns

    def convert_to_theta(self, parameters: Floats) -> Floats:
        """Return theta for the original columns."""
        return self._expand_parameters(parameters, self._basis)

    def transform_contrasts(self, contrasts: Floats) -> Floats:
        """Express each row of `contrasts`, a linear function of theta, as a function of the parameters."""
        return (contrasts if self._basis is None else contrasts @ self._basis.T)[..., self._is_estimated]

    def compute_step_ratio(self, parameters: Floats, step: Floats) -> float:
        if self._copied_rows:
            return self._copied_rows.compute_step_ratio(parameters, step)
        theta = self._expand_parameters(parameters, self._row_basis)
        theta_step = self._expand_parameters(step, self._row_basis)
        return max(self._dataset.map_partitions(_compute_step_ratio, theta, theta_step))

    def find_influential_rows(self, iterate: Iterate, min_leverage: float, count: int) -> list[InfluentialRow]:
        """Return up to `count` rows in decreasing order of leverage, except those that alone determine a parameter."""
        self._consume_work()
        if (inverse_factor := extension.invert_cholesky_factor(iterate.information)) is None:
            return []
        is_estimated, theta = self._is_estimated, self._expand_parameters(iterate.parameters, self._row_basis)
        padded_factor = np.zeros((theta.size, theta.size))
        padded_factor[np.outer(is_estimated, is_estimated)] = inverse_factor.ravel()
        arguments = padded_factor, self._expand_if_sparse(padded_factor), min_leverage, count
        parts = self._dataset.map_partitions(run_in_basis, _find_influential_rows, theta, self._row_basis, *arguments)
        rows = sorted(chain.from_iterable(parts), key=lambda row: -row.leverage)[:count]
        return [row._replace(values=row.values[is_estimated]) for row in rows]

    def evaluate_at(self, parameters: Floats) -> Iterate:
        self._consume_work()
        if self._copied_rows:
            return Iterate(parameters, *self._copied_rows.evaluate_objective(parameters))
        dataset = self._dataset
        is_estimated = self._is_estimated
        theta = self._expand_parameters(parameters, self._row_basis)
        information = dataset.sum_partitions(run_in_basis, compute_block_information, theta, self._row_basis)
        # This gives each fixed parameter a variance of 0, for less than copying the submatrix of the others would cost.
        fixed = np.flatnonzero(~is_estimated)
        information[fixed] = information[:, fixed] = 0
        information[fixed, fixed] = 1
        if (inverse_factor := extension.invert_cholesky_factor(information)) is None:
            return Iterate(parameters, math.inf, parameters, parameters, self._select_estimated(information))
        penalty = np.log(inverse_factor.diagonal()).sum()
        inverse_factor[fixed, fixed] = 0
        covariance = self._expand_if_sparse(inverse_factor)
        sums = dataset.sum_partitions(
            run_in_basis, _sum_derivatives, theta, self._row_basis, inverse_factor, covariance
        )
        loss_gradient, penalty_gradient = sums[1:3].compress(is_estimated, axis=1)
        return Iterate(
            parameters,
            float(sums[0, 0] + penalty),
            loss_gradient + penalty_gradient,
            penalty_gradient,
            self._select_estimated(information),
            self._select_estimated(sums[3:]),
        )

    def _expand_parameters(self, parameters: Floats, basis: Floats | None) -> Floats:
        theta = np.zeros((1, len(self._is_estimated)))
        theta[0, self._is_estimated] = parameters
        return theta if basis is None else theta @ basis

    def _consume_work(self) -> None:
        if self.remaining_ns < self.evaluation_ns:
            raise WorkLimitError
        self.remaining_ns -= self.evaluation_ns

    def _expand_if_sparse(self, inverse_factor: Floats) -> Floats | None:
        return extension.expand_inverse_factor(inverse_factor) if self._is_sparse else None

    def _select_estimated(self, matrix: Floats) -> Floats:
        is_estimated = self._is_estimated
        return matrix if is_estimated.all() else matrix[is_estimated].compress(is_estimated, axis=1)


def _compute_logits(block: Any, theta: Floats) -> Floats:
    logits: Floats = block.multiply_vectors(theta)[:, 0]
    return logits if block.offset is None else logits + block.offset[:, 0]


def _compute_step_ratio(block: Any, theta: Floats, step: Floats) -> float:
    logits, changes = _compute_logits(block, theta), block.multiply_vectors(step)[:, 0]
    if block.weights is not None:
        changes[block.weights == 0] = 0
    return extension.compute_firth_step_ratio(logits, changes)


def _compute_leverages(
    block: Any, theta: Floats, inverse_factor: Floats, covariance: Floats | None
) -> tuple[Floats, Floats, Floats]:
    """Return each row's leverage, and its probabilities of a non-event and of an event."""
    if covariance is not None and isinstance(block.matrix, extension.SparseMatrix):
        variances = extension.compute_sparse_row_variances(block, covariance)
    else:
        variances = extension.compute_row_variances(block, inverse_factor)
    non_events, events = block.compute_probabilities(theta).T
    if block.weights is not None:  # a row of weight 0 may hold non-finite values
        variances, non_events, events = np.where(block.weights > 0, [variances, non_events, events], 0)
        variances *= block.weights
    return variances * events * non_events, non_events, events


def _find_influential_rows(
    block: Any, theta: Floats, inverse_factor: Floats, covariance: Floats | None, min_leverage: float, count: int
) -> list[InfluentialRow]:
    leverages, _, events = _compute_leverages(block, theta, inverse_factor, covariance)
    indices = np.flatnonzero((leverages > min_leverage) & (leverages < _MAX_LEVERAGE))
    if not len(indices):
        return []
    indices = indices[np.argsort(-leverages[indices], kind="stable")[:count]]
    leverages, events, labels = leverages[indices], events[indices], block.labels[indices]
    weights = 1 if block.weights is None else block.weights[indices]
    gradients = weights * (events - labels) + leverages * (events - 0.5)
    return list(map(InfluentialRow, leverages, block.take_rows(indices), gradients, 2 * labels - 1))


def _sum_derivatives(block: Any, theta: Floats, inverse_factor: Floats, covariance: Floats | None) -> Floats:
    """Stack the loss, its gradient, and the penalty's gradient and Hessian bound, so that partitions can be summed.

    The bound is the information of the rows with their leverages as weights. It is exact for a saturated model, and
    so nearly exact for rare levels, each of which a quasi-Newton method would take an iteration to learn.
    """
    leverages, non_events, events = _compute_leverages(block, theta, inverse_factor, covariance)
    sums = block.compute_loss_gradient(theta)
    penalty_gradient = block.multiply_transpose((leverages * (events - 0.5))[:, None])
    hessian_bound = block.compute_gram(leverages * events * non_events)
    return np.vstack([np.full(theta.shape, sums.loss), sums.gradient, penalty_gradient, hessian_bound])


def _copy_rows(block: Any, is_estimated: NDArray[np.bool_], basis: Floats | None) -> list[Any]:
    """Return Z, labels, weights and offset for the rows of positive weight."""
    row_arrays = [block.labels, block.weights, block.offset]
    if block.weights is None:
        Z = block.take_rows(np.arange(block.n_rows))
    else:
        indices = np.flatnonzero(block.weights)
        Z, row_arrays = block.take_rows(indices), [None if array is None else array[indices] for array in row_arrays]
    if basis is not None:
        Z = Z @ basis.T
    return [Z if is_estimated.all() else Z.compress(is_estimated, axis=1), *row_arrays]
