"""The probability that the outcome passes a threshold, with any threshold corrections applied.

Between and beyond the thresholds that a calibration fitted, its correction is interpolated along
the forecast's own probabilities. So a threshold gives the same answer alone as among others, and a
higher one never gives a higher chance of exceeding it.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike

from xuncert.blocks import map_cases
from xuncert.cube.distribution import CORE, corrections_of, distribution_of
from xuncert.cube.intake.regrid import REGRIDDED
from xuncert.cube.kinds import has_outcomes, quantiles_of
from xuncert.products.labels import label_map, subject_of
from xuncert.products.thresholds import Threshold, thresholds_for
from xuncert.stats.distribution import Places, Shape, new_places, normal_cdf, probits
from xuncert.stats.jit import kernel
from xuncert.stats.logistic import beta_map
from xuncert.stats.rows import TILE, load_tile, tidy, tile_for
from xuncert.typing import Array


def exceedance(ds: xr.Dataset, threshold: Threshold, below: bool = False) -> xr.DataArray:
    """P(value > threshold), or P(value < threshold) if `below`. A mass at it counts for neither."""
    forecast = quantiles_of(ds, "exceedance()")
    return _exceedance_at(forecast, thresholds_for(forecast, threshold), bool(below))


def events(ds: xr.Dataset, threshold: Threshold, below: bool = False) -> xr.Dataset:
    """The probability forecast of passing the threshold, with its events where observed."""
    forecast = quantiles_of(ds, "events()")
    thresholds = thresholds_for(forecast, threshold)
    probability = _exceedance_at(forecast, thresholds, bool(below))
    if REGRIDDED in forecast.attrs:
        probability.attrs[REGRIDDED] = forecast.attrs[REGRIDDED]
    beyond = _extrapolated_at(forecast, thresholds)
    variables = {"probability": probability.variable, "extrapolated": beyond}
    if has_outcomes(ds):
        event = _per_threshold(partial(_fill_events, bool(below)), ds["observed"], thresholds)
        long_name = probability.attrs["long_name"].removeprefix("probability of ")
        variables["event"] = xr.Variable(event.dims, event.data, {"long_name": long_name})
    return xr.Dataset(variables, probability.coords, ds.attrs)


def extrapolated(ds: xr.Dataset, threshold: Threshold) -> xr.Variable:
    """True where the threshold lies beyond the outer quantiles, and so in a tail."""
    return _extrapolated_at(ds["forecast"], thresholds_for(ds["forecast"], threshold))


def _extrapolated_at(forecast: xr.DataArray, thresholds: xr.DataArray) -> xr.Variable:
    beyond = _per_threshold(_fill_extrapolated, forecast, thresholds, dtype=bool)
    return xr.Variable(
        beyond.dims, beyond.data, {"long_name": "threshold beyond the outer quantiles"}
    )


def _exceedance_at(forecast: xr.DataArray, thresholds: xr.DataArray, below: bool) -> xr.DataArray:
    shape, tails = distribution_of(forecast)
    if (fitted := corrections_of(forecast, below)) is None:
        result = _per_threshold(
            partial(_fill_exceedance, shape, below), forecast, thresholds, tails
        )
    else:
        fill = partial(_fill_corrected, shape, below, fitted.thresholds, fitted.below)
        result = _per_threshold(fill, forecast, thresholds, tails, fitted.coefficients)
    side, relation = ("below", "<") if below else ("above", ">")
    long_name = f"probability of {subject_of(forecast)} {side} the threshold"
    result = result.assign_coords(threshold=thresholds.variable)
    return label_map(result, "exceedance", long_name, units="1", relation=relation)


def _per_threshold(
    fill: Callable[..., None],
    values: xr.DataArray,
    thresholds: xr.DataArray,
    *others: xr.DataArray,
    dtype: DTypeLike | None = None,
) -> xr.DataArray:
    several = "threshold" in thresholds.dims
    # In the values' own precision, so that a threshold of 0.1 ties with a float32 0.1.
    rounded = thresholds.variable.astype(values.dtype)
    rounded = rounded if several else rounded.set_dims(("threshold", *rounded.dims))
    result = map_cases(
        fill,
        values.drop_vars("threshold") if "threshold" in values.coords else values,
        xr.DataArray(rounded),
        *others,
        dtype=dtype or values.dtype,
        core=(*CORE, "coefficient", "threshold"),
        out_core={"threshold": rounded.sizes["threshold"]},
    )
    return result.transpose("threshold", ...) if several else result.isel(threshold=0)


def _fill_exceedance(
    shape: Shape, below: bool, q: Array, thresholds: Array, tails: Array, out: Array
) -> None:
    _probabilities(q, shape, tails, thresholds, below, not below, *_scratch(q), out)


def probabilities_at(
    q: Array, shape: Shape, tails: Array, thresholds: Array, below: bool, inclusive: bool
) -> Array:
    """Each row's float64 probabilities. `inclusive` counts a mass at the threshold as below it."""
    out = np.empty((len(q), thresholds.shape[-1]))
    thresholds = np.ascontiguousarray(np.broadcast_to(thresholds, out.shape))
    thresholds.flags.writeable = False
    _probabilities(q, shape, tails, thresholds, below, inclusive, *_scratch(q), out)
    return out


def _fill_corrected(
    shape: Shape, below: bool, fitted: Array, fitted_below: bool,
    q: Array, thresholds: Array, tails: Array, coefficients: Array, out: Array,
) -> None:  # fmt: skip
    sign = -1 if below else 1
    raw = probabilities_at(q, shape, tails, fitted, below, not fitted_below)
    if below == fitted_below and np.array_equal(thresholds, np.broadcast_to(fitted, raw.shape)):
        result = raw.copy()
    else:
        result = probabilities_at(q, shape, tails, thresholds, below, not below)
    _apply_corrections(sign * fitted, raw, coefficients, sign * thresholds, result)
    out[:] = result


def _scratch(q: Array) -> tuple[Array, Array, Places]:
    return tile_for(q), np.empty(TILE, q.dtype), new_places()


@kernel
def _probabilities(
    q: Array, shape: Shape, tails: Array, thresholds: Array, below: bool, inclusive: bool,
    tile: Array, values: Array, places: Places, out: Array,
) -> None:  # fmt: skip
    for start in range(0, len(q), TILE):
        cases = slice(start, start + TILE)
        load_tile(q[cases], tile)
        asked, chances = thresholds[cases], out[cases]
        for k in range(asked.shape[1]):
            for i in range(len(asked)):
                values[i] = asked[i, k]
            probits(tile, shape, tails[cases], values[: len(asked)], inclusive, places)
            for i in range(len(asked)):
                chances[i, k] = normal_cdf(places.at[i] if below else -places.at[i])


def _fill_extrapolated(q: Array, thresholds: Array, out: Array) -> None:
    q = tidy(q)
    np.logical_or(thresholds < q[:, :1], thresholds > q[:, -1:], out=out)


def _fill_events(below: bool, observed: Array, thresholds: Array, out: Array) -> None:
    out[:] = (np.less if below else np.greater)(observed[:, None], thresholds)
    out[~np.isfinite(observed[:, None] + thresholds)] = np.nan


@kernel
def _apply_corrections(
    fitted: Array, raw: Array, coefficients: Array, asked: Array, out: Array
) -> None:
    """Correct the probabilities `out` in place.

    `raw` holds those at the `fitted` thresholds. Those and the `asked` ones are signed so that
    the probability falls as they rise.
    """
    count = len(fitted)
    new = np.empty(count)
    for i in range(len(out)):
        if np.isnan(raw[i, 0]):
            continue
        for k in range(count):
            a, b, c = coefficients[i, 3 * k], coefficients[i, 3 * k + 1], coefficients[i, 3 * k + 2]
            value, place = beta_map(raw[i, k], a, b, c), k
            while place and new[place - 1] < value:  # maps fitted apart can cross
                new[place], place = new[place - 1], place - 1
            new[place] = value
        for j in range(out.shape[1]):
            t, p, k = asked[i, j], out[i, j], 0
            while k < count and (fitted[k] < t or (fitted[k] == t and p <= raw[i, k])):
                k += 1
            start, new_start = (raw[i, k - 1], new[k - 1]) if k else (1.0, 1.0)
            end, new_end = (raw[i, k], new[k]) if k < count else (0.0, 0.0)
            if start > end:
                left = min(max((p - end) / (start - end), 0.0), 1.0)
            elif 0 < k < count:
                left = (fitted[k] - t) / (fitted[k] - fitted[k - 1])
            else:
                left = 1.0 if k == 0 or t == fitted[k - 1] else 0.0
            out[i, j] = new_end + left * (new_start - new_end) if p == p else p
