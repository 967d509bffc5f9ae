"""The whole spec: read it, and report all its mistakes together."""

import os
import tomllib
import zoneinfo
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from obligor.errors import SpecError, did_you_mean
from obligor.spec.addresses import anchored, holds_password, refuse_password
from obligor.spec.blocks import CASES, Block, Cases, LookedUp, TableBlock
from obligor.spec.fields import Strict
from obligor.spec.modelling import Modelling
from obligor.spec.settings import Decision, Features, MasterScale, Points, ScorecardRules, Validation

UNSETTLED = "TODO:"  # How `init` marks a choice that it leaves to the user.


class Spec(Strict):
    """Everything that the user declares. docs/spec.md lists the keys.

    Examples
    --------
    >>> obligor.Spec(cases={"source": "applications.csv", "target": "defaulted"}).cases.target
    'defaulted'
    """

    cases: Cases
    tables: dict[str, TableBlock] = {}
    features: Features = Features()
    validation: Validation = Validation()
    model: Modelling = Modelling()
    decision: Decision = Decision()
    grades: MasterScale = {}
    points: Points = Points()
    scorecard: ScorecardRules = ScorecardRules()

    @property
    def blocks(self) -> dict[str, Block]:
        return {CASES: self.cases, **self.tables}

    @property
    def table_names(self) -> list[str]:
        """The names under which rows can be given at scoring: the tables, and their appended sources."""
        return [*self.tables, *(part for block in self.blocks.values() for part in block.append)]

    def without_frames(self) -> Spec:
        """As a model saves it, and light enough to send with every task."""
        return Spec.model_validate(self.model_dump())

    def children(self, name: str) -> list[str]:
        return [child for child, table in self.tables.items() if table.parent == name]

    def path(self, name: str) -> list[str]:
        """The tables from the cases down to this one, without the cases themselves."""
        return [] if name == CASES else [*self.path(self.tables[name].parent), name]


SpecLike = Spec | Mapping[str, Any] | str | os.PathLike[str]


def place(name: str) -> str:
    """A block's heading in the spec."""
    return f"[{CASES}]" if name == CASES else f"[tables.{name}]"


def load_spec(spec: SpecLike, *, cases: Any = None) -> Spec:
    """Check a spec given as a TOML path, a mapping or an object, and make its paths absolute.

    `cases` replaces its source.
    """
    folder = Path.cwd()
    if isinstance(spec, str | os.PathLike):
        folder, spec = Path(spec).absolute().parent, read_toml(Path(spec))
    if isinstance(spec, Mapping) and (questions := list(open_questions(spec))):
        raise SpecError(*questions)
    try:
        checked = Spec.model_validate(spec)
    except ValidationError as error:
        raise SpecError(*_explain(error)) from None
    if cases is not None:
        checked = checked.model_copy(
            update={"cases": checked.cases.model_copy(update={"source": cases, "events": None})}
        )
    if problems := [*_case_problems(checked), *_link_problems(checked), *_time_problems(checked)]:
        raise SpecError(*problems)
    tables = {name: _anchor(table, folder) for name, table in checked.tables.items()}
    return checked.model_copy(update={"cases": _anchor(checked.cases, folder), "tables": tables})


def read_toml(path: Path) -> dict[str, Any]:
    refuse_password(path)
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SpecError(f"cannot read the spec {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        hint = "" if path.suffix.lower() == ".toml" else ". If it is a table of cases, fit it with --target COLUMN"
        raise SpecError(f"the spec {path} is not valid TOML in UTF-8: {error}{hint}") from None


def open_questions(spec: Mapping[str, Any]) -> Iterator[str]:
    tables = spec.get("tables")
    for name, block in {CASES: spec.get(CASES), **(tables if isinstance(tables, Mapping) else {})}.items():
        for key, value in block.items() if isinstance(block, Mapping) else ():
            for each in value.values() if isinstance(value, Mapping) else [value]:
                if isinstance(each, str) and each.startswith(UNSETTLED):
                    yield f"{place(name)} {key} is not settled. {each.removeprefix(UNSETTLED).strip()}"


def _anchor(block: Any, folder: Path) -> Any:
    changes: dict[str, Any] = {}
    if isinstance(block.source, str):
        changes["source"] = anchored(block.source, folder)
    if isinstance(block, Block):
        changes["append"] = {name: _anchor(part, folder) for name, part in block.append.items()}
    return block.model_copy(update=changes)


def _explain(error: ValidationError) -> Iterator[str]:
    for problem in error.errors():
        where = ".".join(str(step) for step in problem["loc"]) or "the spec"
        if problem["type"] == "extra_forbidden":
            yield f"{where}: unknown key; {problem['input']}"
        elif problem["type"] == "missing":
            yield f"{where}: this key is required"
        elif problem["type"] == "value_error":
            yield f"{where}: {problem['ctx']['error']}"
        else:
            given = "an address with a password" if holds_password(str(problem["input"])) else repr(problem["input"])
            yield f"{where}: {problem['msg'].lower()}, not {given:.60}"


def _case_problems(spec: Spec) -> Iterator[str]:
    cases = spec.cases
    if (cases.source is None) == (cases.events is None):
        yield "cases: give either `source` or a [cases.events] block"
    for key, block in (("label", cases.label), ("events", cases.events)):
        if block is None:
            continue
        if block.table not in spec.tables:
            yield f"cases.{key}.table: no table {block.table!r}; {did_you_mean(block.table, spec.tables)}"
        elif spec.tables[block.table].time is None or spec.tables[block.table].parent != CASES:
            yield f"cases.{key}.table: {block.table!r} needs a `time`, and the cases as its parent"
        if not (cases.time and cases.horizon and cases.target):
            yield f"cases.{key}: also give `time`, `horizon`, and a name for the new `target` column in [cases]"
    if name := cases.target_table:
        if name not in spec.tables:
            yield f"cases.target_table: no table {name!r}; {did_you_mean(name, spec.tables)}"
        elif spec.tables[name].is_dated or spec.tables[name].known or spec.tables[name].parent != CASES:
            yield (
                f"cases.target_table: {name!r} must be undated and hang from the cases; "
                "for dated rows use [cases.label]"
            )
        elif below := spec.children(name):
            yield f"tables.{below[0]}.parent: {name!r} holds the labels, which new cases lack; link it to the cases"
        if cases.label or cases.events or not cases.target:
            yield "cases.target_table: this needs `target`, and goes without [cases.label] and [cases.events]"
    if cases.events and (log := spec.tables.get(cases.events.table)):
        if set(cases.id) != {*log.key, cases.time}:
            yield f"cases.id: with events, this must be the event table's key and the cutoff: {[*log.key, cases.time]}"
        for column in set(cases.events.mirror).difference(log.key):
            yield f"cases.events.mirror: {column!r} is not a key column; {did_you_mean(column, log.key)}"
    if cases.target and cases.target in [cases.time, cases.weight, cases.group, *cases.id, *cases.entity]:
        yield f"cases.target: {cases.target!r} also serves as the id, time, weight, group or entity; choose another"
    for name in {"probability", "points", "grade", "decision"}.intersection(cases.id):
        yield f"cases.id: scores have a column {name!r} of their own; rename this one"
    if cases.timezone and cases.timezone not in zoneinfo.available_timezones():
        yield f"cases.timezone: unknown zone; {did_you_mean(cases.timezone, zoneinfo.available_timezones())}"
    if isinstance(spec.model.class_weight, float) and not 0 < spec.model.class_weight < 1e6:
        yield "model.class_weight: give a number above 0, or 'balanced'"
    if cases.observed_until and (cases.label or cases.events or not cases.horizon):
        yield "cases.observed_until: this goes with `horizon` and a target column; [cases.label] has its own"


def _link_problems(spec: Spec) -> Iterator[str]:
    for name, table in spec.tables.items():
        if name == CASES or "." in name:
            yield f"tables.{name}: a table's name may not be {CASES!r} or hold a dot; rename it"
        if table.parent not in spec.blocks:
            yield f"tables.{name}.parent: no table {table.parent!r}; {did_you_mean(table.parent, spec.blocks)}"
        if table.source is None and not table.outcomes:
            yield f"tables.{name}.source: this key is required"
        seen, step = [name], table.parent
        while step in spec.tables and step not in seen:
            seen.append(step)
            step = spec.tables[step].parent
        if step == name:
            yield f"tables.{name}.parent: the parents form a circle ({' > '.join([*seen, name])}); end it at the cases"


def _time_problems(spec: Spec) -> Iterator[str]:
    timed = {
        "cases.horizon": spec.cases.horizon,
        "validation.holdout_from": spec.validation.holdout_from,
        "validation.holdout_until": spec.validation.holdout_until,
        "validation.scheme": spec.validation.scheme in ("forward", "blocks"),
        "model.half_life": spec.model.half_life,
        "model.metric": spec.model.metric.startswith("stability"),
    }
    for name, table in spec.tables.items():
        timed[f"tables.{name}"] = bool(table.time or table.known or table.valid_to)
        if table.time and table.offset:
            yield f"tables.{name}: give `time` or `offset`, not both"
        if table.offset and table.offset.anchor == "latest" and (spec.cases.time or table.parent != CASES):
            yield f"tables.{name}.offset.anchor: 'latest' hides no row, so it is only for tables of undated cases"
        if table.outcomes and not spec.cases.horizon:
            yield f"tables.{name}.outcomes: earlier outcomes need a `horizon` in [cases], to know when each was known"
        for key in ("lag", "same_day", "precision", "valid_to", "embed"):
            if getattr(table, key) is not None and table.time is None:
                yield f"tables.{name}.{key}: this needs the table's `time`"
        if table.record is not None and not table.is_dated:
            yield f"tables.{name}.record: versions need the table's `time` or `offset`"
        if isinstance(table.time, LookedUp) and table.time.table not in (near := [table.parent, *spec.children(name)]):
            yield f"tables.{name}.time: the table must be its parent or child; {did_you_mean(table.time.table, near)}"
    if spec.cases.time is None:
        yield from (f"{key}: this needs a cutoff; set `time` in [cases]" for key, value in timed.items() if value)
