import numpy as np

from obligor.features.plan import Aggregate, Field, Probe
from obligor.features.units import unit_of, unit_of_column
from obligor.search.pairs import best_pairs

COUNT = 4000


def test_only_like_quantities_are_paired_however_well_others_would_predict():
    rng = np.random.default_rng(0)
    income = rng.lognormal(8, 0.6, COUNT)
    columns = {
        "income": income,
        "loan": income * rng.lognormal(0, 0.4, COUNT),
        "score": rng.normal(650, 50, COUNT).round(),
        "employed": -rng.integers(100, 5000, COUNT).astype(float),
        "use": rng.random(COUNT),
    }
    values = {Field("cases", name): each for name, each in columns.items()}
    units = {field: unit_of_column(field, each) for field, each in values.items()}
    assert list(units.values()) == ["amount", "amount", "score", "days", "share"]
    since = Aggregate("status", Probe(Field("status", "state", "label"), "is", "0"), stat="since_nonzero")
    values[since], units[since] = rng.integers(30, 900, COUNT).astype(float), unit_of(since, units.get)
    signs = np.array([-1, 1, -1, 1, 1, -1])
    standard = np.array([(each - each.mean()) / each.std() for each in values.values()])
    y = (signs @ standard + rng.normal(size=COUNT) > 0).astype(np.int8)
    pairs = [{part.name for part in pair.of} for pair in best_pairs(units, np.array([*values.values()]), y, COUNT, 16)]
    assert pairs and all(pair == {"cases.income", "cases.loan"} for pair in pairs)
