"""Read a table's sources in chunks that fit in memory."""

import io
import re
import uuid
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl

from obligor.errors import DataError
from obligor.execution.context import ExecutionContext
from obligor.execution.workers import fingerprint
from obligor.sources.delimited import OPENERS
from obligor.sources.frames import Raw
from obligor.sources.pieces import Piece, pieces_of, shape_of, with_equal_columns
from obligor.spec import Spec
from obligor.spec.fields import library_of
from obligor.spec.reading import Reading
from obligor.tables.reshape import before_reshaping, readings_of, reshaped
from obligor.tables.schema import Schema

# The engine's working memory for a history, measured: its columns and their copies, and its index.
_CELL_BYTES, _ROW_BYTES = 12, 70
_BYTES_PER_FILE_BYTE, _UNPACKING = 4, 5
_UNKNOWN_PARTITIONS = 32


def working_bytes(
    spec: Spec, name: str, sources: Mapping[str, Any], context: ExecutionContext, width: int | None = None
) -> int:
    """Estimate the bytes that the engine needs for this table, or for `width` of its columns."""

    def of_shape(rows: int, columns: int) -> int:
        return rows * (_CELL_BYTES * min(columns, width or columns) + _ROW_BYTES)

    def of_piece(piece: Piece) -> int:
        source = piece.reading.source
        if piece.file:
            if shape := shape_of(piece.file):
                return of_shape(*shape)
            is_packed = piece.file.suffix.lower() in (*OPENERS, ".xlsx", ".zsav")
            return piece.file.stat().st_size * _BYTES_PER_FILE_BYTE * (_UNPACKING if is_packed else 1)
        if library_of(source) == "pyspark":
            return of_shape(source.count(), len(source.columns))
        if hasattr(source, "shape"):
            return of_shape(*source.shape)
        return _UNKNOWN_PARTITIONS * context.partition_bytes * (context.is_limit_stated and isinstance(source, str))

    block = spec.blocks[name]
    with naming_table(name):
        pieces = [piece for reading in readings_of(name, block, sources).values() for piece in pieces_of(reading)]
        return sum(map(of_piece, pieces)) * max(len(block.stack), 1)


@contextmanager
def naming_table(name: str) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise error if str(error).startswith("table ") else DataError(f"table {name!r}: {error}") from None


@dataclass(frozen=True)
class Portion:
    """What one task reads. It holds no other task's rows, so it is cheap to send to a worker."""

    part: str
    """The block's own name, or an appended source's."""
    piece: Piece


@dataclass(frozen=True)
class Chunk:
    raw: Raw
    portion: Portion
    first_row: int

    @contextmanager
    def with_file_row_numbers(self) -> Iterator[None]:
        """Rewrite an error's row number so that it counts from the start of the file, not of this chunk."""
        try:
            yield
        except DataError as error:
            file = self.portion.piece.file
            where = f" of {file.name}" if file else ""
            moved = lambda row: f", row {int(row[1].replace(',', '')) + self.first_row:,}{where}"  # noqa: E731
            raise DataError(re.sub(r", row (\d+(?:,\d{3})*)", moved, str(error), count=1)) from None


@dataclass(frozen=True)
class ChunkedSource:
    spec: Spec
    """Without its data frames, because it is sent to every task."""
    name: str
    wanted: Collection[str] | None
    as_text: Collection[str]
    size: int
    schema: Schema | None = None

    @property
    def _source_columns(self) -> Collection[str] | None:
        return None if self.wanted is None else before_reshaping(self.spec.blocks[self.name], self.wanted)

    def portions(self, sources: Mapping[str, Any]) -> tuple[Any, str]:
        """The portions (an RDD if a source is a Spark frame), and a hash that changes whenever the rows may have."""
        readings = readings_of(self.name, self.spec.blocks[self.name], sources)
        listed, spread, stamps = [], [], []
        for part, reading in readings.items():
            if library_of(reading.source) == "pyspark":
                spread.append(_portions_of_spark(part, reading.source, self.size))
                continue
            with naming_table(self.name):
                pieces = pieces_of(reading, self.size, len(self.wanted) if self.wanted else None)
                pieces = with_equal_columns(reading, pieces, self._source_columns)
            listed += [Portion(part, piece) for piece in pieces]
            stamps += [(_stamp(piece.file), piece.rows, piece.reading.model_dump_json()) for piece in pieces]
        if spread:
            context = spread[0].context
            return context.union([*spread, *([context.parallelize(listed, len(listed))] if listed else [])]), ""
        columns = self.wanted and sorted(self.wanted), sorted(self.as_text)
        return listed, fingerprint(stamps, self.name, columns, self.size)

    def chunks(self, portion: Portion) -> Iterator[Chunk]:
        block, row = self.spec.blocks[self.name], portion.piece.rows[0] if portion.piece.rows else 0
        as_text = before_reshaping(block, self.as_text, whole=False)
        with naming_table(self.name):
            for raw in portion.piece.read(self._source_columns, as_text, self.size):
                yield Chunk(reshaped(self.name, block, portion.part, raw, self.schema), portion, row)
                row += raw.frame.height


def _stamp(file: Path | None) -> Any:
    """A value that changes with the file; unlike mtime, ctime cannot be set back. Other sources never match."""
    if file is None:
        return uuid.uuid4().hex
    facts = file.stat()
    journal = file.with_name(f"{file.name}-wal")  # SQLite's latest changes.
    journal_stamp = journal.exists() and _stamp(journal)
    return str(file.resolve()), facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns, journal_stamp


def _portions_of_spark(part: str, frame: Any, size: int) -> Any:
    """Rows cross from Spark to Python as Arrow batches, on the executors."""
    import pyarrow

    def packed(batches: Iterator[Any]) -> Iterator[Any]:
        held: list[Any] = []
        for batch in chain(batches, [None]):
            if held and (batch is None or sum(each.nbytes for each in held) > size):
                content = pl.DataFrame(pyarrow.Table.from_batches(held)).write_ipc(None).getvalue()
                yield pyarrow.record_batch({"rows": [content]})
                held = []
            held += [] if batch is None else [batch]

    def portion(rows: pl.DataFrame) -> Portion:
        return Portion(part, Piece(Reading(source=rows)))

    chunks = frame.mapInArrow(packed, "rows binary").rdd.map(lambda row: portion(pl.read_ipc(io.BytesIO(row.rows))))
    # An empty frame gives no batch, yet its columns must be known.
    return chunks.union(chunks.context.parallelize([portion(pl.DataFrame(frame.limit(0).toArrow()))], 1))
