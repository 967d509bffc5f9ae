"""CatBoost."""

from typing import Any, Self

import catboost
import numpy as np

from obligor.execution.folders import Attachment
from obligor.execution.limits import CORES
from obligor.learners.protocol import Data, Task

_BASE = {"loss_function": "Logloss", "border_count": 63, "allow_writing_files": False, "logging_level": "Silent"}
_BASE |= {"boosting_type": "Plain", "leaf_estimation_iterations": 1, "learning_rate": 0.08, "boost_from_average": True}
_FEW_CASES = 25


class _Deadline:
    def __init__(self, task: Task) -> None:
        self.task = task

    def after_iteration(self, _info: Any) -> bool:
        return not self.task.is_past_deadline()


def _pool(data: Data, threads: int) -> catboost.Pool:
    return catboost.Pool(np.asfortranarray(data.x), data.y, weight=data.weight, thread_count=threads)


class CatBooster:
    def __init__(self, booster: catboost.CatBoost) -> None:
        self.booster, self.size = booster, booster.tree_count_

    @classmethod
    def fit(cls, task: Task) -> Self:
        settings = (
            _BASE
            | task.settings
            | {"iterations": task.rounds(), "random_seed": task.seed, "thread_count": task.threads}
        )
        if task.monotone is not None:
            settings["monotone_constraints"] = task.monotone.tolist()
        booster = catboost.CatBoost(settings)
        stopping = (
            {"eval_set": _pool(task.valid, task.threads), "early_stopping_rounds": task.patience} if task.valid else {}
        )
        booster.fit(_pool(task.train, task.threads), callbacks=[_Deadline(task)], **stopping)
        return cls(booster)

    @classmethod
    def load(cls, saved: Attachment) -> Self:
        return cls(catboost.CatBoost().load_model(blob=saved.content))

    def save(self) -> Attachment:
        # These are the bytes that `save_model` writes, without a temporary file that a full disk would spoil.
        return Attachment(".cbm", bytes(self.booster.__getstate__()["__model"]))

    def predict(self, x: np.ndarray) -> np.ndarray:
        threads = CORES if len(x) > 200 else 1
        return np.asarray(
            self.booster.predict(catboost.FeaturesData(np.asfortranarray(x)), "RawFormulaVal", thread_count=threads)
        )

    def contributions(self, x: np.ndarray) -> np.ndarray:
        """Shapley values. Working them out for every leaf beforehand pays once there are about as many cases."""
        is_many = len(x) > _FEW_CASES
        threads, mode = (CORES, "UsePreCalc") if is_many else (1, "NoPreCalc")
        cases = catboost.Pool(np.asfortranarray(x), thread_count=threads)
        values = self.booster.get_feature_importance(cases, type="ShapValues", shap_mode=mode, thread_count=threads)
        return np.asarray(values)[:, :-1]
