"""Open gridded files and join them into one lazy Dataset, by init, step, member or level."""

import collections
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xuncert.cube.align import align_to, match_sites
from xuncert.cube.dims import space_dims
from xuncert.cube.distribution import bounds_of, distribution_coords, drop_distribution_coords
from xuncert.cube.hints import Hints
from xuncert.cube.intake.choice import level_sets, observed_stem
from xuncert.cube.intake.names import split_level
from xuncert.cube.intake.observations import recognise_observations
from xuncert.cube.intake.steps import with_decoded_steps, without_time_dim
from xuncert.cube.intake.variables import fields_of
from xuncert.cube.marks import LOST_TAILS_ATTRS, needs_more_than_quantiles
from xuncert.cube.model import recognise_forecast, with_axes
from xuncert.cube.times import label_type
from xuncert.cube.units import convert_units, units_of
from xuncert.errors import InputError
from xuncert.io.given_axes import restore_given_axes
from xuncert.io.read.file_names import date_in, labels_in, variables_in
from xuncert.io.read.formats import open_parts
from xuncert.io.read.lazy import VariableReader, chunk_part
from xuncert.io.read.paths import BAND, FilePart, name_input_in_errors
from xuncert.io.urls import Location
from xuncert.messages import shortlist

FILE = "file"
"""The dim along which files are joined if no axis tells them apart."""
AXES = ("init", "step", "valid_time", "member", "quantile")
_NameLabels = list[dict[str, Any]]
_Named = tuple[str, xr.Dataset]


def open_grids(
    files: Mapping[Location, str], hints: Hints, chunks: Mapping[str, int], observations: bool
) -> tuple[xr.Dataset, Hints]:
    """Open `files`, a format by path. Return the Dataset and the hints that are not yet applied."""
    wanted = hints.observed_variable if observations else hints.variable
    raw = [part for path, form in files.items() for part in open_parts(path, form, wanted)]
    labels = labels_in([part.name for part in raw], hints) if len(raw) > 1 else [{}]
    named = _with_raster_names(raw, labels, hints, observations)
    recognised = (_recognise_part(part, hints, observations, len(raw) > 1) for part in named)
    parts, mains = zip(*recognised, strict=True)
    datasets = [part.ds for part in parts]
    datasets = _assign_name_labels(datasets if observations else _with_starts(parts), labels)
    layers = _layer_count(datasets)
    lazy = [
        (
            part.name,
            chunk_part(part._replace(ds=ds), names[0], len(names) * layers, chunks, hints.nodata),
        )
        for part, ds, names in zip(parts, datasets, mains, strict=True)
    ]
    result = restore_given_axes(_combine(lazy))
    if FILE in result.dims and len(hints.levels or ()) == len(parts) and not observations:
        hints = _with_levels_by_value(parts, [names[0] for names in mains], hints)
    close = partial(_close, [part.ds for part in raw])
    close()  # a file is opened again when its values are read
    result.set_close(close)
    left = {role: name for role, name in (hints.dims or {}).items() if name == FILE}
    return result, hints.model_copy(update={"dims": left})


def _with_raster_names(
    parts: list[FilePart], labels: _NameLabels, hints: Hints, observations: bool
) -> list[FilePart]:
    names = variables_in([part.name for part in parts], labels)
    if observations:
        names = ["observed"] * len(parts)
    elif hints.probability and hints.probability not in names:
        names = ["probability" if name == "forecast" else name for name in names]
    return [
        part._replace(ds=part.ds.rename({BAND: f"{name}_" if name in part.ds.coords else name}))
        if part.form == "GeoTIFF"
        else part
        for part, name in zip(parts, names, strict=True)
    ]


def _recognise_part(
    part: FilePart, hints: Hints, observations: bool, one_of_many: bool
) -> tuple[FilePart, tuple[Hashable, ...]]:
    """Give a part the data model's axes, and return it with the names of its main variables."""
    with name_input_in_errors(part.path.name):
        if observations:
            ds, name = recognise_observations(part.ds, hints)
            return part._replace(ds=with_decoded_steps(ds)), (name,)
        if one_of_many:
            return _with_axes_only(part, hints)
        ds, choice = recognise_forecast(part.ds, hints)
        return part._replace(ds=ds), choice.names


def _with_axes_only(part: FilePart, hints: Hints) -> tuple[FilePart, tuple[Hashable, ...]]:
    """Name the axes but choose no forecast yet: this file may hold one level, or observations."""
    fields = fields_of(part.ds, hints)
    if not fields:
        raise InputError("It holds no variables.")
    main = max(fields, key=lambda name: (name == hints.variable, part.ds[name].size))
    ds = with_decoded_steps(with_axes(part.ds, main, hints))
    sets = level_sets(list(fields)).values()
    names = next((tuple(names) for names in sets if main in names), (main,))
    return part._replace(ds=without_time_dim(ds) if "init" in ds.coords else ds), names


def _with_starts(parts: Sequence[FilePart]) -> list[xr.Dataset]:
    """Give files that have valid times but no init the start that their time units or names give.

    A start lies before the file's first time. The origin of the time units is one if it is also in
    the file's name, or if each file has its own. A date in the names alone is one unless the files
    are the consecutive pieces of a single series.
    """
    datasets = [part.ds for part in parts]
    if any("init" in ds.coords or "valid_time" not in ds.coords for ds in datasets):
        return datasets
    times = [ds["valid_time"] for ds in datasets]
    if any(time.dtype.kind != "M" or time.ndim > 1 for time in times):
        return datasets
    firsts = np.array([time.values.min() for time in times])
    origins = np.array([_origin_of(time) for time in times], firsts.dtype)
    named = np.array([date_in(part.name) for part in parts], firsts.dtype)
    every_time = np.unique(np.concatenate([np.ravel(time) for time in times]))
    is_one_series = times[0].size == 1 or np.ptp(gaps := np.diff(every_time)) < gaps.min() / 2
    if (origins < firsts).all() and (
        (origins == named).all() or (len(set(origins)) > 1 and np.ptp(firsts - origins) == 0)
    ):
        starts = origins
    elif (named < firsts).all() and not is_one_series and len(set(named)) > 1:
        starts = named
    else:
        return datasets
    return [
        without_time_dim(ds.assign_coords(init=start))
        for ds, start in zip(datasets, starts, strict=True)
    ]


def _origin_of(time: xr.DataArray) -> np.datetime64:
    """The date that the file counts its times from; NaT if there is none."""
    origin = str(time.encoding.get("units")).partition(" since ")[2]
    return np.datetime64(pd.to_datetime(origin, errors="coerce", utc=True).to_datetime64())


def _assign_name_labels(datasets: list[xr.Dataset], labels: _NameLabels) -> list[xr.Dataset]:
    """Add the labels in the file names as coordinates, on axes where the contents do not differ."""
    differing = {axis for axis in AXES if len({labels_of(ds, axis) for ds in datasets}) > 1}
    varied = {
        key for found in labels for key in found if any(found[key] != f.get(key) for f in labels)
    }
    periods = {labels_of(ds, "valid_time") for ds in datasets}
    overlapping = len(set().union(*periods)) < sum(map(len, periods))  # then each file is an init
    if "init" in differing or ("valid_time" in differing and not overlapping):
        varied -= {"time", "step"}
    result = []
    for ds, found in zip(datasets, labels, strict=True):
        has_steps = "step" in varied or "step" in ds.dims or "valid_time" in ds.dims
        new = {
            ("init" if has_steps else "valid_time") if key == "time" else key: label
            for key, label in found.items()
            if key in varied - differing and key not in ds.dims
        }
        if "quantile" in new and any(map(split_level, ds.data_vars)):
            del new["quantile"]  # the variable's own name has the level
        ds = ds.assign_coords(new)
        result.append(without_time_dim(ds) if "init" in new else ds)
    return result


def _layer_count(datasets: list[xr.Dataset]) -> int:
    """Count the files over which the levels or members of one case are spread, at most."""
    times = (tuple(labels_of(ds, axis) for axis in AXES[:3]) for ds in datasets)
    return max(collections.Counter(times).values())


def _with_levels_by_value(
    parts: Sequence[FilePart], names: Sequence[Hashable], hints: Hints
) -> Hints:
    """Assign `levels=` to files that state none, giving the lowest level to the lowest values.

    Names such as `high`, `low` and `mid` do not sort by level, so a central window is compared.
    """
    samples = []
    for part, name in zip(parts, names, strict=True):
        variable = part.ds.variables[name]
        middle = tuple(slice(max(0, n // 2 - 128), n // 2 + 128) for n in variable.shape[-2:])
        window = (0,) * (variable.ndim - len(middle)) + middle
        samples.append(np.ravel(VariableReader(variable, part.path, part.form)[window]))
    known = np.isfinite(samples).all(axis=0)
    means = np.array(samples)[:, known].sum(axis=1, dtype=np.float64)
    if len(set(means)) < len(means):
        return hints
    levels = np.sort(np.array(hints.levels))[np.argsort(np.argsort(means))]
    return hints.model_copy(update={"levels": tuple(levels.tolist())})


def _close(datasets: Sequence[xr.Dataset]) -> None:
    for ds in datasets:
        ds.close()


def labels_of(ds: xr.Dataset, axis: str) -> tuple[Any, ...]:
    return tuple(np.ravel(ds[axis].values)) if axis in ds.coords else ()


def _group_by(parts: Sequence[_Named], key: Callable[[xr.Dataset], Hashable]) -> list[list[_Named]]:
    groups: dict[Hashable, list[_Named]] = {}
    for part in parts:
        groups.setdefault(key(part[1]), []).append(part)
    return list(groups.values())


def _combine(parts: Sequence[_Named]) -> xr.Dataset:
    """Stack the parts that have the same variables, and merge the stacks."""
    if len(parts) == 1:
        return parts[0][1]
    parts = _on_all_sites(parts) if all("site" in ds.dims for _, ds in parts) else parts
    parts = [(name, _align_to_first(ds, name, *parts[0])) for name, ds in parts]
    if len(_group_by(parts, lambda ds: frozenset(ds.data_vars))) == 1:
        return _stack(parts, AXES)
    singles = [(name, ds[[variable]]) for name, ds in parts for variable in ds.data_vars]
    stacks = [_stack(group, AXES) for group in _group_by(singles, lambda ds: next(iter(ds)))]
    lengthened = {axis for ds in stacks for axis in AXES[:3] if axis in ds.dims}
    stacks = [
        ds.expand_dims([a for a in lengthened if a in ds.coords and not ds[a].ndim])
        for ds in stacks
    ]
    stacks.sort(key=lambda ds: -ds.nbytes)
    return xr.merge(stacks, join="outer", compat="override", combine_attrs="override")


def _on_all_sites(parts: Sequence[_Named]) -> Sequence[_Named]:
    """Put each part on the sites of all the parts, with NaN at those that it lacks."""
    lists = [
        xr.Dataset(
            coords={
                n: v.compute()
                for n, v in ds.coords.variables.items()
                if v.dims == ("site",) or n == "spatial_ref"
            }
        )
        for _, ds in parts
    ]
    every = lists[0]
    for sites in lists[1:]:
        is_same = sites.equals(every) or "site" not in every.dims or "site" not in sites.dims
        if not is_same and (found := match_sites(every, sites)) is not None and found.min() < 0:
            shared = [name for name in every.coords if name in sites.coords]
            pair = every[shared], sites[shared].isel(site=found < 0)
            every = xr.concat(pair, "site", coords="minimal", compat="override")
    if "site" in every.coords and not every.indexes["site"].is_unique:  # they were row numbers
        every = every.drop_vars("site")
    return [
        (name, ds if sites.equals(every) else _on_sites(ds, sites, every, name))
        for (name, ds), sites in zip(parts, lists, strict=True)
    ]


def _on_sites(ds: xr.Dataset, own: xr.Dataset, every: xr.Dataset, name: str) -> xr.Dataset:
    at_sites = ds[[variable for variable in ds.data_vars if "site" in ds[variable].dims]]
    moved = align_to(at_sites, every, name, partial=["site"]).drop_vars(own.coords, errors="ignore")
    return ds.drop_dims("site").assign(moved.data_vars).assign_coords(every.coords)


def _align_to_first(ds: xr.Dataset, name: str, first_name: str, first: xr.Dataset) -> xr.Dataset:
    """Put `ds` on the first part's cells, and convert it to the first part's units."""
    cells = first.drop_dims([dim for dim in first.dims if dim not in space_dims(first)])
    cells = cells.drop_vars(AXES, errors="ignore")
    fix = f"Files that are opened together must have the cells of the first, {first_name}."
    if any(ds.sizes[dim] > size for dim, size in cells.sizes.items() if dim in ds.dims):
        raise InputError(f"{name} has more cells than {first_name}. {fix}")
    placing = [n for n in ("x", "y", "spatial_ref") if n in ds and n in cells]
    if not all(ds.variables[n].identical(cells.variables[n]) for n in placing):
        ds = align_to(ds, cells, name, fix=fix)
    shared = [variable for variable in ds.data_vars if variable in first.data_vars]
    differing = [v for v in shared if units_of(ds.variables[v]) != units_of(first.variables[v])]
    converted = {v: convert_units(ds[v], units_of(first[v]), name).variable for v in differing}
    return ds.assign(converted)


def _stack(parts: Sequence[_Named], axes: Sequence[str]) -> xr.Dataset:
    if len(parts) == 1:
        return parts[0][1]
    for i, axis in enumerate(axes):
        groups = _group_by(parts, partial(labels_of, axis=axis))
        if len(groups) > 1:
            _check_stackable(groups, axis)
            if label_type(np.array(labels_of(parts[0][1], axis))) != "names":
                groups.sort(key=lambda group: labels_of(group[0][1], axis))
            return _concatenate([_stack(group, axes[i + 1 :]) for group in groups], axis)
    if "member" in parts[0][1].dims and "member" not in parts[0][1].coords:
        return _concatenate([ds for _, ds in parts], "member")
    return _concatenate([ds.assign_coords({FILE: name}) for name, ds in parts], FILE)


def _check_stackable(groups: list[list[_Named]], axis: str) -> None:
    if lacking := [group[0][0] for group in groups if axis not in group[0][1].coords]:
        raise InputError(
            f"{shortlist(lacking)} has no {axis}, but the other files have. Leave it out."
        )


def _concatenate(stacks: list[xr.Dataset], axis: str) -> xr.Dataset:
    """Join along `axis`. Missing steps or members become NaN, but missing levels are an error."""
    if axis != "quantile" and len({labels_of(ds, "quantile") for ds in stacks}) > 1:
        raise InputError(
            f"The files do not have the same quantile levels for each {axis}. Add the missing "
            "ones, or open the files one by one with levels=."
        )
    dim = stacks[0][axis].dims[0] if stacks[0][axis].ndim == 1 else axis
    if axis == "init":
        stacks = [_with_step_dim(ds) for ds in stacks]
    if len(set(map(_describe_distribution, stacks))) > 1:
        stacks = _without_distributions(stacks)
    # As coordinates, lazy arrays would be computed to see whether they differ.
    lazy = [name for name, v in distribution_coords(stacks[0]).items() if v.chunks]
    outcomes = [name for name in stacks[0] if observed_stem(name) is not None]
    per_case = lazy + (outcomes if len(outcomes) < len(stacks[0]) else [])
    repeated = [] if axis in AXES[:3] else per_case  # the file of each level or member has them
    in_common = set.intersection(*(set(ds.variables) for ds in stacks)) - set(repeated)
    joined = xr.concat(
        [ds.reset_coords(lazy).drop_vars(set(ds.variables) - in_common) for ds in stacks],
        dim,
        data_vars="all",
        coords="different",
        compat="equals",
        join="outer",
        combine_attrs="override",
    )
    return joined.assign({name: stacks[0].variables[name] for name in repeated}).set_coords(lazy)


def _describe_distribution(ds: xr.Dataset) -> str:
    """What joined files must agree on, because the result keeps the first one's attributes."""
    parts = {name: sorted(v.attrs.items()) for name, v in distribution_coords(ds).items()}
    bounds = {name: bounds_of(a) for name, a in ds.items() if needs_more_than_quantiles(a)}
    return repr(sorted((parts | bounds).items(), key=str))


def _without_distributions(stacks: list[xr.Dataset]) -> list[xr.Dataset]:
    """Drop tails that cannot be joined, and mark the quantiles as having lost them."""
    first, *others = map(drop_distribution_coords, stacks)
    marked = {
        name: first[name].drop_attrs(deep=False).assign_attrs(array.attrs | LOST_TAILS_ATTRS)
        for ds in stacks
        for name, array in ds.items()
        if name in first and needs_more_than_quantiles(array)
    }
    return [first.assign(marked), *others]


def _with_step_dim(ds: xr.Dataset) -> xr.Dataset:
    """Make a scalar step a dim, because the inits to be joined may have different steps."""
    if "step" in ds.coords and not ds["step"].ndim:
        ds = ds.expand_dims("step")
        if "valid_time" in ds.coords:
            ds = ds.assign_coords(valid_time=ds["valid_time"].expand_dims("step").variable)
    return ds
