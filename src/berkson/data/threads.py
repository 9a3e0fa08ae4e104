"""A thread pool that lasts for one call. A global pool would deadlock after `fork`."""

import os
from collections import deque
from collections.abc import Callable, Sequence
from math import sqrt
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self, TypeVar

from berkson.kernels import extension

if TYPE_CHECKING:
    from queue import SimpleQueue
    from threading import Thread

Item = TypeVar("Item")
Result = TypeVar("Result")

# Dispatching a task and collecting its result takes tens of microseconds, so a task must take longer than this.
MIN_TASK_NS = 100_000
_DISPATCH_NS = 30_000


def count_threads(n_threads: int | None, work_ns: float, result_size: int = 0) -> int:
    """Return how many threads `work_ns` justifies, limited by `n_threads` and the CPU affinity and quota.

    Each thread adds a serial cost: its dispatch, and the sum of its `result_size` numbers.
    """
    if n_threads is not None and not (isinstance(n_threads, Integral) and n_threads >= 1):
        raise ValueError(f"n_threads must be None or an integer of at least 1, not {n_threads!r}")
    if work_ns < 2 * MIN_TASK_NS:
        return 1
    from berkson.data.system_limits import get_cpu_quota

    # This count minimizes work_ns / count + count * serial_ns.
    useful_count = max(int(sqrt(work_ns / (_DISPATCH_NS + result_size))), 2)
    cpu_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(n_threads or cpu_count, cpu_count, get_cpu_quota() or cpu_count, useful_count)


class ThreadPool:
    """The calling thread and `size - 1` workers, which start when first needed and stop at `close`.

    `ThreadPoolExecutor` was measured on two cores with the same scheduling. It takes 40 us against 21 us for each
    `map`, which slows a 50,000 x 20 fit by 3 to 6%, and 9 ms against 2 ms to import.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self._workers: list[tuple[Thread, SimpleQueue[Any], SimpleQueue[Any]]] = []
        self._cancelled: list[bool] = []

    def map(self, task: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Return the results in order. Thread t starts with item t, for cache locality, then takes free items."""
        size = min(self.size, len(items))
        if size <= 1:
            return [task(item) for item in items]
        results: list[Any] = [None] * len(items)
        free_indices = deque(range(size, len(items)))  # its operations are atomic

        def run_items(index: int) -> None:
            while True:
                results[index] = task(items[index])
                try:
                    index = free_indices.popleft()
                except IndexError:
                    return
                extension.check_interrupts()

        try:
            while len(self._workers) < size - 1:
                self._start_worker()
            for index, (_, task_queue, _) in enumerate(self._workers[: size - 1], 1):
                task_queue.put((run_items, index))
            run_items(0)
            for _, _, result_queue in self._workers[: size - 1]:
                if (error := _wait_for_result(result_queue)) is not None:
                    raise error
        except BaseException:
            self.close()
            raise
        return results

    def _start_worker(self) -> None:
        from queue import SimpleQueue
        from threading import Thread

        task_queue: SimpleQueue[Any] = SimpleQueue()
        result_queue: SimpleQueue[Any] = SimpleQueue()
        thread = Thread(
            target=_run_worker, args=(task_queue, result_queue, self._cancelled), name="berkson", daemon=True
        )
        self._workers.append((thread, task_queue, result_queue))
        thread.start()

    def close(self) -> None:
        """Stop the workers, even in the middle of a kernel, and join them."""
        self._cancelled.append(True)
        for _, task_queue, _ in self._workers:
            task_queue.put(None)
        for thread, _, _ in self._workers:
            if thread.is_alive():
                thread.join()
        self._workers, self._cancelled = [], []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _wait_for_result(result_queue: "SimpleQueue[Any]") -> Any:
    from queue import Empty

    while True:
        try:  # on Windows, Ctrl-C cannot interrupt a wait without a timeout
            return result_queue.get(timeout=0.1)
        except Empty:
            continue


def _run_worker(task_queue: "SimpleQueue[Any]", result_queue: "SimpleQueue[Any]", cancelled: list[bool]) -> None:
    extension.thread_state.cancelled = cancelled
    for run_items, index in iter(task_queue.get, None):
        try:
            run_items(index)
            result_queue.put(None)
        except BaseException as error:
            result_queue.put(error)
