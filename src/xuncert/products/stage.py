"""The second stage of a calibration: a map on the probability at each of a few thresholds.

A calibrated forecast carries each map as three coordinates, so that they follow it through
selection, joining and saving. Between and beyond those thresholds, the correction is interpolated
along the forecast's own probabilities. So any threshold gives the same answer alone as among
others, and a higher one never gives a higher chance of exceeding it.
"""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import xarray as xr

from xuncert.blocks import is_lazy
from xuncert.cube.carried import carried_coords
from xuncert.cube.distribution import TAILS, uses_coordinates
from xuncert.cube.units import converted, units_of
from xuncert.products.labels import units_attr
from xuncert.stats.jit import Array, kernel
from xuncert.stats.logistic import IDENTITY, beta_map


class Stage(NamedTuple):
    """Maps in the order of falling probability, on the side that is asked about.

    Attributes:
        thresholds: In the forecast's units and precision.
        below: The side that the maps were fitted on, which settles where a point mass counts.
        coefficients: Of `stats.logistic.beta_map`, three per threshold along `coefficient`.
    """

    thresholds: Array
    below: bool
    coefficients: xr.DataArray


def stage_coords(coefficients: xr.DataArray) -> dict[Hashable, xr.Variable]:
    """The coordinates that carry a calibration's `stage_coefficients`."""
    thresholds = coefficients["threshold"]
    values = coefficients.transpose("threshold", "coefficient", "step").values.astype(np.float32)
    attrs = {"relation": coefficients.attrs["relation"]}
    attrs |= {f"threshold_{key}": units for key, units in units_attr(thresholds).items()}
    return {
        f"stage{k + 1}_{letter}": xr.Variable(
            "step",
            values[k, j],
            {"long_name": f"{letter} of the map at a threshold", "threshold": threshold} | attrs,
        )
        for k, threshold in enumerate(thresholds.values.tolist())
        for j, letter in enumerate("abc")
    }


def stage_of(forecast: xr.DataArray, below: bool) -> Stage | None:
    """None if the forecast carries no map that changes anything."""
    stems = {str(name)[:-2] for name in carried_coords(forecast) if name not in TAILS}
    if not stems or not uses_coordinates(forecast):
        return None
    at = {stem: _threshold_of(forecast, forecast.coords[f"{stem}_a"]) for stem in stems}
    order = sorted(stems, key=at.__getitem__, reverse=below)
    fitted_below = forecast.coords[f"{order[0]}_a"].attrs["relation"] == "<"
    rows = []
    for stem in order:
        a, b, c = (forecast.coords[f"{stem}_{letter}"].variable for letter in "abc")
        rows += [a, b, c] if below == fitted_below else [b, a, -c]
    coefficients = xr.DataArray(xr.Variable.concat(rows, "coefficient").astype(np.float32))
    if not is_lazy(coefficients) and np.equal(coefficients.values.T, IDENTITY * len(order)).all():
        return None
    return Stage(np.array([at[stem] for stem in order], forecast.dtype), fitted_below, coefficients)


def _threshold_of(forecast: xr.DataArray, coordinate: xr.DataArray) -> float:
    attrs = coordinate.attrs
    units = {"units": attrs["threshold_units"]} if "threshold_units" in attrs else {}
    threshold = xr.DataArray(float(attrs["threshold"]), attrs=units)
    return float(converted(threshold, units_of(forecast), "The fitted threshold"))


@kernel
def correct(fitted: Array, raw: Array, coefficients: Array, asked: Array, out: Array) -> None:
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
