"""Earlier outcomes of the same applicant, where only identical details show that two accounts are one person's."""

import hashlib
from typing import ClassVar, Literal, Self

import numpy as np

from obligor.encoders.base import Encoder, EncoderData, group_keys
from obligor.engine.core import Matrix

_PRIOR_CASES = 3


class SameApplicant(Encoder):
    """The inputs are the details. A training case sees only the outcomes whose horizon had closed by its cutoff.

    Cases with no details at all are nobody in particular, and get 0.
    """

    reads_target: ClassVar[bool] = True
    holds_training_rows: ClassVar[bool] = True
    is_point_in_time: ClassVar[bool] = True

    type: Literal["same_applicant"] = "same_applicant"
    table: str
    lifts: dict[str, float] = {}
    """By a hash of the details."""

    @property
    def outputs(self) -> dict[str, str]:
        return {
            f"{self.table}.same_details.outcomes": f"Bad rate of earlier cases with the very same {self.table} details"
        }

    def _hashed_details(self, matrix: Matrix) -> tuple[np.ndarray, list[str]]:
        groups, keys = group_keys(matrix, self.inputs)
        return groups, [hashlib.blake2b(key.encode(), digest_size=8).hexdigest() for key in keys]

    def _has_details(self, matrix: Matrix) -> np.ndarray:
        return ~np.isnan(matrix.select(self.inputs).values).all(axis=0)

    def applicants(self, matrix: Matrix) -> np.ndarray:
        """Equal numbers for the cases of one applicant."""
        groups = group_keys(matrix, self.inputs)[0]
        return np.unique(np.where(self._has_details(matrix), groups, -1 - np.arange(len(groups))), return_inverse=True)[
            1
        ]

    def fit(self, train: EncoderData) -> Self:
        groups, keys = self._hashed_details(train.matrix)
        excess = train.counts * (train.y - train.targets.mean(train.y))
        lifts = np.bincount(groups, excess) / (np.bincount(groups, train.counts) + _PRIOR_CASES)
        known = {keys[at]: round(float(lifts[at]), 6) for at in np.unique(groups[self._has_details(train.matrix)])}
        return self.model_copy(update={"lifts": known})

    def transform(self, matrix: Matrix) -> np.ndarray:
        groups, keys = self._hashed_details(matrix)
        return np.array([[self.lifts.get(key, 0.0) for key in keys]])[:, groups]

    def fit_transform(self, train: EncoderData) -> tuple[Self, np.ndarray]:
        cutoff = train.targets.cutoff
        assert cutoff is not None and train.targets.matures is not None
        groups, _ = group_keys(train.matrix, self.inputs)
        matures = np.maximum(train.targets.matures, cutoff + 1)  # With a horizon of 0, a case would see its own label.
        moments, rank = np.unique(np.concatenate([matures, cutoff]), return_inverse=True)
        known, asked = groups * len(moments) + rank.reshape(2, -1)
        order = np.argsort(known, kind="stable")
        start, end = np.searchsorted(known[order], groups * len(moments)), np.searchsorted(known[order], asked, "right")
        bads, cases = (np.append(0, np.cumsum(each[order])) for each in (train.counts * train.y, train.counts))
        bads, cases = bads[end] - bads[start], cases[end] - cases[start]
        lifts = (bads - cases * train.targets.mean(train.y)) / (cases + _PRIOR_CASES)
        return self.fit(train), (lifts * self._has_details(train.matrix))[None]
