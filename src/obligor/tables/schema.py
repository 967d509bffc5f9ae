"""The schema: what is inferred about the tables at fit. These fields are saved in models."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from obligor.tables.dates import LAST_YEAR, Precision

Kind = Literal["number", "category", "date", "key"]


class Column(BaseModel):
    kind: Kind
    is_feature: bool = True
    """False for columns that are ignored, or only link, order, label or weight the rows."""
    precision: Precision | None = None
    date_spelling: str | None = None
    """The day-first or month-first format seen at fit, used where dates at scoring are ambiguous."""
    has_serials: bool = False
    """Whether dates were a spreadsheet's counts of days at fit."""
    last_year: int = LAST_YEAR
    """The latest year that two digits can stand for."""
    is_local_day: bool = False
    """Whether the column held dates with no time of day or zone at fit."""
    unknown_dates: list[datetime] = []
    """The `missing` values that are dates, parsed so that they are recognised in any format."""
    decimal: str | None = None
    """The decimal mark, if the numbers had a comma or a thousands mark at fit. It settles ambiguous values."""
    dot_groups: bool = False
    """Whether a dot marked thousands at fit."""
    currency: str | None = None
    """The currency that the numbers were marked with at fit. Another one is refused."""
    inside_text: bool = False
    """Whether the number is extracted from text such as "36 months"."""
    unit: str | None = None
    """The unit that followed those numbers at fit, if it was always the same."""
    refuses_other_text: bool = False
    """Whether a cell with digits must be one number and its unit, so that "1-2 years" cannot pass for "1 year"."""
    bounds: dict[str, float] = {"<": -0.5, "<=": -0.5}
    """What a sign or a word beside those numbers adds to them, so that "> 5 years" differs from "5 years"."""
    is_flag: bool = True
    """Whether the numbers were all 0 or 1 at fit. Only then do "Y" and "N" stand for those."""
    widens: bool = False
    """Whether 32-bit floats at scoring are rounded to short decimals. False if the column was 32-bit at fit."""
    is_text: bool = False
    """Whether a key was text at fit. It then stays text in a batch whose keys happen to be all digits."""
    per_cent: float = 0.01
    """The value of "1%". It is 1 if the column held percentages as plain numbers at fit."""
    largest_share: float | None = None
    """If the column had percent signs at fit, a plain number above this is refused as having lost its sign."""
    aliases: dict[str, str] = {}
    """Other spellings of a category's labels: "true" for "y", or the "1.1" that a float makes of "1.10"."""
    code_digits: int | None = None
    """The width that numeric codes were zero-padded to at fit. It restores 007 after a spreadsheet made it 7."""
    is_per_case: bool = False
    """Whether the column is derived from dates or the cutoff, and so must be evaluated for each case."""


class TableSchema(BaseModel):
    columns: dict[str, Column]
    is_lookup: bool = False
    keeps_zeros: bool = False
    """Whether keys that differ only in leading zeros, such as 007 and 7, are different keys."""
    keeps_missing_blocks: bool = False
    """True only in migrated models that were trained on stacked rows holding nothing but `missing` values."""


class Schema(BaseModel):
    tables: dict[str, TableSchema]
    zone: str | None = None
