"""Categories as numbers."""

import re
from collections.abc import Callable
from functools import lru_cache
from itertools import chain
from typing import ClassVar, Literal, Self

import numpy as np
from scipy import sparse

from obligor.encoders.base import Encoder, EncoderData, group_keys
from obligor.engine.combining import WORD
from obligor.engine.core import Matrix

_WORD_PRIOR = 100


class OneHot(Encoder):
    """A flag for each frequent value."""

    type: Literal["one_hot"] = "one_hot"
    values: list[str] = []
    most: int = 8

    @property
    def outputs(self) -> dict[str, str]:
        gap = "(missing)"
        while gap in self.values:  # A real label may be spelled so too.
            gap = f"({gap})"
        return {f"{self.inputs[0]}.is.{value or gap}": f"{{}}: is {value or 'missing'}" for value in self.values}

    def fit(self, train: EncoderData) -> Self:
        groups, keys = group_keys(train.matrix, self.inputs)
        ranked = sorted(zip((-np.bincount(groups)).tolist(), keys, strict=True))
        frequent = [key for count, key in ranked[: self.most] if -count >= max(3, len(groups) / 300)]
        return self.model_copy(update={"values": frequent[1:] if len(keys) == 2 else frequent})

    def transform(self, matrix: Matrix) -> np.ndarray:
        codes, levels = matrix[self.inputs[0]], matrix.levels[self.inputs[0]]
        wanted = np.array([levels.index(value) if value in levels else -2 if value else -1 for value in self.values])
        return np.asarray(np.where(np.isnan(codes), -1, codes) == wanted[:, None], np.float32)


class TargetEncoder(Encoder):
    """Each value's bad rate against the overall one, shrunk by how little the values really differ."""

    reads_target: ClassVar[bool] = True

    type: Literal["response"] = "response"
    lifts: dict[str, float] = {}
    prior_cases: float | None = None

    @property
    def outputs(self) -> dict[str, str]:
        return {f"{' & '.join(self.inputs)}.response": "{}: bad rate of its value"}

    def fit(self, train: EncoderData) -> Self:
        return self.fit_transform(train)[0]

    def fit_transform(self, train: EncoderData) -> tuple[Self, np.ndarray]:
        groups, keys = group_keys(train.matrix, self.inputs)
        (rows, counts, excess), rate = _tally(groups, train.y, train.counts, len(keys)), train.targets.mean(train.y)
        noise = rate * (1 - rate)
        between = ((excess**2 / counts).sum() - (len(keys) - 1) * noise) / counts.sum()
        prior = self.prior_cases or float(np.clip(noise / max(between, 1e-12), 5, 300))

        def lifts_of(rows: np.ndarray, counts: np.ndarray, excess: np.ndarray) -> np.ndarray:
            # Lone cases are left out: they say next to nothing, and would put single outcomes in the model.
            return np.where(rows > 1, excess / (counts + prior), 0)

        lifts, out = lifts_of(rows, counts, excess), _cross_fitted(train, groups, lifts_of)
        kept = {keys[at]: float(lifts[at]) for at in np.flatnonzero(rows > 1)}
        return self.model_copy(update={"lifts": kept, "prior_cases": prior}), out

    def transform(self, matrix: Matrix) -> np.ndarray:
        groups, keys = group_keys(matrix, self.inputs)
        return np.array([[self.lifts.get(key, 0.0) for key in keys]])[:, groups]


class TextTargetEncoder(Encoder):
    """Free text as the summed evidence of its words, each word's bad rate shrunk toward the overall one."""

    reads_target: ClassVar[bool] = True

    type: Literal["words"] = "words"
    lifts: dict[str, float] = {}

    @property
    def outputs(self) -> dict[str, str]:
        return {f"{self.inputs[0]}.words": "{}: bad rate of its words"}

    def fit(self, train: EncoderData) -> Self:
        return self.fit_transform(train)[0]

    def fit_transform(self, train: EncoderData) -> tuple[Self, np.ndarray]:
        groups, texts = group_keys(train.matrix, self.inputs)
        found = list(map(_words, texts))
        number = {word: at for at, word in enumerate(dict.fromkeys(chain(*found)))}
        used = np.fromiter(map(number.__getitem__, chain(*found)), int)
        has = sparse.csr_array((np.ones(len(used)), used, np.cumsum([0, *map(len, found)])), (len(texts), len(number)))

        def word_lifts(rows: np.ndarray, counts: np.ndarray, excess: np.ndarray) -> np.ndarray:
            return np.where(rows @ has >= 3, excess @ has / (counts @ has + _WORD_PRIOR), 0)

        out = _cross_fitted(train, groups, lambda *tally: has @ word_lifts(*tally))
        lifts = word_lifts(*_tally(groups, train.y, train.counts, len(texts))).tolist()
        return self.model_copy(update={"lifts": {w: lift for w, lift in zip(number, lifts, strict=True) if lift}}), out

    def transform(self, matrix: Matrix) -> np.ndarray:
        groups, texts = group_keys(matrix, self.inputs)
        return np.array([[sum(self.lifts.get(word, 0.0) for word in _words(text)) for text in texts]])[:, groups]


def _tally(groups: np.ndarray, y: np.ndarray, counts: np.ndarray, size: int) -> list[np.ndarray]:
    """Each group's rows, the cases that they count as, and its bads beyond those that the overall rate would give."""
    return [np.bincount(groups, each, size) for each in (None, counts, counts * (y - np.average(y, weights=counts)))]


def _cross_fitted(train: EncoderData, groups: np.ndarray, lifts_of: Callable[..., np.ndarray]) -> np.ndarray:
    """Each case's lift from the other inner folds. It spells no group again, which would be most of the work."""
    out, counts = np.full((1, len(groups)), np.nan), train.counts
    for part in np.unique(train.part):
        if not (inside := train.part == part).all():
            tally = _tally(groups[~inside], train.y[~inside], counts[~inside], groups.max() + 1)
            out[0, inside] = lifts_of(*tally)[groups[inside]]
    return out


@lru_cache(200_000)
def _words(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(re.findall(WORD, text)))
