"""Put a file's variables into dask, in chunks that suit both the file and the kernels."""

import math
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from xuncert.cube.intake.names import NODATA
from xuncert.io.read.faults import reading
from xuncert.io.read.formats import Part
from xuncert.stats.jit import Array

CHUNK_BYTES = 32 << 20
_MOST_BYTES = 4 * CHUNK_BYTES
"""Beyond this a chunk is cut, even though a chunk on disk is then read more than once."""
_GROWN = ("x", "y", "site", "init")
_STEPPED = ("step", "valid_time")


class Reader:
    """One variable of a file, as dask reads it. It pickles as a path and the way to decode."""

    def __init__(self, variable: xr.Variable, path: Path, form: str) -> None:
        self.variable, self.path, self.form = variable, path, form
        self.shape, self.dtype, self.ndim = variable.shape, variable.dtype, variable.ndim

    def __getitem__(self, key: Any) -> Array:
        with reading(self.path, self.form):
            values = self.variable[key].values
        if values.dtype.kind == "f" and values.size and _may_hold_nodata(values):
            return np.where(np.isin(values, np.array(NODATA, values.dtype)), np.nan, values)
        return values


def chunked(part: Part, main: Hashable, siblings: int, chunks: Mapping[str, int]) -> xr.Dataset:
    """The part with its data in dask, all chunked like `main`, and its coordinates in memory.

    `siblings` is the number of variables like `main` that will be stacked into one chunk.
    """
    import dask.array as da
    from dask.base import tokenize

    ds, path, form, _ = part
    sizes = {**chunk_sizes(ds.variables[main], siblings), **chunks}
    state = path.stat()
    with reading(path, form):
        result = ds.assign_coords(
            {
                name: c.compute()
                for name, c in ds.coords.variables.items()
                if name not in ds.xindexes
            }
        )
    scalars = {name: c.values for name, c in result.coords.items() if not c.ndim}
    for name in ds.data_vars:
        variable = ds.variables[name]
        cuts = tuple(sizes.get(dim, -1) for dim in variable.dims)
        if variable.dtype.kind in "fiub" and variable.ndim:
            token = tokenize(
                path,
                state.st_mtime_ns,
                state.st_size,
                name,
                variable.sizes,
                cuts,
                scalars,
                part.name,
            )
            data = da.from_array(
                Reader(variable, path, form),
                cuts,
                name=f"read-{token}",
                fancy=False,
                meta=np.empty((0,) * variable.ndim, variable.dtype),
            )
        else:
            with reading(path, form):
                data = variable.values
        kept = {key: variable.encoding[key] for key in ["grid_mapping"] if key in variable.encoding}
        result[name] = xr.Variable(
            variable.dims, data, variable.attrs, kept | {"source": str(path)}
        )
    return result


def chunk_sizes(variable: xr.Variable, siblings: int = 1) -> dict[Hashable, int]:
    """Whole chunks of the file, about 32 MB together, with all levels and as few steps as can be."""
    sizes = dict(variable.sizes)
    value_bytes = max(variable.dtype.itemsize, 4) * siblings
    if math.prod(sizes.values()) * value_bytes <= CHUNK_BYTES:
        return sizes
    on_disk = variable.encoding.get("preferred_chunks") or {}
    chunks = {
        dim: min(size, int(np.max(on_disk.get(dim, 1)))) if dim in _GROWN + _STEPPED else size
        for dim, size in sizes.items()
    }

    def size_in_bytes() -> int:
        return math.prod(chunks.values()) * value_bytes

    for dim in (dim for dim in (*_STEPPED, *reversed(_GROWN)) if dim in chunks):
        if size_in_bytes() > _MOST_BYTES:
            chunks[dim] = math.ceil(chunks[dim] / math.ceil(size_in_bytes() / _MOST_BYTES))
    for dim in (dim for dim in _GROWN if dim in chunks):
        units = math.ceil(sizes[dim] / chunks[dim])
        parts = max(1, round(units / max(1, CHUNK_BYTES / size_in_bytes())))
        chunks[dim] = min(sizes[dim], chunks[dim] * math.ceil(units / parts))
    return chunks


def _may_hold_nodata(values: Array) -> bool:
    lowest, highest = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
    return bool(lowest <= NODATA[0] or highest > 1e36)
