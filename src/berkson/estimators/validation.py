"""Validating and converting arguments. The caller's arrays are never modified."""

from math import inf
from typing import Any

import numpy as np
from numpy.typing import NDArray

from berkson.data.csr import Csr
from berkson.data.matrices import Floats, Matrix, as_matrix
from berkson.solvers.bounds import Bounds
from berkson.solvers.options import MIN_TOL, SolverOptions
from berkson.solvers.penalty import Penalty

_INTEGERS = (int, np.integer)
_REALS = (float, np.floating, *_INTEGERS)


def convert_to_matrix(X: Any) -> Matrix:
    if type(X) is not np.ndarray and hasattr(X, "iat") and X.ndim == 2:
        # By default pandas creates a Python object for every value of a frame with mixed or nullable dtypes.
        dtypes = set(X.dtypes.tolist())
        if any(hasattr(dtype, "fill_value") for dtype in dtypes) and (matrix := _convert_sparse_frame(X)) is not None:
            return matrix
        is_homogeneous = all(
            isinstance(dtype, np.dtype) and (dtype.kind != "b" or len(dtypes) == 1) for dtype in dtypes
        )
        if not is_homogeneous and all(dtype.kind in "biuf" for dtype in dtypes):
            X = X.to_numpy(float, na_value=np.nan)
    return as_matrix(X)


def _convert_sparse_frame(frame: Any) -> Csr | None:
    """Return a pandas frame with sparse columns as a sparse matrix, or None unless it is numeric and mostly zero."""
    row_parts, value_parts = [], []
    for _, series in frame.items():
        if series.dtype.kind not in "biuf":
            return None
        if hasattr(series.dtype, "fill_value") and series.dtype.fill_value == 0:
            rows, values = series.array.sp_index.to_int_index().indices, series.array.sp_values
        else:
            values = series.to_numpy(float, na_value=np.nan)
            rows = np.flatnonzero(values)
            values = values[rows]
        row_parts.append(rows)
        value_parts.append(values)
    rows, n_rows = np.concatenate(row_parts), len(frame)
    if 2 * len(rows) > frame.size:
        return None
    columns = np.arange(len(row_parts), dtype=np.int32).repeat(list(map(len, row_parts)))
    order, indptr = rows.argsort(kind="stable"), np.append(0, np.bincount(rows, minlength=n_rows).cumsum())
    return Csr(np.concatenate(value_parts, dtype=float)[order], columns[order], indptr.astype(np.int64), frame.shape)


def validate_features(X: Any) -> Matrix:
    matrix = as_matrix(X) if type(X) is np.ndarray else convert_to_matrix(X)
    check_not_empty(matrix.shape)
    return matrix


def check_not_empty(shape: tuple[int, ...]) -> None:
    if 0 in shape:
        axis_name = "feature" if shape[0] else "sample"
        raise ValueError(f"Found array with 0 {axis_name}(s) (shape={shape}) while a minimum of 1 is required.")


def get_feature_names(X: Any) -> NDArray[np.object_] | None:
    """Return a data frame's column names, if they are all strings."""
    columns = getattr(X, "column_names" if hasattr(type(X), "column_names") else "columns", None)  # Arrow's are arrays
    if columns is None:
        return None
    names = np.asarray(columns, dtype=object)
    return names if all(isinstance(name, str) for name in names) else None


def validate_sample_weight(sample_weight: Any, n_rows: int) -> Floats:
    weights = validate_non_negative("sample_weight", sample_weight, n_rows, "row")
    check_total_weight(weights)
    return weights


def check_total_weight(weights: Floats) -> None:
    if not weights.any():
        raise ValueError("Every weight is zero: sample_weight must contain at least one non-zero number")


def convert_to_floats(values: Any) -> Floats:
    """A masked value becomes NaN; `np.asarray` would use the number under the mask."""
    if type(values) is not np.ndarray and hasattr(values, "filled"):
        values = values.astype(float).filled(np.nan)
    return np.asarray(values, float)


def validate_non_negative(name: str, argument: Any, length: int, axis_name: str) -> Floats:
    values = convert_to_floats(argument)
    if values.shape not in ((), (length,)):
        raise ValueError(f"{name} needs one value for each {axis_name}: its shape is {values.shape}, not ({length},)")
    values = np.require(values, requirements=("C", "A")) if values.ndim else np.full(length, values)
    if not 0 <= values.min() <= values.max() < inf:
        index = int(np.argmin((values >= 0) & (values < inf)))
        raise ValueError(f"{name} must be finite and not negative, but is {values[index]} at {axis_name} {index}")
    return values


def validate_offset(offset: Any, n_rows: int, raw_output_count: int) -> Floats:
    values = np.require(convert_to_floats(offset), requirements=("C", "A"))
    if values.shape != (n_rows, raw_output_count) and (raw_output_count > 1 or values.shape != (n_rows,)):
        expected_shape = (
            f"({n_rows},)" if raw_output_count == 1 else f"({n_rows}, {raw_output_count}), with a column for each class"
        )
        raise ValueError(f"offset has the shape {values.shape}, but needs {expected_shape}")
    values = values.reshape(n_rows, raw_output_count)
    if not np.isfinite(values).all():
        raise ValueError(f"offset contains NaN or infinity at row {np.argmin(np.isfinite(values).all(axis=1))}")
    return values


def validate_number(name: str, value: Any, maximum: float = inf) -> float:
    """Return a finite number from 0 to `maximum`."""
    if not (isinstance(value, _REALS) and 0 <= value <= maximum and value != inf):
        allowed = "a finite number, 0 or more" if maximum == inf else f"a number from 0 to {maximum}"
        raise ValueError(f"{name} must be {allowed}, not {value!r}")
    return float(value)


def validate_integer(name: str, value: Any, minimum: int = 1) -> int:
    if not (isinstance(value, _INTEGERS) and value >= minimum):
        raise ValueError(f"{name} must be an integer, {minimum} or more, not {value!r}")
    return int(value)


def validate_boolean(name: str, value: Any) -> bool:
    if value not in (True, False):  # the string "False" would count as true
        raise ValueError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def validate_penalty(n_columns: int, alpha: float, l1_ratio: Any, factors: Any, standardize: Any) -> Penalty:
    if factors is not None:
        factors = validate_non_negative("penalty_factor", factors, n_columns, "column")
    return Penalty(
        alpha, validate_number("l1_ratio", l1_ratio, 1), factors, validate_boolean("standardize", standardize)
    )


def add_bounds(penalty: Penalty, n_columns: int, lower_bounds: Any, upper_bounds: Any) -> Penalty:
    """Return `penalty` with the bounds, unless all of them are infinite."""
    lower = _validate_bound("lower_bounds", lower_bounds, n_columns, -inf)
    upper = _validate_bound("upper_bounds", upper_bounds, n_columns, inf)
    if not (is_valid := (lower <= upper) & (lower < inf) & (upper > -inf)).all():
        column = int(is_valid.argmin())
        raise ValueError(f"The bounds of column {column} contain no number: from {lower[column]} to {upper[column]}")
    is_unbounded = np.isinf(lower).all() and np.isinf(upper).all()
    return penalty if is_unbounded else penalty._replace(bounds=Bounds(lower, upper))


def _validate_bound(name: str, argument: Any, n_columns: int, default: float) -> Floats:
    values = np.asarray(argument)
    if values.shape not in ((), (n_columns,), (1, n_columns)):
        raise ValueError(f"{name} needs one value for each column: its shape is {values.shape}, not ({n_columns},)")
    if values.dtype == object:
        values = np.array([default if value is None else value for value in values.flat])
    return np.full(n_columns, values.ravel(), float)


def validate_newton_options(fit_intercept: Any, tol: Any) -> SolverOptions:
    return SolverOptions(validate_boolean("fit_intercept", fit_intercept), validate_number("tol", tol) + MIN_TOL)


def validate_alphas(alphas: Any, should_sort: bool = True) -> int | Floats:
    """Return a count, or the values: in descending order, if `should_sort`."""
    if np.ndim(alphas) == 0:
        return validate_integer("alphas, unless it lists the values,", alphas)
    values = np.asarray(alphas, float)
    if values.ndim != 1 or not len(values) or not 0 <= values.min() <= values.max() < inf:
        raise ValueError(f"alphas must be a count, or a list of finite numbers that are 0 or more, not {alphas!r}")
    return np.sort(values)[::-1].copy() if should_sort else values
