import numpy as np
import pytest
import reference
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm
from synthetic import at_sites, no_computing, normal_forecast

from xuncert import GridMismatchError, LevelError, OptionError

LEVELS = [0.05, 0.3, 0.6, 0.9]


def test_a_normal_forecast_is_reproduced_exactly_into_its_tails():
    ds = at_sites([norm.ppf(LEVELS, 3, 2)], [4.5], LEVELS)
    thresholds, levels = [-9.0, 0.0, 3.0, 4.0, 17.0], [0.001, 0.5, 0.7, 0.9999]
    above, below = ds.uncert.exceedance(thresholds), ds.uncert.exceedance(thresholds, below=True)
    np.testing.assert_allclose(above.squeeze(), norm.sf(thresholds, 3, 2), rtol=1e-10)
    np.testing.assert_allclose(below.squeeze(), norm.cdf(thresholds, 3, 2), rtol=1e-10)
    np.testing.assert_allclose(ds.uncert.at_levels(levels).forecast[0, 0], norm.ppf(levels, 3, 2))
    assert ds.uncert.predictive_sd().item() == pytest.approx(2)
    z = 0.75
    crps = 2 * (z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - np.pi**-0.5)
    assert ds.uncert.scores().crps.item() == pytest.approx(crps, abs=1e-9)


@given(
    row=st.lists(st.sampled_from([0, 0.5, 1, 2, 4]), min_size=4, max_size=4).map(sorted),
    tails=st.tuples(*[st.sampled_from([0, 0.25, 2])] * 2),
    bounds=st.tuples(st.sampled_from([-np.inf, -1, 0]), st.sampled_from([4, 6, np.inf])),
    observed=st.sampled_from([-50, -0.5, 0, 0.7, 1, 3, 4, 5, 80]),
)
def test_ties_tails_and_bounds_agree_with_brute_force(row, tails, bounds, observed):
    ds = at_sites([row], [observed], LEVELS)
    ds = ds.assign_coords(lower_tail=("step", [tails[0]]), upper_tail=("step", [tails[1]]))
    ds.forecast.attrs.update(lower_bound=bounds[0], upper_bound=bounds[1])
    values = reference.values_at(reference.Z, row, LEVELS, tails, bounds)
    found = {
        "above": ds.uncert.exceedance(observed).item(),
        "below": ds.uncert.exceedance(observed, below=True).item(),
        "sd": ds.uncert.predictive_sd().item(),
        "crps": ds.uncert.scores().crps.item(),
    }
    expected = {
        "above": reference.MASS @ (values > observed),
        "below": reference.MASS @ (values < observed),
        "sd": reference.standard_deviation(values),
        "crps": reference.crps(values, observed),
    }
    assert found == pytest.approx(expected, abs=3e-5)
    levels = [0.001, 0.3, 0.5, 0.99]
    np.testing.assert_allclose(
        ds.uncert.at_levels(levels).forecast[0, 0],
        reference.values_at(norm.ppf(levels), row, LEVELS, tails, bounds),
    )


def test_crossed_rows_are_sorted_and_incomplete_ones_are_missing():
    ds = at_sites([[3, 1, 2], [1, np.nan, 3], [1, 2, np.inf]])
    np.testing.assert_allclose(ds.uncert.exceedance(3)[0], [0.1, np.nan, np.nan])


def test_each_of_several_thresholds_equals_its_own_call():
    ds = normal_forecast(dtype="float32")
    both = ds.uncert.exceedance([9, 11.5])
    assert both.dtype == np.float32
    for threshold in (9, 11.5):
        xr.testing.assert_identical(both.sel(threshold=threshold), ds.uncert.exceedance(threshold))


def test_each_cell_can_have_its_own_threshold():
    ds = normal_forecast(steps=1)
    own = ds.forecast.isel(step=0, quantile=6, drop=True)
    np.testing.assert_allclose(ds.uncert.exceedance(own.isel(y=slice(None, None, -1))), 0.3)
    with pytest.raises(GridMismatchError):
        ds.uncert.exceedance(own.assign_coords(x=own.x + 50))


def test_a_threshold_map_in_other_units_is_converted():
    ds = normal_forecast(steps=1)
    metres = (ds.forecast.isel(step=0, quantile=6, drop=True) / 1000).assign_attrs(units="m")
    np.testing.assert_allclose(ds.uncert.exceedance(metres), 0.3)


@pytest.mark.parametrize("threshold", [np.nan, [], "high", [1, 1], np.ones((2, 2))])
def test_a_meaningless_threshold_is_refused(threshold):
    with pytest.raises(OptionError, match="threshold"):
        normal_forecast().uncert.exceedance(threshold)


@pytest.mark.parametrize("levels", [[10, 50, 90], [0, 0.5], [0.5, 0.5], []])
def test_meaningless_levels_are_refused(levels):
    with pytest.raises(LevelError):
        normal_forecast().uncert.at_levels(levels)


def test_raw_rain_is_not_extrapolated_below_zero():
    ds = at_sites([[0.1, 2, 9]])
    ds.forecast.attrs["standard_name"] = "precipitation_amount"
    assert ds.uncert.at_levels(0.01).forecast.item() == 0


def test_maps_are_lazy_and_equal_under_any_chunks_and_dim_order():
    ds = normal_forecast(inits=3)
    chunked = ds.transpose("quantile", "x", "init", "y", "step").chunk(quantile=2, x=4, init=2)
    for call in (
        lambda d: d.uncert.exceedance([9, 10]),
        lambda d: d.uncert.at_levels([0.05, 0.55]),
        lambda d: d.uncert.predictive_sd(),
        lambda d: d.uncert.residual_maps(),
        lambda d: d.uncert.residual_maps(window=3),
        lambda d: d.uncert.scores(by=["y", "x"]),
    ):
        with no_computing():
            lazy = call(chunked)
        xr.testing.assert_allclose(lazy, call(ds), rtol=1e-12)
