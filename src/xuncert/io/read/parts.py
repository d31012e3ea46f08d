"""Define `FilePart`, which the readers of grids hand on to be joined."""

from typing import NamedTuple

import xarray as xr

from xuncert.io.urls import (
    Location,
)

BAND = "band_data"
"""The variable of a GeoTIFF's part, until it gets a name of its own."""


class FilePart(NamedTuple):
    """An opened file, or one band of a GeoTIFF."""

    ds: xr.Dataset
    path: Location
    form: str
    name: str
    """The name of the file or band, which may hold a level or a step."""
