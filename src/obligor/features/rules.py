"""The rules of `[decision]`, as conditions that the engine computes beside a model's features."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from obligor.engine.core import Engine, Matrix
from obligor.errors import SpecError
from obligor.features.declared import find_features
from obligor.features.plan import Formula, Node
from obligor.features.profile import field_of
from obligor.sources.frames import matches
from obligor.spec import CASES
from obligor.tables.expressions import inputs
from obligor.tables.roles import roles, with_inputs


@dataclass(frozen=True)
class Rule:
    name: str
    decision: Literal["decline", "refer"]
    condition: Formula

    def holds(self, matrix: Matrix) -> np.ndarray:
        return np.asarray(matrix[self.condition.name] == 1)

    def is_unknown(self, matrix: Matrix) -> np.ndarray:
        return np.asarray(np.isnan(matrix[self.condition.name]))


def declared_rules(engine: Engine, known: dict[str, Node]) -> list[Rule]:
    """A rule may read any `known` feature, and also a column of the cases that the model ignores."""
    database, spec = engine.database, engine.database.spec
    barred = roles(spec, CASES).labelling
    columns = [
        field_of(database, CASES, name)
        for name in database.cases.schema.columns
        if not any(matches(each, barred) for each in with_inputs(spec.cases.derive, [name]))
    ]
    known, rules = {node.name: node for node in columns} | known, []
    for decision, name, sql in spec.decision.rules:
        where = f"decision.{decision}.{name!r}"
        if secret := [column for column in inputs(sql) if matches(column, barred)]:
            raise SpecError(f"{where}: {secret[0]!r} is an outcome, a weight or protected, so no rule may read it")
        parts = tuple(find_features([each], known, where)[0] for each in inputs(sql))
        rules.append(Rule(name, decision, Formula(where, sql, parts)))
    values = engine.compute([rule.condition for rule in rules], np.arange(min(database.cases.height, 1000))).values
    for rule, row in zip(rules, values, strict=True):
        if not np.isin(row[~np.isnan(row)], (0, 1)).all():
            raise SpecError(
                f"{rule.condition.name}: {rule.condition.sql!r} is not a condition; compare it with something"
            )
    return rules
