"""The input contract: which values of each input the training cases gave evidence on, and what stands in for others."""

from collections.abc import Iterable
from typing import TypeGuard

import numpy as np
from pydantic import BaseModel

from obligor.features.plan import Aggregate, Field, Node, OverHistory, Probe, unique

NINES = np.array([10.0**digits - 1 for digits in range(2, 13)], np.float32)
MATTERS = 0.15  # The standard deviation of an input's effect on the log-odds, from which an approval needs it.


class Support(BaseModel):
    """The values of one input that the model has evidence on, and how a case with another is scored."""

    takes_blank: bool
    """For an aggregate, a blank counts only where the case has rows."""
    codes: dict[float, bool] = {}
    """Each special code that was seen, and whether enough cases had it."""
    seen: tuple[float, float] | None = None
    """The lowest and the highest ordinary value."""
    limits: tuple[float, float] | None = None
    """A number beyond these is far out of range. None for counts and for times since a row, which may grow freely."""
    labels: list[str] | None = None
    """None for a number, and where new labels were common, as in free text."""
    stand_in: float | str | None
    """The typical value, which replaces one that has no evidence. None is a blank."""
    offset: float = 0.0
    """The log-odds to add with the stand-in, so that the case gets the average over the input's true values."""
    feature: str = ""
    """The feature whose contribution holds the offset."""
    spread: float = 0.0
    """The standard deviation of the input's effect on the log-odds."""
    swing: float = 0.0
    """The gap in log-odds between its best effect and its worst."""


class Contract(BaseModel):
    supports: dict[str, Support] = {}
    """By the input's name."""
    needs_rows: list[str] = []
    """The histories in which all but a few training cases had rows."""
    has_own_bins: bool = False
    """A scorecard has neutral bins for blanks, codes and labels without evidence, so only far numbers are replaced."""

    def watched(self, features: Iterable[Node]) -> list[Field]:
        """The columns that matter and whose blanks raise no flag, so that only a batch can show their loss."""
        columns = [node for node in inputs_of(features) if isinstance(node, Field) and node.name in self.supports]
        return [node for node in columns if (own := self.supports[node.name]).takes_blank and own.spread >= MATTERS]

    def rescaled(self, slope: float) -> Contract:
        def scaled(each: Support) -> Support:
            return each.model_copy(update={key: slope * getattr(each, key) for key in ("offset", "spread", "swing")})

        return self.model_copy(update={"supports": {name: scaled(each) for name, each in self.supports.items()}})


def inputs_of(features: Iterable[Node]) -> list[Node]:
    """What these features are combined from: columns of the cases and their lookups, and aggregates of histories."""
    found = ([node] if isinstance(node, Field | OverHistory) else inputs_of(node.parts) for node in features)
    return unique(each for nodes in found for each in nodes)


def row_count(table: str) -> Node:
    return Aggregate(table, None)


def code_flag(column: Node, code: float) -> Node:
    assert isinstance(column, Field)
    return Probe(column, "is", code)


def is_code_flag(node: Node) -> TypeGuard[Probe]:
    return isinstance(node, Probe) and node.test == "is" and not node.of.is_categorical
