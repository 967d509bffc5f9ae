"""Database URLs. A spec is saved with its model, so a URL may name a password's variable but never hold it."""

import re
from os import PathLike
from pathlib import Path
from urllib.parse import unquote_plus

from obligor.errors import SpecError

VARIABLE = re.compile(r"\$\{(\w+)\}")
_URL = re.compile(r"(?i)(jdbc:)?[a-z][\w+]+://")
_PASSWORDS = (
    r"\b[a-z][\w+]+://?[^:/]*:(?!\$\{\w+\}@).+@",  # user:password@host. A `Path` keeps one slash of the two.
    r"\boracle[\w+]*:(?:/+|\w+:)[\w$#]+/(?!\$\{\w+\}@).+@",  # user/password@host
    r"(?:^|[?&;:,(\s]|odbc_connect=|jdbc:.*/)[\w.-]*(?:password\d?|passwd|pwd|token|secret)\s*=(?!\s*(?:\$\{\w+\}(?:[&;#\s]|$)|[&;]|$))",
    r"[?&;]pass=(?!\$\{\w+\}(?:[&;#]|$))",
)
_PASSWORD = re.compile("(?is)" + "|".join(_PASSWORDS))


def is_url(source: object) -> bool:
    return isinstance(source, str) and bool(_URL.match(source))


def holds_password(address: str) -> bool:
    """Whether a URL or a connection string spells out a password, also in the encoded `odbc_connect`."""
    return any(map(_PASSWORD.search, (address, unquote_plus(address))))


def refuse_password(address: object) -> None:
    """Call this before a source is shown anywhere. Text that is no URL would be quoted as a file that is absent."""
    if isinstance(address, str | PathLike) and holds_password(str(address)):
        raise SpecError(
            "this address holds a password, which would be saved with the model; write a URL with "
            "${DB_PASSWORD} in its place, and set that environment variable"
        )


def anchored(source: str, folder: Path) -> str:
    """A source that no longer depends on the working folder. A SQLite URL becomes the path of its file."""
    refuse_password(source)
    if source.lower().startswith("sqlite://"):
        # Libraries disagree on whether a third slash starts an absolute path.
        path = source[len("sqlite://") :]
        relative = folder / path.removeprefix("/")
        is_absolute = path.startswith("/") and not Path(str(relative).partition("#")[0]).exists()
        return str(Path(path) if is_absolute and Path(path).parent != Path("/") else relative)
    return source if is_url(source) else str(folder / Path(source).expanduser())
