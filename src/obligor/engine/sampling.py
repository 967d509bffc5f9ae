"""The sample of cases and rows that feature proposal and the audit look at."""

import numpy as np

from obligor.tables.database import Database

_SAMPLE_CASES = 20_000
SAMPLE_ROWS = 150_000


def sample_cases(database: Database, cases: np.ndarray) -> np.ndarray:
    """Some of the cases, in an order that depends on their ids and not on the file."""
    hashes = database.ids.hash_rows().to_numpy()[cases]
    lowest = np.flatnonzero(hashes <= np.uint64(min(2**64 - 1, 2**64 * _SAMPLE_CASES // len(cases))))
    lowest = lowest if len(lowest) > 100 else np.arange(len(cases))
    return cases[lowest[np.argsort(hashes[lowest], kind="stable")[: 2 * _SAMPLE_CASES]]]
