"""Open a job's forecasts and calibrations, and describe them in a line."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from dask.utils import format_bytes

from xuncert.blocks import is_on_threads
from xuncert.calibration.saved import migrate
from xuncert.cube.kinds import PROBABILITIES, forecast_of, kind_of
from xuncert.cube.model import as_forecast
from xuncert.errors import CalibrationError, InputError, OptionError, XuncertError
from xuncert.io.read import input_files, open_forecast
from xuncert.io.read.models import name_models
from xuncert.io.read.netcdf import open_netcdf
from xuncert.io.urls import Location
from xuncert.jobs.specs.base import Source

IN_MEMORY_BYTES = 256 * 2**20
"""Up to this size, an input is read once and kept: passes over it then cost no reading."""


def open_source(source: Source, **defaults: Any) -> xr.Dataset:
    """The data set, lazily. `defaults` are hints that the job implies."""
    hints = defaults | source.hints.given()
    if source.example:
        from xuncert.examples import example

        return as_forecast(example(source.example), **hints)
    return open_forecast(source.path, source.observed or None, **hints)


def fits_in_memory(ds: xr.Dataset) -> bool:
    return ds.nbytes <= IN_MEMORY_BYTES


def load_if_small(ds: xr.Dataset) -> xr.Dataset:
    """`ds` in memory, unless it is large or there is a cluster to spread it over."""
    return ds.load() if fits_in_memory(ds) and is_on_threads() else ds


def summary_of(source: Source, ds: xr.Dataset) -> str:
    main = forecast_of(ds)
    name = source.description or source.name
    if source.credit:
        name += f" ({'; '.join(filter(None, [source.credit, source.licence]))})"
    return f"{name}: {sizes_text(main)}{units_text(main)}; {format_bytes(ds.nbytes)}"


def sizes_text(obj: xr.Dataset | xr.DataArray) -> str:
    return ", ".join(f"{dim} {size:,}" for dim, size in obj.sizes.items())


def units_text(array: xr.DataArray) -> str:
    """Words such as `, in mm`; none for a pure number."""
    return f", in {array.attrs['units']}" if array.attrs.get("units", "1") != "1" else ""


def open_for(
    source: Source, thresholds: Sequence[float], below: bool, blend: bool = False
) -> xr.Dataset:
    """The data set. For a probability forecast, the threshold makes events of the observations.

    With `blend`, paths that each hold a whole forecast of the same cases are several models.
    """
    implied = {"threshold": thresholds[0], "below": below} if thresholds else {}
    try:
        ds = open_source(source, **implied)
    except InputError as error:
        if not blend or len(source.path) < 2 or source.hints.models:
            raise
        try:
            ds = open_source(source, **implied, models=name_models(source.path))
        except XuncertError:
            raise error from None
        if not _share_inits(source, implied):
            raise
    if kind_of(ds) is PROBABILITIES and len(thresholds) > 1:
        raise OptionError(
            f"{source.name} holds the probability of one event, but {len(thresholds)} thresholds "
            "were given. Give the one that the probability is for."
        )
    return ds


def _share_inits(source: Source, implied: dict[str, Any]) -> bool:
    """Whether the paths overlap in time, as models do, and pieces of one forecast do not."""
    parts = (
        open_source(source.model_copy(update={"path": [path]}), **implied) for path in source.path
    )
    return bool(set.intersection(*({*np.ravel(ds.get("init", 0)).tolist()} for ds in parts)))


def open_predictors(paths: Sequence[Location]) -> Any:
    from xuncert.io.covariates import open_covariates

    return open_covariates(list(paths)) if paths else None


def open_calibration(path: Location) -> xr.Dataset:
    """A saved calibration, with its fields left on disk if they are large."""
    (file,) = input_files(path)
    try:
        calibration = open_netcdf(file, decode_coords="all")
    except XuncertError:
        raise
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is not a NetCDF file that can be read: {error}") from None
    try:
        calibration = migrate(calibration)
    except CalibrationError as error:
        raise CalibrationError(f"{path}: {error}") from None
    if fits_in_memory(calibration):
        with calibration:
            return calibration.load()
    cuts = {dim: "auto" for dim in ("y", "site") if dim in calibration.dims}
    tables = calibration.drop_dims(cuts).load()  # or a worker would be asked for each number
    return calibration.chunk({"step": 1} | cuts).assign(tables.data_vars)
