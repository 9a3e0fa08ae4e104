"""A change of basis for nearly collinear columns, whose Gram matrix would lose most of its significant digits."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from berkson.data.matrices import Floats
from berkson.data.partition import Partition
from berkson.kernels import extension

_MAX_VARIANCE_INFLATION = 1e7  # A variance inflation factor of 10^k costs k of 16 digits, so this leaves nine.
_RIDGE = 1e-12  # Keeps the factorization positive definite despite rounding. Approximate whitening is sufficient.


def needs_whitening(information: Floats, inverse: Floats | None) -> bool:
    """Whether `information` is singular (`inverse` is None) or too ill-conditioned to invert accurately."""
    return inverse is None or bool(inverse.diagonal().dot(information.diagonal()) > _MAX_VARIANCE_INFLATION)


def make_whitening_basis(gram: Floats, is_estimated: NDArray[np.bool_]) -> Floats:
    """Return a lower triangular matrix that makes the estimated columns of Z nearly orthonormal, intercept aside."""
    basis, submatrix = np.zeros_like(gram), np.ix_(is_estimated, is_estimated)
    inverse_factor = extension.invert_cholesky_factor(gram[submatrix] + np.diag(_RIDGE * gram.diagonal()[is_estimated]))
    basis[submatrix] = np.eye(is_estimated.sum()) if inverse_factor is None else inverse_factor
    basis[0, 0] = 1
    return basis


def run_in_basis(block: Any, task: Callable[..., Any], theta: Floats, basis: Floats | None, *args: Any) -> Any:
    """Run `task(block, theta, *args)` on the columns Z @ basis.T, with the raw predictions as their offset."""
    if basis is None:
        return task(block, theta, *args)
    width = 1 + block.n_columns  # the loss's extra parameters keep their coordinates
    columns, raw_predictions = block.multiply_vectors(basis[1:width, :width]), block.multiply_vectors(theta[:, :width])
    if block.offset is not None:
        raw_predictions += block.offset
    if block.weights is not None:  # a row of weight 0 may overflow
        columns[block.weights == 0] = raw_predictions[block.weights == 0] = 0
    whitened = Partition(columns, block.labels, block.weights, raw_predictions, block.strata)
    return task(whitened.open_block(block.loss, block.first_row), theta * (np.arange(theta.shape[1]) >= width), *args)


def compute_block_information(block: Any, theta: Floats) -> Any:
    return block.compute_hessian(theta)
