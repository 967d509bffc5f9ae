"""The keys that say where a table is."""

from typing import Any

from pydantic import Field

from obligor.spec.fields import Source, Strict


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

    @property
    def identity(self) -> tuple[Any, ...]:
        """Equal for two blocks that read the same rows."""
        return self.source if isinstance(self.source, str) else id(self.source), self.sheet, self.table, self.query

    def at(self, source: Any) -> Reading:
        """The same sheet, table or query in another source, which may be spelled another way."""
        if source is self.source:
            return self
        return Reading(sheet=self.sheet, table=self.table, query=self.query).model_copy(update={"source": source})
