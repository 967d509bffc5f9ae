"""XGBoost."""

from typing import Any, Self

import numpy as np
import xgboost

from obligor.execution.folders import Attachment
from obligor.learners.protocol import Task

_BASE = {"objective": "binary:logistic", "max_bin": 64, "learning_rate": 0.08, "verbosity": 0}


class _Deadline(xgboost.callback.TrainingCallback):
    def __init__(self, task: Task) -> None:
        self.task = task

    def after_iteration(self, *_: Any) -> bool:
        return self.task.is_past_deadline()


class XGBooster:
    def __init__(self, booster: xgboost.Booster) -> None:
        self.booster, self.size = booster, float(booster.num_boosted_rounds())

    @classmethod
    def fit(cls, task: Task) -> Self:
        settings = _BASE | task.settings | {"seed": task.seed, "nthread": task.threads}
        if task.monotone is not None:
            settings["monotone_constraints"] = tuple(task.monotone.tolist())
        options: dict[str, Any] = {"max_bin": settings["max_bin"], "nthread": task.threads}
        train = xgboost.QuantileDMatrix(task.train.x, task.train.y, weight=task.train.weight, **options)
        callbacks: list[Any] = [_Deadline(task)]
        evals = []
        if valid := task.valid:
            evals = [(xgboost.QuantileDMatrix(valid.x, valid.y, weight=valid.weight, ref=train, **options), "valid")]
            callbacks.insert(0, xgboost.callback.EarlyStopping(rounds=task.patience, save_best=True, min_delta=1e-6))
        return cls(xgboost.train(settings, train, task.rounds(), evals=evals, callbacks=callbacks, verbose_eval=False))

    @classmethod
    def load(cls, saved: Attachment) -> Self:
        return cls(xgboost.Booster(model_file=bytearray(saved.content)))

    def save(self) -> Attachment:
        return Attachment(".xgboost.ubj", bytes(self.booster.save_raw("ubj")))

    def predict(self, x: np.ndarray) -> np.ndarray:
        return np.asarray(self.booster.inplace_predict(x, predict_type="margin"), float)

    def contributions(self, x: np.ndarray) -> np.ndarray:
        return np.asarray(self.booster.predict(xgboost.DMatrix(x), pred_contribs=True)[:, :-1], float)
