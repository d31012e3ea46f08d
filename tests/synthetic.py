"""Generated forecasts whose true distribution is known, and a guard against computing."""

import os
from pathlib import Path

import dask
import numpy as np
import pytest
import xarray as xr
from scipy.stats import norm

DECILES = np.arange(1, 10) / 10


def normal_forecast(
    inits=None, steps=3, ny=12, nx=15, levels=DECILES, width=1.0, bias=0.0, dtype="float64", seed=0
):
    """Normal quantiles with `width` times the true spread, and `bias` too high."""
    rng = np.random.default_rng(seed)
    dims = ("init", "step", "y", "x")[inits is None :]
    shape = (inits, steps, ny, nx)[inits is None :]
    mean, sd = 10 + 2 * rng.normal(size=shape), rng.uniform(0.5, 1.5, shape)
    forecast = (mean + bias)[..., None] + width * sd[..., None] * norm.ppf(levels)
    coords = {
        "step": np.arange(1, steps + 1),
        "y": 5_000_000.0 - 100 * np.arange(ny),
        "x": 400_000.0 + 100 * np.arange(nx),
        "quantile": np.asarray(levels),
    }
    if inits is not None:
        coords["init"] = xr.date_range("2000-01-01", periods=inits, freq="YS")
    return xr.Dataset(
        {
            "forecast": ((*dims, "quantile"), forecast.astype(dtype), {"units": "mm"}),
            "observed": (dims, rng.normal(mean, sd).astype(dtype), {"units": "mm"}),
        },
        coords,
    )


def at_sites(quantiles, observed=None, levels=(0.1, 0.5, 0.9)):
    """One step of a forecast, from a row of quantiles per site."""
    variables = {"forecast": (("step", "site", "quantile"), np.array([quantiles], float))}
    if observed is not None:
        variables["observed"] = (("step", "site"), np.array([observed], float))
    return xr.Dataset(variables, {"step": [1], "quantile": list(levels)})


def no_computing():
    """A context in which any dask computation fails the test."""
    return dask.config.set(scheduler=lambda *_, **__: pytest.fail("data was read too early"))


def real_data(name):
    """The path of a file in the optional test data; skips the test without it."""
    if "XUNCERT_TEST_DATA" not in os.environ:
        pytest.skip("XUNCERT_TEST_DATA is not set")
    return Path(os.environ["XUNCERT_TEST_DATA"]) / name
