# The interface from which Newton's method gets its steps. Takes Objective and Iterate from objective.pyx.
#
# Computing a Hessian costs many passes, so an approximation is reused for several iterations, with BFGS updates.
# A new approximation is a subclass, and an entry in solvers/cost_model.py.

from libc.math cimport pow

# Added to each diagonal entry, relative to its upper bound, so that a step exists even where the curvature underflows.
cdef double MIN_RELATIVE_CURVATURE = 1e-100
cdef double MIN_DIVISOR = 1e-290  # its reciprocal is safely finite

cdef struct ConvergenceHistory:  # since the Hessian was computed
    Py_ssize_t iterations_since_hessian
    double[4] decrements  # the most recent first
    double convergence_rate  # the recent ratio of successive decrements
    double predictor_change  # how far a typical row's raw predictions have moved
    bint has_curvature_mismatch  # whether the curvature along a step was far from the approximation's


cdef void record_decrement(ConvergenceHistory* history, double decrement) noexcept nogil:
    cdef Py_ssize_t i, lag = min(history.iterations_since_hessian + 1, 3)
    for i in range(3, 0, -1):
        history.decrements[i] = history.decrements[i - 1]
    history.decrements[0] = decrement
    history.iterations_since_hessian += 1
    if lag:
        history.convergence_rate = pow(decrement / history.decrements[lag], 1.0 / lag) if history.decrements[lag] else 0


cdef double estimate_gap_from_rate(const ConvergenceHistory* history) noexcept nogil:
    """Return the decrement times the condition number at which conjugate gradients would converge at this rate."""
    cdef double root = sqrt(min(history.convergence_rate, 0.99))
    return ((1 + root) / (1 - root)) ** 2 * history.decrements[0]


cdef void apply_dense_bfgs_update(
    double* matrix, Py_ssize_t dimension,
    const double* observed, double observed_curvature, const double* predicted, double predicted_curvature,
) noexcept nogil:
    """The vectors are the gradient's change over a step; the curvatures are their dot products with that step."""
    cdef Py_ssize_t i, j
    cdef double* row
    cdef double added, removed
    for i in range(dimension):
        row = matrix + i * dimension
        added, removed = observed[i] / observed_curvature, predicted[i] / predicted_curvature
        for j in range(dimension):
            row[j] += added * observed[j] - removed * predicted[j]


cdef class HessianApproximation:
    cdef Objective objective
    cdef Py_ssize_t parameter_count, coefficients_per_class
    cdef bint can_be_exact  # whether it is the Hessian itself when it has just been computed from every row
    cdef bint stays_in_orthant  # whether the line search must clip a coefficient that would change sign to 0
    cdef bint uses_line_minimum  # whether each step is followed by `Objective.move_to_line_minimum`
    cdef bint needs_current_hessian  # whether `estimate_gap` is unreliable at any iterate but the Hessian's own
    cdef double damping  # Levenberg's: the curvature added per unit of a column's mean square
    cdef double min_relative_pivot  # the smallest Cholesky pivot, relative to its upper bound

    def __cinit__(self, Objective objective not None, *_options):
        self.objective, self.min_relative_pivot = objective, 1
        self.parameter_count, self.coefficients_per_class = objective.parameter_count, objective.coefficients_per_class

    cdef int compute_hessian(self, const double* theta, double sampling_threshold) except -1 nogil:
        raise NotImplementedError

    cdef bint is_intercept_only(self, const double* theta) noexcept nogil:
        """Whether every row has the same raw predictions, and the loss has no extra parameters."""
        cdef Py_ssize_t j, k, width = self.coefficients_per_class
        if width != self.objective.evaluator.coefficients_per_class:
            return False
        for k in range(self.objective.raw_output_count):
            if self.objective.evaluator.totals.offsets[k]:
                return False
            for j in range(1, width):
                if theta[k * width + j]:
                    return False
        return True

    cdef int write_null_model_moments(self, double* first, double* second) except -1 nogil:
        """`sum_column_moments` without a pass, if every row's probabilities are the class frequencies."""
        cdef Py_ssize_t j, k, width = self.coefficients_per_class, n_classes = self.objective.evaluator.n_classes
        cdef double* frequencies = self.objective.arena.allocate_doubles(n_classes)
        cdef const double* mean = self.objective.evaluator.mean
        cdef double curvature, total_weight = self.objective.evaluator.total_weight
        for k in range(n_classes):
            frequencies[k] = min(self.objective.evaluator.totals.classes[k] / total_weight, 1)
        for k in range(self.objective.raw_output_count):
            self.objective.evaluator.loss.compute_hessian_weights(make_view(frequencies, 1), 1, k, k, &curvature)
            for j in range(width):
                first[k * width + j] = total_weight * curvature * (mean[j] - self.objective.evaluator.center[j])
            for j in range(width if second else 0):
                second[k * width + j] = total_weight * curvature * self.objective.mean_square[j]
        return 0

    cdef inline double get_min_curvature(self) noexcept nogil:
        return self.damping + MIN_RELATIVE_CURVATURE * self.objective.evaluator.total_weight

    cdef int add_penalty(self) except -1 nogil:
        """Called after `compute_hessian`, and whenever the penalty changes."""
        return 0

    cdef double compute_step(self, Iterate* iterate, double* step, double absolute_tolerance) except? -1 nogil:
        """Return the Newton decrement: the first-order decrease of the objective along the step.

        A decrement under `absolute_tolerance` can end the fit, so it must not be underestimated.
        """
        raise NotImplementedError

    cdef double estimate_gap(self, Iterate* iterate, const ConvergenceHistory* history) noexcept nogil:
        """Conservatively estimate the objective minus its minimum. For an exact quadratic it is decrement / 2."""
        cdef double safety_factor = 1 if self.can_be_exact else 10_000 if history.has_curvature_mismatch else 5
        return safety_factor * max(5 * history.decrements[0], estimate_gap_from_rate(history))

    cdef bint is_full_step_safe(self) noexcept nogil:
        """Whether a step that is within the tolerance can be taken without a line search."""
        return True

    cdef void reset_history(self) noexcept nogil:
        pass

    cdef void apply_bfgs_update(self, const Iterate* old, const Iterate* new) noexcept nogil:
        pass
