"""The glass box: a short table for each of a few columns and pairs, fitted to the log-odds of a black box.

Those hold far less noise than outcomes do, so the tables need fewer cases than a scorecard's to find the same shapes.
"""

from dataclasses import replace
from typing import Self

import numpy as np
from pydantic import BaseModel, Field
from scipy.special import expit

from obligor.execution.folders import Attachment
from obligor.learners.linear import Logistic
from obligor.learners.protocol import Data, Task
from obligor.learners.tables import Axis, Classes, Tables, Term, cells_of, strongest
from obligor.validation.regression import shift_to

_BENT_COLUMNS, _MOST_COLUMNS = 20, 150


class Table(BaseModel):
    """By class: its bin, and its effect on the log-odds, of which 0 is neutral."""

    column: int
    edges: list[float]
    bins: list[int]
    effects: list[float]

    def classes(self, x: np.ndarray) -> np.ndarray:
        return _classes(x[:, self.column], self.edges)


class Pair(BaseModel):
    """Two tables by their positions, the band of each one's classes, and each cell's effect."""

    tables: tuple[int, int]
    bands: tuple[list[int], list[int]]
    effects: list[float]


class Gam(BaseModel):
    tables: list[Table]
    pairs: list[Pair]
    intercept: float
    size: float = Field(1.0, exclude=True)
    """The rounds of the black box's booster."""

    @classmethod
    def fit(cls, task: Task) -> Self:
        """With `classes`, the first columns hold their numbers, and the rest are for the black box alone."""
        from obligor.learners.light import LightBooster

        def rest(data: Data) -> Data:
            return replace(data, x=data.x[:, len(task.settings.get("classes", ())) :])

        own = replace(task, train=rest(task.train), valid=task.valid and rest(task.valid), monotone=None)
        booster = LightBooster.fit(replace(own, settings=task.settings["booster"]))
        taught = booster.predict(own.train.x)
        if not task.is_past_deadline():  # A smooth model makes errors that trees do not, so their average is better.
            few = replace(own.train, x=own.train.x[:, :_MOST_COLUMNS])
            inverse_penalty = 1 / few.x.shape[1]  # The more columns, the less each is likely to say.
            fitted = Logistic.fit(
                replace(own, train=few, valid=None, size=inverse_penalty, settings={"bent": _BENT_COLUMNS})
            )
            taught = (taught + fitted.predict(few.x)) / 2
        return cls.imitating(taught, task).model_copy(update={"size": booster.size})

    @classmethod
    def imitating(cls, taught: np.ndarray, task: Task) -> Self:
        """The first `required` columns always enter. `pairs` is their most, or else names them by column."""
        train, settings = task.train, task.settings
        columns, edges = _columns(task)
        risk = expit(taught).clip(1e-6, 1 - 1e-6)
        tables = Tables(taught, train.weight * risk * (1 - risk) * settings.get("tally", 1))
        taken = strongest(columns, taught, tables.weight, settings.get("required", 0), settings["most"])
        for column in taken:
            tables.add(columns[column])
        pairs: list[tuple[Axis, Axis]] = []
        if taken:
            tables.coarsen()
            if isinstance(asked := settings["pairs"], int):
                pairs = tables.best_pairs(asked)
            else:
                axes = {taken[axis[0]]: axis for axis in tables.axes()}
                pairs = [(axes[one], axes[other]) for one, other in asked if one in axes and other in axes]
            for pair in pairs:
                tables.add(tables.crossed(*pair))
            tables.settle()
            _hold_to_evidence(tables, len(taken), train.weight)
        effects = [each.tolist() for each in tables.effects]
        return cls(
            tables=[
                Table(column=column, edges=edges[column], bins=term.bins.tolist(), effects=own)
                for column, term, own in zip(taken, tables.terms, effects, strict=False)
            ],
            pairs=[
                Pair(tables=(one[0], other[0]), bands=(one[1].tolist(), other[1].tolist()), effects=own)
                for (one, other), own in zip(pairs, effects[len(taken) :], strict=True)
            ],
            intercept=shift_to(float(np.average(train.y, weights=train.weight)), tables.total, train.weight),
        )

    @classmethod
    def load(cls, saved: Attachment) -> Self:
        return cls.model_validate_json(saved.content)

    def save(self) -> Attachment:
        return Attachment(".json", self.model_dump_json().encode())

    def predict(self, x: np.ndarray) -> np.ndarray:
        return sum((part for _, part in self._parts(x)), np.full(len(x), self.intercept))

    def contributions(self, x: np.ndarray) -> np.ndarray:
        out = np.zeros(x.shape, order="F")
        for column, part in self._parts(x):
            out[:, column] += part
        return out

    def _parts(self, x: np.ndarray) -> list[tuple[int, np.ndarray]]:
        """A pair's effect goes to its two columns in halves."""
        classes = [table.classes(x) for table in self.tables]
        parts = [(each.column, np.array(each.effects)[own]) for each, own in zip(self.tables, classes, strict=True)]
        for pair in self.pairs:
            cells = cells_of(*map(np.array, pair.bands))[*(classes[at] for at in pair.tables)]
            parts += [(self.tables[at].column, np.array(pair.effects)[cells] / 2) for at in pair.tables]
        return parts


def _classes(values: np.ndarray, edges: list[float]) -> np.ndarray:
    """A blank's is the last."""
    return np.where(np.isnan(values), len(edges) + 1, np.searchsorted(edges, values, "right"))


def _columns(task: Task) -> tuple[list[Term], list[list[float]]]:
    """The columns to choose from, and the edges of their classes. Plain numbers are cut into twentieths."""
    x, terms, edges = task.train.x, [], []
    for at, classes in enumerate(task.settings.get("classes", ())):
        terms.append(Term(classes, x[:, at].astype(np.intp)))
        edges.append(np.arange(1.0, len(classes.support)).tolist())
    for at in range(0 if terms else x.shape[1]):
        present = np.sort(x[~np.isnan(x[:, at]), at])
        edges.append(np.unique(present[:: 1 + len(present) // 20])[1:].tolist())
        support = np.bincount(of := _classes(x[:, at], edges[at]), minlength=len(edges[at]) + 2) / 30
        direction = 0 if task.monotone is None else int(task.monotone[at])
        terms.append(Term(Classes(support, support == 0, len(support) - 1, direction=direction), of))
    return terms, edges


def _hold_to_evidence(tables: Tables, singles: int, weight: np.ndarray) -> None:
    """Make 0 the neutral effect, and give no bin a better one that has too few cases for it."""
    whole = max(term.classes.support.sum() for term in tables.terms[:singles])
    for at, (term, effect) in enumerate(zip(tables.terms, tables.effects, strict=True)):
        classes, shares = term.classes, term.summed(weight) / weight.sum()
        support = np.bincount(term.bins, classes.support)[term.bins] if at < singles else shares * whole
        if classes.is_by_hand:  # Ties do not merge them.
            support = classes.support
        if at < singles:
            # The effect that leaves the mean probability as it is lies midway between the plain mean and the solver's.
            effect -= shares @ effect / 2
        effect[classes.is_neutral] = 0
        is_lifted = (support < 1) & (effect < 0)
        if classes.is_by_hand and classes.direction:  # A card refuses such a range, which has no right effect.
            is_lifted[: classes.ordinary] = False
        effect[is_lifted] = 0
        if term.direction:
            rising = effect[: classes.ordinary][:: term.direction]
            np.maximum.accumulate(rising, out=rising)
