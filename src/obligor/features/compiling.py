"""How a loop becomes a kernel: one signature, the GIL released, compiled on first use and cached on disk.

Large arrays are allocated by the caller, because NumPy asks for huge pages and Numba does not.
"""

import time
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
from numba import types
from numba.core import event

from obligor.execution.progress import notice

INTS = types.Array(types.int64, 1, "C", readonly=True)
INTS_OUT = types.int64[::1]
_KERNELS: list[Callable[[], Any]] = []

helper = numba.njit(cache=True, error_model="numpy")


class _CompileWatch(event.Listener):
    """Says why a first run is slow, and times it so that the budget can leave it out."""

    seconds = 0.0
    _depth = 0
    _has_spoken = False

    def on_start(self, happening: Any) -> None:
        if not self._has_spoken and happening.data["module"].startswith("obligor"):
            self._has_spoken = True
            notice("Compiling the feature kernels. Each is compiled once; all of them take up to half a minute.")
        if self._depth == 0:
            self._started = time.perf_counter()
        self._depth += 1

    def on_end(self, _happening: Any) -> None:
        self._depth -= 1
        if self._depth == 0:
            self.seconds += time.perf_counter() - self._started


compiling = _CompileWatch()
event.register("numba:run_pass", compiling)


def kernel(*arguments: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Compile, or load from the cache, on first use rather than on import."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        compiled = cache(lambda: numba.njit(arguments, cache=True, nogil=True, error_model="numpy")(function))
        _KERNELS.append(compiled)
        return lambda *values: compiled()(*values)

    return decorate


def load_kernels() -> None:
    for compiled in _KERNELS:
        compiled()
