"""The statistics of an expression over the training rows, which need not fit in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from berkson.data.matrices import Floats
from berkson.encoding.accumulators import Chunks, run_accumulators
from berkson.encoding.design import check_defined
from berkson.encoding.expressions import Evaluator, Expression, find_inputs
from berkson.encoding.medians import WeightedValues, select_order_statistics
from berkson.encoding.row_filter import RowFilter
from berkson.io.table import Table


@dataclass(frozen=True)
class Selector:
    """Selects the values of `expression` in the usable rows. It is pickled for Dask."""

    term_name: str
    expression: Expression
    row_filter: RowFilter
    has_counts: bool  # only frequency weights apply: a row counts as that many rows
    bounds: tuple[float, float] | None = None

    def select_values(self, table: Table) -> WeightedValues:
        rows, weights = self.row_filter.select_rows(table)
        inputs = {node: node.encode_column(table) for node in find_inputs(self.expression)}
        values = Evaluator(inputs).evaluate_expression(self.expression)
        check_defined(self.term_name, self.expression, values, table, rows)
        if self.bounds:
            rows &= (self.bounds[0] <= values) & (values <= self.bounds[1])
        return values[rows], weights[rows] if self.has_counts and weights is not None else None

    def select_named_values(self, table: Table) -> Iterator[tuple[str, WeightedValues]]:
        yield self.term_name, self.select_values(table)


@dataclass
class Moments:
    selector: Selector
    count: float = 0
    total: float = 0
    minimum: float = np.inf
    maximum: float = -np.inf

    def add_table(self, table: Table) -> None:
        values, weights = self.selector.select_values(table)
        with np.errstate(over="ignore", invalid="ignore"):  # the caller rejects so large a range
            count, total = (len(values), values.sum()) if weights is None else (weights.sum(), weights @ values)
        extremes = values.min(initial=np.inf), values.max(initial=-np.inf)
        self.merge_from(type(self)(self.selector, *map(float, (count, total, *extremes))))

    def merge_from(self, other: Self) -> None:
        self.count, self.total = self.count + other.count, self.total + other.total
        self.minimum, self.maximum = min(self.minimum, other.minimum), max(self.maximum, other.maximum)


@dataclass
class _VandermondeFactor:
    """The triangular factor of the QR factorization of the matrix of powers."""

    selector: Selector
    triangle: Floats

    def add_table(self, table: Table) -> None:
        values, weights = self.selector.select_values(table)
        powers = np.empty((len(self.triangle), len(values)))
        powers[0] = 1 if weights is None else np.sqrt(weights)
        for power in range(1, len(powers)):
            np.multiply(powers[power - 1], values, out=powers[power])
        self._append_rows(powers.T)

    def merge_from(self, other: Self) -> None:
        self._append_rows(other.triangle)

    def _append_rows(self, rows: Floats) -> None:
        self.triangle = np.asarray(np.linalg.qr(np.hstack([self.triangle.T, rows.T]).T, "r"))


class Sample:
    """The values of one expression in the usable training rows."""

    def __init__(self, chunks: Chunks, selector: Selector) -> None:
        self._chunks, self._selector = chunks, selector

    @cached_property
    def moments(self) -> Moments:
        return run_accumulators(self._chunks, [Moments(self._selector)], in_order=True)[0]

    def restrict_range(self, lower: float, upper: float) -> "Sample":
        return Sample(self._chunks, replace(self._selector, bounds=(lower, upper)))

    def compute_quantiles(self, fractions: Sequence[float]) -> list[float]:
        """Interpolate linearly between order statistics, as R and NumPy do by default."""
        if not fractions:
            return []
        if not self.moments.count:
            raise ValueError("no training value is between its boundary knots")
        fractional_ranks = np.array(fractions) * max(self.moments.count - 1, 0)
        ranks = np.floor(fractional_ranks)
        statistics = select_order_statistics(
            self._chunks, self._selector.select_named_values, self._selector.term_name, [*ranks, *(ranks + 1)]
        )
        lower, upper = np.reshape(statistics, (2, -1))
        quantiles: list[float] = (lower + (fractional_ranks - ranks) * (upper - lower)).tolist()
        return quantiles

    def factor_powers(self, expression: Expression, degree: int) -> Floats:
        """Return R of the QR factorization of the powers of `expression`, from 0 to `degree`."""
        empty = _VandermondeFactor(replace(self._selector, expression=expression), np.zeros((degree + 1, degree + 1)))
        return run_accumulators(self._chunks, [empty], in_order=True)[0].triangle
