"""Link tables to the cases, using the names of their columns and the values that they share."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

import polars as pl

from obligor.drafting.draft import Section, spelled
from obligor.drafting.inventory import TableSample
from obligor.drafting.names import names_id, names_row_number, refers_to, subject, words
from obligor.engine.links import match
from obligor.spec import CASES
from obligor.tables.keys import comparable

_BY_NAME, _BY_VALUES_ALONE = 0.02, 0.5  # The least overlap for a link.
_DOUBTFUL, _EQUAL_VALUES, _EQUAL_IDS, _NAMED, _NAMED_TO_ONE = range(5)  # How far a link is trusted.


@dataclass(frozen=True)
class Link:
    parent: Section
    table: TableSample
    theirs: str
    """The parent's column, which matches the table's column `ours`."""
    ours: str
    trust: int


def _overlap(above: pl.Series, below: pl.Series) -> tuple[float, float]:
    """The share of the parent's distinct values that the child has, and the reverse."""
    above, below = comparable(above, below)
    shared = int(above.is_in(below.implode()).sum())
    return shared / len(above), shared / len(below)


def _links(parent: Section, table: TableSample) -> Iterator[Link]:
    for theirs, above in parent.table.distinct.items():
        if theirs == parent.lines.get("target"):
            continue
        upward = {subject(name) for name, own in parent.key.items() if own == theirs}
        for ours, below in table.distinct.items():
            trust = _trust(parent, table, theirs, ours, _overlap(above, below))
            # If this key links the parent to the grandparent, link the table there too, unless the names differ.
            if trust is not None and (not upward or (trust == _NAMED_TO_ONE and subject(ours) not in upward)):
                yield Link(parent, table, theirs, ours, trust)


def _trust(parent: Section, table: TableSample, theirs: str, ours: str, shares: tuple[float, float]) -> int | None:
    if max(shares) < _BY_NAME:
        return None
    above, below = parent.table.distinct[theirs], table.distinct[ours]
    is_one_above, is_one_below = parent.table.is_unique(theirs), table.is_unique(ours)
    is_to_one = is_one_above or is_one_below
    # A table with one row per case is treated like the cases, such as applications next to a file of labels.
    may_share = parent.name == CASES or is_one_per_case(parent)
    is_named = (subject(theirs) == subject(ours) != "") or (
        (is_one_below and refers_to(theirs, table.name) and (ours == table.columns[0] or not subject(ours)))
        or (is_one_above and refers_to(ours, parent.table.name) and not subject(theirs))
    )
    if is_named:
        if theirs not in parent.table.own_keys or ours not in table.own_keys:  # It may be an amount or a category.
            is_pointer = (is_one_above and shares[1] >= 0.2) or (is_one_below and shares[0] >= _BY_VALUES_ALONE)
            if not is_pointer and (max(shares) < _BY_VALUES_ALONE or not _is_per_customer(parent, theirs)):
                return None
        if is_to_one or (parent.name == CASES and theirs in parent.id_columns):
            return _NAMED_TO_ONE
        return _NAMED if _is_per_customer(parent, theirs) else _DOUBTFUL if may_share else None
    if not subject(theirs) and not subject(ours) and max(shares) >= _BY_VALUES_ALONE:
        # A plain `id` that never repeats may be only a row number.
        if is_one_above and is_one_below and _is_dense(below) and min(shares) < 1:
            return _DOUBTFUL if min(shares) >= _BY_VALUES_ALONE else None
        return _EQUAL_IDS
    if min(shares) < _BY_VALUES_ALONE or theirs not in parent.table.own_keys or ours not in table.own_keys:
        return None
    if _is_dense(above) or _is_dense(below):  # Dense ranges overlap by chance, above all from 1.
        return _DOUBTFUL if is_to_one and not (_is_counter(above) or _is_counter(below)) else None
    return _EQUAL_VALUES if is_to_one or (may_share and _is_per_customer(parent, theirs)) else None


def is_one_per_case(section: Section) -> bool:
    """Whether a table is linked one-to-one with the cases."""
    cases = section.parent
    if cases is None or cases.parent:
        return False
    return cases.table.is_unique(*section.key) and section.table.is_unique(*section.key.values())


def _is_per_customer(parent: Section, column: str) -> bool:
    """Whether a column has enough distinct values to identify customers, unlike a branch or a currency."""
    return len(parent.table.distinct[column]) >= max(50, parent.table.raw.frame.height / 50)


def _is_dense(values: pl.Series) -> bool:
    return values.dtype.is_integer() and _is_counter(values - values.min())


def _is_counter(values: pl.Series) -> bool:
    return values.dtype.is_integer() and bool((values <= 3 * len(values)).all())


def _keys(links: list[Link]) -> list[dict[str, str]]:
    """Choose the keys among the candidate links of one table to one parent. Each key becomes a block."""
    parent, table = links[0].parent, links[0].table
    counts = {link: len(parent.table.distinct[link.theirs]) for link in links}
    parts = {link.theirs: link.ours for link in links if link.theirs in parent.id_columns}
    named = {link.theirs: link.ours for link in links if subject(link.theirs) == subject(link.ours) != ""}
    if len(named) > 1 and _is_compound(parent.table, list(named)):
        return [named]
    if len(parts) > 1:
        if table.is_unique(*parts.values()) and not table.dates:
            return [parts]
        pairs = table.raw.frame.select(pl.selectors.by_name(list(parts.values()))).n_unique()
        if pairs > 1.5 * max(len(table.distinct[ours]) for ours in parts.values()):  # Neither determines the other.
            return [parts, *({theirs: ours} for theirs, ours in parts.items())]
    least_trust = min(max(link.trust for link in links), _NAMED)
    links = [link for link in links if link.trust >= least_trust]
    # Prefer a customer's key to a loan's, as it also reaches the rows of earlier loans.
    per_customer = [link for link in links if counts[link] >= max(map(counts.__getitem__, links)) / 10]
    unique = [link for link in links if table.is_unique(link.ours)]
    best = (unique or sorted(per_customer, key=lambda link: (not names_id(link.theirs), counts[link])))[0]
    return [{best.theirs: best.ours}]


def _is_compound(table: TableSample, columns: list[str]) -> bool:
    """Whether the columns are a key only together, like account numbers that start again in each branch."""
    if any(map(table.is_unique, columns)) or not table.is_unique(*columns):
        return False
    return table.raw.frame.height >= prod(len(table.distinct[name]) for name in columns) / 4


def why_unlinked(table: TableSample, sections: list[Section]) -> str:
    """Explain why a table was not linked, naming a shared column if there is one that might be its key."""
    own = {words(name): name for name in table.columns}
    for section in sections:
        for ours, theirs in ((own[words(name)], name) for name in section.table.columns if words(name) in own):
            above, below = section.table.key(theirs), table.key(ours)
            if above is None or below is None or not subject(ours):
                continue
            above, below = above.drop_nulls().unique(), below.drop_nulls().unique()
            if min(len(above), len(below)) > 1 and (names_id(ours) or len(above) >= 50):
                if max(_overlap(above, below)) >= _BY_VALUES_ALONE:
                    return f"it shares {ours} with {section.table.name}; if that is its key, add the table by hand"
                if names_id(ours):
                    return f"its {ours} has few or none of the values in {section.table.name}"
    return "no key was found that links it; if it has one, add the table by hand"


def link_tables(cases: Section, tables: list[TableSample]) -> tuple[list[Section], list[TableSample]]:
    """Add the most trusted link each time, preferring those nearer the cases. Also returns the unlinked tables."""
    sections, unlinked = [cases], list(tables)
    offered = [link for table in unlinked for link in _links(cases, table)]
    while offered:
        best = max(offered, key=lambda link: (link.trust, -link.parent.depth))
        candidates = [link for link in offered if link.table is best.table and link.parent is best.parent]
        keys = _keys(candidates)
        unlinked.remove(best.table)
        offered = [link for link in offered if link.table is not best.table]
        for at, key in enumerate(keys):
            name = best.table.name + (f"_by_{words(next(iter(key.values())))}" if at else "")
            sections.append(linked_by(table_name(name), best.parent, best.table, key, best.trust))
        offered += [link for table in unlinked for link in _links(sections[-len(keys)], table)]
    return sections, unlinked


def table_name(name: str) -> str:
    return name + "_table" * (name == CASES)


def linked_by(
    name: str, parent: Section, table: TableSample, key: dict[str, str], trust: int = _NAMED_TO_ONE
) -> Section:
    section = Section(name, table, parent.ask, parent, key)
    section.put("parent", parent.name if parent.parent else None)
    value = key if list(key) != list(key.values()) else list(key) if len(key) > 1 else next(iter(key))
    if trust == _DOUBTFUL and len(key) == 1:
        [(theirs, ours)] = key.items()
        text = (
            f"Do these rows belong to {parent.table.name}, where their {ours} equals its {theirs}? The values may "
            f"overlap by chance. If they do belong, write {spelled(value)}; if not, delete the table."
        )
        section.confirm("key", text, {"yes": value})
    else:
        doubt = "Linked by equal values alone; check that it is meant." if trust == _EQUAL_VALUES else ""
        section.put("key", value, doubt)
    above, below, _ = match(
        [_key(parent.table, theirs) for theirs in key], [_key(table, ours) for ours in key.values()], keep_zeros=False
    )
    parents, rows = pl.Series("key", above), pl.Series("key", below)
    covered = (parents.is_in(rows.unique().implode()) & (parents >= 0)).to_numpy().mean()
    section.about = (
        f"{table.height:,} rows by {' and '.join(key)}; {(below >= 0).mean():.0%} of them match, "
        f"and cover {covered:.0%} of {parent.name}"
        + ("" if table.is_whole and parent.table.is_whole else " (in a sample)")
    )
    if parent.cutoffs is not None:
        earliest = pl.DataFrame({"key": parents, "cutoff": parent.cutoffs}).filter(parents >= 0).group_by("key").min()
        section.cutoffs = rows.to_frame().join(earliest, on="key", how="left", maintain_order="left")["cutoff"]
    return section


def _key(table: TableSample, name: str) -> pl.Series:
    key = table.key(name)
    assert key is not None
    return key


def unused_ids(section: Section, sections: list[Section]) -> list[str]:
    """Id columns that no link uses. Their values say nothing about risk, so they should not be features."""
    used = {column for each in sections if each.table is section.table for column in each.key.values()}
    used |= {column for each in sections if each.parent is section for column in each.key}
    used |= set(section.id_columns)
    table = section.table
    spare = [
        name
        for name, values in table.distinct.items()
        if (names_id(name) or names_row_number(name)) and name not in used and len(values) > 50
    ]
    # A customer id in the cases is kept, so that no customer is split between training and validation.
    return [name for name in spare if section.parent or table.is_unique(name)]
