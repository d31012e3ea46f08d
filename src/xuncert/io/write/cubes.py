"""Write a cube as NetCDF-4 or Zarr, from all workers at once and without a lock.

HDF5 allows one writer, and a writer that dies can corrupt the file. So the NetCDF library only
lays the file out, with each array contiguous, and workers write their chunks' bytes directly.
Zarr has a file per chunk, which the worker that computed the chunk writes.
"""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import NetCDF4DataStore

from xuncert.blocks import Plan, run
from xuncert.errors import OutputError
from xuncert.io.read.netcdf import NETCDF_LOCK
from xuncert.io.urls import ZARR_MARKS, Location, StorageOptions, Url, locate
from xuncert.io.write.cf import cf_dataset
from xuncert.io.write.chunk_writes import Corner, DiskArray, write_chunks
from xuncert.io.write.remote import as_output_error, copy_files, remote_draft
from xuncert.io.write.targets import (
    Labelled,
    StrPath,
    absolute_path,
    atomic_write,
    draft_folder,
    refuse_inputs,
    require_room,
)
from xuncert.typing import Array

_SMALL = 1 << 20
"""Arrays in memory with fewer values than this are simply handed to the library."""
_PutInto = Callable[[str], Callable[[Array, Corner], None]]
"""From an array's name to the function that stores a chunk of it."""


def to_netcdf(obj: Labelled, path: StrPath) -> list[Path]:
    """Save `obj` as one CF NetCDF file."""
    return run(write_netcdf(obj, path))


def write_netcdf(obj: Labelled, path: StrPath) -> Plan[list[Path]]:
    """`to_netcdf` as a plan of one pass, or of none if `obj` is in memory."""
    ds = _with_text_as_characters(cf_dataset(obj))
    with atomic_write(path, obj) as draft:
        require_room(draft, ds.nbytes + (1 << 16))
        arrays = _write_layout(ds, draft)
        targets = _locate_arrays(draft, arrays)
        writes = [write_chunks(arrays[name], target.put) for name, target in targets.items()]
        if any(write is not None for write in writes):
            yield writes
    return [Path(path)]


def _with_text_as_characters(ds: xr.Dataset) -> xr.Dataset:
    """Store text as character arrays. Reopening an open file with strings can crash HDF5."""
    for variable in ds.variables.values():
        if variable.dtype.kind in "OUT" and "dtype" not in variable.encoding:  # dates have one
            variable.encoding["dtype"] = "S1"
    return ds


class _DeferredWriter:
    """A replacement for xarray's array writer that waits until every variable is defined.

    A write after a definition makes the library save all of the file's metadata again.
    """

    def __init__(self) -> None:
        self._pairs: list[tuple[Any, Any]] = []

    def add(self, source: Any, target: Any, region: object = None) -> None:
        self._pairs.append((source, target))

    def write(self) -> dict[str, Any]:
        """Write the small arrays. Allocate space for the large ones, and return them by name."""
        large = {}
        for source, target in self._pairs:
            small = isinstance(source, np.ndarray) and source.size < _SMALL
            if small or source.dtype.kind not in "iuf":
                target[...] = np.asarray(source)
            else:
                target[(-1,) * source.ndim] = 0
                large[target.variable_name] = source
        return large


def _write_layout(ds: xr.Dataset, path: Path) -> dict[str, Any]:
    """Write the whole file except its large arrays, and return those arrays, encoded."""
    import netCDF4

    writer = _DeferredWriter()
    try:
        # The C library is not thread-safe, and other threads may be reading inputs with it.
        with NETCDF_LOCK, netCDF4.Dataset(path, "w") as file:
            file.set_fill_off()
            store = NetCDF4DataStore(file, mode="w", lock=False)
            ds.dump_to_store(store, writer=writer)
            return writer.write()
    except RuntimeError as error:
        raise OSError(str(error)) from error


def _locate_arrays(path: Path, arrays: dict[str, Any]) -> dict[str, DiskArray]:
    """Find the byte offset at which each array starts in the file."""
    if not arrays:
        return {}
    import h5py

    with h5py.File(path, locking=False) as file:
        # NetCDF renames a variable that shares its name with a dim without being its coordinate.
        found = {name: file.get(f"_nc4_non_coord_{name}", file[name]) for name in arrays}
        return {n: DiskArray(path, a.id.get_offset(), a.shape, a.dtype) for n, a in found.items()}


def to_zarr(obj: Labelled, path: StrPath, storage_options: StorageOptions = None) -> list[Location]:
    """Save `obj` as a Zarr store with CF metadata, in format 2, which every reader opens."""
    return run(write_zarr(obj, locate(path, storage_options)))


def write_zarr(obj: Labelled, path: StrPath) -> Plan[list[Location]]:
    """`to_zarr` as a plan of one pass, or of none if `obj` is in memory."""
    ds, place = cf_dataset(obj), locate(path)
    lazy = {name: _chunk_evenly(v) for name, v in ds.variables.items() if v.chunks is not None}
    for name, variable in lazy.items():
        ds.variables[name].data = variable.data
    draft = (
        _remote_store(ds, place, obj) if isinstance(place, Url) else _local_store(ds, place, obj)
    )
    with draft as put_into:
        if lazy:
            yield [write_chunks(v.data, put_into(str(name))) for name, v in lazy.items()]
    return [place]


def _write_all_but_chunks(ds: xr.Dataset, folder: Path) -> Any:
    """Write the metadata and the arrays that are in memory, and return the store."""
    from xuncert.io.write.draft_store import DraftStore

    store: Any = DraftStore(folder)
    ds.to_zarr(store, compute=False, zarr_format=2, consolidated=True)
    return store


@contextlib.contextmanager
def _local_store(ds: xr.Dataset, path: Path, source: Labelled) -> Iterator[_PutInto]:
    import zarr

    _refuse_other_folder(absolute_path(path))
    with atomic_write(path, source) as draft:
        arrays = zarr.open_group(_write_all_but_chunks(ds, draft), mode="r+")
        yield lambda name: partial(_put_chunk, arrays[name])


@contextlib.contextmanager
def _remote_store(ds: xr.Dataset, url: Url, source: Labelled) -> Iterator[_PutInto]:
    import zarr

    from xuncert.io.urls.zarr_store import UrlStore

    with remote_draft(url) as draft:
        refuse_inputs([url], source)
        # The outer folder is private to the user. The inner one shuts out late writes when it goes.
        with (
            tempfile.TemporaryDirectory() as name,
            draft_folder(Path(name), Path(name)) as local,
            as_output_error(url),
        ):
            _write_all_but_chunks(ds, folder := local / "draft")
            files = (file for file in folder.rglob("*") if file.is_file())
            copy_files(folder, draft, [file.relative_to(folder).as_posix() for file in files])
            arrays = zarr.open_group(UrlStore(draft, read_only=False), mode="r+", zarr_format=2)
        yield lambda name: partial(_put_remote_chunk, url, arrays[name])


def _put_chunk(array: Any, values: Array, corner: Corner) -> None:
    array[tuple(slice(i, i + n) for i, n in zip(corner, values.shape, strict=True))] = values


def _put_remote_chunk(url: Url, array: Any, values: Array, corner: Corner) -> None:
    with as_output_error(url):
        _put_chunk(array, values, corner)


def _chunk_evenly(variable: xr.Variable) -> xr.Variable:
    """Rechunk to equal sizes, as Zarr requires. Equal chunks keep their dask keys."""
    return variable.chunk({dim: max(sizes) for dim, sizes in variable.chunksizes.items()})


def _refuse_other_folder(path: Path) -> None:
    names = {entry.name for entry in path.iterdir()} if path.is_dir() else set()
    if names and names.isdisjoint(ZARR_MARKS):
        raise OutputError(
            f"{path} is a folder with other files in it, and a Zarr store would replace them. "
            f"Name the store itself, as in {path / 'forecast.zarr'}."
        )
