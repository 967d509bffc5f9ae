"""Bring a block's sources into one frame: append further sources, and stack paired columns."""

from collections.abc import Collection, Mapping
from typing import Any

import polars as pl

from obligor.errors import DataError, SpecError, did_you_mean
from obligor.spec import Block
from obligor.spec.loading import place
from obligor.spec.reading import Reading
from obligor.tables.frames import Raw, concat, respell
from obligor.tables.sources import read_source
from obligor.tables.text import BLANKS, labels
from obligor.tables.typing import Typist

SOURCE, BLOCK = "source", "block"


class Reader:
    """Reads blocks. A file that serves as several tables is read once."""

    def __init__(self, replacements: Mapping[str, Any]) -> None:
        self._replacements = replacements
        self._read: dict[tuple[Any, ...], Raw] = {}

    def read(self, name: str, block: Block, *, wanted: Collection[str] | None, as_text: Collection[str]) -> Raw:
        if block.append or block.stack:
            renamed = [pair for part in block.append.values() for pair in part.rename.items()]
            stacked = [(column, shared) for pairs in block.stack.values() for shared, column in pairs.items()]
            as_text = {*as_text, *(old for old, new in stacked if new in as_text)}
            wanted, as_text = None, {*as_text, *(old for old, new in renamed if new in as_text)}
        raw = self._source(name, block, wanted, as_text)
        frame = raw.frame
        if odd := [column for column in frame.columns if column == "*" or (column[:1], column[-1:]) == ("^", "$")]:
            raise DataError(f"table {name!r}: the column name {odd[0]!r} would be read as a pattern; rename it")
        if block.append:
            parts = [frame.with_columns(pl.lit(name).alias(SOURCE))]
            for other, part in block.append.items():
                more = _having(self._source(other, part, None, as_text).frame, part.rename, f"{place(name)} append")
                parts.append(more.rename(part.rename).with_columns(pl.lit(other).alias(SOURCE)))
            frame = concat(parts)
        return Raw(_stack(frame, name, block) if block.stack else frame, raw.separator)

    def _source(self, name: str, reading: Reading, wanted: Collection[str] | None, as_text: Collection[str]) -> Raw:
        reading = reading.at(self._replacements.get(name, reading.source))
        if reading.source is None:
            raise DataError(f"table {name!r} was a frame at fit, so the model cannot find it; pass it by that name")
        key = (reading.identity, reading.separator, reading.encoding, wanted and frozenset(wanted), frozenset(as_text))
        if key not in self._read:
            try:
                self._read[key] = read_source(reading, wanted=wanted, as_text=as_text)
            except DataError as error:
                raise DataError(f"table {name!r}: {error}") from None
        return self._read[key]


def _having(frame: pl.DataFrame, names: Collection[str], where: str) -> pl.DataFrame:
    frame = respell(frame, names)
    if absent := [name for name in names if name not in frame.columns]:
        raise SpecError(*(f"{where}: no column {name!r}; {did_you_mean(name, frame.columns)}" for name in absent))
    return frame


def _is_filled(column: pl.Series, shared: str, typist: Typist) -> pl.Series:
    if column.dtype.is_numeric():
        numbers = column.cast(pl.Float64).fill_nan(None)
        return ~numbers.is_in(typist.sentinels(shared)).fill_null(True)
    return labels(column.cast(pl.String), [*BLANKS, *typist.missing(shared)]).is_not_null()


def _stack(frame: pl.DataFrame, name: str, block: Block) -> pl.DataFrame:
    """One row for each block that a source row fills with more than `missing` values.

    Unpaired columns are repeated.
    """
    paired = [column for pairs in block.stack.values() for column in pairs.values()]
    frame = _having(frame, paired, f"{place(name)} stack")
    parts, typist = [], Typist(name, block, Raw(frame))
    for label, pairs in block.stack.items():
        filled = pl.any_horizontal(_is_filled(frame[column], shared, typist) for shared, column in pairs.items())
        own = {shared: pl.col(column) for shared, column in pairs.items()}
        parts.append(frame.filter(filled).select(pl.exclude(paired), **own).with_columns(pl.lit(label).alias(BLOCK)))
    return concat(parts)
