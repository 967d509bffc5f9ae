"""Parse dates and times in common formats, and convert between time zones."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

import polars as pl

from obligor.errors import DataError
from obligor.tables.strays import are_few
from obligor.tables.text import as_text, refuse_unread, without_blanks

Precision = Literal["instant", "day", "month"]
STEPS = {"day": "1d", "month": "1mo"}
LAST_YEAR = 2069  # Polars reads a two-digit year as this one at the latest.
EXCEL = "excel"  # The spelling of dates that are counts of days, as a spreadsheet stores them.

_YEAR_1000 = -30_610_224_000 * 10**6
_EXCEL_1970, _EXCEL_1980, _EXCEL_2100, _EXCEL_LAST = 25_569, 29_221, 73_051, 2_958_465
_SERIAL = r"^[1-7]\d{4}([.,]\d+)?$"
_TIME_OF_DAY = r"(?i)[T\s:,]+(\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?)\s*([ap]m)?\s*(Z|UTC|[-+]\d\d(?::?\d\d)?)?$"
# Date formats by regex, after `_day_part` has made all separators dashes and shortened month names.
_FORMATS = {
    r"\d{4}-\d\d?-\d\d?": ["%Y-%m-%d"],
    r"\d\d?-\d\d?-\d{4}": ["%d-%m-%Y", "%m-%d-%Y"],
    r"\d\d?-\d\d?-\d\d": ["%d-%m-%y", "%m-%d-%y"],
    r"\d\d?-[a-z]{3}-\d{4}": ["%d-%b-%Y"],
    r"\d\d?-[a-z]{3}-\d\d": ["%d-%b-%y"],
    r"[a-z]{3}-\d\d?-\d{4}": ["%b-%d-%Y"],
    r"\d{4}-[a-z]{3}-\d\d?": ["%Y-%b-%d"],
    r"[a-z]{3}-\d{4}": ["%b-%Y"],
    r"[a-z]{3}-\d\d": ["%b-%y"],
    r"(19|20)\d\d-\d\d": ["%Y-%m"],
    r"\d\d?-(19|20)\d\d": ["%m-%Y"],
    r"(19|20|99)\d{6}": ["%Y%m%d"],
    r"(19|20)\d\d(0[1-9]|1[0-2])": ["%Y%m"],
}
_MONTH_NAME = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"


def _day_part(text: pl.Series) -> pl.Series:
    day = (
        text.str.replace(_TIME_OF_DAY, "")
        .str.to_lowercase()
        .str.replace(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ", "")
    )
    day = day.str.replace(r"(\d)(st|nd|rd|th)\b", "$1").str.replace(_MONTH_NAME, "-$1-")
    return day.str.replace_all(r"[-/.,\s]+", "-").str.strip_chars("-")


def _parse_unix_time(text: pl.Series) -> pl.Series:
    """Parse Unix times: as seconds, or as milliseconds if seconds would give a year beyond 5000."""
    count = text.cast(pl.Int64, strict=False)
    micros = pl.when(count.abs() < 10**11).then(count * 10**6).when(count.abs() < 10**14).then(count * 10**3)
    return pl.select(micros.cast(pl.Datetime("us")).alias(text.name)).to_series()


def _strptime(text: pl.Series, spelling: str, last_year: int) -> pl.Series:
    if spelling == "%s":
        return _parse_unix_time(text)
    if not re.search("%[-_]?[dejFDs+]", spelling):  # Polars needs a day.
        text, spelling = text + " 01", spelling + " %d"
    times = text.str.to_datetime(spelling, time_unit="us", strict=False, cache="%S" not in spelling)
    if last_year != LAST_YEAR and re.search("%[yD]", spelling):
        centuries = (last_year - times.dt.year()) // 100
        if (centuries != 0).any():
            return times.dt.offset_by((100 * centuries).cast(pl.String) + "y")
    return times


def are_dates(text: pl.Series) -> pl.Series:
    """Which of these values are dates. Plain digits could be anything, so they do not count."""
    may_be = text.str.contains(r"\d") & text.str.contains(r"[-/ a-zA-Z]|\..*\.")
    day = _day_part(text.set(~may_be, None))
    return _read_days(day, 0, LAST_YEAR).fill_null(_read_days(day, -1, LAST_YEAR)).is_not_null()


def _read_days(day: pl.Series, choice: int, last_year: int) -> pl.Series:
    """Parse each cell in the format that it matches. `choice` is 0 for day first and -1 for month first."""
    days = pl.repeat(None, len(day), dtype=pl.Datetime("us"), eager=True)
    for shape, spellings in _FORMATS.items():
        if days.null_count() == day.null_count():
            break
        if (fits := day.str.contains(f"^(?:{shape})$").fill_null(False)).any():
            days = days.fill_null(_strptime(day.set(~fits, None), spellings[choice], last_year))
    return days


def parse_dates(
    column: pl.Series,
    where: str,
    *,
    spelling: str | None,
    missing: list[str],
    last_year: int = LAST_YEAR,
    has_serials: bool = False,
) -> pl.Series:
    """Parse a column as datetimes, with a zone only if the values have one.

    The format `spelling` is tried first. Two-digit years fall in the hundred years that end with `last_year`.
    With `has_serials`, numbers are known to be a spreadsheet's counts of days.
    """
    if column.dtype.is_temporal() and column.dtype != pl.Time and column.dtype != pl.Duration:
        return column.dt.cast_time_unit("us") if column.dtype == pl.Datetime else column.cast(pl.Datetime("us"))
    spelling, has_serials = (None, True) if spelling == EXCEL else (spelling, has_serials)
    if (times := _parse_uniform(as_text(column), spelling, last_year)) is not None:
        return times
    distinct, rows = column.value_counts(name="\0")
    if len(distinct) < len(column) / 2:
        with suppress(DataError):  # Then the whole column is read below, so that the error names the right row.
            read = _Cells(without_blanks(distinct, missing), where, spelling, last_year, has_serials, rows).parse()
            return column.replace_strict(distinct, read, return_dtype=read.dtype)
    return _Cells(without_blanks(column, missing), where, spelling, last_year, has_serials).parse()


def _width(spelling: str) -> int:
    """How many digits a spelling has, if it has nothing else."""
    return len(spelling) + 2 * spelling.count("Y") if re.fullmatch("(%[Yymd])+", spelling) else 0


def _parse_uniform(text: pl.Series, spelling: str | None, last_year: int) -> pl.Series | None:
    """The fast path for a column that is all in the declared format or in one ISO format. Otherwise None."""
    first = str(text[0] if len(text) and text[0] else text.drop_nulls().first())
    iso = re.fullmatch(r"\d{4}-\d\d-\d\d(?:([T ])\d\d:\d\d:\d\d(?:\.(\d+))?)?", first)
    if iso and "%Y-%d" not in (spelling or ""):
        # Polars reads a fixed width several times faster than a fraction of any length.
        fraction = f".%{len(iso[2])}f" if len(iso[2] or "") in (3, 6, 9) else ""
        spellings = [f"%Y-%m-%d{iso[1]}%H:%M:%S{end}" for end in (fraction, "%.f")] if iso[1] else ["%Y-%m-%d"]
    elif spelling is None or ((width := _width(spelling)) and text.str.len_bytes().min() != width):
        return None
    else:
        spellings = [spelling]
    for each in spellings:
        with suppress(pl.exceptions.PolarsError):
            times = _strptime(text, each, last_year)
            if times.null_count() == text.null_count() and times.count() and times.to_physical().min() >= _YEAR_1000:  # type: ignore[operator]
                return times
    return None


def excel_dates(text: pl.Series) -> pl.Series:
    """Read counts of days as a spreadsheet does, to the second: those up to 2099, and 9999-12-31 for "never"."""
    count = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    is_day = count.is_between(2100, _EXCEL_2100, "none") & (count != 9999)  # Less is a year, and 9999 is a code.
    count = count.set(~(is_day | (count == _EXCEL_LAST)).fill_null(False), None)
    return (((count - _EXCEL_1970) * 86_400).round().cast(pl.Int64) * 10**6).cast(pl.Datetime("us"))


@dataclass(frozen=True)
class _Cells:
    """Dates in any mix of formats. What one cell cannot settle is decided from the bulk of the rows."""

    text: pl.Series
    where: str
    spelling: str | None
    last_year: int
    has_serials: bool
    rows: pl.Series | None = None
    """How many rows each cell stands for, if not one."""

    def _count(self, chosen: pl.Series) -> float:
        return float((chosen if self.rows is None else self.rows.filter(chosen)).sum())

    def parse(self) -> pl.Series:
        text, times = self.text, self._serials()
        if self.spelling:
            declared = self._declared(text if times is None else text.set(times.is_not_null(), None))
            times = declared if times is None else times.fill_null(wall_clock(declared))
        if times is not None and times.null_count() == text.null_count():
            return times
        rest = text if times is None else text.set(times.is_not_null(), None)
        days = self._day_or_month_first(_day_part(rest))
        if self.spelling and times is not None and times.dtype == days.dtype:
            days = days.fill_null(self._declared(rest.str.replace(_TIME_OF_DAY, "")))
        read = _add_time_of_day(days, rest, self.where)
        read = read if times is None or times.dtype != read.dtype else times.fill_null(read)
        remedy = (
            f'correct it, list it under `missing`, or give the spelling, such as dates = {{ {text.name} = "%y%m%d" }}'
        )
        if text.filter(read.is_null()).str.contains(_SERIAL).all():
            remedy = (
                "it may be a count of days from a spreadsheet or SAS; give the column a date format and save it again, "
                f'or for a spreadsheet add dates = {{ {text.name} = "{EXCEL}" }}; list a code under `missing`'
            )
        refuse_unread(text, read, self.where, "a date", remedy)
        return read.alias(text.name)

    def _serials(self) -> pl.Series | None:
        """The cells that are a spreadsheet's counts of days. A few such numbers among dates are codes.

        SAS counts from 1960 and Arrow from 1970, which would read as dates before 1980, so those alone prove nothing.
        """
        if not self.has_serials:
            is_serial = self.text.str.contains(_SERIAL)
            if not is_serial.any() or re.fullmatch(r"(%[ymds])+", self.spelling or ""):  # 50131 is 050131.
                return None
            is_recent = is_serial & self.text.str.head(5).is_between(pl.lit(str(_EXCEL_1980)), pl.lit(str(_EXCEL_2100)))
            if are_few(self._count(is_recent), self._count(self.text.is_not_null())):
                return None
        return excel_dates(self.text)

    def _declared(self, text: pl.Series) -> pl.Series:
        """Parse in the declared format. A two-digit year at the end gives null, as `%Y` would read 24 as AD 24."""
        spelling = self.spelling or ""
        try:
            # Read as a number, 050131 lost its zero.
            padded = text if spelling.startswith("%Y") else text.str.zfill(_width(spelling))
            times = _strptime(padded, spelling, self.last_year)
        except pl.exceptions.PolarsError as error:
            raise DataError(f"{self.where}: cannot use the date spelling {spelling!r}: {error}") from None
        is_cut_short = re.match(r"%-?[dmbB].*%Y", spelling)
        return times.set((times.dt.year() < 100).fill_null(False), None) if is_cut_short else times

    def _day_or_month_first(self, day: pl.Series) -> pl.Series:
        text, day_first = self.text, _read_days(day, 0, self.last_year)
        if not day.str.contains(r"^\d\d?-\d\d?-").any():
            return day_first
        month_first = _read_days(day, -1, self.last_year)
        if order := re.match(r"%-?([dm])\W", self.spelling or ""):
            return day_first if order[1] == "d" else month_first
        lead, differs = self._count(month_first.is_null()) - self._count(day_first.is_null()), day_first != month_first
        if not are_few(abs(lead), self._count(differs)):
            return day_first if lead > 0 else month_first
        # Dates written with dots have the day first.
        if self._count(differs & text.str.contains(r"^\d\d?\.")) < self._count(differs) / 2:
            row = differs.arg_true()[0]
            odd = (day_first.is_null() != month_first.is_null()).arg_true()
            but = f", and {text[odd[0]]!r} in row {odd[0] + 1:,} is too rare a case to settle it" if len(odd) else ""
            raise DataError(
                f"{self.where}, row {row + 1:,}: {text[row]!r} could be day first or month first{but}; add "
                f'dates = {{ "{text.name}" = "%d/%m/%Y" }} or dates = {{ "{text.name}" = "%m/%d/%Y" }} to the '
                "table's block"
            )
        return day_first


def _add_time_of_day(days: pl.Series, text: pl.Series, where: str) -> pl.Series:
    if not text.str.contains(":", literal=True).any():
        return days
    clock, half, zone = text.str.extract_groups(_TIME_OF_DAY).struct.unnest()
    parts = clock.str.replace(",", ".").str.split_exact(":", 2).struct.unnest().cast(pl.Float64).fill_null(0)
    hour, minute, second = parts
    hour = (hour % 12 + 12 * (half.str.to_lowercase() == "pm").cast(pl.Float64)).fill_null(hour)
    seconds = (hour * 3600 + minute * 60 + second).set((hour > 24) | (minute > 59) | (second >= 61), None)
    if is_zoned := zone.count() > 0:
        kind, usual = (
            ("with", zone) if zone.count() >= text.count() / 2 else ("without", text.set(zone.is_not_null(), None))
        )
        refuse_unread(
            text, usual, where, f"a time {kind} a zone, as others in the column are", "give all or none a zone"
        )
        digits = zone.str.replace_all(r"\D", "").str.pad_end(4, "0").cast(pl.Int64)
        seconds -= (digits // 100 * 3600 + digits % 100 * 60) * (1 - 2 * zone.str.starts_with("-").cast(pl.Int64))
    times = days + (seconds * 1e6).round().cast(pl.Int64).cast(pl.Duration("us"))
    return times.dt.replace_time_zone("UTC") if is_zoned else times


def zone_of(times: pl.Series) -> str | None:
    return getattr(times.dtype, "time_zone", None)


def wall_clock(times: pl.Series) -> pl.Series:
    return times.dt.replace_time_zone(None) if zone_of(times) else times


def dates_among(values: list[str], spelling: str | None, last_year: int = LAST_YEAR) -> list[datetime]:
    """Parse the values that are dates, and skip the others."""
    found = []
    for value in values:
        with suppress(DataError):
            found += (
                wall_clock(parse_dates(pl.Series([value]), "", spelling=spelling, missing=[], last_year=last_year))
                .drop_nulls()
                .to_list()
            )
    return found


def in_zone(times: pl.Series, zone: str | None, where: str, *, are_days: bool = False) -> pl.Series:
    """Put times in `zone`: convert those that have a zone, and take the others as local times there.

    With `are_days`, midnight in another zone keeps its date, because JSON often writes a date as "...T00:00:00Z".
    """
    if zone_of(times) == zone:
        return times
    if zone is None:
        raise DataError(f"{where}: these times carry a zone, but those at fit did not; give local times without one")
    if zone_of(times):
        converted, wall = times.dt.convert_time_zone(zone), wall_clock(times)
        if not are_days:
            return converted
        return in_zone(wall, zone, where).zip_with((wall.dt.truncate("1d") == wall).fill_null(False), converted)
    return _localised(times, zone, times.dt.truncate("1d") == times)


def _localised(wall: pl.Series, zone: str, is_first: pl.Series) -> pl.Series:
    """A time that the clocks show twice is the first of the two where `is_first`. One that they skip moves later."""
    ambiguous = pl.select(pl.when(is_first).then(pl.lit("earliest")).otherwise(pl.lit("latest"))).to_series()
    local = wall.dt.replace_time_zone(zone, ambiguous=ambiguous if is_first.any() else "latest", non_existent="null")
    for gap in ("1h", "2h", "1d"):
        if local.null_count() > wall.null_count():
            local = local.fill_null(
                wall.dt.offset_by(gap).dt.replace_time_zone(zone, ambiguous="latest", non_existent="null")
            )
    return local


def start_of(times: pl.Series, step: str) -> pl.Series:
    """The first moment of each time's local day or month. It is not midnight where the clocks skip that."""
    return in_zone(wall_clock(times).dt.truncate(step), zone_of(times), "")


def shifted(times: pl.Series, period: str) -> pl.Series:
    """Move times by a signed period of the local calendar. The start of a day goes to the start of another."""
    if (zone := zone_of(times)) is None or period.endswith("h"):
        return times.dt.offset_by(period)
    wall, is_start = wall_clock(times), (times == start_of(times, "1d")).fill_null(False)
    moved = wall.dt.truncate("1d").zip_with(is_start, wall).dt.offset_by(period)
    return _localised(moved, zone, is_start | (times.dt.dst_offset().to_physical() > 0))


def precision_of(times: pl.Series) -> Precision:
    """The unit that the bulk of a column is dated by. In doubt it is the coarser one, which hides more.

    "month" needs three distinct dates, as fewer may be firsts by chance.
    """
    sample = times.drop_nulls()
    sample = sample.sample(100_000, with_replacement=True, seed=0) if len(sample) > 200_000 else sample
    # Placeholders such as 1900-01-01 and 9999-12-31 may fill most of a column, and tell nothing of its real dates.
    real = sample.filter(sample.dt.year().is_between(1971, 2049))
    real = real if len(real) else sample
    if (real == start_of(real, "1d")).sum() < len(real) / 2:
        return "instant"
    firsts = sample.filter(sample == start_of(sample, "1mo"))
    return (
        "month" if real.is_in(firsts.unique().implode()).sum() >= 0.8 * len(real) and firsts.n_unique() >= 3 else "day"
    )


def may_be_foreign_midnights(times: pl.Series) -> bool:
    """Whether nearly all of these zoned times could be midnights in another zone, which may have summer time."""
    sample = times.drop_nulls().gather_every(1 + len(times) // 10_000)
    if not zone_of(times) or sample.n_unique() < 3:
        return False
    minutes = (sample - start_of(sample, "1d")).dt.total_microseconds() / 60e6
    usual = minutes.mode().sort()[0]
    return bool(usual % 15 == 0 and ((minutes - usual) % 1440).is_in([0.0, 60.0, 1380.0]).sum() >= 0.95 * len(sample))


def are_finer(times: pl.Series, precision: Precision | None) -> pl.Series:
    """Which times lie inside a day or a month, in a column that is dated by those."""
    step = STEPS.get(precision or "")
    return times != start_of(times, step) if step else pl.repeat(False, len(times), eager=True)
