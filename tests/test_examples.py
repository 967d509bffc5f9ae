"""Each competition's page runs on simulated files, and its declared features equal a plain calculation."""

import csv
import gzip
import re
import shlex
import shutil
from datetime import date, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from competitions import COLUMNS, SIMULATIONS
from typer.testing import CliRunner

import obligor
from obligor.api.request import check_choices
from obligor.cases.sample import load_cases
from obligor.cli.commands import app
from obligor.features.proposal import propose
from obligor.model.plan import FeaturePlan
from obligor.sources.swapping import swapped_sources
from obligor.spec import load_spec

EXAMPLES = Path(__file__).parent.parent / "examples"
SAMPLES = Path("/work/shared/samples")
QUICKLY = ["--budget", "10s", "--work", "1", "--learners", "lightgbm"]
# The file of test cases, the submission's columns, and the folds.
WANTED = {
    "home_credit_2018": ("application_test.csv", ["SK_ID_CURR", "TARGET"], "stratified"),
    "home_credit_2024": ("parquet_files/test/test_base.parquet", ["case_id", "score"], "blocks"),
    "amex": ("sample_submission.csv", ["customer_ID", "prediction"], "stratified"),
    "hackerearth_loans": ("test_indessa.csv", ["member_id", "loan_status"], "grouped"),
    "bnp_trades": ("Challenge_20180423.csv", ["PredictionIdx", "CustomerInterest"], "forward"),
}


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    root = tmp_path_factory.mktemp("train_examples")  # The name must not catch `--swap`.

    def folder(name):
        if not (root / name).exists():
            SIMULATIONS[name](shutil.copytree(EXAMPLES / name, root / name), np.random.default_rng(0))
        return root / name

    return folder


@pytest.mark.parametrize("name", SIMULATIONS)
def test_a_page_leads_to_its_submission(name, folder_of, monkeypatch):
    monkeypatch.chdir(folder_of(name))
    monkeypatch.setattr("obligor.execution.threads.CORES", 1)  # On a busy machine, small fits wait on their threads.
    page, (test_file, columns, scheme) = Path("README.md").read_text(), WANTED[name]
    assert "No leaderboard score was measured" in page
    check_choices(load_spec("spec.toml"))  # Its own learners, which the quick run replaces.
    for line in re.search(r"(?s)```sh\n(.*?)```", page)[1].replace("\\\n", "").splitlines():
        _, *words = shlex.split(line)
        result = CliRunner().invoke(app, words + QUICKLY * (words[0] == "fit"), catch_exceptions=False)
        assert result.exit_code == 0, result.output
    submission = pl.read_csv("submission.csv", infer_schema=False)
    cases = pl.read_csv(test_file, infer_schema=False) if test_file.endswith("csv") else pl.read_parquet(test_file)
    assert submission.columns == columns
    assert submission[columns[0]].to_list() == cases[columns[0]].cast(pl.String).to_list()
    scores = submission[columns[1]].cast(pl.Float64)
    assert scores.is_between(0, 1).all() and scores.n_unique() > 5
    summary = obligor.load("model").summary
    assert summary["scheme"] == scheme and summary["headline"]["auroc"] > 0.55


def scored_features(folder, names, cases, tables=None, swap=None):
    """Features of the test cases, by the path that scoring takes. All declared ones are computed on the way."""
    engine, made = load_cases(spec := load_spec(folder / "spec.toml"))
    proposal = propose(engine, limit=1)
    plan = FeaturePlan.of(engine, [*dict.fromkeys([*proposal.nodes, *(proposal.known[name] for name in names)])], made)
    scoring = plan.open(folder / cases, swapped_sources(spec, swap or {}) | (tables or {}))
    return scoring.compute(plan.program).to_frame().select(names).to_pandas()


def assert_features(folder, wanted, index, *arguments, **options):
    got = scored_features(folder, list(wanted), *arguments, **options)
    for name, values in wanted.items():
        expected = values.reindex(index).astype(float).replace([np.inf, -np.inf], np.nan)
        assert expected.nunique() > 1, name
        np.testing.assert_allclose(got[name], expected, rtol=1e-5, atol=1e-6, err_msg=name)


def last_ewma(alpha):
    return lambda values: values.dropna().ewm(alpha=alpha).mean().iloc[-1] if values.count() else np.nan


def test_home_credit_2018_features(folder_of):
    folder = folder_of("home_credit_2018")
    names = ["application_test", "bureau", "bureau_balance", "installments_payments", "credit_card_balance"]
    cases, bureau, months, paid, cards = (pd.read_csv(folder / f"{name}.csv") for name in names)
    cases, client = cases.set_index("SK_ID_CURR"), "SK_ID_CURR"
    months["code"] = months.STATUS.map("C012X345".index)
    by_credit = months.sort_values("MONTHS_BALANCE").groupby("SK_ID_BUREAU").code.agg(last_ewma(0.8))
    cards["used"] = cards.AMT_BALANCE / cards.AMT_CREDIT_LIMIT_ACTUAL
    by_card = cards.sort_values("MONTHS_BALANCE").groupby([client, "SK_ID_PREV"]).used.agg(last_ewma(0.7))
    late = paid[paid.DAYS_ENTRY_PAYMENT > paid.DAYS_INSTALMENT]
    wanted = {
        "cases.employed_share": cases.DAYS_EMPLOYED.replace(365243, np.nan) / cases.DAYS_BIRTH,
        "score_variance": cases.filter(like="EXT_SOURCE").var(axis=1, ddof=0),
        "documents": cases[[f"FLAG_DOCUMENT_{n}" for n in range(2, 22) if n not in (2, 4, 10, 12, 20)]].sum(axis=1),
        "contacts": cases.filter(regex="^FLAG_.*(MOBIL|PHONE|EMAIL)").sum(axis=1),
        "building_avg": cases.filter(regex="_AVG$").sum(axis=1),
        "bureau[active].AMT_CREDIT_SUM.max.all": bureau[bureau.CREDIT_ACTIVE == "Active"]
        .groupby(client)
        .AMT_CREDIT_SUM.max(),
        "bureau.(bureau_months.STATUS.ewma80.all).mean.all": bureau.SK_ID_BUREAU.map(by_credit)
        .groupby(bureau[client])
        .mean(),
        "cards.per_SK_ID_PREV.(cards.limit_used.ewma70.all).mean.all": by_card.groupby(client).mean(),
        "cards.limit_used.max.11mo": cards[cards.MONTHS_BALANCE >= -11].groupby(client).used.max(),
        "instalments[late].paid_short.mean.all": (late.AMT_INSTALMENT - late.AMT_PAYMENT).groupby(late[client]).mean(),
        "annuity_to_largest_instalment": cases.AMT_ANNUITY / paid.groupby(client).AMT_INSTALMENT.max(),
    }
    assert_features(folder, wanted, cases.index, "application_test.csv")


def test_home_credit_2024_features(folder_of):
    folder = folder_of("home_credit_2024")

    def read(name):
        files = (folder / "parquet_files" / "test").glob(f"test_{name}*")
        frame = pl.concat([pl.read_parquet(file) for file in files], how="vertical_relaxed").to_pandas()
        return frame.set_index("case_id")

    def days_before(dates):
        return (decided.reindex(dates.index) - pd.to_datetime(dates)).dt.days

    decided = pd.to_datetime(read("base").date_decision)
    static, external, applicant = read("static_0"), read("static_cb_0"), read("person_1").query("num_group1 == 0")
    born = [external[name] for name in ("birthdate_574D", "dateofbirth_337D", "dateofbirth_342D")]
    born = pd.concat([*born, applicant.birth_259D, applicant.birthdate_87D], axis=1).bfill(axis=1).iloc[:, 0]
    a, b, previous = read("credit_bureau_a_1"), read("credit_bureau_b_1"), read("applprev_1")
    sizes = pd.concat(
        [
            a.totalamount_996A.fillna(a.credlmt_935A),
            a.totalamount_6A.fillna(a.credlmt_230A),
            b.totalamount_503A.fillna(b.credlmt_3940954A),
        ]
    )
    ends = pd.to_datetime(pd.concat([a.dateofcredend_289D, a.dateofcredend_353D, b.contractmaturitydate_151D]))
    is_recent = ends.to_numpy() >= (decided.reindex(ends.index) - pd.DateOffset(years=3)).to_numpy()
    closed = pd.concat([a, b])

    rows, rows_b = read("credit_bureau_a_2"), read("credit_bureau_b_2")
    day_b = pd.to_datetime(rows_b.pmts_date_1107D)
    overdue = []
    for own, parents, year, month, amount in [
        (rows, a, rows.pmts_year_1139T, rows.pmts_month_158T, rows.pmts_overdue_1140A),
        (rows, a[a.num_group1 != 1], rows.pmts_year_507T, rows.pmts_month_706T, rows.pmts_overdue_1152A),
        (rows_b, b, day_b.dt.year, day_b.dt.month, rows_b.pmts_dpdvalue_108P),
    ]:
        has_parent = own.set_index("num_group1", append=True).index.isin(list(parents.num_group1.items()))
        now = decided.reindex(own.index)
        overdue.append(amount[has_parent & (12 * year + month <= 12 * now.dt.year + now.dt.month)])

    tax = [read(f"tax_registry_{letter}") for letter in "abc"]
    amounts, dates = (pd.concat([each.filter(regex=f"{kind}$").iloc[:, 0] for each in tax]) for kind in "AD")
    is_alike = (previous.credtype_587L == static.credtype_322L.reindex(previous.index)) & previous.credtype_587L.notna()
    wanted = {
        "age": days_before(born),
        "annuity_to_income": static.annuity_780A / static.maininc_215A.fillna(applicant.mainoccupationinc_384A),
        "contracts[dateofcredend_D.age<=3y].size.mean.all": sizes[is_recent].groupby("case_id").mean(),
        "contracts[closed].size.max.all": pd.concat(
            [closed.totalamount_6A.fillna(closed.credlmt_230A), closed.totalamount_881A.fillna(closed.credlmt_228A)]
        )
        .groupby("case_id")
        .max(),
        "payments.pmts_overdue_A.mean.all": pd.concat(overdue).groupby("case_id").mean(),
        "tax[from_30d].amount_4527230A.sum.all": amounts[days_before(dates) <= 30].groupby("case_id").sum(min_count=1),
        "previous[same_type].credamount_590A.max.all": previous[is_alike & previous.creationdate_885D.notna()]
        .groupby("case_id")
        .credamount_590A.max(),
    }
    cases, swap = "parquet_files/test/test_base.parquet", {"train/train_": "test/test_"}
    # The published test side has tables with no rows, and so with no types.
    nothing = {
        name: pl.DataFrame(schema=COLUMNS["home_credit_2024"][table])
        for name, table in [("deposits", "deposit_1"), ("person_details", "person_2")]
    }
    assert_features(folder, wanted, decided.index, cases, nothing, swap)


def test_amex_features(folder_of):
    folder = folder_of("amex")
    rows = pd.read_csv(folder / "test_data.csv", parse_dates=["S_2"], index_col="customer_ID")
    rows = rows[["S_2"]].assign(**np.floor(100 * rows[["P_2", "P_3", "B_11"]]) / 100).sort_values("S_2")
    rows["day"] = (rows.S_2 - rows.groupby("customer_ID").S_2.transform("max")).dt.days
    by = rows.groupby("customer_ID")
    wanted = {
        "statements.B_11_less_P_3.last.all": (rows.B_11 - rows.P_3).groupby("customer_ID").last(),
        "statements.P_2.mean.middle": by.P_2.agg(lambda values: values.iloc[1:-1].mean()),
        "statements.P_2.projection.all": by.apply(
            lambda own: np.polyval(np.polyfit(own.day[-3:], own.P_2[-3:], 1), 180) if len(own) > 1 else np.nan
        ),
        "statements.rows.since_first.all": -by.day.min(),
        "P_2_position": (by.P_2.last() - by.P_2.min()) / (by.P_2.max() - by.P_2.min()),
    }
    customers = pd.read_csv(folder / "sample_submission.csv").customer_ID
    assert_features(folder, wanted, customers, "sample_submission.csv", {"statements": folder / "test_data.csv"})


def test_hackerearth_features(folder_of):
    folder = folder_of("hackerearth_loans")
    loans = pd.read_csv(folder / "test_indessa.csv")
    months = loans.term.str[:2].astype(int)
    interest = loans.funded_amnt * loans.int_rate * months / 1200
    wanted = {
        "cases.term_paid": loans.total_rec_int / (loans.funded_amnt * loans.int_rate) / months,
        "cases.interest_unpaid_share": (interest - loans.total_rec_int) / interest,
        "cases.revolving_limit": loans.total_rev_hi_lim.fillna(loans.revol_bal / (loans.revol_util / 100)),
        "cases.last_week_pay": pd.to_numeric(loans.last_week_pay.str.removesuffix("th week"), errors="coerce"),
    }
    assert_features(folder, wanted, loans.index, "test_indessa.csv")


def test_bnp_features(folder_of):
    folder = folder_of("bnp_trades")
    log, asked, bonds = (pd.read_csv(folder / f"{name}.csv") for name in ("Trade", "Challenge_20180423", "Isin"))
    log["age"] = (datetime(2018, 4, 23) - pd.to_datetime(log.TradeDateKey.astype(str))).dt.days
    pair, interest = ["CustomerIdx", "IsinIdx"], log[log.CustomerInterest == 1]
    triple = [*pair, "BuySell"]

    def for_cases(values):
        return asked.join(values.rename("value"), on=list(values.index.names)).value

    signed = log.NotionalEUR * log.BuySell.map({"Buy": 1, "Sell": -1})
    matures = pd.to_datetime(bonds.set_index("IsinIdx").ActualMaturityDateKey.astype(str))
    wanted = {
        "trades[interest].rows.count.2w": for_cases(interest[interest.age <= 14].groupby(triple).size()).fillna(0),
        "pair[interest].rows.gap_max.all": for_cases(
            interest.groupby(pair).age.agg(lambda ages: ages.drop_duplicates().sort_values().diff().max())
        ),
        "trades.TradeStatus=done.share.all": for_cases(
            log.groupby(triple).TradeStatus.agg(lambda s: (s == "Done").mean())
        ),
        "pair.bought.sum.all": for_cases(
            log.assign(x=signed.where(log.TradeStatus == "Done", 0)).groupby(pair).x.sum(min_count=1)
        ),
        "bond.ActualMaturityDateKey.age": for_cases((pd.Timestamp(date(2018, 4, 23)) - matures).dt.days),
    }
    assert_features(folder, wanted, asked.index, "Challenge_20180423.csv")


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="needs the real samples")
def test_the_simulated_columns_are_the_real_ones(folder_of):
    def header(path):
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as file:
            return next(csv.reader(file))

    for name, pattern in (("home_credit_2018", "*.csv.gz"), ("amex", "*.csv")):
        real = {path.name.removesuffix(".gz"): header(path) for path in (SAMPLES / name).glob(pattern)}
        assert real and real == {file: header(folder_of(name) / file) for file in real}
    listed = pl.read_csv(SAMPLES / "home_credit_2024" / "column_to_table.csv").drop_nulls()
    assert set(listed.rows()) == {
        (column, table.replace("_", ""))
        for table, columns in COLUMNS["home_credit_2024"].items()
        for column in columns
        if table != "base" and column not in ("case_id", "num_group1", "num_group2")
    }
    about = dict(pl.read_csv(SAMPLES / "home_credit_2024" / "feature_definitions.csv").rows())
    tables = load_spec(EXAMPLES / "home_credit_2024" / "spec.toml").tables
    against_the_host = {
        shared
        for table in ("contracts", "payments")
        for side, other in (("active", "closed|terminated"), ("closed", "active"))
        for shared, column in tables[table].stack[side].items()
        if re.search(other, about[column].split("(num_group1")[0])
    }
    assert against_the_host == {"dateofcredstart_D", "pmts_month_T"}  # The two that the spec warns of.
    # HackerEarth took LendingClub's columns, and added two.
    own = set(COLUMNS["hackerearth_loans"]["train_indessa"]) - set(header(SAMPLES / "lending_club_raw.csv.gz"))
    assert own == {"batch_enrolled", "last_week_pay"}
