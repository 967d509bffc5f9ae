"""Progress messages. The library logs them; the command shows them on standard error."""

import logging

_log = logging.getLogger("obligor")


def step(message: str) -> None:
    """Say what is being done now."""
    _log.info(message)


def notice(message: str) -> None:
    """Say something that should stay on the screen."""
    _log.warning(message)
