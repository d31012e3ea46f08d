"""Bring what users have into the data model."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xuncert.cube.dims import ORDER
from xuncert.cube.hints import Hints
from xuncert.cube.intake.members import member_quantiles
from xuncert.cube.levels import DECILES, checked_levels


def as_forecast(obj: Any, observed: Any = None, **hints: Any) -> xr.Dataset:
    """A Dataset that already has the data model's names, with its dims in order."""
    given = Hints(**hints)
    ds: xr.Dataset = _from_table(obj, given) if isinstance(obj, pd.DataFrame) else obj
    if isinstance(obj, xr.DataArray):
        ds = obj.to_dataset(name="forecast" if "quantile" in obj.dims else "probability")
    if "member" in ds.dims:
        levels = checked_levels(given.levels or DECILES)
        forecast = member_quantiles(ds["forecast"], levels)
        ds = ds.drop_dims("member").assign(forecast=forecast).assign_coords(quantile=levels)
    if "crs" in ds.variables:
        import pyproj

        attrs = pyproj.CRS.from_cf(ds["crs"].attrs).to_cf()
        ds = ds.drop_vars("crs").assign_coords(spatial_ref=((), 0, attrs))
        for array in ds.data_vars.values():
            array.attrs.pop("grid_mapping", None)
    if observed is not None:
        ds = ds.assign(observed=observed)
    return ds.transpose(*ORDER, ..., missing_dims="ignore")


def _from_table(table: pd.DataFrame, hints: Hints) -> xr.Dataset:
    names = {"forecast_step": "step", "coord_y": "y", "coord_x": "x"}
    raw = table.rename(columns=names).set_index(list(names.values())).to_xarray()
    ds = xr.Dataset(coords={"valid_time": raw["coord_t"].max(("y", "x"))})
    if hints.probability:
        ds["probability"] = raw[hints.probability]
        ds["event"] = raw[hints.event or "exceed_event"].astype(float)
        return ds
    columns = [c for c in table if c[-4:-2] == "_q"]
    levels = np.array([int(c[-2:]) / 100 for c in columns])
    ds["forecast"] = raw[columns].to_dataarray("quantile").assign_coords(quantile=levels)
    return ds.assign({"observed": raw[c] for c in table if c.endswith("_actual")})
