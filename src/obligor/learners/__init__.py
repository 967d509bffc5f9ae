"""Models behind one protocol. To add one, write its class and list it here; the contract test picks it up."""

import importlib
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from typing import Any

from obligor.errors import ModelError, needs_extra
from obligor.learners import paths  # noqa: F401  (So that its kernel is compiled with the others.)
from obligor.learners.protocol import Fitted, Task

_NEURAL_LIBRARIES = ("torch", "tabm", "rtdl_num_embeddings", "pytorch_tabnet")


def has_neural_extra() -> bool:
    return all(map(find_spec, _NEURAL_LIBRARIES))


@dataclass(frozen=True)
class Learner:
    path: str
    """Its module and class, which are imported only when needed."""
    settings: dict[str, Any] = field(default_factory=dict)
    can_be_monotone: bool = False
    is_random: bool = True
    """Whether another seed gives another model."""
    on_shap: bool = False
    """Whether the search gives it a booster's SHAP values in place of the features."""
    reads_sequences: bool = False
    can_pretrain: bool = False

    @property
    def is_neural(self) -> bool:
        """Whether it needs PyTorch."""
        return self.path.startswith("neural.")

    @property
    def kind(self) -> type[Fitted]:
        if self.is_neural and not has_neural_extra():
            raise ModelError(needs_extra("a model with a neural member", "neural"))
        module, name = self.path.split(":")
        return getattr(importlib.import_module(f"{__name__}.{module}"), name)

    def warm_up(self) -> None:
        """Import a network's libraries now, so that no fit is timed with that, or does it in a thread."""
        if self.is_neural:
            _ = self.kind
            importlib.import_module(f"{__name__}.neural.loop").warm_up()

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
    "tabm": Learner("neural.tabm:TabM"),
    "node": Learner("neural.node:Node"),
    "tabnet": Learner("neural.tabnet:TabNet", on_shap=True, can_pretrain=True),
    "tabnet_raw": Learner("neural.tabnet:TabNet", can_pretrain=True),
    "transformer": Learner("neural.sequence:Transformer", reads_sequences=True),
    "gru": Learner("neural.sequence:Gru", reads_sequences=True),
}
