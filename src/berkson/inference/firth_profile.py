"""Confidence intervals and tests from the profile of Firth's penalized likelihood, within a work limit.

This is the method of Heinze and Schemper (2002): the penalty is always that of the full model.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain

import numpy as np

from berkson.data.matrices import Floats
from berkson.errors import ConvergenceError, format_option
from berkson.inference.distributions import ChiSquaredTest, compute_chi_squared_p_value
from berkson.inference.likelihood import FittedLikelihood
from berkson.inference.profile_search import FINAL_DECREMENT, LikelihoodRatio, UpperBound
from berkson.report.text import format_count, format_list
from berkson.solvers.firth import compute_initial_intercept, start_firth_solver
from berkson.solvers.firth_objective import FirthObjective, WorkLimitError
from berkson.solvers.firth_restarts import find_local_minima
from berkson.solvers.firth_solver import FirthSolver

# The work limit of a fallback, in estimated nanoseconds: a few times what starting Python and reading the rows take.
_BASE_WORK_NS = 4e8
_WORK_NS_PER_VALUE = 60
_REQUESTED_WORK_FACTOR = 15  # when the user asked for Firth's method
_MAX_TYPICAL_EVALUATIONS = 100  # for one term; about 12 suffice unless the classes are completely separated

_PROFILE_NOTE = "Intervals and p-values come from the profile penalized likelihood, not from z."

_Search = UpperBound | LikelihoodRatio


class FirthProfile:
    """Replaces Wald statistics, and explains in `notes`, which it keeps updating, which terms still have them.

    `optimum` is a solver at the estimate, `terms` names the reported coefficients, and `z` is the critical value.
    """

    def __init__(
        self,
        likelihood: FittedLikelihood,
        optimum: FirthSolver,
        terms: Sequence[str],
        notes: list[str],
        z: float,
        is_fallback: bool,
    ) -> None:
        self._likelihood = likelihood
        self._terms = terms
        self._notes = notes
        self._z = z
        self._is_fallback = is_fallback
        is_estimated, objective = likelihood.is_estimated[0], optimum.objective
        assert isinstance(objective, FirthObjective)
        self._contrasts = likelihood.make_coefficient_contrasts()[is_estimated]
        self._term_indices: list[int] = (np.flatnonzero(is_estimated) - (not is_estimated[0])).tolist()
        self._intervals: dict[int, tuple[float, float]] | None = None
        self._p_values: dict[int, float] | None = None
        self._overall_test: ChiSquaredTest | None = None
        self._max_work_ns = _BASE_WORK_NS + _WORK_NS_PER_VALUE * likelihood.dataset.stored_value_count
        self._max_work_ns *= 1 if is_fallback else _REQUESTED_WORK_FACTOR
        notes.append(_PROFILE_NOTE)
        # If the limit may be reached, the note depends on the results, and both statistics must cover the same terms.
        if len(self._contrasts) * _MAX_TYPICAL_EVALUATIONS * objective.evaluation_ns > self._max_work_ns or is_fallback:
            optimum.minimize_objective(FINAL_DECREMENT)
            self._overall_test = _compute_overall_test(likelihood, optimum)
            self._profile_terms(optimum, needs_intervals=True, needs_p_values=True)

    def replace_intervals(self, wald_intervals: Floats) -> Floats:
        if self._intervals is None:
            with self._open_optimum() as optimum:
                self._profile_terms(optimum, needs_intervals=True, needs_p_values=False)
        for index, interval in (self._intervals or {}).items():
            wald_intervals[index] = interval
        return wald_intervals

    def replace_p_values(self, wald_p_values: Floats) -> Floats:
        if self._p_values is None:
            with self._open_optimum() as optimum:
                self._profile_terms(optimum, needs_intervals=False, needs_p_values=True)
        for index, p_value in (self._p_values or {}).items():
            wald_p_values[index] = p_value
        return wald_p_values

    def compute_overall_test(self) -> ChiSquaredTest | None:
        if self._overall_test:
            return self._overall_test
        with self._open_optimum() as optimum:
            return _compute_overall_test(self._likelihood, optimum)

    def _profile_terms(self, optimum: FirthSolver, needs_intervals: bool, needs_p_values: bool) -> None:
        """Follow each term's profile from the optimum, and spend any remaining work on its other branches."""
        objective = optimum.objective
        assert isinstance(objective, FirthObjective)
        contrasts, objective.remaining_ns = objective.transform_contrasts(self._contrasts), self._max_work_ns
        searches: dict[int, list[_Search]] = {}
        failed: list[int] = []
        with suppress(WorkLimitError):
            for parameter in _sort_by_skewness(optimum, contrasts) if objective.can_afford_search else []:
                contrast, index = contrasts[parameter], self._term_indices[parameter]
                try:
                    ratios: list[_Search] = [LikelihoodRatio(optimum, contrast)] if needs_p_values else []
                    signs = (-1, 1) if needs_intervals else ()
                    searches[index] = [*(UpperBound(optimum, sign * contrast, self._z) for sign in signs), *ratios]
                except ConvergenceError:
                    failed.append(index)
            objective.remaining_ns = min(objective.remaining_ns, self._max_work_ns / 2)
            _search_other_branches(optimum, list(chain.from_iterable(searches.values())))
        if needs_intervals:
            self._intervals = {index: (-parts[0].value, parts[1].value) for index, parts in searches.items()}
        if needs_p_values:
            self._p_values = {
                index: compute_chi_squared_p_value(parts[-1].value, 1) for index, parts in searches.items()
            }
        self._add_notes(sorted(searches), sorted(failed))

    def _add_notes(self, profiled: list[int], failed: list[int]) -> None:
        def format_terms(indices: list[int]) -> str:
            return format_list([self._terms[index] for index in indices], 200)

        note = f"The profile of {format_terms(failed)} did not converge, so z is used."
        if failed and note not in self._notes:
            self._notes.append(note)
        if not (remaining := sorted({*self._term_indices} - {*profiled, *failed})):
            return
        note = "Profiling every term would take too long, so intervals and p-values come from z"
        if len(remaining) < len(profiled):
            note += f" for the {format_count(len(remaining), 'least skewed term')}: {format_terms(remaining)}"
        elif profiled:
            note += f", except for the most skewed: {format_terms(profiled)}"
        note += f". {format_option('firth', True)} profiles more." if self._is_fallback else "."
        self._notes[:] = [*(other for other in self._notes if other not in (_PROFILE_NOTE, note)), note]

    @contextmanager
    def _open_optimum(self) -> Iterator[FirthSolver]:
        with self._likelihood.reopen_dataset() as dataset:
            solver = start_firth_solver(dataset, self._likelihood.is_estimated[0], self._likelihood.theta)
            solver.minimize_objective(FINAL_DECREMENT)
            yield solver


def _compute_overall_test(likelihood: FittedLikelihood, optimum: FirthSolver) -> ChiSquaredTest | None:
    count, intercept_count = len(optimum.step), int(likelihood.is_estimated[0, 0])
    if count == intercept_count:
        return None
    start = np.zeros(count)
    start[:intercept_count] = compute_initial_intercept(likelihood.dataset, count)
    try:
        null_solver = FirthSolver(optimum.objective, optimum.objective.evaluate_at(start))
        null_solver.minimize_objective(FINAL_DECREMENT, directions=np.eye(count, intercept_count))
    except ConvergenceError:
        return None
    statistic = max(0, 2 * (null_solver.predicted_minimum - optimum.predicted_minimum))
    return ChiSquaredTest("Penalized likelihood-ratio", statistic, count - intercept_count)


def _sort_by_skewness(optimum: FirthSolver, contrasts: Floats) -> list[int]:
    """The penalty's shift of a coefficient, in standard errors, measures it. Separating terms have the largest."""
    directions = contrasts @ optimum.inverse_hessian
    skewness = np.abs(directions @ optimum.iterate.penalty_gradient) / np.sqrt((directions * contrasts).sum(axis=1))
    order: list[int] = np.argsort(-skewness, kind="stable").tolist()
    return order


def _search_other_branches(optimum: FirthSolver, searches: list[_Search]) -> None:
    other_minima = [minimum for minimum in find_local_minima(optimum) if minimum is not optimum]
    for search in searches:
        with suppress(ConvergenceError):
            search.search_other_branches(other_minima)
