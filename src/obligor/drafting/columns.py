"""What a table's columns say about time, and about values that mean "unknown"."""

import numpy as np
import polars as pl

from obligor.drafting import names
from obligor.drafting.draft import Question, Section
from obligor.features.profile import find_sentinels
from obligor.tables.text import as_text

_UNKNOWN_CODES = ["XNA"]
_SENTINEL_SAMPLE = 200_000


def _later_share(section: Section, column: str) -> float:
    """The share of a column's dates that are on or after the cutoff."""
    assert section.cutoffs is not None
    return float((section.table.dates[column] >= section.cutoffs).mean() or 0)  # type: ignore[arg-type]


def date_rows(section: Section) -> None:
    """Say when a linked table's rows happened, or ask."""
    table = section.table
    is_lookup = table.is_unique(*section.key.values())
    dates = [name for name in table.dates if not names.names_schedule(name)]
    if section.cutoffs is not None and dates:
        # A row that was there before every cutoff can simply be joined. Its later dates are masked.
        born = [name for name in dates if not names.names_other_time(name) and not table.dates[name].has_nulls()]
        if not is_lookup or (born and all(_later_share(section, name) for name in born)):
            _choose_time(section, dates)
    elif is_lookup or _find_offset(section):
        return
    elif dates:
        text = (
            "The cases have no cutoff, so no row can be hidden from them. Were all these rows known before the "
            f"decision? If so, name the column that orders them ({', '.join(dates)}); if not, give the cases a time."
        )
        section.settle("order", Question(text, {f"yes, in order of {name}": name for name in dates}))
    elif section.cutoffs is not None:
        text = (
            "These rows have no date, so every case would see them all. If all were known before the cutoff, "
            "delete this line; if not, delete the table."
        )
        section.settle("known", Question(text, {"all were known before the cutoff": None}))


def _choose_time(section: Section, dates: list[str]) -> None:
    table = section.table
    arrivals = [name for name in dates if names.names_arrival(name)]
    complete = [name for name in dates if table.dates[name].null_count() <= 0.02 * len(table.dates[name])]
    possible = [name for name in complete if name not in arrivals and not names.names_other_time(name)]
    likely = [name for name in possible if names.names_event(name)] or possible
    if len(likely) == 1 or len(dates) == 1:
        section.put("time", time := (likely or dates)[0], "A case sees only the rows from before its cutoff.")
    else:
        options = list(dict.fromkeys([*likely, *dates]))
        text = f"Which column says when a row, with all its values, was first known: {', '.join(options)}?"
        time = section.settle("time", Question(text, {name: name for name in options}))
    section.put("known", next((name for name in arrivals if name != time), None), "When the row reached you.")
    assert section.cutoffs is not None
    times, cutoffs = table.dates[time], section.cutoffs
    is_by_day = any((each.dt.truncate("1d") == each).all() for each in (times, cutoffs))
    if is_by_day and ((times.dt.date() == cutoffs.dt.date()).mean() or 0) > 0.5:  # type: ignore[operator]
        text = "Most rows are dated on the cutoff's own day. Were they known at the decision? Write true or false."
        section.settle("same_day", Question(text, {"no": False, "yes": True}))


def _find_offset(section: Section) -> bool:
    """A count of days or months back from the decision. Of several, the earliest dates the row."""
    days = {"hour": 1 / 24, "day": 1, "week": 7, "month": 30.4, "year": 365.25}
    offsets = {
        name: float(values.median()) * days[unit]  # type: ignore[arg-type]
        for name, values in section.table.numbers.items()
        if (unit := names.unit_in(name)) and not values.has_nulls() and (values < 0).sum() > len(values) / 2
    }
    if not offsets:
        return False
    column = min(offsets, key=offsets.__getitem__)
    if len(offsets) > 1 and (section.table.numbers[column] > 0).any():  # Only then does the choice hide anything.
        options = {name: {"column": name, "unit": names.unit_in(name)} for name in offsets}
        text = f"Which of {', '.join(offsets)} dates a row? Write {{ column = ..., unit = ... }}."
        section.settle("offset", Question(text, options))
    else:
        section.put("offset", {"column": column, "unit": names.unit_in(column)}, "Rows above 0 are hidden.")
    return True


def spell_dates(section: Section) -> None:
    def spelling(name: str, fitting: list[str]) -> str:
        if len(fitting) == 1:
            return fitting[0]
        example = as_text(section.table.raw.frame.get_column(name).drop_nulls())[0]
        text = f"How is {example} in {name} spelled: {' or '.join(fitting)}?"
        return str(section.ask(Question(text, {each: each for each in fitting})))

    section.put("dates", {name: spelling(name, fitting) for name, fitting in section.table.spellings.items()})


def find_scheduled(section: Section) -> None:
    if section.cutoffs is None:
        return
    used = [section.lines.get(key) for key in ("time", "known")]
    later = [name for name in section.table.dates if name not in used and _later_share(section, name) > 0.05]
    ahead = [name for name in later if names.names_schedule(name)]
    section.put("scheduled", ahead, "Known ahead, so these stay visible past the cutoff.")
    if masked := [name for name in later if name not in ahead]:
        section.advice.append(f"Dates in {', '.join(masked)} read as missing from the cutoff on, unless `scheduled`.")


def find_missing(section: Section, skipped: set[str]) -> None:
    table, found = section.table, dict[str, list[int] | list[str]]()
    for column in table.raw.frame:
        if column.name in skipped or column.name in table.distinct:
            continue
        if (numbers := table.numbers.get(column.name)) is not None:
            values = numbers.gather_every(1 + len(numbers) // _SENTINEL_SAMPLE).drop_nulls().to_numpy()
            counts = np.unique(values[np.isfinite(values)], return_counts=True)
            found[column.name] = [int(value) for value in find_sentinels(*counts) if abs(value) < 2**53]
        elif column.dtype == pl.String:
            found[column.name] = [code for code in _UNKNOWN_CODES if (column == code).any()]
    # A code that stands out in some columns means the same in those with too few values to show it.
    usual = {code for codes in found.values() for code in codes if isinstance(code, int) and code < 0}
    for name in (name for name in found if usual and name in table.numbers and not found[name]):
        numbers = table.numbers[name]
        if usual.issuperset(negative := numbers.filter(numbers < 0).unique().sort().head(9).to_list()):
            found[name] = list(map(int, negative))
    section.put("missing", {name: codes for name, codes in found.items() if codes}, "Codes that seem to mean unknown.")
