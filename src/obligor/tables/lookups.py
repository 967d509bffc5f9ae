"""Tell whether an undated table is a lookup, with one row per key, and merge a lookup's repeated rows."""

import polars as pl

from obligor.errors import DataError
from obligor.tables.table import Table

_FEW_CONFLICTS = 0.02  # If a larger share of keys have conflicting rows, the table is a history.


def _keyed(table: Table, keys: list[str]) -> pl.DataFrame:
    return pl.DataFrame(table.columns).drop_nulls(keys)


def _conflicts(frame: pl.DataFrame, keys: list[str]) -> int:
    return int((frame.unique().group_by(keys).agg(pl.len().alias("\0"))["\0"] > 1).sum())


def is_lookup(table: Table, keys: list[str]) -> bool:
    frame = _keyed(table, keys)
    distinct = frame.n_unique(keys)
    if distinct == frame.height:
        return True
    if frame.width == len(keys):  # In a table of only keys, the number of repeats is the information.
        return False
    return _conflicts(frame, keys) <= _most_conflicts(distinct)


def _most_conflicts(distinct: int) -> float:
    return max(_FEW_CONFLICTS * distinct, distinct >= 10)


def one_row_per_key(table: Table, keys: list[str], *, is_part: bool) -> list[str]:
    """Merge each key's rows in place, taking each column's largest value so that row order cannot matter.

    More conflicts than a lookup may have are refused. One part of a table may have some more by chance.
    """
    if table.height < 2 or (distinct := (frame := _keyed(table, keys)).n_unique(keys)) == frame.height:
        return []
    conflicts, most = _conflicts(frame, keys), _most_conflicts(distinct)
    if conflicts > most + is_part * (5 + 5 * most**0.5):
        rows = frame.unique(maintain_order=True).select(keys)
        raise DataError(
            f"table {table.name!r} is a lookup, with one row for each key, but {conflicts:,} of {distinct:,} keys have "
            f"conflicting rows, such as {', '.join(map(str, rows.filter(rows.is_duplicated()).row(0)))}; "
            "keep one row for each, such as the latest, or give the table a `time` and refit"
        )
    both = pl.DataFrame(table.columns | {f"\0{name}": column for name, column in table.uncleaned.items()})
    merged = both.drop_nulls(keys).group_by(keys, maintain_order=True).max()
    table.columns = {name: merged[name] for name in table.columns}
    table.uncleaned = {name: merged[f"\0{name}"] for name in table.uncleaned}
    table.height = merged.height
    note = f"Lookup {table.name!r} has conflicting rows for {conflicts:,} keys; each column's largest value was taken."
    return [note] if conflicts else []
