"""Database URLs. A spec is saved with its model, so a URL may name a password's variable but never hold it."""

import re
from pathlib import Path

VARIABLE = re.compile(r"\$\{(\w+)\}")
_URL = re.compile(r"(?i)[a-z][\w+]+://")
_SECRETS = re.compile(r"(?is)^[\w+]+://[^:/]*:(.+)@|[?&;](?:\w*password|pwd|\w*token|\w*secret)=([^&;#]+)")


def is_url(source: object) -> bool:
    return isinstance(source, str) and bool(_URL.match(source))


def refuse_password(url: str) -> None:
    if any(not VARIABLE.fullmatch(found[1] or found[2]) for found in _SECRETS.finditer(url)):
        raise ValueError(
            "this URL holds a password, which would be saved with the model; "
            "write ${DB_PASSWORD} in its place, and set that environment variable"
        )


def anchored(source: str, folder: Path) -> str:
    """A source that no longer depends on the working folder. A SQLite URL becomes the path of its file."""
    if source.lower().startswith("sqlite://"):
        # Libraries disagree on whether a third slash starts an absolute path.
        path = source[len("sqlite://") :]
        relative = folder / path.removeprefix("/")
        is_absolute = path.startswith("/") and not Path(str(relative).partition("#")[0]).exists()
        return str(Path(path) if is_absolute and Path(path).parent != Path("/") else relative)
    return source if is_url(source) else str(folder / Path(source).expanduser())
