"""Read covariate rasters, from files or xarray objects, into one Dataset on `(y, x)`."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, get_args

import numpy as np
import pandas as pd
import xarray as xr

from xuncert.cube import hints
from xuncert.cube.align import align_to, extent_text
from xuncert.cube.crs import crs_of, crs_text, with_crs
from xuncert.cube.intake.axes import name_axes
from xuncert.cube.intake.regrid import warp_to_grid
from xuncert.cube.intake.variables import band_units
from xuncert.cube.missing import without_missing
from xuncert.errors import GridMismatchError, InputError, OptionError
from xuncert.io.read.errors import name_input_in_errors
from xuncert.io.read.formats import open_parts
from xuncert.io.read.lazy import chunk_part
from xuncert.io.read.parts import BAND, FilePart
from xuncert.io.read.paths import TABLES, Paths, format_by_name, format_of, input_files
from xuncert.io.read.tables import read_table
from xuncert.io.urls import Location, StorageOptions, locate, with_storage_options
from xuncert.messages import suggestion

Rasters: TypeAlias = xr.Dataset | xr.DataArray | Mapping[str, xr.DataArray]
Layers: TypeAlias = Sequence[tuple[str, xr.DataArray]]
_GRID_COORDS = ("y", "x", "spatial_ref")
IN_MEMORY_CELLS = 4_000_000
"""Grids up to this size are read at once, so that maps made from them are computed only once."""
_CHUNK = (256, 2048)
REGRID_METHODS = get_args(hints.Regrid)
_FOR_CLASSES = {"average": "mode", "med": "mode", "mode": "mode"}
"""What takes the place of a method for a layer of classes; for the others, `nearest`."""


class Regrid(NamedTuple):
    """How to bring layers to the grid of `like`, or if that is None, of the first layer."""

    method: str
    categorical: Sequence[str]
    like: xr.DataArray | None


def open_covariates(
    paths: Paths | Mapping[str, Paths],
    crs: Any = None,
    chunks: Any = "auto",
    nodata: float | None = None,
    regrid: str | None = None,
    categorical: str | Sequence[str] = (),
    storage_options: StorageOptions = None,
) -> xr.Dataset:
    """Open rasters on one grid, as the covariates of `monte_carlo`.

    A layer is named after its file; after its band, in a file with several; or after its variable,
    in NetCDF and Zarr. Nothing is resampled or cropped, unless you pass `regrid`.

    Args:
        paths: GeoTIFF, NetCDF or Zarr files, globs or folders; or a mapping from each layer's name
            to its file. Tables in a folder are skipped.
        crs: The CRS of files that carry none. It labels the coordinates, and does not reproject.
        chunks: As for `Dataset.chunk`, or None to read all at once. By default, grids of up to
            four million cells are read at once, and larger ones are left lazy.
        nodata: A value that marks missing data, in files that do not declare it.
        regrid: How to bring the other rasters to the grid of the first: `"nearest"`, `"bilinear"`,
            `"cubic"`, `"average"`, or another of GDAL's methods.
        categorical: The layers of classes, which `regrid` must not interpolate.
        storage_options: fsspec's options for paths that are URLs, such as credentials.

    Returns:
        A Dataset with one variable per layer on `(y, x)`, with NaN for nodata.

    Raises:
        GridMismatchError: If the rasters are not all on one grid, and there is no `regrid`.
        InputError: If a file cannot be read or holds no raster, or two layers have one name.

    Example:
        >>> grid = {"y": [200.0, 100.0], "x": [100.0, 200.0, 300.0]}
        >>> xr.Dataset({"height": (("y", "x"), np.ones((2, 3)))}, grid).to_netcdf("terrain.nc")
        >>> covariates = xuncert.open_covariates("terrain.nc", crs="EPSG:32633")
        >>> list(covariates), covariates["height"].shape
        (['height'], (2, 3))
    """
    method = parse_regrid(regrid, [categorical] if isinstance(categorical, str) else categorical)
    paths = with_storage_options(paths, storage_options)
    layers = _read_all(paths, nodata, crs if method else None)
    ds = with_crs(_merge_layers(layers, method), "x", None if crs is None else str(crs))
    ds.encoding["source"] = str(_named_files(paths)[0][1])
    if chunks is None or (chunks == "auto" and ds["x"].size * ds["y"].size <= IN_MEMORY_CELLS):
        return ds.load()
    return ds.unify_chunks() if chunks == "auto" else ds.chunk(chunks)


def open_layers(paths: Paths | Mapping[str, Paths], crs: Any = None) -> dict[str, xr.DataArray]:
    """Open rasters as `open_covariates` does, but leave each on its own grid."""
    layers = _read_all(paths, None, crs)
    _require_distinct_names(layers)
    is_small = all(layer.size <= IN_MEMORY_CELLS for _, layer in layers)
    return {name: layer.load() if is_small else layer for name, layer in layers}


def parse_regrid(
    method: str | None, categorical: Sequence[str], like: xr.DataArray | None = None
) -> Regrid | None:
    if method is not None and method not in REGRID_METHODS:
        raise OptionError(
            f"regrid= cannot be {method!r}. {suggestion(str(method), REGRID_METHODS)}"
        )
    return None if method is None else Regrid(method, categorical, like)


def open_table_or_rasters(
    path: str | os.PathLike[str], crs: Any = None
) -> pd.DataFrame | xr.Dataset:
    """Open a path as a table or as rasters, according to its suffix."""
    return read_table(path) if is_table(path) else open_covariates(path, crs)


def select_layer(rasters: xr.Dataset, name: str | None) -> xr.DataArray:
    """Select the layer called `name`, or else the only layer."""
    if name not in rasters and len(rasters) > 1:
        raise InputError(f"The target's file holds {list(rasters)}. Name one with target=.")
    return rasters[name if name in rasters else next(iter(rasters))]


def is_table(path: str | os.PathLike[str]) -> bool:
    return format_by_name(locate(path)) in TABLES


def as_rasters(*given: Rasters, regrid: Regrid | None = None) -> xr.Dataset:
    """Convert xarray objects to a Dataset with one variable per layer, on `(y, x)`."""
    return _merge_layers([layer for each in given for layer in _split_layers(each)], regrid)


def _split_layers(given: Rasters, nodata: float | None = None) -> list[tuple[str, xr.DataArray]]:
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


def _merge_layers(layers: Layers, regrid: Regrid | None) -> xr.Dataset:
    """Merge layers on one grid. A layer with no CRS takes that of the others."""
    _require_distinct_names(layers)
    first = next((pair for pair in layers if crs_of(pair[1])), layers[0])
    if regrid is not None:
        grid = layers[0] if regrid.like is None else _bands("the target", regrid.like)[0]
        if crs_of(grid[1]) is None and crs_of(first[1]):
            grid = grid[0], grid[1].assign_coords(spatial_ref=first[1]["spatial_ref"].variable)
        layers = [(name, _regridded(name, array, *grid, regrid)) for name, array in layers]
        first = grid
    variables = {name: _align_layer(name, array, *first).variable for name, array in layers}
    return xr.Dataset(variables, first[1].coords).unify_chunks()


def _require_distinct_names(layers: Layers) -> None:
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


def _named_files(paths: Paths | Mapping[str, Paths]) -> list[tuple[str | None, Location]]:
    groups = paths.items() if isinstance(paths, Mapping) else [(None, paths)]
    return [(name, file) for name, group in groups for file in _raster_files(group)]


def _read_all(paths: Paths | Mapping[str, Paths], nodata: float | None, crs: Any) -> Layers:
    """Read the layers lazily. Those with no CRS get `crs`."""
    layers = [
        each for name, file in _named_files(paths) for each in _read_layers(file, name, nodata)
    ]
    return [(name, _with_default_crs(layer, crs)) for name, layer in layers]


def _with_default_crs(layer: xr.DataArray, crs: Any) -> xr.DataArray:
    if crs is None or crs_of(layer):
        return layer
    return with_crs(layer.to_dataset(name="layer"), "layer", str(crs))["layer"]


def _raster_files(paths: Paths) -> list[Location]:
    """List the files, without tables: a folder may hold the table of points too."""
    files = input_files(paths)
    if not (rasters := [file for file in files if not is_table(file)]):
        raise InputError(f"{files[0]} is a table, where a raster is needed.")
    return rasters


def _read_layers(
    file: Location, name: str | None, nodata: float | None
) -> list[tuple[str, xr.DataArray]]:
    """Read a file's layers lazily. `name` renames its only layer, or selects one of several."""
    layers = []
    for part in open_parts(file, format_of(file), None):
        with name_input_in_errors(file.name):
            layers += _split_layers(_chunk_part(part), nodata)
    if name is None:
        return layers
    return [(name, select_layer(xr.Dataset(dict(layers)), name))]


def _chunk_part(part: FilePart) -> xr.Dataset:
    main = max(part.ds, key=lambda name: part.ds[name].size, default=None)
    if main is None or part.ds[main].ndim < 2:
        raise InputError("It holds no raster.")
    ds = chunk_part(
        part, main, 1, dict(zip(map(str, part.ds[main].dims[-2:]), _CHUNK, strict=True))
    )
    return ds.rename({BAND: part.name + "_" * (part.name in ds.coords)}) if BAND in ds else ds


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
