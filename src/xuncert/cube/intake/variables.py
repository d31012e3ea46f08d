"""Give a Dataset's variables the data model's names, as floats with NaN for missing values."""

from collections.abc import Hashable

import numpy as np
import xarray as xr

from xuncert.cube.hints import Hints
from xuncert.cube.intake.axes import bounds_in
from xuncert.cube.intake.choice import Field, ForecastSource, choose_event, choose_observed
from xuncert.cube.intake.events import relation_of, with_relation, with_threshold_named
from xuncert.cube.intake.names import STANDARD_NAMES, axis_named, plain_name, role_of
from xuncert.cube.kinds import PROBABILITIES
from xuncert.cube.missing import as_floats
from xuncert.cube.units import convert_units, with_telling_name
from xuncert.errors import InputError

BAND_UNITS = "band_units"
"""The coordinate that holds each band's units, where the bands of a raster differ in them."""
_ALSO_QUANTITIES = {"t", "q", "tau", "values"}
"""Names of axes that, on a variable, mean temperature, discharge, stress or just the data."""


def fields_of(ds: xr.Dataset, hints: Hints) -> dict[Hashable, Field]:
    """List the candidate variables: the data variables that do not merely describe an axis."""
    stated = {
        plain_name(n) for role, n in (hints.dims or {}).items() if role in ("quantile", "member")
    }
    spread = {dim for dim in ds.dims if plain_name(dim) in stated or _is_spread(ds, dim)}
    bounds = bounds_in(ds)
    variables = {name: ds.variables[name] for name in ds.data_vars if name not in bounds}
    named = (hints.observed_variable, hints.probability, hints.event, hints.variable)
    quantities = {plain_name(part) for name in named if name for part in name.split(",")}
    quantities |= _ALSO_QUANTITIES - {plain_name(name) for name in (hints.dims or {}).values()}
    return {
        name: Field(v.ndim if v.dtype.kind in "fiub" else 0, not spread.isdisjoint(v.dims))
        for name, v in variables.items()
        if plain_name(name) in quantities
        or not (role_of(name) and v.ndim <= 2 and len(variables) > 1)
    }


def gather_variables(ds: xr.Dataset, choice: ForecastSource, hints: Hints) -> xr.Dataset:
    """Rename or stack the chosen variables to the forecast, `observed` and `event`."""
    fields = fields_of(ds, hints)
    if choice.kind is PROBABILITIES:
        ds = with_threshold_named(ds)
        name = choice.names[0]
        if name != "probability":
            ds = with_relation(ds, name, relation_of(ds[name], name))
    wanted = {
        "observed": choose_observed(fields, choice, hints),
        "event": choose_event(fields, choice, hints),
        choice.kind.variable: choice.names[0] if choice.levels is None else None,
    }
    changed: dict[str, xr.Variable] = {}
    for name, source in wanted.items():
        if source is not None:
            in_model = source == name and "member" not in ds.variables[source].dims
            values = values_of(ds, source, hints.nodata, in_model)
            if source != name or values is not ds.variables[source]:
                changed[name] = values
    if not changed and choice.levels is None:
        return ds
    used = [BAND_UNITS, *(wanted[name] for name in changed)]
    if choice.kind is PROBABILITIES and choice.names != ("probability",):
        used.append("forecast")
    if choice.levels is None:
        return ds.drop_vars(used, errors="ignore").assign(changed)
    used += choice.names
    changed["forecast"] = _stack_levels(ds, choice, hints)
    rest = ds.drop_vars([*used, "quantile"], errors="ignore").drop_dims("quantile", errors="ignore")
    return rest.assign(changed).assign_coords(quantile=choice.levels)


def values_of(
    ds: xr.Dataset, name: Hashable, nodata: float | None, in_model: bool = False
) -> xr.Variable:
    """A variable as floats with NaN for missing values, and with all its bands in one unit."""
    variable = as_floats(ds.variables[name], name, nodata, in_model)
    variable = variable if in_model else with_telling_name(variable, name)
    if (units := band_units(ds, name)) is None:
        return variable
    array, first = xr.DataArray(variable), str(units.values.flat[0])
    result = array.assign_attrs(units=first)
    for other in map(str, np.unique(units.values[units.values != first])):
        if not (first and other):
            raise InputError(
                f"Some bands of {name!r} are in {first or other!r}, and some state no units. "
                "Give each its units, or keep one with select='band=...'."
            )
        converted = convert_units(array.assign_attrs(units=other), first, f"A band of {name!r}")
        result = result.where(units != other, converted)
    return result.variable


def band_units(ds: xr.Dataset, name: Hashable) -> xr.Variable | None:
    """Each band's units, from our coordinate or from the list that rioxarray gives as `units`."""
    if BAND_UNITS in ds.coords:
        return ds.variables[BAND_UNITS]
    listed = ds.variables[name].attrs.get("units")
    if not isinstance(listed, tuple | list):
        return None
    units = np.array([each or "" for each in listed], str)
    if len(set(units)) == 1:
        return xr.Variable((), units[0])
    bands = ds.variables.get("band")
    if bands is None or not np.isin(bands.values, np.arange(len(units)) + 1).all():
        raise InputError(f"{name!r} has several units, {listed}. Set its `units` to the right one.")
    return xr.Variable(bands.dims, units[bands.values.astype(int) - 1])


def _is_spread(ds: xr.Dataset, dim: Hashable) -> bool:
    """Whether `dim` holds levels or members, by its name or that of a coordinate along it."""
    if known := role_of(dim):
        return known[0] in ("quantile", "member")
    return any(
        axis_named(name) in ("quantile", "member")
        or STANDARD_NAMES.get(str(labels.attrs.get("standard_name"))) == "member"
        for name, labels in ds.coords.variables.items()
        if labels.dims == (dim,)
    )


def _stack_levels(ds: xr.Dataset, choice: ForecastSource, hints: Hints) -> xr.Variable:
    layers = [values_of(ds, name, hints.nodata) for name in choice.names]
    sizes, units = layers[0].sizes, layers[0].attrs.get("units")
    for name, layer in zip(choice.names, layers, strict=True):
        if layer.sizes != sizes or layer.attrs.get("units") != units:
            raise InputError(
                f"{name!r} and {choice.names[0]!r} are levels of one forecast, but their dims or "
                "units differ. Make them agree, or list the right ones in variable=."
            )
    dims = (*layers[0].dims, "quantile")
    stacked: xr.Variable = xr.Variable.concat(
        [layer.set_dims(dims) for layer in layers], "quantile", combine_attrs="drop_conflicts"
    )
    return stacked.chunk({"quantile": -1}) if stacked.chunks else stacked
