# A preconditioner for many classes, whose cost hardly depends on their number.
#
# The Hessian's block for class k is the second moment of the rows, weighted by their curvature for that class. It is
# approximated by that class's own total curvature and weighted mean, and one covariance that all classes share:
#
#     curvature_k * ([1, mean_k] [1, mean_k]' + covariance) + diag(l2)
#
# Centering on mean_k eliminates the intercept. Classes of similar curvature then share one Cholesky factor.
#
# Uses: lbfgs, block, cholesky, products, memory, vectors.

from libc.math cimport log2

cdef enum:
    SOLVE_PANEL_ROWS = 16
    MAX_GROUP_COUNT = 12  # their curvatures span a factor 4 ** 12; classes below that range join the last group

# Of a class's Hessian block relative to the penalty. Below it, the covariance costs more passes than it saves.
cdef double MAX_NEGLIGIBLE_TRACE = 3
cdef double MIN_EIGENVALUE_RATIO = 1e-8  # to the diagonal: assumed by `estimate_gap` if the penalty guarantees less


def compute_class_scatter(Block block not None, double threshold):
    """Return Z' diag(weights) Z, followed by a row for each class with the weighted sum of its rows of Z.

    Rows whose weight is under `threshold` are subsampled, identically for both parts.
    """
    cdef Py_ssize_t i, width = block.coefficients_per_class, stride = pad_length(width)
    cdef Arena arena = Arena()
    cdef double* weights = arena.allocate_doubles(block.n_rows)
    cdef double* row = arena.allocate_doubles(stride)
    result = numpy.zeros((width + block.n_classes, stride))
    cdef MatrixView out = make_view(get_double_pointer(result, result.size), stride)
    with nogil:
        for i in range(block.n_rows):
            weights[i] = block.get_weight(i)
        if threshold:
            block.compute_row_importance()
            subsample_weights(weights, block.row_importance, block.n_rows, threshold, block.first_row, 0)
        block.matrix.compute_gram(0, block.n_rows, weights, out)
        copy_upper_to_lower(out, width)
        for i in range(block.n_rows):
            if weights[i]:
                block.matrix.read_rows(&i, weights + i, 1, make_view(row, stride))
                add_scaled(get_row(out, width + block.loss.get_class(block.label_data, i)), 1, row, width)
    return result[:, :width]


def compute_cross_product(matrix):
    """Return matrix.T @ matrix. NumPy's would wake BLAS's threads, which then spin during the next passes."""
    matrix = numpy.ascontiguousarray(matrix, float)
    cdef Py_ssize_t depth = matrix.shape[0], width = matrix.shape[1]
    cdef const double* data = get_double_pointer(matrix, depth * width)
    result = numpy.zeros((width, width))
    cdef MatrixView out = make_view(get_double_pointer(result, width * width), width)
    with nogil:
        multiply_matrices(out, make_view(data, 1, width), make_view(data, width), width, depth, width, 1, True)
        copy_upper_to_lower(out, width)
    return result


cdef void solve_lower_columns(
    const double* factor, Py_ssize_t dimension, MatrixView columns, Py_ssize_t count
) noexcept nogil:
    """The first half of `solve_cholesky`, for each of `count` columns of a matrix."""
    cdef MatrixView lower = make_view(factor, 1, dimension)
    cdef Py_ssize_t top, stop, i
    for top from 0 <= top < dimension by SOLVE_PANEL_ROWS:
        stop = min(top + SOLVE_PANEL_ROWS, dimension)
        for i in range(top, stop):
            substitute_row(columns, lower, i, top, i, count)
        multiply_matrices(get_submatrix(columns, stop, 0), get_submatrix(lower, stop, top),
                          get_submatrix(columns, top, 0), dimension - stop, stop - top, count, -1)


cdef void solve_upper_columns(
    const double* factor, Py_ssize_t dimension, MatrixView columns, Py_ssize_t count
) noexcept nogil:
    """The second half."""
    cdef MatrixView upper = make_view(factor, dimension)
    cdef Py_ssize_t top, stop, i
    for stop from dimension >= stop > 0 by SOLVE_PANEL_ROWS:
        top = max(stop - SOLVE_PANEL_ROWS, 0)
        multiply_matrices(get_submatrix(columns, top, 0), get_submatrix(upper, top, stop),
                          get_submatrix(columns, stop, 0), stop - top, dimension - stop, count, -1)
        for i in range(stop - 1, top - 1, -1):
            substitute_row(columns, upper, i, i + 1, stop, count)


cdef inline void substitute_row(
    MatrixView columns, MatrixView triangle, Py_ssize_t i, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t count
) noexcept nogil:
    """Solve row `i`, given the rows from `first` to `stop`. `count` is a multiple of LANES."""
    cdef Py_ssize_t j, k
    cdef vec value
    for k in range(count // LANES):
        value = cast_to_vector(get_row(columns, i))[k]
        for j in range(first, stop):
            value -= get_element(triangle, i, j)[0] * cast_to_vector(get_row(columns, j))[k]
        cast_to_vector(get_row(columns, i))[k] = value * get_element(triangle, i, i)[0]


@cython.final
cdef class PooledLbfgs(Lbfgs):
    cdef Py_ssize_t n_classes, n_columns
    cdef double* covariance  # 0 until it is needed
    cdef object compute_covariance  # None once it has been called
    cdef double* means  # like theta: each class's total curvature, then its weighted mean
    cdef double* intercept_responses  # if intercepts are not fitted, the solution for a gradient of 1 in each
    cdef Py_ssize_t* sorted_classes  # by group
    cdef Py_ssize_t[MAX_GROUP_COUNT + 1] group_starts  # indices into `sorted_classes`
    cdef double max_group_curvature  # that of group 0; each further group has a quarter of the previous one's
    cdef double factored_l2_strength
    cdef (double*)[MAX_GROUP_COUNT] factors
    cdef bint[MAX_GROUP_COUNT] is_factored
    cdef object map_tasks
    cdef Py_ssize_t task_count
    # The arguments, scratch memory and results of the tasks of `solve_classes`:
    cdef double* vector
    cdef bint is_solution_needed
    cdef double* columns
    cdef double* inverse_forms

    def __cinit__(
        self, Objective objective, Py_ssize_t history_size, compute_covariance, map_tasks, Py_ssize_t thread_count
    ):
        """`compute_covariance()` returns that of X within a class. `map_tasks(task, items)` may use threads."""
        cdef Arena arena = objective.arena
        cdef Py_ssize_t n_columns = self.coefficients_per_class - 1
        self.n_classes, self.n_columns = objective.raw_output_count, n_columns
        self.covariance, self.compute_covariance = arena.allocate_zeros(n_columns * n_columns), compute_covariance
        self.means = arena.allocate_doubles(self.parameter_count)
        if not objective.fit_intercept:
            self.intercept_responses = arena.allocate_doubles(self.parameter_count)
        self.sorted_classes = arena.allocate_indices(self.n_classes + 1)
        self.map_tasks, self.task_count = map_tasks, max(thread_count, 1)
        self.columns = arena.allocate_doubles(self.task_count * n_columns * get_block_width() * LANES)
        self.inverse_forms = arena.allocate_doubles(self.n_classes)

    cdef int compute_hessian(self, const double* theta, double sampling_threshold) except -1 nogil:
        cdef Py_ssize_t j, k, width = self.coefficients_per_class
        cdef double max_curvature = 0, min_curvature = 1e-30 * self.objective.evaluator.total_weight
        cdef double* mean
        if self.is_null_model(theta):
            self.write_null_model_moments(self.means, NULL)
        elif self.objective.uses_single_precision:
            self.objective.single_precision_evaluator.sum_column_moments(theta, self.means, NULL)
        else:
            self.objective.active_evaluator.sum_column_moments(theta, self.means, NULL)
        for k in range(self.n_classes):
            mean = self.means + k * width
            mean[0] += min_curvature
            max_curvature = max(max_curvature, mean[0])
            for j in range(1, width):
                mean[j] /= mean[0]
        self.assign_groups(max_curvature)
        return 0

    cdef bint is_null_model(self, const double* theta) noexcept nogil:
        """Whether each row's probabilities are about the class frequencies, as at the default starting point."""
        cdef Py_ssize_t k
        cdef const double* totals = self.objective.evaluator.totals.classes
        for k in range(self.n_classes):
            if not fabs(theta[k * self.coefficients_per_class] - theta[0] - log(totals[k] / totals[0])) < 0.1:
                return False
        return self.is_intercept_only(theta)

    cdef bint is_penalty_dominant(self) noexcept nogil:
        cdef Py_ssize_t j
        cdef double trace = 0
        for j in range(1, self.coefficients_per_class):
            if self.objective.is_estimated[j] and self.objective.mean_square[j]:
                trace += self.max_group_curvature * self.objective.mean_square[j] / self.objective.l2[j]
        return trace < MAX_NEGLIGIBLE_TRACE

    cdef void assign_groups(self, double max_curvature) noexcept nogil:
        """Keep the groups' curvatures, and so their factors, while they span those of the classes."""
        cdef Py_ssize_t k, group, count = 0
        if not self.max_group_curvature / 64 < max_curvature < 2 * self.max_group_curvature:
            self.max_group_curvature = max_curvature / 1.5
            memset(self.is_factored, 0, sizeof(self.is_factored))
        for group in range(MAX_GROUP_COUNT):
            for k in range(self.n_classes):
                self.sorted_classes[count] = k
                count += self.find_group(self.means[k * self.coefficients_per_class]) == group
            self.group_starts[group + 1] = count

    cdef inline Py_ssize_t find_group(self, double curvature) noexcept nogil:
        cdef double group = 0.5 + log2(self.max_group_curvature / curvature) / 2
        return <Py_ssize_t>min(group, MAX_GROUP_COUNT - 1) if group > 0 else 0

    cdef inline double get_group_curvature(self, Py_ssize_t group) noexcept nogil:
        return ldexp(self.max_group_curvature, -2 * group)

    cdef int add_penalty(self) except -1 nogil:
        cdef Py_ssize_t k
        if self.factored_l2_strength != self.objective.l2_strength + self.objective.subsample_ridge:
            memset(self.is_factored, 0, sizeof(self.is_factored))
            self.reset_history()  # new means alone leave it valid
        self.factored_l2_strength = self.objective.l2_strength + self.objective.subsample_ridge
        self.is_scaling_stale = True
        with gil:
            if self.compute_covariance is not None and not self.is_penalty_dominant():
                copy_from_array(self.covariance, self.compute_covariance(), self.n_columns * self.n_columns)
                self.compute_covariance = None
                memset(self.is_factored, 0, sizeof(self.is_factored))
            groups = [group for group in range(MAX_GROUP_COUNT)
                      if self.group_starts[group] < self.group_starts[group + 1] and not self.is_factored[group]]
            for group in groups:
                if not self.factors[group]:
                    self.factors[group] = self.objective.arena.allocate_doubles(self.n_columns * (self.n_columns + 1))
            self.map_tasks(self._factor_group, groups)
        if self.intercept_responses:
            fill_zeros(self.intercept_responses, self.parameter_count)
            for k in range(self.n_classes):
                self.intercept_responses[k * self.coefficients_per_class] = 1
            self.solve_classes(self.intercept_responses, True)
        return 0

    def _factor_group(self, Py_ssize_t group):
        cdef Py_ssize_t i, j, dimension = self.n_columns
        cdef double curvature = self.get_group_curvature(group)
        cdef const double* is_estimated = self.objective.is_estimated + 1
        cdef double* factor = self.factors[group]
        with nogil:
            for i in range(dimension):
                for j in range(dimension):
                    factor[i * dimension + j] = (
                        curvature * is_estimated[i] * is_estimated[j] * self.covariance[i * dimension + j])
                factor[i * dimension + i] += is_estimated[i] * self.objective.l2[1 + i]
            factor_cholesky(factor, dimension, factor + dimension * dimension)
        self.is_factored[group] = True

    cdef int apply_preconditioner(self, double* vector) except -1 nogil:
        cdef Py_ssize_t k, width = self.coefficients_per_class
        cdef const double* response
        self.solve_classes(vector, True)
        for k in range(self.n_classes if self.intercept_responses else 0):  # a Lagrange multiplier zeroes the intercept
            response = self.intercept_responses + k * width
            add_scaled(vector + k * width, -vector[k * width] / response[0], response, width)
            vector[k * width] = 0
        self.objective.center_across_classes(vector)
        return 0

    cdef double compute_inverse_form(self, const double* vector) except? -1 nogil:
        if self.intercept_responses:
            return Lbfgs.compute_inverse_form(self, vector)
        self.solve_classes(<double*>vector, False)
        return sum_values(self.inverse_forms, self.n_classes)

    cdef int solve_classes(self, double* vector, bint is_solution_needed) except -1 nogil:
        """Precondition `vector` in place if the solution is needed, and otherwise set `inverse_forms`."""
        self.vector, self.is_solution_needed = vector, is_solution_needed
        with gil:
            self.map_tasks(self._solve_batches, range(self.task_count))
        return 0

    def _solve_batches(self, Py_ssize_t task):
        """Solve every `task_count`-th batch of classes. The result does not depend on that count."""
        cdef Py_ssize_t group, first, stop, batch = 0, size = get_block_width() * LANES
        cdef MatrixView columns = make_view(self.columns + task * self.n_columns * size, size)
        with nogil:
            for group in range(MAX_GROUP_COUNT):
                first, stop = self.group_starts[group], self.group_starts[group + 1]
                while first < stop:
                    if batch % self.task_count == task:
                        self.solve_batch(group, self.sorted_classes + first, min(size, stop - first), columns)
                    first, batch = first + size, batch + 1

    cdef void solve_batch(
        self, Py_ssize_t group, const Py_ssize_t* classes, Py_ssize_t count, MatrixView columns
    ) noexcept nogil:
        cdef Py_ssize_t i, j, width = self.coefficients_per_class
        cdef const double* mean
        cdef double* row
        cdef double scale, squared_norm
        fill_zeros(columns.data, self.n_columns * columns.row_stride)
        for i in range(count):
            row, mean = self.vector + classes[i] * width, self.means + classes[i] * width
            for j in range(1, width):
                get_row(columns, j - 1)[i] = row[j] - row[0] * mean[j]
        solve_lower_columns(self.factors[group], self.n_columns, columns, pad_length(count))
        if self.is_solution_needed:
            solve_upper_columns(self.factors[group], self.n_columns, columns, pad_length(count))
        for i in range(count):
            row, mean = self.vector + classes[i] * width, self.means + classes[i] * width
            # The exact scale is 1 where the penalty dominates, and the square of this one where the data do.
            scale, squared_norm = sqrt(min(self.get_group_curvature(group) / mean[0], 2)), 0
            if self.is_solution_needed:
                for j in range(1, width):
                    row[j] = scale * get_row(columns, j - 1)[i]
                row[0] = row[0] / mean[0] - compute_dot(row + 1, mean + 1, self.n_columns)
            else:
                for j in range(self.n_columns):
                    squared_norm += get_row(columns, j)[i] * get_row(columns, j)[i]
                self.inverse_forms[classes[i]] = row[0] * row[0] / mean[0] + scale * squared_norm

    cdef double estimate_gap(self, Iterate* iterate, const ConvergenceHistory* history) noexcept nogil:
        # A class's own covariance can be far below the shared one, so the decrement can be far too small. As for
        # DiagonalLbfgs, use the bound that the L2 penalty gives.
        cdef Py_ssize_t j, k, width = self.coefficients_per_class
        cdef const double* gradient
        cdef const double* mean
        cdef double bound = 0, centered, curvature, variance
        for k in range(self.n_classes):
            gradient, mean = iterate.gradient + k * width, self.means + k * width
            bound += gradient[0] * gradient[0] / mean[0]
            for j in range(1, width):
                centered = gradient[j] - gradient[0] * mean[j]
                variance = self.covariance[(j - 1) * width]
                curvature = max(self.objective.l2[j], MIN_EIGENVALUE_RATIO * mean[0] * variance)
                bound += centered * centered / curvature if gradient[j] else 0
        return max(bound / 2, history.decrements[0])
