"""Fitted features that the cases' own columns call for. The choice does not read the target."""

from collections.abc import Iterator

import numpy as np

from obligor.encoders.applicants import SameApplicant
from obligor.encoders.categories import TextTargetEncoder
from obligor.encoders.declared import Planned
from obligor.features.plan import Node
from obligor.features.profile import ColumnProfile
from obligor.features.proposal import Proposal

_MOST_DETAILS = 30


def unasked_encoders(proposal: Proposal, families: list[str], *, is_forward: bool) -> Iterator[Planned]:
    cases = proposal.cases
    for column in cases.labels:
        if "text" in families and column.is_text:
            yield TextTargetEncoder(inputs=[column.field.name]), [column.field]
    if "same_applicant" in families and is_forward and cases.engine.database.spec.cases.horizon:
        steady = [
            c for c in [*cases.numbers, *cases.labels] if c.field.holds != "date" and c.field in proposal.family_of
        ]
        for table in dict.fromkeys(column.field.table for column in steady):
            details = [column for column in steady if column.field.table == table][:_MOST_DETAILS]
            if _identify_people(details):
                fields: list[Node] = [column.field for column in details]
                yield SameApplicant(inputs=[field.name for field in fields], table=table), fields


def _identify_people(details: list[ColumnProfile]) -> bool:
    """Whether these columns recur together often, in small sets, and far more than chance would have them."""
    rows = np.nan_to_num(np.stack([column.values for column in details], axis=1), nan=-np.inf)
    sizes = np.unique(rows[~np.isinf(rows).all(axis=1)], axis=0, return_counts=True)[1]
    chance = np.prod([((column.counts[1] / max(column.filled, 1)) ** 2).sum() for column in details])
    return bool(sizes.sum() / 20 < len(sizes) < 0.85 * sizes.sum() and chance * len(rows) < 0.05)
