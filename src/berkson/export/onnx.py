"""Translates a model to an ONNX graph in double precision. Users' text appears only as names and string constants."""

from functools import partial, reduce
from typing import Any

import numpy as np

from berkson import __version__
from berkson.encoding.expressions import (
    PARTIAL_OPERATORS,
    CategoricalInput,
    Expression,
    NumericInput,
    Operation,
    Piecewise,
)
from berkson.encoding.scorer import CumulativeLink, Graph, Scorer, build_cumulative_link, build_graph
from berkson.errors import format_missing_extra
from berkson.export.translation import get_codes_by_number
from berkson.io.values import format_value, get_missing_numbers

try:
    from onnx import TensorProto, helper, numpy_helper
except ImportError:
    raise ImportError(format_missing_extra("export to ONNX", "onnx", "onnx")) from None

_OPSETS = {"": 18, "ai.onnx.ml": 3}  # old enough for runtimes from 2023
_OPERATORS = {"+": "Add", "-": "Sub", "*": "Mul", "/": "Div", "pow": "Pow", "log": "Log", "exp": "Exp"}
_MATRIX_INPUT, _OUTPUTS = "X", ("probabilities", "prediction")


def generate_onnx(scorer: Scorer, takes_matrix: bool = False) -> bytes:
    """With `takes_matrix`, a model whose terms are plain numbers has one 2-D input in place of one for each column."""
    graph = build_graph(scorer)
    names = [node.name for node in graph.numeric_inputs] + [node.name for node in graph.categorical_inputs]
    for name in set(names).intersection(("", *_OUTPUTS)):
        raise ValueError(f"an ONNX input cannot be named {name!r}: rename that column")
    builder = _GraphBuilder(names)
    raw_predictions = _translate_summands(builder, scorer, graph, takes_matrix)
    labels = list(map(format_value, scorer.encoder.target.levels))
    translate_link = _translate_binary_link if len(labels) == 2 else _translate_softmax_link
    builder.add_node(
        "LabelEncoder", translate_link(builder, scorer, raw_predictions), output=_OUTPUTS[1], domain="ai.onnx.ml",
        keys_int64s=list(range(len(labels))), values_strings=labels, default_string="",
    )  # fmt: skip
    outputs = [
        helper.make_tensor_value_info(_OUTPUTS[0], TensorProto.DOUBLE, ["rows", len(labels)]),
        helper.make_tensor_value_info(_OUTPUTS[1], TensorProto.STRING, ["rows"]),
    ]
    opsets = [helper.make_opsetid(*item) for item in _OPSETS.items()]
    inputs = sorted(builder.inputs.values(), key=lambda value: builder.input_order.get(value.name, -1))
    model = helper.make_model_gen_version(
        helper.make_graph(builder.nodes, "berkson", inputs, outputs, builder.constants),
        opset_imports=opsets,
        producer_name="berkson",
        producer_version=__version__,
    )
    return bytes(model.SerializeToString())


class _GraphBuilder:
    """Each value is a name. Expressions become vectors, with NaN where they are undefined."""

    def __init__(self, input_names: list[str]) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.inputs: dict[str, Any] = {}
        self.input_order = {name: index for index, name in enumerate(input_names)}
        self._translated: dict[Expression, str] = {}
        self._level_indices: dict[CategoricalInput, str] = {}
        self._prefix = "berkson_"
        while any(name.startswith(self._prefix) for name in input_names):
            self._prefix += "_"

    def add_input(self, name: str, element_type: int, *trailing_shape: int) -> str:
        self.inputs[name] = helper.make_tensor_value_info(name, element_type, ["rows", *trailing_shape])
        return name

    def add_constant(self, value: Any) -> str:
        name = f"{self._prefix}constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def add_node(self, operator: str, *operands: Any, output: str | None = None, **attributes: Any) -> str:
        """An operand that is not a name is a constant."""
        names = [operand if isinstance(operand, str) else self.add_constant(operand) for operand in operands]
        output = output or f"{self._prefix}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def reject_infinity(self, value: str) -> str:
        """Infinity minus itself is NaN. In ONNX Runtime this arithmetic is faster than a Where node."""
        return self.add_node("Add", value, self.add_node("Sub", value, value))

    def insert_axis(self, value: str, axis: int) -> str:
        return self.add_node("Unsqueeze", value, np.array([axis]))

    def look_up_rows(self, table: Any, index: str) -> str:
        """Return `table[index]`. The index one past the end gives NaN."""
        operator = "GatherElements" if table.ndim == 1 else "Gather"  # the first is faster in ONNX Runtime
        return self.add_node(operator, np.concatenate([table, np.full_like(table[:1], np.nan)]), index)

    def translate_index(self, code: Expression, size: int) -> str:
        """Return the integer value of `code`, which is `size` where it is undefined."""
        if isinstance(code, CategoricalInput) and not _has_numeric_levels(code):
            return self._read_levels(code)
        return self._convert_to_index(self.translate_expression(code), size)

    def _convert_to_index(self, code: str, size: int) -> str:
        index = self.add_node("Where", self.add_node("IsNaN", code), float(size), code)
        return self.add_node("Cast", index, to=TensorProto.INT64)

    def _sum_matches(self, comparison: str, value: str, keys: Any, weights: Any) -> str:
        """Return the sum of the `weights` of those `keys` for which the comparison with each value holds."""
        matches = self.add_node(comparison, self.insert_axis(value, 0), np.array(keys, float)[:, None])
        return self.add_node("MatMul", np.array(weights, float), self.add_node("Cast", matches, to=TensorProto.DOUBLE))

    def translate_expression(self, node: Expression) -> str:
        if isinstance(node, int | float):
            return self.add_constant(float(node))
        if node not in self._translated:
            if isinstance(node, NumericInput):
                self._translated[node] = self.reject_infinity(self.impute_numbers(node))
            elif isinstance(node, CategoricalInput):
                self._translated[node] = self._translate_categorical(node)
            elif isinstance(node, Piecewise):
                self._translated[node] = self._translate_piecewise(node)
            else:
                self._translated[node] = self._translate_operation(node)
        return self._translated[node]

    def _read_numbers(self, node: NumericInput | CategoricalInput) -> str:
        value = self.add_input(node.name, TensorProto.DOUBLE)
        for missing_code in get_missing_numbers(node.na_values):
            value = self.add_node("Where", self.add_node("Equal", value, float(missing_code)), np.nan, value)
        return value

    def impute_numbers(self, node: NumericInput) -> str:
        """Return the input's values, which may still be infinite."""
        value = self._read_numbers(node)
        if node.fill_value is None:
            return value
        return self.add_node("Where", self.add_node("IsNaN", value), float(node.fill_value), value)

    def _read_levels(self, node: CategoricalInput) -> str:
        """Return the code of each text, or the number of levels if it has none."""
        if node not in self._level_indices:
            codes, text = _list_spellings(node), self.add_input(node.name, TensorProto.STRING)
            self._level_indices[node] = self.add_node(
                "LabelEncoder", text, domain="ai.onnx.ml",
                keys_strings=list(codes), values_int64s=list(codes.values()), default_int64=len(node.levels),
            )  # fmt: skip
        return self._level_indices[node]

    def _translate_categorical(self, node: CategoricalInput) -> str:
        if not _has_numeric_levels(node):
            return self.look_up_rows(np.arange(len(node.levels), dtype=float), self._read_levels(node))
        value, codes = self._read_numbers(node), get_codes_by_number(node)
        code = self.add_node("Sub", self._sum_matches("Equal", value, list(codes), np.add(1, [*codes.values()])), 1.0)
        code = self.add_node("Where", self.add_node("IsNaN", value), float(node.find_code("")), code)
        return self.add_node("Where", self.add_node("Less", code, 0.0), np.nan, code)

    def _translate_operation(self, node: Operation) -> str:
        operands = [self.translate_expression(operand) for operand in node.operands]
        result = self.add_node(_OPERATORS[node.operator], *operands)
        if node.operator == "pow":  # the IEEE function is defined for some negative and NaN operands too
            is_defined = self.add_node("GreaterOrEqual", operands[0], 0.0)
            is_defined = self.add_node("And", is_defined, self.add_node("Equal", operands[1], operands[1]))
            result = self.add_node("Where", is_defined, result, np.nan)
        return self.reject_infinity(result) if node.operator in PARTIAL_OPERATORS else result

    def _translate_piecewise(self, node: Piecewise) -> str:
        value, table = self.translate_expression(node.operand), node.build_table()
        breaks = node.breaks or (np.inf,)
        count = self._sum_matches("GreaterOrEqual", value, breaks, np.ones(len(breaks)))
        index = self._convert_to_index(self.add_node("Add", count, self.add_node("Sub", value, value)), len(table))
        distance = self.add_node("Sub", value, self.look_up_rows(np.array(node.origins, float), index))
        result = self.look_up_rows(table[:, -1], index)
        for power in reversed(range(table.shape[1] - 1)):  # Horner's rule
            result = self.add_node("Mul", result, distance)
            result = self.add_node("Add", result, self.look_up_rows(table[:, power], index))
        return result


def _has_numeric_levels(node: CategoricalInput) -> bool:
    is_numeric = all(type(level) in (int, float) or level == node.fill_value for level in node.levels)
    return is_numeric and len(get_codes_by_number(node)) >= len(node.levels) - (node.fill_value is not None)


def _list_spellings(node: CategoricalInput) -> dict[str, int]:
    """ONNX has no operator that trims or case-folds text, so each level is listed in its usual spellings."""
    texts = [*map(format_value, node.levels), *map(str, node.levels), *node.code_of, "NaN"]
    spellings = [case(text) for case in (str, str.strip, str.lower, str.upper, str.title) for text in texts]
    return {text: code for text in spellings if (code := node.find_code(text)) >= 0}


def _translate_summands(builder: _GraphBuilder, scorer: Scorer, graph: Graph, takes_matrix: bool) -> str:
    """Return the raw predictions, of shape (rows, raw_output_count), which may be infinite."""
    intercept, summands = scorer.raw_intercept.copy(), graph.summands
    factors, coefficients, lookups = [], [], []
    if takes_matrix:
        summands = summands[scorer.coef.shape[1] :]  # the offset remains
    for coef, factor, code in summands:
        if code is not None:
            value = builder.look_up_rows(coef.T, builder.translate_index(code, coef.shape[1]))
            if factor is not None:
                value = builder.add_node("Mul", value, builder.insert_axis(builder.translate_expression(factor), -1))
            lookups.append(value)
        elif factor is None or isinstance(factor, int | float):
            intercept += coef[:, 0] * (1 if factor is None else factor)
        else:  # an infinite input makes the sum infinite or NaN, so it needs no check of its own
            is_input = isinstance(factor, NumericInput)
            value = builder.impute_numbers(factor) if is_input else builder.translate_expression(factor)  # type: ignore[arg-type]
            factors.append(builder.insert_axis(value, 0))
            coefficients.append(coef[:, 0])
    total: Any = intercept
    if takes_matrix:
        matrix = builder.add_input(_MATRIX_INPUT, TensorProto.DOUBLE, scorer.coef.shape[1])
        total = builder.add_node("Gemm", matrix, scorer.coef.T, total)
    if factors:  # as the rows of a matrix, since ONNX Runtime is slow to concatenate columns
        total = builder.add_node(
            "Gemm", builder.add_node("Concat", *factors, axis=0), np.array(coefficients), total, transA=1
        )
    if not builder.inputs:
        raise ValueError("a model with no input column cannot be exported to ONNX, which could not tell the row count")
    return reduce(partial(builder.add_node, "Add"), lookups, total)  # type: ignore[no-any-return]


def _translate_cumulative_link(builder: _GraphBuilder, link: CumulativeLink, raw_predictions: str) -> str:
    """Return the log probabilities, whose softmax is the probabilities."""
    logits = builder.add_node("Add", raw_predictions, np.array(link.shifts))
    magnitudes = builder.add_node("Abs", logits)
    odds = builder.add_node("Exp", builder.add_node("Neg", magnitudes))
    tails = builder.add_node("Log", builder.add_node("Add", odds, 1.0))
    result = builder.add_constant(np.log(link.factors))
    for class_offset, operator in enumerate(("Add", "Sub")):  # softplus(t) for the class below, and softplus(-t) above
        softplus = builder.add_node(
            "Add", builder.add_node("Mul", builder.add_node(operator, magnitudes, logits), 0.5), tails
        )
        padding = np.array([0, class_offset, 0, 1 - class_offset])
        result = builder.add_node("Sub", result, builder.add_node("Pad", softplus, padding))
    return result


def _translate_binary_link(builder: _GraphBuilder, scorer: Scorer, log_odds: str) -> str:
    """Add the probabilities, and return each row's class index, which is out of range if the row is not scored.

    ONNX Runtime's Softmax is slow on rows of two values, and its Sigmoid loses the digits of a small probability.
    """
    exponents = builder.add_node("MatMul", builder.reject_infinity(log_odds), np.array([[1.0, -1.0]]))
    denominators = builder.add_node("Add", builder.add_node("Exp", exponents), 1.0)
    probabilities = builder.add_node("Reciprocal", denominators, output=_OUTPUTS[0])
    event_probability = builder.add_node("Gather", probabilities, np.array(1), axis=1)
    is_event = builder.add_node("GreaterOrEqual", event_probability, float(scorer.threshold))
    flags = is_event, builder.add_node("IsNaN", event_probability)
    return builder.add_node("Sub", *(builder.add_node("Cast", flag, to=TensorProto.INT64) for flag in flags))


def _translate_softmax_link(builder: _GraphBuilder, scorer: Scorer, raw_predictions: str) -> str:
    """As `_translate_binary_link`, for more than two classes."""
    link = build_cumulative_link(scorer)
    logits = _translate_cumulative_link(builder, link, raw_predictions) if link else raw_predictions
    # A NaN makes the sum of its row's exponentials NaN, and so all of its probabilities.
    probabilities = builder.add_node("Softmax", builder.reject_infinity(logits), axis=1, output=_OUTPUTS[0])
    is_unscored = builder.add_node("IsNaN", builder.add_node("Gather", probabilities, np.array(0), axis=1))
    index = builder.add_node("ArgMax", probabilities, axis=1, keepdims=0)
    return builder.add_node("Where", is_unscored, np.array(-1), index)
