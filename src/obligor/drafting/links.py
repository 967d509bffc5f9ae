"""Hang the tables from the cases, by the names of their columns and by the values that they really share."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from obligor.drafting.draft import Section
from obligor.drafting.inventory import Found
from obligor.drafting.names import names_id, refers_to, words
from obligor.features.links import match
from obligor.spec import CASES
from obligor.spec.fields import as_list
from obligor.tables.keys import comparable

_BY_NAME, _BY_VALUES_ALONE = 0.02, 0.5  # The least overlap for a link.


@dataclass(frozen=True)
class Link:
    parent: Section
    table: Found
    theirs: str
    ours: str
    trust: int


def _overlap(above: pl.Series, below: pl.Series) -> tuple[float, float]:
    """The share of each side's values that the other has."""
    above, below = comparable(above, below)
    shared = int(above.is_in(below.implode()).sum())
    return shared / len(above), shared / len(below)


def _links(parent: Section, table: Found) -> Iterator[Link]:
    for theirs, above in parent.table.distinct.items():
        if theirs in parent.key.values() or theirs == parent.lines.get("target"):
            continue  # A table that shares the parent's own link belongs beside it.
        for ours, below in table.distinct.items():
            is_one_above, is_one_below = parent.table.is_unique(theirs), table.is_unique(ours)
            is_same = words(theirs).replace("_", "") == words(ours).replace("_", "")
            is_named = (is_same and words(ours) != "id") or (
                (is_one_below and refers_to(theirs, table.name) and (ours == table.columns[0] or words(ours) == "id"))
                or (is_one_above and refers_to(ours, parent.table.name) and words(theirs) == "id")
            )
            is_to_one = is_one_above or is_one_below
            shares = _overlap(above, below)
            if is_named and max(shares) >= _BY_NAME:
                if is_to_one or parent.name == CASES:
                    yield Link(parent, table, theirs, ours, 4 if is_to_one or _is_case_id(parent, theirs) else 3)
            elif is_same and max(shares) >= _BY_VALUES_ALONE:
                yield Link(parent, table, theirs, ours, 2)
            elif is_to_one and min(shares) >= _BY_VALUES_ALONE and not _are_both_counters(above, below):
                yield Link(parent, table, theirs, ours, 1)


def _is_case_id(parent: Section, column: str) -> bool:
    return column in as_list(parent.lines.get("id", []))


def _are_both_counters(above: pl.Series, below: pl.Series) -> bool:
    """Any two columns that count 1, 2, 3 overlap, so that proves nothing."""
    return all(side.dtype.is_integer() and side.max() <= 1.2 * len(side) for side in (above, below))  # type: ignore[operator]


def _keys(links: list[Link]) -> list[dict[str, str]]:
    """The keys under which one table serves one parent."""
    parent, table = links[0].parent, links[0].table
    parts = {link.theirs: link.ours for link in links if _is_case_id(parent, link.theirs)}
    if len(parts) > 1:
        if table.is_unique(*parts.values()) and not table.dates:
            return [parts]
        pairs = table.raw.frame.select(pl.selectors.by_name(list(parts.values()))).n_unique()
        if pairs > 1.5 * max(len(table.distinct[ours]) for ours in parts.values()):  # Neither implies the other.
            return [parts, *({theirs: ours} for theirs, ours in parts.items())]
    # A customer's rows include those of earlier loans, so the widest key that is still personal sees the most.
    counts = {link: len(parent.table.distinct[link.theirs]) for link in links}
    personal = [link for link in links if counts[link] >= parent.table.raw.frame.height / 50]
    unique = [link for link in links if table.is_unique(link.ours)]
    best = (unique or sorted(personal, key=counts.__getitem__) or sorted(links, key=lambda link: -counts[link]))[0]
    return [{best.theirs: best.ours}]


def link_tables(cases: Section, tables: list[Found]) -> tuple[list[Section], list[Found]]:
    """Grow a tree by the surest link each time, nearer the cases first. Also gives the tables that found no place."""
    sections, loose = [cases], list(tables)
    offered = [link for table in loose for link in _links(cases, table)]
    while offered:
        best = max(offered, key=lambda link: (link.trust, -link.parent.depth))
        rivals = [link for link in offered if link.table is best.table and link.parent is best.parent]
        keys = _keys([link for link in rivals if link.trust >= min(best.trust, 3)])
        loose.remove(best.table)
        offered = [link for link in offered if link.table is not best.table]
        for at, key in enumerate(keys):
            name = best.table.name + (f"_by_{words(next(iter(key.values())))}" if at else "")
            sections.append(_section(name + "_table" * (name == CASES), best, key))
        offered += [link for table in loose for link in _links(sections[-len(keys)], table)]
    return sections, loose


def _section(name: str, link: Link, key: dict[str, str]) -> Section:
    parent, table = link.parent, link.table
    section = Section(name, table, parent.ask, parent, key)
    section.put("parent", parent.name if parent.parent else None)
    is_alike = list(key) == list(key.values())
    doubt = "Linked by equal values alone; check that it is meant." if link.trust == 1 else ""
    section.put("key", key if not is_alike else list(key) if len(key) > 1 else next(iter(key)), doubt)
    above, below, _ = match(
        [_key(parent.table, theirs) for theirs in key], [_key(table, ours) for ours in key.values()], keep_zeros=False
    )
    parents, rows = pl.Series("key", above), pl.Series("key", below)
    served = (parents.is_in(rows.unique().implode()) & (parents >= 0)).to_numpy().mean()
    section.about = (
        f"{table.height:,} rows by {' and '.join(key)}; {(below >= 0).mean():.0%} of them match, "
        f"and cover {served:.0%} of {parent.name}"
        + ("" if table.is_whole and parent.table.is_whole else " (in a sample)")
    )
    if parent.cutoffs is not None:
        earliest = pl.DataFrame({"key": parents, "cutoff": parent.cutoffs}).filter(parents >= 0).group_by("key").min()
        section.cutoffs = rows.to_frame().join(earliest, on="key", how="left", maintain_order="left")["cutoff"]
    return section


def _key(table: Found, name: str) -> pl.Series:
    key = table.key(name)
    assert key is not None
    return key


def spare_ids(section: Section, sections: list[Section]) -> list[str]:
    """Id columns that link nothing. Their size says nothing about risk."""
    used = {column for each in sections if each.table is section.table for column in each.key.values()}
    used |= {column for each in sections if each.parent is section for column in each.key}
    used |= {*as_list(section.lines.get("id", []))}
    table = section.table
    spare = [
        name for name, values in table.distinct.items() if names_id(name) and name not in used and len(values) > 50
    ]
    # A customer's id among the cases is needed to keep that customer on one side of the folds.
    return [name for name in spare if section.parent or table.is_unique(name)]
