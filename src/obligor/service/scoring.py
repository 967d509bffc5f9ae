"""Score a request from its own rows, and from the resident tables for those that it leaves out."""

import json
import os
from collections.abc import Collection
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import polars as pl

from obligor.engine.core import Engine, time_source
from obligor.engine.links import match
from obligor.engine.statistics import load_everything
from obligor.errors import DataError, SpecError
from obligor.model.provider import IndexedTable
from obligor.model.scorer import load
from obligor.service.requests import Request, RequestParser, RowFormat
from obligor.service.resident import ResidentTables
from obligor.service.settings import Refusal, Settings
from obligor.sources.frames import Raw, fold
from obligor.sources.outputs import check_is_unclaimed, paths_of
from obligor.spec import CASES
from obligor.tables.database import Database, Typed, source_columns, with_tables
from obligor.tables.loading import in_frozen_types
from obligor.tables.reshape import before_reshaping, required_columns
from obligor.tables.table import Table


class ScoringService:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.model = settings, load(settings.model)
        plan = self.plan = self.model.plan
        self.blend = self.model.blend_for(settings.peers, settings.tables, settings.allow_stale)
        self.columns = {
            name: source_columns(plan.spec, plan.types, name, needed)[0] for name, needed in plan.needed.items()
        }
        sources, ids = plan.sources(settings.tables, settings.allow_stale), plan.spec.cases.id
        if settings.cases:
            if not ids:
                raise SpecError("--cases lets a case be found by its id, but this model's spec has no `id`")
            sources[CASES] = settings.cases
        held = {name: columns for name, columns in plan.needed.items() if name in sources}
        self._check_time_sources(held)
        self.resident = ResidentTables(plan, sources, held, settings.allow_stale)
        self.formats = self._row_formats()
        self._id_format = RowFormat(ids, self._kinds(CASES, ids))
        required = plan.needed.keys() - held.keys() - {CASES}
        self.parser = RequestParser(self.formats, required, self._id_format if settings.cases else None)
        # An id comes without the case's cutoff, and without the inputs of its derived columns.
        bare_cases = plan.spec.cases.model_copy(update={"time": None, "derive": {}})
        self._id_spec = plan.spec.model_copy(update={"cases": bare_cases})
        self._log = None
        try:
            if settings.log:
                check_is_unclaimed(Path(settings.log), paths_of(self.model.paths, sources, settings.peers))
                self._log = os.open(settings.log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        except OSError as error:
            raise DataError(f"cannot write the log {settings.log}: {error.strerror}") from None

    def _kinds(self, table: str, columns: list[str]) -> dict[str, str]:
        return {name: self.plan.types.tables[table].columns[name].kind for name in columns}

    def _row_formats(self) -> dict[str, RowFormat]:
        """A request may also hold tables that the model does not read. Those have no fields."""
        formats = {name: RowFormat() for name in self.plan.spec.table_names}
        for name, columns in self.columns.items():
            block = self.plan.spec.blocks[name]
            if block.stack or block.append:
                formats[name] = RowFormat(required_columns(block, columns))
            else:
                formats[name] = RowFormat(columns, self._kinds(name, columns))
            for part, source in block.append.items():  # It may lack any column that it does not rename.
                formats[part] = RowFormat([*source.rename], optional=set(map(fold, before_reshaping(block, columns))))
        return formats

    def _check_time_sources(self, names: Collection[str]) -> None:
        """A table and the one that it takes its time from are read together, so both are inline or both resident."""
        for name in names:
            if (source := time_source(self.plan.spec, name)) and source not in names:
                raise SpecError(f"table {name!r} takes its time from {source!r}; give the two in the same way")

    def warm_up(self, example: bytes) -> None:
        """Load every kernel and fitted model now, so that the first real request is as quick as the rest."""
        load_everything()
        log, self._log = self._log, None
        with suppress(Refusal):
            self.answer(example, reasons=True)
        self._log = log

    def answer(self, body: bytes, *, reasons: bool) -> dict[str, Any]:
        request = self.parser.parse(body)
        try:
            engine = self._engine(request)
            screened = self.model.screen(engine.compute(self.model.program))
        except (DataError, SpecError) as error:
            raise Refusal(422, str(error)) from None
        columns = {name: values.tolist() for name, values in self.model.outcomes(self.blend, screened).items()}
        flags = self.model.policy.with_flags(screened.flags, screened.given)
        columns["flags"] = [list(map(str, flags.get(case, ()))) for case in range(len(request.cases))]
        explained = self.model.reasons(self.blend, screened) if reasons else [[]] * len(request.cases)
        columns["reasons"] = [list(map(asdict, own)) for own in explained]
        scores = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        self._record(request, scores)
        return ({"scores": scores} if request.form == "cases" else scores[0]) | {"model": self.model.hash}

    def _engine(self, request: Request) -> Engine:
        plan, held = self.plan, self.resident.current()
        given = [*request.tables, *([] if request.form == "id" else [CASES])]
        inline = {name: columns for name, columns in plan.needed.items() if name in given}
        self._check_time_sources(inline)
        parts = [part for name in inline for part in plan.spec.blocks[name].append]
        frames = {name: request.frame(name, self.formats[name]) for name in [*inline, *parts]}
        cases = self._find(request, held[CASES]) if request.form == "id" else None
        resident = {name: table for name, table in held.items() if name not in inline and name != CASES}
        # Inline rows are only these cases' own history, so their age does not show that an extract is stale.
        provider = plan.provider(self.settings.allow_stale)
        provider.freshness = {name: usual for name, usual in provider.freshness.items() if name not in inline}
        return provider.open(inline, frames, resident=resident, cases=cases)

    def _find(self, request: Request, cases: IndexedTable) -> Table:
        spec, types, ids = self._id_spec, self.plan.types, self._id_spec.cases.id
        typed = Typed(in_frozen_types(spec, types, CASES, Raw(request.frame(CASES, self._id_format)), ids), 1)
        wanted = with_tables(Database(spec, types, {}, pl.DataFrame()), {CASES: typed}, {CASES: ids}).cases
        keys = [wanted.columns[name] for name in ids]
        near = cases.rows_for(keys)
        found = (match(keys, [near.columns[name] for name in ids], keep_zeros=False)[1] >= 0).nonzero()[0]
        if len(found) != 1:
            raise Refusal(404 if not len(found) else 422, f"id: {len(found)} cases have this id")
        return near.take(found)

    def _record(self, request: Request, scores: list[dict[str, Any]]) -> None:
        if self._log is None:
            return
        stamp = {"time": datetime.now(UTC).isoformat(), "model": self.model.hash}
        lines = "".join(
            json.dumps(stamp | {"case": case} | score) + "\n" for case, score in zip(request.cases, scores, strict=True)
        )
        try:
            os.write(self._log, lines.encode())  # One write, so that several workers' lines never mix.
        except OSError as error:
            raise Refusal(503, f"the decision log cannot be written: {error.strerror}") from None
