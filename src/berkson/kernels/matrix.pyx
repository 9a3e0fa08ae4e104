# What dense and sparse storage share. A pass loads one tile of rows at a time, small enough to stay in cache for the
# product with the coefficients, the loss and the transposed product, so that X is read from memory only once.
#
# Uses: memory, vectors, interrupts, loss (Tile), evaluator (MAX_SQUARED_MEAN_RATIO).

from libc.stdint cimport int8_t, int16_t, int64_t, uint8_t, uint16_t, uint32_t

ctypedef fused Stored:
    double
    float
    int64_t
    int32_t
    int16_t
    int8_t
    uint64_t
    uint32_t
    uint16_t
    uint8_t

cdef struct Workspace:  # the buffers of one pass, which multiplies X by several vectors at once
    Py_ssize_t vector_count
    Py_ssize_t raw_output_count  # vectors for each model; a pass can evaluate several models
    MatrixView coefs  # vector_count x n_columns, with strides chosen by the storage format
    MatrixView sums  # accumulates values @ X; same layout as coefs
    double* intercepts
    double* totals  # accumulates the row sums of values
    MatrixView raw_predictions  # vector_count x max_tile_rows
    double* values  # same layout as raw_predictions, with one extra row
    const double* extra_parameters


cdef void convert_typed_values(const Stored* start, Py_ssize_t stride, double* out, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    if stride == sizeof(Stored):
        for i in range(count):
            out[i] = start[i]
    else:
        for i in range(count):
            out[i] = (<const Stored*>(<const char*>start + i * stride))[0]


cdef void convert_values(
    char type_code, const char* start, Py_ssize_t stride, double* out, Py_ssize_t count
) noexcept nogil:
    """Convert `count` numbers that are `stride` bytes apart to float64."""
    if type_code == b"d":
        convert_typed_values(<const double*>start, stride, out, count)
    elif type_code == b"f":
        convert_typed_values(<const float*>start, stride, out, count)
    elif type_code == b"q":
        convert_typed_values(<const int64_t*>start, stride, out, count)
    elif type_code == b"i":
        convert_typed_values(<const int32_t*>start, stride, out, count)
    elif type_code == b"h":
        convert_typed_values(<const int16_t*>start, stride, out, count)
    elif type_code == b"b":
        convert_typed_values(<const int8_t*>start, stride, out, count)
    elif type_code == b"Q":
        convert_typed_values(<const uint64_t*>start, stride, out, count)
    elif type_code == b"I":
        convert_typed_values(<const uint32_t*>start, stride, out, count)
    elif type_code == b"H":
        convert_typed_values(<const uint16_t*>start, stride, out, count)
    else:
        convert_typed_values(<const uint8_t*>start, stride, out, count)


cdef char get_type_code(Py_buffer* view) noexcept:
    """Return the buffer's type code for `convert_values`, or 0 if the type is unsupported."""
    cdef char type_code = view.format[0]
    if type_code == b"l":
        return b"q" if view.itemsize == 8 else b"i"
    if type_code == b"L":
        return b"Q" if view.itemsize == 8 else b"I"
    return type_code if strchr("dfqihbQIHB?", type_code) else 0


cdef inline void square_values(const double* values, double* out, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):  # capped, so that a row of weight 0 contributes 0 and not NaN
        out[i] = values[i] * values[i] if values[i] * values[i] < 1e300 else 1e300


cdef class Matrix:
    """X, read in place. It owns scratch memory, so only one thread may use it at a time."""

    cdef readonly Py_ssize_t n_rows, n_columns, stored_value_count
    cdef readonly object stored
    cdef Py_ssize_t max_tile_rows
    cdef bint exceeds_cache  # enables prefetching
    cdef Py_ssize_t tile_start, tile_row_count  # the current tile
    cdef bint is_tile_cached  # whether loading the same rows again can be skipped
    cdef Arena arena
    cdef double* buffer
    # Z's columns are X's minus `center`: `shift` is subtracted from the values as they are loaded, and
    # `remaining_center` from the results.
    cdef const double* center
    cdef Arena center_owner
    cdef double* shift
    cdef double* remaining_center
    cdef bint has_shift
    cdef double work_count

    def has_duplicates(self):
        return False

    cdef int load_tile(self, Py_ssize_t first, Py_ssize_t count) except -1 nogil:
        raise NotImplementedError

    cdef int square_tile(self) except -1 nogil:
        raise NotImplementedError

    cdef void accumulate_product(self, Workspace* workspace) noexcept nogil:
        """raw_predictions += coefs @ tile.T"""

    cdef void accumulate_transpose_product(self, Workspace* workspace) noexcept nogil:
        """sums += values @ tile"""

    cdef int allocate_coefficients(self, Workspace* workspace, Py_ssize_t count, Arena arena) except -1 nogil:
        """Allocate coefs and sums."""
        raise NotImplementedError

    cdef void read_rows(
        self, const Py_ssize_t* rows, const double* factors, Py_ssize_t count, MatrixView out
    ) noexcept nogil:
        """Write the given rows of Z, each multiplied by its factor unless `factors` is NULL."""

    cdef int compute_gram(
        self, Py_ssize_t first, Py_ssize_t count, const double* weights, MatrixView out
    ) except -1 nogil:
        """Set the upper triangle of `out`, whose rows are padded, to Z.T @ diag(weights) @ Z over `count` rows."""
        raise NotImplementedError

    cdef int restrict_shift(self, const double* weights, Py_ssize_t first, Py_ssize_t stop) except -1 nogil:
        """Zero the entries of `shift` that this storage format cannot apply."""
        return 0

    cdef int attach_center(self, const double* center, Arena owner) except -1:
        """`center` is zero now. Call `update_center` whenever it changes."""
        if self.center:
            raise ValueError("a matrix can belong to only one block")
        self.center, self.center_owner = center, owner
        self.shift = self.arena.allocate_zeros(2 * self.n_columns)
        self.remaining_center = self.shift + self.n_columns
        return 0

    cdef int update_center(
        self, const double* variance, const double* weights, Py_ssize_t first, Py_ssize_t stop
    ) except -1 nogil:
        cdef Py_ssize_t j
        cdef const double* center = self.center
        if self.has_shift:
            self.is_tile_cached = False
        self.has_shift = False
        for j in range(self.n_columns):
            self.shift[j] = center[j] if center[j] * center[j] > MAX_SQUARED_MEAN_RATIO * variance[j] else 0
            self.has_shift |= self.shift[j] != 0
        if self.has_shift:
            self.is_tile_cached = False
            self.restrict_shift(weights, first, stop)
        for j in range(self.n_columns):
            self.remaining_center[j] = center[j] - self.shift[j]
        return 0

    cdef int allocate_tile_buffers(self, Workspace* workspace, Py_ssize_t count, Arena arena) except -1 nogil:
        """Allocate all of a workspace except `coefs` and `sums`."""
        cdef Py_ssize_t stride = pad_length(min(self.max_tile_rows, self.n_rows))
        workspace.vector_count = workspace.raw_output_count = count
        workspace.raw_predictions = make_view(arena.allocate_zeros((2 * count + 1) * stride + 2 * count), stride)
        workspace.values = workspace.raw_predictions.data + count * stride
        workspace.intercepts = workspace.values + (count + 1) * stride
        workspace.totals = workspace.intercepts + count
        return 0

    cdef void begin_pass(self, Workspace* workspace, const double* theta) noexcept nogil:
        """Zero the accumulators, and set the coefficients from `theta` unless it is NULL."""
        cdef Py_ssize_t j, k, stride = workspace.coefs.column_stride
        cdef const double* row
        cdef double* coefs
        cdef double* sums
        for k in range(workspace.vector_count):
            coefs, sums = get_row(workspace.coefs, k), get_row(workspace.sums, k)
            workspace.totals[k] = 0
            if theta:
                row = theta + k * (1 + self.n_columns)
                workspace.intercepts[k] = row[0] - compute_dot(row + 1, self.remaining_center, self.n_columns)
                for j in range(self.n_columns):
                    coefs[j * stride], sums[j * stride] = row[1 + j], 0
            else:
                for j in range(self.n_columns):
                    sums[j * stride] = 0

    cdef void compute_raw_predictions(self, Workspace* workspace, const double* offset) noexcept nogil:
        """Fill `raw_predictions` for the current tile. `offset` is NULL or n_rows x raw_output_count."""
        cdef Py_ssize_t i, k, stride = workspace.raw_output_count
        cdef double* row
        cdef double intercept
        for k in range(workspace.vector_count):
            row, intercept = get_row(workspace.raw_predictions, k), workspace.intercepts[k]
            for i in range(pad_length(self.tile_row_count)):
                row[i] = intercept
            if offset:
                for i in range(self.tile_row_count):
                    row[i] += offset[(self.tile_start + i) * stride + k % stride]
        self.accumulate_product(workspace)

    cdef void accumulate_gradient(self, Workspace* workspace) noexcept nogil:
        cdef Py_ssize_t k, stride = workspace.raw_predictions.row_stride
        for k in range(workspace.vector_count):
            workspace.totals[k] += sum_values(workspace.values + k * stride, self.tile_row_count)
        self.accumulate_transpose_product(workspace)

    cdef void write_gradient(self, Workspace* workspace, double* out) noexcept nogil:
        """Write the accumulated values @ Z, in the layout of theta."""
        cdef Py_ssize_t j, k
        cdef const double* sums
        cdef double weight
        for k in range(workspace.vector_count):
            sums, weight = get_row(workspace.sums, k), workspace.totals[k]
            out[0] = weight
            for j in range(self.n_columns):
                out[1 + j] = sums[j * workspace.sums.column_stride] - weight * self.remaining_center[j]
            out += 1 + self.n_columns

    cdef inline Tile get_tile(self, Workspace* workspace, Py_ssize_t model) noexcept nogil:
        """Return the current tile's buffers for one of the workspace's models."""
        cdef Py_ssize_t stride = workspace.raw_predictions.row_stride
        cdef Py_ssize_t start = model * workspace.raw_output_count * stride
        return Tile(self.tile_row_count, stride, workspace.raw_predictions.data + start, workspace.values + start,
                    workspace.extra_parameters)

    cdef inline bint load_next_tile(self, Py_ssize_t* next_row, Py_ssize_t stop, Py_ssize_t vectors) except -1 nogil:
        """Load the tile that starts at `next_row` and advance that index. Return False if it has reached `stop`."""
        if next_row[0] >= stop:
            return False
        self.load_tile(next_row[0], min(self.max_tile_rows, stop - next_row[0]))
        next_row[0] += self.tile_row_count
        cdef double work_per_row = self.stored_value_count / <double>self.n_rows + 8
        poll_interrupts(&self.work_count, self.tile_row_count * work_per_row * (3 + vectors) / 4)
        return True
