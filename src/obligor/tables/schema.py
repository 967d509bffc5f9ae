"""What is learned about the tables at fit, and then frozen."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from obligor.tables.dates import Precision

Kind = Literal["number", "category", "date", "key"]


class Column(BaseModel):
    kind: Kind
    is_feature: bool = True
    """False for columns that only link, order, label or weigh the rows."""
    precision: Precision | None = None
    date_spelling: str | None = None
    """Whether the day or the month came first at fit, for scoring files that cannot tell."""
    is_local_day: bool = False
    """Whether it held whole days without a zone at fit."""
    unknown_dates: list[datetime] = []
    """The `missing` values that are dates, so that they are known in any spelling."""
    decimal: str | None = None
    """The decimal mark, where the numbers had a comma or a thousands mark at fit, for values that cannot tell."""
    dot_groups: bool = False
    """Whether a dot marked thousands at fit."""
    inside_text: bool = False
    """A number to be taken out of text such as "36 months"."""
    unit: str | None = None
    """The word after every such number at fit, if there was just one."""
    widens: bool = False
    """Whether 32-bit floats, which it did not hold at fit, are read as the decimals that they stand for."""
    is_text: bool = False
    """A key that was text at fit, and so stays text in a batch whose keys happen to be digits."""
    per_cent: float = 0.01
    """What "1%" is worth: 1 in a column that held percentages as plain numbers at fit."""
    largest_share: float | None = None
    """In a column that had percent signs at fit: a plain number above this is a percentage that lost its sign."""
    aliases: dict[str, str] = {}
    """Other spellings of a category's labels: "true" for "y", or the "1.1" that a float makes of "1.10"."""
    code_digits: int | None = None
    """What a category's numeric codes were padded to with zeros at fit, if alike: a spreadsheet turns 007 into 7."""
    is_per_case: bool = False
    """Derived from dates or the cutoff, so that its value depends on the case that sees it."""


class TableSchema(BaseModel):
    columns: dict[str, Column]
    is_lookup: bool = False
    keeps_zeros: bool = False
    """Whether leading zeros tell this table's link keys apart."""
    keeps_missing_blocks: bool = False
    """Set only by migration: the model learned from stacked rows that held nothing but `missing` values."""


class Schema(BaseModel):
    tables: dict[str, TableSchema]
    zone: str | None = None
