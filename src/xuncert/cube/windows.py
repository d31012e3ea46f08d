"""Apply a function over a moving window of cells, chunk by chunk."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike

from xuncert.blocks import is_lazy, on_threads, thread_count
from xuncert.cube.grid import map_axis
from xuncert.typing import Array

Margin = tuple[int, int]
Function = Callable[..., Array]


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

    `function` gets the plane in map order with a margin of `halo` cells, NaN beyond the grid's
    edge. It returns `(y, x, size)` without the margin. The result's last dim is called `field`.
    """
    axes = {name: map_axis(field, name) for name in ("y", "x")}
    shuffled = {name: a.order for name, a in axes.items() if (np.abs(np.diff(a.order)) != 1).any()}
    ordered = field.isel(shuffled).transpose(..., "y", "x", core)
    planes = partial(_apply_to_planes, function, halo, size, dtype)
    if is_lazy(field):
        data = _map_overlap(planes, ordered, halo, axes["x"].wraps, size, dtype)
    else:
        data = planes(ordered.values, [(halo, halo)] * 2, axes["x"].wraps, thread_count())
    coords = ordered.isel({core: 0}, drop=True).coords
    result = xr.DataArray(data, coords, (*ordered.dims[:-1], "field"))
    return result.isel({name: np.argsort(order) for name, order in shuffled.items()})


def _map_overlap(
    planes: Function, field: xr.DataArray, halo: int, wraps: bool, size: int, dtype: Any
) -> Any:
    """Take margins from neighbouring chunks. At the grid's edge, each task pads its own chunk."""
    import dask.array as da

    whole = [dim for dim in ("y", "x") if field.sizes[dim] <= 2 * halo] + [field.dims[-1]]
    data = field.chunk(dict.fromkeys(whole, -1)).data
    y, x = data.ndim - 3, data.ndim - 2
    depth = {axis: halo * (data.numblocks[axis] > 1) for axis in (y, x)}
    is_ring = wraps and depth[x] > 0
    padded = da.overlap.overlap(data, depth, {y: "none", x: "periodic" if is_ring else "none"})
    margins = [_margins(padded.numblocks[axis], halo, is_ring and axis == x) for axis in (y, x)]
    inner = (
        tuple(n + sum(own) - 2 * halo for n, own in zip(sizes, along, strict=True))
        for sizes, along in zip(padded.chunks[y:-1], margins, strict=True)
    )
    block = partial(_apply_to_chunk, planes, margins, wraps and not is_ring)
    chunks = (*padded.chunks[:y], *inner, (size,))
    meta = np.empty((0,) * data.ndim, dtype)
    return padded.map_blocks(block, chunks=chunks, meta=meta, token="windows")


def _margins(chunks: int, halo: int, is_ring: bool) -> list[Margin]:
    """Return the padding that each chunk along an axis still needs, before and after."""
    lacking = 0 if is_ring else halo
    return [(lacking * (k == 0), lacking * (k == chunks - 1)) for k in range(chunks)]


def _apply_to_chunk(
    planes: Function, margins: list[list[Margin]], wraps: bool, block: Array, block_id: Any = ()
) -> Array:
    own = [along[k] for along, k in zip(margins, block_id[-3:-1], strict=True)]
    return planes(block, own, wraps)


def _apply_to_planes(
    function: Function,
    halo: int,
    size: int,
    dtype: DTypeLike,
    block: Array,
    margins: list[Margin],
    wraps: bool,
    threads: int = 1,
) -> Array:
    extent = [
        n + sum(margin) - 2 * halo for n, margin in zip(block.shape[-3:-1], margins, strict=True)
    ]
    out = np.empty((*block.shape[:-3], *extent, size), dtype)

    def fill(index: tuple[int, ...]) -> None:
        rows, columns = margins
        plane = block[index]
        if wraps:
            plane, columns = np.pad(plane, [(0, 0), columns, (0, 0)], "wrap"), (0, 0)
        plane = np.pad(plane, [rows, columns, (0, 0)], constant_values=np.nan)
        out[index] = function(np.ascontiguousarray(plane))

    on_threads(fill, list(np.ndindex(block.shape[:-3])), threads)
    return out
