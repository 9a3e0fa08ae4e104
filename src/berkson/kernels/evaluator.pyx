# The optimizers' only view of the data: sums over its rows. Block computes them; PartitionedLossEvaluator adds blocks'.
#
# Uses: loss, memory, vectors (compute_dot), cholesky (symmetrize_matrix).

from operator import methodcaller

from berkson.kernels.records import ColumnMoments, ColumnStatistics, LossGradient

cdef enum:
    NO_COLUMN = -1

# A column whose mean is over 100 standard deviations from zero is centered before it is summed. Below that, correcting
# the sums afterwards loses at most four digits of the variance.
cdef double MAX_SQUARED_MEAN_RATIO = 1e4
# Outside these bounds, sums of squares or their reciprocals can overflow.
cdef double MAX_MEAN_SQUARE = 1e280, MIN_MEAN_SQUARE = 1e-280
# A step that changes no raw prediction by this much leaves the Hessian weights almost unchanged. Stiemke's test
# requires less than 1/2, or 1/4 for the softmax.
cdef double SHORT_STEP_BOUND = 0.2


cdef class LossEvaluator:
    cdef readonly Loss loss
    cdef readonly Py_ssize_t n_rows, n_columns, n_classes, raw_output_count
    cdef readonly double total_weight
    cdef Py_ssize_t coefficients_per_class, parameter_count
    cdef Arena arena
    # Set by `update_column_statistics`. The arrays are indexed by column of Z, so index 0 is the intercept.
    cdef double* mean
    cdef double* variance
    cdef double* center
    cdef double* first_moments
    cdef double* second_moments
    cdef LabelTotals totals

    cdef int set_shape(self, Py_ssize_t n_rows, Py_ssize_t n_columns, Loss loss) except -1:
        cdef Py_ssize_t width = 1 + n_columns
        if n_columns < 0:
            raise ValueError(f"n_columns must not be negative, but is {n_columns}")
        self.n_rows, self.n_columns, self.loss = n_rows, n_columns, loss
        self.n_classes, self.raw_output_count = loss.n_classes, loss.raw_output_count
        self.coefficients_per_class, self.parameter_count = width, loss.get_parameter_count(n_columns)
        self.arena = Arena.__new__(Arena)
        self.mean = self.arena.allocate_zeros(5 * width + self.n_classes + self.raw_output_count)
        self.variance, self.center = self.mean + width, self.mean + 2 * width
        self.first_moments, self.second_moments = self.mean + 3 * width, self.mean + 4 * width
        self.totals.classes, self.totals.offsets = self.mean + 5 * width, self.mean + 5 * width + self.n_classes
        return 0

    cdef double sum_loss_gradient(self, const double* theta, double* gradient) except? -1 nogil:
        """Write the gradient of the weighted sum of the losses, and return that sum."""
        raise NotImplementedError

    cdef int sum_hessian(self, const double* theta, double threshold, bint is_full, double* out) except -1 nogil:
        """Write the upper triangle of the Hessian or, unless `is_full`, of the diagonal block of each raw output.

        There is a term for each row and pair of classes. Terms whose weight is under `threshold` are subsampled.
        """
        raise NotImplementedError

    cdef int sum_column_moments(
        self, const double* theta, double* first, double* second, LabelTotals* totals=NULL
    ) except -1 nogil:
        """Write the sums of z and of z ** 2 for each raw output, weighted by the diagonal Hessian weights at theta.

        An extra parameter gets its second derivatives by the intercept and by itself.
        If theta is NULL, write one row of each, with the row weights alone, and fill `totals`. `second` may be NULL.
        """
        raise NotImplementedError

    cdef double find_max_raw_prediction(self, const double* theta) except? -1 nogil:
        """Return max |theta @ z| over the rows of nonzero weight, or an upper bound that is under SHORT_STEP_BOUND."""
        raise NotImplementedError

    cdef int apply_statistics(self) except -1 nogil:
        """Make later passes use the current `center`, `mean` and `variance`."""
        raise NotImplementedError

    cdef inline double get_mean_square(self, Py_ssize_t j) noexcept nogil:
        """Return the mean square of column j of Z."""
        cdef double distance = self.mean[j] - self.center[j]
        return self.variance[j] + distance * distance

    cdef int update_column_statistics(self, bint centered, bint exact_center=False) except -2 nogil:
        """Compute the means and variances. Return a column of X that is too large or not finite, or NO_COLUMN."""
        cdef Py_ssize_t j, width = self.coefficients_per_class
        cdef double centered_mean
        cdef bint has_extreme_variance, needs_centering = False
        centered |= self.loss.is_stratified  # such a loss is unchanged by centering, although it has no intercept
        if self.total_weight != 0:
            fill_zeros(self.mean, width), fill_zeros(self.variance, width), fill_zeros(self.center, width)
            self.apply_statistics()
        for attempt in range(2):
            self.sum_column_moments(NULL, self.first_moments, self.second_moments, &self.totals)
            self.total_weight = self.totals.weight = self.first_moments[0]
            for j in range(1, width):
                centered_mean = self.first_moments[j] / self.total_weight
                self.variance[j] = self.second_moments[j] / self.total_weight
                if not (self.variance[j] < MAX_MEAN_SQUARE and fabs(centered_mean) < MAX_MEAN_SQUARE):
                    return j - 1
                self.variance[j] -= centered_mean * centered_mean
                self.mean[j] = self.center[j] + centered_mean
                if self.variance[j] <= 1e-34 * self.mean[j] * self.mean[j]:  # under one ulp of the values
                    self.variance[j] = 0
                needs_centering |= self.mean[j] * self.mean[j] > MAX_SQUARED_MEAN_RATIO * self.variance[j]
            if not needs_centering or attempt:
                break
            copy_doubles(self.center, self.mean, width)
            self.apply_statistics()
        for j in range(width):
            # An extreme variance may come from an outlier, such as a missing-value code. Subtracting the mean would
            # then round away the other rows, and a column whose mean is under 10 standard deviations does not need it.
            has_extreme_variance = self.variance[j] > max(1e12, self.mean[j] * self.mean[j] / 100)
            self.center[j] = self.mean[j] if centered and (exact_center or not has_extreme_variance) else 0
        self.mean[0] = 1
        self.apply_statistics()
        return NO_COLUMN

    cdef Py_ssize_t scan_tiny_columns(self) noexcept nogil:
        """Return a nonzero column of X whose squares underflow, or NO_COLUMN."""
        cdef Py_ssize_t j
        for j in range(1, self.coefficients_per_class):
            if self.variance[j] < MIN_MEAN_SQUARE and (self.variance[j] or 0 < fabs(self.mean[j]) < 1e-130):
                return j - 1
        return NO_COLUMN

    cdef void write_coefficients(self, const double* theta, double* coef, double* intercept) noexcept nogil:
        cdef Py_ssize_t k, n_columns = self.n_columns
        for k in range(self.raw_output_count):
            copy_doubles(coef + k * n_columns, theta + 1, n_columns)
            intercept[k] = theta[0] - compute_dot(coef + k * n_columns, self.center + 1, n_columns)
            theta += self.coefficients_per_class
        for k in range(self.loss.extra_parameter_count):
            intercept[1 + k] = intercept[0] + theta[k]
        if self.loss.is_stratified:
            intercept[0] = 0

    def compute_column_statistics(self, bint centered, bint exact_center=False):
        """Set `statistics`. Return the index of a column that is too large or not finite, or None."""
        cdef Py_ssize_t column
        with nogil:
            column = self.update_column_statistics(centered, exact_center)
        return None if column == NO_COLUMN else column

    def find_tiny_column(self):
        """Return the index of a nonzero column whose squares underflow, or None."""
        cdef Py_ssize_t column = self.scan_tiny_columns()
        return None if column == NO_COLUMN else column

    @property
    def column_means(self):
        return copy_to_array(self.mean + 1, self.n_columns)

    @property
    def column_variances(self):
        return copy_to_array(self.variance + 1, self.n_columns)

    @property
    def column_centers(self):
        return copy_to_array(self.center + 1, self.n_columns)

    @property
    def statistics(self):
        return ColumnStatistics(self.column_means, self.column_variances, self.column_centers)

    @statistics.setter
    def statistics(self, statistics):
        copy_from_array(self.mean + 1, statistics.mean, self.n_columns)
        copy_from_array(self.variance + 1, statistics.variance, self.n_columns)
        copy_from_array(self.center + 1, statistics.center, self.n_columns)
        self.mean[0] = 1
        self.apply_statistics()

    @property
    def class_totals(self):
        return copy_to_array(self.totals.classes, self.n_classes)

    def inherit_statistics(self, LossEvaluator other not None, statistics):
        """Take the totals of `other`, of which this holds a weighted sample of rows or a subset of columns."""
        if (other.n_classes, other.raw_output_count) != (self.n_classes, self.raw_output_count):
            raise ValueError(f"the classes differ: {other.loss} and {self.loss}")
        copy_doubles(self.totals.classes, other.totals.classes, self.n_classes)
        copy_doubles(self.totals.offsets, other.totals.offsets, self.raw_output_count)
        self.total_weight = self.totals.weight = other.total_weight
        self.statistics = statistics

    def unpack_theta(self, theta):
        """Return coef and intercept for the uncentered X."""
        cdef Py_ssize_t count = self.raw_output_count, intercept_count = count + self.loss.extra_parameter_count
        coef, intercept = allocate_array((count, self.n_columns)), allocate_array(intercept_count)
        self.write_coefficients(
            get_double_pointer(theta, self.parameter_count),
            get_double_pointer(coef, count * self.n_columns), get_double_pointer(intercept, intercept_count))
        return coef, intercept

    def compute_loss_gradient(self, theta):
        theta = align_array(theta)
        cdef const double* parameters = get_double_pointer(theta, self.parameter_count)
        gradient = allocate_array(theta.shape)
        cdef double* out = get_double_pointer(gradient, self.parameter_count)
        cdef double loss
        with nogil:
            loss = self.sum_loss_gradient(parameters, out)
        return LossGradient(loss, gradient)

    def compute_hessian(self, theta):
        """Return the full symmetric Hessian."""
        return symmetrize_matrix(self.compute_upper_hessian(theta, 0, True))

    def compute_upper_hessian(self, theta, double threshold, bint is_full):
        """Return the result of `sum_hessian`, with a row for each parameter."""
        theta = align_array(theta)
        cdef const double* parameters = get_double_pointer(theta, self.parameter_count)
        hessian = allocate_array((self.parameter_count, self.get_hessian_width(is_full)))
        cdef double* out = get_double_pointer(hessian, hessian.size)
        with nogil:
            self.sum_hessian(parameters, threshold, is_full, out)
        return hessian

    cdef inline Py_ssize_t get_hessian_width(self, bint is_full) noexcept nogil:
        return self.parameter_count if is_full else self.parameter_count // self.raw_output_count

    def compute_column_moments(self, theta, bint has_second=True):
        """Return the result of `sum_column_moments`. Its totals are 0 unless theta is None."""
        theta = align_array(theta)
        cdef const double* parameters = get_optional_double_pointer(theta, self.parameter_count)
        shape = (1, self.coefficients_per_class)
        if parameters:
            shape = (self.raw_output_count, self.parameter_count // self.raw_output_count)
        moments = ColumnMoments(shape, self.n_classes, self.raw_output_count)
        cdef double* first = get_double_pointer(moments.first, moments.first.size)
        cdef double* second = get_double_pointer(moments.second, moments.second.size)
        cdef LabelTotals totals
        totals.classes = get_double_pointer(moments.class_totals, self.n_classes)
        totals.offsets = get_double_pointer(moments.offset_totals, self.raw_output_count)
        with nogil:
            self.sum_column_moments(parameters, first, second if has_second else NULL, &totals)
        return moments

    def compute_max_raw_prediction(self, theta):
        theta = align_array(theta)
        cdef const double* parameters = get_double_pointer(theta, self.parameter_count)
        cdef double maximum
        with nogil:
            maximum = self.find_max_raw_prediction(parameters)
        return maximum


@cython.final
cdef class PartitionedLossEvaluator(LossEvaluator):
    """Sums over several blocks, through the `sum_partitions`, `map_partitions` and `broadcast_statistics` methods."""

    cdef object partitions

    def __cinit__(self, partitions, Py_ssize_t n_rows, Py_ssize_t n_columns, Loss loss not None):
        self.partitions = partitions
        self.set_shape(n_rows, n_columns, loss)

    cdef object make_task(self, str method, const double* theta, tuple arguments=()):
        return methodcaller(method, copy_to_array(theta, self.parameter_count) if theta else None, *arguments)

    cdef double sum_loss_gradient(self, const double* theta, double* gradient) except? -1 nogil:
        with gil:
            sums = self.partitions.sum_partitions(self.make_task("compute_loss_gradient", theta))
            copy_from_array(gradient, sums.gradient, self.parameter_count)
            return sums.loss

    cdef int sum_hessian(self, const double* theta, double threshold, bint is_full, double* out) except -1 nogil:
        with gil:
            sums = self.partitions.sum_partitions(self.make_task("compute_upper_hessian", theta, (threshold, is_full)))
            return copy_from_array(out, sums, self.parameter_count * self.get_hessian_width(is_full))

    cdef int sum_column_moments(
        self, const double* theta, double* first, double* second, LabelTotals* totals=NULL
    ) except -1 nogil:
        cdef Py_ssize_t count = self.parameter_count if theta else self.coefficients_per_class
        with gil:
            moments = self.partitions.sum_partitions(self.make_task("compute_column_moments", theta, (second != NULL,)))
            copy_from_array(first, moments.first, count)
            if second:
                copy_from_array(second, moments.second, count)
            if not theta:
                copy_from_array(totals.classes, moments.class_totals, self.n_classes)
                copy_from_array(totals.offsets, moments.offset_totals, self.raw_output_count)
        return 0

    cdef double find_max_raw_prediction(self, const double* theta) except? -1 nogil:
        with gil:
            return max(self.partitions.map_partitions(self.make_task("compute_max_raw_prediction", theta)))

    cdef int apply_statistics(self) except -1 nogil:
        with gil:
            self.partitions.broadcast_statistics(self.statistics)
        return 0
