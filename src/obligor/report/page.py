"""The report as one self-contained page."""

from typing import Any

import polars as pl
from jinja2 import Environment, PackageLoader

from obligor.report import charts, verdict
from obligor.report.formats import breakable, figure, numbered, shortened

_TEMPLATES = Environment(loader=PackageLoader("obligor.report"), autoescape=True, trim_blocks=True, lstrip_blocks=True)
_TEMPLATES.filters |= {each.__name__: each for each in (figure, breakable, shortened, numbered)}


def render(template: str, title: str, summary: dict[str, Any], tables: dict[str, pl.DataFrame]) -> str:
    page = _TEMPLATES.get_template(template)
    return page.render(title=title, s=summary, tables=tables, charts=charts, verdict=verdict)
