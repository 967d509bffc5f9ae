"""What a network reads: each column on a common scale, and flags for the gaps."""

from dataclasses import dataclass

import numpy as np

from obligor.learners.curves import Curves, gappy_columns
from obligor.learners.protocol import Task

_SAMPLE = 5000
_BLOCK = 8192


@dataclass(frozen=True)
class Layout:
    """The number of flat inputs, then the rows and the width of each sequence that follows them."""

    flat: int
    sequences: list[tuple[int, int]]


@dataclass
class Inputs:
    """A missing value reads as zero, which is the middle of its column."""

    curves: Curves
    source: np.ndarray
    """For each input, its column of `x`."""
    is_flag: np.ndarray
    """Whether it says that the column is missing, rather than giving its value."""
    age: np.ndarray
    """For the flags of a row's values, the column of that row's age, and otherwise -1.

    A row that does not exist raises only its age's flag, so that a short history is not blamed on its columns.
    """

    @classmethod
    def of(cls, task: Task) -> tuple[Inputs, Layout]:
        x, start = task.train.x[:: 1 + len(task.train.x) // _SAMPLE], task.flat
        curves = [Curves.of(x[:, :start], shares_scale=task.shares_scale)]
        inputs = [(at, 0, -1) for at in range(start)] + [(at, 1, -1) for at in gappy_columns(x[:, :start])]
        layout = Layout(len(inputs), [])
        for rows, width in task.sequences:
            stacked = x[:, start : start + rows * width].reshape(-1, width)
            stacked = stacked[~np.isnan(stacked[:, -1])]
            # One curve serves a column at every position, so that a change between rows stays a change.
            curves += [Curves.normalising(stacked)] * rows
            gappy = gappy_columns(stacked).tolist() if len(stacked) else []
            for _ in range(rows):
                age = start + width - 1
                inputs += [(at, 0, -1) for at in range(start, age + 1)]
                inputs += [*((start + at, 1, age) for at in gappy), (age, 1, -1)]
                start += width
            layout.sequences.append((rows, width + len(gappy) + 1))
        joined = {name: np.concatenate([vars(each)[name] for each in curves]) for name in vars(curves[0])}
        source, is_flag, ages = np.array(inputs, np.int64).T.copy()
        return cls(Curves(**joined), source, is_flag.astype(bool), ages), layout

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Inputs:
        curves = Curves(arrays["knots"], arrays["heights"], arrays["missing"])
        return cls(curves, arrays["source"], arrays["is_flag"], arrays["age"])

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        return vars(self.curves) | {"source": self.source, "is_flag": self.is_flag, "age": self.age}

    def __call__(self, x: np.ndarray, dtype: type = np.float64) -> np.ndarray:
        out: np.ndarray = np.empty((len(x), len(self.source)), dtype)
        for start in range(0, len(x), _BLOCK):
            block = x[start : start + _BLOCK]
            gaps = np.isnan(block)
            flags = gaps[:, self.source] & ~(gaps[:, self.age] & (self.age >= 0))
            out[start : start + _BLOCK] = np.where(self.is_flag, flags, self.curves(block)[:, self.source])
        return out

    def by_column(self, parts: np.ndarray) -> np.ndarray:
        """Add up what belongs to each column of `x`. A column has one value and at most one flag."""
        out = parts[:, ~self.is_flag]
        out[:, self.source[self.is_flag]] += parts[:, self.is_flag]
        return out
