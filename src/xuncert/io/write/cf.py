"""Prepare a Dataset for NetCDF or Zarr: CF attributes, and georeferencing that GDAL reads."""

import contextlib
import json
import re
from collections.abc import Hashable, Mapping
from datetime import UTC, datetime
from importlib.metadata import version
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr

from xuncert.cube.crs import cf_attrs, grid_mappings
from xuncert.cube.dims import as_dataset
from xuncert.cube.grid import map_axis
from xuncert.cube.kinds import is_calibration
from xuncert.cube.periods import EDGES, START, UNKNOWN, with_cell_method
from xuncert.cube.times import label_type
from xuncert.errors import OutputError
from xuncert.io.given_axes import record_given_axis
from xuncert.io.write.lazy_inputs import chunk_if_lazy
from xuncert.io.write.place import Place, place_of, raster_of
from xuncert.io.write.targets import Labelled

_Variables = dict[Hashable, xr.Variable]
_VERSION = version("xuncert")
_LEADING = ("init", "threshold", "quantile")
_LONG_NAMES = {
    "init": "time at which the forecast was issued",
    "step": "forecast step",
    "quantile": "quantile level",
    "member": "ensemble member",
    "forecast": "forecast quantiles",
    "forecast_raw": "forecast quantiles before calibration",
    "evaluation": "what scores on these cases are evidence of",
}
_BOUNDS = "valid_time_bnds"
_OVER_PERIOD = (
    "forecast",
    "forecast_raw",
    "observed",
    "probability",
    "probability_raw",
    "exceedance",
)
_STALE = {
    *("_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned", "actual_range"),
    *("valid_range", "valid_min", "valid_max", "coordinates", "grid_mapping", "GeoTransform"),
    "standard_name_vocabulary",
}
_REFERENCES = ("bounds", "climatology", "ancillary_variables", "cell_measures")


def cf_dataset(obj: Labelled) -> xr.Dataset:
    """Return `obj` with `y, x` last, CF attributes, a CRS on every map, and a fresh encoding."""
    ds = _with_time_bounds(as_dataset(obj))
    place = place_of(ds)
    stacked = [d for d in ds.dims if d in ds.xindexes and ds.xindexes.is_multi(d)]
    ds = ds.reset_index(stacked) if stacked else ds
    variables = {name: _with_cf_attrs(name, v, ds) for name, v in ds.variables.items()}
    coords = {name: variables[name] for name in ds.coords}
    maps = {name: variables[name] for name in ds.data_vars}
    if place is not None:
        _georeference(maps, coords, ds, place)
    result = xr.Dataset(maps, coords, _global_attrs(ds))
    if place is not None and place.is_grid:
        result = _in_map_order(result, place)
    for name, variable in result.variables.items():
        variable.encoding |= _encoding(variable, name in result.coords)
    if _BOUNDS in result.variables:
        _encode_like_bounds(result.variables["valid_time"], result.variables[_BOUNDS])
    return result.rename(names) if (names := _new_names(result)) else result


def _with_time_bounds(ds: xr.Dataset) -> xr.Dataset:
    """State the periods as CF does: as bounds of the valid time, and in `cell_methods`."""
    valid, start = (ds.coords.variables.get(name) for name in ("valid_time", START))
    if valid is None or start is None or "method" not in start.attrs:
        return ds
    if not _holds_times(valid) or not set(start.dims) <= set(valid.dims):
        return ds
    edges = [ds.variables[name].set_dims(valid.sizes).values for name in EDGES]
    attrs = valid.attrs | {"standard_name": "time", "bounds": _BOUNDS}
    ds = ds.drop_vars(EDGES).assign_coords(valid_time=(valid.dims, valid.values, attrs))
    method, stated = start.attrs["method"], {}
    if method != UNKNOWN:
        names = [name for name in _OVER_PERIOD if name in ds]
        stated = {n: ds[n].assign_attrs(with_cell_method(ds[n].attrs, method)) for n in names}
    return ds.assign(stated | {_BOUNDS: ((*valid.dims, "bnds"), np.stack(edges, axis=-1))})


def _encode_like_bounds(time: xr.Variable, bounds: xr.Variable) -> None:
    """CF wants a time and its bounds in the same units, and the bounds without attributes."""
    for variable in (time, bounds):
        variable.encoding |= {"units": "seconds since 1970-01-01", "_FillValue": None}
    bounds.attrs = {}
    bounds.encoding["coordinates"] = None


def _new_names(ds: xr.Dataset) -> dict[Hashable, str]:
    """Replace names that no file can hold, such as `a/b`. `long_name` keeps the old name."""
    names, new = dict.fromkeys([*ds.variables, *ds.dims]), {}
    for name in [name for name in names if _legal_name(name) != name]:
        candidate = _legal_name(name)
        while candidate in names:
            candidate += "_"
        names[candidate], new[name] = None, candidate
    return new


def _legal_name(name: Hashable) -> str:
    return re.sub(r"^\W|[/\\\x00-\x1f\x7f]|\s$|^$", "_", str(name))


def _with_cf_attrs(name: Hashable, variable: xr.Variable, ds: xr.Dataset) -> xr.Variable:
    attrs = _storable_attrs({k: v for k, v in variable.attrs.items() if k not in _STALE})
    for key in _REFERENCES:
        named = {word for word in str(attrs.get(key, "")).split() if not word.endswith(":")}
        if not named <= ds.variables.keys():
            del attrs[key]
    if _holds_times(variable):  # xarray will write its own
        attrs = {key: value for key, value in attrs.items() if key not in ("units", "calendar")}
    attrs.setdefault("long_name", _LONG_NAMES.get(str(name), str(name).replace("_", " ")))
    chunkable = variable.dtype.kind in "biuf" and variable.ndim and variable.size
    data = chunk_if_lazy(variable).data if chunkable else variable.values
    return xr.Variable(variable.dims, data, attrs)


def _holds_times(variable: xr.Variable) -> bool:
    is_cftime = variable.dtype == object and label_type(variable.values) == "dates"
    return variable.dtype.kind in "Mm" or is_cftime


def _encoding(variable: xr.Variable, is_coordinate: bool) -> dict[str, Any]:
    """Choose an encoding. CF-1.8 allows no 64-bit integers, and no fill value in coordinates."""
    encoding: dict[str, Any] = {"_FillValue": None} if is_coordinate else {}
    if _holds_times(variable):
        return encoding | {"dtype": "float64"}
    if variable.dtype == np.float16:
        return encoding | {"dtype": "float32"}
    if variable.dtype == np.int64 and variable.chunks is None:
        values, limit = variable.values, np.iinfo(np.int32).max - 1
        if not values.size or -limit < values.min() <= values.max() < limit:
            return encoding | {"dtype": "int32"}
    return encoding


def _georeference(maps: _Variables, coords: _Variables, ds: xr.Dataset, place: Place) -> None:
    """Add the CRS and axis attributes to `maps` and `coords` in place. A new Dataset is slower."""
    x, y = coords[place.x], coords[place.y]
    horizontal = tuple(dict.fromkeys((*y.dims, *x.dims)))
    for axis, variable in (("x", x), ("y", y)):
        variable.attrs |= _axis_attrs(place, axis)
    if place.crs is not None:
        for name in grid_mappings(ds):
            (coords if name in coords else maps).pop(name)
        maps.pop("spatial_ref", None)
        coords["spatial_ref"] = xr.Variable((), np.int32(0), _crs_attrs(ds, place))
    for name, variable in maps.items():
        is_map = set(horizontal) <= set(variable.dims)
        if is_map and place.crs is not None:
            variable.attrs["grid_mapping"] = "spatial_ref"
        if is_map and not place.is_sites:
            maps[name] = variable.transpose(*_LEADING, ..., *horizontal, missing_dims="ignore")


def _axis_attrs(place: Place, name: str) -> dict[str, str]:
    attrs = {"axis": name.upper()} if place.is_grid else {}
    if place.crs is None or not (place.is_grid or place.is_sites):
        return attrs
    angle, direction = ("longitude", "east") if name == "x" else ("latitude", "north")
    if not place.crs.is_geographic:
        metres = place.crs.axis_info[0].unit_conversion_factor * place.scale(name)
        units = {1.0: "m", 1000.0: "km"}.get(round(metres, 9), f"{metres:.15g} m")
        return attrs | {"standard_name": f"projection_{name}_coordinate", "units": units}
    if place.crs.is_derived:
        return attrs | {"standard_name": f"grid_{angle}", "units": "degrees"}
    return attrs | {"standard_name": angle, "units": f"degrees_{direction}"}


def _crs_attrs(ds: xr.Dataset, place: Place) -> dict[str, Any]:
    assert place.crs is not None
    attrs = _storable_attrs(cf_attrs(place.crs.to_wkt()))
    attrs["long_name"] = "coordinate reference system"
    with contextlib.suppress(OutputError):  # GDAL's own guess fails on a Gaussian grid
        grid = raster_of(ds, place)
        if place.scale("x") == 1:
            corner = (grid.west, grid.width, 0.0, grid.north, 0.0, -grid.height)
            attrs["GeoTransform"] = " ".join(map(str, corner))
    return attrs


def _in_map_order(ds: xr.Dataset, place: Place) -> xr.Dataset:
    """Sort columns west to east, with longitudes from -180. Monotonic rows stay as they are."""
    if is_calibration(ds):  # a calibration is no map, and keeps its history's labels
        return ds
    for name, dim in (("x", place.x), ("y", place.y)):
        order, centres, _ = map_axis(place.axes, name)
        old = ds.variables[dim]
        as_it_is = np.array_equal(old.values, centres if name == "x" else centres[::-1])
        if as_it_is or np.array_equal(old.values, centres) or not (np.diff(centres) > 0).all():
            continue
        dtype = old.dtype if old.dtype.kind == "f" else np.float64
        ds = ds.isel({dim: order}).assign_coords({dim: (dim, centres.astype(dtype), old.attrs)})
        ds = ds.assign_coords(record_given_axis(dim, old.values, order))
        if edges := old.attrs.get("bounds"):
            turns = xr.Variable(dim, (centres - old.values[order]).round().astype(dtype))
            ds[edges] = (ds.variables[edges] + turns).transpose(dim, ...)
    return ds


def _global_attrs(ds: xr.Dataset) -> dict[str, Any]:
    attrs = _storable_attrs({k: v for k, v in ds.attrs.items() if k not in _STALE})
    names = ", ".join(map(str, ds.data_vars))
    line = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ} xuncert {_VERSION}: wrote {names}"
    return attrs | {
        "Conventions": "CF-1.8",
        "title": attrs.get("title") or f"xuncert result: {names}",
        "history": "\n".join(filter(None, [str(attrs.get("history", "")), line])),
    }


def _storable_attrs(attrs: Mapping[Any, Any]) -> dict[str, Any]:
    """Convert attributes to what NetCDF can hold: text, numbers and lists of either."""
    return {_legal_name(k): _attribute(v) for k, v in attrs.items() if v is not None}


def _attribute(value: Any) -> Any:
    if isinstance(value, bool | np.bool_):
        return np.int8(value)
    if isinstance(value, str | int | float | np.number) and not isinstance(value, np.timedelta64):
        return value
    if isinstance(value, list | tuple | np.ndarray):
        items = np.atleast_1d(value).tolist() if isinstance(value, np.ndarray) else value
        if all(isinstance(item, str) for item in items):
            return list(items)
        if all(isinstance(i, Real) and not isinstance(i, bool) for i in items):
            return value
        return json.dumps(items, default=str)
    return json.dumps(value, default=str) if isinstance(value, dict) else str(value)
