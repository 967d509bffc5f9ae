"""Obligor: from a lender's raw, time-stamped tables to a validated, explainable risk model."""

import importlib
from typing import TYPE_CHECKING, Any

from obligor.errors import AuditStop, DataError, ModelError, ObligorError, SpecError

if TYPE_CHECKING:
    from obligor.drafting import init
    from obligor.model.scorer import Model, load
    from obligor.spec import Spec
    from obligor.training.checking import audit_spec
    from obligor.training.estimators import FeatureTransformer, RiskClassifier
    from obligor.training.evaluation import evaluate, recalibrate
    from obligor.training.features import build_features
    from obligor.training.fit import fit
    from obligor.training.monitoring import monitor_model

# Imported on first use, so that `obligor --help` need not load Polars, Numba or a booster.
_HOMES = {
    "FeatureTransformer": "training.estimators",
    "Model": "model.scorer",
    "RiskClassifier": "training.estimators",
    "Spec": "spec",
    "audit_spec": "training.checking",
    "build_features": "training.features",
    "evaluate": "training.evaluation",
    "fit": "training.fit",
    "init": "drafting",
    "load": "model.scorer",
    "monitor_model": "training.monitoring",
    "recalibrate": "training.evaluation",
}

__all__ = [
    "AuditStop",
    "DataError",
    "FeatureTransformer",
    "Model",
    "ModelError",
    "ObligorError",
    "RiskClassifier",
    "Spec",
    "SpecError",
    "audit_spec",
    "build_features",
    "evaluate",
    "fit",
    "init",
    "load",
    "monitor_model",
    "recalibrate",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'obligor' has no attribute {name!r}")
    return getattr(importlib.import_module(f"obligor.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
