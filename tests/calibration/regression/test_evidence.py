"""What a history can and cannot show: overlapping periods, few inits, other values and seasons."""

import warnings

import numpy as np
import pytest
import xarray as xr
from scipy.stats import norm
from synthetic import DECILES, normal_forecast

from xuncert.errors import XuncertWarning

Z = norm.ppf(DECILES)


def pinball(ds):
    error, p = ds["observed"] - ds["forecast"], ds["quantile"]
    return np.maximum(p * error, (p - 1) * error).mean(["init", "y", "x", "quantile"]).values


def changes(inits, leads, seed=0):
    """A sound forecast of a random walk's change over `leads` months, issued monthly."""
    ds, leads = normal_forecast(inits, len(leads), 12, 12), np.array(leads)
    walk = np.random.default_rng(seed).normal(size=(inits + leads[-1], 12, 12)).cumsum(0)
    months, ends = (
        xr.date_range("2000", periods=len(walk), freq="MS"),
        np.arange(inits)[:, None] + leads,
    )
    ds["observed"].values = walk[ends] - walk[:inits, None]
    ds["forecast"][:] = np.sqrt(leads)[:, None, None, None] * Z
    return ds.assign_coords(
        init=months[:inits], step=leads, valid_time=(("init", "step"), months.values[ends])
    )


@pytest.mark.parametrize("inits", [10, 20, 40])
def test_overlapping_periods_teach_no_local_bias(inits):
    ds = changes(inits + 30, [12])
    fit, later = ds.isel(init=slice(inits)).uncert.fit(), ds.isel(init=slice(inits + 12, None))
    assert fit["pinball_gain"].item() < 0.03
    assert pinball(later.uncert.calibrate(fit)) < 1.03 * pinball(later)


def test_cross_validation_claims_no_gain_from_overlapping_periods():
    ds = changes(36, [1, 9])
    ds["valid_time"].values[3, 1] = np.datetime64("NaT")  # this must not cost its fold the fit
    held_out = ds.uncert.cross_validate(3)
    assert (held_out["evaluation"] == "held-out in time").all()
    np.testing.assert_allclose(pinball(held_out), pinball(ds), rtol=0.03)


def test_a_step_that_a_fold_cannot_fit_stays_raw_there():
    ds = normal_forecast(9, 2, bias=3)
    ds["observed"][3:, 1] = np.nan
    with pytest.warns(XuncertWarning, match="no outcomes to fit step 2"):
        held_out = ds.uncert.cross_validate(3)
    np.testing.assert_allclose(held_out["forecast"][:3, 1], ds["forecast"][:3, 1])
    assert pinball(held_out)[0] < 0.3 * pinball(ds)[0]


@pytest.mark.parametrize(("bias", "width"), [(0, 1), (1, 0.5)])
def test_the_stated_gain_is_that_of_cross_validation(bias, width):
    ds = normal_forecast(12, 2, bias=bias, width=width)
    gain = 1 - pinball(ds.uncert.cross_validate(3)) / pinball(ds)
    np.testing.assert_allclose(ds.uncert.fit()["pinball_gain"], gain, atol=0.02)


def coverage_from_four_inits(shape, bias, width):
    """80% of an error's variance is shared by all steps and cells of its init."""
    covered = []
    for seed in range(24):
        ds, rng = normal_forecast(5, *shape), np.random.default_rng(seed)
        mean = rng.normal(10, 2, ds["observed"].shape)
        observed = rng.normal(mean + rng.normal(0, 0.8**0.5, (5, 1, 1, 1)), 0.2**0.5)
        ds = ds.copy(data={"forecast": mean[..., None] + bias + width * Z, "observed": observed})
        q = ds.isel(init=[4]).uncert.calibrate(ds.isel(init=slice(4)))["forecast"].values
        covered.append(norm.cdf(q[..., -1] - mean[4:]) - norm.cdf(q[..., 0] - mean[4:]))
    return np.mean(covered)


@pytest.mark.parametrize(
    ("shape", "bias", "width"), [((4, 5, 5), 0, 1), ((3, 1, 12), 1.5, 1), ((4, 5, 5), 0, 0.55)]
)
def test_four_inits_whose_steps_err_together_give_honest_intervals(shape, bias, width):
    assert 0.74 <= coverage_from_four_inits(shape, bias, width) <= 0.88


def with_slope(freq, calendar="standard", inits=24):
    """The truth has half the forecast's anomaly."""
    ds = normal_forecast(inits, 1, 8, 8)
    ds["observed"] -= (ds["forecast"].sel(quantile=0.5, drop=True) - 10) / 2
    dates = xr.date_range("2001-01-01", periods=inits, freq=freq, calendar=calendar)
    return ds.assign_coords(init=dates)


def test_a_correction_levels_off_beyond_the_history_and_says_so():
    ds = with_slope("YS")
    fit, medians = ds.uncert.fit(), []
    for offset in (50, 100):
        far = ds[["forecast"]].isel(init=[0]) + offset
        with pytest.warns(XuncertWarning, match="far outside the range"):
            medians.append((far.uncert.calibrate(fit) - far)["forecast"].sel(quantile=0.5))
    np.testing.assert_allclose(*medians, atol=0.2)
    assert -6 < medians[0].mean() < -2  # half of the greatest anomaly seen, not of 50


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_another_season_gets_no_slope_and_a_warning(calendar):
    ds = with_slope("D", calendar)
    july = xr.date_range("2001-07-01", periods=1, calendar=calendar)
    new = ds[["forecast"]].isel(init=[0]).assign_coords(init=july)
    with pytest.warns(XuncertWarning, match="another time of year"):
        change = new.uncert.calibrate(ds)["forecast"] - new["forecast"]
    assert change.sel(quantile=0.5).std() < 0.2  # in January it is 1


@pytest.mark.parametrize(
    ("freq", "calendar", "inits"),
    [
        ("D", "standard", 4),
        ("MS", "standard", 4),
        ("MS", "noleap", 24),
        ("QS", "standard", 6),
        ("YS", "360_day", 3),
    ],
)
def test_the_next_forecast_of_a_series_raises_no_alarm(freq, calendar, inits):
    ds = with_slope(freq, calendar, inits)
    with warnings.catch_warnings(action="error"):
        new = ds.isel(init=[-1]).uncert.calibrate(ds.isel(init=slice(-1)))
    assert pinball(new) < pinball(ds.isel(init=[-1]))


@pytest.mark.parametrize("calendar", ["noleap", "360_day"])
def test_a_seasonal_bias_is_learnt_in_any_calendar(calendar):
    ds = normal_forecast(48, 1, 5, 5)
    ds = ds.assign_coords(init=xr.date_range("2001", periods=48, freq="MS", calendar=calendar))
    biased = ds.assign(forecast=ds["forecast"] + 2 * np.cos(ds["init"].dt.month * np.pi / 6))
    new = biased.isel(init=slice(36, None)).uncert.calibrate(biased.isel(init=slice(36)))
    assert pinball(new) < 1.05 * pinball(ds.isel(init=slice(36, None)))
