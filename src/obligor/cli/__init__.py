"""The command: parse, call, print. Heavy imports wait until a command needs them."""

import atexit
import gc
import sys
import time

STARTED = time.perf_counter()  # A budget covers the whole command, imports included.


def main() -> None:
    # The libraries' imports make millions of lasting objects. Searching them for cycles, as they arrive and again at
    # the exit, would take over a second.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    from obligor.cli.commands import app
    from obligor.execution.limits import limit_library_threads

    limit_library_threads()
    app()


def import_lightgbm_alone() -> None:
    """LightGBM imports these for wrappers that Obligor never uses, which would take a third of a small job's time."""
    hidden = {"sklearn", "pandas"}.difference(sys.modules)
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        import lightgbm  # noqa: F401
    finally:
        for name in hidden:
            del sys.modules[name]
