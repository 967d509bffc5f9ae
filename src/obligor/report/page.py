"""The report as one self-contained page."""

from typing import Any

import polars as pl
from jinja2 import Environment, PackageLoader

from obligor.report import charts, verdict

BLANK = "n/a"
_SHARES = ("rate", "predicted", "share", "importance", "weight", "from", "to")


def figure(value: Any, column: str = "") -> str:
    """A value as the reader should see it. The column's name says whether it is a share."""
    if value is None:
        return BLANK
    if isinstance(value, float):
        if set(column.split()).intersection(_SHARES):
            return f"{value:.1%}" if value >= 0.01 or not value else f"{value:.2%}"
        return (
            f"{value:.1f}"
            if column == "seconds"
            else f"{value:.4f}"
            if column in ("AUROC", "log loss", "slope")
            else f"{value:.3f}"
        )
    return f"{value:,}" if isinstance(value, int) else str(value)


def render(template: str, title: str, summary: dict[str, Any], tables: dict[str, pl.DataFrame]) -> str:
    environment = Environment(
        loader=PackageLoader("obligor.report"), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["figure"] = figure
    return environment.get_template(template).render(
        title=title, s=summary, tables=tables, charts=charts, verdict=verdict
    )
