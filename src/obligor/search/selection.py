"""Ways to drop features. Each step sees only one fold's training cases, and says why it drops what it drops."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from obligor.learners import LEARNERS
from obligor.learners.protocol import Data, Task
from obligor.validation.metrics import METRICS, Metric, auroc, rows_by
from obligor.validation.targets import Targets

_QUICK = {"learning_rate": 0.15, "num_leaves": 8, "max_bin": 31, "lambda_l2": 20, "bagging_fraction": 0.7}
_QUICK |= {"bin_construct_sample_cnt": 1000, "enable_bundle": False}
_DRIFT_AUROC = 0.9
_SHUFFLES = 8
_RECURSIVE_FLOOR = 0.75  # Go on while the features not yet kept reach this share of the first round's Gini.


@dataclass
class Screen:
    """A sample of one fold's training cases, with one row of numbers for each feature still in play."""

    names: list[str]
    values: np.ndarray
    targets: Targets
    part: np.ndarray
    most: int
    metric: Metric = METRICS["auroc"]
    seed: int = 0
    threads: int = 1
    is_past_deadline: Callable[[], bool] = lambda: False
    merit: dict[str, float] = field(default_factory=dict)
    """How much each feature seemed to matter, once a step has asked."""

    @property
    def y(self) -> np.ndarray:
        return self.targets.y

    def without(self, dropped: dict[str, str]) -> Screen:
        if not dropped:
            return self
        rows = [row for row, name in enumerate(self.names) if name not in dropped]
        return replace(self, names=[self.names[row] for row in rows], values=self.values[rows])

    @cached_property
    def ranks(self) -> np.ndarray:
        return rank_rows(self.values)

    def booster(self, features: Any, cases: Any = slice(None), y: np.ndarray | None = None, rounds: int = 50) -> Any:
        x, y = self.values[features][:, cases].T, (self.y if y is None else y)[cases]
        share = float(np.clip(4 / np.sqrt(x.shape[1]), 0.1, 0.7))
        settings = _QUICK | {"feature_fraction": share, "min_data_in_leaf": int(np.clip(len(y) / 100, 3, 50))}
        task = Task(
            Data(x, y, self.targets.weight[cases]),
            None,
            rounds,
            settings,
            None,
            self.seed,
            self.threads,
            self.is_past_deadline,
        )
        return LEARNERS["lightgbm"].fit(task)

    def gains(self, features: Any = slice(None), y: np.ndarray | None = None, rounds: int = 50) -> np.ndarray:
        return np.asarray(self.booster(features, y=y, rounds=rounds).booster.feature_importance("gain"))

    def judge(self, features: list[int], metric: Metric | None = None) -> float:
        """The metric of a quick model of these features, on inner folds that it was not fitted on."""
        held = self.part < 2
        score = self.booster(features, ~held).predict(self.values[features][:, held].T)
        return (metric or self.metric)(self.targets[np.flatnonzero(held)], score)


def rank_rows(values: np.ndarray) -> np.ndarray:
    """Each row as approximate centred ranks, from -0.5 to 0.5, with missing values at 0."""
    ranks = np.empty(values.shape, np.float32)
    for out, row, sample in zip(ranks, values, np.sort(values[:, :: 1 + values.shape[1] // 200], axis=1), strict=True):
        present = sample[: np.searchsorted(sample, np.nan)]
        knots = present[len(present) // 16 :: max(len(present) // 8, 1)][:8, None]
        out[:] = ((row > knots).sum(axis=0, dtype=np.int8) - (row < knots).sum(axis=0, dtype=np.int8)) / np.float32(16)
    return ranks


def correlations(ranks: np.ndarray, target: np.ndarray) -> np.ndarray:
    centred = (target - target.mean()).astype(np.float32)
    with np.errstate(all="ignore"):
        return np.asarray(
            np.nan_to_num(ranks @ centred / len(target) / ranks.std(axis=1) / centred.std(), posinf=0, neginf=0)
        )


def constants(screen: Screen) -> dict[str, str]:
    bits = np.where(np.isnan(screen.values), np.float32(np.nan), screen.values).view(np.uint32)
    return {
        name: "constant" for name, same in zip(screen.names, (bits == bits[:, :1]).all(axis=1), strict=True) if same
    }


def duplicates(screen: Screen) -> dict[str, str]:
    first: dict[bytes, str] = {}
    originals = [first.setdefault(row.tobytes(), name) for name, row in zip(screen.names, screen.values, strict=True)]
    return {name: f"equal to {other}" for name, other in zip(screen.names, originals, strict=True) if name != other}


def drift(screen: Screen) -> dict[str, str]:
    """Features that tell early cases from late ones almost alone. They are clocks, and would go on moving."""
    if screen.targets.cutoff is None or len(distinct := np.unique(screen.targets.cutoff)) < 2:
        return {}
    is_late = screen.targets.cutoff >= max(np.median(screen.targets.cutoff), distinct[1])
    dropped = {}
    for row in np.flatnonzero(np.abs(correlations(screen.ranks, is_late)) > 0.5):
        power = auroc(is_late, np.nan_to_num(screen.values[row], nan=-np.inf))
        if max(power, 1 - power) > _DRIFT_AUROC:
            dropped[screen.names[row]] = f"drifts: tells early cases from late with AUROC {max(power, 1 - power):.2f}"
    return dropped


def swings(screen: Screen) -> dict[str, str]:
    """Features that point clearly one way in one period and clearly the other way in another."""
    if screen.targets.cutoff is None:
        return {}
    quarters = np.searchsorted(np.quantile(screen.targets.cutoff, [0.25, 0.5, 0.75]), screen.targets.cutoff)
    z = np.array(
        [correlations(screen.ranks[:, rows], screen.y[rows]) * np.sqrt(len(rows)) for rows in rows_by(quarters)]
    )
    swinging = (z.max(axis=0) > 3) & (z.min(axis=0) < -3)
    return {screen.names[row]: "its effect changes sign between periods" for row in np.flatnonzero(swinging)}


def gain(screen: Screen) -> dict[str, str]:
    """Keep the top features by a quick booster's gain, helped by their own strength where gain is noisy."""
    gains, alone = screen.gains(), correlations(screen.ranks, screen.y) ** 2
    alone = np.maximum(alone - 1 / len(screen.y), 0)
    merit = gains / max(gains.sum(), 1e-12) + 0.3 * alone / max(alone.sum(), 1e-12)
    screen.merit.update(zip(screen.names, merit.tolist(), strict=True))
    return {
        screen.names[row]: f"not in the top {screen.most} by gain"
        for row in np.argsort(-merit, kind="stable")[screen.most :]
    }


def null_importance(screen: Screen) -> dict[str, str]:
    """Keep what gains more on the true target than it usually does on a shuffled one, with equal fits for both."""
    rng = np.random.default_rng(screen.seed)
    true = screen.gains(rounds=40)
    null = np.percentile([screen.gains(y=rng.permutation(screen.y), rounds=40) for _ in range(_SHUFFLES)], 75, axis=0)
    return {screen.names[row]: "no more important than under a shuffled target" for row in np.flatnonzero(true <= null)}


def forward(screen: Screen) -> dict[str, str]:
    """One pass over chunks of the features, strongest first, keeping each chunk that improves the metric."""
    order = np.argsort(-screen.gains(), kind="stable")
    kept: list[int] = []
    best, dropped = -np.inf, dict[str, str]()
    for chunk in np.array_split(order, min(len(order), 20)):
        if (score := screen.judge([*kept, *chunk])) > best or not kept:
            kept, best = [*kept, *chunk], score
        else:
            dropped |= {screen.names[row]: "its chunk added nothing in forward selection" for row in chunk}
    return dropped


def recursive(screen: Screen) -> dict[str, str]:
    """Keep what a model uses; then refit on the rest, for as long as the rest alone is still nearly as good."""
    rest, first = list(range(len(screen.names))), None
    while rest:
        power = 2 * screen.judge(rest, METRICS["auroc"]) - 1
        if first is not None and not power > _RECURSIVE_FLOOR * max(first, 0):
            break
        first = power if first is None else first
        unused = [row for row, used in zip(rest, screen.gains(rest), strict=True) if not used]
        if len(unused) == len(rest):
            break
        rest = unused
    return {screen.names[row]: "unused in every round of recursive selection" for row in rest}


STEPS: dict[str, Callable[[Screen], dict[str, str]]] = {
    step.__name__: step for step in (constants, duplicates, drift, swings, gain, null_importance, forward, recursive)
}
DEFAULT_STEPS = ["constants", "duplicates", "drift", "gain"]
