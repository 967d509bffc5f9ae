"""The OpenAPI description of a request and its answer, with the model's own fields."""

from typing import Any

from pydantic import BaseModel

from obligor.model.reasons import Reason
from obligor.service.scoring import ScoringService
from obligor.service.settings import MOST_CASES, MOST_ROWS
from obligor.spec import CASES

Schema = dict[str, Any]
_PLAIN = ["string", "number", "boolean", "null"]
_HINTS = {
    "number": "A number, or text that spells one.",
    "date": "A date or time.",
    "key": "An id.",
    "category": "A label.",
}


class Score(BaseModel):
    probability: float
    points: int
    grade: str
    decision: str
    reasons: list[Reason]


class Single(Score):
    model: str


class Batch(BaseModel):
    scores: list[Score]
    model: str


class ErrorBody(BaseModel):
    error: str


def _example_row(service: ScoringService, table: str) -> dict[str, Any]:
    """Typical values from the reference, so that the example shows no one's data."""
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
    def rows(name: str) -> list[dict[str, Any]]:
        block = service.plan.spec.blocks.get(name)
        return [] if block is None or block.stack or block.append else [_example_row(service, name)]

    names = [*service.columns, *(part for name in service.columns for part in service.plan.spec.blocks[name].append)]
    return {"case": _example_row(service, CASES), "tables": {name: rows(name) for name in names if name != CASES}}


def _row(service: ScoringService, table: str, columns: list[str]) -> Schema:
    block = service.plan.spec.blocks.get(table)
    columns = [] if block is None or block.stack or block.append else columns
    described = {
        name: {"type": _PLAIN, "description": _HINTS[service.plan.types.tables[table].columns[name].kind]}
        for name in columns
    }
    return {"type": "object", "properties": described, "required": columns, "additionalProperties": {"type": _PLAIN}}


def request_body(service: ScoringService) -> Schema:
    lists = {
        name: {"type": "array", "maxItems": MOST_ROWS, "items": _row(service, name, service.columns.get(name, []))}
        for name in service.table_names
    }
    required = [name for name in service.columns if name != CASES and name not in service.resident.needed]
    tables = {"type": "object", "properties": lists, "required": required, "additionalProperties": False}
    case = _row(service, CASES, service.columns[CASES])
    forms = {"case": case, "cases": {"type": "array", "minItems": 1, "maxItems": MOST_CASES, "items": case}}
    if service.settings.cases:
        forms["id"] = _row(service, CASES, service.plan.spec.cases.id)
    choices = [
        {
            "type": "object",
            "properties": {form: schema, "tables": tables},
            "required": [form, *["tables"] * bool(required)],
            "additionalProperties": False,
        }
        for form, schema in forms.items()
    ]
    return {
        "required": True,
        "content": {"application/json": {"schema": {"oneOf": choices}, "example": example(service)}},
    }
