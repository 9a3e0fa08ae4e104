"""Converts a Dask data frame's partitions to tables: on its cluster or, under a local scheduler, on disk."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import dask
import dask.base
import dask.threaded

from berkson.data.dask_store import get_active_client, persist_partitions
from berkson.data.disk_store import DiskPartitionStore
from berkson.data.store import PartitionStore
from berkson.encoding.roles import Roles
from berkson.io.frames import Frame
from berkson.io.table import Table


def persist_frame_partitions(
    frame: Any, roles: Roles, decimal: str | None, make_store: Callable[[], DiskPartitionStore]
) -> PartitionStore:
    requested_columns = set(roles.columns_to_read)
    if len(requested_columns) < len(frame.columns):
        frame = frame[[label for label in frame.columns if str(label) in requested_columns]]
    convert = partial(_convert_partition, roles, decimal)
    if get_active_client(frame):
        if roles.strata:  # on disk, they are regrouped when they are encoded
            frame = frame.shuffle([label for label in frame.columns if str(label) == roles.strata])
        (partitions,) = persist_partitions(frame)
        tables: PartitionStore = partitions.transform_partitions(convert, range(len(partitions.handles)))
    else:
        tables = _spill_partitions(frame, convert, make_store())
    infos = list(tables.map_partitions(_inspect_table))
    tables = tables.select_partitions(index for index, (has_rows, _) in enumerate(infos) if has_rows)
    # The first partition that determines the decimal separator sets it for the others.
    separators = [separator for has_rows, separator in infos if has_rows]
    if len(set(separators)) > 1:
        return tables.transform_partitions(partial(_set_decimal_separator, next(filter(None, separators))))
    return tables


def _convert_partition(roles: Roles, decimal: str | None, partition: Any, index: int) -> Table | None:
    source = Frame(partition, decimal)
    source.na_values = roles.na_values
    table = next(source.read_chunks(roles.columns_to_read, roles.string_columns), None)
    return None if table is None else replace(table, unit=f"partition {index}, row")


def _inspect_table(table: Table | None) -> tuple[bool, str | None]:
    return (False, None) if table is None else (True, table.decimal.detected_separator)


def _set_decimal_separator(separator: str, table: Table) -> Table:
    table.decimal.detected_separator = separator
    return table


def _spill_partitions(
    frame: Any, convert: Callable[[Any, int], Table | None], store: DiskPartitionStore
) -> DiskPartitionStore:
    """Compute each partition once, however many passes follow."""
    task = dask.delayed(convert, name="berkson-table", pure=False)
    tables = [task(partition, index) for index, partition in enumerate(frame.to_delayed())]
    if dask.base.get_scheduler(collections=[frame]) in (dask.threaded.get, dask.get):
        write = dask.delayed(store.write_item, name="berkson-store", pure=False)
        store.handles = list(dask.compute(*map(write, tables)))
    else:  # other processes cannot write to the store's file
        batch_size = os.cpu_count() or 1
        for start in range(0, len(tables), batch_size):
            for table in dask.compute(*tables[start : start + batch_size]):
                store.append(table)
    return store
