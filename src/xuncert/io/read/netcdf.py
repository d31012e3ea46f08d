"""Open a NetCDF file so that it may be open elsewhere in the process too.

HDF5 shares a file among its handles. If the file has variables of strings, closing one handle
leaves the others with a stale pointer, and the process crashes. A file in memory is never shared,
so such a file is mapped into memory, for one read at a time.
"""

import contextlib
import mmap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import AbstractDataStore, BackendArray
from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK, NetCDF4DataStore
from xarray.core import indexing

_SMALL = 1 << 16
"""Arrays with no more values than this are read as the file is opened."""


def open_netcdf(path: Path, **options: Any) -> xr.Dataset:
    """`xr.open_dataset`, with those options."""
    with path.open("rb") as file:
        is_hdf5 = file.read(4) == b"\x89HDF"
    if is_hdf5:
        with _mapped(path) as file:
            store = _Unshared(path, file) if _has_strings(file) else None
        if store is not None:
            return xr.open_dataset(store, **options)
    return xr.open_dataset(path, engine="netcdf4", **options)


@contextlib.contextmanager
def _mapped(path: Path) -> Iterator[Any]:
    import netCDF4

    with path.open("rb") as raw:
        memory: Any = mmap.mmap(raw.fileno(), 0, access=mmap.ACCESS_READ)
    with NETCDF4_PYTHON_LOCK, netCDF4.Dataset(path, memory=memory) as file:
        yield file


def _has_strings(group: Any) -> bool:
    own = any(variable.dtype is str for variable in group.variables.values())
    return own or any(map(_has_strings, group.groups.values()))


class _Unshared(AbstractDataStore):
    """A file's content, undecoded, which holds no handle."""

    def __init__(self, path: Path, file: Any) -> None:
        variables, self._attrs = NetCDF4DataStore(file, lock=False).load()
        self._variables = dict(variables)
        for name, old in variables.items():
            if old.size <= _SMALL or old.dtype.kind not in "iuf":
                old.load()
            else:
                data = indexing.LazilyIndexedArray(_Array(path.absolute(), name, old))
                self._variables[name] = xr.Variable(old.dims, data, old.attrs, old.encoding)

    def load(self) -> tuple[Any, Any]:
        return self._variables, self._attrs


class _Array(BackendArray):
    def __init__(self, path: Path, name: str, like: xr.Variable) -> None:
        self.path, self.name, self.shape, self.dtype = path, name, like.shape, like.dtype

    def __getitem__(self, key: Any) -> Any:
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def _read(self, key: Any) -> Any:
        with _mapped(self.path) as file:
            file.set_auto_maskandscale(False)
            return np.asarray(file.variables[self.name][key])
