"""Draft the settings for a table's columns: how its rows are dated, and which values mean "unknown"."""

import numpy as np
import polars as pl

from obligor.drafting import names
from obligor.drafting.draft import Question, Section, spelled
from obligor.features.profile import find_sentinels
from obligor.tables.dates import precision_of
from obligor.tables.strays import are_few
from obligor.tables.text import as_text

_UNKNOWN_CODES = ["XNA"]
_SENTINEL_SAMPLE = 200_000


def _later_share(section: Section, column: str) -> float:
    """The share of a column's dates that are on or after the cutoff."""
    return float(section.after_cutoff(column).mean() or 0)  # type: ignore[arg-type]


def _is_filled(column: pl.Series) -> bool:
    return are_few(column.null_count(), len(column))


def _is_birth(section: Section, column: str) -> bool:
    if names.names_birth(column) or section.cutoffs is None:
        return names.names_birth(column)
    ages = (section.cutoffs - section.table.dates[column]).dt.total_days() / 365
    return (ages > 17).sum() > 0.9 * ages.count()


def date_rows(section: Section) -> None:
    """Decide how a linked table's rows are dated, or ask the user."""
    table = section.table
    is_lookup = table.is_unique(*section.key.values())
    dates = [name for name in table.dates if not names.names_schedule(name) and not _is_birth(section, name)]
    if section.cutoffs is not None and dates:
        if is_lookup and not _may_be_created_later(section, dates):
            _ask_about_later_changes(section, dates, section.cutoffs.count())
        else:
            _choose_time(section, dates)
    elif not (is_lookup or _find_offset(section) or _find_year_and_month(section)):
        _ask_whether_known(section, dates)


def _may_be_created_later(section: Section, dates: list[str]) -> bool:
    """Whether each date that could be a row's creation is sometimes after the cutoff. If not, a plain join is safe."""
    created = [name for name in dates if not names.names_other_time(name) and _is_filled(section.table.dates[name])]
    return bool(created) and all(_later_share(section, name) for name in created)


def _ask_about_later_changes(section: Section, dates: list[str], linked_rows: int) -> None:
    """Ask about a lookup if most of its linked rows have a date after the cutoff."""
    if later := [name for name in dates if section.after_cutoff(name).sum() > linked_rows / 2]:
        text = (
            f"By {later[0]}, most of these rows were written or changed after the cutoff, so they may tell the "
            f"outcome. To hide such rows, write {spelled(later[0])}. If the rows were there at the cutoff with "
            "the same values, delete this line."
        )
        answers = {f"hide rows by {name}": name for name in later} | {"they were the same at the cutoff": None}
        section.confirm("time", text, answers)


def _ask_whether_known(section: Section, dates: list[str]) -> None:
    """Ask about a history whose rows cannot be compared with a cutoff, as every case would see all of them."""
    if dates:
        text = (
            "The cases have no cutoff, so no row can be hidden from them. Were all these rows known before the "
            f"decision? If so, name the column that orders them ({', '.join(dates)}); if not, give the cases a time."
        )
        section.confirm("order", text, {f"yes, in order of {name}": name for name in dates})
    elif section.cutoffs is not None and (due := [name for name in section.table.dates if names.names_schedule(name)]):
        text = (
            f"These rows have only a date that is set ahead. If the values of a row were known by then, write "
            f"{spelled(due[0])}; if they came later, also add a lag, such as lag = {spelled('3mo')}. If all were known "
            "before the cutoff, delete this line."
        )
        answers = {f"each was known by {name}": name for name in due} | {"all were known before the cutoff": None}
        section.confirm("time", text, answers)
    else:
        text = (
            "No date was found in these rows, so every case would see them all. If all were known before the "
            "decision, delete this line; if not, replace it with their `time`, or delete the table."
        )
        section.confirm("known", text, {"all were known before the decision": None})


def _find_year_and_month(section: Section) -> bool:
    def holding(hint: names.Hint, low: int, high: int) -> list[str]:
        named = {name: each for name, each in section.table.numbers.items() if hint(name)}
        return [name for name, each in named.items() if are_few((~each.is_between(low, high)).sum(), each.count())]

    years, months = holding(names.names_year, 1900, 2100), holding(names.names_month, 1, 12)
    if section.cutoffs is None or len(years) != 1 or len(months) != 1 or names.names_birth(years[0]):
        return False
    section.put("time", {"year": years[0], "month": months[0]}, "A case sees only the months before its cutoff.")
    return True


def _choose_time(section: Section, dates: list[str]) -> None:
    table = section.table
    starts, ends = ([*filter(hint, dates)] for hint in (names.names_valid_from, names.names_valid_to))
    if len(starts) == len(ends) == 1:
        section.put("time", starts[0], "A case sees the version that held at its cutoff.")
        section.put("valid_to", ends[0])
        return
    arrivals = [name for name in dates if names.names_arrival(name)]
    complete = [name for name in dates if _is_filled(table.dates[name])]
    possible = [name for name in complete if name not in arrivals and not names.names_other_time(name)]
    likely = [name for name in possible if names.names_event(name)] or possible
    if len(likely) == 1:  # A row that was reported or changed after the cutoff has values from that later time.
        is_seen = ~section.after_cutoff(likely[0])
        rivals = [name for name in dates if name in possible or names.names_revision(name)]
        late = {name: (is_seen & section.after_cutoff(name)).sum() for name in rivals}
        likely += [name for name, count in late.items() if count > is_seen.sum() / 50]
    if len(likely) == 1 or len(dates) == 1:
        section.put("time", time := (likely or dates)[0], "A case sees only the rows from before its cutoff.")
    else:
        options = list(dict.fromkeys([*likely, *dates]))
        text = f"Which column says when a row, with all its values, was first known: {', '.join(options)}?"
        time = section.settle("time", Question(text, {name: name for name in options}))
    # If all rows were loaded on one day, using that as `known` would hide them all.
    loads = {name: table.dates[name].dt.date().drop_nulls().unique_counts().sort() for name in arrivals if name != time}
    known = (name for name, rows in loads.items() if not are_few(rows[:-1].sum(), rows.sum()))
    section.put("known", next(known, None), "When the row reached you.")
    assert section.cutoffs is not None
    times, cutoffs = table.dates[time], section.cutoffs
    is_by_day = any(precision_of(each) != "instant" for each in (times, cutoffs))
    if is_by_day and ((times.dt.date() == cutoffs.dt.date()).mean() or 0) > 0.5:  # type: ignore[operator]
        text = "Most rows are dated on the cutoff's own day. Were they known at the decision? Write true or false."
        section.settle("same_day", Question(text, {"no": False, "yes": True}))


def _find_offset(section: Section) -> bool:
    """Look for a column that counts time back from the decision. Of several, prefer the one that goes furthest back."""
    days = {"hour": 1 / 24, "day": 1, "week": 7, "month": 30.4, "year": 365.25}
    offsets = {
        name: float(values.median()) * days[unit]  # type: ignore[arg-type]
        for name, values in section.table.numbers.items()
        if (unit := names.unit_in(name)) and _is_filled(values) and (values < 0).sum() > len(values) / 2
    }
    if not offsets:
        return False
    column = min(offsets, key=offsets.__getitem__)
    if len(offsets) > 1 and (section.table.numbers[column] > 0).any():  # The choice matters only if it hides rows.
        options = {name: {"column": name, "unit": names.unit_in(name)} for name in offsets}
        text = f"Which of {', '.join(offsets)} dates a row? Write {{ column = ..., unit = ... }}."
        section.settle("offset", Question(text, options))
    else:
        section.put("offset", {"column": column, "unit": names.unit_in(column)}, "Rows above 0 are hidden.")
    return True


def later_outcomes(section: Section) -> list[str]:
    """Status columns that may leak, as some rows began before the cutoff and ended after it, as earlier loans do."""
    table, time = section.table, section.lines.get("time")
    if not section.parent or section.cutoffs is None or not isinstance(time, str) or time not in table.dates:
        return []
    is_seen = ~section.after_cutoff(time)
    ends = [name for name in table.dates if names.names_other_time(name) and not names.names_schedule(name)]
    if not (ends := [name for name in ends if (is_seen & section.after_cutoff(name)).any()]):
        return []
    others = [name for name in table.columns if name not in table.dates]
    found = [name for name in others if names.names_outcome(name) or names.names_bad(name)]
    if found:
        section.advice.append(
            f"By {ends[0]}, rows changed after the cutoff, so {', '.join(found)} may tell the future."
        )
    return found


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
    used = [section.lines.get(key) for key in ("time", "known", "valid_to")]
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
    # A negative sentinel found in one column probably means the same in columns with too few values to detect it.
    usual = {code for codes in found.values() for code in codes if isinstance(code, int) and code < 0}
    for name in (name for name in found if usual and name in table.numbers and not found[name]):
        numbers = table.numbers[name]
        if usual.issuperset(negative := numbers.filter(numbers < 0).unique().sort().head(9).to_list()):
            found[name] = list(map(int, negative))
    section.put("missing", {name: codes for name, codes in found.items() if codes}, "Codes that seem to mean unknown.")
