"""Turn a source (a file, a glob, a folder, a database or a frame) into untyped frames."""

import codecs
import glob
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import polars as pl

from obligor.errors import DataError, did_you_mean
from obligor.sources.delimited import OPENERS, read_delimited
from obligor.sources.frames import Raw, batches, concat, fold, integers_if_exact, rows_in
from obligor.sources.headers_footers import Naming
from obligor.sources.pandas_types import from_pandas, without_extensions
from obligor.sources.shards import absent_columns, shard_order
from obligor.sources.sql import is_sqlite, read_server, read_sqlite
from obligor.sources.statistical import STATISTICAL, read_statistical
from obligor.sources.workbooks import WORKBOOKS, read_sheet
from obligor.spec.addresses import anchored, is_url, refuse_password
from obligor.spec.fields import library_of
from obligor.spec.reading import Reading


def _scan_json_lines(file: Path) -> pl.LazyFrame:
    return pl.scan_ndjson(file.read_bytes().removeprefix(codecs.BOM_UTF8), infer_schema_length=None)


_SLICEABLE: dict[str, Callable[[Path], pl.LazyFrame]] = {
    **dict.fromkeys((".parquet", ".pq"), lambda file: pl.scan_parquet(file, glob=False, hive_partitioning=False)),
    **dict.fromkeys((".arrow", ".feather", ".ipc"), lambda file: pl.scan_ipc(file, glob=False)),
}
_SCANS = _SLICEABLE | {
    **dict.fromkeys((".jsonl", ".ndjson"), _scan_json_lines),
    ".json": lambda file: pl.read_json(file, infer_schema_length=None).lazy(),
}
_NOT_DELIMITED = {*_SCANS, *STATISTICAL, *WORKBOOKS}
# The parsers' own messages do not say what they expected.
_REMEDIES = {
    ".json": "; it must be one list of objects in UTF-8. With one object a line, give it the ending .jsonl",
    **dict.fromkeys((".jsonl", ".ndjson"), "; it must hold one object a line in UTF-8, with null in place of NaN"),
}
_CUT_OFF = "; if it was cut off, copy or export it again"
ENDINGS = {*_NOT_DELIMITED, *OPENERS, ".csv", ".tsv", ".txt", ".asc"} - {".json"}


def files_of(source: str) -> list[Path]:
    """The files of a source, with shards in numeric order."""
    path = Path(source)
    if path.is_dir():
        if (path / "_delta_log").is_dir():
            raise DataError(f"{path} is a Delta table, whose files also hold deleted rows; export it to Parquet")
        found = [
            file
            for file in path.rglob("*")
            if file.suffix.lower() in ENDINGS and not any(p[0] in "._~" for p in file.relative_to(path).parts)
        ]
        # Next to other data files, a workbook or statistical file is probably notes or a copy.
        found = [file for file in found if file.suffix.lower() not in (*WORKBOOKS, *STATISTICAL)] or found
    else:
        found = [path] if path.exists() else [Path(name) for name in glob.glob(source, recursive=True)]  # noqa: PTH207
    if not (files := [file for file in found if file.is_file()]):
        near = [entry.name for entry in path.parent.iterdir()] if path.parent.is_dir() else []
        raise DataError(f"no file at {source}; {did_you_mean(path.name, near)}")
    return sorted(files, key=shard_order)


@dataclass(frozen=True)
class Piece:
    """A part of a source that can be read on its own: a file, a range of its rows, a query or a frame."""

    reading: Reading
    file: Path | None = None
    rows: tuple[int, int] | None = None
    """The first row and the number of rows."""
    placing: tuple[str, ...] = ()
    """The folded names of the columns that link and date the rows."""
    target: str | None = None
    """The one column that a file with no header may lack, as new cases do."""
    absent: tuple[str, ...] = ()
    """The columns that only other shards have. They are read as blank."""

    def read(self, wanted: Collection[str] | None, as_text: Collection[str], size: int | None = None) -> Iterator[Raw]:
        """Yield the `wanted` columns (None for all), whole or about `size` bytes at a time.

        In delimited files, the `as_text` columns are never parsed as numbers.
        """
        keep, spelled = None if wanted is None else set(map(fold, wanted)), set(map(fold, as_text))
        mentioned = {*spelled, *(keep or ()), *self.placing}

        def is_wanted(name: str) -> bool:
            return keep is None or fold(name) in keep

        file, naming = self.file, Naming(self.reading.columns, self.target, mentioned)
        if file and file.suffix.lower() in OPENERS and Path(file.stem).suffix.lower() in _NOT_DELIMITED:
            raise DataError(f"cannot read {file}: only delimited text is read packed; unpack it to {file.stem}")
        try:
            if file and file.suffix.lower() not in _NOT_DELIMITED and not is_sqlite(file):
                raws = read_delimited(file, self.reading, naming, is_wanted, lambda n: fold(n) in spelled, size)
            else:
                raws = (Raw(without_extensions(frame)) for frame in self._frames(is_wanted, naming, size))
            constants = dict.fromkeys(self.absent, pl.lit(None, pl.String)) | self._folder_columns()
            for raw in raws:
                added = {n: v for n, v in constants.items() if is_wanted(n) and n not in raw.frame.columns}
                yield replace(raw, frame=raw.frame.with_columns(**added)) if added else raw
        except (OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException, RuntimeError) as error:
            raise _unreadable(file, error) from None

    def columns(self) -> list[str]:
        if self.file and (scan := _SLICEABLE.get(self.file.suffix.lower())):
            with suppress(OSError, pl.exceptions.PolarsError):  # Reading will say what is wrong.
                return list(dict.fromkeys([*scan(self.file).collect_schema(), *self._folder_columns()]))
        return next(self.read(None, (), 1)).frame.columns

    def _frames(self, is_wanted: Callable[[str], bool], naming: Naming, size: int | None) -> Iterator[pl.DataFrame]:
        file = self.file
        if file and file.suffix.lower() in STATISTICAL:
            return map(_with_integers, read_statistical(file, is_wanted, size))
        if file and (scan := _SCANS.get(file.suffix.lower())):
            if self.rows:  # A range is already of the size asked for.
                return batches(scan(file).slice(*self.rows), is_wanted, None)
            return batches(scan(file), is_wanted, size)
        return (part for frame in self._with_all_columns(naming) for part in _slices(frame, size))

    def _with_all_columns(self, naming: Naming) -> Iterable[pl.DataFrame]:
        """Read a sheet, a database or a frame. These cannot be scanned for only some columns."""
        file, reading = self.file, self.reading
        if file and file.suffix.lower() in WORKBOOKS:
            return [_with_integers(read_sheet(file, reading.sheet, naming))]
        if file:
            return read_sqlite(file, reading.table, reading.query)
        if is_url(reading.source):
            return map(_with_integers, read_server(reading.source, reading.table, reading.query, self.placing))
        return [_from_frame(reading.source)]

    def _folder_columns(self) -> dict[str, pl.Expr]:
        """The columns given by Hive-style folder names, such as `year=2024/`."""
        if not self.file or not Path(self.reading.source).is_dir():
            return {}
        folders = self.file.relative_to(self.reading.source).parts[:-1]
        values = dict(folder.split("=", 1) for folder in folders if "=" in folder)
        return {name: pl.lit(None if v.startswith("__HIVE") else unquote(v), pl.String) for name, v in values.items()}


def _unreadable(file: Path | None, error: BaseException) -> DataError:
    remedy = _REMEDIES.get(file.suffix.lower(), "") + _CUT_OFF if file and not isinstance(error, OSError) else ""
    return DataError(f"cannot read {file or 'the frame'}: {error}{remedy}")


def _slices(frame: pl.DataFrame, size: int | None) -> Iterable[pl.DataFrame]:
    return frame.iter_slices(rows_in(size, frame.width)) if size and frame.height else [frame]


def _with_integers(frame: pl.DataFrame) -> pl.DataFrame:
    """Cast columns of whole numbers to integers. Some formats have no such type, and would give the id 7 as 7.0."""

    def is_whole(column: pl.Series) -> bool:
        most = 1e15 if column.dtype.is_float() else 9e18
        numbers = column.cast(pl.Float64)
        return all(((part % 1 == 0) & (part.abs() < most)).all() for part in (numbers.head(100), numbers))

    whole = [c.cast(pl.Int64) for c in frame if c.dtype in (pl.Float64, pl.Decimal) and is_whole(c)]
    return frame.with_columns(*whole, *(integers_if_exact(c) for c in frame if c.dtype == pl.String))


def _located(reading: Reading) -> Reading:
    """Make the source a string, and split `SOURCE#NAME` into the source and its sheet or table."""
    if not isinstance(reading.source, str | Path):
        return reading
    refuse_password(source := str(reading.source))
    source = anchored(source, Path()) if is_url(source) else source
    base, mark, name = source.rpartition("#")
    if mark and "@" not in name and (is_url(base) or (Path(base).is_file() and not Path(source).exists())):
        return reading.model_copy(update={"source": base, "sheet": name, "table": name, "query": None})
    return reading.model_copy(update={"source": source})


def pieces_of(reading: Reading, size: int | None = None, width: int | None = None) -> list[Piece]:
    """Split a source into pieces. With `size`, Parquet and Arrow files are cut at `size` bytes of `width` columns."""
    placing, target = tuple(map(fold, reading.placing)), getattr(reading, "target", None)
    reading = _located(reading)
    # Keep only the fields of Reading. A block's others may hold frames, which would be sent with every task.
    reading = Reading.model_construct(**{key: getattr(reading, key) for key in Reading.model_fields})
    whole = Piece(reading, placing=placing, target=target)
    if not isinstance(reading.source, str) or is_url(reading.source):
        return [whole]
    pieces = []
    for file in files_of(reading.source):
        if size and (shape := shape_of(file)):
            step = rows_in(size, width or shape[1])
            pieces += [replace(whole, file=file, rows=(start, step)) for start in range(0, max(shape[0], 1), step)]
        else:
            pieces.append(replace(whole, file=file))
    return pieces


def files_behind(reading: Reading) -> list[Path]:
    """The files that a source reads. Empty for a frame or a database server."""
    return [piece.file for piece in pieces_of(reading) if piece.file]


def shape_of(file: Path) -> tuple[int, int] | None:
    """The numbers of rows and columns, if the file's format records them."""
    if (scan := _SLICEABLE.get(file.suffix.lower())) is None:
        return None
    try:
        lazy = scan(file)
        width = len(lazy.collect_schema())  # First, so that the row count reuses the footer that this reads.
        return lazy.select(pl.len()).collect().item(), width
    except (OSError, pl.exceptions.PolarsError) as error:
        raise _unreadable(file, error) from None


def read_source(reading: Reading, *, wanted: Collection[str] | None = None, as_text: Collection[str] = ()) -> Raw:
    if isinstance(reading.source, pl.DataFrame):
        return Raw(without_extensions(reading.source))
    shards = [(piece.file, raw) for piece in pieces_of(reading) for raw in piece.read(wanted, as_text)]
    absent_columns(reading, {file: raw.frame.columns for file, raw in shards}, is_whole=wanted is None)
    return Raw(concat([shard.frame for _, shard in shards]), shards[0][1].separator)


def with_equal_columns(reading: Reading, pieces: list[Piece], wanted: Collection[str] | None) -> list[Piece]:
    """A source's pieces, each told which columns it lacks, for tasks that read them apart."""
    files = {piece.file: piece for piece in pieces}
    if len(files) == 1 and not reading.columns:
        return pieces
    keep = set(map(fold, wanted or ()))
    headers = {file: [n for n in piece.columns() if wanted is None or fold(n) in keep] for file, piece in files.items()}
    absent = absent_columns(reading, headers, is_whole=wanted is None)
    return [replace(piece, absent=absent[piece.file]) for piece in pieces]


def columns_of(reading: Reading) -> list[str]:
    """Those of the last shard, which has any that were gained."""
    return pieces_of(reading)[-1].columns()


def _from_frame(frame: Any) -> pl.DataFrame:
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame.collect() if isinstance(frame, pl.LazyFrame) else frame
    return pl.DataFrame(frame.toArrow()) if library_of(frame) == "pyspark" else from_pandas(frame)
