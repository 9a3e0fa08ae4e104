"""X in the formats that the kernels read: a two-dimensional array of native numbers, or a `Csr`."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from berkson.data.csr import Csr
from berkson.data.store import check_not_dask
from berkson.kernels import extension

Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.integer[Any]]
Indices: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]
Matrix: TypeAlias = NDArray[Any] | Csr

_SUPPORTED_DTYPES = frozenset(np.dtype(code) for code in "dfqlihbQLIHB?")
_INT32, _INT64, _FLOAT64 = map(np.dtype, (np.int32, np.int64, np.float64))
_SCAN_SIZE = 1 << 20  # stored values that `check_finite` scans at a time, to bound its memory


def as_matrix(X: Any) -> Matrix:
    """Validate X, and copy only what the kernels cannot read in place."""
    if type(X) is not np.ndarray:
        if isinstance(X, Csr) or hasattr(X, "tocsr"):
            return _convert_to_csr(X)
        check_not_dask(X, "This function")
        if isinstance(X, np.ma.MaskedArray):
            X = np.ma.filled(X.astype(float), np.nan)
        X = np.asarray(X)
    if X.ndim != 2:
        raise ValueError(
            f"Expected a 2D array for X, got {X.ndim}D instead. Reshape your data: "
            "X.reshape(-1, 1) for one column, X.reshape(1, -1) for one row."
        )
    return _convert_dtype(X)


def _convert_dtype(values: NDArray[Any]) -> NDArray[Any]:
    if values.dtype in _SUPPORTED_DTYPES and values.flags.aligned:
        return values
    if values.dtype.kind == "c":
        raise ValueError("Complex data not supported")
    try:
        return values.astype(float)
    except ValueError as error:
        raise ValueError(f"X must hold numbers ({error}). berkson.fit() takes tables with text.") from None


def _convert_to_csr(X: Any) -> Csr:
    shape = X.shape
    if len(shape) != 2:
        raise ValueError(f"Expected a 2D array for X, got {len(shape)}D instead. Reshape your data.")
    if getattr(X, "format", "csr") != "csr":
        check_indices(X)
        X = X.tocsr()
    data, indices, indptr = X.data, X.indices, X.indptr
    if indices.dtype != _INT32:
        _check_range(indices, shape[1])
    if len(indptr) != shape[0] + 1:
        raise ValueError("X is not a valid sparse matrix: its row pointers do not match its shape")
    if data.dtype != _FLOAT64 or not data.flags.carray:
        data = np.ascontiguousarray(_convert_dtype(data))
    return Csr(data, _make_contiguous(indices, _INT32), _make_contiguous(indptr, _INT64), shape)


def check_indices(X: Any) -> None:
    """SciPy converts and multiplies its matrices without validating their indices."""
    if X.format in ("csc", "bsr"):
        type(X)((X.data, X.indices, X.indptr), shape=X.shape).check_format()
    elif X.format == "coo":
        _check_range(X.row, X.shape[0])
        _check_range(X.col, X.shape[1])


def _make_contiguous(values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    if values.dtype == dtype and (flags := values.flags).c_contiguous and flags.aligned:
        return values
    return values.astype(dtype)


def _check_range(indices: NDArray[Any], length: int) -> None:
    if indices.size and not 0 <= indices.min() <= indices.max() < length:
        raise ValueError("X is not a valid sparse matrix: its indices are out of range")


def open_matrix(X: Matrix) -> "extension.Matrix":
    if isinstance(X, Csr):
        return extension.SparseMatrix(X.data, X.indices, X.indptr, X.shape[1])
    return extension.DenseMatrix(X)


def open_matrix_without_duplicates(X: Matrix) -> "extension.Matrix":
    """Products are correct with duplicate sparse entries, but sums of squares are not."""
    matrix = open_matrix(X)
    return open_matrix(_sum_duplicates(X)) if isinstance(X, Csr) and matrix.has_duplicates() else matrix


def get_stored_matrix(matrix: "extension.Matrix") -> Matrix:
    """Return the argument of the `open_matrix` call that created `matrix`."""
    if isinstance(matrix, extension.SparseMatrix):
        data, indices, indptr = matrix.stored
        return Csr(data, indices, indptr, (matrix.n_rows, matrix.n_columns))
    return np.asarray(matrix.stored)


def count_stored_values(X: Matrix) -> int:
    return int(X.indptr[-1]) - int(X.indptr[0]) if isinstance(X, Csr) else X.size


def slice_rows(X: Matrix, start: int, stop: int) -> Matrix:
    if isinstance(X, Csr):
        return Csr(X.data, X.indices, X.indptr[start : stop + 1], (stop - start, X.shape[1]))
    return X[start:stop]


def split_rows(X: Matrix, count: int) -> list[tuple[int, int]]:
    """Return up to `count` row ranges with about equal numbers of stored values."""
    n_rows = X.shape[0]
    if isinstance(X, Csr):
        bounds = np.searchsorted(X.indptr, np.linspace(X.indptr[0], X.indptr[-1], count + 1)[1:-1]).tolist()
    else:
        bounds = [n_rows * index // count for index in range(1, count)]
    return list(pairwise(sorted({0, *(min(bound, n_rows) for bound in bounds), n_rows})))


def take_rows(X: Matrix, rows: NDArray[np.intp]) -> Matrix:
    if not isinstance(X, Csr):
        return X.take(rows, axis=0) if X.flags.c_contiguous else X[rows]
    matrix = open_matrix(X)
    assert isinstance(matrix, extension.SparseMatrix)
    return Csr(*matrix.take_rows(np.ascontiguousarray(rows, np.intp)), (len(rows), X.shape[1]))


def stack_sparse(parts: Sequence[Csr]) -> Csr:
    """Concatenate the rows. No part may come from `slice_rows`, whose arrays hold other rows too."""
    if len(parts) == 1:
        return parts[0]
    indptr = np.concatenate([[0], *(np.diff(part.indptr) for part in parts)]).cumsum(dtype=np.int64)
    data, indices = np.concatenate([part.data for part in parts]), np.concatenate([part.indices for part in parts])
    return Csr(data, indices, indptr, (len(indptr) - 1, parts[0].shape[1]))


def take_columns(matrix: "extension.Matrix", columns: Sequence[int] | NDArray[np.intp]) -> tuple[Matrix, Any]:
    """Return a copy of `columns`, and the index of its rows in `matrix`: sparse rows are reordered."""
    if isinstance(matrix, extension.SparseMatrix):
        new_indices = np.full(matrix.n_columns, -1, np.int32)
        new_indices[columns] = np.arange(len(columns))
        arrays, order = matrix.select_columns(new_indices)
        return Csr(*arrays, (matrix.n_rows, len(columns))), order
    X = np.asarray(matrix.stored)
    return (X.take(columns, axis=1) if X.flags.c_contiguous else X[:, columns]), np.s_[:]


def _sum_duplicates(X: Csr) -> Csr:
    """Return a copy in which entries with the same row and column are summed."""
    entries = slice(X.indptr[0], X.indptr[-1])
    rows = np.repeat(np.arange(X.shape[0]), np.diff(X.indptr))
    flat_indices, inverse = np.unique(rows * X.shape[1] + X.indices[entries], return_inverse=True)
    indptr = np.searchsorted(flat_indices, np.arange(X.shape[0] + 1) * X.shape[1]).astype(np.int64)
    return Csr(np.bincount(inverse, X.data[entries]), (flat_indices % X.shape[1]).astype(np.int32), indptr, X.shape)


def to_dense(X: Matrix) -> Floats:
    if not isinstance(X, Csr):
        return np.asarray(X, float)
    entries = slice(X.indptr[0], X.indptr[-1])
    flat_indices = np.repeat(np.arange(X.shape[0]) * X.shape[1], np.diff(X.indptr)) + X.indices[entries]
    return (
        np.bincount(flat_indices, X.data[entries], X.shape[0] * X.shape[1]).astype(float, copy=False).reshape(X.shape)
    )


def check_finite(X: Matrix, first_row: int = 0) -> None:
    """Raise an error that gives the row and column of the first NaN or infinity, if any."""
    step = max(_SCAN_SIZE * X.shape[0] // max(count_stored_values(X), 1), 1)
    for start in range(0, X.shape[0], step):
        part = slice_rows(X, start, min(start + step, X.shape[0]))
        values = part.data[part.indptr[0] : part.indptr[-1]] if isinstance(part, Csr) else part
        is_finite = np.isfinite(values)
        if is_finite.all():
            continue
        flat_index = int(np.argmin(is_finite))
        if isinstance(part, Csr):
            entry = part.indptr[0] + flat_index
            row, column = int(np.searchsorted(part.indptr, entry, "right")) - 1, part.indices[entry]
        else:
            row, column = divmod(flat_index, X.shape[1])
        value_name = "NaN" if np.isnan(values.flat[flat_index]) else "infinity"
        raise ValueError(f"X contains {value_name} at row {first_row + start + row}, column {column} (counting from 0)")
