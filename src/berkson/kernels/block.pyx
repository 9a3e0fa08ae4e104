# Labeled rows in memory, and the passes over them. Every storage format and every loss shares these loops.
#
# Uses: evaluator, loss, matrix, prediction (write_predictions, write_tile), randomness, cholesky (copy_upper_to_lower).

cdef enum:
    SEGMENT_DOUBLES = 262_144  # probabilities buffered while a Hessian is summed: 2 MB, whatever the row count


cdef class Block(LossEvaluator):
    cdef readonly Matrix matrix
    cdef readonly object labels, weights, offset, strata
    cdef readonly Py_ssize_t first_row  # in the whole dataset
    cdef Py_ssize_t row_start, row_stop  # the rows that the sums cover: all, except in a fit per group
    cdef const int32_t* label_data
    cdef const double* weight_data
    cdef const double* offset_data
    cdef Workspace workspace
    # Allocated on first use:
    cdef Workspace square_workspace  # for products with the squares of X
    cdef MatrixView segment_probabilities, gram
    cdef float* row_importance
    cdef double max_row_importance
    cdef bint has_row_importance

    def __cinit__(
        self, Matrix matrix not None, labels, Loss loss not None, weights=None, offset=None, first_row=0, strata=None
    ):
        if type(self) is not (loss.block_type or Block):
            raise TypeError(f"{loss} needs a block of its own block_type, not {type(self).__name__}")
        self.set_shape(matrix.n_rows, matrix.n_columns, loss)
        self.matrix, self.labels, self.weights, self.offset = matrix, labels, weights, offset
        self.first_row, self.row_stop, self.strata = first_row, self.n_rows, strata
        self.label_data = <const int32_t*>loss.get_label_pointer(labels, self.n_rows)
        self.weight_data = get_optional_double_pointer(weights, self.n_rows)
        self.offset_data = get_optional_double_pointer(offset, self.n_rows * self.raw_output_count)
        matrix.attach_center(self.center + 1, self.arena)
        self.matrix.allocate_coefficients(&self.workspace, self.raw_output_count, self.arena)
        allocate_loss_buffers(matrix, loss, &self.workspace, self.arena)

    cdef int allocate_workspace(self, Workspace* workspace, Py_ssize_t vector_count, Arena arena) except -1 nogil:
        self.matrix.allocate_coefficients(workspace, vector_count, arena)
        return self.matrix.allocate_tile_buffers(workspace, vector_count, arena)

    cdef int get_moment_workspaces(self, Workspace* linear, Workspace* squared, Py_ssize_t count) except -1 nogil:
        """Set views of the first `count` vectors of both workspaces, which share their tile buffers."""
        if not self.square_workspace.vector_count:
            self.allocate_workspace(&self.square_workspace, self.raw_output_count, self.arena)
        linear[0], squared[0] = self.workspace, self.square_workspace
        linear.vector_count = squared.vector_count = count
        squared.raw_predictions, squared.values = linear.raw_predictions, linear.values
        return 0

    cdef int apply_statistics(self) except -1 nogil:
        self.has_row_importance = False
        return self.matrix.update_center(self.variance + 1, self.weight_data, self.row_start, self.row_stop)

    cdef inline Targets get_targets(self, Py_ssize_t start) noexcept nogil:
        return Targets(self.label_data, self.weight_data, start)

    cdef inline double get_weight(self, Py_ssize_t row) noexcept nogil:
        return self.weight_data[row] if self.weight_data else 1

    cdef void zero_excluded_rows(self, double* values, Py_ssize_t stride, Py_ssize_t count) noexcept nogil:
        """Zero the current tile's rows of weight 0, whose values in X are arbitrary, in `count` rows of a buffer."""
        cdef Py_ssize_t i, k
        cdef const double* weights = self.weight_data + self.matrix.tile_start
        for k in range(count):
            for i in range(self.matrix.tile_row_count):
                values[k * stride + i] = values[k * stride + i] if weights[i] else 0.0

    cdef inline Tile predict_tile(self, Workspace* workspace, const double* offset) noexcept nogil:
        """Compute the current tile's raw predictions, with 0 for rows of weight 0."""
        self.matrix.compute_raw_predictions(workspace, offset)
        cdef Tile tile = self.matrix.get_tile(workspace, 0)
        if self.weight_data:
            self.zero_excluded_rows(tile.raw_predictions, tile.stride, workspace.vector_count)
        return tile

    cdef double sum_loss_gradient(self, const double* theta, double* gradient) except? -1 nogil:
        return self.sum_other_loss(self.loss, theta, gradient)

    cdef double sum_other_loss(self, Loss loss, const double* theta, double* gradient) except? -1 nogil:
        """Like `sum_loss_gradient`, for a loss with the same labels and parameter layout as the block's.

        Both skip the gradient if its pointer is NULL.
        """
        cdef double value
        self.sum_model_losses(loss, &self.workspace, 1, theta, gradient, &value)
        return value

    cdef int sum_model_losses(
        self, Loss loss, Workspace* workspace, Py_ssize_t model_count,
        const double* thetas, double* gradients, double* losses,
    ) except -1 nogil:
        cdef Py_ssize_t model, next_row = self.row_start
        fill_zeros(losses, model_count)
        self.matrix.begin_pass(workspace, thetas)
        while self.matrix.load_next_tile(&next_row, self.row_stop, workspace.vector_count):
            self.predict_tile(workspace, self.offset_data)
            for model in range(model_count):
                losses[model] += loss.compute_loss_gradient(self.matrix.get_tile(workspace, model),
                                                            self.get_targets(self.matrix.tile_start))
            if gradients:
                self.matrix.accumulate_gradient(workspace)
        if gradients:
            self.matrix.write_gradient(workspace, gradients)
        return 0

    cdef int sum_column_moments(
        self, const double* theta, double* first, double* second, LabelTotals* totals=NULL
    ) except -1 nogil:
        cdef Py_ssize_t i, j, k, count = self.raw_output_count if theta else 1, next_row = self.row_start
        cdef double* weights
        cdef double distance
        cdef Workspace linear, squared
        cdef Tile tile
        linear = self.workspace
        if second:
            self.get_moment_workspaces(&linear, &squared, count)
            self.matrix.begin_pass(&squared, NULL)
        cdef MatrixView probabilities = make_view(linear.values, linear.raw_predictions.row_stride)
        self.matrix.begin_pass(&linear, theta)
        while self.matrix.load_next_tile(&next_row, self.row_stop, 2 * count):
            tile = self.matrix.get_tile(&linear, 0)
            if theta:
                self.loss.compute_probabilities(self.predict_tile(&linear, self.offset_data))
            for k in range(count):
                weights = tile.values + k * tile.stride
                if theta:
                    self.loss.compute_hessian_weights(probabilities, tile.row_count, k, k, weights)
                else:
                    for i in range(tile.row_count):
                        weights[i] = 1
                if self.weight_data:
                    multiply_elementwise(weights, self.weight_data + self.matrix.tile_start, tile.row_count)
            self.matrix.accumulate_gradient(&linear)
            if second:
                self.matrix.square_tile()
                self.matrix.accumulate_transpose_product(&squared)
        self.matrix.write_gradient(&linear, first)
        for k in range(count if second else 0):
            second[0] = linear.totals[k]
            for j in range(self.n_columns):
                distance = self.matrix.remaining_center[j]
                second[1 + j] = (get_element(squared.sums, k, j)[0]
                                 - distance * (2 * first[1 + j] + distance * second[0]))
            first += self.coefficients_per_class
            second += self.coefficients_per_class
        if totals and not theta:
            self.sum_label_totals(totals)
        return 0

    cdef void sum_label_totals(self, LabelTotals* totals) noexcept nogil:
        cdef Py_ssize_t i, count = self.raw_output_count
        self.loss.sum_class_totals(self.get_targets(self.row_start), self.row_stop - self.row_start, totals.classes)
        fill_zeros(totals.offsets, count)
        if self.offset_data:
            for i in range(self.row_start, self.row_stop):
                add_scaled(totals.offsets, self.get_weight(i), self.offset_data + i * count, count)

    cdef double find_max_raw_prediction(self, const double* theta) except? -1 nogil:
        cdef Py_ssize_t i, k, next_row = self.row_start
        cdef DoubleBits magnitude, maximum  # non-negative floats order like their bits, and that loop vectorizes
        cdef Tile tile
        if self.has_row_importance and self.bound_raw_predictions(theta) < SHORT_STEP_BOUND:
            return self.bound_raw_predictions(theta)
        maximum.value = 0
        self.matrix.begin_pass(&self.workspace, theta)
        while self.matrix.load_next_tile(&next_row, self.row_stop, self.raw_output_count):
            tile = self.predict_tile(&self.workspace, NULL)
            for k in range(self.raw_output_count):
                for i in range(tile.row_count):
                    magnitude.value = fabs(tile.raw_predictions[k * tile.stride + i])
                    maximum.bits = max(maximum.bits, magnitude.bits)
        return maximum.value

    cdef double bound_raw_predictions(self, const double* theta) noexcept nogil:
        """Return the Cauchy-Schwarz bound on |theta @ z|."""
        cdef Py_ssize_t j, _
        cdef double mean, squared_norm, bound = 0
        for _ in range(self.raw_output_count):
            mean = squared_norm = 0
            for j in range(self.coefficients_per_class):
                mean += theta[j] * (self.mean[j] - self.center[j])
                squared_norm += self.variance[j] * theta[j] * theta[j]
            bound = max(bound, fabs(mean) + sqrt(2 * self.n_columns * self.max_row_importance * squared_norm))
            theta += self.coefficients_per_class
        return bound

    cdef int compute_row_importance(self) except -1 nogil:
        """Compute each row's squared standardized norm, so that samples keep outliers and rare levels.

        The mean is about 1, half of which is a constant term, so that no row has a very low sampling probability.
        """
        cdef Py_ssize_t i, j, next_row = self.row_start
        cdef double precision, distance, norm
        cdef int32_t bits, max_bits = 0  # compared as in `find_max_raw_prediction`
        cdef float maximum
        cdef Workspace linear, squared
        if self.has_row_importance:
            return 0
        if not self.row_importance:
            self.row_importance = <float*>self.arena.allocate_doubles(self.n_rows // 2 + 1)
        self.get_moment_workspaces(&linear, &squared, 1)
        linear.intercepts[0] = 0.5
        for j in range(self.n_columns):
            precision = 0.5 / self.n_columns / self.variance[1 + j] if self.variance[1 + j] > MIN_MEAN_SQUARE else 0
            distance = self.mean[1 + j] - self.matrix.shift[j]
            get_element(squared.coefs, 0, j)[0] = precision
            get_element(linear.coefs, 0, j)[0] = -2 * distance * precision
            linear.intercepts[0] += distance * distance * precision
        while self.matrix.load_next_tile(&next_row, self.row_stop, 2):
            self.matrix.compute_raw_predictions(&linear, NULL)
            self.matrix.square_tile()
            self.matrix.accumulate_product(&squared)
            for i in range(self.matrix.tile_row_count):
                norm = linear.raw_predictions.data[i]
                self.row_importance[self.matrix.tile_start + i] = <float>(max(norm, 0.5) if norm < 1e30 else 1e30)
        for i in range(self.row_start, self.row_stop):
            memcpy(&bits, self.row_importance + i, 4)
            max_bits = max(max_bits, bits)
        memcpy(&maximum, &max_bits, 4)
        self.has_row_importance, self.max_row_importance = True, maximum
        return 0

    cdef int sum_hessian(self, const double* theta, double threshold, bint is_full, double* out) except -1 nogil:
        # A shift-invariant loss's Hessian is a sum over pairs k < l of weight * (e_k - e_l)(e_k - e_l)' (x) z z'.
        cdef bint is_pairwise = is_full and self.loss.is_shift_invariant
        cdef Py_ssize_t capacity = min(max(SEGMENT_DOUBLES // (self.n_classes + 1), 1024), self.n_rows)
        cdef Py_ssize_t k, other, start, count, width = self.coefficients_per_class
        cdef Py_ssize_t segment_size = (self.n_classes + 1) * capacity  # the last row holds the Hessian weights
        cdef MatrixView hessian = make_view(out, self.get_hessian_width(is_full))
        if not self.gram.data:
            self.segment_probabilities = make_view(self.arena.allocate_doubles(segment_size), capacity)
            self.gram = make_view(self.arena.allocate_doubles(width * pad_length(width)), pad_length(width))
        if threshold:
            self.compute_row_importance()
        fill_zeros(out, self.parameter_count * hessian.row_stride)
        self.matrix.begin_pass(&self.workspace, theta)
        start = self.row_start
        while start < self.row_stop:
            count = min(capacity, self.row_stop - start)
            self.compute_segment_probabilities(start, count)
            for k in range(self.raw_output_count):
                if not is_pairwise:  # a term of the block-diagonal Hessian counts toward two classes
                    self.compute_segment_gram(start, count, k, k, threshold * (1 if is_full else 2))
                    self.add_gram(get_submatrix(hessian, k * width, k * width if is_full else 0), 1)
                    continue
                for other in range(k + 1, self.raw_output_count):
                    self.compute_segment_gram(start, count, k, other, threshold)
                    self.add_gram(get_submatrix(hessian, k * width, k * width), 1)
                    self.add_gram(get_submatrix(hessian, other * width, other * width), 1)
                    self.add_gram(get_submatrix(hessian, k * width, other * width), -1)
            start += count
        return 0

    cdef int compute_segment_probabilities(self, Py_ssize_t start, Py_ssize_t count) except -1 nogil:
        cdef Py_ssize_t k, next_row = start
        cdef Tile tile
        while self.matrix.load_next_tile(&next_row, start + count, self.raw_output_count):
            tile = self.predict_tile(&self.workspace, self.offset_data)
            self.loss.compute_probabilities(tile)
            for k in range(self.n_classes):
                copy_doubles(get_element(self.segment_probabilities, k, self.matrix.tile_start - start),
                             tile.values + k * tile.stride, tile.row_count)
        return 0

    cdef int compute_segment_gram(
        self, Py_ssize_t start, Py_ssize_t count, Py_ssize_t k, Py_ssize_t other, double threshold
    ) except -1 nogil:
        """Set `gram` to the segment's Gram matrix under the Hessian weights of raw outputs `k` and `other`."""
        cdef double* weights = get_row(self.segment_probabilities, self.n_classes)
        self.loss.compute_hessian_weights(self.segment_probabilities, count, k, other, weights)
        if self.weight_data:
            multiply_elementwise(weights, self.weight_data + start, count)
        if threshold:
            subsample_weights(weights, self.row_importance + start, count, threshold, self.first_row + start,
                              seed_generator(k * self.n_classes + max(other, k + 1)) >> 32)
        return self.matrix.compute_gram(start, count, weights, self.gram)

    cdef void add_gram(self, MatrixView out, double sign) noexcept nogil:
        """Add `gram` to the upper triangle of a diagonal block, or subtract it from a whole off-diagonal block."""
        cdef Py_ssize_t i, j
        for i in range(self.coefficients_per_class):
            add_scaled(get_element(out, i, i), sign, get_element(self.gram, i, i), self.coefficients_per_class - i)
            if sign < 0:
                for j in range(i):
                    get_row(out, i)[j] -= get_row(self.gram, j)[i]

    def compute_loss_gradients(self, thetas):
        """Return the loss and gradient at each of `thetas`, from one pass."""
        thetas = align_array(thetas)
        cdef Py_ssize_t model_count = len(thetas)
        cdef const double* parameters = get_double_pointer(thetas, model_count * self.parameter_count)
        losses, gradients = allocate_array(model_count), allocate_array(thetas.shape)
        cdef double* loss_data = get_double_pointer(losses, model_count)
        cdef double* gradient_data = get_double_pointer(gradients, gradients.size)
        cdef Arena arena = Arena()
        cdef Workspace workspace = self.workspace
        with nogil:
            if model_count != 1:
                self.allocate_workspace(&workspace, model_count * self.raw_output_count, arena)
                workspace.raw_output_count = self.raw_output_count
            self.sum_model_losses(self.loss, &workspace, model_count, parameters, gradient_data, loss_data)
        return LossGradient(losses, gradients)

    def compute_pointwise_gradient(self, theta):
        """Return the unweighted derivative of each row's loss by its raw predictions, or 0 if the row has weight 0."""
        cdef Py_ssize_t next_row = 0, count = self.raw_output_count
        theta, result = align_array(numpy.ascontiguousarray(theta, float)), allocate_array((self.n_rows, count))
        cdef double* out = get_double_pointer(result, result.size)
        cdef Tile tile
        self.matrix.begin_pass(&self.workspace, get_double_pointer(theta, self.parameter_count))
        with nogil:
            while self.matrix.load_next_tile(&next_row, self.n_rows, count):
                tile = self.predict_tile(&self.workspace, self.offset_data)
                self.loss.compute_loss_gradient(tile, Targets(self.label_data, NULL, self.matrix.tile_start))
                if self.weight_data:
                    self.zero_excluded_rows(tile.values, tile.stride, count)
                write_tile(tile.values, tile, count, out + self.matrix.tile_start * count)
        return result

    def sample_rows(self, rates):
        """Return a sample's indices and weights. A row's probability is rates[label] * weight * row importance."""
        rates = align_array(rates)
        cdef const double* rate_data = get_double_pointer(rates, self.n_classes)
        cdef Py_ssize_t i, count = 0
        cdef double probability
        indices, weights = allocate_array(self.n_rows, numpy.intp), allocate_array(self.n_rows)
        cdef Py_ssize_t* index_data = get_index_pointer(indices, self.n_rows)
        cdef double* weight_data = get_double_pointer(weights, self.n_rows)
        with nogil:
            self.compute_row_importance()
            for i in range(self.n_rows):
                probability = (rate_data[self.loss.get_class(self.label_data, i)]
                               * self.get_weight(i) * self.row_importance[i])
                if hash_to_uniform(self.first_row + i, 1) < probability:
                    index_data[count], weight_data[count] = i, self.get_weight(i) / min(probability, 1)
                    count += 1
        return indices[:count].copy(), weights[:count].copy()

    def multiply_vectors(self, vectors):
        """Return Z @ vectors.T."""
        return self.compute_output(vectors, len(vectors), NULL, RAW_PREDICTIONS, len(vectors))

    def compute_probabilities(self, theta):
        return self.compute_output(theta, self.raw_output_count, self.offset_data, PROBABILITIES, self.n_classes)

    cdef object compute_output(self, vectors, Py_ssize_t count, const double* offset, int output, Py_ssize_t width):
        cdef Arena arena = Arena()
        cdef Workspace workspace
        vectors, result = align_array(numpy.ascontiguousarray(vectors, float)), allocate_array((self.n_rows, width))
        cdef double* out = get_double_pointer(result, result.size)
        self.allocate_workspace(&workspace, count, arena)
        self.matrix.begin_pass(&workspace, get_double_pointer(vectors, count * self.coefficients_per_class))
        with nogil:
            write_predictions(self.matrix, self.loss, &workspace, offset, output, width, out)
        return result

    def multiply_transpose(self, values):
        """Return values.T @ Z."""
        values = numpy.ascontiguousarray(values, float)
        cdef Py_ssize_t i, k, next_row = 0, count = values.shape[1]
        cdef const double* value_data = get_double_pointer(values, self.n_rows * count)
        cdef Arena arena = Arena()
        cdef Workspace workspace
        cdef Tile tile
        self.allocate_workspace(&workspace, count, arena)
        self.matrix.begin_pass(&workspace, NULL)
        with nogil:
            while self.matrix.load_next_tile(&next_row, self.n_rows, count):
                tile = self.matrix.get_tile(&workspace, 0)
                for k in range(count):
                    for i in range(tile.row_count):
                        tile.values[k * tile.stride + i] = value_data[(self.matrix.tile_start + i) * count + k]
                self.matrix.accumulate_gradient(&workspace)
        result = allocate_array((count, self.coefficients_per_class))
        self.matrix.write_gradient(&workspace, get_double_pointer(result, result.size))
        return result

    def compute_gram(self, weights):
        """Return Z.T @ diag(weights) @ Z."""
        cdef Py_ssize_t width = self.coefficients_per_class
        weights, result = numpy.ascontiguousarray(weights, float), allocate_array((width, pad_length(width)))
        cdef const double* weight_data = get_double_pointer(weights, self.n_rows)
        cdef MatrixView out = make_view(get_double_pointer(result, result.size), pad_length(width))
        with nogil:
            self.matrix.compute_gram(0, self.n_rows, weight_data, out)
            copy_upper_to_lower(out, width)
        return numpy.ascontiguousarray(result[:, :width])

    def take_rows(self, indices):
        """Return Z[indices]."""
        indices = numpy.ascontiguousarray(indices, numpy.intp)
        cdef Py_ssize_t count = len(indices), width = self.coefficients_per_class
        if count and not 0 <= indices.min() <= indices.max() < self.n_rows:
            raise IndexError(f"a row index is out of range for {self.n_rows} rows")
        result = allocate_array((count, width))
        self.matrix.read_rows(get_index_pointer(indices, count), NULL, count,
                              make_view(get_double_pointer(result, count * width), width))
        return result


cdef void subsample_weights(
    double* weights, const float* importance, Py_ssize_t count, double threshold, uint32_t first_row, uint32_t salt
) noexcept nogil:
    """Zero at random the weights with weight * importance under `threshold`, keeping their expected values."""
    cdef double min_weight
    cdef bint is_kept
    cdef int i
    for i in range(count):
        min_weight = threshold / importance[i]
        is_kept = hash_to_uniform(first_row + i, salt) * min_weight < weights[i]
        weights[i] = max(weights[i], min_weight) if is_kept else 0.0
