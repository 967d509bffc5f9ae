"""What can go wrong. Each message gives the place, the rule, the value and the remedy."""

import difflib
from collections.abc import Iterable


class ObligorError(Exception):
    """The root of every error that Obligor raises on purpose."""

    exit_status = 2


class SpecError(ObligorError, ValueError):
    """The spec or an option is wrong. Holds every mistake found, not only the first."""

    def __init__(self, *problems: str) -> None:
        self.problems = problems
        listed = "".join(f"\n  - {problem}" for problem in problems)
        super().__init__(problems[0] if len(problems) == 1 else f"the spec has {len(problems)} mistakes:{listed}")


class DataError(ObligorError, ValueError):
    """A table cannot be read, or cannot serve the purpose that the spec gives it."""


class ModelError(ObligorError):
    """A model folder is missing, damaged, or cannot be written."""


class AuditStop(ObligorError):
    """The audit found columns that seem to know the outcome."""

    exit_status = 3


def did_you_mean(name: object, choices: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, or else a short list."""
    known = {choice.lower(): choice for choice in choices}
    if nearest := difflib.get_close_matches(str(name).lower(), known, n=1):
        return f"did you mean {known[nearest[0]]!r}?"
    shown = ", ".join(list(known.values())[:12])
    return f"choose from: {shown or '(none)'}{', ...' if len(known) > 12 else ''}"


def needs_extra(what: str, extra: str) -> str:
    return f'{what} needs more libraries; in the folder that Obligor came from, run: pip install ".[{extra}]"'
