import subprocess
import sys

import polars as pl
import pytest
from conftest import flat_cases, flat_spec

import obligor

FRAME = flat_cases(100)[0]


def problems(spec):
    with pytest.raises(obligor.SpecError) as caught:
        obligor.fit(spec, work=1)
    return str(caught.value)


def test_mistakes_in_keys_are_reported_together():
    message = problems(
        {
            "cases": {"source": "a.csv", "tagret": "y", "horizon": "soon"},
            "tables": {"t": {"source": "t.csv", "windws": []}},
        }
    )
    for part in (
        "4 mistakes",
        "did you mean 'target'?",
        "'soon' is not a length of time",
        "tables.t.key: this key is required",
        "did you mean 'windows'?",
    ):
        assert part in message


def test_mistakes_in_columns_are_reported_together():
    table = {"source": FRAME, "key": {"id": "idd"}, "derive": {"c": "a + colur"}}
    message = problems(flat_spec(FRAME, {"target": "badd", "ignore": ["nosie"]}, tables={"t": table}))
    for name in ("bad", "noise", "id", "colour"):
        assert f"did you mean {name!r}?" in message


@pytest.mark.parametrize(
    ("blocks", "message"),
    [
        (
            {
                "tables": {
                    "a": {"source": FRAME, "key": "id", "parent": "b"},
                    "b": {"source": FRAME, "key": "id", "parent": "a"},
                }
            },
            "circle",
        ),
        ({"tables": {"a": {"source": FRAME, "key": "id", "time": "a"}}}, "needs a cutoff"),
        ({"tables": {"a": {"source": FRAME, "key": "id", "stats": ["meen"]}}}, "did you mean 'mean'?"),
        ({"model": {"learners": ["lightgmb"]}}, "did you mean 'lightgbm'?"),
        ({"model": {"learners": ["logistic"], "monotone": {"a": 1}}}, "can keep a constraint"),
        ({"features": {"force": ["nois"]}}, "did you mean 'noise'?"),
        ({"features": {"add": ["trend"]}}, "did you mean 'trends'?"),
        ({"features": {"combine": {"c": "a - AVG(a)"}}}, "reads other rows"),
    ],
)
def test_a_mistake_names_its_remedy(blocks, message):
    assert message in problems(flat_spec(FRAME, **blocks))


def test_nothing_derived_from_the_target_or_a_protected_column_is_a_feature():
    derive = {"leak": "bad = 'true'", "proxy": "a * 2", "again": "proxy + 1", "fine": "b * 2"}
    got = obligor.build_features(flat_spec(FRAME, {"protected": ["a"], "derive": derive}))
    assert set(got.columns) == {"id", "cases.b", "cases.noise", "cases.colour", "cases.fine"}


def test_proposal_keeps_to_its_budget_on_a_wide_history(caplog):
    history = pl.DataFrame({"id": list(range(100)) * 10, "ago": [-n for n in range(1000)]})
    history = history.with_columns((pl.col("ago").hash(n) % 1000 / 7).alias(f"column_{n}") for n in range(200))
    table = {"source": history, "key": "id", "offset": {"column": "ago"}}
    got = obligor.build_features(flat_spec(FRAME, tables={"h": table}))
    assert got.width == 1 + 1500
    assert all(f"h.column_{n}.mean.all" in got.columns for n in range(200))
    assert "To stay within 1,500 features, proposal left out" in caplog.text
    assert (
        obligor.build_features(flat_spec(FRAME, tables={"h": table}, features={"memory_gb": 400 * 500 / 2**30})).width
        == 1 + 500
    )


def test_the_public_names_exist_and_the_command_imports_nothing_heavy():
    assert all(hasattr(obligor, name) for name in obligor.__all__)
    code = "import sys, obligor.cli.commands; print({'polars', 'numpy', 'numba', 'pydantic'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.strip() == "set()"
