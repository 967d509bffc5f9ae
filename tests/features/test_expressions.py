"""Unknown values and lengths of time, in every part of a SQL expression."""

from datetime import datetime

import numpy as np
import polars as pl
import pytest
from conftest import flat_spec

import obligor
from obligor.cases.sample import load_sample
from obligor.spec import load_spec
from obligor.tables.expressions import evaluate

COLUMNS = {"x": pl.Series([2.0, 0.0, np.nan, np.inf]), "start": pl.Series([datetime(2020, 1, 1)] * 4)}
COLUMNS["stop"] = pl.Series([datetime(2020, 3, 1), datetime(2020, 1, 2), datetime(2020, 1, 1), None])
VALUES = {
    "x >= 1": [1, 0, None, None],
    "x IS NULL": [0, 0, 1, 1],
    "NOT x / x < 1": [1, None, None, None],
    "COALESCE(1 / x, 7)": [0.5, 7, 7, 7],
    "1.0 / CAST(x AS INT) > 0": [1, None, None, None],
    "3 % x + 3 // x > 0": [1, None, None, None],
    "LN(x) < 9": [1, None, None, None],
    "SQRT(x - 1) > 0 OR x > 5": [1, None, None, None],
    "CAST('nan' AS DOUBLE) > x": [None] * 4,
    "stop - start > 30": [1, 0, 0, None],
    "stop - start > INTERVAL '30 days'": [1, 0, 0, None],
    "CASE WHEN x > 1 THEN stop - start ELSE 0 END": [60, 0, 0, 0],
    "120 / (stop - start)": [2, 120, None, None],
    "start + (stop - start) / 2 = start + 30": [1, 0, 0, None],
    f"CASE {' '.join(f'WHEN x / x = {n} THEN {n}' for n in range(80, 0, -1))} END": [1, None, None, None],
}


@pytest.mark.parametrize("sql", VALUES, ids=lambda sql: sql[:40])
def test_an_expression_has_its_value(sql):
    assert evaluate(sql, COLUMNS, 4).to_list() == VALUES[sql]


def results(blank, dpd):
    """Labels and features from every kind of expression. The SQL `dpd` is unknown where the column is `blank`."""
    rng = np.random.default_rng(0)

    def table(count, **columns):
        is_known, days = rng.random(count) < 0.7, rng.choice([0.0, 30.0, 120.0], count)
        own = pl.Series([value if known else blank for value, known in zip(days, is_known, strict=True)], dtype=float)
        return pl.DataFrame(columns | {"dpd": own, "known": is_known * 1.0})

    day = np.datetime64("2020-01-06")
    cases = table(200, id=range(200), odd=np.arange(200) % 2, at=day + rng.integers(40, 60, 200))
    rows = table(2000, id=rng.integers(200, size=2000), day=day + rng.integers(100, size=2000))
    late = {"where": f"{dpd} >= 90", "name": "late"}
    derive = {"flag": f"{dpd} >= 90", "filled": f"COALESCE({dpd}, 5)"}
    block = {"source": rows, "key": "id", "time": "day", "derive": derive, "stats": "sum", "windows": "all"}
    tables = {"rows": block | {"features": [late, {"same": "dpd", "name": "alike"}]}}
    label = {"table": "rows", "bad": f"{dpd} >= 90", "indeterminate": f"{dpd} >= 30"}
    events = {"table": "rows", "periods": 3, "positive": f"{dpd} >= 90", "where": f"{dpd} > 0"}
    labelled = [
        flat_spec(cases, {"derive": {"bad": f"{dpd} >= 90"}}),
        flat_spec(cases, {"target": "odd", "exclude": {"late": f"{dpd} >= 90"}}),
        flat_spec(cases, {"time": "at", "horizon": "2w", "label": label}, tables=tables),
        {"cases": {"id": ["id", "at"], "target": "bad", "time": "at", "horizon": "1w", "events": events}}
        | {"tables": {"rows": block}},
    ]
    samples = [load_sample(load_spec(spec)) for spec in labelled]
    assert samples[0].targets.y.sum() == (cases["dpd"] == 120).sum()
    spec = flat_spec(cases, {"target": None, "time": "at"}, tables=tables, features={"combine": {"high": f"{dpd} > 0"}})
    features = obligor.build_features(spec)
    if blank == 0:  # The column itself then differs.
        return [(each.targets.y.tolist(), each.waterfall) for each in samples], features.select(SAME_IN_ALL)
    return [(each.targets.y.tolist(), each.waterfall) for each in samples], features


SAME_IN_ALL = ["rows.flag.sum.all", "rows.filled.sum.all", pl.selectors.starts_with("rows[late]"), "high"]


def test_a_blank_may_be_written_as_nan_or_computed_as_zero_over_zero():
    labels, features = results(None, "dpd")
    written, computed = results(np.nan, "dpd"), results(0.0, "(dpd / known)")
    assert written[0] == computed[0] == labels
    assert written[1].equals(features) and computed[1].equals(features.select(SAME_IN_ALL))
