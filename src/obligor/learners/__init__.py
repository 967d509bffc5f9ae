"""Models behind one protocol. To add one, write its class and list it here; the contract test picks it up."""

import importlib
from dataclasses import dataclass, field, replace
from typing import Any

from obligor.learners.protocol import Fitted, Task


@dataclass(frozen=True)
class Learner:
    path: str
    """Its module and class, which are imported only when needed."""
    settings: dict[str, Any] = field(default_factory=dict)
    can_be_monotone: bool = False
    is_random: bool = True
    """Whether another seed gives another model."""

    @property
    def kind(self) -> type[Fitted]:
        module, name = self.path.split(":")
        return getattr(importlib.import_module(f"{__name__}.{module}"), name)

    def fit(self, task: Task) -> Fitted:
        return self.kind.fit(replace(task, settings=self.settings | task.settings))


LEARNERS = {
    "lightgbm": Learner("light:LightBooster", can_be_monotone=True),
    "lightgbm_extra": Learner("light:LightBooster", {"extra_trees": True}, can_be_monotone=True),
    "dart": Learner("light:LightBooster", {"boosting": "dart"}, can_be_monotone=True),
    "random_forest": Learner("light:LightForest", can_be_monotone=True),
    "extra_trees": Learner("light:LightForest", {"extra_trees": True}, can_be_monotone=True),
    "catboost": Learner("cat:CatBooster", can_be_monotone=True),
    "xgboost": Learner("xg:XGBooster", can_be_monotone=True),
    "logistic": Learner("linear:Logistic", is_random=False),
    "svm": Learner("linear:LinearSVM", is_random=False),
    "scorecard": Learner("stepwise:Stepwise", can_be_monotone=True, is_random=False),
    "mlp": Learner("mlp:Perceptron"),
}
