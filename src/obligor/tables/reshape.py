"""Bring a block's sources into one frame: append further sources, and stack paired columns."""

from collections.abc import Collection, Mapping
from typing import Any

import polars as pl

from obligor.errors import DataError, SpecError, did_you_mean
from obligor.sources.frames import Raw, concat, respell
from obligor.sources.pieces import read_source
from obligor.spec import Block
from obligor.spec.loading import place
from obligor.spec.reading import Reading
from obligor.tables.parsing import ColumnParser
from obligor.tables.schema import Schema
from obligor.tables.text import BLANKS, labels

SOURCE, BLOCK = "source", "block"


class BlockReader:
    """Reads the sources of a spec's blocks. A file that several blocks use is read only once."""

    def __init__(self, replacements: Mapping[str, Any], schema: Schema | None = None) -> None:
        self._replacements, self._schema = replacements, schema
        self._read: dict[tuple[Any, ...], Raw] = {}

    def read(self, name: str, block: Block, *, wanted: Collection[str] | None, as_text: Collection[str]) -> Raw:
        wanted = None if wanted is None else before_reshaping(block, wanted)
        as_text = before_reshaping(block, as_text, whole=False)
        raws = [
            reshaped(name, block, part, self._source(part, reading, wanted, as_text), self._schema)
            for part, reading in readings_of(name, block, self._replacements).items()
        ]
        return Raw(concat([raw.frame for raw in raws]), raws[0].separator)

    def _source(self, name: str, reading: Reading, wanted: Collection[str] | None, as_text: Collection[str]) -> Raw:
        key = (reading.identity, reading.separator, reading.encoding, wanted and frozenset(wanted), frozenset(as_text))
        if key not in self._read:
            try:
                self._read[key] = read_source(reading, wanted=wanted, as_text=as_text)
            except DataError as error:
                raise DataError(f"table {name!r}: {error}") from None
        return self._read[key]


def readings_of(name: str, block: Block, replacements: Mapping[str, Any]) -> dict[str, Reading]:
    """A block's own source and its appended ones, by name, with any replacements applied."""
    parts: dict[str, Reading] = {name: block, **block.append}
    parts = {part: reading.at(replacements.get(part, reading.source)) for part, reading in parts.items()}
    if lost := [part for part, reading in parts.items() if reading.source is None]:
        raise DataError(f"table {lost[0]!r} was a frame at fit, so the model cannot find it; pass it by that name")
    return parts


def before_reshaping(block: Block, columns: Collection[str], *, whole: bool = True) -> Collection[str]:
    """These columns, plus their names before stacking and renaming. `whole` adds every stacked or renamed column."""
    if not block.append and not block.stack:
        return columns
    stacked = {old for pairs in block.stack.values() for new, old in pairs.items() if whole or new in columns}
    known = {*columns, *stacked}
    return known | {old for part in block.append.values() for old, new in part.rename.items() if whole or new in known}


def required_columns(block: Block, columns: Collection[str]) -> list[str]:
    """The columns that a block's own source must have for reshaping to produce `columns`."""
    made = {SOURCE, BLOCK, *(shared for pairs in block.stack.values() for shared in pairs)}
    return list(dict.fromkeys([*(column for column in columns if column not in made), *_paired(block)]))


def _paired(block: Block) -> list[str]:
    return [column for pairs in block.stack.values() for column in pairs.values()]


def reshaped(name: str, block: Block, part: str, raw: Raw, schema: Schema | None) -> Raw:
    """Rename and stack the rows of `part`, one of the block's sources, so that they have the block's columns."""
    frame = raw.frame
    if odd := [column for column in frame.columns if column == "*" or (column[:1], column[-1:]) == ("^", "$")]:
        raise DataError(f"table {name!r}: the column name {odd[0]!r} would be read as a pattern; rename it")
    if part != name:
        rename, paired = block.append[part].rename, _paired(block)
        frame = respell(_having(frame, rename, f"{place(name)} append").rename(rename), paired)
        frame = frame.with_columns(**{column: None for column in paired if column not in frame.columns})
    if block.append:
        frame = frame.with_columns(pl.lit(part).alias(SOURCE))
    if block.stack:
        frame = _stack(frame, name, block, keeps_missing=bool(schema and schema.tables[name].keeps_missing_blocks))
    return Raw(frame, raw.separator)


def _having(frame: pl.DataFrame, names: Collection[str], where: str) -> pl.DataFrame:
    frame = respell(frame, names)
    if absent := [name for name in names if name not in frame.columns]:
        raise SpecError(*(f"{where}: no column {name!r}; {did_you_mean(name, frame.columns)}" for name in absent))
    return frame


def _is_filled(column: pl.Series, shared: str, parser: ColumnParser, keeps_missing: bool) -> pl.Series:
    if keeps_missing:
        return ~column.cast(pl.String).is_in(["", "NaN"]).fill_null(True)
    if column.dtype.is_numeric():
        numbers = column.cast(pl.Float64).fill_nan(None)
        return ~numbers.is_in(parser.sentinels(shared)).fill_null(True)
    return labels(column.cast(pl.String), [*BLANKS, *parser.missing(shared)]).is_not_null()


def _stack(frame: pl.DataFrame, name: str, block: Block, *, keeps_missing: bool) -> pl.DataFrame:
    """Give each group of paired columns a row, unless all its values are missing. Other columns are repeated."""
    paired = _paired(block)
    frame = _having(frame, paired, f"{place(name)} stack")
    parts, parser = [], ColumnParser(name, block)
    for label, pairs in block.stack.items():
        filled = pl.any_horizontal(
            _is_filled(frame[column], shared, parser, keeps_missing) for shared, column in pairs.items()
        )
        own = {shared: pl.col(column) for shared, column in pairs.items()}
        parts.append(frame.filter(filled).select(pl.exclude(paired), **own).with_columns(pl.lit(label).alias(BLOCK)))
    return concat(parts)
