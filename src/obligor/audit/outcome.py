"""Checks for columns that seem to know the outcome. None reads a column's name."""

from collections.abc import Iterator

import numpy as np
from scipy import special

from obligor.audit.evidence import ColumnValues, Evidence, bin_numbers, power_of, ranks
from obligor.audit.findings import Finding, Severity
from obligor.spec import CASES
from obligor.validation.metrics import auroc

STOP_POWER, SUSPECT_POWER = 0.97, 0.93
_DATED_STOP_POWER, _DATED_SUSPECT_POWER = 0.99, 0.97  # Recent arrears can honestly be very strong.
_FEWEST_TO_STOP = 20
_PURE = 0.98
_LARGE_POCKET = 0.25  # Of all bad cases.
_MOST_PAIRS, _PAIR_ROWS = 300, 4000
REMEDY = "If it was written after the decision, list it under `ignore`. If it was known by then, list it under `trust`."


def accusation(evidence: Evidence, reading: ColumnValues, kind: str, severity: Severity, words: str) -> Finding:
    remedy = REMEDY
    if reading.table != CASES and reading.column in evidence.spec.tables[reading.table].key.values():
        remedy = (
            "Give the table a `time` or `known`, or remove it. If its rows were known by then, "
            "list its key under `trust`."
        )
    severity = "suspect" if evidence.rarer < _FEWEST_TO_STOP else severity
    return Finding(kind, severity, reading.table, reading.column, words, remedy)


def _bad_pocket(reading: ColumnValues) -> tuple[int, int, bool]:
    """The largest set of values whose cases are nearly all bad: its cases, its bads, and whether it is the
    filled or blank ones.
    """
    counts, bads = np.bincount(reading.bins), np.bincount(reading.bins, reading.y)
    pockets = [(counts[0], bads[0], True), (counts[1:].sum(), bads[1:].sum(), True)]
    if not reading.node.is_categorical:
        for tail in (slice(1, None), slice(None, 0, -1)):
            pockets += [(n, b, False) for n, b in zip(np.cumsum(counts[tail]), np.cumsum(bads[tail]), strict=True)]
    # Single values count only if each is too pure for chance, as some always would be among many.
    pure = (bads >= _PURE * counts) & (counts * np.log(reading.y.mean()) + np.log(len(counts)) < np.log(1e-4))
    pockets.append((counts[pure].sum(), bads[pure].sum(), False))
    cases, bad, is_blankness = max(pockets, key=lambda pocket: pocket[0] * (pocket[1] >= _PURE * pocket[0]))
    return (int(cases), int(bad), is_blankness) if bad >= _PURE * cases else (0, 0, False)


def _good_pocket(reading: ColumnValues) -> tuple[int, int]:
    """The largest end of a number's range with under a twentieth of the usual bad rate."""
    counts, bads = np.bincount(reading.bins), np.bincount(reading.bins, reading.y)
    ends = [(np.cumsum(counts[tail]), np.cumsum(bads[tail])) for tail in (slice(1, None), slice(None, 0, -1))]
    cases, bad = np.concatenate(ends, axis=1)
    clean = np.flatnonzero(bad < cases * reading.y.mean() / 20)
    return (int(cases[at := clean[cases[clean].argmax()]]), int(bad[at])) if len(clean) else (0, 0)


def single_columns(evidence: Evidence) -> Iterator[Finding]:
    y, rate = evidence.y, evidence.y.mean()
    for reading in evidence.readings if evidence.rarer >= 5 else ():
        stop, suspect = (
            (_DATED_STOP_POWER, _DATED_SUSPECT_POWER) if reading.is_time_enforced else (STOP_POWER, SUSPECT_POWER)
        )
        if reading.power >= suspect:
            by_blankness = abs(auroc(y, np.isnan(reading.values) * 1.0) - 0.5) + 0.5 >= suspect
            kind, subject = (
                ("missingness", "whether it is filled") if by_blankness else ("gives_outcome", reading.subject)
            )
            words = f"{subject} alone predicts the outcome with AUROC {reading.power:.3f}"
            yield accusation(evidence, reading, kind, "stop" if reading.power >= stop else "suspect", words)
            continue
        cases, bads, is_blankness = _bad_pocket(reading)
        if cases >= 10 and special.bdtrc(bads - 1, cases, rate) < 1e-7 and rate < 0.6:
            # A strong honest score also ends in a pure tail, but it gets there gradually.
            is_sharp = reading.power < 0.5 + bads / y.sum() / 2 + 0.08
            is_large = bads >= max(_LARGE_POCKET * y.sum(), _FEWEST_TO_STOP)
            if is_sharp and (is_large or not reading.is_time_enforced):
                which = (
                    "picked out by whether it is filled"
                    if is_blankness
                    else f"with certain values of {reading.subject}"
                )
                words = (
                    f"{bads:,} of the {cases:,} cases {which} are bad ({bads / y.sum():.0%} of all bads), "
                    f"against {rate:.1%} overall"
                )
                severity: Severity = "stop" if is_large and not reading.is_time_enforced else "suspect"
                yield accusation(evidence, reading, "missingness" if is_blankness else "bad_pocket", severity, words)
        elif reading.is_plain and not reading.node.is_categorical and reading.power < 0.82:
            cases, bads = _good_pocket(reading)
            if cases >= 0.15 * len(y) and cases * rate >= 50:
                words = (
                    f"only {bads:,} of the {cases:,} cases at one end of its range are bad, "
                    f"where {cases * rate:,.0f} are expected"
                )
                yield accusation(evidence, reading, "good_pocket", "suspect", words)


def pairs(evidence: Evidence) -> Iterator[Finding]:
    """Two amounts that move together, like due and paid, can give the outcome away in their ratio or difference."""
    plain = [r for r in evidence.numbers if not r.is_time_enforced and r.power < SUSPECT_POWER and r.bins.max() > 8][
        :400
    ]
    if len(plain) < 2 or evidence.rarer < 10:
        return
    ranked = np.stack([ranks(reading.values[:_PAIR_ROWS]) for reading in plain])
    closeness = np.triu(np.abs(ranked @ ranked.T), 1)
    few = max(_PAIR_ROWS, 100 * len(evidence.y) // evidence.rarer)
    for at in np.argsort(-closeness, axis=None, kind="stable")[: min(_MOST_PAIRS, np.count_nonzero(closeness))]:
        one, other = sorted((plain[at // len(plain)], plain[at % len(plain)]), key=lambda reading: -reading.power)
        with np.errstate(all="ignore"):
            made = {"ratio to": one.values / other.values, "difference from": one.values - other.values}
        for how, values in made.items():
            if power_of(bin_numbers(values[:few]), evidence.y[:few]) < SUSPECT_POWER:
                continue
            power = power_of(bin_numbers(values), evidence.y)
            words = f"its {how} {other.column} predicts the outcome with AUROC {power:.3f}"
            yield accusation(evidence, one, "pair", "stop" if power >= STOP_POWER else "suspect", words)
            if is_as_likely(evidence, one, other):
                words = f"with {one.column}, it predicts the outcome with AUROC {power:.3f}"
                yield accusation(evidence, other, "pair", "suspect", words)


def is_as_likely(evidence: Evidence, stronger: ColumnValues, other: ColumnValues) -> bool:
    """Whether two columns of one leak are too close in power to tell which was written later."""
    return bool(stronger.power - other.power < 0.1 + 1 / np.sqrt(evidence.rarer))


def out_of_line(evidence: Evidence, found: list[Finding]) -> Iterator[Finding]:
    """In a table that is known to hold later values, a column far stronger than all its honest-looking neighbours."""
    doubted = {(finding.table, finding.column) for finding in found if finding.severity != "note"}
    for table in {finding.table for finding in found if finding.severity == "stop" or finding.kind == "updated_later"}:
        rest = [r for r in evidence.readings if r.is_plain and r.table == table and (table, r.column) not in doubted]
        rest.sort(key=lambda reading: -reading.power)
        for count in range(1, min(4, len(rest) - 3)):
            if rest[count - 1].power >= 0.78 and rest[count - 1].power - 0.5 > 1.8 * (rest[count].power - 0.5):
                for reading in rest[:count]:
                    words = (
                        f"AUROC {reading.power:.3f}, against {rest[count].power:.3f} for the next column, "
                        "in a table that holds later values"
                    )
                    yield accusation(evidence, reading, "out_of_line", "suspect", words)
                break
