"""A sample of a large table that is enough to decide its types, and whether it is a lookup."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import polars as pl

from obligor.engine.partitions.chunked_sources import ChunkedSource, Portion, working_bytes
from obligor.execution.context import ExecutionContext
from obligor.execution.workers import TO_DRIVER, Keyed, fingerprint
from obligor.sources.frames import Raw, concat, respell
from obligor.spec import Spec
from obligor.tables.loading import spelled_out

_SAMPLE_BYTES = 100 * 2**20  # Of working memory. A smaller table is taken whole.
_FIRST_ROWS, _FILLED_ROWS = 200, 20


def sample_of(spec: Spec, name: str, sources: Mapping[str, Any], context: ExecutionContext) -> Raw:
    chunked = ChunkedSource(spec, name, None, spelled_out(spec, name), context.partition_bytes // 6)
    portions, identity = chunked.portions(sources)
    every = 1 + working_bytes(spec, name, sources, context) // _SAMPLE_BYTES
    identity = fingerprint("survey", identity, every, spec.tables[name].model_dump_json())
    found = context.workers.collect(context.workers.scatter(partial(_sampled, chunked, every), portions, identity))
    return Raw(concat([raw.frame for raw in found]), found[0].separator)


def _sampled(chunked: ChunkedSource, every: int, portion: Portion) -> Keyed:
    for chunk in chunked.chunks(portion):
        frame = chunk.raw.frame
        frame = frame[_rows(frame, list(chunked.spec.tables[chunked.name].key.values()), every)] if every > 1 else frame
        yield TO_DRIVER, Raw(frame, chunk.raw.separator)


def _rows(frame: pl.DataFrame, keys: list[str], every: int) -> pl.Series:
    """Sample all rows of some keys, to reveal repeats, and a few rows of each text column that those leave blank.

    Odd cells are not sought out, as they would then pass for the bulk. Staging refuses them.
    """
    frame = respell(frame, keys)
    present = [frame.get_column(key) for key in keys if key in frame.columns]
    rows = pl.int_range(frame.height, dtype=pl.UInt32, eager=True)
    hashes = pl.DataFrame(present).hash_rows() if len(present) == len(keys) else rows
    found = [rows.head(_FIRST_ROWS), (hashes % every == 0).arg_true().head(4 * frame.height // every + _FIRST_ROWS)]
    sampled = frame[pl.concat(found)]
    for column in frame:
        if column.dtype == pl.String and sampled.get_column(column.name).count() < _FILLED_ROWS:
            found.append(column.is_not_null().arg_true().head(_FILLED_ROWS))
    return pl.concat(found).unique().sort()
