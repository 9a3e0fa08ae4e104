"""Builds each factor of a formula, learning its knots or centers from the training rows."""

import ast
import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from berkson.encoding.algebra import make_step
from berkson.encoding.expressions import Expression, Operation, Piecewise, check_expression_size
from berkson.encoding.formula.arithmetic import ExpressionBuilder, is_condition
from berkson.encoding.formula.bases import build_b_splines, build_natural_splines
from berkson.encoding.formula.parsing import FactorSyntax, get_function_name
from berkson.encoding.formula.samples import Sample
from berkson.encoding.terms import MAX_DEGREE, CategoricalFactor, Factor, NumericFactor
from berkson.io.values import format_value

MAX_DEGREES_OF_FREEDOM = 100  # of a spline or cut()
_MIN_RANGE, _MAX_RANGE = 1e-25, 1e25  # of a basis's operand, whose powers up to MAX_DEGREE must be representable
_MIN_RELATIVE_PIVOT = 1e-9  # below this, a power is a combination of the lower ones, apart from rounding

# The parameters that may be positional, and then those that must be named.
_PARAMETERS = {
    "C": (["x", "reference"], ["ref"]),
    "Treatment": (["reference"], []),
    "offset": (["x"], []),
    "poly": (["x", "degree"], ["raw"]),
    "ns": (["x", "df", "knots"], ["boundary_knots"]),
    "bs": (["x", "df", "knots", "degree"], ["boundary_knots"]),
    "cut": (["x", "breaks", "labels"], ["right", "include_lowest"]),
}


def bind_arguments(call: ast.expr) -> dict[str, ast.expr]:
    """Return the arguments of a call by parameter name."""
    assert isinstance(call, ast.Call) and isinstance(call.func, ast.Name)
    positional, named = _PARAMETERS[call.func.id]
    arguments = dict(zip(positional, call.args, strict=False)) | {str(item.arg): item.value for item in call.keywords}
    is_valid = len(arguments) == len(call.args) + len(call.keywords) and positional[0] in arguments
    if not is_valid or not arguments.keys() <= {*positional, *named}:
        raise ValueError(f"the call must match {call.func.id}({', '.join([*positional, *(f'{n}=' for n in named)])})")
    return arguments


def get_reference_level(call: ast.expr) -> object:
    """Return the level that ``C(x, "a")`` or ``C(x, Treatment("a"))`` names, or None."""
    arguments = bind_arguments(call)
    node = arguments.get("reference", arguments.get("ref"))
    if node is not None and get_function_name(node) == "Treatment":
        node = bind_arguments(node)["reference"]
    return None if node is None else _read_constant(node)


def _read_constant(node: ast.expr) -> Any:
    match node:
        case ast.Constant(value):
            return value
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
            return -number
        case ast.List(items):
            return list(map(_read_constant, items))
    raise ValueError(f"{ast.unparse(node)} must be a constant, such as 3, 'north' or [20, 40]")


def _validate_integer(name: str, value: Any, lower: int, upper: int) -> int:
    if type(value) is not int or not lower <= value <= upper:
        raise ValueError(f"{name} must be an integer from {lower} to {upper}, not {value!r}")
    return value


def _validate_numbers(name: str, value: Any) -> list[float]:
    values = value if isinstance(value, list) else [value]
    if len(values) > MAX_DEGREES_OF_FREEDOM or not set(map(type, values)) <= {int, float}:
        raise ValueError(f"{name} must be a list of up to {MAX_DEGREES_OF_FREEDOM} numbers")
    return sorted(map(float, values))


def _validate_boolean(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"{name} must be True or False, not {value!r}")
    return value


def build_factor(
    syntax: FactorSyntax, builder: ExpressionBuilder, make_sample: Callable[[Expression], Sample]
) -> Factor:
    """Build any factor except a categorical column."""
    name, tree = syntax.text, syntax.tree
    if syntax.function == "C":
        tree = bind_arguments(tree)["x"]
        if get_reference_level(syntax.tree) is not None or not (is_condition(tree) or get_function_name(tree) == "cut"):
            raise ValueError("C() takes a column and its reference level, a condition or cut()")
    function = get_function_name(tree)
    if function not in ("poly", "ns", "bs", "cut"):
        expression = builder.build_variable_expression(tree)
        if is_condition(tree):
            return CategoricalFactor(name, expression, ("False", "True"))
        return NumericFactor(name, (expression,))
    arguments = bind_arguments(tree)
    x = builder.build_variable_expression(arguments.pop("x"))
    options = {key: _read_constant(node) for key, node in arguments.items()}
    if function == "cut":
        code, levels = _build_intervals(x, make_sample(x), **options)
        check_expression_size(code)
        return CategoricalFactor(name, code, levels)
    builders: dict[str, Callable[..., tuple[Expression, ...]]]
    builders = {"poly": _build_polynomials, "ns": _build_ns, "bs": _build_bs}
    with np.errstate(all="ignore"):  # each basis is checked
        columns = builders[function](x, make_sample(x), **options)
    check_expression_size(columns[-1])
    return NumericFactor(name, columns)


def _check_range(lower: float, upper: float) -> None:
    if lower == upper:
        raise ValueError(f"its argument is {format_value(lower)} in every usable row")
    if not _MIN_RANGE < upper - lower < _MAX_RANGE:
        raise ValueError(f"its range, from {lower:g} to {upper:g}, is too large or too small; change its units")


def _build_polynomials(x: Expression, sample: Sample, degree: Any = 1, raw: Any = False) -> tuple[Expression, ...]:
    """Return polynomials that are orthonormal, and orthogonal to a constant, in the training rows."""
    degree = _validate_integer("degree", degree, 1, MAX_DEGREE)
    if _validate_boolean("raw", raw):
        return tuple(Piecewise(x, (), ((*[0.0] * power, 1.0),)) for power in range(1, degree + 1))
    moments = sample.moments
    _check_range(moments.minimum, moments.maximum)
    centered = Operation("-", (x, moments.total / moments.count))
    scaled = Operation("*", (centered, 1 / (moments.maximum - moments.minimum)))
    triangle = sample.factor_powers(scaled, degree)
    pivots = triangle.diagonal()
    if not (abs(pivots) > _MIN_RELATIVE_PIVOT * np.linalg.norm(triangle, axis=0)).all():
        raise ValueError("the degree must be less than the number of distinct values")
    inverse = np.linalg.inv(triangle) * np.sign(pivots)
    return tuple(Piecewise(scaled, (), (tuple(inverse[: j + 1, j].tolist()),)) for j in range(1, degree + 1))


def _build_ns(x: Expression, sample: Sample, **options: Any) -> tuple[Expression, ...]:
    return build_natural_splines(x, _choose_knots(sample, 1, **options))


def _build_bs(x: Expression, sample: Sample, degree: Any = 3, **options: Any) -> tuple[Expression, ...]:
    degree = _validate_integer("degree", degree, 1, MAX_DEGREE)
    return build_b_splines(x, _choose_knots(sample, degree, **options), degree)


def _choose_knots(
    sample: Sample, min_df: int, df: Any = None, knots: Any = None, boundary_knots: Any = None
) -> list[float]:
    """Return the sorted knots, with the boundary knots. A basis without interior knots has `min_df` columns."""
    if boundary_knots is None:
        lower, upper = sample.moments.minimum, sample.moments.maximum
    elif len(bounds := _validate_numbers("boundary_knots", boundary_knots)) == 2 and bounds[0] < bounds[1]:
        lower, upper = bounds
        sample = sample.restrict_range(lower, upper)
    else:
        raise ValueError("boundary_knots must be two different numbers")
    _check_range(lower, upper)
    if knots is not None:
        interior = _validate_numbers("knots", knots)
        if df is not None and df != min_df + len(interior):
            raise ValueError(f"with these knots, df is {min_df + len(interior)}, not {df!r}; omit df")
        if not all(lower < knot < upper for knot in interior):
            raise ValueError(f"knots must be between the boundary knots, {lower:g} and {upper:g}")
        return [lower, *interior, upper]
    count = 0 if df is None else _validate_integer("df", df, min_df, MAX_DEGREES_OF_FREEDOM) - min_df
    interior = sample.compute_quantiles([index / (count + 1) for index in range(1, count + 1)])
    if interior and (interior[-1] == lower or interior[0] == upper):
        raise ValueError(f"every quantile knot is {interior[0]:g}, the end of its range; specify knots=[...]")
    # Ties can put a knot on the boundary. As in R, it moves an eighth of the way to the next one.
    if interior and interior[0] == lower:
        moved = lower + (min(knot for knot in interior if knot > lower) - lower) / 8
        interior = [max(knot, moved) for knot in interior]
    if interior and interior[-1] == upper:
        moved = upper - (upper - max(knot for knot in interior if knot < upper)) / 8
        interior = [min(knot, moved) for knot in interior]
    return [lower, *interior, upper]


def _build_intervals(
    x: Expression,
    sample: Sample,
    breaks: Any = None,
    labels: Any = None,
    right: Any = True,
    include_lowest: Any = False,
) -> tuple[Expression, tuple[str, ...]]:
    """Return the code and the names of the intervals. A number of intervals divides the training range equally."""
    right, include_lowest = _validate_boolean("right", right), _validate_boolean("include_lowest", include_lowest)
    if isinstance(breaks, list):
        edges = _validate_numbers("breaks", breaks)
        texts = list(map(format_value, edges))
    else:
        count = _validate_integer("breaks, unless it is a list,", breaks, 2, MAX_DEGREES_OF_FREEDOM)
        _check_range(lower := sample.moments.minimum, upper := sample.moments.maximum)
        edges = [-math.inf, *np.linspace(lower, upper, count + 1)[1:-1].tolist(), math.inf]
        texts = _format_distinct_numbers(edges)
    if len(edges) < 3 or len(set(edges)) < len(edges):
        raise ValueError("breaks must be three or more different numbers; -Inf and Inf are allowed")
    levels = [f"({low}, {high}]" if right else f"[{low}, {high})" for low, high in pairwise(texts)]
    if include_lowest:
        levels[0], levels[-1] = "[" + levels[0][1:], levels[-1][:-1] + "]"
    if labels is not None:
        if not isinstance(labels, list) or not len(levels) == len(labels) == len(set(map(str, labels))):
            raise ValueError(f"labels must be a list of {len(levels)} different names, one for each interval")
        levels = list(map(str, labels))

    # A step function's intervals include their left ends, so intervals that include their right ends are mirrored.
    codes: list[int | None] = [None, *range(len(levels)), None]
    negated = Operation("-", (0.0, x))
    operand, opposite = (negated, x) if right else (x, negated)
    if right:
        edges, codes = [-edge for edge in reversed(edges)], codes[::-1]
    if include_lowest and math.isfinite(edges[-1]):  # a summand of 0, which is undefined only beyond that edge
        operand = Operation("+", (operand, make_step(opposite, [-edges[-1]], [None, 0])))
        edges[-1] = math.inf
    start, stop = int(math.isinf(edges[0])), int(math.isinf(edges[-1]))
    return make_step(operand, edges[start : len(edges) - stop], codes[start : len(codes) - stop]), tuple(levels)


def _format_distinct_numbers(values: Sequence[float]) -> list[str]:
    texts = [f"{value:.6g}" for value in values]
    return texts if len(set(texts)) == len(texts) else list(map(format_value, values))
