"""A glass box's table of two characteristics."""

from itertools import product
from typing import Literal, Self

import numpy as np

from obligor.encoders.base import Encoder, EncoderData
from obligor.encoders.bins import ANY_OTHER, Binned
from obligor.engine.core import Matrix
from obligor.learners.tables import cells_of

BY = " by "


class Crossed(Encoder):
    """A cell for each two ordinary bins, row by row, and a last one for all other cases.

    Half of a cell's value counts as each feature's, so a reason always names one.
    """

    type: Literal["crossed"] = "crossed"
    sides: tuple[Binned, Binned]
    values: list[float]
    cases: list[float] = []
    bads: list[float] = []

    @property
    def features(self) -> tuple[str, str]:
        return self.sides[0].inputs[0], self.sides[1].inputs[0]

    @property
    def name(self) -> str:
        return BY.join(self.features)

    @property
    def origins(self) -> dict[str, str]:
        return {f"{own}.by.{other}": own for own, other in (self.features, self.features[::-1])}

    @property
    def outputs(self) -> dict[str, str]:
        return dict.fromkeys(self.origins, "{}, in a pair")

    @property
    def labels(self) -> list[str]:
        return [*map(" | ".join, product(*(side.labels[: side.ordinary] for side in self.sides))), ANY_OTHER]

    @property
    def grid(self) -> np.ndarray:
        """The cell for each two of the sides' bins."""
        bins = [np.arange(len(side.labels)) for side in self.sides]
        return cells_of(*(np.where(own < side.ordinary, own, -1) for own, side in zip(bins, self.sides, strict=True)))

    def cell_of(self, matrix: Matrix) -> np.ndarray:
        return np.asarray(self.grid[*(side.bin_of(matrix) for side in self.sides)])

    def fit(self, train: EncoderData) -> Self:
        """Only count the cases. The values are the glass box's."""
        cells, weight = self.cell_of(train.matrix), train.targets.weight
        cases, bads = (np.bincount(cells, each, len(self.values)).tolist() for each in (weight, weight * train.y))
        return self.model_copy(update={"cases": cases, "bads": bads})

    def transform(self, matrix: Matrix) -> np.ndarray:
        return np.tile(np.array(self.values)[self.cell_of(matrix)] / 2, (2, 1))
