# X in compressed sparse row format. A row's column indices may be unsorted, but must be unique.
#
# Uses: matrix, dense (L1_DOUBLES, subtract_and_scale), sparse_products, memory, vectors, interrupts.

from libc.stdint cimport INT32_MAX

cdef enum:
    MAX_SPARSE_TILE_ROWS = 256
    TRANSPOSE_COLUMNS = 64  # copied between theta and a workspace at a time, so that both stay in cache


def argsort_by_length(lengths):
    """Order rows by length, which makes the row loop's exit branch predictable and can halve a pass's time."""
    return lengths.clip(max=255).astype("u1").argsort(kind="stable")  # bytes sort in linear time


@cython.final
cdef class SparseMatrix(Matrix):
    cdef const char* data
    cdef char type_code
    cdef Py_ssize_t item_size
    cdef const int32_t* columns
    cdef const int64_t* starts
    cdef const double* values  # of the current tile
    cdef Py_ssize_t capacity  # of the buffer
    cdef double* row_vector  # one row's entry in each of a workspace's vectors
    cdef Py_ssize_t row_vector_capacity
    cdef bint has_sorted_indices  # strictly increasing in every row, which excludes duplicates

    def __cinit__(self, data, indices, indptr, Py_ssize_t n_columns):
        """`indptr` may be a slice of a larger matrix's. All indices are validated here, and nowhere else."""
        cdef Py_buffer view
        cdef Py_ssize_t index_count = len(indices)
        cdef bint is_valid
        self.n_rows, self.n_columns = len(indptr) - 1, n_columns
        self.columns = get_int32_pointer(indices, index_count)
        self.starts = get_int64_pointer(indptr, max(self.n_rows, 0) + 1)
        PyObject_GetBuffer(data, &view, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT)
        self.data, self.type_code, self.item_size = <char*>view.buf, get_type_code(&view), view.itemsize
        is_valid = self.type_code and view.len == index_count * view.itemsize and isinstance(data, ndarray)
        PyBuffer_Release(&view)
        with nogil:
            is_valid = is_valid and 0 <= n_columns <= INT32_MAX and self.check_indices(index_count)
        if not is_valid:
            raise ValueError("X is not a valid sparse matrix: its indices are out of range or do not match its data")
        self.stored, self.arena = (data, indices, indptr), Arena.__new__(Arena)
        self.stored_value_count = self.starts[self.n_rows] - self.starts[0]
        self.max_tile_rows = min(pad_length(1 + L1_DOUBLES // 2 * self.n_rows // (1 + self.stored_value_count)),
                                 MAX_SPARSE_TILE_ROWS)

    cdef bint check_indices(self, Py_ssize_t index_count) noexcept nogil:
        cdef const int32_t* columns = self.columns
        cdef Py_ssize_t i, first, start = self.starts[0], stop = self.starts[self.n_rows], inversion_count = 0
        cdef uint32_t count, max_column = 0
        cdef bint is_valid = 0 <= start and stop <= index_count
        for i in range(self.n_rows):
            is_valid &= self.starts[i] <= self.starts[i + 1]
        if is_valid and start < stop:
            max_column = columns[start]
            for first from start + 1 <= first < stop by INT32_MAX:  # a 32-bit count vectorizes with half the work
                count = 0
                for i in range(first, min(first + INT32_MAX, stop)):
                    max_column = max(max_column, <uint32_t>columns[i])
                    count += columns[i] <= columns[i - 1]
                inversion_count += count
            for i in range(1, self.n_rows):  # an inversion across a row boundary does not count
                if start < self.starts[i] < self.starts[i + 1]:
                    inversion_count -= columns[self.starts[i]] <= columns[self.starts[i] - 1]
            is_valid = max_column < self.n_columns
        self.has_sorted_indices = inversion_count == 0
        return is_valid

    def has_duplicates(self):
        cdef Py_ssize_t i, entry
        cdef bint has_duplicate = False
        if self.has_sorted_indices:
            return False
        cdef Arena arena = Arena()
        cdef Py_ssize_t* last_row = <Py_ssize_t*>arena.allocate_zeros(self.n_columns)
        with nogil:
            for i in range(self.n_rows):
                for entry in range(self.starts[i], self.starts[i + 1]):
                    has_duplicate |= last_row[self.columns[entry]] == i + 1
                    last_row[self.columns[entry]] = i + 1
        return has_duplicate

    def select_columns(self, new_columns):
        """Copy the matrix, moving column j to `new_columns[j]`, or dropping it if that is negative.

        Return the CSR arrays, with the rows sorted by length, and that row order.
        """
        cdef const int32_t* new_column_data = get_int32_pointer(new_columns, self.n_columns)
        cdef Py_ssize_t i, entry, count, index, stop, next_row = 0
        cdef const double* old_values
        cdef const int32_t* old_columns = self.columns
        cdef int32_t column
        lengths, row_starts = allocate_array(self.n_rows, "i8"), allocate_array(self.n_rows, "i8")
        cdef int64_t* length_data = get_int64_pointer(lengths, self.n_rows)
        cdef const int64_t* start_data = get_int64_pointer(row_starts, self.n_rows)
        with nogil:
            for i in range(self.n_rows):
                count = 0
                for entry in range(self.starts[i], self.starts[i + 1]):
                    count += new_column_data[old_columns[entry]] >= 0
                length_data[i] = count
        order, indptr = argsort_by_length(lengths), numpy.zeros(self.n_rows + 1, "i8")
        lengths.take(order).cumsum(out=indptr[1:])
        row_starts[order] = indptr[:-1]
        data, indices = allocate_array(indptr[-1]), allocate_array(indptr[-1], "i4")
        cdef double* values = get_double_pointer(data, len(data))
        cdef int32_t* columns = get_int32_pointer(indices, len(data))
        cdef bint has_shift = self.has_shift
        self.has_shift = False
        try:
            with nogil:
                while self.load_next_tile(&next_row, self.n_rows, 1):
                    old_values = self.values - self.starts[self.tile_start]
                    for i in range(self.tile_start, next_row):
                        index, stop = start_data[i], start_data[i] + length_data[i]
                        for entry in range(self.starts[i], self.starts[i + 1]):
                            if index == stop:
                                break
                            column = new_column_data[old_columns[entry]]
                            columns[index], values[index] = column, old_values[entry]  # avoids a branch
                            index += column >= 0
        finally:
            self.has_shift = has_shift
        return (data, indices, indptr), order

    def take_rows(self, rows):
        """Return the CSR arrays of a copy of `rows`."""
        cdef Py_ssize_t i, start, length, count = len(rows), size = self.item_size
        cdef const Py_ssize_t* row_data = get_index_pointer(rows, count)
        indptr = allocate_array(count + 1, "i8")
        cdef int64_t* starts = get_int64_pointer(indptr, count + 1)
        starts[0] = 0
        for i in range(count):
            if not 0 <= row_data[i] < self.n_rows:
                raise IndexError(f"row index {row_data[i]} is out of range for {self.n_rows} rows")
            starts[i + 1] = starts[i] + self.starts[row_data[i] + 1] - self.starts[row_data[i]]
        data, indices = allocate_array(starts[count], self.stored[0].dtype), allocate_array(starts[count], "i4")
        cdef char* values = <char*>get_buffer_pointer(data.view("u1"), "B", 1, starts[count] * size)
        cdef int32_t* columns = get_int32_pointer(indices, starts[count])
        with nogil:
            for i in range(count):
                start, length = self.starts[row_data[i]], starts[i + 1] - starts[i]
                memcpy(values + starts[i] * size, self.data + start * size, length * size)
                memcpy(columns + starts[i], self.columns + start, length * 4)
        return data, indices, indptr

    cdef int reserve_buffer(self, Py_ssize_t value_count) except -1 nogil:
        if value_count > self.capacity:
            self.buffer, self.capacity = self.arena.allocate_doubles(2 * value_count), 2 * value_count
        return 0

    cdef int load_tile(self, Py_ssize_t first, Py_ssize_t count) except -1 nogil:
        cdef Py_ssize_t i, start = self.starts[first], value_count = self.starts[first + count] - start
        self.tile_start, self.tile_row_count = first, count
        if self.type_code == b"d" and not self.has_shift:
            self.values = <const double*>self.data + start
            return 0
        self.reserve_buffer(value_count)
        convert_values(self.type_code, self.data + start * self.item_size, self.item_size, self.buffer, value_count)
        if self.has_shift:
            for i in range(value_count):
                self.buffer[i] -= self.shift[self.columns[start + i]]
        self.values = self.buffer
        return 0

    cdef int square_tile(self) except -1 nogil:
        cdef Py_ssize_t value_count = self.starts[self.tile_start + self.tile_row_count] - self.starts[self.tile_start]
        self.reserve_buffer(value_count)
        square_values(self.values, self.buffer, value_count)
        self.values = self.buffer
        return 0

    cdef int allocate_coefficients(self, Workspace* workspace, Py_ssize_t count, Arena arena) except -1 nogil:
        # A column's sums are adjacent to its coefficients, so the transposed product finds them in cache.
        cdef Py_ssize_t lanes = 1 if count == 1 else pad_length(count)
        workspace.coefs = make_view(arena.allocate_zeros(2 * lanes * self.n_columns), 1, 2 * lanes)
        workspace.sums = get_submatrix(workspace.coefs, lanes, 0)
        if lanes > self.row_vector_capacity:
            self.row_vector, self.row_vector_capacity = self.arena.allocate_zeros(lanes), lanes
        # A tile's buffers stay in cache, and an odd number of cache lines for each vector avoids set conflicts.
        self.max_tile_rows = min(self.max_tile_rows, max(L1_DOUBLES // 2 // lanes, 16) // 16 * 16 + MAX_LANES)
        return 0

    cdef void begin_pass(self, Workspace* workspace, const double* theta) noexcept nogil:
        cdef Py_ssize_t j, k, start, stop, count = workspace.vector_count, stride = workspace.coefs.column_stride
        cdef const double* row
        cdef double* coefs
        if count == 1 or stride == 1:
            Matrix.begin_pass(self, workspace, theta)
            return
        fill_zeros(workspace.totals, count)
        for k in range(count if theta else 0):
            workspace.intercepts[k] = theta[k * (1 + self.n_columns)]
        for start from 0 <= start < self.n_columns by TRANSPOSE_COLUMNS:
            stop = min(start + TRANSPOSE_COLUMNS, self.n_columns)
            fill_zeros(get_element(workspace.coefs, 0, start), (stop - start) * stride)  # and the sums between them
            for k in range(count if theta else 0):
                row, coefs = theta + k * (1 + self.n_columns) + 1, get_row(workspace.coefs, k)
                workspace.intercepts[k] -= compute_dot(row + start, self.remaining_center + start, stop - start)
                for j in range(start, stop):
                    coefs[j * stride] = row[j]

    cdef void write_gradient(self, Workspace* workspace, double* out) noexcept nogil:
        cdef Py_ssize_t j, k, start, stride = workspace.sums.column_stride
        cdef const double* sums
        cdef double* row
        cdef double total
        for k in range(workspace.vector_count):
            out[k * (1 + self.n_columns)] = workspace.totals[k]
        for start from 0 <= start < self.n_columns by TRANSPOSE_COLUMNS:
            for k in range(workspace.vector_count):
                row, sums, total = out + k * (1 + self.n_columns) + 1, get_row(workspace.sums, k), workspace.totals[k]
                for j in range(start, min(start + TRANSPOSE_COLUMNS, self.n_columns)):
                    row[j] = sums[j * stride] - total * self.remaining_center[j]

    cdef void accumulate_product(self, Workspace* workspace) noexcept nogil:
        cdef const int64_t* starts = self.starts + self.tile_start
        cdef const int32_t* columns = self.columns + starts[0]
        cdef const double* values = self.values
        cdef MatrixView coefs = workspace.coefs, out = workspace.raw_predictions
        cdef Py_ssize_t i, k, length, count = workspace.vector_count, stride = coefs.column_stride
        for i in range(self.tile_row_count):
            length = starts[i + 1] - starts[i]
            if stride == 2:  # the layout for one vector; a constant stride saves a multiplication
                out.data[i] += compute_sparse_dot(values, columns, length, coefs.data, 2)
            elif count == 1 or stride == 1:
                for k in range(count):
                    get_row(out, k)[i] += compute_sparse_dot(values, columns, length, get_row(coefs, k), stride)
            else:
                multiply_sparse_row(
                    values, columns, length, make_view(coefs.data, stride), pad_length(count), self.row_vector)
                for k in range(count):
                    get_row(out, k)[i] += self.row_vector[k]
            values += length
            columns += length

    cdef void accumulate_transpose_product(self, Workspace* workspace) noexcept nogil:
        cdef const int64_t* starts = self.starts + self.tile_start
        cdef const int32_t* columns = self.columns + starts[0]
        cdef const double* values = self.values
        cdef double* sums = workspace.sums.data
        cdef MatrixView row_factors = make_view(workspace.values, workspace.raw_predictions.row_stride)
        cdef Py_ssize_t i, k, length, count = workspace.vector_count, stride = workspace.sums.column_stride
        for i in range(self.tile_row_count):
            length = starts[i + 1] - starts[i]
            if count == 1 and stride == 2:
                add_scaled_sparse(sums, 2, row_factors.data[i], values, columns, length)
            elif count == 1:
                add_scaled_sparse(sums, stride, row_factors.data[i], values, columns, length)
            else:
                for k in range(count):
                    self.row_vector[k] = get_row(row_factors, k)[i]
                add_sparse_outer_product(
                    values, columns, length, make_view(sums, stride), pad_length(count), self.row_vector)
            values += length
            columns += length

    cdef int restrict_shift(self, const double* weights, Py_ssize_t first, Py_ssize_t stop) except -1 nogil:
        # Only a column stored in every row can be shifted. One with zeros has a small mean relative to its spread.
        cdef double* stored_counts = fill_zeros(self.remaining_center, self.n_columns)
        cdef Py_ssize_t i, j, row_count = 0
        for i in range(first, stop):
            if not weights or weights[i]:
                row_count += 1
                for j in range(self.starts[i], self.starts[i + 1]):
                    stored_counts[self.columns[j]] += 1
        for j in range(self.n_columns):
            if stored_counts[j] != row_count:
                self.shift[j] = 0
        return 0

    cdef void read_rows(
        self, const Py_ssize_t* rows, const double* factors, Py_ssize_t count, MatrixView out
    ) noexcept nogil:
        cdef Py_ssize_t i, entry
        cdef double* row
        for i in range(count):
            row = fill_zeros(get_row(out, i), 1 + self.n_columns)
            for entry in range(self.starts[rows[i]], self.starts[rows[i] + 1]):
                convert_values(self.type_code, self.data + entry * self.item_size, 0, row + 1 + self.columns[entry], 1)
            row[0] = factors[i] if factors else 1
            subtract_and_scale(row + 1, self.center, row[0], row + 1, self.n_columns)

    cdef int compute_gram(
        self, Py_ssize_t first, Py_ssize_t count, const double* weights, MatrixView out
    ) except -1 nogil:
        cdef Py_ssize_t i, a, b, length, width = 1 + self.n_columns
        cdef const int32_t* columns
        cdef const double* values
        cdef double* row
        cdef double* sums = fill_zeros(out.data, width * out.row_stride) + 1
        cdef double weighted
        for i in range(count):
            if not weights[i]:
                continue
            self.load_tile(first + i, 1)
            columns, values = self.columns + self.starts[first + i], self.values
            length = self.starts[first + i + 1] - self.starts[first + i]
            out.data[0] += weights[i]
            for a in range(length):
                weighted, row = weights[i] * values[a], get_element(out, 1 + columns[a], 1)
                sums[columns[a]] += weighted
                for b in range(a, length):
                    row[columns[b]] += weighted * values[b]
            poll_interrupts(&self.work_count, length * length)
        for a in range(self.n_columns):
            row = get_element(out, 1 + a, 1)
            if not self.has_sorted_indices:
                for b in range(a + 1, self.n_columns):
                    row[b] += get_element(out, 1 + b, 1 + a)[0]
            weighted = sums[a] - out.data[0] * self.remaining_center[a]
            for b in range(a, self.n_columns):
                row[b] -= self.remaining_center[a] * sums[b] + weighted * self.remaining_center[b]
            sums[a] = weighted
        return 0
