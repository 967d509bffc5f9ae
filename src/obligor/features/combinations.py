"""Operations that combine several features into one. Each takes an array with one row per input."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Combination:
    words: str
    """Its description, with `{0}` and `{1}` for single inputs, or `{all}` for the list of them."""
    apply: Callable[[np.ndarray], np.ndarray]
    arity: int | None = None
    symbol: str | None = None
    takes_labels: bool = False


def _present(parts: np.ndarray) -> np.ndarray:
    return (~np.isnan(parts)).sum(axis=0)


def _fold(operation: np.ufunc, parts: np.ndarray, neutral: float) -> np.ndarray:
    # `accumulate` fixes the order of operations, so a case gets exactly the same value alone as in a batch.
    total = operation.accumulate(np.where(np.isnan(parts), neutral, parts), axis=0)[-1]
    return np.where(_present(parts), total, np.nan)


def _first_present(parts: np.ndarray) -> np.ndarray:
    return np.take_along_axis(parts, np.isnan(parts).argmin(axis=0)[None], axis=0)[0]


def _most_common(parts: np.ndarray) -> np.ndarray:
    votes = np.stack([(parts == part).sum(axis=0) for part in parts])
    return np.take_along_axis(parts, votes.argmax(axis=0)[None], axis=0)[0]


def _mean(parts: np.ndarray) -> np.ndarray:
    return _fold(np.add, parts, 0) / _present(parts)


COMBINATIONS = {
    "minus": Combination("{0} minus {1}", lambda x: x[0] - x[1], 2, "-"),
    "ratio": Combination("{0} over {1}", lambda x: x[0] / x[1], 2, "/"),
    "position": Combination(
        "where {0} lies from the lowest to the highest", lambda x: (x[0] - x[1]) / (x[2] - x[1]), 3
    ),
    "missing": Combination("number of missing values among {all}", lambda x: np.isnan(x).sum(axis=0).astype(float)),
    "sum": Combination("sum of {all}", lambda x: _fold(np.add, x, 0)),
    "mean": Combination("average of {all}", _mean),
    "variance": Combination("variance of {all}", lambda x: _mean((x - _mean(x)) ** 2)),
    "min": Combination("lowest of {all}", lambda x: np.fmin.reduce(x, axis=0)),
    "max": Combination("highest of {all}", lambda x: np.fmax.reduce(x, axis=0)),
    "product": Combination("product of {all}", lambda x: np.multiply.accumulate(x, axis=0)[-1]),
    "normalised_sum": Combination("sum of the standardised {all}", lambda x: _fold(np.add, x, 0)),
    "first_present": Combination("first present of {all}", _first_present, takes_labels=True),
    "most_common": Combination("most common of {all}", _most_common, takes_labels=True),
}
