"""Cases with their outcomes, their scores, and the columns that results are reported by."""

import numpy as np
import polars as pl

from obligor.engine.core import Engine
from obligor.errors import SpecError, did_you_mean
from obligor.features.profile import with_lookups
from obligor.sources.frames import matches
from obligor.spec import CASES
from obligor.tables.database import Database
from obligor.validation.assessment import Columns, Scored
from obligor.validation.folds import periods
from obligor.validation.targets import Targets


def reported_columns(database: Database) -> Columns:
    beside = [
        (table, name) for table in with_lookups(database, CASES) for name in database.schema.tables[table].columns
    ]
    anywhere = [name for table in database.schema.tables.values() for name in table.columns]
    found = {}
    for key, known in (("segments", [name for _, name in beside]), ("protected", anywhere)):
        patterns = getattr(database.spec.cases, key)
        if absent := [pattern for pattern in patterns if not any(matches(name, [pattern]) for name in known)]:
            raise SpecError(f"[cases] {key}: no column {absent[0]!r}; {did_you_mean(absent[0], known)}")
        found[key] = [(table, name) for table, name in beside if matches(name, patterns)]
    return found


def scored_cases(
    engine: Engine, cases: np.ndarray, targets: Targets, log_odds: np.ndarray, reported: Columns
) -> Scored:
    """`targets` and `log_odds` are those of `cases`."""
    cutoffs, rows = engine.database.cutoffs, engine.view.cases(cases)
    rules = engine.database.spec.validation

    def columns(key: str) -> dict[str, pl.Series]:
        return {
            name: engine.reader.column(name, engine.view.look_up(rows, table)) for table, name in reported.get(key, [])
        }

    period = None if cutoffs is None else periods(cutoffs.gather(cases), targets.rarer, rules)
    return Scored(targets, log_odds, period, columns("segments"), columns("protected"))
