"""With grid="observed", a coarse forecast is calibrated at the observations' places."""

import numpy as np
import pytest
import xarray as xr
from commands import command
from pyproj import Transformer
from scipy.stats import norm
from synthetic import DECILES, no_computing

import xuncert

INITS = xr.date_range("2000", periods=13, freq="YS")
WEATHER = xr.DataArray(
    np.random.default_rng(0).normal(10, 3, (13, 1)), {"init": INITS, "step": [1]}
)


def plane(lon, lat):
    """Bilinear interpolation reproduces it."""
    return WEATHER + 2 * (lon - 9) - (lat - 47)


def coarse():
    grid = xr.Dataset(coords={"lat": np.arange(50.0, 43, -1), "lon": np.arange(6.0, 13)})
    z = xr.DataArray(norm.ppf(DECILES), {"quantile": DECILES})
    return (plane(grid["lon"], grid["lat"]) + 0.5 * z).rename("forecast").assign_attrs(units="K")


def fine(kind):
    """Observations with a lasting detail that the forecast lacks, and their true mean."""
    if kind == "sites":
        rng = np.random.default_rng(2)
        coords = {"x": ("site", rng.uniform(7, 11, 30)), "y": ("site", rng.uniform(45, 49, 30))}
        places = xr.Dataset(coords=coords | {"site": [f"s{k}" for k in range(30)]})
        lon, lat, crs = places["x"].round(), places["y"].round(), "EPSG:4326"
    elif kind == "utm":
        places = xr.Dataset(coords={"y": 5.1e6 + 2e4 * np.arange(8), "x": 4e5 + 2e4 * np.arange(9)})
        x, y, crs = *xr.broadcast(places["x"], places["y"]), "EPSG:32632"
        degrees = Transformer.from_crs(crs, 4326, always_xy=True).transform(x.values, y.values)
        lon, lat = (x.copy(data=each) for each in degrees)
    else:
        places = xr.Dataset(coords={"y": 46 + np.arange(8) / 4, "x": 8 + np.arange(9) / 4})
        lon, lat, crs = places["x"], places["y"], "EPSG:4326"
    smooth, rng = plane(lon, lat), np.random.default_rng(1)
    mean = smooth + rng.normal(0, 2, smooth.shape[2:])
    observed = (mean + rng.normal(0, 0.5, mean.shape)).rename("observed").assign_attrs(units="K")
    return observed, mean, smooth, crs


@pytest.mark.parametrize("kind", ["degrees", "utm", "sites"])
def test_a_later_coarse_forecast_gets_the_fine_detail_from_the_saved_fit(kind, tmp_path):
    observed, mean, smooth, crs = fine(kind)
    history = xuncert.as_forecast(coarse()[:12], observed[:12], grid="observed", observed_crs=crs)
    moved = history["forecast"].sel(quantile=0.5)
    np.testing.assert_allclose(
        moved, smooth[:12].transpose(*moved.dims), atol=0.3 if kind == "utm" else 1e-6
    )
    history.uncert.fit().uncert.to_netcdf(tmp_path / "fit.nc")
    saved, new = xr.load_dataset(tmp_path / "fit.nc"), xuncert.as_forecast(coarse()[12:]).chunk()
    with no_computing():
        calibrated = new.uncert.calibrate(saved)
    error = calibrated["forecast"].sel(quantile=0.5) - mean[12:]
    assert error.size == mean[12:].size
    assert np.sqrt((error**2).mean(skipna=False)) < 0.3
    assert calibrated["spatial_ref"].attrs["crs_wkt"] == history["spatial_ref"].attrs["crs_wkt"]
    np.testing.assert_allclose(new.uncert.calibrate(history)["forecast"], calibrated["forecast"])


def test_a_fit_on_events_brings_later_events_to_the_fine_grid_too():
    observed, *_ = fine("degrees")
    history = xuncert.as_forecast(coarse()[:12], observed[:12], grid="observed").uncert.events(10)
    new = xuncert.as_forecast(coarse()[12:]).uncert.events(10)
    assert new.uncert.calibrate(history.uncert.fit())["probability"].sizes == observed[12:].sizes


def test_the_command_downscales_a_model_of_one_value(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    observed, mean, *_ = fine("degrees")
    value = coarse().sel(quantile=0.5, drop=True)
    value[:12].to_netcdf("past.nc")
    value[12:].to_netcdf("new.nc")
    observed[:12].rename(x="lon", y="lat").to_netcdf("fine.nc")
    history = "--history", "past.nc", "--history-observed", "fine.nc", "--grid", "observed"
    command("calibrate", "new.nc", *history, "-o", "out")
    error = xr.load_dataset("out/forecast.nc")["forecast"].sel(quantile=0.5) - mean[12:]
    assert error.size == 72
    assert np.sqrt((error**2).mean(skipna=False)) < 0.3


def test_the_command_counts_the_places_that_were_never_observed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    observed, *_ = fine("degrees")
    coarse().to_netcdf("past.nc")
    observed.where(observed["y"] > 46).rename(x="lon", y="lat").to_netcdf("fine.nc")
    hints = "--observed", "fine.nc", "--grid", "observed"
    result = command("calibrate", "past.nc", *hints, "-o", "out")
    assert "9 of 72 places have no observations" in " ".join(result.out.split())


def test_a_fine_grid_may_share_its_lattice_with_the_coarse_one():
    lon, lat = (
        xr.DataArray(v, {n: v})
        for n, v in (("lon", np.arange(6, 12.1, 0.25)), ("lat", np.arange(44, 50.1, 0.25)))
    )
    ds = xuncert.as_forecast(coarse(), plane(lon, lat), grid="observed")
    assert (ds.sizes["y"], ds.sizes["x"]) == (25, 25)
    every_second = ds.isel(y=slice(None, None, 2), x=slice(None, None, 2))
    assert every_second.uncert.calibrate(ds).sizes == every_second.sizes
    np.testing.assert_allclose(ds["forecast"].sel(quantile=0.5), ds["observed"], atol=1e-3)
