"""Turn a source (a file, a glob, a folder or a frame) into one untyped frame."""

import glob
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import polars as pl

from obligor.errors import DataError, did_you_mean
from obligor.spec.reading import Reading
from obligor.tables.delimited import OPENERS, read_delimited

_PARQUET = (".parquet", ".pq")
_ARROW = (".arrow", ".feather", ".ipc")
_JSON_LINES = (".jsonl", ".ndjson")
_IN_FOLDERS = (*_PARQUET, *_ARROW, *_JSON_LINES, *OPENERS, ".csv", ".tsv", ".txt", ".asc")


@dataclass(frozen=True)
class Raw:
    """A table as its source spells it. `separator` is set where that was delimited text."""

    frame: pl.DataFrame
    separator: str | None = None


@lru_cache(20_000)
def fold(name: str) -> str:
    """A header without the differences that retyping it makes: letter case, spaces and underscores."""
    return re.sub(r"[\s_]+", "_", name.strip().casefold())


def files_of(source: str) -> list[Path]:
    """The files of a source, with shards in numeric order."""
    path = Path(source)
    if path.is_dir():
        if (path / "_delta_log").is_dir():
            raise DataError(f"{path} is a Delta table, whose files also hold deleted rows; export it to Parquet")
        found = [
            file
            for file in path.rglob("*")
            if file.suffix.lower() in _IN_FOLDERS and not any(p[0] in "._" for p in file.relative_to(path).parts)
        ]
    else:
        found = [path] if path.exists() else [Path(name) for name in glob.glob(source, recursive=True)]  # noqa: PTH207
    if not (files := [file for file in found if file.is_file()]):
        near = [entry.name for entry in path.parent.iterdir()] if path.parent.is_dir() else []
        raise DataError(f"no file at {source}; {did_you_mean(path.name, near)}")
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file)))


def read_source(
    source: Any, reading: Reading, *, wanted: Collection[str] | None = None, as_text: Collection[str] = ()
) -> Raw:
    """Read the `wanted` columns (default: all). In text files, the `as_text` ones keep their spelling."""
    if not isinstance(source, str | Path):
        return Raw(_from_frame(source))
    keep = None if wanted is None else set(map(fold, wanted))
    files = files_of(str(source))
    shards = [_read_file(file, Path(source), reading, keep, set(map(fold, as_text))) for file in files]
    for file, shard in zip(files[1:], shards[1:], strict=True):
        if odd := set(map(fold, shard.frame.columns)) ^ set(map(fold, shards[0].frame.columns)):
            raise DataError(f"only one of {files[0]} and {file} has the column {min(odd)!r}; shards need equal columns")
    return Raw(concat([shard.frame for shard in shards]), shards[0].separator)


def columns_of(source: Any) -> list[str]:
    return read_source(source, Reading()).frame.columns


def _from_frame(frame: Any) -> pl.DataFrame:
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame.collect() if isinstance(frame, pl.LazyFrame) else frame
    if not hasattr(frame, "reset_index"):
        raise DataError(f"cannot read a {type(frame).__name__}; pass a path, or a Polars or pandas DataFrame")
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    mixed = [
        name for name, column in frame.items() if column.dtype == object and column.dropna().map(type).nunique() > 1
    ]
    return pl.from_pandas(frame.astype(dict.fromkeys(mixed, "string")).rename(columns=str))


def _read_file(file: Path, root: Path, reading: Reading, keep: set[str] | None, as_text: set[str]) -> Raw:
    def wanted(name: str) -> bool:
        return keep is None or fold(name) in keep

    suffix, separator = file.suffix.lower(), None
    if suffix in (*_PARQUET, *_ARROW, *_JSON_LINES):
        try:
            lazy = _scan(file, suffix)
            frame = lazy.select(pl.selectors.by_name(list(filter(wanted, lazy.collect_schema())))).collect()
        except (OSError, pl.exceptions.PolarsError) as error:
            raise DataError(f"cannot read {file}: {error}") from None
    else:
        frame, separator = read_delimited(file, reading, wanted, lambda name: fold(name) in as_text)
    for folder in file.relative_to(root).parts[:-1] if root.is_dir() else ():
        name, is_partition, value = folder.partition("=")
        if is_partition and wanted(name) and name not in frame.columns:
            frame = frame.with_columns(pl.lit(None if value.startswith("__HIVE") else value, pl.String).alias(name))
    return Raw(frame, separator)


def _scan(file: Path, suffix: str) -> pl.LazyFrame:
    if suffix in _PARQUET:
        return pl.scan_parquet(file, glob=False, hive_partitioning=False)
    return pl.scan_ipc(file, glob=False) if suffix in _ARROW else pl.scan_ndjson(file, infer_schema_length=None)


def respell(frame: pl.DataFrame, names: Collection[str]) -> pl.DataFrame:
    """Give columns the spelling that they have in `names`, where only the letter case or spacing differs."""
    present = frame.columns
    absent = {fold(name): name for name in set(names).difference(present)}
    if not absent:
        return frame
    return frame.rename({c: absent.pop(fold(c)) for c in present if c not in names and fold(c) in absent})


def concat(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Stack frames. A column whose type differs between them becomes text, to be typed as a whole."""
    if len(frames) == 1:
        return frames[0]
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
