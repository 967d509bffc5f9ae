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


def audit_spec(spec: SpecLike, cases: Any = None, **options: Unpack[ExecutionOptions]) -> Audit:
    """Look for leaks in a spec's data, as every fit does first.

    Parameters
    ----------
    spec
        A TOML file, a dictionary or a `Spec`.
    cases
        A file or a frame of cases to be scored, to compare with the training cases.
    **options
        `memory`, `scratch` and `spark`, as for `fit`.

    Returns
    -------
    Audit
        Its `findings`, of which `stops` would end a fit.

    Examples
    --------
    >>> len(obligor.audit_spec("spec.toml", "new_applications.csv").stops)
    0
    """
    step("Reading the tables")
    with ExecutionContext(**options) as context:
        sample, scoring = load_sample(load_spec(spec), 0, context), None
        if cases is not None:
            database = sample.database
            present = set(map(fold, columns_of(database.spec.cases.at(cases))))
            shared = [
                name for name in database.cases.columns if fold(name) in present and name != database.spec.cases.target
            ]
            scoring = Engine(read_tables(database.spec, database.schema, {CASES: shared}, {CASES: cases}))
        step("Auditing")
        return audit(sample, scoring)
