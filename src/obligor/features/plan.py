"""Features as plain data. A feature's name, description and source columns all derive from its record."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal, cast

import pydantic

from obligor.engine.statistics import STATISTICS
from obligor.features.combinations import COMBINATIONS
from obligor.spec import CASES, Duration
from obligor.spec.fields import ROW_WINDOW
from obligor.tables.expressions import inputs

ROWS = "rows"
Source = tuple[str, str]  # A table and one of its columns.


class Feature:
    """One value for each row of some table. Two features with the same name are the same feature."""

    @property
    def parts(self) -> tuple[Node, ...]:
        """The features that this one is computed from."""
        return ()

    @property
    def is_categorical(self) -> bool:
        """Whether its values are categories rather than numbers."""
        return False

    def name_within(self, within: str | None) -> str:
        """Its name, without the table if that is `within`."""
        raise NotImplementedError

    def describe(self, within: str | None) -> str:
        """Its description, without the table if that is `within`."""
        raise NotImplementedError

    @cached_property
    def name(self) -> str:
        return self.name_within(None)

    @property
    def description(self) -> str:
        words = self.describe(CASES)
        starts_with_column = any(words.startswith(column) for _, column in self.sources)
        return words if starts_with_column else words[0].upper() + words[1:]

    @cached_property
    def sources(self) -> tuple[Source, ...]:
        """The raw columns that it reads, the main one first."""
        return tuple(dict.fromkeys(source for part in self.parts for source in part.sources))

    def walk(self) -> Iterator[Node]:
        yield cast("Node", self)
        for part in self.parts:
            yield from part.walk()

    def __hash__(self) -> int:
        return hash(self.name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Feature) and self.name == other.name


@dataclass(frozen=True, eq=False)
class Field(Feature):
    """A column. A date becomes its age in days at the cutoff."""

    table: str
    column: str
    holds: Literal["number", "label", "date"] = "number"
    sentinels: tuple[float, ...] = ()
    type: Literal["field"] = "field"

    @property
    def is_categorical(self) -> bool:
        return self.holds == "label"

    @cached_property
    def sources(self) -> tuple[Source, ...]:
        return ((self.table, self.column),)

    def name_within(self, within: str | None) -> str:
        return ("" if within == self.table else f"{self.table}.") + self.column + (".age" * (self.holds == "date"))

    def describe(self, within: str | None) -> str:
        words = self.column if within == self.table else f"{self.column} of the {self.table}"
        return f"days since {words}" if self.holds == "date" else words


_TESTS = {
    "is": ("{}={}", "{} equal to {}"),
    "has": ("{}~{}", "{} containing the word '{}'"),
    "length": ("{}.length", "length of {}"),
    "nonzero": ("{}!=0", "non-zero {}"),
    "missing": ("{}.missing", "{} missing"),
    "within": ("{}<={}", "{} of at most {}"),
}


@dataclass(frozen=True, eq=False)
class Probe(Feature):
    """A test of one field that gives 0 or 1, or the length of its text."""

    of: Field
    test: Literal["is", "has", "length", "nonzero", "missing", "within"]
    value: str | float = ""
    type: Literal["probe"] = "probe"

    @property
    def parts(self) -> tuple[Node, ...]:
        return (self.of,)

    def name_within(self, within: str | None) -> str:
        return _TESTS[self.test][0].format(self.of.name_within(within), self._shown)

    def describe(self, within: str | None) -> str:
        return _TESTS[self.test][1].format(self.of.describe(within), self._shown)

    @property
    def _shown(self) -> str:
        return self.value if isinstance(self.value, str) else f"{self.value:.15g}"


@dataclass(frozen=True, eq=False)
class Condition(Feature):
    """A SQL condition on a table's rows."""

    table: str
    sql: str
    type: Literal["condition"] = "condition"

    @cached_property
    def sources(self) -> tuple[Source, ...]:
        return tuple((self.table, column) for column in inputs(self.sql))

    def name_within(self, within: str | None) -> str:
        return self.sql if within == self.table else f"{self.table}.({self.sql})"

    def describe(self, within: str | None) -> str:
        return self.sql


@dataclass(frozen=True, eq=False)
class Same(Feature):
    """Whether a row's value equals the case's own."""

    own: Field
    case: Field
    type: Literal["same"] = "same"

    @property
    def parts(self) -> tuple[Node, ...]:
        return self.own, self.case

    def name_within(self, within: str | None) -> str:
        return f"{self.own.name_within(within)}={self.case.name}"

    def describe(self, within: str | None) -> str:
        return f"{self.own.describe(within)} equal to the case's {self.case.column}"


@dataclass(frozen=True, eq=False)
class OverHistory(Feature):
    """The base of aggregates and picks. It reads the column `of` (None for the rows) in a subset of a history."""

    table: str
    of: Node | None
    subset: tuple[Node, ...] = ()
    subset_name: str | None = None

    @property
    def parts(self) -> tuple[Node, ...]:
        return (*([self.of] if self.of else []), *self.subset)

    @cached_property
    def sources(self) -> tuple[Source, ...]:
        found = [source for part in self.parts for source in part.sources]
        return tuple(dict.fromkeys(found or [(self.table, ROWS)]))

    def _rows_name(self) -> str:
        subset = self.subset_name or "&".join(part.name_within(self.table) for part in self.subset)
        return self.table + (f"[{subset}]" if subset else "")

    def _column_name(self) -> str:
        return _bracketed(self.of, self.table) if self.of else ROWS

    def _describe_rows(self) -> str:
        subset = " and ".join(part.describe(self.table) for part in self.subset)
        return f"{self.table} with {subset}" if self.subset else self.table


@dataclass(frozen=True, eq=False)
class Aggregate(OverHistory):
    """A statistic of a column over a window. With `per`, `of` is an inner aggregate for each value of `per`."""

    stat: str = "count"
    window: str = "all"
    per: str | None = None
    type: Literal["aggregate"] = "aggregate"

    @property
    def is_categorical(self) -> bool:
        return self.of is not None and self.of.is_categorical and STATISTICS[self.stat].gives_label

    def name_within(self, within: str | None) -> str:
        per = f".per_{self.per}" if self.per else ""
        return f"{self._rows_name()}{per}.{self._column_name()}.{self.stat}.{self.window}"

    def describe(self, within: str | None) -> str:
        column = self.of.describe(self.table) if self.of else ROWS
        column = f"({column})" if isinstance(self.of, OverHistory | Combine) else column
        is_test = isinstance(self.of, Probe) and self.of.test != "length"
        if self.stat == "since_nonzero" and not is_test:
            column = f"non-zero {column}"
        elif is_test and self.stat not in ("share", "since_nonzero"):
            column = f"{'of' if self.stat == 'sum' else 'share of'} rows with {column}"
        scope = f"across each {self.per}" if self.per else f"in {self._describe_rows()}"
        return f"{STATISTICS[self.stat].words.format(column)} {scope}{_describe_window(self.window)}"


@dataclass(frozen=True, eq=False)
class Pick(OverHistory):
    """A column of one row: the latest is 1, the one before it 2."""

    position: int = 1
    type: Literal["pick"] = "pick"

    @property
    def is_categorical(self) -> bool:
        return self.of is not None and self.of.is_categorical

    def name_within(self, within: str | None) -> str:
        return f"{self._rows_name()}.{self._column_name() if self.of else 'age'}.row{self.position}"

    def describe(self, within: str | None) -> str:
        row = "the latest row" if self.position == 1 else f"row {self.position} from the end"
        return f"{self.of.describe(self.table) if self.of else 'days since it'} in {row} of {self._describe_rows()}"


@dataclass(frozen=True, eq=False)
class Combine(Feature):
    """A combination of several features of one row. `scales` holds each input's centre and spread from the fit."""

    op: str
    of: tuple[Node, ...]
    label: str | None = None
    scales: tuple[tuple[float, float], ...] = ()
    type: Literal["combine"] = "combine"

    @property
    def parts(self) -> tuple[Node, ...]:
        return self.of

    @property
    def is_categorical(self) -> bool:
        return COMBINATIONS[self.op].takes_labels and self.of[0].is_categorical

    def name_within(self, within: str | None) -> str:
        names, symbol = [_bracketed(part, within) for part in self.of], COMBINATIONS[self.op].symbol
        return self.label or (f" {symbol} ".join(names) if symbol else f"{self.op}({', '.join(names)})")

    def describe(self, within: str | None) -> str:
        words = [part.describe(within) for part in self.of[:4]]
        listed = ", ".join(words) if len(self.of) <= 4 else f"{', '.join(words[:3])} and {len(self.of) - 3} more"
        return COMBINATIONS[self.op].words.format(*words, all=listed)


@dataclass(frozen=True, eq=False)
class Formula(Feature):
    """A SQL expression over other features, which are given in the order that it names them."""

    label: str
    sql: str
    of: tuple[Node, ...]
    type: Literal["formula"] = "formula"

    @property
    def parts(self) -> tuple[Node, ...]:
        return self.of

    def name_within(self, within: str | None) -> str:
        return self.label

    def describe(self, within: str | None) -> str:
        return f"{self.label}, defined as {self.sql}"


Node = Annotated[
    Field | Probe | Condition | Same | Aggregate | Pick | Combine | Formula, pydantic.Field(discriminator="type")
]


def _bracketed(node: Feature, within: str | None) -> str:
    is_compound = (isinstance(node, Combine) and not node.label) or (within and isinstance(node, OverHistory))
    return f"({node.name_within(within)})" if is_compound else node.name_within(within)


def _describe_window(window: str) -> str:
    if not (rows := ROW_WINDOW.fullmatch(window)):
        return f", last {Duration.parse(window).words}"
    if rows[1]:
        return f", {rows[1]} {rows[2]} rows"
    without = {"but_first": "first row", "but_last": "last row", "middle": "first and last rows"}
    return f", without the {without[window]}" if window in without else ""


def unique(nodes: Iterable[Node]) -> list[Node]:
    return list(dict.fromkeys(nodes))
