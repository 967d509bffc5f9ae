"""The fitted part of a model: encoders, and members that add up in log-odds."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cached_property

import numpy as np
from pydantic import BaseModel, field_validator

from obligor.encoders import AnyEncoder
from obligor.encoders.groups import WithinGroup
from obligor.engine.core import Matrix
from obligor.execution.folders import Attachment
from obligor.features.plan import Node
from obligor.learners import LEARNERS
from obligor.learners.protocol import Fitted

_QUICK_STEPS = 2e7  # Of Shapley values. About a sixth of a second of one core.


class Member(BaseModel):
    name: str
    learner: str
    columns: list[str]
    weight: float
    saved: Attachment
    shap: list[Attachment] = []
    """The boosters whose SHAP values it reads in place of its columns, if it does."""

    @field_validator("learner")
    @classmethod
    def _is_known(cls, learner: str) -> str:
        if learner not in LEARNERS:
            raise ValueError(f"unknown learner {learner!r}")
        return learner

    @cached_property
    def fitted(self) -> Fitted:
        return LEARNERS[self.learner].kind.load(self.saved)

    @cached_property
    def _view(self) -> Callable[[np.ndarray], np.ndarray]:
        from obligor.learners.shap import ShapView  # It imports LightGBM, which not every model needs.

        return ShapView.load(self.shap)

    def seen(self, x: np.ndarray) -> np.ndarray:
        """What the fitted learner takes, given the member's columns."""
        return self._view(x) if self.shap else x


class Bag(BaseModel):
    """Members that were fitted on the same cases, and so share one set of encoders."""

    encoders: list[AnyEncoder]
    members: list[Member]

    @cached_property
    def columns(self) -> list[str]:
        """What the members read: first the plain features, then what the encoders make."""
        made = [name for encoder in self.encoders for name in encoder.outputs]
        known = set(made)
        return [*dict.fromkeys(name for member in self.members for name in member.columns if name not in known), *made]

    @cached_property
    def plain(self) -> list[str]:
        return self.columns[: len(self.columns) - sum(len(encoder.outputs) for encoder in self.encoders)]

    @property
    def inputs(self) -> list[str]:
        return features_read(self.plain, self.encoders)

    @cached_property
    def _rows(self) -> list[np.ndarray]:
        row_of = {name: row for row, name in enumerate(self.columns)}
        return [np.array([row_of[name] for name in member.columns]) for member in self.members]

    def encode(self, matrix: Matrix) -> np.ndarray:
        return encode(matrix, self.plain, self.encoders)

    def log_odds(self, matrix: Matrix) -> np.ndarray:
        if not (values := self.encode(matrix)).shape[1]:
            return np.empty(0)
        parts = (
            m.weight * m.fitted.predict(m.seen(values[rows].T))
            for m, rows in zip(self.members, self._rows, strict=True)
        )
        return sum(parts, np.zeros(values.shape[1]))

    def contributions(self, matrix: Matrix) -> np.ndarray:
        """One row for each of `columns`."""
        values = self.encode(matrix)
        out = np.zeros(values.shape)
        for member, rows in zip(self.members, self._rows, strict=True) if values.size else ():
            out[rows] += member.weight * member.fitted.contributions(member.seen(values[rows].T)).T
        return out


class Blend(BaseModel):
    """The calibration is folded into the members' weights and the intercept."""

    bags: list[Bag]
    intercept: float

    @property
    def inputs(self) -> list[str]:
        return list(dict.fromkeys(name for bag in self.bags for name in bag.inputs))

    def log_odds(self, matrix: Matrix) -> np.ndarray:
        return sum((bag.log_odds(matrix) for bag in self.bags), np.full(matrix.values.shape[1], self.intercept))

    def contributions(self, matrix: Matrix) -> dict[str, np.ndarray]:
        """By feature. What an encoder makes of one feature counts as that feature."""
        parts: dict[str, np.ndarray] = {}
        for bag in self.bags:
            origins = {name: origin for encoder in bag.encoders for name, origin in encoder.origins.items()}
            for column, part in zip(bag.columns, bag.contributions(matrix), strict=True):
                name = origins.get(column, column)
                parts[name] = parts.get(name, 0) + part
        return parts

    @property
    def shapley_steps(self) -> float:
        """What explaining one case costs in the LightGBM members, which are far dearer than all others."""
        return sum(getattr(member.fitted, "shapley_steps", 0) for bag in self.bags for member in bag.members)

    def sampled_contributions(self, matrix: Matrix) -> dict[str, np.ndarray]:
        """For averages over many cases. Where exact ones are slow, each case goes to one bag, which stands for all."""
        cases, turns = np.arange(matrix.values.shape[1]), len(self.bags)
        if len(cases) * self.shapley_steps <= _QUICK_STEPS:
            return self.contributions(matrix)
        parts: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(cases)))
        for turn, bag in enumerate(self.bags):
            own = matrix.select(list(matrix.row_of), cases[turn::turns])
            for name, part in Blend(bags=[bag], intercept=0).contributions(own).items():
                parts[name][turn::turns] = turns * part
        return dict(parts)

    def encoded(self, name: str, matrix: Matrix) -> np.ndarray:
        """An encoder's output, averaged over the bags that have it."""
        own = [encoder for bag in self.bags for encoder in bag.encoders if name in encoder.outputs]
        return np.mean([each.transform(matrix)[list(each.outputs).index(name)] for each in own], axis=0)

    def describe(self, name: str, nodes: Mapping[str, Node]) -> str:
        """A feature or an encoder's output in words."""
        if name in nodes:
            return nodes[name].description
        encoder = next(encoder for bag in self.bags for encoder in bag.encoders if name in encoder.outputs)
        return encoder.outputs[name].replace("{}", nodes[encoder.inputs[0]].description, 1)

    def rescaled(self, slope: float, intercept: float) -> Blend:
        def scaled(bag: Bag) -> Bag:
            return Bag(
                encoders=bag.encoders, members=[m.model_copy(update={"weight": m.weight * slope}) for m in bag.members]
            )

        return Blend(bags=list(map(scaled, self.bags)), intercept=self.intercept * slope + intercept)

    @property
    def has_networks(self) -> bool:
        return any(LEARNERS[member.learner].is_neural for bag in self.bags for member in bag.members)

    @property
    def needs_peers(self) -> bool:
        return any(isinstance(e, WithinGroup) and e.from_peers for bag in self.bags for e in bag.encoders)

    def among_peers(self, peers: Matrix) -> Blend:
        def refitted(bag: Bag) -> Bag:
            encoders = [e.among(peers) if isinstance(e, WithinGroup) and e.from_peers else e for e in bag.encoders]
            return Bag(encoders=encoders, members=bag.members)

        return Blend(bags=list(map(refitted, self.bags)), intercept=self.intercept)


def features_read(plain: list[str], encoders: list[AnyEncoder]) -> list[str]:
    made = {name for encoder in encoders if encoder.is_point_in_time for name in encoder.outputs}
    return list(dict.fromkeys([*plain, *(name for each in encoders for name in each.inputs if name not in made)]))


def encode(matrix: Matrix, plain: list[str], encoders: list[AnyEncoder]) -> np.ndarray:
    """The plain features, then the encoders' outputs, one row each. An output that the matrix holds is not added."""
    rows = [matrix.values[[matrix.row_of[name] for name in plain]]]
    for encoder in encoders:
        rows.append(encoder.transform(matrix))
        if encoder.feeds(encoders) and encoder.outputs.keys().isdisjoint(matrix.row_of):
            matrix = encoder.beside(matrix, rows[-1])
    return finite(np.concatenate(rows, dtype=np.float32))


def finite(values: np.ndarray) -> np.ndarray:
    """A value too large for float32 stays large, since some learners refuse an infinity."""
    return values.clip(-1e35, 1e35, out=values)
