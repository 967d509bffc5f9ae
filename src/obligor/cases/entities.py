"""Which cases belong together, and so must not sit on both sides of a fold."""

import numpy as np
import polars as pl

from obligor.features.profile import looks_like_id
from obligor.tables.database import Database

_LARGEST_SHARE = 0.02  # A value shared by more of the cases than this is a segment, not a customer.
_MOST_CROWDED = 0.2
_FEWEST_UNITS = 30


def codes_of(columns: list[pl.Series]) -> np.ndarray:
    """Equal rows get equal numbers. A row with nothing in it equals no other."""
    frame = pl.DataFrame(columns)
    codes = frame.select(pl.struct(pl.all()).rank("dense")).to_series().to_numpy().astype(np.int64)
    is_blank = frame.select(pl.all_horizontal(pl.all().is_null())).to_series().to_numpy()
    return np.unique(np.where(is_blank, -1 - np.arange(len(codes)), codes), return_inverse=True)[1]


def _crowded_share(codes: np.ndarray) -> float:
    """The share of the cases whose value is too common to be one customer's; 1 where the values cannot be customers."""
    sizes = np.bincount(codes)
    is_large = sizes > max(_LARGEST_SHARE * len(codes), 12)
    if len(sizes) <= 20 or len(sizes) < len(codes) / 50 or not (sizes[~is_large] > 1).any():
        return 1.0
    return float(sizes[is_large].sum() / len(codes))


def _is_likelier(codes: np.ndarray, than: np.ndarray) -> bool:
    """A much finer key whose many repeats cross the other's values, as customers cross dealers."""
    count = int(codes.max()) + 1
    crossings = len(np.unique(codes * (than.max() + 1) + than)) - count
    return bool(count >= 2 * (than.max() + 1) and crossings >= len(codes) / 10)


def entity_columns(database: Database) -> list[str]:
    """The columns that identify a customer who has several cases, if any do."""
    spec, cases = database.spec, database.cases
    if spec.cases.entity:
        return spec.cases.entity
    own = [name for name in spec.cases.id if name != spec.cases.time and name in cases.columns]
    named = [[name] for name, column in cases.schema.columns.items() if column.is_feature and looks_like_id(name)]
    links = sorted((list(spec.tables[child].key) for child in spec.children(cases.name)), key=len)
    found = []
    for columns in map(list, dict.fromkeys(map(tuple, [own, *links, *named]))):
        if columns and set(columns) <= set(cases.columns):
            codes = codes_of([cases.columns[name] for name in columns])
            if not (share := _crowded_share(codes)) and columns == own:
                return own
            found += [(share, columns, codes)] if share <= _MOST_CROWDED else []
    # A key with a few very large customers, or a placeholder, serves where there is no other.
    found = [each for each in found if not each[0]] or found
    if not found:
        return []
    _, best, best_codes = found[0]
    for _, columns, codes in found[1:]:
        if len(columns) == 1 and _is_likelier(codes, best_codes):
            best, best_codes = columns, codes
    return best


def entities(database: Database) -> np.ndarray:
    columns = [database.cases.columns[name] for name in entity_columns(database)]
    return codes_of(columns) if columns else np.arange(database.cases.height)


def sampling_units(database: Database) -> np.ndarray:
    """What an interval resamples.

    Where a case is a customer and a product, all of one customer's cases move together.
    """
    columns = [database.cases.columns[name] for name in entity_columns(database) or database.spec.cases.id]
    parts = [column for column in columns if not column.dtype.is_temporal() and column.n_unique() >= _FEWEST_UNITS]
    if database.spec.cases.entity or len(columns) < 2 or len(parts) < 2:
        return entities(database)
    return codes_of([min(parts, key=pl.Series.n_unique)])


def duplicates(database: Database) -> np.ndarray:
    """Numbers that are equal for cases with equal columns, where chance could hardly make them so."""
    cases = database.cases
    columns = [cases.columns[name] for name, column in cases.schema.columns.items() if column.is_feature]
    # The chance that two cases agree on every column, were the columns independent.
    chance = np.prod(
        [float(((column.head(20_000).unique_counts() / min(len(column), 20_000)) ** 2).sum()) for column in columns]
    )
    if not columns or chance * cases.height > 0.05:
        return np.arange(cases.height)
    codes = codes_of(columns)
    is_common = np.bincount(codes)[codes] > max(_LARGEST_SHARE * cases.height, 12)
    return np.unique(np.where(is_common, -1 - np.arange(cases.height), codes), return_inverse=True)[1]


def together(*groupings: np.ndarray) -> np.ndarray:
    """The smallest groups that split none of these groupings."""
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    count = len(groupings[0])
    firsts = [np.unique(codes, return_index=True)[1][codes] for codes in groupings]
    edges = np.tile(np.arange(count), len(groupings)), np.concatenate(firsts)
    return np.asarray(
        connected_components(sparse.coo_array((np.ones(len(edges[0])), edges), (count, count)), directed=False)[1]
    )
