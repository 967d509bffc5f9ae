"""Tables that are made at fit and kept with the model: earlier outcomes, and embeddings."""

import numpy as np
import polars as pl

from obligor.cases.labels import are_strays
from obligor.engine.clock import Clock
from obligor.errors import DataError
from obligor.spec import Spec, TableBlock
from obligor.tables.database import Database
from obligor.tables.dates import shifted
from obligor.tables.roles import time_column
from obligor.tables.table import micros

OUTCOME, OUTCOME_TIME = "outcome", "outcome_known"


def as_ordinary_tables(spec: Spec) -> Spec:
    """The spec under which the made tables are read like any other."""
    tables = dict(spec.tables)
    for name, link in spec.tables.items():
        if link.outcomes:
            # An outcome is known at the very end of its horizon, so a case at that moment may see it.
            tables[name] = link.model_copy(update={"time": OUTCOME_TIME, "precision": "instant", "same_day": False})
        elif link.embed:
            tables[name] = TableBlock(key=link.key, parent=link.parent)
    return spec.model_copy(update={"tables": tables})


def outcomes(database: Database, link: TableBlock, bad: np.ndarray) -> pl.DataFrame:
    """The labelled cases as a history, each dated when its horizon closed."""
    assert database.cutoffs is not None and database.spec.cases.horizon
    if absent := [own for own in link.key.values() if own not in database.cases.columns]:
        raise DataError(f"a table of earlier outcomes takes its key from the cases, which have no column {absent[0]!r}")
    known = shifted(database.cutoffs, database.spec.cases.horizon).dt.offset_by("-1us")
    known = known.zip_with(known > database.cutoffs, database.cutoffs)  # With a horizon of 0, it would see itself.
    keys = {own: database.cases.columns[own] for own in link.key.values()}
    return pl.DataFrame(keys | {OUTCOME_TIME: known, OUTCOME: bad.astype(float)})


def embedding(database: Database, name: str, seed: int) -> pl.DataFrame:
    """PCA of the cosine similarities between keys, from which items each met before the earliest cutoff."""
    from scipy import sparse
    from scipy.sparse.linalg import LinearOperator, svds

    link, table = database.spec.tables[name], database.tables[name]
    time, keys = time_column(link), list(link.key.values())
    assert time and link.embed and database.cutoffs is not None
    earliest = database.cutoffs.filter(~are_strays(database.cutoffs)).bottom_k(1)
    clock, is_known = Clock(earliest, 1), np.ones(table.height, bool)
    for column, lag in [(time, link.lag), *([(link.known, None)] if link.known else [])]:
        is_known &= micros(table.columns[column]) < clock.limit(table.schema.columns[column].precision, lag=lag)[0]
    met = (
        pl.DataFrame({c: table.columns[c] for c in [*keys, link.embed]})
        .filter(is_known)
        .drop_nulls()
        .unique()
        .sort(pl.all())
    )
    rows, items = (met.select(pl.struct(c).rank("dense") - 1).to_series().to_numpy() for c in (keys, link.embed))
    count = met.n_unique(keys) if met.height else 0
    if count <= link.embed_size + 1:
        raise DataError(f"table {name!r}: only {count} keys have events before the earliest cutoff; lower `embed_size`")
    unit = sparse.csr_array((1 / np.sqrt(np.bincount(rows))[rows], (rows, items)))

    # The matrix of similarities is never formed, as it would grow with the square of the keys.
    def centred_times(vector: np.ndarray) -> np.ndarray:
        similar = unit @ (unit.T @ vector)
        return np.asarray(similar - similar.mean(axis=0))

    similarities = LinearOperator(
        (count, count), matvec=centred_times, rmatvec=lambda v: unit @ (unit.T @ (v - v.mean(axis=0))), dtype=float
    )
    vectors, sizes, _ = svds(similarities, link.embed_size, v0=np.random.default_rng(seed).random(count))
    scores = (vectors * sizes)[:, np.argsort(-sizes)]
    scores *= np.sign(scores[np.abs(scores).argmax(axis=0), np.arange(link.embed_size)])
    distinct = met.select(keys).unique(maintain_order=True)
    return distinct.with_columns(pl.Series(f"e{at + 1}", column) for at, column in enumerate(scores.T))
