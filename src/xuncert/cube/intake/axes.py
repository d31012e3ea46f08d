"""Give a Dataset's dims and coordinates the data model's names, and select along extra dims."""

import re
from collections.abc import Collection, Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from xuncert.cube.crs import DEGREES
from xuncert.cube.hints import Role
from xuncert.cube.intake.axis_search import AxisSearch, dates_in
from xuncert.cube.intake.names import LATITUDES, LONGITUDES, find_name, plain_name
from xuncert.cube.intake.period_edges import with_stated_edges
from xuncert.cube.times import (
    date_keys,
    label_text,
    label_type,
    labels_text,
    parse_labels,
    with_decoded_months,
)
from xuncert.errors import InputError, OptionError
from xuncert.typing import Array


def name_axes(
    ds: xr.Dataset, main: Hashable, stated: Mapping[Role, str] | None, *, observed: bool = False
) -> xr.Dataset:
    """Give the axes of the variable `main` the data model's names. `stated` is the hint `dims=`.

    A dim of dates that is neither `init` nor `step` comes back as `valid_time`. Dims that are no
    axis keep their names. The bounds of times and leads become `period_start` and `period_end`.
    """
    ds = with_decoded_months(ds)
    search = AxisSearch(ds, main, observed)
    search.run(stated or {})
    for name, role in (search.dims | search.labels).items():
        held = ds.variables.get(name) if role in ("init", "valid_time") else None
        if held is not None and (dates := dates_in(held)) is not None:
            ds = ds.assign_coords({name: (held.dims, dates, held.attrs)})
    old_names = {new: old for old, new in search.labels.items()}
    ds = with_stated_edges(ds, main, old_names)
    variables = {old: new for old, new in search.labels.items() if old != new}
    dims = {old: new for old, new in search.dims.items() if old != new}
    if variables or dims or any(name not in ds.coords for name in search.labels):
        ds = _rename(ds, search.labels, dims)
    if plain_name(old_names.get("quantile")).startswith("percentile"):
        labels = ds["quantile"]
        if label_type(labels.values) == "numbers" and labels.max() > 1:
            ds = ds.assign_coords(quantile=labels.assign_attrs(units="%").variable)
    return with_degrees(ds, old_names)


def without_undated(ds: xr.Dataset) -> xr.Dataset:
    """Drop the records that have no time."""
    for dim in ("init", "valid_time"):
        if dim in ds.xindexes and ds.xindexes[dim].to_pandas_index().hasnans:
            dated = np.flatnonzero(ds.variables[dim].notnull().values)
            if not len(dated):
                raise InputError(f"No record has a time: its {dim} is missing throughout.")
            ds = ds.isel({dim: dated})
    return ds


def bounds_in(ds: xr.Dataset) -> set[Hashable]:
    """The variables that hold the edges of cells or periods."""
    attrs = (source for v in ds.variables.values() for source in (v.attrs, v.encoding))
    named = {
        str(source[key]) for source in attrs for key in ("bounds", "climatology") if key in source
    }
    return {n for n in ds.variables if n in named or str(n).endswith(("_bnds", "_bounds"))}


def _rename(ds: xr.Dataset, labels: dict[Hashable, str], dims: dict[Hashable, str]) -> xr.Dataset:
    """Rename variables and dims, and drop the cell bounds, which refer to the old names."""
    bounds = bounds_in(ds)
    taken = {*labels.values(), *dims.values()}
    data_vars: dict[Hashable, xr.Variable] = {}
    coords: dict[Hashable, xr.Variable] = {}
    for name, old in ds.variables.items():
        is_stacked = name in ds.xindexes and ds.xindexes.is_multi(name) and name in ds.dims
        if name in bounds or is_stacked:
            continue
        variable = old.to_base_variable().copy(deep=False)
        variable.dims = tuple(dims.get(dim, dim) for dim in old.dims)
        if on_disk := variable.encoding.get("preferred_chunks"):
            variable.encoding["preferred_chunks"] = {dims.get(d, d): n for d, n in on_disk.items()}
        for key in ("bounds", "climatology", "coordinates"):
            variable.attrs.pop(key, None)
            variable.encoding.pop(key, None)
        new = labels.get(name) or (f"original_{name}" if name in taken else name)
        if new in ("x", "y") and label_type(np.asarray(variable.values)) != "numbers":
            raise InputError(f"{name!r} must hold numbers, but holds {labels_text(old.values, 4)}.")
        if name in ds.coords or name in labels:
            coords[new] = variable
        else:
            data_vars[new] = variable
    result = xr.Dataset(data_vars, coords, ds.attrs)
    result.encoding = ds.encoding
    return result


def with_degrees(ds: xr.Dataset, old_names: dict[str, Hashable]) -> xr.Dataset:
    """Mark `x` and `y` as longitude and latitude, if their old names or their units say so."""
    if not old_names.keys() >= {"x", "y"} or "standard_name" in ds.variables["x"].attrs:
        return ds
    x, y = ds.variables["x"], ds.variables["y"]
    by_name = plain_name(old_names["x"]) in LONGITUDES and plain_name(old_names["y"]) in LATITUDES
    by_units = str(x.attrs.get("units")).lower().startswith(("degrees_e", "degree_e", "degreese"))
    if (by_name or by_units) and not ((abs(x) > 361).any() or (abs(y) > 90.001).any()):
        return ds.assign_coords({name: ds[name].assign_attrs(DEGREES[name]) for name in "xy"})
    return ds


def apply_select(ds: xr.Dataset, select: Mapping[str, Any] | None) -> xr.Dataset:
    """Select one label of each dim that `select` names and `ds` has."""
    for key, value in (select or {}).items():
        name = find_name(key, [*ds.dims, *ds.coords], "select")
        if name is None or ds[name].ndim > 1:
            continue
        if np.ndim(value) or isinstance(value, slice):
            raise OptionError(f"select= takes one label for {key!r}. For several, use sel() after.")
        position = int(np.argmax(match_label(np.ravel(ds[name].values), value, name)))
        labelled = ds if name in ds.coords else ds.assign_coords({name: ds[name].values})
        ds = labelled.isel(dict.fromkeys(ds[name].dims, position))
    return ds


def match_label(labels: Array, value: Any, name: Hashable) -> Array:
    """Return a mask of the labels that equal the value that a user typed. Raises if none does."""
    typed = parse_labels((value,))
    if label_type(typed) == label_type(labels) == "numbers":
        found = np.isclose(labels, value, rtol=1e-7, atol=0)
    elif label_type(typed) == label_type(labels) == "durations":
        found = labels == typed[0]
    elif label_type(labels) == "dates":
        digits = re.sub(r"\D", "", str(value))[:14]
        found = date_keys(labels) == float(digits + "00000101000000"[len(digits) :])
    else:
        found = labels.astype(str) == str(value)
    if not found.any():
        raise OptionError(f"select= asks for {name}={value}, but it has {labels_text(labels, 24)}.")
    return np.asarray(found)


def extra_dims(ds: xr.Dataset, main: Hashable, known: Collection[str]) -> list[Hashable]:
    return [dim for dim in ds.variables[main].dims if dim not in known]


def without_extra_dims(ds: xr.Dataset, main: Hashable, known: Collection[str]) -> xr.Dataset:
    """Squeeze out extra dims of length one. A longer extra dim is an error."""
    extras = extra_dims(ds, main, known)
    if several := [dim for dim in extras if ds.sizes[dim] > 1]:
        labels = {dim: ds[dim].values for dim in several}
        found = "; ".join(f"{dim} ({labels_text(values)})" for dim, values in labels.items())
        example = ",".join(f"{dim}={label_text(values[0])}" for dim, values in labels.items())
        raise InputError(
            f"{main} has more dims than the data model: {found}. Pass "
            f"select={example!r} to keep one label, or say which axis it is, as in "
            f"dims='step={several[0]}'."
        )
    return ds.isel(dict.fromkeys(extras, 0)) if extras else ds
