"""The keys that say where a table is."""

from pydantic import Field

from obligor.spec.fields import Source, Strict


class Reading(Strict):
    """Where a table is and how its file is spelled."""

    source: Source = None
    """A file, a glob or a folder, relative to the spec. In Python, also a Polars or pandas frame."""
    separator: str | None = Field(None, min_length=1, max_length=1)
    """The field separator of a text file. Default: detected."""
    encoding: str | None = None
    """The encoding of a text file. Default: detected."""
