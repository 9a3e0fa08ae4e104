# Inverses of positive definite matrices. LAPACK's would wake BLAS's threads, and could not be interrupted.
# Takes the factorization from cholesky.pyx, and matrix products from products.pyx.

from libc.math cimport log


cdef double compute_inverse_factor(double* matrix, Py_ssize_t dimension, double* pivots, double* out) except? -1 nogil:
    """Write the lower triangular M for which M.T @ M is the inverse of `matrix`. Overwrites `matrix`.

    Returns the logarithm of the determinant: minus infinity unless the matrix is positive definite.
    """
    cdef MatrixView inverse_factor = make_view(out, dimension), lower = make_view(matrix, 1, dimension)
    cdef Py_ssize_t i, j, top, height, depth
    cdef double log_determinant = 0, work_count = 0
    cdef double* row
    for i in range(dimension):
        out[i] = MIN_RELATIVE_PIVOT * matrix[i * dimension + i]
    factor_cholesky(matrix, dimension, pivots)
    for i in range(dimension):
        if not pivots[i] > max(out[i], MIN_MEAN_SQUARE):
            return -INFINITY
        log_determinant += log(pivots[i])
    fill_zeros(out, dimension * dimension)
    for top from 0 <= top < dimension by PANEL_ROWS:  # forward substitution, skipping the zeros above the diagonal
        height = min(PANEL_ROWS, dimension - top)
        for j from 0 <= j < top by BLOCK_DEPTH:
            depth = min(BLOCK_DEPTH, top - j)
            multiply_matrices(
                get_submatrix(inverse_factor, top, 0), get_submatrix(lower, top, j),
                get_submatrix(inverse_factor, j, 0), height, depth, j + depth, -1)
        for i in range(top, top + height):
            multiply_matrices(
                get_submatrix(inverse_factor, i, 0), get_submatrix(lower, i, top),
                get_submatrix(inverse_factor, top, 0), 1, i - top, i, -1)
            row = out + i * dimension
            row[i] = 1
            for j in range(i + 1):
                row[j] *= matrix[i * dimension + i]
        poll_interrupts(&work_count, 2.0 * top * top)
    return log_determinant


def invert_cholesky_factor(matrix):
    """Return the lower triangular M with M.T @ M == inv(matrix), or None unless `matrix` is positive definite."""
    cdef Py_ssize_t dimension = len(matrix), size = dimension * dimension
    cdef Arena arena = Arena.__new__(Arena)
    cdef double* factor = arena.allocate_doubles(size + dimension)
    copy_from_array(factor, matrix, size)
    inverse_factor = allocate_array((dimension, dimension))
    cdef double* out = get_double_pointer(inverse_factor, size)
    cdef double log_determinant
    with nogil:
        log_determinant = compute_inverse_factor(factor, dimension, factor + size, out)
    return None if log_determinant == -INFINITY else inverse_factor


def invert_positive_definite(matrix):
    """Return the inverse of a symmetric matrix, or None unless it is positive definite."""
    factor_array = invert_cholesky_factor(matrix)
    return None if factor_array is None else expand_inverse_factor(factor_array)


def expand_inverse_factor(factor_array):
    """Return M.T @ M for a lower triangular M."""
    cdef Py_ssize_t top, stop, dimension = len(factor_array), size = dimension * dimension
    cdef const double* inverse_factor = get_double_pointer(factor_array, size)
    cdef const double* panel
    cdef double work_count = 0
    inverse = allocate_array((dimension, dimension))
    cdef MatrixView out = make_view(fill_zeros(get_double_pointer(inverse, size), size), dimension)
    with nogil:
        for top from 0 <= top < dimension by BLOCK_DEPTH:
            stop = min(top + BLOCK_DEPTH, dimension)
            panel = inverse_factor + top * dimension
            multiply_matrices(
                out, make_view(panel, 1, dimension), make_view(panel, dimension), stop, stop - top, stop, 1, True)
            poll_interrupts(&work_count, 8.0 * stop * stop)
        copy_upper_to_lower(out, dimension)
    return inverse


@cython.final
cdef class CholeskyFactor:
    """Solves systems in a symmetric matrix, for a third of the cost of inverting it."""

    cdef Arena arena
    cdef double* factor
    cdef Py_ssize_t dimension
    cdef readonly bint is_positive_definite

    def __cinit__(self, matrix):
        cdef Py_ssize_t i, dimension = len(matrix), size = dimension * dimension
        cdef const double* values = get_double_pointer(matrix, size)
        self.arena, self.dimension = Arena.__new__(Arena), dimension
        self.factor = self.arena.allocate_doubles(size + dimension)
        cdef double* pivots = self.factor + size
        with nogil:
            copy_doubles(self.factor, values, size)
            factor_cholesky(self.factor, dimension, pivots)
        self.is_positive_definite = True
        for i in range(dimension):
            if not pivots[i] > max(MIN_RELATIVE_PIVOT * values[i * dimension + i], MIN_MEAN_SQUARE):
                self.is_positive_definite = False

    def solve_system(self, vector):
        solution = allocate_array(self.dimension)
        cdef double* out = get_double_pointer(solution, self.dimension)
        copy_from_array(out, vector, self.dimension)
        solve_cholesky(self.factor, self.dimension, out)
        return solution
