"""Bayesian search over LightGBM's settings, once the portfolio is done and time remains."""

from dataclasses import replace

import numpy as np

from obligor.search.portfolio import Candidate


class Tuner:
    def __init__(self, start: Candidate, seed: int, *, may_be_extra: bool) -> None:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._study = optuna.create_study(
            direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=4)
        )
        self._start, self._learners = start, sorted({start.learner, *["lightgbm_extra"] * may_be_extra})

    def ask(self) -> Candidate:
        trial = self._trial = self._study.ask()
        start = self._start.settings
        leaves, leaf = start["num_leaves"], start["min_data_in_leaf"]
        settings = start | {
            "num_leaves": trial.suggest_int("num_leaves", max(3, leaves // 2), 6 * leaves, log=True),
            "min_data_in_leaf": trial.suggest_int("min_data_in_leaf", max(2, leaf // 6), 3 * leaf, log=True),
            "feature_fraction": trial.suggest_float("feature_fraction", 0.05, 0.8, log=True),
            "bagging_fraction": trial.suggest_float("bagging_fraction", 0.4, 1.0),
            "lambda_l2": trial.suggest_float("lambda_l2", 1, 200, log=True),
            "lambda_l1": trial.suggest_float("lambda_l1", 0.01, 5, log=True),
        }
        learner, top = trial.suggest_categorical("learner", self._learners), trial.suggest_float("top", 0.4, 1.0)
        return replace(
            self._start, name=f"tuned{trial.number + 1}", learner=learner, settings=settings, top=top, cost=2.0
        )

    def tell(self, merit: float) -> None:
        self._study.tell(self._trial, float(np.nan_to_num(merit, nan=-1e6)))
