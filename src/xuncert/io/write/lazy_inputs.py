"""Find out, without reading any data, whether an xarray object still reads files, and which."""

import io
import os
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
import xarray as xr
from pandas.api.extensions import ExtensionArray
from xarray.backends import BackendArray
from xarray.core.indexing import LazilyIndexedArray

from xuncert.cube.dims import as_dataset
from xuncert.io.urls import Location, Url, locate

_READERS = (BackendArray, LazilyIndexedArray)
"""The two classes from which xarray's guide to backends builds a lazy variable."""


def chunk_if_lazy(variable: xr.Variable) -> xr.Variable:
    """Chunk a variable that is still on disk, so that it is never loaded whole."""
    if variable.chunks is None and not _is_in_memory(variable):
        return variable.chunk("auto")
    return variable


def input_paths(obj: xr.Dataset | xr.DataArray) -> set[Location]:
    """The files that `obj` came from or still reads, with links resolved."""
    variables = as_dataset(obj).variables.values()
    names = [part.encoding.get("source") for part in (obj, *variables)]
    names += obj.encoding.get("sources", ())
    readers: list[object] = [
        _without_attrs(variable)  # a path in an attribute is no input
        for variable in variables
        if variable.chunks is None and not isinstance(variable, xr.IndexVariable)
    ]
    graph: Any = obj.__dask_graph__()  # type: ignore[no-untyped-call]
    if graph:
        readers += [graph.layers[name] for name, uses in graph.dependencies.items() if not uses]
    names += filter(_is_path, set(_find_within(readers, (str, Path, Url))))
    return {locate(name).resolve() for name in names if isinstance(name, str | Location)}


def _is_in_memory(variable: xr.Variable) -> bool:
    bare = xr.Variable(variable.dims, variable)
    if _find_within(bare, _READERS):
        return False
    return isinstance(variable.data, np.ndarray | ExtensionArray)


def _without_attrs(variable: xr.Variable) -> xr.Variable:
    copy = variable.copy(deep=False)
    copy.attrs = {}
    return copy


def _is_path(obj: object) -> bool:
    if not isinstance(obj, str):
        return True
    return ("." in obj or os.sep in obj) and os.path.exists(obj)  # noqa: PTH110, never raises


def _find_within(obj: object, types: tuple[type, ...]) -> list[Any]:
    """The instances of `types` that `obj` holds, at any depth.

    Backends have no common attribute to follow, so pickling does the walk. Arrays are skipped.
    """
    finder = _Finder(types)
    finder.dump(obj)
    return finder.found


class _Finder(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, types: tuple[type, ...]) -> None:
        super().__init__(io.BytesIO())
        self.types = types
        self.found: list[Any] = []

    def persistent_id(self, obj: object) -> int | None:
        if isinstance(obj, self.types):
            self.found.append(obj)
            return 0
        return 0 if isinstance(obj, np.ndarray) else None
