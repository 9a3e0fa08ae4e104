# Cholesky factorization and solution of a symmetric matrix, of which only the upper triangle is read.
#
# Uses: memory, vectors, products (multiply_matrices), interrupts.

from libc.math cimport sqrt

cdef enum:
    PANEL_ROWS = 32  # rows updated together, so that each earlier row is loaded once for all of them

# A pivot under this fraction of its diagonal entry is rounding error. The floor keeps collinear columns' steps finite.
cdef double MIN_RELATIVE_PIVOT = 1e-14


cdef int factor_cholesky(double* matrix, Py_ssize_t dimension, double* pivots) except -1 nogil:
    """Overwrite `matrix` with U, where U.T @ U is the matrix, storing the reciprocals of U's diagonal.

    `pivots` receives the squares of that diagonal: each column's curvature beyond that of the preceding columns.
    """
    cdef MatrixView u = make_view(matrix, dimension), transposed = make_view(matrix, 1, dimension)
    cdef Py_ssize_t top, i, j
    cdef double reciprocal, work_count = 0
    cdef double* row
    for i in range(dimension):
        pivots[i] = MIN_RELATIVE_PIVOT * matrix[i * dimension + i]
    for top from 0 <= top < dimension by PANEL_ROWS:
        multiply_matrices(get_submatrix(u, top, top), get_submatrix(transposed, top, 0), get_submatrix(u, 0, top),
                          min(PANEL_ROWS, dimension - top), top, dimension - top, -1, True)
        for i in range(top, min(top + PANEL_ROWS, dimension)):
            row = matrix + i * dimension
            multiply_matrices(get_submatrix(u, i, i), get_submatrix(transposed, i, top), get_submatrix(u, top, i),
                              1, i - top, dimension - i, -1)
            if row[i] > pivots[i]:
                pivots[i] = row[i]
                reciprocal = 1 / sqrt(row[i])
                for j in range(i + 1, dimension):
                    row[j] *= reciprocal
            else:  # the rest of the row is also rounding error, which the division would amplify
                reciprocal = 1 / sqrt(pivots[i]) if pivots[i] > 0 else 0
                fill_zeros(row + i, dimension - i)
            row[i] = reciprocal
        poll_interrupts(&work_count, 2.0 * top * (dimension - top))
    return 0


cdef void solve_cholesky(const double* factor, Py_ssize_t dimension, double* vector) noexcept nogil:
    cdef Py_ssize_t i
    cdef const double* row
    for i in range(dimension):
        row = factor + i * dimension + i
        vector[i] *= row[0]
        add_scaled(vector + i + 1, -vector[i], row + 1, dimension - i - 1)
    for i in range(dimension - 1, -1, -1):
        row = factor + i * dimension + i
        vector[i] = (vector[i] - compute_dot(row + 1, vector + i + 1, dimension - i - 1)) * row[0]


cdef void remove_from_cholesky(double* factor, Py_ssize_t dimension, Py_ssize_t index) noexcept nogil:
    """Update the factor, by Givens rotations, so that `solve_cholesky` fixes entry `index` at 0."""
    cdef Py_ssize_t i, j
    cdef double* removed = factor + index * dimension
    cdef double* row
    cdef double tangent, cosine, sine
    for i in range(index):
        factor[i * dimension + index] = 0
    for i in range(index + 1, dimension):
        row = factor + i * dimension
        tangent = removed[i] * row[i]
        if tangent:
            cosine = 1 / sqrt(1 + tangent * tangent)
            sine = tangent * cosine
            row[i] *= cosine
            for j in range(i + 1, dimension):
                row[j], removed[j] = cosine * row[j] + sine * removed[j], cosine * removed[j] - sine * row[j]
    fill_zeros(removed + index, dimension - index)


cdef void copy_upper_to_lower(MatrixView matrix, Py_ssize_t dimension) noexcept nogil:
    cdef Py_ssize_t top, i, j
    for top from 0 <= top < dimension by MAX_LANES:
        for j in range(top + 1, dimension):
            for i in range(top, min(top + MAX_LANES, j)):
                matrix.data[j * matrix.row_stride + i] = matrix.data[i * matrix.row_stride + j]


def symmetrize_matrix(matrix):
    """Copy the upper triangle of a square array to the lower, in place, and return the array."""
    cdef Py_ssize_t dimension = len(matrix)
    copy_upper_to_lower(make_view(get_double_pointer(matrix, dimension * dimension), dimension), dimension)
    return matrix
