"""Features that are themselves small models: neighbours, imputation, and scores of single history rows."""

import warnings
from functools import lru_cache
from typing import Any, ClassVar, Literal, Self

import numpy as np
from safetensors import numpy as safetensors

from obligor.encoders.base import Encoder, EncoderData
from obligor.engine.core import Matrix
from obligor.execution.folders import Attachment
from obligor.learners import LEARNERS
from obligor.learners.curves import Curves
from obligor.learners.protocol import Data, Fitted, Task

_MOST_ROWS = 100_000
_SMALL_BOOSTER = {
    "learning_rate": 0.1,
    "num_leaves": 15,
    "min_data_in_leaf": 40,
    "feature_fraction": 0.7,
    "lambda_l2": 10,
}


def _train(x: np.ndarray, y: np.ndarray, weight: np.ndarray, seed: int, **settings: Any) -> Attachment | None:
    if len(y) < 20 or not np.ptp(y):
        return None
    step = 1 + len(y) // _MOST_ROWS
    data = Data(x[::step], y[::step].copy(), weight[::step] / weight.mean())
    return LEARNERS["lightgbm"].fit(Task(data, size=50, settings=_SMALL_BOOSTER | settings, seed=seed)).save()


@lru_cache(32)
def _booster(saved: Attachment) -> Fitted:
    return LEARNERS["lightgbm"].kind.load(saved)


@lru_cache(8)
def _neighbourhood(saved: Attachment) -> tuple[Curves, Any, np.ndarray, np.ndarray]:
    from scipy.spatial import KDTree

    arrays = safetensors.load(saved.content)
    points, y = arrays.pop("points"), arrays.pop("y")
    weight = arrays.pop("weight", np.ones(len(y)))
    return Curves(**arrays), KDTree(points), y, weight


class Neighbours(Encoder):
    """The bad rate of the nearest training cases, by rank-normalised inputs, against the overall one."""

    reads_target: ClassVar[bool] = True
    holds_training_rows: ClassVar[bool] = True

    type: Literal["neighbours"] = "neighbours"
    k: int = 100
    cases: Attachment | None = None

    @property
    def outputs(self) -> dict[str, str]:
        return {
            f"neighbours{self.k}({', '.join(self.inputs)})": (
                f"{{}} and others: bad rate of the {self.k} most similar cases"
            )
        }

    def fit(self, train: EncoderData) -> Self:
        step = 1 + len(train.y) // _MOST_ROWS
        x, y = train.matrix.select(self.inputs).values.T[::step], train.y[::step]
        curves, weight = Curves.normalising(x), train.targets.weight[::step].astype(float)
        arrays = vars(curves) | {"points": np.ascontiguousarray(curves(x)), "weight": weight}
        arrays["y"] = y - np.average(y, weights=weight)
        return self.model_copy(update={"cases": Attachment(".safetensors", safetensors.save(arrays))})

    def transform(self, matrix: Matrix) -> np.ndarray:
        assert self.cases
        curves, tree, y, weight = _neighbourhood(self.cases)
        points = curves(matrix.select(self.inputs).values.T)
        k, parts = min(self.k, len(y)), np.array_split(points, 1 + len(points) // 10_000)
        nearest = (tree.query(part, k)[1].reshape(-1, k) for part in parts)
        return np.concatenate([np.average(y[at], 1, weight[at]) for at in nearest])[None]


class Imputed(Encoder):
    """The first input, with its gaps filled by a model of the others."""

    type: Literal["impute"] = "impute"
    booster: Attachment | None = None

    @property
    def outputs(self) -> dict[str, str]:
        return {f"{self.inputs[0]}.imputed": "{}, estimated where missing"}

    def fit(self, train: EncoderData) -> Self:
        values = train.matrix.select(self.inputs).values
        known, weight = values[:, is_known := ~np.isnan(values[0])], train.targets.weight[is_known]
        booster = _train(known[1:].T, known[0], weight, train.seed, objective="regression")
        return self.model_copy(update={"booster": booster})

    def transform(self, matrix: Matrix) -> np.ndarray:
        values = matrix.select(self.inputs).values
        filled, gaps = values[0].copy(), np.isnan(values[0])
        if self.booster and gaps.any():
            filled[gaps] = _booster(self.booster).predict(values[1:, gaps].T)
        return filled[None]


class RowModel(Encoder):
    """Gives each of a history's latest rows its case's label, learns to score single rows, and summarises those scores.

    The inputs are the rows' columns, latest row first; each row's last column is its age.
    """

    reads_target: ClassVar[bool] = True

    type: Literal["row_model"] = "row_model"
    table: str
    width: int
    booster: Attachment | None = None

    @property
    def outputs(self) -> dict[str, str]:
        words = {"last": "latest", "mean": "average", "max": "highest", "min": "lowest", "ewma": "recency-weighted"}
        return {
            f"{self.table}.row_score.{stat}": f"{said.title()} risk of the single rows of {self.table}"
            for stat, said in words.items()
        }

    def _rows(self, matrix: Matrix) -> tuple[np.ndarray, np.ndarray]:
        """The rows that exist, and where they stand by position and case."""
        values = matrix.select(self.inputs).values
        rows = values.reshape(len(values) // self.width, self.width, values.shape[1]).transpose(0, 2, 1)
        exists = ~np.isnan(rows[:, :, -1])
        return rows[exists], exists

    def fit(self, train: EncoderData) -> Self:
        rows, exists = self._rows(train.matrix)
        cases = np.nonzero(exists)[1]
        booster = _train(rows, train.y[cases], train.targets.weight[cases], train.seed)
        return self.model_copy(update={"booster": booster})

    def transform(self, matrix: Matrix) -> np.ndarray:
        rows, exists = self._rows(matrix)
        scores = np.full(exists.shape, np.nan)
        if self.booster and len(rows):
            scores[exists] = _booster(self.booster).predict(rows)
        decay = 0.5 ** np.arange(len(scores))[:, None] * ~np.isnan(scores)
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # A case with no rows gets NaN.
            ewma = np.nansum(scores * decay, axis=0) / decay.sum(axis=0)
            return np.stack(
                [scores[0], np.nanmean(scores, axis=0), np.fmax.reduce(scores), np.fmin.reduce(scores), ewma]
            )
