"""Find the table of cases, its target, its cutoff and its id."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import polars as pl

from obligor.drafting import names
from obligor.drafting.draft import Asker, Question, Section
from obligor.drafting.inventory import TableSample, are_mismatched_shards
from obligor.drafting.links import is_one_per_case, linked_by, table_name
from obligor.errors import DataError, did_you_mean
from obligor.sources.frames import fold
from obligor.spec import CASES
from obligor.tables.outcomes import meaning
from obligor.tables.text import BLANKS, as_text, labels, map_text

_MOST_OUTCOMES = 12
_SURE_SCORE = 3
_MAX_BAD_SHARE = 0.65


def _outcomes(table: TableSample, column: str) -> dict[str, int]:
    """A column's values with their counts, or nothing if it cannot be an outcome."""
    values = table.raw.frame.get_column(column)
    is_time = column in table.dates or values.dtype.is_temporal()
    if is_time or column in table.unreadable or values.n_unique() > 3 * _MOST_OUTCOMES:
        return {}
    spelled = labels(as_text(values), BLANKS).drop_nulls().alias("value")
    meant = map_text(spelled, meaning)
    counts = (meant if spelled.n_unique() > 2 and {*meant.unique()} == {"0", "1"} else spelled).value_counts()
    return dict(counts.sort("count", "value", descending=[True, False]).rows())


def _is_yes_or_no(values: dict[str, int]) -> bool:
    return {*map(meaning, values)} <= {"0", "1"}


def _targets(tables: list[TableSample]) -> list[tuple[float, TableSample, str]]:
    """Each column that could be the outcome, the likeliest first."""
    found = []
    for table in tables:
        # A file of cases to score has the same columns as the training cases, except for the outcome.
        withheld = [table.header - other.header for other in tables if other.header < table.header]
        is_history = _is_history(table, tables)
        for column in table.columns:
            if 2 <= len(values := _outcomes(table, column)) <= _MOST_OUTCOMES:
                is_binary = len(values) == 2
                score = 4 * ({fold(column)} in withheld) + 2 * any(fold(column) in each for each in withheld)
                score += 3 * names.names_target(column)
                score += (1 + 2 * (is_binary and not names.names_past(column))) * names.names_bad(column)
                score += (1 + 2 * ({"bad", "good"} == set(values))) * names.names_outcome(column)
                hints = 0.5 * names.names_cases(table.name) + 0.2 * is_binary + 0.1 * (column == table.columns[-1])
                hints += 0.3 * names.names_cases(column) - (sum(values.values()) < table.raw.frame.height / 2)
                hints -= len(tables) > 1 and names.names_scoring(table.name)
                hints -= 3 * (is_history and not any(fold(column) in each for each in withheld))
                found.append((score + hints, table, column))
    return sorted(found, key=lambda each: -each[0])


def _is_history(table: TableSample, tables: list[TableSample]) -> bool:
    """Whether a table has no target-like column, and many rows for each row of a table named like the cases."""
    return not any(map(names.names_target, table.columns)) and any(
        names.names_cases(other.name) and other.is_unique(theirs) and not table.is_unique(ours)
        for other in tables
        if other is not table
        for theirs in other.distinct
        for ours in table.distinct
        if names.subject(ours) and (names.subject(ours) == names.subject(theirs) or names.refers_to(ours, other.name))
    )


def find_cases(tables: list[TableSample], given: Mapping[str, Any], ask: Asker) -> Section:
    """Draft the [cases] block. `given` holds the keys that the user has set."""
    if (target := given.get("target")) is None:
        section, target = _guess_target(tables, ask)
    else:
        holders = [table for table in tables if fold(target) in table.header]
        if not holders:
            every = [column for table in tables for column in table.columns]
            raise DataError(f"no table has the column {target!r}; {did_you_mean(target, every)}")
        table = max(holders, key=lambda each: _rank_as_cases(each, str(target)))
        section, target = Section(CASES, table, ask), _spelled(table, target)
        section.put("target", target)
    for key in ("positive", "time", "horizon"):
        section.put(key, given.get(key))
    if target and "positive" not in section.lines:
        _find_positive(section, target)
    _find_cutoff_and_id(section, target, given.get("time"))
    return section


def _find_cutoff_and_id(section: Section, target: str | None, time: str | None) -> None:
    cutoff = _spelled(section.table, time) if time else _find_cutoff(section)
    section.cutoffs = section.table.dates.get(cutoff or "")
    _find_id(section, target, cutoff)
    if cutoff and "horizon" not in section.lines:
        _find_horizon(section, cutoff)
    section.about = f"{section.table.height:,} cases"


def _spelled(table: TableSample, column: str) -> str:
    if (name := next((name for name in table.columns if fold(name) == fold(column)), None)) is None:
        raise DataError(f"{table.name} has no column {column!r}; {did_you_mean(column, table.columns)}")
    return name


def _rank_as_cases(table: TableSample, target: str) -> tuple[bool, ...]:
    has_both = len(_outcomes(table, _spelled(table, target))) > 1
    has_id = any(map(table.is_unique, table.distinct))
    return has_both, not names.names_scoring(table.name), names.names_cases(table.name), has_id


def _guess_target(tables: list[TableSample], ask: Asker) -> tuple[Section, str | None]:
    ranked = _targets(tables)
    score, table, column = ranked[0] if ranked else (0, max(tables, key=lambda t: names.names_cases(t.name)), None)
    section = Section(CASES, table, ask)
    if score >= _SURE_SCORE and all(other <= score - 0.5 for other, _, _ in ranked[1:]):
        section.put("target", column)
        return section, column
    options = {name: name for _, own, name in ranked if own is table}
    listed = f" The likeliest: {', '.join(list(options)[:5])}." if options else ""
    text = f"Which column of {table.name} is the outcome?{listed}"
    if any(_is_yes_or_no(_outcomes(table, name)) for name in list(options)[:5]):
        text += " In it, 1, true or yes will count as bad, unless you list the bad values as positive = [...]."
    if elsewhere := [f"{name} in {own.name}" for _, own, name in ranked if own is not table and _may_be_target(name)]:
        text += f" If it is in another table, such as {elsewhere[0]}, run init with --target."
    elif len(tables) > 1:
        text += " If it is in another table, run init with --target."
    if any(_is_history(each, [table]) and each.dates for each in tables):
        text += " To take it from the rows after the decision, write a new name, and add a horizon and [cases.label]."
    section.settle("target", question := Question(text, dict(list(options.items())[:9])))
    return section, None if section.lines["target"] == question.marker else section.lines["target"]


def _may_be_target(name: str) -> bool:
    return names.names_target(name) or names.names_bad(name) or names.names_outcome(name)


def _find_positive(section: Section, target: str) -> None:
    values = _outcomes(section.table, target)
    if values and _is_yes_or_no(values) and not names.names_good(target):
        share = sum(count for value, count in values.items() if meaning(value) == "1") / sum(values.values())
        if share <= _MAX_BAD_SHARE or names.names_bad(target):
            section.comments["target"] = f"1, true or yes counts as bad: {share:.1%} of the cases."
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
    """Choose the cutoff column. One that is too late leaks the future, so ask unless the name is clear."""
    dates = {name: times for name, times in section.table.dates.items() if not names.names_birth(name)}
    options = [name for name in dates if not names.names_other_time(name)]
    filled = [name for name in options if dates[name].count() >= 0.9 * len(dates[name])]
    possible = [name for name in filled if not names.names_schedule(name)]
    strong = [name for name in possible if names.names_cutoff(name)]
    snapshots = [name for name in possible if names.names_snapshot(name) and name not in strong]
    # A date that is the same in every row may be the date of the export.
    varied = [name for name in possible if dates[name].n_unique() > 1]
    rivals = [name for name in snapshots if name in varied and strong and _differ(dates[name], dates[strong[0]])]
    likely = [*strong, *rivals] if strong else possible
    if len(likely) == 1 and not dates[name := likely[0]].has_nulls():
        has_clear_name = names.names_start(name) or (name in snapshots and _is_snapshot_date(section.table, name))
        if strong or (name in varied and has_clear_name):
            section.put("time", name, "The cutoff: nothing known from this moment on reaches a case's features.")
            return name
    if options := list(dict.fromkeys([*likely, *possible])) or options:
        text = f"Which column is the moment of the decision: {', '.join(options)}? If none is, delete this line."
        return section.settle("time", Question(text, {name: name for name in options} | {"none of them": None}))
    section.advice.append("No date of the decision was found. If there is one, add it as `time`.")
    return None


def _differ(one: pl.Series, other: pl.Series) -> bool:
    """Whether two date columns ever differ by more than a month."""
    return bool(((one - other).dt.total_days().abs() > 31).any())


def _is_snapshot_date(table: TableSample, date: str) -> bool:
    """Whether the rows are snapshots: the same keys at several dates."""
    keys = table.distinct
    return not any(map(table.is_unique, keys)) and any(table.is_unique(key, date) for key in keys)


def find_decisions(cases: Section, sections: list[Section]) -> Section | None:
    """If the cases are only a file of labels, with no date or a later one, find the table with the decision date."""
    if names.names_cutoff(own := str(cases.lines.get("time", ""))) and own in cases.table.dates:
        return None
    for section in filter(is_one_per_case, sections):
        for name, times in section.table.dates.items():
            is_decision = names.names_cutoff(name) or (names.names_start(name) and names.names_cases(section.name))
            if is_decision and (section.cutoffs is None or (times < section.cutoffs).mean() > 0.5):  # type: ignore[operator]
                return section
    return None


def cases_with_labels(decisions: Section, labelled: Section, given: Mapping[str, Any]) -> tuple[Section, Section]:
    """Reverse the link: the decisions become the cases, and the file of labels becomes their `target_table`."""
    cases, name = Section(CASES, decisions.table, labelled.ask), table_name(labelled.table.name)
    for key in ("target", "positive", "negative"):
        cases.put(key, labelled.lines.get(key), labelled.comments.get(key, ""))
    cases.put("target_table", name, "Cases that it lacks are left out of the fit.")
    cases.put("horizon", given.get("horizon"))
    _find_cutoff_and_id(cases, None, None)
    return cases, linked_by(name, cases, labelled.table, {ours: theirs for theirs, ours in decisions.key.items()})


def _find_id(section: Section, target: str | None, cutoff: str | None) -> None:
    """Set `id` to the fewest key columns that identify a case."""
    table = section.table
    keys = [name for name in table.distinct if name != target]
    keys = sorted(keys, key=lambda name: (name not in table.own_keys, not names.names_id(name)))[:6]
    options = [list(each) for size in (1, 2, 3) for each in combinations(keys, size)]
    options = sorted([*options, *([*each, cutoff] for each in options if cutoff)], key=len)
    frame = table.raw.frame
    is_exact = (each for each in options if frame.select(pl.selectors.by_name(each)).n_unique() == frame.height)
    chosen = next(is_exact, None) or next((each for each in options if table.is_unique(*each)), [])
    chosen = sorted(chosen, key=lambda name: (name == cutoff, table.columns.index(name)))
    section.lines = ({"id": chosen[0] if len(chosen) == 1 else chosen} if chosen else {}) | section.lines


def _find_horizon(section: Section, cutoff: str) -> None:
    if cutoff in section.id_columns:
        text = "The same customers recur, so the folds must know how long an outcome takes to be known, such as 6mo."
        section.settle("horizon", Question(text, {each: each for each in ("1w", "1mo", "3mo", "6mo", "1y", "2y")}))
    else:
        section.advice.append('horizon = "12mo"  # How long the outcome takes to be known. The folds leave that gap.')


def scoring_files(cases: Section, tables: list[TableSample]) -> dict[TableSample, str]:
    """Find the tables that hold other cases or their histories, each with the reason for leaving it out."""
    own, found = cases.table.header, {}
    outcome = {fold(str(cases.lines.get("target")))}
    for_training = [table.header for table in tables if not names.names_scoring(table.name)]
    for table in tables:
        # A log may also have only columns that the cases have, so a longer table needs a closer match.
        least = 0.5 if names.names_scoring(table.name) else 0.75 if table.height <= cases.table.height else 1
        is_part = table.header < own and len(table.header) >= max(3, least * len(own))
        is_like = table.header - outcome == own - outcome or is_part
        if are_mismatched_shards(table, cases.table):
            found[table] = f"it seems to hold more cases, but shards need equal columns; compare {cases.table.name}"
        elif is_like and table is not cases.table and (len(table.header) > 1 or names.names_scoring(table.name)):
            found[table] = "it holds other cases; pass it to predict with --cases"
        elif names.names_scoring(table.name) and table.header in for_training:
            found[table] = "it is the history of other cases; pass it to predict with --table"
    return found
