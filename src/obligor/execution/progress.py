"""Progress messages. The library logs them; the command shows them on standard error."""

import logging

_log = logging.getLogger("obligor")


def step(message: str) -> None:
    """Say what is being done now."""
    _log.info(message)


def tick(done: int, count: int) -> None:
    """Say how far a long step has come."""
    if count > 1 and done % (1 + count // 10) == 0:
        _log.info(f"  part {done + 1:,} of {count:,}")


def notice(message: str) -> None:
    """Say something that should stay on the screen."""
    _log.warning(message)
