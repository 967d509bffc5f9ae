"""The audit on its own."""

from typing import Any, Unpack

from obligor.audit import audit
from obligor.audit.findings import Audit
from obligor.cases.sample import load_sample
from obligor.engine.core import Engine
from obligor.execution.context import ExecutionContext, ExecutionOptions
from obligor.execution.progress import step
from obligor.sources.frames import fold
from obligor.sources.pieces import columns_of
from obligor.spec import CASES, SpecLike, load_spec
from obligor.tables.loading import read_tables


def audit_spec(spec: SpecLike, cases: Any = None, **context: Unpack[ExecutionOptions]) -> Audit:
    """Look for leaks in a spec's data.

    `cases` is a file or frame of cases to score, to compare with the training cases.
    """
    step("Reading the tables")
    with ExecutionContext(**context) as place:
        sample, scoring = load_sample(load_spec(spec), 0, place), None
        if cases is not None:
            database = sample.database
            present = set(map(fold, columns_of(database.spec.cases.at(cases))))
            shared = [
                name for name in database.cases.columns if fold(name) in present and name != database.spec.cases.target
            ]
            scoring = Engine(read_tables(database.spec, database.schema, {CASES: shared}, {CASES: cases}))
        step("Auditing")
        return audit(sample, scoring)
