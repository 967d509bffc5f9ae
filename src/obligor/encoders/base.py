"""What every fitted feature takes and gives."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from pydantic import BaseModel

from obligor.engine.core import Matrix
from obligor.engine.links import numbered
from obligor.features.plan import Field, Node
from obligor.validation.targets import Targets


@dataclass
class EncoderData:
    """The training cases of one fold."""

    matrix: Matrix
    targets: Targets
    part: np.ndarray
    """Inner folds. All cases of a customer share one, so none of them ever sees another's label."""
    seed: int = 0

    @property
    def y(self) -> np.ndarray:
        return self.targets.y

    @property
    def counts(self) -> np.ndarray:
        """How many cases each row counts as: its weight, rescaled if the weights average under 1 or all exceed it."""
        weight = self.targets.weight
        return np.asarray(weight / max(weight.min(), min(weight.mean(), 1)))

    def take(self, rows: np.ndarray, names: list[str]) -> EncoderData:
        return EncoderData(self.matrix.select(names, rows), self.targets[rows], self.part[rows], self.seed)


class Encoder(BaseModel):
    """Its fields hold first what to learn, and after `fit` also what was learned."""

    reads_target: ClassVar[bool] = False
    holds_training_rows: ClassVar[bool] = False
    is_point_in_time: ClassVar[bool] = False
    """Whether `fit_transform` encodes each case only from outcomes that were known at its cutoff."""

    inputs: list[str]
    """Feature names, the main one first."""

    @property
    def outputs(self) -> dict[str, str]:
        """The names of the columns that it makes, and their descriptions with `{}` for the main input's."""
        raise NotImplementedError

    @property
    def stands_for(self) -> str | None:
        """The one feature of which its outputs are only another form, if there is one."""
        return self.inputs[0] if len(self.inputs) == 1 else None

    @property
    def origins(self) -> dict[str, str]:
        """For each output that is only another form of a feature, that feature."""
        return dict.fromkeys(self.outputs, self.stands_for) if self.stands_for else {}

    @property
    def nodes(self) -> list[Node]:
        """Stand-ins for its outputs, by which a later encoder can read them from a matrix."""
        return [Field(table, rest) for table, _, rest in (name.partition(".") for name in self.outputs)]

    def beside(self, matrix: Matrix, values: np.ndarray) -> Matrix:
        """The matrix with these values of its outputs added."""
        joined = np.concatenate([matrix.values, values], dtype=np.float32)
        return Matrix([*matrix.nodes, *self.nodes], joined, matrix.levels)

    def feeds(self, encoders: Sequence[Encoder]) -> bool:
        """Whether one of these reads its output, as a glass box's bins may read earlier outcomes."""
        return self.is_point_in_time and any(name in each.inputs for name in self.outputs for each in encoders)

    def fit(self, train: EncoderData) -> Self:
        return self

    def transform(self, matrix: Matrix) -> np.ndarray:
        """One row for each output."""
        raise NotImplementedError

    def fit_transform(self, train: EncoderData) -> tuple[Self, np.ndarray]:
        """Where it reads the target, each training case is encoded by a fit that left its inner fold out."""
        fitted = self.fit(train)
        if not self.reads_target:
            return fitted, fitted.transform(train.matrix)
        out = np.full((len(self.outputs), len(train.y)), np.nan)
        for part in np.unique(train.part):
            inside, outside = np.flatnonzero(train.part == part), np.flatnonzero(train.part != part)
            if len(outside):
                out[:, inside] = fitted.fit(train.take(outside, self.inputs)).transform(
                    train.matrix.select(self.inputs, inside)
                )
        return fitted, out


def group_keys(matrix: Matrix, names: list[str], band: float | None = None) -> tuple[np.ndarray, list[str]]:
    """Each case's group under these features, and the groups spelled so that they compare across batches."""
    columns = []
    groups = firsts = np.zeros(matrix.values.shape[1], np.int64)
    for name in names:
        levels = matrix.levels.get(name)
        values = np.ceil(matrix[name].astype(float) / band) if band and levels is None else matrix[name]
        # One NaN and one zero, in the spelling too: it must not depend on which of a group's cases comes first.
        values = np.where(np.isnan(values), np.nan, values + 0.0).astype(np.float32)
        groups, firsts = numbered(groups << 32 | values.view(np.uint32))
        columns.append((values, levels))
    spelled = [
        [f"{value:.9g}" if value == value else "" for value in values[firsts].tolist()]
        if levels is None
        else [levels[int(value)] if value == value else "" for value in values[firsts].tolist()]
        for values, levels in columns
    ]
    return groups, spelled[0] if len(names) == 1 else list(map("\x1f".join, zip(*spelled, strict=True))) if names else [
        ""
    ]
