"""Small simulated files in the layout of each competition. Only the column names are real."""

import re
import tomllib
from pathlib import Path

import numpy as np
import polars as pl

_LISTED = tomllib.loads(Path(__file__).with_name("competition_columns.toml").read_text())
COLUMNS = {name: {table: text.split() for table, text in tables.items()} for name, tables in _LISTED.items()}


def table(names, given, default):
    """A frame of exactly these columns. `default` makes those that are not given."""
    return pl.DataFrame(pl.Series(n, given[n] if n in given else default(n), nan_to_null=True) for n in names)


def blanked(rng, values, share=0.15):
    column = pl.Series(values)
    return column.scatter(np.flatnonzero(rng.random(len(column)) < share), None)


def amounts(rng, count):
    return blanked(rng, rng.lognormal(5, 1, count).round(2))


def codes(rng, count):
    return rng.choice(["alpha", "beta", "gamma"], count)


def outcomes(rng, risk):
    return (2 * risk + rng.logistic(size=len(risk)) > 1.5).astype(int)


def rows_of(rng, count, most):
    """For up to `most` rows of each of `count` parents: the parent, and the row's number within it."""
    sizes = rng.integers(most + 1, size=count)
    return np.repeat(np.arange(count), sizes), np.concatenate([np.arange(size) for size in sizes])


def home_credit_2018(folder, rng, train=300, test=40):
    def write(name, given, rows=slice(None), to=None):
        count = len(next(iter(given.values())))

        def default(column):
            if re.match(r"NAME_|CODE_|WEEKDAY|PRODUCT_|CREDIT_CUR|FONDKAP|WALLS|EMERGENCY|.*TYPE(_MODE)?$", column):
                return codes(rng, count)
            if re.match(r"FLAG_OWN|FLAG_LAST", column):
                return rng.choice(["Y", "N"], count)
            if re.match(r"N?FLAG_|REG_|LIVE_|REGION_RATING|CNT_|SK_DPD", column):
                return rng.integers(2 if "FLAG" in column else 4, size=count)
            return -rng.integers(3000, size=count) if column.startswith("DAYS_") else amounts(rng, count)

        frame = table(COLUMNS["home_credit_2018"][name], given, default)[rows]
        frame.drop(["TARGET"] if to else []).write_csv(folder / f"{to or name}.csv")

    count = train + test
    client, risk = 100_000 + rng.permutation(count), rng.normal(size=count)
    cases = {"SK_ID_CURR": client, "TARGET": outcomes(rng, risk)}
    cases["CODE_GENDER"] = ["XNA", *rng.choice(["F", "M"], count - 1)]
    cases["DAYS_EMPLOYED"] = np.where(rng.random(count) < 0.2, 365243, -rng.integers(5000, size=count))
    cases |= {f"EXT_SOURCE_{n}": blanked(rng, 1 / (1 + np.exp(risk + rng.normal(size=count)))) for n in (1, 2, 3)}
    write("application_train", cases, slice(train))
    write("application_train", cases, slice(train, None), to="application_test")

    owner, _ = rows_of(rng, count, 4)
    credit, states = 5_000_000 + np.arange(len(owner)), rng.choice(["Active", "Closed", "Sold"], len(owner))
    write("bureau", {"SK_ID_CURR": client[owner], "SK_ID_BUREAU": credit, "CREDIT_ACTIVE": states})
    of, month = rows_of(rng, len(credit), 6)
    statuses = rng.choice(list("CX012345"), len(of))
    write("bureau_balance", {"SK_ID_BUREAU": credit[of], "MONTHS_BALANCE": -6 * month, "STATUS": statuses})

    owner, _ = rows_of(rng, count, 3)
    loans = {"SK_ID_PREV": 1_000_000 + np.arange(len(owner)), "SK_ID_CURR": client[owner]}
    earlier = {
        "NAME_CONTRACT_STATUS": rng.choice(["Approved", "Refused", "Canceled", "Unused offer"], len(owner)),
        "NAME_YIELD_GROUP": rng.choice(["XNA", "low_normal", "middle", "high"], len(owner)),
        "DAYS_LAST_DUE": rng.choice([365243.0, -30.0, -400.0], len(owner)),
    }
    write("previous_application", loans | earlier)
    for name in ("installments_payments", "POS_CASH_balance", "credit_card_balance"):
        of, month = rows_of(rng, len(owner), 7)
        due = -100 * month - rng.integers(40, 90, size=len(of))
        given = {key: values[of] for key, values in loans.items()} | {
            "MONTHS_BALANCE": -1 - 5 * month,
            "NAME_CONTRACT_STATUS": rng.choice(["Active", "Completed"], len(of)),
            "DAYS_INSTALMENT": due * 1.0,
            "DAYS_ENTRY_PAYMENT": blanked(rng, due + rng.integers(-20, 20, size=len(of)) * 1.0),
        }
        write(name, given)


_SHARDS = {"static_0": 2, "applprev_1": 2, "credit_bureau_a_1": 4, "credit_bureau_a_2": 11}
_CLOSED_CONTRACT = re.findall(
    r'"(\w+)"',
    "".join(
        re.findall(
            r"(?s)stack\.closed\](.*?)\n\n",
            (Path(__file__).parent.parent / "examples" / "home_credit_2024" / "spec.toml").read_text(),
        )
    ),
)


def home_credit_2024(folder, rng, train=400, test=30):
    for side, count, first_week, weeks in (("train", train, 0, 10), ("test", test, 10, 2)):
        (place := folder / "parquet_files" / side).mkdir(parents=True)
        days = rng.integers(7 * first_week, 7 * (first_week + weeks), size=count)
        decided, risk = np.datetime64("2019-01-01") + days, rng.normal(size=count)
        base = {"case_id": 1000 * first_week + np.arange(count), "date_decision": decided.astype(str)}
        base |= {"MONTH": [int(str(day)[:7].replace("-", "")) for day in decided], "WEEK_NUM": days // 7}
        base |= {"target": outcomes(rng, risk)} if side == "train" else {}
        pl.DataFrame(base).write_parquet(place / f"{side}_base.parquet")
        for name in list(COLUMNS["home_credit_2024"])[1:]:
            frame = _child_of_2024(rng, name, base["case_id"], decided, risk)
            if name not in _SHARDS:
                frame.write_parquet(place / f"{side}_{name}.parquet")
                continue
            for shard, rows in enumerate(np.array_split(np.arange(frame.height), _SHARDS[name] + (side == "test"))):
                # As in the real files, a column that is empty in a shard may have another type there.
                empty = [pl.lit(None, pl.Float64).alias(frame.columns[-1])] * (shard == 1)
                frame[rows].with_columns(empty).write_parquet(place / f"{side}_{name}_{shard}.parquet")


def _child_of_2024(rng, name, ids, decided, risk):
    depth = int(name[-1])
    case, group = (np.arange(len(ids)), np.zeros(len(ids), int)) if not depth or "other" in name else (None, None)
    if case is None:
        case, group = rows_of(rng, len(ids), 3)
    given = {}
    if depth == 2:
        of, given["num_group2"] = rows_of(rng, len(case), 5)
        case, group = case[of], group[of]
    count = len(case)
    given |= {"case_id": ids[case], "num_group1": group, "avgdbddpdlast24m_3658932P": (10 * risk[case]).round()}

    def default(column):
        if column.endswith("D"):
            latest = 400 if re.match("dateofcredend|contractmaturity|contractend|recorddate", column) else 0
            return blanked(rng, (decided[case] + rng.integers(-1500, latest, size=count)).astype(str))
        if column.endswith("M"):
            return rng.choice(["a55475b1", "P1_2_3", "P4_5_6"], count)
        if re.match("credtype|gender|sex|status|role|type_|relationship|conts_type|incometype", column):
            return blanked(rng, codes(rng, count))
        if column.startswith("is"):
            return blanked(rng, rng.random(count) < 0.5)
        if "year_" in column and column.endswith("T"):
            return rng.integers(2017, 2020, size=count) * 1.0
        if "month_" in column and column.endswith("T"):
            return rng.integers(1, 13, size=count) * 1.0
        return rng.choice([0.0, 0, 2, 9, 40], count) if column.endswith("P") else amounts(rng, count)

    frame = table(COLUMNS["home_credit_2024"][name], given, default)
    # A bureau row with no closed contract still has the mask in that contract's categories.
    return frame.with_columns(
        pl.when(pl.col("num_group1") != 1).then(column).otherwise(pl.lit("a55475b1" if column[-1] == "M" else None))
        for column in _CLOSED_CONTRACT
        if column in frame.columns
    )


def amex(folder, rng, train=200, test=30):
    for side, count, last_month in (("train", train, "2018-03"), ("test", test, "2019-04")):
        ids, risk = np.array([rng.bytes(32).hex() for _ in range(count)]), rng.normal(size=count)
        sizes = rng.choice([1, 2, 5, 13], count)
        owner, back = np.repeat(np.arange(count), sizes), np.concatenate([np.arange(size)[::-1] for size in sizes])
        rows = len(owner)
        days = (np.datetime64(last_month) - back).astype("datetime64[D]") + rng.integers(28, size=rows)
        given = {"customer_ID": ids[owner], "S_2": days, "P_2": 0.6 - 0.2 * risk[owner] + rng.normal(0, 0.1, rows)}
        given |= {
            "D_63": rng.choice(["CR", "CO", "CL"], rows),
            "D_64": blanked(rng, rng.choice(["O", "R", "-1"], rows)),
        }
        coded = ["B_30", "B_38", "D_66", "D_68", "D_114", "D_116", "D_117", "D_120", "D_126"]
        given |= {name: blanked(rng, rng.integers(3, size=rows) * 1.0) for name in coded}
        # Most real columns are a few levels with noise added.
        noisy = lambda _, rows=rows: rng.integers(2, size=rows) + rng.uniform(0.001, 0.009, rows)  # noqa: E731
        given |= {name: blanked(rng, rng.random(rows)) for name in ("P_3", "B_11", "D_39")}
        table(COLUMNS["amex"]["train_data"], given, noisy).write_csv(folder / f"{side}_data.csv")
        labels = {"target": outcomes(rng, risk)} if side == "train" else {"prediction": 0}
        name = "train_labels.csv" if side == "train" else "sample_submission.csv"
        pl.DataFrame({"customer_ID": ids} | labels).write_csv(folder / name)


def hackerearth_loans(folder, rng, train=500, test=100):
    count = train + test
    risk, funded = rng.normal(size=count), rng.integers(1, 35, size=count) * 1000
    rate, grade = rng.uniform(6, 28, count).round(2), rng.choice(list("ABC"), count)
    batch = np.r_[rng.integers(25, size=train), rng.integers(25, 30, size=test)]
    given = {
        "member_id": 70_000 + 3001 * rng.permutation(count),
        "loan_amnt": funded,
        "funded_amnt": funded,
        "funded_amnt_inv": funded - rng.choice([0.0, 50.0], count),
        "term": rng.choice(["36 months", "60 months"], count),
        "batch_enrolled": blanked(rng, [f"BAT{n:04}" if n else " " for n in batch], 0.05),
        "int_rate": rate,
        "grade": grade,
        "sub_grade": [f"{letter}{rng.integers(1, 6)}" for letter in grade],
        "emp_length": rng.choice(["< 1 year", "1 year", "4 years", "10+ years", "n/a"], count),
        "desc": blanked(rng, rng.choice(["for a roof, and a door", 'a "small"\nloan'], count), 0.8),
        "zip_code": [f"{n:03}xx" for n in rng.integers(20, size=count)],
        "total_rec_int": (funded * rate / 100 * np.exp(risk / 2)).round(2),
        "last_week_pay": [f"{n}th week" for n in rng.choice(["NA", *range(0, 60, 13)], count)],
        "loan_status": outcomes(rng, risk),
    }
    text = r"emp_title|title|home_|verif|pymnt_|purpose|addr_|initial_|application_"
    frame = table(
        COLUMNS["hackerearth_loans"]["train_indessa"],
        given,
        lambda name: codes(rng, count) if re.match(text, name) else amounts(rng, count),
    )
    frame[:train].write_csv(folder / "train_indessa.csv")
    frame[train:].drop("loan_status").write_csv(folder / "test_indessa.csv")


def bnp_trades(folder, rng, customers=20, bonds=12, trades=2500):
    def write(name, given, default=None):
        table(COLUMNS["bnp_trades"][name], given, default).write_csv(folder / f"{name}.csv")

    calendar = np.arange("2017-09-04", "2018-04-23", dtype="datetime64[D]")
    keys = np.array([int(str(day).replace("-", "")) for day in calendar])
    customer = rng.integers(customers, size=trades)
    status = rng.choice(["Done", "NotTraded", "IOI", "Unknown", "Holding"], trades)
    log = {
        "TradeDateKey": rng.choice(keys, trades),
        "CustomerIdx": customer,
        "IsinIdx": (customer + rng.geometric(0.6, trades)) % bonds,
        "BuySell": rng.choice(["Buy", "Sell"], trades),
        "TradeStatus": status,
        "CustomerInterest": (status != "Holding") * 1.0,
    }
    write("Trade", log, lambda _: amounts(rng, trades))
    write("Customer", {"CustomerIdx": np.arange(customers)}, lambda _: codes(rng, customers))
    issues = {"IsinIdx": np.arange(bonds), "TickerIdx": np.arange(bonds) // 2, "IssuedAmount": amounts(rng, bonds)}
    issues |= {"IssueDateKey": 20150110 + np.arange(bonds), "ActualMaturityDateKey": 20250310 + np.arange(bonds)}
    write("Isin", issues, lambda _: codes(rng, bonds))
    prices = {"IsinIdx": np.repeat(np.arange(bonds), len(keys)), "DateKey": np.tile(keys, bonds)}
    write("Market", prices, lambda _: rng.normal(5, 1, bonds * len(keys)))
    write("MarketData_Macro", {"DateKey": keys}, lambda _: rng.normal(5, 1, len(keys)))
    pairs = pl.DataFrame(log).select("CustomerIdx", "IsinIdx").unique(maintain_order=True)
    asked = pairs.join(pl.DataFrame({"BuySell": ["Buy", "Sell"]}), how="cross", maintain_order="left_right").to_dict()
    count = 2 * pairs.height
    asked |= {"PredictionIdx": [rng.bytes(3).hex() for _ in range(count)], "DateKey": [20180423] * count}
    write("Challenge_20180423", asked, lambda _: [None] * count)


SIMULATIONS = {
    each.__name__: each for each in (home_credit_2018, home_credit_2024, amex, hackerearth_loans, bnp_trades)
}
