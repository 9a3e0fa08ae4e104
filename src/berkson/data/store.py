"""The interface of a sequence of items on which tasks run, in memory, on disk or on Dask."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self, TypeVar

Result = TypeVar("Result")
PartitionArguments = Sequence[int] | None


def is_dask(value: object) -> bool:
    return type(value).__module__.startswith("dask.")


def check_not_dask(X: object, caller: str) -> None:
    if is_dask(X):
        raise ValueError(
            f"{caller} needs the rows in memory, but X is a Dask collection. "
            "Call .compute() if it fits in memory, or use LogisticRegression.fit, which runs out of core."
        )


def sum_results(results: Iterable[Any]) -> Any:
    """Add the results in order, so that the sum is reproducible. The first result is modified in place."""
    results = iter(results)
    total = next(results)
    for result in results:
        total += result
    return total


class PartitionStore(ABC):
    """A sequence of items of any type.

    A task is called as `task(item)` or, given `arguments`, as `task(item, arguments[index])`. It may be pickled.
    """

    handles: list[Any]  # a reference to each item
    latency_ns = 0.0  # the fixed cost of one pass

    @abstractmethod
    def map_partitions(self, task: Callable[..., Result], arguments: PartitionArguments = None) -> Iterator[Result]:
        """Return the results in order. They are sent to the caller, so they should be small."""

    @abstractmethod
    def transform_partitions(self, task: Callable[..., Any], arguments: PartitionArguments = None) -> "PartitionStore":
        """Return a store of the results, which stay where the items are."""

    def sum_partitions(self, task: Callable[..., Any], arguments: PartitionArguments = None) -> Any:
        return sum_results(self.map_partitions(task, arguments))

    def select_partitions(self, indices: Iterable[int]) -> Self:
        """Return a store that shares the items at `indices`."""
        from copy import copy

        subset = copy(self)
        subset.handles = [self.handles[index] for index in indices]
        return subset

    def stop_workers(self) -> None:
        """Stop any threads. The next task restarts them."""
        return

    def _list_calls(self, arguments: PartitionArguments) -> list[list[Any]]:
        """Return the positional arguments of each call of a task, with a handle instead of the item."""
        return list(map(list, zip(self.handles, *([] if arguments is None else [arguments]), strict=True)))
