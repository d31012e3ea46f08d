"""`conformal`: add to each level the matching order statistic of observed minus that quantile.

The offsets are in the data's units. Scaled by the spread, they blow up wherever the raw forecast
is very sure of itself, which is where it is most wrong.
"""

import math
from functools import partial

import numpy as np
import xarray as xr

from xuncert.blocks import Plan, map_cases
from xuncert.calibration.history import History
from xuncert.calibration.method import Fitted
from xuncert.calibration.options import FitOptions
from xuncert.cube.bounds import Bounds
from xuncert.cube.levels import exactly, levels_of
from xuncert.errors import TooFewCasesError
from xuncert.products.labels import units_attr
from xuncert.stats.jit import Array, kernel, lean_kernel
from xuncert.stats.order import order_statistics
from xuncert.stats.rows import clamp, is_tidy, tidy, tidy_in_place

_TILE = 512


def fit(history: History, options: FitOptions, bounds: Bounds) -> Plan[Fitted]:
    forecast, levels = history.source["forecast"], levels_of(history.source)
    fractions = [exactly(level) for level in levels]

    def outward_rank(column: int, count: int) -> int:
        position = (count + 1) * fractions[column]
        return math.floor(position) if levels[column] < 0.5 else math.ceil(position)

    found = yield from order_statistics(
        partial(_errors, np.sign(levels - 0.5)),
        forecast,
        history.observed,
        columns=len(levels),
        rank=outward_rank,
        by=["step"],
    )
    if (short := found["value"].isnull().any("column")).any():
        step = int(short.values.argmax())
        rarest = min(fractions, key=lambda level: min(level, 1 - level))
        raise TooFewCasesError(
            f"Step {found.indexes['step'][step]} has {int(found['count'][step, 0])} cases, but "
            f"{math.ceil(1 / min(rarest, 1 - rarest)) - 1} cases are needed for the level "
            f"{float(rarest):g}. Use a longer history, or drop the outer levels with at_levels()."
        )
    named = {"long_name": "offset added to each quantile"} | units_attr(forecast)
    return Fitted(xr.Dataset({"offset": (("step", "quantile"), found["value"].values, named)}))


def apply(ds: xr.Dataset, calibration: xr.Dataset, bounds: Bounds) -> xr.DataArray:
    forecast = ds["forecast"]
    offsets = calibration["offset"].transpose("step", "quantile").values.astype(forecast.dtype)
    steps = xr.DataArray(np.arange(len(offsets), dtype=np.int32), dims="step")
    width = {"quantile": ds.sizes["quantile"]}
    fill = partial(_shift, offsets, bounds)
    return map_cases(fill, forecast, steps, dtype=forecast.dtype, out_core=width)


def _errors(outwards: Array, q: Array, observed: Array) -> Array:
    out = np.empty(q.shape[::-1], q.dtype)
    _rounded_errors(tidy(q), observed, outwards.astype(q.dtype), np.finfo(q.dtype).eps, out)
    return out


@kernel
def _rounded_errors(q: Array, y: Array, outwards: Array, epsilon: float, out: Array) -> None:
    """Observed minus each quantile, moved a hair outwards where adding it back would fall short."""
    rounded = q.dtype.type
    for start in range(0, len(q), _TILE):
        rows, observed = q[start : start + _TILE], y[start : start + _TILE]
        for j in range(q.shape[1]):
            side, column = outwards[j], out[j, start : start + _TILE]
            for i in range(len(rows)):
                column[i] = rows[i, j]
            for i in range(len(rows)):  # on its own, over adjacent values, this loop vectorises
                error = rounded(observed[i] - column[i])
                hair = rounded(side * epsilon * (abs(observed[i]) + abs(error)))
                error += hair if (column[i] + error - observed[i]) * side < 0 else rounded(0)
                column[i] = error if abs(error) < rounded(np.inf) else rounded(np.nan)


def _shift(offsets: Array, bounds: Bounds, q: Array, steps: Array, out: Array) -> None:
    _add(tidy(q), offsets, steps, *bounds, out)
    if not is_tidy(out):
        tidy_in_place(out)


@lean_kernel
def _add(q: Array, offsets: Array, steps: Array, lower: float, upper: float, out: Array) -> None:
    for i in range(len(q)):
        for j in range(q.shape[1]):
            out[i, j] = clamp(q[i, j] + offsets[steps[i], j], lower, upper)
