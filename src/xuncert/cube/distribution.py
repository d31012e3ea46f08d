"""A forecast as the interpolated distribution: its shape, its tails, and other levels of it."""

from collections.abc import Iterable
from functools import partial

import numpy as np
import xarray as xr

from xuncert.blocks import map_cases
from xuncert.cube.bounds import carried_bounds, likely_bounds
from xuncert.cube.dims import quantiles_of
from xuncert.cube.levels import checked_levels, find_level, levels_of
from xuncert.stats.distribution import Shape, position_of, quantiles_at, shape_of
from xuncert.stats.jit import Array, lean_kernel
from xuncert.stats.rows import TILE, load, tile_for
from xuncert.stats.transpose import to_rows

CORE = ("quantile", "side")
"""The core dims of a forecast and its tails."""
TAILS = ("lower_tail", "upper_tail")
"""The coordinates, along `step`, in which a calibrated forecast carries its tail weights."""
UNCORRECTED = "ignores_calibration_coordinates"
"""The attribute of a forecast that only shares a Dataset with those: `forecast_raw` has it."""


def uses_coordinates(forecast: xr.DataArray) -> bool:
    """Whether the tails and maps among the forecast's coordinates, if any, are its own."""
    return UNCORRECTED not in forecast.attrs


def distribution_of(forecast: xr.DataArray) -> tuple[Shape, xr.DataArray]:
    """What kernels need beside the quantiles: the shape, and the tail weights along `side`."""
    shape = shape_of(levels_of(forecast), *carried_bounds(forecast))
    if TAILS[0] not in forecast.coords or not uses_coordinates(forecast):
        return shape, xr.DataArray(np.zeros(2, np.float32), dims="side")
    sides = [forecast[name].variable.astype(np.float32) for name in TAILS]
    return shape, xr.DataArray(xr.Variable.concat(sides, "side"))


def at_levels(ds: xr.Dataset, levels: float | Iterable[float]) -> xr.Dataset:
    """The forecast at other quantile levels, interpolated in probit space."""
    quantiles_of(ds, "at_levels()")
    wanted = checked_levels(levels)
    moved = {
        name: _at_levels(array, wanted)
        for name, array in ds.data_vars.items()
        if "quantile" in array.dims
    }
    return ds.drop_dims("quantile").assign(moved).assign_coords(quantile=wanted)


def median_of(forecast: xr.DataArray) -> xr.DataArray:
    """The 0.5 quantile, interpolated where the forecast lacks that level."""
    return _at_levels(forecast, np.array([0.5])).isel(quantile=0)


def _at_levels(forecast: xr.DataArray, wanted: Array) -> xr.DataArray:
    levels = levels_of(forecast)
    snapped = [level if (i := find_level(levels, level)) is None else levels[i] for level in wanted]
    indices, shares = map(np.array, zip(*(position_of(p, levels) for p in snapped), strict=True))
    shape, tails = distribution_of(forecast)
    fill = partial(_interpolate, shape, likely_bounds(forecast).lower, indices, shares)
    result = map_cases(
        fill, forecast, tails, dtype=forecast.dtype, core=CORE, out_core={"quantile": len(wanted)}
    )
    return result.assign_attrs(forecast.attrs)


def _interpolate(
    shape: Shape, floor: float, indices: Array, shares: Array, q: Array, tails: Array, out: Array
) -> None:
    _quantiles(q, shape, tails, floor, indices, shares, tile_for(q), tile_for(out), out)


@lean_kernel
def _quantiles(
    q: Array, shape: Shape, tails: Array, floor: float, indices: Array, shares: Array,
    tile: Array, new: Array, out: Array,
) -> None:  # fmt: skip
    lowest = tile[0]
    for start in range(0, len(q), TILE):
        cases = slice(start, start + TILE)
        load(q[cases], tile)
        own = tails[cases]
        for k in range(len(indices)):
            column = new[k]
            quantiles_at(tile, shape, own, indices[k], shares[k], column)
            for i in range(len(own)):  # a row of raw rain gains no negative value
                column[i] = floor if (column[i] < floor) & (lowest[i] >= floor) else column[i]
        to_rows(out[cases], new)
