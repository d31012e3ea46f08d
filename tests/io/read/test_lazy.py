import numpy as np
import pytest
import xarray as xr

import xuncert


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("levels", [3, 9])
def test_levels_stored_as_planes_are_read_as_rows(tmp_path, dtype, levels):
    values = np.sort(np.random.default_rng(0).random((2, levels, 7, 11)).astype(dtype), axis=1)
    coords = {"step": [1, 2], "quantile": np.linspace(0.1, 0.9, levels)}
    coords |= {"y": np.arange(7.0), "x": np.arange(11.0)}
    xr.DataArray(values, coords, name="forecast").to_netcdf(tmp_path / "planes.nc")
    chunk = xuncert.open_forecast(tmp_path / "planes.nc").forecast.data.to_delayed().item()
    found = chunk.compute()
    np.testing.assert_array_equal(found, np.moveaxis(values, 1, -1))
    assert found.flags.c_contiguous
