# A dense X whose products use float32 arithmetic, which is twice as fast when there are many vectors. Each tile is
# centered in float64 before it is rounded, and its results are accumulated in float64, so their relative error stays
# near 1e-7 whatever the row count. The optimizers use it only where float64 confirms the result afterwards.
#
# Uses: matrix, dense, products, memory, vectors, interrupts.

from libc.math cimport frexp, ldexp

cdef enum:
    SINGLE_TILE_ROWS = 128
    SINGLE_BATCH_ROWS = 16  # they stay in L1 while they are multiplied by every vector

# Smaller values, relative to the largest row weight, are set to 0: subnormal products are slow on some CPUs.
cdef double MIN_SINGLE_VALUE = 1e-20


cdef inline Py_ssize_t get_single_stride(Py_ssize_t length) noexcept nogil:
    """Return a row stride, in doubles, for `length` floats. An odd number of cache lines avoids cache set conflicts."""
    return (count_doubles(length) + MAX_LANES - 1) // MAX_LANES * MAX_LANES | MAX_LANES


cdef inline void center_to_singles(
    const cython.floating* values, const double* center, single* out, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(count):
        out[j] = <single>(values[j] - center[j])


@cython.final
cdef class SinglePrecisionMatrix(Matrix):
    cdef DenseMatrix source  # only its immutable fields are read
    cdef const double* weights
    cdef double value_scale  # the power of two that brings the largest row weight near 1
    cdef MatrixView tile  # of floats
    cdef single* values
    cdef Py_ssize_t vector_capacity

    def __cinit__(self, array):
        self.source = DenseMatrix(array)
        self.n_rows, self.n_columns = self.source.n_rows, self.source.n_columns
        self.stored, self.stored_value_count, self.arena = array, self.source.stored_value_count, Arena.__new__(Arena)
        self.max_tile_rows = SINGLE_TILE_ROWS
        cdef Py_ssize_t stride = get_single_stride(self.n_columns)
        self.tile = make_view(self.arena.allocate_zeros(self.max_tile_rows * stride), stride)
        self.buffer = self.arena.allocate_doubles(self.n_columns)

    cdef int attach_center(self, const double* center, Arena owner) except -1:
        Matrix.attach_center(self, center, owner)
        self.shift = <double*>center
        return 0

    cdef int update_center(
        self, const double* variance, const double* weights, Py_ssize_t first, Py_ssize_t stop
    ) except -1 nogil:
        cdef Py_ssize_t i
        cdef int exponent = 0
        cdef double max_weight = 0
        self.weights = weights
        if weights:
            for i in range(first, stop):
                max_weight = max(max_weight, weights[i])
            frexp(max_weight, &exponent)
        self.value_scale = ldexp(1, -max(exponent, -1000))
        return 0

    cdef inline void read_single_row(self, Py_ssize_t row, single* out) noexcept nogil:
        cdef const char* start = self.source.data + row * self.source.row_bytes
        cdef char type_code = self.source.type_code
        if type_code == b"f" and self.source.column_bytes == 4:
            center_to_singles(<const float*>start, self.center, out, self.n_columns)
            return
        if type_code != b"d" or self.source.column_bytes != 8:
            convert_values(type_code, start, self.source.column_bytes, self.buffer, self.n_columns)
            start = <const char*>self.buffer
        center_to_singles(<const double*>start, self.center, out, self.n_columns)

    cdef void read_tile_columns(self) noexcept nogil:
        cdef double[SINGLE_TILE_ROWS] column
        cdef Py_ssize_t i, j, row_bytes = self.source.row_bytes
        cdef const char* start
        for j in range(self.n_columns):
            start = self.source.data + self.tile_start * row_bytes + j * self.source.column_bytes
            for i in range(SINGLE_TILE_ROWS * min(row_bytes, 8) // CACHE_LINE):
                prefetch(start + 2 * self.source.column_bytes + i * CACHE_LINE)
            convert_values(self.source.type_code, start, row_bytes, column, self.tile_row_count)
            for i in range(self.tile_row_count):
                get_single_row(self.tile, i)[j] = <single>(column[i] - self.center[j])

    cdef int load_tile(self, Py_ssize_t first, Py_ssize_t count) except -1 nogil:
        cdef Py_ssize_t i
        self.tile_start, self.tile_row_count = first, count
        if self.source.is_transposed:
            self.read_tile_columns()
        for i in range(count):
            if self.weights and not self.weights[first + i]:  # its values are arbitrary, and may overflow
                fill_zeros(get_row(self.tile, i), self.tile.row_stride)
            elif not self.source.is_transposed:
                self.read_single_row(first + i, get_single_row(self.tile, i))
        return 0

    cdef int allocate_coefficients(self, Workspace* workspace, Py_ssize_t count, Arena arena) except -1 nogil:
        cdef Py_ssize_t stride = self.tile.row_stride, sum_stride = stride * SINGLE_LANES // LANES
        workspace.coefs = make_view(arena.allocate_zeros(count * stride), stride)  # of floats
        workspace.sums = make_view(arena.allocate_zeros(count * sum_stride), sum_stride)
        if count > self.vector_capacity:
            self.values, self.vector_capacity = <single*>self.arena.allocate_doubles(count * self.max_tile_rows), count
        return 0

    cdef void begin_pass(self, Workspace* workspace, const double* theta) noexcept nogil:
        cdef Py_ssize_t k
        fill_zeros(workspace.totals, workspace.vector_count)
        fill_zeros(workspace.sums.data, workspace.vector_count * workspace.sums.row_stride)
        if theta:
            for k in range(workspace.vector_count):
                workspace.intercepts[k] = theta[0]
                center_to_singles(theta + 1, self.remaining_center, get_single_row(workspace.coefs, k), self.n_columns)
                theta += 1 + self.n_columns

    cdef void accumulate_product(self, Workspace* workspace) noexcept nogil:
        cdef Py_ssize_t i
        for i from 0 <= i < self.tile_row_count by SINGLE_BATCH_ROWS:
            multiply_by_transposed_batch[single_vec](
                SINGLE_ZEROS, get_submatrix(workspace.raw_predictions, 0, i), workspace.coefs,
                get_submatrix(self.tile, i, 0), workspace.vector_count, count_doubles(self.n_columns),
                min(SINGLE_BATCH_ROWS, self.tile_row_count - i))

    cdef void accumulate_transpose_product(self, Workspace* workspace) noexcept nogil:
        cdef Py_ssize_t i, k, count = self.tile_row_count
        cdef const double* values
        cdef double value
        for k in range(workspace.vector_count):
            values = workspace.values + k * workspace.raw_predictions.row_stride
            for i in range(count):
                value = self.value_scale * values[i]
                self.values[k * count + i] = <single>(0.0 if fabs(value) < MIN_SINGLE_VALUE else value)
        multiply_singles(workspace.sums, self.values, self.tile, workspace.vector_count, count, self.n_columns,
                         1 / self.value_scale, self.source.data + (self.tile_start + count) * self.source.row_bytes,
                         0 if self.source.is_transposed else count * self.source.row_bytes)
