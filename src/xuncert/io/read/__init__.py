"""Files in."""

from typing import Any

import xarray as xr

from xuncert.cube.model import as_forecast
from xuncert.io.read.paths import Paths, format_of, input_files
from xuncert.io.read.tables import read_table

__all__ = ["input_files", "open_forecast"]


def open_forecast(path: Paths, observed: Any = None, **hints: Any) -> xr.Dataset:
    """Open a forecast lazily."""
    (file,) = input_files(path)
    is_table = format_of(file) in ("CSV", "Parquet")
    raw = read_table(file) if is_table else xr.open_dataset(file, chunks={})
    ds = as_forecast(raw, observed, **hints)
    ds.encoding["source"] = str(file)
    return ds
