"""The command: parse, call, print. Heavy imports wait until a command needs them."""

import time

STARTED = time.perf_counter()  # A budget covers the whole command, imports included.


def main() -> None:
    from obligor.cli.commands import app

    app()
