"""Checks on how the data was put together: ids, row order, repeats, batches and keys."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from obligor.audit.evidence import Evidence, bin_numbers, ranks
from obligor.audit.findings import Finding
from obligor.cases.entities import codes_of, duplicates
from obligor.engine.links import match
from obligor.spec import CASES
from obligor.tables.text import as_text

ROW_ORDER = "(row order)"
_SURE = 5.0  # Standard errors. Many columns are tested, so the bar is high.


def _excess(bins: np.ndarray, y: np.ndarray) -> float:
    """How far the bins' bad rates differ beyond chance, as a normal score of their chi-square (Wilson-Hilferty)."""
    counts, bads = np.bincount(bins), np.bincount(bins, y)
    enough, rate = counts >= 10, y.mean()
    if (freedom := int(enough.sum()) - 1) < 1 or not 0 < rate < 1:
        return 0.0
    chi_square = ((bads - counts * rate)[enough] ** 2 / counts[enough]).sum() / (rate * (1 - rate))
    return float(((chi_square / freedom) ** (1 / 3) - 1 + 2 / (9 * freedom)) / np.sqrt(2 / (9 * freedom)))


def ids_and_order(evidence: Evidence) -> Iterator[Finding]:
    cases = evidence.database.cases
    orders = {
        name: cases.columns[name].rank("dense").cast(pl.Float64).to_numpy()
        for name in evidence.spec.cases.id
        if name != evidence.spec.cases.time
    }
    # One customer's cases are not independent, so only the first of them counts.
    _, firsts = np.unique(evidence.sample.targets.entity[evidence.cases], return_index=True)
    for name, order in (orders | {ROW_ORDER: np.arange(cases.height, dtype=float)}).items():
        values = order[evidence.cases]
        bins, y = bin_numbers(values[firsts]) // 7, evidence.y[firsts]
        if _excess(bins, y) > _SURE - 1:
            rates = np.bincount(bins, y)[(counts := np.bincount(bins)) >= 10] / counts[counts >= 10]
            words = f"the bad rate runs from {rates.min():.1%} to {rates.max():.1%} along it"
            remedy = (
                "It is no feature, but the cases are not in random order. Find out why; if it follows time, "
                "declare `time`."
            )
            yield Finding("order_predicts_target", "note", CASES, name, words, remedy)
        if evidence.days is not None and abs(closeness := ranks(values) @ ranks(evidence.days)) > 0.8:
            words = f"it follows the cutoff, with a rank correlation of {closeness:.2f}"
            yield Finding(
                "order_predicts_time", "note", CASES, name, words, "Do not opt it in as a feature: it is a clock."
            )


def repeats(evidence: Evidence) -> Iterator[Finding]:
    database = evidence.database
    count, kept = (
        database.cases.height,
        "They stay on one side of every split, except forward folds that have a horizon.",
    )
    if columns := evidence.sample.entity:
        customers = codes_of([database.cases.columns[name] for name in columns]).max() + 1
        words = f"{count:,} cases belong to {customers:,} values of {', '.join(columns)}"
        yield Finding("repeated_entities", "note", CASES, columns[0], words, kept)
    first = database.ids.columns[0]
    if copies := count - int(duplicates(database).max()) - 1:
        yield Finding(
            "duplicates", "note", CASES, first, f"{copies:,} of the cases repeat another in every feature column", kept
        )
    if repeated := count - database.ids.n_unique():
        remedy = "Remove the repeated rows, or list under `id` all the columns that identify a case."
        yield Finding("duplicate_ids", "note", CASES, first, f"{repeated:,} of the cases repeat another's id", remedy)


def batches(evidence: Evidence) -> Iterator[Finding]:
    """Many-valued labels with their own bad rates, which later cases may not share."""
    ids = {column.field for column in evidence.profile.ids}
    for reading in evidence.readings:
        if (
            not reading.is_plain
            or not (reading.node.is_categorical or reading.node in ids)
            or reading.column == evidence.spec.cases.group
        ):
            continue
        bins = np.unique(reading.values, return_inverse=True)[1]
        large = np.bincount(bins) >= 10
        if large.sum() >= 15 and large[bins].mean() > 0.5 and _excess(bins, evidence.y) > _SURE:
            rates = (np.bincount(bins, evidence.y) / np.bincount(bins))[large]
            words = (
                f"its {large.sum():,} groups have their own bad rates, "
                f"mostly from {np.quantile(rates, 0.1):.1%} to {np.quantile(rates, 0.9):.1%}"
            )
            remedy = (
                "If new cases will come in new groups, declare it as `group`, so that the folds test on unseen ones."
            )
            yield Finding("batch", "note", reading.table, reading.column, words, remedy)


def orphans(evidence: Evidence) -> Iterator[Finding]:
    for name, link in evidence.spec.tables.items():
        view = evidence.engine.sample_engine(name).view
        table, (matched, childless) = view.tables[name], view.coverage(name)
        orphaned = max(1 - matched / table.whole_height, 0)
        if orphaned > 0.05 or childless > (0.02 if table.schema.is_lookup else 0.5):
            words = (
                f"{orphaned:.0%} of its rows match no row of {link.parent}, "
                f"and {childless:.0%} of the rows of {link.parent} have none here"
            )
            remedy = (
                "That is expected if the table also covers other cases. "
                "Otherwise check the key's spelling on both sides."
            )
            yield Finding("orphan_keys", "note", name, next(iter(link.key.values())), words, remedy)


def against_scoring(evidence: Evidence) -> Iterator[Finding]:
    if evidence.scoring is None:
        return
    old, new = evidence.database.cases, evidence.scoring.database.cases
    for name, column in new.columns.items():
        declared = old.schema.columns[name]
        is_grouping = (
            declared.kind == "category"
            or name == evidence.spec.cases.group
            or name in [c.field.column for c in evidence.profile.ids]
        )
        if is_grouping and column.count() and old.columns[name].n_unique() <= old.height / 10:
            unseen = 1 - as_text(column).drop_nulls().is_in(as_text(old.columns[name]).drop_nulls().implode()).mean()  # type: ignore[operator]
            if unseen > 0.3:
                remedy = "What the model learns of these groups will not carry over. Declare it as `group`."
                yield Finding(
                    "unshared_groups",
                    "note",
                    CASES,
                    name,
                    f"{unseen:.0%} of the cases to score are in groups that training lacks",
                    remedy,
                )
    keys = evidence.sample.entity or [name for name in evidence.spec.cases.id if name != evidence.spec.cases.time]
    if keys and all(key in new.columns for key in keys):
        # Keys are numbered by their first appearance in training.
        _, first_seen, _ = match(
            [old.columns[key] for key in keys], [new.columns[key] for key in keys], keep_zeros=False
        )
        shared = np.flatnonzero(first_seen >= 0)
        if len(shared) >= 30 and abs(closeness := ranks(first_seen[shared] * 1.0) @ ranks(shared * 1.0)) > max(
            0.3, _SURE / np.sqrt(len(shared))
        ):
            words = (
                "the order of the cases to score follows their first appearance in training (rank correlation "
                f"{closeness:.2f})"
            )
            yield Finding(
                "scoring_order",
                "note",
                CASES,
                ROW_ORDER,
                words,
                "The order is never a feature. Check how the file was drawn.",
            )
