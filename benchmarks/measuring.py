"""Time a process, and take its peak memory."""

import os
import subprocess
import sys
import time
from pathlib import Path

COMMAND = str(Path(sys.executable).with_name("obligor"))


def measured(*command, **options):
    """Seconds, and the peak resident gigabytes, which include the pages of mapped files."""
    started = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), **options)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in (0, 4):  # `monitor` says with 4 that something drifted.
        raise SystemExit(f"{command} ended with status {process.returncode}")
    return time.perf_counter() - started, usage.ru_maxrss / 2**20
