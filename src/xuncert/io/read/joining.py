"""Join the Datasets of several files into one, by init, step, member or level."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from xuncert.cube.align import align_to
from xuncert.cube.dims import space_dims
from xuncert.cube.distribution import bounds_of, distribution_coords, drop_distribution_coords
from xuncert.cube.intake.choice import observed_stem
from xuncert.cube.marks import LOST_TAILS_ATTRS, needs_more_than_quantiles
from xuncert.cube.site_matching import match_sites
from xuncert.cube.times import label_type
from xuncert.cube.units import convert_units, units_of
from xuncert.errors import InputError
from xuncert.messages import shortlist

FILE = "file"
"""The dim along which files are joined if no axis tells them apart."""
AXES = ("init", "step", "valid_time", "member", "quantile")

_Named = tuple[str, xr.Dataset]


def labels_of(ds: xr.Dataset, axis: str) -> tuple[Any, ...]:
    return tuple(np.ravel(ds[axis].values)) if axis in ds.coords else ()


def _group_by(parts: Sequence[_Named], key: Callable[[xr.Dataset], Hashable]) -> list[list[_Named]]:
    groups: dict[Hashable, list[_Named]] = {}
    for part in parts:
        groups.setdefault(key(part[1]), []).append(part)
    return list(groups.values())


def join_parts(parts: Sequence[_Named]) -> xr.Dataset:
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
