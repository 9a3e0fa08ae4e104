"""The expression graph: scalar functions of one raw row.

A node is an input, a constant (a Python number), an `Operation` or a `Piecewise` polynomial. Nodes are immutable and
hashable, and hold no code. An operation is undefined (NaN) if an operand is, or if it is outside its domain.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from berkson.data.matrices import Floats, Integers
from berkson.io.table import Table
from berkson.io.values import Value, get_exact_text, get_missing_keys, get_value_key

MISSING_CODE, UNSEEN_CODE = -1, -2  # the level codes of a missing value, and of a level not seen in training
_BOOLEAN_SYNONYMS = {"true": "1", "false": "0"}  # databases and spreadsheets convert between these

# Of one expression, counted as a tree. They bound the recursion, and the size of exported code.
MAX_DEPTH, MAX_NODE_COUNT = 50, 1000


@dataclass(frozen=True)
class NumericInput:
    """The value of a numeric column. `fill_value` replaces a missing value."""

    name: str
    fill_value: float | None = None
    na_values: tuple[str, ...] | None = None  # the missing codes in training, unless they were the default ones

    def encode_column(self, table: Table) -> Floats:
        """Return the values, with NaN where they are missing and not imputed."""
        values = table.get_numbers(self.name)
        if self.fill_value is None or (is_missing := table.get_missing_mask(self.name)) is None:
            return values
        return np.where(is_missing, self.fill_value, values)


@dataclass(frozen=True)
class CategoricalInput:
    """The level code of a categorical column: the index of its value in `levels`.

    A value is looked up in `exact_code_of` as written, and then in `code_of` by its normalized key.
    """

    name: str
    levels: list[Value] = field(hash=False)
    fill_value: str | None = None  # the level that replaces a missing value
    na_values: tuple[str, ...] | None = None  # the missing codes in training, unless they were the default ones

    @cached_property
    def _missing_keys(self) -> frozenset[str]:
        return get_missing_keys(self.na_values) | {"nan"}  # the key of a floating-point null

    @cached_property
    def _level_keys(self) -> list[str | None]:
        """Each level's key, or None if it is also the key of another level or of a missing value."""
        keys = list(map(get_value_key, self.levels))
        counts = Counter([*keys, *self._missing_keys])
        return [key if counts[key] == 1 else None for key in keys]

    @cached_property
    def exact_code_of(self) -> dict[str, int]:
        """The code of each level that its key does not identify, such as AA beside Aa, or a declared NA."""
        texts = list(map(get_exact_text, self.levels))
        # With a decimal comma, 3,1 and 3,10 have the same key in their source.
        comma_keys = {code: get_value_key(text.replace(",", ".")) for code, text in enumerate(texts) if "," in text}
        counts = Counter(comma_keys.values())
        codes = [code for code, key in enumerate(self._level_keys) if key is None]
        return {texts[code]: code for code in codes + [code for code, key in comma_keys.items() if counts[key] > 1]}

    @cached_property
    def code_of(self) -> dict[str, int]:
        """The code for each key that identifies a level or a missing value."""
        codes = {key: code for code, key in enumerate(self._level_keys) if key is not None}
        if codes.keys() - {"missing"} == _BOOLEAN_SYNONYMS.keys():
            codes |= {number: codes[boolean] for boolean, number in _BOOLEAN_SYNONYMS.items()}
        elif codes.keys() - {"missing"} == set(_BOOLEAN_SYNONYMS.values()):
            codes |= {boolean: codes[number] for boolean, number in _BOOLEAN_SYNONYMS.items()}
        missing_code = MISSING_CODE
        if (fill := self.fill_value) is not None:
            missing_code = self.exact_code_of.get(fill, codes.get(get_value_key(fill), MISSING_CODE))
        return dict.fromkeys(sorted(self._missing_keys), missing_code) | codes

    def find_code(self, value: Value) -> int:
        """Return one value's level code, MISSING_CODE or UNSEEN_CODE."""
        if self.exact_code_of and (code := self.exact_code_of.get(get_exact_text(value))) is not None:
            return code
        return self.code_of.get(get_value_key(value), UNSEEN_CODE)

    def encode_column(self, table: Table) -> Integers:
        """Return each row's level code, MISSING_CODE or UNSEEN_CODE."""
        column = table.get_dictionary_column(self.name)
        code_of = self.code_of
        codes = np.array([code_of.get(key, UNSEEN_CODE) for key in column.keys], np.int32)
        if column.na_values:
            codes[column.is_missing] = code_of[""]
        if exact_code_of := self.exact_code_of:
            codes = np.array(list(map(exact_code_of.get, column.exact_texts, codes.tolist())), np.int32)
        return codes.take(column.codes)


class Operation(NamedTuple):
    operator: str  # a key of OPERATORS
    operands: tuple["Expression", ...]


class Piecewise(NamedTuple):
    """A piecewise polynomial of one operand x: a spline, a step function, a lookup by level code, or `abs`.

    Piece i applies where ``breaks[i - 1] <= x < breaks[i]``, so there is one more piece than there are breaks. It
    holds the coefficients of ascending powers of ``x - origins[i]``. An empty piece is outside the domain.
    """

    operand: "Expression"
    breaks: tuple[float, ...]
    pieces: tuple[tuple[float, ...], ...]

    @property
    def operands(self) -> tuple["Expression"]:
        return (self.operand,)

    @property
    def origins(self) -> tuple[float, ...]:
        """The lower end of each piece; the upper end for the first, which has no other."""
        return (self.breaks[0], *self.breaks) if self.breaks else (0.0,)

    def build_table(self) -> Floats:
        """Return the pieces as the rows of an array, padded with zeros. An empty piece is NaN."""
        width = max(1, *map(len, self.pieces))
        return np.array([(*piece, *[0.0 if piece else np.nan] * (width - len(piece))) for piece in self.pieces], float)


Input = NumericInput | CategoricalInput
Expression = Input | Operation | Piecewise | int | float


def _compute_power(base: Any, exponent: Any) -> Any:
    return np.where((base >= 0) & (exponent == exponent), np.asarray(base, float) ** exponent, np.nan)


OPERATORS: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "pow": _compute_power,  # of a base that is not negative
    "log": np.log,
    "exp": np.exp,
}
UNARY_OPERATORS = frozenset({"log", "exp"})  # the others have two operands
PARTIAL_OPERATORS = frozenset({"/", "pow", "log", "exp"})  # undefined wherever the result is not finite


def walk_expression(root: Expression | None) -> Iterator[Expression]:
    """Iterate over the nodes of the tree, each after its operands."""
    nodes, stack = [], [] if root is None else [root]
    while stack:
        nodes.append(node := stack.pop())
        stack += getattr(node, "operands", ())
    return reversed(nodes)


def find_inputs(node: Expression | None) -> list[Input]:
    return [leaf for leaf in walk_expression(node) if isinstance(leaf, Input)]


def list_steps(roots: Iterable[Expression | None]) -> list[Operation | Piecewise]:
    """Return the distinct operations under `roots`, each after its operands."""
    nodes = (node for root in roots for node in walk_expression(root) if isinstance(node, Operation | Piecewise))
    return list(dict.fromkeys(nodes))


def check_expression_size(root: Expression) -> None:
    """Raise ValueError if `root` exceeds MAX_DEPTH or MAX_NODE_COUNT. The time is bounded, whatever its size."""
    level, node_count = [root], 0
    for _ in range(MAX_DEPTH):
        node_count += len(level)
        if node_count > MAX_NODE_COUNT:
            raise ValueError(f"the expression has more than {MAX_NODE_COUNT:,} nodes, the limit")
        level = [operand for node in level if isinstance(node, Operation | Piecewise) for operand in node.operands]
        if not level:
            return
    raise ValueError(f"the expression is nested more than {MAX_DEPTH} deep, the limit")


class Evaluator:
    """Evaluates expressions with NumPy. `values` has an array, or a scalar, for each input."""

    def __init__(self, values: Mapping[Input, Any]) -> None:
        self._values = values
        # The columns of a spline share their locations, and interactions reuse the columns.
        self._locations: dict[tuple[Expression, tuple[float, ...]], tuple[Any, Any]] = {}
        self._results: dict[Piecewise, Any] = {}

    def evaluate_expression(self, node: Expression) -> Any:
        """Return the value of `node`, which is NaN where it is undefined. The caller must not modify it."""
        if not isinstance(node, Operation | Piecewise):
            return self._values[node] if isinstance(node, Input) else node
        with np.errstate(all="ignore"):
            if isinstance(node, Piecewise):
                if (result := self._results.get(node)) is None:
                    result = self._results[node] = self._evaluate_piecewise(node)
                return result
            result = OPERATORS[node.operator](*map(self.evaluate_expression, node.operands))
        if node.operator in PARTIAL_OPERATORS and (is_infinite := np.isinf(result)).any():
            return np.where(is_infinite, np.nan, result)
        return result

    def evaluate_code(self, node: Expression) -> Any:
        """Return the integer value of `node`, which is negative where it is undefined."""
        code = np.asarray(self.evaluate_expression(node))
        return code if code.dtype.kind == "i" else np.fmax(code, MISSING_CODE).astype(np.int32)

    def _evaluate_piecewise(self, node: Piecewise) -> Any:
        if (key := (node.operand, node.breaks)) not in self._locations:
            x = self.evaluate_expression(node.operand)
            indices = np.searchsorted(node.breaks, x, "right")
            self._locations[key] = indices, x - np.take(node.origins, indices)
        indices, distances = self._locations[key]
        *lower_terms, leading_term = node.build_table().T
        result = leading_term.take(indices)
        for coefficients in reversed(lower_terms):
            result *= distances
            result += coefficients.take(indices)
        return result if lower_terms else result + 0 * distances  # which propagates NaN
