# Firth's objective and quasi-Newton update, for solvers/firth.py.
# Takes `compute_inverse_factor` from inverses.pyx, and the BFGS update from hessian_approximation.pyx.

cdef enum:
    FIRTH_TILE = 128  # rows processed together: with 20 columns, they and their weighted copy fit in L1

cdef double MAX_LOGIT_CHANGE = 4  # in one step, for a row whose probability is 1/2


def update_firth_correction(information, correction, step, gradient_change):
    """Apply BFGS to `information + correction`, and return a correction that maps `step` to `gradient_change`."""
    cdef Py_ssize_t i, dimension = len(step), size = dimension * dimension
    cdef const double* information_data = get_double_pointer(information, size)
    cdef const double* step_data = get_double_pointer(step, dimension)
    cdef Arena arena = Arena.__new__(Arena)
    cdef double* predicted = arena.allocate_doubles(2 * dimension)
    cdef double* observed = predicted + dimension
    updated = copy_to_array(get_double_pointer(correction, size), (dimension, dimension))
    cdef double* out = get_double_pointer(updated, size)
    copy_from_array(observed, gradient_change, dimension)
    for i in range(dimension):
        predicted[i] = compute_dot(information_data + i * dimension, step_data, dimension)
        observed[i] += predicted[i]
        predicted[i] += compute_dot(out + i * dimension, step_data, dimension)
    cdef double expected = compute_dot(predicted, step_data, dimension)
    cdef double actual = compute_dot(observed, step_data, dimension)
    if expected > 0 and actual > 0:
        apply_dense_bfgs_update(out, dimension, observed, actual, predicted, expected)
    return updated


def compute_row_variances(Block block not None, inverse_factor):
    """Return |inverse_factor @ z|^2 for each row z of Z, without storing the products."""
    cdef Py_ssize_t i, k, count = len(inverse_factor), first = 0
    cdef Matrix matrix = block.matrix
    cdef Arena arena = Arena.__new__(Arena)
    cdef Workspace workspace
    cdef const double* products
    variances = allocate_array(block.n_rows)
    cdef double* out = fill_zeros(get_double_pointer(variances, block.n_rows), block.n_rows)
    block.allocate_workspace(&workspace, count, arena)
    # A stride of an odd number of cache lines distributes a row's many products over the cache's sets.
    k = (workspace.raw_predictions.row_stride + MAX_LANES - 1) // MAX_LANES * MAX_LANES | MAX_LANES
    workspace.raw_predictions = make_view(arena.allocate_zeros(count * k), k)
    matrix.begin_pass(&workspace, get_double_pointer(inverse_factor, count * block.coefficients_per_class))
    with nogil:
        while matrix.load_next_tile(&first, block.n_rows, count):
            matrix.compute_raw_predictions(&workspace, NULL)
            for k in range(count):
                products = get_row(workspace.raw_predictions, k)
                for i in range(matrix.tile_row_count):
                    out[matrix.tile_start + i] += products[i] * products[i]
    return variances


def compute_sparse_row_variances(Block block not None, covariance):
    """Return z @ covariance @ z for each row z of a sparse Z, reading only the entries for its stored values."""
    cdef SparseMatrix matrix = <SparseMatrix?>block.matrix
    cdef Py_ssize_t i, a, b, length, n_columns = block.n_columns, width = 1 + n_columns
    cdef MatrixView entries = make_view(get_double_pointer(covariance, width * width), width)
    cdef Arena arena = Arena.__new__(Arena)
    cdef double* products = arena.allocate_doubles(width)  # of `covariance` with the z of an empty row
    cdef double empty_variance, total, work_count = 0
    cdef const double* row
    cdef const int32_t* columns
    variances = allocate_array(block.n_rows)
    cdef double* out = get_double_pointer(variances, block.n_rows)
    with nogil:
        for a in range(width):
            row = get_row(entries, a)
            products[a] = row[0] - compute_dot(row + 1, matrix.remaining_center, n_columns)
        empty_variance = products[0] - compute_dot(products + 1, matrix.remaining_center, n_columns)
        for i in range(block.n_rows):
            matrix.load_tile(i, 1)
            columns, length = matrix.columns + matrix.starts[i], matrix.starts[i + 1] - matrix.starts[i]
            total = 0
            for a in range(length):
                row, b = get_element(entries, 1 + columns[a], 1), columns[a]
                total += matrix.values[a] * (
                    products[1 + b] + 0.5 * matrix.values[a] * row[b]
                    + compute_sparse_dot(matrix.values, columns, a, row, 1))
            out[i] = empty_variance + 2 * total
            poll_interrupts(&work_count, length * length)
    return variances


cdef inline double compute_step_ratio(const double* logits, const double* changes, Py_ssize_t count) noexcept nogil:
    """Return the largest ratio of a row's change in log odds to its limit.

    The limit grows with the log odds, so that a saturated row can double them but cannot saturate on the other side.
    """
    cdef double ratio = 1
    cdef Py_ssize_t i
    for i in range(count):
        if fabs(changes[i]) > ratio * (MAX_LOGIT_CHANGE + fabs(logits[i])):
            ratio = fabs(changes[i]) / (MAX_LOGIT_CHANGE + fabs(logits[i]))
    return ratio


def compute_firth_step_ratio(logits, changes):
    """Return the factor, at least 1, by which a step that makes these changes to the logits is too long."""
    cdef Py_ssize_t count = len(logits)
    return compute_step_ratio(get_double_pointer(logits, count), get_double_pointer(changes, count), count)


@cython.final
cdef class FirthRows:
    """A copy of Z, in column-major tiles, so that every inner loop runs along the rows."""

    cdef Arena arena
    cdef object storage
    cdef Py_ssize_t tile_count, coefficients_per_class
    cdef double* columns
    # An entry for each row. Those that pad the last tile have weight 0.
    cdef double* signs  # that convert a raw prediction to the log-odds of the other class
    cdef double* weights
    cdef double* offset
    cdef double* leverage_weights  # w p (1 - p) (p - 1/2)
    cdef double* scratch
    cdef double* matrices

    def __cinit__(self, parts):
        """Each part holds some rows: their Z, labels, weights or None, and offsets or None."""
        cdef Py_ssize_t width = parts[0][0].shape[1], first = 0
        self.coefficients_per_class = width
        self.tile_count = (sum([len(part[0]) for part in parts]) + FIRTH_TILE - 1) // FIRTH_TILE
        cdef Py_ssize_t length = self.tile_count * FIRTH_TILE, size = length * (width + 4) + MAX_LANES
        self.storage = numpy.zeros(size)  # NumPy asks for huge pages, which are much faster to fault in
        cdef size_t address = <size_t>get_double_pointer(self.storage, size)
        self.columns = <double*>((address + CACHE_LINE - 1) // CACHE_LINE * CACHE_LINE)
        self.signs = self.columns + length * width
        self.weights, self.offset = self.signs + length, self.signs + 2 * length
        self.leverage_weights = self.signs + 3 * length
        self.arena = Arena.__new__(Arena)
        self.scratch = self.arena.allocate_doubles(REGISTER_BLOCK * FIRTH_TILE)
        self.matrices = self.arena.allocate_doubles(2 * width * width + width)
        for Z, labels, weights, offset in parts:
            first = self.append_rows(first, len(Z), Z, labels, weights, offset)

    cdef Py_ssize_t append_rows(self, Py_ssize_t first, Py_ssize_t count, Z, labels, weights, offset) except -1:
        cdef Py_ssize_t i, j, row, width = self.coefficients_per_class
        cdef const double* values = get_double_pointer(Z, count * width)
        cdef const int32_t* label_data = <int32_t*>get_buffer_pointer(labels, "il", 4, count)
        cdef const double* weight_data = get_optional_double_pointer(weights, count)
        cdef double* destination
        if offset is not None:
            copy_doubles(self.offset + first, get_double_pointer(offset, count), count)
        for i in range(count):
            row = first + i
            self.signs[row], self.weights[row] = 1 - 2 * label_data[i], weight_data[i] if weight_data else 1
            destination = self.columns + row // FIRTH_TILE * FIRTH_TILE * width + row % FIRTH_TILE
            for j in range(width):
                destination[j * FIRTH_TILE] = values[i * width + j]
        return first + count

    def evaluate_objective(self, theta):
        """Return the objective, its gradient, the gradient of the penalty alone, and the Fisher information."""
        cdef Py_ssize_t width = self.coefficients_per_class, size = width * width
        cdef const double* theta_data = get_double_pointer(theta, width)
        gradient, penalty_gradient = allocate_array(width), allocate_array(width)
        information = allocate_array((width, width))
        cdef double* gradient_out = fill_zeros(get_double_pointer(gradient, width), width)
        cdef double* penalty_out = fill_zeros(get_double_pointer(penalty_gradient, width), width)
        cdef double* information_out = fill_zeros(get_double_pointer(information, size), size)
        cdef double* inverse_factor = self.matrices + size
        cdef double value
        with nogil:
            value = self.sum_likelihood(theta_data, gradient_out, make_view(information_out, width))
            copy_doubles(self.matrices, information_out, size)
            value -= 0.5 * compute_inverse_factor(self.matrices, width, inverse_factor + size, inverse_factor)
            if value < INFINITY:
                self.sum_penalty_gradient(make_view(inverse_factor, width), penalty_out)
                add_scaled(gradient_out, 1, penalty_out, width)
        return value, gradient, penalty_gradient, information

    def compute_step_ratio(self, theta, step):
        """As `compute_firth_step_ratio`, for a step from `theta`."""
        cdef Py_ssize_t first, width = self.coefficients_per_class
        cdef const double* theta_data = get_double_pointer(theta, width)
        cdef const double* step_data = get_double_pointer(step, width)
        cdef double[FIRTH_TILE] logits, changes
        cdef double ratio = 1
        cdef MatrixView z
        with nogil:
            for first from 0 <= first < self.tile_count * FIRTH_TILE by FIRTH_TILE:
                z = make_view(self.columns + first * width, FIRTH_TILE)
                copy_doubles(logits, self.offset + first, FIRTH_TILE)
                fill_zeros(changes, FIRTH_TILE)
                multiply_matrices(make_view(logits, 0), make_view(theta_data, 0), z, 1, width, FIRTH_TILE)
                multiply_matrices(make_view(changes, 0), make_view(step_data, 0), z, 1, width, FIRTH_TILE)
                ratio = max(ratio, compute_step_ratio(logits, changes, FIRTH_TILE))
        return ratio

    cdef double sum_likelihood(self, const double* theta, double* gradient, MatrixView information) noexcept nogil:
        cdef Py_ssize_t i, j, top, height, first, width = self.coefficients_per_class
        cdef double[FIRTH_TILE] logits, buffer, curvatures
        cdef double loss = 0, p_other, p_true, weight
        cdef MatrixView z
        for first from 0 <= first < self.tile_count * FIRTH_TILE by FIRTH_TILE:
            z = make_view(self.columns + first * width, FIRTH_TILE)
            copy_doubles(logits, self.offset + first, FIRTH_TILE)
            multiply_matrices(make_view(logits, 0), make_view(theta, 0), z, 1, width, FIRTH_TILE)
            multiply_elementwise(logits, self.signs + first, FIRTH_TILE)
            compute_exponentials(logits, buffer, FIRTH_TILE)
            for i in range(FIRTH_TILE):
                p_other = compute_sigmoid(logits[i], buffer[i])
                p_true = compute_sigmoid(-logits[i], buffer[i])
                weight = self.weights[first + i]
                logits[i] = weight * compute_softplus(logits[i], buffer[i])
                curvatures[i] = weight * p_other * p_true
                self.leverage_weights[first + i] = curvatures[i] * (p_other - 0.5) * self.signs[first + i]
                buffer[i] = weight * p_other * self.signs[first + i]
            loss += sum_values(logits, FIRTH_TILE)
            multiply_by_transpose(make_view(gradient, 0), make_view(buffer, 0), z, 1, FIRTH_TILE, width)
            for top from 0 <= top < width by REGISTER_BLOCK:
                height = min(REGISTER_BLOCK, width - top)
                for j in range(height):
                    for i in range(FIRTH_TILE):
                        self.scratch[j * FIRTH_TILE + i] = curvatures[i] * z.data[(top + j) * FIRTH_TILE + i]
                multiply_by_transpose(get_submatrix(information, top, top), make_view(self.scratch, FIRTH_TILE),
                                      get_submatrix(z, top, 0), height, FIRTH_TILE, width - top)
        copy_upper_to_lower(information, width)
        return loss

    cdef void sum_penalty_gradient(self, MatrixView inverse_factor, double* gradient) noexcept nogil:
        """Z.T @ (leverage * (p - 1/2)), where a row's leverage is its curvature times |inverse_factor @ z|^2."""
        cdef Py_ssize_t i, j, top, height, first, width = self.coefficients_per_class
        cdef double[FIRTH_TILE] squared_norms
        cdef MatrixView z
        for first from 0 <= first < self.tile_count * FIRTH_TILE by FIRTH_TILE:
            z = make_view(self.columns + first * width, FIRTH_TILE)
            fill_zeros(squared_norms, FIRTH_TILE)
            for top from 0 <= top < width by REGISTER_BLOCK:
                height = min(REGISTER_BLOCK, width - top)
                fill_zeros(self.scratch, height * FIRTH_TILE)
                multiply_matrices(
                    make_view(self.scratch, FIRTH_TILE), get_submatrix(inverse_factor, top, 0), z, height,
                    top + height, FIRTH_TILE)
                for j in range(height):
                    for i in range(FIRTH_TILE):
                        squared_norms[i] += self.scratch[j * FIRTH_TILE + i] * self.scratch[j * FIRTH_TILE + i]
            multiply_elementwise(squared_norms, self.leverage_weights + first, FIRTH_TILE)
            multiply_by_transpose(make_view(gradient, 0), make_view(squared_norms, 0), z, 1, FIRTH_TILE, width)
