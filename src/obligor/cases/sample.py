"""From a spec to the cases to learn from."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date
from typing import Any

import numpy as np
import polars as pl

from obligor.cases.entities import entity_columns, targets_of
from obligor.cases.labels import IMMATURE, STRAY, Labels, read_labels
from obligor.cases.made_tables import as_ordinary_tables, embedding, outcomes
from obligor.cases.maturity import immature
from obligor.cases.snapshots import snapshots, training_cutoffs
from obligor.engine.checks import check_links
from obligor.engine.core import Engine
from obligor.engine.partitions.reading import learn, open_log
from obligor.errors import DataError
from obligor.execution.context import ExecutionContext
from obligor.spec import CASES, Spec
from obligor.tables.database import Database
from obligor.tables.loading import learn_tables
from obligor.tables.outcomes import BLANK
from obligor.tables.roles import outcome_columns
from obligor.tables.table import floats
from obligor.validation.targets import Targets


@dataclass
class Sample:
    """Cases with a usable outcome."""

    engine: Engine
    targets: Targets
    entity: list[str]
    """The columns that identify a customer with several cases."""
    waterfall: dict[str, int]
    """How many cases were read, then how many each reason left out."""
    labels: Labels
    """For all cases read, also those left out."""
    all_ids: pl.DataFrame
    all_cutoffs: pl.Series | None
    usable: np.ndarray
    """Where these cases stand among all that were read."""
    made: dict[str, pl.DataFrame] = field(default_factory=dict)

    @property
    def database(self) -> Database:
        return self.engine.database


def _read(spec: Spec, context: ExecutionContext | None) -> Engine:
    sources: dict[str, Any] = {}
    if spec.cases.events:
        log = open_log(spec, None, {}, context)
        sources[CASES] = snapshots(log, training_cutoffs(log.database))
        del log
    engine = learn(spec, [CASES, *(name for name, link in spec.tables.items() if not link.outcomes)], sources, context)
    if not engine.database.cases.height:
        raise DataError("table 'cases' has no rows; check its source")
    return engine


def _with_made_tables(engine: Engine, labelled: Database, y: np.ndarray) -> tuple[Engine, dict[str, pl.DataFrame]]:
    database = engine.database
    made = {
        name: outcomes(labelled, link, y) if link.outcomes else embedding(database, name, 0)
        for name, link in database.spec.tables.items()
        if link.is_made_at_fit
    }
    if made:
        spec = as_ordinary_tables(database.spec)
        if database.schema.zone:
            spec = spec.model_copy(update={"cases": spec.cases.model_copy(update={"timezone": database.schema.zone})})
        more = learn_tables(spec, list(made), made)
        schema = database.schema.model_copy(update={"tables": database.schema.tables | more.schema.tables})
        engine = engine.over(Database(spec, schema, database.tables | more.tables, database.ids, database.notes))
    check_links(engine)
    return engine, made


def load_cases(spec: Spec, context: ExecutionContext | None = None) -> tuple[Engine, dict[str, pl.DataFrame]]:
    """Every case, labelled or not, and the tables that were made for them. Without a `context`, all is in memory."""
    engine = _read(spec, context)
    labelled, y = engine.database, np.empty(0)
    if any(link.outcomes for link in spec.tables.values()):
        labels = read_labels(engine)
        usable, _ = usable_cases(labels)
        labelled, y = labelled.with_cases(usable), labels.bad[usable]
    return _with_made_tables(engine, labelled, y)


def usable_cases(labels: Labels) -> tuple[np.ndarray, dict[str, int]]:
    keep, waterfall = np.ones(len(labels.bad), bool), {"cases read": len(labels.bad)}
    for reason, mask in labels.left_out.items():
        if count := int((keep & mask).sum()):
            waterfall[reason] = count
        keep &= ~mask
    return np.flatnonzero(keep), waterfall


def weighed_labels(engine: Engine, *, need_both: bool = True) -> tuple[Labels, np.ndarray]:
    labels, weight = read_labels(engine, need_both=need_both), case_weights(engine.database)
    labels.left_out["zero weight"] = weight == 0
    return labels, weight


def leave_out_immature(database: Database, labels: Labels, weight: np.ndarray, observed_until: date | None) -> None:
    usable, counted = usable_cases(labels)[0], np.zeros(len(weight))
    counted[usable] = weight[usable]
    labels.left_out.setdefault(IMMATURE, immature(database, labels.bad, counted, observed_until))


def no_usable_case(waterfall: dict[str, int]) -> DataError:
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in list(waterfall.items())[1:])
    return DataError(f"no case has a usable outcome ({reasons or 'the file is empty'}); give labelled, mature cases")


def _named(database: Database, case: int) -> str:
    return ", ".join(f"{name} {value}" for name, value in database.ids.row(case, named=True).items())


def _notes(database: Database, labels: Labels) -> Iterator[str]:
    cases, cutoffs = database.spec.cases, database.cutoffs
    if cutoffs is not None and len(rows := np.flatnonzero(labels.left_out.get(STRAY, []))):
        named = [f"{_named(database, row)} ({cutoffs[row].date()})" for row in rows[:5].tolist()]
        yield (
            f"Table 'cases', column {cutoffs.name!r}: these cutoffs lie far from all the rest, so their cases are left "
            f"out: {', '.join(named)}{f' and {len(rows) - 5:,} more' * (len(rows) > 5)}."
        )
    if read := [name for name in outcome_columns(cases) if name != cases.target]:
        unknown = int(np.sum(labels.left_out.get(BLANK, 0)))
        yield f"The target is derived from {', '.join(read)}, so no feature is." + bool(unknown) * (
            f" It is unknown for {unknown:,} cases, which are left out; COALESCE can say what a blank input means."
        )


def load_sample(spec: Spec, seed: int = 0, context: ExecutionContext | None = None) -> Sample:
    engine = _read(spec, context)
    database, (labels, weight) = engine.database, weighed_labels(engine)
    leave_out_immature(database, labels, weight, spec.cases.observed_until)
    database.notes += _notes(database, labels)
    known, _ = usable_cases(labels)  # Earlier outcomes are never sampled, just as those given at scoring are not.
    if spec.cases.events and (share := spec.cases.events.negatives) < 1:
        labels.left_out["negatives sampled out"] = ~labels.bad & (
            np.random.default_rng(seed).random(len(weight)) >= share
        )
        weight = np.where(labels.bad, weight, weight / share)
    usable, waterfall = usable_cases(labels)
    engine = engine if len(usable) == len(weight) else engine.over(database.with_cases(usable))
    y = labels.bad[usable].astype(np.int8)
    is_wider = len(known) > len(usable) and any(link.outcomes for link in spec.tables.values())
    labelled, bad = (database.with_cases(known), labels.bad[known]) if is_wider else (engine.database, y)
    engine, made = _with_made_tables(engine, labelled, bad)
    if not len(usable):
        raise no_usable_case(waterfall)
    entity = entity_columns(engine.database, y)
    targets = targets_of(engine.database, y, weight[usable], entity)
    return Sample(engine, targets, entity, waterfall, labels, database.ids, database.cutoffs, usable, made)


def case_weights(database: Database) -> np.ndarray:
    if (name := database.spec.cases.weight) is None:
        return np.ones(database.cases.height)
    column = database.cases.columns[name]
    weight = floats(column) if column.dtype.is_float() else np.full(len(column), np.nan)
    if len(wrong := np.flatnonzero(~(weight >= 0))):
        raise DataError(
            f"table 'cases', column {name!r}, {_named(database, int(wrong[0]))}: "
            f"{column[int(wrong[0])]!r} is not a weight; give every case a number of 0 or more"
        )
    return weight
