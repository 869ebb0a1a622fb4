import subprocess
import sys

import pytest

from napari_refpr.runtime import memory

MIB = 2**20
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="these limits exist on Linux only")


def write_files(root_directory, contents):
    for name, content in contents.items():
        (path := root_directory / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{content}\n")


def test_a_cgroup_v2_limit_on_an_ancestor_applies_and_page_cache_is_available(tmp_path):
    contents = {
        "proc/self/cgroup": "0::/job_7/step_0",
        "sys/fs/cgroup/job_7/step_0/memory.max": "max",
        "sys/fs/cgroup/job_7/memory.max": 8 * MIB,
        "sys/fs/cgroup/job_7/memory.current": 7 * MIB,
        "sys/fs/cgroup/job_7/memory.stat": f"file {4 * MIB}\nactive_file {MIB}\ninactive_file {2 * MIB}",
    }
    write_files(tmp_path, contents)
    assert list(memory.read_cgroup_headrooms(tmp_path)) == [4 * MIB]


def test_a_cgroup_v1_container_has_its_own_group_at_the_mount_point(tmp_path):
    contents = {
        "proc/self/cgroup": "5:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc\n0::/",
        "sys/fs/cgroup/memory/memory.limit_in_bytes": 4 * MIB,
        "sys/fs/cgroup/memory/memory.usage_in_bytes": 3 * MIB,
        "sys/fs/cgroup/memory/memory.stat": f"inactive_file 0\ntotal_active_file 0\ntotal_inactive_file {MIB}",
    }
    write_files(tmp_path, contents)
    assert list(memory.read_cgroup_headrooms(tmp_path)) == [2 * MIB]


def test_a_system_without_cgroups_has_no_limit(tmp_path):
    assert list(memory.read_cgroup_headrooms(tmp_path)) == []


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, 0),
        ({"SLURM_MEM_PER_NODE": "0"}, 0),
        ({"SLURM_MEM_PER_NODE": "4096", "SLURM_CPUS_ON_NODE": "8"}, 4 * 2**30),
        ({"SLURM_MEM_PER_CPU": "512", "SLURM_CPUS_ON_NODE": "6"}, 3 * 2**30),
    ],
)
def test_slurm_limits_are_in_mebibytes(environment, expected):
    assert memory.read_slurm_limit(environment) == expected


@linux_only
def test_the_tightest_limit_refuses_a_job(monkeypatch):
    monkeypatch.setattr(memory, "read_cgroup_headrooms", lambda _: [MIB, 5000])
    memory.require_memory(5000, "This job")
    with pytest.raises(memory.ResourceError, match="This job needs"):
        memory.require_memory(5001, "This job")
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1")
    assert memory.get_available_memory() == 0


@linux_only
@pytest.mark.parametrize("limit_name", ["RLIMIT_AS", "RLIMIT_DATA"])
def test_the_estimate_under_ulimit_is_what_can_be_allocated(limit_name):
    program = f"""
import resource, pytest
from napari_refpr.runtime.memory import get_available_memory
resource.setrlimit(resource.{limit_name}, (2**28, 2**28))
available = get_available_memory()
bytes(available - 2**22)
with pytest.raises(MemoryError):
    bytes(available + 2**24)
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
