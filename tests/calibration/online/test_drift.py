"""The alarm rings for a change, and seldom without one, however the errors hang together."""

import numpy as np
import pytest
from daily import daily, split

from xuncert.calibration.online.learning import _count_repeats


def alarms(change, seeds, **options):
    """Several later months are checked against each history."""
    rung = []
    for seed in range(seeds):
        history, later = split(daily(200, seed=seed, **options), 100)
        calibration, median = history.uncert.fit(), later["forecast"].sel(quantile=0.5, drop=True)
        later["observed"] = median + change(later["observed"] - median)
        months = (later.isel(init=slice(start, start + 20)) for start in range(0, 100, 20))
        rung += [bool(calibration.uncert.drift(month)["alarm"].any()) for month in months]
    return np.mean(rung)


@pytest.mark.parametrize("options", [{"shared": 0.9, "steps": 2}, {"lasting": 0.6}])
def test_errors_that_hang_together_seldom_ring(options):
    assert alarms(lambda error: error, 6, **options) <= 0.1


@pytest.mark.parametrize("change", [lambda error: error + 1, lambda error: 2 * error])
def test_a_change_of_bias_or_size_rings(change):
    assert alarms(change, 2) >= 0.9


def test_the_figures_are_those_of_the_recent_forecasts_beside_the_historys():
    history, later = split(daily(80, steps=2), 60)
    later["observed"] = (later["observed"] + 2).where(later["step"] == 1)
    found = history.uncert.fit().uncert.drift(later)
    error = later["forecast"].sel(quantile=0.5) - later["observed"]
    assert found["bias"][0] == pytest.approx(float(error.mean()), abs=0.2)
    assert found["coverage"][0] < 0.35
    np.testing.assert_allclose(found["history_coverage"], 0.8, atol=0.05)
    assert found["alarm"].values.tolist() == [True, False]
    assert found["n_inits"].values.tolist() == [20, 0]


def test_a_slow_swing_under_noise_counts_as_few_independent_inits():
    """Over 30 days, noise of variance 1 averages to 1 / 30, and a swing of variance 0.18 stays."""
    rng, days = np.random.default_rng(0), np.arange(900)
    noise = rng.normal(size=900)
    assert _count_repeats(noise - noise.mean()) < 1.3
    swing = noise + 0.6 * np.sin(2 * np.pi * days / 300)
    assert _count_repeats(swing - swing.mean()) == pytest.approx((1 + 30 * 0.18) / 1.18, rel=0.3)
