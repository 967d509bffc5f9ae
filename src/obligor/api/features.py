"""Features without a model."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import polars as pl

from obligor.cases.sample import load_cases
from obligor.engine.core import Engine, Matrix
from obligor.engine.program import Program
from obligor.errors import SpecError
from obligor.execution.context import ExecutionContext, ExecutionOptions
from obligor.execution.progress import notice, step
from obligor.features.plan import Node
from obligor.features.proposal import propose
from obligor.spec import Spec, SpecLike, load_spec

if TYPE_CHECKING:
    from obligor.model.scorer import Model

_MATRIX_COPIES = 4  # While it becomes a frame and is written, with room for the tables.


def build_features(
    spec: SpecLike | Any, cases: Any = None, tables: Any = None, **options: Unpack[ExecutionOptions]
) -> pl.DataFrame:
    """Compute the features that a spec proposes, or those that a model reads. The target is never read.

    Parameters
    ----------
    spec
        A TOML file, a dictionary or a `Spec`; or a model, or its folder.
    cases, tables
        With a model: the cases, and sources by table name, as for `Model.predict`.
    **options
        `memory`, `scratch` and `spark`, as for `fit`.

    Returns
    -------
    polars.DataFrame
        The id columns, then one column for each feature.

    Examples
    --------
    >>> "transactions.amount.sum.all" in obligor.build_features("spec.toml").columns
    True
    """
    with ExecutionContext(**options) as context:
        engine, nodes = planned(spec_or_model(spec), cases, tables, context)
        return engine.database.ids.hstack(engine.compute(nodes).to_frame().get_columns())


def spec_or_model(given: SpecLike | Any) -> Spec | Model:
    if isinstance(given, str | os.PathLike) and Path(given).is_dir():
        from obligor.model.scorer import load  # A spec's features need none of the learners' libraries.

        return load(given)
    return given if hasattr(given, "manifest") else load_spec(given)  # type: ignore[return-value]


def planned(spec: Spec | Model, cases: Any, tables: Any, context: ExecutionContext) -> tuple[Engine, list[Node]]:
    step("Reading the tables")
    if not isinstance(spec, Spec):
        engine, nodes = spec.plan.open(cases, tables, context=context), spec.plan.features
    elif cases is not None or tables:
        raise SpecError("other cases or tables go with a model; with a spec, change its sources")
    else:
        engine, _ = load_cases(spec, context)
        nodes = (proposal := propose(engine)).nodes
        for note in [*engine.database.notes, *proposal.notes]:
            notice(note)
    step(f"Computing {len(nodes):,} features for {engine.database.cases.height:,} cases")
    return engine, nodes


def feature_batches(engine: Engine, nodes: list[Node], context: ExecutionContext) -> Iterator[pl.DataFrame]:
    """The rows of `build_features`: all at once where they fit, as that is faster."""
    ids, program, done = engine.database.ids, Program(nodes, engine.database.schema), 0
    is_small = not context.is_in_use and _MATRIX_COPIES * 4 * len(nodes) * ids.height < context.memory
    is_small |= not nodes
    for frame in [engine.compute(program).to_frame()] if is_small else engine.in_batches(program, Matrix.to_frame):
        yield (ids if is_small else ids.slice(done, frame.height)).hstack(frame.get_columns())
        done += frame.height


def descriptions(nodes: list[Node]) -> pl.DataFrame:
    return pl.DataFrame({"feature": [node.name for node in nodes], "description": [node.description for node in nodes]})
