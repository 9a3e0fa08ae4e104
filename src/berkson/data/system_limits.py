"""Resource limits of this process."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from math import ceil

_DEFAULT_MEMORY_LIMIT = 8 << 30  # if the system reports no limit
_CGROUP_LIST, _CGROUP_ROOT = "/proc/self/cgroup", "/sys/fs/cgroup"


def _read_text(*path_parts: str) -> str:
    with open(os.path.join(*path_parts)) as file:  # importing pathlib takes longer than most fits
        return file.read()


def _list_cgroup_directories() -> Iterator[tuple[str, bool]]:
    """Yield the directory of each of this process's cgroups and their ancestors, and whether it is version 2."""
    with suppress(OSError):
        for line in _read_text(_CGROUP_LIST).splitlines():
            _, controllers, group = line.split(":", 2)
            parts = [part for part in group.split("/") if part]
            for depth in range(len(parts) + 1):
                yield os.path.join(_CGROUP_ROOT, controllers, *parts[:depth]), not controllers


def get_memory_limit() -> int:
    """Return the smallest of the physical memory and any rlimit or cgroup limit, in bytes."""
    if not hasattr(os, "sysconf"):
        return _DEFAULT_MEMORY_LIMIT
    import resource

    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    for directory, is_version_2 in _list_cgroup_directories():
        with suppress(OSError, ValueError):  # absent, or "max"
            limits.append(int(_read_text(directory, "memory.max" if is_version_2 else "memory.limit_in_bytes")))
    return min(limit for limit in limits if limit > 0)


@cache
def get_cpu_quota() -> int | None:
    """Return the smallest cgroup CPU quota, rounded up to whole CPUs, or None. It is read once for each process."""
    quotas = []
    for directory, is_version_2 in _list_cgroup_directories():
        with suppress(OSError, ValueError):  # absent, or "max"
            names = ["cpu.max"] if is_version_2 else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
            quota, period = (int(field) for name in names for field in _read_text(directory, name).split())
            if quota > 0:
                quotas.append(ceil(quota / period))
    return min(quotas, default=None)
