# The proportional-odds model, and the passes over its rows.
#
# The log odds of y > k are the raw prediction plus shift k. Shift 0 is 0, and the others, which descend, are the
# loss's extra parameters. With u and v the log odds of y >= label and of y > label, the likelihood factors as
#
#     sigmoid(u) - sigmoid(v) = sigmoid(u) * sigmoid(-v) * (1 - exp(v - u))
#
# so nothing cancels at extreme margins, and the last factor is the same for every row of a class.
#
# Uses: loss, binomial (BINOMIAL_LOSS), block, block_passes, elementary, vectors.

from libc.math cimport INFINITY, expm1, log


def make_ordinal_loss(Py_ssize_t n_classes):
    """Return the proportional-odds loss, which for two classes is the binomial's."""
    return BINOMIAL_LOSS if n_classes == 2 else OrdinalLoss(n_classes)


@cython.final
cdef class OrdinalLoss(Loss):
    def __cinit__(self, Py_ssize_t n_classes):
        if n_classes < 3:
            raise ValueError(f"there must be at least three classes, not {n_classes}")
        self.n_classes, self.raw_output_count, self.extra_parameter_count = n_classes, 1, n_classes - 2
        self.block_type, self.arguments = OrdinalBlock, (n_classes,)

    cdef void set_initial_parameters(self, double* theta, Py_ssize_t stride, const LabelTotals* totals) noexcept nogil:
        cdef double* shifts = theta + stride - self.extra_parameter_count
        cdef double below = totals.classes[0], first = log((totals.weight - below) / below)
        cdef Py_ssize_t k
        theta[0] = first - totals.offsets[0] / totals.weight
        for k in range(self.extra_parameter_count):
            below += totals.classes[k + 1]
            shifts[k] = log(sum_values(totals.classes + k + 2, self.n_classes - k - 2) / below) - first

    cdef double compute_cumulative_logits(self, Tile tile, Py_ssize_t k) noexcept nogil:
        """Write the log odds of y > k to row 1 of `raw_predictions`, and their exponentials to row k + 1 of `values`.

        Returns the gap u - v of class k + 1.
        """
        cdef double shift = tile.extra_parameters[k - 1] if k else 0
        cdef double* logits = tile.raw_predictions + tile.stride
        cdef Py_ssize_t i
        for i in range(pad_length(tile.row_count)):
            logits[i] = tile.raw_predictions[i] + shift
        compute_exponentials(logits, tile.values + (k + 1) * tile.stride, tile.row_count)
        return shift - tile.extra_parameters[k] if k < self.extra_parameter_count else INFINITY

    cdef void compute_probabilities(self, Tile tile) noexcept nogil:
        cdef const double* logits = tile.raw_predictions + tile.stride
        cdef double* below
        cdef double* above
        cdef double factor
        cdef Py_ssize_t i, k
        for i in range(pad_length(tile.row_count)):
            tile.values[i] = 1
        for k in range(self.n_classes - 1):
            factor = -expm1(-self.compute_cumulative_logits(tile, k))
            below, above = tile.values + k * tile.stride, tile.values + (k + 1) * tile.stride
            for i in range(pad_length(tile.row_count)):
                below[i] *= compute_sigmoid(-logits[i], above[i])
                above[i] = compute_sigmoid(logits[i], above[i]) * factor

    cdef void compute_log_probabilities(self, Tile tile) noexcept nogil:
        cdef const double* logits = tile.raw_predictions + tile.stride
        cdef double* below
        cdef double* above
        cdef double log_factor
        cdef Py_ssize_t i, k
        fill_zeros(tile.values, pad_length(tile.row_count))
        for k in range(self.n_classes - 1):
            log_factor = compute_log_gap(self.compute_cumulative_logits(tile, k))
            below, above = tile.values + k * tile.stride, tile.values + (k + 1) * tile.stride
            for i in range(pad_length(tile.row_count)):
                below[i] -= compute_softplus(logits[i], above[i])
                above[i] = log_factor - compute_softplus(-logits[i], above[i])

    cdef void predict_classes(self, Tile tile) noexcept nogil:
        self.compute_probabilities(tile)
        write_argmax(tile.values, tile, self.n_classes, tile.raw_predictions)
        copy_doubles(tile.values, tile.raw_predictions, tile.row_count)


cdef inline double compute_log_gap(double gap) noexcept nogil:
    """log(1 - exp(-gap)), accurately for any positive gap."""
    return -compute_log1p(1 / expm1(gap))


@cython.final
cdef class OrdinalBlock(Block):
    """Adds the shifts' gradient and their border of the Hessian to the passes."""

    # Indexed so that a row's u has shift `label` and its v has shift `label + 1`: the first and last are infinite.
    cdef double* shifts
    cdef double* shift_sums  # first or second derivatives
    cdef double* class_weights  # of this block's rows
    cdef Workspace border_workspace  # a vector for each extra parameter; allocated on first use
    cdef double* hessian_weights

    def __cinit__(self, *_arguments):
        cdef Py_ssize_t count = self.n_classes + 1
        self.shifts = self.arena.allocate_zeros(3 * count)
        self.shift_sums, self.class_weights = self.shifts + count, self.shifts + 2 * count
        self.shifts[0], self.shifts[self.n_classes] = INFINITY, -INFINITY
        self.loss.sum_class_totals(self.get_targets(0), self.n_rows, self.class_weights)

    cdef void begin_pass(self, const double* theta) noexcept nogil:
        copy_doubles(self.shifts + 2, theta + self.coefficients_per_class, self.n_classes - 2)
        fill_zeros(self.shift_sums, self.n_classes + 1)
        self.matrix.begin_pass(&self.workspace, theta)

    cdef Tile compute_margins(self) noexcept nogil:
        """Write -u and v to `raw_predictions`, and their exponentials to rows 1 and 2 of `values`."""
        cdef Tile tile = self.predict_tile(&self.workspace, self.offset_data)
        cdef const int32_t* labels = self.label_data + self.matrix.tile_start
        cdef double* lower = tile.raw_predictions
        cdef double* upper = tile.raw_predictions + tile.stride
        cdef Py_ssize_t i
        for i in range(tile.row_count):
            lower[i], upper[i] = -(lower[i] + self.shifts[labels[i]]), lower[i] + self.shifts[labels[i] + 1]
        compute_exponentials(lower, tile.values + tile.stride, tile.row_count)
        compute_exponentials(upper, tile.values + 2 * tile.stride, tile.row_count)
        return tile

    cdef Tile compute_derivatives(self) noexcept nogil:
        """Write the losses without the class's factor, and their derivatives by the raw prediction, by u and by v."""
        cdef Tile tile = self.compute_margins()
        cdef double* lower = tile.raw_predictions
        cdef const double* upper = tile.raw_predictions + tile.stride
        cdef double* by_lower = tile.values + tile.stride
        cdef double* by_upper = tile.values + 2 * tile.stride
        cdef Py_ssize_t i
        for i in range(pad_length(tile.row_count)):  # one logarithm serves both softplus terms
            tile.values[i] = (compute_log1p(by_lower[i] + by_upper[i] + by_lower[i] * by_upper[i])
                              + (lower[i] if lower[i] > 0 else 0.0) + (upper[i] if upper[i] > 0 else 0.0))
        for i in range(pad_length(tile.row_count)):
            by_lower[i], lower[i] = -compute_sigmoid(lower[i], by_lower[i]), tile.values[i]
        for i in range(pad_length(tile.row_count)):
            by_upper[i] = compute_sigmoid(upper[i], by_upper[i])
            tile.values[i] = by_lower[i] + by_upper[i]
        return tile

    cdef Tile compute_curvatures(self, double threshold) noexcept nogil:
        """Write the weighted second derivatives by the raw prediction, by u and by v, subsampled under `threshold`."""
        cdef Tile tile = self.compute_margins()
        cdef double* by_lower = tile.values + tile.stride
        cdef double* by_upper = tile.values + 2 * tile.stride
        cdef Py_ssize_t i, start = self.matrix.tile_start
        cdef double factor
        for i in range(pad_length(tile.row_count)):
            by_lower[i] /= (1 + by_lower[i]) * (1 + by_lower[i])
            by_upper[i] /= (1 + by_upper[i]) * (1 + by_upper[i])
            tile.values[i] = by_lower[i] + by_upper[i]
        apply_weights(tile, self.get_targets(start), 3)
        if threshold:  # all three by the same factor, which keeps the Hessian positive semidefinite
            subsample_weights(
                tile.values, self.row_importance + start, tile.row_count, threshold, self.first_row + start, 0)
            for i in range(tile.row_count):
                factor = tile.values[i] / max(by_lower[i] + by_upper[i], MIN_MEAN_SQUARE)
                by_lower[i], by_upper[i] = by_lower[i] * factor, by_upper[i] * factor
        return tile

    cdef void accumulate_shift_sums(self, Tile tile) noexcept nogil:
        cdef const int32_t* labels = self.label_data + self.matrix.tile_start
        cdef Py_ssize_t i
        for i in range(tile.row_count):
            self.shift_sums[labels[i]] += tile.values[tile.stride + i]
            self.shift_sums[labels[i] + 1] += tile.values[2 * tile.stride + i]

    cdef inline double get_gap_derivative(self, Py_ssize_t label) noexcept nogil:
        """Return the derivative of -log(1 - exp(v - u)) by v. That by u is its negative."""
        return 1 / expm1(self.shifts[label] - self.shifts[label + 1])

    cdef inline double get_gap_curvature(self, Py_ssize_t label) noexcept nogil:
        cdef double derivative = self.get_gap_derivative(label)
        return self.class_weights[label] * derivative * (1 + derivative)

    cdef double sum_loss_gradient(self, const double* theta, double* gradient) except? -1 nogil:
        cdef Py_ssize_t k, next_row = 0
        cdef double derivative, loss = 0
        cdef Tile tile
        self.begin_pass(theta)
        for k in range(1, self.n_classes - 1):
            if not self.shifts[k] > self.shifts[k + 1]:  # outside the domain, so the line search backtracks
                fill_zeros(gradient, self.parameter_count)
                return INFINITY
            loss -= self.class_weights[k] * compute_log_gap(self.shifts[k] - self.shifts[k + 1])
            derivative = self.class_weights[k] * self.get_gap_derivative(k)
            self.shift_sums[k] -= derivative
            self.shift_sums[k + 1] += derivative
        while self.matrix.load_next_tile(&next_row, self.n_rows, 2):
            tile = self.compute_derivatives()
            loss += apply_weights(tile, self.get_targets(self.matrix.tile_start), 3)
            self.accumulate_shift_sums(tile)
            self.matrix.accumulate_gradient(&self.workspace)
        self.matrix.write_gradient(&self.workspace, gradient)
        copy_doubles(gradient + self.coefficients_per_class, self.shift_sums + 2, self.n_classes - 2)
        return loss

    cdef int compute_row_curvatures(self, const double* theta, double threshold, Workspace* border) except -1 nogil:
        """Fill `hessian_weights` and `shift_sums`. Unless it is NULL, `border` sums each shift's weights times Z."""
        cdef Py_ssize_t i, label, next_row = 0, count = self.n_classes - 2
        cdef Tile tile
        if not self.hessian_weights:
            self.hessian_weights = self.arena.allocate_doubles(self.n_rows)
        self.begin_pass(theta)
        while self.matrix.load_next_tile(&next_row, self.n_rows, 2 + count):
            tile = self.compute_curvatures(threshold)
            copy_doubles(self.hessian_weights + self.matrix.tile_start, tile.values, tile.row_count)
            self.accumulate_shift_sums(tile)
            if border:
                fill_zeros(border.values, count * tile.stride)
                for i in range(tile.row_count):
                    label = self.label_data[self.matrix.tile_start + i]
                    if label >= 2:
                        border.values[(label - 2) * tile.stride + i] = tile.values[tile.stride + i]
                    if 1 <= label <= count:
                        border.values[(label - 1) * tile.stride + i] = tile.values[2 * tile.stride + i]
                self.matrix.accumulate_gradient(border)
        return 0

    cdef inline double get_shift_curvature(self, Py_ssize_t k) noexcept nogil:
        """Return the Hessian's diagonal entry for extra parameter k."""
        return self.shift_sums[k + 2] + self.get_gap_curvature(k + 1) + self.get_gap_curvature(k + 2)

    cdef int sum_hessian(self, const double* theta, double threshold, bint is_full, double* out) except -1 nogil:
        cdef Py_ssize_t j, k, width = self.coefficients_per_class, count = self.n_classes - 2
        cdef MatrixView hessian = make_view(fill_zeros(out, self.parameter_count ** 2), self.parameter_count)
        cdef MatrixView corner = get_submatrix(hessian, width, width)
        if not self.border_workspace.vector_count:  # `gram` also receives the border
            self.gram = make_view(self.arena.allocate_doubles(max(width, count) * pad_length(width)), pad_length(width))
            self.allocate_workspace(&self.border_workspace, count, self.arena)
        if threshold:
            self.compute_row_importance()
        self.matrix.begin_pass(&self.border_workspace, NULL)
        self.compute_row_curvatures(theta, threshold, &self.border_workspace)
        self.matrix.write_gradient(&self.border_workspace, self.gram.data)
        for k in range(count):
            for j in range(width):
                get_row(hessian, j)[width + k] = self.gram.data[k * width + j]
            get_row(corner, k)[k] = self.get_shift_curvature(k)
            if k:
                get_row(corner, k - 1)[k] = -self.get_gap_curvature(k + 1)
        self.matrix.compute_gram(0, self.n_rows, self.hessian_weights, self.gram)
        for j in range(width):
            copy_doubles(get_element(hessian, j, j), get_element(self.gram, j, j), width - j)
        return 0

    cdef int sum_column_moments(
        self, const double* theta, double* first, double* second, LabelTotals* totals=NULL
    ) except -1 nogil:
        cdef Py_ssize_t k, width = self.coefficients_per_class
        if not theta:
            return Block.sum_column_moments(self, NULL, first, second, totals)
        self.compute_row_curvatures(theta, 0, NULL)
        sum_weighted_moments(self, self.hessian_weights, first, second)
        for k in range(self.n_classes - 2):
            first[width + k], second[width + k] = self.shift_sums[k + 2], self.get_shift_curvature(k)
        return 0

    cdef double find_max_raw_prediction(self, const double* theta) except? -1 nogil:
        cdef Py_ssize_t j
        cdef double max_shift = 0
        for j in range(self.coefficients_per_class, self.parameter_count):
            max_shift = max(max_shift, fabs(theta[j]))
        return Block.find_max_raw_prediction(self, theta) + max_shift

    def compute_loss_gradients(self, thetas):
        return evaluate_each_theta(self, thetas)

    def compute_pointwise_gradient(self, theta):
        """Return each row's unweighted derivatives by its raw prediction and by each extra parameter."""
        cdef Py_ssize_t i, label, next_row = 0, width = self.n_classes + 1
        theta, result = align_array(numpy.ascontiguousarray(theta, float)), numpy.zeros((self.n_rows, width))
        cdef double* out = get_double_pointer(result, result.size)  # by shift; column 1 is then the raw prediction's
        cdef Tile tile
        self.begin_pass(get_double_pointer(theta, self.parameter_count))
        with nogil:
            for label in range(self.n_classes):
                self.shift_sums[label] = self.get_gap_derivative(label)
            while self.matrix.load_next_tile(&next_row, self.n_rows, 2):
                tile = self.compute_derivatives()
                for i in range(tile.row_count):
                    if self.get_weight(self.matrix.tile_start + i):
                        label = self.label_data[self.matrix.tile_start + i]
                        out[label] = tile.values[tile.stride + i] - self.shift_sums[label]
                        out[label + 1] = tile.values[2 * tile.stride + i] + self.shift_sums[label]
                        out[1] = tile.values[i]
                    out += width
        return numpy.ascontiguousarray(result[:, 1:-1])

    def compute_probabilities(self, theta):
        theta = align_array(numpy.ascontiguousarray(theta, float))
        result = allocate_array((self.n_rows, self.n_classes))
        cdef double* out = get_double_pointer(result, result.size)
        self.begin_pass(get_double_pointer(theta, self.parameter_count))
        self.workspace.extra_parameters = self.shifts + 2
        with nogil:
            write_predictions(
                self.matrix, self.loss, &self.workspace, self.offset_data, PROBABILITIES, self.n_classes, out)
        return result
