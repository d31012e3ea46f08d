"""Select the inits, steps and quantile level that a figure shows."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import xarray as xr

from xuncert.cube.align import take_along
from xuncert.cube.folds import time_order
from xuncert.cube.kinds import kind_of
from xuncert.cube.levels import TOLERANCE, levels_of
from xuncert.cube.times import labels_text
from xuncert.errors import InputError, LimitError, OptionError

Labelled = TypeVar("Labelled", xr.Dataset, xr.DataArray)
MAX_PANELS = 60


def select_labels(obj: Labelled, select: Mapping[str, Any]) -> Labelled:
    """`obj` at the labels in `select`; at its latest init unless one is named."""
    for name, wanted in select.items():
        if name not in obj.dims:
            raise OptionError(
                f"{name}= is neither an option of this plot nor one of the dims {list(obj.dims)}."
            )
        near = name in ("quantile", "threshold") and not isinstance(wanted, slice)
        try:
            if near:
                obj = obj.sortby(name).sel({name: wanted}, method="nearest", tolerance=TOLERANCE)
            else:
                obj = obj.sel({name: wanted})
        except (KeyError, TypeError, ValueError):
            raise OptionError(
                f"There is no {name} {wanted!r}. Choose from {labels_text(obj[name].values)}."
            ) from None
        if not obj.sizes.get(name, 1):
            raise OptionError(f"{name}={wanted!r} selects nothing. Widen it.")
    if "init" in obj.dims and "init" not in select:
        obj = obj.isel(init=time_order(obj["init"])[-1])
    return obj


def select_for_map(obj: Labelled, select: Mapping[str, Any]) -> Labelled:
    """`select_labels`; and of over twelve steps only six, unless `select` names the steps."""
    obj = select_labels(obj, select)
    return obj if "step" in select or obj.sizes.get("step", 0) <= 12 else few_steps(obj, 6)


def few_steps(obj: Labelled, count: int) -> Labelled:
    """The first step, the last, and others evenly between."""
    if (steps := obj.sizes.get("step", 0)) <= count:
        return obj
    return obj.isel(step=np.linspace(0, steps - 1, count).round().astype(int))


def select_shown(ds: xr.Dataset, select: Mapping[str, Any]) -> xr.Dataset:
    """Just the inits and steps that `select_for_map` will show, with both kept as dims."""
    for dim in {"init", "step"} & {*ds.dims}:
        positions = xr.DataArray(np.arange(ds.sizes[dim]), {dim: ds[dim].variable})
        chosen = select_for_map(positions, {dim: select[dim]} if dim in select else {})
        ds = take_along(ds, dim, np.ravel(chosen))
    return ds


def facets_of(
    arrays: Sequence[xr.DataArray], space: Sequence[Hashable], select: Mapping[str, Any]
) -> list[xr.DataArray]:
    """The part of each array to map, with the dims that get panels first and `step` last.

    Of quantiles, that is the level nearest to the median, unless `select` names another.
    """
    if cut := [name for name in select if name in space]:
        raise OptionError(f"For a part of the map, use .sel({cut[0]}=slice(...)) before plotting.")
    known = {dim for array in arrays for dim in array.dims}
    result = []
    for array in arrays:
        if not {*space} <= {*array.dims}:
            raise InputError(f"{array.name} lies elsewhere than {arrays[0].name}. Draw them apart.")
        own = {dim: label for dim, label in select.items() if dim in array.dims or dim not in known}
        array = select_for_map(array, own)
        if "quantile" in array.dims and "quantile" not in select:
            array = array.isel(quantile=int(np.abs(levels_of(array) - 0.5).argmin()))
        array = array.squeeze([d for d, n in array.sizes.items() if n == 1 and d not in space])
        facets = {dim: size for dim, size in array.sizes.items() if dim not in space}
        if math.prod(facets.values()) > MAX_PANELS:
            raise LimitError(
                f"{facets} would take over {MAX_PANELS} panels. Select fewer by their labels, "
                f"as in {max(facets, key=facets.__getitem__)}=[...]."
            )
        last = "model" if list(facets)[-1:] == ["model"] else "step"
        result.append(array.transpose(*sorted(facets, key=lambda dim: dim == last), ...))
    return result


def latest_observed(ds: xr.Dataset) -> xr.Dataset:
    """`ds` at the latest init that has any outcome. Only outcomes are read, from the end back."""
    outcome = ds.get(kind_of(ds).outcome)
    if "init" not in ds.dims or outcome is None:
        return ds
    order = time_order(ds["init"])[::-1]
    return ds.isel(init=next((i for i in order if outcome.isel(init=i).notnull().any()), order[0]))
