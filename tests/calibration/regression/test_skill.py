"""What the default gains on forecasts with known faults, and costs on those without."""

import numpy as np
import pytest
import xarray as xr
from faults import FAULTS, faulty, later_losses, pinball
from synthetic import real_data

import xuncert


def recovered(ds, inits, **options):
    raw, calibrated, oracle = later_losses(ds, inits, **options)
    return (raw - calibrated) / (raw - oracle)


def coverage(ds):
    return float(ds.uncert.scores(by=None)["coverage"])


@pytest.mark.parametrize("reach", [0, 3])
@pytest.mark.parametrize(
    ("inits", "ny", "nx", "limit"),
    [(20, 20, 25, 1.01), (6, 20, 25, 1.03), (20, 6, 9, 1.03), (6, 6, 9, 1.03)],
)
def test_a_calibrated_forecast_is_hardly_harmed(inits, ny, nx, limit, reach):
    cases = (faulty(None, inits + 10, 2, ny, nx, reach, seed=seed) for seed in range(8))
    ratios = [new / raw for raw, new, _ in (later_losses(case, inits) for case in cases)]
    assert np.mean(ratios) <= limit


def test_a_forecast_without_faults_comes_back_nearly_as_it_is_and_says_so():
    ds = faulty()
    calibration = ds.uncert.fit()
    change = ds.uncert.calibrate(calibration)["forecast"] - ds["forecast"]
    assert abs(change).mean() < 0.05  # the errors' SD is about 1.2
    assert all(choice.startswith("Left nearly as it is") for choice in calibration["choice"].values)


@pytest.mark.parametrize("fault", FAULTS)
def test_most_of_what_an_oracle_gains_is_recovered(fault):
    bounds = (0, None) if fault == "rain" else None
    assert recovered(faulty(fault, inits=26, reach=2), 20, bounds=bounds) > 0.7


@pytest.mark.parametrize("fault", ["bias", "narrow", "wide", "spread"])
def test_two_inits_recover_more_than_half(fault):
    assert recovered(faulty(fault, inits=8, reach=1), 2) > 0.5


@pytest.mark.parametrize(("width", "bias"), [(0.0, 0), (0.02, 0), (50, 0), (1, 1000)])
def test_gross_faults_are_mended(width, bias):
    ds = faulty(inits=16)
    median = ds["forecast"].sel(quantile=0.5, drop=True)
    ds["forecast"] = median + bias + width * (ds["forecast"] - median)
    _, calibrated, oracle = later_losses(ds, 10)
    assert calibrated < 1.06 * oracle


def test_one_wild_observation_spoils_little():
    ds = faulty("bias", inits=16)
    ds["observed"][2, 0, 3, 3] = 1e6
    assert recovered(ds, 12) > 0.9


def test_cells_with_small_errors_gain_beside_cells_with_large():
    scale = xr.DataArray(np.random.default_rng(0).lognormal(size=(20, 25)), dims=("y", "x"))
    ds = faulty("bias", inits=16) * scale
    ds["observed"][12:] = ds["observed"][12:].where(scale < 0.5)
    assert recovered(ds, 12) > 0.6


def test_each_step_gets_its_own_correction():
    ds = faulty(inits=16, steps=12)
    ds["forecast"] = ds["forecast"] + 2 * (ds["step"] == 5) - 1 * (ds["step"] > 9)
    assert recovered(ds, 10) > 0.9


@pytest.mark.parametrize("levels", [(0.1, 0.9), (0.1, 0.4, 0.9), np.arange(1, 100) / 100])
def test_any_levels_serve(levels):
    ds = faulty("bias", inits=14, steps=1, levels=levels)
    ds["forecast"] = ds["forecast"] - 0.5 * (ds["oracle"] - ds["oracle"].mean("quantile"))
    assert recovered(ds, 10) > 0.85


def as_sites(ds):
    sites = ds.stack(site=("y", "x")).reset_index("site")
    return sites.isel(site=np.random.default_rng(0).permutation(sites.sizes["site"]))


def test_sites_learn_from_their_neighbours_as_cells_do():
    ds = faulty("noisy", inits=14, steps=1)
    assert recovered(as_sites(ds), 10) == pytest.approx(recovered(ds, 10), abs=0.05)


def test_sites_without_coordinates_still_get_their_own_bias():
    assert recovered(as_sites(faulty("patchy", inits=16)).drop_vars(["x", "y"]), 10) > 0.8


def test_one_site_with_a_long_history_is_corrected():
    ds = faulty(inits=200, steps=1, ny=1, nx=1)
    assert recovered(ds.assign(forecast=ds["forecast"] + 2), 100) > 0.9


@pytest.mark.parametrize(("fault", "least"), [("bias", 0.5), ("patchy", -0.1)])
def test_a_few_stations_correct_the_cells_between_them_only_if_they_tell_of_those(fault, least):
    ds = faulty(fault, inits=16, ny=30, nx=30)
    stations = xr.DataArray(np.random.default_rng(1).random((30, 30)) < 0.08, dims=("y", "x"))
    history = ds.isel(init=slice(12)).assign(observed=lambda d: d["observed"].where(stations))
    later = ds.isel(init=slice(12, None)).assign(observed=lambda d: d["observed"].where(~stations))
    result = later.uncert.calibrate(history)
    raw, new, oracle = (
        pinball(each, later["observed"])
        for each in (later["forecast"], result["forecast"], later["oracle"])
    )
    assert (raw - new) / (raw - oracle) > least
    assert coverage(result) == pytest.approx(0.8, abs=0.07)


def test_rain_stays_dry_where_it_should():
    ds = faulty("rain")
    forecast = ds.uncert.cross_validate(folds=2, bounds=(0, None))["forecast"]
    assert forecast.min() == 0
    assert not ((forecast > 0) & (forecast < 1e-3)).any()
    assert (forecast == 0).mean() == pytest.approx(float((ds["oracle"] == 0).mean()), abs=0.08)


def test_an_upper_bound_mirrors_a_lower_one():
    ds = faulty("rain", inits=8, steps=1)[["forecast", "observed"]]
    mirrored = -ds.isel(quantile=slice(None, None, -1)).assign_coords(quantile=ds["quantile"])
    up = ds.uncert.calibrate(ds, bounds=(0, None))["forecast"]
    down = mirrored.uncert.calibrate(mirrored, bounds=(None, 0))["forecast"]
    np.testing.assert_allclose(-down.values[..., ::-1], up, atol=1e-5)


def test_named_for_one_init_it_holds_out_blocks_of_the_map():
    ds = faulty("narrow", inits=1, ny=40, nx=40).isel(init=0)
    result = ds.uncert.cross_validate(method="regression")
    assert result["evaluation"] == "held-out in space"
    assert coverage(result) == pytest.approx(0.8, abs=0.03)


def test_a_real_hindcast_gains_a_quarter():
    ds = xuncert.open_forecast(real_data("hindcasts/seas5_tas.nc")).load()
    result = ds.uncert.cross_validate(folds=3)
    assert pinball(result["forecast"], ds["observed"]) < 0.75 * pinball(
        ds["forecast"], ds["observed"]
    )
    assert 0.76 < coverage(result) < 0.86


@pytest.mark.parametrize("sites", [1, 30])
def test_a_daily_cycle_over_hundreds_of_hourly_steps_is_mended(sites):
    ds = faulty(inits=44, steps=240, ny=1, nx=sites)
    cycle = 1.5 * np.cos(2 * np.pi * ds["step"] / 24) * (1 + 0.2 * ds["step"])  # in SDs
    assert recovered(ds.assign(forecast=ds["forecast"] + cycle), 24) > 0.85


def test_a_short_history_damps_anomalies_that_are_only_noise():
    """Three inits of a forecast with a bias and no skill, whose map is smooth."""
    gains = []
    for seed in range(6):
        ds, other = (faulty(inits=9, steps=1, reach=3, seed=seed + k) for k in (0, 100))
        noise = other["observed"] - other["oracle"].sel(quantile=0.5, drop=True)
        level = ds["oracle"] - ds["oracle"].sel(quantile=0.5, drop=True)
        ds["observed"] = ds["observed"] - ds["oracle"].sel(quantile=0.5, drop=True)
        ds = ds.assign(forecast=(0.4 * level + 0.6 * noise + 2), oracle=level)
        fit = ds.isel(init=slice(3)).uncert.fit()
        gains.append(fit["shift_weight"].sel(term="anomaly raw centre").item())
    assert np.mean(gains) < -0.3  # the true slope is -1
