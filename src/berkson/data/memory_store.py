"""A `PartitionStore` in memory."""

from collections.abc import Callable, Iterator
from typing import Any

from berkson.data.store import PartitionArguments, PartitionStore, Result
from berkson.data.threads import ThreadPool


class MemoryPartitionStore(PartitionStore):
    """Each handle is the item itself. Without a `pool`, tasks run on the calling thread."""

    def __init__(self, items: list[Any], pool: ThreadPool | None = None) -> None:
        self.handles, self.pool = items, pool

    def map_partitions(self, task: Callable[..., Result], arguments: PartitionArguments = None) -> Iterator[Result]:
        if arguments is not None:
            return MemoryPartitionStore(self._list_calls(arguments), self.pool).map_partitions(lambda call: task(*call))
        return iter(self.pool.map(task, self.handles) if self.pool else [task(item) for item in self.handles])

    def transform_partitions(
        self, task: Callable[..., Any], arguments: PartitionArguments = None
    ) -> "MemoryPartitionStore":
        return MemoryPartitionStore(list(self.map_partitions(task, arguments)), self.pool)

    def stop_workers(self) -> None:
        if self.pool:
            self.pool.close()
