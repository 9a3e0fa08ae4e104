# Losses for two classes, with one raw output: the log odds of class 1.
#
# Uses: loss, elementary, vectors.

from libc.math cimport log


cdef class BinomialLoss(Loss):
    """The log loss of two classes."""

    def __cinit__(self):
        self.n_classes, self.raw_output_count, self.arguments = 2, 1, ()

    cdef void set_initial_parameters(self, double* theta, Py_ssize_t stride, const LabelTotals* totals) noexcept nogil:
        theta[0] = log(totals.classes[1] / totals.classes[0]) - totals.offsets[0] / totals.weight

    cdef double compute_loss_gradient(self, Tile tile, Targets targets) noexcept nogil:
        cdef double* logits = tile.raw_predictions
        cdef double* values = tile.values
        cdef double loss
        cdef Py_ssize_t i
        negate_for_events(logits, targets, tile.row_count)
        compute_exponentials(logits, values, tile.row_count)
        if targets.weights:
            for i in range(pad_length(tile.row_count)):
                logits[i], values[i] = compute_softplus(logits[i], values[i]), compute_sigmoid(logits[i], values[i])
            loss = apply_weights(tile, targets, 1)
        else:
            loss = sum_unweighted_log_loss(logits, values, tile.row_count)
        negate_for_events(values, targets, tile.row_count)
        return loss

    cpdef DualStep make_dual_step(self):
        return BinomialDualStep() if type(self) is BinomialLoss else None

    cdef void compute_probabilities(self, Tile tile) noexcept nogil:
        cdef const double* logits = tile.raw_predictions
        cdef double* first = tile.values
        cdef double* second = tile.values + tile.stride
        cdef Py_ssize_t i
        compute_exponentials(logits, first, tile.row_count)
        for i in range(pad_length(tile.row_count)):
            second[i], first[i] = compute_sigmoid(logits[i], first[i]), compute_sigmoid(-logits[i], first[i])

    cdef void compute_log_probabilities(self, Tile tile) noexcept nogil:
        cdef const double* logits = tile.raw_predictions
        cdef double* first = tile.values
        cdef double* second = tile.values + tile.stride
        cdef Py_ssize_t i
        compute_exponentials(logits, first, tile.row_count)
        for i in range(pad_length(tile.row_count)):
            second[i], first[i] = -compute_softplus(-logits[i], first[i]), -compute_softplus(logits[i], first[i])

    cdef void predict_classes(self, Tile tile) noexcept nogil:
        cdef const double* logits = tile.raw_predictions
        cdef Py_ssize_t i
        for i in range(pad_length(tile.row_count)):  # a tie goes to class 1
            tile.values[i] = logits[i] if logits[i] != logits[i] else 1.0 if logits[i] >= 0 else 0.0

    cdef void compute_hessian_weights(
        self, MatrixView probabilities, Py_ssize_t row_count, Py_ssize_t k, Py_ssize_t other, double* out
    ) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(row_count):
            out[i] = probabilities.data[i] * probabilities.data[probabilities.row_stride + i]


@cython.final
cdef class BrierLoss(BinomialLoss):
    """Half the squared error of the probability. It is not convex, so it keeps the Hessian weights of the log loss."""

    cdef double compute_loss_gradient(self, Tile tile, Targets targets) noexcept nogil:
        cdef double* logits = tile.raw_predictions
        cdef double* values = tile.values
        cdef double error
        cdef Py_ssize_t i
        negate_for_events(logits, targets, tile.row_count)
        compute_exponentials(logits, values, tile.row_count)
        for i in range(pad_length(tile.row_count)):
            error = compute_sigmoid(logits[i], values[i])
            logits[i], values[i] = 0.5 * error * error, error * error * compute_sigmoid(-logits[i], values[i])
        negate_for_events(values, targets, tile.row_count)
        return apply_weights(tile, targets, 1)


cdef Loss BINOMIAL_LOSS = BinomialLoss()


cdef inline void negate_for_events(double* values, Targets targets, Py_ssize_t row_count) noexcept nogil:
    """Convert between the log odds of class 1 and those of the class that is not the label; likewise derivatives."""
    cdef const int32_t* labels = <const int32_t*>targets.labels + targets.start
    cdef Py_ssize_t i
    for i in range(row_count):
        values[i] = -values[i] if labels[i] else values[i]


cdef inline double sum_unweighted_log_loss(double* logits, double* values, Py_ssize_t row_count) noexcept nogil:
    """Sum softplus(logits), as the logarithm of one product per lane. `values` turns from exp(-|logits|) to sigmoid."""
    cdef vec excess = ZEROS  # the product minus 1; a tile is too short for it to overflow
    cdef double[MAX_LANES] lanes
    cdef Py_ssize_t i
    for i in range(row_count, pad_length(row_count)):
        values[i] = 0
    for i in range(pad_length(row_count) // LANES):
        excess = excess * (1 + cast_to_vector(values)[i]) + cast_to_vector(values)[i]
    cast_to_vector(lanes)[0] = excess
    for i in range(LANES):
        lanes[i] = compute_log1p(lanes[i])
    for i in range(pad_length(row_count)):
        logits[i], values[i] = logits[i] if logits[i] > 0 else 0.0, compute_sigmoid(logits[i], values[i])
    return sum_lanes(lanes) + sum_values(logits, row_count)
