"""Logistic regression and a linear SVM, on rank-normalised columns with an optional bend in each."""

from collections.abc import Callable
from dataclasses import replace
from typing import Self

import numpy as np
from safetensors import numpy as safetensors

from obligor.execution.folders import Attachment
from obligor.learners.curves import Curves, gappy_columns
from obligor.learners.protocol import Task
from obligor.validation.calibration import logistic_line
from obligor.validation.metrics import log_loss, sigmoid

_SIZES = 3e-4 * 3.0 ** np.arange(9)  # Inverse penalties, strongest penalty first.
_BENDS = (-1.0, -0.4, 0.4, 1.0)


def _basis(normal: np.ndarray, bent: int) -> list[np.ndarray]:
    """The columns, then hinges on the first `bent` of them, each opening away from the centre."""
    return [normal, *(np.maximum((normal[:, :bent] - bend) * np.sign(bend), 0) for bend in _BENDS)]


class Logistic:
    def __init__(self, curves: Curves, intercept: float, size: float = 0) -> None:
        self.curves, self.intercept, self.size = curves, intercept, size

    @staticmethod
    def _loss(y: np.ndarray, margin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's loss and its slope."""
        return np.logaddexp(0, margin) - y * margin, sigmoid(margin) - y

    @classmethod
    def fit(cls, task: Task) -> Self:
        train, bent = task.train, task.settings.get("bent", 0)
        curves, gappy = Curves.normalising(train.x), gappy_columns(train.x)

        def design(x: np.ndarray) -> np.ndarray:
            return np.concatenate([*_basis(curves(x).astype(np.float32), bent), np.isnan(x[:, gappy])], axis=1)

        inputs = design(train.x)
        solve, line = cls._solver(inputs, task), (1.0, 0.0)
        checks = design(task.valid.x) if task.valid else inputs[:0]
        best, least, size = np.zeros(inputs.shape[1] + 1), np.inf, task.size or 0.0
        if not task.valid:
            best = solve(size, best)
        for trial in _SIZES.tolist() if task.valid else ():
            assert task.valid
            weights = solve(trial, best)
            line = cls._line(task, inputs @ weights[:-1] + weights[-1])
            loss = log_loss(task.valid.y, line[0] * (checks @ weights[:-1] + weights[-1]) + line[1], task.valid.weight)
            if loss > least - 1e-6:
                break
            best, least, size = weights, loss, trial
            if task.is_late():
                break
        slope, shift = cls._line(task, inputs @ best[:-1] + best[-1])
        return cls._folded(curves, gappy, bent, slope * best[:-1], slope * best[-1] + shift, size)

    @staticmethod
    def _line(task: Task, margin: np.ndarray) -> tuple[float, float]:
        """What turns the margin into log-odds."""
        return 1.0, 0.0

    @classmethod
    def _solver(cls, inputs: np.ndarray, task: Task) -> Callable[[float, np.ndarray], np.ndarray]:
        from scipy.optimize import minimize

        y, weight, centre = task.train.y, task.train.weight, inputs.mean(axis=0)

        def solve(size: float, start: np.ndarray) -> np.ndarray:
            def objective(at: np.ndarray) -> tuple[float, np.ndarray]:
                losses, slopes = cls._loss(y, inputs @ at[:-1].astype(np.float32) + (at[-1] - centre @ at[:-1]))
                slopes = slopes * weight
                gradient = slopes.astype(np.float32) @ inputs - centre * slopes.sum() + at[:-1] / size
                return weight @ losses + at[:-1] @ at[:-1] / size / 2, np.append(gradient, slopes.sum())

            def stop_if_late(_at: np.ndarray) -> None:
                if task.is_late():
                    raise StopIteration

            # The intercept is sought for centred columns, which takes far fewer steps.
            centred = np.append(start[:-1], start[-1] + centre @ start[:-1])
            options = {"maxiter": 80, "ftol": 1e-6}
            found = minimize(objective, centred, jac=True, method="L-BFGS-B", options=options, callback=stop_if_late).x
            return np.append(found[:-1], found[-1] - centre @ found[:-1])

        return solve

    @classmethod
    def _folded(cls, curves: Curves, gappy: np.ndarray, bent: int, weights: np.ndarray, intercept: float, size: float) -> Self:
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
        return Attachment(".safetensors", safetensors.save(vars(self.curves) | {"intercept": np.array([self.intercept])}))

    def predict(self, x: np.ndarray) -> np.ndarray:
        return np.asarray(self.curves(x).sum(axis=1) + self.intercept)

    def contributions(self, x: np.ndarray) -> np.ndarray:
        return self.curves(x)


class LinearSVM(Logistic):
    """Squared hinge loss, with Platt scaling of the margin."""

    @staticmethod
    def _loss(y: np.ndarray, margin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sign = 2.0 * y - 1
        shortfall = np.maximum(1 - sign * margin, 0)
        return shortfall**2 / 4, -sign * shortfall / 2

    @staticmethod
    def _line(task: Task, margin: np.ndarray) -> tuple[float, float]:
        return logistic_line(task.train.y, margin.astype(float), task.train.weight, pull=1.0)
