"""The probability that the value passes a threshold."""

from functools import partial

import xarray as xr

from xuncert.blocks import map_cases
from xuncert.cube.dims import quantiles_of
from xuncert.cube.distribution import CORE, distribution_of
from xuncert.products.labels import labelled, subject_of
from xuncert.products.thresholds import Threshold, thresholds_for
from xuncert.stats.distribution import Shape, normal_cdf, probit
from xuncert.stats.jit import Array, kernel
from xuncert.stats.rows import tidy


def exceedance(ds: xr.Dataset, threshold: Threshold, below: bool = False) -> xr.DataArray:
    """P(value > threshold), or P(value < threshold) if `below`. A mass at it counts for neither."""
    forecast = quantiles_of(ds, "exceedance()")
    thresholds = thresholds_for(forecast, threshold)
    several = "threshold" in thresholds.dims
    # In the forecast's own precision, so that a threshold of 0.1 ties with a float32 0.1.
    rounded = (thresholds if several else thresholds.expand_dims("threshold")).astype(
        forecast.dtype
    )
    shape, tails = distribution_of(forecast)
    result = map_cases(
        partial(_exceedance, shape, below),
        forecast,
        tails,
        rounded,
        dtype=forecast.dtype,
        core=(*CORE, "threshold"),
        out_core={"threshold": rounded.sizes["threshold"]},
    )
    result = result.transpose("threshold", ...) if several else result.isel(threshold=0)
    side, relation = ("below", "<") if below else ("above", ">")
    long_name = f"probability of {subject_of(forecast)} {side} the threshold"
    result = result.assign_coords(threshold=thresholds.variable)
    return labelled(result, "exceedance", long_name, units="1", relation=relation)


def _exceedance(
    shape: Shape, below: bool, q: Array, tails: Array, thresholds: Array, out: Array
) -> None:
    _probabilities(tidy(q), shape, tails, thresholds, bool(below), out)


@kernel
def _probabilities(
    q: Array, shape: Shape, tails: Array, thresholds: Array, below: bool, out: Array
) -> None:
    for i in range(len(q)):
        for k in range(thresholds.shape[1]):
            z = probit(q, i, shape, tails, thresholds[i, k], not below)
            out[i, k] = normal_cdf(z if below else -z)
