"""CatBoost."""

import tempfile
from pathlib import Path
from typing import Any, Self

import catboost
import numpy as np

from obligor.execution.folders import Attachment
from obligor.execution.threads import CORES
from obligor.learners.protocol import Data, Task

_BASE = {"loss_function": "Logloss", "border_count": 63, "allow_writing_files": False, "logging_level": "Silent"}
_BASE |= {"boosting_type": "Plain", "leaf_estimation_iterations": 1, "learning_rate": 0.08, "boost_from_average": True}


class _Deadline:
    def __init__(self, task: Task) -> None:
        self.task = task

    def after_iteration(self, _info: Any) -> bool:
        return not self.task.is_late()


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
        with tempfile.TemporaryDirectory() as folder:
            self.booster.save_model(path := str(Path(folder, "model")))
            return Attachment(".cbm", Path(path).read_bytes())

    def predict(self, x: np.ndarray) -> np.ndarray:
        threads = CORES if len(x) > 200 else 1
        return np.asarray(
            self.booster.predict(catboost.FeaturesData(np.asfortranarray(x)), "RawFormulaVal", thread_count=threads)
        )

    def contributions(self, x: np.ndarray) -> np.ndarray:
        pool = catboost.Pool(np.asfortranarray(x))
        values = self.booster.get_feature_importance(
            pool, type="ShapValues", shap_calc_type="Approximate", thread_count=CORES
        )
        return np.asarray(values[:, :-1])
