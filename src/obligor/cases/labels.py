"""Each case's outcome: 1, 0, or NaN with a reason to leave it out."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np
import polars as pl

from obligor.engine.clock import Clock
from obligor.engine.core import Engine
from obligor.engine.rows import Slices
from obligor.engine.values import ValueReader
from obligor.engine.visibility import View
from obligor.errors import DataError, SpecError
from obligor.features.plan import Condition
from obligor.spec import DAY, Duration
from obligor.tables.database import Database
from obligor.tables.dates import STEPS, in_zone, parse_dates, shifted, start_of
from obligor.tables.expressions import CUTOFF, holds, inputs
from obligor.tables.outcomes import exclusions, read_target
from obligor.tables.roles import time_column, with_inputs
from obligor.tables.strays import STRAYS, bulk_end
from obligor.tables.table import NO_TIME, micros
from obligor.validation.folds import STRAY_CUTOFFS

IMMATURE, STRAY = "immature", "stray cutoff"


@dataclass
class Labels:
    bad: np.ndarray
    left_out: dict[str, np.ndarray] = field(default_factory=dict)
    """Masks of the cases without a usable outcome, by reason, in the order that they apply."""
    days_to_bad: np.ndarray | None = None
    """From a performance table: how long each case took to turn bad, with NaN if it has not."""
    days_observed: np.ndarray | None = None


def read_labels(engine: Engine, *, need_both: bool = True) -> Labels:
    cases, table = engine.database.spec.cases, engine.database.cases
    if cases.label:
        labels = from_performance(
            engine, cases.label.table, cases.label.bad, cases.label.indeterminate, cases.label.observed_until
        )
    elif cases.events:
        events = cases.events
        positive = " AND ".join(f"({sql})" for sql in (events.where, events.positive) if sql) or "TRUE"
        labels = from_performance(engine, events.table, positive, None, None)
    elif cases.target and cases.target_table:
        rows = engine.view.look_up(engine.view.cases(), cases.target_table)
        target = ValueReader(engine.view, for_outcome=True).column(cases.target, rows)
        labels = Labels(*read_target(target, cases, need_both=need_both))
    elif cases.target:
        labels = Labels(*read_target(table.columns[cases.target], cases, need_both=need_both))
    else:
        raise SpecError("[cases] target: name the outcome column, or add a [cases.label] block")
    strays = {} if cases.events or engine.database.cutoffs is None else {STRAY: are_strays(engine.database.cutoffs)}
    labels.left_out = exclusions(table, cases) | strays | labels.left_out
    return labels


def are_strays(cutoffs: pl.Series) -> np.ndarray:
    """A mask of the few cutoffs that lie far before or after all the rest, as a mistyped year does."""
    times, is_dated = micros(cutoffs), cutoffs.is_not_null().to_numpy()
    most, found = max(2, int(STRAY_CUTOFFS * len(times))), np.zeros(len(times), bool)
    # A young book's first loans are few and far between, so an early cutoff must lie further out than a late one.
    for onward, days in ((times, 45), (-times, 365)) if is_dated.any() else ():
        end = bulk_end(onward[is_dated])
        tail = np.sort(onward[is_dated & (onward >= end)])[-most - 1 :]
        if len(gaps := np.flatnonzero(np.diff(tail) > days * DAY)):
            found |= is_dated & (onward > tail[gaps[0]])
    return found


def moment_of(text: str, database: Database, where: str) -> pl.Series:
    return in_zone(parse_dates(pl.Series([text]), where, spelling=None, missing=[]), database.schema.zone, where)


def end_of(database: Database, name: str) -> pl.Series:
    """The moment up to which a dated table reaches: the end of its last day or month."""
    time = time_column(database.spec.tables[name])
    assert time
    latest = database.newest(name)
    if latest.is_empty():
        raise DataError(f"table {name!r} has no dated rows; check its source and `time`")
    step = STEPS.get(database.schema.tables[name].columns[time].precision or "")
    return shifted(start_of(latest, step), step) if step else latest


def closing(database: Database, name: str, cutoffs: pl.Series) -> np.ndarray:
    """The time before which a table's rows count toward the label.

    Where the cutoff's own day goes to the features, the label has the horizon's last day in its place.
    """
    link, horizon = database.spec.tables[name], Duration.parse(database.spec.cases.horizon or "")
    ends = shifted(cutoffs, str(horizon))
    if not link.same_day:
        return micros(ends)
    if horizon.unit in ("mo", "y") and (cutoffs != cutoffs.dt.month_end()).sum() <= STRAYS * len(cutoffs):
        # A month from 28 February must reach the statement of 31 March.
        ends = ends.dt.month_end().zip_with(cutoffs == cutoffs.dt.month_end(), ends)
    clock, precision = Clock(ends, len(ends)), database.schema.tables[name].columns[time_column(link) or ""].precision
    return np.asarray(clock.limit(precision, same_day=True)[clock.moment])


def _first_times(name: str, conditions: list[str], view: View) -> np.ndarray:
    """For each condition and case: the time of the first row from the cutoff on that meets it."""
    table, cases = view.tables[name], view.cases()
    later = view.whole_slices(name, view.groups(cases, name), cases.positions)
    later.start = later.first_from(later.time, view.limits(name, time_column(view.spec.tables[name]) or "", later.case))

    def first(meeting: Slices) -> np.ndarray:
        return np.where(meeting.end > meeting.start, np.append(meeting.time, 0)[meeting.start], NO_TIME)

    def first_time(sql: str) -> np.ndarray:
        if CUTOFF not in with_inputs(table.derive, inputs(sql)):
            return first(later.where(later.rows.gather(holds(sql, table.columns, table.height).to_numpy())))
        times, reader = np.empty(len(later.start), np.int64), ValueReader(view, for_outcome=True)

        def fill(part: slice, slices: Slices) -> None:
            own = slices.expanded()
            times[part] = first(own.where(reader.values(Condition(name, sql), own.rows) == 1))

        later.in_chunks(fill)
        return times

    return np.stack(list(map(first_time, conditions)))


def from_performance(engine: Engine, name: str, bad: str, indeterminate: str | None, until: str | None) -> Labels:
    """Rows from the cutoff to the end of the horizon decide, so no row serves both the features and the label."""
    database, cutoffs = engine.database, engine.database.cutoffs
    assert cutoffs is not None and database.spec.cases.horizon
    closes = closing(database, name, cutoffs)
    conditions = [bad, "TRUE", *([indeterminate] if indeterminate else [])]
    read = [column for sql in conditions for column in inputs(sql)]
    turned, seen, *unclear = engine.per_case(name, read, partial(_first_times, name, conditions))
    is_bad = turned < closes
    end = micros(moment_of(until, database, "cases.label.observed_until") if until else end_of(database, name))[0]
    # An early default is known sooner than a good outcome, so immature cases of both classes must go.
    left_out = {IMMATURE: closes > end}
    if database.spec.cases.label:
        is_seen, mature_good = seen < closes, ~is_bad & (closes <= end)
        if mature_good.any() and is_seen[mature_good].mean() > 0.8:  # A table of statuses, not only of bad events.
            left_out["no performance rows"] = ~is_seen
    if indeterminate:
        left_out["indeterminate"] = ~is_bad & (unclear[0] < closes)
    now = micros(cutoffs)
    return Labels(
        is_bad, left_out, np.where(turned < end, (np.minimum(turned, end) - now) / DAY, np.nan), (end - now) / DAY
    )
