"""Find the table of cases, its target, its cutoff and its id."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np
import polars as pl

from obligor.drafting import names
from obligor.drafting.draft import Asker, Question, Section
from obligor.drafting.inventory import Found
from obligor.errors import DataError, did_you_mean
from obligor.spec import CASES
from obligor.spec.fields import as_list
from obligor.tables.frames import fold
from obligor.tables.text import BLANKS, FALSE, TRUE, as_text, labels

_MOST_OUTCOMES = 12
_SURE = 3


def _header(table: Found) -> set[str]:
    return set(map(fold, table.columns))


def _outcomes(table: Found, column: str) -> dict[str, int]:
    """A column's values and their counts, if they are few enough for an outcome."""
    values = table.raw.frame.get_column(column)
    if column in table.unreadable or column in table.dates or values.n_unique() > 3 * _MOST_OUTCOMES:
        return {}
    counts = labels(as_text(values), BLANKS).drop_nulls().alias("value").value_counts()
    return dict(counts.sort("count", "value", descending=[True, False]).rows())


def _is_yes_or_no(values: dict[str, int]) -> bool:
    return set(values) <= {"0", "1", *TRUE, *FALSE}


def _targets(tables: list[Found]) -> list[tuple[float, Found, str]]:
    """Each column that could be the outcome, the likeliest first."""
    found = []
    for table in tables:
        # A file of cases to score has the same columns, less the outcome.
        withheld = [_header(table) - _header(other) for other in tables if _header(other) < _header(table)]
        for column in table.columns:
            if 2 <= len(values := _outcomes(table, column)) <= _MOST_OUTCOMES:
                is_binary = len(values) == 2
                merit = 4 * ({fold(column)} in withheld) + 2 * any(fold(column) in each for each in withheld)
                merit += 3 * names.names_target(column) + (1 + 2 * is_binary) * names.names_bad(column)
                merit += (1 + 2 * ({"bad", "good"} == set(values))) * names.names_outcome(column)
                hints = 0.5 * names.names_cases(table.name) + 0.2 * is_binary + 0.1 * (column == table.columns[-1])
                hints += 0.3 * names.names_cases(column) - (sum(values.values()) < table.raw.frame.height / 2)
                found.append((merit + hints, table, column))
    return sorted(found, key=lambda each: -each[0])


def find_cases(tables: list[Found], given: Mapping[str, Any], ask: Asker) -> Section:
    """`given` holds the keys of [cases] that the user has settled already."""
    if (target := given.get("target")) is None:
        section, target = _guess_target(tables, ask)
    else:
        holders = [table for table in tables if fold(target) in _header(table)]
        if not holders:
            every = [column for table in tables for column in table.columns]
            raise DataError(f"no table has the column {target!r}; {did_you_mean(target, every)}")
        table = max(holders, key=lambda each: _likelihood(each, str(target)))
        section, target = Section(CASES, table, ask), _spelled(table, target)
        section.put("target", target)
    for key in ("positive", "time", "horizon"):
        section.put(key, given.get(key))
    if target and "positive" not in section.lines:
        _find_positive(section, target)
    cutoff = _spelled(section.table, given["time"]) if given.get("time") else _find_cutoff(section)
    section.cutoffs = section.table.dates.get(cutoff or "")
    _find_id(section, target, cutoff)
    if cutoff and "horizon" not in section.lines:
        _find_horizon(section, cutoff)
    section.about = f"{section.table.height:,} cases"
    return section


def _spelled(table: Found, column: str) -> str:
    if (name := next((name for name in table.columns if fold(name) == fold(column)), None)) is None:
        raise DataError(f"{table.name} has no column {column!r}; {did_you_mean(column, table.columns)}")
    return name


def _likelihood(table: Found, target: str) -> tuple[bool, ...]:
    has_both = len(_outcomes(table, _spelled(table, target))) > 1
    has_id = any(map(table.is_unique, table.distinct))
    return has_both, not names.names_scoring(table.name), names.names_cases(table.name), has_id


def _guess_target(tables: list[Found], ask: Asker) -> tuple[Section, str | None]:
    ranked = [each for each in _targets(tables) if not names.names_scoring(each[1].name) or len(tables) == 1]
    merit, table, column = ranked[0] if ranked else (0, max(tables, key=lambda t: names.names_cases(t.name)), None)
    section = Section(CASES, table, ask)
    if merit >= _SURE and all(other <= merit - 0.5 for other, _, _ in ranked[1:]):
        section.put("target", column)
        return section, column
    options = {name: name for _, own, name in ranked if own is table}
    listed = f" The likeliest: {', '.join(list(options)[:5])}." if options else ""
    text = f"Which column of {table.name} is the outcome?{listed} If it is in another table, run init with --target."
    section.settle("target", question := Question(text, dict(list(options.items())[:9])))
    return section, None if section.lines["target"] == question.marker else section.lines["target"]


def _find_positive(section: Section, target: str) -> None:
    values = _outcomes(section.table, target)
    if values and _is_yes_or_no(values) and not names.names_good(target):
        return
    if set(values) == {"bad", "good"}:
        section.put("positive", ["bad"])
        return
    counted = {f"{value} ({count:,})": value for value, count in values.items()}
    held = f"It holds {', '.join(counted)}." if counted else "It holds too many to list."
    held += " If some cases are still open, also list the good values, as negative = [...]." * (len(values) > 2)
    bad = section.settle("positive", Question(f"Which values of {target} are bad? Give a list. {held}", counted, True))
    if len(values) > 2 and isinstance(bad, list):
        rest = {words: value for words, value in counted.items() if value not in bad}
        if len(rest) > 1:
            section.settle("negative", Question("Which are good? Cases with any other value are left out.", rest, True))


def _find_cutoff(section: Section) -> str | None:
    dates = section.table.dates
    complete = [name for name, times in dates.items() if not times.has_nulls()]
    possible = [name for name in complete if not names.names_other_time(name) and not names.names_schedule(name)]
    likely = [name for name in possible if names.names_cutoff(name)] or possible
    if len(likely) == 1:
        section.put("time", likely[0], "The cutoff: nothing known from this moment on reaches a case's features.")
        return likely[0]
    if options := likely or [name for name in dates if not names.names_other_time(name)]:
        text = f"Which column is the moment of the decision: {', '.join(options)}? If none is, delete this line."
        return section.settle("time", Question(text, {name: name for name in options} | {"none of them": None}))
    return None


def _find_id(section: Section, target: str | None, cutoff: str | None) -> None:
    """The fewest key columns that tell the cases apart."""
    table = section.table
    keys = [
        name
        for name in table.distinct
        if name != target and (names.names_id(name) or names.names_code(name) or _is_serial(table, name))
    ]
    keys = sorted(keys, key=lambda name: not names.names_id(name))[:6]
    options = [list(each) for size in (1, 2, 3) for each in combinations(keys, size)]
    options = sorted([*options, *([*each, cutoff] for each in options if cutoff)], key=len)
    frame = table.raw.frame
    is_exact = (each for each in options if frame.select(pl.selectors.by_name(each)).n_unique() == frame.height)
    chosen = next(is_exact, None) or next((each for each in options if table.is_unique(*each)), [])
    chosen = sorted(chosen, key=lambda name: (name == cutoff, table.columns.index(name)))
    section.lines = ({"id": chosen[0] if len(chosen) == 1 else chosen} if chosen else {}) | section.lines


def _find_horizon(section: Section, cutoff: str) -> None:
    if cutoff in as_list(section.lines.get("id", [])):
        text = "The same customers recur, so the folds must know how long an outcome takes to be known, such as 6mo."
        section.settle("horizon", Question(text, {each: each for each in ("1w", "1mo", "3mo", "6mo", "1y", "2y")}))
    else:
        section.advice.append('horizon = "12mo"  # How long the outcome takes to be known. The folds leave that gap.')


def _is_serial(table: Found, name: str) -> bool:
    """A first column that never repeats is an id, unless it is an amount."""
    numbers = table.numbers.get(name)
    return numbers is None or numbers.is_sorted() or bool(np.ptp(numbers.to_numpy()) < 3 * len(numbers))


def scoring_files(cases: Section, tables: list[Found]) -> dict[Found, str]:
    """Tables that are the cases' own kind, or another table's counterpart for them, with the reason."""
    own, found = _header(cases.table), {}
    outcome = {fold(str(cases.lines.get("target")))}
    for table in tables:
        shared = len(_header(table) & own)
        is_like = _header(table) - outcome == own - outcome or (_header(table) < own and shared >= max(3, len(own) / 2))
        if is_like and table is not cases.table and (len(_header(table)) > 1 or names.names_scoring(table.name)):
            found[table] = "it holds other cases; pass it to predict with --cases"
        elif names.names_scoring(table.name) and any(
            _header(other) == _header(table) and not names.names_scoring(other.name) for other in tables
        ):
            found[table] = "it is the history of other cases; pass it to predict with --table"
    return found
