"""Joint tests of terms, and linear contrasts and ratios of coefficients."""

import math
from collections import Counter
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from berkson.data.matrices import Floats
from berkson.encoding.encoder import Encoder
from berkson.encoding.scorer import Scorer
from berkson.encoding.terms import ProductTerm, Term
from berkson.errors import format_option
from berkson.inference.distributions import ChiSquaredTest, HypothesisTest
from berkson.inference.likelihood import FittedLikelihood
from berkson.inference.results import Contrast, Estimate, ResultTable, make_estimate_records, make_test_record
from berkson.inference.summary import Summary
from berkson.inference.tables import convert_to_json_values
from berkson.inference.wald import compute_wald_intervals
from berkson.io.names import find_nearest_name
from berkson.io.values import convert_to_value, format_value
from berkson.report.text import format_list

_FIRTH_NOTE = "Wald statistics understate the evidence for a term that separates the classes."
_WEAK_DENOMINATOR_NOTE = "The denominator's confidence interval contains 0, so the ratio's interval is too narrow."


def get_term_spans(encoder: Encoder) -> dict[str, slice]:
    """Return each term's columns, under the names of its variables or, if another term has the same, its own name."""
    labels = list(map(_make_term_label, encoder.features))
    counts = Counter(labels)
    names = [label if counts[label] == 1 else term.name for label, term in zip(labels, encoder.features, strict=True)]
    return dict(zip(names, encoder.spans, strict=True))


def _make_term_label(term: Term) -> str:
    if isinstance(term, ProductTerm) and len(term.inputs) > len(term.factors):
        return term.name  # "a:b" would read as an interaction, which I(a / b) is not
    return ":".join(node.name for node in term.inputs)


def run_wald_tests(scorer: Scorer, summary: Summary, is_firth: bool) -> ResultTable:
    summary.get_theta_covariance()
    records = []
    for name, span in get_term_spans(scorer.encoder).items():
        indices = _find_coefficients(summary, span)
        records.append({"term": name, **make_test_record(_test_coefficients(summary, indices), len(indices))})
    notes = _describe_interactions(scorer.encoder) + [_FIRTH_NOTE] * is_firth
    if any(record["statistic"] is None for record in records):
        notes.append("A term has no test if it is aliased, or if its covariance is singular or undefined.")
    return ResultTable("Wald tests of each term", records, notes, degrees_of_freedom=summary.degrees_of_freedom)


def _find_coefficients(summary: Summary, span: slice) -> NDArray[np.intp]:
    """Return the indices in `summary.coef.ravel()` of the columns in `span` that are not aliased."""
    columns = np.arange(span.start, span.stop) + summary.has_intercept
    return np.arange(summary.coef.size).reshape(-1, len(summary.terms))[:, columns[~summary.aliased[columns]]].ravel()


def _test_coefficients(summary: Summary, indices: NDArray[np.intp]) -> HypothesisTest | None:
    assert summary.std_error is not None
    if not len(indices) or np.isnan(summary.std_error.ravel()[indices]).any():
        return None
    return summary.get_theta_covariance().test_contrasts(summary.coef.ravel()[indices], summary.make_jacobian(indices))


def check_likelihood_ratio(summary: Summary) -> None:
    """Raise ValueError unless the fit's likelihood ratios have a chi-squared distribution."""
    if summary.std_error is None or summary.covariance_type is None:
        summary.get_theta_covariance()  # raises the reason
    if summary.covariance_type != "model":
        raise ValueError(
            f"a likelihood-ratio test assumes independent rows and a correct model, which this fit's "
            f"{summary.covariance_type} standard errors do not; use {format_option('method', 'wald')}"
        )


def run_likelihood_ratio_tests(encoder: Encoder, likelihood: FittedLikelihood, is_firth: bool) -> ResultTable:
    """Refit without each term in turn."""
    from berkson.inference.restricted import make_restricted_fitter

    records = []
    with likelihood.dataset:
        compute_statistic = make_restricted_fitter(likelihood, is_firth)
        for name, span in get_term_spans(encoder).items():
            df = int(likelihood.is_estimated[:, 1:][:, span].sum())
            test = ChiSquaredTest("Likelihood-ratio", max(0.0, compute_statistic(span)), df) if df else None
            records.append({"term": name, **make_test_record(test, df)})
    title = f"{'Penalized likelihood' if is_firth else 'Likelihood'}-ratio tests of each term"
    return ResultTable(title, records, _describe_interactions(encoder))


def _describe_interactions(encoder: Encoder) -> list[str]:
    variables = [frozenset(term.inputs) for term in encoder.features]
    interactions = [inputs for inputs in variables if len(inputs) > 1]
    pairs = zip(get_term_spans(encoder), variables, strict=True)
    if not (names := [name for name, inputs in pairs if any(inputs < other for other in interactions)]):
        return []
    return [f"Tested where the other variables of its interactions are 0 or at their reference: {format_list(names)}."]


def estimate_contrast(
    scorer: Scorer, summary: Summary, weights: Mapping[Any, float], confidence_level: float, is_firth: bool
) -> Contrast:
    vector, label = _parse_weights(scorer, summary, weights)
    estimate, std_error = vector[None] @ summary.coef.ravel(), _compute_std_error(summary, vector)
    (record,) = make_estimate_records([{}], estimate, std_error, summary, confidence_level, "identity")
    with np.errstate(over="ignore"):
        ratios = np.exp(np.array([record["estimate"], record["lower"], record["upper"]], float))
    record.update(zip(("odds_ratio", "odds_ratio_low", "odds_ratio_high"), convert_to_json_values(ratios), strict=True))
    title = f"Contrast of log odds: {label}"
    return Contrast(title, [record], [_FIRTH_NOTE] * is_firth, confidence_level, summary.degrees_of_freedom)


def estimate_ratio(
    scorer: Scorer, summary: Summary, numerator: Any, denominator: Any, confidence_level: float
) -> Estimate:
    """Apply the delta method. Each operand is the weights of a contrast, or the key of one coefficient."""
    operands = ({operand: 1} if isinstance(operand, str | tuple) else operand for operand in (numerator, denominator))
    vectors, labels = zip(*(_parse_weights(scorer, summary, weights) for weights in operands), strict=True)
    dividend, divisor = np.array(vectors) @ summary.coef.ravel()
    if divisor == 0:
        raise ValueError(f"the denominator, {labels[1]}, is 0")
    ratio = np.array([dividend / divisor])
    std_error = _compute_std_error(summary, (vectors[0] - ratio * vectors[1]) / divisor)
    records = make_estimate_records([{}], ratio, std_error, summary, confidence_level, "identity")
    bounds = compute_wald_intervals(
        np.array([divisor]), _compute_std_error(summary, vectors[1]), confidence_level, summary.degrees_of_freedom
    )
    notes = [_WEAK_DENOMINATOR_NOTE] if bounds.min() <= 0 <= bounds.max() else []
    title = f"Ratio of coefficients: ({labels[0]}) / ({labels[1]})"
    return Estimate(title, records, notes, confidence_level, summary.degrees_of_freedom)


def _parse_weights(scorer: Scorer, summary: Summary, weights: Mapping[Any, float]) -> tuple[Floats, str]:
    """Return the weight of each entry of `summary.coef.ravel()`, and the weighted sum as text."""
    summary.get_theta_covariance()  # raises if there is none
    assert summary.std_error is not None
    if not isinstance(weights, Mapping):
        raise ValueError("a contrast maps each term to its weight")
    vector, parts = np.zeros((len(summary.classes), len(summary.terms))), list[str]()
    for key, weight in weights.items():
        if not isinstance(weight, Real) or not math.isfinite(weight):
            raise ValueError(f"the weight of {key!r} must be a finite number, not {weight!r}")
        row, column = _find_coefficient(scorer, summary, key)
        vector[row, column] += weight
        name = summary.terms[column] + f" [{format_value(summary.classes[row])}]" * (summary.coef.ndim > 1)
        parts.append(f"{float(weight):+g} * {name}")
    flat = np.delete(vector, summary.classes.index(summary.base), axis=0).ravel()  # whose coefficients are 0
    flat = flat[: summary.coef.size]  # an ordinal model has one row
    if not len(indices := np.flatnonzero(flat)):
        raise ValueError("a contrast needs a non-zero weight on an estimated coefficient")
    for index in indices[np.isnan(summary.std_error.ravel()[indices])]:
        column = index % len(summary.terms)
        problem = "is aliased" if summary.aliased[column] else "has no standard error"
        raise ValueError(f"the term {summary.terms[column]!r} {problem}, so the contrast cannot be estimated")
    return flat, " ".join(parts)


def _compute_std_error(summary: Summary, gradient: Floats) -> Floats:
    """Return, with shape (1,), that of a function of `summary.coef.ravel()` with this gradient."""
    if not len(indices := np.flatnonzero(gradient)):
        return np.zeros(1)
    jacobian = gradient[None, indices] @ summary.make_jacobian(indices)
    return np.sqrt(summary.get_theta_covariance().compute_variances(jacobian))


def _find_coefficient(scorer: Scorer, summary: Summary, key: Any) -> tuple[int, int]:
    """Return the index of the class and of the term."""
    row, term = 1, key
    if isinstance(key, tuple) and len(key) == 2 and not scorer.loss.extra_parameter_count:
        row, term = scorer.encoder.target.find_code(convert_to_value(key[0])), key[1]
        if row < 0:
            raise ValueError(f"{key[0]!r} is not one of the model's classes, which are {format_list(summary.classes)}")
    elif summary.coef.ndim > 1:
        raise ValueError(f"with three or more classes, name a class and a term, as in {(summary.classes[1], key)!r}")
    if term not in summary.terms:
        nearest = find_nearest_name(str(term), summary.terms)
        hint = f"did you mean {nearest!r}? " if nearest else ""
        raise ValueError(f"the model has no term {term!r}; {hint}its terms are {format_list(summary.terms)}")
    return row, summary.terms.index(term)
