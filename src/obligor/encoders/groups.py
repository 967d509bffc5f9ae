"""A value against its peers: frequency, z-score and rank within a group. None reads the target."""

from typing import Literal, Self

import numpy as np

from obligor.encoders.base import Encoder, EncoderData, group_keys
from obligor.engine.core import Matrix
from obligor.validation.metrics import rows_by
from obligor.validation.targets import Targets

_QUANTILES = np.linspace(0, 1, 21)


class WithinGroup(Encoder):
    """The first input is the value, and the others form the groups. An unseen group gives a missing value."""

    band: float | None = None
    from_peers: bool = False
    """Its statistics come from whichever cases are given as peers. At fit those are all the cases, in every fold."""

    def fit_transform(self, train: EncoderData) -> tuple[Self, np.ndarray]:
        return (self, self.transform(train.matrix)) if self.from_peers else super().fit_transform(train)

    def among(self, peers: Matrix) -> Self:
        nothing = np.zeros(peers.values.shape[1])
        return self.fit(EncoderData(peers, Targets.of(nothing), nothing))

    def _groups(self, matrix: Matrix) -> tuple[np.ndarray, list[str]]:
        return group_keys(matrix, self.inputs[1:], self.band)

    def _output(self, suffix: str, words: str) -> dict[str, str]:
        within = " & ".join(self.inputs[1:]) + (f"/{self.band:g}" if self.band else "")
        return {
            f"{self.inputs[0]}.{suffix}" + f".within({within})" * bool(within): f"{{}}: {words}"
            + f" within {within}" * bool(within)
        }

    def _present_by_group(self, matrix: Matrix) -> dict[str, np.ndarray]:
        groups, keys = self._groups(matrix)
        values = matrix[self.inputs[0]].astype(float)
        found = {key: values[rows][~np.isnan(values[rows])] for key, rows in zip(keys, rows_by(groups), strict=False)}
        return {key: present for key, present in found.items() if len(present) > 1}


class Frequency(WithinGroup):
    type: Literal["frequency"] = "frequency"
    shares: dict[str, dict[str, float]] = {}
    """By group and value. A value met once in a group counts as unseen, as it would be for any new case."""

    @property
    def outputs(self) -> dict[str, str]:
        return self._output("frequency", "how common its value is")

    def _cells(self, matrix: Matrix) -> tuple[list[tuple[str, str]], np.ndarray, np.ndarray]:
        """The distinct pairs of group and value, each case's pair, and the size of each pair's group."""
        (groups, keys), (values, labels) = self._groups(matrix), group_keys(matrix, self.inputs[:1])
        cells, cell = np.unique(groups * len(labels) + values, return_inverse=True)
        group, value = (each.tolist() for each in np.divmod(cells, max(len(labels), 1)))
        pairs = list(zip(map(keys.__getitem__, group), map(labels.__getitem__, value), strict=True))
        return pairs, cell, np.bincount(groups)[group]

    def fit(self, train: EncoderData) -> Self:
        pairs, cell, sizes = self._cells(train.matrix)
        shares: dict[str, dict[str, float]] = {key: {} for key in dict(pairs)}
        for at in np.flatnonzero((counts := np.bincount(cell)) > 1):
            shares[pairs[at][0]][pairs[at][1]] = float(counts[at] / sizes[at])
        return self.model_copy(update={"shares": shares})

    def transform(self, matrix: Matrix) -> np.ndarray:
        pairs, cell, _ = self._cells(matrix)
        return np.array([[self.shares[key].get(label, 0.0) if key in self.shares else np.nan for key, label in pairs]])[
            :, cell
        ]


class ZScore(WithinGroup):
    type: Literal["zscore"] = "zscore"
    scales: dict[str, tuple[float, float]] = {}

    @property
    def outputs(self) -> dict[str, str]:
        return self._output("zscore", "standard deviations from the average")

    def fit(self, train: EncoderData) -> Self:
        present = self._present_by_group(train.matrix)
        scales = {
            key: (float(values.mean()), float(values.std(ddof=1))) for key, values in present.items() if np.ptp(values)
        }
        return self.model_copy(update={"scales": scales})

    def transform(self, matrix: Matrix) -> np.ndarray:
        groups, keys = self._groups(matrix)
        centre, spread = np.array([self.scales.get(key, (np.nan, np.nan)) for key in keys]).reshape(-1, 2)[groups].T
        return np.asarray((matrix[self.inputs[0]] - centre) / spread)[None]


class Rank(WithinGroup):
    type: Literal["rank"] = "rank"
    quantiles: dict[str, list[float]] = {}

    @property
    def outputs(self) -> dict[str, str]:
        return self._output("rank", "rank")

    def fit(self, train: EncoderData) -> Self:
        present = self._present_by_group(train.matrix)
        return self.model_copy(
            update={"quantiles": {key: np.quantile(v, _QUANTILES).tolist() for key, v in present.items()}}
        )

    def transform(self, matrix: Matrix) -> np.ndarray:
        groups, keys = self._groups(matrix)
        values, out = matrix[self.inputs[0]], np.full((1, len(groups)), np.nan)
        for key, rows in zip(keys, rows_by(groups), strict=False):
            if key in self.quantiles:
                knots, tie = np.unique(self.quantiles[key], return_inverse=True)
                out[0, rows] = np.interp(values[rows], knots, np.bincount(tie, _QUANTILES) / np.bincount(tie))
        return np.where(np.isnan(values), np.nan, out)
