# Newton's method with an Armijo line search and Levenberg damping, for any Objective (objective.pyx) and any
# HessianApproximation (hessian_approximation.pyx). solvers/newton.py decides when to run it again.
#
# A run stops by these rules:
#
# 1. CONVERGED needs the estimated gap to be within `tol`, relatively, and the step to be short. If the approximation
#    is inexact and either an exact final step was requested or it has been unreliable, it is first recomputed.
# 2. A fit whose exact decrement stays within `tol` for MAX_STALL_COUNT iterations has also CONVERGED.
# 3. A failed line search is retried once with the exact Hessian. If that fails too, rounding error hides any further
#    decrease: the fit has CONVERGED if its decrement is small and its step short, and has otherwise STALLED.
# 4. With `check_degeneracy`, a small pivot, a long step within `tol` or a failed retry gives POSSIBLY_DEGENERATE,
#    and rule 2 is disabled. CONVERGED then proves that there is neither collinearity nor separation.
# 5. Only a rough run stops on a float32 or interpolated gradient. Any other switches to float64 for the pass that is
#    expected to be its last, or as soon as rounding error may be slowing it, and then applies the rules above.

from libc.math cimport log

cpdef enum NewtonStatus:
    CONVERGED
    MAX_ITER_REACHED
    STALLED
    POSSIBLY_DEGENERATE
    INVALID_GROUP  # a class is absent or a value is out of range; only from `fit_groups`

cdef enum:
    MAX_LINE_SEARCH_TRIALS = 60  # each at least halves the step size
    # Rounding error can keep a fit that is within `tol` from ever taking a short step. While an outlier saturates, the
    # decrement shrinks by a factor e per iteration and then grows again, which takes fewer iterations than this.
    MAX_STALL_COUNT = 80
    MAX_SINGLE_PRECISION_TRIALS = 8  # in a line search
    MAX_SINGLE_PRECISION_STALL_COUNT = 15  # iterations in which a small decrement does not halve
    SAMPLE_GROWTH_FACTOR = 3  # when the Hessian's sample appears to be too small

cdef double ARMIJO_FRACTION = 1e-4  # of the first-order decrease that a step must achieve
cdef double WOLFE_FRACTION = 0.9  # the strong Wolfe condition's bound on the directional derivative
cdef double OBJECTIVE_ROUNDING = 1e-11  # a smaller relative increase can be rounding error
cdef double SINGLE_PRECISION_ROUNDING = 1e-6  # the same for float32 arithmetic
# Below this relative pivot a column may be a combination of others, and rounding error invalidates Stiemke's test.
cdef double DEGENERATE_PIVOT = 1e-9
# After raw predictions change this much, the rows' curvatures have changed by about a sampled Hessian's own error.
cdef double STALE_PREDICTOR_CHANGE = 0.3
cdef double MIN_TRUSTED_STEP_SIZE = 0.05  # a shorter step may have reached an outlier that was saturated before


@cython.final
cdef class NewtonSolver:
    cdef Objective objective
    cdef HessianApproximation approximation
    cdef Iterate current, trial
    cdef double* step
    cdef double* solution
    cdef double decrement, gap, absolute_tolerance  # of `step`
    cdef double last_step_size, last_halved_decrement
    cdef Py_ssize_t last_halving_iteration
    cdef LossEvaluator last_evaluator  # the source of `current.loss_gradient`
    cdef bint is_evaluated, has_hessian, is_rough
    cdef bint is_hessian_exact  # at `current`
    cdef double sample_size, initial_sample_size, term_count, cost_per_term, fixed_cost
    cdef readonly Py_ssize_t n_iter, pass_count, hessian_count
    cdef ConvergenceHistory history
    cdef double work_done

    def __cinit__(self, Objective objective not None, start=None):
        cdef Py_ssize_t count = objective.parameter_count
        self.objective = objective
        self.current, self.trial = objective.allocate_iterate(), objective.allocate_iterate()
        self.step, self.solution = objective.arena.allocate_zeros(count), objective.arena.allocate_zeros(count)
        if start is None:
            objective.set_initial_theta(self.current.theta)
        else:
            copy_from_array(self.current.theta, start, count)
        copy_doubles(self.solution, self.current.theta, count)

    def set_approximation(
        self, HessianApproximation approximation not None,
        double sample_size, double term_count, double cost_per_term, double fixed_cost,
    ):
        """It initially samples `sample_size` of the Hessian's `term_count` terms. Costs are in iterations."""
        if approximation.objective is not self.objective:
            raise ValueError("approximation belongs to another objective")
        self.approximation, self.has_hessian, self.initial_sample_size = approximation, False, sample_size
        self.term_count, self.cost_per_term, self.fixed_cost = term_count, cost_per_term, fixed_cost

    cdef int check_approximation(self) except -1:
        if self.approximation is None:
            raise ValueError("call set_approximation first")
        return 0

    @property
    def theta(self):
        return self.objective.copy_theta(self.solution)

    @property
    def penalty_fraction(self):
        """The penalty's share of the objective at the last evaluated iterate."""
        return 1 - self.current.loss / self.current.value

    @property
    def relative_gap(self):
        """The estimated distance of the objective from its minimum, as a fraction of the objective."""
        return self.gap / self.current.value

    def set_iterate(self, theta, bint is_nearby=True):
        """Resume from `theta`, keeping the Hessian approximation if it `is_nearby`."""
        if not is_nearby and self.has_hessian:
            self.has_hessian = False
            self.approximation.reset_history()
        copy_from_array(self.current.theta, theta, self.objective.parameter_count)
        self.is_evaluated = False

    def finish_sample_fit(self):
        """Recompute the approximation on the row sample, where that is fast, for use on all the rows."""
        self.check_approximation()
        with nogil:
            self.recompute_hessian(self.initial_sample_size)
        self.n_iter = 0

    def minimize_objective(
        self, double tol, Py_ssize_t max_iter, bint use_exact_final_step=False, bint check_degeneracy=False,
        bint is_rough=False,
    ):
        """Resume from the previous call. An exact final step leaves the coefficients accurate almost to rounding.

        A rough fit is only a starting point, so it stops at the first estimate within `tol`, without verification.
        """
        cdef int status
        self.check_approximation()
        self.is_evaluated &= self.last_evaluator is self.objective.active_evaluator
        self.last_evaluator, self.is_rough = self.objective.active_evaluator, is_rough
        with nogil:
            status = self.run_iterations(tol, max_iter, use_exact_final_step, check_degeneracy)
        return <NewtonStatus>status

    cdef int run_iterations(
        self, double tol, Py_ssize_t max_iter, bint use_exact_final_step, bint check_degeneracy
    ) except -1 nogil:
        cdef Py_ssize_t stall_count = 0, iteration_limit = self.n_iter + max_iter
        cdef bint is_within_tolerance, had_long_step = False, has_retried = False
        use_exact_final_step &= self.approximation.can_be_exact
        self.prepare_run()
        while True:
            copy_doubles(self.solution, self.current.theta, self.objective.parameter_count)
            if check_degeneracy and self.approximation.min_relative_pivot < DEGENERATE_PIVOT:
                return POSSIBLY_DEGENERATE
            is_within_tolerance = self.compute_step(tol, use_exact_final_step)
            if is_within_tolerance and self.is_rough:
                return CONVERGED
            if self.objective.uses_single_precision and self.needs_double_precision():
                self.objective.uses_single_precision = False
            if is_within_tolerance and self.current.is_approximate:
                is_within_tolerance = self.repeat_evaluation(use_exact_final_step)
            if is_within_tolerance:
                if self.needs_verification(use_exact_final_step, had_long_step):
                    self.recompute_undamped_hessian(INFINITY if use_exact_final_step else self.sample_size)
                    self.sample_size *= SAMPLE_GROWTH_FACTOR  # another mismatch would mean that the sample is too small
                    continue
                if self.is_step_short(check_degeneracy):
                    self.apply_final_step()
                    return CONVERGED
                if check_degeneracy:
                    return POSSIBLY_DEGENERATE
                had_long_step = True
            if self.is_hessian_exact and 1e-22 < self.decrement / self.current.value < tol / 5:
                stall_count += 1
                if stall_count > MAX_STALL_COUNT and not check_degeneracy:
                    return CONVERGED
            if self.n_iter >= iteration_limit:
                return MAX_ITER_REACHED
            if not is_within_tolerance and self.should_recompute_hessian():
                if self.history.predictor_change < STALE_PREDICTOR_CHANGE:  # not stale, so its sample is too small
                    self.sample_size *= SAMPLE_GROWTH_FACTOR
                self.recompute_hessian(self.sample_size)
            elif self.decrement > 0 and self.run_line_search(is_within_tolerance):
                self.approximation.apply_bfgs_update(&self.trial, &self.current)
                self.n_iter += 1
                self.is_hessian_exact = has_retried = False
                if self.approximation.needs_current_hessian and self.last_step_size < MIN_TRUSTED_STEP_SIZE:
                    self.recompute_hessian(self.sample_size)
                elif self.should_interpolate():
                    self.objective.move_to_line_minimum(&self.trial, &self.current, self.step)
            elif self.current.is_approximate or self.objective.uses_single_precision:
                self.objective.uses_single_precision = False
                self.evaluate_iterate(&self.current)
                self.recompute_hessian(self.sample_size)
            elif has_retried or self.is_hessian_exact:
                return POSSIBLY_DEGENERATE if check_degeneracy else self.classify_stall(tol)
            else:
                self.approximation.reset_history()
                self.recompute_undamped_hessian(INFINITY)
                has_retried = True

    cdef int prepare_run(self) except -1 nogil:
        """Update the iterate and the approximation for the current rows and penalty."""
        self.objective.uses_single_precision = (self.objective.single_precision_evaluator is not None
                                                and self.objective.active_evaluator is self.objective.evaluator)
        self.last_halved_decrement = INFINITY
        if self.is_evaluated:
            self.objective.add_penalty(&self.current)
        else:
            self.objective.make_feasible(self.current.theta)
            self.objective.center_across_classes(self.current.theta)
            self.evaluate_iterate(&self.current)
        self.is_evaluated, self.is_hessian_exact, self.sample_size = True, False, self.initial_sample_size
        self.history.iterations_since_hessian, self.history.convergence_rate, self.approximation.damping = -1, 1, 0
        return self.approximation.add_penalty() if self.has_hessian else self.recompute_hessian(self.sample_size)

    cdef int evaluate_iterate(self, Iterate* iterate) except -1 nogil:
        self.pass_count += 1
        poll_interrupts(&self.work_done, 500.0 + 20 * self.objective.parameter_count)
        return self.objective.evaluate_iterate(iterate)

    cdef bint compute_step(self, double tol, bint use_exact_final_step) except -1 nogil:
        """Set `step` and `decrement`. Returns whether the current iterate is within the tolerance."""
        cdef double value = self.current.value
        # After an exact step, the coefficients' error in units of standard errors is about the decrement.
        self.absolute_tolerance = min(tol, 1e-12) * min(value, 1e4) if use_exact_final_step else tol * value
        self.decrement = self.approximation.compute_step(&self.current, self.step, self.absolute_tolerance)
        record_decrement(&self.history, fabs(self.decrement))
        return self.update_gap(use_exact_final_step)

    cdef bint update_gap(self, bint use_exact_final_step) noexcept nogil:
        """Set `gap`, and return whether it is within the tolerance."""
        if use_exact_final_step:
            self.gap = fabs(self.decrement)
        else:
            self.gap = self.approximation.estimate_gap(&self.current, &self.history)
        return self.gap <= self.absolute_tolerance

    cdef bint should_interpolate(self) noexcept nogil:
        """Not in the last two iterations, since only an evaluated gradient can show convergence."""
        return (self.approximation.uses_line_minimum
                and self.gap * min(self.history.convergence_rate, 1) ** 2 > self.absolute_tolerance)

    cdef bint needs_double_precision(self) noexcept nogil:
        """Whether the next pass is expected to be the last, or the decrement may be rounding error of float32."""
        cdef double value = self.current.value, norm = self.objective.compute_norm(self.current.theta)
        if self.decrement > SINGLE_PRECISION_ROUNDING * value or self.decrement < self.last_halved_decrement / 2:
            self.last_halved_decrement, self.last_halving_iteration = self.decrement, self.n_iter
        return (
            not self.is_rough and self.gap * min(self.history.convergence_rate, 1) <= self.absolute_tolerance
            and (self.gap <= self.absolute_tolerance or self.history.iterations_since_hessian > 0)
            # A raw prediction's error is about 1e-7 of its magnitude, and the decrement's is the square of that.
            or not self.decrement > 1e-14 * value * (1 + norm * norm / self.objective.raw_output_count)
            or self.n_iter - self.last_halving_iteration > MAX_SINGLE_PRECISION_STALL_COUNT
        )

    cdef bint repeat_evaluation(self, bint use_exact_final_step) except -1 nogil:
        """Evaluate the current iterate and its step again. Returns whether it is within the tolerance."""
        self.evaluate_iterate(&self.current)
        self.decrement = self.approximation.compute_step(&self.current, self.step, self.absolute_tolerance)
        self.history.decrements[0] = fabs(self.decrement)
        return self.update_gap(use_exact_final_step)

    cdef bint needs_verification(self, bint use_exact_final_step, bint had_long_step) noexcept nogil:
        """Whether convergence must be confirmed with a new Hessian. A stale one can make a long step appear short."""
        return not self.is_hessian_exact and (
            use_exact_final_step
            or self.history.has_curvature_mismatch and self.approximation.can_be_exact
            or (had_long_step or self.approximation.needs_current_hessian)
            and self.history.iterations_since_hessian != 0
        )

    cdef bint is_step_short(self, bint requires_proof) except -1 nogil:
        """Whether the step changes every raw prediction only slightly. Otherwise the curvature varies along it, and a
        saturating outlier can hide a large decrease behind a tiny decrement.

        For an exact Newton step this is also Stiemke's lemma: the rows' residuals after the step keep their signs and
        are orthogonal to every column, which proves that no direction separates the classes.
        """
        cdef Py_ssize_t j
        cdef double value_count = <double>self.objective.evaluator.n_rows * self.objective.coefficients_per_class
        if not requires_proof and self.objective.compute_norm(self.step) * sqrt(value_count) < SHORT_STEP_BOUND:
            return True  # by the Cauchy-Schwarz inequality, without a pass
        if self.objective.active_evaluator is not self.objective.evaluator:  # a sample's fit is only a starting point
            return True
        if self.objective.evaluator.find_max_raw_prediction(self.step) < SHORT_STEP_BOUND:
            return True
        if requires_proof:
            return False
        # A fully saturated outlier's raw prediction keeps changing although its coefficient has converged. The
        # coefficient of one that is still saturating changes by at least 1e-3, relatively, in each iteration.
        for j in range(self.objective.parameter_count):
            self.trial.theta[j] = self.step[j] if fabs(self.step[j]) > 1e-4 * fabs(self.current.theta[j]) else 0
        return self.objective.evaluator.find_max_raw_prediction(self.trial.theta) < SHORT_STEP_BOUND

    cdef int classify_stall(self, double tol) except -1 nogil:
        cdef bint is_decrement_small = fabs(self.decrement) <= max(tol, 1e-9) * self.current.value
        return CONVERGED if is_decrement_small and self.is_step_short(False) else STALLED

    cdef void apply_final_step(self) noexcept nogil:
        """The step is too short to need a line search."""
        cdef Py_ssize_t j
        for j in range(self.objective.parameter_count if self.approximation.is_full_step_safe() else 0):
            self.solution[j] = self.compute_trial_coefficient(j, 1)
        self.n_iter += 1

    cdef bint should_recompute_hessian(self) noexcept nogil:
        """Whether the remaining iterations, at the current rate, cost more than a new Hessian and its few iterations.

        A Hessian is kept until it has amortized its cost, because the first iterations make any Hessian stale.
        """
        cdef double cost = self.fixed_cost + self.cost_per_term * min(self.sample_size, self.term_count)
        cdef ConvergenceHistory* history = &self.history
        cdef Py_ssize_t iterations = history.iterations_since_hessian
        cdef double latest = history.decrements[0], previous = history.decrements[1]
        cdef bint can_be_exact = self.approximation.can_be_exact
        if history.predictor_change >= STALE_PREDICTOR_CHANGE or history.has_curvature_mismatch and can_be_exact:
            if iterations * max(history.predictor_change, 1) < cost:
                return False
        elif not can_be_exact or iterations < 2 * cost:
            return False
        if not 0 < latest < previous:
            return iterations > 0
        # The lower bound of 2: a fit that is not within the tolerance needs more iterations, whatever its decrement.
        return iterations > 0 and max(log(latest / self.absolute_tolerance), 2) > (cost + 2) * log(previous / latest)

    cdef int recompute_undamped_hessian(self, double sample_size) except -1 nogil:
        self.approximation.damping = 0
        return self.recompute_hessian(sample_size)

    cdef int recompute_hessian(self, double sample_size) except -1 nogil:
        cdef bint is_sampled = sample_size < INFINITY and 2 * sample_size <= self.term_count  # else it saves too little
        cdef double sampling_threshold = self.estimate_total_curvature() / sample_size if is_sampled else 0
        self.has_hessian = False  # in case of an interrupt
        self.approximation.compute_hessian(self.current.theta, sampling_threshold)
        self.approximation.add_penalty()
        self.has_hessian = True
        self.is_hessian_exact = not is_sampled and self.approximation.can_be_exact and not self.approximation.damping
        self.hessian_count += 1
        self.history.iterations_since_hessian, self.history.predictor_change = -1, 0
        self.history.has_curvature_mismatch = self.approximation.damping > 0
        if self.approximation.can_be_exact:
            self.history.convergence_rate = 0
        return 0

    cdef double estimate_total_curvature(self) noexcept nogil:
        """Estimate the total weight of the Hessian's terms, assuming the null model's ratio of that to the loss."""
        cdef double frequency, curvature = 0, entropy = 0, total_weight = self.objective.evaluator.total_weight
        cdef Py_ssize_t k
        for k in range(self.objective.evaluator.n_classes):
            frequency = self.objective.evaluator.totals.classes[k] / total_weight
            curvature += frequency * (1 - frequency) / 2
            entropy -= frequency * log(frequency)
        return curvature * min(self.current.loss / entropy, total_weight)

    cdef inline double compute_trial_coefficient(self, Py_ssize_t j, double step_size) noexcept nogil:
        """Move along the step, and project onto the feasible region."""
        cdef double value = self.current.theta[j] + step_size * self.step[j]
        cdef bint changes_sign = (self.objective.l1[j] != 0) & (value * self.current.theta[j] < 0)
        if changes_sign & self.approximation.stays_in_orthant:
            return self.objective.clip_to_bounds(j, 0)
        if self.objective.lower == NULL or self.step[j] == 0:
            return value
        cdef double bound = self.objective.lower[j] if self.step[j] < 0 else self.objective.upper[j]
        if step_size * self.step[j] == bound - self.current.theta[j]:
            return bound  # which the sum can miss by rounding error
        return self.objective.clip_to_bounds(j, value)

    cdef bint run_line_search(self, bint is_within_tolerance) except -1 nogil:
        """Backtrack to the Armijo condition. On success, `trial` holds the previous iterate."""
        cdef Py_ssize_t j, attempt, count = self.objective.parameter_count
        cdef bint is_derivative_acceptable
        cdef double change, derivative, value = self.current.value, decrement = self.decrement
        # Where the rows are saturated the Hessian is almost zero, and its step is far too long.
        cdef double max_norm = 100 + 10 * self.objective.compute_norm(self.current.theta)
        cdef double norm = self.objective.compute_norm(self.step), step_size = min(1, max_norm / norm)
        cdef double l1_derivative = self.objective.compute_l1_change(self.current.theta, self.step)
        cdef bint is_approximate = self.current.is_approximate or self.objective.uses_single_precision
        cdef double rounding = SINGLE_PRECISION_ROUNDING if is_approximate else OBJECTIVE_ROUNDING
        for attempt in range(MAX_SINGLE_PRECISION_TRIALS if is_approximate else MAX_LINE_SEARCH_TRIALS):
            for j in range(count):
                self.trial.theta[j] = self.compute_trial_coefficient(j, step_size)
            self.objective.center_across_classes(self.trial.theta)  # no step corrects rounding error in that direction
            self.evaluate_iterate(&self.trial)
            change = self.trial.value - value
            derivative = compute_dot(self.trial.gradient, self.step, count) + l1_derivative
            # A decrease that is lost to rounding is judged by the derivative; near the optimum, that can be lost too.
            is_derivative_acceptable = (is_within_tolerance or fabs(derivative) <= WOLFE_FRACTION * decrement
                                        or (derivative < 0 and attempt == 0 and step_size < 1))
            if (change <= -ARMIJO_FRACTION * step_size * decrement
                    or change <= rounding * value and is_derivative_acceptable):
                self.accept_trial(step_size, derivative + decrement)
                self.update_damping(step_size if attempt else 1, decrement / norm / norm)
                return True
            if change < INFINITY:  # safeguarded quadratic interpolation
                step_size *= min(max(0.5 * step_size * decrement / (change + step_size * decrement), 0.1), 0.5)
            else:
                step_size *= 0.1
        return False

    cdef void accept_trial(self, double step_size, double derivative_change) noexcept nogil:
        self.current, self.trial, self.last_step_size = self.trial, self.current, step_size
        self.history.predictor_change += sqrt(fabs(step_size * derivative_change) / self.current.loss)
        if step_size < 1 or not 0.1 * self.decrement < derivative_change < 10 * self.decrement:
            self.history.has_curvature_mismatch = True

    cdef void update_damping(self, double step_size, double curvature) noexcept nogil:
        """Levenberg damping: add the curvature that would have shortened the step to the accepted `step_size`.

        Otherwise one direction with almost no curvature can limit the step in all others, in every iteration.
        """
        if step_size < 0.2 and self.approximation.can_be_exact:
            self.approximation.damping += curvature * (1 / step_size - 1)
        elif step_size == 1:
            self.approximation.damping *= 0.1

    def fit_groups(self, starts, double tol, Py_ssize_t max_iter, bint check_degeneracy, coefs, intercepts, statuses):
        """Fit a model to each range `starts[g]:starts[g + 1]` of a block's rows."""
        cdef Block block = <Block?>self.objective.evaluator
        cdef Py_ssize_t group, k, group_count = len(starts) - 1, output_count = block.raw_output_count
        cdef Py_ssize_t coef_count = block.parameter_count - output_count
        cdef const int64_t* start_data = get_int64_pointer(starts, max(group_count, 0) + 1)
        cdef int32_t* status_data = get_int32_pointer(statuses, group_count)
        cdef double* coef_data = get_double_pointer(coefs, group_count * coef_count)
        cdef double* intercept_data = get_double_pointer(intercepts, group_count * output_count)
        cdef bint is_valid
        self.check_approximation()
        if start_data[0] < 0 or start_data[group_count] > block.n_rows or (starts[1:] < starts[:-1]).any():
            raise ValueError("starts must be ascending, and within the block's rows")
        with nogil:
            for group in range(group_count):
                block.row_start, block.row_stop = start_data[group], start_data[group + 1]
                is_valid = block.update_column_statistics(self.objective.fit_intercept) == NO_COLUMN
                is_valid &= block.scan_tiny_columns() == NO_COLUMN
                for k in range(block.n_classes):
                    is_valid &= block.totals.classes[k] > 0
                status_data[group] = INVALID_GROUP
                if is_valid:
                    self.objective.expand_penalty()
                    self.objective.set_initial_theta(self.current.theta)
                    self.is_evaluated = self.has_hessian = False
                    status_data[group] = self.run_iterations(tol, max_iter, True, check_degeneracy)
                    block.write_coefficients(
                        self.solution, coef_data + group * coef_count, intercept_data + group * output_count)
