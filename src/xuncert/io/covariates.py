"""Covariate rasters from files, and `monte_carlo` for those who would rather give it paths."""

import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from xuncert import montecarlo
from xuncert.cube.crs import with_crs
from xuncert.errors import InputError
from xuncert.io.read.paths import FORMATS, Paths, input_files
from xuncert.io.read.tables import read_table
from xuncert.montecarlo.points import has_column
from xuncert.montecarlo.rasters import layers_in, on_one_grid

IN_MEMORY_CELLS = 4_000_000
"""Grids up to this size are read at once, so that maps made from them are computed only once."""
_CHUNKS = {"y": 512, "x": 512}


def open_covariates(
    paths: Paths | Mapping[str, Paths], crs: Any = None, chunks: Any = "auto"
) -> xr.Dataset:
    """Rasters on one grid, as a Dataset with a variable per layer and NaN for nodata.

    A layer takes the name of its file; of its band, in a file with several; or of its variable,
    in NetCDF and Zarr.

    Args:
        paths: Files, globs or folders; or a mapping from each layer's name to its file.
        crs: For files that carry none. It labels the coordinates, and does not reproject.
        chunks: As for `Dataset.chunk`, or None to read all at once. By default, grids of up to
            four million cells are read at once, and larger ones are left lazy.

    Raises:
        GridMismatchError: If the rasters are not all on one grid.
    """
    groups = paths.items() if isinstance(paths, Mapping) else [(None, paths)]
    files = [(name, file) for name, group in groups for file in _raster_files(group)]
    ds = on_one_grid([layer for name, file in files for layer in _layers(file, name)])
    ds = with_crs(ds, "x", None if crs is None else str(crs))
    ds.encoding["source"] = str(files[0][1])
    if chunks is None or (chunks == "auto" and ds["x"].size * ds["y"].size <= IN_MEMORY_CELLS):
        return _loaded(ds, [file for _, file in files])
    return ds.chunk(_CHUNKS if chunks == "auto" else chunks)


@functools.wraps(montecarlo.monte_carlo)
def monte_carlo(
    estimator: Any, points: Any = None, covariates: Any = None, target: Any = None, **options: Any
) -> xr.Dataset:
    points = opened(points) if _is_path(points) else points
    if isinstance(points, xr.Dataset):
        points = only_layer(points, target)
    if points is None and _is_path(target) and Path(target).suffix and Path(target).exists():
        target = only_layer(open_covariates(target), None)
    if _are_paths(covariates) and not _are_columns(covariates, points):
        covariates = open_covariates(covariates)
    if _are_paths(scenario := options.get("scenario")):
        options["scenario"] = opened(scenario) if _is_path(scenario) else open_covariates(scenario)
    return montecarlo.monte_carlo(estimator, points, covariates, target, **options)


def opened(path: str | os.PathLike[str], crs: Any = None) -> pd.DataFrame | xr.Dataset:
    """A table or rasters, whichever the path holds."""
    return read_table(input_files(path)[0]) if is_table(Path(path)) else open_covariates(path, crs)


def only_layer(rasters: xr.Dataset, name: str | None) -> xr.DataArray:
    """The target in a file of rasters: the one of that name, or the only one."""
    if name not in rasters and len(rasters) > 1:
        raise InputError(f"The target's file holds {list(rasters)}. Name one with target=.")
    return rasters[name if name in rasters else next(iter(rasters))]


def is_table(path: Path) -> bool:
    return FORMATS.get(Path(path.name.lower().removesuffix(".gz")).suffix) in ("CSV", "Parquet")


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _are_paths(value: Any) -> bool:
    if isinstance(value, dict):
        value = list(value.values())
    return _is_path(value) or (isinstance(value, list | tuple) and all(map(_is_path, value)))


def _are_columns(names: Any, points: Any) -> bool:
    """Unless one looks like a file, they are columns: a misspelt one is then reported as such."""
    if not isinstance(points, pd.DataFrame) or isinstance(names, dict):
        return False
    listed = [names] if _is_path(names) else names
    others = [n for n in listed if not (isinstance(n, str) and has_column(points, n))]
    return not any(map(looks_like_file, others))


def looks_like_file(name: str | os.PathLike[str]) -> bool:
    text = os.fspath(name)
    return Path(text).suffix.lower() in FORMATS or bool({*text} & {*"/\\*"}) or Path(text).exists()


def _raster_files(paths: Paths) -> list[Path]:
    """A folder may hold the table of points too."""
    files = input_files(paths)
    if not (rasters := [file for file in files if not is_table(file)]):
        raise InputError(f"{files[0]} is a table, where a raster is needed.")
    return rasters


def _layers(file: Path, name: str | None) -> list[tuple[str, xr.DataArray]]:
    arrays = _arrays(file)
    if name is not None:
        arrays = {name: only_layer(xr.Dataset(arrays), name)}
    return [layer for key, array in arrays.items() for layer in layers_in(key, array)]


def _arrays(file: Path) -> dict[str, xr.DataArray]:
    import rioxarray

    try:
        if file.is_dir() or FORMATS.get(file.suffix.lower()) == "NetCDF":
            engine = "zarr" if file.is_dir() else "netcdf4"
            ds = xr.open_dataset(file, engine=engine, decode_coords="all", chunks={})
            return {str(name): array for name, array in ds.items() if array.ndim > 1}
        array = rioxarray.open_rasterio(file, mask_and_scale=True, chunks=_CHUNKS, lock=False)
    except (OSError, ValueError) as error:
        raise InputError(f"{file} cannot be read as a raster: {error}") from None
    assert isinstance(array, xr.DataArray)
    if "x" not in array.indexes or array.rio.transform().is_identity:
        raise InputError(f"{file} is rotated or not georeferenced. Put it on a map with gdalwarp.")
    return {file.stem: array}


def _loaded(ds: xr.Dataset, files: list[Path]) -> xr.Dataset:
    try:
        return ds.load()
    except (OSError, RuntimeError) as error:
        names = ", ".join(file.name for file in files)
        raise InputError(f"One of {names} is damaged: {error.__cause__ or error}") from None
