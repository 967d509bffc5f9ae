"""The role that the spec gives each column: key, date, target and so on."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from obligor.errors import did_you_mean
from obligor.sources.frames import matches
from obligor.spec import CASES, Cases, Spec, TableBlock
from obligor.spec.blocks import EVERY_COLUMN, LookedUp, YearMonth
from obligor.spec.loading import place
from obligor.tables.expressions import CUTOFF, inputs

MADE_TIME = "(time)"  # The name of a time column that is built from other columns.
_COLUMN_SETTINGS = "dates missing ignore trust scheduled categories numbers ordered ranges fill round"


def time_column(block: Cases | TableBlock) -> str | None:
    return block.time if block.time is None or isinstance(block.time, str) else MADE_TIME


@dataclass(frozen=True)
class Roles:
    keys: list[str]
    dates: list[str]
    structure: list[str]
    """Columns that link and order the rows. They are read whichever features are computed."""
    labelling: list[str]
    """Columns used only to fit or evaluate a model. Nothing derived from them may be a feature."""
    mentioned: dict[str, list[str]]
    """The column names and patterns in the spec, grouped by the setting that lists them."""

    @property
    def as_text(self) -> list[str]:
        """The columns to read as text at fit, because reading them as numbers could change their spelling."""
        return [*self.keys, *self.dates, *self.mentioned["dates"], *self.mentioned["categories"]]


def roles(spec: Spec, name: str) -> Roles:
    block = spec.blocks[name]
    links = [column for child in spec.children(name) for column in spec.tables[child].key]
    mentioned = {key: list(getattr(block, key)) for key in _COLUMN_SETTINGS.split()} | {"a linked table's key": links}
    looked_up = [t.time.column for t in spec.tables.values() if isinstance(t.time, LookedUp) and t.time.table == name]
    if name == CASES:
        cases = spec.cases
        dates = [*_given(cases.time), *looked_up]
        keys = [*cases.id, *links, *cases.entity, *_given(cases.group)]
        labelling = [*outcome_columns(cases), *_given(cases.weight), *cases.protected]
        mentioned |= {"id": cases.id, "time": dates, "entity": cases.entity, "group": _given(cases.group)}
        mentioned |= {"weight": _given(cases.weight), "keep": cases.keep}
        mentioned["target"] = [] if cases.label or cases.events or cases.target_table else _given(cases.target)
        return Roles(keys, dates, [*cases.id, *links, *dates], labelling, mentioned)
    table = spec.tables[name]
    dates = [*_given(table.time if isinstance(table.time, str) else None, table.known, table.valid_to), *looked_up]
    numbers = [table.time.year, table.time.month] if isinstance(table.time, YearMonth) else []
    numbers += [table.offset.column] if table.offset else []
    keys = [*table.key.values(), *links, *(table.record or []), *_given(table.embed)]
    mentioned |= {"key": keys[: len(table.key)], "time": [*dates, *numbers], "order": table.order}
    mentioned |= {"record": table.record or [], "embed": _given(table.embed)}
    structure = [*keys, *dates, *numbers, *table.order]
    # If another block reads the same file with a different key, that column is a key here too.
    same_file = [t for t in spec.tables.values() if t.identity == table.identity]
    others = [column for other in same_file for column in other.key.values()]
    others += [each.per for each in table.features if each.per and each.per != table.parent]
    labelling = spec.cases.protected
    if any(matches(key, labelling) for step in spec.path(name) for key in spec.tables[step].key):
        labelling = [EVERY_COLUMN]  # Anything joined by a protected column is a proxy for it.
    outcome = {*outcome_columns(spec.cases)} - {*spec.cases.id, *spec.cases.entity}
    steps = [spec.tables[step] for step in spec.path(name)]
    if any(step.parent == CASES and not step.is_dated and outcome & {*step.key} for step in steps):
        labelling = [EVERY_COLUMN]  # A list of statuses and their severities restates the target.
    if name == spec.cases.target_table:
        mentioned["target"] = _given(spec.cases.target)
        labelling = [*mentioned["target"], EVERY_COLUMN]
    return Roles([*keys, *others], dates, structure, labelling, mentioned)


def outcome_columns(cases: Cases) -> list[str]:
    """The target, and the columns that it is derived from. The cutoff says nothing of the outcome, so it is not one."""
    return sorted(with_inputs(cases.derive, _given(cases.target)) - ({CUTOFF, cases.time} if cases.time else set()))


def _given(*names: str | None) -> list[str]:
    return [name for name in names if name]


def read_by_sql(spec: Spec, name: str, *, only_labels: bool = False) -> list[str]:
    """The columns that the spec's expressions read from this table."""
    cases = spec.cases
    sql: list[str | None] = [] if only_labels else [*spec.blocks[name].derive.values()]
    if name == CASES:
        sql += cases.exclude.values()
        sql += [] if only_labels else [spec.decision.profit, *(condition for *_, condition in spec.decision.rules)]
    elif not only_labels:
        sql += [declared.where for declared in spec.tables[name].features]
    if cases.label and cases.label.table == name:
        sql += [cases.label.bad, cases.label.indeterminate]
    if cases.events and cases.events.table == name:
        sql += [cases.events.where, cases.events.positive, cases.events.candidates]
    return [column for text in sql if text for column in inputs(text)]


def unknown_columns(spec: Spec, name: str, role: Roles, present: Collection[str]) -> Iterator[str]:
    """A message for each column that the block names but its source lacks."""
    block, known = spec.blocks[name], list(present)
    for new, sql in block.derive.items():
        for column in inputs(sql):
            if column not in known and not (column == CUTOFF and spec.cases.time):
                yield f"{place(name)} derive.{new}: no column {column!r}; {did_you_mean(column, known)}"
        if new in known:
            yield f"{place(name)} derive.{new}: the table already has this column; choose another name"
        known.append(new)
    exact = {*role.structure, *role.keys, *_given(spec.cases.target, spec.cases.weight)}
    for key, patterns in role.mentioned.items():
        for pattern in patterns:
            if pattern not in known and (pattern in exact or not any(matches(column, [pattern]) for column in known)):
                yield f"{place(name)} {key}: no column {pattern!r}; {did_you_mean(pattern, known)}"


def with_inputs(derive: dict[str, str], names: Collection[str]) -> set[str]:
    """These columns, plus every column that they are derived from."""
    found = set(names)
    for new, sql in reversed(derive.items()):
        if new in found:
            found.update(inputs(sql))
    return found
