"""Building, differentiating and serializing expressions."""

from collections.abc import Iterable
from typing import Any

from berkson.encoding.expressions import Expression, Input, NumericInput, Operation, Piecewise


def add_nodes(left: Expression, right: Expression) -> Expression:
    return right if left == 0 else left if right == 0 else Operation("+", (left, right))


def subtract_nodes(left: Expression, right: Expression) -> Expression:
    return left if right == 0 else Operation("-", (left, right))


def multiply_nodes(left: Expression, right: Expression) -> Expression:
    return right if left == 1 else left if right == 1 else Operation("*", (left, right))


def make_step(operand: Expression, breaks: Iterable[float], values: Iterable[float | None]) -> Piecewise:
    """Return the step function that changes to its next value at each break. It is undefined where that is None."""
    pieces = tuple(() if value is None else (float(value),) for value in values)
    return Piecewise(operand, tuple(map(float, breaks)), pieces)


def differentiate_expression(node: Expression, variable: NumericInput) -> Expression:
    """Return the derivative, which is the constant 0 if it is zero everywhere. At a break, it is the right-hand one."""
    if not isinstance(node, Operation | Piecewise):
        return int(node == variable)
    derivatives = [differentiate_expression(operand, variable) for operand in node.operands]
    total: Expression = 0
    for derivative, partial in zip(derivatives, _list_partial_derivatives(node), strict=True):
        if derivative != 0 and partial != 0:
            total = add_nodes(total, multiply_nodes(partial, derivative))
    return total


def _list_partial_derivatives(node: Operation | Piecewise) -> tuple[Expression, ...]:
    """Return the derivative of `node` with respect to each of its operands."""
    if isinstance(node, Piecewise):
        derivatives = [tuple(power * value for power, value in enumerate(piece))[1:] for piece in node.pieces]
        pieces = tuple(new or (old and (0.0,)) for new, old in zip(derivatives, node.pieces, strict=True))
        return (node._replace(pieces=pieces) if any(derivatives) else 0,)
    first, last = node.operands[0], node.operands[-1]
    partials: dict[str, tuple[Expression, ...]] = {
        "+": (1, 1),
        "-": (1, -1),
        "*": (last, first),
        "/": (Operation("/", (1.0, last)), subtract_nodes(0.0, Operation("/", (node, last)))),
        "pow": (
            multiply_nodes(last, Operation("pow", (first, subtract_nodes(last, 1.0)))),
            multiply_nodes(node, Operation("log", (first,))),
        ),
        "log": (Operation("/", (1.0, first)),),
        "exp": (node,),
    }
    return partials[node.operator]


def serialize_expression(node: Expression) -> Any:
    """Return JSON values: a number, an input's name, or a list that starts with an operator."""
    if isinstance(node, Piecewise):
        return ["piecewise", serialize_expression(node.operand), node.breaks, node.pieces]
    if isinstance(node, Operation):
        return [node.operator, *map(serialize_expression, node.operands)]
    return node.name if isinstance(node, Input) else node
