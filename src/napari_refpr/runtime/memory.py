"""The memory that this process may still allocate, and the check that precedes a large allocation."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import psutil

from .errors import ResourceError


class CgroupLayout(NamedTuple):
    """The file names of one version of Linux's memory controller."""

    mount_point: str
    limit_file: str
    usage_file: str
    page_cache_keys: tuple[str, ...]


CGROUP_LAYOUTS = {
    "": CgroupLayout("sys/fs/cgroup", "memory.max", "memory.current", ("active_file", "inactive_file")),
    "memory": CgroupLayout(
        "sys/fs/cgroup/memory",
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_active_file", "total_inactive_file"),
    ),
}
"""Versions 2 and 1, by the controller field of /proc/self/cgroup."""


def require_memory(size: float, job: str, remedy: str = "use fewer planes or a smaller region") -> None:
    """Raise ResourceError if ``size`` bytes exceed the available memory."""
    if size > (available := get_available_memory()):
        raise ResourceError(
            f"{job} needs about {size / 1e9:,.2f} GB of memory and {available / 1e9:,.2f} GB is available: {remedy}."
        )


def get_available_memory() -> int:
    """Return the bytes left under the tightest limit: the machine's, a container's, SLURM's or ``ulimit``'s."""
    headrooms = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        import resource

        limits = {
            "vms": resource.getrlimit(resource.RLIMIT_AS)[0],
            "data": resource.getrlimit(resource.RLIMIT_DATA)[0],
            "rss": read_slurm_limit(os.environ) or resource.RLIM_INFINITY,
        }
        for usage_field, limit in limits.items():
            if limit != resource.RLIM_INFINITY:
                headrooms.append(limit - getattr(psutil.Process().memory_info(), usage_field))
        headrooms += read_cgroup_headrooms(Path("/"))
    return max(min(headrooms), 0)


def read_slurm_limit(environment: Mapping[str, str]) -> int:
    """Return the job's memory on this node in bytes, or 0 for no limit. Not every cluster enforces it by cgroup."""
    cpu_count = int(environment.get("SLURM_CPUS_ON_NODE") or 1)
    mebibytes_per_cpu = int(environment.get("SLURM_MEM_PER_CPU") or 0)
    return 2**20 * (int(environment.get("SLURM_MEM_PER_NODE") or 0) or mebibytes_per_cpu * cpu_count)


def read_cgroup_headrooms(root_directory: Path) -> Iterator[int]:
    """Yield the bytes left in each limited cgroup that contains this process. Page cache counts as available."""
    for directory, layout in _find_limited_cgroups(root_directory):
        with suppress(OSError):
            usage = int((directory / layout.usage_file).read_text())
            statistics = dict(line.split() for line in (directory / "memory.stat").read_text().splitlines())
            page_cache = sum(int(statistics.get(key, 0)) for key in layout.page_cache_keys)
            yield _read_cgroup_limit(directory, layout) - usage + page_cache


@cache
def _find_limited_cgroups(root_directory: Path) -> list[tuple[Path, CgroupLayout]]:
    """Return this process's memory cgroups and their ancestors, where they allow less than the machine's memory."""
    cgroups = []
    with suppress(OSError):
        for line in (root_directory / "proc/self/cgroup").read_text().splitlines():
            _, controller, group = line.split(":", 2)
            if layout := CGROUP_LAYOUTS.get(controller):
                path = PurePosixPath(group.lstrip("/"))
                cgroups += [
                    (root_directory / layout.mount_point / ancestor, layout) for ancestor in (path, *path.parents)
                ]
    return [cgroup for cgroup in cgroups if _read_cgroup_limit(*cgroup) < psutil.virtual_memory().total]


def _read_cgroup_limit(directory: Path, layout: CgroupLayout) -> int:
    try:
        return int((directory / layout.limit_file).read_text())
    except OSError, ValueError:  # a container sees only part of the hierarchy, and no limit is written as "max"
        return sys.maxsize
