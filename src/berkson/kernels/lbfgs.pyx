# L-BFGS, preconditioned by a Cholesky factor or by a diagonal.
# Takes its base class from hessian_approximation.pyx, and the factorization from cholesky.pyx.

cdef enum:
    MIN_CALIBRATED_UPDATES = 3
    FUSED_DOUBLES = 256

cdef double MAX_ORDINARY_RATIO = 1e5  # of a column's mean square to a typical column's; those of text stay below it


cdef class Lbfgs(HessianApproximation):
    """Nocedal and Wright, Numerical Optimization, algorithm 7.4."""

    cdef Py_ssize_t history_size, update_count
    cdef MatrixView steps, gradient_changes  # ring buffers
    cdef double* inverse_curvatures
    cdef double* two_loop_coefficients
    cdef double* scratch
    cdef double* mask  # with an L1 penalty or bounds, 0 for the coefficients that stay at zero or at a bound
    cdef double scaling, min_scaling  # of the preconditioner, to match the curvature along the last step
    cdef bint is_scaling_stale

    def __cinit__(self, Objective objective, Py_ssize_t history_size, *_options):
        cdef Py_ssize_t stride = pad_length(self.parameter_count), size = max(history_size, 1)
        self.history_size, self.scaling = size, 1
        self.steps = make_view(objective.arena.allocate_doubles((2 * size + 1) * stride + 2 * size), stride)
        self.gradient_changes = get_submatrix(self.steps, size, 0)
        self.scratch = get_row(self.gradient_changes, size)
        self.inverse_curvatures, self.two_loop_coefficients = self.scratch + stride, self.scratch + stride + size

    cdef int apply_preconditioner(self, double* vector) except -1 nogil:
        return 0

    cdef bint is_full_step_safe(self) noexcept nogil:
        # Until the history has scaled it, an inexact preconditioner can overshoot along correlated columns.
        return self.can_be_exact or self.update_count >= MIN_CALIBRATED_UPDATES

    cdef void reset_history(self) noexcept nogil:
        self.update_count, self.scaling = 0, 1

    cdef void apply_bfgs_update(self, const Iterate* old, const Iterate* new) noexcept nogil:
        cdef Py_ssize_t j, slot = self.update_count % self.history_size
        cdef double* step = get_row(self.steps, slot)
        cdef double* change = get_row(self.gradient_changes, slot)
        for j in range(self.parameter_count):
            step[j], change[j] = new.theta[j] - old.theta[j], new.gradient[j] - old.gradient[j]
        cdef double curvature = compute_dot(step, change, self.parameter_count)
        if curvature > MIN_DIVISOR:
            self.inverse_curvatures[slot], self.is_scaling_stale = 1 / curvature, True
            self.update_count += 1
        else:  # rounding error dominates the step
            self.reset_history()

    cdef double compute_inverse_form(self, const double* vector) except? -1 nogil:
        """Return the dot product of `vector` with its preconditioned self."""
        copy_doubles(self.scratch, vector, self.parameter_count)
        self.apply_preconditioner(self.scratch)
        return compute_dot(self.scratch, vector, self.parameter_count)

    cdef int update_scaling(self) except -1 nogil:
        cdef Py_ssize_t slot = (self.update_count - 1) % self.history_size
        cdef double predicted = self.compute_inverse_form(get_row(self.gradient_changes, slot))
        if predicted > 0:
            self.scaling = max(1 / self.inverse_curvatures[slot] / predicted, self.min_scaling)
        else:
            self.reset_history()
        self.is_scaling_stale = False
        return 0

    cdef int apply_inverse(self, double* vector) except -1 nogil:
        """The two-loop recursion."""
        if self.is_scaling_stale and self.update_count:
            self.update_scaling()
        cdef Py_ssize_t i, slot, count = self.parameter_count, oldest = max(self.update_count - self.history_size, 0)
        cdef double* coefficients = self.two_loop_coefficients
        cdef double product = 0
        if self.update_count:
            product = compute_dot(self.get_pair(self.steps, self.update_count - 1), vector, count)
        for i in range(self.update_count - 1, oldest - 1, -1):
            slot = i % self.history_size
            coefficients[slot] = product * self.inverse_curvatures[slot]
            product = self.add_masked(vector, -coefficients[slot], self.get_pair(self.gradient_changes, i),
                                      self.get_pair(self.steps, i - 1) if i > oldest else vector)
        self.apply_preconditioner(vector)
        if self.update_count:
            for i in range(count):
                vector[i] *= self.scaling
            product = compute_dot(self.get_pair(self.gradient_changes, oldest), vector, count)
        for i in range(oldest, self.update_count):
            slot = i % self.history_size
            product = self.add_masked(
                vector, coefficients[slot] - self.inverse_curvatures[slot] * product, self.get_pair(self.steps, i),
                self.get_pair(self.gradient_changes, i + 1) if i + 1 < self.update_count else vector)
        self.objective.center_across_classes(vector)
        return 0

    cdef inline double* get_pair(self, MatrixView history, Py_ssize_t update) noexcept nogil:
        return get_row(history, update % self.history_size)

    cdef double add_masked(self, double* out, double factor, const double* values, const double* other) noexcept nogil:
        """Add `factor * values * mask`, and return the result's dot product with `other`, in one pass over memory."""
        cdef Py_ssize_t j, start, stop
        cdef const double* mask = self.mask
        cdef double product = 0
        for start from 0 <= start < self.parameter_count by FUSED_DOUBLES:
            stop = min(start + FUSED_DOUBLES, self.parameter_count)
            if mask:
                for j in range(start, stop):
                    out[j] += factor * values[j] * mask[j]
            else:
                add_scaled(out + start, factor, values + start, stop - start)
            product += compute_dot(out + start, other + start, stop - start)
        return product

    cdef double compute_step(self, Iterate* iterate, double* step, double absolute_tolerance) except? -1 nogil:
        cdef Py_ssize_t j
        for j in range(self.parameter_count):
            step[j] = -iterate.gradient[j]
        self.apply_inverse(step)
        return -compute_dot(step, iterate.gradient, self.parameter_count)


@cython.final
cdef class CholeskyLbfgs(Lbfgs):
    """Preconditioned by the Cholesky factor of the full Hessian, or of its diagonal block for each class."""

    cdef bint is_full_hessian
    cdef Py_ssize_t dimension  # of one block
    cdef double* hessian
    cdef double* factor
    cdef double* pivots

    def __cinit__(self, Objective objective, Py_ssize_t history_size, bint is_full_hessian):
        self.is_full_hessian = self.can_be_exact = is_full_hessian or objective.raw_output_count == 1
        self.min_scaling = 0.5  # one direction of high curvature must not shrink the step and decrement in all others
        self.dimension = self.parameter_count if self.is_full_hessian else self.coefficients_per_class
        self.hessian = objective.arena.allocate_doubles(self.parameter_count * self.dimension)
        self.factor = objective.arena.allocate_doubles(self.parameter_count * self.dimension)
        self.pivots = objective.arena.allocate_doubles(self.parameter_count)

    cdef int compute_hessian(self, const double* theta, double sampling_threshold) except -1 nogil:
        return self.objective.active_evaluator.sum_hessian(
            theta, sampling_threshold, self.is_full_hessian, self.hessian)

    cdef int add_penalty(self) except -1 nogil:
        cdef Py_ssize_t i, j, index, dimension = self.dimension
        cdef double* row
        cdef double min_curvature = self.get_min_curvature()
        for i in range(self.parameter_count):
            row, index = self.factor + i * dimension, i if self.is_full_hessian else i % dimension
            j = index // MAX_LANES * MAX_LANES  # the factorization's tiles overlap the diagonal
            copy_doubles(row + j, self.hessian + i * dimension + j, dimension - j)
            row[index] += self.objective.l2[i] + min_curvature * self.objective.mean_square[i]
        if self.is_full_hessian and self.objective.is_shift_invariant:
            self.regularize_null_direction()
        for i in range(self.parameter_count):
            if not self.objective.is_estimated[i]:
                index = i % dimension
                for j in range(index):
                    self.factor[(i - index + j) * dimension + index] = 0
                fill_zeros(self.factor + i * dimension + index, dimension - index)
        for i in range(self.parameter_count // dimension):
            factor_cholesky(self.factor + i * dimension * dimension, dimension, self.pivots + i * dimension)
        self.update_min_pivot()
        self.reset_history()
        return 0

    cdef void update_min_pivot(self) noexcept nogil:
        cdef Py_ssize_t i, first
        cdef double bound, intercept_curvature = 0
        for i in range(self.objective.raw_output_count):
            first = i * self.coefficients_per_class
            intercept_curvature = max(
                intercept_curvature, self.hessian[first * self.dimension + first % self.dimension])
        self.min_relative_pivot = 1
        for i in range(self.parameter_count):
            if self.objective.is_estimated[i]:
                bound = intercept_curvature * self.objective.mean_square[i]
                self.min_relative_pivot = min(self.min_relative_pivot, self.pivots[i] / bound if bound > 0 else 0)

    cdef void regularize_null_direction(self) noexcept nogil:
        """The loss has no curvature along a shift of every class. Add some, so that the factorization succeeds."""
        cdef Py_ssize_t j, k, other, count = self.parameter_count
        cdef Py_ssize_t n_classes = self.objective.raw_output_count, width = self.coefficients_per_class
        cdef double curvature
        for j in range(width):
            curvature = 0
            for k in range(n_classes):
                curvature += self.hessian[(k * width + j) * (count + 1)] / (n_classes * n_classes)
            for k in range(n_classes):
                for other in range(k, n_classes):
                    self.factor[(k * width + j) * count + other * width + j] += curvature

    cdef int apply_preconditioner(self, double* vector) except -1 nogil:
        cdef Py_ssize_t i, dimension = self.dimension
        for i in range(self.parameter_count // dimension):
            solve_cholesky(self.factor + i * dimension * dimension, dimension, vector + i * dimension)
        self.objective.center_across_classes(vector)
        return 0


@cython.final
cdef class DiagonalLbfgs(Lbfgs):
    """For too many columns to factor: preconditioned by the curvature of each centered column.

    With an L1 penalty this is OWL-QN (Andrew and Gao, 2007): each step stays in one orthant. Bounds are
    treated as that method treats zero.
    """

    # The moments and centers are weighted by each row's curvature.
    cdef double* first_moments
    cdef double* second_moments
    cdef double* centers
    cdef double* inverse_diagonal
    cdef double* min_norm_subgradient  # followed by the memory of `mask`
    cdef Deflation deflation
    cdef double last_l1_strength
    cdef Py_ssize_t step_count  # under L1, since its strength changed

    def __cinit__(self, Objective objective, Py_ssize_t history_size, one_hot_groups=None):
        cdef Py_ssize_t count = self.parameter_count
        cdef double* memory = objective.arena.allocate_zeros(4 * count)
        self.first_moments, self.second_moments, self.centers = memory, memory + count, memory + 2 * count
        self.inverse_diagonal = memory + 3 * count
        self.deflation = None if one_hot_groups is None else Deflation(objective, one_hot_groups)

    cdef int compute_hessian(self, const double* theta, double sampling_threshold) except -1 nogil:
        # Only the first time, so that a retry is exact.
        if not self.first_moments[0] and self.objective.fit_intercept and self.is_intercept_only(theta):
            return self.write_null_model_moments(self.first_moments, self.second_moments)
        return self.objective.active_evaluator.sum_column_moments(theta, self.first_moments, self.second_moments)

    cdef int add_penalty(self) except -1 nogil:
        cdef Py_ssize_t j, k, first
        cdef const double* mean_square = self.objective.mean_square
        cdef double total, moment, curvature, min_curvature = self.get_min_curvature()
        cdef double max_square = self.find_max_ordinary_square()
        for k in range(self.objective.raw_output_count):
            first = k * self.coefficients_per_class
            total = self.first_moments[first] + min_curvature
            for j in range(first, first + self.coefficients_per_class):
                self.centers[j] = self.first_moments[j] / total if self.objective.fit_intercept and j > first else 0
                moment = self.second_moments[j]
                curvature = max(moment - self.centers[j] * self.first_moments[j], 1e-12 * moment,
                                1e-8 * total * min(mean_square[j], max_square))
                curvature += self.objective.l2[j] + min_curvature * mean_square[j]
                self.inverse_diagonal[j] = self.objective.is_estimated[j] / curvature if curvature > MIN_DIVISOR else 0
        self.stays_in_orthant = self.objective.l1_strength != 0
        cdef bint has_mask = self.stays_in_orthant or self.objective.lower != NULL
        # A column beyond that bound may have an outlier, whose curvature vanishes as it saturates.
        self.needs_current_hessian = max_square < INFINITY
        self.uses_line_minimum = not (  # extrapolating could also put cutpoints out of order
            has_mask or self.needs_current_hessian or self.objective.evaluator.loss.extra_parameter_count)
        if has_mask and not self.min_norm_subgradient:
            self.min_norm_subgradient = self.objective.arena.allocate_zeros(2 * self.parameter_count)
        if self.objective.l1_strength != self.last_l1_strength:
            self.last_l1_strength, self.step_count = self.objective.l1_strength, 0
        if self.deflation is not None:
            self.deflation.update_penalty()
        self.mask = self.min_norm_subgradient + self.parameter_count if has_mask else NULL
        return 0

    cdef double find_max_ordinary_square(self) noexcept nogil:
        """Return a bound on the columns' mean squares, from their geometric mean, or infinity if none exceeds it."""
        cdef Py_ssize_t j, count = 0
        cdef uint64_t exponent_sum = 0
        cdef DoubleBits mean_square, maximum  # the high bits are the exponent, a cheap logarithm
        maximum.bits = 0
        for j in range(1, self.objective.evaluator.coefficients_per_class):
            mean_square.value = self.objective.mean_square[j]
            exponent_sum += mean_square.bits >> 52
            maximum.bits = max(maximum.bits, mean_square.bits)
            count += mean_square.bits != 0
        mean_square.bits = exponent_sum // max(count, 1) << 52
        cdef double bound = MAX_ORDINARY_RATIO * mean_square.value
        return bound if maximum.value > bound else INFINITY

    cdef int apply_preconditioner(self, double* vector) except -1 nogil:
        cdef Py_ssize_t k, width = self.coefficients_per_class
        cdef double* row
        cdef bint is_deflated = self.deflation is not None and not self.mask
        for k in range(self.objective.raw_output_count):
            row = vector + k * width
            if is_deflated:
                self.deflation.remove_shifts(row)
            add_scaled(row, -row[0], self.centers + k * width, width)
            multiply_elementwise(row, self.inverse_diagonal + k * width, width)
            if self.mask:
                multiply_elementwise(row, self.mask + k * width, width)
            row[0] -= compute_dot(row, self.centers + k * width, width)
            if is_deflated:
                self.deflation.restore_shifts(row)
        self.objective.center_across_classes(vector)
        return 0

    cdef double compute_step(self, Iterate* iterate, double* step, double absolute_tolerance) except? -1 nogil:
        cdef Py_ssize_t j
        cdef double gradient, l1, theta, excess
        cdef double* subgradient = self.min_norm_subgradient
        if not self.mask:
            return Lbfgs.compute_step(self, iterate, step, absolute_tolerance)
        self.step_count += 1
        for j in range(self.parameter_count):
            gradient, l1, theta = iterate.gradient[j], self.objective.l1[j], iterate.theta[j]
            excess = gradient - min(max(gradient, -l1), l1)
            subgradient[j] = gradient + l1 if theta > 0 else gradient - l1 if theta < 0 else excess
            self.mask[j] = 1.0 if (theta != 0) | (excess != 0) | (l1 == 0) else 0.0
            step[j] = -subgradient[j]
        for j in range(self.parameter_count if self.objective.lower else 0):
            if self.objective.is_blocked(j, iterate.theta[j], step[j]):
                self.mask[j] = step[j] = subgradient[j] = 0
        self.apply_inverse(step)
        for j in range(self.parameter_count if self.objective.lower else 0):
            if self.objective.is_blocked(j, iterate.theta[j], step[j]):
                step[j] = 0
        for j in range(self.parameter_count):  # a coefficient may leave zero only in a descent direction
            if (iterate.theta[j] == 0) & (self.objective.l1[j] != 0) & (step[j] * subgradient[j] >= 0):
                step[j] = 0
        return -compute_dot(step, subgradient, self.parameter_count)

    cdef double estimate_gap(self, Iterate* iterate, const ConvergenceHistory* history) noexcept nogil:
        # A diagonal ignores correlation, so its decrement can be far too small. An L2 penalty gives a rigorous bound,
        # gradient ** 2 / (2 l2). Without one, assume a small ratio of the minimum eigenvalue to the diagonal.
        cdef const double* gradient = self.min_norm_subgradient if self.mask else iterate.gradient
        # Sparsity raises that ratio, but not along a shift of every class, where only the L2 term has curvature.
        cdef bint has_shift_direction = self.objective.is_shift_invariant and self.objective.l2_strength > 0
        cdef double min_eigenvalue_ratio = 1e-2 if self.stays_in_orthant and not has_shift_direction else 1e-6
        # The iterations grow as the root of the condition number, so a long run shows that the ratio is smaller.
        min_eigenvalue_ratio = min(min_eigenvalue_ratio, max(25 / (1.0 + self.step_count) ** 2, 1e-6))
        cdef double bound = 0, centered, inverse, ratio
        cdef Py_ssize_t j, k, first
        for k in range(self.objective.raw_output_count):
            first = k * self.coefficients_per_class
            bound += gradient[first] * gradient[first] * self.inverse_diagonal[first]
            for j in range(first + 1, first + self.coefficients_per_class):
                centered, inverse = gradient[j] - self.centers[j] * gradient[first], self.inverse_diagonal[j]
                ratio = max(self.objective.l2[j] * inverse, min_eigenvalue_ratio)
                bound += centered * inverse * centered / ratio if gradient[j] else 0
        return max(bound / 2, estimate_gap_from_rate(history) if self.mask else history.decrements[0])
