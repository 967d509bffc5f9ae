"""Bins on their own: weights, thin bins, edges, and how often noise passes for a signal."""

import numpy as np
import pytest
from scipy.special import expit

from obligor.encoders.base import EncoderData
from obligor.encoders.bins import Binned, as_edge
from obligor.encoders.categories import TargetEncoder
from obligor.engine.core import Matrix
from obligor.features.plan import Field
from obligor.validation.targets import Targets


def data(x, y, levels=None, **known):
    matrix = Matrix([Field("t", "x")], np.array([x], np.float32), {"t.x": levels} if levels else {})
    return EncoderData(matrix, Targets.of(np.asarray(y, np.int8), **known), np.arange(len(y)) % 5)


def binned(train, **given):
    return Binned(inputs=["t.x"], **given).fit(train)


def evidence(bins):
    return dict(zip(bins.labels, bins.values, strict=True))


def sloped(count=4000):
    rng = np.random.default_rng(0)
    x = rng.normal(size=count).round(1)
    return x, rng.random(count) < expit(x - 1.5)


def test_a_table_of_counts_gives_the_bins_of_its_cases():
    x, y = sloped()
    cells, weight = np.unique(np.column_stack([x, y]), axis=0, return_counts=True)
    whole, counted = binned(data(x, y)), binned(data(*cells.T, weight=weight.astype(float)), is_tally=True)
    assert len(whole.edges) >= 4 and counted.edges == whole.edges
    np.testing.assert_allclose(counted.values, whole.values, atol=0.01)


def test_the_scale_of_sampling_weights_changes_nothing():
    x, y = sloped()
    small, large = (binned(data(x, y, weight=np.where(y, 1.0, 5.0) * scale)) for scale in (0.001, 1000))
    assert small.edges == large.edges
    np.testing.assert_allclose(small.values, large.values, atol=1e-9)


def test_a_response_code_counts_a_weight_as_copies():
    x, y, weight = [0, 0, 1, 1], [0, 1, 0, 1], [90, 10, 1, 9]
    encoder = TargetEncoder(inputs=["t.x"], prior_cases=10)
    lifts = encoder.fit(data(x, y, ["a", "b"], weight=np.array(weight, float))).lifts
    assert lifts == pytest.approx({"a": (10 - 100 * 19 / 110) / 110, "b": (9 - 10 * 19 / 110) / 20})


@pytest.mark.parametrize(("blanks", "bads", "sign"), [(0, 0, 0), (20, 0, 0), (4, 2, 0), (20, 18, -1), (300, 3, 1)])
def test_a_blank_is_neutral_unless_its_cases_show_otherwise(blanks, bads, sign):
    x, y = sloped()
    x[:blanks], y[:blanks] = np.nan, np.arange(blanks) < bads
    assert np.sign(evidence(binned(data(x, y)))["missing"]) == sign


def test_rare_labels_that_were_all_good_earn_nothing():
    rng = np.random.default_rng(0)
    x = np.r_[rng.integers(2, size=3000), 2 + np.arange(200) % 100]
    y = rng.random(len(x)) < np.select([x == 0, x == 1], [0.1, 0.3], 0)
    found = evidence(binned(data(x, y, [f"l{at}" for at in range(102)])))
    assert found["l0"] > 0 == found["any other"] > found["l1"]


def test_a_thin_range_by_hand_is_no_better_than_neutral():
    x, y = sloped()
    found = evidence(binned(data(x, y), is_by_hand=True, edges=[-2.75, 0]))
    assert 0 < (x < -2.75).sum() < 30 and found["under -2.75"] == 0 < found["-2.75 to under 0"]


@pytest.mark.parametrize("edge", [0.1, 0.35, 0.7, -0.3, 1234.56, 16777217])
def test_a_value_on_an_edge_starts_the_upper_bin_however_it_is_held(edge):
    single = np.float32(edge)
    assert float(np.nextafter(single, -np.inf, dtype=np.float32)) < as_edge(edge)
    assert as_edge(edge) <= min(float(single), float(str(single)), edge)


@pytest.mark.parametrize("kind", ["numbers", "labels", "rare flag", "uneven weights", "repeating customers"])
def test_noise_is_significant_no_more_often_than_stated(kind):
    rng, passed = np.random.default_rng(1), 0
    for _ in range(200):
        x, y, given = rng.normal(size=1000), rng.random(1000) < 0.1, {}
        match kind:
            case "labels":
                x, given = rng.integers(15, size=1000), {"levels": list("abcdefghijklmno")}
            case "rare flag":
                x = x > 2.3
            case "uneven weights":
                given = {"weight": rng.lognormal(size=1000)}
            case "repeating customers":
                who = np.arange(1000) // 4
                x, y, given = x[who], y[who], {"entity": who}
        passed += binned(data(x, y, **given)).is_significant
    assert passed <= 6  # At 1%, more than six in 200 has a chance of 0.004.
