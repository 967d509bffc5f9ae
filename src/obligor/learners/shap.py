"""A booster's SHAP values as the input of any learner: one dense column a feature, all in log-odds."""

from dataclasses import dataclass, replace

import numpy as np

from obligor.execution.folders import Attachment
from obligor.execution.limits import CORES
from obligor.learners import Learner
from obligor.learners.light import LightBooster
from obligor.learners.protocol import Data, Fitted, Task

_PARTS = 3
# Few and small trees, since the cost of exact SHAP values grows with the leaves and the square of the depth.
_ROUNDS = 70
_BOOSTER = {"num_leaves": 8, "max_depth": 3, "lambda_l2": 20.0, "bagging_fraction": 0.7}


@dataclass
class ShapView:
    """Boosters that each left out one part of the training cases. Columns after theirs pass through unchanged."""

    boosters: list[LightBooster]

    @classmethod
    def cross_fit(cls, task: Task) -> tuple[ShapView, np.ndarray]:
        """The view, and each training case's values from the booster that left it out.

        It never reads `task.valid`, not even to stop early.
        """
        train, count = task.train, len(task.train.y)
        part, seen = _parts(train, task.seed), np.array(train.x, np.float32)
        settings = _BOOSTER | {
            "learning_rate": float(np.clip(np.sqrt(count) / 1200, 0.05, 0.15)),
            "min_data_in_leaf": int(np.clip(count / 100, 3, 100)),
            "feature_fraction": float(np.clip(4 / np.sqrt(task.flat), 0.2, 1)),
        }
        boosters = []
        for number in range(_PARTS):
            out = part == number
            others = Data(train.x[~out, : task.flat], train.y[~out], train.weight[~out])
            boosters.append(
                LightBooster.fit(
                    Task(others, None, _ROUNDS, settings, None, task.seed, task.threads, task.is_past_deadline)
                )
            )
            seen[out, : task.flat] = boosters[-1].shap_values(train.x[out, : task.flat], task.threads)
        return cls(boosters), seen

    @classmethod
    def load(cls, saved: list[Attachment]) -> ShapView:
        return cls(list(map(LightBooster.load, saved)))

    def save(self) -> list[Attachment]:
        return [booster.save() for booster in self.boosters]

    def __call__(self, x: np.ndarray, threads: int | None = None) -> np.ndarray:
        """For new cases: the average over the boosters."""
        flat, threads = self.boosters[0].booster.num_feature(), threads or (CORES if len(x) > 200 else 1)
        seen = np.array(x, np.float32)
        seen[:, :flat] = sum(each.shap_values(x[:, :flat], threads) for each in self.boosters) / len(self.boosters)
        return seen


def _parts(train: Data, seed: int) -> np.ndarray:
    """A customer's cases share a part, so that none is explained by a booster that saw another's label."""
    alone = np.arange(len(train.y))
    group = alone if train.group is None else np.unique(train.group, return_inverse=True)[1]
    group = group if group.max() + 1 >= _PARTS else alone
    return np.random.default_rng(seed).permutation(group.max() + 1)[group] % _PARTS


def fit_on_shap(learner: Learner, task: Task) -> tuple[ShapView, Fitted]:
    """What the learner credits to a column of the view belongs to the feature in that column's place."""
    view, seen = ShapView.cross_fit(task)
    viewed = replace(
        task,
        train=replace(task.train, x=seen),
        valid=task.valid and replace(task.valid, x=view(task.valid.x, task.threads)),
        unlabelled=None if task.unlabelled is None else view(task.unlabelled, task.threads),
        shares_scale=True,
    )
    return view, learner.fit(viewed)
