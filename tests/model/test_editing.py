"""Editing a card's bins in its exported table, and reading that back."""

import numpy as np
import polars as pl
import pytest
from conftest import flat_cases, flat_spec, invoke
from sklearn.metrics import roc_auc_score

import obligor
from obligor.sources.writing import writer_for

TRAIN, NEW = flat_cases(5000)[0], flat_cases(10_000, 1)[0]
SPEC = flat_spec(TRAIN, features={"without": "pairs"})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("editing")
    TRAIN.write_parquet(folder / "cases.parquet")
    (folder / "spec.toml").write_text('[cases]\nsource = "cases.parquet"\nid = "id"\ntarget = "bad"\n')
    obligor.fit(SPEC, folder / "card", learners=["scorecard"], work=1)
    return folder


def with_bins(folder, feature, *labels):
    table = obligor.load(folder / "card").manifest.scorecard.table().filter(pl.col("feature") != feature)
    return pl.concat([table, pl.DataFrame({"feature": feature, "bin": labels})], how="diagonal") if labels else table


def read_back(folder, file):
    arguments = ["--from", folder / "card", "--bins", folder / file, "--out", folder / "edited", "--work", 1]
    result = invoke("fit", folder / "spec.toml", *arguments)
    assert result.exit_code == 0
    return obligor.load(folder / "edited"), result.output


def test_an_unedited_table_gives_the_same_card(folder):
    assert invoke("scorecard", folder / "card", "--out", folder / "points.csv").exit_code == 0
    old, new = obligor.load(folder / "card").manifest.scorecard, read_back(folder, "points.csv")[0].manifest.scorecard
    assert new.table()["feature", "bin", "cases"].equals(old.table()["feature", "bin", "cases"])
    assert (new.table()["points"] - old.table()["points"]).abs().max() <= 1
    assert not new.edits[0].changes and new.edits[0].cost == 0


def test_an_edited_workbook_gets_new_points_and_its_cost_is_recorded(folder):
    table = with_bins(folder, "cases.a", "-1 and over", "Under -1").filter(pl.col("feature") != "cases.colour")
    writer_for(folder / "points.xlsx")(table)
    old, (new, printed) = obligor.load(folder / "card"), read_back(folder, "points.xlsx")
    card = new.manifest.scorecard
    assert set(card.table()["feature"]) == {"cases.a", "cases.b"}
    assert card.table().filter(bin="under -1", feature="cases.a")["cases"].item() == (TRAIN["a"] < -1).sum()
    (edit,) = card.edits
    assert {name: after for name, (_, after) in edit.changes.items()} == {
        "cases.a": "under -1; -1 and over",
        "cases.colour": "removed",
    }
    before, after = (each.predict(NEW)["probability"] for each in (old, new))
    lost = 2 * (roc_auc_score(NEW["bad"], before) - roc_auc_score(NEW["bad"], after))
    assert lost > 0.1 and edit.cost == pytest.approx(lost, abs=2.5 * edit.error)
    assert new.summary["headline"]["gini"] == pytest.approx(old.summary["headline"]["gini"] - edit.cost, abs=0.03)
    for part in (NEW["a"] < -1, NEW["b"] < -1):
        assert after.filter(part).mean() == pytest.approx(NEW["bad"].filter(part).mean(), rel=0.2)
    assert "Edited by hand: cases.a, cases.colour" in printed and b"Edits by hand" in new.documents["report.html"]


@pytest.mark.parametrize(
    ("feature", "labels", "message"),
    [
        ("cases.a", ["under 0", "1 and over"], "a gap between 'under 0' and '1 and over'"),
        ("cases.a", ["under 2", "1 and over"], "an overlap between"),
        ("cases.a", ["under 0", "0 to under 1"], "a gap between '0 to under 1' and the highest"),
        ("cases.a", ["< 0", "0 and over"], "cannot read the bin '< 0'"),
        ("cases.colour", ["red, blue", "blue"], "'blue' is in two bins"),
        ("cases.colour", ["red, missing"], "always a bin of its own"),
        ("cases.colour", ["red", "gren, blue"], "no category 'gren'.*green"),
        ("cases.noise", ["any value"], "not in the card"),
    ],
)
def test_a_slip_is_refused_by_name(folder, feature, labels, message):
    with pytest.raises(obligor.DataError, match=message):
        obligor.fit(SPEC, start_from=folder / "card", bins=with_bins(folder, feature, *labels), work=1)


def test_bins_need_the_card_that_they_came_from(folder):
    with pytest.raises(obligor.SpecError, match="needs --from MODEL"):
        obligor.fit(SPEC, bins=with_bins(folder, "cases.a"))


def test_bins_that_were_fitted_to_noise_do_not_flatter_the_edited_card():
    rng = np.random.default_rng(0)
    cases = pl.DataFrame(rng.normal(size=(1000, 15))).with_columns(bad=rng.random(1000) < 0.2)
    spec = {"cases": {"source": cases, "target": "bad"}, "features": {"force": ["column_*"], "without": "pairs"}}
    first = obligor.fit(spec, learners=["scorecard"], work=1)
    table = first.manifest.scorecard.table()
    edited = obligor.fit(spec, start_from=first, bins=table.filter(pl.col("feature") != table["feature"][0]), work=1)
    assert edited.predict(cases)["probability"].std() < 0.03
    assert edited.summary["headline"]["auroc_low"] < 0.5
