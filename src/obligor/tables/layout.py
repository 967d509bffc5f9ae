"""Choose and rename the columns of a table of scores."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from obligor.errors import DataError, did_you_mean
from obligor.sources.frames import respell
from obligor.spec import CASES, Spec
from obligor.tables.reshape import BlockReader
from obligor.tables.schema import Schema


class OutputColumns:
    """Each entry is a column's name, or `NEW=OLD` to rename it. With no entries, the scores are left as they are."""

    def __init__(self, entries: Sequence[str]) -> None:
        pairs = [(new.strip(), (old or new).strip()) for new, _, old in (entry.partition("=") for entry in entries)]
        self.columns = dict(pairs)
        if len(self.columns) < len(pairs) or "" in self.columns:
            raise DataError(f"the columns {list(entries)} need different names; write each as NAME or NEW=OLD")

    def carried(self, scored: Sequence[str], spec: Spec, schema: Schema, sources: Mapping[str, Any]) -> pl.DataFrame:
        """Read the requested columns that the scores lack from the cases' source, with their values unchanged."""
        wanted = set(self.columns.values()).difference(scored)
        if not wanted or sources[CASES] is None:
            return pl.DataFrame()
        raw = BlockReader(sources, schema).read(CASES, spec.cases, wanted=wanted, as_text=wanted)
        return pl.DataFrame([column for column in respell(raw.frame, wanted) if column.name in wanted])

    def arranged(self, scores: pl.DataFrame) -> pl.DataFrame:
        if absent := [old for old in self.columns.values() if old not in scores.columns]:
            raise DataError(
                f"neither the scores nor the cases have a column {absent[0]!r}; "
                f"{did_you_mean(absent[0], scores.columns)}"
            )
        return pl.DataFrame({new: scores[old] for new, old in self.columns.items()}) if self.columns else scores
