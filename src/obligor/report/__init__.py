"""Results in, tables and pages out."""

import json
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from obligor.errors import DataError
from obligor.execution.files import replacing
from obligor.execution.notebook import framed
from obligor.report.page import render
from obligor.sources.outputs import check_output
from obligor.sources.writing import workbook_of


@dataclass(repr=False)
class Report:
    title: str
    summary: dict[str, Any]
    tables: dict[str, pl.DataFrame]
    template: str = "report.html"
    inputs: list[str] = field(default_factory=list)
    """The paths that it was made from, which `save` will not replace."""

    def to_html(self) -> str:
        return render(
            self.template,
            self.title,
            self.summary,
            {name: table for name, table in self.tables.items() if table.height},
        )

    def __repr__(self) -> str:
        return f"<obligor.Report: {self.title}, with the tables {', '.join(self.tables)}>"

    def _repr_html_(self) -> str:
        return framed(self.to_html())

    def to_excel(self) -> bytes:
        figures = [
            (name, value)
            for key in ("score", "headline", "trend", "ageing", "comparison")
            for name, value in _flat(self.summary, key)
        ]
        sheets = {
            "Figures": pl.DataFrame(figures, {"figure": pl.String, "value": pl.Float64}, orient="row"),
            "Waterfall": pl.DataFrame(list(self.summary["waterfall"].items()), ["step", "cases"], orient="row"),
        }
        return workbook_of(sheets | {name: table for name, table in self.tables.items() if table.height})

    def to_json(self) -> str:
        return json.dumps(
            self.summary | {"tables": {name: table.to_dicts() for name, table in self.tables.items()}},
            indent=1,
            default=str,
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page, the workbook or the JSON, by the file's ending."""
        check_report_path(Path(path), self.inputs)
        content = _FORMS[Path(path).suffix.lower()](self)
        with replacing(Path(path)) as draft:
            draft.write_bytes(content.encode() if isinstance(content, str) else content)


_FORMS: dict[str, Callable[[Report], str | bytes]] = {
    ".html": Report.to_html,
    ".xlsx": Report.to_excel,
    ".json": Report.to_json,
}


def check_report_path(path: Path, inputs: Iterable[str]) -> None:
    if path.suffix.lower() not in _FORMS:
        raise DataError(f"cannot write {path}: a report's name must end in {', '.join(_FORMS)}")
    check_output(path, inputs)


def _flat(summary: dict[str, Any], key: str) -> list[tuple[str, float | None]]:
    return [(f"{key}.{name}", value) for name, value in (summary.get(key) or {}).items() if not isinstance(value, str)]


def documents(report: Report) -> dict[str, bytes]:
    """The files that go in a model's folder."""
    return {"report.html": report.to_html().encode(), "report.xlsx": report.to_excel()}
