"""The time rules: for each case, the moment before which a row counts as known."""

import numpy as np
import polars as pl

from obligor.engine.links import numbered
from obligor.spec import DAY, Duration, TableBlock
from obligor.spec.duration import UNIT_DAYS
from obligor.tables.dates import STEPS, Precision, shifted, start_of, zone_of
from obligor.tables.table import NO_TIME, floats, micros

_MONTHS = {"mo": 1, "y": 12}
_OFFSET_UNITS = {"hour": "h", "day": "d", "week": "w", "month": "mo", "year": "y"}


class Clock:
    """Date arithmetic, done once per distinct cutoff. Results are microseconds; `moment` is each case's index."""

    def __init__(self, cutoffs: pl.Series | None, cases: int) -> None:
        self.cutoffs = cutoffs
        self.moment, firsts = numbered(np.zeros(cases, np.int64) if cutoffs is None else micros(cutoffs))
        self._distinct = pl.Series(np.zeros(len(firsts), np.int64)) if cutoffs is None else cutoffs[firsts]
        self.now = micros(self._distinct)
        self._is_zoned = zone_of(self._distinct) is not None
        self._cache: dict[tuple[object, ...], np.ndarray] = {}

    def back(self, period: str) -> np.ndarray:
        """Each cutoff minus a period, in calendar months and local days."""
        if (period,) not in self._cache:
            duration = Duration.parse(period)
            if self._is_zoned and duration.unit != "h":
                self._cache[period,] = micros(self._earlier(period))
            elif months := _MONTHS.get(duration.unit):
                self._cache[period,] = _months_before(self.now, months * duration.amount)
            else:
                self._cache[period,] = self.now - length(period)
        return self._cache[period,]

    def _earlier(self, period: str | None) -> pl.Series:
        return shifted(self._distinct, f"-{period}") if period else self._distinct

    def limit(
        self, precision: Precision | None, *, same_day: bool | None = False, lag: str | None = None
    ) -> np.ndarray:
        """For each cutoff, the time before which a row is visible.

        A day or a month is visible once it has ended; `same_day` also includes the current one.
        """
        key = (precision, same_day, lag)
        if key not in self._cache:
            step = STEPS.get(precision or "", "1d" if same_day else None)
            if step is None:
                self._cache[key] = self.back(lag) if lag else self.now
            elif step == "1d" and not self._is_zoned:
                self._cache[key] = ((self.back(lag) if lag else self.now) // DAY + bool(same_day)) * DAY
            else:
                start = start_of(self._earlier(lag), step)
                self._cache[key] = micros(shifted(start, step) if same_day else start)
        return self._cache[key]


def _months_before(times: np.ndarray, months: int) -> np.ndarray:
    """The same day some months earlier, or that month's last. In Polars this took a sixth of a request's time."""
    days = (times // DAY).astype("M8[D]")
    month = days.astype("M8[M]")
    earlier = month - np.timedelta64(months, "M")
    wanted = np.minimum(earlier + (days - month), earlier + np.timedelta64(1, "M") - np.timedelta64(1, "D"))
    return np.asarray(times + (wanted - days).astype(np.int64) * DAY)


def length(period: str) -> int:
    return round(Duration.parse(period).days * DAY)


def offset_times(offsets: pl.Series, table: TableBlock, groups: np.ndarray) -> np.ndarray:
    """Convert offsets to microseconds relative to a cutoff at 0. `groups` holds each row's key number."""
    assert table.offset
    if table.offset.anchor == "latest":
        rows = pl.DataFrame({"at": offsets.fill_nan(None) if offsets.dtype.is_float() else offsets, "key": groups})
        offsets = rows.select(pl.col("at") - pl.col("at").max().over("key")).to_series()
        if offsets.dtype == pl.Duration:
            return micros(offsets)
    days = floats(offsets) * UNIT_DAYS[_OFFSET_UNITS[table.offset.unit]]
    times = np.rint(np.nan_to_num(days).clip(-1e7, 1e7) * DAY).astype(np.int64)
    return np.where(np.isnan(days), NO_TIME, times)
