# X @ X.T for a dense X, from float32 products that are summed in float64. Its relative error of about 1e-7 is enough
# for a starting point.
#
# Uses: matrix (convert_values), dense, memory, vectors, randomness.

cdef enum:
    MAX_STRIP_ROWS = 48
    GRAM_DEPTH = 128  # columns summed in float32; a block of two strips stays in L1


cdef inline Py_ssize_t get_strip_rows() noexcept nogil:
    return 3 * max(SINGLE_LANES, 4)


cdef inline void multiply_strip_block(double* out, const single* a, const single* b, Py_ssize_t depth) noexcept nogil:
    """Add the products of four rows of strip `a` with three vectors of rows of strip `b`."""
    cdef single_vec[4][3] sums
    cdef single[4][MAX_STRIP_ROWS] values
    cdef Py_ssize_t i, j, k, height = get_strip_rows()
    for i in range(4):
        for j in range(3):
            sums[i][j] = SINGLE_ZEROS
    for k in range(depth):
        for i in range(4):
            for j in range(3):
                sums[i][j] += a[k * height + i] * (<const single_vec*>(b + k * height))[j]
    for i in range(4):
        for j in range(3):
            (<single_vec*>values[i])[j] = sums[i][j]
        for j in range(3 * SINGLE_LANES):
            out[i * height + j] += values[i][j]


@cython.final
cdef class RowGram:
    """Computes the Gram matrix of the rows of (X - center) * scale in two phases, each of which threads can share.

    X is first copied to strips of a few rows, stored by column, so that both factors of a product are contiguous.
    """

    cdef DenseMatrix matrix
    cdef tuple arrays  # these own the memory of the pointers
    cdef const double* center
    cdef const double* scale
    cdef const double* weights
    cdef single* strips
    cdef readonly Py_ssize_t strip_count
    cdef readonly object gram, keys

    def __cinit__(self, DenseMatrix matrix not None, center, scale, weights):
        cdef Py_ssize_t n_rows = matrix.n_rows, n_columns = matrix.n_columns
        self.matrix, self.strip_count = matrix, (n_rows + get_strip_rows() - 1) // get_strip_rows()
        self.center, self.scale = get_double_pointer(center, n_columns), get_double_pointer(scale, n_columns)
        self.weights = get_optional_double_pointer(weights, n_rows)
        strips = allocate_array(self.strip_count * get_strip_rows() * n_columns * sizeof(single), "u1")
        self.strips = <single*>get_buffer_pointer(strips, "B", 1, strips.size)
        self.gram, self.keys = allocate_array((n_rows, n_rows)), allocate_array(n_rows)
        self.arrays = center, scale, weights, strips

    cdef int check_strip(self, Py_ssize_t strip) except -1:
        if not 0 <= strip < self.strip_count:
            raise IndexError(f"strip {strip} is out of range for {self.strip_count} strips")
        return 0

    def copy_strip(self, Py_ssize_t strip):
        """Fill one strip, and its rows' `keys`, which are equal for equal rows."""
        self.check_strip(strip)
        cdef DenseMatrix matrix = self.matrix
        cdef Py_ssize_t i, j, start, count, row, height = get_strip_rows()
        cdef single* out
        cdef double* keys = get_double_pointer(self.keys, matrix.n_rows)
        cdef double[GRAM_DEPTH] values, multipliers
        with nogil:
            fill_zeros(keys + strip * height, min(height, matrix.n_rows - strip * height))
            for start from 0 <= start < matrix.n_columns by GRAM_DEPTH:
                count = min(GRAM_DEPTH, matrix.n_columns - start)
                out = self.strips + (strip * matrix.n_columns + start) * height
                for j in range(count):
                    multipliers[j] = hash_to_uniform(start + j, 0)
                for i in range(height):
                    row = strip * height + i
                    if row < matrix.n_rows and (not self.weights or self.weights[row]):
                        convert_values(
                            matrix.type_code, matrix.data + row * matrix.row_bytes + start * matrix.column_bytes,
                            matrix.column_bytes, values, count)
                        for j in range(count):
                            values[j] = (values[j] - self.center[start + j]) * self.scale[start + j]
                        keys[row] += compute_dot(values, multipliers, count)
                    else:
                        fill_zeros(values, count)
                    for j in range(count):
                        out[j * height + i] = <single>values[j]

    def multiply_strip(self, Py_ssize_t strip):
        """Fill the entries of `gram` for one strip and all earlier ones. Every strip must have been copied."""
        self.check_strip(strip)
        cdef Py_ssize_t n_rows = self.matrix.n_rows, n_columns = self.matrix.n_columns, height = get_strip_rows()
        cdef Py_ssize_t i, j, other, start, row, column
        cdef double* gram = get_double_pointer(self.gram, n_rows * n_rows)
        cdef double[MAX_STRIP_ROWS * MAX_STRIP_ROWS] sums
        with nogil:
            for other in range(strip + 1):
                fill_zeros(sums, height * height)
                for start from 0 <= start < n_columns by GRAM_DEPTH:
                    for j from 0 <= j < height by 3 * SINGLE_LANES:
                        for i from 0 <= i < height by 4:
                            multiply_strip_block(
                                sums + i * height + j, self.strips + (strip * n_columns + start) * height + i,
                                self.strips + (other * n_columns + start) * height + j,
                                min(GRAM_DEPTH, n_columns - start))
                for i in range(min(height, n_rows - strip * height)):
                    for j in range(min(height, n_rows - other * height)):
                        row, column = strip * height + i, other * height + j
                        gram[row * n_rows + column] = gram[column * n_rows + row] = sums[i * height + j]
