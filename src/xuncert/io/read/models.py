"""Join the forecasts of several models along `model`."""

import re
from collections.abc import Sequence

import xarray as xr

from xuncert.cube.align import align_to
from xuncert.cube.distribution import as_plain_quantiles, drop_distribution_coords
from xuncert.cube.interpolation import ONE_VALUE, at_levels
from xuncert.cube.kinds import QUANTILES, is_one_value, kind_of
from xuncert.cube.levels import levels_of
from xuncert.cube.model import as_forecast
from xuncert.errors import InputError
from xuncert.io.urls import Location


def join_models(models: dict[str, xr.Dataset]) -> xr.Dataset:
    """They get the levels and units of the first with quantiles, and every init that any has."""
    if any(kind_of(ds) is not QUANTILES for ds in models.values()):
        raise InputError("Only forecasts of values can be blended, and one is of probabilities.")
    first = next(
        (ds for ds in models.values() if not is_one_value(ds)), next(iter(models.values()))
    )
    units = first["forecast"].attrs.get("units")
    like = first["forecast"].isel(init=0, missing_dims="ignore").drop_vars("init", errors="ignore")
    parts = []
    for name, ds in models.items():
        ds = at_levels(as_forecast(ds, units=units) if units else ds, levels_of(first))
        ds = drop_distribution_coords(ds).assign(forecast=as_plain_quantiles(ds["forecast"]))
        ds["forecast"].attrs.pop(ONE_VALUE, None)
        kept = ds[[each for each in ("forecast", "observed") if each in ds]]
        parts.append(align_to(kept, like, f"The model {name!r}").expand_dims(model=[name]))
    joined = xr.concat(parts, "model", "all", "minimal", compat="no_conflicts", join="outer")
    result = as_forecast(joined)
    result.encoding = first.encoding | {
        "sources": [path for ds in models.values() for path in ds.encoding["sources"]]
    }
    return result


def name_models(paths: Sequence[Location]) -> list[str]:
    """What tells the files apart: `ecmwf` and `gfs`, for `ecmwf_today.nc` and `gfs_today.nc`."""
    words = [re.split(r"[-_/\\]", str(path).removesuffix(path.suffix)) for path in paths]
    shared = set.intersection(*map(set, words))
    return ["_".join(word for word in each if word not in shared) or each[-1] for each in words]
