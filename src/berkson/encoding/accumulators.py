"""Mergeable statistics over a table's chunks, in memory, on disk or on Dask."""

from collections.abc import Iterable, Sequence
from copy import deepcopy
from functools import partial
from typing import Any, Protocol, Self, TypeAlias, TypeVar

from berkson.data.store import PartitionStore, sum_results
from berkson.io.table import Table

Chunks: TypeAlias = Iterable[Table] | PartitionStore  # must support multiple passes


class Accumulator(Protocol):
    def add_table(self, table: Table) -> None: ...

    def merge_from(self, other: Self) -> None: ...


AccumulatorT = TypeVar("AccumulatorT", bound=Accumulator)


def run_accumulators(
    chunks: Chunks, accumulators: Sequence[AccumulatorT], in_order: bool = False
) -> Sequence[AccumulatorT]:
    """Fill empty `accumulators` in one pass. On Dask each chunk fills copies, merged in any order unless `in_order`."""
    if not accumulators:
        return accumulators
    if isinstance(chunks, Iterable):
        for table in chunks:
            for accumulator in accumulators:
                accumulator.add_table(table)
        return accumulators
    task = partial(_accumulate_chunk, accumulators)
    total: _AccumulatorList = sum_results(chunks.map_partitions(task)) if in_order else chunks.sum_partitions(task)
    return total


class _AccumulatorList(list[Any]):
    def __iadd__(self, other: Iterable[Any]) -> Self:  # type: ignore[misc]
        """Merge elementwise, for the stores' reductions."""
        for accumulator, other_accumulator in zip(self, other, strict=True):
            accumulator.merge_from(other_accumulator)
        return self


def _accumulate_chunk(empty_accumulators: Sequence[Accumulator], table: Table) -> _AccumulatorList:
    return _AccumulatorList(run_accumulators([table], deepcopy(empty_accumulators)))
