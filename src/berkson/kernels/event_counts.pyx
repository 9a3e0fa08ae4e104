# The exact conditional likelihood of a stratum with any number of events, in time proportional to its rows.
#
# Let the rows be independent events with probabilities p = sigmoid(logit + shift), and S their sum. For any shift,
#
#     P(labels | S = m) = P(labels) / P(S = m)
#
# and the shift that makes the mean of S equal to m keeps P(S = m) far from underflow. It is an inverse Fourier
# transform: the mean of prod_i (1 - p_i + p_i z) / z ** m over the N roots z of z ** N = 1. That mean also includes
# P(S = m + N), P(S = m - N) and so on, which are 0 or below rounding error once N is about ten standard deviations of
# S. The product is negligible at all but a few of the roots, however many rows there are.
#
# The derivatives are those of this sum. Each root contributes like independent rows with the complex probabilities
# p z / (1 - p + p z). Here each row is mirrored so that p is the probability of the class that is not its label.
#
# Uses: elementary, memory, vectors.

from libc.math cimport INFINITY, M_PI, ceil, hypot, log, sin

cdef enum:
    MAX_NODE_COUNT = 48  # roots in the upper half plane; the bounds below never need more
    MAX_SHIFT_ITERATIONS = 200  # a few are typical

cdef double NEGLIGIBLE_LOG = 42  # a relative contribution under exp(-42) is below rounding error


@cython.final
cdef class EventCountModel:
    """Scratch memory for one stratum at a time."""

    cdef Arena arena
    cdef Py_ssize_t stride, node_count
    cdef double* margins  # the shifted log odds of the class that is not the label
    cdef double* errors  # the probability of that class
    cdef double* signs  # -1 for an event, and otherwise 1
    # For each node, a row with the imaginary parts of each row's complex error probability, and one with the real.
    cdef MatrixView factors
    cdef double[2 * MAX_NODE_COUNT] node_weights  # complex; their real parts sum to 1

    def __cinit__(self, Py_ssize_t max_row_count):
        self.arena, self.stride = Arena(), pad_length(max_row_count)

    cdef double find_shift(self, const double* logits, Py_ssize_t count, Py_ssize_t event_count) noexcept nogil:
        """Fill `margins` and `errors` at a shift for which the mean of S is about m, and return the variance of S."""
        cdef Py_ssize_t i
        cdef double low = INFINITY, high = -INFINITY, missed, spurious, variance = 0, step
        cdef double null_logit = log(event_count / <double>(count - event_count))
        cdef double shift = null_logit - sum_values(logits, count) / count
        for i in range(count):
            low, high = min(low, null_logit - logits[i]), max(high, null_logit - logits[i])
        for _ in range(MAX_SHIFT_ITERATIONS):
            for i in range(count):
                self.margins[i] = self.signs[i] * (logits[i] + shift)
            compute_exponentials(self.margins, self.errors, count)
            for i in range(pad_length(count)):
                self.errors[i] = compute_sigmoid(self.margins[i], self.errors[i])
            missed = spurious = variance = 0
            for i in range(count):
                missed += self.errors[i] * (self.signs[i] < 0)
                spurious += self.errors[i] * (self.signs[i] > 0)
                variance += self.errors[i] * (1 - self.errors[i])
            # Where the errors are tiny, balancing them keeps the derivatives' relative accuracy.
            if not fabs(spurious - missed) > min(0.5 * (spurious + missed), 0.25 + 0.25 * sqrt(variance)):
                break
            low, high = (low, shift) if spurious > missed else (shift, high)
            step = log(missed / spurious) / 2 if spurious + missed < 1 else (missed - spurious) / variance
            shift = shift + step if low < shift + step < high else (low + high) / 2
        return variance

    cdef double evaluate_stratum(
        self, const double* logits, const int32_t* labels, Py_ssize_t count, Py_ssize_t event_count, double* residuals
    ) except? -1 nogil:
        """Write each row's conditional probability of being an event minus its label, and return the loss."""
        cdef Py_ssize_t i, node
        cdef double total, variance, missed = 0, spurious = 0
        cdef const double* real
        cdef const double* imaginary
        fill_zeros(residuals, count)
        if not 0 < event_count < count:
            return 0
        if not self.margins:
            self.margins = self.arena.allocate_zeros(3 * self.stride)
            self.errors, self.signs = self.margins + self.stride, self.margins + 2 * self.stride
            self.factors = make_view(self.arena.allocate_doubles(2 * MAX_NODE_COUNT * self.stride), self.stride)
        for i in range(count):
            self.signs[i] = 1 - 2 * labels[i]
        variance = self.find_shift(logits, count, event_count)
        total = self.sum_nodes(count, max(event_count, count - event_count), variance)
        for node in range(self.node_count):
            self.node_weights[2 * node] /= total
            self.node_weights[2 * node + 1] /= total
            imaginary, real = get_row(self.factors, 2 * node), get_row(self.factors, 2 * node + 1)
            for i in range(count):
                residuals[i] += self.node_weights[2 * node] * real[i] - self.node_weights[2 * node + 1] * imaginary[i]
        for i in range(count):
            residuals[i] = self.signs[i] * max(residuals[i], 0)
            missed += self.errors[i] * (self.signs[i] < 0)
            spurious += self.errors[i] * (self.signs[i] > 0)
        if missed + spurious < 1e-5:  # the sum below would cancel; only exchanges of one pair of rows matter
            return self.sum_single_exchanges(count)
        compute_exponentials(self.margins, self.errors, count)
        for i in range(pad_length(count)):
            self.errors[i] = compute_softplus(self.margins[i], self.errors[i])
        return log(total) + sum_values(self.errors, count)

    cdef double sum_single_exchanges(self, Py_ssize_t count) noexcept nogil:
        cdef Py_ssize_t i
        cdef double[2] odds = [0, 0]
        for i in range(count):
            odds[self.signs[i] > 0] += self.errors[i] / (1 - self.errors[i])
        return compute_log1p(odds[0] * odds[1])

    cdef double sum_nodes(self, Py_ssize_t count, Py_ssize_t max_deviation, double variance) noexcept nogil:
        """Fill `factors` and the unnormalized `node_weights`, and return P(S = m)."""
        # Bernstein's inequality bounds the tails of S. An odd count avoids z = -1, where a factor can vanish.
        cdef double tail = NEGLIGIBLE_LOG / 3 + sqrt(NEGLIGIBLE_LOG * (NEGLIGIBLE_LOG / 9 + 2 * variance))
        cdef Py_ssize_t i, root_count = <Py_ssize_t>min(max_deviation + 1, ceil(tail + 1 + sqrt(variance))) | 1
        cdef double angle, cosine, sine, x, y, norm, product_x, product_y, total = 0
        cdef double* real
        cdef double* imaginary
        self.node_count = 0
        while 2 * self.node_count < root_count and self.node_count < MAX_NODE_COUNT:
            angle = 2 * M_PI * self.node_count / root_count
            cosine, sine = -2 * sin(angle / 2) ** 2, sin(angle)  # the cosine minus 1
            if -variance * cosine > NEGLIGIBLE_LOG:  # the log of the product's magnitude is at most minus this
                break
            imaginary, real = get_row(self.factors, 2 * self.node_count), get_row(self.factors, 2 * self.node_count + 1)
            product_x, product_y = (2.0 if self.node_count else 1.0) / root_count, 0  # with the conjugate root
            for i in range(count):
                x, y = 1 + self.errors[i] * cosine, self.errors[i] * sine * self.signs[i]
                product_x, product_y = product_x * x - product_y * y, product_x * y + product_y * x
            for i in range(count):
                x, y = 1 + self.errors[i] * cosine, self.errors[i] * sine * self.signs[i]
                norm = 1 / (x * x + y * y)
                real[i] = (self.errors[i] * (1 + cosine) * x + y * y) * norm
                imaginary[i] = y * (1 - self.errors[i]) * norm
            self.node_weights[2 * self.node_count], self.node_weights[2 * self.node_count + 1] = product_x, product_y
            self.node_count += 1
            total += product_x
        return total

    cdef void compute_hessian_terms(self, Py_ssize_t count, double* values) noexcept nogil:
        """After `evaluate_stratum`, turn `values` from the residuals to row weights, and set `factors`.

        The Hessian is the nodes' mean of their covariance, plus the covariance of their means. Scaled by the root of
        its weight, a node's mean a + b i contributes a a' - b b'.
        """
        cdef Py_ssize_t i, node
        cdef double weight_x, weight_y, root_x, root_y, x, y
        cdef double* real
        cdef double* imaginary
        copy_doubles(self.margins, values, count)
        fill_zeros(values, count)
        for node in range(self.node_count):
            imaginary, real = get_row(self.factors, 2 * node), get_row(self.factors, 2 * node + 1)
            weight_x, weight_y = self.node_weights[2 * node], self.node_weights[2 * node + 1]
            x = sqrt((hypot(weight_x, weight_y) + fabs(weight_x)) / 2)
            y = weight_y / (2 * x) if x else 0
            root_x, root_y = (x, y) if weight_x >= 0 else (y, x)
            for i in range(count):
                x, y = real[i], imaginary[i]
                values[i] += weight_x * (x - x * x + y * y) - weight_y * y * (1 - 2 * x)
                x, y = self.signs[i] * x - self.margins[i], self.signs[i] * y
                real[i], imaginary[i] = root_x * x - root_y * y, root_x * y + root_y * x
