# The objective that every optimizer minimizes:
#
#     sum_i weight_i * loss_i  +  sum_j (l2_j / 2 * theta_j^2 + l1_j * |theta_j|),  with lower_j <= theta_j <= upper_j
#
# Takes the loss sum from a LossEvaluator (evaluator.pyx), and the starting point from its Loss (loss.pyx).

from libc.math cimport INFINITY

cdef enum:
    CENTERING_COLUMNS = 512  # centered at a time, so that they are still in cache for the subtraction

# For `move_to_line_minimum`. Beyond these, the error of the interpolated gradient costs iterations.
cdef double MAX_QUADRATIC_ERROR = 0.01  # of the first-order decrease
cdef double MIN_EXTENSION = -0.9, MAX_EXTENSION = 3  # in step lengths

cdef struct Iterate:
    double* theta
    double* loss_gradient  # remains valid when the penalty changes
    double* gradient  # of the loss and the L2 term
    double loss, value
    bint is_approximate  # whether the loss and gradient come from float32 arithmetic, or from interpolation


@cython.final
cdef class Objective:
    cdef LossEvaluator evaluator
    cdef LossEvaluator active_evaluator  # `evaluator`, or temporarily a weighted sample of its rows
    cdef LossEvaluator single_precision_evaluator  # None, or the rows of `evaluator` with float32 arithmetic
    cdef bint uses_single_precision
    cdef Py_ssize_t parameter_count, coefficients_per_class, raw_output_count
    cdef Arena arena
    cdef double l2_strength, l1_strength, subsample_ridge
    cdef bint standardize, fit_intercept, is_shift_invariant
    cdef object factors, fixed  # these own the memory of the next two
    cdef const double* factor_data
    cdef const uint8_t* fixed_data
    # An entry for each parameter:
    cdef double* l2
    cdef double* l1
    cdef double* is_estimated  # 1, or 0 if the parameter is fixed at 0
    cdef double* mean_square  # of its column of Z
    cdef double* lower  # this and `upper` are NULL without bounds
    cdef double* upper

    def __cinit__(self, LossEvaluator evaluator not None, bint fit_intercept, bint standardize):
        cdef Py_ssize_t count = evaluator.parameter_count
        self.evaluator = self.active_evaluator = evaluator
        self.fit_intercept, self.standardize, self.parameter_count = fit_intercept, standardize, count
        self.coefficients_per_class = count // evaluator.raw_output_count  # including the loss's extra parameters
        self.raw_output_count = evaluator.raw_output_count
        self.is_shift_invariant = evaluator.loss.is_shift_invariant
        self.arena = Arena.__new__(Arena)
        self.l2 = self.arena.allocate_zeros(4 * count)
        self.l1, self.is_estimated, self.mean_square = self.l2 + count, self.l2 + 2 * count, self.l2 + 3 * count

    def set_penalty(self, double l2_strength, double l1_strength, factors=None, fixed=None, sample=None):
        """`factors` and the boolean mask `fixed` have an entry for each column.

        A `sample` replaces the rows. It can be separated although they are not, so it gets a small extra ridge.
        """
        cdef Py_ssize_t n_columns = self.evaluator.n_columns
        if sample is not None and (<LossEvaluator?>sample).parameter_count != self.parameter_count:
            raise ValueError("sample must have the objective's parameter count")
        self.factor_data, self.factors = get_optional_double_pointer(factors, n_columns), factors
        self.fixed_data = NULL if fixed is None else <uint8_t*>get_buffer_pointer(fixed, "?", 1, n_columns)
        self.l2_strength, self.l1_strength, self.fixed = l2_strength, l1_strength, fixed
        self.active_evaluator, self.subsample_ridge = self.evaluator, 0
        if sample is not None:
            self.active_evaluator = sample
            self.subsample_ridge = 0.01 * self.evaluator.total_weight / max(self.active_evaluator.n_rows, 1)
        self.expand_penalty()

    def set_bounds(self, lower, upper):
        """Each has an entry for each column, which may be infinite."""
        cdef Py_ssize_t j, count = self.parameter_count, n_columns = self.evaluator.n_columns
        if self.raw_output_count > 1:
            raise ValueError("bounds need a loss with one raw output")
        cdef double* memory = self.arena.allocate_doubles(2 * count)
        for j in range(count):
            memory[j], memory[count + j] = -INFINITY, INFINITY
        copy_from_array(memory + 1, lower, n_columns)
        copy_from_array(memory + count + 1, upper, n_columns)
        self.lower, self.upper = memory, memory + count

    cdef inline double clip_to_bounds(self, Py_ssize_t j, double value) noexcept nogil:
        return min(max(value, self.lower[j]), self.upper[j]) if self.lower else value

    cdef inline bint is_at_bound(self, Py_ssize_t j, double value) noexcept nogil:
        return self.lower != NULL and (value <= self.lower[j] or value >= self.upper[j])

    cdef inline bint is_blocked(self, Py_ssize_t j, double value, double direction) noexcept nogil:
        """Whether `value` is at a bound, and `direction` does not lead away from it."""
        return self.lower != NULL and (
            (value <= self.lower[j]) & (direction <= 0) | (value >= self.upper[j]) & (direction >= 0))

    cdef void make_feasible(self, double* theta) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(self.parameter_count):
            theta[j] = self.clip_to_bounds(j, theta[j]) * self.is_estimated[j]

    def set_single_precision_evaluator(self, LossEvaluator evaluator):
        """Let Newton's method use `evaluator`, unless it is None, until it is close to the optimum."""
        if evaluator is not None and evaluator.parameter_count != self.parameter_count:
            raise ValueError("evaluator must have the objective's parameter count")
        self.single_precision_evaluator = evaluator

    cdef void expand_penalty(self) noexcept nogil:
        """Fill the per-parameter arrays from the penalty and the current column statistics."""
        cdef Py_ssize_t j, k, width = self.evaluator.coefficients_per_class
        cdef double factor, variance
        cdef double* values
        self.is_estimated[0], self.mean_square[0] = self.fit_intercept, 1
        for j in range(1, width):
            self.is_estimated[j] = not (self.fixed_data != NULL and self.fixed_data[j - 1] != 0)
            self.mean_square[j], variance = self.evaluator.get_mean_square(j), self.get_squared_scale(j)
            factor = self.is_estimated[j] * (self.factor_data[j - 1] if self.factor_data else 1)
            self.l2[j] = self.l2_strength * factor * variance + self.subsample_ridge * self.mean_square[j]
            self.l1[j] = self.l1_strength * factor * sqrt(variance) if self.l1_strength else 0
        for j in range(4):  # the four arrays are contiguous
            values = self.l2 + j * self.parameter_count
            for k in range(1, self.raw_output_count):
                copy_doubles(values + k * width, values, width)
        for j in range(self.raw_output_count * width, self.parameter_count):  # the loss's own parameters, if any
            self.is_estimated[j] = self.mean_square[j] = 1

    cdef inline double get_squared_scale(self, Py_ssize_t j) noexcept nogil:
        return self.evaluator.variance[j] if self.standardize and self.evaluator.variance[j] > 0 else 1

    cdef Iterate allocate_iterate(self) except *:
        cdef Iterate iterate
        cdef Py_ssize_t stride = pad_length(self.parameter_count + 1)
        iterate.theta = self.arena.allocate_zeros(3 * stride)
        iterate.loss_gradient, iterate.gradient = iterate.theta + stride, iterate.theta + 2 * stride
        iterate.value = INFINITY
        return iterate

    cdef object copy_theta(self, const double* theta):
        return copy_to_array(theta, (self.raw_output_count, self.coefficients_per_class))

    cdef int evaluate_iterate(self, Iterate* iterate) except -1 nogil:
        iterate.is_approximate = self.uses_single_precision
        if self.uses_single_precision:
            iterate.loss = self.single_precision_evaluator.sum_loss_gradient(iterate.theta, iterate.loss_gradient)
        else:
            iterate.loss = self.active_evaluator.sum_loss_gradient(iterate.theta, iterate.loss_gradient)
        self.add_penalty(iterate)
        return 0

    cdef void add_penalty(self, Iterate* iterate) noexcept nogil:
        cdef Py_ssize_t j
        cdef double* gradient = iterate.gradient
        cdef const double* theta = iterate.theta
        for j in range(self.parameter_count):
            gradient[j] = self.l2[j] * theta[j]
        iterate.value = iterate.loss + 0.5 * compute_dot(gradient, theta, self.parameter_count)
        for j in range(self.parameter_count):
            gradient[j] = (gradient[j] + iterate.loss_gradient[j]) * self.is_estimated[j]
        if self.l1_strength:
            for j in range(self.parameter_count):
                iterate.value += self.l1[j] * fabs(theta[j])

    cdef void move_to_line_minimum(self, const Iterate* old, Iterate* new, double* step) noexcept nogil:
        """If the objective is nearly quadratic from `old` to `new`, interpolate `new` to the minimum on their line.

        It needs no pass, and L-BFGS then converges as conjugate gradients do. `step` is overwritten.
        There must be no L1 term or bound.
        """
        cdef Py_ssize_t j, count = self.parameter_count
        for j in range(count):
            step[j] = new.theta[j] - old.theta[j]
        cdef double before = compute_dot(old.gradient, step, count), after = compute_dot(new.gradient, step, count)
        cdef double error = new.value - old.value - (before + after) / 2, extension = after / (before - after)
        if not (fabs(error) < -MAX_QUADRATIC_ERROR * before and MIN_EXTENSION < extension < MAX_EXTENSION):
            return
        cdef double value = new.value + extension * after / 2
        for j in range(count):
            new.theta[j] += extension * step[j]
            new.loss_gradient[j] += extension * (new.loss_gradient[j] - old.loss_gradient[j])
        self.add_penalty(new)
        new.loss, new.value, new.is_approximate = new.loss + value - new.value, value, True

    cdef double compute_l2_term(self, const double* theta) noexcept nogil:
        cdef Py_ssize_t j
        cdef double total = 0
        for j in range(self.parameter_count if self.l2_strength else 0):
            total += self.l2[j] * theta[j] * theta[j]
        return 0.5 * total

    cdef double compute_l1_change(self, const double* theta, const double* step) noexcept nogil:
        """Return the change in the L1 term, summed per coefficient so that a small change is not lost to rounding."""
        cdef Py_ssize_t j
        cdef double change = 0
        if self.l1_strength:
            for j in range(self.parameter_count):
                if theta[j] * (theta[j] + step[j]) > 0:
                    change += self.l1[j] * (step[j] if theta[j] > 0 else -step[j])
                else:
                    change += self.l1[j] * (fabs(theta[j] + step[j]) - fabs(theta[j]))
        return change

    cdef double compute_norm(self, const double* theta) noexcept nogil:
        """Return the approximate magnitude of theta @ z for a typical row."""
        cdef Py_ssize_t j
        cdef double squared_norm = 0
        for j in range(self.parameter_count):
            squared_norm += self.mean_square[j] * theta[j] * theta[j]
        return sqrt(squared_norm)

    cdef void center_across_classes(self, double* theta) noexcept nogil:
        """Make each column's coefficients sum to zero over the classes, if the loss is shift-invariant.

        That never increases an L2 penalty. An L1 penalty determines the sum by itself.
        """
        cdef Py_ssize_t j, k, start, count, width = self.coefficients_per_class
        cdef double[CENTERING_COLUMNS] means
        if self.is_shift_invariant:
            for start from 0 <= start < width by CENTERING_COLUMNS:
                count = min(CENTERING_COLUMNS, width - start)
                fill_zeros(means, count)
                for k in range(self.raw_output_count):
                    add_scaled(means, 1, theta + k * width + start, count)
                for j in range(count):
                    means[j] = 0.0 if self.l1[start + j] else means[j] / self.raw_output_count
                for k in range(self.raw_output_count):
                    add_scaled(theta + k * width + start, -1, means, count)

    cdef void set_initial_theta(self, double* theta) noexcept nogil:
        fill_zeros(theta, self.parameter_count)
        if self.fit_intercept:
            self.evaluator.loss.set_initial_parameters(theta, self.coefficients_per_class, &self.evaluator.totals)
            self.center_across_classes(theta)
