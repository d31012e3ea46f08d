"""Generated probability forecasts, and forecasts whose cells err together."""

import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter
from scipy.special import expit, logit
from synthetic import normal_forecast


def chances_at_sites(probability, event=None):
    """One step of a probability forecast."""
    given = {"probability": probability, "event": event}
    return xr.Dataset(
        {k: (("step", "site"), np.array([v], float)) for k, v in given.items() if v is not None},
        {"step": [1]},
    )


def probability_forecast(inits=None, slope=1.0, shift=0.0, decimals=None, seed=0, **sizes):
    """Events happen with the chance `expit(slope * logit(probability) + shift)`."""
    like, rng = normal_forecast(inits, **sizes).observed.drop_attrs(), np.random.default_rng(seed)
    probability = expit(2 * rng.normal(size=like.shape) - 1)
    event = rng.random(like.shape) < expit(slope * logit(probability) + shift)
    probability = probability if decimals is None else probability.round(decimals)
    return xr.Dataset(
        {"probability": like.copy(data=probability), "event": like.copy(data=event * 1.0)}
    )


def smooth_noise(rng, shape, sigma):
    """Standard normal fields that are correlated over `sigma` cells along the last two axes."""

    def smooth(values):
        return gaussian_filter(values, sigma, mode="wrap", axes=(-2, -1))

    impulse = np.zeros(shape[-2:])
    impulse[0, 0] = 1
    return smooth(rng.normal(size=shape)) / np.sqrt((smooth(impulse) ** 2).sum())
