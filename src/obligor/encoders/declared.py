"""The fitted features that a spec asks for, and the plain features that they read."""

from collections.abc import Sequence

from obligor.encoders import AnyEncoder
from obligor.encoders.categories import TargetEncoder
from obligor.encoders.groups import Frequency, Rank, ZScore
from obligor.encoders.models import Imputed, Neighbours, RowModel
from obligor.errors import SpecError, did_you_mean
from obligor.features.declared import fields_of, find_features
from obligor.features.plan import Field, Node, Pick
from obligor.features.profile import field_of
from obligor.features.proposal import Proposal
from obligor.spec import CASES
from obligor.spec.settings import FittedFeature
from obligor.tables.database import Database

Planned = tuple[AnyEncoder, list[Node]]
_WHERE = "[[features.fitted]]"
_ROW_MODEL_ROWS = 12
_MOST_PREDICTORS = 100


def latest_picks(table: str, columns: Sequence[Node | None], rows: int) -> list[Node]:
    """Row by row, latest first. `None` stands for the row's age."""
    return [Pick(table, column, position=position + 1) for position in range(rows) for column in columns]


def row_model(table: str, columns: list[Node], rows: int | None = None) -> Planned:
    picks = latest_picks(table, [*columns, None], rows or _ROW_MODEL_ROWS)
    return RowModel(inputs=[pick.name for pick in picks], table=table, width=len(columns) + 1), picks


def declared_encoders(database: Database, proposal: Proposal) -> list[Planned]:
    known = proposal.known | _grouping_fields(database, proposal)
    return [
        planned for asked in database.spec.features.fitted for planned in _planned(asked, database, proposal, known)
    ]


def _grouping_fields(database: Database, proposal: Proposal) -> dict[str, Node]:
    """Ids and groups may form the groups, though they are not features themselves.

    As float32 numbers, ids of over seven digits would merge. So they are labels, unless their size is needed too.
    """
    cases = database.spec.cases
    names = [name for name in [*cases.id, *cases.entity, cases.group] if name and name != cases.time]
    fields = {field.name: field for field in (field_of(database, CASES, name) for name in names)}
    sized = set(proposal.known)
    for asked in database.spec.features.fitted:
        if asked.band or asked.kind == "impute":
            sized |= {node.name for node in find_features(asked.within, proposal.known | fields, _WHERE)}
    return {
        name: Field(CASES, field.column, "label") if field.holds == "number" and name not in sized else field
        for name, field in fields.items()
    }


def _numbers(nodes: list[Node], kind: str) -> list[Node]:
    if labels := [node.name for node in nodes if node.is_categorical]:
        raise SpecError(f"{_WHERE}: {kind} needs numbers, but {labels[0]} holds categories")
    return nodes


def _planned(asked: FittedFeature, database: Database, proposal: Proposal, known: dict[str, Node]) -> list[Planned]:
    if asked.peers and asked.kind not in ("frequency", "zscore", "rank"):
        raise SpecError(f"{_WHERE}: `peers` goes with frequency, zscore and rank, which need no labels")
    if asked.kind == "row_model":
        dated = [name for name, link in database.spec.tables.items() if link.is_dated]
        if asked.table is None or asked.table not in dated:
            raise SpecError(f"{_WHERE}: row_model needs a dated `table`; {did_you_mean(asked.table, dated)}")
        fields: dict[str, Node] = dict(fields_of(database, asked.table))
        columns = find_features(asked.columns, fields, _WHERE) or [
            field for field in fields.values() if not field.is_categorical
        ]
        return [row_model(asked.table, _numbers(columns, asked.kind), asked.k)]
    columns, within = find_features(asked.columns, proposal.known, _WHERE), find_features(asked.within, known, _WHERE)
    if not columns:
        raise SpecError(f"{_WHERE}: {asked.kind} needs `columns`")
    if asked.kind not in ("response", "frequency"):
        _numbers(columns, asked.kind)
    if asked.kind == "neighbours":
        return [(Neighbours(inputs=[node.name for node in columns], k=asked.k or 100), columns)]
    planned: list[Planned] = []
    for column in columns:
        if asked.kind == "impute":
            others: list[Node] = [
                node
                for node in proposal.nodes
                if isinstance(node, Field) and not node.is_categorical and node != column
            ]
            if not (
                within := _numbers(find_features(asked.within, known, _WHERE), asked.kind) or others[:_MOST_PREDICTORS]
            ):
                raise SpecError(f"{_WHERE}: there are no other numbers to estimate {column.name} from")
        inputs = [column, *within]
        names = [node.name for node in inputs]
        if asked.kind in ("response", "impute"):
            planned.append(((TargetEncoder if asked.kind == "response" else Imputed)(inputs=names), inputs))
        else:
            kind: type[Frequency | ZScore | Rank] = {"frequency": Frequency, "zscore": ZScore, "rank": Rank}[asked.kind]  # type: ignore[assignment]
            planned.append((kind(inputs=names, band=asked.band, from_peers=asked.peers), inputs))
    return planned
