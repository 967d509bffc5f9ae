"""LightGBM: boosting, DART, and forests."""

import re
from functools import cached_property
from typing import Any, Self

import lightgbm
import numpy as np

from obligor.execution.folders import Attachment
from obligor.execution.limits import CORES
from obligor.execution.threads import scoring_threads, threads_for
from obligor.learners.protocol import Data, Task
from obligor.validation.metrics import logit

_BASE = {"objective": "binary", "verbosity": -1, "deterministic": True, "force_col_wise": True, "max_bin": 63}
_BASE |= {"bin_construct_sample_cnt": 20_000, "feature_pre_filter": False, "bagging_freq": 1, "metric": "None"}
_DART_ROUNDS, _FOREST_TREES = 200, 150
_MOST_IDLE = 50  # Rounds in a row with no split.


def _whole(x: np.ndarray) -> np.ndarray:
    return x if x.flags.forc else np.asfortranarray(x)


def _dataset(data: Data, settings: dict[str, Any], reference: lightgbm.Dataset | None = None) -> lightgbm.Dataset:
    weight = None if (data.weight == 1).all() else data.weight
    return lightgbm.Dataset(_whole(data.x), data.y, weight=weight, params=settings, reference=reference)


class LightBooster:
    def __init__(self, text: str, size: float = 0) -> None:
        self.text, self.size = text, size
        self.booster = lightgbm.Booster(model_str=text)

    @classmethod
    def fit(cls, task: Task) -> Self:
        if task.settings.get("boosting") == "dart":  # Later rounds rescale earlier trees, so it cannot stop early.
            return cls._train(task, {"learning_rate": 0.1} | task.settings, task.rounds(_DART_ROUNDS), None)
        return cls._train(task, task.settings, task.rounds(), task.valid)

    @classmethod
    def _train(cls, task: Task, chosen: dict[str, Any], rounds: int, valid: Data | None) -> Self:
        settings = _BASE | chosen | {"seed": task.seed, "num_threads": threads_for(task.threads)}
        if task.monotone is not None:
            settings["monotone_constraints"] = task.monotone.tolist()
        if valid:
            settings["metric"] = "l2" if settings["objective"] == "regression" else "binary_logloss"
        train = _dataset(task.train, settings)
        booster = lightgbm.Booster(settings, train)
        if valid:
            booster.add_valid(_dataset(valid, settings, train), "valid")
        best, trees, least, idle = 0, 0, np.inf, 0
        for done in range(1, rounds + 1):
            # LightGBM calls a round with no split "finished", but with sampling a later round may still split.
            idle = idle + 1 if booster.update() else 0
            if idle and done > 1 and settings.get("boosting") == "dart":
                # Such a round leaves the trees that DART dropped with their sign flipped, so go back to the one before.
                return cls._train(task, chosen, done - 1, None)
            if not valid or (done % 3 == 0 and least - 1e-6 > (loss := booster.eval_valid()[0][2])):
                best, trees, least = done, booster.current_iteration(), loss if valid else least
            if idle > _MOST_IDLE or done - best > task.patience or task.is_past_deadline():
                break
        return cls(booster.model_to_string(num_iteration=trees), best or done)

    @classmethod
    def load(cls, saved: Attachment) -> Self:
        return cls(saved.content.decode())

    def save(self) -> Attachment:
        return Attachment(".lightgbm.txt", self.text.encode())

    def _run(self, x: np.ndarray, *, few: int = 200, **options: Any) -> np.ndarray:
        with scoring_threads(CORES if len(x) > few else 1) as threads:
            return np.asarray(self.booster.predict(_whole(x), num_threads=threads, **options))

    def predict(self, x: np.ndarray) -> np.ndarray:
        return self._run(x, raw_score=True)

    def shap_values(self, x: np.ndarray, threads: int) -> np.ndarray:
        """Exact tree SHAP values, without the constant."""
        return np.asarray(self.booster.predict(_whole(x), pred_contrib=True, num_threads=threads_for(threads)))[:, :-1]

    def contributions(self, x: np.ndarray) -> np.ndarray:
        return self._run(x, few=10, pred_contrib=True)[:, :-1]

    @cached_property
    def shapley_steps(self) -> float:
        """About how many steps one case's contributions take: each tree's leaves times the square of its depth."""
        leaves = np.array(re.findall(r"\nnum_leaves=(\d+)", self.text), float)
        return float(leaves @ np.log2(leaves) ** 2)


class LightForest(LightBooster):
    """Averages each tree's bad rate, and gives the log-odds of that average."""

    @classmethod
    def fit(cls, task: Task) -> Self:
        settings: dict[str, Any] = {
            "boosting": "rf",
            "objective": "regression",
            "bagging_fraction": 0.6,
            # Against 255 leaves this costs about 0.002 of a forest's AUROC, and Shapley values take a tenth as long.
            "num_leaves": 48,
            "max_depth": 8,
        }
        chosen = settings | task.settings
        return cls._train(task, chosen, chosen.pop("trees", _FOREST_TREES), None)

    def predict(self, x: np.ndarray) -> np.ndarray:
        return logit(self._run(x).clip(1e-4, 1 - 1e-4))

    def contributions(self, x: np.ndarray) -> np.ndarray:
        """Shapley values of the bad rate, scaled so that they add up to the change in log-odds."""
        changes = super().contributions(x) / self.booster.num_trees()
        rate, total = self._run(x), changes.sum(axis=1)
        base = (rate - total).clip(1e-4, 1 - 1e-4)
        with np.errstate(all="ignore"):
            scale = np.where(np.abs(total) > 1e-9, (self.predict(x) - logit(base)) / total, 1 / (base * (1 - base)))
        return np.asarray(changes * scale[:, None])
