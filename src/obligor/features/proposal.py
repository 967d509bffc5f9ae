"""Decide which features to compute, within a budget, without reading the target."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from obligor.engine.core import Engine
from obligor.engine.program import depends_on_case
from obligor.engine.sampling import sample_cases
from obligor.engine.statistics import STATISTICS
from obligor.errors import SpecError, did_you_mean
from obligor.features.declared import (
    check_statistics,
    combined_features,
    exact_statistics,
    fields_of,
    find_features,
    history_features,
    obstacle,
)
from obligor.features.families import FAMILIES
from obligor.features.plan import Aggregate, Field, Node, OverHistory, Pick
from obligor.features.profile import HistoryProfile, Profile, profile_history
from obligor.sources.frames import matches
from obligor.spec import CASES, Spec

DECLARED = "declared"
_MOST_REREADS = 30  # The most passes that a feature may make over a table whose rows many cases share.


@dataclass
class Proposal:
    family_of: dict[Node, str]
    """The proposed features, in order."""
    known: dict[str, Node]
    """Everything that the spec may refer to by name, including features that the budget left out."""
    forced: list[Node]
    cases: Profile
    histories: list[HistoryProfile]
    notes: list[str]

    @property
    def nodes(self) -> list[Node]:
        return list(self.family_of)


def chosen_families(spec: Spec) -> list[str]:
    asked = spec.features
    problems = [problem for name, link in spec.tables.items() for problem in check_statistics(name, link)]
    for name in {*(asked.families or []), *asked.add, *asked.without} - {*FAMILIES, "all"}:
        problems.append(f"features: no family {name!r}; {did_you_mean(name, FAMILIES)}")
    if problems:
        raise SpecError(*problems)
    wanted = {*asked.add, *(asked.families or [])}
    return [
        name
        for name, family in FAMILIES.items()
        if name not in asked.without and (wanted & {name, "all"} or (asked.families is None and family.is_default))
    ]


def is_banned(node: Node, spec: Spec) -> bool:
    patterns = [*spec.features.ban, *(f"{CASES}.{pattern}" for pattern in spec.features.ban)]
    return bool(patterns) and any(matches(part.name, patterns) for part in node.walk())


def propose(
    engine: Engine, cases: np.ndarray | None = None, *, limit: int | None = None, held: int | None = None
) -> Proposal:
    """Propose features from what these cases can see. Declared features are never left out.

    The features must fit in memory for `held` cases; by default, for all.
    """
    database, spec = engine.database, engine.database.spec
    families = chosen_families(spec)
    sample = sample_cases(database, np.arange(database.cases.height) if cases is None else cases)
    own = Profile(engine, engine.view.cases(sample))
    offered = [(t, node, name) for name in families if (make := FAMILIES[name].for_cases) for t, node in make(own)]
    declared: list[Node] = []
    histories, too_slow = [], Counter[str]()
    for table, link in spec.tables.items():
        is_lookup = database.tables[table].schema.is_lookup
        history = None if is_lookup or link.stats is not None else profile_history(engine, table, own)
        declared += history_features(database, table, [column.field for column in history.columns] if history else [])
        if link.stats is not None and not is_lookup:
            declared += exact_statistics(database, table, link.windows or profile_history(engine, table, own).windows)
        if history is None:
            continue
        histories.append(history)
        is_shared = _rereads(history) > _MOST_REREADS
        for name in families:
            for tier, node in make_all(history) if (make_all := FAMILIES[name].for_history) else ():
                if is_shared and _rereads_rows(node, engine):
                    too_slow[table] += 1
                elif not any(obstacle(part, database) for part in node.walk()):
                    offered.append((tier, node, name))
    known = {node.name: node for node in [*fields_of(database, CASES).values(), *(n for _, n, _ in offered), *declared]}
    declared += combined_features(engine, known, sample)
    forced = find_features(spec.features.force, known, "features.force")
    parts = {part.name: part for node in known.values() for part in node.walk()}
    find_features(spec.features.ban, known | parts, "features.ban")  # Refuses a pattern that matches nothing.

    room = int(spec.features.memory_gb * 2**30 / (4 * max(held or database.cases.height, 1)))
    limit = min(spec.features.propose, room, limit or room)
    ranked = _ranked([each for each in offered if not is_banned(each[1], spec)])
    columns = [node for node in ranked if isinstance(node, Field)][:room]
    if len(columns) > limit and "propose" not in spec.features.model_fields_set:
        # Keep all of the cases' own columns: they need no computing, and only the target could rank them.
        ranked, limit = {node: ranked[node] for node in columns} | ranked, min(len(columns) + limit // 2, room)
    kept = {*list(ranked)[:limit], *forced}
    family_of = {node: name for _, node, name in offered if node in kept and ranked.get(node, name) == name}
    family_of |= {
        node: DECLARED for node in [*declared, *forced] if node not in family_of and not is_banned(node, spec)
    }
    left_out = Counter(name for node, name in ranked.items() if node not in family_of)
    notes = [f"Not used, as they look like ids: {', '.join(c.field.name for c in own.ids)}."] if own.ids else []
    if left_out:
        listed = ", ".join(f"{count:,} {name}" for name, count in left_out.most_common())
        notes.append(f"To stay within {limit:,} features, proposal left out {left_out.total():,}: {listed}.")
    for table, count in too_slow.items():
        notes.append(
            f"Many cases share the rows of {table!r}, so proposal left out {count:,} features that reread them."
        )
    return Proposal(family_of, known, forced, own, histories, notes)


def _ranked(offered: list[tuple[int, Node, str]]) -> dict[Node, str]:
    """Rank by tier, and round-robin over source columns within a tier, so that none takes the whole budget."""
    turns: Counter[tuple[object, ...]] = Counter()
    keyed = []
    for tier, node, family in offered:
        turns[tier, node.sources[0]] += 1
        keyed.append(((tier, turns[tier, node.sources[0]] * (tier > 0)), node, family))
    ranked: dict[Node, str] = {}
    for _, node, family in sorted(keyed, key=lambda each: each[0]):
        ranked.setdefault(node, family)
    return ranked


def _rereads(history: HistoryProfile) -> float:
    """How many passes over the table it takes, if each distinct key and cutoff reads its own rows."""
    view = history.engine.view
    rows, path = view.follow_lookups(view.cases(), history.table)
    groups = view.groups(rows, path[0])
    queries = len(np.unique(groups * len(view.clock.now) + view.clock.moment))
    return queries * history.mean_rows / max(view.tables[history.table].whole_height, 1_000_000)


def _rereads_rows(node: Node, engine: Engine) -> bool:
    return any(
        isinstance(part, Pick)
        or (isinstance(part, Aggregate) and (STATISTICS[part.stat].reads_all_rows or bool(part.per)))
        or any(depends_on_case(each, engine.database.schema) for each in part.parts)
        for part in node.walk()
        if isinstance(part, OverHistory)
    )
