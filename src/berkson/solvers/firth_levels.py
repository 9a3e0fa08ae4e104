"""A starting point for Firth's method, accurate enough to finish in a step, when one category has hundreds of levels.

The category's block of the information is diagonal. Eliminating it costs levels x other columns^2 per iteration,
instead of columns^3, and L-BFGS replaces the dense quasi-Newton update.
"""

import math
from collections import deque
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from berkson.data.csr import Csr
from berkson.data.dataset import Dataset
from berkson.data.matrices import Floats, take_columns
from berkson.kernels import extension

_MIN_LEVEL_COUNT = 150  # With fewer, the general solver's iterations are as fast.
_MIN_LEVEL_FRACTION = 0.4  # of the columns
_FINAL_DECREMENT = 1e-14
_NOISE_DECREMENT = 1e-6  # Below this, rounding error in the objective can hide its decrease.
_MAX_EVALUATIONS = 250
_HISTORY_SIZE = 40


class _Elimination(NamedTuple):
    """A weighted Gram matrix of the level indicators and Z, with the levels eliminated."""

    totals: Floats  # the weight of each level
    means: Floats  # (levels, columns of Z)
    inverse_factor: Floats  # of the Gram matrix of Z minus those means

    def solve_system(self, vector: Floats) -> Floats:
        level_part, other_part = np.split(vector, [len(self.totals)])
        solution = self.inverse_factor @ (other_part - level_part @ self.means) @ self.inverse_factor
        return np.concatenate([level_part / self.totals - self.means @ solution, solution])


class _Iterate(NamedTuple):
    parameters: Floats  # the coefficients of the levels, and then of Z
    value: float
    gradient: Floats
    hessian_bound: _Elimination


class _LevelObjective:
    """Firth's objective, with Z holding the intercept and the other columns. The last code means no estimated level."""

    def __init__(self, others: Dataset, codes: NDArray[np.intp], level_count: int) -> None:
        X = others.partition and others.partition.X
        assert isinstance(X, Csr)
        self._block, self._codes, self._level_count = others.open_whole_block(), codes, level_count
        self._center, self._values, self._rows = others.center, X.data, np.arange(len(codes)).repeat(np.diff(X.indptr))
        self._cells = codes[self._rows] * others.n_columns + X.indices  # in a matrix of codes by columns
        self._weights = np.ones(len(codes)) if self._block.weights is None else self._block.weights
        self.offset = np.zeros(len(codes)) if self._block.offset is None else self._block.offset[:, 0]

    def multiply_rows(self, parameters: Floats) -> Floats:
        level_coefs, theta = np.split(parameters, [self._level_count])
        return np.asarray(self._block.multiply_vectors(theta[None])[:, 0] + np.append(level_coefs, 0)[self._codes])

    def evaluate_at(self, parameters: Floats) -> _Iterate | None:
        block, weights, logits = self._block, self._weights, self.multiply_rows(parameters) + self.offset
        event_losses, non_event_losses = np.logaddexp(0, -logits), np.logaddexp(0, logits)
        events, curvatures = np.exp(-event_losses), np.exp(-event_losses - non_event_losses)
        if (information := self._eliminate_levels(weights * curvatures)) is None:
            return None
        leverages = weights * curvatures * self._compute_row_variances(information)
        if (hessian_bound := self._eliminate_levels((weights + np.clip(leverages, 0, 1)) * curvatures)) is None:
            return None
        scores = weights * (events - block.labels) + leverages * (events - 0.5)
        gradient = np.concatenate([self._sum_by_level(scores), block.multiply_transpose(scores[:, None])[0]])
        penalty = np.log(information.inverse_factor.diagonal()).sum() - np.log(information.totals).sum() / 2
        value = (weights * np.where(block.labels, event_losses, non_event_losses)).sum() + penalty
        return _Iterate(parameters, float(value), gradient, hessian_bound)

    def _sum_by_level(self, values: Floats) -> Floats:
        return np.asarray(np.bincount(self._codes, values, self._level_count + 1)[:-1], float)

    def _eliminate_levels(self, weights: Floats) -> _Elimination | None:
        totals, shape = self._sum_by_level(weights), (self._level_count + 1, len(self._center))
        if not totals.min() > 1e-100:
            return None
        sums = np.bincount(self._cells, self._values * weights[self._rows], math.prod(shape)).reshape(shape)[:-1]
        means = np.column_stack([np.ones(len(totals)), sums / totals[:, None] - self._center])
        scaled_means = means * np.sqrt(totals)[:, None]
        factor = extension.invert_cholesky_factor(self._block.compute_gram(weights) - scaled_means.T @ scaled_means)
        return None if factor is None else _Elimination(totals, means, factor)

    def _compute_row_variances(self, information: _Elimination) -> Floats:
        """A row z of a level has the variance 1 / total + (z - mean) @ covariance @ (z - mean)."""
        covariance = extension.expand_inverse_factor(information.inverse_factor)
        products = information.means @ covariance
        constants = 1 / information.totals + (products * information.means).sum(axis=1)
        constants -= 2 * (products[:, 0] - products[:, 1:] @ self._center)
        cell_products = np.append(products[:, 1:], np.zeros(len(self._center)))[self._cells]
        variances = extension.compute_sparse_row_variances(self._block, covariance)
        variances -= 2 * np.bincount(self._rows, self._values * cell_products, len(variances))
        return np.asarray(variances + np.append(constants, 0)[self._codes])


def fit_many_levels(dataset: Dataset, is_estimated: NDArray[np.bool_], theta: Floats) -> Floats | None:
    """Return a better start than `theta`, which has only an intercept, or None if the dataset has no such category."""
    partition = dataset.partition
    if partition is None or not isinstance(X := partition.X, Csr) or not is_estimated[0]:
        return None
    if dataset.n_columns < _MIN_LEVEL_COUNT or (partition.weights is not None and not partition.weights.all()):
        return None
    entries = slice(X.indptr[0], X.indptr[-1])
    rows, columns = np.arange(dataset.n_rows).repeat(np.diff(X.indptr)), X.indices[entries]
    is_level = is_estimated[1:] & _find_widest_category(rows, columns, X.data[entries], dataset.n_columns)
    if (level_count := int(is_level.sum())) < max(_MIN_LEVEL_COUNT, _MIN_LEVEL_FRACTION * dataset.n_columns):
        return None
    codes, is_level_entry = np.full(dataset.n_rows, level_count), is_level[columns]
    codes[rows[is_level_entry]] = (is_level.cumsum() - 1)[columns[is_level_entry]]
    other_columns = np.flatnonzero(is_estimated[1:] & ~is_level)
    other_X, order = take_columns(dataset.open_whole_block().matrix, other_columns)
    others = Dataset.from_partition(partition.replace_matrix(other_X, order), dataset.loss, 1)
    others.compute_column_statistics()
    start = np.zeros(level_count + 1 + len(other_columns))
    start[level_count] = theta[0, 0]
    parameters = _run_lbfgs(_LevelObjective(others, codes[order], level_count), start)
    coef = np.zeros((1, dataset.n_columns))
    coef[0, is_level] = parameters[:level_count]
    coef[:, other_columns], intercept = others.unpack_theta(parameters[None, level_count:])
    return dataset.pack_theta(coef, intercept)


def _find_widest_category(
    rows: NDArray[np.intp], columns: NDArray[np.int32], values: Floats, n_columns: int
) -> NDArray[np.bool_]:
    """Return the mask of the longest range of 0/1 columns of which no row stores two."""
    first_columns = np.zeros(n_columns, columns.dtype)  # of the longest such range that ends at each column
    is_same_row = rows[1:] == rows[:-1]
    previous, current = columns[:-1][is_same_row], columns[1:][is_same_row]
    if (previous >= current).any():  # unsorted indices
        return np.zeros(n_columns, bool)
    np.maximum.at(first_columns, current, previous + 1)
    first_columns[columns[values != 1]] = columns[values != 1] + 1
    indices, first_columns = np.arange(n_columns), np.maximum.accumulate(first_columns)
    last_column = (indices - first_columns).argmax()
    return np.asarray((first_columns[last_column] <= indices) & (indices <= last_column))


def _run_lbfgs(objective: _LevelObjective, start: Floats) -> Floats:
    """Return the last accepted parameters, whether or not they have converged."""
    if (iterate := objective.evaluate_at(start)) is None:
        return start
    history: deque[tuple[Floats, Floats]] = deque(maxlen=_HISTORY_SIZE)
    step, ratio = None, 1.0
    for _ in range(_MAX_EVALUATIONS):
        if step is None:
            step = _compute_lbfgs_step(iterate, history)
            if not (decrement := -step @ iterate.gradient) > _FINAL_DECREMENT:
                break
            logits = objective.multiply_rows(iterate.parameters) + objective.offset
            ratio = extension.compute_firth_step_ratio(logits, objective.multiply_rows(step))
            step /= ratio
        trial, derivative = objective.evaluate_at(iterate.parameters + step), step @ iterate.gradient
        if trial is None or not (
            trial.value <= iterate.value + 1e-4 * derivative
            or (decrement < _NOISE_DECREMENT and step @ trial.gradient < -derivative)
        ):
            step /= 2
            continue
        if ratio > 1:  # the curvatures change too much for the history to remain valid
            history.clear()
        elif step @ (gradient_change := trial.gradient - iterate.gradient) > 0:
            history.append((step, gradient_change))
        iterate, step = trial, None
    return iterate.parameters


def _compute_lbfgs_step(iterate: _Iterate, history: deque[tuple[Floats, Floats]]) -> Floats:
    step, coefficients = -iterate.gradient, []
    for previous_step, gradient_change in reversed(history):
        coefficients.append(previous_step @ step / (previous_step @ gradient_change))
        step -= coefficients[-1] * gradient_change
    step = iterate.hessian_bound.solve_system(step)
    for previous_step, gradient_change in history:
        step += (coefficients.pop() - gradient_change @ step / (previous_step @ gradient_change)) * previous_step
    return step
