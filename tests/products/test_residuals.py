import numpy as np
import pytest
import xarray as xr
from synthetic import at_sites, normal_forecast

from xuncert import InputError, OptionError


def residuals(ds):
    return ds.observed - ds.forecast.sel(quantile=0.5, drop=True)


def with_gaps(ds):
    return ds.assign(observed=ds.observed.where(ds.observed > 8))


@pytest.mark.filterwarnings("ignore:Degrees of freedom")
def test_several_inits_give_the_statistics_over_init():
    ds = with_gaps(normal_forecast(inits=3))
    maps, error = ds.uncert.residual_maps().drop_vars("evaluation"), residuals(ds)
    assert maps.residual_sd.isnull().any()
    xr.testing.assert_allclose(maps.residual_sd, error.std("init", ddof=1))
    xr.testing.assert_allclose(maps.residual_mean, error.mean("init"))
    xr.testing.assert_allclose(maps.residual_rmse, np.sqrt((error**2).mean("init")))


def test_a_small_spread_about_a_large_bias_keeps_its_digits():
    ds = normal_forecast(inits=6)
    biased = ds.assign(observed=ds.observed + 1e8).chunk(init=2)
    xr.testing.assert_allclose(biased.uncert.residual_sd(), ds.uncert.residual_sd(), atol=1e-6)


@pytest.mark.parametrize("chunks", [None, {"x": 4, "y": 1}])
@pytest.mark.parametrize("window", [None, 3, 41])
def test_one_init_gives_the_sd_over_a_moving_window(window, chunks):
    ds = with_gaps(normal_forecast())
    error, size = residuals(ds), window or 5
    windows = error.rolling(y=size, x=size, center=True).construct(y="dy", x="dx")
    expected = windows.std(["dy", "dx"], ddof=1).where(error.notnull())
    found = (ds.chunk(chunks) if chunks else ds).uncert.residual_sd(window)
    xr.testing.assert_allclose(found.drop_vars("evaluation"), expected)


@pytest.mark.parametrize("chunks", [None, {"x": 4}])
@pytest.mark.parametrize("spacing", [1, 24])
def test_windows_follow_the_map_across_the_seam_of_longitude(spacing, chunks):
    ds = normal_forecast(steps=1)
    x = spacing * np.arange(-7.0, 8)
    ds = ds.assign_coords(x=("x", x, {"units": "degrees_east"}), y=np.arange(12.0))
    error = residuals(ds).pad(x=2, mode="wrap" if spacing == 24 else "constant")
    expected = error.rolling(y=5, x=5, center=True, min_periods=2).std(ddof=1)[..., 2:-2]
    split = ds.assign_coords(x=ds.x.copy(data=x % 360)).sortby("x")
    found = (split.chunk(chunks) if chunks else split).uncert.residual_sd()
    np.testing.assert_allclose(found.sel(x=x % 360), expected)


@pytest.mark.parametrize("chunks", [None, {"site": 4}])
def test_sites_pool_their_nearest_neighbours(chunks):
    errors = np.random.default_rng(0).normal(size=18)
    x = np.arange(18.0) ** 1.1 + 1000 * (np.arange(18) % 2)
    ds = at_sites([[-1, 0, 1]] * 18, errors).assign_coords(x=("site", x), y=("site", 0 * x))
    found = (ds.chunk(chunks) if chunks else ds).uncert.residual_sd(window=3)
    np.testing.assert_allclose(found[0], [errors[::2].std(ddof=1), errors[1::2].std(ddof=1)] * 9)


def test_what_cannot_be_mapped_is_refused():
    with pytest.raises(InputError, match="no x and y"):
        at_sites([[-1, 0, 1]] * 3, [0, 1, 2]).uncert.residual_sd()
    with pytest.raises(InputError, match="observed="):
        normal_forecast().drop_vars("observed").uncert.residual_sd()
    with pytest.raises(OptionError, match="odd"):
        normal_forecast().uncert.residual_sd(window=4)
