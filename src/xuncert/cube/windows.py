"""Run a function over neighbourhoods on the map, with no seam at chunk edges or at 0/360."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike

from xuncert.blocks import is_lazy, on_threads, thread_count
from xuncert.cube.grid import map_axis
from xuncert.stats.jit import Array


def map_windows(
    function: Callable[[Array], Array],
    field: xr.DataArray,
    *,
    halo: int,
    core: str,
    size: int,
    dtype: DTypeLike,
) -> xr.DataArray:
    """Apply `function` to each `(y, x, core)` plane of a float field.

    It gets the plane in map order with a margin of `halo` cells, NaN beyond the grid's edge, and
    returns `(y, x, size)` without the margin. That last dim of the result is called `field`.
    """
    axes = {name: map_axis(field, name) for name in ("y", "x")}
    shuffled = {name: a.order for name, a in axes.items() if (np.abs(np.diff(a.order)) != 1).any()}
    ordered = field.isel(shuffled).transpose(..., "y", "x", core)
    planes = partial(_each_plane, function, halo, size, dtype)
    if is_lazy(field):
        data = _overlapped(planes, ordered, halo, axes["x"].wraps, size, dtype)
    else:
        data = planes(ordered.values, (halo, halo), axes["x"].wraps, thread_count())
    coords = ordered.isel({core: 0}, drop=True).coords
    result = xr.DataArray(data, coords, (*ordered.dims[:-1], "field"))
    return result.isel({name: np.argsort(order) for name, order in shuffled.items()})


def _overlapped(
    planes: Callable[..., Array], field: xr.DataArray, halo: int, wraps: bool, size: int, dtype: Any
) -> Any:
    """Dask lends the margins along an axis in several chunks; along another, the task pads."""
    import dask.array as da

    whole = [dim for dim in ("y", "x") if field.sizes[dim] <= 2 * halo] + [field.dims[-1]]
    data = field.chunk(dict.fromkeys(whole, -1)).data
    y, x = data.ndim - 3, data.ndim - 2
    depth = {axis: halo * (data.numblocks[axis] > 1) for axis in (y, x)}
    padded = da.overlap.overlap(data, depth, {y: np.nan, x: "periodic" if wraps else np.nan})
    inner = [tuple(n - 2 * depth.get(axis, 0) for n in c) for axis, c in enumerate(padded.chunks)]
    block = partial(planes, margins=(halo - depth[y], halo - depth[x]), wraps=wraps)
    meta = np.empty((0,) * data.ndim, dtype)
    return padded.map_blocks(block, chunks=(*inner[:-1], (size,)), meta=meta, token="windows")


def _each_plane(
    function: Callable[[Array], Array],
    halo: int,
    size: int,
    dtype: DTypeLike,
    block: Array,
    margins: tuple[int, int],
    wraps: bool,
    threads: int = 1,
) -> Array:
    extent = [
        n + 2 * (margin - halo) for n, margin in zip(block.shape[-3:-1], margins, strict=True)
    ]
    out = np.empty((*block.shape[:-3], *extent, size), dtype)

    def fill(index: tuple[int, ...]) -> None:
        rows, columns = margins
        plane = block[index]
        if wraps:
            plane, columns = np.pad(plane, [(0, 0), (columns, columns), (0, 0)], "wrap"), 0
        plane = np.pad(plane, [(rows, rows), (columns, columns), (0, 0)], constant_values=np.nan)
        out[index] = function(np.ascontiguousarray(plane))

    on_threads(fill, list(np.ndindex(block.shape[:-3])), threads)
    return out
