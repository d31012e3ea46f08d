"""Match observations with a forecast's cases, in time and in space."""

import functools
from collections.abc import Collection, Hashable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xuncert.cube.align import align_to
from xuncert.cube.crs import with_crs
from xuncert.cube.dims import init_count, space_dims
from xuncert.cube.distribution import drop_distribution_coords
from xuncert.cube.hints import Hints
from xuncert.cube.intake.axes import (
    apply_select,
    extra_dims,
    name_axes,
    without_extra_dims,
    without_undated,
)
from xuncert.cube.intake.choice import choose_observed_values
from xuncert.cube.intake.names import axis_named, find_name
from xuncert.cube.intake.pairing import check_same_periods, pair_series
from xuncert.cube.intake.period_edges import with_dates
from xuncert.cube.intake.regrid import (
    at_nearest_cells,
    move_forecast,
    stations_in_cells,
    warp_to_grid,
)
from xuncert.cube.intake.series import LOST_BOUNDS
from xuncert.cube.intake.sites import with_site_ids
from xuncert.cube.intake.steps import NO_LEAD, relabel_steps, with_decoded_steps, with_step_unit
from xuncert.cube.intake.table import TABLE_HINTS, from_table
from xuncert.cube.intake.variables import fields_of
from xuncert.cube.kinds import forecast_of
from xuncert.cube.matching import label_positions
from xuncert.cube.missing import as_floats
from xuncert.cube.periods import EDGES, END, START
from xuncert.cube.times import are_years, label_type, labels_text, valid_times
from xuncert.cube.units import same_units, units_of
from xuncert.errors import GridMismatchError, InputError, UnitsError
from xuncert.typing import Array

_DIMS = ("init", "step", "valid_time", "y", "x", "site")
_NAME = "observed"
_NAME_SITES = 'Name the ids that both have, as in dims="site=station", or check the CRS.'
_NAMED_INIT = "named_init"
"""An attribute of the observations' time: `dims=` gave its name to the forecast's init."""


def recognise_observations(ds: xr.Dataset, hints: Hints) -> tuple[xr.Dataset, Hashable]:
    """Return the observed variable alone, with named axes, and its name. Reads no data."""
    name = choose_observed_values(fields_of(ds, hints), hints)
    names = [*ds.variables[name].dims, *ds.coords]
    own = _own_axes(hints, names, ds)
    ds = without_undated(_from_pandas_periods(name_axes(ds, name, own.dims, observed=True)))
    ds = with_crs(_with_shared_name_noted(ds, hints, own), name, hints.observed_crs, "observed_crs")
    extras = {str(dim).lower() for dim in extra_dims(ds, name, _DIMS)}
    ds = apply_select(ds, {k: v for k, v in (hints.select or {}).items() if k.lower() in extras})
    return drop_distribution_coords(with_site_ids(ds)[[name]]), name


def _from_pandas_periods(ds: xr.Dataset) -> xr.Dataset:
    index = ds.indexes.get("valid_time")
    if not isinstance(index, pd.PeriodIndex):
        return ds
    start, end = (("valid_time", each.start_time.to_numpy()) for each in (index, index + 1))
    return ds.assign_coords({"valid_time": start, START: start, END: end})


def _own_axes(
    hints: Hints, names: Collection[Hashable], source: xr.Dataset | pd.DataFrame
) -> Hints:
    """Leave out what `dims=` says of the init and the step, if the observations are a series.

    Their one time is when they were made, even if it shares its name with the forecast's init.
    """
    stated = {role: find_name(name, names, "dims") for role, name in (hints.dims or {}).items()}
    roles = {name: axis_named(name) for name in names}
    roles |= {name: role for role, name in stated.items() if name is not None}
    if {"init", "step"} <= set(roles.values()):
        return hints
    withheld = {}
    for role in ("init", "step"):
        name = stated.get(role)
        if name is None or name not in source or "valid_time" in roles.values():
            continue
        labels = np.asarray(source[name].values)
        is_time = label_type(labels) in ("dates", "names") or are_years(labels)
        if role == "init" or (is_time and hints.steps is None):
            withheld[role] = str(name)
    if not withheld:
        return hints
    dims = {role: name for role, name in (hints.dims or {}).items() if role not in withheld}
    return hints.model_copy(update={"dims": dims | {"valid_time": next(iter(withheld.values()))}})


def _with_shared_name_noted(ds: xr.Dataset, hints: Hints, own: Hints) -> xr.Dataset:
    if "init" not in (hints.dims or {}).keys() - (own.dims or {}).keys() or "valid_time" not in ds:
        return ds
    return ds.assign_coords(valid_time=ds["valid_time"].assign_attrs({_NAMED_INIT: 1}).variable)


def _recognise(observed: Any, like: xr.DataArray, hints: Hints) -> tuple[xr.Dataset, Hashable]:
    ds = _as_dataset(observed, like, hints)
    if isinstance(observed, pd.DataFrame):
        hints = hints.without(*TABLE_HINTS)
    return recognise_observations(ds, hints)


def on_observed_places(ds: xr.Dataset, observed: Any, hints: Hints) -> xr.Dataset:
    """Apply `grid="observed"`."""
    found, name = _recognise(observed, forecast_of(ds), hints)
    return move_forecast(ds, found[name], hints.regrid)


def match_observations(observed: Any, like: xr.DataArray, hints: Hints) -> xr.DataArray:
    """Put the observations on the cases of `like`, which has no `quantile`; NaN where unknown."""
    ds, name = _recognise(observed, like, hints)
    ds = ds.assign({name: as_floats(ds.variables[name], name, hints.nodata)})
    ds = _with_one_version(ds, name)
    ds = with_step_unit(with_decoded_steps(without_extra_dims(ds, name, _DIMS)), hints)
    array = with_stated_units(with_dates(ds, hints)[name], hints.observed_units)
    array = _match_places(_match_times(array, like, hints), like, hints)
    check_same_periods(array, like, hints)
    if lacking := [dim for dim in like.dims if dim not in array.dims and like.sizes[dim] > 1]:
        raise GridMismatchError(
            f"observed has the dims {list(array.dims)}, and lacks the forecast's {lacking}. Give "
            "it those, or a `time`; dims= says which dim or column is which axis."
        )
    spare = [dim for dim in array.dims if dim not in like.dims]
    if several := [dim for dim in spare if array.sizes[dim] > 1]:
        raise GridMismatchError(f"observed has {several}, which the forecast lacks. Select one.")
    variable = array.isel(dict.fromkeys(spare, 0)).variable.set_dims(like.dims)
    if like.chunks and variable.chunks:
        variable = variable.chunk(like.chunksizes)
    return xr.DataArray(variable, name=name)


def with_stated_units(observed: xr.DataArray, units: str | None) -> xr.DataArray:
    """Apply `observed_units=`. The IRI library writes `unitless` where it was told no units."""
    if units is None:
        return observed
    if units_of(observed) != "unitless" and not same_units(units_of(observed), units):
        raise UnitsError(
            f"observed_units= says {units!r}, but the observations state {units_of(observed)!r}. "
            "Leave it out, or correct their `units` attribute."
        )
    return observed.assign_attrs(units=units)


def _with_one_version(ds: xr.Dataset, name: Hashable) -> xr.Dataset:
    """Join ERA5's final values (`expver` 1) and its preliminary ones (5). The final ones win."""
    if "expver" not in ds.coords or ds["expver"].ndim != 1:
        return ds
    (dim,) = ds["expver"].dims
    order = np.argsort(ds["expver"].values, kind="stable")
    if dim == "expver":
        versions = [ds.variables[name].isel(expver=i) for i in order]
        joined = functools.reduce(xr.Variable.fillna, versions)
        return ds.drop_dims("expver").assign({name: versions[0].copy(data=joined.data)})
    if dim != "valid_time" or ds.indexes[dim].is_unique:
        return ds
    pairs = pd.DataFrame({"time": ds[dim].values, "version": ds["expver"].values}).iloc[order]
    superseded = pairs["version"] != pairs.groupby("time")["version"].transform("first")
    return ds.isel({dim: np.sort(order[~superseded.to_numpy()])})


def _as_dataset(observed: Any, like: xr.DataArray, hints: Hints) -> xr.Dataset:
    if isinstance(observed, pd.DataFrame):
        own = _own_axes(hints, list(observed.columns), observed)
        dims = dict(own.dims or {})
        if own is not hints and axis_named(dims["valid_time"]) == "valid_time":
            del dims["valid_time"]  # its header says so, and an `hour` beside it is still joined
        read_as = own.model_copy(update={"layout": "sites", "dims": dims})
        ds = from_table(observed, read_as, observations=True, like=like)
        return _with_shared_name_noted(ds, hints, own)
    if isinstance(observed, np.ndarray):
        shapes = {like.shape: like.dims, like.squeeze().shape: like.squeeze().dims}
        if observed.shape not in shapes:
            raise GridMismatchError(
                f"observed has no labels and the shape {observed.shape}, but the forecast's cases "
                f"are {dict(like.sizes)}. Pass a DataArray with coordinates."
            )
        observed = xr.DataArray(observed, dims=shapes[observed.shape])
    if isinstance(observed, xr.DataArray):
        lost = {
            name: label.assign_attrs({LOST_BOUNDS: 1}).variable
            for name, label in observed.coords.items()
            if "bounds" in label.attrs | label.encoding and label_type(label.values) == "dates"
        }
        is_kept = f"{_NAME}_{START}" in observed.coords
        return observed.assign_coords({} if is_kept else lost).to_dataset(name=_NAME)
    if not isinstance(observed, xr.Dataset):
        raise InputError(
            "observed= takes a Dataset, a DataArray or a DataFrame, but got a "
            f"{type(observed).__name__}. For a file, use open_forecast()."
        )
    return observed


def _match_times(array: xr.DataArray, like: xr.DataArray, hints: Hints) -> xr.DataArray:
    """Match by valid time if both have one, and else by the labels of inits and steps."""
    wanted = _valid_times(like)
    array = array if wanted is None else _runs_as_series(array)
    times = array.coords.get("valid_time")
    along = [dim for dim in ("init", "step", "valid_time") if dim in array.dims]
    several = [dim for dim in along if array.sizes[dim] > 1]
    is_series = times is not None and len(several) <= 1 and set(several) <= set(times.dims)
    if is_series and wanted is not None and _can_compare(wanted.values, array["valid_time"].values):
        series = array.isel({dim: 0 for dim in along if dim not in several})
        return pair_series(series, wanted, like, hints)
    if "valid_time" in array.dims:
        return _series_as_steps(array, like)
    scalars = [n for n in ("init", "step") if n in array.coords and not array[n].ndim]
    array = array.expand_dims([name for name in scalars if name in like.coords])
    if "step" in array.coords and hints.steps is not None:
        positions = label_positions(like["step"].variable, array["step"].variable)
        if positions is None or positions.max() < 0:
            labels = relabel_steps(array["step"].values, hints.steps)
            array = array if labels is None else array.assign_coords(step=labels)
    return array


def _runs_as_series(array: xr.DataArray) -> xr.DataArray:
    """Put runs end to end whose periods do not overlap, as those of ERA5's rain in GRIB."""
    if not {"init", "step"} <= set(array.dims) or START not in array.coords:
        return array
    valid = array.coords.variables.get("valid_time")
    valid = valid_times(array["init"].variable, array["step"].variable) if valid is None else valid
    if valid is None or valid.ndim < 2 or not pd.Index(np.ravel(valid.values)).is_unique:
        return array
    series = array.assign_coords(valid_time=valid).stack(run=("init", "step"), create_index=False)
    return series.drop_vars(["init", "step"]).swap_dims(run="valid_time")


def _valid_times(like: xr.DataArray) -> xr.Variable | None:
    if "valid_time" in like.coords:
        return like["valid_time"].variable
    return like["step"].variable if are_years(like["step"].values) else None


def _can_compare(*times: Array) -> bool:
    kinds = {label_type(values) for values in times}
    return len(kinds) == 1 or all(label_type(v) == "dates" or are_years(v[v == v]) for v in times)


def _series_as_steps(array: xr.DataArray, like: xr.DataArray) -> xr.DataArray:
    """Take a numbered `time` as the steps. Dates are an error here, as nothing can match them."""
    if array.sizes["valid_time"] == 1 == like.sizes["step"] == init_count(like):
        return array.isel(valid_time=0)
    times = array["valid_time"].values
    array = array.drop_vars(EDGES, errors="ignore")
    if _NAMED_INIT in array["valid_time"].attrs and NO_LEAD in like["step"].encoding:
        return array.rename(valid_time="init")  # an archive of forecasts for their own times
    if label_type(times) != "dates" and not are_years(times):
        return array.drop_vars("step", errors="ignore").rename(valid_time="step")
    unit = "years" if are_years(times) else "months"
    fix = f"Pass step_unit= to say what its steps count, as in step_unit='{unit}'."
    if "init" not in like.coords:
        fix = "Give it `init` or `valid_time`, or pass dims='step=time' and steps= to go in order."
    raise GridMismatchError(
        f"observed is a series ({labels_text(times, 4)}), but the forecast's steps "
        f"({labels_text(like['step'].values, 4)}) have no valid times to match it by. {fix}"
    )


def _match_places(array: xr.DataArray, like: xr.DataArray, hints: Hints) -> xr.DataArray:
    in_time = like.isel(dict.fromkeys(space_dims(like), 0), drop=True)
    in_time = in_time.drop_vars("spatial_ref", errors="ignore")
    array = align_to(array, in_time, _NAME, partial=("init", "step"))
    in_space = like.isel({dim: 0 for dim in ("init", "step") if dim in like.dims}, drop=True)
    if "site" in array.dims and "site" not in like.dims and "x" in like.dims:
        return stations_in_cells(array, like)
    fix = (
        'Pass regrid="average" or "nearest" to put it on the forecast\'s grid, or grid="observed" '
        "to bring the forecast to its grid."
    )
    if "site" in like.dims:
        gridded = "site" not in array.dims
        fix = 'Pass regrid="nearest" for the cell of each site.' if gridded else _NAME_SITES
    try:
        return align_to(array, in_space, _NAME, partial=("site",), fix=fix)
    except GridMismatchError:
        if hints.regrid is None or "site" in array.dims:
            raise
    if "site" in like.dims:
        return at_nearest_cells(array, in_space, hints.regrid)
    return warp_to_grid(array, in_space, hints.regrid)
