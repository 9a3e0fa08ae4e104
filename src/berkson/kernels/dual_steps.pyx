# The step of dual coordinate ascent for one row. A row of total weight w and class totals t has the dual variables
# t - w q, where q is a vector of probabilities. At the optimum q equals the model's probabilities, so the step solves
#
#     link(q) = raw_predictions + curvature * (initial q - q)
#
# where the last term is the step's own effect on the row's raw predictions. It takes Newton steps in link(q).
#
# Uses: loss, elementary, memory, vectors.

cdef enum:
    MAX_ROW_ITERATIONS = 20  # one suffices after the first few epochs

cdef double MIN_DUAL_PROBABILITY = 1e-30  # keeps the logarithm finite
cdef double MAX_LINEARIZATION_ERROR = 0.3  # in the raw predictions; the next visit to the row corrects the remainder

cdef struct DualRow:
    # Inputs. `solve_row` may overwrite the first two.
    double* raw_predictions
    double* class_totals
    const double* duals
    double weight, curvature
    double relaxation  # multiplies the first Newton step
    # Outputs:
    double* change  # of the duals
    double gap, loss  # the row's approximate terms of the duality gap and of the loss, before the step


cdef class DualStep:
    """Owns scratch memory, so only one thread may use it at a time."""

    cdef void solve_row(self, DualRow* row) noexcept nogil:
        pass


cdef inline double limit_log_probability(double value, double step, double log_curvature) noexcept nogil:
    """Once curvature * q exceeds 1, the equation is exponential in log(q), and a longer step would overshoot."""
    return min(value + step, max(value, -log_curvature) + 1)


@cython.final
cdef class BinomialDualStep(DualStep):
    cdef void solve_row(self, DualRow* row) noexcept nogil:
        # q is the smaller of the two probabilities, and `sign` is 1 if it belongs to class 1.
        cdef double sign = 1 if row.class_totals[1] - row.duals[0] < 0.5 * row.weight else -1
        cdef double target = row.class_totals[1 if sign > 0 else 0] / row.weight
        cdef double initial = target - sign * row.duals[0] / row.weight, q = max(initial, MIN_DUAL_PROBABILITY)
        cdef double logit = compute_log(q / (1 - q)), residual, slope, step, predicted, exponential
        cdef Py_ssize_t iteration
        for iteration in range(MAX_ROW_ITERATIONS):
            residual, slope = sign * row.raw_predictions[0] + row.curvature * (initial - q) - logit, q * (1 - q)
            step = residual / (1 + row.curvature * slope)
            if iteration == 0:
                row.gap, row.loss = 0.5 * row.weight * slope * residual * residual, row.weight * (q - target * logit)
                step *= row.relaxation
            predicted = q + slope * step
            logit = limit_log_probability(logit, step, compute_log(row.curvature)) if step > 1 else logit + step
            exponential = compute_exp_nonpositive(-fabs(logit))
            q = compute_sigmoid(logit, exponential)
            if row.curvature * fabs(q - predicted) < MAX_LINEARIZATION_ERROR:
                break
            if logit > 0:
                sign, logit, q, initial = -sign, -logit, 1 - q, 1 - initial
        row.change[0] = sign * row.weight * (initial - q)


@cython.final
cdef class MultinomialDualStep(DualStep):
    cdef Py_ssize_t width
    cdef Arena arena
    cdef double* memory  # six padded vectors; the first is 1 for each class

    def __cinit__(self, Py_ssize_t n_classes):
        cdef Py_ssize_t k
        self.width, self.arena = pad_length(n_classes), Arena()
        self.memory = self.arena.allocate_zeros(6 * self.width)
        for k in range(n_classes):
            self.memory[k] = 1

    cdef void solve_row(self, DualRow* row) noexcept nogil:
        cdef Py_ssize_t k, iteration, width = self.width
        cdef const double* is_class = self.memory
        cdef double* q = self.memory + width
        cdef double* logs = self.memory + 2 * width
        cdef double* residuals = self.memory + 3 * width
        cdef double* slopes = self.memory + 4 * width  # of log(q) by the residuals
        cdef double* scratch = self.memory + 5 * width
        cdef double* initial = row.change
        cdef double curvature = row.curvature, log_curvature = compute_log(curvature), relaxation = row.relaxation
        cdef double factor = 1 / row.weight, shift, step, total
        for k in range(width):
            initial[k] = factor * (row.class_totals[k] - row.duals[k])
        for k in range(width):
            logs[k] = compute_log(max(initial[k], MIN_DUAL_PROBABILITY))
        for k in range(width):
            q[k] = max(initial[k], MIN_DUAL_PROBABILITY) * is_class[k]
        row.loss = -compute_dot(row.class_totals, logs, width)
        for iteration in range(MAX_ROW_ITERATIONS):
            for k in range(width):
                residuals[k] = row.raw_predictions[k] + curvature * (initial[k] - q[k]) - logs[k]
            for k in range(width):
                slopes[k] = is_class[k] / (1 + curvature * q[k])
                scratch[k] = slopes[k] * q[k]
            shift = compute_dot(scratch, residuals, width) / sum_values(scratch, width)  # keeps the sum of q at 1
            if iteration == 0:
                total = compute_dot(q, residuals, width)
                for k in range(width):
                    scratch[k] = (residuals[k] - total) * (residuals[k] - total)
                row.gap = 0.5 * row.weight * compute_dot(q, scratch, width)
            for k in range(width):
                step = relaxation * slopes[k] * (residuals[k] - shift)
                logs[k], scratch[k] = limit_log_probability(logs[k], step, log_curvature), q[k] * (1 + step)
            for k in range(width):
                q[k] = compute_exp_nonpositive(logs[k]) * is_class[k]  # also correct for these positive values
            total = sum_values(q, width)
            factor = 1 / total
            for k in range(width):
                q[k] *= factor
                scratch[k] = fabs(q[k] - scratch[k])
            if curvature * sum_values(scratch, width) < MAX_LINEARIZATION_ERROR:
                break
            add_scaled(logs, -compute_log(total), is_class, width)
            relaxation = 1
        for k in range(width):
            row.change[k] = row.weight * (initial[k] - q[k])
