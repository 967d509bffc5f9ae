"""The results in plain words: how good, how sure, how stable, and what to worry about."""

from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from obligor.model.policy import PLACEHOLDER
from obligor.report.formats import figure, percent

Summary = dict[str, Any]
_STRENGTHS = [
    (0.005, "no better than chance"),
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
        return f"Ranking cannot be measured on {summary['sample']}, with one class only."
    strength = next(word for below, word in _STRENGTHS if figures["gini"] < below)
    return (
        f"Ranking is {strength}. On {summary['sample']}, "
        f"a bad case scores riskier than a good one {figures['auroc']:.0%} "
        f"of the time (AUROC {figures['auroc']:.3f}, Gini {figures['gini']:.3f}). It predicted a bad rate of "
        f"{percent(figures['mean_probability'])}, and {percent(figures['bad_rate'])} turned out bad."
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
        f"with a spread of {trend['spread']:.3f} about its trend line."
    )
    is_wandering = direction in ("falls", "rises") and (trend["random_walk_p"] or 0) > 0.05
    return words + " A random walk could drift as much." * is_wandering


def how_it_compares(summary: Summary) -> str:
    found, champion = summary["comparison"], summary["champion"]
    if found["lead"] is None:
        return f"It cannot be compared with the champion ({champion}) on one class."
    words = f"The champion ({champion}) has an AUROC of {found['champion_auroc']:.3f} on the same cases. "
    if found["lead_low"] is None:
        return words + "There are too few cases of a class to test the difference."
    rank = (
        "better" if found["lead_low"] > 0 else "worse" if found["lead_high"] < 0 else "neither clearly better nor worse"
    )
    return words + (
        f"This model ranks {rank}: the difference is {found['lead']:+z.3f} (95% interval {found['lead_low']:+z.3f} to "
        f"{found['lead_high']:+z.3f}; paired p-value {figure(found['p_value'], 'p')})."
    )


def placeholder_warning(summary: Mapping[str, Any]) -> str:
    return (
        f"Nobody chose the cut-off of {percent(summary['threshold'])}. Youden's J is a placeholder, which knows "
        "nothing of profit and may decline many good cases. Set one under [decision] with obligor policy."
    )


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
        yield "The latest outcomes are not complete yet, or may not be. See the audit."
    if summary["sample"] == "the folds":
        yield "There is no hold-out. The figures come from the folds that chose the model, so they are hopeful."
    if summary.get("threshold_rule") == PLACEHOLDER:
        yield placeholder_warning(summary)
    if ((summary.get("comparison") or {}).get("lead_high") or 0) < 0:
        yield "The champion ranks these cases better."
    count, rarer = min((figures["bads"], "bad"), (figures["cases"] - figures["bads"], "good"))
    if count < 100:
        yield f"The figures are rough, with only {count} {rarer} case{'s' * (count != 1)} behind them."
    if figures["auroc_low"] is not None and figures["auroc_low"] <= 0.5:
        is_reversed = figures["auroc_high"] < 0.5
        yield "The model ranks worse than chance." if is_reversed else "The model cannot be told apart from chance."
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
        and ageing["p_value"] is not None
        and ageing["p_value"] < 0.05
        and ageing["recent_auroc"] > ageing["old_auroc"]
    ):
        yield "A model of older cases does clearly worse than one of recent cases, so plan to retrain."
    for row in tables.get("Fairness", pl.DataFrame()).to_dicts():
        if row.get("ratio") is not None and row["ratio"] < _FAIR_RATIO:
            yield (
                f"Cases with {row['column']} = {row['value']} are approved at {row['ratio']:.2f} times the "
                "rate of the most approved group."
            )
