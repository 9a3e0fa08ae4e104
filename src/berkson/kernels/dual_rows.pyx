# The products with X @ X.T that dual coordinate ascent needs, one row at a time.
#
# Uses: sparse, sparse_products, products, memory, vectors, randomness.


cdef class DualRows:
    """Maintains X @ X.T @ duals while rows of `duals` change. Those have `width` entries: one, or whole vectors."""

    cdef Py_ssize_t n_rows, raw_output_count, width
    cdef Arena arena
    cdef double* squared_norms
    # The part of each squared norm that `multiply_row` omits, because no other row shares its columns.
    cdef double* private_norms
    # Each row's product with the center, if `multiply_row` uses uncentered rows.
    cdef double* center_products
    cdef double center_norm  # squared
    cdef double row_cost  # in nanoseconds

    cdef int set_shape(self, Py_ssize_t n_rows, Py_ssize_t raw_output_count) except -1:
        self.n_rows, self.width = n_rows, 1 if raw_output_count == 1 else pad_length(raw_output_count)
        self.raw_output_count, self.arena = raw_output_count, Arena()
        self.squared_norms = self.arena.allocate_zeros(3 * n_rows)
        self.private_norms, self.center_products = self.squared_norms + n_rows, self.squared_norms + 2 * n_rows
        return 0

    cdef inline double get_centered_norm(self, Py_ssize_t row) noexcept nogil:
        return self.squared_norms[row] - 2 * self.center_products[row] + self.center_norm

    cdef void multiply_row(self, Py_ssize_t row, const double* duals, double* out) noexcept nogil:
        """Write X[row] @ X.T @ duals."""

    cdef void update_row(self, Py_ssize_t row, const double* change) noexcept nogil:
        """Called when `change` is added to duals[row]."""

    cdef void prefetch_row(self, Py_ssize_t row) noexcept nogil:
        pass


@cython.final
cdef class SparseDualRows(DualRows):
    """Holds X.T @ duals, and a scaled copy of the columns that occur in more than one row."""

    cdef Py_ssize_t* starts
    cdef int32_t* columns
    cdef double* values
    cdef double* coefs  # a row for each of those columns
    cdef readonly object keys  # equal for equal rows

    def __cinit__(self, SparseMatrix matrix not None, center, scale, Py_ssize_t raw_output_count):
        """The rows are (X - center) * scale."""
        cdef const double* center_data = get_double_pointer(center, matrix.n_columns)
        cdef const double* scale_data = get_double_pointer(scale, matrix.n_columns)
        self.set_shape(matrix.n_rows, raw_output_count)
        self.keys = numpy.zeros(matrix.n_rows)
        cdef double* keys = get_double_pointer(self.keys, matrix.n_rows)
        with nogil:
            self.copy_matrix(matrix, center_data, scale_data, keys)

    cdef int copy_matrix(
        self, SparseMatrix matrix, const double* center, const double* scale, double* keys
    ) except -1 nogil:
        cdef Py_ssize_t i, j, entry, count = 0, column_count = 0
        cdef double value
        cdef Py_ssize_t* new_columns = <Py_ssize_t*>self.arena.allocate_zeros(matrix.n_columns)
        for entry in range(matrix.starts[0], matrix.starts[self.n_rows]):
            new_columns[matrix.columns[entry]] += 1
        for j in range(matrix.n_columns):
            self.center_norm += (center[j] * scale[j]) ** 2
            new_columns[j] = column_count if new_columns[j] > 1 else -1
            column_count += new_columns[j] >= 0
        self.coefs = self.arena.allocate_zeros(column_count * self.width)
        self.starts = <Py_ssize_t*>self.arena.allocate_zeros(self.n_rows + 1)
        self.values = self.arena.allocate_doubles(matrix.stored_value_count)
        self.columns = <int32_t*>self.arena.allocate_doubles(matrix.stored_value_count // 2 + 1)
        convert_values(matrix.type_code, matrix.data + matrix.starts[0] * matrix.item_size, matrix.item_size,
                       self.values, matrix.stored_value_count)
        for i in range(self.n_rows):
            for entry in range(matrix.starts[i], matrix.starts[i + 1]):
                j = matrix.columns[entry]
                value = self.values[entry - matrix.starts[0]] * scale[j]
                self.squared_norms[i] += value * value
                self.center_products[i] += value * center[j] * scale[j]
                keys[i] += value * hash_to_uniform(j, 0)
                if new_columns[j] < 0:
                    self.private_norms[i] += value * value
                else:
                    self.values[count], self.columns[count] = value, new_columns[j]
                    count += 1
            self.starts[i + 1] = count
        self.row_cost = count * (2 + self.width / 2.0) / self.n_rows
        return 0

    cdef void multiply_row(self, Py_ssize_t row, const double* duals, double* out) noexcept nogil:
        cdef Py_ssize_t start = self.starts[row], length = self.starts[row + 1] - start
        if self.width == 1:
            out[0] = compute_sparse_dot(self.values + start, self.columns + start, length, self.coefs, 1, 0)
        else:
            multiply_sparse_row(self.values + start, self.columns + start, length,
                                make_view(self.coefs, self.width), self.width, out)

    cdef void update_row(self, Py_ssize_t row, const double* change) noexcept nogil:
        cdef Py_ssize_t start = self.starts[row], length = self.starts[row + 1] - start
        if self.width == 1:
            add_scaled_sparse(self.coefs, 1, change[0], self.values + start, self.columns + start, length)
        else:
            add_sparse_outer_product(self.values + start, self.columns + start, length,
                                     make_view(self.coefs, self.width), self.width, change)

    cdef void prefetch_row(self, Py_ssize_t row) noexcept nogil:
        cdef Py_ssize_t entry
        for entry from self.starts[row] <= entry < self.starts[row + 1] by 8:
            prefetch(self.values + entry)
            prefetch(self.columns + entry)


@cython.final
cdef class GramDualRows(DualRows):
    """Holds X @ X.T, which is smaller than a dense X that has more columns than rows."""

    cdef object gram
    cdef const double* data

    def __cinit__(self, gram, Py_ssize_t raw_output_count):
        cdef Py_ssize_t i, n_rows = len(gram)
        self.gram, self.data = gram, get_double_pointer(gram, n_rows * n_rows)
        self.set_shape(n_rows, raw_output_count)
        for i in range(n_rows):
            self.squared_norms[i] = self.data[i * (n_rows + 1)]
        self.row_cost = n_rows * (1 + self.width) / 10.0

    cdef void multiply_row(self, Py_ssize_t row, const double* duals, double* out) noexcept nogil:
        cdef const double* products = self.data + row * self.n_rows
        if self.width == 1:
            out[0] = compute_dot(products, duals, self.n_rows)
        else:
            multiply_matrices(make_view(fill_zeros(out, self.width), 0), make_view(products, 0),
                              make_view(duals, self.width), 1, self.n_rows, self.width)
