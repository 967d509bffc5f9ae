"""A model's importances, its effect curves and one case's explanation, as frames under readable names."""

import re
from collections.abc import Mapping

import numpy as np
import polars as pl

from obligor.errors import DataError, ModelError, did_you_mean
from obligor.features.plan import ROWS
from obligor.model.curves import Readings
from obligor.model.reasons import Explainer
from obligor.model.screening import Screened
from obligor.spec.settings import Points


def readable_names(explainer: Explainer) -> dict[str, str]:
    """Each feature's description, with the names that `reasons.toml` gives its columns."""

    def readable(feature: str) -> str:
        names: dict[str, str] = {}
        for own in explainer.fields_of(feature):
            table, _, column = own.partition(".")
            if column != ROWS:
                name = explainer.wording[own]["name"]
                names |= {f"{column} of the {table}": name, column: name.removesuffix(explainer.suffix(own))}
        words = explainer.blend.describe(feature, explainer.nodes)
        if known := "|".join(map(re.escape, sorted(names, key=len, reverse=True))):
            words = re.sub(rf"(?<!\w)({known})(?!\w)", lambda found: names[found[0]], words)
        return words[:1].upper() + words[1:]

    return {feature: readable(feature) for feature in explainer.baseline.contributions}


def importances(explainer: Explainer, shares: Mapping[str, float]) -> pl.DataFrame:
    names = readable_names(explainer)
    rows = [(names[feature], share, feature) for feature, share in shares.items()]
    return pl.DataFrame(rows, ["name", "importance", "feature"], orient="row")


def effects(explainer: Explainer, ranked: list[str], wanted: tuple[str, ...], scale: Points) -> pl.DataFrame:
    if not explainer.baseline.curves:
        raise ModelError("this model is from before Obligor kept effect curves; fit it again, with --from if you like")
    names = readable_names(explainer)
    feature_of = {name: feature for feature, name in names.items()} | {feature: feature for feature in names}
    if unknown := [each for each in wanted if each not in feature_of]:
        raise DataError(f"the model has no feature {unknown[0]!r}; {did_you_mean(unknown[0], feature_of)}")
    rows = []
    for feature in [feature_of[each] for each in wanted] or ranked:
        curve = explainer.curves[feature]
        for band, share, effect, risk in zip(curve.names, curve.shares, curve.effects, curve.risks, strict=True):
            if share:
                rows.append((names[feature], band, share, effect and -scale.factor * effect, risk, feature))
    numbers = dict.fromkeys(("share", "points", "predicted"), pl.Float64)
    return pl.DataFrame(rows, {"name": pl.String, "band": pl.String, **numbers, "feature": pl.String}, orient="row")


def one_case(
    explainer: Explainer, screened: Screened, parts: Mapping[str, np.ndarray], log_odds: float, scale: Points
) -> pl.DataFrame:
    """The average case's points, then what each feature adds or takes, the largest first."""
    names, readings = readable_names(explainer), Readings(screened.given, explainer.blend)
    points = {feature: -scale.factor * float(gap[0]) for feature, gap in explainer.gaps(parts).items()}
    rows = [("Average case", None, scale.offset - scale.factor * log_odds - sum(points.values()), None)]
    ranked = sorted(points, key=lambda feature: -abs(points[feature]))
    own = [(names[feature], readings.shown(feature, 0), points[feature], feature) for feature in ranked]
    schema = {"name": pl.String, "value": pl.String, "points": pl.Float64, "feature": pl.String}
    return pl.DataFrame([*rows, *own], schema, orient="row")
