"""What each case earned or lost, by the spec's `[decision]`."""

import numpy as np
import polars as pl

from obligor.errors import DataError, SpecError, did_you_mean
from obligor.spec import Spec
from obligor.tables.database import Database
from obligor.tables.expressions import evaluate, inputs
from obligor.tables.table import floats
from obligor.validation.targets import Targets

_BAD = "bad"


def profit_columns(spec: Spec) -> list[str]:
    return [name for name in inputs(spec.decision.profit) if name != _BAD] if spec.decision.profit else []


def profit_of(database: Database, y: np.ndarray) -> np.ndarray | None:
    """None if the spec states no profit, or its columns were not read. Profit is an outcome, so no date is masked."""
    decision, columns = database.spec.decision, database.cases.columns
    if decision.loss_per_bad:
        return np.where(y, -decision.loss_per_bad, decision.gain_per_good)
    if not decision.profit or not columns.keys() >= {*profit_columns(database.spec)}:
        return None
    values = evaluate(decision.profit, {**columns, _BAD: pl.Series(y, dtype=pl.Int64)}, len(y))
    if not values.dtype.is_float():
        raise SpecError("decision.profit: the expression must give a number")
    return floats(values)


def check_profit(database: Database, targets: Targets) -> None:
    """A cut-off may be chosen by profit, so every case of a fit needs one."""
    for name in profit_columns(database.spec):
        if name not in database.cases.columns:
            raise SpecError(
                f"decision.profit: no column {name!r}; {did_you_mean(name, [*database.cases.columns, _BAD])}"
            )
    if targets.profit is not None and (is_unknown := np.isnan(targets.profit)).any():
        raise DataError(
            f"decision.profit is unknown for {is_unknown.sum():,} of the cases, such as "
            f"{database.ids.row(int(is_unknown.argmax()), named=True)}; say what a blank stands for with COALESCE"
        )
