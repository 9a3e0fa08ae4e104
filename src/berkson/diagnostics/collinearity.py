"""Finds the columns that are linear combinations of others, over the rows of positive weight."""

from collections.abc import Iterable

import numpy as np

from berkson.data.dataset import Dataset
from berkson.data.matrices import Floats
from berkson.diagnostics.null_space import GramFactor, multiply_rows, split_batches
from berkson.kernels import extension

# A column is aliased if its relative residual on the others is under this. Rounding a sum of columns to float32
# leaves about half as much, and Newton's method can still resolve twice as much.
_ALIASING_TOLERANCE = 5e-8
# The rounding error of a stored value or a short sum, relative to its magnitude and not to its standard deviation.
_ROUNDING_ERROR = 2 * float(np.finfo(float).eps)


def _compute_gram(block: "extension.Block") -> Floats:
    """Positive weights count as 1: they do not change the rank, and uneven ones would worsen the conditioning."""
    return block.compute_gram(np.ones(block.n_rows) if block.weights is None else (block.weights > 0).astype(float))


def _multiply_gram(block: "extension.Block", vectors: Floats) -> Floats:
    return np.vstack([block.multiply_transpose(multiply_rows(block, batch)) for batch in split_batches(vectors)])


def _compute_squared_norms(block: "extension.Block", vectors: Floats) -> Floats:
    batches = (multiply_rows(block, batch) for batch in split_batches(vectors))
    return np.concatenate([np.einsum("ij,ij->j", values, values) for values in batches])


def _compute_qr_factor(block: "extension.Block", vectors: Floats) -> Floats:
    """Return R of the combinations' QR factorization, which keeps their inner products without squaring them."""
    return np.asarray(np.linalg.qr(multiply_rows(block, vectors), mode="r"))


def _merge_qr_factors(factors: Iterable[Floats], width: int) -> Floats:
    merged = np.empty((0, width))
    for factor in factors:
        merged = np.asarray(np.linalg.qr(np.vstack([merged, factor]), mode="r"))
    return merged


def _orthogonalize_residuals(
    residuals: Floats, vectors: Floats, rounding_errors: Floats, tolerances: Floats
) -> tuple[Floats, Floats]:
    """Run Gram-Schmidt. Returns the updated vectors, and each one's remaining norm, or 0 if it is aliased."""
    remaining_norms = np.zeros(len(vectors))
    for index in range(len(vectors)):
        norm = np.linalg.norm(residuals[:, index])
        if norm > tolerances[index] + np.abs(vectors[index]) @ rounding_errors:
            remaining_norms[index] = norm
            projections = residuals[:, index] / norm @ residuals[:, index + 1 :] / norm
            residuals[:, index + 1 :] -= np.outer(residuals[:, index], projections)
            vectors[index + 1 :] -= np.outer(projections, vectors[index])
    return vectors, remaining_norms


def find_dependencies(dataset: Dataset, columns: Iterable[int], fit_intercept: bool) -> tuple[list[int], list[int]]:
    """Return those of `columns` that are in any dependency, and the later ones whose removal gives full rank."""
    indices = np.fromiter(columns, dtype=np.intp)
    if not len(indices):
        return [], []
    if len(indices) < dataset.n_columns:
        dataset = dataset.select_columns(indices)

    gram = dataset.sum_partitions(_compute_gram)
    deviations, abs_mean = np.sqrt(dataset.variance), np.abs(dataset.mean)
    is_constant = deviations <= _ROUNDING_ERROR / 2 * abs_mean if fit_intercept else (deviations == 0) & (abs_mean == 0)
    factor = GramFactor(gram, np.append(fit_intercept, ~is_constant), dataset)
    candidates = factor.near_dependent_columns
    is_aliased = np.append(False, is_constant)
    is_involved = is_aliased.copy()

    if len(candidates):
        vectors = factor.compute_residual_vectors(lambda vectors: dataset.sum_partitions(_multiply_gram, vectors))
        rounding_errors = _ROUNDING_ERROR * (factor.norms + np.append(0, np.abs(dataset.center)) * factor.norms[0])
        tolerances = _ALIASING_TOLERANCE * factor.norms[candidates]
        residual_norms = np.zeros(len(gram))
        residual_norms[factor.independent_columns] = factor.compute_residual_norms()

        # Most candidates have a residual within tolerance. The others may still depend on one another.
        candidate_norms = np.sqrt(dataset.sum_partitions(_compute_squared_norms, vectors))
        is_undecided = candidate_norms > tolerances + np.abs(vectors) @ rounding_errors
        if is_undecided.any():
            qr_factors = dataset.map_partitions(_compute_qr_factor, vectors[is_undecided])
            residuals = _merge_qr_factors(qr_factors, int(is_undecided.sum()))
            vectors[is_undecided], remaining_norms = _orthogonalize_residuals(
                residuals, vectors[is_undecided], rounding_errors, tolerances[is_undecided]
            )
            residual_norms[candidates[is_undecided]] = remaining_norms

        is_dependent = residual_norms[candidates] == 0
        is_aliased[candidates[is_dependent]] = True
        # A column is involved if the residual would exceed its tolerance without it.
        is_significant = np.abs(vectors) * residual_norms > (tolerances + np.abs(vectors) @ rounding_errors)[:, None]
        is_involved = is_aliased | is_significant[is_dependent].any(axis=0)
    return indices[is_involved[1:]].tolist(), indices[is_aliased[1:]].tolist()
