"""Searches for the global minimum of Firth's objective, by restarting from other points.

By the Cauchy-Binet formula, the determinant of the information is a sum of log-concave terms, one for each subset of
as many rows as there are parameters. Where few rows have a high leverage, each such subset can give a local minimum.
"""

import math
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from berkson.data.matrices import Floats
from berkson.errors import ConvergenceError
from berkson.kernels import extension
from berkson.solvers.firth_objective import FirthObjective, InfluentialRow, WorkLimitError
from berkson.solvers.firth_solver import FirthSolver

# In random problems with several minima, every local one had a leverage over 0.5. A row with a leverage near 1 makes
# the penalty shift the estimate by a squared distance of at least 1/3, in standard errors.
_MIN_LEVERAGE = 0.3
_MIN_SQUARED_SHIFT = 0.25
_MAX_ROW_RESTARTS = 10
_RANDOM_RESTART_COUNT = 12
_SATURATING_LOGIT_CHANGE = 6.0
_DECREMENT_TOLERANCE = 1e-6
_MIN_VALUE_DIFFERENCE = 1e-4  # between distinct minima; far above the error at that tolerance


def find_local_minima(minimum: FirthSolver, contrast: Floats | None = None) -> list[FirthSolver]:
    """Return `minimum` and the other local minima found, lowest first, all with the same `contrast @ parameters`.

    The search restarts around each new lowest minimum. It ends early at the objective's work limit.
    """
    minima, objective = [minimum], minimum.objective
    with suppress(WorkLimitError):
        while True:
            center = minima[0]
            for start in _generate_starts(center, contrast):
                with suppress(ConvergenceError):
                    if not (iterate := objective.evaluate_at(start)).value < math.inf:
                        continue
                    solver = FirthSolver(objective, iterate)
                    solver.minimize_objective(_DECREMENT_TOLERANCE, contrast)
                    value = solver.predicted_minimum
                    if all(abs(value - other.predicted_minimum) > _MIN_VALUE_DIFFERENCE for other in minima):
                        minima = sorted([*minima, solver], key=lambda other: other.predicted_minimum)
                if minima[0] is not center:
                    break
            else:
                break
    return minima


def _generate_starts(minimum: FirthSolver, contrast: Floats | None) -> Iterator[Floats]:
    """Yield the most promising starting points first, or none if no row is influential."""
    objective, iterate = minimum.objective, minimum.iterate
    if not isinstance(objective, FirthObjective) or not objective.can_afford_search:
        return
    information = extension.CholeskyFactor(iterate.information)
    shift = information.solve_system(iterate.penalty_gradient)  # toward the maximum of the unpenalized likelihood
    if shift.dot(iterate.penalty_gradient) < _MIN_SQUARED_SHIFT:
        return
    if not (rows := objective.find_influential_rows(iterate, _MIN_LEVERAGE, _MAX_ROW_RESTARTS)):
        return
    direction = None if contrast is None else information.solve_system(contrast)
    for step in _generate_steps(minimum, information, shift, rows):
        if contrast is None or direction is None:
            yield iterate.parameters + step
        else:
            yield iterate.parameters + step - direction * (step @ contrast) / (direction @ contrast)


def _generate_steps(
    minimum: FirthSolver, information: "extension.CholeskyFactor", shift: Floats, rows: list[InfluentialRow]
) -> Iterator[Floats]:
    parameters = minimum.iterate.parameters
    yield from (4 * shift, 16 * shift, -parameters / 2)
    for leverage, values, logit_gradient, sign in rows:
        # Saturate the row, or go further if Newton's step without it does.
        direction = information.solve_system(values)
        length = max(_SATURATING_LOGIT_CHANGE / direction.dot(values), sign * logit_gradient / (1 - leverage))
        yield sign * length * direction
    inverse_factor = extension.invert_cholesky_factor(minimum.iterate.information)
    assert inverse_factor is not None  # it gave the rows' leverages
    rng = np.random.default_rng(0)
    for index in range(_RANDOM_RESTART_COUNT):
        yield (2 ** (index % 4) - 1) * parameters + 2 * rng.standard_normal(len(parameters)) @ inverse_factor
