# Corrects a preconditioner along directions in which the loss is constant, so that only the L2 penalty has curvature:
# the balancing preconditioner of Mandel (1993). Each direction is a shift of one range of columns (solvers/one_hot.py).
#
# Uses: objective, memory, vectors.


@cython.final
cdef class Deflation:
    """Its methods take one raw output's row. The result is positive definite even if the loss is not constant."""

    cdef Objective objective
    cdef Py_ssize_t group_count
    cdef Py_ssize_t* bounds  # the start and stop of each group, as columns of Z
    cdef double* directions  # 1 for each column that is not all zero
    cdef double* curvatures  # the Hessian times `directions`
    cdef double* inverse_totals  # of `curvatures` over each group, or 0 to ignore the group
    cdef double* shifts

    def __cinit__(self, Objective objective not None, groups):
        cdef Py_ssize_t i, width = objective.coefficients_per_class
        cdef const int64_t* bounds = get_int64_pointer(groups, 2 * len(groups))
        if not (0 <= groups[:, 0]).all() or not (groups[:, 0] < groups[:, 1]).all() or groups.max() >= width:
            raise IndexError(f"a group is empty, or out of range for {width - 1} columns")
        self.objective, self.group_count = objective, len(groups)
        self.bounds = objective.arena.allocate_indices(2 * self.group_count)
        for i in range(2 * self.group_count):
            self.bounds[i] = 1 + bounds[i]
        self.directions = objective.arena.allocate_zeros(2 * width + 2 * self.group_count)
        self.curvatures, self.inverse_totals = self.directions + width, self.directions + 2 * width
        self.shifts = self.inverse_totals + self.group_count

    cdef void update_penalty(self) noexcept nogil:
        cdef Py_ssize_t j, group
        cdef double total
        cdef bint is_free
        for group in range(self.group_count):
            total, is_free = 0, True
            for j in range(self.bounds[2 * group], self.bounds[2 * group + 1]):
                self.directions[j] = self.objective.mean_square[j] > 0
                self.curvatures[j] = self.directions[j] * self.objective.l2[j]
                total += self.curvatures[j]
                is_free &= self.objective.is_estimated[j] != 0
            # The gradient's rounding error must not be amplified beyond the other directions' steps.
            is_free &= total > 1e-12 * self.objective.evaluator.total_weight
            self.inverse_totals[group] = 1 / total if is_free else 0

    cdef void remove_shifts(self, double* gradient) noexcept nogil:
        """Solve for each group's shift, and leave the gradient that remains after it."""
        cdef Py_ssize_t group, start, count
        for group in range(self.group_count):
            start, count = self.bounds[2 * group], self.bounds[2 * group + 1] - self.bounds[2 * group]
            self.shifts[group] = self.inverse_totals[group] * compute_dot(
                gradient + start, self.directions + start, count)
            add_scaled(gradient + start, -self.shifts[group], self.curvatures + start, count)

    cdef void restore_shifts(self, double* step) noexcept nogil:
        """Replace the step's own shifts by those of `remove_shifts`."""
        cdef Py_ssize_t group, start, count
        cdef double shift
        for group in range(self.group_count):
            start, count = self.bounds[2 * group], self.bounds[2 * group + 1] - self.bounds[2 * group]
            shift = self.inverse_totals[group] * compute_dot(step + start, self.curvatures + start, count)
            add_scaled(step + start, self.shifts[group] - shift, self.directions + start, count)
