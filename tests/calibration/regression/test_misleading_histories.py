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


@pytest.mark.parametrize("largest", [100, 1000])
def test_a_short_history_serves_the_small_river_as_well_as_the_great(largest):
    rng = np.random.default_rng(0)
    logs = rng.normal(np.log(np.geomspace(1, largest, 6)), 0.5, (130, 6))
    observed, truth = np.exp(rng.normal(logs, 0.25)), np.exp(logs[..., None] + 0.25 * Z)
    ds = gauges(np.exp(logs[..., None] + 0.4 + 0.125 * Z), observed, "MS")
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


def test_land_that_has_only_sunk_is_not_silently_kept_from_rising():
    rng = np.random.default_rng(0)
    rate = np.outer([1, 1, 1, 1, -0.3], 60 * np.exp(-np.linspace(0, 6, 50)))
    forecast = rate[..., None] + 0.1 * np.abs(rate[..., None]) * Z
    ds = gauges(forecast, rate * rng.lognormal(0, 0.1, rate.shape), "YS")
    with pytest.raises(CalibrationError, match="stop at 0"):
        later(ds, 4)


def test_rain_that_a_model_makes_negative_is_dry():
    rng = np.random.default_rng(0)
    rain = rng.exponential(1, (42, 9)) * (rng.random((42, 9)) < 0.1)
    forecast = rain[..., None] + 0.1 * Z
    forecast[40:, 0] = -5 + Z
    with pytest.warns(XuncertWarning, match="far outside the range"):
        assert later(gauges(forecast, rain), 40).min() == 0


def test_a_full_cover_that_the_model_misses_is_no_code_for_a_missing_value():
    rng, shape = np.random.default_rng(0), (201, 5)
    observed = np.where(rng.random(shape) < 0.15, 100, rng.normal(1, 1, shape).clip(0))
    ds = gauges(np.broadcast_to((1 + Z).clip(0), (*shape, 9)), observed)
    chance = ds.isel(init=[200]).uncert.calibrate(ds.isel(init=slice(200))).uncert.exceedance(50)
    assert chance.mean() == pytest.approx(0.15, abs=0.05)


def test_the_gaps_of_predictors_that_cancel_add_only_the_doubt_of_their_difference():
    rng = np.random.default_rng(0)
    known, extra, shared = rng.normal(size=(3, 130, 20))
    ds = gauges(known[..., None] + Z, rng.normal(known + extra, 0.4))
    for name, values in {"most": extra + 3 * shared, "least": 3 * shared}.items():
        ds[name] = ds["observed"].copy(data=values[:, None])
        ds[name][120:] = np.nan
    width = np.ptp(later(ds, 120, predictors=["most", "least"]), axis=-1)
    assert width.mean() == pytest.approx(np.hypot(1, 0.4) * np.ptp(Z), rel=0.1)


def test_a_drift_of_eight_months_goes_on():
    rng, time = np.random.default_rng(0), np.arange(24)[:, None] / 20
    mean = rng.normal(size=(24, 50))
    ds = gauges(mean[..., None] + 0.5 * Z, rng.normal(mean + 3 * time, 0.5), "12D")
    assert np.abs(later(ds, 20)[..., 4] - (mean + 3 * time)[20:]).mean() < 0.3


@pytest.mark.parametrize("width", [1, 4])
def test_a_spread_that_doubles_doubles_the_interval(width):
    rng = np.random.default_rng(0)
    sd = rng.lognormal(0, 0.1, (35, 30)) * np.where(np.arange(35) < 30, 1, 2)[:, None]
    mean = rng.normal(size=sd.shape)
    ds = gauges(mean[..., None] + width * sd[..., None] * Z, rng.normal(mean, sd))
    ratio = np.ptp(later(ds, 30), axis=-1) / (sd[30:] * np.ptp(Z))
    assert ratio.mean() == pytest.approx(1, abs=0.2)
