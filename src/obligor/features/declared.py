"""Features that the spec declares explicitly."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from obligor.engine.core import Engine
from obligor.engine.statistics import STATISTICS
from obligor.errors import SpecError, did_you_mean
from obligor.features.combinations import COMBINATIONS
from obligor.features.plan import Aggregate, Combine, Condition, Field, Formula, Node, OverHistory, Pick, Probe, Same
from obligor.features.profile import field_of, scale_of, with_lookups
from obligor.sources.frames import matches
from obligor.spec import CASES, TableBlock
from obligor.spec.blocks import Declared
from obligor.spec.fields import ROW_WINDOW
from obligor.tables.database import Database
from obligor.tables.expressions import CUTOFF, inputs
from obligor.tables.roles import with_inputs
from obligor.tables.text import label


def obstacle(node: Node, database: Database) -> str | None:
    """The reason why an aggregate cannot be computed, or None if it can."""
    if not isinstance(node, Aggregate):
        return None
    stat, link = STATISTICS[node.stat], database.spec.tables[node.table]
    by_rows = ROW_WINDOW.fullmatch(node.window)
    if node.of is not None and node.of.is_categorical and not stat.takes_labels:
        return f"{node.stat} needs numbers, but {node.of.name} holds categories; name one value, as column=value"
    if (stat.needs_time or not by_rows) and not link.is_dated:
        return f"{node.name} needs the table's `time` or `offset`"
    if (stat.needs_order or node.window != "all") and not (link.is_dated or link.order):
        return f"{node.name} needs the table's `time`, `offset` or `order`"
    return None


def _checked(nodes: Sequence[Node], database: Database, where: str) -> Sequence[Node]:
    if problems := {problem for node in nodes for part in node.walk() if (problem := obstacle(part, database))}:
        raise SpecError(*(f"{where}: {problem}" for problem in sorted(problems)[:5]))
    return nodes


def check_statistics(name: str, link: TableBlock) -> Iterator[str]:
    for stat in [*(link.stats or []), *(stat for each in link.features for stat in [*each.stats, *each.then])]:
        if stat not in STATISTICS:
            yield f"[tables.{name}]: no statistic {stat!r}; {did_you_mean(stat, STATISTICS)}"


def fields_of(database: Database, table: str) -> dict[str, Field]:
    """The feature columns of a table and its lookups, by the names that a spec uses for them."""
    return {
        name if each == table else f"{each}.{name}": field_of(database, each, name)
        for each in with_lookups(database, table)
        for name, column in database.schema.tables[each].columns.items()
        if column.is_feature
    }


def exact_statistics(database: Database, table: str, windows: list[str]) -> Sequence[Node]:
    """What a table's `stats` asks for: those statistics, on its numeric columns, and nothing else."""
    stats = database.spec.tables[table].stats or []
    numeric = [field for field in fields_of(database, table).values() if field.holds == "number"]
    columns: list[Field | None] = [*numeric] or [None]
    nodes = [Aggregate(table, c, stat=s, window=w) for c, s, w in product(columns, stats, windows)]
    return _checked(nodes, database, f"[tables.{table}] stats")


def history_features(database: Database, table: str, profiled: Sequence[Field]) -> list[Node]:
    """The features in a table's `features` blocks.

    `profiled` are its fields with the sentinels that profiling found. Features of one column are computed together,
    so a declared one must use the same sentinels, or its value would depend on which others the model keeps.
    """
    found = {field: field for field in profiled}
    fields = {name: found.get(field, field) for name, field in fields_of(database, table).items()}
    nodes = [node for each in database.spec.tables[table].features for node in _declared(database, table, each, fields)]
    subsets: dict[str, tuple[Node, ...]] = {}
    for part in (part for node in nodes for part in node.walk() if isinstance(part, OverHistory)):
        if subsets.setdefault(part.name, part.subset) != part.subset:
            raise SpecError(
                f"[[tables.{table}.features]]: two blocks give {part.name} different rows; change one `name`"
            )
    return nodes


def _declared(database: Database, table: str, declared: Declared, fields: dict[str, Field]) -> Sequence[Node]:
    where = f"[[tables.{table}.features]]"
    if database.tables[table].schema.is_lookup:
        raise SpecError(f"{where}: {table!r} has one row per key, so there is nothing to aggregate; use `derive`")
    link = database.spec.tables[table]

    def find(name: str, among: dict[str, Field]) -> Field:
        if name not in among:
            raise SpecError(f"{where}: no feature column {name!r}; {did_you_mean(name, among)}")
        return among[name]

    columns: list[Node | None] = []
    named: set[Node | None] = set()
    for pattern in declared.columns:
        name, is_indicator, value = pattern.partition("=")
        if found := [field for each, field in fields.items() if matches(each, [pattern])]:
            columns += found
            named.update(found if "*" not in pattern or all(field.is_categorical for field in found) else ())
        elif (field := find(name, fields)).is_categorical and is_indicator:
            is_key = database.schema.tables[field.table].columns[field.column].kind == "key"
            columns.append(Probe(field, "is", value if is_key else label(value)))
        else:
            raise SpecError(f"{where}: {name!r} holds numbers; derive a flag, or list it under `categories`")
    subset: list[Node] = [_condition(database, table, declared.where, where)] if declared.where else []
    if declared.same:
        own_case = {name: field_of(database, CASES, name) for name in database.spec.cases.id}
        own_case |= fields_of(database, CASES)
        subset += [Same(find(own, fields), find(case, own_case)) for case, own in declared.same.items()]
    if declared.pick:
        picked = product(range(1, declared.pick + 1), columns or fields.values())
        return [Pick(table, column, tuple(subset), declared.name, position) for position, column in picked]
    nodes: list[Node] = []
    for column, stat, window in product(columns or [None], declared.stats, declared.windows):
        if column and column.is_categorical and column not in named and not STATISTICS[stat].takes_labels:
            continue  # If a pattern matches numbers and categories, skip numeric statistics for the categories.
        rows, called = tuple(subset), declared.name
        if declared.by and not ROW_WINDOW.fullmatch(window):
            if (date := find(declared.by, fields)).holds != "date":
                raise SpecError(f"{where}: `by` needs a date column, and {declared.by!r} is not one")
            rows, called, window = (*rows, Probe(date, "within", window)), called and f"{called}_{window}", "all"
        nodes.append(Aggregate(table, column, rows, called, stat, window))
    if declared.per == link.parent != CASES:
        nodes = [Aggregate(link.parent, inner, stat=stat) for inner, stat in product(nodes, declared.then)]
    elif declared.per:
        if declared.per not in (own := database.tables[table].columns):
            raise SpecError(f"{where}: no column {declared.per!r}; {did_you_mean(declared.per, [*own, link.parent])}")
        nodes = [Aggregate(table, inner, stat=stat, per=declared.per) for inner, stat in product(nodes, declared.then)]
    return _checked(nodes, database, where)


def _condition(database: Database, table: str, sql: str, where: str) -> Condition:
    own = database.tables[table]
    for name in inputs(sql):
        if name not in own.columns and name != CUTOFF:
            raise SpecError(f"{where} where: no column {name!r}; {did_you_mean(name, own.columns)}")
    if barred := [n for n in with_inputs(own.derive, inputs(sql)) if matches(n, database.spec.cases.protected)]:
        raise SpecError(f"{where} where: {barred[0]!r} is protected, so no feature may depend on it")
    return Condition(table, sql)


def find_features(patterns: Sequence[str], known: dict[str, Node], where: str) -> list[Node]:
    """Features by name or pattern. For a column of the cases, the `cases.` prefix is optional."""
    found: list[Node] = []
    for pattern in patterns:
        exact = known.get(pattern) or known.get(f"{CASES}.{pattern}") or known.get(f"{CASES}.{pattern}.age")
        spellings = [pattern, f"{CASES}.{pattern}"]
        matching = [exact] if exact else [node for name, node in known.items() if matches(name, spellings)]
        if not matching:
            short = [name.removeprefix(f"{CASES}.") for name in known]
            raise SpecError(f"{where}: no feature {pattern!r}; {did_you_mean(pattern, short)}")
        found += matching
    return found


def combined_features(engine: Engine, known: dict[str, Node], cases: np.ndarray) -> Iterator[Node]:
    """The features of `[features.combine]`. Each may use those before it."""
    for name, recipe in engine.database.spec.features.combine.items():
        where = f"features.combine.{name}"
        if name in known or name in engine.database.ids.columns:
            raise SpecError(f"{where}: a feature or id already has this name; choose another")
        node: Node
        if isinstance(recipe, str):
            node = Formula(name, recipe, tuple(find_features([each], known, where)[0] for each in inputs(recipe)))
        else:
            if (combination := COMBINATIONS.get(recipe.op)) is None:
                raise SpecError(f"{where}: no combination {recipe.op!r}; {did_you_mean(recipe.op, COMBINATIONS)}")
            parts = tuple(find_features(recipe.of, known, where))
            if combination.arity not in (None, len(parts)):
                raise SpecError(f"{where}: {recipe.op} takes {combination.arity} features, not {len(parts)}")
            kinds = {part.is_categorical for part in parts}
            if recipe.op != "missing" and (len(kinds) > 1 or (True in kinds and not combination.takes_labels)):
                raise SpecError(f"{where}: {recipe.op} cannot take categories here; name numbers only")
            scales = tuple(map(scale_of, engine.compute(parts, cases).values)) if recipe.op == "normalised_sum" else ()
            node = Combine(recipe.op, parts, name, scales)
        known[name] = node
        yield node
