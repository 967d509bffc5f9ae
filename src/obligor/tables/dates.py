"""Parse dates and times in common formats, and convert between time zones."""

import re
from contextlib import suppress
from datetime import datetime
from typing import Literal

import polars as pl

from obligor.errors import DataError
from obligor.tables.text import as_text, refuse_unread, without_blanks

Precision = Literal["instant", "day", "month"]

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


def _strptime(text: pl.Series, spelling: str) -> pl.Series:
    if spelling == "%s":
        return _parse_unix_time(text)
    if not re.search("%[-_]?[dejFDs+]", spelling):  # Polars needs a day.
        text, spelling = text + " 01", spelling + " %d"
    return text.str.to_datetime(spelling, time_unit="us", strict=False, cache="%S" not in spelling)


def _parse_declared(text: pl.Series, spelling: str) -> pl.Series:
    """Parse in a declared format. A two-digit year at the end gives null, as `%Y` would read 24 as AD 24."""
    times = _strptime(text, spelling)
    return times.set((times.dt.year() < 100).fill_null(False), None) if re.match(r"%-?[dmbB].*%Y", spelling) else times


def share_dated(text: pl.Series) -> float:
    """The share of these non-null values that are dates. Plain digits could be anything, so they do not count."""
    day = _day_part(text.filter(text.str.contains(r"\d") & text.str.contains(r"[-/ a-zA-Z]|\..*\.")))
    return _read_days(day, 0).fill_null(_read_days(day, -1)).count() / len(text)


def _read_days(day: pl.Series, choice: int) -> pl.Series:
    """Parse each cell in the format that it matches. `choice` is 0 for day first and -1 for month first."""
    days = pl.repeat(None, len(day), dtype=pl.Datetime("us"), eager=True)
    for shape, spellings in _FORMATS.items():
        if days.null_count() == day.null_count():
            break
        if (fits := day.str.contains(f"^(?:{shape})$").fill_null(False)).any():
            days = days.fill_null(_strptime(day.set(~fits, None), spellings[choice]))
    return days


def parse_dates(column: pl.Series, where: str, *, spelling: str | None, missing: list[str]) -> pl.Series:
    """Parse a column as datetimes, with a zone only if the values have one. The format `spelling` is tried first."""
    if column.dtype.is_temporal() and column.dtype != pl.Time and column.dtype != pl.Duration:
        return column.dt.cast_time_unit("us") if column.dtype == pl.Datetime else column.cast(pl.Datetime("us"))
    if (times := _parse_uniform(as_text(column), spelling)) is not None:
        return times
    distinct = column.unique()
    if len(distinct) < len(column) / 2:
        with suppress(DataError):  # Then the whole column is read below, so that the error names the right row.
            read = _parse_text(without_blanks(distinct, missing), where, spelling)
            return column.replace_strict(distinct, read, return_dtype=read.dtype)
    return _parse_text(without_blanks(column, missing), where, spelling)


def _parse_uniform(text: pl.Series, spelling: str | None) -> pl.Series | None:
    """The fast path for a column that is all in the declared format or in one ISO format. Otherwise None."""
    first = str(text[0] if len(text) and text[0] else text.drop_nulls().first())
    iso = re.fullmatch(r"\d{4}-\d\d-\d\d(?:([T ])\d\d:\d\d:\d\d(?:\.(\d+))?)?", first)
    if iso and "%Y-%d" not in (spelling or ""):
        # Polars reads a fixed width several times faster than a fraction of any length.
        fraction = f".%{len(iso[2])}f" if len(iso[2] or "") in (3, 6, 9) else ""
        spellings = [f"%Y-%m-%d{iso[1]}%H:%M:%S{end}" for end in (fraction, "%.f")] if iso[1] else ["%Y-%m-%d"]
    elif spelling is None or (spelling == "%y%m%d" and text.str.len_bytes().min() != 6):
        return None
    else:
        spellings = [spelling]
    for each in spellings:
        with suppress(pl.exceptions.PolarsError):
            times = _strptime(text, each)
            if times.null_count() == text.null_count() and times.count() and times.min().year >= 1000:  # type: ignore[union-attr]
                return times
    return None


def _parse_text(text: pl.Series, where: str, spelling: str | None) -> pl.Series:
    times, rest = None, text
    if spelling:
        try:
            padded = text.str.zfill(6) if spelling == "%y%m%d" else text  # Read as a number, 050131 lost its zero.
            times = _parse_declared(padded, spelling)
        except pl.exceptions.PolarsError as error:
            raise DataError(f"{where}: cannot use the date spelling {spelling!r}: {error}") from None
        if times.null_count() == text.null_count():
            return times
        rest = text.set(times.is_not_null(), None)
    day = _day_part(rest)
    days = _day_or_month_first(day, rest, where, spelling)
    if spelling and times is not None and times.dtype == days.dtype:
        days = days.fill_null(_parse_declared(rest.str.replace(_TIME_OF_DAY, ""), spelling))
    read = _add_time_of_day(days, rest, where)
    read = read if times is None or times.dtype != read.dtype else times.fill_null(read)
    remedy = f'correct it, list it under `missing`, or give the spelling, such as dates = {{ {text.name} = "%y%m%d" }}'
    if not read.count() and text.str.contains(r"^\d{5}([.,]\d+)?$").all():
        remedy = "it may be a count of days from a spreadsheet or SAS; give the column a date format and save it again"
    refuse_unread(text, read, where, "a date", remedy)
    return read.alias(text.name)


def _day_or_month_first(day: pl.Series, text: pl.Series, where: str, spelling: str | None) -> pl.Series:
    day_first = _read_days(day, 0)
    if not day.str.contains(r"^\d\d?-\d\d?-").any():
        return day_first
    month_first = _read_days(day, -1)
    if spelling and (order := re.match(r"%-?([dm])\W", spelling)):
        return day_first if order[1] == "d" else month_first
    if day_first.null_count() != month_first.null_count():
        return min(day_first, month_first, key=pl.Series.null_count)
    is_dotted = text.str.contains(r"^\d\d?\.").any()  # Dates written with dots have the day first.
    if not is_dotted and (differs := day_first != month_first).any():
        row = differs.arg_true()[0]
        raise DataError(
            f"{where}, row {row + 1:,}: {text[row]!r} could be day first or month first; add "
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
        refuse_unread(text, zone, where, "a time with a zone, as others in the column are", "give all or none a zone")
        digits = zone.str.replace_all(r"\D", "").str.pad_end(4, "0").cast(pl.Int64)
        seconds -= (digits // 100 * 3600 + digits % 100 * 60) * (1 - 2 * zone.str.starts_with("-").cast(pl.Int64))
    times = days + (seconds * 1e6).round().cast(pl.Int64).cast(pl.Duration("us"))
    return times.dt.replace_time_zone("UTC") if is_zoned else times


def zone_of(times: pl.Series) -> str | None:
    return getattr(times.dtype, "time_zone", None)


def wall_clock(times: pl.Series) -> pl.Series:
    return times.dt.replace_time_zone(None) if zone_of(times) else times


def dates_among(values: list[str], spelling: str | None) -> list[datetime]:
    """Parse the values that are dates, and skip the others."""
    found = []
    for value in values:
        with suppress(DataError):
            found += wall_clock(_parse_text(pl.Series([value]), "", spelling)).drop_nulls().to_list()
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
    local = times.dt.replace_time_zone(zone, ambiguous="latest", non_existent="null")
    # A time that daylight saving skips is moved an hour later.
    return local.fill_null(times.dt.offset_by("1h").dt.replace_time_zone(zone, ambiguous="latest", non_existent="null"))


def precision_of(times: pl.Series, *, is_date: bool = False) -> Precision:
    """The finest unit that a column uses. "month" needs three distinct dates, as fewer may be firsts by chance."""

    def all_start(unit: str) -> bool:
        return all((part.dt.truncate(unit) == part).all() for part in (times.head(1000), times))

    if not is_date and not all_start("1d"):
        return "instant"
    return "month" if all_start("1mo") and times.drop_nulls().n_unique() >= 3 else "day"
