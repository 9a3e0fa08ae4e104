# The interface of a loss: everything that differs between models. A pass makes one virtual call for each tile.
#
# With Z = [1, X - center], theta has a row of 1 + n_columns coefficients for each raw output, and the raw predictions
# of a row z are theta @ z + offset. A loss with one raw output may have extra parameters, which follow in that row.
#
# Uses: memory, vectors.

from libc.stdint cimport int32_t, uint32_t

cpdef enum:  # the outputs of `predict_rows`
    RAW_PREDICTIONS
    PROBABILITIES
    LOG_PROBABILITIES
    EVENT_PROBABILITY  # PROBABILITIES of the classes that have a raw output: only the second, if there are two
    PREDICTED_CLASS  # a class index

# Consecutive rows of X, for one model. The two buffers have a row for each raw output, padded to whole vectors, and
# `values` has one more. Methods that take a tile write their result to `values` and may overwrite both buffers.
cdef struct Tile:
    Py_ssize_t row_count, stride
    double* raw_predictions
    double* values
    const double* extra_parameters  # with these, each buffer has as many more rows

cdef struct Targets:  # indexed by row of the block
    const void* labels  # from `Loss.get_label_pointer`
    const double* weights  # NULL if the rows are unweighted
    Py_ssize_t start  # the first row to read

cdef struct LabelTotals:  # weighted sums over the rows
    double* classes  # of each class's indicator
    double* offsets  # of each raw output's offset
    double weight


cdef class Loss:
    """A model's parameter layout, starting point, loss, derivatives and inverse link. Immutable."""

    cdef readonly Py_ssize_t n_classes, raw_output_count
    cdef readonly bint is_shift_invariant  # whether adding a constant to all raw outputs leaves the loss unchanged
    cdef readonly Py_ssize_t extra_parameter_count  # further intercepts, as differences from the first
    cdef readonly bint is_stratified  # whether the loss is a sum over strata of adjacent rows, and has no intercept
    cdef readonly bint has_soft_labels  # whether the labels are probabilities (soft_labels.pyx)
    cdef readonly object block_type  # a subclass of Block, if the loss needs passes of its own
    cdef tuple arguments  # of the constructor

    def __reduce__(self):
        from berkson.kernels import restore_loss
        return restore_loss, (type(self).__name__, *self.arguments)

    def __repr__(self):
        return f"{type(self).__name__}({', '.join(map(repr, self.arguments or ()))})"

    cpdef Py_ssize_t get_parameter_count(self, Py_ssize_t n_columns) except -1:
        if not self.raw_output_count:
            raise TypeError("Loss is abstract: use a subclass")
        return self.raw_output_count * (1 + n_columns) + self.extra_parameter_count

    cpdef Py_ssize_t get_output_width(self, int output) noexcept:
        if output == PREDICTED_CLASS:
            return 1
        return self.n_classes if output == PROBABILITIES or output == LOG_PROBABILITIES else self.raw_output_count

    cdef const void* get_label_pointer(self, labels, Py_ssize_t n_rows) except? NULL:
        """Validate `labels` and return its data. By default labels are int32 class indices."""
        cdef const int32_t* indices = get_int32_pointer(labels, n_rows)
        cdef uint32_t maximum = 0
        cdef Py_ssize_t i
        for i in range(n_rows):
            maximum = max(maximum, <uint32_t>indices[i])
        if maximum >= self.n_classes:
            raise ValueError(f"a label is out of range for {self.n_classes} classes")
        return indices

    cdef Py_ssize_t get_class(self, const void* labels, Py_ssize_t row) noexcept nogil:
        """Return a row's class or, for soft labels, its most probable one."""
        return (<const int32_t*>labels)[row]

    cdef void sum_class_totals(self, Targets targets, Py_ssize_t row_count, double* out) noexcept nogil:
        cdef const int32_t* labels = <const int32_t*>targets.labels
        cdef Py_ssize_t i, event_count = 0
        if self.n_classes == 2 and not targets.weights:  # this loop vectorizes
            for i in range(targets.start, targets.start + row_count):
                event_count += labels[i]
            out[0], out[1] = row_count - event_count, event_count
            return
        fill_zeros(out, self.n_classes)
        for i in range(targets.start, targets.start + row_count):
            out[labels[i]] += targets.weights[i] if targets.weights else 1

    cdef void set_initial_parameters(self, double* theta, Py_ssize_t stride, const LabelTotals* totals) noexcept nogil:
        """Set the intercepts in a zeroed theta, whose rows are `stride` apart, to match the class frequencies."""

    cdef double compute_loss_gradient(self, Tile tile, Targets targets) noexcept nogil:
        """Write the weighted derivatives by the raw predictions, and return the weighted sum of the losses."""
        return 0

    cpdef DualStep make_dual_step(self):
        """Return None unless the loss supports dual coordinate ascent (dual_steps.pyx)."""
        return None

    cdef void compute_probabilities(self, Tile tile) noexcept nogil:
        """Apply the inverse link, writing a row for each class."""

    cdef void compute_log_probabilities(self, Tile tile) noexcept nogil:
        """Write a row for each class."""

    cdef void predict_classes(self, Tile tile) noexcept nogil:
        """Write one row: the index of the most probable class, or NaN."""

    cdef void compute_hessian_weights(
        self, MatrixView probabilities, Py_ssize_t row_count, Py_ssize_t k, Py_ssize_t other, double* out
    ) noexcept nogil:
        """Write the second derivative by raw outputs `k` and `other`, negated if they differ, without row weights.

        `out` may be row `k` of `probabilities`.
        """


cdef inline double apply_weights(Tile tile, Targets targets, Py_ssize_t raw_output_count) noexcept nogil:
    """Weight the derivatives in `values` and the losses in the first row of `raw_predictions`; return the loss sum."""
    cdef Py_ssize_t k
    if targets.weights:
        for k in range(raw_output_count):
            multiply_elementwise(tile.values + k * tile.stride, targets.weights + targets.start, tile.row_count)
        multiply_elementwise(tile.raw_predictions, targets.weights + targets.start, tile.row_count)
    return sum_values(tile.raw_predictions, tile.row_count)


cdef inline void write_argmax(double* maximum, Tile tile, Py_ssize_t n_classes, double* out) noexcept nogil:
    """Write the index of each row's first largest value, or NaN. `maximum`, a buffer of `tile`, is overwritten."""
    cdef const double* values
    cdef Py_ssize_t i, k
    cdef double index
    for i in range(pad_length(tile.row_count)):
        out[i] = maximum[i] if maximum[i] != maximum[i] else 0.0
    for k in range(1, n_classes):
        values, index = maximum + k * tile.stride, k
        for i in range(pad_length(tile.row_count)):
            out[i] = values[i] if values[i] != values[i] else index if values[i] > maximum[i] else out[i]
            maximum[i] = max(maximum[i], values[i])
