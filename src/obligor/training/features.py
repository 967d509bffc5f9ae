"""Features without a model."""

import os
from pathlib import Path
from typing import Any

import polars as pl

from obligor.cases.sample import load_cases
from obligor.errors import SpecError
from obligor.execution.progress import notice, step
from obligor.features.engine import Engine
from obligor.features.plan import Node
from obligor.features.proposal import propose
from obligor.spec import SpecLike, load_spec


def build_features(spec: SpecLike | Any, cases: Any = None, tables: Any = None) -> pl.DataFrame:
    """The id columns, then one column for each proposed feature. The target is never read.

    Given a model (or its folder) and `cases` in place of a spec, exactly that model's inputs for those cases.
    """
    return described_features(spec, cases, tables)[0]


def described_features(spec: SpecLike | Any, cases: Any, tables: Any) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The features' values, and their descriptions."""
    if hasattr(spec, "manifest") or (isinstance(spec, str | os.PathLike) and Path(spec).is_dir()):
        from obligor.model.scorer import Model, load

        plan = (spec if isinstance(spec, Model) else load(spec)).plan  # type: ignore[arg-type]
        return _computed(plan.open(cases, tables), plan.features)
    if cases is not None or tables:
        raise SpecError("other cases or tables go with a model; with a spec, change its sources")
    step("Reading the tables")
    engine, _ = load_cases(load_spec(spec))
    proposal = propose(engine)
    for note in [*engine.database.notes, *proposal.notes]:
        notice(note)
    return _computed(engine, proposal.nodes)


def _computed(engine: Engine, nodes: list[Node]) -> tuple[pl.DataFrame, pl.DataFrame]:
    step(f"Computing {len(nodes):,} features for {engine.database.cases.height:,} cases")
    descriptions = pl.DataFrame(
        {"feature": [node.name for node in nodes], "description": [node.description for node in nodes]}
    )
    return engine.database.ids.hstack(engine.compute(nodes).to_frame().get_columns()), descriptions
