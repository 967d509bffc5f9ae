"""A validator's tables for one set of scored cases. A figure that cannot be had is null."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, TypedDict, cast

import numpy as np
import polars as pl
from scipy.special import expit

from obligor.validation.metrics import amex, auroc, gini, grade_of, ks, log_loss, rows_by
from obligor.validation.regression import logistic_line
from obligor.validation.targets import Targets
from obligor.validation.uncertainty import estimate_auroc, jeffreys, trend

_SMALLEST_GROUP = 30

type Columns = dict[str, list[tuple[str, str]]]
"""The table and name of each column to report by, under `segments` and `protected`."""


@dataclass
class Scored:
    targets: Targets
    log_odds: np.ndarray
    period: pl.Series | None = None
    """The start of each case's period."""
    segments: dict[str, pl.Series] = field(default_factory=dict)
    protected: dict[str, pl.Series] = field(default_factory=dict)

    @property
    def probability(self) -> np.ndarray:
        return np.asarray(expit(self.log_odds))

    @property
    def spans_periods(self) -> bool:
        return self.period is not None and self.period.n_unique() > 1


class Headline(TypedDict):
    cases: int
    bads: int
    bad_rate: float
    mean_probability: float
    log_loss: float
    auroc: float | None
    auroc_low: float | None
    auroc_high: float | None
    interval_method: str
    gini: float | None
    ks: float | None
    amex: float | None
    calibration_slope: float | None


def frame(rows: list[dict[str, Any]]) -> pl.DataFrame:
    return pl.DataFrame(rows, infer_schema_length=None).fill_nan(None)


def headline(scored: Scored) -> Headline:
    y, score, weight = scored.targets.y, scored.log_odds, scored.targets.weight
    estimate = estimate_auroc(y, score, weight=weight, entity=scored.targets.unit)
    low, high = np.clip(estimate.interval, 0, 1).tolist()
    can_fit = np.isfinite(estimate.value) and np.ptp(score) > 0 and 0 < estimate.value < 1
    figures = {"cases": len(y), "bads": int(y.sum()), "auroc": estimate.value, "auroc_low": low, "auroc_high": high}
    figures |= {"gini": 2 * estimate.value - 1, "ks": ks(y, score, weight), "log_loss": log_loss(y, score, weight)}
    figures |= {
        "amex": amex(y, score),
        "bad_rate": scored.targets.mean(y),
        "mean_probability": scored.targets.mean(scored.probability),
    }
    figures |= {"calibration_slope": logistic_line(y, score, weight)[0] if can_fit else np.nan}
    return cast(Headline, without_nan(figures) | {"interval_method": estimate.method})


def without_nan(figures: dict[str, Any]) -> dict[str, Any]:
    return {name: value if np.isfinite(value) else None for name, value in figures.items()}


def _group_row(scored: Scored, rows: np.ndarray) -> dict[str, Any]:
    y, weight = scored.targets.y[rows], scored.targets.weight[rows]
    counts = {"cases": len(rows), "bads": int(y.sum()), "bad rate": scored.targets.mean(scored.targets.y, rows)}
    return counts | {
        "predicted": float(np.average(expit(scored.log_odds[rows]), weights=weight)),
        "Gini": gini(y, scored.log_odds[rows], weight),
    }


def by_period(scored: Scored) -> tuple[pl.DataFrame, dict[str, Any]]:
    """Each period's results, and the trend of their Ginis."""
    assert scored.period is not None
    rows = []
    for members in rows_by(scored.period.to_physical().to_numpy()):
        low, high = estimate_auroc(scored.targets.y[members], scored.log_odds[members]).interval
        edges = {"Gini low": np.maximum(2 * low - 1, -1), "Gini high": np.minimum(2 * high - 1, 1)}
        rows.append({"period": scored.period[int(members[0])].date()} | _group_row(scored, members) | edges)
    return frame(rows), without_nan(trend(np.array([row["Gini"] for row in rows])))


def by_grade(scored: Scored, edges: list[float], names: Sequence[str] = ()) -> pl.DataFrame:
    probability, rows = scored.probability, []
    grades, every = (grade_of(each, edges, names) for each in (probability, np.array([0, *edges])))
    for name, low, high in zip(every, [0.0, *edges], [*edges, 1.0], strict=True):
        members = grades == name
        cases, rate, predicted = (
            int(members.sum()),
            scored.targets.mean(scored.targets.y, members),
            scored.targets.mean(probability, members),
        )
        bads = int(scored.targets.y[members].sum())
        # Where goods were sampled, the test needs the number of cases that the sample stands for.
        stood_for = bads / rate if bads else scored.targets.weight[members].sum() / scored.targets.weight.min()
        p_value = float(jeffreys(np.array(stood_for), np.array(bads), np.array(predicted)))
        counts = {"cases": cases, "bads": bads, "bad rate": rate, "predicted": predicted, "Jeffreys p": p_value}
        light = None if not cases else "red" if p_value < 0.01 else "amber" if p_value < 0.05 else "green"
        rows.append({"grade": str(name), "from": low, "to": high} | counts | {"light": light})
    return frame(rows)


def _approving(scored: Scored, score: np.ndarray, share: float) -> float:
    """The score from which to decline so that about this share is approved."""
    return float(np.quantile(score, share, weights=scored.targets.weight, method="inverted_cdf"))


def gains(scored: Scored) -> pl.DataFrame:
    """Tenths of the cases, riskiest first. Equal scores stay in one tenth."""
    tenth = 10 - np.searchsorted(
        np.quantile(scored.log_odds, np.arange(1, 10) / 10, weights=scored.targets.weight, method="inverted_cdf"),
        scored.log_odds,
    )
    bads, rate, rows = scored.targets.y * scored.targets.weight, scored.targets.mean(scored.targets.y), []
    for members in rows_by(tenth):
        row, so_far = _group_row(scored, members), tenth <= tenth[members[0]]
        del row["Gini"]
        caught = {
            "share of cases": scored.targets.mean(so_far),
            "share of bads caught": bads[so_far].sum() / bads.sum() if rate else np.nan,
        }
        rows.append(
            {"tenth": int(tenth[members[0]])} | row | {"lift": row["bad rate"] / rate if rate else np.nan} | caught
        )
    return frame(rows)


def cutoffs(scored: Scored, threshold: float) -> pl.DataFrame:
    """What declining from each probability would do."""
    probability, is_bad, rows = scored.probability, scored.targets.y == 1, []
    levels = {_approving(scored, probability, share) for share in (0.5, 0.6, 0.7, 0.8, 0.9, 0.95)}
    notes = {1.0: "everyone", threshold: "chosen"}
    for level in sorted({*levels, *notes}):
        approved = probability < level
        cells = {
            "bads declined": is_bad & ~approved,
            "goods declined": ~is_bad & ~approved,
            "bads approved": is_bad & approved,
        }
        counts = {name: int(cell.sum()) for name, cell in (cells | {"goods approved": ~is_bad & approved}).items()}
        rates = {
            "approval rate": scored.targets.mean(approved),
            "bad rate of approved": scored.targets.mean(scored.targets.y, approved),
        }
        rows.append(
            {"decline from": level} | rates | profit(scored, approved) | counts | {"note": notes.get(level, "")}
        )
    return frame(rows)


def profit(scored: Scored, is_approved: np.ndarray) -> dict[str, float]:
    """What these cases earned in all, if the spec says."""
    each, weight = scored.targets.profit, scored.targets.weight
    return {} if each is None else {"profit": float(each[is_approved] @ weight[is_approved])}


def _groups(column: pl.Series) -> dict[str, np.ndarray]:
    """Quarters of a number, or else the twelve commonest values."""
    if column.dtype.is_numeric() and column.n_unique() > 12:
        edges = sorted({float(f"{edge:.3g}") for edge in np.nanquantile(column.to_numpy(), [0.25, 0.5, 0.75])})
        bounds = ["-inf", *(f"{edge:.15g}" for edge in edges), "inf"]
        names = [f"({low}, {high}]" for low, high in pairwise(bounds)]
        column = column.cast(pl.Float64).fill_nan(None).bin_intervals(edges, labels=names, right_closed=True)
    text = column.cast(pl.String).str.strip_suffix(".0").fill_null("(missing)").alias("value")
    common = text.value_counts().sort(["count", "value"], descending=[True, False])["value"].head(12).to_list()
    groups = {value: np.flatnonzero((text == value).to_numpy()) for value in sorted(common)}
    rest = np.flatnonzero(~text.is_in(common).to_numpy())
    return groups | ({"(other)": rest} if len(rest) else {})


def by_segment(scored: Scored) -> pl.DataFrame:
    pairs = ((name, value, rows) for name, column in scored.segments.items() for value, rows in _groups(column).items())
    return frame([{"column": name, "value": value} | _group_row(scored, rows) for name, value, rows in pairs])


def fairness(scored: Scored, approved: np.ndarray) -> pl.DataFrame:
    """Each group's approval rate over that of the most approved group. Tiny groups show only their size."""
    rows = []
    for name, column in scored.protected.items():
        groups = _groups(column)
        rates = {
            value: scored.targets.mean(approved, members)
            for value, members in groups.items()
            if len(members) >= _SMALLEST_GROUP
        }
        best = max(rates, key=rates.__getitem__, default=None)
        for value, members in groups.items():
            row: dict[str, Any] = {"column": name, "value": value, "cases": len(members)}
            if best is not None and value in rates and rates[best]:
                ratio = rates[value] / rates[best]
                variance = (
                    sum((1 / rates[v] - 1) / len(groups[v]) for v in (value, best))
                    if ratio and value != best
                    else np.nan
                )
                low, high = ratio * np.exp(np.array([-1.96, 1.96]) * np.sqrt(variance))
                row |= {"approval rate": rates[value], "ratio": ratio, "ratio low": low, "ratio high": high}
                row |= {"goods declined rate": scored.targets.mean(~approved, members[scored.targets.y[members] == 0])}
                row |= {key: figure for key, figure in _group_row(scored, members).items() if key != "bads"}
            rows.append(row)
    return frame(rows)


def compare(scored: Scored, other: np.ndarray, threshold: float) -> tuple[dict[str, Any], pl.DataFrame]:
    """This model as challenger to another score, with higher meaning riskier: a paired test, and swap sets."""
    lead = estimate_auroc(
        scored.targets.y, scored.log_odds, minus=other, weight=scored.targets.weight, entity=scored.targets.unit
    )
    figures = {
        "champion_auroc": auroc(scored.targets.y, other, scored.targets.weight),
        "lead": lead.value,
        "p_value": lead.p_value,
    }
    ours = scored.probability < threshold
    # The champion approves as nearly as its ties allow the same share, and then at most the same bad rate.
    order = np.argsort(other)
    ends = np.flatnonzero(np.r_[np.diff(other[order]) != 0, True])
    passed, bads = (
        np.cumsum(values[order])[ends] for values in (scored.targets.weight, scored.targets.weight * scored.targets.y)
    )
    as_safe = np.flatnonzero(bads / passed <= scored.targets.mean(scored.targets.y, ours) + 1e-12)
    limits = {"approval rate": other[order][ends[np.abs(passed - scored.targets.weight[ours].sum()).argmin()]]}
    limits["bad rate"] = other[order][ends[as_safe[-1]]] if len(as_safe) else -np.inf
    rows = []
    for basis, limit in limits.items():
        theirs = other <= limit
        cells = {
            "approved by both": ours & theirs,
            "swapped in": ours & ~theirs,
            "swapped out": ~ours & theirs,
            "declined by both": ~ours & ~theirs,
        }
        for name, cell in cells.items():
            counts = {
                "cases": int(cell.sum()),
                "bads": int(scored.targets.y[cell].sum()),
                "bad rate": scored.targets.mean(scored.targets.y, cell),
            }
            rows.append({"at equal": basis, "set": name} | counts)
    return without_nan(figures | dict(zip(("lead_low", "lead_high"), lead.interval, strict=True))), frame(rows)


def vintages(cohort: pl.Series, days_to_bad: np.ndarray, days_observed: np.ndarray) -> pl.DataFrame:
    """The share of each cohort that is ever bad by each month on book, as far as the whole cohort has been observed."""
    rows = []
    for members in rows_by(cohort.to_physical().to_numpy()):
        for month in range(1, min(int(days_observed[members].min() / 30.4375), 36) + 1):
            rate = float((days_to_bad[members] < month * 30.4375).mean())
            rows.append(
                {"cohort": cohort[int(members[0])].date(), "month": month, "cases": len(members), "bad rate": rate}
            )
    return frame(rows)
