"""Stores of Dask chunks, on the active scheduler. Imported only when a Dask collection is passed."""

import pickle
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

import cloudpickle
import dask
import dask.base
import dask.core

from berkson.data.store import PartitionArguments, PartitionStore, Result, sum_results

# Chunks in one task. Fewer tasks save the scheduler's time, but a task's chunks must all be in memory at once.
_MAX_GROUP_SIZE = 8

Groups = dict[str | None, list[list[int]]]


def get_active_client(collection: Any) -> Any:
    """Return the `distributed.Client` that would compute `collection`, or None under a local scheduler."""
    owner = getattr(dask.base.get_scheduler(collections=[collection]), "__self__", None)
    return owner if hasattr(owner, "who_has") else None


def persist_partitions(*collections: Any) -> "list[DaskFutureStore] | list[DaskDelayedStore]":
    """Return a store for each frame, or array chunked by rows only. Shared tasks are computed once."""
    client = get_active_client(collections[0])
    if client is None:
        return [DaskDelayedStore(collection.to_delayed().ravel().tolist()) for collection in collections]
    future_lists = [_get_persisted_futures(client, collection) for collection in collections]
    if not all(future_lists):
        # Each key of a persisted collection is its name, followed by a chunk index.
        future_lists = [
            sorted(client.futures_of(persisted), key=lambda f: f.key[1:])
            for persisted in client.persist([*collections])
        ]
    return [DaskFutureStore(client, futures) for futures in future_lists]


def _get_persisted_futures(client: Any, collection: Any) -> list[Any]:
    """Return an empty list unless every chunk of `collection` is already persisted."""
    futures = {future.key: future for future in client.futures_of(collection)}
    keys = list(dask.core.flatten(collection.__dask_keys__()))
    return [futures[key] for key in keys] if futures.keys() >= {*keys} else []


def zip_stores(*stores: Any) -> Any:
    """Return a store whose items are lists of one item from each of `stores`. No data is copied."""
    zipped = stores[0].select_partitions([])
    zipped.handles = [list(handles) for handles in zip(*(store.handles for store in stores), strict=True)]
    return zipped


def _run_pickled_task(pickled_task: bytes, *args: Any) -> Any:
    return pickle.loads(pickled_task)(*args)


def _pickle_task(task: Callable[..., Any]) -> Callable[..., Any]:
    """Pickle the task, since Dask would otherwise search it for keys and might misalign its arrays."""
    return partial(_run_pickled_task, cloudpickle.dumps(task))


def _run_remote_group(task: Callable[..., Any], should_sum: bool, calls: Sequence[Sequence[Any]]) -> bytes:
    results = (task(*call) for call in calls)
    return pickle.dumps(sum_results(results) if should_sum else list(results), pickle.HIGHEST_PROTOCOL)


def _sum_remote_results(sums: list[bytes]) -> bytes:
    return pickle.dumps(sum_results(map(pickle.loads, sums)), pickle.HIGHEST_PROTOCOL)


class DaskFutureStore(PartitionStore):
    """The handles are futures. The scheduler recomputes those that are lost with a worker."""

    latency_ns = 2e7  # the scheduler sends its messages in batches, some milliseconds apart

    def __init__(self, client: Any, futures: list[Any]) -> None:
        self.handles, self._client = futures, client
        self._thread_counts: dict[str, int] = {}

    def transform_partitions(self, task: Callable[..., Any], arguments: PartitionArguments = None) -> "DaskFutureStore":
        task, calls = _pickle_task(task), self._list_calls(arguments)
        futures: dict[int, Any] = {}
        for worker, indices in self._locate_items().items():
            columns = map(list, zip(*(calls[index] for index in indices), strict=True))
            futures.update(zip(indices, self._submit_tasks("berkson-chunk", worker, task, *columns), strict=True))
        return DaskFutureStore(self._client, [futures[index] for index in range(len(calls))])

    def map_partitions(self, task: Callable[..., Result], arguments: PartitionArguments = None) -> Iterator[Result]:
        groups = self._group_items()
        indices = chain.from_iterable(chain.from_iterable(groups.values()))
        results = dict(zip(indices, chain.from_iterable(self._run_groups(task, arguments, groups, False)), strict=True))
        return (results[index] for index in range(len(self.handles)))

    def sum_partitions(self, task: Callable[..., Any], arguments: PartitionArguments = None) -> Any:
        return sum_results(self._run_groups(task, arguments, self._group_items(), True))

    def _run_groups(
        self, task: Callable[..., Any], arguments: PartitionArguments, groups: Groups, should_sum: bool
    ) -> Iterator[Any]:
        runner, calls = _pickle_task(partial(_run_remote_group, task, should_sum)), self._list_calls(arguments)
        futures = []
        for worker, worker_groups in groups.items():
            call_groups = [[calls[index] for index in group] for group in worker_groups]
            results = self._submit_tasks("berkson-pass", worker, runner, call_groups)
            if should_sum and len(results) > _MAX_GROUP_SIZE:  # justifies another scheduler round trip
                results = self._submit_tasks("berkson-sum", worker, _sum_remote_results, [results])
            futures += results
        return map(pickle.loads, self._client.gather(futures))

    def _submit_tasks(self, key: str, worker: str | None, task: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Other workers are allowed, or the tasks would block forever if `worker` were lost."""
        placement = {"workers": [worker], "allow_other_workers": True} if worker else {}
        return list(self._client.map(task, *arguments, key=key, pure=False, **placement))

    def _locate_items(self) -> dict[str | None, list[int]]:
        """Map each worker to the indices of its items, and None to those not yet computed."""
        matrix_futures = [handle[0] if isinstance(handle, list) else handle for handle in self.handles]
        locations = self._client.who_has(matrix_futures)
        indices_by_worker: dict[str | None, list[int]] = defaultdict(list)
        for index, future in enumerate(matrix_futures):
            indices_by_worker[min(locations.get(future.key, ()), default=None)].append(index)
        return indices_by_worker

    def _group_items(self) -> Groups:
        """Divide each worker's items among its threads."""
        indices_by_worker = self._locate_items()
        if indices_by_worker.keys() - {None} - self._thread_counts.keys():
            self._thread_counts = self._client.nthreads()
        groups = {}
        for worker, indices in indices_by_worker.items():
            count = (
                max(self._thread_counts.get(worker, 1), -(-len(indices) // _MAX_GROUP_SIZE)) if worker else len(indices)
            )
            groups[worker] = [indices[start::count] for start in range(min(count, len(indices)))]
        return groups


class DaskDelayedStore(PartitionStore):
    """The handles are delayed values. Each pass recomputes them, so that they need not all fit in memory."""

    latency_ns = 3e6

    def __init__(self, handles: list[Any]) -> None:
        self.handles = handles

    def transform_partitions(
        self, task: Callable[..., Any], arguments: PartitionArguments = None
    ) -> "DaskDelayedStore":
        run = dask.delayed(_pickle_task(task), name="berkson-chunk", pure=False)
        return DaskDelayedStore([run(*call) for call in self._list_calls(arguments)])

    def _delay_tasks(self, task: Callable[..., Any], arguments: PartitionArguments) -> list[Any]:
        run = dask.delayed(_pickle_task(task), name="berkson-pass", pure=False)
        return [run(*call) for call in self._list_calls(arguments)]

    def map_partitions(self, task: Callable[..., Result], arguments: PartitionArguments = None) -> Iterator[Result]:
        results: Sequence[Result] = dask.compute(*self._delay_tasks(task, arguments), optimize_graph=False)
        return iter(results)

    def sum_partitions(self, task: Callable[..., Any], arguments: PartitionArguments = None) -> Any:
        sums, add = self._delay_tasks(task, arguments), dask.delayed(sum_results, pure=False)
        while len(sums) > 1:
            sums = [add(sums[start : start + _MAX_GROUP_SIZE]) for start in range(0, len(sums), _MAX_GROUP_SIZE)]
        return sums[0].compute(optimize_graph=False)
