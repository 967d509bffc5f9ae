"""The cores and the memory that this process may use. In a container, the machine's own figures overstate both."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_SELF = Path("/proc/self")


def _cgroups(controller: str, process: Path) -> Iterator[Path]:
    """The folders of the process's control group and of each group above it, in both versions of the interface."""
    try:
        groups = [line.split(":", 2) for line in (process / "cgroup").read_text().splitlines()]
        mounts = [line.split() for line in (process / "mountinfo").read_text().splitlines()]
    except OSError:
        return
    for _, _, _, root, mounted_at, *_, kind, _, options in mounts:
        if kind == "cgroup2" or (kind == "cgroup" and controller in options.split(",")):
            listed = controller if kind == "cgroup" else ""
            for group in (Path(path) for _, controllers, path in groups if listed in controllers.split(",")):
                # A container often has only its own group mounted.
                below = group.relative_to(root) if group.is_relative_to(root) else Path()
                yield from (Path(mounted_at, each) for each in (below, *below.parents))


def usable_cores(process: Path = _SELF) -> int:
    """The cores that the process may run on, or fewer where a quota gives it less time than they have."""
    cores = os.process_cpu_count() or 1
    for folder in _cgroups("cpu", process):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # The files are absent, or say "max".
                quota, period = (int(word) for name in names for word in (folder / name).read_text().split())
                cores = min(cores, math.ceil(quota / period)) if quota > 0 else cores
    return cores


def free_memory(process: Path = _SELF) -> int:
    """The bytes that can still be taken without swapping, or being killed."""
    import psutil

    free = int(psutil.virtual_memory().available)
    for folder in _cgroups("memory", process):
        for limit, usage, prefix in (
            ("memory.max", "memory.current", ""),
            ("memory.high", "memory.current", ""),
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
        ):
            with suppress(OSError, ValueError):
                allowed = int((folder / limit).read_text())
                free = min(free, allowed)
                counts = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
                # Cached files count as used, but the system drops them before it runs out.
                cached = sum(int(counts.get(f"{prefix}{kind}_file", 0)) for kind in ("active", "inactive"))
                free = min(free, allowed - int((folder / usage).read_text()) + cached)
    return max(free, 0)


CORES = usable_cores()


def limit_library_threads() -> None:
    """OpenMP and BLAS start a thread for each of the machine's cores, whatever the quota. Call before they load."""
    if (os.process_cpu_count() or 1) > CORES:
        os.environ.setdefault("OMP_NUM_THREADS", str(CORES))
