"""Regrouping a table's chunks, so that each stratum lies within one partition."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from zlib import crc32

import numpy as np

from berkson.data.disk_store import DiskPartitionStore
from berkson.io.table import Table

_BUCKET_BYTES = 1 << 24  # of raw columns
_MAX_BUCKET_COUNT = 256  # each chunk is split into this many pieces at most


def group_tables_by_stratum(tables: Iterable[Table], name: str) -> Iterator[list[Table]]:
    """Yield lists of tables that hold complete strata, by hashing the column `name`."""
    bucket_count = min(1 + sum(table.estimate_bytes() for table in tables) // _BUCKET_BYTES, _MAX_BUCKET_COUNT)
    item_indices: list[list[int]] = [[] for _ in range(bucket_count)]
    with closing(DiskPartitionStore()) as store:
        for table in tables:
            column = table.get_dictionary_column(name)
            hashes = np.array([crc32(text.encode(errors="surrogatepass")) for text in column.exact_texts])
            buckets = (hashes % bucket_count)[column.codes]
            for bucket in np.unique(buckets).tolist():
                item_indices[bucket].append(len(store.handles))
                store.append(table.take_rows(buckets == bucket))
        for indices in filter(None, item_indices):
            yield [store.read_item(store.handles[index]) for index in indices]
