"""Translates a model to a Python module that needs only the standard library."""

from berkson.encoding.expressions import CategoricalInput, Piecewise
from berkson.encoding.scorer import Scorer, build_cumulative_link, build_graph
from berkson.export.translation import (
    assign_variables,
    format_expression,
    format_operation,
    get_na_values,
    list_normalized_levels,
    list_temporaries,
)
from berkson.io.values import INVISIBLE_CHARACTERS, get_missing_keys, get_missing_numbers, normalize_text

_OPERATOR_TEMPLATES = {"pow": "_raise_to_power({0}, {1})", "log": "math.log({0})", "exp": "math.exp({0})"}

_TEMPLATE = '''\
"""Scores a berkson model. A record is a dict of raw values; one that cannot be scored gives None."""

import bisect
import math
import unicodedata

CLASSES = {classes!a}
THRESHOLD = {threshold!r}
INTERCEPTS = {intercepts!r}
CUMULATIVE_LINK = {link!r}  # of an ordinal model: a shift for each cutpoint, and a factor for each class
DEFAULT_VALUE = {default_value!r}  # of a numeric input that a record omits
MISSING = {missing!a}
# The name, and the value that replaces a missing value.
NUMERIC_INPUTS = [{numeric_inputs}
]
# The name, and the code of each level by its exact text and by its normalized text.
CATEGORICAL_INPUTS = [{categorical_inputs}
]


def _list_summands(numbers, codes):
    """Return pairs of a coefficient for each raw prediction, and the factor that multiplies them."""{statements}
    return [{summands}
    ]


def _require_finite(value):
    if not math.isfinite(value):
        raise ValueError("the value is not finite")
    return value


def _raise_to_power(base, exponent):
    return math.pow(base, exponent) if base >= 0 else math.nan


def _evaluate_piecewise(x, breaks, pieces):
    """Each piece has the coefficients of a polynomial in the distance from its break, or is empty if undefined."""
    index = bisect.bisect_right(breaks, x)
    distance, total = x - breaks[max(index - 1, 0)] if breaks else x, 0.0
    for coefficient in reversed(pieces[index]):
        total = total * distance + coefficient
    return total if pieces[index] else math.nan


def _normalize_text(value):
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return ""
    text = unicodedata.normalize("NFKC", str(value)).replace("\\u2212", "-")
    return text.strip().strip({invisible!a}).casefold().rstrip(".")


def _parse_number(value):
    try:
        return math.nan if "_" in str(value) else float(_normalize_text(value) if isinstance(value, str) else value)
    except (TypeError, ValueError):
        return math.nan


def _read_number(record, name, fill_value):
    value = record[name] if DEFAULT_VALUE is None else record.get(name, DEFAULT_VALUE)
    number = _parse_number(value)
    return _parse_number(fill_value) if _normalize_text(value) in MISSING or number in MISSING else number


def _read_code(record, name, exact_codes, codes):
    value = record[name]
    if exact_codes and _normalize_text(str(value)) == _normalize_text(value) and value == value:  # not a null
        text = str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()
        if text in exact_codes:
            return exact_codes[text]
    text, number = _normalize_text(value), _parse_number(value)
    if text not in codes and abs(number) < 2**53:
        text = str(int(number) if number.is_integer() else number)
    return codes.get(text)


def probabilities(record):
    """Return the probability of each of CLASSES."""
    numbers = [_read_number(record, *entry) for entry in NUMERIC_INPUTS]
    codes = [_read_code(record, *entry) for entry in CATEGORICAL_INPUTS]
    if None in codes or not all(map(math.isfinite, numbers)):
        return None
    try:
        summands = _list_summands(numbers, codes)
    except (ArithmeticError, ValueError):  # a value is outside the domain of a function
        return None
    raw_predictions = INTERCEPTS
    for coefs, factor in summands:
        raw_predictions = [total + coef * factor for total, coef in zip(raw_predictions, coefs)]
    if not all(map(math.isfinite, raw_predictions)):
        return None
    if CUMULATIVE_LINK:
        shifts, values = CUMULATIVE_LINK[0], list(CUMULATIVE_LINK[1])
        for k, shift in enumerate(shifts):
            logit = raw_predictions[0] + shift
            values[k] *= math.exp(min(-logit, 0)) / (1 + math.exp(-abs(logit)))
            values[k + 1] *= math.exp(min(logit, 0)) / (1 + math.exp(-abs(logit)))
        return values
    if len(raw_predictions) == 1:
        raw_predictions = [0.0, raw_predictions[0]]
    exponentials = [math.exp(value - max(raw_predictions)) for value in raw_predictions]
    return [value / sum(exponentials) for value in exponentials]


def predict(record):
    """Return one of CLASSES."""
    values = probabilities(record)
    if values is None:
        return None
    return CLASSES[values[1] >= THRESHOLD if len(CLASSES) == 2 else values.index(max(values))]
'''


def generate_python(scorer: Scorer) -> str:
    graph = build_graph(scorer)
    variables = assign_variables(graph, "numbers[{}]", "codes[{}]")
    statements, summands, na_values = [], [], get_na_values(graph)
    for step in list_temporaries(graph):
        if isinstance(step, Piecewise):
            value = f"_evaluate_piecewise({format_expression(step.operand, variables)}, {step.breaks}, {step.pieces})"
        else:
            value = format_operation(step, _OPERATOR_TEMPLATES, variables)
        statements.append(f"\n    {variables[step]} = _require_finite({value})")
    for coef, factor, code in graph.summands:
        rows = tuple(map(tuple, coef.T.tolist()))  # nested tuples compile to one constant
        lookup = repr(rows[0]) if code is None else f"{rows!r}[int({format_expression(code, variables)})]"
        summands.append(f"\n        ({lookup}, {format_expression(1 if factor is None else factor, variables)}),")
    return _TEMPLATE.format(
        classes=scorer.encoder.target.levels,
        threshold=scorer.threshold,
        intercepts=scorer.raw_intercept.tolist(),
        link=tuple(build_cumulative_link(scorer) or ()),
        default_value=0.0 if scorer.encoder.is_sparse else None,
        missing=[*sorted(get_missing_keys(na_values) | {"nan"}), *get_missing_numbers(na_values)],
        numeric_inputs="".join(f"\n    {(node.name, node.fill_value)!a}," for node in graph.numeric_inputs),
        categorical_inputs="".join(
            f"\n    {(node.name, node.exact_code_of, _get_codes(node))!a}," for node in graph.categorical_inputs
        ),
        statements="".join(statements),
        summands="".join(summands),
        invisible=INVISIBLE_CHARACTERS,
    )


def _get_codes(node: CategoricalInput) -> dict[str, int]:
    """Include the text of each level, since the exported code cannot parse one such as 1,000 as a number."""
    codes = {normalize_text(level): code for code, level in list_normalized_levels(node)} | node.code_of
    return {text: code for text, code in codes.items() if code >= 0}
