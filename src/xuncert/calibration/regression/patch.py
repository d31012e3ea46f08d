"""The part of a history that coefficients are learnt from: all of it, or windows of a large map.

This bounds the fit's time and memory. The windows are spread evenly over the observed places,
in the order of the map, so neither chunks nor the direction of an axis can change them.
"""

from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from xuncert.blocks import Plan, computed, is_lazy, together
from xuncert.calibration.history import History
from xuncert.calibration.predictors import predictors_of
from xuncert.calibration.regression.places import Raster, raster_of
from xuncert.calibration.regression.terms import HALO
from xuncert.cube.dims import space_dims
from xuncert.stats.jit import Array
from xuncert.stats.rows import tidy
from xuncert.stats.smoothing import Neighbourhoods

MOST_VALUES = 12_000_000
_MOST_PLACES, _LEAST_PLACES = 50_000, 64
_WINDOWS, _WIDEST = 12, 64
_EMPTY_CELLS = 8
"""The windows' area may be this many times the number of places wanted."""
_SIDE_OF_BLOCKS = 3
BLOCKS = _SIDE_OF_BLOCKS**2


class Choice(NamedTuple):
    """Which places are in the patch.

    Attributes:
        flat: Their flat positions on the map's dims.
        near: Their neighbourhoods within the patch.
        block: A part of the map for each, 0..BLOCKS - 1.
        raster: Of the whole map, if the patch has neighbourhoods.
        located: The places of the whole map that have observations.
    """

    flat: Array
    near: Neighbourhoods
    block: Array
    raster: Raster | None
    located: xr.DataArray


class Patch(NamedTuple):
    """The history at the chosen places, as `(init, step, place)`.

    `observed` is NaN wherever the fit may not use a case.
    """

    places: Choice
    forecast: Array
    observed: Array
    predictors: dict[str, Array]


def patch_of(history: History) -> Plan[Patch]:
    """One pass over the chunks that hold the patch, after one over any observations with gaps."""
    ds, space = history.source, space_dims(history.source["forecast"])
    located = yield from _located(history)
    per_place = history.known.size * (ds.sizes["quantile"] + 1)
    wanted = int(np.clip(MOST_VALUES // per_place, _LEAST_PLACES, _MOST_PLACES))
    places = _choose(located.transpose(*space), raster_of(ds), wanted)
    extra = predictors_of(ds)
    arrays = ds["forecast"], ds["observed"], *extra.values()
    forecast, observed, *fields = yield from together(
        *(_gathered(array, ds, places.flat) for array in arrays)
    )
    forecast = tidy(np.ascontiguousarray(forecast))
    usable = np.isfinite(observed) & np.isfinite(forecast[..., 0])
    usable &= history.known.values.reshape(*observed.shape[:2], 1)
    predictors = dict(zip(extra, fields, strict=True))
    return Patch(places, forecast, np.where(usable, observed, np.nan), predictors)


def _located(history: History) -> Plan[xr.DataArray]:
    """The places that have observations. One complete map of them settles that without a pass."""
    observed = history.observed
    others = [dim for dim in observed.dims if dim not in space_dims(observed)]
    like = observed.isel(dict.fromkeys(others, 0), drop=True)
    if history.places is None and (history.counts.values[history.known.values] == like.size).any():
        return like.copy(data=np.ones(like.shape, bool))
    return (yield from computed((abs(observed) < np.inf).any(others)))


def _gathered(array: xr.DataArray, ds: xr.Dataset, index: Array) -> Plan[Array]:
    """As `(init, step, place[, quantile])`. Fits that ask for the same places share one copy."""
    space = space_dims(ds["forecast"])
    positions = np.unravel_index(index, [ds.sizes[dim] for dim in space])
    points = {dim: xr.Variable("place", at) for dim, at in zip(space, positions, strict=True)}
    sizes = {"init": ds.sizes.get("init", 1), "step": ds.sizes["step"], "place": len(index)}
    sizes |= {"quantile": ds.sizes["quantile"]} if "quantile" in array.dims else {}
    picked = array.variable.isel(points, missing_dims="ignore")
    data: Any = picked.data
    if is_lazy(array):
        data = yield from computed(data.rechunk(-1).to_delayed(optimize_graph=False).item())
    return np.asarray(xr.Variable(picked.dims, data).set_dims(sizes).values)


def _choose(located: xr.DataArray, raster: Raster | None, wanted: int) -> Choice:
    index = np.flatnonzero(located.values)
    if raster is None:
        index = _thinned(index, wanted)
        block = np.arange(len(index)) * BLOCKS // len(index)
        return Choice(index, Neighbourhoods(), block, None, located)
    at = np.unravel_index(index, located.shape)
    rows, columns = raster.rows[at[0]].astype(np.int32), raster.columns[at[-1]].astype(np.int32)
    rows, columns = rows - rows.min(), columns - columns.min()
    area = (int(rows.max()) + 1) * (int(columns.max()) + 1)
    if len(index) <= wanted and area <= _EMPTY_CELLS * wanted:
        kept = np.lexsort((columns, rows))
        near = Neighbourhoods(rows[kept], columns[kept])
    else:
        kept, near = _in_windows(rows, columns, wanted)
        if len(kept) < min(len(index), wanted / 8):  # stations too far apart to be neighbours
            kept, near = _thinned(np.lexsort((columns, rows)), wanted), Neighbourhoods()
            raster = None
    block = _thirds(rows[kept]) * _SIDE_OF_BLOCKS + _thirds(columns[kept])
    return Choice(index[kept], near, block, raster, located)


def _in_windows(rows: Array, columns: Array, wanted: int) -> tuple[Array, Neighbourhoods]:
    """Squares of the raster, drawn in proportion to their places and laid out one below another."""
    side = int(np.clip(np.sqrt(wanted / _WINDOWS), 4, _WIDEST))
    squares = (rows // side).astype(np.int64) * (int(columns.max()) // side + 1) + columns // side
    counts = np.bincount(squares)
    typical = (counts**2).sum() / len(rows)
    number = int(np.clip(wanted / typical, _WINDOWS, _EMPTY_CELLS * wanted / side**2))
    marks = (np.arange(number) + np.random.default_rng(0).random(number)) * len(rows) / number
    drawn = np.unique(np.searchsorted(counts.cumsum(), marks, "right"))
    kept = np.flatnonzero(np.isin(squares, drawn))
    kept = _thinned(kept[np.lexsort((columns[kept], rows[kept], squares[kept]))], 2 * wanted)
    top = np.searchsorted(drawn, squares[kept]) * (side + HALO)
    return kept, Neighbourhoods(top + rows[kept] % side, columns[kept] % side)


def _thinned(items: Array, most: int) -> Array:
    return items[:: -(-len(items) // most)]


def _thirds(positions: Array) -> Array:
    cuts = np.quantile(positions, np.arange(1, _SIDE_OF_BLOCKS) / _SIDE_OF_BLOCKS)
    return np.searchsorted(cuts, positions)
