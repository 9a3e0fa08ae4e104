"""Runs tasks on the items of a store as compiled blocks."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from berkson.data.matrices import Floats, as_matrix
from berkson.data.partition import Partition
from berkson.data.store import PartitionArguments, PartitionStore, Result
from berkson.kernels import extension


class BlockOpener(NamedTuple):
    """The picklable state that a worker needs to open a stored item as a block, for the duration of one task."""

    loss: "extension.Loss"
    load: Callable[[Any], Partition] | None  # None if the items are partitions
    class_weights: Floats | None  # multiply the rows' weights
    statistics: "extension.ColumnStatistics | None" = None

    def run_task(self, task: Callable[..., Result], args: tuple[Any, ...], item: Any, first_row: int) -> Result:
        X, *fields = self.load(item) if self.load else item
        # An array that was sent over a network or spilled to disk may be misaligned.
        fields = [values if values is None or values.flags.aligned else values.copy() for values in fields]
        partition = Partition(as_matrix(X), *fields)
        if self.class_weights is not None:
            # Soft labels only get equal class weights, so truncating them to a class is harmless.
            partition = partition.scale_weights(self.class_weights.take(partition.labels.astype(int)))
        block = partition.open_block(self.loss, first_row)
        if self.statistics is not None:
            block.statistics = self.statistics
        return task(block, *args)


class BlockRunner:
    """Calls `task(block, *args)` for each item of `store`. Without an `opener`, the items are open blocks.

    A `Dataset` and its evaluator both refer to this object. If the evaluator referred to the `Dataset` instead, the
    cycle would keep the rows in memory until the garbage collector ran.
    """

    def __init__(
        self, store: PartitionStore, opener: BlockOpener | None = None, first_rows: PartitionArguments = None
    ) -> None:
        self.store, self.opener, self.first_rows = store, opener, first_rows

    def map_partitions(self, task: Callable[..., Result], *args: Any) -> Iterator[Result]:
        return self.store.map_partitions(self._bind_task(task, args), self.first_rows)

    def sum_partitions(self, task: Callable[..., Any], *args: Any) -> Any:
        return self.store.sum_partitions(self._bind_task(task, args), self.first_rows)

    def transform_partitions(self, task: Callable[..., Any], *args: Any) -> PartitionStore:
        return self.store.transform_partitions(self._bind_task(task, args), self.first_rows)

    def broadcast_statistics(self, statistics: "extension.ColumnStatistics") -> None:
        if self.opener:
            self.opener = self.opener._replace(statistics=statistics)
        else:
            for block in self.store.handles:
                block.statistics = statistics

    def _bind_task(self, task: Callable[..., Result], args: tuple[Any, ...]) -> Callable[..., Result]:
        return partial(self.opener.run_task, task, args) if self.opener else lambda block: task(block, *args)
