"""Which cases belong together, and so must not sit on both sides of a fold."""

from dataclasses import replace

import numpy as np
import polars as pl

from obligor.cases.profit import profit_of
from obligor.features.profile import looks_like_id
from obligor.tables.database import Database
from obligor.tables.dates import shifted
from obligor.tables.table import micros
from obligor.validation.folds import periods
from obligor.validation.targets import Targets

_LARGEST_SHARE = 0.02  # A value shared by more of the cases than this is a segment, not a customer.
_MOST_CROWDED = 0.2
_FEWEST_UNITS = 30
_USUAL_CASES = 15  # Values with more cases on average are dealers or regions, whose bad rates a model may learn.
_MOST_COMPARED = 20_000  # Pairs of columns. In a very wide table, codes are compared before numbers.
_SURE = 4.5  # Standard errors.


def codes_of(columns: list[pl.Series]) -> np.ndarray:
    """Equal rows get equal numbers. A row with nothing in it equals no other."""
    frame = pl.DataFrame(columns)
    codes = frame.select(pl.struct(pl.all()).rank("dense")).to_series().to_numpy().astype(np.int64)
    is_blank = frame.select(pl.all_horizontal(pl.all().is_null())).to_series().to_numpy()
    return np.unique(np.where(is_blank, -1 - np.arange(len(codes)), codes), return_inverse=True)[1]


def _feature_columns(database: Database) -> pl.DataFrame:
    """With NaN as null, since the two would count as different values."""
    cases = database.cases
    columns = [column for name, column in cases.columns.items() if cases.schema.columns[name].is_feature]
    return pl.DataFrame(columns).fill_nan(None)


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


def entity_columns(database: Database, y: np.ndarray) -> list[str]:
    """The columns that identify a customer who has several cases, if any do."""
    spec, cases = database.spec, database.cases
    if spec.cases.entity:
        return spec.cases.entity
    own = [name for name in spec.cases.id if name != spec.cases.time and name in cases.columns]
    if own and not _crowded_share(codes_of([cases.columns[name] for name in own])):
        return own
    links = sorted((list(spec.tables[child].key) for child in spec.children(cases.name)), key=len)
    found = []
    for columns in map(list, dict.fromkeys(map(tuple, [own, *links, *_customer_keys(database, y)]))):
        if columns and set(columns) <= set(cases.columns):
            codes = codes_of([cases.columns[name] for name in columns])
            found += [(share, columns, codes)] if (share := _crowded_share(codes)) <= _MOST_CROWDED else []
    # A key with a few very large customers, or a placeholder, serves where there is no other.
    found = [each for each in found if not each[0]] or found
    if not found:
        return []
    _, best, best_codes = found[0]
    for _, columns, codes in found[1:]:
        if len(columns) == 1 and _is_likelier(codes, best_codes):
            best, best_codes = columns, codes
    return best


def _customer_keys(database: Database, y: np.ndarray) -> list[list[str]]:
    """The columns whose equal values mark one customer, the likeliest first.

    Cases with one value then agree in other columns, or in their outcomes. Where they do neither, no split can
    leak, and only then does a name such as `customer_id` count.
    """
    frame, found, compared = _feature_columns(database), [], 0
    for column in sorted(
        filter(_could_be_key, frame), key=lambda each: each.dtype.is_float() and not looks_like_id(each.name)
    ):
        codes = codes_of([column])
        if _crowded_share(codes) <= _MOST_CROWDED:
            order = np.argsort(codes, kind="stable")
            is_same = codes[order[1:]] == codes[order[:-1]]
            pairs, compared = np.stack([order[:-1][is_same], order[1:][is_same]]), compared + frame.width
            traits = (
                _shared_traits(frame, column, pairs[:, :: 1 + pairs.shape[1] // 1000])
                if compared < _MOST_COMPARED
                else 0
            )
            fate = _shared_fate(y[order], is_same) if len(codes) <= _USUAL_CASES * (codes.max() + 1) else 0.0
            if traits or fate > _SURE or looks_like_id(column.name):
                found.append(((not traits, fate <= _SURE, not looks_like_id(column.name), -traits, -fate), column.name))
    return [[name] for _, name in sorted(found)]


def _could_be_key(column: pl.Series) -> bool:
    """Whole numbers or codes without spaces, with many values, some of which repeat."""
    head = column.head(1000).drop_nulls()
    if column.dtype.is_float():
        is_code = bool(len(head)) and (head == head.round()).all()
    else:
        is_code = not column.dtype.is_temporal() and not head.cast(pl.String).str.contains(" ").sum() > len(head) / 5
    return is_code and head.n_unique() > 20 and len(column) / 50 <= column.n_unique() < column.count()


def _shared_traits(frame: pl.DataFrame, key: pl.Series, pairs: np.ndarray) -> int:
    """How many other columns these pairs of cases agree in, if two strangers would hardly agree in them all."""

    def agree(columns: pl.DataFrame, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        return np.array([a.eq_missing(b).to_numpy() for a, b in zip(columns[one], columns[other], strict=True)])

    def restates_key(column: pl.Series) -> bool:  # As a fee restates an amount.
        both = pl.DataFrame({"a": column.gather(pairs[0]), "b": key.gather(pairs[0])}).drop_nulls()
        return column.dtype == key.dtype and abs(both.select(pl.corr("a", "b", method="spearman")).item() or 0) > 0.9

    if pairs.shape[1] < _FEWEST_UNITS:
        return 0
    steady = (column for column, same in zip(frame, agree(frame, *pairs), strict=True) if same.mean() > 0.9)
    traits = pl.DataFrame([column for column in steady if not restates_key(column)])
    if not traits.width:
        return 0
    strangers = agree(traits, pairs[0], np.random.default_rng(0).permutation(pairs[1]))
    return int((strangers.mean(axis=1) < 0.9).sum()) if strangers.all(axis=0).mean() < 0.02 else 0


def _shared_fate(y: np.ndarray, is_same: np.ndarray) -> float:
    """In standard errors, how much more the outcomes agree within a value than between neighbouring values.

    `y` is in the order of the values. Comparing with neighbours tells a key from an amount that carries risk.
    """
    differ = np.diff(y) != 0
    if min(is_same.sum(), (~is_same).sum()) < _FEWEST_UNITS or not 0 < differ.mean() < 1:
        return 0.0
    error = differ.std() * np.sqrt(1 / is_same.sum() + 1 / (~is_same).sum())
    return float((differ[~is_same].mean() - differ[is_same].mean()) / error)


def targets_of(database: Database, y: np.ndarray, weight: np.ndarray, entity: list[str]) -> Targets:
    """`entity` names the columns that identify a customer."""
    spec, columns, cutoffs = database.spec, database.cases.columns, database.cutoffs
    customer = codes_of([columns[name] for name in entity]) if entity else np.arange(len(y))
    group = codes_of([columns[spec.cases.group]]) if spec.cases.group in columns else None
    # Where a case is a customer and a product, all of one customer's cases move together.
    keys = [columns[name] for name in entity or spec.cases.id]
    keys = [key for key in keys if not key.dtype.is_temporal() and key.n_unique() >= _FEWEST_UNITS]
    unit = customer if spec.cases.entity or len(keys) < 2 else codes_of([min(keys, key=pl.Series.n_unique)])
    alike = together(customer, duplicates(database), group)
    targets = Targets.of(y, weight=weight, entity=alike, unit=unit, group=group, profit=profit_of(database, y))
    if cutoffs is None:
        return targets
    matures = micros(shifted(cutoffs, spec.cases.horizon)) if spec.cases.horizon else None
    period = micros(periods(cutoffs, targets.rarer, spec.validation))
    return replace(targets, cutoff=micros(cutoffs), matures=matures, period=period)


def duplicates(database: Database) -> np.ndarray:
    """Numbers that are equal for cases with equal columns, where chance could hardly make them so."""
    cases, columns = database.cases, _feature_columns(database).get_columns()
    # The chance that two cases agree on every column, were the columns independent.
    chance = np.prod(
        [float(((column.head(20_000).unique_counts() / min(len(column), 20_000)) ** 2).sum()) for column in columns]
    )
    if not columns or chance * cases.height > 0.05:
        return np.arange(cases.height)
    codes = codes_of(columns)
    is_common = np.bincount(codes)[codes] > max(_LARGEST_SHARE * cases.height, 12)
    return np.unique(np.where(is_common, -1 - np.arange(cases.height), codes), return_inverse=True)[1]


def together(first: np.ndarray, *others: np.ndarray | None) -> np.ndarray:
    """The smallest groups that split none of these groupings."""
    groupings = [first, *(codes for codes in others if codes is not None and codes.max() + 1 < len(codes))]
    if len(groupings) == 1:
        return first
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    count = len(groupings[0])
    firsts = [np.unique(codes, return_index=True)[1][codes] for codes in groupings]
    edges = np.tile(np.arange(count), len(groupings)), np.concatenate(firsts)
    return np.asarray(
        connected_components(sparse.coo_array((np.ones(len(edges[0])), edges), (count, count)), directed=False)[1]
    )
