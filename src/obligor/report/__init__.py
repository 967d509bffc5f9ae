"""Results in, pages out. Nothing is computed here."""

import io
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from obligor.errors import DataError
from obligor.execution.notebook import framed
from obligor.report.page import render
from obligor.tables.writing import replacing, write_workbook


@dataclass(repr=False)
class Report:
    title: str
    summary: dict[str, Any]
    tables: dict[str, pl.DataFrame]
    template: str = "report.html"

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
        write_workbook(
            sheets | {name: table for name, table in self.tables.items() if table.height}, buffer := io.BytesIO()
        )
        return buffer.getvalue()

    def to_json(self) -> str:
        return json.dumps(
            self.summary | {"tables": {name: table.to_dicts() for name, table in self.tables.items()}},
            indent=1,
            default=str,
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page, the workbook or the JSON, by the file's ending."""
        forms = {
            ".html": lambda: self.to_html().encode(),
            ".xlsx": self.to_excel,
            ".json": lambda: self.to_json().encode(),
        }
        if (form := forms.get(Path(path).suffix.lower())) is None:
            raise DataError(f"cannot write {path}: a report's name must end in {', '.join(forms)}")
        with replacing(Path(path)) as draft:
            draft.write_bytes(form())


def _flat(summary: dict[str, Any], key: str) -> list[tuple[str, float | None]]:
    return [(f"{key}.{name}", value) for name, value in (summary.get(key) or {}).items() if not isinstance(value, str)]


def documents(report: Report) -> dict[str, bytes]:
    """The files that go in a model's folder."""
    return {"report.html": report.to_html().encode(), "report.xlsx": report.to_excel()}
