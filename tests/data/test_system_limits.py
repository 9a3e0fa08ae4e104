import os

import pytest

from berkson.data import system_limits
from berkson.data.threads import count_threads


@pytest.mark.parametrize(
    ("cgroup", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/pod/app", {"pod/cpu.max": "50000 100000", "pod/app/cpu.max": "400000 100000"}, 1),
        ("3:cpu,cpuacct:/docker/a", {"cpu,cpuacct/cpu.cfs_quota_us": "300", "cpu,cpuacct/cpu.cfs_period_us": "100"}, 3),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_thread_count_respects_the_cpu_quota(cgroup, files, expected, tmp_path, monkeypatch, request):
    for name, text in {"cgroup": cgroup, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(system_limits, "_CGROUP_LIST", str(tmp_path / "cgroup"))
    monkeypatch.setattr(system_limits, "_CGROUP_ROOT", str(tmp_path))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    system_limits.get_cpu_quota.cache_clear()
    request.addfinalizer(system_limits.get_cpu_quota.cache_clear)
    assert count_threads(None, 1e12) == expected
