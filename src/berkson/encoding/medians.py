"""Exact weighted medians and order statistics: by sorting in memory, and by radix selection out of core."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from berkson.data.matrices import Floats
from berkson.data.store import PartitionStore
from berkson.encoding.accumulators import Chunks, run_accumulators
from berkson.encoding.row_filter import RowFilter
from berkson.io.table import Table

WeightedValues = tuple[Floats, Floats | None]
_Selector = Callable[[Table], Iterator[tuple[str, WeightedValues]]]  # yields named columns; Dask pickles it

_DIGIT_BITS = 11  # per pass: six passes in total, with a 16 kB histogram per column
_SIGN_BIT = 1 << 63
_Side = Literal["left", "right"]
_SIDES: tuple[_Side, _Side] = "left", "right"  # of the lower and upper medians


class _Query(NamedTuple):
    """Selects the first value of a column at which the cumulative weight exceeds `rank`, or reaches it if "left"."""

    name: str
    rank: float | None  # None means half of the total weight
    side: _Side = "right"


def compute_medians(chunks: Chunks, names: Sequence[str], row_filter: RowFilter) -> dict[str, float]:
    """Each column must have a value in some usable row."""
    select = partial(_select_values, names=names, row_filter=row_filter)
    values = _run_queries(chunks, select, [_Query(name, None, side) for name in names for side in _SIDES])
    return {name: sum(values[_Query(name, None, side)] for side in _SIDES) / 2 for name in names}


def select_order_statistics(chunks: Chunks, select: _Selector, name: str, ranks: Sequence[float]) -> list[float]:
    """Return the values of the column `name` at zero-based integer `ranks`, counting each row by its weight."""
    values = _run_queries(chunks, select, [_Query(name, rank) for rank in ranks])
    return [values[_Query(name, rank)] for rank in ranks]


def _run_queries(chunks: Chunks, select: _Selector, queries: list[_Query]) -> dict[_Query, float]:
    if not queries:
        return {}
    if isinstance(chunks, PartitionStore):
        return _run_radix_selection(chunks, select, queries)
    parts, results = [dict(select(table)) for table in chunks], {}
    for name, column_queries in groupby(queries, lambda query: query.name):
        values, cumulative_weights = _sort_values([part[name] for part in parts])
        for query in column_queries:
            rank = cumulative_weights[-1] / 2 if query.rank is None else query.rank
            results[query] = float(values.take(np.searchsorted(cumulative_weights, rank, query.side), mode="clip"))
    return results


def _select_values(table: Table, names: Sequence[str], row_filter: RowFilter) -> Iterator[tuple[str, WeightedValues]]:
    """Yield each column's non-missing values in the usable rows, with their weights."""
    rows, weights = row_filter.select_rows(table)
    default_selection = slice(None) if rows.all() else rows
    for name in names:
        missing = table.get_missing_mask(name)
        selection = default_selection if missing is None else rows & ~missing
        yield name, (table.get_numbers(name)[selection], None if weights is None else weights[selection])


def _sort_values(parts: list[WeightedValues]) -> tuple[Floats, Floats]:
    """Return the values in ascending order, and their cumulative weights."""
    values, weights = np.concatenate([part[0] for part in parts]), [part[1] for part in parts if part[1] is not None]
    if not weights:
        return np.sort(values), np.arange(1.0, len(values) + 1)
    order = np.argsort(values)
    return values[order], np.cumsum(np.concatenate(weights)[order])


def _encode_sort_keys(values: Floats) -> NDArray[np.uint64]:
    """Map doubles to unsigned integers with the same order."""
    keys = (values.view(np.int64) >> 63).view(np.uint64)
    keys |= np.uint64(_SIGN_BIT)
    keys ^= values.view(np.uint64)
    return keys


def _decode_sort_key(key: int) -> float:
    return float(np.uint64(key ^ (_SIGN_BIT if key & _SIGN_BIT else 2 * _SIGN_BIT - 1)).view(np.float64))


class _DigitHistograms:
    """For each column and key prefix, the weighted histogram of the next digit."""

    def __init__(self, prefixes: dict[str, set[int]], shift: int, select: _Selector) -> None:
        self._prefixes, self._shift, self._select = prefixes, shift, select
        self.counts: dict[tuple[str, int], Any] = defaultdict(float)  # no arrays yet, since Dask pickles it per task

    def add_table(self, table: Table) -> None:
        for name, (values, weights) in self._select(table):
            keys = _encode_sort_keys(values)
            keys >>= np.uint64(self._shift)
            for prefix in self._prefixes[name]:
                digits = keys - np.uint64(prefix << _DIGIT_BITS)  # smaller keys wrap around, so they do not match
                rows = np.flatnonzero(digits < 1 << _DIGIT_BITS)
                row_weights = None if weights is None else weights[rows]
                self.counts[name, prefix] += np.bincount(digits[rows].astype(np.intp), row_weights, 1 << _DIGIT_BITS)

    def merge_from(self, other: Self) -> None:
        for key, counts in other.counts.items():
            self.counts[key] = self.counts[key] + counts


def _run_radix_selection(chunks: PartitionStore, select: _Selector, queries: list[_Query]) -> dict[_Query, float]:
    """Each pass determines one more digit of each result's sort key. No rows are retained."""
    keys = dict.fromkeys(queries, 0)
    # Each rank is among the values that have its query's key prefix.
    ranks = {query: query.rank for query in queries if query.rank is not None}
    for shift in range(63 // _DIGIT_BITS * _DIGIT_BITS, -1, -_DIGIT_BITS):
        prefixes = defaultdict(set)
        for query, prefix in keys.items():
            prefixes[query.name].add(prefix)
        (histograms,) = run_accumulators(chunks, [_DigitHistograms(prefixes, shift, select)])
        for query, prefix in keys.items():
            counts = histograms.counts[query.name, prefix]
            digits = np.flatnonzero(counts)
            cumulative = counts[digits].cumsum()
            rank = ranks.get(query, cumulative[-1] / 2)
            index = min(int(np.sum(cumulative < rank if query.side == "left" else cumulative <= rank)), len(digits) - 1)
            keys[query] = prefix << _DIGIT_BITS | int(digits[index])
            ranks[query] = rank - (cumulative[index - 1] if index else 0)
    return {query: _decode_sort_key(key) for query, key in keys.items()}
