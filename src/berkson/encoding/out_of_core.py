"""Encodes a table's chunks into a `Dataset` on disk or on Dask."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from berkson.data.disk_store import DiskPartitionStore
from berkson.data.partition import Partition
from berkson.data.store import PartitionStore
from berkson.encoding.design import build_design, count_values_per_row
from berkson.encoding.encoder import Encoder
from berkson.encoding.strata import group_tables_by_stratum
from berkson.io.table import Table

# Minimum stored values in a partition, in total (8 MB) and per column, to amortize the cost of opening it.
_MIN_PARTITION_VALUES = 1_000_000
_MIN_VALUES_PER_COLUMN = 16


class DiskTableStore(DiskPartitionStore):
    """Keeps the decimal separator in memory, since a later chunk may determine it for chunks already written."""

    def write_item(self, item: Table) -> Any:
        return super().write_item(item), item.decimal

    def read_item(self, handle: Any) -> Table:
        table: Table = super().read_item(handle[0])
        table.decimal.detected_separator = handle[1].detected_separator
        return table


def encode_on_disk(encoder: Encoder, tables: Iterable[Table], store: DiskPartitionStore) -> PartitionStore:
    for batch in group_tables_by_stratum(tables, encoder.strata) if encoder.strata else _batch_tables(encoder, tables):
        store.append(_encode_tables(encoder, *batch))
    return store


def encode_on_cluster(encoder: Encoder, tables: PartitionStore) -> PartitionStore:
    """Any strata must already lie within one table each."""
    return tables.transform_partitions(partial(_encode_tables, encoder))


def _batch_tables(encoder: Encoder, tables: Iterable[Table]) -> Iterator[list[Table]]:
    """Split or group the tables so that each batch encodes to a partition of about the minimum size."""
    min_value_count = max(_MIN_PARTITION_VALUES, _MIN_VALUES_PER_COLUMN * len(encoder.column_names))
    width = count_values_per_row(encoder)
    batch, value_count = [], 0
    for table in tables:
        count = 1 if table.sparse_features else max(len(table) * width // min_value_count, 1)
        step = -(-len(table) // count)
        for start in range(0, len(table), step):
            batch.append(part := table if count == 1 else table.take_rows(slice(start, start + step)))
            value_count += len(part) + (len(part.sparse_features.data) if part.sparse_features else len(part) * width)
            if value_count >= min_value_count:
                yield batch
                batch, value_count = [], 0
    if batch:
        yield batch


def _encode_tables(encoder: Encoder, *tables: Table) -> Partition:
    return build_design(encoder, tables).partition
