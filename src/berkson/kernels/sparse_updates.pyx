# An epoch of stochastic gradient descent on sparse rows, in time proportional to their stored values.
#
# Weight decay and centering change every coefficient in every step, so both are deferred. With
# direction = center / scale**2, the coefficients of a raw output are held as
#
#     multiplier * (stored + center_weight * direction)
#
# A step changes the two scalars and the row's entries of `stored`, and the end of the epoch folds them back in.
#
# Uses: sparse, loss, binomial, elementary, randomness, vectors, interrupts.

cdef double MIN_MULTIPLIER = 1e-100  # below this, `stored` is rescaled before it can overflow
# Deferred centering subtracts terms as large as (center / scale) ** 2. Beyond this ratio, too few digits would remain.
cdef double MAX_DEFERRED_CENTER = 1e4

cdef enum:
    POLLED_ROWS = 64  # updated between polls for interrupts
    ROWS_PREFETCHED = 4  # how far ahead a shuffled epoch fetches rows; row pointers are fetched twice as early


cdef inline double exponentiate_logits(const double* logits, double* out, Py_ssize_t count) noexcept nogil:
    """Write one row's softmax numerators, and return the reciprocal of their sum. Both arrays are padded."""
    cdef Py_ssize_t k
    cdef double maximum = logits[0]
    for k in range(1, count):
        maximum = max(maximum, logits[k])
    for k in range(pad_length(count)):
        out[k] = compute_exp_nonpositive(min(logits[k] - maximum, 0))
    return 1 / sum_values(out, count)


cpdef double compute_initial_rate(Loss loss, double squared_norm, double decay, Py_ssize_t row_count) except? -1:
    """Return the largest rate at which a typical row does not overshoot, reduced if there are many rows."""
    cdef double gain = 4 if isinstance(loss, BrierLoss) else 1
    return min(1, 30 / sqrt(row_count)) * gain / (squared_norm + 4 * decay + 1e-300)


@cython.final
cdef class SparseScaling:
    """Standardization in the form that sparse updates read. They must not use it unless it `is_deferrable`."""

    cdef readonly object center, scale
    cdef readonly bint is_deferrable
    cdef Py_ssize_t n_columns
    cdef Arena arena
    cdef double* factors  # for each column, 1 / scale**2 and then its direction, so that one cache line has both
    cdef double center_norm  # center . direction
    # The columns whose center is not zero:
    cdef Py_ssize_t count
    cdef int32_t* columns
    cdef double* centers
    cdef double* directions

    def __cinit__(self, center, scale):
        self.center, self.scale, self.n_columns, self.is_deferrable = center, scale, len(center), True
        center, scale = numpy.require(center, float, "CA"), numpy.require(scale, float, "CA")
        cdef const double* center_data = get_double_pointer(center, self.n_columns)
        cdef const double* scale_data = get_double_pointer(scale, self.n_columns)
        cdef Py_ssize_t j, capacity = numpy.count_nonzero(center) + 1
        self.arena = Arena.__new__(Arena)
        self.factors = self.arena.allocate_doubles(2 * self.n_columns + 3 * capacity)
        self.centers = self.factors + 2 * self.n_columns
        self.directions, self.columns = self.centers + capacity, <int32_t*>(self.centers + 2 * capacity)
        for j in range(self.n_columns):
            self.factors[2 * j] = 1 / (scale_data[j] * scale_data[j])
            self.factors[2 * j + 1] = self.directions[self.count] = center_data[j] * self.factors[2 * j]
            self.columns[self.count], self.centers[self.count] = j, center_data[j]
            self.count += center_data[j] != 0
            self.is_deferrable &= fabs(center_data[j]) < MAX_DEFERRED_CENTER * scale_data[j]
        self.center_norm = compute_dot(self.centers, self.directions, self.count)


@cython.final
cdef class SparseUpdater:
    """Without a `scaling`, the columns are neither centered nor scaled."""

    cdef SparseMatrix matrix
    cdef SparseScaling scaling
    cdef tuple arrays  # owns the memory of the next three
    cdef const int32_t* labels
    cdef const double* weights
    cdef const double* offsets
    cdef Py_ssize_t output_count
    cdef bint fit_intercept, is_brier
    cdef Arena arena
    cdef double* row_buffer
    cdef double* scaled_row  # row / scale**2
    cdef double multiplier, center_norm, work_count
    # An entry for each raw output:
    cdef double* center_weights
    cdef double* center_products  # stored . center
    cdef double* centered_intercepts
    cdef double* logits
    cdef double* pointwise_gradient

    def __cinit__(
        self, SparseMatrix matrix not None, labels, Loss loss not None, weights, offset, fit_intercept,
        SparseScaling scaling,
    ):
        cdef Py_ssize_t i, max_length = 0, stride = pad_length(loss.raw_output_count)
        if scaling is not None and scaling.n_columns != matrix.n_columns:
            raise ValueError(f"scaling has {scaling.n_columns} columns, and matrix has {matrix.n_columns}")
        self.matrix, self.arrays, self.output_count = matrix, (labels, weights, offset), loss.raw_output_count
        self.scaling, self.center_norm = scaling, 0 if scaling is None else scaling.center_norm
        self.fit_intercept, self.is_brier = fit_intercept, isinstance(loss, BrierLoss)
        get_int32_pointer(labels, matrix.n_rows)
        self.labels = <const int32_t*>loss.get_label_pointer(labels, matrix.n_rows)
        self.weights = get_optional_double_pointer(weights, matrix.n_rows)
        self.offsets = get_optional_double_pointer(offset, matrix.n_rows * self.output_count)
        for i in range(matrix.n_rows):
            max_length = max(max_length, self.get_row_length(i))
        self.arena = Arena.__new__(Arena)
        self.row_buffer = self.arena.allocate_doubles(2 * max_length)
        self.scaled_row = self.row_buffer + max_length
        self.center_weights = self.arena.allocate_zeros(5 * stride)
        self.center_products, self.centered_intercepts = self.center_weights + stride, self.center_weights + 2 * stride
        self.logits, self.pointwise_gradient = self.center_weights + 3 * stride, self.center_weights + 4 * stride

    cpdef double sum_squared_norms(self) noexcept:
        """Return the weighted sum of the standardized rows' squared norms. It is not finite if a value is not."""
        cdef Py_ssize_t row
        cdef const double* values
        cdef double center_product, squared_norm, total = 0
        for row in range(self.matrix.n_rows):
            values = self.load_row(row, &center_product)
            squared_norm = compute_dot(values, self.get_scaled_values(values), self.get_row_length(row))
            squared_norm += self.fit_intercept + self.center_norm - 2 * center_product
            total += squared_norm * (self.weights[row] if self.weights else 1)
        return total

    def update_coefficients(self, coef, intercept, double rate, double decay, bint shuffle, uint64_t seed):
        """Run one epoch, overwriting `coef` and `intercept`. A row's rate is `rate` times its weight."""
        cdef Py_ssize_t i, n_columns = self.matrix.n_columns
        cdef MatrixView stored = make_view(get_double_pointer(coef, self.output_count * n_columns), n_columns)
        cdef double* intercepts = get_double_pointer(intercept, self.output_count)
        cdef Py_ssize_t* order = self.arena.allocate_indices(self.matrix.n_rows)
        cdef uint64_t state = seed_generator(seed)
        if not (coef.flags.writeable and intercept.flags.writeable):
            raise ValueError("coef and intercept must be writable")
        with nogil:
            for i in range(self.matrix.n_rows):
                order[i] = i
            if shuffle:
                shuffle_indices(order, self.matrix.n_rows, &state)
            self.begin_epoch(stored)
            for i in range(self.output_count):
                self.centered_intercepts[i] = intercepts[i] + self.center_products[i]
            self.process_rows(stored, order, 0, self.matrix.n_rows, rate, decay)  # no interrupt until folded
            self.fold_scalars(stored)
            for i in range(self.output_count):
                intercepts[i] = self.centered_intercepts[i] - self.center_products[i]

    cdef int run_epoch(self, double* theta, const Py_ssize_t* order, double rate, double decay) except -1 nogil:
        """Like `update_coefficients`, for a theta, and interruptible."""
        cdef Py_ssize_t k, first, n_rows = self.matrix.n_rows, width = 1 + self.matrix.n_columns
        cdef MatrixView stored = make_view(theta + 1, width)
        cdef double row_work = self.output_count * (20.0 + 2 * self.matrix.stored_value_count // n_rows)
        self.begin_epoch(stored)
        for k in range(self.output_count):
            self.centered_intercepts[k] = theta[k * width]
        for first from 0 <= first < n_rows by POLLED_ROWS:
            self.process_rows(stored, order, first, min(first + POLLED_ROWS, n_rows), rate, decay)
            poll_interrupts(&self.work_count, POLLED_ROWS * row_work)
        self.fold_scalars(stored)
        for k in range(self.output_count):
            theta[k * width] = self.centered_intercepts[k]
        return 0

    cdef void begin_epoch(self, MatrixView stored) noexcept nogil:
        cdef Py_ssize_t k
        self.multiplier = 1
        for k in range(self.output_count):
            self.center_weights[k] = 0
            self.center_products[k] = 0 if self.scaling is None else compute_sparse_dot(
                self.scaling.centers, self.scaling.columns, self.scaling.count, get_row(stored, k), 1)

    cdef void fold_scalars(self, MatrixView stored) noexcept nogil:
        """Make `stored` the coefficients themselves."""
        cdef Py_ssize_t j, k
        cdef double* coefficients
        cdef double multiplier = self.multiplier, center_weight
        for k in range(self.output_count):
            coefficients, center_weight = get_row(stored, k), self.center_weights[k]
            if self.scaling is not None:
                add_scaled_sparse(
                    coefficients, 1, center_weight, self.scaling.directions, self.scaling.columns, self.scaling.count)
            for j in range(self.matrix.n_columns if multiplier != 1 else 0):
                coefficients[j] *= multiplier
            self.center_products[k] = multiplier * (self.center_products[k] + center_weight * self.center_norm)
            self.center_weights[k] = 0
        self.multiplier = 1

    cdef void process_rows(
        self, MatrixView stored, const Py_ssize_t* order, Py_ssize_t start, Py_ssize_t stop, double rate, double decay
    ) noexcept nogil:
        """Apply the updates of rows order[start:stop]."""
        cdef Py_ssize_t i
        cdef double weight
        cdef bint is_sequential = stop > start and order[stop - 1] - order[start] == stop - 1 - start
        for i in range(start, stop):
            if not is_sequential and i + 2 * ROWS_PREFETCHED < self.matrix.n_rows:
                prefetch(self.matrix.starts + order[i + 2 * ROWS_PREFETCHED])
                self.prefetch_row(order[i + ROWS_PREFETCHED])
            weight = self.weights[order[i]] if self.weights else 1
            if weight:
                self.apply_row(stored, order[i], rate * weight, decay, PREFETCH_VALUES if is_sequential else 0)

    cdef inline void apply_row(
        self, MatrixView stored, Py_ssize_t row, double rate, double decay, Py_ssize_t lookahead
    ) noexcept nogil:
        cdef Py_ssize_t k, length = self.get_row_length(row)
        cdef const int32_t* columns = self.matrix.columns + self.matrix.starts[row]
        cdef double center_product, step, product
        cdef const double* values = self.load_row(row, &center_product)
        cdef const double* scaled_values = self.get_scaled_values(values)
        for k in range(self.output_count):
            product = compute_sparse_dot(values, columns, length, get_row(stored, k), 1, lookahead)
            product += self.center_weights[k] * (center_product - self.center_norm) - self.center_products[k]
            self.logits[k] = self.centered_intercepts[k] + self.multiplier * product
            if self.offsets:
                self.logits[k] += self.offsets[row * self.output_count + k]
        self.compute_row_gradient(self.labels[row])
        self.multiplier *= 1 - rate * decay
        if fabs(self.multiplier) < MIN_MULTIPLIER:
            self.fold_scalars(stored)
        for k in range(self.output_count):
            step = rate / self.multiplier * self.pointwise_gradient[k]
            add_scaled_sparse(get_row(stored, k), 1, -step, scaled_values, columns, length)
            self.center_weights[k] += step
            self.center_products[k] -= step * center_product
            self.centered_intercepts[k] -= self.fit_intercept * rate * self.pointwise_gradient[k]

    cdef inline void compute_row_gradient(self, int32_t label) noexcept nogil:
        cdef Py_ssize_t k
        cdef double normalizer, residual, true_class_probability, sign = 2 * label - 1
        if self.output_count == 1:
            residual = compute_other_class_probability(LOG2_E * sign * self.logits[0], &true_class_probability)
            self.pointwise_gradient[0] = -sign * residual * (residual * true_class_probability if self.is_brier else 1)
            return
        normalizer = exponentiate_logits(self.logits, self.pointwise_gradient, self.output_count)
        for k in range(self.output_count):
            self.pointwise_gradient[k] = self.pointwise_gradient[k] * normalizer - (k == label)

    cdef inline Py_ssize_t get_row_length(self, Py_ssize_t row) noexcept nogil:
        return self.matrix.starts[row + 1] - self.matrix.starts[row]

    cdef inline const double* read_values(self, Py_ssize_t row) noexcept nogil:
        cdef const char* data = self.matrix.data + self.matrix.starts[row] * self.matrix.item_size
        if self.matrix.type_code == b"d":
            return <const double*>data
        convert_values(self.matrix.type_code, data, self.matrix.item_size, self.row_buffer, self.get_row_length(row))
        return self.row_buffer

    cdef inline const double* load_row(self, Py_ssize_t row, double* center_product) noexcept nogil:
        """Return the row's stored values as float64, fill `scaled_row`, and write row . direction."""
        cdef Py_ssize_t i, length = self.get_row_length(row)
        cdef const int32_t* columns = self.matrix.columns + self.matrix.starts[row]
        cdef const double* values = self.read_values(row)
        cdef const double* factors
        cdef double product = 0
        for i in range(0 if self.scaling is None else length):
            factors = self.scaling.factors + 2 * <Py_ssize_t>columns[i]
            self.scaled_row[i] = values[i] * factors[0]
            product += values[i] * factors[1]
        center_product[0] = product
        return values

    cdef inline const double* get_scaled_values(self, const double* values) noexcept nogil:
        """Return row / scale**2, given the result of `load_row`."""
        return values if self.scaling is None else <const double*>self.scaled_row

    cdef inline void prefetch_row(self, Py_ssize_t row) noexcept nogil:
        cdef Py_ssize_t i, start = self.matrix.starts[row], length = min(self.get_row_length(row), 256)
        prefetch(self.labels + row)
        for i in range(length // 8 + 2):
            prefetch(self.matrix.data + start * self.matrix.item_size + i * CACHE_LINE)
        for i in range(length // 16 + 2):
            prefetch(<const char*>(self.matrix.columns + start) + i * CACHE_LINE)
