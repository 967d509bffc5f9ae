"""A history's latest rows, laid out for the learners that read them in order."""

from typing import Literal

import numpy as np

from obligor.encoders.base import Encoder
from obligor.engine.core import Matrix


class LatestRows(Encoder):
    """The inputs are the rows' columns, latest row first. Each row's last column is missing only if the row is.

    It changes no value. It gives them names of their own, so that a member can take one as a flat feature too, and
    so that retraining on a model's features does not take them for flat ones.
    """

    type: Literal["latest_rows"] = "latest_rows"
    table: str
    width: int

    @property
    def outputs(self) -> dict[str, str]:
        return {f"{name}.in_sequence": f"A row of {self.table}, read in order" for name in self.inputs}

    @property
    def origins(self) -> dict[str, str]:
        return dict(zip(self.outputs, self.inputs, strict=True))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.inputs) // self.width, self.width

    def transform(self, matrix: Matrix) -> np.ndarray:
        return matrix.select(self.inputs).values
