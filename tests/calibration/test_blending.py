"""Several models become one calibrated forecast."""

import numpy as np
import pytest
import xarray as xr
from daily import coverage, daily, loss, split

import xuncert
from xuncert.errors import CalibrationError, InputError, XuncertWarning

SDS = {"good": 1.0, "fair": 1.5, "poor": 3.0}
BEST = sum(sd**-2 for sd in SDS.values()) ** -0.5


def models(inits=60, seed=0):
    """One value each, with independent errors, and biases that differ from cell to cell."""
    ds, rng = daily(inits, ny=6, nx=6), np.random.default_rng(seed)
    truth = 5 * ds["observed"]
    each = [
        truth + rng.normal(0, sd, truth.shape) + rng.normal(3, 3, (6, 6)) for sd in SDS.values()
    ]
    forecast = xr.concat(each, "model").assign_coords(model=list(SDS))
    return xuncert.as_forecast(xr.Dataset({"forecast": forecast, "observed": truth}))


def as_normal(sd):
    return sd * loss(daily(400, shared=0))


@pytest.fixture(scope="module")
def fitted():
    history, later = split(models(), 40)
    return history.uncert.fit(), later


def test_the_weights_are_those_of_theory_and_so_is_the_loss(fitted):
    calibration, later = fitted
    for name, sd in SDS.items():
        assert calibration["model_weight"].sel(blended=name).item() == pytest.approx(
            (BEST / sd) ** 2, abs=0.08
        )
    result = later.uncert.calibrate(calibration)
    assert "model" not in result.dims
    assert list(result) == ["forecast", "observed"]
    assert loss(result) < 1.12 * as_normal(BEST) < 0.95 * as_normal(1)
    assert coverage(result) == pytest.approx(0.8, abs=0.05)


@pytest.mark.parametrize("missing", list(SDS))
def test_a_missing_model_leaves_honest_intervals_though_the_history_had_all(fitted, missing):
    calibration, later = fitted
    dropped = later.drop_sel(model=missing).uncert.calibrate(calibration)
    blank = later.assign(forecast=later["forecast"].where(later["model"] != missing))
    np.testing.assert_allclose(
        blank.uncert.calibrate(calibration)["forecast"], dropped["forecast"], atol=1e-6
    )
    best = sum(sd**-2 for name, sd in SDS.items() if name != missing) ** -0.5
    assert loss(dropped) < 1.25 * as_normal(best)
    assert 0.7 < coverage(dropped) < 0.92


def test_models_that_are_often_missing_still_blend():
    ds = models(80)
    present = np.random.default_rng(1).random((80, 3)) > 0.25
    present[:, 2] = True
    ds["forecast"] = ds["forecast"].where(xr.DataArray(present, dims=("init", "model")))
    result = ds.uncert.cross_validate(folds=3)
    assert loss(result) < as_normal(1.35)
    assert coverage(result) == pytest.approx(0.8, abs=0.05)


def test_an_ensemble_and_one_value_blend_in_chunks_and_from_a_file(tmp_path):
    ds = models(30).isel(model=[0, 1], quantile=0, drop=True)
    members = ds["forecast"].isel(model=1, drop=True) + xr.DataArray([-1.0, 0, 1], dims="member")
    parts = ds.isel(model=0, drop=True), ds.drop_dims("model").assign(forecast=members)
    joined = xr.concat(
        [xuncert.as_forecast(p) for p in parts], "model", join="outer", data_vars="all"
    )
    history, later = split(xuncert.as_forecast(joined.assign_coords(model=["run", "ens"])), 24)
    (path,) = history.chunk(x=3).uncert.fit().uncert.to_netcdf(tmp_path / "calibration.nc")
    result = later.chunk(init=2).uncert.calibrate(xr.load_dataset(path))
    np.testing.assert_allclose(
        result["forecast"], later.uncert.calibrate(history)["forecast"], atol=1e-5
    )
    assert loss(result) < as_normal(1)


def test_other_models_than_the_fits_are_refused(fitted):
    calibration, later = fitted
    with pytest.raises(CalibrationError, match="some or all"):
        later.assign_coords(model=["good", "fair", "new"]).uncert.calibrate(calibration)
    with pytest.raises(CalibrationError, match="one model"):
        later.isel(model=0, drop=True).uncert.calibrate(calibration)
    with pytest.raises(InputError, match="Blend them"):
        later.uncert.exceedance(50)


def test_a_model_with_no_history_is_named():
    history = models(12)
    history["forecast"].loc[{"model": "poor"}] = np.nan
    with pytest.warns(XuncertWarning, match="model poor has no forecast"):
        history.uncert.fit()
