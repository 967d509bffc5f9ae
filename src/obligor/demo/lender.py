"""The simulator. Each customer has a hidden riskiness that shows, noisily, in every table."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import expit

from obligor.execution.files import replacing
from obligor.sources.writing import writer_for

FIRST_DAY, DAYS = np.datetime64("2021-01-01"), 3 * 365
_RETIRED = 365243  # The sentinel for "not employed" that real lenders' files use.

SPEC = """\
# A simulated lender.
[cases]
source = "applications.{ending}"
id = "application_id"
target = "defaulted"
time = "applied"
horizon = "6mo"
protected = ["sex"]
segments = ["purpose"]

[tables.contracts]
source = "contracts.{ending}"
key = "customer_id"
time = "opened"
scheduled = ["matures"]

[tables.payments]
source = "payments.{ending}"
parent = "contracts"
key = "contract_id"
time = "month"

[tables.transactions]
source = "transactions.{ending}"
key = "customer_id"
time = "booked"
"""


@dataclass
class Lender:
    applications: pl.DataFrame
    contracts: pl.DataFrame
    payments: pl.DataFrame
    transactions: pl.DataFrame
    true_probability: np.ndarray

    def write(self, folder: Path, *, ending: str = "parquet", new_share: float = 0.15) -> Path:
        """Write the tables and a spec, and return the spec's path.

        The latest applications go, unlabelled, to a file of their own.
        """
        known = round(self.applications.height * (1 - new_share))
        truth = self.applications.select("application_id", "defaulted", true_probability=self.true_probability)
        tables = {
            "applications": self.applications[:known],
            "new_applications": self.applications[known:].drop("defaulted"),
        }
        tables |= {
            "contracts": self.contracts,
            "payments": self.payments,
            "transactions": self.transactions,
            "truth": truth[known:],
        }
        with replacing(folder / "spec.toml") as draft:
            draft.write_text(SPEC.format(ending=ending), encoding="utf-8")
        for name, table in tables.items():
            writer_for(folder / f"{name}.{ending}")(table)
        return folder / "spec.toml"


def simulate(applications: int = 20_000, seed: int = 0) -> Lender:
    """About 2 bureau contracts, 30 monthly payments and 35 transactions come with each application."""
    rng = np.random.default_rng(seed)
    customers = max(round(applications * 1.5), 1)
    riskiness, thrift, income = (
        rng.normal(size=customers),
        rng.normal(size=customers),
        rng.lognormal(8, 0.45, customers),
    )
    age = rng.integers(21, 75, customers)

    who, day = rng.integers(customers, size=applications), np.sort(rng.integers(DAYS, size=applications))
    drift = day / DAYS  # Prices rise, more loans are for cash, and the bureau score loses its edge.
    amount = np.round(income[who] * rng.lognormal(1 + 0.2 * drift, 0.6), -1)
    purpose = np.where(
        rng.random(applications) < 0.2 + 0.2 * drift, "cash", rng.choice(["car", "home", "study"], applications)
    )
    employed = np.where(age[who] > 66, _RETIRED, rng.exponential(2000, applications).astype(int))
    burden = np.log(amount / income[who]) - 1
    log_odds = (
        -2.9
        + 0.95 * riskiness[who]
        - 0.55 * thrift[who]
        + 0.6 * burden
        + 0.4 * (purpose == "cash")
        - 0.012 * (age[who] - 45)
    )
    probability = expit(log_odds + 0.2 * np.sin(6 * drift))
    bureau_score = np.round(650 - 30 * (1 - 0.4 * drift) * riskiness[who] + rng.normal(0, 45, applications))
    frame = pl.DataFrame(
        {
            "application_id": 100_000 + np.arange(applications),
            "customer_id": 500_000 + who,
            "applied": FIRST_DAY + day,
            "amount": amount,
            "income": np.round(income[who], -1),
            "purpose": purpose,
            "age": age[who],
            "sex": np.array(["F", "M"])[who % 2],
            "days_employed": employed,
            "bureau_score": np.where(rng.random(applications) < 0.1, np.nan, bureau_score),
            "defaulted": (rng.random(applications) < probability).astype(np.int8),
        }
    ).fill_nan(None)
    known = np.unique(who)
    contracts, payments = _bureau(rng, known, riskiness, income)
    return Lender(frame, contracts, payments, _transactions(rng, known, thrift, income), probability)


def _bureau(
    rng: np.random.Generator, known: np.ndarray, riskiness: np.ndarray, income: np.ndarray
) -> tuple[pl.DataFrame, pl.DataFrame]:
    owner = np.repeat(known, rng.poisson(2.5 * np.exp(0.15 * riskiness[known])))
    opened, term = FIRST_DAY + rng.integers(-2 * 365, DAYS, len(owner)), rng.choice([6, 12, 24], len(owner))
    principal = np.round(income[owner] * rng.lognormal(0.5, 0.7, len(owner)), -1)
    contracts = {"contract_id": 900_000 + np.arange(len(owner)), "customer_id": 500_000 + owner, "opened": opened}
    contracts |= {
        "kind": rng.choice(["card", "consumer", "car"], len(owner)),
        "principal": principal,
        "matures": opened + 30 * term,
    }

    contract = np.repeat(np.arange(len(owner)), term)
    number = np.arange(len(contract)) - np.repeat(np.cumsum(term) - term, term)
    due, is_past_deadline = (
        np.round(principal / term * 1.1, 2)[contract],
        rng.random(len(contract)) < expit(-2.6 + 1.1 * riskiness[owner][contract]),
    )
    payments = {
        "contract_id": 900_000 + contract,
        "month": (opened.astype("datetime64[M]")[contract] + (number + 1).astype("m8[M]")).astype("datetime64[D]"),
    }
    payments |= {"due": due, "paid": np.round(due * np.where(is_past_deadline, rng.random(len(due)), 1), 2)}
    payments["days_late"] = is_past_deadline * rng.geometric(0.05, len(due))
    return pl.DataFrame(contracts), pl.DataFrame(payments)


def _transactions(rng: np.random.Generator, known: np.ndarray, thrift: np.ndarray, income: np.ndarray) -> pl.DataFrame:
    owner = np.repeat(known, rng.poisson(rng.gamma(3, 16, len(known))))
    is_cash = rng.random(len(owner)) < expit(-1.5 - 0.6 * thrift[owner])
    seconds = rng.integers(-365 * 86_400, DAYS * 86_400, len(owner))
    columns = {"customer_id": 500_000 + owner, "booked": FIRST_DAY.astype("datetime64[us]") + seconds.astype("m8[s]")}
    columns["amount"] = np.round(income[owner] * rng.lognormal(-3 - 0.15 * thrift[owner], 0.9), 2)
    channel = pl.Series("channel", ["card", "transfer", "cash"]).gather(
        np.where(is_cash, 2, rng.integers(2, size=len(owner)))
    )
    return pl.DataFrame(columns).with_columns(channel).sort("booked")
