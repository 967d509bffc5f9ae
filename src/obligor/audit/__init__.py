"""Leak checks. To add one, write a function of the evidence and list it in CHECKS."""

from dataclasses import replace

from threadpoolctl import threadpool_limits

from obligor.audit import combinations, outcome, structure, timing
from obligor.audit.evidence import Evidence
from obligor.audit.findings import SEVERITIES, Audit, Finding
from obligor.cases.sample import Sample
from obligor.engine.core import Engine
from obligor.sources.frames import matches

CHECKS = [
    outcome.single_columns,
    outcome.pairs,
    timing.later_dates,
    timing.undated_tables,
    timing.hidden_clocks,
    timing.drift,
    timing.immature_labels,
    structure.ids_and_order,
    structure.repeats,
    structure.batches,
    structure.orphans,
    structure.against_scoring,
]


def audit(sample: Sample, scoring: Engine | None = None) -> Audit:
    """`scoring` holds cases that the model is meant for, to compare with the training cases."""
    evidence = Evidence(sample, scoring)
    found = [finding for check in CHECKS for finding in check(evidence)]
    with threadpool_limits(1, "blas"):  # On matrices this small, more threads only wait for each other.
        found += list(combinations.combinations(evidence, found))
    found = [_unless_trusted(finding, evidence) for finding in found]
    found += [_unless_trusted(finding, evidence) for finding in outcome.out_of_line(evidence, found)]
    # A column gets its gravest accusation only, and each kind of note once.
    firsts: dict[tuple[str, str, str], Finding] = {}
    for finding in sorted(found, key=lambda finding: SEVERITIES.index(finding.severity)):
        firsts.setdefault((finding.table, finding.column, finding.kind if finding.severity == "note" else ""), finding)
    return Audit(list(firsts.values()), evidence.spec)


def _unless_trusted(finding: Finding, evidence: Evidence) -> Finding:
    if finding.severity == "note" or not matches(finding.column, evidence.spec.blocks[finding.table].trust):
        return finding
    return replace(finding, kind="trusted", severity="note", remedy="None: the spec vouches for it under `trust`.")
