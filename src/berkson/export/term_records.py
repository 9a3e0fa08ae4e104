"""Validates the terms and expressions of a model file, and converts them to objects. They are data, never code."""

import math
from itertools import pairwise
from typing import Any

import numpy as np

from berkson.data.matrices import Floats
from berkson.encoding.encoder import Encoder
from berkson.encoding.expressions import (
    MAX_DEPTH,
    OPERATORS,
    UNARY_OPERATORS,
    CategoricalInput,
    Expression,
    Operation,
    Piecewise,
    check_expression_size,
    find_inputs,
)
from berkson.encoding.terms import (
    MAX_DEGREE,
    MAX_FACTORS,
    CategoricalFactor,
    CategoricalFeature,
    Factor,
    NumericFactor,
    NumericFeature,
    ProductTerm,
    Term,
    check_total_size,
)
from berkson.io.values import get_exact_text


def serialize_inputs(encoder: Encoder) -> list[dict[str, Any]]:
    """Return the records of the variables that expressions refer to by name."""
    nodes = [node for term in encoder.features if isinstance(term, ProductTerm) for node in term.inputs]
    nodes += find_inputs(encoder.formula_offset)
    return [node.serialize_term() for node in dict.fromkeys(nodes) if isinstance(node, Term)]


def check_field(condition: object, key: str) -> None:
    if not condition:
        raise ValueError(f"{key!r} is missing or invalid")


def get_field(record: object, key: str, expected_type: Any) -> Any:
    check_field(isinstance(record, dict) and key in record and isinstance(record[key], expected_type), key)
    value = record[key]  # type: ignore[index]
    check_field(not isinstance(value, float | int) or math.isfinite(value), key)
    return value


def is_list_of(values: object, *types: type) -> bool:
    return isinstance(values, list) and set(map(type, values)) <= set(types)


def deserialize_floats(values: Any, length: int | None, key: str) -> Floats:
    check_field(is_list_of(values, float, int) and length in (None, len(values)), key)
    array = np.array(values, np.float64)
    check_field(np.isfinite(array).all(), key)
    return array


def _deserialize_na_values(record: Any) -> tuple[str, ...] | None:
    codes = record.get("na_values")
    check_field(codes is None or is_list_of(codes, str), "na_values")
    return None if codes is None else tuple(codes)


def deserialize_categorical(record: object, key: str, fill: str | None) -> CategoricalFeature:
    levels = get_field(record, key, list)
    check_field(len(levels) > 1 and all(isinstance(level, str | int | float) for level in levels), key)
    check_field(all(math.isfinite(level) for level in levels if isinstance(level, float)), key)
    texts = set(map(get_exact_text, levels))
    check_field(len(texts) == len(levels) and "" not in texts, key)
    feature = CategoricalFeature(get_field(record, "name", str), levels, fill, _deserialize_na_values(record))
    check_field(fill is None or feature.find_code("") >= 0, "fill")
    return feature


def _deserialize_feature(record: object) -> NumericFeature | CategoricalFeature:
    kind = get_field(record, "kind", str)
    check_field(kind in ("number", "category"), "kind")
    if kind == "number":
        fill = get_field(record, "fill", float | int | None)
        return NumericFeature(get_field(record, "name", str), fill, _deserialize_na_values(record))
    return deserialize_categorical(record, "levels", get_field(record, "fill", str | None))


class TermReader:
    """Reads terms whose expressions refer to the variables in `input_records`."""

    def __init__(self, input_records: list[Any]) -> None:
        self._inputs = {node.name: node for node in map(_deserialize_feature, input_records)}
        check_field(len(self._inputs) == len(input_records), "inputs")

    def read_terms(self, records: list[Any]) -> list[Term]:
        terms = list(map(self._read_term, records))
        check_field(len({term.name for term in terms}) == len(terms), "features")
        check_total_size(terms)
        return terms

    def _read_term(self, record: object) -> Term:
        if get_field(record, "kind", str) != "product":
            feature = _deserialize_feature(record)
            check_field(self._inputs.get(feature.name, feature) == feature, "inputs")
            return self._inputs.get(feature.name, feature)
        factors = get_field(record, "factors", list)
        check_field(0 < len(factors) <= MAX_FACTORS, "factors")
        return ProductTerm(get_field(record, "name", str), tuple(map(self._read_factor, factors)))

    def _read_factor(self, record: Any) -> Factor:
        name = get_field(record, "name", str)
        if "columns" in record:
            check_field(get_field(record, "columns", list), "columns")
            return NumericFactor(name, tuple(map(self.read_expression, record["columns"])))
        levels, code = get_field(record, "levels", list), self.read_expression(record.get("code"))
        check_field(len(levels) > 1 and is_list_of(levels, str), "levels")
        # Every predictor indexes the coefficients by this code, so its range must be known.
        if isinstance(code, Piecewise):
            check_field(set(code.pieces) <= {(), *((index,) for index in range(len(levels)))}, "code")
        else:
            check_field(isinstance(code, CategoricalInput) and len(code.levels) == len(levels), "code")
        return CategoricalFactor(name, code, tuple(levels), get_field(record, "reference", bool))

    def read_expression(self, record: object) -> Expression:
        node = self._read_node(record, MAX_DEPTH)
        check_expression_size(node)
        check_field(find_inputs(node), "expression")
        return node

    def _read_node(self, record: Any, max_depth: int) -> Expression:
        if isinstance(record, str):
            check_field(record in self._inputs, "inputs")
            return self._inputs[record]
        if not isinstance(record, list):
            return float(deserialize_floats([record], 1, "expression")[0])
        check_field(max_depth and record and isinstance(record[0], str), "expression")
        operator, *operands = record
        if operator != "piecewise":
            check_field(operator in OPERATORS and len(operands) == 2 - (operator in UNARY_OPERATORS), "expression")
            return Operation(operator, tuple(self._read_node(operand, max_depth - 1) for operand in operands))
        check_field(len(operands) == 3 and is_list_of(operands[2], list), "piecewise")
        breaks, *pieces = (
            tuple(deserialize_floats(values, None, "piecewise").tolist()) for values in (operands[1], *operands[2])
        )
        check_field(len(pieces) == len(breaks) + 1 and all(low < high for low, high in pairwise(breaks)), "piecewise")
        check_field(0 < max(map(len, pieces)) <= MAX_DEGREE + 1, "piecewise")
        return Piecewise(self._read_node(operands[0], max_depth - 1), breaks, tuple(pieces))
