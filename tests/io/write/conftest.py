import numpy as np
import pyproj
import pytest
import xarray as xr
from synthetic import normal_forecast


def with_crs(obj, crs):
    return obj.assign_coords(spatial_ref=((), 0, pyproj.CRS(crs).to_cf()))


def field(x, y, crs=None, name="error_sd"):
    """A map whose value at row i and column j is 100 i + j."""
    values = np.add.outer(100 * np.arange(len(y)), np.arange(len(x))).astype("float32")
    array = xr.DataArray(values, {"y": y, "x": x}, ("y", "x"), name, {"units": "mm"})
    return array if crs is None else with_crs(array, crs)


@pytest.fixture(name="field", scope="session")
def field_fixture():
    return field


@pytest.fixture(scope="session")
def result():
    """What a job hands to the writers: three dated steps on a UTM grid."""
    ds = with_crs(normal_forecast(levels=[0.025, 0.5, 0.975], dtype="float32"), "EPSG:32633")
    chance = 1 / (1 + np.exp(11 - ds["forecast"].isel(quantile=1, drop=True)))
    return ds.assign(
        exceedance=(chance.dims, chance.data, {"units": "1", "relation": ">"}),
        residual_mean=(chance.dims, ds["observed"].data - 11, {"units": "mm"}),
    ).assign_coords(
        threshold=((), 11.0, {"units": "mm"}),
        valid_time=("step", xr.date_range("2030-01-01", periods=3, freq="MS")),
        lower_tail=("step", [0.1, 0.2, 0.3]),
        upper_tail=("step", [0.3, 0.2, 0.1]),
        evaluation="held-out in time",
    )
