"""Follows the profile of a negative log likelihood, penalized or not, along a linear function of its parameters."""

import math
from collections.abc import Sequence
from copy import copy

from berkson.data.matrices import Floats
from berkson.errors import ConvergenceError
from berkson.solvers.firth_restarts import find_local_minima
from berkson.solvers.firth_solver import FirthSolver

# The remaining errors are of the order of the decrement, and of the square of the last step in standard errors.
FINAL_DECREMENT = 1e-8
_FINAL_STEP = 1e-4
_COARSE_DECREMENT = 1e-3  # Close enough to the profile to determine on which side the bound lies.
_MAX_ITERATIONS = 100  # Enough for bisection alone to reach full precision.


def find_interval(optimum: FirthSolver, contrast: Floats, z: float) -> tuple[float, float]:
    """Return the values of `contrast @ parameters` at which the profile exceeds its minimum by z^2 / 2."""
    return -UpperBound(optimum, -contrast, z).value, UpperBound(optimum, contrast, z).value


class UpperBound:
    """The upper confidence bound of `contrast @ parameters`, on the branch of the profile that holds the optimum."""

    def __init__(self, optimum: FirthSolver, contrast: Floats, z: float) -> None:
        self._min_value, self._contrast, self._z = optimum.predicted_minimum, contrast, z
        self.value, self._solver = self._follow_branch(optimum)

    def search_other_branches(self, minima: Sequence[FirthSolver]) -> None:
        """Extend `value` along the branches through other local `minima`, and along any that is lower at the bound."""
        for minimum in minima:
            self._extend_bound(minimum)
        while (lowest := find_local_minima(self._solver, self._contrast)[0]) is not self._solver:
            if not self._extend_bound(lowest):
                break

    def _extend_bound(self, start: FirthSolver) -> bool:
        if self._compute_root(start) >= self._z:
            return False
        value, solver = self._follow_branch(start)
        if is_extended := value > self.value:
            self.value, self._solver = value, solver
        return is_extended

    def _compute_root(self, solver: FirthSolver) -> float:
        """Return the square root of the likelihood-ratio statistic."""
        return math.sqrt(2 * max(solver.predicted_minimum - self._min_value, 0))

    def _follow_branch(self, start: FirthSolver) -> tuple[float, FirthSolver]:
        """The root is nearly linear, so Newton's method runs on that, in a bracket."""
        solver, contrast, z = copy(start), self._contrast, self._z
        origin = float(contrast @ start.iterate.parameters)
        std_error = math.sqrt(contrast @ start.solve_system(contrast))
        lower, upper = origin, math.inf
        value = origin + (z - self._compute_root(start)) * std_error
        for _ in range(_MAX_ITERATIONS):
            value = solver.move_along_profile(contrast, value)
            solver.minimize_objective(_COARSE_DECREMENT, contrast)
            root = self._compute_root(solver)
            step = (z - root) * root / solver.multiplier if root and solver.multiplier > 0 else math.inf
            if solver.decrement < FINAL_DECREMENT and min(abs(step), 1e4 * (upper - lower)) < _FINAL_STEP * std_error:
                return min(max(value + step, lower), upper), solver
            if abs(root - z) > 10 * solver.decrement:
                lower, upper = (value, upper) if root < z else (lower, value)
            max_value = origin + 3 * (value - origin)
            value = min(value + step, max_value)
            if not lower <= value <= upper:
                value = (lower + min(upper, max_value)) / 2
        raise ConvergenceError("the profile likelihood's confidence bound was not found")


class LikelihoodRatio:
    """The statistic for `contrast @ parameters == 0`, on the branch of the profile that holds the optimum."""

    def __init__(self, optimum: FirthSolver, contrast: Floats) -> None:
        self._min_value, self._contrast = optimum.predicted_minimum, contrast
        self._solver = self._follow_branch(optimum)

    @property
    def value(self) -> float:
        return 2 * (self._solver.predicted_minimum - self._min_value)

    def search_other_branches(self, minima: Sequence[FirthSolver]) -> None:
        """Reduce `value` to that of the lowest branch found, from other local `minima` or by restarts."""
        for minimum in minima:
            self._solver = min(self._solver, self._follow_branch(minimum), key=lambda solver: solver.predicted_minimum)
        if (lowest := find_local_minima(self._solver, self._contrast)[0]) is not self._solver:
            self._solver = lowest

    def _follow_branch(self, start: FirthSolver) -> FirthSolver:
        solver = copy(start)
        for _ in range(_MAX_ITERATIONS):
            is_at_zero = solver.move_along_profile(self._contrast, 0.0) == 0
            solver.minimize_objective(FINAL_DECREMENT if is_at_zero else _COARSE_DECREMENT, self._contrast)
            if is_at_zero:
                return solver
        raise ConvergenceError("the profile likelihood could not be followed to zero")
