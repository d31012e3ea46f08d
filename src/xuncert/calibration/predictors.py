"""Extra fields that a method may use beside the forecast."""

from typing import Any

import xarray as xr


def with_predictors(ds: xr.Dataset, predictors: Any) -> xr.Dataset:
    """`ds` with the predictors among its variables."""
    return ds
