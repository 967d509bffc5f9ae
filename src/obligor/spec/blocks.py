"""The blocks that describe data: the cases and the tables linked to them."""

from datetime import date
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from obligor.spec.fields import Key, Names, Period, Strict, Value, Values, Windows, as_list
from obligor.spec.reading import Reading

CASES = "cases"
EVERY_COLUMN = "*"


class YearMonth(Strict):
    """A time held in two number columns."""

    year: str
    """The column with the year."""
    month: str
    """The column with the month, 1 to 12."""


class LookedUp(Strict):
    """A time held in a neighbouring table."""

    table: str
    """The table's parent, or a lookup below it."""
    column: str
    """The date column there."""


class Offset(Strict):
    """A time relative to the cutoff, the past negative."""

    column: str
    """The number column. With `anchor = "latest"`, dates will do too."""
    unit: Literal["hour", "day", "week", "month", "year"] = "day"
    """`hour`, `day`, `week`, `month` or `year`."""
    anchor: Literal["cutoff", "latest"] = "cutoff"
    """`latest` counts back from each key's latest row, for undated cases whose history was cut at the decision."""


class Appended(Reading):
    """A further source whose rows go below a table's own."""

    rename: dict[str, str] = {}
    """Its column names, each mapped to the table's name for that column."""


class Block(Reading):
    """Keys that `[cases]` and every table accept."""

    dates: dict[str, str] = {}
    """Date spellings by column, such as `{ date = "%y%m%d" }`. Needed only where ambiguous."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. Needed only where ambiguous."""
    missing: Annotated[
        dict[str, Values], BeforeValidator(lambda v: v if isinstance(v, dict) else {EVERY_COLUMN: as_list(v)})
    ] = {}
    """Values that mean "unknown": one list for all columns, or a list per column."""
    ignore: Names = []
    """Columns that never become features.

    Here and in the keys below, `*` matches any text, and in such a pattern `{digit}` matches a digit.
    """
    trust: Names = []
    """Columns that you vouch were known at the cutoff. They never stop the audit."""
    scheduled: Names = []
    """Dates that are known ahead, such as a due date. They stay visible past the cutoff."""
    categories: Names = []
    """Number columns to treat as categories."""
    numbers: Names = []
    """Text columns to read the first number from, such as `10+ years`."""
    ordered: dict[str, Values] = {}
    """Categories with an order, lowest first. Each becomes its position."""
    ranges: dict[str, tuple[float, float]] = {}
    """The lowest and highest valid value by column. Others read as missing."""
    fill: dict[str, Value] = {}
    """A constant for each column's missing values."""
    round: dict[str, Annotated[float, Field(gt=0)]] = {}
    """A step to round each column down to, which removes added noise."""
    derive: dict[str, str] = {}
    """New columns as SQL expressions over one row. `cutoff` names the case's cutoff."""
    append: dict[str, Appended] = {}
    """Further sources by name. The new column `source` tells the rows apart."""
    stack: dict[str, dict[str, str]] = {}
    """Blocks of paired columns to stack, as `block = { shared_name = "column" }`. The new column `block` names each."""


class Declared(Strict):
    """Features asked for by hand: every column, by every statistic, by every window."""

    columns: Names = []
    """Columns, or `column=value` for a category's indicator. Default: the rows themselves.

    Where a pattern finds numbers and categories, the categories get only the statistics that suit them.
    """
    stats: Names = ["count"]
    """Statistics to take."""
    windows: Windows = ["all"]
    """Windows to take them over."""
    by: str | None = None
    """Another date column for the time windows to follow, such as a contract's end."""
    where: str | None = None
    """Only rows for which this SQL condition holds."""
    same: Key = {}
    """Only rows equal to the case, as `{ case_column = "own_column" }`."""
    name: str | None = None
    """What to call that subset of rows in feature names."""
    per: str | None = None
    """Aggregate per value of this column first, or per row of the parent table if it names that."""
    then: Names = ["mean"]
    """With `per`: the statistics of the second stage."""
    pick: int = Field(0, ge=0, le=100)
    """Instead of statistics, take the latest this many rows as plain columns."""


class TableBlock(Block):
    """`[tables.NAME]`: a history or a lookup."""

    key: Key = Field(min_length=1)
    """The link: a column, a list, or `{ parent_column = "own_column" }`."""
    parent: str = CASES
    """The table that this one hangs from."""
    time: str | YearMonth | LookedUp | None = None
    """When each row happened."""
    offset: Offset | None = None
    """In place of `time`: when each row happened, relative to the cutoff."""
    precision: Literal["instant", "day", "month"] | None = None
    """`instant`, `day` or `month`. Default: `month` if every row is dated the 1st, `day` if at midnight."""
    same_day: bool | None = None
    """Whether rows dated on the cutoff's day were known at the cutoff."""
    lag: Period | None = None
    """How long after its time a row becomes known."""
    known: str | None = None
    """The column that says when each row reached the lender."""
    order: Names = []
    """Columns that order rows with equal times, such as a running number."""
    record: Names | None = None
    """For versioned rows: the columns that identify a record. `[]` makes each pull replace the last one whole."""
    valid_to: str | None = None
    """For versioned rows: the moment at which each was replaced or ended."""
    max_staleness: Period | None = None
    """How far the newest row may lag the cutoffs at scoring. Default: learned at fit."""
    windows: Windows | None = None
    """Windows to aggregate over. Default: chosen from the data."""
    stats: Names | None = None
    """Exactly these statistics, on the numeric columns, and nothing else."""
    features: list[Declared] = []
    """Features asked for by hand, as `[[tables.NAME.features]]`."""
    outcomes: bool = False
    """Make this table, with no source, of the cases' own earlier outcomes."""
    embed: str | None = None
    """Make this table an embedding of its key, from the values of this column that each key met."""
    embed_size: int = Field(8, ge=1, le=128)
    """The embedding's number of columns."""

    @property
    def is_dated(self) -> bool:
        return self.time is not None or self.offset is not None or self.outcomes

    @property
    def placing(self) -> list[str]:
        times = [self.time, self.known, self.valid_to, self.offset and self.offset.column]
        times += [self.time.year, self.time.month] if isinstance(self.time, YearMonth) else []
        return [*self.key.values(), *(name for name in times if isinstance(name, str))]

    @property
    def is_made_at_fit(self) -> bool:
        return self.outcomes or self.embed is not None


class Label(Strict):
    """`[cases.label]`: take the outcome from a performance table."""

    table: str
    """A dated table linked to the cases. Its rows within the horizon decide."""
    bad: str
    """A case is bad if any such row meets this SQL condition."""
    indeterminate: str | None = None
    """A case that is not bad is left out if any such row meets this."""
    observed_until: str | None = None
    """The date up to which outcomes are complete. Default: the end of the table."""


class Events(Strict):
    """`[cases.events]`: build the cases and their labels from an event log."""

    table: str
    """The dated table of events. A case is its key at a cutoff, so `id` lists the key and the new `time` column."""
    where: str | None = None
    """Only events that meet this SQL condition count at all."""
    positive: str | None = None
    """A case is positive if an event within the horizon meets this. Default: any event."""
    every: Period | None = None
    """The step between cutoffs. Default: the horizon."""
    periods: int = Field(10, ge=1, le=1000)
    """How many cutoffs."""
    last: str | None = None
    """The last cutoff. Default: the latest whose horizon the events cover; weeks start on Monday."""
    lookback: Period | None = None
    """A case needs an event this shortly before its cutoff. Default: at any earlier time."""
    candidates: str | None = None
    """That earlier event must also meet this SQL condition."""
    mirror: dict[str, tuple[Value, Value]] = {}
    """Also make each case with a key's two values swapped, as `{ side = ["Buy", "Sell"] }`."""
    negatives: float = Field(1.0, gt=0, le=1)
    """The share of negative cases to keep. Probabilities are corrected for it."""


class Cases(Block):
    """`[cases]`: the decisions to score."""

    id: Names = []
    """The column or columns that identify a case. Default: the row number."""
    target: str | None = None
    """The outcome column."""
    target_table: str | None = None
    """The lookup that holds the target, where labels come in a file of their own. It gives no features."""
    positive: Values = []
    """The values that count as bad. Not needed for 0/1 or true/false."""
    negative: Values = []
    """The values that count as good; cases with any other are left out. Default: all other values."""
    time: str | None = None
    """The cutoff column."""
    horizon: Period | None = None
    """How long after the cutoff the outcome takes to be known."""
    observed_until: date | None = None
    """With `horizon`: the extract's date. Cases whose horizon ends later are left out. Default: inferred."""
    timezone: str | None = None
    """The zone of times that carry none, such as `Europe/Prague`. Needed only beside times that do."""
    group: str | None = None
    """A column whose groups never straddle a fold."""
    entity: Names = []
    """The columns that identify a customer. Default: found from the id and the links."""
    weight: str | None = None
    """A column of case weights."""
    keep: Names = []
    """Id, key or group columns to use as features all the same."""
    exclude: dict[str, str] = {}
    """Named SQL conditions. Cases that meet one are left out of the fit, and counted."""
    protected: Names = []
    """Columns for fairness checks only. Neither they nor columns derived from or linked by them become features."""
    segments: Names = []
    """Columns to report results by."""
    label: Label | None = None
    """Take the outcome from a performance table."""
    events: Events | None = None
    """Build the cases from an event log."""

    @property
    def placing(self) -> list[str]:
        return [*self.id, *filter(None, [self.time, self.group, self.weight])]
