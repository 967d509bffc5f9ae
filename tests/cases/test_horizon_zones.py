from datetime import date

import polars as pl

from obligor.cases.labels import read_labels
from obligor.engine.partitions.reading import learn
from obligor.spec.loading import load_spec


def test_a_horizon_keeps_its_last_day_where_the_clocks_skip_midnight():
    """Sao Paulo had no midnight on 4 November 2018."""
    cases = {"source": pl.DataFrame({"id": [1, 2], "on": date(2018, 10, 4)}), "id": "id", "time": "on"}
    cases |= {
        "target": "bad",
        "horizon": "1mo",
        "timezone": "America/Sao_Paulo",
        "label": {"table": "late", "bad": "dpd > 0"},
    }
    rows = pl.DataFrame({"id": [1, 2], "on": [date(2018, 11, 4), date(2018, 11, 5)], "dpd": 90})
    spec = load_spec(
        {"cases": cases, "tables": {"late": {"source": rows, "key": "id", "time": "on", "same_day": True}}}
    )
    assert read_labels(learn(spec, list(spec.blocks), {}, None)).bad.tolist() == [True, False]
