"""Translates the syntax of arithmetic, comparisons and elementwise functions to an expression."""

import ast
import math
from collections.abc import Mapping
from functools import reduce
from itertools import pairwise

from berkson.encoding.algebra import make_step
from berkson.encoding.expressions import (
    CategoricalInput,
    Evaluator,
    Expression,
    Input,
    Operation,
    Piecewise,
    check_expression_size,
)
from berkson.encoding.formula.parsing import get_function_name
from berkson.io.values import DecimalSeparator, Value, get_value_key
from berkson.report.text import format_list

_BINARY_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/"}
_MAX_MULTIPLIED_EXPONENT = 32  # up to this, an integer power is a product, which also takes a negative base
_BOOLEAN_NUMBERS = {"false": 0.0, "true": 1.0}


def is_condition(node: ast.expr) -> bool:
    """Whether the value of `node` is true or false."""
    if isinstance(node, ast.Call):
        return get_function_name(node) in ("I", "C") and len(node.args) == 1 and is_condition(node.args[0])
    return isinstance(node, ast.Compare | ast.BoolOp) or (isinstance(node, ast.UnaryOp) and type(node.op) is ast.Not)


class ExpressionBuilder:
    """`inputs` has the node of each column. A condition is 1 where it is true, and 0 elsewhere."""

    def __init__(self, inputs: Mapping[str, Input]) -> None:
        self._inputs = inputs

    def build_variable_expression(self, node: ast.expr) -> Expression:
        """Like `build_expression`, but the result must depend on a column."""
        if isinstance(expression := self.build_expression(node), float):
            raise ValueError("it is a constant; it must depend on a column")
        return expression

    def build_expression(self, node: ast.expr) -> Expression:
        expression = self._translate_node(node)
        check_expression_size(expression)
        return expression

    def _translate_node(self, node: ast.expr) -> Expression:
        build = self.build_expression
        match node:
            case ast.Name(name):
                return _convert_to_number(self._inputs[name])
            case ast.Constant(int() | float() as value) if math.isfinite(value):
                return float(value)
            case ast.UnaryOp(ast.UAdd(), operand):
                return build(operand)
            case ast.UnaryOp(ast.USub(), operand):
                return _apply_operator("-", 0.0, build(operand))
            case ast.UnaryOp(ast.Not(), operand):
                return _negate_condition(self.build_condition(operand))
            case ast.BinOp(left, ast.Pow(), right):
                return _raise_to_power(build(left), build(right))
            case ast.BinOp(left, operator, right) if type(operator) in _BINARY_OPERATORS:
                return _apply_operator(_BINARY_OPERATORS[type(operator)], build(left), build(right))
            case ast.BoolOp(operator, operands):
                return _count_conditions(list(map(self.build_condition, operands)), isinstance(operator, ast.And))
            case ast.Compare(left, operators, operands):
                pairs = zip(operators, pairwise([left, *operands]), strict=True)
                return _count_conditions([self._build_comparison(operator, *pair) for operator, pair in pairs], True)
            case ast.Call(ast.Name(name), arguments, keywords):
                if keywords and name not in _TOP_LEVEL_FUNCTIONS:
                    raise ValueError(f"{name}() takes no keyword arguments")
                return _apply_function(name, [] if name in _TOP_LEVEL_FUNCTIONS else list(map(build, arguments)))
            case ast.Constant() | ast.List():
                raise ValueError(f"{ast.unparse(node)} is not a finite number")
        raise ValueError("the arithmetic operators are + - * / ** and ^")

    def build_condition(self, node: ast.expr) -> Expression:
        """A number is true unless it is 0."""
        value = self.build_expression(node)
        return value if is_condition(node) else _negate_condition(_test_equality(value, 0.0))

    def _build_comparison(self, operator: ast.cmpop, left: ast.expr, right: ast.expr) -> Expression:
        match operator, right:
            case ast.NotEq(), _:
                return _negate_condition(self._build_comparison(ast.Eq(), left, right))
            case ast.NotIn(), _:
                return _negate_condition(self._build_comparison(ast.In(), left, right))
            case ast.In(), ast.List([_, *_] as items):
                return _count_conditions([self._build_comparison(ast.Eq(), left, item) for item in items], False)
            case ast.In(), _:
                raise ValueError("'in' needs a list of values, as in region in ['north', 'south']")
            case ast.Eq(), _:
                for name, value in (left, right), (right, left):
                    node = self._inputs[name.id] if isinstance(name, ast.Name) else None
                    if isinstance(node, CategoricalInput) and isinstance(value, ast.Constant):
                        return _test_equality(node, float(_find_level_code(node, value.value)))
                return _test_equality(self.build_expression(left), self.build_expression(right))
        first, second = self.build_expression(left), self.build_expression(right)
        if isinstance(operator, ast.Gt | ast.LtE):
            first, second = second, first
        values = (1, 0) if isinstance(operator, ast.Lt | ast.Gt) else (0, 1)  # by whether first < second
        if isinstance(second, float):
            return _fold_constant(make_step(first, [second], values))
        return make_step(_apply_operator("-", first, second), [0], values)


_TOP_LEVEL_FUNCTIONS = frozenset({"C", "poly", "bs", "ns", "cut", "offset", "Treatment"})


def _apply_function(name: str, arguments: list[Expression]) -> Expression:
    match name, arguments:
        case "I", [x]:
            return x
        case "log" | "exp", [x]:
            return _apply_operator(name, x)
        case "log", [x, base]:
            return _apply_operator("/", _apply_operator("log", x), _apply_operator("log", base))
        case "log2" | "log10", [x]:
            return _apply_function("log", [x, float(name[3:])])
        case "log1p", [x]:
            return _apply_operator("log", _apply_operator("+", x, 1.0))
        case "sqrt", [x]:
            return _apply_operator("pow", x, 0.5)
        case "abs", [x]:
            return _fold_constant(Piecewise(x, (0.0,), ((0.0, -1.0), (0.0, 1.0))))
        case "pmin" | "pmax", [x, y]:
            values = (1, 0) if name == "pmin" else (0, 1)  # by whether x < y
            # Each operand is multiplied by 0 or 1, so the result is exact.
            is_x = _fold_constant(make_step(_apply_operator("-", x, y), [0], values))
            return _apply_operator("+", _apply_operator("*", is_x, x), _apply_operator("*", _negate_condition(is_x), y))
    if name in _TOP_LEVEL_FUNCTIONS:
        raise ValueError(f"{name}() cannot be inside another function or operator")
    raise ValueError(f"{name}() has the wrong number of arguments")


def _fold_constant(node: Operation | Piecewise) -> Expression:
    if not all(isinstance(operand, float) for operand in node.operands):
        return node
    if not math.isfinite(value := float(Evaluator({}).evaluate_expression(node))):
        raise ValueError("a constant in it is undefined or infinite")
    return value


def _apply_operator(operator: str, *operands: Expression) -> Expression:
    return _fold_constant(Operation(operator, operands))


def _raise_to_power(base: Expression, exponent: Expression) -> Expression:
    if not (isinstance(exponent, float) and exponent.is_integer() and 0 < abs(exponent) <= _MAX_MULTIPLIED_EXPONENT):
        return _apply_operator("pow", base, exponent)
    if exponent < 0:
        return _apply_operator("/", 1.0, _raise_to_power(base, -exponent))
    if exponent == 1:
        return base
    root = _raise_to_power(base, exponent // 2)
    square = _apply_operator("*", root, root)
    return _apply_operator("*", square, base) if exponent % 2 else square


def _test_equality(left: Expression, right: Expression) -> Expression:
    negative_distance = Piecewise(_apply_operator("-", left, right), (0.0,), ((0.0, 1.0), (0.0, -1.0)))
    return _fold_constant(make_step(_fold_constant(negative_distance), [0], [0, 1]))


def _negate_condition(condition: Expression) -> Expression:
    return _fold_constant(make_step(condition, [1], [1, 0]))


def _count_conditions(conditions: list[Expression], needs_all: bool) -> Expression:
    """Return whether all of `conditions` are true, or whether any is."""
    if len(conditions) == 1:
        return conditions[0]
    total = reduce(lambda left, right: _apply_operator("+", left, right), conditions)
    return _fold_constant(make_step(total, [len(conditions) if needs_all else 1], [0, 1]))


def _find_level_code(node: CategoricalInput, value: object) -> int:
    assert isinstance(value, Value | int)
    if (code := node.find_code(value)) < 0:
        raise ValueError(f"{value!r} is not a level of {node.name!r}, which has {format_list(node.levels)}")
    return code


def _convert_to_number(node: Input) -> Expression:
    """A categorical column whose levels are all numbers, or booleans, has their values."""
    if not isinstance(node, CategoricalInput):
        return node
    keys = list(map(get_value_key, node.levels))
    values = [_BOOLEAN_NUMBERS.get(key, DecimalSeparator(".").parse_number(key)) for key in keys]
    for level, value in zip(node.levels, values, strict=True):
        if value is None or not math.isfinite(value):
            raise ValueError(f"it needs numbers, but {node.name!r} is categorical, with the level {level!r}")
    return make_step(node, range(1, len(values)), values)
