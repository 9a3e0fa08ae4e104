# Batch gradient descent, and the base class that it shares with the stochastic variant. Takes Objective and Iterate
# from objective.pyx. Standardizing a column is equivalent to dividing its gradient by its variance, so X is not copied.


cdef class GradientDescent:
    """A run from `theta`. A `learning_rate` of None is adaptive, and a `tol` of None disables the stopping test.

    Omitting the initial cost saves a pass, and then the first stochastic epoch is always accepted.
    """

    cdef Objective objective
    cdef Iterate current, trial
    cdef double* preconditioner  # for each coefficient, 1 / (its column's scale) ** 2, or 0 if it is fixed
    cdef double learning_rate, tol, initial_value
    cdef bint is_adaptive, has_tol
    cdef Py_ssize_t remaining_iterations  # in this call, after the one that is running
    cdef double work_done

    def __init__(self, Objective objective not None, theta, learning_rate, tol, bint compute_initial_cost=True):
        cdef Py_ssize_t j, k, width = objective.coefficients_per_class
        self.objective, self.is_adaptive, self.has_tol = objective, learning_rate is None, tol is not None
        self.learning_rate = 0.5 if self.is_adaptive else learning_rate  # the first iteration doubles it
        if self.has_tol:
            self.tol = tol
        self.current, self.trial = objective.allocate_iterate(), objective.allocate_iterate()
        self.preconditioner = objective.arena.allocate_zeros(objective.parameter_count + LANES)
        for j in range(width):
            self.preconditioner[j] = objective.is_estimated[j] / objective.get_squared_scale(j)
        for k in range(1, objective.raw_output_count):
            copy_doubles(self.preconditioner + k * width, self.preconditioner, width)
        copy_from_array(self.current.theta, theta, objective.parameter_count)
        if compute_initial_cost:
            with nogil:
                self.evaluate_iterate(&self.current)
        self.initial_value = self.current.value

    @property
    def theta(self):
        return self.objective.copy_theta(self.current.theta)

    @property
    def cost(self):
        return self.compute_cost()

    def has_converged(self):
        return self.is_gradient_within_tol()

    def has_diverged(self):
        return self.current.value > self.initial_value * (1 + 1e-12)  # by more than rounding error

    def run_iterations(self, Py_ssize_t max_iter):
        """Return the cost after each iteration, and the learning rate of each."""
        costs, rates = allocate_array(max_iter), allocate_array(max_iter)
        cdef double* cost_data = get_double_pointer(costs, max_iter)
        cdef double* rate_data = get_double_pointer(rates, max_iter)
        cdef Py_ssize_t count = 0
        with nogil:
            while count < max_iter and not self.is_gradient_within_tol():
                self.remaining_iterations = max_iter - count - 1
                if not self.run_iteration(rate_data + count):
                    break
                cost_data[count] = self.compute_cost()
                count += 1
        return costs[:count], rates[:count]

    cdef bint run_iteration(self, double* used_rate) except -1 nogil:
        """Returns False if the run cannot continue."""
        raise NotImplementedError

    cdef int evaluate_iterate(self, Iterate* iterate) except -1 nogil:
        poll_interrupts(&self.work_done, 200.0 + 10 * self.objective.parameter_count)
        return self.objective.evaluate_iterate(iterate)

    cdef double compute_cost(self) except? -1 nogil:
        return self.current.loss / self.objective.evaluator.total_weight

    cdef bint accept_trial(self) noexcept nogil:
        """Move to the trial iterate, unless its objective overflowed."""
        if not self.trial.value < INFINITY:
            self.current.value = INFINITY
            return False
        self.current, self.trial = self.trial, self.current
        return True

    cdef bint is_gradient_within_tol(self) noexcept nogil:
        """Tests the mean gradient for standardized columns, even if the updates do not standardize them."""
        cdef double limit = self.tol * self.objective.evaluator.total_weight
        cdef const double* mean_square = self.objective.mean_square
        cdef Py_ssize_t j
        if not self.has_tol:
            return False
        for j in range(self.objective.parameter_count):
            if mean_square[j] and not fabs(self.current.gradient[j]) <= limit * sqrt(mean_square[j]):
                return False
        return True


@cython.final
cdef class BatchGradientDescent(GradientDescent):
    """The adaptive rate starts at twice the previous one, and is halved until the Armijo condition holds."""

    cdef bint run_iteration(self, double* used_rate) except -1 nogil:
        cdef Py_ssize_t j, count = self.objective.parameter_count
        cdef double total_weight = self.objective.evaluator.total_weight, decrease_per_rate = 0, step_size, decrease
        cdef const double* gradient = self.current.gradient
        if self.is_adaptive:
            self.learning_rate = min(2 * self.learning_rate, 1e100)
            for j in range(count):
                decrease_per_rate += self.preconditioner[j] * gradient[j] * gradient[j] / total_weight
        while True:
            step_size = self.learning_rate / total_weight
            for j in range(count):
                self.trial.theta[j] = self.current.theta[j] - step_size * self.preconditioner[j] * gradient[j]
            self.evaluate_iterate(&self.trial)
            decrease = self.learning_rate * decrease_per_rate
            if not self.is_adaptive or self.trial.value <= self.current.value - decrease / 4:
                break
            if not decrease > 1e-16 * self.current.value:  # the decrease is lost to rounding
                used_rate[0] = 0
                return not self.has_tol
            self.learning_rate /= 2
        used_rate[0] = self.learning_rate
        return self.accept_trial()
