"""The OpenAPI description of a request and its answer, with the model's own fields."""

from typing import Any, Literal

from pydantic import BaseModel

from obligor.model.reasons import Reason
from obligor.service.scoring import ScoringService
from obligor.spec import CASES

Schema = dict[str, Any]


class Score(BaseModel):
    probability: float
    points: int
    grade: str
    decision: Literal["approve", "refer", "decline"]
    flags: list[str]
    reasons: list[Reason]


class Single(Score):
    model: str


class Batch(BaseModel):
    scores: list[Score]
    model: str


class ErrorBody(BaseModel):
    error: str


def _example_row(service: ScoringService, table: str) -> dict[str, Any]:
    """Typical values from the model's monitoring reference, so that the example shows no real customer's data."""
    row: dict[str, Any] = {}
    for name in service.columns[table]:
        column = service.plan.types.tables[table].columns[name]
        usual = service.model.manifest.reference.features.get(f"{table}.{name}")
        is_plain = column.kind == "number" and name not in service.plan.spec.blocks[table].ordered
        if column.kind in ("key", "date"):
            row[name] = 1 if column.kind == "key" else "2024-01-15" if table == CASES else "2023-11-20"
        elif usual and usual.edges and is_plain:
            row[name] = float(f"{usual.edges[len(usual.edges) // 2]:.4g}")
        else:
            row[name] = usual.labels[0] if usual and usual.labels else 0 if is_plain else ""
    return row


def example(service: ScoringService) -> Schema:
    parts = [part for name in service.columns for part in service.plan.spec.blocks[name].append]
    names = [name for name in [*service.columns, *parts] if name != CASES]
    tables = {name: [_example_row(service, name)] if service.formats[name].kinds else [] for name in names}
    return {"case": _example_row(service, CASES), "tables": tables}


def request_body(service: ScoringService) -> Schema:
    """The tables' schema is inlined, because OpenAPI would look for `$defs` at the root of its document."""
    forms = [model.model_json_schema() for model in service.parser.models.values()]
    for form in forms:
        form["properties"]["tables"] = form.pop("$defs")["Tables"]
    content = {"schema": {"oneOf": forms}, "example": example(service)}
    return {"required": True, "content": {"application/json": content}}
