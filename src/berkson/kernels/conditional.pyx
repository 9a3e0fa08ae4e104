# The conditional likelihood of the events in each stratum given their number, and the passes over the strata.
#
# A stratum is a run of rows with equal entries in `strata`, and has the weight of its first row. With one event, or
# one non-event, its likelihood is a softmax; otherwise see `event_counts`. Either way its Hessian has the form
#
#     sum_i weight_i d_i d_i' + sum_l sign_l (sum_i factor_li d_i) (sum_i factor_li d_i)'
#
# where d_i is row i minus any one row of the stratum, so a column that is constant there contributes exactly 0.
#
# Uses: loss, binomial, block, block_passes, event_counts, elementary, products, vectors.

cdef enum:
    SEGMENT_VALUES = 16_384  # of X, in whole strata: they stay in cache between the two products of a pass
    OUTER_PRODUCT_ROWS = 128  # buffered before they are added to the Hessian


@cython.final
cdef class ConditionalLoss(BinomialLoss):
    """Rows are not independent, so the inherited inverse link does not give their probabilities."""

    def __cinit__(self):
        self.is_stratified, self.block_type = True, ConditionalBlock


@cython.final
cdef class OuterProductSum:
    """Adds the outer products of rows to the upper triangle of a matrix with padded rows."""

    cdef MatrixView out, rows
    cdef Py_ssize_t width, row_count
    cdef double sign
    cdef Py_ssize_t* columns  # for sparse rows, scratch for the indices of the nonzero entries

    cdef int allocate_buffers(
        self, MatrixView out, Py_ssize_t width, double sign, bint is_sparse, Arena arena
    ) except -1:
        cdef Py_ssize_t stride = pad_length(width) | MAX_LANES  # an odd number of cache lines avoids set conflicts
        self.out, self.width, self.sign = out, width, sign
        self.rows = make_view(arena.allocate_zeros(OUTER_PRODUCT_ROWS * stride), stride)
        self.columns = arena.allocate_indices(width) if is_sparse else NULL
        return 0

    cdef inline void append_row(self, const double* row, double factor) noexcept nogil:
        cdef double* target = get_row(self.rows, self.row_count)
        cdef Py_ssize_t j
        for j in range(pad_length(self.width) // LANES):
            cast_to_vector(target)[j] = factor * cast_to_vector(row)[j]
        self.row_count += 1
        if self.columns or self.row_count == OUTER_PRODUCT_ROWS:
            self.flush_rows()

    cdef void flush_rows(self) noexcept nogil:
        cdef Py_ssize_t a, b, count = 0
        cdef const double* row = self.rows.data
        if not self.columns:
            multiply_matrices(self.out, make_view(row, 1, self.rows.row_stride), self.rows,
                              self.width, self.row_count, pad_length(self.width), self.sign, True)
        elif self.row_count:
            for a in range(self.width):
                self.columns[count] = a
                count += row[a] != 0
            for a in range(count):
                for b in range(a, count):
                    get_row(self.out, self.columns[a])[self.columns[b]] += (
                        self.sign * row[self.columns[a]] * row[self.columns[b]])
        self.row_count = 0


@cython.final
cdef class ConditionalBlock(Block):
    cdef Py_ssize_t stratum_count, max_stratum_rows, segment_rows
    cdef Py_ssize_t* starts  # the first row of each stratum, and then the row count
    cdef Py_ssize_t* event_counts
    cdef EventCountModel model
    # For each row of the current segment, which is a range of strata:
    cdef double* logits
    cdef double* residuals  # the probability of being an event, minus the label
    cdef Py_ssize_t segment_start, segment_stop  # rows
    # Allocated on first use:
    cdef OuterProductSum added, subtracted
    cdef MatrixView differences, combinations
    cdef Py_ssize_t* row_indices

    def __cinit__(self, *_arguments):
        cdef const int32_t* strata = get_int32_pointer(self.strata, self.n_rows)
        cdef Py_ssize_t i, count = 0
        for i in range(self.n_rows):
            count += i == 0 or strata[i] != strata[i - 1]
        self.starts, self.stratum_count = self.arena.allocate_indices(count + 1), count
        self.event_counts = <Py_ssize_t*>self.arena.allocate_zeros(count)
        count = -1
        for i in range(self.n_rows):
            if i == 0 or strata[i] != strata[i - 1]:
                count += 1
                self.starts[count] = i
            self.event_counts[count] += self.label_data[i]
        self.starts[self.stratum_count] = self.n_rows
        for i in range(self.stratum_count):
            self.max_stratum_rows = max(self.max_stratum_rows, self.starts[i + 1] - self.starts[i])
        self.segment_rows = max(SEGMENT_VALUES * self.n_rows // (self.matrix.stored_value_count + 8 * self.n_rows + 1),
                                self.max_stratum_rows, 128)
        self.logits = self.arena.allocate_zeros(self.segment_rows + MAX_LANES)
        self.residuals = self.arena.allocate_zeros(self.segment_rows + MAX_LANES)
        self.model = EventCountModel(self.max_stratum_rows)

    cdef Py_ssize_t predict_segment(self, Py_ssize_t first, const double* offset) except -1 nogil:
        """Fill `logits` for the segment that begins with stratum `first`, and return the stratum after it."""
        cdef Py_ssize_t stop = first + 1, next_row = self.starts[first]
        cdef Tile tile
        while stop < self.stratum_count and self.starts[stop + 1] - next_row <= self.segment_rows:
            stop += 1
        self.segment_start, self.segment_stop = next_row, self.starts[stop]
        while self.matrix.load_next_tile(&next_row, self.segment_stop, 1):
            tile = self.predict_tile(&self.workspace, offset)
            copy_doubles(self.logits + self.matrix.tile_start - self.segment_start,
                         tile.raw_predictions, tile.row_count)
        return stop

    cdef inline double get_softmax_sign(self, Py_ssize_t stratum) noexcept nogil:
        """Return 1 if the stratum has one event, or else -1 if it has one non-event, or else 0."""
        cdef Py_ssize_t event_count = self.event_counts[stratum]
        cdef Py_ssize_t count = self.starts[stratum + 1] - self.starts[stratum]
        return 1 if event_count == 1 else -1 if event_count == count - 1 else 0

    cdef void exponentiate_segment(self, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
        """In each softmax, apply its sign to `logits` and subtract their maximum. `residuals` gets the exponentials."""
        cdef Py_ssize_t i, stratum
        cdef double sign, maximum
        cdef double* logits = self.logits - self.segment_start
        for stratum in range(first, stop):
            sign, maximum = self.get_softmax_sign(stratum), -INFINITY
            if sign:
                for i in range(self.starts[stratum], self.starts[stratum + 1]):
                    maximum = max(maximum, sign * logits[i])
                for i in range(self.starts[stratum], self.starts[stratum + 1]):
                    logits[i] = sign * logits[i] - maximum
        compute_exponentials(self.logits, self.residuals, self.segment_stop - self.segment_start)

    cdef inline double evaluate_stratum(self, Py_ssize_t stratum) except? -1 nogil:
        """After `exponentiate_segment`, write the stratum's `residuals` and return its loss."""
        cdef Py_ssize_t i, chosen = 0, start = self.starts[stratum], count = self.starts[stratum + 1] - start
        cdef const double* logits = self.logits + start - self.segment_start
        cdef double* values = self.residuals + start - self.segment_start
        cdef const int32_t* labels = self.label_data + start
        cdef double sign = self.get_softmax_sign(stratum), other_sum = 0, exponential, factor
        if not sign:
            return self.model.evaluate_stratum(logits, labels, count, self.event_counts[stratum], values)
        for i in range(count):
            chosen += i * (labels[i] == (sign > 0))
        # The chosen row is excluded from the sum, so that a tiny loss and gradient do not cancel to 0.
        exponential, values[chosen] = values[chosen], 0
        for i in range(count):
            other_sum += values[i]
        factor = sign / (other_sum + exponential)
        values[chosen] = -other_sum
        for i in range(count):
            values[i] *= factor
        return compute_log1p(other_sum + (exponential - 1)) - logits[chosen]

    cdef double sum_loss_gradient(self, const double* theta, double* gradient) except? -1 nogil:
        cdef Py_ssize_t stratum, next_row, first, stop = 0
        cdef double loss = 0
        self.matrix.begin_pass(&self.workspace, theta)
        while stop < self.stratum_count:
            first = stop
            stop = self.predict_segment(first, self.offset_data)
            self.exponentiate_segment(first, stop)
            for stratum in range(first, stop):
                loss += self.get_weight(self.starts[stratum]) * self.evaluate_stratum(stratum)
            next_row = self.segment_start
            if self.weight_data:
                multiply_elementwise(self.residuals, self.weight_data + next_row, self.segment_stop - next_row)
            while self.matrix.load_next_tile(&next_row, self.segment_stop, 1):
                copy_doubles(self.workspace.values, self.residuals + self.matrix.tile_start - self.segment_start,
                             self.matrix.tile_row_count)
                self.matrix.accumulate_gradient(&self.workspace)
        self.matrix.write_gradient(&self.workspace, gradient)
        gradient[0] = 0
        return loss

    cdef int write_residuals(self, const double* theta, double* out) except -1 nogil:
        cdef Py_ssize_t stratum, first, stop = 0
        self.matrix.begin_pass(&self.workspace, theta)
        while stop < self.stratum_count:
            first = stop
            stop = self.predict_segment(first, self.offset_data)
            self.exponentiate_segment(first, stop)
            for stratum in range(first, stop):
                self.evaluate_stratum(stratum)
            copy_doubles(out + self.segment_start, self.residuals, self.segment_stop - self.segment_start)
        return 0

    cdef int allocate_hessian_buffers(self) except -1:
        cdef Py_ssize_t width = self.coefficients_per_class, stride = pad_length(width)
        cdef bint is_sparse = 16 * self.max_stratum_rows * self.matrix.stored_value_count < self.n_rows * self.n_columns
        self.gram = make_view(self.arena.allocate_doubles(width * stride), stride)
        self.differences = make_view(self.arena.allocate_zeros((1 + OUTER_PRODUCT_ROWS) * stride), stride)
        self.combinations = make_view(self.arena.allocate_doubles(2 * MAX_NODE_COUNT * stride), stride)
        self.row_indices = self.arena.allocate_indices(1 + OUTER_PRODUCT_ROWS)
        self.added, self.subtracted = OuterProductSum(), OuterProductSum()
        self.added.allocate_buffers(self.gram, width, 1, is_sparse, self.arena)
        return self.subtracted.allocate_buffers(self.gram, width, -1, is_sparse, self.arena)

    cdef int sum_hessian(self, const double* theta, double threshold, bint is_full, double* out) except -1 nogil:
        """It is never subsampled. The intercept's diagonal entry is the rows' total variance, as a scale for pivots."""
        cdef Py_ssize_t j, stratum, first, stop = 0, width = self.coefficients_per_class
        cdef double total_variance = 0
        if not self.row_indices:
            with gil:
                self.allocate_hessian_buffers()
        fill_zeros(self.gram.data, width * self.gram.row_stride)
        self.added.row_count = self.subtracted.row_count = 0
        self.matrix.begin_pass(&self.workspace, theta)
        while stop < self.stratum_count:
            first = stop
            stop = self.predict_segment(first, self.offset_data)
            self.exponentiate_segment(first, stop)
            for stratum in range(first, stop):
                if self.get_weight(self.starts[stratum]):
                    total_variance += self.add_stratum_hessian(stratum)
            poll_interrupts(&self.matrix.work_count,
                            (self.segment_stop - self.segment_start) * width * (1 + width / 8.0))
        self.added.flush_rows()
        self.subtracted.flush_rows()
        fill_zeros(out, width * width)[0] = total_variance
        for j in range(1, width):
            copy_doubles(out + j * (width + 1), get_element(self.gram, j, j), width - j)
        return 0

    cdef double add_stratum_hessian(self, Py_ssize_t stratum) except? -1 nogil:
        """Return the weighted sum of the variances of the stratum's labels."""
        cdef Py_ssize_t i, origin = 0, start = self.starts[stratum], count = self.starts[stratum + 1] - start
        cdef double* values = self.residuals + start - self.segment_start
        cdef double total = 0, variance = 0, weight = self.get_weight(start)
        if self.get_softmax_sign(stratum):
            for i in range(count):  # differences from the most probable row avoid cancellation in the subtraction
                total += values[i]
                origin = i if values[i] > values[origin] else origin
            total = 1 / total
            for i in range(count):
                values[i] *= total
                variance += values[i] * (1 - values[i])
            self.add_hessian_terms(start, count, origin, weight, values, make_view(values, 0), 1)
            return weight * variance
        if not 0 < self.event_counts[stratum] < count:
            return 0
        self.evaluate_stratum(stratum)
        for i in range(count):
            variance += fabs(values[i]) * (1 - fabs(values[i]))
            origin = i if fabs(values[i]) > fabs(values[origin]) else origin
        self.model.compute_hessian_terms(count, values)
        self.add_hessian_terms(start, count, origin, weight, values, self.model.factors, 2 * self.model.node_count)
        return weight * variance

    cdef inline void add_hessian_terms(
        self, Py_ssize_t start, Py_ssize_t count, Py_ssize_t origin, double weight,
        const double* row_weights, MatrixView factors, Py_ssize_t factor_count,
    ) noexcept nogil:
        """Add a stratum's terms, in the form given at the top of this file. The signs alternate, starting with -1."""
        cdef Py_ssize_t i, j, k, row, batch_size, done = 0, stride = self.differences.row_stride
        cdef double* difference
        cdef double row_weight
        fill_zeros(self.combinations.data, factor_count * stride)
        self.row_indices[0] = start + origin
        while done < count - 1:
            batch_size = min(count - 1 - done, OUTER_PRODUCT_ROWS)
            for i in range(batch_size):
                self.row_indices[1 + i] = start + done + i + (done + i >= origin)
            self.matrix.read_rows(self.row_indices, NULL, 1 + batch_size, self.differences)
            for i in range(1, 1 + batch_size):
                row, difference = self.row_indices[i] - start, get_row(self.differences, i)
                for j in range(stride // LANES):
                    cast_to_vector(difference)[j] -= cast_to_vector(self.differences.data)[j]
                for k in range(factor_count):
                    for j in range(stride // LANES):
                        cast_to_vector(get_row(self.combinations, k))[j] += (
                            get_row(factors, k)[row] * cast_to_vector(difference)[j])
                row_weight = weight * row_weights[row]
                if row_weight > 0:
                    self.added.append_row(difference, sqrt(row_weight))
                elif row_weight:
                    self.subtracted.append_row(difference, sqrt(-row_weight))
            done += batch_size
        for k in range(factor_count):
            if k % 2:
                self.added.append_row(get_row(self.combinations, k), sqrt(weight))
            else:
                self.subtracted.append_row(get_row(self.combinations, k), sqrt(weight))

    cdef int sum_column_moments(
        self, const double* theta, double* first, double* second, LabelTotals* totals=NULL
    ) except -1 nogil:
        """With theta, the weights are the labels' variances, which ignore the correlation within a stratum."""
        cdef Py_ssize_t i
        cdef double* variances
        if not theta:
            return Block.sum_column_moments(self, NULL, first, second, totals)
        if not self.segment_probabilities.data:
            self.segment_probabilities = make_view(self.arena.allocate_doubles(self.n_rows), 0)
        variances = self.segment_probabilities.data
        self.write_residuals(theta, variances)
        for i in range(self.n_rows):
            variances[i] = self.get_weight(i) * fabs(variances[i]) * (1 - fabs(variances[i]))
        return sum_weighted_moments(self, variances, first, second)

    cdef double find_max_raw_prediction(self, const double* theta) except? -1 nogil:
        """Only differences within a stratum matter, so this is the largest of those."""
        cdef Py_ssize_t i, stratum, first, stop = 0
        cdef double logit, low, high, maximum = 0
        self.matrix.begin_pass(&self.workspace, theta)
        while stop < self.stratum_count:
            first = stop
            stop = self.predict_segment(first, NULL)
            for stratum in range(first, stop):
                low, high = INFINITY, -INFINITY
                for i in range(self.starts[stratum], self.starts[stratum + 1]):
                    logit = self.logits[i - self.segment_start]
                    low, high = min(low, logit), max(high, logit)
                maximum = max(maximum, high - low)
        return maximum

    def compute_loss_gradients(self, thetas):
        return evaluate_each_theta(self, thetas)

    def compute_pointwise_gradient(self, theta):
        """Return the unweighted derivative of each row's stratum's loss by that row's raw prediction."""
        theta, result = align_array(numpy.ascontiguousarray(theta, float)), allocate_array((self.n_rows, 1))
        cdef const double* parameters = get_double_pointer(theta, self.parameter_count)
        cdef double* out = get_double_pointer(result, self.n_rows)
        with nogil:
            self.write_residuals(parameters, out)
        return result

    def compute_probabilities(self, theta):
        """Return each row's class probabilities, given the number of events in its stratum."""
        residuals = self.compute_pointwise_gradient(theta)[:, 0]
        return numpy.column_stack([(1 - self.labels) - residuals, self.labels + residuals]).clip(0, 1)
