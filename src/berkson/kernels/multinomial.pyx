# The log loss of the softmax, with a raw output for each class.
#
# Uses: loss, binomial (BINOMIAL_LOSS), elementary, vectors.


def make_loss(Py_ssize_t n_classes):
    """Return the log loss for `n_classes` classes."""
    return BINOMIAL_LOSS if n_classes == 2 else MultinomialLoss(n_classes)


cdef class MultinomialLoss(Loss):
    def __cinit__(self, Py_ssize_t n_classes):
        if n_classes < 2:
            raise ValueError(f"there must be at least two classes, not {n_classes}")
        self.n_classes = self.raw_output_count = n_classes
        self.is_shift_invariant, self.arguments = True, (n_classes,)

    cdef void set_initial_parameters(self, double* theta, Py_ssize_t stride, const LabelTotals* totals) noexcept nogil:
        cdef Py_ssize_t k
        for k in range(self.n_classes):
            theta[k * stride] = log(totals.classes[k] / totals.classes[0]) - totals.offsets[k] / totals.weight

    cdef void exponentiate_logits(self, Tile tile) noexcept nogil:
        """Subtract each row's maximum from its raw predictions, and write their exponentials."""
        cdef double* maximum = tile.values + self.n_classes * tile.stride
        cdef double* logits
        cdef Py_ssize_t i, k, length = pad_length(tile.row_count)
        copy_doubles(maximum, tile.raw_predictions, length)
        for k in range(1, self.n_classes):
            logits = tile.raw_predictions + k * tile.stride
            for i in range(length):
                maximum[i] = logits[i] if logits[i] > maximum[i] else maximum[i]
        for k in range(self.n_classes):
            logits = tile.raw_predictions + k * tile.stride
            add_scaled(logits, -1, maximum, length)
            compute_exponentials(logits, tile.values + k * tile.stride, tile.row_count)

    cdef double* sum_over_classes(self, Tile tile) noexcept nogil:
        """Sum the rows of `values` into its extra row, and return that."""
        cdef double* sums = tile.values + self.n_classes * tile.stride
        cdef Py_ssize_t k
        copy_doubles(sums, tile.values, pad_length(tile.row_count))
        for k in range(1, self.n_classes):
            add_scaled(sums, 1, tile.values + k * tile.stride, pad_length(tile.row_count))
        return sums

    cdef double compute_loss_gradient(self, Tile tile, Targets targets) noexcept nogil:
        # The true class is excluded from the sum over classes, so that a tiny loss and gradient do not cancel to 0.
        cdef const int32_t* labels = <const int32_t*>targets.labels + targets.start
        cdef double* losses = tile.raw_predictions
        cdef double* factors = tile.raw_predictions + tile.stride  # the true class's exponential, then 1 / the sum
        cdef double* values = tile.values
        cdef Py_ssize_t i, k, index
        self.exponentiate_logits(tile)
        for i in range(tile.row_count):
            index = labels[i] * tile.stride + i
            losses[i], factors[i], values[index] = -tile.raw_predictions[index], values[index], 0
        cdef const double* other_sums = self.sum_over_classes(tile)
        for i in range(pad_length(tile.row_count)):
            losses[i] += compute_log1p(other_sums[i] + (factors[i] - 1))
            factors[i] = 1 / (other_sums[i] + factors[i])
        for k in range(self.n_classes):
            multiply_elementwise(values + k * tile.stride, factors, pad_length(tile.row_count))
        for i in range(tile.row_count):
            values[labels[i] * tile.stride + i] = -other_sums[i] * factors[i]
        return apply_weights(tile, targets, self.n_classes)

    cpdef DualStep make_dual_step(self):
        return MultinomialDualStep(self.n_classes)

    cdef void compute_probabilities(self, Tile tile) noexcept nogil:
        cdef Py_ssize_t i, k
        self.exponentiate_logits(tile)
        cdef const double* sums = self.sum_over_classes(tile)
        for k in range(self.n_classes):
            for i in range(pad_length(tile.row_count)):
                tile.values[k * tile.stride + i] /= sums[i]

    cdef void compute_log_probabilities(self, Tile tile) noexcept nogil:
        cdef Py_ssize_t i, k
        self.exponentiate_logits(tile)
        for i in range(tile.row_count):  # exclude the maximum's term, 1, which would absorb the small ones
            k = 0
            while k < self.n_classes - 1 and tile.raw_predictions[k * tile.stride + i] < 0:
                k += 1
            tile.values[k * tile.stride + i] = 0
        cdef double* sums = self.sum_over_classes(tile)
        for i in range(pad_length(tile.row_count)):
            sums[i] = compute_log1p(sums[i])
        for k in range(self.n_classes):
            for i in range(pad_length(tile.row_count)):
                tile.values[k * tile.stride + i] = tile.raw_predictions[k * tile.stride + i] - sums[i]

    cdef void predict_classes(self, Tile tile) noexcept nogil:
        write_argmax(tile.raw_predictions, tile, self.n_classes, tile.values)

    cdef void compute_hessian_weights(
        self, MatrixView probabilities, Py_ssize_t row_count, Py_ssize_t k, Py_ssize_t other, double* out
    ) noexcept nogil:
        cdef const double* first = get_row(probabilities, k)
        cdef const double* second = get_row(probabilities, other)
        cdef Py_ssize_t i
        for i in range(row_count):
            out[i] = first[i] * (1 - first[i] if k == other else second[i])
