"""What the audit reports."""

import json
from dataclasses import asdict, dataclass
from html import escape
from typing import Literal

from obligor.errors import AuditStop
from obligor.execution.notebook import as_table
from obligor.spec import Spec
from obligor.spec.loading import place

Severity = Literal["stop", "suspect", "note"]
SEVERITIES: tuple[Severity, ...] = ("stop", "suspect", "note")


@dataclass(frozen=True)
class Finding:
    kind: str
    severity: Severity
    table: str
    column: str
    evidence: str
    remedy: str


@dataclass(repr=False)
class Audit:
    findings: list[Finding]
    spec: Spec

    @property
    def stops(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "stop"]

    def to_json(self) -> str:
        return json.dumps({"findings": [asdict(finding) for finding in self.findings]}, indent=1)

    def __str__(self) -> str:
        lines = [
            f"{f.severity:8}{f.table}.{f.column} ({f.kind})\n{'':8}{f.evidence}\n{'':8}{f.remedy}"
            for f in self.findings
        ]
        return "\n".join(lines or ["The audit found nothing."]) + (self._advice and f"\n\n{self._advice}")

    __repr__ = __str__

    def _repr_html_(self) -> str:
        rows = [(f.severity, f"{f.table}.{f.column}", f.evidence, f.remedy) for f in self.findings]
        found = (
            as_table(("Severity", "Column", "Evidence", "Remedy"), rows) if rows else "<p>The audit found nothing.</p>"
        )
        return found + (self._advice and f"<pre>{escape(self._advice)}</pre>")

    @property
    def _advice(self) -> str:
        return f"A fit would stop. To go on, paste into the spec:\n\n{self.lines_to_paste()}" if self.stops else ""

    def lines_to_paste(self) -> str:
        """Each block's whole `ignore` line, with the columns in doubt added."""
        blocks = []
        for table in dict.fromkeys(finding.table for finding in self.stops):
            block = self.spec.blocks[table]
            doubted = [f.column for f in self.findings if f.table == table and f.severity != "note"]
            stopped = [finding.column for finding in self.stops if finding.table == table]
            ignore, trust = (
                json.dumps(list(dict.fromkeys(names)), ensure_ascii=False)
                for names in ([*block.ignore, *doubted], [*block.trust, *stopped])
            )
            blocks.append(
                f"# In {place(table)}:\nignore = {ignore}\n# or, "
                f"only for columns that you vouch were known at the cutoff:\n# trust = {trust}"
            )
        return "\n\n".join(blocks)

    def raise_if_stopped(self) -> None:
        if self.stops:
            listed = "".join(
                f"\n  - {f.severity}: {f.table}.{f.column}: {f.evidence}" for f in self.findings if f.severity != "note"
            )
            raise AuditStop(
                f"the audit found columns that seem to know the outcome:{listed}\n\n{self.lines_to_paste()}"
            )
