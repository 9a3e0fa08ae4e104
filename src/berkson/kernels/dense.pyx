# A dense X of any numeric type and strides. Float64 in C or Fortran order is read in place; anything else is converted
# one tile at a time.
#
# Uses: matrix, products, memory, vectors, interrupts.

from cpython.buffer cimport PyBUF_RECORDS_RO

cdef enum:
    L1_DOUBLES = 2048  # 16 kB
    MAX_CACHED_VALUES = 400_000  # a few megabytes, which the outer caches deliver without prefetching
    PREFETCH_STREAMS = 16  # columns read concurrently: about as many as a hardware prefetcher tracks
    PREFETCH_ROWS = 8  # the prefetch distance for rows in random order


@cython.final
cdef class DenseMatrix(Matrix):
    cdef const char* data
    cdef Py_ssize_t row_bytes, column_bytes  # strides
    cdef char type_code
    cdef bint is_transposed  # whether the rows of `tile` are columns of X
    cdef bint is_readable_in_place
    cdef MatrixView tile
    cdef MatrixView packed  # the weighted rows of `compute_gram`

    def __cinit__(self, array):
        cdef Py_buffer view
        if not isinstance(array, ndarray):
            raise TypeError("expected a NumPy array")
        PyObject_GetBuffer(array, &view, PyBUF_RECORDS_RO)
        if view.ndim == 2:
            self.data, self.type_code = <char*>view.buf, get_type_code(&view)
            self.n_rows, self.n_columns = view.shape[0], view.shape[1]
            self.row_bytes, self.column_bytes = view.strides[0], view.strides[1]
        PyBuffer_Release(&view)
        if not self.type_code:
            raise TypeError("expected an aligned 2-D array of integers, float32 or float64 in native byte order")
        self.stored, self.stored_value_count, self.arena = array, self.n_rows * self.n_columns, Arena.__new__(Arena)
        self.exceeds_cache = self.stored_value_count > MAX_CACHED_VALUES
        # Rows shorter than a vector are transposed.
        self.is_transposed = self.n_columns < LANES or 0 < abs(self.row_bytes) < abs(self.column_bytes)
        cdef Py_ssize_t inner_bytes = self.row_bytes if self.is_transposed else self.column_bytes
        self.is_readable_in_place = self.type_code == b"d" and inner_bytes == 8
        if self.is_transposed:  # columns stream from memory only in long ranges, even if the tile then fits only in L2
            self.max_tile_rows = 512
        else:
            self.max_tile_rows = min(max(L1_DOUBLES // self.n_columns // DOT_BATCH_SIZE, 1), 8) * DOT_BATCH_SIZE

    cdef inline Py_ssize_t get_outer_length(self) noexcept nogil:
        return self.n_columns if self.is_transposed else self.tile_row_count

    cdef inline Py_ssize_t get_inner_length(self) noexcept nogil:
        return self.tile_row_count if self.is_transposed else self.n_columns

    cdef int use_buffer(self) except -1 nogil:
        # The extra vector keeps the columns from mapping to the same cache set.
        cdef Py_ssize_t rows = pad_length(min(self.max_tile_rows, self.n_rows)) + LANES
        if not self.buffer:
            self.buffer = self.arena.allocate_doubles(rows * self.n_columns)
        self.tile = make_view(self.buffer, rows if self.is_transposed else self.n_columns)
        return 0

    cdef int load_tile(self, Py_ssize_t first, Py_ssize_t count) except -1 nogil:
        if self.is_tile_cached and first == self.tile_start and count == self.tile_row_count:
            return 0  # a matrix of one tile is converted only once
        self.tile_start, self.tile_row_count, self.is_tile_cached = first, count, True
        cdef const char* start = self.data + first * self.row_bytes
        cdef Py_ssize_t outer_bytes = self.column_bytes if self.is_transposed else self.row_bytes
        cdef Py_ssize_t inner_bytes = self.row_bytes if self.is_transposed else self.column_bytes
        cdef Py_ssize_t i, j, length = self.get_inner_length()
        cdef double* target
        cdef double shift
        if self.is_readable_in_place and not self.has_shift:
            self.tile = make_view(<const double*>start, outer_bytes // 8)
            return 0
        self.use_buffer()
        if outer_bytes == length * inner_bytes and self.tile.row_stride == length:
            convert_values(self.type_code, start, inner_bytes, self.buffer, count * self.n_columns)
        else:
            for i in range(self.get_outer_length()):
                convert_values(self.type_code, start + i * outer_bytes, inner_bytes, get_row(self.tile, i), length)
        if self.has_shift:
            for i in range(self.get_outer_length()):
                target = get_row(self.tile, i)
                if not self.is_transposed:
                    subtract_and_scale(target, self.shift, 1, target, length)
                elif self.shift[i]:
                    shift = self.shift[i]
                    for j in range(length):
                        target[j] -= shift
        return 0

    cdef int square_tile(self) except -1 nogil:
        cdef MatrixView values = self.tile
        cdef Py_ssize_t i, length = self.get_inner_length()
        self.use_buffer()
        if values.row_stride == self.tile.row_stride == length:
            square_values(values.data, self.buffer, self.tile_row_count * self.n_columns)
        else:
            for i in range(self.get_outer_length()):
                square_values(get_row(values, i), get_row(self.tile, i), length)
        self.is_tile_cached = False
        return 0

    cdef inline bint has_burst_prefetch(self) noexcept nogil:
        """Whether the next tile is small enough to be prefetched all at once."""
        return self.exceeds_cache and 0 < self.row_bytes * self.tile_row_count <= 16 * L1_DOUBLES

    cdef void accumulate_product(self, Workspace* workspace) noexcept nogil:
        cdef Py_ssize_t count = workspace.vector_count, row_count = self.tile_row_count
        cdef Py_ssize_t j = 0, depth = PREFETCH_STREAMS if count == 1 else BLOCK_DEPTH
        cdef MatrixView out = workspace.raw_predictions
        if not self.is_transposed:
            multiply_by_transpose(out, workspace.coefs, self.tile, count, self.n_columns, row_count)
            if self.has_burst_prefetch():  # overlaps memory traffic with the evaluation of the loss
                for j in range(self.row_bytes * row_count // CACHE_LINE):
                    prefetch(self.data + (self.tile_start + row_count) * self.row_bytes + j * CACHE_LINE)
            return
        while j < self.n_columns:
            multiply_matrices(out, get_submatrix(workspace.coefs, 0, j), get_submatrix(self.tile, j, 0),
                              count, min(depth, self.n_columns - j), row_count, 1, False,
                              16 * MAX_LANES if self.exceeds_cache else 0)
            j += depth

    cdef void accumulate_transpose_product(self, Workspace* workspace) noexcept nogil:
        cdef Py_ssize_t count = workspace.vector_count, row_count = self.tile_row_count, lookahead = 0
        cdef MatrixView values = make_view(workspace.values, workspace.raw_predictions.row_stride)
        if self.is_transposed:
            multiply_by_transpose(workspace.sums, values, self.tile, count, row_count, self.n_columns)
            return
        if self.exceeds_cache and not self.has_burst_prefetch():  # this tile is in cache, so prefetch the next
            lookahead = row_count * self.tile.row_stride
        multiply_matrices(workspace.sums, values, self.tile, count, row_count, self.n_columns, 1, False, lookahead)

    cdef int allocate_coefficients(self, Workspace* workspace, Py_ssize_t count, Arena arena) except -1 nogil:
        cdef Py_ssize_t stride = pad_length(self.n_columns)
        workspace.coefs = make_view(arena.allocate_doubles(2 * count * stride), stride)
        workspace.sums = get_submatrix(workspace.coefs, count, 0)
        return 0

    cdef inline void prefetch_row(self, Py_ssize_t row) noexcept nogil:
        """Fetch the first cache lines, from which the hardware prefetcher continues."""
        cdef Py_ssize_t j
        if 0 < self.column_bytes <= 8:
            for j in range(min(self.n_columns * self.column_bytes // CACHE_LINE + 2, 8)):
                prefetch(self.data + row * self.row_bytes + j * CACHE_LINE)

    cdef void read_rows(
        self, const Py_ssize_t* rows, const double* factors, Py_ssize_t count, MatrixView out
    ) noexcept nogil:
        cdef Py_ssize_t i
        cdef const char* row
        cdef double* target
        cdef double factor
        for i in range(count):
            if self.exceeds_cache and i + PREFETCH_ROWS < count:
                self.prefetch_row(rows[i + PREFETCH_ROWS])
            row, target = self.data + rows[i] * self.row_bytes, get_row(out, i)
            target[0] = factor = factors[i] if factors else 1
            if self.type_code != b"d" or self.column_bytes != 8:
                convert_values(self.type_code, row, self.column_bytes, target + 1, self.n_columns)
                row = <const char*>(target + 1)
            subtract_and_scale(<const double*>row, self.center, factor, target + 1, self.n_columns)

    cdef int compute_gram(
        self, Py_ssize_t first, Py_ssize_t count, const double* weights, MatrixView out
    ) except -1 nogil:
        cdef Py_ssize_t width = 1 + self.n_columns, i, stride, batch_size, negative_count = 0
        cdef Py_ssize_t[BLOCK_DEPTH] rows
        cdef double[BLOCK_DEPTH] roots
        cdef double sign = 1
        if not self.packed.data:
            stride = pad_length(width) | MAX_LANES  # an odd number of cache lines avoids cache set conflicts
            self.packed = make_view(self.arena.allocate_zeros(min(BLOCK_DEPTH, self.n_rows) * stride), stride)
        fill_zeros(out.data, width * out.row_stride)
        while True:  # rows of positive weight, then any of negative weight
            i = 0
            while i < count:
                batch_size = 0
                while i < count and batch_size < BLOCK_DEPTH:
                    rows[batch_size], roots[batch_size] = first + i, sign * weights[i]
                    batch_size += roots[batch_size] > 0
                    negative_count += weights[i] < 0
                    i += 1
                apply_sqrt(roots, batch_size)
                self.read_rows(rows, roots, batch_size, self.packed)
                multiply_matrices(out, make_view(self.packed.data, 1, self.packed.row_stride), self.packed,
                                  width, batch_size, pad_length(width), sign, True)
                poll_interrupts(&self.work_count, batch_size * width * (1 + width / 16.0))
            if sign < 0 or not negative_count:
                return 0
            sign = -1


cdef inline void apply_sqrt(double* values, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        values[i] = sqrt(values[i])


cdef inline void subtract_and_scale(
    const double* values, const double* center, double factor, double* out, Py_ssize_t length
) noexcept nogil:
    """out = factor * (values - center), where out may be values."""
    cdef Py_ssize_t j
    cdef vec last
    if length < LANES:
        for j in range(length):
            out[j] = factor * (values[j] - center[j])
        return
    last = factor * (cast_to_vector(values + length - LANES)[0] - cast_to_vector(center + length - LANES)[0])
    for j in range((length - 1) // LANES):
        cast_to_vector(out)[j] = factor * (cast_to_vector(values)[j] - cast_to_vector(center)[j])
    cast_to_vector(out + length - LANES)[0] = last
