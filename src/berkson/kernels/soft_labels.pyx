# The cross-entropy with float64 probabilities as labels: of class 1 for two classes, and otherwise a row of them.
# Each loss is computed relative to the predicted class, so that a tiny loss and gradient do not cancel to 0.
#
# Uses: binomial, multinomial, loss, elementary, vectors.


def make_soft_loss(Py_ssize_t n_classes):
    return SoftBinomialLoss() if n_classes == 2 else SoftMultinomialLoss(n_classes)


@cython.final
cdef class SoftBinomialLoss(BinomialLoss):
    def __cinit__(self):
        self.has_soft_labels = True

    cdef const void* get_label_pointer(self, labels, Py_ssize_t n_rows) except? NULL:
        return get_double_pointer(labels, n_rows)

    cdef Py_ssize_t get_class(self, const void* labels, Py_ssize_t row) noexcept nogil:
        return (<const double*>labels)[row] > 0.5

    cdef void sum_class_totals(self, Targets targets, Py_ssize_t row_count, double* out) noexcept nogil:
        cdef const double* labels = <const double*>targets.labels
        cdef double weight, first = 0, second = 0
        cdef Py_ssize_t i
        for i in range(targets.start, targets.start + row_count):
            weight = targets.weights[i] if targets.weights else 1
            first, second = first + weight * (1 - labels[i]), second + weight * labels[i]
        out[0], out[1] = first, second

    cdef double compute_loss_gradient(self, Tile tile, Targets targets) noexcept nogil:
        cdef const double* labels = <const double*>targets.labels + targets.start
        cdef double* losses = tile.raw_predictions
        cdef double* values = tile.values
        cdef double* logits = tile.values + tile.stride
        cdef double loss = 0, other
        cdef Py_ssize_t i, length = pad_length(tile.row_count)
        for i in range(length):
            logits[i], losses[i] = losses[i], -fabs(losses[i])
        compute_exponentials(losses, values, tile.row_count)
        if targets.weights:
            for i in range(length):
                losses[i], values[i] = compute_log1p(values[i]), values[i] / (1 + values[i])
        else:
            loss = sum_unweighted_log_loss(losses, values, tile.row_count)
        for i in range(tile.row_count):
            other = 1 - labels[i] if logits[i] > 0 else labels[i]  # the label of the class that is not predicted
            losses[i] += other * fabs(logits[i])
            values[i] = other - values[i] if logits[i] > 0 else values[i] - other
        return loss + apply_weights(tile, targets, 1)

    cpdef DualStep make_dual_step(self):
        return BinomialDualStep()


@cython.final
cdef class SoftMultinomialLoss(MultinomialLoss):
    def __cinit__(self, Py_ssize_t _n_classes):
        self.has_soft_labels = True

    cdef const void* get_label_pointer(self, labels, Py_ssize_t n_rows) except? NULL:
        return get_double_pointer(labels, n_rows * self.n_classes)

    cdef Py_ssize_t get_class(self, const void* labels, Py_ssize_t row) noexcept nogil:
        cdef const double* probabilities = <const double*>labels + row * self.n_classes
        cdef Py_ssize_t k, best = 0
        for k in range(1, self.n_classes):
            best = k if probabilities[k] > probabilities[best] else best
        return best

    cdef void sum_class_totals(self, Targets targets, Py_ssize_t row_count, double* out) noexcept nogil:
        cdef const double* labels = <const double*>targets.labels
        cdef Py_ssize_t i
        fill_zeros(out, self.n_classes)
        for i in range(targets.start, targets.start + row_count):
            add_scaled(out, targets.weights[i] if targets.weights else 1, labels + i * self.n_classes, self.n_classes)

    cdef double compute_loss_gradient(self, Tile tile, Targets targets) noexcept nogil:
        cdef Py_ssize_t i, k, n_classes = self.n_classes, length = pad_length(tile.row_count)
        cdef const double* labels = <const double*>targets.labels + targets.start * n_classes
        cdef double* other_sums = tile.values + n_classes * tile.stride  # of all but one class at the maximum
        cdef double* losses = tile.raw_predictions
        cdef const double* logits
        cdef double* values
        cdef double label, inverse
        self.exponentiate_logits(tile)
        for i in range(length):
            other_sums[i] = -1
        for k in range(n_classes):  # the maxima first, since they cancel exactly
            logits = tile.raw_predictions + k * tile.stride
            for i in range(length):
                other_sums[i] += 0.0 if logits[i] < 0 else 1.0
        for k in range(n_classes):
            logits, values = tile.raw_predictions + k * tile.stride, tile.values + k * tile.stride
            for i in range(length):
                other_sums[i] += values[i] if logits[i] < 0 else 0.0
        for k in range(n_classes):
            logits, values = tile.raw_predictions + k * tile.stride, tile.values + k * tile.stride
            for i in range(tile.row_count):
                label, inverse = labels[i * n_classes + k], 1 / (1 + other_sums[i])
                values[i] = values[i] * inverse - label if logits[i] < 0 else (1 - label) - other_sums[i] * inverse
                losses[i] = (losses[i] if k else 0.0) - label * logits[i]
        for i in range(length):
            losses[i] += compute_log1p(other_sums[i])
        return apply_weights(tile, targets, n_classes)
