"""New cases against the reference that a model keeps."""

from dataclasses import InitVar, dataclass
from typing import Any

import numpy as np
import polars as pl
from scipy.special import expit

from obligor.engine.core import Engine, Matrix
from obligor.model.reference import days_since_a_row
from obligor.model.scorer import Model
from obligor.monitor import drift
from obligor.validation.assessment import frame
from obligor.validation.folds import periods
from obligor.validation.metrics import rows_by
from obligor.validation.targets import representative

_MOST_CASES, _EXPLAINED = 100_000, 5000
_CASES_A_PERIOD = 300
_MATTERS = 0.03  # The share of the model's importance from which a drifting feature calls for action.


@dataclass
class Comparison:
    """Only a bounded sample of a large file is compared, which already makes the noise negligible."""

    model: Model
    engine: Engine
    weight: InitVar[np.ndarray]
    all_log_odds: InitVar[np.ndarray]

    def __post_init__(self, weight: np.ndarray, all_log_odds: np.ndarray) -> None:
        self.reference, self.cases = self.model.manifest.reference, representative(weight, _MOST_CASES)
        self.matrix: Matrix = self.engine.compute(self.model.plan.program, self.cases)
        self.blend, self.log_odds = self.model.blend_among(self.engine), all_log_odds[self.cases]
        self.days = days_since_a_row(self.engine, self.reference.coverage, self.cases)
        self.bins = {n: h.bin_of(self.matrix[n], self.matrix.levels.get(n)) for n, h in self.reference.features.items()}

    def score(self, rows: Any = slice(None)) -> dict[str, Any]:
        histogram, log_odds = self.reference.score, self.log_odds[rows]
        index, noise = drift.psi(
            histogram.counts, np.bincount(histogram.bin_of(log_odds, None), minlength=histogram.size)
        )
        figures = {"cases": len(log_odds), "predicted": float(expit(log_odds).mean()), "PSI": index, "noise": noise}
        return figures | {"status": drift.level_of(index, noise)}

    def _feature_psi(self, name: str, rows: Any = slice(None)) -> tuple[float, float]:
        histogram = self.reference.features[name]
        return drift.psi(histogram.counts, np.bincount(self.bins[name][rows], minlength=histogram.size))

    def features(self) -> pl.DataFrame:
        """Ranked by how many points each has moved the average score."""
        few = self.matrix.select(
            list(self.matrix.row_of), np.arange(0, len(self.cases), 1 + len(self.cases) // _EXPLAINED)
        )
        parts, usual = self.blend.sampled_contributions(few), self.model.manifest.baseline.contributions
        rows = []
        for name, histogram in self.reference.features.items():
            index, noise = self._feature_psi(name)
            unseen = histogram.is_unseen(self.matrix[name], self.matrix.levels.get(name))
            moved = (
                float(usual[name] - parts[name].mean()) * self.model.plan.spec.points.factor if name in parts else 0.0
            )
            status, importance = drift.level_of(index, noise), self.reference.importance.get(name, 0.0)
            row = {"feature": name, "points moved": moved, "importance": importance, "PSI": index, "noise": noise}
            row |= {"training missing rate": histogram.counts[0] / sum(histogram.counts)}
            row |= {
                "missing rate": float((self.bins[name] == 0).mean()),
                "unseen rate": None if unseen is None else float(unseen.mean()),
            }
            rows.append(
                row | {"status": drift.INVESTIGATE if status == drift.ACT and importance < _MATTERS else status}
            )
        return frame(rows).sort(pl.col("points moved").abs(), descending=True, maintain_order=True)

    def coverage(self, rows: Any = slice(None)) -> list[dict[str, Any]]:
        return [
            {"table": name} | drift.coverage(self.reference.coverage[name], days[rows])
            for name, days in self.days.items()
        ]

    def by_period(self) -> pl.DataFrame:
        if (cutoffs := self.engine.database.cutoffs) is None:
            return pl.DataFrame()
        starts = periods(
            cutoffs.gather(self.cases), len(self.cases) * 20 // _CASES_A_PERIOD, self.model.plan.spec.validation
        )
        leading = sorted(self.bins, key=lambda name: -self.reference.importance.get(name, 0))[:20]
        table = []
        for rows in rows_by(starts.to_physical().to_numpy()):
            score, feeds = self.score(rows), self.coverage(rows)
            index, name = max((self._feature_psi(name, rows)[0], name) for name in leading)
            thin = ", ".join(feed["table"] for feed in feeds if feed["status"] != drift.STABLE)
            status = drift.worst([score.pop("status"), *(feed["status"] for feed in feeds)])
            more = {"most moved feature": name, "its PSI": index, "thin feeds": thin, "status": status}
            table.append({"period": starts[int(rows[0])].date()} | score | more)
        return frame(table)
