# The proximal Newton step: the minimizer of a quadratic model plus the L1 penalty, within any bounds.
# Takes its base class and the BFGS update from hessian_approximation.pyx, and the factorization from cholesky.pyx.
#
# Coordinate descent identifies the support quickly, but converges slowly on correlated columns. So once it has spent
# what a factorization would cost, the coefficients in the support are solved for directly.

cdef enum:
    MAX_PROXIMAL_ROUNDS = 100  # a few are typical, and any number gives a descent direction


@cython.final
cdef class ProximalNewton(HessianApproximation):
    cdef double* hessian  # both triangles, without the L2 penalty
    cdef double* diagonal  # with it
    cdef double* target  # theta + step
    cdef double* gradient  # of the quadratic model at `target`
    cdef double* scratch
    cdef double* other_scratch
    cdef double* factor
    cdef Py_ssize_t* support
    cdef double* residuals  # the negative gradient on the support, during `solve_on_support`
    cdef bint has_new_support  # whether the last sweep moved a coefficient off a bound or zero, or across zero
    cdef double work_done

    def __cinit__(self, Objective objective):
        cdef Py_ssize_t count = self.parameter_count, stride = pad_length(count)
        self.can_be_exact = True
        self.hessian = objective.arena.allocate_doubles(count * count)
        self.factor = objective.arena.allocate_doubles(count * count)
        self.support = objective.arena.allocate_indices(count)
        self.diagonal = objective.arena.allocate_doubles(6 * stride)
        self.target, self.gradient = self.diagonal + stride, self.diagonal + 2 * stride
        self.scratch, self.other_scratch = self.diagonal + 3 * stride, self.diagonal + 4 * stride
        self.residuals = self.diagonal + 5 * stride

    cdef int compute_hessian(self, const double* theta, double sampling_threshold) except -1 nogil:
        self.objective.active_evaluator.sum_hessian(theta, sampling_threshold, True, self.hessian)
        copy_upper_to_lower(make_view(self.hessian, self.parameter_count), self.parameter_count)
        return 0

    cdef void apply_bfgs_update(self, const Iterate* old, const Iterate* new) noexcept nogil:
        cdef Py_ssize_t j, count = self.parameter_count
        cdef double* step = self.target
        cdef double* observed = self.other_scratch
        cdef double* predicted = fill_zeros(self.scratch, count)
        for j in range(count):
            step[j], observed[j] = new.theta[j] - old.theta[j], new.loss_gradient[j] - old.loss_gradient[j]
            if step[j]:
                add_scaled(predicted, step[j], self.hessian + j * count, count)
        cdef double actual = compute_dot(step, observed, count), expected = compute_dot(step, predicted, count)
        if expected > MIN_DIVISOR and 1e-3 * expected < actual < 1e3 * expected:  # otherwise rounding error dominates
            apply_dense_bfgs_update(self.hessian, count, observed, actual, predicted, expected)

    cdef double compute_step(self, Iterate* iterate, double* step, double absolute_tolerance) except? -1 nogil:
        cdef Py_ssize_t j, support_size, count = self.parameter_count
        cdef double total_decrease = 0, decrease, previous
        cdef bint is_solved = False, has_converged
        for j in range(count):
            self.diagonal[j] = (max(self.hessian[j * (count + 1)], 0) * (1 + 1e-13) + self.objective.l2[j]
                                + self.get_min_curvature() * self.objective.mean_square[j])
        copy_doubles(self.target, iterate.theta, count)
        copy_doubles(self.gradient, iterate.gradient, count)
        for _round in range(MAX_PROXIMAL_ROUNDS):
            decrease = self.sweep_coordinates()
            total_decrease += decrease
            if is_solved and (not self.has_new_support
                              or decrease <= 1e-6 * total_decrease and total_decrease > absolute_tolerance):
                break
            support_size, has_converged = self.find_support(), False
            # As many sweeps as take the time of one direct solve.
            for _sweep in range((support_size * support_size // 60 + support_size) // (count // 4 + 30)):
                previous, decrease = decrease, self.sweep_coordinates()
                total_decrease += decrease
                # Extrapolates the remaining decreases as a geometric series.
                has_converged = decrease * decrease <= 1e-3 * total_decrease * (previous - decrease)
                if has_converged:
                    break
            if has_converged and total_decrease > absolute_tolerance:
                break
            total_decrease += self.solve_on_support()
            is_solved = True
        for j in range(count):
            step[j] = self.target[j] - iterate.theta[j]
        self.objective.center_across_classes(step)
        return -compute_dot(step, iterate.gradient, count) - self.objective.compute_l1_change(iterate.theta, step)

    cdef inline void set_coordinate(self, Py_ssize_t j, double value) noexcept nogil:
        cdef double change = value - self.target[j], gradient = self.gradient[j]
        add_scaled(self.gradient, change, self.hessian + j * self.parameter_count, self.parameter_count)
        self.target[j], self.gradient[j] = value, gradient + change * self.diagonal[j]

    cdef double sweep_coordinates(self) except? -1 nogil:
        """Minimize along each coordinate by soft thresholding. Returns a lower bound on the model's decrease."""
        cdef Py_ssize_t j
        cdef double numerator, l1, value, decrease = 0
        self.has_new_support = False
        for j in range(self.parameter_count):
            if self.objective.is_estimated[j] and self.diagonal[j] > 0:
                numerator, l1 = self.diagonal[j] * self.target[j] - self.gradient[j], self.objective.l1[j]
                value = self.objective.clip_to_bounds(j, (numerator - min(max(numerator, -l1), l1)) / self.diagonal[j])
                if value != self.target[j]:
                    self.has_new_support |= (l1 != 0 and value != 0 and not value * self.target[j] > 0
                                             or self.objective.is_at_bound(j, self.target[j]))
                    decrease += 0.5 * self.diagonal[j] * (value - self.target[j]) * (value - self.target[j])
                    self.set_coordinate(j, value)
        poll_interrupts(&self.work_done, self.parameter_count * self.parameter_count / 4.0)
        return decrease

    cdef Py_ssize_t find_support(self) noexcept nogil:
        cdef Py_ssize_t j, count = 0
        for j in range(self.parameter_count):
            if self.objective.is_estimated[j] and self.diagonal[j] > 0 and (self.target[j] or not self.objective.l1[j]):
                self.support[count] = j
                count += not self.objective.is_at_bound(j, self.target[j])
        return count

    cdef double solve_on_support(self) except? -1 nogil:
        """An active-set method: move toward the minimizer, dropping each coefficient that reaches 0 or a bound."""
        cdef Py_ssize_t a, b, j, blocking, count = self.find_support()
        cdef double* direction = self.scratch  # the remaining displacement
        cdef double* values = self.other_scratch
        cdef double step_size, value, clipped, blocking_value = 0
        for a in range(count):
            j = self.support[a]
            for b in range(a // MAX_LANES * MAX_LANES, count):
                self.factor[a * count + b] = self.hessian[j * self.parameter_count + self.support[b]]
            self.factor[a * count + a] = self.diagonal[j]
        factor_cholesky(self.factor, count, direction)
        for a in range(count):
            values[a], self.residuals[a] = self.target[self.support[a]], -self.get_orthant_gradient(self.support[a])
        while True:
            copy_doubles(direction, self.residuals, count)
            solve_cholesky(self.factor, count, direction)
            step_size, blocking = 1, count
            for a in range(count):
                j, value = self.support[a], values[a] + step_size * direction[a]
                clipped = self.objective.clip_to_bounds(
                    j, 0 if self.objective.l1[j] and values[a] * value < 0 else value)
                if direction[a] and fabs(clipped - value) > 0:
                    step_size, blocking, blocking_value = max((clipped - values[a]) / direction[a], 0), a, clipped
            add_scaled(values, step_size, direction, count)
            if blocking == count:
                break
            values[blocking] = blocking_value
            # The support's Hessian is often singular, so updating its inverse instead would cancel every digit.
            remove_from_cholesky(self.factor, count, blocking)
            for a in range(count):
                self.residuals[a] *= 1 - step_size
            poll_interrupts(&self.work_done, count * count)
        return self.assign_support_values(values, count)

    cdef double assign_support_values(self, const double* values, Py_ssize_t count) noexcept nogil:
        """Return the model's decrease: within an orthant, the mean gradient times the displacement."""
        cdef double* gradients = self.scratch
        cdef double* previous = self.factor
        cdef Py_ssize_t a
        cdef double decrease = 0
        for a in range(count):
            gradients[a] = self.get_orthant_gradient(self.support[a]) - 0.5 * self.gradient[self.support[a]]
        for a in range(count):
            previous[a] = self.target[self.support[a]]
            self.set_coordinate(self.support[a], self.objective.clip_to_bounds(self.support[a], values[a]))
        for a in range(count):
            decrease -= (gradients[a] + 0.5 * self.gradient[self.support[a]]) * (values[a] - previous[a])
        if decrease >= 0:
            return decrease
        for a in range(count):  # rounding error dominated the solve, so revert it
            self.set_coordinate(self.support[a], previous[a])
        return 0

    cdef inline double get_orthant_gradient(self, Py_ssize_t j) noexcept nogil:
        return self.gradient[j] + (self.objective.l1[j] if self.target[j] > 0 else -self.objective.l1[j])
