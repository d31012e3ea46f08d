"""The method `damped`: a cautious shift and widening, for a history of one init.

One date's weather cannot be told from a lasting fault. So the forecast moves by only half the
median error, and then widens, in a normal's shape, until its interval covers. A forecast that is
far too wide narrows, again by half. Each step takes half of its correction from the steps around.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.special import ndtri

from xuncert.blocks import Plan
from xuncert.calibration.history import History
from xuncert.calibration.interface import FitOptions, Fitted, QuantileMethod
from xuncert.calibration.quantile.shift_and_stretch import Centre, centre_of, shift_and_stretch
from xuncert.cube.bounds import Bounds
from xuncert.cube.levels import as_fraction, interval_of, levels_of
from xuncert.cube.units import units_attr
from xuncert.products.residuals import fill_residuals
from xuncert.stats.distribution import Position, at_position
from xuncert.stats.jit import kernel
from xuncert.stats.order import order_statistics
from xuncert.stats.rows import TILE, is_value, load_tile, tile_for
from xuncert.typing import Array

_TRUST = 0.5
_FAR_TOO_WIDE = 1.25
"""An interval narrows only if it is more than this many times as wide as it had to be."""
_STEPS_AROUND = 4


class Damping(NamedTuple):
    """Per step: the shift, the SD of the normal that is added, and the factor about the median."""

    shift: Array
    widening: Array
    factor: Array


def fit(history: History, options: FitOptions, bounds: Bounds) -> Plan[Fitted]:
    forecast = history.source["forecast"]
    damping = yield from learn(forecast, history.observed)
    return Fitted(_as_dataset(damping, forecast, options))


def learn(forecast: xr.DataArray, observed: xr.DataArray) -> Plan[Damping]:
    centre, levels = centre_of(forecast), levels_of(forecast)
    nominal = as_fraction(interval_of(levels).nominal)
    statistics = partial(order_statistics, columns=2, by=["step"])
    errors = yield from statistics(
        partial(_errors, centre), forecast, observed, rank=lambda _, count: (count + 1) // 2
    )
    error, size = np.nan_to_num(errors.value.T)
    shift = _TRUST * _smooth_over_steps(error, size)
    z_low, z_high = np.abs(ndtri(levels[[centre.low, centre.high]])).clip(0.1)
    needed = yield from statistics(
        partial(_changes_to_cover, centre, z_low, z_high),
        forecast,
        observed,
        xr.DataArray(shift, dims="step"),
        rank=lambda _, count: min(math.ceil((count + 1) * nominal), count),
    )
    widening, stretch = needed.value.T
    widening = _smooth_over_steps(np.nan_to_num(widening).clip(0), size)
    stretch = np.nan_to_num(stretch, nan=1).clip(0.01, 1) * _FAR_TOO_WIDE
    return Damping(shift, widening, np.where(widening > 0, 1, stretch.clip(max=1) ** _TRUST))


def apply(ds: xr.Dataset, calibration: xr.Dataset, bounds: Bounds) -> xr.DataArray:
    shift, widening, factor = (calibration[name].values for name in ("shift", "widening", "factor"))
    offsets = shift[:, None] + widening[:, None] * ndtri(levels_of(ds))
    return shift_and_stretch(ds["forecast"], bounds, factor, offsets)


def _smooth_over_steps(values: Array, size: Array) -> Array:
    """Average each step's value with its neighbours' mean. `size` is each step's typical error.

    A neighbour whose errors are over twice as large is scaled down first.
    """
    apart = np.abs(np.subtract.outer(*[np.arange(len(values))] * 2))
    weights = (apart <= _STEPS_AROUND) * (size > 0) + 1e-9 * (apart == 0)
    ratio = np.divide(size[:, None], size, out=np.ones(apart.shape), where=size > 0)
    around = (weights * values * np.minimum(1, 2 * ratio)).sum(1) / weights.sum(1)
    return np.asarray((values + around) / 2)


def _as_dataset(damping: Damping, forecast: xr.DataArray, options: FitOptions) -> xr.Dataset:
    (shift, widening, factor), units = damping, units_attr(forecast)
    unused = "" if options.predictors is None else " Predictors need several inits to be tested."
    choice = [_describe(*each) + unused for each in zip(*damping, strict=True)]
    return xr.Dataset(
        {
            "shift": ("step", shift, {"long_name": "shift of all quantiles"} | units),
            "widening": ("step", widening, {"long_name": "SD of the normal added"} | units),
            "factor": ("step", factor, {"long_name": "factor on the spread", "units": "1"}),
            "choice": ("step", np.array(choice, object), {"long_name": "what was done, and why"}),
        }
    )


def _describe(shift: float, widening: float, factor: float) -> str:
    width = "kept the width, which covered enough"
    if widening > 0:
        width = f"widened by an SD of {widening:.3g}, as the interval covered too little"
    elif factor < 1:
        width = f"narrowed to {factor:.0%}, as the interval was far too wide"
    return f"Shifted by {shift:+.3g}, half of the typical error, and {width}."


def _errors(centre: Centre, q: Array, observed: Array) -> Array:
    out = np.empty((2, len(q)), np.result_type(q, observed))
    fill_residuals(Position(centre.below, centre.share), q, observed, out[0])
    np.abs(out[0], out=out[1])
    return out


def _changes_to_cover(
    centre: Centre, z_low: float, z_high: float, q: Array, observed: Array, shift: Array
) -> Array:
    out, scratch = np.empty((2, len(q)), np.result_type(q, observed)), np.empty(TILE, q.dtype)
    _fill_changes(q, observed, shift, centre, 1 / z_low, 1 / z_high, tile_for(q), scratch, out)
    return out


@kernel
def _fill_changes(
    q: Array, observed: Array, shift: Array, centre: Centre, per_low: float, per_high: float,
    tile: Array, medians: Array, out: Array,
) -> None:  # fmt: skip
    """The widening, and the factor about the median, that would just cover each case."""
    lows, highs, tiny = tile[centre.low], tile[centre.high], np.finfo(q.dtype).tiny
    for start in range(0, len(q), TILE):
        outcomes, shifts = observed[start : start + TILE], shift[start:]
        widenings, factors = out[0, start:], out[1, start:]
        load_tile(q[start : start + TILE], tile)
        at_position(tile, len(outcomes), centre.below, centre.share, medians)
        for i in range(len(outcomes)):
            low, high, median = lows[i], highs[i], medians[i]
            y = outcomes[i] - shifts[i] if is_value(outcomes[i]) else np.nan
            under, over = (low - y) * per_low, (y - high) * per_high
            widenings[i] = under if under > over else over
            factors[i] = abs(y - median) / (abs((high if y > median else low) - median) + tiny)


METHOD = QuantileMethod(fit, apply, FitOptions, searches=2)
