# Stochastic gradient descent: for each row z in turn, theta -= rate * (pointwise gradient * z + penalty gradient).
# Takes its base class from batch_gradient_descent.pyx, rows from a Block, and the shuffle from randomness.pyx.
# Sparse rows are updated by sparse_updates.pyx.
#
# Each update depends on the previous one, so latency determines the speed. The next row's raw prediction is therefore
# computed before this row's update, and corrected afterward by update * (z . next z). For the same reason the losses'
# scalar derivatives are inlined here, rather than called through Loss.
#
# Threads cannot share an epoch. Instead, a second one evaluates an epoch's result while the next epoch runs, which
# assumes that this one is accepted.

cdef double RATE_GROWTH = 1.05  # of the adaptive rate, after each accepted epoch

cdef enum:
    MAX_PACKED_ROWS = 64  # gathered at a time

cdef struct Stream:  # memory to prefetch during a loop over vectors
    const char* start
    Py_ssize_t vector_bytes


@cython.final
cdef class StochasticGradientDescent(GradientDescent):
    """The objective's evaluator must be a block. The adaptive rate depends on `rows_seen`, by default its row count.

    Without a `sparse_updater` for the block, each row is expanded to dense form.
    `map_tasks(task, items)` runs two tasks on threads.
    """

    cdef Block block
    cdef SparseUpdater sparse_updater
    cdef double decay  # the penalty's gradient per unit of a standardized coefficient
    cdef object map_tasks
    cdef Iterate next_trial
    cdef double next_rate
    cdef bint is_brier, shuffle, is_scaled, has_next_trial, is_order_unused
    cdef uint64_t random_state
    cdef Py_ssize_t* order
    cdef Py_ssize_t batch_size
    cdef Py_ssize_t vector_bytes  # of LANES values of a row of X, or 0 if prefetching it would not help
    cdef double mean_weight
    # In scaled units, and padded with zeros:
    cdef MatrixView packed_rows  # of Z, with a spare row before and after
    cdef MatrixView coefficients
    cdef double* inverse_scales
    cdef double* weight_decay  # the penalty's gradient per unit of theta
    cdef double* raw_predictions
    cdef double* updates

    def __init__(
        self, Objective objective not None, theta, learning_rate, tol, shuffle, seed, compute_initial_cost=True,
        rows_seen=None, SparseUpdater sparse_updater=None, map_tasks=None,
    ):
        cdef Block block = <Block?>objective.evaluator
        cdef Py_ssize_t i, row_count, width = objective.coefficients_per_class
        if sparse_updater is not None and (
            sparse_updater.matrix is not block.matrix or sparse_updater.output_count != block.raw_output_count
        ):
            raise ValueError("sparse_updater must hold the block's rows")
        if not block.total_weight:  # its statistics have not been computed
            block.sum_label_totals(&block.totals)
            block.total_weight = sum_values(block.totals.classes, block.n_classes)
        self.sparse_updater, self.decay = sparse_updater, objective.l2_strength / block.total_weight
        self.block, self.is_brier = block, isinstance(block.loss, BrierLoss)
        self.shuffle, self.random_state, self.map_tasks = shuffle, seed_generator(seed), map_tasks
        if map_tasks is not None:
            self.next_trial = objective.allocate_iterate()
        cdef bint is_uniform = tol is None and not (self.is_brier or block.offset is not None or numpy.any(theta))
        GradientDescent.__init__(self, objective, theta, learning_rate, tol, compute_initial_cost and not is_uniform)
        if compute_initial_cost and is_uniform:  # every class has the same probability
            self.current.loss = block.total_weight * log(block.n_classes)
            self.initial_value = self.current.value = self.current.loss
        self.order = objective.arena.allocate_indices(block.n_rows)
        for i in range(block.n_rows):
            self.order[i] = i
        row_count = numpy.count_nonzero(block.weights) if block.weight_data else block.n_rows
        self.mean_weight = block.total_weight / row_count
        if self.is_adaptive:
            squared_norm = (compute_dot(self.preconditioner, objective.mean_square, width) if sparse_updater is None
                            else sparse_updater.sum_squared_norms() / block.total_weight)
            self.learning_rate = compute_initial_rate(
                block.loss, squared_norm, self.decay * (width - 1) / width, rows_seen or row_count)
        if sparse_updater is None:
            self.allocate_packed_rows()

    cdef int allocate_packed_rows(self) except -1:
        cdef Objective objective = self.objective
        cdef Block block = self.block
        cdef Arena arena = objective.arena
        cdef Py_ssize_t i, width = pad_length(objective.coefficients_per_class)
        self.batch_size = min(max(L1_DOUBLES // width, 8), MAX_PACKED_ROWS)
        if block.matrix.exceeds_cache and 0 < (<DenseMatrix?>block.matrix).column_bytes <= 8:
            self.vector_bytes = LANES * (<DenseMatrix>block.matrix).column_bytes
        self.packed_rows = make_view(arena.allocate_zeros((self.batch_size + 2) * width) + width, width)
        self.coefficients = make_view(arena.allocate_zeros(block.raw_output_count * width), width)
        self.inverse_scales, self.weight_decay = arena.allocate_zeros(width), arena.allocate_zeros(width)
        self.raw_predictions = arena.allocate_zeros(pad_length(block.raw_output_count))
        self.updates = arena.allocate_zeros(2 * pad_length(block.raw_output_count))
        for i in range(objective.coefficients_per_class):
            self.inverse_scales[i] = sqrt(self.preconditioner[i])
            self.weight_decay[i] = self.preconditioner[i] * objective.l2[i] / objective.evaluator.total_weight
            self.is_scaled |= self.preconditioner[i] != 1
        return 0

    cdef double compute_cost(self) except? -1 nogil:
        if not self.is_brier:
            return GradientDescent.compute_cost(self)
        return self.block.sum_other_loss(BINOMIAL_LOSS, self.current.theta, NULL) / self.block.total_weight

    cdef int evaluate_iterate(self, Iterate* iterate) except -1 nogil:
        if self.has_tol:
            return self.objective.evaluate_iterate(iterate)
        iterate.loss = self.block.sum_loss_gradient(iterate.theta, NULL)
        iterate.value = iterate.loss + self.objective.compute_l2_term(iterate.theta)
        return 0

    def _run_task(self, bint is_epoch):
        with nogil:
            if is_epoch:
                self.run_epoch(self.trial.theta, self.next_trial.theta, self.next_rate)
            else:
                self.evaluate_iterate(&self.trial)

    cdef bint run_iteration(self, double* used_rate) except -1 nogil:
        self.next_rate = self.learning_rate * (RATE_GROWTH if self.is_adaptive else 1)
        if self.has_next_trial:
            self.trial, self.next_trial = self.next_trial, self.trial
        else:
            self.run_epoch(self.current.theta, self.trial.theta, self.learning_rate)
        self.has_next_trial = self.map_tasks is not None and self.remaining_iterations > 0
        if self.has_next_trial:
            with gil:
                self.map_tasks(self._run_task, (True, False))
        else:
            self.evaluate_iterate(&self.trial)
        if self.is_adaptive and not self.trial.value < self.current.value:  # at this rate's noise floor: reject it
            self.learning_rate, used_rate[0] = self.learning_rate / 2, 0
            self.is_order_unused, self.has_next_trial = self.has_next_trial, False
            return True
        used_rate[0], self.learning_rate = self.learning_rate, self.next_rate
        return self.accept_trial()

    cdef int run_epoch(self, const double* start, double* out, double rate) except -1 nogil:
        """Write the theta that an epoch reaches from `start`. It uses none of the block's scratch memory."""
        cdef Py_ssize_t j, k, first = 0, width = self.objective.coefficients_per_class
        if self.shuffle and not self.is_order_unused:
            shuffle_indices(self.order, self.block.n_rows, &self.random_state)
        self.is_order_unused = False
        if self.sparse_updater is not None:
            copy_doubles(out, start, self.objective.parameter_count)
            return self.sparse_updater.run_epoch(out, self.order, rate / self.mean_weight, self.decay)
        for k in range(self.objective.raw_output_count):
            for j in range(width):
                get_row(self.coefficients, k)[j] = start[k * width + j] / (self.inverse_scales[j] or 1)
        while first < self.block.n_rows:
            self.process_rows(first, min(first + self.batch_size, self.block.n_rows), rate)
            first += self.batch_size
            poll_interrupts(&self.work_done, self.batch_size * (20.0 + self.objective.parameter_count))
        for k in range(self.objective.raw_output_count):
            for j in range(width):
                out[k * width + j] = get_row(self.coefficients, k)[j] * self.inverse_scales[j]
        return 0

    cdef void process_rows(self, Py_ssize_t start, Py_ssize_t stop, double rate) noexcept nogil:
        """Apply the updates of rows order[start:stop]."""
        cdef Py_ssize_t[MAX_PACKED_ROWS + 1] rows
        cdef double[MAX_PACKED_ROWS] rates
        cdef const double* weights = self.block.weight_data
        cdef Py_ssize_t i, j, count = 0
        for i in range(start, stop):
            rows[count] = self.order[i]
            if weights:
                rates[count] = rate * weights[rows[count]] / self.mean_weight
                count += rates[count] != 0
            else:
                rates[count] = rate
                count += 1
        if not count:
            return
        rows[count] = rows[0]  # a valid index for the last row's unused lookahead
        self.block.matrix.read_rows(rows, NULL, count, self.packed_rows)
        for i in range(count if self.is_scaled else 0):
            for j in range(self.packed_rows.row_stride // LANES):
                cast_to_vector(get_row(self.packed_rows, i))[j] *= cast_to_vector(self.inverse_scales)[j]
        cdef Py_ssize_t prefetch_start = stop if self.vector_bytes else self.block.n_rows
        if self.objective.raw_output_count == 1:
            self.apply_binomial_updates(rows, rates, count, prefetch_start)
        else:
            self.apply_multinomial_updates(rows, rates, count, prefetch_start)

    cdef inline Stream get_upcoming_row(self, Py_ssize_t index) noexcept nogil:
        """Return a row of the next batch, to load while the arithmetic of this one leaves the memory bus idle."""
        if index >= self.block.n_rows:
            return Stream(<const char*>self.coefficients.data, 0)
        prefetch(self.block.label_data + self.order[index])
        return Stream((<DenseMatrix>self.block.matrix).data
                      + self.order[index] * (<DenseMatrix>self.block.matrix).row_bytes, self.vector_bytes)

    cdef inline double get_offset(self, Py_ssize_t row, Py_ssize_t k) noexcept nogil:
        return self.block.offset_data[row * self.block.raw_output_count + k] if self.block.offset_data else 0

    cdef inline double predict_first_row(self, Py_ssize_t row, Py_ssize_t k) noexcept nogil:
        cdef MatrixView rows = self.packed_rows
        return compute_dot(get_row(self.coefficients, k), rows.data, rows.row_stride) + self.get_offset(row, k)

    cdef void apply_binomial_updates(
        self, Py_ssize_t* rows, double* rates, Py_ssize_t count, Py_ssize_t prefetch_start
    ) noexcept nogil:
        cdef Py_ssize_t i, width = self.packed_rows.row_stride
        cdef const int32_t* labels = self.block.label_data
        cdef double* coefficients = self.coefficients.data
        cdef double sign = 2 * labels[rows[0]] - 1, update = 0, next_sign, lookahead, row_product
        cdef double residual, true_class_probability
        # The log-odds of the true class, in base 2.
        cdef double margin = LOG2_E * sign * self.predict_first_row(rows[0], 0)
        for i in range(count):
            lookahead = apply_update_with_lookahead(
                coefficients, update, rates[i], self.weight_decay, get_submatrix(self.packed_rows, i, 0), &row_product,
                self.get_upcoming_row(prefetch_start + i))
            residual = compute_other_class_probability(margin, &true_class_probability)
            if self.is_brier:
                residual *= residual * true_class_probability
            if self.block.offset_data:
                lookahead += self.block.offset_data[rows[i + 1]]
            next_sign = 2 * labels[rows[i + 1]] - 1
            margin = LOG2_E * next_sign * lookahead + residual * (LOG2_E * next_sign * sign * rates[i] * row_product)
            update, sign = -sign * rates[i] * residual, next_sign
        add_scaled(coefficients, -update, get_row(self.packed_rows, count - 1), width)

    cdef void apply_multinomial_updates(
        self, Py_ssize_t* rows, double* rates, Py_ssize_t count, Py_ssize_t prefetch_start
    ) noexcept nogil:
        cdef Py_ssize_t i, k, width = self.packed_rows.row_stride, n_classes = self.objective.raw_output_count
        cdef double* exponentials = self.updates + pad_length(n_classes)
        cdef double normalizer, lookahead, row_product
        for k in range(n_classes):
            self.raw_predictions[k] = self.predict_first_row(rows[0], k)
            self.updates[k] = 0
        for i in range(count):
            normalizer = exponentiate_logits(self.raw_predictions, exponentials, n_classes)
            for k in range(n_classes):
                lookahead = apply_update_with_lookahead(
                    get_row(self.coefficients, k), self.updates[k], rates[i], self.weight_decay,
                    get_submatrix(self.packed_rows, i, 0), &row_product,
                    self.get_upcoming_row(self.block.n_rows if k else prefetch_start + i))
                self.updates[k] = rates[i] * (exponentials[k] * normalizer - (k == self.block.label_data[rows[i]]))
                self.raw_predictions[k] = lookahead + self.get_offset(rows[i + 1], k) - self.updates[k] * row_product
        for k in range(n_classes):
            add_scaled(get_row(self.coefficients, k), -self.updates[k], get_row(self.packed_rows, count - 1), width)


cdef inline double apply_update_with_lookahead(
    double* coefficients, double previous_update, double rate, const double* weight_decay,
    MatrixView row, double* row_product, Stream upcoming,
) noexcept nogil:
    """Apply the previous row's update and this row's decay.

    Returns coefficients . next row, and writes row . next row to `row_product`.
    """
    cdef vec prediction = ZEROS, product = ZEROS, updated, next_row
    cdef Py_ssize_t j
    prefetch(upcoming.start + row.row_stride // LANES * upcoming.vector_bytes)
    for j in range(row.row_stride // LANES):
        prefetch(upcoming.start + j * upcoming.vector_bytes)
        updated = ((cast_to_vector(coefficients)[j] - previous_update * cast_to_vector(row.data - row.row_stride)[j])
                   * (1 - rate * cast_to_vector(weight_decay)[j]))
        next_row = cast_to_vector(row.data + row.row_stride)[j]
        cast_to_vector(coefficients)[j] = updated
        prediction += updated * next_row
        product += cast_to_vector(row.data)[j] * next_row
    row_product[0] = sum_lanes(<double*>&product)
    return sum_lanes(<double*>&prediction)
