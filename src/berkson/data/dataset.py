"""The training rows as solvers, diagnostics and inference see them, in any store.

`theta` has the shape (raw_output_count, 1 + n_columns): the intercept, then a coefficient for each column of
X - center. The loss's extra parameters, if any, follow in the same row.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from operator import methodcaller
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from berkson.data.block_runner import BlockOpener, BlockRunner
from berkson.data.csr import Csr
from berkson.data.matrices import Floats, check_finite, get_stored_matrix, take_columns
from berkson.data.memory_store import MemoryPartitionStore
from berkson.data.partition import (
    Partition,
    PartitionInfo,
    concatenate_partitions,
    estimate_pass_time,
    merge_infos,
    select_classes,
)
from berkson.data.soft_labels import expand_soft_labels
from berkson.data.store import PartitionStore, Result
from berkson.data.threads import MIN_TASK_NS, ThreadPool, count_threads
from berkson.errors import ColumnRangeError
from berkson.kernels import extension

_MAX_BLOCKS_PER_THREAD = 4
_MIN_BALANCED_BLOCK_NS = 500_000  # for each thread, since all of them take the GIL between blocks


class Dataset:
    """Partitioned rows with their loss and column statistics. Construct it with `from_partition` or `from_store`.

    Leaving a `with` block stops its threads, which restart on demand. Derived datasets share those threads.
    """

    # All the rows, as passed to `from_partition`. None for a dataset that is out of core, sampled or gathered.
    partition: Partition | None = None
    _is_centered: bool | None = None  # None until the statistics are computed

    def __init__(
        self, runner: BlockRunner, loss: "extension.Loss", info: PartitionInfo, pool: ThreadPool | None = None
    ) -> None:
        self._runner, self._info, self.pool, self.loss = runner, info, pool, loss
        self.n_rows, self.n_columns, self.stored_value_count, self.is_sparse, self.has_weights, self.has_offset = info
        self.n_classes, self.raw_output_count = loss.n_classes, loss.raw_output_count
        self.latency_ns = runner.store.latency_ns
        self.evaluator: extension.LossEvaluator
        if runner.opener is None and len(runner.store.handles) == 1:  # Newton's loop then never takes the GIL
            self.evaluator = runner.store.handles[0]
        else:
            self.evaluator = extension.PartitionedLossEvaluator(runner, self.n_rows, self.n_columns, loss)

    @classmethod
    def from_partition(cls, partition: Partition, loss: "extension.Loss", n_threads: int | None = None) -> "Dataset":
        """Divide rows in memory among as many threads as the work justifies, up to `n_threads`. X is not copied."""
        info = partition.get_info()
        work_ns = estimate_pass_time(info.n_rows, info.stored_value_count, loss.raw_output_count, info.is_sparse)
        thread_count = count_threads(n_threads, work_ns, loss.raw_output_count * info.n_columns)
        if thread_count == 1:
            dataset = cls(BlockRunner(MemoryPartitionStore([partition.open_block(loss)])), loss, info)
            dataset.partition = partition
            return dataset
        return cls._split_partition(partition, loss, ThreadPool(thread_count))

    @classmethod
    def from_store(
        cls,
        store: PartitionStore,
        loss: "extension.Loss",
        infos: Sequence[PartitionInfo] | None = None,
        load: Callable[[Any], Partition] | None = None,
        class_weights: Floats | None = None,
    ) -> "Dataset":
        """Leave the rows in `store`, and open each item only while a task runs on it.

        Items that are not partitions need `infos`, and `load` to convert them. `class_weights` multiply the weights.
        """
        infos = infos or list(store.map_partitions(Partition.get_info))
        store = store.select_partitions(index for index, info in enumerate(infos) if info.n_rows)
        *first_rows, _ = accumulate((info.n_rows for info in infos if info.n_rows), initial=0)
        info = merge_infos(infos)
        if class_weights is not None:
            info = info._replace(has_weights=True)
        return cls(BlockRunner(store, BlockOpener(loss, load, class_weights), first_rows), loss, info)

    @classmethod
    def _split_partition(cls, partition: Partition, loss: "extension.Loss", pool: ThreadPool | None) -> "Dataset":
        block_count = pool.size * _count_blocks_per_thread(partition.get_info(), loss, pool.size) if pool else 1
        dataset = cls._open_partitions(partition.split_rows(block_count), loss, pool)
        dataset.partition = partition
        return dataset

    @classmethod
    def _open_partitions(cls, parts: list[Partition], loss: "extension.Loss", pool: ThreadPool | None) -> "Dataset":
        infos = [part.get_info() for part in parts]
        *first_rows, n_rows = accumulate((info.n_rows for info in infos), initial=0)
        info = merge_infos(infos)
        if estimate_pass_time(n_rows, info.stored_value_count, loss.raw_output_count, info.is_sparse) < 2 * MIN_TASK_NS:
            pool = None
        store = MemoryPartitionStore(parts, pool)
        blocks = store.transform_partitions(lambda part, first_row: part.open_block(loss, first_row), first_rows)
        return cls(BlockRunner(blocks), loss, info, pool)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self.pool or self._runner.opener:
            self._runner.store.stop_workers()

    def map_partitions(self, task: Callable[..., Result], *args: Any) -> Iterator[Result]:
        """Return `task(block, *args)` for each block, in order. The task may be pickled; keep its result small."""
        return self._runner.map_partitions(task, *args)

    def sum_partitions(self, task: Callable[..., Any], *args: Any) -> Any:
        """Return the sum of `task(block, *args)` over the blocks."""
        return self._runner.sum_partitions(task, *args)

    def open_whole_block(self) -> "extension.Block":
        """Return `partition` as one block, with the column statistics if they have been computed."""
        if isinstance(self.evaluator, extension.Block):
            return self.evaluator
        assert self.partition is not None
        block = self.partition.open_block(self.loss)
        if self.total_weight:
            block.inherit_statistics(self.evaluator, self.statistics)
        return block

    def compute_column_statistics(self, centered: bool = True, exact_center: bool = False) -> None:
        """Compute the weighted mean and variance of each column, and raise if a value is too large or not finite.

        The center only keeps sums accurate, so it can differ from the mean unless `exact_center` is set.
        """
        if self._is_centered == centered and not exact_center:
            return
        column = self.evaluator.compute_column_statistics(centered, exact_center)
        if column is not None:
            list(self.map_partitions(_check_block_finite))
            raise _make_range_error(column, "larger than about 1e140")
        self._is_centered = centered

    def check_tiny_columns(self) -> None:
        """Raise if a column's coefficient would overflow without a penalty on the original scale."""
        column = self.evaluator.find_tiny_column()
        if column is not None:
            raise _make_range_error(column, "all smaller than about 1e-140")

    @property
    def statistics(self) -> "extension.ColumnStatistics":
        return self.evaluator.statistics

    @statistics.setter
    def statistics(self, statistics: "extension.ColumnStatistics") -> None:
        self.evaluator.statistics, self._is_centered = statistics, None

    @property
    def mean(self) -> Floats:
        return self.evaluator.column_means

    @property
    def variance(self) -> Floats:
        return self.evaluator.column_variances

    @property
    def center(self) -> Floats:
        return self.evaluator.column_centers

    @property
    def scale(self) -> Floats:
        """The standard deviations, with 1 for a constant column."""
        variance = self.variance
        return np.sqrt(np.where(variance > 0, variance, 1.0))

    @property
    def class_totals(self) -> Floats:
        return self.evaluator.class_totals

    @property
    def total_weight(self) -> float:
        return self.evaluator.total_weight

    def pack_theta(self, coef: Floats, intercept: Floats) -> Floats:
        theta, count, stop = self.make_zero_theta(), self.raw_output_count, 1 + self.n_columns
        theta[:, 0], theta[:, 1:stop] = intercept[:count] + (coef * self.center).sum(axis=-1), coef
        if self.loss.extra_parameter_count:
            theta[0, stop:] = intercept[1:] - intercept[0]
        return theta

    def make_zero_theta(self) -> Floats:
        return np.zeros((self.raw_output_count, 1 + self.n_columns + self.loss.extra_parameter_count))

    def get_parameter_indices(self, columns: Sequence[int] | NDArray[np.intp]) -> NDArray[np.intp]:
        """Return the indices, in a row of theta, of the parameters of `select_columns(columns)`."""
        extra_indices = 1 + self.n_columns + np.arange(self.loss.extra_parameter_count)
        return np.concatenate([[0], 1 + np.asarray(columns, np.intp), extra_indices])

    def unpack_theta(self, theta: Floats) -> tuple[Floats, Floats]:
        """Return coef and intercept for the uncentered X."""
        return self.evaluator.unpack_theta(np.ascontiguousarray(theta))

    def compute_loss_gradient(self, theta: Floats) -> "extension.LossGradient":
        """Return the weighted sum of the losses, and its gradient."""
        return self.evaluator.compute_loss_gradient(np.ascontiguousarray(theta))

    def compute_loss_gradients(self, thetas: Sequence[Floats]) -> "extension.LossGradient":
        """Return the losses and gradients at several points, from one pass."""
        result: extension.LossGradient = self.sum_partitions(methodcaller("compute_loss_gradients", np.array(thetas)))
        return result

    def compute_hessian(self, theta: Floats) -> Floats:
        return self.evaluator.compute_hessian(np.ascontiguousarray(theta))

    def gather_partitions(self, task: Callable[..., Partition], *args: Any) -> "Dataset":
        """Return a dataset in memory, without statistics, of the partitions that `task(block, *args)` returns."""
        parts = list(self.map_partitions(task, *args))
        if self._runner.opener:  # an out-of-core store returns many small partitions
            groups = ([part for part in parts if isinstance(part.X, Csr) == is_sparse] for is_sparse in (False, True))
            parts = [concatenate_partitions(group) for group in groups if group]
        return self._open_partitions(parts, self.loss, self.pool)

    def transform_partitions(self, loss: "extension.Loss", task: Callable[..., Partition], *args: Any) -> "Dataset":
        """Return the partitions that `task(block, *args)` returns, in the same kind of store, without statistics."""
        if self._runner.opener:
            return self.from_store(self._runner.transform_partitions(task, *args), loss)
        return self._open_partitions(list(self.map_partitions(task, *args)), loss, self.pool)

    def select_columns(self, columns: Sequence[int] | NDArray[np.intp]) -> "Dataset":
        """Return a copy of `columns`, with their statistics, in the same kind of store."""
        columns = np.asarray(columns, np.intp)
        return self._share_statistics(self.transform_partitions(self.loss, _select_block_columns, columns), columns)

    def select_classes(self, is_selected: NDArray[np.bool_], loss: "extension.Loss") -> "Dataset":
        """Return the rows under `loss`, which has only the selected classes, without statistics."""
        if self.partition is not None:
            return self._split_partition(select_classes(self.partition, is_selected), loss, self.pool)
        return self.from_store(self._runner.transform_partitions(_select_block_classes, is_selected), loss)

    def sample_rows(self, size: int) -> "Dataset":
        """Return about `size` rows in memory, weighted so that their sums estimate the full dataset's.

        Rare classes, large weights and unusual rows are oversampled, since they influence the fit most.
        """
        sample = self.gather_partitions(_sample_block_rows, size / self.n_classes / self.class_totals)
        return self._share_statistics(sample, np.s_[:])

    def _share_statistics(self, derived: "Dataset", columns: Any) -> "Dataset":
        statistics = extension.ColumnStatistics(*(values[columns] for values in self.statistics))
        derived.evaluator.inherit_statistics(self.evaluator, statistics)
        derived._is_centered = self._is_centered
        return derived

    def with_loss(self, loss: "extension.Loss") -> "Dataset":
        """Return the same rows under `loss`, without statistics."""
        if self.partition is not None:
            return self._split_partition(self.partition, loss, self.pool)
        return self._reopen_store(loss, 1.0)

    def with_hard_labels(self) -> "Dataset":
        """Return `self` or, if its labels are soft, a weighted row for each of their classes, without statistics."""
        if not self.loss.has_soft_labels:
            return self
        loss = extension.make_loss(self.n_classes)
        if self.partition is not None:
            return self._split_partition(expand_soft_labels(self.partition)[0], loss, self.pool)
        return self.transform_partitions(loss, _expand_block_labels)

    def normalize_weights(self) -> "Dataset":
        """Return the same rows with the positive weights scaled to a mean of 1, or `self` if there are no weights."""
        if not self.has_weights:
            return self
        if self.partition is not None and (weights := self.partition.weights) is not None:
            mean_weight = weights.sum() / np.count_nonzero(weights)
            return self._split_partition(self.partition._replace(weights=weights / mean_weight), self.loss, self.pool)
        row_counts, totals = zip(*self.map_partitions(_sum_block_weights), strict=True)
        return self._reopen_store(self.loss, sum(row_counts) / sum(totals))

    def _reopen_store(self, loss: "extension.Loss", weight_multiplier: float) -> "Dataset":
        runner = self._runner
        assert runner.opener is not None, "the dataset must come from `from_partition` or `from_store`"
        _, load, class_weights, _ = runner.opener
        if weight_multiplier != 1:
            class_weights = weight_multiplier * (np.ones(self.n_classes) if class_weights is None else class_weights)
        opener = BlockOpener(loss, load, class_weights)
        return Dataset(BlockRunner(runner.store, opener, runner.first_rows), loss, self._info)


def _count_blocks_per_thread(info: PartitionInfo, loss: "extension.Loss", thread_count: int) -> int:
    """With several, a fast thread takes over from a slow one. But each block has its own Hessian, and a task's cost."""
    work_ns = estimate_pass_time(info.n_rows, info.stored_value_count, loss.raw_output_count, info.is_sparse)
    hessian_size = (loss.raw_output_count * (1 + info.n_columns)) ** 2
    limit = min(work_ns / (_MIN_BALANCED_BLOCK_NS * thread_count), info.stored_value_count / (100 * hessian_size))
    return min(max(int(limit / thread_count), 1), _MAX_BLOCKS_PER_THREAD)


def _expand_block_labels(block: "extension.Block") -> Partition:
    return expand_soft_labels(Partition.from_block(block))[0]


def _select_block_columns(block: "extension.Block", columns: NDArray[np.intp]) -> Partition:
    return Partition.from_block(block).replace_matrix(*take_columns(block.matrix, columns))


def _select_block_classes(block: "extension.Block", is_selected: NDArray[np.bool_]) -> Partition:
    return select_classes(Partition.from_block(block), is_selected)


def _sample_block_rows(block: "extension.Block", rates: Floats) -> Partition:
    indices, weights = block.sample_rows(rates)
    return Partition.from_block(block).take_rows(indices)._replace(weights=weights)


def _sum_block_weights(block: "extension.Block") -> tuple[int, float]:
    assert block.weights is not None
    return int(np.count_nonzero(block.weights)), float(np.sum(block.weights))


def _check_block_finite(block: "extension.Block") -> None:
    check_finite(get_stored_matrix(block.matrix), block.first_row)


def _make_range_error(column: int, description: str) -> ColumnRangeError:
    return ColumnRangeError(f"The values in column {column} of X are {description}. Change its units.", [column])
