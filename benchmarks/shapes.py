"""Simulated data in the shapes of three competitions: python benchmarks/shapes.py SHAPE FOLDER [SCALE]"""

import sys
from pathlib import Path

import numpy as np
import polars as pl
import tomlkit

FIRST_DAY = np.datetime64("2019-01-01")
STATS = ["count", "sum", "mean", "min", "max", "std"]
WINDOWS = ["3mo", "6mo", "1y", "2y", "5y", "all"]
CONTRACT_COLUMNS = [f"amount_{n}" for n in range(8)]
PAYMENT_COLUMNS = ["days_late", "overdue", "paid", "due", "balance", "collateral"]


def noise(rng, count):
    return rng.standard_normal(count, np.float32)


def outcome(rng, risk, intercept):
    return (rng.random(len(risk)) < 1 / (1 + np.exp(-intercept - risk))).astype(np.int8)


def write_spec(path, spec):
    path.write_text(tomlkit.dumps(spec))


def home_credit(folder, scale):
    """1.5 million cases, 16 million contracts, and 188 million payments that name only their contract."""
    rng, count, step = np.random.default_rng(0), round(1_500_000 * scale), 50_000
    risk, decided = noise(rng, count), FIRST_DAY + np.sort(rng.integers(0, 644, count))
    cases = {"case_id": np.arange(count), "decided": decided, "target": outcome(rng, 1.1 * risk, -4)}
    cases |= {f"static_{n}": (0.2 * (n < 6) * risk + noise(rng, count)).round(2) for n in range(30)}
    cases["region"] = pl.Series([f"r{n}" for n in range(40)]).gather(rng.integers(0, 40, count))
    pl.DataFrame(cases).write_parquet(folder / "cases.parquet")
    done = 0
    for shard, owners in enumerate(np.array_split(rng.permutation(count), -(-count // step))):
        owner = rng.choice(owners, round(len(owners) * 16 / 1.5))
        opened, ids = decided[owner] - rng.integers(20, 2500, len(owner)), done + np.arange(len(owner))
        contracts = {"case_id": owner, "contract_id": ids, "opened": opened}
        contracts |= {name: np.exp(7 + noise(rng, len(owner)) + 0.1 * risk[owner]).round() for name in CONTRACT_COLUMNS}
        pl.DataFrame(contracts).write_parquet(folder / f"contracts_{shard}.parquet")
        lengths, done = rng.poisson(188 / 16, len(owner)), done + len(owner)
        of = np.repeat(np.arange(len(owner)), lengths)
        number = np.arange(len(of)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        late = np.maximum(20 * (noise(rng, len(of)) + 0.25 * risk[owner[of]] - 1.3), 0).round()
        due = (contracts["amount_0"][of] / 12).round()
        values = [
            late,
            due * (late > 0),
            due * (late == 0),
            due,
            due * (lengths[of] - number),
            contracts["amount_1"][of],
        ]
        payments = {"contract_id": ids[of], "day": opened[of] + 30 * (number + 1)}
        payments |= {name: column.astype(np.float32) for name, column in zip(PAYMENT_COLUMNS, values, strict=True)}
        pl.DataFrame(payments).write_parquet(folder / f"payments_{shard}.parquet")
    block = {"source": "cases.parquet", "id": "case_id", "target": "target", "time": "decided"}
    tables = {
        "contracts": {"source": "contracts_*.parquet", "key": "case_id", "time": "opened"},
        "payments": {"source": "payments_*.parquet", "parent": "contracts", "key": "contract_id", "time": "day"},
    }
    write_spec(folder / "spec.toml", {"cases": block, "tables": tables})
    fixed = {name: table | {"stats": STATS, "windows": WINDOWS} for name, table in tables.items()}
    write_spec(folder / "fixed.toml", {"cases": block | {"ignore": ["static_*", "region"]}, "tables": fixed})


def amex(folder, scale):
    """459,000 cases with 64-letter ids, and 5.5 million statements of 188 columns."""
    rng, count = np.random.default_rng(0), round(459_000 * scale)
    ids, risk = pl.Series([rng.bytes(32).hex() for _ in range(count)]), noise(rng, count)
    cases = {"customer_ID": ids, "target": outcome(rng, 2.5 * risk, -1.8)}
    pl.DataFrame(cases).with_columns(cutoff=pl.date(2018, 4, 1)).write_parquet(folder / "cases.parquet")
    for shard, owners in enumerate(np.array_split(np.arange(count), 16)):
        owner = np.repeat(owners, 12)
        days = np.datetime64("2017-04-05") + 30 * np.tile(np.arange(12), len(owners))
        rows = {"customer_ID": ids.gather(owner), "S_2": days}
        for n in range(177):
            values = (noise(rng, len(owner)) + 0.15 * (n % 9 == 0) * risk[owner]).round(2)
            rows[f"B_{n}"] = pl.Series(np.where(rng.random(len(owner)) < n % 5 / 8, np.nan, values), nan_to_null=True)
        rows |= {f"D_{n}": pl.Series(list("abcde")).gather(rng.integers(0, 5, len(owner))) for n in range(11)}
        pl.DataFrame(rows).write_parquet(folder / f"statements_{shard}.parquet")
    block = {"source": "cases.parquet", "id": "customer_ID", "target": "target", "time": "cutoff"}
    table = {"source": "statements_*.parquet", "key": "customer_ID", "time": "S_2"}
    write_spec(folder / "spec.toml", {"cases": block, "tables": {"statements": table}})


def bnp(folder, scale):
    """A log of 6.8 million trades under three keys, from which ten weekly cutoffs give 5 million cases."""
    rng, count, pairs = np.random.default_rng(0), round(6_800_000 * scale), round(1_250_000 * scale)

    def skewed(size, many, spread):
        weights = np.exp(spread * noise(rng, many).astype(float))
        return rng.choice(many, size, p=weights / weights.sum())

    customer, bond, pair = skewed(pairs, 3400, 1), skewed(pairs, 27_000, 1), skewed(count, pairs, 1.5)
    trades = {"customer": customer[pair], "bond": bond[pair], "day": FIRST_DAY + rng.integers(0, 840, count)}
    trades |= {"notional": np.exp(12 + noise(rng, count)).round(), "price": (100 + 5 * noise(rng, count)).round(2)}
    trades["status"] = pl.Series(["done", "away", "unknown"]).gather(rng.integers(0, 3, count))
    pl.DataFrame(trades).write_parquet(folder / "trades.parquet")
    events = {"table": "pair", "periods": 10, "lookback": "26w"}
    block = {"id": ["customer", "bond", "week"], "target": "traded", "time": "week", "horizon": "1w", "events": events}
    keys = {"pair": ["customer", "bond"], "customer": "customer", "bond": "bond"}
    tables = {name: {"source": "trades.parquet", "key": key, "time": "day"} for name, key in keys.items()}
    write_spec(folder / "spec.toml", {"cases": block, "tables": tables})


SHAPES = {shape.__name__: shape for shape in (home_credit, amex, bnp)}

if __name__ == "__main__":
    Path(sys.argv[2]).mkdir(parents=True, exist_ok=True)
    SHAPES[sys.argv[1]](Path(sys.argv[2]), float(sys.argv[3]) if len(sys.argv) > 3 else 1)
