"""A forecast whose quantiles all lie on a bound still has a chance of leaving it."""

import functools

import numpy as np
import pytest
import xarray as xr
from scipy.stats import norm
from synthetic import DECILES, normal_forecast

import xuncert

CASES = {"rain": (0, 1, (0, None)), "clear": (0, 1, (0, 6)), "overcast": (100, -1, (94, 100))}
"""The bound that is left, the direction from it, and both bounds."""


@functools.cache
def calibrated(name):
    """A sound forecast of a squared, censored normal, and its cases that lie on the bound."""
    (bound, sign, bounds), ds = CASES[name], normal_forecast(16, 1, 20, 20)
    rng, most = np.random.default_rng(0), np.inf if None in bounds else 6
    centre = rng.normal(-0.8, 1, ds["observed"].shape)
    latent = centre[..., None] + norm.ppf(DECILES), rng.normal(centre)
    q, y = (bound + sign * (each.clip(0) ** 2).clip(0, most) for each in latent)
    ds = ds.copy(data={"forecast": np.sort(q), "observed": y})
    result = ds.isel(init=slice(8, None)).uncert.calibrate(ds.isel(init=slice(8)), bounds=bounds)
    return result, (result["forecast"] == bound).all("quantile")


@pytest.mark.parametrize("name", CASES)
def test_the_chance_of_leaving_is_near_the_rate_and_never_zero(name):
    (ds, on_bound), (bound, sign, _) = calibrated(name), CASES[name]
    chance = ds.uncert.exceedance(bound, below=sign < 0).where(on_bound)
    rate = (ds["observed"] != bound).where(on_bound).mean()
    assert on_bound.sum() > 300
    assert 0.5 < chance.mean() / rate < 2
    assert (ds.uncert.exceedance(bound + 3 * sign, below=sign < 0) > 0).all()


@pytest.mark.parametrize("name", CASES)
def test_every_product_is_of_the_distribution_that_exceedance_gives(name):
    (ds, on_bound), (bound, sign, bounds) = calibrated(name), CASES[name]
    at = np.argwhere(on_bound.values)[0]
    case = ds.isel({dim: [k] for dim, k in zip(on_bound.dims, at, strict=True)})
    case = case.assign(observed=xr.full_like(case["observed"], bound + sign))
    edges = np.linspace(0, 8 if None in bounds else np.sqrt(6), 801) ** 2
    edges = np.union1d(edges, 1)
    away, width = (edges[1:] + edges[:-1]) / 2, np.diff(edges)

    def beyond(distances):
        chances = case.uncert.exceedance(list(bound + sign * np.array(distances)), below=sign < 0)
        return chances.values.ravel()

    chance = beyond(away)
    crps = (chance - (away < 1)) ** 2 @ width
    sd = np.sqrt(2 * (away * chance) @ width - (chance @ width) ** 2)
    assert case.uncert.scores(by=None)["crps"].item() == pytest.approx(crps, rel=1e-3)
    assert case.uncert.predictive_sd().item() == pytest.approx(sd, rel=1e-3)
    pit = 0.5 + sign * (0.5 - beyond([1]).item())
    assert case.uncert.pit([0, pit - 1e-5, pit + 1e-5, 1])["share"].values.tolist() == [0, 1, 0]
    far = case.uncert.at_levels(0.5 + 0.497 * sign)["forecast"].item()
    assert beyond([abs(far - bound)]).item() == pytest.approx(0.003, rel=1e-3)


@pytest.mark.parametrize("name", ["rain", "overcast"])
def test_the_chance_survives_other_units_a_file_and_dask(name, tmp_path):
    (ds, _), (bound, sign, _) = calibrated(name), CASES[name]
    xuncert.as_forecast(ds, units="m").uncert.to_netcdf(tmp_path / "metres.nc")
    reopened = xuncert.open_forecast(tmp_path / "metres.nc")
    expected = ds.uncert.exceedance(bound + sign, below=sign < 0)
    found = reopened.uncert.exceedance((bound + sign) / 1000, below=sign < 0)
    np.testing.assert_allclose(found, expected, rtol=1e-3)


@pytest.mark.filterwarnings("ignore:Part of this forecast lies far outside")
def test_a_dry_forecast_may_be_wet_though_its_history_had_no_dry_case():
    history = normal_forecast(12, 1) + 5
    history["forecast"] += 1
    dry = xr.zeros_like(history[["forecast"]].isel(init=[0]))
    calibrated = dry.uncert.calibrate(history, bounds=(0, None))
    assert (calibrated["forecast"] == 0).all()
    assert (calibrated.uncert.exceedance(0) > 0).all()


def test_it_may_rain_though_it_never_did_in_the_history():
    history = normal_forecast(12, 1)
    history = history.assign(forecast=history["forecast"].clip(0), observed=0 * history["observed"])
    chance = history.isel(init=[0]).uncert.calibrate(history, bounds=(0, None)).uncert.exceedance(1)
    assert ((chance > 0) & (chance < 0.05)).all()
