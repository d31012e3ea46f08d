import pytest
from synthetic import normal_forecast

import xuncert


@pytest.fixture
def hindcast(tmp_path, monkeypatch):
    """An empty working folder but for `hindcast.nc` and `future.nc`."""
    monkeypatch.chdir(tmp_path)
    ds = normal_forecast(inits=6, steps=2, width=0.5, bias=0.5, dtype="float32")
    ds = xuncert.as_forecast(ds, crs="EPSG:32633")
    ds.isel(init=slice(5)).to_netcdf("hindcast.nc")
    ds.isel(init=5).drop_vars("observed").to_netcdf("future.nc")
    return ds.isel(init=slice(5))
