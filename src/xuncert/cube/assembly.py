"""Put together variables that are known to share their labels.

`assign` and `assign_coords` align and merge all that an object holds, which takes longer than a
kernel does on a small grid. Here only the sizes are checked.
"""

from collections.abc import Collection, Hashable, Mapping
from typing import Any

import xarray as xr
from xarray.indexes import PandasIndex

Variables = Mapping[Any, xr.Variable]


def extended(
    ds: xr.Dataset,
    variables: Variables | None = None,
    coords: Variables | None = None,
    attrs: Mapping[Any, Any] | None = None,
    without: Collection[Hashable] = (),
) -> xr.Dataset:
    """`ds` without some variables, and with others added or replaced."""
    own = {name: v for name, v in ds.variables.items() if name not in without}
    whole = _coordinates(ds, own, {**(variables or {}), **(coords or {})}).to_dataset()
    data = [name for name in (*ds.data_vars, *(variables or {})) if name in whole.variables]
    result = whole.reset_coords([name for name in data if name not in whole.dims])
    result.attrs, result.encoding = {**ds.attrs, **(attrs or {})}, ds.encoding
    return result


def with_coords(array: xr.DataArray, coords: Variables) -> xr.DataArray:
    """`array` with coordinates added or replaced."""
    whole = _coordinates(array, array.coords.variables, coords)
    return xr.DataArray(
        array.variable.copy(deep=False),
        dict(whole.variables),
        name=array.name,
        indexes=dict(whole.xindexes),
        fastpath=True,
    )


def _coordinates(
    source: xr.Dataset | xr.DataArray, own: Variables, new: Variables
) -> xr.Coordinates:
    indexes = {k: index for k, index in source.xindexes.items() if k in own and k not in new}
    for name, variable in new.items():
        if variable.dims == (name,):
            indexes[name] = PandasIndex(variable.to_index(), name, variable.dtype)
    return xr.Coordinates({**own, **new}, indexes)
