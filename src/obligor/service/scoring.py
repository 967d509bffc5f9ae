"""Score a request: its own rows, and the resident tables for what it leaves out."""

import json
import os
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl

from obligor.engine.checks import check_freshness
from obligor.engine.core import Engine
from obligor.engine.links import match
from obligor.engine.statistics import load_everything
from obligor.errors import DataError, SpecError
from obligor.model.scorer import load
from obligor.service.requests import Request, parse, to_frame
from obligor.service.resident import Indexed, Resident
from obligor.service.settings import Refusal, Settings
from obligor.sources.frames import Raw, fold
from obligor.sources.outputs import check_is_unclaimed, paths_of
from obligor.spec import CASES
from obligor.tables.database import Database, source_columns
from obligor.tables.dates import in_zone
from obligor.tables.loading import read_tables
from obligor.tables.parsing import ColumnParser
from obligor.tables.reshape import before_reshaping, required_columns


class ScoringService:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.model = settings, load(settings.model)
        plan = self.plan = self.model.plan
        self.blend = self.model.blend_for(settings.peers, settings.tables, settings.allow_stale)
        self.columns = {
            name: source_columns(plan.spec, plan.types, name, needed)[0] for name, needed in plan.needed.items()
        }
        self._numbers = {
            name: {c for c, column in table.columns.items() if column.kind == "number"}
            for name, table in plan.types.tables.items()
        }
        self.table_names = plan.spec.table_names
        sources = plan.sources(settings.tables, settings.allow_stale) | (
            {CASES: settings.cases} if settings.cases else {}
        )
        if settings.cases and not plan.spec.cases.id:
            raise SpecError("--cases lets a case be found by its id, but this model's spec has no `id`")
        held = {name: columns for name, columns in plan.needed.items() if name in sources}
        if problem := self._apart(held):
            raise SpecError(problem)
        self.resident = Resident(plan, sources, held)
        self._log = None
        try:
            if settings.log:
                check_is_unclaimed(Path(settings.log), paths_of(self.model.paths, sources, settings.peers))
                self._log = os.open(settings.log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        except OSError as error:
            raise DataError(f"cannot write the log {settings.log}: {error.strerror}") from None

    def _apart(self, together: Any) -> str | None:
        """Tables that are read as one must come from one place."""
        for name in together:
            block = self.plan.spec.blocks[name]
            if (time_source := getattr(getattr(block, "time", None), "table", None)) and time_source not in together:
                return f"table {name!r} takes its time from {time_source!r}; give the two in the same way"
        return None

    def warm_up(self, example: bytes) -> None:
        """Load every kernel and member now, so that the first real request is as quick as the rest."""
        load_everything()
        log, self._log = self._log, None
        with suppress(Refusal):
            self.answer(example, reasons=True)
        self._log = log

    def answer(self, body: bytes, *, reasons: bool) -> dict[str, Any]:
        request = parse(body, self.table_names)
        try:
            engine = self._engine(request)
            matrix = engine.compute(self.plan.program)
        except (DataError, SpecError) as error:
            raise Refusal(422, str(error)) from None
        columns = {name: values.tolist() for name, values in self.model.outcomes(self.blend.log_odds(matrix)).items()}
        explained = self.model.reasons(self.blend, matrix) if reasons else [[]] * len(request.cases)
        columns["reasons"] = [list(map(asdict, own)) for own in explained]
        scores = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        self._record(request, scores)
        return ({"scores": scores} if request.form == "cases" else scores[0]) | {"model": self.model.hash}

    def _engine(self, request: Request) -> Engine:
        plan, held = self.plan, self.resident.current()
        given = request.tables | ({} if request.form == "id" else {CASES: request.cases})
        inline = {name: columns for name, columns in plan.needed.items() if name in given}
        parts = [part for name in inline for part in plan.spec.blocks[name].append]
        if absent := [
            name for name in [*plan.needed, *parts] if name not in given and name not in held and name != CASES
        ]:
            raise Refusal(
                422,
                f"tables.{absent[0]}: give its rows ([] if there are none), "
                f"or start the service with --table {absent[0]}=FILE",
            )
        if problem := self._apart(inline):
            raise Refusal(422, problem)
        frames = {
            name: self._frame(request.form if name == CASES else f"tables.{name}", name, given[name])
            for name in [*inline, *parts]
        }
        tables = read_tables(plan.spec, plan.types, inline, frames).tables
        if request.form == "id":
            tables[CASES] = self._find(request.cases, held)
        left_out = sorted(set(plan.needed) - set(tables), key=lambda name: len(plan.spec.path(name)))
        for name in left_out:
            link = plan.spec.tables[name]
            tables[name] = held[name].rows_for([tables[link.parent].columns[key] for key in link.key])
        engine = Engine(Database(plan.spec, plan.types, tables, pl.DataFrame()))
        for name in set(left_out).intersection(plan.freshness).difference(self.settings.allow_stale, plan.made):
            check_freshness(engine.view, name, plan.freshness[name], held[name].extent)
        return engine

    def _frame(self, place: str, name: str, rows: list[dict[str, Any]]) -> pl.DataFrame:
        blocks = self.plan.spec.blocks
        if (block := blocks.get(name)) is None:  # An appended source may lack any column that it does not rename.
            owner = next(table for table, each in blocks.items() if name in each.append)
            wanted = set(map(fold, before_reshaping(blocks[owner], self.columns[owner])))
            given = {fold(column): column for column in [*chain(*rows), *blocks[owner].append[name].rename]}
            return to_frame(place, rows, [column for folded, column in given.items() if folded in wanted])
        if block.stack or block.append:
            return to_frame(place, rows, required_columns(block, self.columns[name]))
        return to_frame(place, rows, self.columns[name], self._numbers[name])

    def _find(self, wanted: list[dict[str, Any]], held: dict[str, Indexed]) -> Any:
        if CASES not in held:
            raise Refusal(422, "id: to score by id, start the service with --cases FILE")
        cases, types = self.plan.spec.cases, self.plan.types
        frame = to_frame("id", wanted, cases.id)
        parser, declared = ColumnParser(CASES, cases, Raw(frame)), types.tables[CASES].columns
        keys = [parser.read(column, declared[column.name]) for column in frame]
        keys = [
            in_zone(key, types.zone, key.name, are_days=declared[key.name].is_local_day)
            if declared[key.name].kind == "date"
            else key
            for key in keys
        ]
        near = held[CASES].rows_for(keys)
        found = (match(keys, [near.columns[name] for name in cases.id], keep_zeros=False)[1] >= 0).nonzero()[0]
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
