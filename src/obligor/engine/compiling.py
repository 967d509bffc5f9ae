"""Compile loops with Numba. A kernel has one signature, releases the GIL, and is cached on disk after its first use.

Large arrays are allocated by the caller, because NumPy asks for huge pages and Numba does not.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numba
from numba import types
from numba.core import event

from obligor.execution.files import cache_folder
from obligor.execution.progress import notice

INTS = types.Array(types.int64, 1, "C", readonly=True)
INTS_OUT = types.int64[::1]
_KERNELS: list[Callable[[], Any]] = []

# A helper is compiled into the kernels that call it, and so needs no cache of its own.
helper = numba.njit(error_model="numpy")


class _CompileListener(event.Listener):
    """Tells the user that kernels are compiling, and times that so the fit's budget can exclude it."""

    seconds = 0.0
    _depth = 0
    _has_notified = False

    def on_start(self, step: Any) -> None:
        if not self._has_notified and step.data["module"].startswith("obligor"):
            self._has_notified = True
            notice("Compiling the feature kernels. Each is compiled once; all of them take up to half a minute.")
        if self._depth == 0:
            self._started = time.perf_counter()
        self._depth += 1

    def on_end(self, _step: Any) -> None:
        self._depth -= 1
        if self._depth == 0:
            self.seconds += time.perf_counter() - self._started


compiling = _CompileListener()
event.register("numba:run_pass", compiling)


def compile_cached(compiler: Callable[..., Any], function: Any) -> Any:
    """Compile with Numba's cache where some folder can hold it, and otherwise for this process alone."""
    cached = compiler(cache=True, error_model="numpy")
    with suppress(OSError, RuntimeError):  # The disk is full, or none of Numba's own places can be written.
        return cached(function)
    with suppress(OSError, RuntimeError):
        numba.config.CACHE_DIR = str(cache_folder() / "obligor-kernels")  # type: ignore[attr-defined]
        return cached(function)
    return compiler(error_model="numpy")(function)


def kernel(*arguments: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Compile, or load from the cache, on first use rather than on import."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        compiled = cache(lambda: compile_cached(partial(numba.njit, arguments, nogil=True), function))
        _KERNELS.append(compiled)
        return lambda *values: compiled()(*values)

    return decorate


def load_kernels() -> None:
    for compiled in _KERNELS:
        compiled()
