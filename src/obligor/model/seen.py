"""The cases that a model learned from, so that no later job counts its in-sample score for one of them.

Each is kept as salted hashes, with the score that it got from members that had not trained on it.
"""

import hashlib
from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl
from pydantic import BaseModel
from safetensors import numpy as safetensors

from obligor.engine.core import Matrix
from obligor.execution.folders import Attachment
from obligor.features.plan import Field
from obligor.spec import CASES
from obligor.tables.database import Database
from obligor.tables.table import micros

_MOST_FEATURES = 12
_MOST_ALIKE = 3  # Values that more cases share do not identify one, and no model can memorise it by them.


class Identity(BaseModel):
    """What must be equal for two rows to be one case."""

    columns: list[str]
    features: list[str]


class SeenCases(BaseModel):
    identities: list[Identity]
    """A case is known by its id and one feature, which survives a corrected value, or by many features alone."""
    salt: int
    saved: Attachment

    @staticmethod
    def telling_features(sample: Matrix) -> list[str]:
        """The features that best tell cases apart. A column is first if one will do, as histories can be restated."""
        distinct = {node: len(np.unique(row)) for node, row in zip(sample.nodes, sample.values, strict=True)}
        ranked = sorted(distinct, key=lambda node: -distinct[node])
        first = next((node for node in ranked if isinstance(node, Field) and distinct[node] >= 50), ranked[0])
        return list(dict.fromkeys(node.name for node in [first, *ranked]))[:_MOST_FEATURES]

    @classmethod
    def of(cls, database: Database, matrix: Matrix, cases: np.ndarray, log_odds: np.ndarray) -> Self:
        """`matrix` holds these cases' `telling_features`. A score is NaN where every member trained on the case."""
        spec, features = database.spec, list(matrix.row_of)
        time = [spec.cases.time] if spec.cases.time else []
        ids = spec.cases.id or [column for child in spec.children(CASES) for column in spec.tables[child].key]
        ids = list(dict.fromkeys([*ids, *time])) if ids else []
        identities = [Identity(columns=ids, features=features[:1])] if ids else []
        identities.append(Identity(columns=time, features=features))
        salt = int.from_bytes(hashlib.blake2b(matrix.values.tobytes(), digest_size=6).digest())
        hashes = [_hashes(each, salt, database, cases, matrix) for each in identities]
        if ids and len(np.unique(hashes[1])) < 0.9 * len(cases):  # New cases would match by chance.
            del identities[1], hashes[1]
        keys, first, alike = np.unique(np.concatenate(hashes), return_index=True, return_counts=True)
        is_kept = (alike <= _MOST_ALIKE) | bool(ids)
        scores = np.tile(log_odds.astype(np.float32), len(hashes))[first]
        return cls(identities=identities, salt=salt, saved=_packed(keys[is_kept], scores[is_kept]))

    @property
    def features(self) -> list[str]:
        return list(dict.fromkeys(name for identity in self.identities for name in identity.features))

    @cached_property
    def _arrays(self) -> tuple[np.ndarray, np.ndarray]:
        arrays = safetensors.load(self.saved.content)
        return arrays["hashes"], arrays["log_odds"]

    def look_up(self, database: Database, cases: np.ndarray, matrix: Matrix) -> tuple[np.ndarray, np.ndarray]:
        """Whether each of these cases was learned from, and if so its unseen log-odds, or else NaN."""
        (keys, scores), is_seen, log_odds = self._arrays, np.zeros(len(cases), bool), np.full(len(cases), np.nan)
        for identity in reversed(self.identities) if len(keys) else ():
            if set(identity.columns) <= set(database.cases.columns):
                hashes = _hashes(identity, self.salt, database, cases, matrix)
                at = np.searchsorted(keys, hashes).clip(max=len(keys) - 1)
                is_found = keys[at] == hashes
                is_seen[is_found], log_odds[is_found] = True, scores[at[is_found]]
        return is_seen, log_odds

    def rescaled(self, slope: float, intercept: float) -> SeenCases:
        keys, scores = self._arrays
        return SeenCases(identities=self.identities, salt=self.salt, saved=_packed(keys, slope * scores + intercept))


def _packed(hashes: np.ndarray, log_odds: np.ndarray) -> Attachment:
    return Attachment(".safetensors", safetensors.save({"hashes": hashes, "log_odds": log_odds}))


def _hashes(identity: Identity, salt: int, database: Database, cases: np.ndarray, matrix: Matrix) -> np.ndarray:
    """Saved models depend on these values, so they come from no library's hash, which may change with its version."""
    parts = [_column_words(database.cases.columns[name].gather(cases)) for name in identity.columns]
    for name in identity.features:
        if name in matrix.levels:
            parts.append(
                np.append(_text_words(matrix.levels[name]), np.uint64(0))[
                    np.nan_to_num(matrix[name], nan=-1).astype(int)
                ]
            )
        else:
            parts.append(np.where(np.isnan(matrix[name]), np.nan, matrix[name] + 0).astype(np.float32).view(np.uint32))
    state = np.full(len(cases), salt, np.uint64)
    for part in parts:
        state = (state ^ part.astype(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
        state ^= state >> np.uint64(32)
    return state


def _column_words(column: pl.Series) -> np.ndarray:
    """Equal for an id that one format holds as a number and another as text."""
    if column.dtype.is_temporal():
        return micros(column)
    if column.dtype.is_integer():
        return column.fill_null(0).to_numpy()
    text = column.cast(pl.String).fill_null("0")
    distinct = text.unique().to_list()
    return _text_words(distinct)[text.cast(pl.Enum(distinct)).to_physical().to_numpy()]


def _text_words(texts: Sequence[str]) -> np.ndarray:
    def word(text: str) -> int:
        is_number = text.isascii() and text.isdigit() and len(text) < 19
        return int(text) if is_number else int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())

    return np.fromiter(map(word, texts), np.uint64, len(texts))
