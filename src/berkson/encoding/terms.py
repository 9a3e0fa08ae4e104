"""Terms: named design columns, defined as expressions. Fitting, scoring and export read only that definition."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from itertools import product
from math import prod
from typing import Any, NamedTuple

from berkson.encoding.algebra import add_nodes, make_step, multiply_nodes, serialize_expression
from berkson.encoding.expressions import CategoricalInput, Expression, Input, NumericInput, find_inputs, walk_expression
from berkson.io.values import format_value

MAX_FACTORS = 10  # in one term
MAX_DEGREE = 10  # of a polynomial or a spline
# Nodes and pieces, over all column groups. Products repeat their factors, so a short formula or file can define many.
MAX_TOTAL_SIZE = 2_000_000


class ColumnGroup(NamedTuple):
    """Adjacent design columns, of which at most one is non-zero in any row.

    Without `code`, there is one column, equal to `factor`. With it, column j (from 1 to `width`) equals `factor`
    where `code` is j, and 0 elsewhere; code 0 is the reference. A `factor` of None means 1. The group's contribution
    to a raw prediction is therefore one coefficient, looked up by `code`, times `factor`.
    """

    factor: Expression | None = None
    code: Expression | None = None
    width: int = 1


class Term(ABC):
    name: str  # its label in a joint test, such as "race:smoke" or "ns(age, 3)"

    @property
    def inputs(self) -> list[Input]:
        """The distinct inputs that the term reads. A plain feature is its own input."""
        assert isinstance(self, Input)
        return [self]

    def list_reference_levels(self) -> list[tuple[str, str]]:
        """Return the name of each categorical factor that has a reference level, with that level."""
        return []

    def count_columns(self) -> int:
        return len(self.get_column_names())

    @abstractmethod
    def get_column_names(self) -> list[str]:
        """Return the name of each design column."""

    @abstractmethod
    def build_groups(self) -> list[ColumnGroup]:
        """Return the definitions of the design columns, in the order of their names."""

    @abstractmethod
    def serialize_term(self) -> dict[str, Any]:
        """Return the term's record in a model file."""


def serialize_na_values(node: Input) -> dict[str, Any]:
    return {} if node.na_values is None else {"na_values": node.na_values}


class NumericFeature(NumericInput, Term):
    """A numeric column, used as it is."""

    def get_column_names(self) -> list[str]:
        return [self.name]

    def build_groups(self) -> list[ColumnGroup]:
        return [ColumnGroup(self)]

    def serialize_term(self) -> dict[str, Any]:
        return {"name": self.name, "kind": "number", "fill": self.fill_value} | serialize_na_values(self)


class CategoricalFeature(CategoricalInput, Term):
    """A categorical column, with an indicator for each level after the first, which is the reference."""

    def get_column_names(self) -> list[str]:
        return [f"{self.name}={format_value(level)}" for level in self.levels[1:]]

    def list_reference_levels(self) -> list[tuple[str, str]]:
        return [(self.name, format_value(self.levels[0]))]

    def build_groups(self) -> list[ColumnGroup]:
        return [ColumnGroup(code=self, width=len(self.levels) - 1)]

    def serialize_term(self) -> dict[str, Any]:
        record = {"name": self.name, "kind": "category", "levels": self.levels, "fill": self.fill_value}
        return record | serialize_na_values(self)


class NumericFactor(NamedTuple):
    """A factor of a formula with one or more numeric columns, such as ``log(income)`` or ``ns(age, 3)``."""

    name: str
    columns: tuple[Expression, ...]

    def get_column_names(self) -> list[str]:
        count = len(self.columns)
        return [self.name] if count == 1 else [f"{self.name}[{number}]" for number in range(1, count + 1)]

    def serialize_factor(self) -> dict[str, Any]:
        return {"name": self.name, "columns": list(map(serialize_expression, self.columns))}


class CategoricalFactor(NamedTuple):
    """A factor of a formula with an indicator for each level, except the first if it `has_reference`."""

    name: str
    code: Expression  # an index into `levels`: a categorical input, or a step function
    levels: tuple[str, ...]
    has_reference: bool = True

    def get_column_names(self) -> list[str]:
        return [f"{self.name}={level}" for level in self.levels[self.has_reference :]]

    def serialize_factor(self) -> dict[str, Any]:
        code = serialize_expression(self.code)
        return {"name": self.name, "code": code, "levels": self.levels, "reference": self.has_reference}


Factor = NumericFactor | CategoricalFactor


@dataclass(frozen=True)
class ProductTerm(Term):
    """A term of a formula: every product of one column from each of its factors."""

    name: str
    factors: tuple[Factor, ...]

    @property
    def _roots(self) -> list[tuple[Expression, ...]]:
        """The expressions of each factor."""
        return [factor.columns if isinstance(factor, NumericFactor) else (factor.code,) for factor in self.factors]

    @property
    def inputs(self) -> list[Input]:
        return list(dict.fromkeys(leaf for nodes in self._roots for node in nodes for leaf in find_inputs(node)))

    def list_reference_levels(self) -> list[tuple[str, str]]:
        factors = (factor for factor in self.factors if isinstance(factor, CategoricalFactor))
        return [(factor.name, factor.levels[0]) for factor in factors if factor.has_reference]

    def count_columns(self) -> int:
        return prod(
            len(factor.columns) if isinstance(factor, NumericFactor) else len(factor.levels) - factor.has_reference
            for factor in self.factors
        )

    def count_nodes(self) -> int:
        """Return the number of nodes and pieces in all of the term's groups, without building them."""
        group_count = prod(map(len, self._roots))
        return sum(
            group_count // len(nodes) * len(getattr(node, "pieces", [node]))
            for nodes in self._roots
            for root in nodes
            for node in walk_expression(root)
        )

    def get_column_names(self) -> list[str]:
        # From the slowest to the fastest varying: levels are fastest, since they form a group; then as in R.
        order = sorted(range(len(self.factors)), key=lambda i: (isinstance(self.factors[i], CategoricalFactor), -i))
        indices = [order.index(index) for index in range(len(order))]
        combinations = product(*(self.factors[index].get_column_names() for index in order))
        return [":".join([names[index] for index in indices]) for names in combinations]

    def build_groups(self) -> list[ColumnGroup]:
        code, width = self._build_code()
        columns = [factor.columns for factor in reversed(self.factors) if isinstance(factor, NumericFactor)]
        factors = (reduce(multiply_nodes, nodes) if nodes else None for nodes in product(*columns))
        return [ColumnGroup(factor, code, width) for factor in factors]

    def _build_code(self) -> tuple[Expression | None, int]:
        """Return the code of the combination of levels, which is 0 if any is a reference, and its maximum."""
        factors = [factor for factor in self.factors if isinstance(factor, CategoricalFactor)]
        if len(factors) == 1 and factors[0].has_reference:
            return factors[0].code, len(factors[0].levels) - 1
        code: Expression = 0
        first_code, width = 1, 1
        for factor in factors:
            code = add_nodes(code, multiply_nodes(width, factor.code))
            first_code -= width * factor.has_reference
            width *= len(factor.levels) - factor.has_reference
        code = add_nodes(code, first_code)
        for factor in factors:
            if factor.has_reference:
                code = multiply_nodes(code, make_step(factor.code, [1], [0, 1]))
        return code if factors else None, width

    def serialize_term(self) -> dict[str, Any]:
        return {"name": self.name, "kind": "product", "factors": [factor.serialize_factor() for factor in self.factors]}


def check_total_size(terms: Iterable[Term]) -> None:
    size = 0
    for term in terms:
        if isinstance(term, ProductTerm) and (size := size + term.count_nodes()) > MAX_TOTAL_SIZE:
            raise ValueError(f"with term {term.name!r}, the columns have more than {MAX_TOTAL_SIZE:,} nodes, the limit")
