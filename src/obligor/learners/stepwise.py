"""A plain logistic regression on a few columns, chosen one at a time. On weights of evidence, that is a scorecard."""

from typing import Self

import numpy as np
from safetensors import numpy as safetensors
from scipy.special import expit

from obligor.execution.folders import Attachment
from obligor.learners.protocol import Task
from obligor.validation.metrics import logit
from obligor.validation.regression import regress

_ENTRY = 6.6  # The score statistic that a column needs to enter: p < 0.01.
_MOST_INFLATION = 5.0


class Stepwise:
    def __init__(self, weights: np.ndarray) -> None:
        self.weights, self.size = weights, max(float(np.count_nonzero(weights[:-1])), 1.0)

    @classmethod
    def fit(cls, task: Task) -> Self:
        """The first `required` columns always enter.

        Any other must be significant, of the right sign and not redundant.
        """
        y, weight = task.train.y, task.train.weight
        x = np.column_stack([np.nan_to_num(task.train.x).astype(float), np.ones(len(y))])
        signs = np.append(np.zeros(x.shape[1] - 1) if task.monotone is None else task.monotone, 0)
        required = task.settings.get("required", 0)
        chosen, waiting = [x.shape[1] - 1, *range(required)], list(range(required, x.shape[1] - 1))
        weights = _solve(x[:, chosen], y, weight)
        while (
            waiting
            and len(chosen) <= task.settings.get("most", 12)
            and not (len(chosen) > 1 and task.is_past_deadline())
        ):
            p = expit(x[:, chosen] @ weights)
            root = np.sqrt(weight * p * (1 - p))[:, None]
            inside, outside = x[:, chosen] * root, x[:, waiting] * root
            new = ((outside - inside @ np.linalg.lstsq(inside, outside)[0]) ** 2).sum(axis=0)
            whole = (np.square(x[:, waiting] - np.average(x[:, waiting], 0, root[:, 0] ** 2)) * root**2).sum(axis=0)
            pull = (weight * (y - p)) @ x[:, waiting]
            is_fit = (new * _MOST_INFLATION > whole) & (new > 1e-9) & (pull * signs[waiting] >= 0)
            merit = np.where(is_fit, pull**2 / np.maximum(new, 1e-9), 0)
            if merit.max() < (_ENTRY if len(chosen) > 1 else 1e-9):
                break
            tried = [*chosen, waiting.pop(int(merit.argmax()))]
            found = _solve(x[:, tried], y, weight)
            if (found * signs[tried] >= 0)[1 + required :].all():
                chosen, weights = tried, found
        spread = np.zeros(x.shape[1])
        spread[chosen] = np.where(weights * signs[chosen] >= 0, weights, 0)
        return cls(spread)

    @classmethod
    def load(cls, saved: Attachment) -> Self:
        return cls(safetensors.load(saved.content)["weights"])

    def save(self) -> Attachment:
        return Attachment(".safetensors", safetensors.save({"weights": self.weights}))

    def predict(self, x: np.ndarray) -> np.ndarray:
        return np.asarray(self.contributions(x).sum(axis=1) + self.weights[-1])

    def contributions(self, x: np.ndarray) -> np.ndarray:
        return np.asarray(np.nan_to_num(x) * self.weights[:-1])


def _solve(x: np.ndarray, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """With a slight penalty against separation. The first column is the intercept."""
    others = np.zeros(x.shape[1] - 1)
    return regress(x, y, weight, np.append(0, others + 0.5), np.append(logit(np.average(y, weights=weight)), others))
