"""Open a NetCDF file safely, even if it is open elsewhere in the process.

HDF5 shares a file among its handles. If the file has string variables, closing one handle leaves
the others with a stale pointer, and the process crashes (netcdf4-python issue 1444). HDF5 never
shares a file in memory, so a file with strings is memory-mapped, for one read at a time. A remote
NetCDF-4 file is opened for each read too, and only the bytes that are needed are fetched.
"""

import contextlib
import gc
import mmap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import AbstractDataStore, BackendArray, H5NetCDFStore, NetCDF4DataStore
from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK
from xarray.core import indexing

from xuncert.io.urls import Location, Url

NETCDF_LOCK = NETCDF4_PYTHON_LOCK
"""xarray's lock on the C library. It has no public name, but no other lock keeps its reads out."""
_SMALL = 1 << 16
"""Arrays with no more values than this are read as the file is opened."""


def open_netcdf(path: Location, **options: Any) -> xr.Dataset:
    """Open a NetCDF file as `xr.open_dataset` does, with the same options."""
    if not (isinstance(path, Url) and path.serves_parts and _is_hdf5(path)):
        path = Path(path).absolute()
        if not _has_strings(path):
            return xr.open_dataset(path, engine="netcdf4", **options)
    with _open_unshared(path) as file:
        store = _UnsharedStore(path, file)
    return xr.open_dataset(store, **options)


def _open_unshared(path: Location) -> contextlib.AbstractContextManager[Any]:
    return _open_remote(path) if isinstance(path, Url) else _open_mapped(path)


@contextlib.contextmanager
def _open_remote(url: Url) -> Iterator[Any]:
    """Open the file with the garbage collector paused.

    h5py holds its lock while it waits for fsspec's thread. If that thread then collected one of
    h5py's objects, it would wait for the lock, and neither would go on.
    """
    import h5netcdf

    with url.open("rb") as raw, NETCDF_LOCK:
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            with h5netcdf.File(raw, "r", decode_vlen_strings=True, phony_dims="sort") as file:
                yield file
        finally:
            if was_collecting:
                gc.enable()


@contextlib.contextmanager
def _open_mapped(path: Path) -> Iterator[Any]:
    """Open the file through a memory map, or directly if `ulimit -v` leaves no room for one.

    Either way, the lock ensures that xuncert never has two handles on the file at once.
    """
    import netCDF4

    with NETCDF_LOCK:
        memory: Any = None
        with path.open("rb") as raw, contextlib.suppress(OSError):
            memory = mmap.mmap(raw.fileno(), 0, access=mmap.ACCESS_READ)
        with netCDF4.Dataset(path, memory=memory) as file:
            file.set_auto_maskandscale(False)
            yield file


def _is_hdf5(path: Location) -> bool:
    with path.open("rb") as raw:
        return raw.read(4) == b"\x89HDF"


def _has_strings(path: Path) -> bool:
    """Look through a Python file object, which HDF5 does not share either."""
    import h5py

    def is_string(_: str, item: Any) -> bool | None:  # None continues the visit
        return (isinstance(item, h5py.Dataset) and item.dtype == object) or None

    if not _is_hdf5(path):
        return False
    with path.open("rb") as raw, NETCDF_LOCK, h5py.File(raw) as file:
        return bool(file.visititems(is_string))


class _UnsharedStore(AbstractDataStore):
    """A file's undecoded variables and attributes, with no open handle."""

    def __init__(self, path: Location, file: Any) -> None:
        backend: Any = H5NetCDFStore if isinstance(path, Url) else NetCDF4DataStore
        variables, self._attrs = backend(file, lock=False).load()
        self._variables = dict(variables)
        for name, old in variables.items():
            if old.size <= _SMALL or old.dtype.kind not in "iuf":
                old.load()
            else:
                data = indexing.LazilyIndexedArray(_UnsharedArray(path, name, old))
                self._variables[name] = xr.Variable(old.dims, data, old.attrs, old.encoding)

    def load(self) -> tuple[Any, Any]:
        return self._variables, self._attrs


class _UnsharedArray(BackendArray):
    """A large variable, which opens the file for each read."""

    def __init__(self, path: Location, name: str, like: xr.Variable) -> None:
        self.path, self.name, self.shape, self.dtype = path, name, like.shape, like.dtype

    def __getitem__(self, key: Any) -> Any:
        kinds = indexing.IndexingSupport
        support = kinds.OUTER_1VECTOR if isinstance(self.path, Url) else kinds.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def _read(self, key: Any) -> Any:
        with _open_unshared(self.path) as file:
            return np.asarray(file.variables[self.name][key])
