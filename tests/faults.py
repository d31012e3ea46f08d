"""Generated hindcasts with one known fault each, beside the forecast that an oracle would give."""

import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter
from scipy.stats import gamma, norm

import xuncert  # noqa: F401

DECILES = np.arange(1, 10) / 10
FAULTS = ("bias", "patchy", "narrow", "wide", "spread", "skew", "drift", "season", "noisy", "rain")


def faulty(fault=None, inits=20, steps=3, ny=20, nx=25, reach=0.0, levels=DECILES, seed=0):
    """`forecast`, `observed` and `oracle`. Errors are correlated over about `reach` cells.

    The faults:
        bias: a smooth field of bias.
        patchy: a bias of its own in each cell.
        narrow, wide: 0.4 and 2.5 times the true spread.
        spread: the true spread varies over the map, and the forecast's does not follow it.
        skew: the errors are skewed, and the forecast is normal.
        drift: the bias grows over the years.
        season: a field of bias that follows the time of year; inits are two months apart.
        noisy: the median has noise in each cell, which its neighbours reveal.
        rain: a mass at zero, and a forecast that is too dry.
    """
    rng = np.random.default_rng(seed)
    shape, levels = (inits, steps, ny, nx), np.asarray(levels)
    dates = xr.date_range("1980-01-01", periods=inits, freq="2MS" if fault == "season" else "YS")
    pattern = _field(rng, (ny, nx), 3)
    centre = 10 + 3 * _field(rng, (ny, nx), 4) + 2 * _field(rng, shape, 4)
    sd = np.exp(0.25 * _field(rng, shape, reach)) * (1 + 0.2 * np.arange(steps))[:, None, None]
    noise, z = _field(rng, shape, reach), norm.ppf(levels)

    def normal(mean, scale):
        return mean[..., None] + scale[..., None] * z

    oracle, observed = normal(centre, sd), centre + sd * noise
    shifts = {
        "bias": 0.5 + pattern,
        "patchy": _field(rng, (ny, nx), 0),
        "drift": np.linspace(-1.5, 1.5, inits)[:, None, None, None],
        "season": 1.5
        * np.cos(2 * np.pi * dates.day_of_year.values / 365)[:, None, None, None]
        * pattern,
        "noisy": _field(rng, shape, 0),
    }
    forecast = normal(
        centre + shifts.get(fault, 0), sd * {"narrow": 0.4, "wide": 2.5}.get(fault, 1)
    )
    if fault == "spread":
        sd = sd * np.exp(0.7 * pattern)
        oracle, observed = normal(centre, sd), centre + sd * noise
    if fault == "skew":
        oracle = centre[..., None] + sd[..., None] * (gamma.ppf(levels, 1) - 1)
        observed = centre + sd * (gamma.ppf(norm.cdf(noise), 1) - 1)
    if fault == "rain":
        forecast = 0.4 * _rain(normal(centre, sd))
        oracle, observed = _rain(normal(centre, 2 * sd)), _rain(centre + 2 * sd * noise)
    dims, units = ("init", "step", "y", "x"), {"units": "mm"}
    return xr.Dataset(
        {
            "forecast": ((*dims, "quantile"), forecast, units),
            "observed": (dims, observed, units),
            "oracle": ((*dims, "quantile"), oracle, units),
        },
        {
            "init": dates,
            "step": np.arange(1, steps + 1),
            "y": 5_000_000.0 - 100 * np.arange(ny),
            "x": 400_000.0 + 100 * np.arange(nx),
            "quantile": levels,
        },
    )


def pinball(forecast, observed):
    error, level = observed - forecast, forecast["quantile"]
    return float(np.maximum(level * error, (level - 1) * error).mean())


def later_losses(ds, inits, **options):
    """The raw, calibrated and oracle loss on the inits after the first `inits`."""
    history, later = ds.isel(init=slice(inits)), ds.isel(init=slice(inits, None))
    result = later[["forecast"]].uncert.calibrate(history[["forecast", "observed"]], **options)
    forecasts = later["forecast"], result["forecast"], later["oracle"]
    return [pinball(forecast, later["observed"]) for forecast in forecasts]


def _field(rng, shape, reach):
    """Standard normal values, smooth over `reach` cells in the last two axes."""
    if not reach:
        return rng.normal(size=shape)
    margin = int(3 * reach)
    white = rng.normal(size=(*shape[:-2], shape[-2] + 2 * margin, shape[-1] + 2 * margin))
    smooth = gaussian_filter(white, reach, axes=(-2, -1), truncate=3)
    return smooth[..., margin:-margin, margin:-margin] * 2 * np.sqrt(np.pi) * reach


def _rain(latent):
    return np.maximum(latent - 10, 0) ** 1.5
