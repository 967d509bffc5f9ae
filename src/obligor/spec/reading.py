"""The keys that say where a table is."""

import re
from typing import Any, Self

from pydantic import Field, model_validator

from obligor.spec.addresses import holds_password, refuse_password
from obligor.spec.fields import Names, Source, Strict


class Reading(Strict):
    """Where a table is and how its file is spelled."""

    source: Source = None
    """A file, a glob or a folder, relative to the spec, or a database URL.

    In Python, also a Polars, pandas or Spark frame.
    """
    sheet: str | None = None
    """The sheet of an Excel workbook. Needed only where several hold data."""
    table: str | None = None
    """The table of a database, such as `risk.loans`."""
    query: str | None = None
    """In place of `table`: a SELECT statement."""
    separator: str | None = Field(None, min_length=1, max_length=1)
    """The field separator of a text file. Default: detected."""
    encoding: str | None = None
    """The encoding of a text file. Default: detected."""
    columns: Names = []
    """For a text file or a sheet with no header row: the names of all its columns, in order."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        refuse_password(self.source)
        # Such a query carries the address of a second server.
        for address in re.findall(r"(?is)\b(?:dblink\w*|openrowset|opendatasource)\s*\((.*)", self.query or ""):
            if holds_password(address.replace("'", " ")):
                raise ValueError("`query` holds a password, which would be saved with the model; read from a view")
        if len(set(filter(None, self.columns))) < len(self.columns):
            raise ValueError("`columns` needs a name of its own for each column")
        return self

    @property
    def identity(self) -> tuple[Any, ...]:
        """Equal for two blocks that read the same rows."""
        source = self.source if isinstance(self.source, str) else id(self.source)
        return source, self.sheet, self.table, self.query, *self.columns

    @property
    def placing(self) -> list[str]:
        """The columns without which a row has no place: its keys and its times."""
        return []

    def at(self, source: Any) -> Self:
        """The same table in another source, which may be spelled another way."""
        if source is self.source:
            return self
        return self.model_copy(update={"source": source, "separator": None, "encoding": None})
