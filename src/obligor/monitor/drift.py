"""How far new cases have moved from the training population, and whether that matters."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import special

from obligor.model.reference import Coverage

STABLE, INVESTIGATE, ACT = "stable", "investigate", "act"
LEVELS = [STABLE, INVESTIGATE, ACT]
_BANDS = 0.1, 0.25
_SURE = 4.0  # Standard errors.


def worst(levels: list[str]) -> str:
    return max(levels, key=LEVELS.index, default=STABLE)


def psi(expected: list[int], actual: np.ndarray) -> tuple[float, float]:
    """The population stability index, and the level that chance alone passes one time in twenty."""
    counts = np.array([expected, actual], float)
    counts = counts[:, counts.any(axis=0)]
    if counts.shape[1] < 2:
        return 0.0, 0.0
    smoothed = np.maximum(counts, 0.5)  # An empty bin counts as half a case.
    before, now = smoothed / smoothed.sum(axis=1, keepdims=True)
    noise = (1 / counts.sum(axis=1)).sum() * special.chdtri(counts.shape[1] - 1, 0.05)
    return float((now - before) @ np.log(now / before)), float(noise)


def level_of(index: float, noise: float) -> str:
    """The usual bands, raised by the noise so that a small batch cannot sound an alarm by chance."""
    return LEVELS[sum(index > band + 1.5 * noise for band in _BANDS)]


def _fall(before: float, now: float, cases: int) -> str:
    is_sure = before - now > _SURE * np.sqrt(max(before * (1 - before), 0.01) / cases)
    return STABLE if not is_sure or now > 0.85 * before else INVESTIGATE if now > 0.6 * before else ACT


def coverage(usual: Coverage, days: np.ndarray) -> dict[str, Any]:
    """A feed that has stopped leaves cases with no rows, or only with old ones."""
    any_rows = float((~np.isnan(days)).mean())
    row: dict[str, Any] = {"training share with rows": usual.any_rows, "share with rows": any_rows}
    levels = [_fall(usual.any_rows, any_rows, len(days))]
    if usual.recent_days is not None and usual.recent_rows is not None:
        recent = float((days <= usual.recent_days).mean())
        row |= {
            "recent means days": round(usual.recent_days),
            "training share recent": usual.recent_rows,
            "share recent": recent,
        }
        levels.append(_fall(usual.recent_rows, recent, len(days)))
    return row | {"status": worst(levels)}


def performance(trained: Mapping[str, Any], now: Mapping[str, Any]) -> dict[str, str]:
    """The status of the ranking and of the calibration, given the headline figures then and now."""
    ranking = calibration = STABLE
    if None not in (trained["auroc_low"], now["auroc_low"]) and trained["gini"] > 0:
        error = np.hypot(*((each["auroc_high"] - each["auroc_low"]) / 3.92 for each in (trained, now)))
        if trained["auroc"] - now["auroc"] > 2 * error:
            ranking = LEVELS[sum(1 - now["gini"] / trained["gini"] > fall for fall in (0.1, 0.2))]
    expected = now["mean_probability"]
    if abs(now["bad_rate"] - expected) > 3 * np.sqrt(expected * (1 - expected) / now["cases"]):
        ratio = now["bad_rate"] / expected
        calibration = STABLE if 0.8 <= ratio <= 1.2 else INVESTIGATE if 1 / 1.5 <= ratio <= 1.5 else ACT
    return {"ranking": ranking, "calibration": calibration}
