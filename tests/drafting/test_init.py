import os
import pty
import subprocess
import tomllib
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from conftest import COMMAND, flat_cases, invoke, run

import obligor
from obligor.demo.lender import simulate
from obligor.drafting import draft_spec

RNG = np.random.default_rng(0)
COUNT = 300
IDS = 5000 + 7 * np.arange(COUNT)


def days(offsets):
    return [date(2021, 1, 1) + timedelta(int(offset)) for offset in offsets]


def loans(**columns):
    plain = {"loan_id": IDS, "applied": days(np.arange(COUNT)), "income": RNG.random(COUNT)}
    return pl.DataFrame(plain | {"target": (RNG.random(COUNT) < 0.3).astype(int)} | columns)


def drafted(folder, target=None, **tables):
    for name, frame in tables.items():
        frame.write_csv(folder / f"{name}.csv")
    return tomllib.loads(obligor.init(folder, target=target).read_text())


def is_open(value):
    return value.startswith("TODO")


def test_the_simulated_lender_is_found_as_its_own_spec_has_it(tmp_path):
    path = simulate(1500).write(tmp_path, ending="csv")
    truth = tomllib.loads(path.read_text())
    path.unlink()
    done = run("init", tmp_path)
    spec = tomllib.loads(path.read_text())
    assert done.returncode == 0 and "`- payments:" in done.stdout
    for key in ("source", "id", "target", "time"):
        assert spec["cases"][key] == truth["cases"][key]
    for name, table in truth["tables"].items():
        for key in ("source", "key", "parent", "time", "scheduled"):
            assert spec["tables"][name].get(key) == table.get(key), (name, key)
    assert obligor.fit(path, work=1).summary["headline"]["auroc"] > 0.6


def test_shards_offsets_sentinels_and_differently_named_keys_are_found(tmp_path):
    rows = pl.DataFrame({"loan_id": IDS.repeat(4), "MONTHS_BALANCE": np.tile([-4, -3, -2, -1], COUNT), "owed": 1.5})
    spec = drafted(
        tmp_path,
        train=loans(branch_id=IDS % 20 + 1, employed=np.where(IDS % 5, IDS % 97, 365243)).drop("applied"),
        balance_1=rows[:600],
        balance_2=rows[600:],
        places=pl.DataFrame({"code": np.arange(1, 21) * 1000, "size": RNG.random(20)}),
        branches=pl.DataFrame({"A1": np.arange(1, 21), "staff": RNG.random(20)}),
    )
    assert spec["cases"]["missing"] == {"employed": [365243]}
    assert spec["tables"] == {
        "balance": {
            "source": "balance_*.csv",
            "key": "loan_id",
            "offset": {"column": "MONTHS_BALANCE", "unit": "month"},
        },
        "branches": {"source": "branches.csv", "key": {"branch_id": "A1"}},
    }


def test_ids_that_merely_count_upwards_link_nothing(tmp_path):
    cases = loans().drop("loan_id").with_row_index("id")
    rows = pl.DataFrame({"id": range(COUNT), "loan_id": np.arange(COUNT) // 2, "paid": days(np.arange(COUNT) - 400)})
    spec = drafted(tmp_path, loans=cases, payments=rows, staff=pl.DataFrame({"staff_id": range(COUNT), "pay": 1}))
    assert {name: table["key"] for name, table in spec["tables"].items()} == {"payments": {"id": "loan_id"}}


def test_one_row_a_key_is_dated_if_it_can_come_after_the_cutoff(tmp_path):
    spec = drafted(
        tmp_path,
        loans=loans(),
        accounts=pl.DataFrame({"loan_id": IDS, "opened": days(np.arange(COUNT) - 50)}),
        cards=pl.DataFrame({"loan_id": IDS, "issued": days(np.arange(COUNT) + RNG.integers(-50, 50, COUNT))}),
    )
    assert "time" not in spec["tables"]["accounts"] and spec["tables"]["cards"]["time"] == "issued"


def test_what_could_leak_or_mislabel_is_left_open_and_refused(tmp_path):
    twice = np.arange(COUNT).repeat(2)
    spec = drafted(
        tmp_path,
        "status",
        loans=loans(status=RNG.choice(["A", "B", "C"], COUNT), signed=[f"{1 + n % 12}/{1 + n % 11}/2019" for n in IDS]),
        pulls=pl.DataFrame({"loan_id": IDS.repeat(2), "pulled": days(twice)}),
        bills=pl.DataFrame({"loan_id": IDS.repeat(2), "sent": days(twice - 9), "paid": days(twice - 5)}),
        orders=pl.DataFrame({"loan_id": IDS.repeat(2), "amount": RNG.random(2 * COUNT)}),
    )
    assert is_open(spec["cases"]["positive"]) and is_open(spec["cases"]["dates"]["signed"])
    for table, key in [("pulls", "same_day"), ("bills", "time"), ("orders", "known")]:
        assert is_open(spec["tables"][table][key])
    refused = run("fit", tmp_path / "spec.toml", "--out", tmp_path / "model")
    assert refused.returncode == 2 and refused.stderr.count("is not settled") == 5


def history(key="loan_id", ids=IDS, **columns):
    rows = {key: np.repeat(ids, 3), "booked": days(np.arange(3 * len(ids)) // 3 - 30)}
    return pl.DataFrame(rows | columns)


def keys_of(spec):
    return {name: (table.get("parent"), table["key"]) for name, table in spec.get("tables", {}).items()}


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [("Kundennummer", "Kundennummer"), ("id_cliente", "cliente"), ("Member #", "MemberNo"), ("CIF", "CIF_NBR")],
)
def test_a_key_is_found_however_it_is_marked(tmp_path, theirs, ours):
    people = np.arange(COUNT) // 2 + 1
    spec = drafted(tmp_path, loans=loans(**{theirs: people}), moves=history(ours, people))
    assert spec["tables"]["moves"]["key"] == (ours if ours == theirs else {theirs: ours})


def test_an_application_database_links_by_its_foreign_keys_and_not_by_its_ids(tmp_path):
    ids = np.arange(COUNT) + 1
    spec = drafted(
        tmp_path,
        loans=loans(id=ids, customer_id=ids // 2 + 1).drop("loan_id"),
        customers=pl.DataFrame({"id": ids[:200], "age": 30}),
        earnings=pl.DataFrame(
            {"id": range(2 * COUNT), "customer_id": ids.repeat(2) // 2, "applied": days(ids.repeat(2) - 9)}
        ),
        migrations=pl.DataFrame({"id": ids[:40], "version": 1}),
        staff=pl.DataFrame({"id": ids[:250], "pay": 1}),
    )
    assert is_open(spec["tables"].pop("staff")["key"])
    assert keys_of(spec) == {"customers": (None, {"customer_id": "id"}), "earnings": (None, "customer_id")}


@pytest.mark.parametrize("number", ["Unnamed: 0", "row_id"])
def test_row_numbers_link_nothing(tmp_path, number):
    tables = {"loans": loans(), "payments": history(), "agents": pl.DataFrame({"pay": [1.5] * 40})}
    spec = drafted(tmp_path, **{name: frame.with_row_index(number) for name, frame in tables.items()})
    assert keys_of(spec) == {"payments": (None, "loan_id")}


def test_a_bridge_table_leads_to_the_histories_of_its_parties(tmp_path):
    parties = pl.DataFrame({"loan_id": IDS.repeat(2), "party_id": np.arange(2 * COUNT) % COUNT})
    spec = drafted(tmp_path, loans=loans(), parties=parties, cards=history("party_id", np.arange(COUNT)))
    assert keys_of(spec)["cards"] == ("parties", "party_id")


def test_the_tables_of_a_test_folder_are_kept_apart(tmp_path):
    for part, cases in [("train", loans()), ("test", loans().drop("target"))]:
        (tmp_path / part).mkdir()
        cases.with_columns(wait=pl.duration(days=1)).write_parquet(tmp_path / part / "base.parquet")
        history().write_csv(tmp_path / part / "moves.csv")
    assert {name: table["source"] for name, table in drafted(tmp_path)["tables"].items()} == {
        "moves": "train/moves.csv"
    }


def test_a_key_that_many_cases_share_never_passes_for_their_own(tmp_path):
    dealers = IDS % 11
    spec = drafted(
        tmp_path,
        loans=loans(dealer_id=dealers),
        payments=history(dealer_id=dealers.repeat(3)),
        visits=history("dealer_id", dealers),
    )
    assert spec["tables"]["payments"]["key"] == "loan_id" and is_open(spec["tables"]["visits"]["key"])


def test_accounts_numbered_within_a_branch_link_by_both(tmp_path):
    branches, accounts = np.arange(COUNT) % 5, np.arange(COUNT) // 5
    cases = loans(branch_code=branches, account_no=accounts)
    spec = drafted(tmp_path, loans=cases, ledger=history("account_no", accounts, branch_code=branches.repeat(3)))
    assert keys_of(spec) == {"ledger": (None, ["branch_code", "account_no"])}


def test_a_label_file_does_not_lend_its_late_date_as_the_cutoff(tmp_path):
    spec = drafted(
        tmp_path,
        outcomes=loans().select("loan_id", "target", date=pl.col("applied").dt.offset_by("1y")),
        applications=loans(customer_id=IDS // 14).drop("target"),
        bureau_scores=history("customer_id", IDS // 14),
    )
    wanted = {"source": "applications.csv", "target": "target", "target_table": "outcomes", "time": "applied"}
    assert spec["cases"].items() >= wanted.items()
    assert keys_of(spec) == {"bureau_scores": (None, "customer_id"), "outcomes": (None, "loan_id")}


@pytest.mark.parametrize(
    ("dates", "time"),
    [
        ({"as_of_date": days([900] * COUNT), "booked": days(range(COUNT))}, "TODO"),
        ({"observation_date": days(range(COUNT))}, "TODO"),
        ({"Kuendigung": days(range(COUNT))}, "TODO"),
        ({"applied": [None, *days(range(1, COUNT))], "reviewed": days(range(COUNT))}, "TODO"),
        ({"fecha_nacimiento": days(range(-9000, COUNT - 9000)), "fecha": days(range(COUNT))}, "fecha"),
        ({"month_end": days(np.arange(COUNT) % 3 * 31), "loan_id": np.arange(COUNT) // 3}, "month_end"),
        ({"created": 1_600_000_000 + 9999 * IDS}, "created"),
    ],
)
def test_only_a_telling_date_becomes_the_cutoff_unasked(tmp_path, dates, time):
    cases = loans().drop("applied").with_columns(pl.DataFrame(dates))
    assert drafted(tmp_path, loans=cases)["cases"]["time"].startswith(time)


def test_histories_are_dated_by_when_their_values_were_known(tmp_path):
    rows, later = history(), days([900] * 3 * COUNT)
    spec = drafted(
        tmp_path,
        loans=loans(),
        revised=history(updated_at=later),
        reloaded=history(load_date=later, target=1),
        guarantors=rows.select("loan_id", nascita=pl.col("booked").dt.offset_by("-30y")),
        earlier=history(closed=later, final_status="lost"),
        write_offs=pl.DataFrame({"loan_id": IDS[:40], "closed": later[:40]}),
        versions=history(valid_to=later).rename({"booked": "valid_from"}),
        months=rows.select("loan_id", year=2020, month=pl.col("booked").dt.month()),
        digits=rows.select("loan_id", Buchung=pl.col("booked").dt.strftime("%Y%m%d")),
    )
    tables = spec["tables"]
    assert is_open(tables["revised"]["time"]) and is_open(tables["write_offs"]["time"])
    assert is_open(tables["guarantors"]["known"]) and "known" not in tables["reloaded"]
    assert tables["reloaded"]["ignore"] == ["target"] and tables["digits"]["time"] == "Buchung"
    assert (tables["versions"]["time"], tables["versions"]["valid_to"]) == ("valid_from", "valid_to")
    assert (tables["earlier"]["time"], tables["earlier"]["ignore"]) == ("booked", ["final_status"])
    assert tables["months"]["time"] == {"year": "year", "month": "month"}


def test_an_undated_history_of_undated_cases_is_asked_about_and_can_be_declined(tmp_path):
    spec = drafted(tmp_path, loans=loans().drop("applied"), calls=history(seconds=1).drop("booked"))
    assert is_open(spec["tables"]["calls"]["known"])
    draft = draft_spec(tmp_path, {}, lambda question: question.options["leave the table out"])
    assert not draft.spec["tables"] and "calls" in draft.left_out


@pytest.mark.parametrize(("name", "share"), [("no_default", 0.5), ("label", 0.9)])
def test_a_one_that_may_mean_good_is_asked_about(tmp_path, name, share):
    cases = loans(target=(np.arange(COUNT) < share * COUNT).astype(int)).rename({"target": name})
    assert is_open(drafted(tmp_path, loans=cases)["cases"]["positive"])


def test_neither_a_past_default_nor_a_late_payment_is_taken_for_the_outcome(tmp_path):
    cases = loans(prior_default=IDS % 2).rename({"target": "status"})
    spec = drafted(tmp_path, loans=cases, payments=history(late=IDS.repeat(3) % 2))
    assert spec["cases"]["source"] == "loans.csv" and is_open(spec["cases"]["target"])


def test_a_shard_of_cases_that_lost_a_column_is_not_their_history(tmp_path):
    cases = loans(customer_id=IDS % 100)
    spec = drafted(tmp_path, loans_2020=cases[:150].with_columns(channel=1), loans_2021=cases[150:], target="target")
    assert "tables" not in spec and "seems to hold more cases" in (tmp_path / "spec.toml").read_text()


def test_shards_that_gain_a_column_are_one_table(tmp_path):
    rows = history()
    spec = drafted(tmp_path, loans=loans(), paid_9=rows[:400], paid_10=rows[400:].with_columns(fee=1.5))
    assert {name: table["source"] for name, table in spec["tables"].items()} == {"paid": "paid_*.csv"}


def test_a_terminal_is_asked(tmp_path):
    loans(target=["ok", "ok", "ok", "lost", "lost", "running"] * 50).write_csv(tmp_path / "loans.csv")
    ours, theirs = pty.openpty()
    os.write(ours, b"7\n2\n1\n")
    environment = os.environ | {"TERM": "xterm"}
    subprocess.run([COMMAND, "init", tmp_path], stdin=theirs, stderr=theirs, env=environment, check=True)
    cases = tomllib.loads((tmp_path / "spec.toml").read_text())["cases"]
    assert (cases["positive"], cases["negative"]) == (["lost"], ["ok"])


def test_odd_names_stay_text_and_no_spec_is_lost(tmp_path):
    odd = 'due "date"\n[model]'
    (tmp_path / "spec.toml").write_text("# mine")
    (tmp_path / "broken.parquet").write_text("no")
    loans(**{odd: days(np.arange(COUNT) + 90)}).write_parquet(tmp_path / "půjčky.parquet")
    spec = drafted(tmp_path)
    assert list(spec) == ["cases"] and spec["cases"]["scheduled"] == [odd]
    assert (tmp_path / "spec.toml").read_text() == "# mine"
    obligor.init(tmp_path, tmp_path / "spec.toml")
    assert (tmp_path / "spec-3.toml").read_text() == "# mine"


def test_a_folder_with_no_table_still_gives_valid_toml(tmp_path):
    assert run("init", tmp_path).returncode == 0
    assert is_open(tomllib.loads((tmp_path / "spec.toml").read_text())["cases"]["source"])


def test_one_table_needs_no_spec(tmp_path):
    frame, truth = flat_cases()
    frame.with_columns(bad=pl.when("bad").then(pl.lit("Lost")).otherwise(pl.lit("Paid"))).write_csv(tmp_path / "a.csv")
    arguments = "fit", tmp_path / "a.csv", "--target", "BAD", "--out", tmp_path / "model", "--work", "1"
    refused = run(*arguments)
    assert refused.returncode == 2 and "--positive" in refused.stderr
    assert invoke(*arguments, "--positive", "Lost").exit_code == 0
    scores = obligor.load(tmp_path / "model").predict(frame)
    assert scores.columns == ["id", "probability"] and np.corrcoef(scores["probability"], truth)[0, 1] > 0.8
    assert obligor.fit(frame.to_pandas(), target="bad", work=1).predict(frame).equals(scores)
    with pytest.raises(obligor.DataError, match="did you mean 'bad'"):
        obligor.fit(frame, target="bads")


@pytest.mark.parametrize(("spelling", "stray"), [("%F", "pending"), ("%d/%m/%Y", "31/02/2020"), ("%Y%m%d", "0")])
def test_one_odd_cell_does_not_hide_a_column_of_dates(tmp_path, spelling, stray):
    paid = pl.Series(days(np.arange(2 * COUNT) - 300)).dt.strftime(spelling).scatter(5, stray)
    spec = drafted(tmp_path, loans=loans(), paid=pl.DataFrame({"loan_id": np.repeat(IDS, 2), "paid_date": paid}))
    assert spec["tables"]["paid"]["time"] == "paid_date"


def test_births_with_two_digit_years_do_not_date_a_lookup(tmp_path):
    born = pl.Series(days(-7000 - 70 * np.arange(COUNT))).dt.strftime("%d-%b-%y")
    spec = drafted(
        tmp_path, loans=loans(customer_id=IDS + 1), customers=pl.DataFrame({"customer_id": IDS + 1, "d": born})
    )
    assert "time" not in spec["tables"]["customers"]
