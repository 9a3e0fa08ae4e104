"""Finds the directions in which a Gram matrix is singular or ill-conditioned."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from berkson.data.dataset import Dataset
from berkson.data.matrices import Floats
from berkson.errors import ConvergenceError
from berkson.kernels import extension

# A Gram matrix squares its columns, so a relative squared residual under this has lost half its digits to rounding.
_MIN_SQUARED_RESIDUAL = 1e-9
# Vectors multiplied by the rows at once. A larger batch takes proportionally more memory and is no faster.
_BATCH_SIZE = 16


def split_batches(vectors: Floats) -> list[Floats]:
    return [vectors[start : start + _BATCH_SIZE] for start in range(0, len(vectors), _BATCH_SIZE)]


def multiply_rows(block: "extension.Block", vectors: Floats) -> Floats:
    """Return [1, X - center] @ vectors.T, with 0 for rows of weight 0, whose values may be arbitrarily large."""
    products: Floats = block.multiply_vectors(vectors)
    if block.weights is not None:
        products[block.weights == 0] = 0
    return products


def _invert_factor(correlations: Floats, ridge: float) -> Floats:
    """Invert the Cholesky factor, increasing `ridge` until it outweighs the rounding error."""
    while ridge < 1:
        inverse_factor = extension.invert_cholesky_factor(correlations + ridge * np.eye(len(correlations)))
        if inverse_factor is not None:
            return inverse_factor
        ridge *= 10
    raise ConvergenceError("The sums over the rows overflowed. Use smaller units, or smaller weights.")


class GramFactor:
    """Splits the candidate columns into an independent set, preferring low indices, and the nearly dependent rest."""

    def __init__(self, gram: Floats, is_candidate: NDArray[np.bool_], dataset: Dataset) -> None:
        """`gram` is a weighted sum over `dataset`, with an intercept and its columns for one or more classes."""
        self.gram = gram
        self.norms = np.sqrt(np.maximum(gram.diagonal(), 0))
        columns = np.flatnonzero(is_candidate & (self.norms > 0))
        # Sparse columns are centered after summation, so their rounding error is proportional to their uncentered
        # size, however small the weights are.
        mean_squares = dataset.variance + np.minimum(dataset.center**2, dataset.n_rows * dataset.variance) / 1000
        scales = np.maximum(
            self.norms, np.outer(self.norms[:: 1 + dataset.n_columns], np.sqrt(np.append(1, mean_squares))).ravel()
        )
        correlations = gram[np.ix_(columns, columns)] / scales[columns] / scales[columns, None]
        # Row j is (-c, 1) / residual, for column j regressed on the earlier ones with coefficients c.
        inverse_factor = _invert_factor(correlations, ridge=1e-13)
        is_independent = np.einsum("ij,ij->i", inverse_factor, inverse_factor) < 1 / _MIN_SQUARED_RESIDUAL
        if not is_independent.all():
            columns = columns[is_independent]
            inverse_factor = _invert_factor(correlations[np.ix_(is_independent, is_independent)], ridge=1e-15)
        self.independent_columns = columns
        self.near_dependent_columns = np.setdiff1d(np.flatnonzero(is_candidate), columns, assume_unique=True)
        self._inverse_factor = inverse_factor / scales[columns]

    def solve_system(self, targets: Floats) -> Floats:
        """Multiply each row of `targets` by the independent columns' inverse Gram matrix. Other columns get 0."""
        solution, columns = np.zeros(targets.shape), self.independent_columns
        solution[..., columns] = targets[..., columns] @ self._inverse_factor.T @ self._inverse_factor
        return solution

    def compute_residual_norms(self) -> Floats:
        """Return the residual norm of each independent column, regressed on the other independent columns."""
        norms = self.norms[self.independent_columns]
        return np.asarray(norms / np.linalg.norm(self._inverse_factor * norms, axis=0))

    def compute_residual_vectors(self, multiply_gram: Callable[[Floats], Floats]) -> Floats:
        """For each nearly dependent column, return the combination that is its residual on the independent ones.

        `multiply_gram` must compute from the rows: iterative refinement then recovers the digits that `gram` lost.
        """
        vectors = -self.solve_system(self.gram[self.near_dependent_columns])
        vectors[np.arange(len(vectors)), self.near_dependent_columns] = 1
        # A row of zeros belongs to a class that is entirely separated, and its vector is exact.
        pending = np.flatnonzero(self.gram[self.near_dependent_columns].any(axis=1))
        for _ in range(3):  # each iteration gains at least five digits, and usually all of them
            if not len(pending):
                break
            correction = self.solve_system(multiply_gram(vectors[pending]))
            vectors[pending] -= correction
            pending = pending[~(np.abs(correction) @ self.norms <= 1e-8 * (np.abs(vectors[pending]) @ self.norms))]
        return vectors
