"""What every fitted feature takes and gives."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from pydantic import BaseModel

from obligor.engine.core import Matrix
from obligor.engine.links import numbered


@dataclass
class EncoderData:
    """The training cases of one fold."""

    matrix: Matrix
    y: np.ndarray
    part: np.ndarray
    """Inner folds. All cases of a customer share one, so none of them ever sees another's label."""
    seed: int = 0
    cutoff: np.ndarray | None = None
    matures: np.ndarray | None = None

    def take(self, rows: np.ndarray, names: list[str]) -> EncoderData:
        return EncoderData(self.matrix.select(names, rows), self.y[rows], self.part[rows], self.seed)


class Encoder(BaseModel):
    """Its fields hold first what to learn, and after `fit` also what was learned."""

    reads_target: ClassVar[bool] = False
    holds_training_rows: ClassVar[bool] = False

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

    def fit(self, lesson: EncoderData) -> Self:
        return self

    def transform(self, matrix: Matrix) -> np.ndarray:
        """One row for each output."""
        raise NotImplementedError

    def fit_transform(self, lesson: EncoderData) -> tuple[Self, np.ndarray]:
        """Where it reads the target, each training case is encoded by a fit that left its inner fold out."""
        fitted = self.fit(lesson)
        if not self.reads_target:
            return fitted, fitted.transform(lesson.matrix)
        out = np.full((len(self.outputs), len(lesson.y)), np.nan)
        for part in np.unique(lesson.part):
            inside, outside = np.flatnonzero(lesson.part == part), np.flatnonzero(lesson.part != part)
            if len(outside):
                out[:, inside] = fitted.fit(lesson.take(outside, self.inputs)).transform(
                    lesson.matrix.select(self.inputs, inside)
                )
        return fitted, out


def group_keys(matrix: Matrix, names: list[str], band: float | None = None) -> tuple[np.ndarray, list[str]]:
    """Each case's group under these features, and the groups spelled so that they compare across batches."""
    spellings: list[Callable[[int], str]] = []
    groups = firsts = np.zeros(matrix.values.shape[1], np.int64)
    for name in names:
        levels = matrix.levels.get(name)
        values = np.ceil(matrix[name].astype(float) / band) if band and levels is None else matrix[name]
        # One NaN and one zero, in the spelling too: it must not depend on which of a group's cases comes first.
        values = np.where(np.isnan(values), np.nan, values + 0.0).astype(np.float32)
        groups, firsts = numbered(groups << 32 | values.view(np.uint32))

        def spell(row: int, values: np.ndarray = values, levels: list[str] | None = levels) -> str:
            value = float(values[row])
            return "" if value != value else f"{value:.9g}" if levels is None else levels[int(value)]

        spellings.append(spell)
    if not names:
        return groups, [""]
    return groups, ["\x1f".join(spell(row) for spell in spellings) for row in firsts.tolist()]
