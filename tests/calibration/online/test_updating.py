"""Recent errors: what is learnt from them, `update`, and the replay."""

import numpy as np
import pytest
import xarray as xr
from daily import coverage, daily, loss, split
from hypothesis import given, settings
from hypothesis import strategies as st

from xuncert.errors import CalibrationError, InputError, OptionError, XuncertWarning


@pytest.fixture(scope="module")
def service():
    history, later = split(daily(130, steps=2, lasting=0.9), 100)
    return history.uncert.fit(), later


def values(ds, calibration, **options):
    return ds.uncert.calibrate(calibration, **options)["forecast"].values


def test_errors_that_last_are_used_nearly_as_well_as_theory_allows(service):
    calibration, later = service
    online = later.uncert.calibrate(calibration, online=True)
    for step, best in ((0, (1 - 0.9**2) ** 0.5), (1, (1 - 0.9**4) ** 0.5)):
        assert loss(online.isel(step=step)) / loss(later.isel(step=step)) < 1.15 * best
    assert coverage(online) == pytest.approx(0.8, abs=0.06)


def test_a_fit_carries_the_last_errors_and_gives_them_no_weight_a_year_later(service):
    calibration, later = service
    assert loss(later.isel(init=[0]).uncert.calibrate(calibration)) < 0.75 * loss(
        later.isel(init=[0])
    )
    year = np.timedelta64(365, "D")
    stale = later.assign_coords(init=later["init"] + year, valid_time=later["valid_time"] + year)
    forgotten = calibration.drop_vars("recent_sums")
    np.testing.assert_array_equal(values(stale, calibration), values(stale, forgotten))


def test_updating_day_by_day_gives_what_the_replay_gives(service, tmp_path):
    calibration, later = service
    later, sizes = later.isel(init=slice(8)), set()
    expected = values(later, calibration, online=True)
    for day in range(8):
        known = later["observed"].where(later["valid_time"] <= later["init"][day])
        calibration = calibration.uncert.update(later.assign(observed=known))
        (path,) = calibration.uncert.to_netcdf(tmp_path / f"{day}.nc")
        calibration = xr.load_dataset(path)
        sizes.add(path.stat().st_size)
        np.testing.assert_allclose(
            values(later.isel(init=day), calibration), expected[day], atol=1e-4
        )
    assert max(sizes) < 1.01 * min(sizes)


@settings(max_examples=4)
@given(st.permutations(range(5)), st.integers(0, 99))
def test_outcomes_may_come_in_any_order_twice_and_in_parts(service, order, seed):
    calibration, later = service
    recent, new = later.isel(init=slice(5)), later.isel(init=6)
    expected = values(new, calibration.uncert.update(recent))
    some = np.random.default_rng(seed).random(recent["observed"].shape) < 0.5
    calibration = calibration.uncert.update(recent.assign(observed=recent["observed"].where(some)))
    calibration = calibration.uncert.update(recent.isel(x=slice(1, 3), step=[1]))
    for day in order:
        calibration = calibration.uncert.update(recent.isel(init=day))
    np.testing.assert_allclose(values(new, calibration), expected, atol=1e-4)
    assert calibration.attrs["n_updated"] == recent["observed"].size


def test_an_update_leaves_its_calibration_as_it_was(service):
    calibration, later = service
    before = calibration.copy(deep=True)
    calibration.uncert.update(later)
    xr.testing.assert_identical(calibration, before)


@pytest.mark.parametrize("delay", [0, "2D"])
def test_a_replay_sees_no_outcome_before_it_is_known(service, delay):
    calibration, later = service
    unknown = later["valid_time"] + np.timedelta64(2 * bool(delay), "D") > later["init"][10]
    changed = later.assign(observed=later["observed"] + 3 * unknown)
    first, second = (values(ds, calibration, online=True, delay=delay) for ds in (later, changed))
    np.testing.assert_array_equal(first[:11], second[:11])
    assert abs(first[11] - second[11]).mean() > 1


def test_without_online_an_init_does_not_depend_on_the_others(service):
    calibration, later = service
    np.testing.assert_allclose(
        values(later, calibration)[3], values(later.isel(init=3), calibration)
    )


@pytest.mark.parametrize("online", [False, True])
def test_chunks_change_nothing(service, online):
    calibration, later = service
    lazy = later.chunk(init=7, x=3).uncert.calibrate(calibration, online=online)["forecast"]
    assert lazy.chunks
    np.testing.assert_allclose(lazy, values(later, calibration, online=online), atol=1e-5)


@pytest.mark.parametrize("place", [{"y": 0, "x": 0}, "sites"])
def test_sites_and_a_single_series_are_followed_too(place):
    ds = daily(260, lasting=0.9)
    ds = (
        ds.stack(site=("y", "x")).reset_index("site")
        if place == "sites"
        else ds.isel(place, drop=True)
    )
    history, later = split(ds, 200)
    assert loss(later.uncert.calibrate(history, online=True)) < 0.6 * loss(later)


def test_independent_errors_cost_at_most_one_per_cent():
    ratios = []
    for seed in range(4):
        history, later = split(daily(160, seed=seed), 60)
        calibration = history.uncert.fit()
        online, static = (later.uncert.calibrate(calibration, online=on) for on in (True, False))
        ratios.append(loss(online) / loss(static))
    assert np.mean(ratios) < 1.01


@pytest.mark.parametrize(("jump", "factor"), [(1, 1), (0, 2), ("local", 1)])
def test_a_lasting_change_is_followed(jump, factor):
    history, later = split(daily(200, ny=6, nx=6), 100)
    median = later["forecast"].sel(quantile=0.5, drop=True)
    start, jump = (60, 1.5 * np.sign(later["x"] - 2500)) if jump == "local" else (20, jump)
    later["observed"] = median + jump + factor * (later["observed"] - median)
    online = later.uncert.calibrate(history, online=True).isel(init=slice(start, start + 30))
    assert coverage(later) < 0.62
    assert 0.72 < coverage(online) < 0.88


def test_forward_folds_report_the_replay():
    ds = daily(70, lasting=0.9)
    forward = ds.uncert.cross_validate(folds="forward")
    xr.testing.assert_identical(forward, ds.uncert.calibrate(online=True))
    assert loss(forward.isel(init=slice(40, None))) < 0.6 * loss(ds.isel(init=slice(40, None)))
    changed = ds.assign(observed=ds["observed"] + 3 * (ds["valid_time"] > ds["init"][50]))
    again = changed.uncert.cross_validate(folds="forward")
    np.testing.assert_array_equal(again["forecast"][:51], forward["forecast"][:51])


def test_outcomes_that_are_far_too_late_are_left_out_with_a_warning():
    history, later = split(daily(90, ny=1, nx=2), 10)
    calibration = history.uncert.fit().uncert.update(later)
    with pytest.warns(XuncertWarning, match="64 inits late"):
        again = calibration.uncert.update(later.isel(init=0))
    assert again.attrs["n_updated"] == later["observed"].size


def test_what_cannot_be_updated_says_why(service):
    calibration, later = service
    with pytest.raises(CalibrationError, match='method "scale"'):
        later.uncert.fit("scale").uncert.update(later)
    with pytest.raises(CalibrationError, match="not a calibration"):
        later.uncert.update(later)
    with pytest.raises(CalibrationError, match="raw forecast"):
        calibration.uncert.update(later.uncert.calibrate(calibration))
    with pytest.raises(InputError, match="needs observations"):
        calibration.uncert.update(later.drop_vars("observed"))
    with pytest.raises(InputError, match="assign_coords"):
        calibration.uncert.update(later.isel(init=0, drop=True).drop_vars("valid_time"))
    with pytest.raises(OptionError, match="delay="):
        later.uncert.fit(delay="soon")


@pytest.mark.parametrize("lazy", [False, True])
def test_the_latest_init_gets_the_last_errors_inside_its_history_too(lazy):
    ds = daily(101, steps=1, lasting=0.9)
    ds["observed"][-1] = np.nan
    apart = ds.isel(init=[-1]).uncert.calibrate(ds)["forecast"]
    inside = (ds.chunk(init=30) if lazy else ds).uncert.calibrate()["forecast"][-1:]
    np.testing.assert_allclose(inside, apart, atol=1e-3)
