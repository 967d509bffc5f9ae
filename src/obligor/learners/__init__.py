"""Models behind one protocol. To add one, write its class and list it here; the contract test picks it up."""

import importlib
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.util import find_spec
from typing import Any, Literal

from obligor.errors import ModelError, needs_extra
from obligor.learners.protocol import Fitted, Task
from obligor.spec import Spec

_NEURAL_LIBRARIES = ("torch", "tabm", "rtdl_num_embeddings", "pytorch_tabnet")


def has_neural_extra() -> bool:
    return all(map(find_spec, _NEURAL_LIBRARIES))


def _network_settings(spec: Spec) -> dict[str, Any]:
    rules = spec.model
    return {
        "epochs": rules.epochs,
        "device": rules.device,
        "pretrain": rules.pretrain,
        "memory_mb": rules.node_memory_mb,
    }


def _card_settings(spec: Spec) -> dict[str, Any]:
    return {"most": spec.scorecard.size}


def _gam_settings(spec: Spec) -> dict[str, Any]:
    return {"most": spec.model.gam_size, "pairs": spec.model.gam_pairs}


_GAM_ALONE = {"most": 25, "pairs": 5, "booster": {"num_leaves": 4}}


@dataclass(frozen=True)
class Learner:
    path: str
    """Its module and class, which are imported only when needed."""
    settings: dict[str, Any] = field(default_factory=dict)
    configure: Callable[[Spec], dict[str, Any]] = lambda _: {}
    """The settings that it takes from the spec."""
    view: Literal["features", "shap", "bins", "classes", "sequences"] = "features"
    """What it reads: the features, a booster's SHAP values of them, their weights of evidence, or the features with
    their fine classes or with latest rows.
    """
    can_be_monotone: bool = False
    is_random: bool = True
    """Whether another seed gives another model."""
    is_boosted: bool = False
    """Whether its size is a number of rounds, each scaled by a learning rate."""
    is_neural: bool = False
    """Whether it needs PyTorch. Such a learner could use any amount of time, and is of use wherever it stops."""
    can_pretrain: bool = False
    library: str = "lightgbm"
    """What fitting imports."""

    @property
    def is_card(self) -> bool:
        """Whether it can be printed as a scorecard."""
        return self.view in ("bins", "classes")

    @property
    def is_default(self) -> bool:
        """Whether it is tried unasked for a place in the blend."""
        return not self.is_neural and not self.is_card

    @property
    def loading_seconds(self) -> float:
        """About what `warm_up` would take now."""
        return 0.0 if self.library in sys.modules else 6.0 if self.is_neural else 0.8

    @property
    def kind(self) -> type[Fitted]:
        if self.is_neural and not has_neural_extra():
            raise ModelError(needs_extra("a model with a neural member", "neural"))
        module, name = self.path.split(":")
        return getattr(importlib.import_module(f"{__name__}.{module}"), name)

    def warm_up(self) -> None:
        """Import its libraries now, so that no fit is timed with that, or does it in a thread."""
        _ = self.kind, importlib.import_module(self.library)
        if self.is_neural:
            importlib.import_module(f"{__name__}.neural.loop").warm_up()

    def fit(self, task: Task) -> Fitted:
        return self.kind.fit(replace(task, settings=self.settings | task.settings))


_trees = partial(Learner, can_be_monotone=True)
_booster = partial(_trees, is_boosted=True)
_network = partial(Learner, configure=_network_settings, is_neural=True, library="torch")

LEARNERS = {
    "lightgbm": _booster("light:LightBooster"),
    "lightgbm_extra": _booster("light:LightBooster", {"extra_trees": True}),
    "dart": _trees("light:LightBooster", {"boosting": "dart"}),
    "random_forest": _trees("light:LightForest"),
    "extra_trees": _trees("light:LightForest", {"extra_trees": True}),
    "catboost": _booster("cat:CatBooster", library="catboost"),
    "xgboost": _booster("xg:XGBooster", library="xgboost"),
    "logistic": Learner("linear:Logistic", is_random=False),
    "svm": Learner("linear:LinearSVM", is_random=False),
    "scorecard": Learner("stepwise:Stepwise", {}, _card_settings, "bins", can_be_monotone=True, is_random=False),
    "gam": _trees("gam:Gam", _GAM_ALONE, _gam_settings, "classes", library="sklearn.neural_network"),
    "mlp": Learner("mlp:Perceptron", library="sklearn.neural_network"),
    "tabm": _network("neural.tabm:TabM"),
    "node": _network("neural.node:Node"),
    "tabnet": _network("neural.tabnet:TabNet", view="shap", can_pretrain=True),
    "tabnet_raw": _network("neural.tabnet:TabNet", can_pretrain=True),
    "transformer": _network("neural.sequence:Transformer", view="sequences"),
    "gru": _network("neural.sequence:Gru", view="sequences"),
}


def named_learners(spec: Spec) -> list[Learner]:
    return [LEARNERS[name] for name in spec.model.learners or [] if name in LEARNERS]
