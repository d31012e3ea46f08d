"""Give grid cells and sites their neighbours, by putting both on a raster."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr
from dask.base import optimize

from xuncert.blocks import is_lazy, map_cases
from xuncert.cube.dims import ORDER
from xuncert.cube.distribution import drop_distribution_coords
from xuncert.cube.grid import is_geographic, map_axis
from xuncert.cube.windows import map_windows
from xuncert.stats.smoothing import Neighbourhoods
from xuncert.typing import Array

_MapFunction = Callable[[Array, Neighbourhoods], Array]
_MOST_CELLS_PER_SITE = 16


class RasterIndex(NamedTuple):
    """On a grid, the raster row of each `y` and the column of each `x`. At sites, both per site."""

    rows: Array
    columns: Array


def with_map(ds: xr.Dataset) -> xr.Dataset:
    """Give an index, one gauge, or one row or cell of a grid the dims of a map, of size 1."""
    is_on_grid = "site" not in ds.coords and {"y", "x"} & {*ds.dims, *ds.coords}
    wanted = ["y", "x"] if is_on_grid and "site" not in ds.dims else ["site"]
    if not (missing := [dim for dim in wanted if dim not in ds.dims]):
        return ds
    return (
        drop_distribution_coords(ds)
        .expand_dims(missing)
        .transpose(*ORDER, ..., missing_dims="ignore")
    )


def index_raster(ds: xr.Dataset) -> RasterIndex | None:
    """Put the places on a raster, in map order. Return None if sites lack their coordinates."""
    if "site" not in ds.dims:
        return RasterIndex(*(np.argsort(map_axis(ds, name).order) for name in ("y", "x")))
    if not all(name in ds.coords and ds[name].dims == ("site",) for name in ("y", "x")):
        return None
    axes = (map_axis(ds, name) for name in ("y", "x"))
    points = np.column_stack([axis.centres[np.argsort(axis.order)] for axis in axes])
    if not np.isfinite(points).all():
        return None
    if is_geographic(ds):
        points[:, 1] *= np.cos(np.radians(points[:, 0].mean()))
    points -= points.min(0)
    return RasterIndex(*np.floor(points.T / _choose_cell_size(points) + 0.499).astype(np.int32))


def neighbours_of(ds: xr.Dataset, site_raster: RasterIndex | None) -> Neighbourhoods:
    """The neighbourhoods of all the places of a map, flattened."""
    raster = site_raster if "site" in ds.dims else index_raster(ds)
    if raster is None:
        return Neighbourhoods()
    return Neighbourhoods(*(raster if "site" in ds.dims else np.ix_(*raster)))


def map_neighbourhoods(
    function: _MapFunction, stack: xr.DataArray, raster: RasterIndex | None, halo: int, size: int
) -> xr.Variable:
    """Apply a function that needs each place's neighbours to every map in `stack`.

    Args:
        function: Takes `(inputs, places)` values, which are NaN beyond the edge of the grid, and
            their neighbourhoods. Returns `(outputs, places)`.
        stack: Has the inputs along the dim `field`. The result has the outputs along that dim.
        raster: With None, no place has neighbours.
        halo: How many cells away `function` looks.
        size: The number of outputs.
    """
    if "site" not in stack.dims:
        plane = partial(_apply_on_grid, function, halo, raster is not None)
        maps = map_windows(plane, stack, halo=halo, core="field", size=size, dtype=stack.dtype)
        return maps.variable
    sites = stack.sizes["site"]
    flat = xr.DataArray(stack.variable.stack(values=("site", "field")))
    fill = partial(_apply_at_sites, function, Neighbourhoods(*raster or ()), sites)
    maps = map_cases(fill, flat, dtype=stack.dtype, core=["values"], out_core={"out": sites * size})
    return maps.variable.unstack(out={"site": sites, "field": size})


def unshare_reads(array: xr.DataArray) -> xr.DataArray:
    """Return the same values, from dask tasks that each read their own copy of the input.

    If another computation shared an input chunk with `map_neighbourhoods`, dask would keep that
    chunk in memory until all the chunks around it had been read.
    """
    if not is_lazy(array):
        return array
    meta = np.empty((0,) * array.ndim, array.dtype)
    (fused,) = optimize(array.data.map_blocks(np.asarray, meta=meta))
    return array.copy(deep=False, data=fused)


def _choose_cell_size(points: Array) -> float:
    """Aim at one site per cell, unless clusters that are far apart would make the raster huge."""
    from scipy.spatial import KDTree

    distinct = np.unique(points, axis=0)
    if len(distinct) < 2:
        return 1.0
    sample = distinct[:: max(1, len(distinct) // 2000)]
    spacing = np.median(KDTree(distinct).query(sample, [min(4, len(distinct))])[0])
    most_cells = max(_MOST_CELLS_PER_SITE * len(points), 4096)
    extent = points.max(0)
    return float(max(spacing, np.sqrt(extent.prod() / most_cells), extent.max() / most_cells))


def _apply_on_grid(function: _MapFunction, halo: int, has_neighbours: bool, plane: Array) -> Array:
    """Apply it to one `(y, x, field)` plane. Empty margins are cut off first, to save time."""
    filled = ~np.isnan(plane[..., 0])
    kept, inner = [], []
    for length, used in zip(filled.shape, (filled.max(1), filled.max(0)), strict=True):
        start, end = halo * (not used[:halo].any()), halo * (not used[length - halo :].any())
        kept.append(slice(start, length - end))
        inner.append(slice(halo - start, length - halo - start))
    values = np.ascontiguousarray(np.moveaxis(plane[*kept], -1, 0))
    cells = np.indices(values.shape[1:], sparse=True) if has_neighbours else ()
    out = function(values.reshape(len(values), -1), Neighbourhoods(*cells))
    return np.moveaxis(out.reshape(-1, *values.shape[1:])[:, *inner], 0, -1)


def _apply_at_sites(
    function: _MapFunction, neighbours: Neighbourhoods, sites: int, maps: Array, out: Array
) -> None:
    for row, result in zip(maps, out, strict=True):
        result[:] = function(np.ascontiguousarray(row.reshape(sites, -1).T), neighbours).T.ravel()
