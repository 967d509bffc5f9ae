"""The results in plain words: how good, how sure, how stable, and what to worry about."""

from collections.abc import Iterator
from typing import Any

import polars as pl

Summary = dict[str, Any]
_STRENGTHS = [
    (0.2, "hardly better than chance"),
    (0.4, "modest"),
    (0.6, "good"),
    (0.8, "strong"),
    (2, "unusually strong"),
]
_FAIR_RATIO = 0.8


def how_good(summary: Summary) -> str:
    figures = summary["headline"]
    if figures["auroc"] is None:
        return f"Ranking cannot be measured on {summary['sample']}, which hold one class only."
    strength = next(word for below, word in _STRENGTHS if figures["gini"] < below)
    return (
        f"Ranking is {strength}. On {summary['sample']}, "
        f"a bad case scores riskier than a good one {figures['auroc']:.0%} "
        f"of the time (AUROC {figures['auroc']:.3f}, Gini {figures['gini']:.3f}). The model predicted a bad rate of "
        f"{figures['mean_probability']:.1%}, and {figures['bad_rate']:.1%} turned out bad."
    )


def how_sure(summary: Summary) -> str:
    figures = summary["headline"]
    counts = f"{figures['cases']:,} cases, {figures['bads']:,} of them bad"
    if figures["auroc_low"] is None:
        return f"There is no interval, as it rests on {counts}."
    low, high = figures["auroc_low"], figures["auroc_high"]
    return (
        f"The true AUROC very likely lies from {low:.3f} to {high:.3f} (95% interval, "
        f"{figures['interval_method']}). That rests on {counts}."
    )


def how_stable(summary: Summary) -> str:
    trend = summary.get("trend")
    if not trend:
        return "Stability cannot be judged, as the cases do not span several periods."
    if trend["slope_low"] is None:
        return "Stability cannot be judged, as fewer than three periods have both classes."
    direction = "falls" if trend["slope_high"] < 0 else "rises" if trend["slope_low"] > 0 else "shows no clear trend"
    words = (
        f"Gini {direction} over {trend['periods']:.0f} periods. It averages {trend['mean']:.3f}, "
        f"give or take {trend['spread']:.3f}."
    )
    is_wandering = direction in ("falls", "rises") and (trend["random_walk_p"] or 0) > 0.05
    return words + " A random walk could drift as much." * is_wandering


def worries(summary: Summary, tables: dict[str, pl.DataFrame]) -> Iterator[str]:
    figures = summary["headline"]
    for kind, severity, words in (
        ("", "suspect", "The audit suspects"),
        ("trusted", "note", "The spec overrides the audit for"),
    ):
        found = [
            f"{f['table']}.{f['column']}"
            for f in summary.get("findings", [])
            if f["severity"] == severity and kind in f["kind"]
        ]
        if found:
            yield (
                f"{words} {', '.join(found[:5])}{f' and {len(found) - 5} more' * (len(found) > 5)}. "
                "Confirm that each was known at the cutoff."
            )
    if any(finding["kind"] == "immature_labels" for finding in summary.get("findings", [])):
        yield "The latest outcomes may not be complete yet. See the audit."
    if figures["bads"] < 100:
        yield f"Only {figures['bads']} bad cases stand behind the figures, so they are rough."
    if figures["auroc_low"] is not None and figures["auroc_low"] <= 0.5:
        yield "The model cannot be told apart from chance."
    if figures["gini"] is not None and figures["gini"] >= 0.8:
        yield "Ranking this strong is rare in lending. Check the top features for values written after the decision."
    if figures["bads"] >= 30 and not 0.8 <= figures["bad_rate"] / figures["mean_probability"] <= 1.2:
        yield (
            f"The bad rate is {figures['bad_rate'] / figures['mean_probability']:.2f} times that predicted. "
            "Check the probabilities on recent cases."
        )
    if red := [row["grade"] for row in tables.get("Grades", pl.DataFrame()).to_dicts() if row["light"] == "red"]:
        yield f"The probability is too low in grade {', '.join(red)} (Jeffreys p below 0.01)."
    if (trend := summary.get("trend")) and (trend["slope_high"] or 0) < 0:
        yield "Gini is falling over time."
    if (
        (ageing := summary.get("ageing"))
        and (ageing["p_value"] or 1) < 0.05
        and ageing["recent_auroc"] > ageing["old_auroc"]
    ):
        yield "A model of older cases does clearly worse than one of recent cases, so plan to retrain."
    for row in tables.get("Fairness", pl.DataFrame()).to_dicts():
        if row.get("ratio") is not None and row["ratio"] < _FAIR_RATIO:
            yield (
                f"Cases with {row['column']} = {row['value']} are approved at {row['ratio']:.2f} times the "
                "rate of the most approved group."
            )
