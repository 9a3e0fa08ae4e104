"""Builds a `Summary`: the statistics that a fit supports, and a note that explains any others."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from berkson.data.dataset import Dataset
from berkson.errors import ConvergenceError
from berkson.inference.covariance import CovarianceOptions, apply_covariance_options, invert_information
from berkson.inference.distributions import ChiSquaredTest, HypothesisTest, compute_critical_value
from berkson.inference.firth_profile import FirthProfile
from berkson.inference.likelihood import FittedLikelihood
from berkson.inference.ordinal import OrdinalSummary
from berkson.inference.summary import INTERCEPT, Summary, squeeze_class_axis
from berkson.inference.wald import Covariance
from berkson.kernels import extension
from berkson.report.text import format_list
from berkson.solvers.firth import start_firth_solver
from berkson.solvers.fitting import fit_dataset
from berkson.solvers.options import SolverOptions
from berkson.solvers.penalty import Penalty
from berkson.solvers.result import FitResult

# A Newton decrement above both tolerances is not rounding error. The second is relative, like the solver's `tol`.
_ABSOLUTE_DECREMENT_TOLERANCE = 1e-6
_RELATIVE_DECREMENT_TOLERANCE = 1e-8

_DEFAULT_COVARIANCE = CovarianceOptions()


class _UnsupportedInferenceError(Exception):
    """The fit supports no standard errors; the message is the reason."""


def build_summary(
    dataset: Dataset,
    result: FitResult,
    *,
    terms: Sequence[str],
    classes: Sequence[Any],
    base: int = 0,
    covariance_options: CovarianceOptions = _DEFAULT_COVARIANCE,
    confidence_level: float = 0.95,
    interval: str = "wald",
    is_fallback: bool = False,
) -> Summary:
    """Summarize `result` on its training `dataset`, which the summary keeps for its deferred statistics.

    `terms` names the columns, without the intercept, and `base` is an index into `classes`. `is_fallback` means
    that the user did not request this method, and lowers the work limit of its profile.
    """
    has_intercept = bool(result.options.fit_intercept)
    if isinstance(dataset.loss, extension.BrierLoss):  # not a likelihood
        dataset = dataset.with_loss(extension.make_loss(dataset.n_classes))
    coef = np.concatenate([result.intercept[: len(result.coef), None], result.coef], axis=1, dtype=float)
    if extra_count := dataset.loss.extra_parameter_count:  # they are summarized like columns, and converted at the end
        coef, terms = np.append(coef, [result.intercept[1:] - result.intercept[0]], 1), [*terms, *[""] * extra_count]
    is_aliased = np.zeros(coef.shape[1], bool)
    if result.aliased and (result.penalty.is_zero or dataset.loss.is_stratified):  # constant within the strata
        is_aliased[1:][result.aliased] = True
    is_estimated = np.empty(coef.shape, bool)
    is_estimated[:, 0], is_estimated[:, 1:] = has_intercept, ~is_aliased[1:]
    is_at_bound = np.zeros(coef.shape[1], bool)
    if bounds := result.penalty.bounds:
        if interval == "profile":
            raise ValueError("interval='profile' cannot be combined with bounds")
        is_at_bound[1 : 1 + dataset.n_columns] = bounds.find_active(result.coef[0])
        is_at_bound &= ~is_aliased
        is_estimated[:, is_at_bound] = False
    reported: Any = np.s_[:, 1 - has_intercept :]
    if dataset.loss.is_shift_invariant:  # identify the coefficients by fixing those of the base class at zero
        coef -= coef[base]
        is_estimated[base] = False
        reported = np.arange(len(coef)) != base, reported[1]

    with dataset:
        dataset.compute_column_statistics(has_intercept)
        theta = dataset.pack_theta(coef[:, 1 : 1 + dataset.n_columns], result.intercept if extra_count else coef[:, 0])
        likelihood = FittedLikelihood(dataset, theta, is_estimated)
        summary = Summary(
            terms=[INTERCEPT] * has_intercept + list(terms),
            classes=list(classes),
            base=classes[base],
            has_intercept=has_intercept,
            coef=squeeze_class_axis(coef[reported]),
            aliased=is_aliased[1 - has_intercept :],
            observations=dataset.sum_partitions(_count_rows)
            if covariance_options.sampling or covariance_options.has_trials
            else dataset.total_weight,
            log_likelihood=-likelihood.loss,
            null_log_likelihood=-_compute_null_loss(dataset, has_intercept),
            confidence_level=confidence_level,
            _likelihood=likelihood,
        )
        try:
            _check_method(result)
            is_firth = result.options.method == "firth"
            covariance = _add_inference(summary, likelihood, is_firth, covariance_options, is_fallback)
        except _UnsupportedInferenceError as reason:
            summary.notes.append(f"No standard errors or p-values: {reason}")
            return OrdinalSummary.from_parameters(summary) if extra_count else summary
    if bounds and is_at_bound.any():
        covariance = _condition_on_bounds(summary, covariance, is_at_bound[1:], is_aliased[1:])
    variances = covariance.compute_coefficient_variances()
    summary.std_error = squeeze_class_axis(np.where(is_estimated, np.sqrt(variances), np.nan)[reported])
    summary.n_parameters, summary._covariance = int(np.count_nonzero(is_estimated)), covariance
    summary.covariance_type, summary.degrees_of_freedom = covariance_options.covariance_type, covariance.degrees
    if extra_count:
        summary = OrdinalSummary.from_parameters(summary)
    if interval == "profile" and result.options.method == "newton":  # Firth's method has its own profile
        from berkson.inference.likelihood_profile import add_profile_intervals

        add_profile_intervals(summary)
    return summary


def _condition_on_bounds(
    summary: Summary, covariance: Covariance, is_at_bound: NDArray[np.bool_], is_aliased: NDArray[np.bool_]
) -> Covariance:
    """The masks cover the columns. One at a bound is not estimated, but it is not aliased either."""
    names = list(compress(summary.terms[summary.has_intercept :], is_at_bound))
    summary.notes.append(
        f"At a bound, so without a standard error or p-value: {format_list(names, 30)}. "
        "The other statistics take those coefficients as fixed."
    )
    if summary.coef[summary.has_intercept :][is_at_bound].any():  # the null model is not nested in this one
        summary.test = None
    if covariance.null_vectors is None or not is_aliased.any():
        return replace(covariance, null_vectors=None)
    return replace(covariance, null_vectors=covariance.null_vectors[is_aliased[is_aliased | is_at_bound]])


def _check_method(result: FitResult) -> None:
    if not result.penalty.is_zero:
        raise _UnsupportedInferenceError(
            "a penalty shrinks the coefficients toward zero, so the usual formulas would mislead."
        )
    if result.options.method in ("batch", "sgd"):
        raise _UnsupportedInferenceError(
            "they need the optimum, which gradient descent only approaches. Newton's method gives them."
        )


def _add_inference(
    summary: Summary, likelihood: FittedLikelihood, is_firth: bool, options: CovarianceOptions, is_fallback: bool
) -> Covariance:
    """Add the tests and their notes to `summary`, and return the covariance."""
    dataset, is_estimated = likelihood.dataset, likelihood.is_estimated
    if not is_estimated.any():
        raise _UnsupportedInferenceError("every column is aliased or at a bound.")
    try:
        covariance = invert_information(likelihood, dataset.compute_hessian(likelihood.theta))
        optimum = start_firth_solver(dataset, is_estimated[0], likelihood.theta) if is_firth else None
    except ConvergenceError:
        raise _UnsupportedInferenceError(
            "the columns are so nearly collinear that their effects cannot be distinguished."
        ) from None
    if optimum:
        decrement = optimum.iterate.gradient @ optimum.solve_system(optimum.iterate.gradient)
    else:
        decrement = covariance.compute_variances(likelihood.gradient.ravel())
    mean_weight = dataset.total_weight / summary.observations
    tolerance = max(_ABSOLUTE_DECREMENT_TOLERANCE * mean_weight, _RELATIVE_DECREMENT_TOLERANCE * likelihood.loss)
    if not decrement <= tolerance:
        raise _UnsupportedInferenceError(
            "the coefficients are not the best fit to these rows. Pass the X, y, weights and offset that were fitted, "
            "and leave tol and max_iter unset."
        )
    if optimum and options.covariance_type == "model":
        z = compute_critical_value(summary.confidence_level)
        summary._profile = FirthProfile(likelihood, optimum, summary.terms, summary.notes, z, is_fallback)
    else:
        covariance, max_rank, notes = apply_covariance_options(likelihood, covariance, options, summary.observations)
        if optimum:
            covariance = _correct_for_separation(summary, likelihood, covariance, notes)
        summary.notes += notes
        if options.is_design_based:
            summary.notes.append(
                "The likelihood takes the rows as a simple random sample, so AIC and BIC are only a guide."
            )
        summary.test = _compute_overall_test(summary, likelihood, covariance, options, max_rank)
    return covariance


def _compute_overall_test(
    summary: Summary, likelihood: FittedLikelihood, covariance: Covariance, options: CovarianceOptions, max_rank: int
) -> HypothesisTest | None:
    """Test that every coefficient except the intercepts is zero."""
    is_slope = likelihood.is_estimated.copy()
    is_slope[:, 0] = is_slope[:, 1 + likelihood.dataset.n_columns :] = False
    degrees = int(np.count_nonzero(is_slope))
    if not 0 < degrees <= max_rank:
        return None
    if options.covariance_type == "model":
        return ChiSquaredTest("Likelihood-ratio", max(0.0, summary.null_deviance - summary.deviance), degrees)
    return covariance.test_contrasts(likelihood.theta[is_slope], np.eye(is_slope.size)[is_slope.ravel()])


def _correct_for_separation(
    summary: Summary, likelihood: FittedLikelihood, sandwich: Covariance, notes: list[str]
) -> Covariance:
    from berkson.inference.separated_terms import add_separated_variance

    covariance, is_separated = add_separated_variance(likelihood, sandwich)
    if (is_separated == likelihood.is_estimated[0]).all():
        raise _UnsupportedInferenceError(
            "robust, clustered and sampling-weight errors are built from residuals, which vanish where the classes "
            "are separated, so with Firth's method they would be far too small."
        )
    if terms := list(compress(summary.terms, is_separated[1 - summary.has_intercept :])):
        notes.append(
            "Residuals vanish where the classes are separated, so the model-based variance is added for "
            f"{format_list(terms, 30)}."
        )
    return covariance


def _compute_null_loss(dataset: Dataset, has_intercept: bool) -> float:
    """Return the loss of the model with only the intercept and the offset, where the fit has them."""
    if not has_intercept:
        return float(dataset.compute_loss_gradient(np.zeros((dataset.raw_output_count, 1 + dataset.n_columns))).loss)
    if not dataset.has_offset:
        return -sum(total * math.log(total / dataset.total_weight) for total in dataset.class_totals.tolist() if total)
    null_dataset = dataset.select_columns([])
    result = fit_dataset(null_dataset, Penalty(), SolverOptions())
    return float(null_dataset.compute_loss_gradient(null_dataset.pack_theta(result.coef, result.intercept)).loss)


def _count_rows(block: Any) -> int:
    """Count the rows of positive weight."""
    return int(np.count_nonzero(block.weights))
