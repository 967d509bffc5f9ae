"""Categories as numbers."""

import re
from collections import Counter, defaultdict
from functools import lru_cache
from typing import ClassVar, Literal, Self

import numpy as np

from obligor.encoders.base import Encoder, EncoderData, group_keys
from obligor.engine.core import Matrix
from obligor.engine.values import WORD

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

    def fit(self, lesson: EncoderData) -> Self:
        groups, keys = group_keys(lesson.matrix, self.inputs)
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

    def fit(self, lesson: EncoderData) -> Self:
        groups, keys = group_keys(lesson.matrix, self.inputs)
        counts, bads, rate = np.bincount(groups), np.bincount(groups, lesson.y), lesson.y.mean()
        noise = rate * (1 - rate)
        between = (((bads - counts * rate) ** 2 / counts).sum() - (len(keys) - 1) * noise) / len(groups)
        prior = self.prior_cases or float(np.clip(noise / max(between, 1e-12), 5, 300))
        lifts = (bads - counts * rate) / (counts + prior)
        # Lone cases are left out: they say next to nothing, and would put single outcomes in the model.
        kept = {key: lift for key, lift, count in zip(keys, lifts.tolist(), counts.tolist(), strict=True) if count > 1}
        return self.model_copy(update={"lifts": kept, "prior_cases": prior})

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

    def fit(self, lesson: EncoderData) -> Self:
        groups, texts = group_keys(lesson.matrix, self.inputs)
        counts, excess = Counter[str](), defaultdict[str, float](float)
        residuals = np.bincount(groups, lesson.y - lesson.y.mean())
        for text, count, residual in zip(texts, np.bincount(groups).tolist(), residuals.tolist(), strict=True):
            for word in _words(text):
                counts[word] += count
                excess[word] += residual
        lifts = {word: excess[word] / (count + _WORD_PRIOR) for word, count in counts.items() if count >= 3}
        return self.model_copy(update={"lifts": lifts})

    def transform(self, matrix: Matrix) -> np.ndarray:
        groups, texts = group_keys(matrix, self.inputs)
        return np.array([[sum(self.lifts.get(word, 0.0) for word in _words(text)) for text in texts]])[:, groups]


@lru_cache(200_000)
def _words(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(re.findall(WORD, text)))
