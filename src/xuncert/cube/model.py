"""Bring what users have into the data model."""

from typing import Any

import xarray as xr

from xuncert.cube.dims import ORDER


def as_forecast(obj: Any, observed: Any = None, **hints: Any) -> xr.Dataset:
    """A Dataset that already has the data model's names, with its dims in order."""
    ds: xr.Dataset = obj
    return ds.transpose(*ORDER, ..., missing_dims="ignore")
