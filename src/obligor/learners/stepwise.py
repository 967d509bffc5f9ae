"""A plain logistic regression on a few columns, chosen one at a time. On weights of evidence, that is a scorecard."""

from enum import IntEnum
from typing import Self

import numpy as np
from safetensors import numpy as safetensors
from scipy.special import expit

from obligor.execution.folders import Attachment
from obligor.learners.protocol import Task
from obligor.validation.metrics import logit
from obligor.validation.regression import regress

_ENTRY = 6.635  # The score statistic that a column needs to enter: p < 0.01.
MOST_INFLATION = 5.0


class Verdict(IntEnum):
    """Why a column has no weight."""

    NO_ROOM, NO_TIME, ADDS_LITTLE, REDUNDANT, WRONG_SIGN = range(5)


class Stepwise:
    def __init__(self, weights: np.ndarray, verdicts: np.ndarray | None = None) -> None:
        self.weights, self.size = weights, max(float(np.count_nonzero(weights[:-1])), 1.0)
        self.verdicts = np.zeros(len(weights) - 1, int) if verdicts is None else verdicts

    @classmethod
    def fit(cls, task: Task) -> Self:
        """The first `required` columns enter unless their sign is wrong, and no other may turn theirs.

        Any other must also be significant and not redundant. In its test a row counts for its `worth`, and the
        pull that its degrees of `freedom` would give it on noise does not count.
        """
        y, weight = task.train.y, task.train.weight
        x = np.column_stack([np.nan_to_num(task.train.x).astype(float), np.ones(len(y))])
        count, required = x.shape[1] - 1, task.settings.get("required", 0)
        signs = np.append(np.zeros(count) if task.monotone is None else task.monotone, 0)
        worth = np.array(task.settings.get("worth", np.ones(count)))
        chance = np.array(task.settings.get("freedom", np.zeros(count))) / worth
        verdicts = np.full(count, Verdict.WRONG_SIGN.value)
        varying = np.flatnonzero(np.ptp(x, axis=0)).tolist()
        chosen, waiting = [count, *(at for at in varying if at < required)], [at for at in varying if at >= required]
        while (agreement := (weights := _solve(x[:, chosen], y, weight)) * signs[chosen]).min() < 0:
            del chosen[agreement.argmin()]
        while waiting:
            p = expit(x[:, chosen] @ weights)
            root = np.sqrt(weight * p * (1 - p))[:, None]
            inside, outside = x[:, chosen] * root, x[:, waiting] * root
            new = ((outside - inside @ np.linalg.lstsq(inside, outside)[0]) ** 2).sum(axis=0)
            whole = (np.square(x[:, waiting] - np.average(x[:, waiting], 0, root[:, 0] ** 2)) * root**2).sum(axis=0)
            pull = (weight * (y - p)) @ x[:, waiting]
            merit = np.maximum(np.abs(pull) - chance[waiting], 0) ** 2 / np.maximum(new, 1e-9) * worth[waiting]
            bars = [new * MOST_INFLATION <= whole, merit < _ENTRY, pull * signs[waiting] < 0]
            is_full = len(chosen) > task.settings.get("most", 12)
            otherwise = Verdict.NO_ROOM if is_full else Verdict.NO_TIME
            verdicts[waiting] = np.select(bars, [Verdict.REDUNDANT, Verdict.ADDS_LITTLE, Verdict.WRONG_SIGN], otherwise)
            is_barred = np.any(bars, axis=0)
            if is_barred.all() or is_full or (len(chosen) > 1 and task.is_past_deadline()):
                break
            tried = [*chosen, waiting.pop(int(np.where(is_barred, 0, merit).argmax()))]
            found, verdicts[tried[-1]] = _solve(x[:, tried], y, weight), Verdict.WRONG_SIGN
            if (found * signs[tried] >= 0).all():
                chosen, weights = tried, found
        spread = np.zeros(count + 1)
        spread[chosen] = weights
        return cls(spread, verdicts)

    @classmethod
    def load(cls, saved: Attachment) -> Self:
        return cls(**safetensors.load(saved.content))

    def save(self) -> Attachment:
        return Attachment(".safetensors", safetensors.save({"weights": self.weights, "verdicts": self.verdicts}))

    def predict(self, x: np.ndarray) -> np.ndarray:
        return np.asarray(self.contributions(x).sum(axis=1) + self.weights[-1])

    def contributions(self, x: np.ndarray) -> np.ndarray:
        return np.asarray(np.nan_to_num(x) * self.weights[:-1])


def _solve(x: np.ndarray, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """With a slight penalty against separation. The first column is the intercept."""
    others = np.zeros(x.shape[1] - 1)
    return regress(x, y, weight, np.append(0, others + 0.5), np.append(logit(np.average(y, weights=weight)), others))
