# Randomized coordinate ascent on the dual of an L2-penalized fit (Shalev-Shwartz and Zhang, 2013). The coefficients
# are X.T @ duals / alpha, and each step optimizes one row's duals. Unlike a gradient method, it is not slowed by the
# largest eigenvalues of X.T @ X; and with fewer rows than columns, not by a small alpha either.
#
# An intercept constrains the duals to sum to zero. That is enforced by the method of multipliers: a constant column is
# appended to X, and the intercepts move continuously toward absorbing its coefficients.
#
# Uses: dual_rows, dual_steps, block, loss, memory, vectors, randomness, interrupts.

cdef enum:
    MAX_VISITS = 30  # to one row in an epoch
    UNIFORM_EPOCHS = 2  # until then, the rows' gaps say little about their later ones
    PROGRESS_EPOCHS = 10  # the interval at which progress is checked

cdef double RELAXATION = 1.25  # successive over-relaxation, which saves about a quarter of the epochs
# The constant column's square, relative to a row's squared norm. A larger one shortens every step.
cdef double CONSTANT_COLUMN_FRACTION = 0.02
cdef double MIN_ROW_CURVATURE = 1e-100  # keeps its logarithm, and exponentials up to its reciprocal, finite


@cython.final
cdef class DualAscent:
    cdef Block block
    cdef DualRows rows
    cdef DualStep step
    cdef Py_ssize_t width, active_count
    cdef bint fit_intercept
    cdef double alpha, constant_square, work_count
    cdef uint64_t random_state
    cdef readonly Py_ssize_t epoch_count
    # Equal rows with different labels would undo each other's steps, so only the first has duals, for all of them.
    cdef Py_ssize_t* active_rows
    cdef Py_ssize_t* next_duplicates  # a linked list, ended by -1
    cdef Py_ssize_t* order
    cdef double* duals
    cdef double* gaps  # of each row, at its last visit
    cdef double* losses
    cdef double* intercepts
    cdef double* dual_totals
    cdef double* center_sums  # center @ X.T @ duals
    cdef double* duplicate_totals
    cdef DualRow row

    def __cinit__(self, Block block not None, DualRows rows not None, active_rows, next_duplicates, bint fit_intercept):
        cdef Py_ssize_t n_rows = block.n_rows, width = rows.width, stride = pad_length(block.n_classes)
        cdef Arena arena = rows.arena
        self.block, self.rows, self.step, self.width = block, rows, block.loss.make_dual_step(), width
        self.active_count, self.fit_intercept, self.random_state = len(active_rows), fit_intercept, seed_generator(0)
        if self.step is None or rows.n_rows != n_rows or rows.raw_output_count != block.raw_output_count:
            raise ValueError("block must have a loss with a dual step, and the same shape as rows")
        if not (0 <= active_rows.min() <= active_rows.max() < n_rows
                and ((next_duplicates == -1) | (next_duplicates > numpy.arange(n_rows))).all()
                and next_duplicates.max() < n_rows):
            raise IndexError(f"a row index is out of range for {n_rows} rows")
        self.active_rows = arena.allocate_indices(self.active_count)
        self.next_duplicates = arena.allocate_indices(n_rows)
        memcpy(self.active_rows, get_index_pointer(active_rows, self.active_count), active_rows.nbytes)
        memcpy(self.next_duplicates, get_index_pointer(next_duplicates, n_rows), next_duplicates.nbytes)
        self.order, self.duals = arena.allocate_indices(3 * self.active_count), arena.allocate_zeros(n_rows * width)
        self.gaps, self.losses = arena.allocate_zeros(n_rows), arena.allocate_zeros(n_rows)
        self.intercepts = arena.allocate_zeros(7 * stride)
        self.dual_totals, self.center_sums = self.intercepts + stride, self.intercepts + 2 * stride
        self.duplicate_totals, self.row.change = self.intercepts + 3 * stride, self.intercepts + 4 * stride
        self.row.raw_predictions, self.row.class_totals = self.intercepts + 5 * stride, self.intercepts + 6 * stride
        if fit_intercept:
            block.loss.set_initial_parameters(self.intercepts, 1, &block.totals)

    def maximize_objective(self, double alpha, double tol, double min_progress):
        """Run until the estimated relative duality gap is under `tol` or stalls, and return that gap.

        It stalls unless the gap shrinks by the factor `min_progress` in every PROGRESS_EPOCHS.
        It resumes from the coefficients of the previous call, whose `alpha` must not have been smaller.
        """
        cdef Py_ssize_t epoch = 0
        cdef double gap, checked_gap = INFINITY
        with nogil:
            self.set_alpha(alpha)
            while True:
                self.run_epoch(epoch >= UNIFORM_EPOCHS)
                gap = sum_values(self.gaps, self.rows.n_rows) / sum_values(self.losses, self.rows.n_rows)
                epoch += 1
                if epoch >= UNIFORM_EPOCHS and not gap > tol:
                    break
                if epoch % PROGRESS_EPOCHS == 0:
                    if not gap * max(min_progress, 2) < checked_gap:
                        break
                    checked_gap = gap
        return gap

    def get_solution(self):
        """Return duals / alpha, with a row for each row of X, and the intercepts for the centered X."""
        cdef Py_ssize_t count = self.block.raw_output_count
        duals = copy_to_array(self.duals, (self.rows.n_rows, self.width))[:, :count] / self.alpha
        return duals, copy_to_array(self.intercepts, count) + self.constant_square * duals.sum(axis=0)

    cdef void set_alpha(self, double alpha) noexcept nogil:
        cdef Py_ssize_t i, k, index
        cdef double mean_norm = 0, min_total = INFINITY, factor = alpha / self.alpha - 1 if self.alpha else 0
        for index in range(self.active_count):
            i = self.active_rows[index]
            mean_norm += self.rows.get_centered_norm(i) / self.active_count
            if factor < 0:
                for k in range(self.width):
                    self.row.change[k] = factor * self.duals[i * self.width + k]
                self.apply_change(i)
        for k in range(self.block.n_classes):
            min_total = min(min_total, self.block.totals.classes[k])
        # Under a strong penalty, the second term keeps the intercepts converging as fast as the duals.
        self.constant_square = self.fit_intercept * (CONSTANT_COLUMN_FRACTION * mean_norm + alpha * min(
            4 / min_total, 0.5 * self.active_count / self.block.total_weight))
        self.alpha = alpha

    cdef Py_ssize_t draw_order(self, bint is_adaptive) noexcept nogil:
        """Visit each row once or, if `is_adaptive`, in proportion to the root of its gap. Returns the visit count."""
        cdef Py_ssize_t i, index, _, count = 0
        cdef double visits, mean = 0
        if is_adaptive:
            for index in range(self.active_count):
                mean += sqrt(self.gaps[self.active_rows[index]]) / self.active_count
        for index in range(self.active_count):
            i = self.active_rows[index]
            visits = sqrt(self.gaps[i]) / mean + draw_uniform(&self.random_state) if 1e-150 < mean < INFINITY else 1
            for _ in range(<Py_ssize_t>min(max(visits, 1), MAX_VISITS)):
                self.order[count] = i
                count += 1
        shuffle_indices(self.order, count, &self.random_state)
        return count

    cdef int run_epoch(self, bint is_adaptive) except -1 nogil:
        cdef Py_ssize_t i, k, index, count = self.draw_order(is_adaptive)
        cdef double rate = self.constant_square / self.alpha / self.active_count
        self.row.relaxation = RELAXATION if is_adaptive else 1
        for index in range(count):
            i = self.order[index]
            if index + 1 < count:
                self.rows.prefetch_row(self.order[index + 1])
                for k from 0 <= k < self.width by MAX_LANES:
                    prefetch(self.duals + self.order[index + 1] * self.width + k)
            add_scaled(self.intercepts, rate, self.dual_totals, self.width)
            self.load_row(i)
            self.step.solve_row(&self.row)
            self.gaps[i], self.losses[i] = self.row.gap, self.row.loss
            self.apply_change(i)
            poll_interrupts(&self.work_count, self.rows.row_cost + 100 + 5 * self.width)
        self.epoch_count += 1
        return 0

    cdef inline void load_row(self, Py_ssize_t i) noexcept nogil:
        """Set the inputs of `row`."""
        cdef Py_ssize_t k, duplicate = self.next_duplicates[i], count = self.block.raw_output_count
        cdef double* raw = self.row.raw_predictions
        cdef const double* duals = self.duals + i * self.width
        cdef double inverse = 1 / self.alpha, private_norm = self.rows.private_norms[i]
        cdef double common_product = self.constant_square + self.rows.center_norm - self.rows.center_products[i]
        self.rows.multiply_row(i, self.duals, raw)
        for k in range(self.width):
            raw[k] = self.intercepts[k] + inverse * (
                raw[k] + private_norm * duals[k] + common_product * self.dual_totals[k] - self.center_sums[k])
        if self.block.offset_data:
            add_scaled(raw, 1, self.block.offset_data + i * count, count)
        self.row.duals, self.row.weight = duals, self.block.get_weight(i)
        self.block.loss.sum_class_totals(self.block.get_targets(i), 1, self.row.class_totals)
        while duplicate >= 0:
            self.block.loss.sum_class_totals(self.block.get_targets(duplicate), 1, self.duplicate_totals)
            add_scaled(self.row.class_totals, 1, self.duplicate_totals, self.block.n_classes)
            self.row.weight += self.block.get_weight(duplicate)
            duplicate = self.next_duplicates[duplicate]
        self.row.curvature = max(
            self.row.weight * inverse * (self.rows.get_centered_norm(i) + self.constant_square), MIN_ROW_CURVATURE)

    cdef inline void apply_change(self, Py_ssize_t i) noexcept nogil:
        add_scaled(self.duals + i * self.width, 1, self.row.change, self.width)
        add_scaled(self.dual_totals, 1, self.row.change, self.width)
        add_scaled(self.center_sums, self.rows.center_products[i], self.row.change, self.width)
        self.rows.update_row(i, self.row.change)
