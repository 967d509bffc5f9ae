"""What the rows that cases can see look like. Proposal reads this, and so never a later row or the target."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from obligor.engine.combining import WORD
from obligor.engine.core import Engine
from obligor.engine.rows import Rows, Slices
from obligor.engine.sampling import SAMPLE_ROWS
from obligor.features.plan import Field
from obligor.features.units import Unit, unit_of_column
from obligor.sources.frames import matches
from obligor.spec import CASES, DAY, Duration
from obligor.tables.database import Database
from obligor.tables.parsing import ColumnParser
from obligor.tables.roles import time_column
from obligor.tables.table import floats

_DAY_WINDOWS = ["1d", "7d", "14d", "30d", "90d", "180d", "1y", "2y", "5y"]
_MONTH_WINDOWS = ["1mo", "3mo", "6mo", "1y", "2y", "5y"]
_MOST_CODES = 12  # At each end of a column.
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|idx|key)$|^(sk_)?id[\W_])|[a-z](Id|ID|Idx)$")


def field_of(database: Database, table: str, column: str) -> Field:
    kind = database.schema.tables[table].columns[column].kind
    is_kept_id = table == CASES and kind == "key" and database.cases.columns[column].dtype.is_integer()
    return Field(table, column, "number" if kind == "number" or is_kept_id else "date" if kind == "date" else "label")


def with_lookups(database: Database, table: str) -> list[str]:
    """A table, and the lookups whose columns join its rows."""
    below = [c for c in database.spec.children(table) if c in database.tables and database.tables[c].schema.is_lookup]
    return [table, *(each for child in below for each in with_lookups(database, child))]


def looks_like_id(column: str) -> bool:
    return bool(_ID_NAME.search(column))


def is_serial_number(values: np.ndarray) -> bool:
    """Whether these whole numbers were given out one to each row, and are not amounts that happen to differ."""
    values = values[~np.isnan(values)]
    distinct = np.unique(values)
    if len(distinct) < 0.99 * len(values) or distinct[0] < 0:
        return False
    # Amounts as close together as these would have repeated many times.
    gaps = np.diff(distinct)
    if np.mean(1 / gaps) > 0.15 and (gaps == 1).sum() > 20 + 5 * (len(values) - len(distinct)):
        return True
    # Amounts have a long tail. Long numbers are spread evenly, or have one length, or follow the file's order.
    low, middle, high = np.quantile(distinct, [0.01, 0.5, 0.99])
    unevenness = np.abs((distinct - low) / (high - low) - np.linspace(0, 1, len(distinct))).mean()
    is_one_length = low >= 1e7 and len(f"{distinct[0]:.0f}") == len(f"{distinct[-1]:.0f}")
    return (
        bool(middle >= 1e5 and (np.diff(values) > 0).mean() > 0.95)
        or (middle >= 1e6 and unevenness < 0.05)
        or is_one_length
    )


def scale_of(values: np.ndarray) -> tuple[float, float]:
    """The mean and standard deviation, summed in sorted order so that the order of the rows cannot matter."""
    present = np.sort(values[~np.isnan(values)]).astype(float)
    return (float(present.mean()), float(present.std()) or 1.0) if len(present) else (0.0, 1.0)


@dataclass
class ColumnProfile:
    field: Field
    values: np.ndarray
    levels: list[str]
    flags: list[float]
    """Its sentinels, found or declared."""

    @cached_property
    def counts(self) -> tuple[np.ndarray, np.ndarray]:
        return np.unique(self.values[~np.isnan(self.values)], return_counts=True)

    @property
    def distinct(self) -> int:
        return len(self.counts[0])

    @property
    def filled(self) -> int:
        return int(self.counts[1].sum())

    @property
    def missing_share(self) -> float:
        return 1 - self.filled / max(len(self.values), 1)

    @property
    def zero_share(self) -> float:
        return float(self.counts[1][self.counts[0] == 0].sum() / max(self.filled, 1))

    @property
    def varies(self) -> bool:
        return self.distinct > 1 or (self.distinct == 1 and self.missing_share > 0)

    @property
    def is_positive(self) -> bool:
        return self.distinct > 0 and np.quantile(self.counts[0], 0.1) >= 0

    @cached_property
    def unit(self) -> Unit:
        return unit_of_column(self.field, self.values)

    def frequent(self, most: int, least_share: float) -> list[str]:
        values, counts = self.counts
        top = np.argsort(-counts, kind="stable")[: min(most, self.distinct - (self.distinct == 2))]
        return [self.levels[int(values[at])] for at in top if least_share <= counts[at] / self.filled < 1]

    @cached_property
    def is_text(self) -> bool:
        if not self.field.is_categorical or self.distinct < max(100, self.filled / 20):
            return False
        return np.mean([" " in self.levels[int(code)] for code in self.counts[0][:: self.distinct // 100]]).item() > 0.2

    def words(self, most: int) -> list[str]:
        seen: Counter[str] = Counter()
        for code, count in zip(*self.counts, strict=True):
            seen.update(dict.fromkeys(re.findall(WORD, self.levels[int(code)]), int(count)))
        return [word for word, count in seen.most_common(most) if count >= max(20, len(self.values) / 400)]


def find_sentinels(values: np.ndarray, counts: np.ndarray) -> list[float]:
    """Repeated whole numbers that stand far outside all other values, and negative codes below a count."""
    is_code = (values % 1 == 0) & (values != 0) & (counts >= 3)
    high = _far_codes(values, counts, is_code)
    end = len(values) - high
    low = _far_codes(-values[:end][::-1], counts[:end][::-1], is_code[:end][::-1])
    negative = int((values < 0).sum())
    # A longer run that leads straight up to zero is part of the scale, as days paid early are.
    are_apart = negative <= 3 or (negative <= _MOST_CODES and values[negative - 1] < -1)
    if negative and are_apart and len(values) - negative > 20 and is_code[:negative].all():
        low = negative
    return [*values[:low].tolist(), *values[end:].tolist()]


def _far_codes(values: np.ndarray, counts: np.ndarray, is_code: np.ndarray) -> int:
    """How many of the highest values are codes."""
    for taken in range(min(_MOST_CODES, len(values) - 8, max(3, len(values) // 3)), 0, -1):
        rest = values[:-taken]
        lowest = rest[min(int((rest < 0).sum()), _MOST_CODES, len(rest) - 8)]  # Codes below must not widen the span.
        is_far = values[-taken] - rest[-1] > 3 * (rest[-1] - lowest)
        if is_far and is_code[-taken:].all() and counts[-taken:].sum() >= max(5, counts.sum() / 1000):
            return taken
    return 0


class Profile:
    """The columns of a table's rows and of the lookups joined to them."""

    def __init__(self, engine: Engine, rows: Rows) -> None:
        self.engine, self.rows, self.table = engine, rows, rows.table

    @cached_property
    def columns(self) -> list[ColumnProfile]:
        database = self.engine.database
        fields = [
            field_of(database, table, name)
            for table in with_lookups(database, self.table)
            for name, column in database.schema.tables[table].columns.items()
            if column.is_feature and (column.kind != "date" or database.cutoffs is not None)
        ]
        return [column for field in fields if (column := self._profile(field)).varies or column.flags]

    def _profile(self, field: Field) -> ColumnProfile:
        reader, table = self.engine.reader, self.engine.database.tables[field.table]
        column = ColumnProfile(
            field, reader.values(field, self.rows), reader.levels(field) if field.is_categorical else [], []
        )
        if field.holds != "number" or table.schema.columns[field.column].kind != "number":
            return column
        if sentinels := find_sentinels(*column.counts):
            field = replace(field, sentinels=tuple(sentinels))
            column = ColumnProfile(field, reader.values(field, self.rows), [], sentinels)
        if field.column in table.uncleaned:
            before = self.engine.view.look_up(self.rows, field.table).numbers(table.uncleaned[field.column])
            blanked = np.unique(before[np.isnan(column.values) & np.isfinite(before)]).tolist()
            # `ranges` blanks values too. Those are codes only if they are few.
            declared = ColumnParser(field.table, self.engine.database.spec.blocks[field.table]).sentinels(field.column)
            column.flags = [code for code in blanked if len(blanked) <= 5 or code in (*sentinels, *declared)]
        return column

    def _is_id(self, column: ColumnProfile) -> bool:
        """A number whose size means nothing, or only the date."""
        values, field, database = column.counts[0], column.field, self.engine.database
        if field.holds != "number" or column.distinct < 50 or (values % 1).any():
            return False
        if field.table == CASES and matches(field.column, database.spec.cases.keep):
            return False
        if column.distinct == column.filled and values[-1] - values[0] < 1.5 * column.distinct:
            return True
        is_own = self.table == field.table == CASES
        return looks_like_id(field.column) or (
            is_own and is_serial_number(floats(database.cases.columns[field.column]))
        )

    @cached_property
    def ids(self) -> list[ColumnProfile]:
        def is_unique_label(column: ColumnProfile) -> bool:
            return column.field.is_categorical and not column.is_text and column.distinct > max(50, 0.9 * column.filled)

        return [column for column in self.columns if self._is_id(column) or is_unique_label(column)]

    @cached_property
    def numbers(self) -> list[ColumnProfile]:
        ids = {column.field for column in self.ids}
        return [column for column in self.columns if not column.field.is_categorical and column.field not in ids]

    @cached_property
    def amounts(self) -> list[ColumnProfile]:
        """The numbers that are neither flags nor dates."""
        return [column for column in self.numbers if column.distinct > 2 and column.field.holds == "number"]

    @cached_property
    def labels(self) -> list[ColumnProfile]:
        ids = {column.field for column in self.ids}
        return [column for column in self.columns if column.field.is_categorical and column.field not in ids]

    @cached_property
    def families(self) -> dict[str, list[ColumnProfile]]:
        """Number columns whose names differ only in their digits, and most of which hold one kind of quantity."""
        found: dict[str, list[ColumnProfile]] = {}
        for column in self.numbers:
            if column.distinct:
                found.setdefault(f"{column.field.table}.{re.sub(r'[0-9]+', '#', column.field.column)}", []).append(
                    column
                )
        units = {stem: Counter(c.unit for c in columns) for stem, columns in found.items() if len(columns) >= 3}
        return {stem: found[stem] for stem, own in units.items() if max(own.values()) > 0.6 * own.total()}


class HistoryProfile(Profile):
    def __init__(self, engine: Engine, own: Slices, cases: Profile) -> None:
        super().__init__(engine, own.rows)
        self.own, self.cases, self.link = own, cases, engine.database.spec.tables[own.rows.table]
        self.is_dated = self.link.is_dated
        self.is_ordered = self.is_dated or bool(self.link.order)
        lengths = own.end - own.start
        self.typical_rows = float(np.median(lengths[lengths > 0])) if lengths.any() else 0.0
        self.mean_rows = float(lengths.mean()) if len(lengths) else 0.0

    @cached_property
    def is_regular(self) -> bool:
        """Whether rows come on a schedule, like statements, so that the gaps between them say nothing."""
        gaps = np.diff(self.own.time)[np.diff(self.own.owner) == 0]
        gaps = gaps[gaps > 0]
        return not len(gaps) or bool(np.mean(np.abs(gaps / np.median(gaps) - 1) < 0.15) > 0.9)

    @cached_property
    def windows(self) -> list[str]:
        """Up to four windows that each hold clearly more rows than the one before, and then all rows."""
        if self.link.windows:
            return list(dict.fromkeys(self.link.windows))
        if not self.is_dated or not len(self.rows):
            return ["all"]
        ages = (self.engine.view.origins(self.own)[self.own.owner] - self.own.time) / DAY
        time = self.engine.database.schema.tables[self.table].columns.get(time_column(self.link) or "")
        is_monthly = (time and time.precision == "month") or (self.link.offset and self.link.offset.unit == "month")
        chosen, held = [], 0.0
        for window in _MONTH_WINDOWS if is_monthly else _DAY_WINDOWS:
            share = np.mean(ages <= Duration.parse(window).days + bool(is_monthly))
            if max(0.02, 1.6 * held) <= share <= 0.85:
                chosen.append(window)
                held = share
        spread = np.linspace(0, len(chosen) - 1, min(len(chosen), 4)).round().astype(int)
        return [*(chosen[at] for at in spread), "all"]

    @property
    def whole(self) -> str:
        return self.windows[-1]

    @property
    def recent(self) -> str:
        return self.windows[(len(self.windows) - 1) // 2]

    @property
    def both(self) -> list[str]:
        return list(dict.fromkeys([self.whole, self.recent]))

    @property
    def window_pairs(self) -> list[tuple[str, str]]:
        """Short windows, each with a longer one to compare it with."""
        return list(dict.fromkeys([*pairwise(self.windows), *((w, self.whole) for w in self.windows[:-1])]))


def profile_history(engine: Engine, table: str, cases: Profile) -> HistoryProfile:
    sample_engine = engine.sample_engine(table, cases.rows.positions)
    return HistoryProfile(sample_engine, sample_engine.view.sample(table, cases.rows.positions, SAMPLE_ROWS), cases)
