"""A `PartitionStore` in a temporary file. An item is memory-mapped only while a task runs on it."""

import mmap
import pickle
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from berkson.data.store import PartitionArguments, PartitionStore, Result, sum_results
from berkson.data.threads import ThreadPool, count_threads
from berkson.kernels import extension

_MAX_THREADS = 8  # each holds an item in memory, and a disk cannot supply more
_ALIGNMENT = 64  # a cache line


def _round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


class _SpillFile:
    """An unnamed file, readable only by its owner, that the system deletes however the process exits."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(prefix="berkson-", buffering=0)  # noqa: SIM115
        self.close = weakref.finalize(self, self._file.close)
        self._lock, self._end = threading.Lock(), 0

    def write_item(self, item: Any) -> list[tuple[int, int]]:
        """Return the byte ranges of the item's pickle and of each of its arrays."""
        arrays: list[pickle.PickleBuffer] = []
        parts = [memoryview(pickle.dumps(item, 5, buffer_callback=arrays.append)), *(array.raw() for array in arrays)]
        spans: list[tuple[int, int]] = []
        with self._lock:
            for part in parts:
                start = _round_up(self._end, _ALIGNMENT if spans else mmap.ALLOCATIONGRANULARITY)
                spans.append((start, start + len(part)))
                if part:
                    self._write_bytes(start, part)
                    self._end = start + len(part)
        return spans

    def _write_bytes(self, start: int, data: memoryview) -> None:
        try:
            self._file.seek(start)
            while data:
                data = data[self._file.write(data) :]
        except OSError as error:
            raise OSError(
                error.errno,
                f"{error.strerror}, after {start / 1e6:,.0f} MB of temporary data. Streaming needs about 16 bytes for "
                "each value: free some space, or set TMPDIR to a directory that has more",
                tempfile.gettempdir(),
            ) from None

    def read_item(self, spans: list[tuple[int, int]]) -> Any:
        first, last = spans[0][0], max(stop for start, stop in spans if stop > start)
        view = memoryview(mmap.mmap(self._file.fileno(), last - first, access=mmap.ACCESS_READ, offset=first))
        pickled, *arrays = (view[start - first : stop - first] for start, stop in spans)
        return pickle.loads(pickled, buffers=arrays)


class DiskPartitionStore(PartitionStore):
    def __init__(self, n_threads: int | None = None) -> None:
        self.handles = []
        self._file = _SpillFile()
        self._pool = ThreadPool(min(count_threads(n_threads, 1e9), _MAX_THREADS))
        self._derived_stores = weakref.WeakSet[DiskPartitionStore]()

    def write_item(self, item: Any) -> Any:
        """Write an item, from any thread, and return its handle."""
        return self._file.write_item(item)

    def read_item(self, handle: Any) -> Any:
        return self._file.read_item(handle)

    def append(self, item: Any) -> None:
        self.handles.append(self.write_item(item))

    def __iter__(self) -> Iterator[Any]:
        return map(self.read_item, self.handles)

    def map_partitions(self, task: Callable[..., Result], arguments: PartitionArguments = None) -> Iterator[Result]:
        calls, batch_size = self._list_calls(arguments), 4 * self._pool.size  # limits the results held in memory
        for start in range(0, len(calls), batch_size):
            yield from self._pool.map(partial(self._run_task, task), calls[start : start + batch_size])

    def sum_partitions(self, task: Callable[..., Any], arguments: PartitionArguments = None) -> Any:
        """Each thread keeps a running sum, which limits the Hessians held in memory."""

        def sum_calls(calls: list[list[Any]]) -> Any:
            return sum_results(self._run_task(task, call) for call in calls)

        calls, count = self._list_calls(arguments), min(self._pool.size, len(self.handles))
        return sum_results(self._pool.map(sum_calls, [calls[start::count] for start in range(count)]))

    def _run_task(self, task: Callable[..., Result], call: list[Any]) -> Result:
        extension.check_interrupts()
        return task(self.read_item(call[0]), *call[1:])

    def transform_partitions(
        self, task: Callable[..., Any], arguments: PartitionArguments = None
    ) -> "DiskPartitionStore":
        results = DiskPartitionStore()
        results._pool = self._pool
        self._derived_stores.add(results)
        results.handles = list(self.map_partitions(lambda *call: results.write_item(task(*call)), arguments))
        return results

    def stop_workers(self) -> None:
        self._pool.close()

    def close(self) -> None:
        self.stop_workers()
        self._file.close()
        for store in self._derived_stores:
            store.close()
