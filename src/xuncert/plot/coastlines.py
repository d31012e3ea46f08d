"""Read Natural Earth's coastlines from the files that cartopy already has."""

from pathlib import Path
from typing import Any

import cartopy
import numpy as np
import pyproj
import shapely

from xuncert.cube.crs import parse_crs, transform_points
from xuncert.cube.grid import wrap_longitude

_SCALES = {"110m": 60, "50m": 8, "10m": 1}
"""Natural Earth's scales, with the least span in degrees that each is fine enough for."""


def coastlines(crs: pyproj.CRS, west: float, east: float, south: float, north: float) -> list[Any]:
    """The coastlines near this part of the CRS, in degrees; none without a fine enough file.

    Only files on this machine are read. cartopy's own `coastlines` would download at `savefig`.
    """
    files = {scale: path for scale in _SCALES if (path := _coastline_file(scale))}
    if not files:
        return []
    from cartopy.io.shapereader import Reader

    lattice = np.meshgrid(np.linspace(west, east, 21), np.linspace(south, north, 21))
    lon, lat = transform_points(*lattice, source=crs, target=parse_crs("EPSG:4326"))
    known = np.isfinite(lon + lat)
    points = np.column_stack([wrap_longitude(lon[known]), lat[known]])
    span = np.ptp(points, axis=0).max() if known.any() else 0
    path = next((path for scale, path in files.items() if span >= _SCALES[scale]), None)
    if path is None:
        return []
    box = *(points.min(0) - span / 8), *(points.max(0) + span / 8)
    lines = shapely.clip_by_rect(list(Reader(path).geometries()), *box)
    return list(lines[~shapely.is_empty(lines)])


def _coastline_file(scale: str) -> Path | None:
    name = f"shapefiles/natural_earth/physical/ne_{scale}_coastline.shp"
    paths = (Path(cartopy.config[key], name) for key in ("pre_existing_data_dir", "data_dir"))
    return next((path for path in paths if path.is_file()), None)
