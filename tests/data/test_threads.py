"""How work is divided among threads."""

import os
import threading

import numpy as np
import pytest

from berkson.data import system_limits
from berkson.data.dataset import Dataset
from berkson.data.partition import Partition
from berkson.data.threads import ThreadPool, count_threads
from berkson.kernels import extension


@pytest.fixture
def many_cpus(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(system_limits, "get_cpu_quota", lambda: None)


def test_free_thread_takes_the_remaining_items():
    finished = threading.Event()

    def square_item(item):
        if item == 0:
            assert finished.wait(timeout=30)
        if item == 6:  # a fixed assignment would queue it behind item 0
            finished.set()
        return item**2

    with ThreadPool(2) as pool:
        assert pool.map(square_item, range(7)) == [0, 1, 4, 9, 16, 25, 36]


@pytest.mark.usefixtures("many_cpus")
def test_thread_count_balances_work_against_serial_costs():
    assert 4 <= count_threads(None, 1e6) <= 8
    assert count_threads(None, 1e9) == 64
    assert count_threads(None, 1e8, result_size=1_000_000) < 16


@pytest.mark.usefixtures("many_cpus")
def test_tall_rows_have_several_blocks_for_each_thread_and_repeatable_sums():
    random = np.random.default_rng(0)
    X, labels = random.random((500_000, 40), np.float32), random.integers(2, size=500_000, dtype=np.int32)
    theta = random.normal(size=(1, 41))
    with Dataset.from_partition(Partition(X, labels), extension.make_loss(2), n_threads=2) as dataset:
        assert len(list(dataset.map_partitions(lambda block: block.n_rows))) > 2
        assert len({dataset.compute_loss_gradient(theta).gradient.tobytes() for _ in range(10)}) == 1
