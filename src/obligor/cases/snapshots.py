"""Build cases from an event log: each key with a recent event, at each cutoff of a schedule."""

import math
from functools import partial

import polars as pl

from obligor.cases.labels import closing, end_of, moment_of
from obligor.engine.clock import Clock
from obligor.engine.partitions.reading import Log
from obligor.errors import DataError, SpecError
from obligor.sources.frames import concat
from obligor.spec import Duration, Events
from obligor.tables.database import Database
from obligor.tables.dates import shifted, start_of
from obligor.tables.expressions import CUTOFF, holds, inputs
from obligor.tables.roles import time_column, with_inputs
from obligor.tables.table import micros
from obligor.tables.text import as_text


def _events(log: Database) -> Events:
    assert log.spec.cases.events
    return log.spec.cases.events


def _schedule(log: Database) -> pl.Series:
    """Cutoffs from well before the log's end to just past it."""
    events, end = _events(log), end_of(log, _events(log).table)
    horizon = Duration.parse(log.spec.cases.horizon or "")
    every = Duration.parse(events.every) if events.every else horizon
    anchor = moment_of(events.last, log, "cases.events.last") if events.last else start_of(end, f"1{every.unit}")
    to_end = (end - anchor).dt.total_hours()[0] / 24 / every.days
    earliest = min(0, math.floor(to_end - horizon.days / every.days)) - events.periods - 1
    steps = range(earliest, max(0, math.ceil(to_end)) + 2)
    return pl.concat([shifted(anchor, f"{step * every.amount}{every.unit}") for step in steps])


def training_cutoffs(log: Database) -> pl.Series:
    events, cutoffs = _events(log), _schedule(log)
    cutoffs = cutoffs.filter(closing(log, events.table, cutoffs) <= micros(end_of(log, events.table))[0])
    if events.last:
        cutoffs = cutoffs.filter(cutoffs <= moment_of(events.last, log, "cases.events.last"))
    return cutoffs.tail(events.periods)


def coming_cutoff(log: Database, cutoff: str | None) -> pl.Series:
    """The given cutoff, or else the schedule's first from the end of the log on."""
    if cutoff:
        return moment_of(cutoff, log, "the cutoff")
    cutoffs = _schedule(log)
    return cutoffs.filter(cutoffs >= end_of(log, _events(log).table)).head(1)


def snapshots(log: Log, cutoffs: pl.Series) -> pl.DataFrame:
    """The cases at these cutoffs. Each cutoff's candidates come only from events that were known by then."""
    cases, events = log.database.spec.cases, _events(log.database)
    for sql in filter(None, (events.where, events.candidates)):
        if CUTOFF in with_inputs(log.database.spec.tables[events.table].derive, inputs(sql)):
            raise SpecError(f"[cases.events]: {sql!r} depends on the cutoff, as only `positive` may; use `lookback`")
    runs = log.scan(partial(_candidates, cutoffs))
    found = concat([keys for keys, _ in runs]).unique()
    for name, pair in events.mirror.items():
        every = pl.concat([as_text(sides[name]) for _, sides in runs])
        found = pl.concat([found, found.with_columns(_swapped(found[name], every, pair))]).unique()
    if found.is_empty():
        raise DataError(
            f"table {events.table!r} gives no cases; check `where`, `lookback` and `last` in [cases.events]"
        )
    return found.sort(pl.selectors.by_name(cases.time or "", *found.columns[:-1]))


def _candidates(cutoffs: pl.Series, log: Database) -> tuple[pl.DataFrame, dict[str, pl.Series]]:
    """Those that some events give, and how these events spell the mirrored keys."""
    events = _events(log)
    link, table = log.spec.tables[events.table], log.tables[events.table]
    time, clock = time_column(link), Clock(cutoffs, len(cutoffs))
    assert time
    dates = {name: lag for name, lag in ((time, link.lag), (link.known, None)) if name}
    frame = pl.DataFrame({case: table.columns[own] for case, own in link.key.items()})
    frame = frame.with_columns(pl.Series(f"\0{name}", micros(table.columns[name])) for name in dates)
    conditions = [holds(sql, table.columns, table.height) for sql in (events.where, events.candidates) if sql]
    frame = frame.filter(True, *conditions).drop_nulls()
    parts = []
    for at in range(len(cutoffs)):
        known = [
            pl.col(f"\0{name}") < clock.limit(table.schema.columns[name].precision, same_day=link.same_day, lag=lag)[at]
            for name, lag in dates.items()
        ]
        recent = [pl.col(f"\0{time}") >= clock.back(events.lookback)[at]] if events.lookback else []
        keys = frame.filter(*known, *recent).select(list(link.key)).unique()
        parts.append(keys.with_columns(pl.lit(cutoffs.slice(at, 1)).first().alias(log.spec.cases.time or "")))
    found = pl.concat(parts) if parts else frame.clear().select(list(link.key))
    return found, {name: frame[name].unique() for name in events.mirror}


def _swapped(keys: pl.Series, every: pl.Series, pair: tuple[object, object]) -> pl.Series:
    spelled = {value.lower(): value for value in every.unique()}
    one, other = (spelled.get(str(value).lower(), str(value)) for value in pair)
    return as_text(keys).replace({one: other, other: one}).cast(keys.dtype)
