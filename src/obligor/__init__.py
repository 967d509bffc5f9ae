"""Obligor: from a lender's raw, time-stamped tables to a validated, explainable risk model."""

import importlib
from typing import TYPE_CHECKING, Any

from obligor.errors import AuditStop, DataError, ModelError, ObligorError, SpecError

if TYPE_CHECKING:
    from obligor.api.audit import audit_spec
    from obligor.api.estimators import FeatureTransformer, RiskClassifier
    from obligor.api.evaluate import evaluate
    from obligor.api.features import build_features
    from obligor.api.fit import fit
    from obligor.api.monitor import monitor_model
    from obligor.api.revise import recalibrate, set_policy
    from obligor.drafting import init
    from obligor.model.scorer import Model, load
    from obligor.report.plots import plot
    from obligor.spec import Spec

# Imported on first use, so that `obligor --help` need not load Polars, Numba or a booster.
_HOMES = {
    "FeatureTransformer": "api.estimators",
    "Model": "model.scorer",
    "RiskClassifier": "api.estimators",
    "Spec": "spec",
    "audit_spec": "api.audit",
    "build_features": "api.features",
    "evaluate": "api.evaluate",
    "fit": "api.fit",
    "init": "drafting",
    "load": "model.scorer",
    "monitor_model": "api.monitor",
    "plot": "report.plots",
    "recalibrate": "api.revise",
    "set_policy": "api.revise",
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
    "plot",
    "recalibrate",
    "set_policy",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'obligor' has no attribute {name!r}")
    return getattr(importlib.import_module(f"obligor.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
