"""Finds a local minimum of Firth's objective, optionally under linear constraints.

The Hessian of the penalty costs rows x columns^3, so the solver approximates it by BFGS updates and adds the exact
information (a structured quasi-Newton method).
"""

import math

import numpy as np

from berkson.data.matrices import Floats
from berkson.errors import ConvergenceError
from berkson.kernels import extension
from berkson.solvers.firth_objective import Iterate, SmoothObjective

_MAX_ITERATIONS = 1000  # Completely separated classes take a few dozen.
_MAX_HALVINGS = 60
_ARMIJO_CONSTANT = 1e-4
_MIN_LIMITED_DECREMENT = 1.0  # Under this, a step that is too long fails the line search, and is limited then.
_NOISE_DECREMENT = 1e-6  # Below this, rounding error in the objective can hide its decrease.
_MAX_STALLS = 20  # After this many iterations without progress, the gradient itself is rounding error.


class FirthSolver:
    """The state of the quasi-Newton iteration. A shallow copy can be advanced independently.

    After `minimize_objective`, `step` leads from `iterate` to the minimum of the quadratic model, whose value is
    `predicted_minimum`, and `decrement` is twice the predicted decrease.
    """

    _correction: Floats  # approximates the Hessian of the penalty, minus any bound that the iterate has
    _factor: "extension.CholeskyFactor"  # of the approximate Hessian

    def __init__(self, objective: SmoothObjective, start: Iterate) -> None:
        self.objective, self.iterate, self.n_iter = objective, start, 0
        self._reset_correction()
        self.step = np.zeros(len(start.parameters))
        self.predicted_minimum, self.decrement, self.multiplier = start.value, math.inf, 0.0

    @property
    def inverse_hessian(self) -> Floats:
        """The inverse of the approximate Hessian."""
        inverse = extension.invert_positive_definite(_sum_known_hessian(self.iterate) + self._correction)
        assert inverse is not None  # `_factor` is positive definite
        return inverse

    def solve_system(self, vector: Floats) -> Floats:
        """Return `inverse_hessian @ vector`."""
        return self._factor.solve_system(vector)

    def minimize_objective(
        self, tolerance: float, contrast: Floats | None = None, directions: Floats | None = None
    ) -> None:
        """Iterate until the decrement is below `tolerance`, under at most one of two constraints.

        With `contrast`, `contrast @ parameters` stays constant, and `multiplier` becomes the derivative of its profile.
        With `directions`, the parameters move only along the columns of that matrix.
        """
        min_decrement, stall_count, unchanged_count = math.inf, 0, 0
        for _ in range(_MAX_ITERATIONS):
            self._compute_step(contrast, directions)
            is_noisy = self.decrement < _NOISE_DECREMENT
            stall_count += is_noisy and min_decrement <= self.decrement
            if self.decrement < tolerance or stall_count > _MAX_STALLS:
                return
            min_decrement, previous_value = min(min_decrement, self.decrement), self.iterate.value
            if not self._run_line_search(is_noisy):
                if is_noisy:
                    return
                break
            unchanged_count += self.iterate.value == previous_value and not is_noisy
            if unchanged_count > _MAX_STALLS:  # the objective is so large that rounding hides every decrease
                break
        raise ConvergenceError("Firth's method did not converge: look for nearly collinear columns")

    def move_along_profile(self, contrast: Floats, target: float) -> float:
        """Take a predictor step toward `contrast @ parameters == target`, and return the value reached."""
        minimizer = self.iterate.parameters + self.step
        direction = self.solve_system(contrast)
        start, variance = float(contrast.dot(minimizer)), float(contrast.dot(direction))
        for _ in range(_MAX_HALVINGS):
            distance = target - start
            trial = self.objective.evaluate_at(minimizer + distance / variance * direction)
            # Far above the quadratic model, the trial point has left the profile and may be nearer another minimum.
            bound = self.predicted_minimum + abs(self.multiplier * distance) + distance * distance / variance + 1
            if trial.value < bound:
                self._accept_iterate(trial)
                return target
            target = start + distance / 2
        raise ConvergenceError("Firth's objective is not finite near its minimum")

    def _compute_step(self, contrast: Floats | None, directions: Floats | None) -> None:
        gradient = self.iterate.gradient
        if directions is None:
            step = -self.solve_system(gradient)
        else:
            hessian = directions.T @ (_sum_known_hessian(self.iterate) + self._correction) @ directions
            step = -directions @ np.linalg.solve(hessian, gradient @ directions)
        if contrast is not None:
            direction = self.solve_system(contrast)
            self.multiplier = -float(contrast.dot(step)) / float(contrast.dot(direction))
            step += self.multiplier * direction
        self.step, self.decrement = step, -float(step.dot(self.iterate.gradient))
        self.predicted_minimum = self.iterate.value - self.decrement / 2

    def _run_line_search(self, is_noisy: bool) -> bool:
        """Backtrack to the Armijo condition; if the objective `is_noisy`, test the directional derivative too."""
        step, decrease, ratio = self.step, self.decrement, 1.0
        for attempt in range(_MAX_HALVINGS):
            # A step that saturates a rare level can still be accepted if the other rows gain more than it loses.
            if attempt == (self.decrement < _MIN_LIMITED_DECREMENT):
                ratio = self.objective.compute_step_ratio(self.iterate.parameters, step)
                step, decrease = step / ratio, decrease / ratio
            trial = self.objective.evaluate_at(self.iterate.parameters + step)
            if trial.value <= self.iterate.value - _ARMIJO_CONSTANT * decrease or (
                is_noisy and trial.value < math.inf and step.dot(trial.gradient) < decrease
            ):
                if ratio > 1:  # the curvatures change too much for the correction to remain valid
                    self.iterate, self.n_iter = trial, self.n_iter + 1
                    self._reset_correction()
                else:
                    self._accept_iterate(trial)
                return True
            step, decrease = step / 2, decrease / 2
        return False

    def _accept_iterate(self, iterate: Iterate) -> None:
        step = iterate.parameters - self.iterate.parameters
        gradient_change = iterate.penalty_gradient - self.iterate.penalty_gradient
        if iterate.penalty_hessian is not None and self.iterate.penalty_hessian is not None:
            gradient_change -= (iterate.penalty_hessian.dot(step) + self.iterate.penalty_hessian.dot(step)) / 2
        self.iterate, self.n_iter, known_hessian = iterate, self.n_iter + 1, _sum_known_hessian(iterate)
        self._correction = extension.update_firth_correction(known_hessian, self._correction, step, gradient_change)
        self._factor = extension.CholeskyFactor(known_hessian + self._correction)
        if not self._factor.is_positive_definite:
            self._reset_correction()

    def _reset_correction(self) -> None:
        self._factor = extension.CholeskyFactor(_sum_known_hessian(self.iterate))
        if not self._factor.is_positive_definite:
            raise ConvergenceError(
                "Firth's information is singular: look for nearly collinear columns, or offsets that make every "
                "probability nearly 0 or 1"
            )
        self._correction = np.zeros(self.iterate.information.shape)


def _sum_known_hessian(iterate: Iterate) -> Floats:
    return iterate.information if iterate.penalty_hessian is None else iterate.information + iterate.penalty_hessian
