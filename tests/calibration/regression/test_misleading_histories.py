"""Histories that mislead: a few cases, one season, dry places, all sizes of river, gaps."""

import numpy as np
import pytest
import xarray as xr
from scipy.stats import norm
from synthetic import DECILES

from xuncert.errors import CalibrationError, XuncertWarning

Z = norm.ppf(DECILES)


def gauges(forecast, observed, freq="D", **attrs):
    """One step, from `(init, site, quantile)` and `(init, site)` values."""
    dims = "init", "step", "site", "quantile"
    coords = {"init": xr.date_range("2015", periods=len(observed), freq=freq), "step": [1]}
    coords |= {"site": np.arange(observed.shape[1]), "quantile": np.array(DECILES)}
    variables = {
        "forecast": (dims, forecast[:, None], attrs),
        "observed": (dims[:-1], observed[:, None], attrs),
    }
    return xr.Dataset(variables, coords)


def later(ds, inits, **options):
    """The `(init, site, quantile)` values of the inits after a history of so many."""
    new = ds.drop_vars("observed").isel(init=slice(inits, None))
    return new.uncert.calibrate(ds.isel(init=slice(inits)), **options)["forecast"].values[:, 0]


def pinball(quantiles, observed):
    """Per site."""
    error = observed[..., None] - quantiles
    return np.maximum(error * DECILES, error * (np.array(DECILES) - 1)).mean((0, 2))


def test_four_cases_teach_no_slope_that_outruns_their_errors():
    mean = np.array([10, 7, 13, 10.2, 8, 12])[:, None]  # two of the four are nearly equal
    errors = np.array([-1, -0.9, 1.1, 1, 0, 0])[:, None]
    medians = later(gauges(mean[..., None] + Z, mean + errors, "YS"), 4)[..., 4]
    assert np.abs(medians - mean[4:]).max() < 1.1


def test_one_calendar_year_teaches_a_seasonal_bias():
    rng = np.random.default_rng(0)
    mean, days = rng.normal(0, 3, (730, 4)), np.arange(730)[:, None]
    bias = 3 * np.cos(2 * np.pi * days / 365.25)
    ds = gauges((mean + bias)[..., None] + Z, rng.normal(mean))
    assert np.abs(later(ds, 365)[..., 4] - mean[365:]).mean() < 0.2


def test_one_flood_is_not_taken_for_the_season():
    rng = np.random.default_rng(0)
    mean, sd = rng.normal(0, 3, (800, 4)), np.ones((800, 1))
    sd[100:190] = 5
    ds = gauges(mean[..., None] + Z, rng.normal(mean, sd))
    width = np.ptp(later(ds, 400), axis=-1)
    assert width[65:155].mean() < 1.3 * width[250:340].mean()  # a year on, and half a year more


def test_dry_places_do_not_widen_the_wet_ones():
    rng = np.random.default_rng(0)
    mean = rng.normal(np.where(np.arange(100) < 80, -19, 0), 1, (70, 100))
    forecast, observed = (
        5 * each.clip(0) ** 2 for each in (mean[..., None] + 0.6 * Z, rng.normal(mean, 0.6))
    )
    ratio = np.ptp(later(gauges(forecast, observed), 60), axis=-1).sum()
    assert ratio / np.ptp(forecast[60:], axis=-1).sum() == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("attrs", [{}, {"standard_name": "precipitation_amount"}])
@pytest.mark.parametrize(("inits", "sites"), [(10, 1), (40, 9)])
def test_a_storm_keeps_its_spread_after_a_history_of_dry_days(inits, sites, attrs):
    forecast = np.zeros((inits + 1, sites, 9))
    forecast[-1] = 30 + 8 * Z
    ds = gauges(forecast, np.zeros((inits + 1, sites)), **attrs)
    with pytest.warns(XuncertWarning, match="far outside the range"):
        np.testing.assert_allclose(later(ds, inits), forecast[inits:], atol=0.1)


@pytest.mark.parametrize(("largest", "attrs"), [(1000, {}), (10, {"units": "m3/s"})])
def test_a_short_history_serves_the_small_river_as_well_as_the_great(largest, attrs):
    rng = np.random.default_rng(0)
    logs = rng.normal(np.log(np.geomspace(1, largest, 6)), 0.5, (130, 6))
    observed, truth = np.exp(rng.normal(logs, 0.25)), np.exp(logs[..., None] + 0.25 * Z)
    ds = gauges(np.exp(logs[..., None] + 0.4 + 0.125 * Z), observed, "MS", **attrs)
    ratios = pinball(later(ds, 12), observed[12:]) / pinball(truth[12:], observed[12:])
    assert ratios.max() < 1.15
    assert ds.isel(init=slice(12)).uncert.fit().attrs["lower_bound"] == 0


@pytest.mark.parametrize(("inits", "count", "code"), [(40, 3, 500), (365, 20, 99), (100, 9, -60)])
def test_a_code_in_many_outcomes_does_not_widen_the_forecast(inits, count, code):
    rng = np.random.default_rng(0)
    mean = rng.normal(15, 3, (inits + 9, 1))
    observed = rng.normal(mean)
    observed[rng.choice(inits, count, replace=False)] = code
    width = np.ptp(later(gauges(mean[..., None] + Z, observed), inits), axis=-1)
    assert width.mean() == pytest.approx(np.ptp(Z), rel=0.2)


def test_a_thaw_is_not_taken_for_a_drift():
    rng, days = np.random.default_rng(0), np.arange(565)[:, None]
    mean = rng.normal(1 + 5 * np.cos(2 * np.pi * days / 365.25) + np.linspace(-4, 4, 12))
    ice, observed = (np.clip(each / 2, 0, 1) for each in (mean + 0.3, rng.normal(mean, 0.6)))
    forecast = np.repeat(ice[..., None], 9, -1)
    calibrated = later(gauges(forecast, observed).sel(quantile=[0.5]), 200)
    before, after = (pinball(each, observed[200:]).sum() for each in (forecast[200:], calibrated))
    assert after < 0.85 * before


def test_a_gap_in_a_predictor_leaves_a_sound_forecast_as_it_was():
    rng = np.random.default_rng(0)
    known, extra = rng.normal(10, 6, (340, 4)), rng.normal(size=(340, 4))
    ds = gauges(known[..., None] + np.sqrt(2) * Z, rng.normal(known + extra))
    ds["other"] = ds["observed"].copy(data=(known + extra)[:, None])
    ds["other"][320:] = np.nan
    calibrated = later(ds, 300, predictors=["other"])
    assert np.abs(calibrated[20:] - ds["forecast"].values[320:, 0]).mean() < 0.2
    assert np.ptp(calibrated[:20], axis=-1).mean() == pytest.approx(np.ptp(Z), rel=0.1)


def test_a_bound_that_held_only_under_snow_does_not_cap_the_summer():
    rng = np.random.default_rng(0)
    mean, most = rng.normal(-2, 3, (65, 3)), np.where(np.arange(65) < 60, 0, np.inf)[:, None]
    mean[60:] += 17
    ds = gauges((mean[..., None] + Z).clip(max=most[..., None]), rng.normal(mean).clip(max=most))
    with pytest.raises(CalibrationError, match=r"stop at 0.*bounds=None"):
        later(ds, 60)
    assert later(ds, 60, bounds=(None, 0)).max() == 0
    with pytest.warns(XuncertWarning, match="far outside the range"):
        assert later(ds, 60, bounds=None)[..., 4].min() > 5
