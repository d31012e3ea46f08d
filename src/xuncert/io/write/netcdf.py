"""NetCDF-4, written by all workers at once.

HDF5 allows one writer, and a writer that dies can spoil the file. So the library only lays the file
out, with each array contiguous, and workers then put their chunks' bytes in place without it.
"""

from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK, NetCDF4DataStore

from xuncert.blocks import Plan, run
from xuncert.io.write.cf import cf_dataset
from xuncert.io.write.slabs import Slab, stored
from xuncert.io.write.targets import Labelled, StrPath, require_room, staged

_SMALL = 1 << 20
"""Arrays in memory with fewer values than this are simply handed to the library."""


def to_netcdf(obj: Labelled, path: StrPath) -> list[Path]:
    """Save `obj` as one CF NetCDF file."""
    return run(write_netcdf(obj, path))


def write_netcdf(obj: Labelled, path: StrPath) -> Plan[list[Path]]:
    """`to_netcdf` as a plan of one pass, or of none if `obj` is in memory."""
    ds = _with_text_as_characters(cf_dataset(obj))
    with staged(path, obj) as draft:
        require_room(draft, ds.nbytes + (1 << 16))
        arrays = _laid_out(ds, draft)
        writes = [stored(arrays[name], slab.put) for name, slab in _slabs(draft, arrays).items()]
        if any(write is not None for write in writes):
            yield writes
    return [Path(path)]


def _with_text_as_characters(ds: xr.Dataset) -> xr.Dataset:
    """With NetCDF-4's strings in it, a file that is opened again while open can crash HDF5."""
    for variable in ds.variables.values():
        if variable.dtype.kind in "OUT" and "dtype" not in variable.encoding:  # dates have one
            variable.encoding["dtype"] = "S1"
    return ds


class _Reserver:
    """Stands in for xarray's array writer, and waits until every variable is defined.

    A write after a definition makes the library save all of the file's metadata again.
    """

    def __init__(self) -> None:
        self._pairs: list[tuple[Any, Any]] = []

    def add(self, source: Any, target: Any, region: object = None) -> None:
        self._pairs.append((source, target))

    def write(self) -> dict[str, Any]:
        """Write the small arrays. Reserve the room of the large ones, and return those."""
        large = {}
        for source, target in self._pairs:
            small = isinstance(source, np.ndarray) and source.size < _SMALL
            if small or source.dtype.kind not in "iuf":
                target[...] = np.asarray(source)
            else:
                target[(-1,) * source.ndim] = 0
                large[target.variable_name] = source
        return large


def _laid_out(ds: xr.Dataset, path: Path) -> dict[str, Any]:
    """Write all of the file but its large arrays, and return those, encoded."""
    import netCDF4

    reserver = _Reserver()
    try:
        # The C library is not thread-safe, and other threads may be reading inputs with it.
        with NETCDF4_PYTHON_LOCK, netCDF4.Dataset(path, "w") as file:
            file.set_fill_off()
            store = NetCDF4DataStore(file, mode="w", lock=False)
            ds.dump_to_store(store, writer=reserver)
            return reserver.write()
    except RuntimeError as error:
        raise OSError(str(error)) from error


def _slabs(path: Path, arrays: dict[str, Any]) -> dict[str, Slab]:
    if not arrays:
        return {}
    import h5py

    with h5py.File(path, locking=False) as file:
        # NetCDF renames a variable that shares its name with a dim without being its coordinate.
        found = {name: file.get(f"_nc4_non_coord_{name}", file[name]) for name in arrays}
        return {n: Slab(path, a.id.get_offset(), a.shape, a.dtype) for n, a in found.items()}
