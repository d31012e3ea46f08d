import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit
from scipy.stats import norm, t
from synthetic import DECILES, at_sites, no_computing, normal_forecast

import xuncert
from xuncert import OptionError

TAILS = ["lower_tail", "upper_tail"]


def heavy(inits=6, seed=0, **sizes):
    """The right deciles of Student's t with 3 degrees of freedom, around a varying centre."""
    ds = normal_forecast(inits, steps=2, seed=seed, **sizes)
    centre = ds.forecast.sel(quantile=0.5, drop=True)
    noise = np.random.default_rng(seed + 100).standard_t(3, centre.shape)
    forecast = ds.forecast.copy(data=centre.values[..., None] + t.ppf(DECILES, 3))
    return ds.assign(forecast=forecast, observed=centre + noise)


def too_sure_when_high(inits=6, seed=0):
    """A fault that no shift or stretch of all the cases can mend."""
    ds = normal_forecast(inits, steps=2, ny=25, nx=25, seed=seed)
    return ds.assign(observed=ds.observed - 0.6 * (ds.forecast.sel(quantile=0.5, drop=True) - 10))


HEAVY, FAULTY = heavy(ny=40, nx=40), too_sure_when_high()
STAGED = {"method": "conformal", "thresholds": [9, 11.5]}


def test_learnt_tails_give_rare_events_their_chance():
    new = heavy(None, seed=1).drop_vars("observed")
    far = new.forecast.sel(quantile=0.5, drop=True) + t.ppf(0.995, 3)
    assert new.uncert.exceedance(far).mean() < 0.005 / 4
    chance = new.uncert.calibrate(HEAVY, method="conformal").uncert.exceedance(far).mean()
    assert 0.005 / 1.3 < chance < 0.005 * 1.3


def test_normal_errors_keep_normal_tails():
    fit = normal_forecast(inits=6, ny=60, nx=200).uncert.fit("scale")
    assert fit[TAILS].to_dataarray().max() < 0.03


def test_the_stage_lowers_the_held_out_brier_score():
    def brier(**options):
        held_out = FAULTY.uncert.cross_validate(3, **options)
        return held_out.uncert.events([9, 10, 11.5]).uncert.scores(by=None).brier

    assert (brier(**STAGED) < 0.97 * brier(method="conformal")).all()


@pytest.mark.parametrize("below", [False, True])
def test_at_a_fitted_threshold_the_map_is_the_saved_one(below):
    fit = FAULTY.uncert.fit("conformal", thresholds=11, below=below)
    result = FAULTY.uncert.calibrate(fit)
    p = FAULTY.uncert.calibrate(FAULTY, method="conformal").uncert.exceedance(11, below)
    p, (a, b, c) = p.clip(1e-6, 1 - 1e-6), fit.stage_coefficients[0].T.drop_vars("threshold")
    expected = expit(np.log(p) * a - np.log(1 - p) * b + c)
    assert abs(logit(expected) - logit(p)).mean() > 0.2
    np.testing.assert_allclose(result.uncert.exceedance(11, below), expected, atol=1e-6)
    np.testing.assert_allclose(result.uncert.exceedance(11, not below), 1 - expected, atol=1e-6)


@given(
    st.lists(st.sampled_from([0, 1, 2, 2.5, 40]), min_size=3, max_size=3),
    st.lists(st.floats(0, 3, width=32), min_size=6, max_size=6),
    st.sampled_from("<>"),
    st.booleans(),
)
def test_any_maps_keep_probabilities_in_order_at_every_threshold(row, numbers, relation, below):
    ds = at_sites([sorted(row)])
    for k, (letter, number) in enumerate(zip("abcabc", numbers, strict=True)):
        attrs = {"threshold": 1.0 + k // 3, "relation": relation}
        ds.coords[f"stage{1 + k // 3}_{letter}"] = ("step", [number - 2 * (letter == "c")], attrs)
    thresholds = [-1000, *np.arange(-1, 3.1, 0.25), 1000]
    p = ds.uncert.exceedance(thresholds, below).values.ravel()
    rising = p if below else p[::-1]
    assert (np.diff(rising) >= -1e-12).all()
    assert rising[[0, -1]] == pytest.approx([0, 1], abs=1e-5)
    assert ds.uncert.exceedance(2, below).item() == p[thresholds.index(2)]


@pytest.mark.parametrize("chunks", [None, {"x": 10}])
@pytest.mark.parametrize("inits", [6, None])
def test_tails_and_maps_survive_folds_selection_and_saving(inits, chunks, tmp_path):
    ds = too_sure_when_high(inits)
    ds = ds.assign(observed=ds.observed + heavy(inits, 3, ny=25, nx=25).observed / 4 - 2.5)
    result = (ds.chunk(chunks) if chunks else ds).uncert.cross_validate(2, **STAGED)
    half = {"init": slice(3)} if inits else {"y": slice(12, None)}
    half = half if inits or result.upper_tail[0, 12, 0] == result.upper_tail[0, 24, 0] else None
    half = half or {"y": slice(13, None)}
    rest = ds.drop_isel({dim: np.arange(ds.sizes[dim])[part] for dim, part in half.items()})
    expected = ds.isel(half).uncert.calibrate(rest, **STAGED).uncert.exceedance([5, 10, 17])
    result.uncert.to_netcdf(tmp_path / "forecast.nc")
    saved = xuncert.open_forecast(tmp_path / "forecast.nc")
    for each in (result, saved, result.forecast):
        np.testing.assert_allclose(each.isel(half).uncert.exceedance([5, 10, 17]), expected, 1e-5)
    one_step = saved.isel(half).isel(step=1).uncert.exceedance([5, 10, 17])
    np.testing.assert_allclose(one_step, expected.isel(step=[1]), 1e-5)


def test_what_stays_raw_takes_no_tails_or_maps(tmp_path):
    history = FAULTY.assign(observed=FAULTY.observed + heavy(seed=3, ny=25, nx=25).observed - 10)
    raw = history.uncert.exceedance([9, 18])
    fit = history.sel(step=[1]).uncert.fit(**STAGED)
    with no_computing():
        result = history.chunk().uncert.calibrate(fit, keep_original=True, unseen_steps="raw")
    assert result.upper_tail[0] > 0
    np.testing.assert_allclose(result.uncert.exceedance([9, 18]).sel(step=2), raw.sel(step=2))
    result.uncert.to_netcdf(tmp_path / "both.nc")
    reopened = xuncert.open_forecast(tmp_path / "both.nc", variable="forecast_raw")
    for original in (result.forecast_raw, result.assign(forecast=result.forecast_raw), reopened):
        np.testing.assert_allclose(original.uncert.exceedance([9, 18]), raw)
    forward = history.isel(init=[0, 1]).uncert.cross_validate("forward", **STAGED)
    np.testing.assert_allclose(forward.uncert.exceedance([9, 18])[:, 0], raw[:, 0])


def test_the_maps_follow_a_change_of_units():
    result = too_sure_when_high(None, 1).uncert.calibrate(FAULTY, **STAGED)
    metres = xuncert.as_forecast(result, units="m")
    np.testing.assert_allclose(
        metres.uncert.exceedance(0.0115), result.uncert.exceedance(11.5), 1e-6
    )


def test_a_second_calibration_replaces_the_maps_of_the_first():
    once = FAULTY.uncert.calibrate(FAULTY, **STAGED)
    assert "stage1_a" not in once.uncert.calibrate(once, method="scale").coords


def test_thresholds_that_cannot_be_fitted_are_refused():
    with pytest.raises(OptionError, match="events"):
        FAULTY.uncert.fit(thresholds=FAULTY.observed[0, 0])
    with pytest.raises(OptionError, match="thresholds="):
        FAULTY.uncert.fit(below=True)


def test_events_say_what_happened_and_where_only_a_tail_speaks():
    ds = at_sites([[0, 1, 2], [2, 3, 4], [4, 5, 6], [np.nan] * 3], [3, 4, np.nan, 1])
    with no_computing():
        above, below = (ds.chunk().uncert.events(3, side) for side in (False, True))
    np.testing.assert_array_equal(above.event, [[0, 1, np.nan, 0]])
    np.testing.assert_array_equal(below.event, [[0, 0, np.nan, 1]])
    np.testing.assert_array_equal(above.extrapolated, [[True, False, True, False]])
    far = norm.sf(2 * norm.ppf(0.9))
    np.testing.assert_allclose(above.probability, [[far, 0.5, 1 - far, np.nan]])
    xr.testing.assert_equal(above.probability, ds.uncert.exceedance(3))
