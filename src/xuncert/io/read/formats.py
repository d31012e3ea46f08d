"""Open one NetCDF, Zarr, GRIB or GeoTIFF file, without reading its values."""

import os
import re
import warnings
from collections.abc import Callable, Hashable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from xuncert.cube.periods import END, START
from xuncert.cube.times import with_decoded_months
from xuncert.errors import InputError
from xuncert.io.read.errors import translate_read_errors
from xuncert.io.read.geotiff import open_geotiff
from xuncert.io.read.mintpy import with_mintpy_axes
from xuncert.io.read.netcdf import open_netcdf
from xuncert.io.read.parts import FilePart
from xuncert.io.urls import Location
from xuncert.messages import shortlist


def open_parts(path: Location, form: str, variable: str | None) -> list[FilePart]:
    """Open a file of the format `form`. `variable` chooses among GRIB fields that form no cube."""
    with translate_read_errors(path, form):
        if form == "GeoTIFF":
            return open_geotiff(path)
        ds = _open_grib(path, variable) if form == "GRIB" else _open_cf(path, form)
    return [FilePart(ds, path, form, path.stem)]


def _open_cf(path: Location, form: str) -> xr.Dataset:
    open_file = _open_zarr if form == "Zarr" else open_netcdf
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Failed to open Zarr store with consolidated")
        warnings.simplefilter("ignore", xr.SerializationWarning)
        ds = open_file(path, decode_times=False, decode_timedelta=False, cache=False)
        if form == "NetCDF":
            _check_length(path, ds)
            ds = with_mintpy_axes(ds)
        for variable in ds.variables.values():
            if str(variable.attrs.get("calendar")) in ("360", "365"):  # the IRI library's names
                variable.attrs["calendar"] = f"{variable.attrs['calendar']}_day"
        decoded = xr.decode_cf(
            with_decoded_months(ds), mask_and_scale=False, decode_timedelta=False
        )
        decoded.set_close(ds.close)
        return decoded


def _open_zarr(path: Location, **options: Any) -> xr.Dataset:
    from xuncert.io.urls.zarr_store import UrlStore

    if isinstance(path, Path):
        return xr.open_dataset(path, engine="zarr", **options)
    store: Any = UrlStore(path)
    version = 3 if (path / "zarr.json").is_readable() else 2  # Zarr's guess fails if refused
    return xr.open_dataset(store, engine="zarr", zarr_format=version, **options)


def _check_length(path: Location, ds: xr.Dataset) -> None:
    """Refuse a truncated classic NetCDF file, whose missing part the library reads as zeros."""
    with path.open("rb") as file:
        classic = file.read(3) == b"CDF"
    variables = ds.variables.values()
    stored = (v.size * np.dtype(v.encoding.get("dtype", "S1")).itemsize for v in variables)
    if classic and (needed := sum(stored)) > (size := Path(path).stat().st_size):
        raise InputError(
            f"{path} is cut short: it has {size:,} bytes, but its variables need {needed:,}. "
            "Copy or download it again."
        )


def _open_grib(path: Location, variable: str | None) -> xr.Dataset:
    import cfgrib

    open_file = partial(
        xr.open_dataset,
        Path(path),
        engine="cfgrib",
        decode_timedelta=True,
        cache=False,
        indexpath="",
        errors="raise",
        read_keys=["indexingDate", "forecastMonth"],
    )
    try:
        ds = open_file()
    except cfgrib.DatasetBuildError:
        open_file = partial(open_file, **_grib_choice(path, variable))
        ds = open_file()
    keys = {key for array in ds.values() for key in array.attrs}
    if "GRIB_forecastMonth" in keys:
        # A month's step in hours differs between starts. The members of a lagged ensemble start on
        # different days, and share only a nominal start.
        start = "indexing_time" if "GRIB_indexingDate" in keys else "time"
        return open_file(time_dims=("forecastMonth", start))
    for name, array in list(ds.items()):
        if (
            array.attrs.get("GRIB_stepType") in ("accum", "avg", "max", "min")
            and "step" in ds.coords
        ):
            chosen = {"cfVarName": array.attrs["GRIB_cfVarName"]}
            ds = ds.assign_coords(_step_ranges(partial(open_file, filter_by_keys=chosen), name))
    return ds


def _grib_choice(path: Location, variable: str | None) -> dict[str, Any]:
    """The options that make one cube of a file: of one variable, or of control and members."""
    import cfgrib

    with warnings.catch_warnings(action="ignore"):
        datasets = cfgrib.open_datasets(os.fspath(path), indexpath="")
    fields = [array for ds in datasets for array in ds.values()]
    names = [array.name for array in fields]
    chosen = [array for array in fields if array.name == variable or variable not in names]
    options: dict[str, Any] = (
        {"filter_by_keys": {"cfVarName": variable}} if variable in names else {}
    )
    if len(chosen) == 1 and options:
        return options
    kinds = sorted((str(a.attrs.get("GRIB_dataType")), str(a.name)) for a in chosen)
    each = sorted({str(array.name) for array in chosen})
    cubes = {frozenset(a.coords) - {"number"} for a in chosen}
    if kinds == [(kind, name) for kind in ("cf", "pf") for name in each] and len(cubes) == 1:
        return options | {"ignore_keys": ["dataType"]}
    raise InputError(
        f"{path} holds fields that do not form one cube: {shortlist(names)}. Pass "
        "variable= to choose one that is listed once, or split the file with grib_copy."
    ) from None


def _step_ranges(open_file: Callable[..., xr.Dataset], name: Hashable) -> dict[str, xr.Variable]:
    """Read the leads at which a variable's spans start and end. cfgrib keeps only the ends."""
    try:
        ds = open_file(extra_coords={"stepRange": "step"})
    except ValueError:
        raise InputError(
            f"{name!r} has fields that end at the same step but start at different ones. Keep one "
            "kind, with grib_copy -w startStep=0 for the totals since the start."
        ) from None
    end = ds["step"].variable.to_base_variable()
    ranges = [[int(n) for n in re.findall(r"\d+", text)] for text in np.ravel(ds["stepRange"])]
    if all(len(numbers) == 1 for numbers in ranges):
        return {}
    shares = [n[0] / n[1] if n[1:] and n[1] else 0 for n in ranges]
    seconds = np.round(end.values / np.timedelta64(1, "s") * np.reshape(shares, end.shape))
    start = xr.Variable(end.dims, np.asarray(seconds).astype("m8[s]").astype(end.dtype))
    return {f"{name}_{START}": start, f"{name}_{END}": xr.Variable(end.dims, end.values)}
