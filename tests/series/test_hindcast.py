import numpy as np
import pandas as pd
import pytest
import xarray as xr
from climates import sinking_series
from hypothesis import given, settings
from hypothesis import strategies as st
from synthetic import no_computing

import xuncert
from xuncert import InputError, OptionError

SERIES = sinking_series()
RNG = np.random.default_rng(1)
PATCHY = (
    SERIES.where(RNG.random(SERIES.shape) > 0.25).isel(time=RNG.permutation(96)[:80]).sortby("time")
)


def last_value(past, times):
    return past.isel(time=-1, drop=True)


def median(ds):
    return ds.forecast.sel(quantile=0.5)


@settings(max_examples=15, derandomize=True, deadline=None)
@given(
    st.integers(30, 78),
    st.sampled_from(["auto", "climatology", "persistence", "trend", last_value]),
    st.booleans(),
)
def test_nothing_after_an_init_changes_its_forecast(cut, model, change):
    options = {"step_unit": "months", "model": model, "change": change, "every": 1}
    init = PATCHY.time.values[cut]
    changed = PATCHY.where(PATCHY.time <= init, 50 - PATCHY.roll(x=1))
    whole, *others = (
        xuncert.hindcast(each, [1, 30], **options).forecast.sel(init=init)
        for each in (PATCHY, changed, PATCHY[: cut + 1])
    )
    assert whole.notnull().any()
    for other in others:
        np.testing.assert_array_equal(whole, other)


def test_the_plain_models_equal_least_squares_on_uneven_dates_with_gaps():
    cell = PATCHY.isel(y=1, x=2).dropna("time")
    forecasts = {
        model: xuncert.hindcast(PATCHY, 200, step_unit="days", model=model).isel(init=-1, y=1, x=2)
        for model in ("trend", "climatology", "persistence")
    }
    dates = np.append(cell.time.values, forecasts["trend"].valid_time.values)
    days = (dates - dates[0]) / np.timedelta64(1, "D")
    waves = [f(days * 2 * np.pi * k / 365.2425) for k in (1, 2) for f in (np.cos, np.sin)]
    for model, terms, tolerance in (("trend", [days], 1e-4), ("climatology", waves, 0.1)):
        design = np.column_stack([np.ones(len(days)), *terms])
        expected = design[-1] @ np.linalg.lstsq(design[:-1], cell.values)[0]
        assert median(forecasts[model]).item() == pytest.approx(expected, abs=tolerance)
    assert median(forecasts["persistence"]).item() == pytest.approx(cell.values[-1])


def test_auto_is_near_the_best_model_for_each_kind_of_series_and_its_intervals_hold():
    noise = np.random.default_rng(0).normal(size=(96, 10, 20))
    base = sinking_series(ny=10, nx=20, noise=0)
    trend = base.copy(data=noise + 0.3 * np.arange(96)[:, None, None])
    for best, series in {
        "climatology": base.copy(data=noise + base.values[:, :1, :1]),
        "persistence": base.copy(data=noise.cumsum(0)),
        "trend": trend,
    }.items():
        auto, plain = (
            xuncert.hindcast(series, [1, 6], model=m).uncert.scores() for m in ("auto", best)
        )
        assert (auto.crps < 1.2 * plain.crps).all()  # it has to learn which model that is
        assert (abs(auto.coverage - 0.8) < 0.08).all()


def test_a_change_is_from_the_init_and_a_long_lead_is_labelled_and_wider():
    ds = xuncert.hindcast(SERIES, [1, 4], step_unit="years", change=True)
    expected = (SERIES.shift(time=-12) - SERIES).sel(time=ds.init)
    np.testing.assert_allclose(ds.observed.sel(step=1), expected)
    assert ds.init[-1] == SERIES.time[-1]
    assert ds.tested.values.tolist() == [True, False]
    latest = ds.forecast.isel(init=-1)
    np.testing.assert_allclose(latest.sel(quantile=0.5)[:, -1, -1], [-12, -48], atol=3)
    widths = (latest[..., -1] - latest[..., 0]).mean(["y", "x"])
    assert widths[1] > 1.2 * widths[0]


@pytest.mark.parametrize("lazy", [False, True])
def test_an_untested_lead_is_never_narrower_than_the_calibrated_one_before_it(lazy):
    ds = xuncert.hindcast(SERIES, [1, 4], step_unit="years", change=True)
    ds["observed"][..., 0, 0] *= np.resize([3, -1], ds.sizes["init"])[:, None]
    latest = ds.isel(init=-1).chunk() if lazy else ds.isel(init=-1)
    result = latest.uncert.calibrate(ds.sel(step=ds["tested"]), unseen_steps="raw")
    before, after = (each.forecast.values for each in (latest, result))
    raw, new = (q[..., -1] - q[..., 0] for q in (before, after))
    assert raw[1, 0, 0] < new[0, 0, 0]
    np.testing.assert_allclose(new[1], np.maximum(raw[1], new[0]), rtol=1e-5)
    np.testing.assert_allclose(after[1, ..., 4], before[1, ..., 4], rtol=1e-5)
    assert result.uncert.exceedance(0).notnull().all()


def test_a_valid_time_that_falls_in_a_gap_has_no_outcome():
    ds = xuncert.hindcast(SERIES.drop_sel(time="2021-06-01"), 2, step_unit="months", every=1)
    missing = ds.observed.isnull().all(["step", "y", "x"])
    assert ds.init[missing].dt.strftime("%Y-%m").values.tolist() == [
        "2021-04",
        "2022-11",
        "2022-12",
    ]


@pytest.mark.parametrize("model", ["auto", last_value])
def test_dask_is_lazy_and_gives_the_same(model):
    with no_computing():
        lazy = xuncert.hindcast(PATCHY.chunk(time=20, x=2), [1, 3], model=model, change=True)
    eager = xuncert.hindcast(PATCHY, [1, 3], model=model, change=True)
    xr.testing.assert_identical(lazy.compute(), eager)


def test_a_users_model_may_give_values_or_quantiles():
    own = xuncert.hindcast(SERIES, [1, 2], model=last_value)
    np.testing.assert_allclose(median(own).sel(step=2), SERIES.sel(time=own.init))
    levels = [0.25, 0.75]
    ranged = xuncert.hindcast(
        SERIES, 1, model=lambda past, _: past.quantile(levels, "time"), levels=levels
    )
    np.testing.assert_allclose(
        ranged.forecast[-1, 0], SERIES.quantile(levels, "time").transpose(..., "quantile")
    )


def test_tables_long_and_wide_give_the_forecast_of_their_array():
    sites = SERIES.isel(y=0, drop=True).rename(x="site").assign_coords(site=list("abcde"))
    expected = xuncert.hindcast(sites, 1).forecast
    long = sites.to_dataframe().reset_index().sample(frac=1, random_state=0)
    for ds in (xuncert.hindcast(long, 1), xuncert.hindcast(sites.to_pandas(), 1, layout="sites")):
        np.testing.assert_allclose(ds.forecast.sel(site=sites.site), expected)


def test_rain_is_never_forecast_below_zero():
    rain = RNG.gamma(0.6, 5, 400) * (RNG.random(400) > 0.5)
    ds = xuncert.hindcast(pd.Series(rain, pd.date_range("2020", periods=400)), 1)
    assert ds.forecast.min() == 0


@pytest.mark.parametrize(
    ("series", "options", "error", "words"),
    [
        (SERIES[:3], {}, InputError, "at least 4 dates"),
        (SERIES[[0, 1, 1, 2, 3]], {}, InputError, "more than once"),
        (SERIES.to_dataset().assign(b=SERIES), {}, InputError, "Pass variable="),
        (SERIES, {"steps": [0]}, OptionError, "above 0"),
        (SERIES, {"steps": [1.5]}, OptionError, "whole samples"),
        (SERIES, {"steps": [2025], "step_unit": "years"}, OptionError, "leads"),
        (SERIES, {"model": "arima"}, OptionError, "auto, climatology"),
        (SERIES, {"model": lambda past, times: np.zeros(3)}, OptionError, "must return"),
        (SERIES.drop_vars("time"), {"step_unit": "days"}, OptionError, "not dates"),
    ],
)
def test_bad_input_is_refused(series, options, error, words):
    with pytest.raises(error, match=words):
        xuncert.hindcast(series, **{"steps": [1]} | options)


@pytest.mark.parametrize("change", [False, True])
def test_a_lead_too_long_to_test_is_no_narrower_than_a_shorter_one(change):
    walks = np.random.default_rng(0).normal(size=(100, 200)).cumsum(axis=0)
    series = xr.DataArray(walks, {"time": np.arange(100), "site": np.arange(200)})
    latest = xuncert.hindcast(series, [20, 40], change=change).isel(init=-1)
    width = latest.forecast.sel(quantile=0.9) - latest.forecast.sel(quantile=0.1)
    assert latest.tested.values.tolist() == [True, False]
    assert (width.sel(step=40) >= width.sel(step=20) - 1e-9).all()
