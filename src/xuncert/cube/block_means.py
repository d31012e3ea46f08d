"""Coarsen a map to the means of blocks of cells, chunk by chunk."""

import numpy as np
import xarray as xr

from xuncert.blocks import Plan, compute
from xuncert.typing import Array

_CELLS_AT_ONCE = 2048


def block_means(maps: xr.Variable, rows: Array, columns: Array) -> Plan[Array]:
    """Compute the mean of the finite values in each block, over the last two dims.

    Args:
        maps: The values, which may be in memory, on disk or in dask.
        rows, columns: The block that each row and each column belongs to.
    """
    import dask.array as da

    if maps.chunks is None:
        leading = dict.fromkeys(maps.dims[:-2], 1)
        maps = maps.chunk(leading | dict.fromkeys(maps.dims[-2:], _CELLS_AT_ONCE))
    data, index = maps.data, tuple(range(maps.ndim))
    blocks = {index[-2]: rows, index[-1]: columns}
    runs, labels = {}, []
    for axis, each in blocks.items():
        per_chunk = np.split(each, np.cumsum(data.chunks[axis])[:-1])
        runs[axis] = [part[_starts(part)] for part in per_chunk]
        labels += [da.from_array(each, (data.chunks[axis],)), (axis,)]
    sizes = {axis: tuple(map(len, each)) for axis, each in runs.items()}
    lazy = da.blockwise(
        _sums, (*index, -1), data, index, *labels,
        new_axes={-1: 2}, adjust_chunks=sizes, meta=np.empty((0,) * (maps.ndim + 1)),
    )  # fmt: skip
    parts = yield from compute(lazy)
    for axis in runs:
        order = np.argsort(block := np.concatenate(runs[axis]), kind="stable")
        parts = np.add.reduceat(parts.take(order, axis), _starts(block[order]), axis)
    with np.errstate(invalid="ignore"):
        return np.asarray(parts[..., 0] / parts[..., 1])


def _starts(blocks: Array) -> Array:
    return np.flatnonzero(np.diff(blocks, prepend=-1))


def _sums(chunk: Array, rows: Array, columns: Array) -> Array:
    """The sum and the count of the finite values, for each run of rows and of columns."""

    def sum_runs(values: Array) -> Array:
        across = np.add.reduceat(values, _starts(columns), -1, np.float64)
        return np.add.reduceat(across, _starts(rows), -2)

    known = np.isfinite(chunk)
    return np.stack([sum_runs(np.where(known, chunk, 0)), sum_runs(known)], -1)
