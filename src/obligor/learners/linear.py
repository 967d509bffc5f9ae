"""Logistic regression and a linear SVM, on rank-normalised columns with an optional bend in each."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from safetensors import numpy as safetensors

from obligor.execution.folders import Attachment
from obligor.learners.curves import Curves, gappy_columns
from obligor.learners.protocol import Task
from obligor.validation.metrics import log_loss, logit
from obligor.validation.regression import logistic_line, logistic_loss, regress

_SIZES = [3e-4 * 3**step for step in range(9)]  # Inverse penalties, strongest penalty first.
_BENDS = (-1.0, -0.4, 0.4, 1.0)


def _basis(normal: np.ndarray, bent: int) -> list[np.ndarray]:
    """The columns, then hinges on the first `bent` of them, each opening away from the centre."""
    return [normal, *(np.maximum((normal[:, :bent] - bend) * np.sign(bend), 0) for bend in _BENDS)]


class Logistic:
    def __init__(self, curves: Curves, intercept: float, size: float = 0) -> None:
        self.curves, self.intercept, self.size = curves, intercept, size

    _loss = staticmethod(logistic_loss)

    @classmethod
    def fit(cls, task: Task) -> Self:
        train, valid, bent = task.train, task.valid, task.settings.get("bent", 0)
        curves, gappy = Curves.of(train.x, shares_scale=task.shares_scale), gappy_columns(train.x)

        def design(x: np.ndarray) -> np.ndarray:
            columns = [*_basis(curves(x).astype(np.float32), bent), np.isnan(x[:, gappy]), np.ones((len(x), 1), bool)]
            return np.concatenate([column.T for column in columns]).T

        inputs, checks = design(train.x), design((valid or train).x[: None if valid else 0])
        weights = np.append(np.zeros(inputs.shape[1] - 1), logit(np.average(train.y, weights=train.weight)))
        best, least, size = weights, np.inf, 0.0
        for trial in [task.size] if task.size else _SIZES:
            penalty = np.append(np.full(len(weights) - 1, 1 / trial), 0)  # The last weight is the intercept.
            options: dict[str, Any] = {"loss": cls._loss, "tolerance": 0.02, "is_past_deadline": task.is_past_deadline}
            weights = regress(inputs, train.y, train.weight, penalty, weights, **options)
            slope, shift = cls._line(task, inputs @ weights.astype(np.float32))
            loss = (
                log_loss(valid.y, slope * (checks @ weights.astype(np.float32)) + shift, valid.weight) if valid else 0.0
            )
            if loss > least - 1e-5:
                break
            best, least, size = np.append(slope * weights[:-1], slope * weights[-1] + shift), loss, trial
            if task.is_past_deadline():
                break
        return cls._folded(curves, gappy, bent, best[:-1], best[-1], size)

    @staticmethod
    def _line(task: Task, margin: np.ndarray) -> tuple[float, float]:
        """What turns the margin into log-odds."""
        return 1.0, 0.0

    @classmethod
    def _folded(
        cls, curves: Curves, gappy: np.ndarray, bent: int, weights: np.ndarray, intercept: float, size: float
    ) -> Self:
        """Fold the weights into the curves, so that a score is the sum of one curve a column."""
        heights, missing, at = np.zeros_like(curves.heights), np.zeros_like(curves.missing), 0
        for part in _basis(curves.heights.T, bent):
            heights[: part.shape[1]] += (part * weights[at : at + part.shape[1]]).T
            at += part.shape[1]
        missing[gappy] = weights[at:]
        return cls(replace(curves, heights=heights, missing=missing), float(intercept), size)

    @classmethod
    def load(cls, saved: Attachment) -> Self:
        arrays = safetensors.load(saved.content)
        intercept = float(arrays.pop("intercept")[0])
        return cls(Curves(**arrays), intercept)

    def save(self) -> Attachment:
        return Attachment(
            ".safetensors", safetensors.save(vars(self.curves) | {"intercept": np.array([self.intercept])})
        )

    def predict(self, x: np.ndarray) -> np.ndarray:
        return np.asarray(self.curves(x).sum(axis=1) + self.intercept)

    def contributions(self, x: np.ndarray) -> np.ndarray:
        return self.curves(x)


class LinearSVM(Logistic):
    """Squared hinge loss, with Platt scaling of the margin."""

    @staticmethod
    def _loss(y: np.ndarray, margin: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        sign = 2.0 * y - 1
        shortfall = np.maximum(1 - sign * margin, 0)
        return shortfall**2 / 4, -sign * shortfall / 2, (shortfall > 0) / 2 + 1e-3

    @staticmethod
    def _line(task: Task, margin: np.ndarray) -> tuple[float, float]:
        return logistic_line(task.train.y, margin.astype(float), task.train.weight, pull=1.0)
