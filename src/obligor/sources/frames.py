"""Helpers for untyped frames: match column names, concatenate, and read in batches."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache

import polars as pl

_CELL_BYTES = 8


@dataclass(frozen=True)
class Raw:
    """A table as read from its source, before typing. `separator` is set if the source was delimited text."""

    frame: pl.DataFrame
    separator: str | None = None


@lru_cache(20_000)
def fold(name: str) -> str:
    """Normalise a column name, so that letter case and spaces versus underscores do not matter."""
    return re.sub(r"[\s_]+", "_", name.strip().casefold())


@lru_cache(20_000)
def _fits(name: str, pattern: str) -> bool:
    escaped = fold(pattern).replace("[", "[[]")
    return fnmatchcase(fold(name), escaped.replace("{digit}", "[0-9]") if "*" in pattern else escaped)


def matches(name: str, patterns: Collection[str]) -> bool:
    """Whether a name is listed, exactly or by a pattern in which `*` is any text and `{digit}` is one digit."""
    return any(_fits(name, pattern) for pattern in patterns)


def respell(frame: pl.DataFrame, names: Collection[str]) -> pl.DataFrame:
    """Give columns the spelling that they have in `names`, where only the letter case or spacing differs."""
    present = frame.columns
    absent = {fold(name): name for name in set(names).difference(present)}
    if not absent:
        return frame
    return frame.rename({c: absent.pop(fold(c)) for c in present if c not in names and fold(c) in absent})


def concat(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Concatenate frames. A column whose type differs between them becomes text, to be parsed later as one."""
    if len(frames) == 1:
        return frames[0]
    if all(frame.schema == frames[0].schema for frame in frames):
        return pl.concat(frames)
    frames = [respell(frame, frames[0].columns) for frame in frames]
    types: dict[str, set[pl.DataType]] = {}
    for column in (column for frame in frames for column in frame if column.null_count() < len(column)):
        types.setdefault(column.name, set()).add(column.dtype)

    def align(column: pl.Series) -> pl.Series:
        found = types.get(column.name, set())
        if column.null_count() == len(column):
            return pl.repeat(None, len(column), eager=True).alias(column.name)
        is_small = all(t.is_numeric() for t in found) and not (column.cast(pl.Float64).abs() >= 2**53).any()
        return column if len(found) == 1 or is_small else column.cast(pl.String)

    return pl.concat([pl.DataFrame([align(column) for column in frame]) for frame in frames], how="diagonal_relaxed")


def exactly(names: list[str]) -> pl.Expr:
    """Select columns by literal name, even if a name looks like a pattern."""
    return pl.selectors.by_name(names).as_expr()


def rows_in(size: int, width: int) -> int:
    return max(size // (_CELL_BYTES * max(width, 1)), 100)


def batches(lazy: pl.LazyFrame, is_wanted: Callable[[str], bool], size: int | None) -> Iterator[pl.DataFrame]:
    """Yield the wanted columns in batches. An empty table gives one empty batch, so that its columns are known."""
    names = list(filter(is_wanted, lazy.collect_schema()))
    lazy = lazy.select(exactly(names))
    parts = iter(lazy.collect_batches(chunk_size=rows_in(size, len(names))) if size else [lazy.collect()])
    yield lazy.clear().collect() if (first := next(parts, None)) is None else first
    yield from parts


def integers_if_exact(text: pl.Series) -> pl.Series:
    """Cast text to integers if that loses nothing, not even a leading zero. Otherwise return it unchanged."""
    if len(text) and (text[0] or "0")[-1] not in "0123456789":
        return text
    for part in (text.head(100), text) if len(text) > 100 else (text,):
        integers = part.cast(pl.Int64, strict=False)
        if integers.null_count() > part.null_count():
            return text
        odd = part < "1"  # Only text that starts with a sign or a zero can differ from its integer.
        if odd.any() and not integers.filter(odd).cast(pl.String).equals(part.filter(odd)):
            return text
    return integers
