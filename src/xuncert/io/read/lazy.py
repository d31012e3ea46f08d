"""Wrap a file's variables in dask arrays, with chunks that suit both the file and the kernels."""

import math
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from xuncert.cube.dims import space_dims
from xuncert.cube.distribution import distribution_coords
from xuncert.cube.missing import UNSCREENED, file_screen, float_type, storage_of, undeclared
from xuncert.io.read.errors import translate_read_errors
from xuncert.io.read.parts import FilePart
from xuncert.io.urls import Location, Url
from xuncert.stats.jit import kernel
from xuncert.stats.rows import to_rows
from xuncert.typing import Array

CHUNK_BYTES = 32 << 20
_MOST_BYTES = 4 * CHUNK_BYTES
"""A larger chunk is split, even though a chunk on disk is then read more than once."""
_INITS = 5
"""A chunk leaves room for this many inits, so that per-cell sums over inits take less memory."""
_GROWING_DIMS = ("x", "y", "site", "init")
_STEP_DIMS = ("step", "valid_time")


class VariableReader:
    """One variable of a file, for dask to read. With `mask`, as floats with NaN where missing."""

    def __init__(
        self,
        variable: xr.Variable,
        path: Location,
        form: str,
        mask: bool = True,
        nodata: float | None = None,
    ) -> None:
        self.variable, self.path, self.form = variable, path, form
        self.screen = file_screen(variable, path.name, nodata) if mask else None
        self.shape, self.ndim = variable.shape, variable.ndim
        self.dtype = float_type(variable.dtype) if mask else variable.dtype

    def __getitem__(self, key: Any) -> Array:
        with translate_read_errors(self.path, self.form):
            if isinstance(self.path, Url):
                self.path.restore_copy()
            values = self.variable[key].values
        if self.screen is None:
            return values
        values, dims = self.screen(values.astype(self.dtype, copy=False)), self.variable.dims
        if "quantile" in dims[:-1] and values.ndim == self.ndim:
            return _move_axis_innermost(values, dims.index("quantile"))
        return values


def _move_axis_innermost(values: Array, axis: int) -> Array:
    """Copy the array so that `axis` is last in memory. Otherwise every kernel would copy it."""
    shape = values.shape
    columns = np.require(values, values.dtype.char, ["C", "W"])
    columns = columns.reshape(math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :]))
    rows = np.empty(columns.swapaxes(1, 2).shape, columns.dtype)
    _transpose(columns, rows)
    return np.moveaxis(rows.reshape(*shape[:axis], *shape[axis + 1 :], shape[axis]), -1, axis)


@kernel
def _transpose(columns: Array, rows: Array) -> None:
    for k in range(len(rows)):
        to_rows(rows[k], columns[k])


def chunk_part(
    part: FilePart,
    main: Hashable,
    siblings: int,
    chunks: Mapping[str, int],
    nodata: float | None = None,
) -> xr.Dataset:
    """Return the part with its data in dask, chunked like the variable `main`.

    Coordinates are loaded, except a calibrated forecast's checksum, which has a value per case.
    `siblings` is the number of variables like `main` that will be stacked into one chunk.
    Integers other than `main` may be ids or classes, so they are left to `as_floats`.
    """
    ds = part.ds
    sizes = chunk_sizes(ds.variables[main], siblings) | dict(chunks.items())
    numeric = [name for name, v in ds.data_vars.items() if v.dtype.kind in "fiub" and v.ndim]
    per_cell = [name for name in distribution_coords(ds) if space_dims(ds[name])]
    with translate_read_errors(part.path, part.form):
        rest = ds.drop_vars([*numeric, *per_cell]).compute()
    selection = {name: v.values for name, v in rest.coords.variables.items() if not v.ndim}
    floats = {name for name in numeric if name == main or ds.variables[name].dtype.kind == "f"}
    lazy = {
        name: _in_dask(part, name, sizes, selection, name in floats, nodata)
        for name in (*numeric, *per_cell)
    }
    return rest.assign(lazy).set_coords(per_cell)[list(ds.variables)]


def _in_dask(
    part: FilePart,
    name: Hashable,
    sizes: Mapping[Hashable, int],
    selection: object,
    mask: bool,
    nodata: float | None,
) -> xr.Variable:
    import dask.array as da
    from dask.base import tokenize

    variable = part.ds.variables[name]
    cuts = tuple(sizes.get(dim, -1) for dim in variable.dims)
    content = (_file_token(part.path), part.name, name, selection, mask, nodata)
    reader = VariableReader(variable, part.path, part.form, mask, nodata)
    data = da.from_array(
        reader,
        cuts,
        name=f"read-{tokenize(content, variable.shape, cuts)}",
        fancy=False,
        meta=np.empty((0,) * variable.ndim, reader.dtype),
    )
    # A calibrated forecast's checksum allows for the rounding of packed values.
    keys = ["grid_mapping", *(["scale_factor"] if distribution_coords(part.ds) else [])]
    kept = {key: variable.encoding[key] for key in keys if key in variable.encoding}
    if name in part.ds.data_vars:  # the rest of the rule waits for the hints, in `as_floats`
        kept[UNSCREENED] = storage_of(variable)
    attrs = undeclared(variable.attrs) if mask else variable.attrs
    return xr.Variable(variable.dims, data, attrs, kept)


def _file_token(path: Location) -> object:
    """What tells dask that two arrays come from the same state of the same file."""
    if isinstance(path, Url):
        return path.token()
    state = path.stat()
    return path, state.st_mtime_ns, state.st_size


def chunk_sizes(variable: xr.Variable, siblings: int = 1) -> dict[Hashable, int]:
    """Choose chunks of about 32 MB: whole chunks of the file, all levels and the fewest steps."""
    sizes = dict(variable.sizes)
    value_bytes = max(variable.dtype.itemsize, 4) * siblings
    if math.prod(sizes.values()) * value_bytes <= CHUNK_BYTES:
        return sizes
    on_disk = variable.encoding.get("preferred_chunks") or {}
    chunks = {
        dim: min(size, int(np.max(on_disk.get(dim, 1))))
        if dim in _GROWING_DIMS + _STEP_DIMS
        else size
        for dim, size in sizes.items()
    }

    def size_in_bytes() -> int:
        return math.prod(chunks.values()) * value_bytes

    for dim in (dim for dim in (*_STEP_DIMS, *reversed(_GROWING_DIMS)) if dim in chunks):
        if size_in_bytes() > _MOST_BYTES:
            chunks[dim] = math.ceil(chunks[dim] / math.ceil(size_in_bytes() / _MOST_BYTES))
    for dim in (dim for dim in (*_GROWING_DIMS, *_STEP_DIMS) if dim in chunks):
        units = math.ceil(sizes[dim] / chunks[dim])
        to_come = 1 if dim == "init" else min(sizes.get("init", 1), _INITS) / chunks.get("init", 1)
        parts = max(1, round(units / max(1, CHUNK_BYTES / size_in_bytes() / max(1, to_come))))
        chunks[dim] = min(sizes[dim], chunks[dim] * math.ceil(units / parts))
    return chunks
