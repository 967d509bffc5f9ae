"""Everything needed to compute a fixed list of features for new cases."""

import io
import os
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

import polars as pl
from pydantic import BaseModel

from obligor.cases.labels import read_labels
from obligor.cases.made_tables import outcomes
from obligor.cases.sample import usable_cases
from obligor.cases.snapshots import coming_cutoff, snapshots
from obligor.engine.checks import Freshness, measure_freshness
from obligor.engine.core import Engine, needed_columns
from obligor.engine.partitions.reading import open_log
from obligor.engine.presence import Presence
from obligor.engine.program import Program
from obligor.errors import DataError, did_you_mean
from obligor.execution.context import ExecutionContext
from obligor.execution.folders import Attachment
from obligor.features.plan import Node, Source
from obligor.features.rules import Rule
from obligor.model.provider import TableProvider
from obligor.spec import CASES, Spec
from obligor.tables.loading import read_by_sql, read_tables
from obligor.tables.schema import Column, Schema

Sources = Mapping[str, Any]


class FeaturePlan(BaseModel):
    spec: Spec
    types: Schema
    features: list[Node]
    rules: list[Rule] = []
    freshness: dict[str, Freshness] = {}
    presence: list[Presence] = []
    made: dict[str, Attachment] = {}
    """Tables that the fit built itself, such as earlier outcomes, as Parquet."""

    @classmethod
    def of(cls, engine: Engine, features: list[Node], made: Mapping[str, pl.DataFrame]) -> FeaturePlan:
        spec, types = engine.database.spec, engine.database.schema
        needed = needed_columns(features, spec, types)
        kept = {name: _as_parquet(frame) for name, frame in made.items() if name in needed}
        return cls(spec=spec, types=types, features=features, freshness=measure_freshness(engine, needed), made=kept)

    def replacing(self, **changes: Any) -> FeaturePlan:
        """Unlike `model_copy`, this does not carry over what was cached."""
        return FeaturePlan(**{key: getattr(self, key) for key in FeaturePlan.model_fields} | changes)

    def with_rules(self, engine: Engine, rules: list[Rule]) -> FeaturePlan:
        """The same features with these rules, whose tables are checked for staleness too."""
        plan = self.replacing(rules=rules)
        kept = {name: usual for name, usual in self.freshness.items() if name in plan.needed}
        plan.freshness = kept | measure_freshness(engine, plan.needed.keys() - kept.keys())
        return plan

    @property
    def nodes(self) -> list[Node]:
        """The features, and the rules' conditions."""
        return [*self.features, *(rule.condition for rule in self.rules)]

    @cached_property
    def program(self) -> Program:
        return Program(self.features, self.types)

    @cached_property
    def needed(self) -> dict[str, set[str]]:
        return needed_columns(self.nodes, self.spec, self.types)

    def without_frames(self) -> FeaturePlan:
        return FeaturePlan(spec=self.spec.without_frames(), types=self.types, features=self.features, rules=self.rules)

    def with_column(self, name: str, column: Column, table: str = CASES) -> FeaturePlan:
        """The same plan, able to read a column that the training data did not have."""
        types = self.types.model_copy(deep=True)
        kind = types.tables[table].columns.setdefault(name, column).kind
        if kind != column.kind:
            raise DataError(f"column {name!r} was a {kind} at fit, not a {column.kind}")
        return self.replacing(types=types)

    def open(
        self,
        cases: Any,
        tables: Sources | None = None,
        *,
        cutoff: str | None = None,
        allow_stale: Collection[str] = (),
        with_labels: bool = False,
        also: Collection[Source] = (),
        context: ExecutionContext | None = None,
    ) -> Engine:
        """Read new cases, and the tables that their features need. `also` names further columns to read."""
        if cutoff is not None and cases is not None:
            raise DataError("given cases carry their own cutoffs; pass either the cases or a cutoff")
        sources = self.sources(tables or {}, allow_stale)
        sources[CASES] = self._coming_cases(sources, cutoff, context) if cases is None else _as_source(cases)
        needed = self._label_columns() if with_labels else {}
        needed = {name: self.needed.get(name, set()) | needed.get(name, set()) for name in self.needed | needed}
        for table, column in also:
            needed |= {step: set() for step in self.spec.path(table) if step not in needed}
            needed[table].add(column)
        return self.provider(allow_stale).open(needed, sources, context=context)

    def provider(self, allow_stale: Collection[str]) -> TableProvider:
        """A table's loss is also that of the tables under it, so they are exempt with it."""
        exempt = {*allow_stale, *self.made}
        fresh = {name: usual for name, usual in self.freshness.items() if name not in exempt}
        present = [each for each in self.presence if exempt.isdisjoint([each.table, *self.spec.path(each.table)])]
        return TableProvider(self.spec, self.types, fresh, present)

    def sources(self, tables: Sources, allow_stale: Collection[str]) -> dict[str, Any]:
        """The sources that replace the spec's at scoring: those given, and the tables that the fit built."""
        known = self.spec.table_names
        if unknown := [name for name in [*tables, *(set(allow_stale) - {CASES})] if name not in known]:
            raise DataError(f"the model has no table {unknown[0]!r}; {did_you_mean(unknown[0], known)}")
        sources = {name: _as_source(source) for name, source in tables.items()}
        for name, saved in self.made.items():
            if name not in sources:
                sources[name] = pl.read_parquet(saved.content)
            elif self.spec.tables[name].outcomes:
                sources[name] = self._fresh_outcomes(name, sources)
        return sources

    def _label_columns(self) -> dict[str, set[str]]:
        """The columns that labels are read from."""
        cases = self.spec.cases
        block = cases.label or cases.events
        needed = {
            name: set(read_by_sql(self.spec, name, only_labels=True))
            for name in [CASES, *([block.table] if block else [])]
        }
        if cases.target and not block:
            needed.setdefault(cases.target_table or CASES, set()).add(cases.target)
        needed[CASES].update([cases.weight] if cases.weight else [])
        return needed

    def _fresh_outcomes(self, name: str, sources: Sources) -> pl.DataFrame:
        """Rebuild a table of earlier outcomes from a newer file of labelled cases."""
        needed, link = self._label_columns(), self.spec.tables[name]
        needed[CASES].update(link.key.values())
        database = read_tables(self.spec, self.types, needed, {**sources, CASES: sources[name]})
        labels = read_labels(Engine(database), need_both=False)
        usable, _ = usable_cases(labels)
        return outcomes(database.with_cases(usable), link, labels.bad[usable])

    def _coming_cases(self, sources: Sources, cutoff: str | None, context: ExecutionContext | None) -> pl.DataFrame:
        if not self.spec.cases.events:
            raise DataError("give the cases to score; only a model built from an event log can make its own")
        log = open_log(self.spec, self.types, sources, context)
        return snapshots(log, coming_cutoff(log.database, cutoff))


def _as_source(source: Any) -> Any:
    return os.fspath(source) if isinstance(source, os.PathLike) else source


def _as_parquet(frame: pl.DataFrame) -> Attachment:
    frame.write_parquet(buffer := io.BytesIO())
    return Attachment(".parquet", buffer.getvalue())
