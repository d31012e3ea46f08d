"""Open files of covariate rasters, as named layers on `(y, x)`."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
import xarray as xr

from xuncert.cube.crs import crs_of, with_crs
from xuncert.cube.intake.raster_stack import (
    Layers,
    merge_layers,
    parse_regrid,
    require_distinct_names,
    select_layer,
    split_layers,
)
from xuncert.errors import InputError
from xuncert.io.read.errors import name_input_in_errors
from xuncert.io.read.formats import open_parts
from xuncert.io.read.lazy import chunk_part
from xuncert.io.read.parts import BAND, FilePart
from xuncert.io.read.paths import TABLES, Paths, format_by_name, format_of, input_files
from xuncert.io.read.tables import read_table
from xuncert.io.urls import Location, StorageOptions, locate, with_storage_options

IN_MEMORY_CELLS = 4_000_000
"""Grids up to this size are read at once, so that maps made from them are computed only once."""
_CHUNK = (256, 2048)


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
    ds = with_crs(merge_layers(layers, method), "x", None if crs is None else str(crs))
    ds.encoding["source"] = str(_named_files(paths)[0][1])
    if chunks is None or (chunks == "auto" and ds["x"].size * ds["y"].size <= IN_MEMORY_CELLS):
        return ds.load()
    return ds.unify_chunks() if chunks == "auto" else ds.chunk(chunks)


def open_layers(paths: Paths | Mapping[str, Paths], crs: Any = None) -> dict[str, xr.DataArray]:
    """Open rasters as `open_covariates` does, but leave each on its own grid."""
    layers = _read_all(paths, None, crs)
    require_distinct_names(layers)
    is_small = all(layer.size <= IN_MEMORY_CELLS for _, layer in layers)
    return {name: layer.load() if is_small else layer for name, layer in layers}


def open_table_or_rasters(
    path: str | os.PathLike[str], crs: Any = None
) -> pd.DataFrame | xr.Dataset:
    """Open a path as a table or as rasters, according to its suffix."""
    return read_table(path) if is_table(path) else open_covariates(path, crs)


def is_table(path: str | os.PathLike[str]) -> bool:
    return format_by_name(locate(path)) in TABLES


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
            layers += split_layers(_chunk_part(part), nodata)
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
