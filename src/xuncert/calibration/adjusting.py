"""Stretch each step's quantiles about the median and shift them, as the simple methods all do."""

from functools import partial

import numpy as np
import xarray as xr

from xuncert.blocks import map_cases
from xuncert.cube.bounds import Bounds
from xuncert.cube.levels import levels_of
from xuncert.stats.distribution import Position, between, position_of
from xuncert.stats.jit import Array, lean_kernel
from xuncert.stats.rows import TILE, clamp, load, mend, tile_for
from xuncert.stats.transpose import to_rows


def adjusted(
    forecast: xr.DataArray, bounds: Bounds, factors: Array | float = 1, offsets: Array | float = 0
) -> xr.DataArray:
    """`median + factor * (forecast - median) + offset`, sorted and within the bounds.

    There is a factor per step, and an offset per step and level.
    """
    shape = forecast.sizes["step"], forecast.sizes["quantile"]
    rules = np.full(shape[0], factors, np.float64), np.full(shape, offsets, np.float64)
    fill = partial(_fill, position_of(0.5, levels_of(forecast)), *rules, bounds)
    steps = xr.DataArray(np.arange(shape[0], dtype=np.int32), dims="step")
    return map_cases(fill, forecast, steps, dtype=forecast.dtype, out_core={"quantile": shape[1]})


def _fill(
    median: Position, factors: Array, offsets: Array, bounds: Bounds,
    q: Array, steps: Array, out: Array,
) -> None:  # fmt: skip
    runs = np.concatenate([[0], np.flatnonzero(steps[1:] != steps[:-1]) + 1, [len(steps)]])
    _adjust(q, steps, runs, *median, factors, offsets, *bounds, tile_for(q), np.empty(TILE), out)


@lean_kernel
def _adjust(
    q: Array, steps: Array, runs: Array, index: int, share: float, factors: Array, offsets: Array,
    lower: float, upper: float, tile: Array, pivots: Array, out: Array,
) -> None:  # fmt: skip
    least, most, rows = tile.dtype.type(lower), tile.dtype.type(upper), tile.T
    for run in range(len(runs) - 1):
        for start in range(runs[run], runs[run + 1], TILE):
            count, step = min(TILE, runs[run + 1] - start), steps[start]
            load(q[start : start + count], tile)
            factor = factors[step]
            for i in range(count):  # a factor of 1 must change no digit
                pivots[i] = 0.0 if factor == 1 else between(rows, i, index, share)
            for j in range(len(tile)):
                column, offset = tile[j], offsets[step, j]
                for i in range(count):
                    value = pivots[i] + factor * (column[i] - pivots[i]) + offset
                    column[i] = clamp(tile.dtype.type(value), least, most)
            mend(tile, count)
            to_rows(out[start : start + count], tile)
