"""Features without a model."""

import os
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial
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
    spec: SpecLike | Any,
    cases: Any = None,
    tables: Any = None,
    *,
    allow_stale: Collection[str] = (),
    **options: Unpack[ExecutionOptions],
) -> pl.DataFrame:
    """Compute the features that a spec proposes, or those that a model reads. The target is never read.

    Parameters
    ----------
    spec
        A TOML file, a dictionary or a `Spec`; or a model, or its folder.
    cases, tables, allow_stale
        With a model: as for `Model.predict`.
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
        return planned(spec_or_model(spec), cases, tables, allow_stale, context).whole()


def spec_or_model(given: SpecLike | Any) -> Spec | Model:
    if isinstance(given, str | os.PathLike) and Path(given).is_dir():
        from obligor.model.scorer import load  # A spec's features need none of the learners' libraries.

        return load(given)
    return given if hasattr(given, "manifest") else load_spec(given)  # type: ignore[return-value]


@dataclass
class FeatureJob:
    engine: Engine
    nodes: list[Node]
    program: Program
    to_frame: Callable[[Matrix], pl.DataFrame] = Matrix.to_frame

    def whole(self) -> pl.DataFrame:
        return self.engine.database.ids.hstack(self.to_frame(self.engine.compute(self.program)).get_columns())

    def batches(self, context: ExecutionContext) -> Iterator[pl.DataFrame]:
        """The rows of `whole`: all at once where they fit, as that is faster."""
        ids, done = self.engine.database.ids, 0
        is_small = not context.is_in_use and _MATRIX_COPIES * 4 * len(self.nodes) * ids.height < context.memory
        if is_small or not self.nodes:
            yield self.whole()
            return
        for frame in self.engine.in_batches(self.program, self.to_frame):
            yield ids.slice(done, frame.height).hstack(frame.get_columns())
            done += frame.height


def planned(
    spec: Spec | Model, cases: Any, tables: Any, allow_stale: Collection[str], context: ExecutionContext
) -> FeatureJob:
    step("Reading the tables")
    if not isinstance(spec, Spec):
        engine = spec.plan.open(cases, tables, allow_stale=allow_stale, context=context)
        job = FeatureJob(engine, spec.plan.features, spec.plan.program)
        if spec.manifest.scorecard:  # Its SQL reads this table, and must give the same points.
            job.program, job.to_frame = spec.program, partial(spec.manifest.scorecard.features, spec.screen)
    elif cases is not None or tables:
        raise SpecError("other cases or tables go with a model; with a spec, change its sources")
    else:
        engine, _ = load_cases(spec, context)
        proposal = propose(engine)
        job = FeatureJob(engine, proposal.nodes, Program(proposal.nodes, engine.database.schema))
        for note in [*engine.database.notes, *proposal.notes]:
            notice(note)
    step(f"Computing {len(job.nodes):,} features for {engine.database.cases.height:,} cases")
    return job


def descriptions(nodes: list[Node]) -> pl.DataFrame:
    return pl.DataFrame({"feature": [node.name for node in nodes], "description": [node.description for node in nodes]})
