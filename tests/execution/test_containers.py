"""A container's limits, and a user with no home."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from obligor.execution.limits import free_memory, usable_cores

GB = 2**30


@pytest.fixture(autouse=True)
def large_host(monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=500 * GB))


def process_in(folder, groups, mounts, files):
    """A folder like /proc/self, with control groups mounted beside it."""
    lines = [
        f"30 20 0:1 {root} {folder / at} rw shared:4 - {kind} cgroup {options}" for root, at, kind, options in mounts
    ]
    for name, text in (files | {"cgroup": groups, "mountinfo": "\n".join(lines)}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{text}\n")
    return folder


def test_version_2_takes_the_tightest_limit_of_the_group_and_those_above_it(tmp_path):
    files = {
        "v2/pod/cpu.max": "150000 100000",
        "v2/pod/job/cpu.max": "max 100000",
        "v2/other/cpu.max": "100000 100000",
        "v2/pod/memory.max": "max",
        "v2/pod/job/memory.max": 8 * GB,
        "v2/pod/job/memory.current": 5 * GB,
        "v2/pod/job/memory.stat": f"anon {2 * GB}\nactive_file {GB}\ninactive_file {2 * GB}",
    }
    process = process_in(tmp_path, "0::/pod/job", [("/", "v2", "cgroup2", "rw")], files)
    assert (usable_cores(process), free_memory(process)) == (2, 6 * GB)


def test_version_1_with_only_the_containers_own_group_mounted(tmp_path):
    mounts = [("/docker/a", "cpu", "cgroup", "rw,cpu,cpuacct"), ("/docker/a", "memory", "cgroup", "rw,memory")]
    files = {
        "cpu/cpu.cfs_quota_us": 300_000,
        "cpu/cpu.cfs_period_us": 100_000,
        "memory/memory.limit_in_bytes": 4 * GB,
        "memory/memory.usage_in_bytes": 2 * GB,
        "memory/memory.stat": f"total_inactive_file {GB}",
    }
    process = process_in(tmp_path, "4:cpu,cpuacct:/docker/a\n3:memory:/docker/a", mounts, files)
    assert (usable_cores(process), free_memory(process)) == (3, 3 * GB)


def test_without_a_limit_the_machines_own_figures_hold(tmp_path):
    files = {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100_000}
    for process in (process_in(tmp_path, "1:cpu:/", [("/", "cpu", "cgroup", "rw,cpu")], files), tmp_path / "none"):
        assert (usable_cores(process), free_memory(process)) == (64, 500 * GB)


@pytest.mark.parametrize("is_shared", [False, True])
def test_kernels_run_with_no_home_and_are_cached_only_in_a_private_folder(tmp_path, is_shared):
    own = tmp_path / f"obligor-{os.getuid()}"
    if is_shared:
        own.mkdir()
        own.chmod(0o777)
    # This leaves Numba none of its own places, as a read-only install and home do, also for root.
    environment = {
        "HOME": "/proc/none",
        "TMPDIR": str(tmp_path),
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
    }
    code = "from obligor.engine.statistics import STATISTICS; assert STATISTICS['median'].address"
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)
    assert any(own.rglob("*.nbi")) != is_shared
