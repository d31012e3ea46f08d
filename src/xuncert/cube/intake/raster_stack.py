"""Stack rasters that are xarray objects into one Dataset of named layers on one grid."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias, get_args

import numpy as np
import xarray as xr

from xuncert.cube import hints
from xuncert.cube.align import align_to, extent_text
from xuncert.cube.crs import crs_of, crs_text, with_crs
from xuncert.cube.intake.axes import name_axes
from xuncert.cube.intake.regrid import warp_to_grid
from xuncert.cube.intake.variables import band_units
from xuncert.cube.missing import without_missing
from xuncert.errors import GridMismatchError, InputError, OptionError
from xuncert.messages import suggestion

Rasters: TypeAlias = xr.Dataset | xr.DataArray | Mapping[str, xr.DataArray]
Layers: TypeAlias = Sequence[tuple[str, xr.DataArray]]
_GRID_COORDS = ("y", "x", "spatial_ref")
REGRID_METHODS = get_args(hints.Regrid)
_FOR_CLASSES = {"average": "mode", "med": "mode", "mode": "mode"}
"""What takes the place of a method for a layer of classes; for the others, `nearest`."""


class Regrid(NamedTuple):
    """How to bring layers to the grid of `like`, or if that is None, of the first layer."""

    method: str
    categorical: Sequence[str]
    like: xr.DataArray | None


def parse_regrid(
    method: str | None, categorical: Sequence[str], like: xr.DataArray | None = None
) -> Regrid | None:
    if method is not None and method not in REGRID_METHODS:
        raise OptionError(
            f"regrid= cannot be {method!r}. {suggestion(str(method), REGRID_METHODS)}"
        )
    return None if method is None else Regrid(method, categorical, like)


def as_rasters(*given: Rasters, regrid: Regrid | None = None) -> xr.Dataset:
    """Convert xarray objects to a Dataset with one variable per layer, on `(y, x)`."""
    return merge_layers([layer for each in given for layer in split_layers(each)], regrid)


def select_layer(rasters: xr.Dataset, name: str | None) -> xr.DataArray:
    """Select the layer called `name`, or else the only layer."""
    if name not in rasters and len(rasters) > 1:
        raise InputError(f"The target's file holds {list(rasters)}. Name one with target=.")
    return rasters[name if name in rasters else next(iter(rasters))]


def split_layers(given: Rasters, nodata: float | None = None) -> list[tuple[str, xr.DataArray]]:
    """Split xarray objects into named `(y, x)` layers, one per variable or band."""
    if not isinstance(given, Mapping | xr.DataArray):
        raise InputError(
            f"Expected rasters as xarray objects, but got a {type(given).__name__}. Read files "
            "with open_covariates(), and do not mix rasters with names of columns."
        )
    if isinstance(given, xr.Dataset):  # its grid mapping may be among the data variables
        given = given.set_coords([name for name, array in given.items() if not array.ndim])
    named = {given.name or "layer": given} if isinstance(given, xr.DataArray) else given
    layers = (pair for name, array in named.items() for pair in _bands(str(name), array))
    return [(name, without_missing(layer, name, nodata)) for name, layer in layers]


def merge_layers(layers: Layers, regrid: Regrid | None) -> xr.Dataset:
    """Merge layers on one grid. A layer with no CRS takes that of the others."""
    require_distinct_names(layers)
    first = next((pair for pair in layers if crs_of(pair[1])), layers[0])
    if regrid is not None:
        grid = layers[0] if regrid.like is None else _bands("the target", regrid.like)[0]
        if crs_of(grid[1]) is None and crs_of(first[1]):
            grid = grid[0], grid[1].assign_coords(spatial_ref=first[1]["spatial_ref"].variable)
        layers = [(name, _regridded(name, array, *grid, regrid)) for name, array in layers]
        first = grid
    variables = {name: _align_layer(name, array, *first).variable for name, array in layers}
    return xr.Dataset(variables, first[1].coords).unify_chunks()


def require_distinct_names(layers: Layers) -> None:
    if not layers:
        raise InputError("There are no rasters among the covariates: none has both x and y.")
    names = [name for name, _ in layers]
    if duplicates := [name for name in names if names.count(name) > 1]:
        raise InputError(f"Two covariates are named {duplicates[0]!r}. Rename one.")


def _regridded(
    name: str, array: xr.DataArray, grid_name: str, grid: xr.DataArray, regrid: Regrid
) -> xr.DataArray:
    with contextlib.suppress(GridMismatchError):
        return _align_layer(name, array, grid_name, grid)
    if array.dtype.kind not in "biuf":
        raise InputError(f"regrid= cannot move {name!r}, which is not numeric. Give it as codes.")
    method = regrid.method
    if name in regrid.categorical or "flag_values" in array.attrs or array.dtype.kind == "b":
        method = _FOR_CLASSES.get(method, "nearest")
    try:
        moved = warp_to_grid(array.astype(np.promote_types(array.dtype, "f4")), grid, method)
    except GridMismatchError:
        raise GridMismatchError(
            f"regrid= cannot bring {name!r} to the grid of {grid_name!r}: it has "
            f"{_grid_text(array)}, against {_grid_text(grid)}. Both must be evenly spaced, and "
            "overlap. See that each has its CRS."
        ) from None
    moved = moved.compute() if grid.chunks is None else moved.chunk(grid.chunksizes)
    return xr.DataArray(moved.variable, grid.coords)


def _bands(name: str, array: xr.DataArray) -> list[tuple[str, xr.DataArray]]:
    """The `(y, x)` layers in one variable: none for a grid mapping, several for bands."""
    if not isinstance(array, xr.DataArray):
        raise InputError(
            f"The covariate {name!r} is a {type(array).__name__}. Give an xarray DataArray, as "
            "open_covariates() does."
        )
    if not array.ndim or name.endswith(("_bnds", "_bounds")):
        return []
    ds = with_crs(name_axes(array.to_dataset(name="values "), "values ", None), "values ", None)
    array, units = ds["values "], band_units(ds, "values ")
    array = array.squeeze([d for d in array.dims if d not in _GRID_COORDS and array.sizes[d] == 1])
    extra = [dim for dim in array.dims if dim not in ("y", "x")]
    if len(extra) > 1 or not {"y", "x"} <= set(array.dims) & set(array.coords):
        raise InputError(
            f"The covariate {name!r} has the dims {list(array.dims)}, but a raster has y and x, "
            "each with its coordinates, and at most one dim of bands. Select one map from it."
        )
    array = array.transpose(..., "y", "x")
    array = array.reset_coords(
        [n for n in array.coords if n not in _GRID_COORDS and n not in array.dims], drop=True
    )
    if not extra:
        return [(name, _with_band_attrs(array, 0, units))]
    titles = array.attrs.get("long_name")
    if not isinstance(titles, tuple | list) or len({*filter(None, titles)}) != len(array):
        labels = array[extra[0]].values
        titles = [label if isinstance(label, str) else f"{name}_{label}" for label in labels]
    bands = (
        _with_band_attrs(array.isel({extra[0]: i}, drop=True), i, units) for i in range(len(array))
    )
    return [(str(t), band.assign_attrs(long_name=t)) for t, band in zip(titles, bands, strict=True)]


def _with_band_attrs(band: xr.DataArray, position: int, units: xr.Variable | None) -> xr.DataArray:
    """Give a band its own units and packing, where the bands of its raster differ in them."""
    band = band.copy(deep=False)
    if units is not None:
        band.attrs.pop("units", None)
        if own := str(units.values.flat[position % units.size]):
            band.attrs["units"] = own
    is_raw = not {"rasterio_dtype", "dtype"} & band.encoding.keys() or band.dtype.kind != "f"
    for listed, key in (("scales", "scale_factor"), ("offsets", "add_offset")):
        if is_raw and listed in band.attrs:
            band.attrs[key] = band.attrs.pop(listed)[position]
    return band


def _align_layer(
    name: str, array: xr.DataArray, first_name: str, first: xr.DataArray
) -> xr.DataArray:
    if array.shape == first.shape:
        with contextlib.suppress(GridMismatchError):
            return align_to(array, first, name)
    raise GridMismatchError(
        f"{name!r} is not on the grid of {first_name!r}: it has {_grid_text(array)}, against "
        f"{_grid_text(first)}. To bring it there, pass regrid='bilinear', or 'average' for a "
        "finer raster."
    )


def _grid_text(array: xr.DataArray) -> str:
    crs = crs_of(array)
    return ", ".join(f"{n} {extent_text(array, n)}" for n in "xy") + (
        f" in {crs_text(crs)}" if crs else ""
    )
