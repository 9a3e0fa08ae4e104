"""The `summary` of a model file (docs/model-files.md): every statistic that the coefficients do not imply."""

import binascii
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from berkson.data.matrices import Floats
from berkson.inference.distributions import ChiSquaredTest, FTest, HypothesisTest
from berkson.inference.ordinal import OrdinalSummary, make_cutpoint_names
from berkson.inference.summary import (
    COVARIANCE_TYPES,
    INTERCEPT,
    MAX_SAVED_COEFFICIENTS,
    GoodnessOfFit,
    Summary,
    squeeze_class_axis,
)
from berkson.inference.tables import EFFECT_KINDS, MarginalEffects, convert_to_json_values

_MAX_DEGREES = 10**12  # more than any data has rows
_MAX_LISTED_VALUES = 500  # of a triangle; decimal text takes 30 times as long as Base64 to write and to read

# The keys that version 1 lacks, with the values that it implies. They are omitted when they have these values.
_DEFAULTS: dict[str, Any] = {
    "has_intercept": True,
    "confidence_level": 0.95,
    "covariance_type": None,
    "degrees_of_freedom": None,
    "covariance": None,
    "variable_moments": {},
    "cluster_column": None,
    "goodness_of_fit": None,
}

Record = Mapping[str, Any]


def serialize_summary(summary: Summary, for_file: bool = True) -> dict[str, Any]:
    """Return JSON values. Only a model file needs the covariance and the variables' moments."""
    scalars = "observations", "log_likelihood", "null_log_likelihood", "n_parameters", "has_intercept"
    record = {
        **{key: getattr(summary, key) for key in (*scalars, "confidence_level", "covariance_type", "cluster_column")},
        "degrees_of_freedom": summary.degrees_of_freedom,
        **_serialize_arrays(summary, "std_error", "p_value", "interval"),
        "test": summary.test and asdict(summary.test),
        "goodness_of_fit": summary.goodness_of_fit and summary.goodness_of_fit._asdict(),
        "marginal_effects": summary.effects and _serialize_effects(summary.effects),
        "notes": list(summary.notes),
    }
    if isinstance(summary, OrdinalSummary):
        record["proportional_odds_test"] = summary.proportional_odds_test and asdict(summary.proportional_odds_test)
    if for_file:
        record |= {"covariance": _serialize_covariance(summary), "variable_moments": summary.variable_moments}
    return {key: value for key, value in record.items() if key not in _DEFAULTS or value != _DEFAULTS[key]}


def deserialize_summary(
    record: Record,
    terms: Sequence[str],
    classes: Sequence[Any],
    coef: Floats,
    intercept: Floats,
    aliased: Collection[str],
) -> Summary:
    """Validate and invert `serialize_summary`. `terms` names the columns of `coef`, and `aliased` is a subset."""
    coef, record = np.column_stack([intercept[: len(coef)], coef]), {**_DEFAULTS, **record}
    is_ordinal = len(intercept) > len(coef)
    try:
        has_intercept = record["has_intercept"]
        _check_field(isinstance(has_intercept, bool), "has_intercept")
        _check_field(
            isinstance(aliased, list | tuple) and set(_validate_texts(aliased, "aliased")) <= {*terms}, "aliased"
        )
        terms = [INTERCEPT] * has_intercept + list(terms)
        log_odds = (coef[1:] - coef[0] if len(coef) == len(classes) else coef)[:, 1 - has_intercept :]
        is_aliased = np.fromiter(map(set(aliased).__contains__, terms), bool)
        if is_ordinal:
            _check_field(not has_intercept, "has_intercept")
            terms, log_odds = [*terms, *make_cutpoint_names(list(classes))], np.append(log_odds, [-intercept], 1)
            is_aliased = np.append(is_aliased, [False] * len(intercept))
        summary = (OrdinalSummary if is_ordinal else Summary)(
            terms,
            list(classes),
            classes[0],
            has_intercept,
            squeeze_class_axis(log_odds),
            is_aliased,
            observations=_get_number(record, "observations", math.ulp(0)),
            log_likelihood=_get_number(record, "log_likelihood"),
            null_log_likelihood=_get_number(record, "null_log_likelihood"),
            notes=_validate_texts(record["notes"], "notes"),
        )
        _restore_inference(summary, record)
        if isinstance(summary, OrdinalSummary) and (test := record["proportional_odds_test"]) is not None:
            summary.proportional_odds_test = _deserialize_test(test, _MAX_DEGREES)
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        problem = f"{error} is missing" if isinstance(error, KeyError) else error
        raise ValueError(f"this model's saved statistics are damaged: {problem}") from None
    return summary


def _restore_inference(summary: Summary, record: Record) -> None:
    shape, size = summary.coef.shape, summary.coef.size
    if record["n_parameters"] is not None:
        summary.n_parameters = _get_integer(record, "n_parameters", size)
    summary.std_error = _deserialize_array(record, "std_error", shape, lower=0)
    summary.p_value = _deserialize_array(record, "p_value", shape, 0, 1)
    summary.interval = _deserialize_array(record, "interval", (*shape, 2))
    _check_field((summary.std_error is None) == (summary.p_value is None) == (summary.interval is None), "std_error")
    summary.test = None if record["test"] is None else _deserialize_test(record["test"], size)
    summary.confidence_level = _get_number(record, "confidence_level", math.ulp(0), math.nextafter(1, 0))
    _check_field(record["covariance_type"] in (*COVARIANCE_TYPES, None), "covariance_type")
    summary.covariance_type = record["covariance_type"]
    if record["degrees_of_freedom"] is not None:
        summary.degrees_of_freedom = _get_integer(record, "degrees_of_freedom", _MAX_DEGREES)
    if record["covariance"] is not None:
        _check_field(summary.std_error is not None and size <= MAX_SAVED_COEFFICIENTS, "covariance")
        _restore_covariance(record["covariance"], summary)
    if record["marginal_effects"] is not None:
        summary.effects = _deserialize_effects(record["marginal_effects"], summary)
    if (fit := record["goodness_of_fit"]) is not None:
        _check_field(isinstance(fit, dict) and type(fit["degrees"]) in (int, type(None)), "goodness_of_fit")
        values: list[Any] = [fit[key] if key == "degrees" else _get_number(fit, key) for key in GoodnessOfFit._fields]
        summary.goodness_of_fit = GoodnessOfFit(*values)
    moments = record["variable_moments"]
    _check_field(isinstance(moments, dict), "variable_moments")
    if moments:
        pairs = _get_finite_array({"variable_moments": [*moments.values()]}, "variable_moments", (len(moments), 2))
        _check_field(pairs[:, 1].min() >= 0, "variable_moments")
    _check_field(isinstance(record["cluster_column"], str | None), "cluster_column")
    summary.variable_moments, summary.cluster_column = moments, record["cluster_column"]


def _serialize_effects(effects: MarginalEffects) -> dict[str, Any]:
    labels = {"terms": effects.terms, "kinds": effects.kinds} if any(effects.kinds) else {}
    return labels | _serialize_arrays(effects, "effect", "std_error")


def _deserialize_effects(record: Record, summary: Summary) -> MarginalEffects:
    _check_field(isinstance(record, dict), "marginal_effects")
    terms = _validate_texts(record.get("terms", summary.terms[summary.has_intercept :]), "terms")
    kinds = record.get("kinds", [None] * len(terms))
    _check_field(isinstance(kinds, list) and len(kinds) == len(terms) and {*kinds} <= {*EFFECT_KINDS, None}, "kinds")
    shape = (len(terms),) if len(summary.classes) == 2 else (len(summary.classes), len(terms))
    effect = _deserialize_array(record, "effect", shape)
    _check_field(effect is not None, "effect")
    return summary.label_effects(effect, _deserialize_array(record, "std_error", shape, lower=0), kinds, terms)


def _deserialize_test(record: Record, coefficient_count: int) -> HypothesisTest:
    _check_field(isinstance(record, dict) and isinstance(record["name"], str), "test")
    fields = record["name"], _get_number(record, "statistic", 0), _get_integer(record, "degrees", coefficient_count)
    if "denominator_degrees" in record:
        return FTest(*fields, _get_integer(record, "denominator_degrees", _MAX_DEGREES))
    return ChiSquaredTest(*fields)


def _serialize_covariance(summary: Summary) -> dict[str, Any] | None:
    if (covariance := summary._covariance) is None or summary.coef.size > MAX_SAVED_COEFFICIENTS:
        return None
    (_, indices), basis = summary.covariance_layout, covariance.basis
    return {
        "matrix": _serialize_triangle(covariance.matrix[indices][:, indices]),
        "center": covariance.center.tolist(),
        "null_vectors": convert_to_json_values(covariance.null_vectors),
        "basis": None if basis is None else _serialize_triangle(basis),
    }


def _restore_covariance(record: Record, summary: Summary) -> None:
    _check_field(isinstance(record, dict), "covariance")
    (raw_output_count, width), indices = summary.covariance_layout
    lower = _deserialize_triangle(record, "matrix", len(indices))
    matrix = saved = np.where(np.tri(len(lower), dtype=bool), lower, lower.T)
    if len(saved) < raw_output_count * width:  # a base class or an absent intercept has zeros
        matrix = np.zeros((raw_output_count * width,) * 2)
        matrix[indices[:, None], indices] = saved
    basis = None if record["basis"] is None else _deserialize_triangle(record, "basis", width)
    center = _get_finite_array(record, "center", (summary.theta_shape[1] - 1,))
    null_vectors = _deserialize_array(record, "null_vectors", (int(summary.aliased.sum()), 1 + len(center)))
    summary.set_covariance(matrix, center, basis, null_vectors)


def _serialize_triangle(matrix: Floats) -> Any:
    """Return the lower triangle, by rows: a list or, if it is large, Base64 of little-endian doubles."""
    values = matrix[np.tri(len(matrix), dtype=bool)]
    if len(values) <= _MAX_LISTED_VALUES:
        return values.tolist()
    return binascii.b2a_base64(values.astype("<f8").tobytes(), newline=False).decode()


def _deserialize_triangle(record: Record, key: str, size: int) -> Floats:
    matrix, count = np.zeros((size, size)), size * (size + 1) // 2
    if isinstance(record[key], str):
        values = np.frombuffer(binascii.a2b_base64(record[key], strict_mode=True), "<f8")
        _check_field(len(values) == count and np.isfinite(values).all(), key)
    else:
        values = _get_finite_array(record, key, (count,))
    matrix[np.tri(size, dtype=bool)] = values
    return matrix


def _serialize_arrays(table: object, *keys: str) -> dict[str, Any]:
    return {key: convert_to_json_values(getattr(table, key)) for key in keys}


def _deserialize_array(
    record: Record, key: str, shape: tuple[int, ...], lower: float = -math.inf, upper: float = math.inf
) -> Any:
    """Return None for null, and otherwise an array with NaN for each null."""
    if record[key] is None:
        return None
    values = np.array(record[key], object)
    _check_field(values.shape == shape and set(map(type, values.flat)) <= {float, int, type(None)}, key)
    array = values.astype(float)
    _check_field(not (np.isinf(array) | (array < lower) | (array > upper)).any(), key)
    return array


def _get_finite_array(record: Record, key: str, shape: tuple[int, ...]) -> Floats:
    array: Floats = _deserialize_array(record, key, shape)
    _check_field(array is not None and np.isfinite(array).all(), key)
    return array


def _get_number(record: Record, key: str, lower: float = -math.inf, upper: float = math.inf) -> float:
    """An integer stays an integer, so that a loaded model saves the same file."""
    value: float = record[key]
    _check_field(type(value) in (int, float) and math.isfinite(value) and lower <= value <= upper, key)
    return value


def _get_integer(record: Record, key: str, upper: int) -> int:
    value: int = record[key]
    _check_field(type(value) is int and 1 <= value <= upper, key)
    return value


def _validate_texts(values: Any, key: str) -> list[str]:
    _check_field(isinstance(values, list | tuple) and all(isinstance(value, str) for value in values), key)
    return list(values)


def _check_field(condition: object, key: str) -> None:
    if not condition:
        raise ValueError(f"{key!r} is invalid")
