"""Simulated lenders whose true probabilities are known, each with one thing that a fit must get right."""

import numpy as np
import polars as pl
from scipy.special import expit

DAYS, CHANGE = 1440, 1080
KINDS = ["steady", "level_shift", "new_segment", "immature_tail", "returning"]
_PEOPLE = 2500


def applications(kind, count, seed, first=0, last=DAYS):
    """Cases dated from day `first` to `last`, and their true probabilities. The extract is taken on day `DAYS`."""
    rng = np.random.default_rng(seed)
    day, (score, burden) = rng.integers(first, last, count), rng.normal(size=(2, count))
    channel = rng.choice(["web", "branch"], count)
    risk, more = -1.9 + 0.8 * score - 0.5 * burden, {}
    if kind == "level_shift":
        risk += 0.6 * (day >= CHANGE)
    elif kind == "level_drop":
        risk -= 0.8 * (day >= CHANGE)
    elif kind == "new_segment":
        channel = np.where((day >= CHANGE) & (rng.random(count) < 0.4), "broker", channel)
        risk += 1.5 * (channel == "broker")
    elif kind == "returning":
        who, people = rng.integers(_PEOPLE, size=count), np.random.default_rng(99)
        score, burden, hidden = people.normal(size=(3, _PEOPLE))[:, who]
        channel, more = people.choice(["web", "branch"], _PEOPLE)[who], {"age": people.integers(20, 70, _PEOPLE)[who]}
        risk = -2.1 + 0.8 * score - 0.5 * burden + 1.2 * hidden
    bad = rng.random(count) < expit(risk)
    if kind == "immature_tail" and last <= DAYS:
        bad &= day + rng.uniform(60, 365, count) <= DAYS
    columns = {"applied": np.datetime64("2019-01-01") + day, "score": score, "burden": burden, "channel": channel}
    return pl.DataFrame(columns | more | {"bad": bad}), expit(risk)


def next_period(kind, count=12_000):
    return applications(kind, count, 1000, DAYS + 90, DAYS + 180)


def spec_of(kind, cases, **more):
    horizon = "12mo" if kind == "immature_tail" else "3mo"
    block = {"source": cases, "target": "bad", "time": "applied", "horizon": horizon} | more
    return {"cases": block, "validation": {"folds": 2}, "model": {"epochs": 2}, "features": {"without": "pairs"}}
