"""pandas frames, and the pandas types that Parquet and Arrow files keep."""

import json
from collections import Counter
from contextlib import suppress
from typing import Any
from uuid import UUID

import numpy as np
import polars as pl

from obligor.errors import DataError, needs_extra


def from_pandas(frame: Any) -> pl.DataFrame:
    if not hasattr(frame, "columns") or not hasattr(frame, "reset_index"):
        raise DataError(f"cannot read a {type(frame).__name__}; pass a path, or a Polars or pandas DataFrame")
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    if repeated := [name for name, count in Counter(map(str, frame.columns)).items() if count > 1]:
        raise DataError(f"the frame has the column {repeated[0]!r} more than once; give each column its own name")
    return pl.DataFrame([_converted(column).alias(str(name)) for name, column in frame.items()])


def _converted(column: Any) -> pl.Series:
    """A column in its own type where Arrow has one, and otherwise as the text that `to_csv` would write."""
    if hasattr(column, "sparse"):  # `to_dense` would turn the NaN among integers into a huge number.
        column = type(column)(np.asarray(column))
    kinds = set(column.dropna().map(type)) if column.dtype == object else set()
    if len(kinds) <= 1 and UUID not in kinds and "uuid" not in str(column.dtype):
        with suppress(TypeError, ValueError, OverflowError, NotImplementedError, pl.exceptions.ComputeError):
            return pl.Series(pl.from_pandas(column.infer_objects() if kinds else column))
    cells = zip(column, column.isna(), strict=True)
    return pl.Series([None if is_blank else str(cell) for cell, is_blank in cells], dtype=pl.String)


def without_extensions(frame: pl.DataFrame) -> pl.DataFrame:
    """Spell out periods and intervals as pandas prints them. Any other extension type gives way to its storage."""
    extended = [name for name, kind in frame.schema.items() if isinstance(kind, pl.BaseExtension)]
    return frame.with_columns(_plain(frame.get_column(name)) for name in extended) if extended else frame


def _plain(column: pl.Series) -> pl.Series:
    kind, stored = column.dtype, column.ext.storage()
    assert isinstance(kind, pl.BaseExtension)
    if kind.ext_name() == "pandas.interval":
        closed = json.loads(kind.ext_metadata() or "")["closed"]
        opening, ending = "[" if closed in ("left", "both") else "(", "]" if closed in ("right", "both") else ")"
        # One blank makes whole bounds floats, which must not respell the other bands.
        left, right = (bound.cast(pl.String).str.strip_suffix(".0") for bound in stored.struct.unnest())
        return (opening + left + ", " + right + ending).alias(column.name)
    if kind.ext_name() == "pandas.period":
        try:
            from pandas import PeriodIndex
        except ImportError:
            raise DataError(needs_extra(f"the column {column.name!r}, of pandas periods,", "pandas")) from None
        counts = stored.drop_nulls().unique()
        periods = PeriodIndex.from_ordinals(counts.to_numpy(), freq=json.loads(kind.ext_metadata() or "")["freq"])
        return stored.replace_strict(counts, list(map(str, periods)), default=None, return_dtype=pl.String)
    return stored
