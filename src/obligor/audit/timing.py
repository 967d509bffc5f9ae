"""Checks on time: values written after the cutoff, hidden clocks, drift, and labels that are not yet ripe."""

from collections.abc import Iterator

import numpy as np

from obligor.audit.evidence import ColumnValues, Evidence, ranks
from obligor.audit.findings import Finding
from obligor.audit.outcome import REMEDY
from obligor.cases.labels import IMMATURE
from obligor.engine.rows import Rows
from obligor.features.profile import Profile, with_lookups
from obligor.learners import LEARNERS
from obligor.learners.protocol import Data, Task
from obligor.sources.frames import matches
from obligor.spec import CASES, DAY
from obligor.tables.table import NO_TIME
from obligor.validation.metrics import auroc

_FEWEST_LATE = 5
_SAME_ROWS = 0.95


def later_dates(evidence: Evidence) -> Iterator[Finding]:
    """The engine masks such dates. What matters is what they say about the rest of the row."""
    if evidence.database.cutoffs is None:
        return
    for profile in [evidence.profile, *evidence.histories]:
        view = profile.engine.view
        for name in with_lookups(evidence.database, profile.table):
            rows, table = view.look_up(profile.rows, name), view.tables[name]
            for column, declared in table.schema.columns.items():
                if (
                    declared.kind == "date"
                    and declared.is_feature
                    and not declared.is_per_case
                    and not matches(column, evidence.spec.blocks[name].scheduled)
                ):
                    yield from _later_date(evidence, profile, rows, column)


def _later_date(evidence: Evidence, profile: Profile, rows: Rows, column: str) -> Iterator[Finding]:
    view, name = profile.engine.view, rows.table
    assert rows.case is not None
    times, now = (
        rows.times(view.tables[name].columns[column]),
        view.clock.now[view.clock.moment[rows.case]],
    )
    is_filled = times != NO_TIME
    is_later = is_filled & (times >= now + DAY)
    if is_later.sum() < _FEWEST_LATE:
        return
    words = f"{is_later.sum() / is_filled.sum():.0%} of its dates are after the cutoff"
    masked = "They read as missing. If they are known ahead, like a due date, list the column under `scheduled`."
    terms = np.sort(np.unique(np.round((times - now)[is_later] / DAY / 30.4375), return_counts=True)[1])
    if profile.table != CASES or (terms[-8:].sum() > 0.95 * is_later.sum() and is_later.mean() > 0.9):
        yield Finding("later_dates", "note", name, column, words, masked)
    else:
        kind = "updated_later" if is_later.mean() > 0.5 else "later_dates"
        remedy = (
            f"{masked} Otherwise the row changed after the decision: check its other columns, "
            "and list this one under `ignore`."
        )
        yield Finding(kind, "suspect", name, column, f"{words}, so the rows were written to after the decision", remedy)
    if is_filled.mean() > 0.95:
        return
    for other in profile.columns:
        if (
            other.field.table == name
            and other.field.column != column
            and other.distinct
            and other.field.holds != "date"
        ):
            # Blank, or at its resting value, unless the later event happened.
            resting = np.unique(other.values[~is_filled], return_counts=True)
            usual = resting[0][resting[1].argmax()]
            is_set = ~np.isnan(other.values) if np.isnan(usual) else other.values != usual
            if (is_set & is_filled).sum() >= _SAME_ROWS * (is_set | is_filled).sum():
                words = (
                    f"it is set on just the rows that have a {column}, "
                    f"which lies after the cutoff for {is_later.sum():,} of them"
                )
                yield Finding("written_later", "suspect", name, other.field.column, words, REMEDY)


def undated_tables(evidence: Evidence) -> Iterator[Finding]:
    for name, link in evidence.spec.tables.items():
        is_exempt = name in evidence.sample.made or name == evidence.spec.cases.target_table
        if evidence.spec.cases.time and not link.is_dated and not link.known and not is_exempt:
            words = "the cases are dated but this table is not, so nothing shows that its rows predate the cutoff"
            remedy = "Give it a `time` or `known` column if its rows can be added or changed later."
            yield Finding("undated_table", "note", name, next(iter(link.key.values())), words, remedy)


def _restored(reading: ColumnValues, days: np.ndarray) -> tuple[float, str]:
    """The share of the cutoffs that can be worked out from a number, and how."""
    is_there = ~np.isnan(reading.values)
    values, known = reading.values[is_there], days[is_there]
    if len(values) < 30:
        return 0.0, ""
    for sign in (-1, 1):
        anchors, counts = np.unique(np.floor(known + sign * values + 0.01), return_counts=True)
        matching = np.floor(known + sign * values + 0.01) == anchors[counts.argmax()]
        if (
            counts.max() > 0.3 * len(days)
            and np.unique(known[matching], return_counts=True)[1].max() < 0.6 * counts.max()
        ):
            return counts.max() / len(days), "to the day, as it counts days from one fixed date"
    order = np.argsort(values, kind="stable")
    share = float((np.abs(np.diff(known[order])) <= min(31, np.ptp(days) / 10)).sum() / len(days))
    return (share if share > 0.7 else 0.0), "closely, from cases with a like value"


def hidden_clocks(evidence: Evidence) -> Iterator[Finding]:
    if (days := evidence.days) is None:
        return
    timeline = ranks(days)
    for reading in evidence.numbers:
        if abs(ranks(reading.values) @ timeline) > 0.3 and (found := _restored(reading, days))[0]:
            words = f"{reading.subject} restores {found[0]:.0%} of the cutoff dates {found[1]}"
            remedy = (
                "A model can read the calendar from it. Selection drops the plainest clocks; to be sure, "
                "list it under `ignore`."
            )
            yield Finding("hidden_clock", "note", reading.table, reading.column, words, remedy)


def drift(evidence: Evidence) -> Iterator[Finding]:
    """Adversarial validation: can a model tell the early cases from the late ones?"""
    if evidence.days is None or not evidence.readings or len(evidence.days) < 200:
        return
    days = evidence.days[:6000]
    x = np.stack([reading.values[:6000] for reading in evidence.readings], axis=1)
    is_recent = (days > np.median(days) if (days > np.median(days)).any() else days == days.max()).astype(np.int8)
    half = len(days) // 2
    task = Task(
        Data(x[:half], is_recent[:half], np.ones(half)),
        size=30,
        settings={"num_leaves": 8, "learning_rate": 0.2, "max_bin": 31},
    )
    model = LEARNERS["lightgbm"].fit(task)
    if (power := auroc(is_recent[half:], model.predict(x[half:]))) >= 0.5 + max(0.1, 2 / np.sqrt(half)):
        effects = model.contributions(x[half:]).std(axis=0)
        for at in np.argsort(-effects)[:3]:
            if effects[at] > 0.3 * effects.max():
                reading = evidence.readings[at]
                words = f"a model tells early cases from late with AUROC {power:.2f}, and leans on {reading.subject}"
                yield Finding(
                    "drift",
                    "note",
                    reading.table,
                    reading.column,
                    words,
                    "Trust the out-of-time figures over the others, and watch this column.",
                )


def immature_labels(evidence: Evidence) -> Iterator[Finding]:
    cases, targets = evidence.spec.cases, evidence.sample.targets
    if targets.cutoff is None:
        return
    remedy = "Give `horizon` and the extract's date as `observed_until`, which then decide."
    is_inferred = not (cases.label or cases.events or cases.observed_until)
    if is_inferred and (count := evidence.sample.waterfall.get(IMMATURE)):
        words = f"the outcomes of the latest {count:,} cases are plainly immature, so they are left out"
        yield Finding("immature_labels", "note", CASES, cases.target or "", words, remedy)
    for share in (0.8, 0.9):
        is_latest = targets.cutoff >= np.quantile(targets.cutoff, share, method="higher")
        if not is_latest.all() and (usual := targets.y[~is_latest].mean()):
            expected, seen = usual * is_latest.sum(), targets.y[is_latest].sum()
            if seen < 0.6 * expected and expected - seen > 3.5 * np.sqrt(expected):
                words = (
                    f"the bad rate falls from {usual:.1%} to {targets.y[is_latest].mean():.1%} in the latest "
                    f"{is_latest.mean():.0%} of cases, and the model takes that for a real change"
                )
                yield Finding("immature_labels", "note", CASES, cases.target or "", words, remedy)
