import numpy as np
import pytest
import xarray as xr
from scipy.stats import norm
from synthetic import at_sites, no_computing, normal_forecast

from xuncert.errors import OptionError


def test_auto_is_damped_with_one_init_and_regression_with_more():
    one, two = normal_forecast().uncert.fit(), normal_forecast(inits=2).uncert.fit()
    assert (one.attrs["method"], two.attrs["method"]) == ("damped", "regression")
    assert "one observed init" in one.attrs["reason"]


def test_it_shifts_by_half_the_median_error_and_widens_until_it_covers():
    ds = normal_forecast(steps=1, ny=21, nx=25, width=0.5, bias=1.0)
    q, y = ds["forecast"].values.reshape(-1, 9), ds["observed"].values.ravel()
    shift = np.median(y - q[:, 4]) / 2
    needed = np.maximum(q[:, 0] + shift - y, y - q[:, -1] - shift) / norm.ppf(0.9)
    widening = np.sort(needed)[int(np.ceil(526 * 0.8)) - 1]
    expected = q + shift + widening * norm.ppf(ds["quantile"])
    found = ds.uncert.calibrate()["forecast"].values.reshape(-1, 9)
    np.testing.assert_allclose(found, expected)


def test_a_far_too_wide_forecast_narrows_part_of_the_way():
    calibration = normal_forecast(ny=40, nx=40, width=5).uncert.fit()
    np.testing.assert_allclose(calibration["factor"], (1.25 / 5) ** 0.5, atol=0.03)
    assert "far too wide" in calibration["choice"].values[0]


def test_a_slightly_wide_forecast_keeps_its_width():
    calibration = normal_forecast(ny=40, nx=40, width=1.12).uncert.fit()
    assert (calibration["factor"] == 1).all()
    assert (calibration["widening"] == 0).all()


def test_a_step_with_small_errors_is_not_swamped_by_one_with_large():
    ds = normal_forecast(steps=2, width=0.5, bias=1) * xr.DataArray([1, 1000], dims="step")
    assert abs(ds.uncert.fit()["shift"][0]) < 1


@pytest.mark.parametrize("levels", [(0.05, 0.95), (0.1, 0.4, 0.9), np.arange(1, 100) / 100])
def test_any_levels_reach_their_coverage(levels):
    ds = normal_forecast(ny=40, nx=40, levels=np.array(levels), width=0.4, bias=0.5)
    scores = ds.uncert.calibrate().uncert.scores(by=None)
    assert scores["coverage"] == pytest.approx(0.9 if len(levels) == 2 else 0.8, abs=0.01)


def test_intervals_of_no_width_and_a_single_case_work():
    result = at_sites([[1, 1, 1]], [3]).uncert.calibrate(bounds=(1.5, None))
    np.testing.assert_allclose(result["forecast"].values.ravel(), [1.5, 2, 3])


def test_chunks_change_nothing_and_applying_is_lazy():
    ds = normal_forecast(width=0.5, bias=1, dtype="float32")
    chunked = ds.chunk(step=1, y=5, x=4)
    calibration = chunked.uncert.fit()
    with no_computing():
        lazy = chunked[["forecast"]].uncert.calibrate(calibration)["forecast"]
    assert lazy.dtype == np.float32
    np.testing.assert_array_equal(lazy, ds.uncert.calibrate()["forecast"])


def test_predictors_are_refused_by_name_and_passed_over_by_auto():
    ds = normal_forecast().assign(height=lambda d: d["observed"].isel(step=0, drop=True))
    with pytest.raises(OptionError, match="regression"):
        ds.uncert.fit(method="damped", predictors="height")
    assert "several inits" in ds.uncert.fit(predictors="height")["choice"].values[0]
