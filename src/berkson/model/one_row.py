"""Scores one record without NumPy, whose per-call overhead would exceed the arithmetic."""

from collections.abc import Mapping
from math import exp, isfinite, nan
from typing import Any

from berkson.encoding.design import describe_undefined, list_named_expressions
from berkson.encoding.expressions import (
    MISSING_CODE,
    CategoricalInput,
    Evaluator,
    Expression,
    Input,
    NumericInput,
    Piecewise,
    find_inputs,
    list_steps,
)
from berkson.encoding.scorer import CumulativeLink, Scorer, Summand, build_cumulative_link, build_graph
from berkson.io.names import find_columns
from berkson.io.values import (
    DecimalSeparator,
    Value,
    convert_to_value,
    format_value,
    get_missing_keys,
    get_missing_numbers,
    get_value_key,
    normalize_text,
)
from berkson.kernels import extension

_DECIMAL = DecimalSeparator()


class _CompositeSummands:
    """Summands that are more than a single input, as a program for the kernel."""

    def __init__(self, summands: list[Summand]) -> None:
        roots = [node for _, *nodes in summands for node in nodes]
        inputs = dict.fromkeys(leaf for root in roots for leaf in find_inputs(root))
        numeric = [node for node in inputs if isinstance(node, NumericInput)]
        categorical = [node for node in inputs if isinstance(node, CategoricalInput)]
        self._numeric_names = [node.name for node in numeric]
        self._codes = [(node.name, _index_by_level(node, list(range(len(node.levels))))) for node in categorical]
        self._summands, self._program = summands, extension.ExpressionProgram(len(inputs), len(summands[0].coef))
        ordered_inputs: list[Expression] = [*numeric, *categorical]
        registers = {node: index for index, node in enumerate(ordered_inputs)}

        def get_register(node: Expression) -> int:
            if isinstance(node, int | float) and node not in registers:
                registers[node] = self._program.append_constant(node)
            return registers[node]

        for step in list_steps(roots):
            operands = list(map(get_register, step.operands))
            if isinstance(step, Piecewise):
                registers[step] = self._program.append_piecewise(operands[0], step.origins, step.build_table())
            else:
                registers[step] = self._program.append_operation(step.operator, *operands)
        for coef, factor, code in summands:
            self._program.append_summand(get_register(1 if factor is None else factor), get_register(code or 0), coef)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._summands,)  # the program holds pointers

    def add_summands(self, totals: list[float], record: Mapping[str, Any]) -> list[float]:
        values = [float(record[name]) for name in self._numeric_names]
        for name, codes in self._codes:
            values.append(codes[record[name]])
        return self._program.add_summands(totals, values)


def _index_by_level(node: CategoricalInput, values: list[float]) -> dict[Value, float]:
    """Return the value of each level, under both the level and its text."""
    return dict(zip([*map(format_value, node.levels), *node.levels], values * 2, strict=True))


class RecordScorer:
    """Summands of a single input become dicts keyed by the record's names and values; a kernel evaluates the others."""

    def __init__(self, scorer: Scorer) -> None:
        graph = build_graph(scorer)
        self._classes, self._is_sparse = scorer.encoder.target.levels, scorer.encoder.is_sparse
        self._inputs: list[Input] = [*graph.numeric_inputs, *graph.categorical_inputs]
        # Such a code, as -999, would pass for a number in a record that is not normalized.
        self._has_numeric_codes = any(get_missing_numbers(node.na_values) for node in graph.numeric_inputs)
        self._input_by_name = {node.name: node for node in self._inputs}
        self._outputs: list[tuple[float, dict[str, float], list[tuple[str, dict[Value, float]]]]]
        self._outputs = [(intercept, {}, []) for intercept in scorer.raw_intercept.tolist()]
        self._link = build_cumulative_link(scorer)
        composite_summands: list[Summand] = []
        for summand in graph.summands:
            coef, factor, code = summand
            if code is None and isinstance(factor, NumericInput):
                for (_, slopes, _), (slope,) in zip(self._outputs, coef.tolist(), strict=True):
                    slopes[factor.name] = slopes.get(factor.name, 0.0) + slope  # the offset may also be a feature
            elif factor is None and isinstance(code, CategoricalInput):
                for (_, _, lookups), row in zip(self._outputs, coef.tolist(), strict=True):
                    lookups.append((code.name, _index_by_level(code, row)))
            else:
                composite_summands.append(summand)
        self._composite = _CompositeSummands(composite_summands) if composite_summands else None
        self._named_expressions = list(list_named_expressions(scorer.encoder))

    def predict_record(self, record: Mapping[str, Any]) -> float | dict[Value, float]:
        try:
            raw_predictions = [nan] if self._has_numeric_codes else self._compute_raw_predictions(record)
        except (KeyError, TypeError, ValueError, OverflowError):
            raw_predictions = [nan]
        if not isfinite(sum(raw_predictions)):
            raw_predictions = self._compute_raw_predictions(record := self._normalize_record(record))
            if not all(map(isfinite, raw_predictions)):
                self._check_domains(record)
                raise ValueError("the record's values are so large that its raw prediction overflows")
        if self._link:
            return dict(zip(self._classes, _apply_cumulative_link(self._link, raw_predictions[0]), strict=True))
        if len(raw_predictions) == 1:
            odds = exp(-abs(raw_predictions[0]))
            return (1 if raw_predictions[0] >= 0 else odds) / (1 + odds)
        maximum = max(raw_predictions)
        exponentials = [exp(value - maximum) for value in raw_predictions]
        total = sum(exponentials)
        return {label: value / total for label, value in zip(self._classes, exponentials, strict=True)}

    def _compute_raw_predictions(self, record: Mapping[str, Any]) -> list[float]:
        """Score a normalized record. Any other record raises, or gives a result that is not finite."""
        totals = []
        for total, slopes, lookups in self._outputs:
            if self._is_sparse:
                for name, value in record.items():
                    total += slopes[name] * float(value)
            else:
                for name, slope in slopes.items():
                    total += slope * float(record[name])
                for name, lookup in lookups:
                    total += lookup[record[name]]
            totals.append(total)
        return self._composite.add_summands(totals, record) if self._composite else totals

    def _check_domains(self, record: Mapping[str, Any]) -> None:
        for name, node in self._named_expressions:
            values = {
                leaf: leaf.find_code(value) if isinstance(leaf, CategoricalInput) else float(value)
                for leaf in find_inputs(node)
                for value in [record[leaf.name]]
            }
            if not isfinite(Evaluator(values).evaluate_expression(node)):
                raise ValueError(describe_undefined(name, values))

    def _normalize_record(self, record: Mapping[Any, Any]) -> dict[str, Any]:
        """Return the record with the model's column names and levels, and with missing values imputed."""
        values, inputs = {str(name): value for name, value in record.items()}, self._input_by_name
        names = [name for name in (values if self._is_sparse else inputs) if name in inputs]
        keys = names if values.keys() >= set(names) else find_columns(names, list(values))
        return {name: _normalize_value(inputs[name], values[key]) for name, key in zip(names, keys, strict=True)}


def _is_missing(node: Input, value: Value) -> bool:
    key = get_value_key(value) if node.na_values else normalize_text(str(value))
    return value != value or key in get_missing_keys(node.na_values)


def _apply_cumulative_link(link: CumulativeLink, raw_prediction: float) -> list[float]:
    probabilities = list(link.factors)
    for k, shift in enumerate(link.shifts):
        odds = exp(-abs(logit := raw_prediction + shift))
        probabilities[k] *= (odds if logit >= 0 else 1) / (1 + odds)
        probabilities[k + 1] *= (1 if logit >= 0 else odds) / (1 + odds)
    return probabilities


def _normalize_value(node: Input, raw_value: object) -> Value:
    value = convert_to_value(raw_value)
    if isinstance(node, CategoricalInput):
        code = node.find_code(value)
        if code >= 0:
            return node.levels[code]
        problem = "the value is missing" if code == MISSING_CODE else f"the level {value!r} was not seen in training"
    elif _is_missing(node, value):
        if node.fill_value is not None:
            return node.fill_value
        problem = "the value is missing"
    else:
        number = value if isinstance(value, bool | float) else _DECIMAL.parse_number(normalize_text(str(value)))
        if number is not None and isfinite(number):
            return number
        problem = _DECIMAL.explain_non_number(value) if number is None else "the number is infinite"
    raise ValueError(f"column {node.name!r}: {problem}")
