"""Threads for work that releases the GIL."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext

from obligor.execution.limits import CORES

_WORTH_THREADS = 50_000  # Below this many rows, starting threads costs more than it saves.
_PREFIX = "obligor"
_SCORING = threading.Lock()
_running: dict[int, int] = {}  # The thread count of each fit in `share_cores`, by its Python thread.


def thread_map[Item, Result](function: Callable[[Item], Result], items: Sequence[Item], *, rows: int) -> list[Result]:
    """Apply `function` to each item, in parallel where each touches enough `rows` to pay for that."""
    if rows < _WORTH_THREADS or len(items) < 2 or threading.current_thread().name.startswith(_PREFIX):
        return [function(item) for item in items]
    with ThreadPoolExecutor(CORES, thread_name_prefix=_PREFIX) as pool:
        return list(pool.map(function, items))


def spans(length: int) -> list[tuple[int, int]]:
    """Cut a range into one span a core, or leave a short one whole."""
    parts = 1 if length < _WORTH_THREADS else CORES
    return [(length * part // parts, length * (part + 1) // parts) for part in range(parts)]


def threads_for(wanted: int) -> int:
    """The threads that a call of LightGBM is to use: `wanted`, or while fits run side by side, as many as they do.

    LightGBM keeps one count for the whole process. Raising it during another call crashes that call.
    """
    return next(iter(_running.copy().values()), wanted)


@contextmanager
def scoring_threads(wanted: int) -> Iterator[int]:
    """Like `threads_for`. Outside a fit, as in the service, calls with different counts must also take turns."""
    with nullcontext() if _running else _SCORING:
        yield threads_for(wanted)


def share_cores[Item, Result](function: Callable[[Item, int], Result], items: Sequence[Item]) -> list[Result]:
    """Run fits side by side, telling each how many threads it has. That beats one at a time on all cores."""
    from threadpoolctl import threadpool_limits

    threads = threads_for(max(1, CORES // max(len(items), 1)))

    def one(item: Item) -> Result:
        _running[threading.get_ident()] = threads
        try:
            return function(item, threads)
        finally:
            del _running[threading.get_ident()]

    pool = ThreadPoolExecutor(CORES)
    try:
        with threadpool_limits(threads, "blas"):
            return list(pool.map(one, items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # So that Ctrl-C is answered at once.
