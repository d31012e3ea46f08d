"""Read `period_start` and `period_end` from CF bounds, or from leads that count periods."""

from collections.abc import Hashable, Mapping

import numpy as np
import xarray as xr

from xuncert.cube import times
from xuncert.cube.hints import Hints
from xuncert.cube.intake.names import plain_name
from xuncert.cube.periods import EDGES, START, broadcast, has_edges
from xuncert.cube.times import DAY, MONTHS, SECONDS, label_type, unit_of

_MONTH_COUNTS = ("forecastmonth", "leadtime_month")
"""C3S's names for a lead in months, in which 1 is the starting month."""
_Edges = tuple[xr.Variable, xr.Variable]


def with_stated_edges(ds: xr.Dataset, main: Hashable, axes: Mapping[str, Hashable]) -> xr.Dataset:
    """Turn what the file says of the spans of `main` into coordinates, before axes are renamed.

    `axes` gives the variable of each axis. The coordinates hold dates, or leads that `with_dates`
    makes dates of once the init is known. A reader may give one variable its own, such as
    `tp_period_start`.
    """
    dims = set(ds.variables[main].dims)
    named = (f"{variable}_{edge}" for variable in ds.data_vars for edge in EDGES)
    if own := [name for name in named if name in ds.coords and set(ds[name].dims) <= dims]:
        kept = {name: ds.variables[f"{main}_{name}"] for name in EDGES if f"{main}_{name}" in own}
        ds = ds.drop_vars(own).assign_coords(kept)
    for name in ds.xindexes.keys() - dims:  # observations along a time of their own
        is_dated = label_type(ds.variables[name].values) == "dates"
        if is_dated and (found := _bounds_of_axis(ds, name)):
            pair = _bounds_as_edges(ds.variables[name], ds.variables[found]) or ()
            ds = ds.assign_coords({f"observed_{n}": e for n, e in zip(EDGES, pair, strict=False)})
    names = [axes[axis] for axis in ("valid_time", "step") if axis in axes]
    bounds = {name: found for name in names if (found := _bounds_of_axis(ds, name))}
    edges = None
    for name, found in bounds.items():
        edges = edges or _bounds_as_edges(ds.variables[name], ds.variables[found])
    if bounds:
        ds = ds.drop_vars(bounds.values()).copy()
        for name in bounds:
            ds.variables[name].attrs.pop("bounds", None)
            ds.variables[name].encoding.pop("bounds", None)
    if edges is None and "step" in axes:
        return with_counted_edges(ds, ds.variables[axes["step"]], axes["step"])
    return _with_edges(ds, edges)


def with_counted_edges(ds: xr.Dataset, step: xr.Variable, name: Hashable) -> xr.Dataset:
    """Give `ds` the spans that its leads count, if it has none. `name` is the leads' own name."""
    return ds if START in ds.variables else _with_edges(ds, _counted_edges(step, name))


def _with_edges(ds: xr.Dataset, edges: _Edges | None) -> xr.Dataset:
    return ds if edges is None else ds.assign_coords(dict(zip(EDGES, edges, strict=True)))


def _bounds_of_axis(ds: xr.Dataset, name: Hashable) -> Hashable:
    """The variable that holds the CF bounds of a coordinate. None if there is none."""
    axis = ds.variables[name]
    stated = axis.attrs.get("bounds") or axis.encoding.get("bounds")
    for found in (str(stated), f"{name}_bnds", f"{name}_bounds"):
        bounds = ds.variables.get(found)
        if bounds is not None and [n for d, n in bounds.sizes.items() if d not in axis.dims] == [2]:
            return None if axis.attrs.get("climatology") == found else found
    return None


def _bounds_as_edges(axis: xr.Variable, bounds: xr.Variable) -> _Edges | None:
    bounds = bounds.transpose(*(dim for dim in axis.dims if dim in bounds.dims), ...)
    values = np.sort(bounds.values)
    is_undecoded = label_type(axis.values) == "dates" != label_type(values)
    if is_undecoded or times.are_years(axis.values) or (values[..., 0] == values[..., 1]).all():
        return None
    units = bounds.attrs.get("units") or unit_of(axis) or axis.encoding.get("units")
    attrs = {"units": units} if units and label_type(values) == "numbers" else {}
    start, end = (xr.Variable(bounds.dims[:-1], values[..., i], attrs) for i in (0, 1))
    return start, end


def _counted_edges(step: xr.Variable, name: Hashable) -> _Edges | None:
    """Read leads that count periods: C3S's from 1, and the IRI library's by their middles."""
    step, unit = step.to_base_variable(), unit_of(step)
    width = step.attrs.get("pointwidth")
    if plain_name(name) in _MONTH_COUNTS and step.dtype.kind in "iuf" and step.values.min() >= 1:
        attrs = {"units": "months", "whole_months": 1}
        return xr.Variable(step.dims, step.values - 1, attrs), xr.Variable(step.dims, step, attrs)
    if step.dtype.kind == "m":
        unit = unit_of(xr.Variable((), 0, step.encoding))
    elif width is None and unit == "months" and (step.values % 1 == 0.5).all():
        width = 1
    if unit is None or not isinstance(width, int | float | np.number) or not width > 0:
        return None
    counts = step.values
    if step.dtype.kind == "m":
        counts = counts / np.timedelta64(SECONDS[unit], "s")
    if ((counts - width / 2) % 1).any():  # a width that is merely the spacing of instants
        return None
    attrs = {"units": unit, "centred": 1}
    start, end = (xr.Variable(step.dims, counts + side * width / 2, attrs) for side in (-1, 1))
    return start, end


def with_dates(ds: xr.Dataset, hints: Hints) -> xr.Dataset:
    """Turn edges that are leads into dates. A lead in months is valid at its period's start."""
    step, init = ds.variables.get("step"), ds.variables.get("init")
    if step is None or init is None:
        return ds
    if hints.step_unit == "months" and unit_of(step) is None:
        in_months = xr.Variable(step.dims, step.values, {"units": "months"})
        ds = with_counted_edges(ds, in_months, "step")
    if not has_edges(ds) or label_type(ds.variables[START].values) == "dates":
        return ds
    first, starts = ds.variables[START], times.as_dates(init.values)
    unit = unit_of(first) or unit_of(step) or hints.step_unit
    if starts is None or (unit is None and first.dtype.kind != "m"):
        return ds
    if "whole_months" in first.attrs:  # as ecCodes counts: a lagged start is before its first month
        late = times.seconds_between(times.month_starts(starts), starts) >= DAY
        starts = times.month_starts(starts, late.astype(int))
    dates = {}
    for name in EDGES:
        origin, lead = broadcast(xr.Variable(init.dims, starts), ds.variables[name])
        if lead.dtype.kind == "m":
            values = times.seconds_later(origin.values, lead.values / np.timedelta64(1, "s"))
        elif unit in SECONDS:
            values = times.seconds_later(origin.values, lead.values * SECONDS[unit])
        elif ((months := lead.values * MONTHS[str(unit)]) % 1).any():
            return ds
        else:
            values = times.month_starts(origin.values, months)
        dates[name] = xr.Variable(origin.dims, values)
    if first.attrs.keys() & {"whole_months", "centred"}:
        dates[START].attrs["usual_method"] = "mean"
        if unit in MONTHS and "valid_time" not in ds.variables:
            dates["valid_time"] = xr.Variable(dates[START].dims, dates[START].values)
    return ds.assign_coords(dates)
