"""scikit-learn's interface over the same code. `X` is the frame of cases; the spec supplies the other tables."""

from typing import Any, Self

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from obligor.api.fit import fit
from obligor.cases.sample import load_cases
from obligor.errors import DataError
from obligor.features.proposal import propose
from obligor.model.plan import FeaturePlan
from obligor.sources.pieces import read_source
from obligor.spec import Spec, SpecLike, load_spec
from obligor.spec.reading import Reading
from obligor.tables.roles import outcome_columns, with_inputs

_TARGET = "(target)"


def _frame(cases: Any) -> pl.DataFrame:
    if isinstance(cases, np.ndarray | list):
        return pl.from_numpy(np.asarray(cases), orient="row")
    return read_source(Reading().at(cases)).frame


def _with_cases(spec: SpecLike | None, cases: pl.DataFrame, y: np.ndarray | None) -> Spec:
    """The spec with `X` as its cases, and `y`, if given, in place of its own outcome."""
    checked = load_spec(spec or {"cases": {}}, cases=cases)
    if y is None:
        return checked
    own = checked.cases
    source = cases.drop(own.target or [], strict=False).with_columns(pl.Series(_TARGET, y))
    # Once `y` is the target, nothing else keeps the spec's own outcome, or its inputs, out of the features.
    barred = {*outcome_columns(own)}
    outcomes = [name for name in [*source.columns, *own.derive] if barred & with_inputs(own.derive, [name])]
    changes = {"source": source, "target": _TARGET, "positive": [], "negative": [], "ignore": [*own.ignore, *outcomes]}
    changes |= dict.fromkeys(("label", "events", "target_table"))
    tables = {name: table for name, table in checked.tables.items() if name != own.target_table}
    return checked.model_copy(update={"cases": own.model_copy(update=changes), "tables": tables})


class FeatureTransformer(TransformerMixin, BaseEstimator):
    """Proposes features at `fit`, without the target, and computes them at `transform`. Categories become codes.

    Parameters
    ----------
    spec
        It supplies the other tables, and `X` replaces its cases. Without one, `X` is the only table.

    Examples
    --------
    >>> import polars as pl
    >>> obligor.FeatureTransformer("spec.toml").fit_transform(pl.read_csv("applications.csv")[:500]).shape[0]
    500
    """

    def __init__(self, spec: SpecLike | None = None) -> None:
        self.spec = spec

    def fit(self, X: Any, y: Any = None) -> Self:
        cases = _frame(X)
        # Only a table of earlier outcomes reads the labels. Without `y`, it takes the spec's own.
        if y is None and not any(link.outcomes for link in _with_cases(self.spec, cases, None).tables.values()):
            y = np.zeros(len(cases), np.int8)
        engine, made = load_cases(_with_cases(self.spec, cases, None if y is None else np.asarray(y)))
        nodes = propose(engine).nodes
        self.plan_ = FeaturePlan.of(engine, nodes, made)
        self.levels_ = {node.name: engine.reader.levels(node) for node in nodes if node.is_categorical}
        return self

    def transform(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self.plan_.open(_frame(X)).compute(self.plan_.program).relabel(self.levels_).T

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self)
        return np.array([node.name for node in self.plan_.features], object)


class RiskClassifier(ClassifierMixin, BaseEstimator):
    """`obligor.fit` as a binary classifier. The fitted model is `model_`; the second of `classes_` counts as bad.

    Parameters
    ----------
    spec
        It supplies the other tables, and `X` and `y` replace its cases. Without one, `X` is the only table.
    budget, work, seed
        As for `fit`.

    Examples
    --------
    >>> import polars as pl
    >>> cases = pl.read_csv("applications.csv")
    >>> X, y = cases.select("amount", "bureau_score"), cases["defaulted"]
    >>> obligor.RiskClassifier(work=1).fit(X, y).predict_proba(X[:3]).shape
    (3, 2)
    """

    def __init__(
        self, spec: SpecLike | None = None, *, budget: str | float | None = None, work: int | None = None, seed: int = 0
    ) -> None:
        self.spec, self.budget, self.work, self.seed = spec, budget, work, seed

    def fit(self, X: Any, y: Any) -> Self:
        self.classes_, codes = np.unique(np.asarray(y), return_inverse=True)
        if len(self.classes_) != 2:
            raise DataError(f"y must hold two classes, not {len(self.classes_)}")
        self.model_ = fit(_with_cases(self.spec, _frame(X), codes), budget=self.budget, work=self.work, seed=self.seed)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        probability = self.model_.predict(_frame(X))["probability"].to_numpy()
        return np.column_stack([1 - probability, probability])

    def predict(self, X: Any) -> np.ndarray:
        """The likelier class, as scikit-learn expects. The lending threshold is `model_.manifest.threshold`."""
        likelier = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[likelier])
