"""CatBoost."""

import json
import tempfile
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import catboost
import numpy as np

from obligor.execution.folders import Attachment
from obligor.execution.limits import CORES
from obligor.learners.paths import Paths
from obligor.learners.protocol import Data, Task

_BASE = {"loss_function": "Logloss", "border_count": 63, "allow_writing_files": False, "logging_level": "Silent"}
_BASE |= {"boosting_type": "Plain", "leaf_estimation_iterations": 1, "learning_rate": 0.08, "boost_from_average": True}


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

    @cached_property
    def _paths(self) -> Paths:
        """CatBoost's own approximation gives the same, but prepares every tree anew on each call."""
        with tempfile.TemporaryDirectory() as folder:
            self.booster.save_model(str(path := Path(folder, "model")), format="json")
            model = json.loads(path.read_bytes())
        scale = model["scale_and_bias"][0]
        return Paths.of([_steps(tree, scale) for tree in model["oblivious_trees"]], len(self.booster.feature_names_))

    def contributions(self, x: np.ndarray) -> np.ndarray:
        threads = CORES if len(x) > 200 else 1
        leaves = self.booster.calc_leaf_indexes(catboost.FeaturesData(np.asfortranarray(x)), thread_count=threads)
        return self._paths.contributions(leaves)


def _steps(tree: dict[str, Any], scale: float) -> tuple[int, np.ndarray, np.ndarray, np.ndarray]:
    """Every node of a level has the same split. A leaf's number has a bit for each, the root's highest."""
    values, weights = scale * np.array(tree["leaf_values"]), np.array(tree["leaf_weights"])
    features = np.array([split["float_feature_index"] for split in reversed(tree["splits"] or [])], int)

    def averages(nodes: int) -> np.ndarray:
        totals, sizes = ((each.reshape(nodes, -1).sum(axis=1)) for each in (values * weights, weights))
        return np.repeat(totals / np.where(sizes > 0, sizes, 1), len(values) // nodes)

    changes = np.diff([*(averages(2**level) for level in range(len(features))), values], axis=0)
    return len(values), np.tile(np.arange(len(values)), len(features)), features.repeat(len(values)), changes.ravel()
