"""Raw predictions, probabilities or classes for the rows of X."""

from typing import Any

import numpy as np

from berkson.data.csr import Csr
from berkson.data.matrices import (
    Floats,
    Matrix,
    check_finite,
    check_indices,
    count_stored_values,
    open_matrix,
    slice_rows,
    split_rows,
)
from berkson.data.partition import estimate_pass_time
from berkson.data.threads import ThreadPool, count_threads
from berkson.kernels import extension

RAW_PREDICTIONS = extension.RAW_PREDICTIONS
PROBABILITIES = extension.PROBABILITIES
LOG_PROBABILITIES = extension.LOG_PROBABILITIES
EVENT_PROBABILITY = extension.EVENT_PROBABILITY
PREDICTED_CLASS = extension.PREDICTED_CLASS

# Threads are started for a single pass, which amortizes their cost only over this many values, read or written.
_MIN_THREADED_VALUES = 1_000_000


def predict_rows(
    X: Matrix,
    loss: "extension.Loss",
    coef: Floats,
    intercept: Floats,
    offset: Floats | None,
    output: int,
    n_threads: int | None = None,
) -> Floats:
    """Return an array of shape (n_rows, loss.get_output_width(output)). X comes from `as_matrix`."""
    n_rows = X.shape[0]
    result = np.empty((n_rows, loss.get_output_width(output)))
    coef, intercept = np.ascontiguousarray(coef, float), np.ascontiguousarray(intercept, float)
    if offset is not None:
        offset = np.ascontiguousarray(offset, float)
    if n_rows < 100 or count_stored_values(X) + result.size < _MIN_THREADED_VALUES:
        is_finite = extension.predict_rows(open_matrix(X), loss, coef, intercept, offset, output, result)
    else:

        def predict_range(row_range: tuple[int, int]) -> bool:
            rows = slice(*row_range)
            matrix, range_offset = open_matrix(slice_rows(X, *row_range)), None if offset is None else offset[rows]
            return extension.predict_rows(matrix, loss, coef, intercept, range_offset, output, result[rows])

        work_ns = estimate_pass_time(n_rows, count_stored_values(X), len(coef), isinstance(X, Csr))
        with ThreadPool(count_threads(n_threads, work_ns / 2)) as pool:
            is_finite = all(pool.map(predict_range, split_rows(X, pool.size)))
    if not is_finite:
        check_finite(X)
        if np.isnan(result).any():
            raise ValueError("The raw predictions overflow: X has values far outside the range of the training data")
    return result


def apply_inverse_link(loss: "extension.Loss", raw_predictions: Floats, intercept: Floats | None = None) -> Floats:
    """Convert (n_rows, raw_output_count) raw predictions to (n_rows, n_classes) probabilities.

    They include the intercepts. A loss with extra parameters takes those from `intercept`.
    """
    count = loss.raw_output_count
    shifts = intercept - intercept[0] if intercept is not None and loss.extra_parameter_count else np.zeros(count)
    no_columns = np.empty((len(raw_predictions), 0))
    return predict_rows(no_columns, loss, np.empty((count, 0)), shifts, raw_predictions, PROBABILITIES)


def multiply_with_scipy(X: Any, coef: Floats) -> Floats | None:
    """Return X @ coef.T for a CSC or COO matrix, faster than converting it to CSR, or None if X is invalid."""
    if X.shape[1:] != coef.shape[1:] or X.dtype.kind not in "biuf":
        return None
    check_indices(X)
    products = np.asarray(X @ coef.T, float).reshape(X.shape[0], len(coef))
    return products if np.isfinite(products).all() else None
