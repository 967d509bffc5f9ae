"""Categories as numbers."""

from typing import Literal, Self

import numpy as np

from obligor.encoders.base import Encoder, Lesson, group_keys
from obligor.features.engine import Matrix


class OneHot(Encoder):
    """A flag for each frequent value."""

    type: Literal["one_hot"] = "one_hot"
    values: list[str] = []
    most: int = 8

    @property
    def outputs(self) -> dict[str, str]:
        return {
            f"{self.inputs[0]}.is.{value or '(missing)'}": f"{{}}: is {value or 'missing'}" for value in self.values
        }

    def fit(self, lesson: Lesson) -> Self:
        groups, keys = group_keys(lesson.matrix, self.inputs)
        ranked = sorted(zip((-np.bincount(groups)).tolist(), keys, strict=True))
        frequent = [key for count, key in ranked[: self.most] if -count >= max(3, len(groups) / 300)]
        return self.model_copy(update={"values": frequent[1:] if len(keys) == 2 else frequent})

    def transform(self, matrix: Matrix) -> np.ndarray:
        codes, levels = matrix[self.inputs[0]], matrix.levels[self.inputs[0]]
        wanted = np.array([levels.index(value) if value in levels else -2 if value else -1 for value in self.values])
        return np.asarray(np.where(np.isnan(codes), -1, codes) == wanted[:, None], np.float32)


class Response(Encoder):
    """Each value's bad rate against the overall one, shrunk by how little the values really differ."""

    type: Literal["response"] = "response"
    lifts: dict[str, float] = {}
    prior_cases: float | None = None

    @property
    def outputs(self) -> dict[str, str]:
        return {f"{' & '.join(self.inputs)}.response": "{}: bad rate of its value"}

    @property
    def reads_target(self) -> bool:
        return True

    def fit(self, lesson: Lesson) -> Self:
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
