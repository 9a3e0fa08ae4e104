"""What the translators share: infix expressions, and level matching for languages without Unicode case folding."""

import string
import unicodedata
from collections.abc import Callable, Mapping

from berkson.encoding.expressions import (
    PARTIAL_OPERATORS,
    CategoricalInput,
    Expression,
    Operation,
    Piecewise,
    list_steps,
)
from berkson.encoding.scorer import Graph
from berkson.io.values import DecimalSeparator, format_value

_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


def assign_variables(graph: Graph, numeric_template: str, categorical_template: str) -> dict[Expression, str]:
    """Return the source text for each input (its template, formatted with its index), and for each temporary."""
    return {
        **{node: numeric_template.format(index) for index, node in enumerate(graph.numeric_inputs)},
        **{node: categorical_template.format(index) for index, node in enumerate(graph.categorical_inputs)},
        **{node: f"u{index}" for index, node in enumerate(list_temporaries(graph))},
    }


def list_temporaries(graph: Graph) -> list[Operation | Piecewise]:
    """Return, in order of evaluation, the steps that can be undefined and their operands, which a guard repeats."""
    steps = list_steps(node for _, *nodes in graph.summands for node in nodes)
    guarded = [step for step in steps if isinstance(step, Piecewise) or step.operator in PARTIAL_OPERATORS]
    named = {*guarded, *(operand for step in guarded for operand in step.operands)}
    return [step for step in steps if step in named]


def format_float(value: float) -> str:
    return repr(float(value))


def format_expression(
    node: Expression, variables: Mapping[Expression, str], format_constant: Callable[[float], str] = format_float
) -> str:
    if isinstance(node, int | float):
        return str(node) if isinstance(node, int) else format_constant(node)
    if isinstance(node, Operation) and node not in variables:
        return format_operation(node, {}, variables, format_constant)
    return variables[node]


def format_operation(
    node: Operation,
    templates: Mapping[str, str],
    variables: Mapping[Expression, str],
    format_constant: Callable[[float], str] = format_float,
) -> str:
    """Return the definition of `node`. An operator without a template is infix."""
    operands = [format_expression(operand, variables, format_constant) for operand in node.operands]
    return templates.get(node.operator, f"({{0}} {node.operator} {{1}})").format(*operands)


def list_normalized_levels(node: CategoricalInput) -> list[tuple[int, str]]:
    """Return the code and text of each level that matches in any case. The others are in `node.exact_code_of`."""
    exact_codes = set(node.exact_code_of.values())
    return [(code, format_value(level)) for code, level in enumerate(node.levels) if code not in exact_codes]


def get_na_values(graph: Graph) -> tuple[str, ...] | None:
    """Return the missing codes of the numeric inputs, which all have the same."""
    return graph.numeric_inputs[0].na_values if graph.numeric_inputs else None


def get_codes_by_text(node: CategoricalInput) -> dict[str, int]:
    """Return the code for each trimmed, ASCII-lowercased text. A non-ASCII level is listed in its common cases."""
    codes = {key: code for key, code in node.code_of.items() if code >= 0}
    for code, level in list_normalized_levels(node):
        for text in (level, level.lower(), level.upper(), level.capitalize(), unicodedata.normalize("NFD", level)):
            for lowercase in (text.translate(_ASCII_LOWER), text.lower()):
                codes.setdefault(lowercase.strip(string.whitespace).rstrip("."), code)
    return codes


def get_codes_by_number(node: CategoricalInput) -> dict[float, int]:
    """Return the code for each numeric level, so that 1, 1.0 and +1 all match it."""
    numbers = ((DecimalSeparator(".").parse_number(key), code) for key, code in node.code_of.items() if code >= 0)
    return {number: code for number, code in numbers if number is not None and abs(number) < 2**53}
