"""Align an array with a forecast's cells, steps and inits, or explain why that cannot be done.

Nothing is dropped from the forecast, and nothing is interpolated.
"""

from collections.abc import Collection
from typing import Any, TypeVar

import numpy as np
import xarray as xr

from xuncert.cube import matching
from xuncert.cube.crs import crs_of, crs_text, same_crs, with_crs
from xuncert.cube.distribution import distribution_coords
from xuncert.cube.grid import is_geographic, map_axis
from xuncert.cube.intake.axes import name_axes
from xuncert.cube.intake.sites import has_identity, site_ids, with_site_ids
from xuncert.cube.site_matching import Labelled, UnnamedSitesError, match_sites
from xuncert.cube.tables import ANONYMOUS
from xuncert.cube.times import label_type, labels_text
from xuncert.errors import GridMismatchError
from xuncert.messages import shortlist
from xuncert.typing import Array

T = TypeVar("T", xr.DataArray, xr.Dataset)

_REGRID_FIRST = "Regrid it first, for example with rioxarray's reproject_match()."


def align_to(
    other: T,
    like: Labelled,
    what: str,
    *,
    subset: bool = False,
    partial: Collection[str] = (),
    fix: str = _REGRID_FIRST,
) -> T:
    """Give `other` the labels of `like`, along each of init, step, y, x and site that both have.

    Matches labels that differ by float32 rounding, by their order or by the convention for
    longitudes, and cuts `other` down where it is the larger. Lazy, and a view where slices do.

    Args:
        other: The data to align. Its axes may have other names, such as `lat` and `lon`.
        like: The target, which is in the data model.
        what: The name of `other` in an error.
        subset: Whether `like` may be any choice of `other`'s cells, such as every second one.
            Otherwise a finer `other` is another grid, even where some centres coincide.
        partial: Dims along which `other` may lack some of the labels, which then hold NaN.
        fix: The sentence that ends an error about the grid.

    Raises:
        GridMismatchError: If `other` lacks some of `like`'s cells, steps or inits.
    """
    other = _in_model_names(other)
    try:
        _check_same_map(other, like)
        if "site" in like.dims and {"y", "x"} <= set(other.dims):
            other = _at_sites(other, like)
        for dim in ("init", "step", "y", "x", "site"):
            if dim in other.dims and (dim in like.dims or _is_scalar(like, dim)):
                if dim in ("init", "step"):
                    positions = _time_positions(other, like, dim, what, dim in partial)
                elif dim == "site":
                    positions = _site_positions(other, like, dim in partial)
                else:
                    positions = _cell_positions(other, like, dim, subset)
                other = _relabel(take_along(other, dim, positions), like, dim)
    except _OffGridError as error:
        raise GridMismatchError(f"{what} is not on the forecast's {error}. {fix}") from None
    except UnnamedSitesError:
        raise GridMismatchError(
            f"{what} and the forecast have sites with no id and no place of their own in common, "
            "and the order of rows does not say which is which. Name the column or coordinate of "
            'the ids in both, as in dims="site=station"; or those of the places, as in '
            'dims="x=east,y=north".'
        ) from None
    shared = [name for name in ("x", "y", "spatial_ref") if name in like.coords]
    fitting = [name for name in shared if name in other.coords and name not in other.dims]
    return other.assign_coords(
        {name: like[name].variable for name in fitting if like[name].dims == other[name].dims}
    )


def take_along(obj: T, dim: str, positions: Array) -> T:
    """Select `positions` along `dim`, with NaN at -1. Evenly spaced positions give a view."""
    found = positions >= 0
    if not found.all():
        filled = np.maximum.accumulate(np.where(found, np.arange(len(found)), found.argmax()))
        return take_along(obj, dim, positions[filled].clip(0)).where(xr.DataArray(found, dims=dim))
    stride = int(positions[1] - positions[0]) if len(positions) > 1 else 1
    if not stride or not len(positions) or (np.diff(positions) != stride).any():
        return obj.isel({dim: positions})
    if stride == 1 and len(positions) == obj.sizes[dim]:
        return obj
    stop = int(positions[-1]) + stride
    return obj.isel({dim: slice(int(positions[0]), stop if stop >= 0 else None, stride)})


def extent_text(obj: Labelled, dim: str) -> str:
    """Describe a grid's axis in words, as in `0.25° from -10 to 30 (161 cells)`."""
    axis, unit = map_axis(obj, dim), "°" if is_geographic(obj) else ""
    first, last, count = axis.centres[0], axis.centres[-1], len(axis.centres)
    if count == 1:
        return f"{first:.9g}{unit} (1 cell)"
    spacing = f"{axis.spacing:.6g}{unit}" if axis.is_regular else "uneven"
    return f"{spacing} from {first:.9g} to {last:.9g} ({count} cells)"


class _OffGridError(Exception):
    """A mismatch in space. Its text follows the words "is not on the forecast's"."""


def _in_model_names(other: T) -> T:
    ds = other if isinstance(other, xr.Dataset) else other.to_dataset(name="values ")
    if not ds.data_vars:
        return other
    main = max(ds.data_vars, key=lambda name: ds.variables[name].ndim)
    ds = with_site_ids(with_crs(name_axes(ds, main, None), main, None))
    if ds.sizes.get("band") == 1:
        ds = ds.isel(band=0, drop=True)
    return ds if isinstance(other, xr.Dataset) else ds[main].rename(other.name)


def _is_scalar(obj: Labelled, name: str) -> bool:
    return name in obj.coords and not obj[name].ndim


def _check_same_map(other: Labelled, like: Labelled) -> None:
    if "site" in other.dims and "site" not in like.dims and {"y", "x"} <= set(like.dims):
        raise _OffGridError(f"grid: it is at {other.sizes['site']} sites")
    if not {"y", "x", "site"} & set(other.dims):
        return
    ours, theirs = crs_of(like), crs_of(other)
    if ours and theirs and not same_crs(ours, theirs, like):
        raise _OffGridError(
            f"grid: its CRS is {crs_text(theirs)}, but the forecast's is {crs_text(ours)}"
        )
    if "x" in like.dims and "x" not in like.coords:
        _check_same_curvilinear(other, like)


def _check_same_curvilinear(other: Labelled, like: Labelled) -> None:
    for name, ours in like.coords.items():
        theirs = None if name in distribution_coords(like) else other.coords.get(name)
        if theirs is None or ours.dtype.kind != "f" or set(ours.dims) != {"y", "x"}:
            continue
        if theirs.sizes == ours.sizes and (abs(theirs.variable - ours.variable) > 1e-4).any():
            raise _OffGridError(f"grid: their 2-D coordinates {name!r} differ")


def _at_sites(grid: T, like: Labelled) -> T:
    """Select the cells whose centres are at the sites of `like`."""
    if not all(name in obj.coords for name in "xy" for obj in (grid, like)):
        raise _OffGridError("sites: it is a grid, and there are no coordinates to match them by")
    periodic = is_geographic(like) or is_geographic(grid)
    cells: dict[str, Any] = {}
    for dim in "xy":
        centres, which = np.unique(like[dim].values, return_inverse=True)
        wraps = periodic and dim == "x"
        positions = matching.centre_positions(centres, grid[dim].values, wraps)[which]
        if (positions < 0).any():
            raise _OffGridError(
                f"sites: it is a grid whose {dim} is {extent_text(grid, dim)}, and the sites are "
                "not at its centres"
            )
        cells[dim] = xr.Variable("site", positions)
    return grid.isel(cells).assign_coords({name: like[name].variable for name in "xy"})


def _relabel(result: T, like: Labelled, dim: str) -> T:
    if dim == "site":  # its own ids would be wrong wherever it lacked a site
        result = result.drop_vars([name for name in site_ids(result) if name != dim])
    if dim not in like.coords:
        return result.drop_vars(dim, errors="ignore")
    labels = like[dim].variable
    return (result if labels.ndim else result.isel({dim: 0})).assign_coords({dim: labels})


def _in_order(other: Labelled, like: Labelled, dim: str) -> Array | None:
    """Match by position, for axes without labels. None if their sizes differ."""
    return np.arange(other.sizes[dim]) if other.sizes[dim] == like.sizes.get(dim, 1) else None


def _time_positions(other: Labelled, like: Labelled, dim: str, what: str, partial: bool) -> Array:
    if dim not in other.coords or dim not in like.coords:
        if (in_order := _in_order(other, like, dim)) is not None:
            return in_order
        raise GridMismatchError(
            f"{what} has {other.sizes[dim]} {dim}s, but the forecast has {like.sizes.get(dim, 1)}, "
            f"and there are no labels to match them by. Give both a `{dim}` coordinate."
        )
    ours, theirs = like[dim].variable, other[dim].variable
    positions = matching.label_positions(ours, theirs)
    if positions is not None and (any if partial else all)(positions >= 0):
        return positions
    fix = "Pass steps= to relabel steps, or step_unit= to say what numbered steps count."
    raise GridMismatchError(
        f"{what} has the {dim}s {labels_text(theirs.values)} ({label_type(theirs.values)}), but "
        f"the forecast has {labels_text(ours.values)} ({label_type(ours.values)}). "
        + (fix if dim == "step" else "Select the inits that both have.")
    )


def _cell_positions(other: Labelled, like: Labelled, dim: str, subset: bool) -> Array:
    if dim not in other.coords or dim not in like.coords:
        if (in_order := _in_order(other, like, dim)) is not None:
            return in_order
        raise _OffGridError(
            f"grid: {dim} has {other.sizes[dim]} cells, but the forecast's has "
            f"{like.sizes.get(dim, 1)}, and there are no coordinates to match them by"
        )
    wanted, available = np.ravel(like[dim].values), other[dim].values
    if np.array_equal(wanted, available):
        return np.arange(len(available))
    periodic = dim == "x" and (is_geographic(like) or is_geographic(other))
    positions = matching.centre_positions(wanted, available, periodic)
    finer = matching.spacing_of(available) < 0.75 * matching.spacing_of(wanted) < np.inf
    if (positions >= 0).all() and (subset or not finer):
        return positions
    offset = matching.nearest_centres(wanted, available, periodic)[1].min()
    flat = like.expand_dims(dim) if dim not in like.dims else like
    raise _OffGridError(
        f"grid: {dim} is {extent_text(other, dim)}, but the forecast's is {extent_text(flat, dim)}"
        + (f", an offset of {offset:.6g}" if (positions < 0).all() else "")
    )


def _site_positions(other: Labelled, like: Labelled, partial: bool) -> Array:
    positions = match_sites(other, like)
    is_anonymous = any(ANONYMOUS in obj.coords for obj in (other, like))
    if positions is None and not (is_anonymous or (has_identity(other) and has_identity(like))):
        positions = _in_order(other, like, "site")  # arrays that the user laid out alike
    if positions is None and other.sizes["site"] == 1 == like.sizes.get("site", 1):
        positions = np.zeros(1, int)
    if positions is not None and (any if partial else all)(positions >= 0):
        return positions
    if positions is None or is_anonymous:
        raise UnnamedSitesError
    names = next(iter(site_ids(like).values()), None)
    such_as = "" if names is None else f" ({shortlist(names[positions < 0], 5)})"
    raise _OffGridError(
        f"sites: its {other.sizes['site']} sites lack {sum(positions < 0)} of the forecast's "
        f"{len(positions)}{such_as}"
    )
