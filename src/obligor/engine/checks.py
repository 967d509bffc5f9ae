"""Refuse broken links and stale extracts, which would otherwise give wrong features silently."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import polars as pl
from pydantic import BaseModel

from obligor.engine.core import Engine
from obligor.engine.visibility import View
from obligor.errors import DataError
from obligor.spec import DAY, Duration
from obligor.tables.database import Database
from obligor.tables.roles import time_column
from obligor.tables.strays import bulk_end
from obligor.tables.table import micros

_BY_CHANCE = 1e-4
_LEAST_DORMANT = 0.05  # A floor on the chance that one customer is dormant, even if none was in training.


def check_links(engine: Engine) -> None:
    for name, link in engine.database.spec.tables.items():
        view = engine.sample_engine(name).view
        if not view.coverage(name)[0]:
            parent, own = engine.database.tables[link.parent], engine.database.tables[name]
            theirs, ours = next(iter(link.key.items()))
            raise DataError(
                f"table {name!r}: no row links to {link.parent!r}. "
                f"Its {ours!r} holds {own.columns[ours].head(3).to_list()}, "
                f"and {theirs!r} there {parent.columns[theirs].head(3).to_list()}; check `key` and `parent`"
            )
        if link.same_day is None and not link.lag and not link.is_made_at_fit and _same_day_share(view, name) > 0.5:
            raise DataError(
                f"table {name!r}: most matching rows are dated on their case's cutoff day, so they would be hidden. "
                f"Were they known when the decision was made? If so, add same_day = true to [tables.{name}]; "
                'if not, same_day = false, or a reporting delay such as lag = "1d"'
            )


def _queries(view: View, name: str) -> tuple[np.ndarray, np.ndarray]:
    """For a sample of cases: the key numbers that link them to a table, and the case of each key."""
    parent = view.spec.tables[name].parent
    above = [step for step in view.spec.path(parent) if not view.tables[step].schema.is_lookup]
    cases = np.arange(0, view.database.cases.height, 1 + view.database.cases.height // 20_000)
    cases = cases if view.database.covered is None else view.database.covered
    rows = view.sample(above[-1], cases, 200_000).rows if above else view.cases(cases)
    assert rows.case is not None
    return view.groups(view.look_up(rows, parent), name), rows.case


def _same_day_share(view: View, name: str) -> float:
    time, cutoff = time_column(view.spec.tables[name]), view.spec.cases.time
    if time is None or cutoff is None:
        return 0.0
    own, cases = view.tables[name].schema.columns[time], view.database.cases.schema.columns[cutoff]
    if own.precision == cases.precision == "instant":
        return 0.0
    slices, clock = view.whole_slices(name, *_queries(view, name)), view.clock
    begins, ends = (
        slices.first_from(slices.time, clock.limit("day", same_day=s)[clock.moment[slices.case]]) for s in (False, True)
    )
    return float((ends - begins).sum() / max((slices.end - slices.start).sum(), 1))


class Freshness(BaseModel):
    """How far a dated table lagged the cutoffs in training, in days."""

    table_lag: float
    """The 99th percentile of the time from the whole table's newest visible row to a cutoff."""
    key_lags: list[float]
    """Percentiles 0 to 100 of the time from a case's own newest row to its cutoff."""
    end_lags: list[float] | None = None
    """The same, to the latest cutoff of all. It is long where customers come and go."""


def measure_freshness(engine: Engine, names: Collection[str]) -> dict[str, Freshness]:
    found = {}
    for name, link in engine.database.spec.tables.items():
        if name not in names or not (time := time_column(link)):
            continue
        view = engine.sample_engine(name).view
        groups, case = _queries(view, name)
        slices = view.slices(name, groups, case)
        if not (seen := slices.end > slices.start).any():
            continue
        limits = view.limits(name, time, slices.case, lag=link.lag)[seen]
        times = np.sort(micros(view.tables[name].columns[time]))
        whole = view.whole_slices(name, groups, case)
        end = bulk_end(limits)
        before_end = whole.time[whole.first_from(whole.time, np.full(len(case), end))[seen] - 1]
        found[name] = Freshness(
            table_lag=np.quantile(limits - times[np.searchsorted(times, limits) - 1], 0.99) / DAY,
            key_lags=_percentiles(limits - slices.time[slices.end[seen] - 1]),
            end_lags=_percentiles((end - before_end)[limits <= end]),
        )
    return found


def _percentiles(lags: np.ndarray) -> list[float]:
    return (np.percentile(lags, np.arange(101)) / DAY).tolist()


def _share_dormant(percentiles: list[float], lag: np.ndarray | float) -> np.ndarray:
    """The share of keys that had no row for at least this many days."""
    return np.maximum(1 - np.searchsorted(percentiles, lag) / len(percentiles), _LEAST_DORMANT)


@dataclass(frozen=True)
class Extent:
    """The newest time in a whole dated table, and a lower bound on its number of keys."""

    newest: int
    keys: int

    @classmethod
    def of(cls, database: Database, name: str) -> Extent | None:
        link = database.spec.tables[name]
        if link.time is None or (newest := database.newest(name)).is_empty():
            return None
        return cls(int(micros(newest)[0]), database.tables[name].distinct_keys(link.key.values()))


def check_freshness(view: View, name: str, usual: Freshness, extent: Extent | None) -> None:
    """Refuse a table that ends so long before the latest cutoff that chance cannot explain it."""
    link, cases = view.spec.tables[name], np.arange(view.database.cases.height)
    if extent is None and len(cases) and link.max_staleness:
        raise DataError(
            f"table {name!r} has no dated rows, against a max_staleness of {link.max_staleness}. "
            f"Pass a full extract with --table {name}=FILE, or --allow-stale {name} if these cases have no history"
        )
    if extent is None or not len(cases):
        return
    lags = (view.limits(name, time_column(link) or "", cases, lag=link.lag) - extent.newest) / DAY
    lag = lags[latest := int(lags.argmax())]
    if link.max_staleness:
        is_stale = lag > Duration.parse(link.max_staleness).days
    elif is_stale := lag > usual.table_lag + max(7, usual.table_lag / 2):
        # A later row could have come from any key of the table, or from a case with a later cutoff.
        of_table = np.log(_share_dormant(usual.end_lags or usual.key_lags, lag)) * extent.keys
        keys = view.database.cases.columns[next(iter(view.spec.tables[view.spec.path(name)[0]].key))]
        by_key = pl.DataFrame({"key": keys, "lag": lags}).group_by("key").max()["lag"].to_numpy()
        of_cases = np.log(_share_dormant(usual.key_lags, by_key)).sum() * min(extent.keys / len(by_key), 1)
        is_stale = min(of_table, of_cases) < np.log(_BY_CHANCE)
    if is_stale:
        limit = (
            f"a max_staleness of {link.max_staleness}" if link.max_staleness else f"{usual.table_lag:,.0f} in training"
        )
        raise DataError(
            f"table {name!r} looks out of date: its newest row ({np.datetime64(extent.newest // DAY, 'D')}) is "
            f"{lag:,.0f} days before the latest cutoff, against {limit}, so everyone would look dormant. That "
            f"cutoff is in row {latest + 1:,} of the cases. Correct it, or pass a newer extract with "
            f"--table {name}=FILE, or add --allow-stale {name} if the gap is real"
        )
