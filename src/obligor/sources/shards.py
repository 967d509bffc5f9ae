"""Which files may be read as one table."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from obligor.errors import DataError
from obligor.execution.progress import notice
from obligor.sources.frames import fold, matches
from obligor.spec.reading import Reading


def shard_order(file: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file))


def absent_columns(
    reading: Reading, headers: Mapping[Path | None, Sequence[str]], *, is_whole: bool
) -> dict[Path | None, tuple[str, ...]]:
    """The columns that each shard lacks. `is_whole` says that `headers` hold every column, as they do at fit.

    A column that later shards gain is blank in the earlier ones. One that a shard loses may have been renamed or
    left out by mistake, and would be blank in the newest rows, so it is refused unless it is ignored.
    """
    folded = {file: set(map(fold, header)) for file, header in headers.items()}
    first: dict[str, tuple[str, Path | None]] = {}
    for file, header in headers.items():
        first |= {fold(name): (name, file) for name in header if fold(name) not in first}
    ignored, placing = getattr(reading, "ignore", []), set(map(fold, reading.placing))
    for key, (name, since) in first.items():
        if not (lacking := [file for file in headers if key not in folded[file]]):
            continue
        if key in placing:
            raise DataError(f"{lacking[0]} lacks the column {name!r}, which links or dates its rows; add or rename it")
        if matches(name, ignored):
            continue
        if lacking != list(headers)[: len(lacking)]:
            raise DataError(
                f"{since} has the column {name!r}, but the later shard {lacking[-1]} lacks it; "
                "add or rename it there, or list it under `ignore`"
            )
        notice(f"The column {name!r} begins in {since}, and is blank in the shards before it.")
    listed = set(map(fold, reading.columns))
    # Hive-style folders name further columns.
    odd = listed ^ {key for key, (name, file) in first.items() if key in listed or f"{name}=" not in str(file)}
    if is_whole and listed and odd:
        raise DataError(
            f"`columns` and the source differ in {min(odd)!r}. That key names every column of a file with no header "
            "row; to leave columns out, use `ignore`"
        )
    return {file: tuple(name for key, (name, _) in first.items() if key not in own) for file, own in folded.items()}
