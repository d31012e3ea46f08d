"""Locate a grid's cells on the map, and compute their true areas."""

from typing import TYPE_CHECKING, Literal, NamedTuple, TypeVar, cast

import numpy as np
import xarray as xr

from xuncert.cube.crs import crs_of, is_in_km, parse_crs, transform_points
from xuncert.typing import Array

if TYPE_CHECKING:
    import pyproj

Degrees = TypeVar("Degrees", bound=float | Array | xr.DataArray)
EARTH_RADIUS = 6_371_000.0
"""The mean radius, in metres."""
_EAST = {"degrees_east", "degree_east", "degrees_e", "degree_e", "degreese", "degreee"}
_METRES = ("m", "metre", "meter", "metres", "meters")
_NODES = 65
"""A projection's scale is computed on a lattice of this many points along each axis."""


class MapAxis(NamedTuple):
    """One axis of a grid, in the order of the map: west to east, or south to north.

    Attributes:
        order: The array positions of the cells, in that order.
        centres: Their coordinates, ascending. Longitudes run on without a jump, from a start
            in -180..180, so a grid across the date line ends beyond 180.
        wraps: Whether the axis goes round the globe, so that its two ends are neighbours.
    """

    order: Array
    centres: Array
    wraps: bool = False

    @property
    def spacing(self) -> float:
        """The mean distance between centres; NaN for a single cell."""
        count = len(self.centres)
        return float(self.centres[-1] - self.centres[0]) / (count - 1) if count > 1 else np.nan

    @property
    def is_regular(self) -> bool:
        """Whether every centre is within 1% of a cell of the fitted line."""
        if len(self.centres) < 3:
            return True
        index = np.arange(len(self.centres))
        off_line = self.centres - np.polyval(np.polyfit(index, self.centres, 1), index)
        return bool(np.abs(off_line).max() <= 0.01 * self.spacing)


def is_geographic(obj: xr.Dataset | xr.DataArray) -> bool:
    """Whether `x` is longitude in degrees, by its attributes or by the CRS."""
    if "x" not in obj.coords:
        return False
    attrs = obj["x"].attrs
    if attrs.get("standard_name") == "longitude" or str(attrs.get("units")).lower() in _EAST:
        return True
    crs = obj.coords["spatial_ref"].attrs if "spatial_ref" in obj.coords else {}
    return bool(crs.get("grid_mapping_name") == "latitude_longitude")


def map_axis(obj: xr.Dataset | xr.DataArray, name: str) -> MapAxis:
    """Sort the coordinate `"x"` or `"y"` of a grid, or of sites, into map order."""
    values = np.asarray(obj[name].values, np.float64)
    wraps = False
    if name == "x" and is_geographic(obj):
        values, wraps = _unwrap_longitudes(values)
    order = np.argsort(values, kind="stable")
    return MapAxis(order, values[order], wraps and "x" in obj.dims)


def site_positions(obj: xr.Dataset | xr.DataArray) -> Array:
    """Return a row of Cartesian coordinates per site: on the unit sphere, for degrees."""
    x, y = (np.asarray(obj[name].values, np.float64) for name in ("x", "y"))
    return on_unit_sphere(x, y) if is_geographic(obj) else np.column_stack([x, y])


def on_unit_sphere(longitude: Array, latitude: Array) -> Array:
    """Convert degrees to Cartesian `(x, y, z)`, along a new last axis."""
    lon, lat = np.radians(longitude), np.radians(latitude)
    return np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], -1)


def wrap_longitude(degrees: Degrees) -> Degrees:
    """Bring longitudes, or differences of them, into -180 (included) to 180 (excluded)."""
    return cast("Degrees", (degrees + 180) % 360 - 180)


def _unwrap_longitudes(longitudes: Array) -> tuple[Array, bool]:
    """Make longitudes start after their widest gap. Also return whether they circle the globe."""
    standard = np.where(np.abs(longitudes) < 180, longitudes, wrap_longitude(longitudes))
    distinct = np.unique(standard)
    if len(distinct) < 2:
        return standard, False
    gaps = np.diff(distinct, append=distinct[0] + 360)
    if len(distinct) > 2 and gaps.max() < 1.5 * np.median(gaps):
        return standard, True
    start = distinct[(gaps.argmax() + 1) % len(distinct)]
    return np.where(standard < start, standard + 360, standard), False


class CellAreas(NamedTuple):
    """Areas as height times width, times a projection's scale on a coarse lattice."""

    heights: Array
    widths: Array
    units: str
    scale: Array | None = None

    def at(self, rows: Array, columns: Array) -> Array:
        from scipy.ndimage import map_coordinates

        areas: Array = self.heights[rows] * self.widths[columns]
        if self.scale is None:
            return areas
        places = [
            ((sizes.cumsum() - sizes / 2) / sizes.sum() * (_NODES - 1))[positions]
            for sizes, positions in ((self.heights, rows), (self.widths, columns))
        ]
        return np.asarray(areas * map_coordinates(self.scale, places, order=1))


def cell_edges(y: Array, x: Array) -> tuple[Array, Array]:
    """Return edges midway between ascending centres. A single row or column has square cells."""

    def edges(centres: Array, other: Array) -> Array:
        gaps = np.diff(centres) if len(centres) > 1 else np.diff(other)[:1]
        inner = (centres[:-1] + centres[1:]) / 2
        return np.concatenate([centres[:1] - gaps[0] / 2, inner, centres[-1:] + gaps[-1] / 2])

    return edges(y, x), edges(x, y)


def cell_areas(obj: xr.Dataset | xr.DataArray, y: Array, x: Array) -> CellAreas:
    """Compute areas from the cell edges `y` and `x`, in km² if the CRS or the units are known."""
    crs = crs_of(obj) or (parse_crs("EPSG:4326") if is_geographic(obj) else None)
    if crs is None or crs.ellipsoid is None:
        in_metres = str(obj["x"].attrs.get("units")).lower() in _METRES
        length = 1.0 if is_in_km(obj["x"]) else 1e-3 if in_metres else None
        units = "km2" if length else "coordinate units squared"
        return CellAreas(np.diff(y) * (length or 1), np.diff(x) * (length or 1), units)
    if crs.is_geographic:
        figure = f"+a={crs.ellipsoid.semi_major_metre} +b={crs.ellipsoid.semi_minor_metre}"
        degrees, flat = parse_crs(f"+proj=longlat {figure}"), parse_crs(f"+proj=cea {figure}")
        east, north = transform_points(np.ones(len(y)), y.clip(-90, 90), degrees, flat)
        return CellAreas(np.diff(north) / 1000, np.diff(x) * east[0] / 1000, "km2")
    return CellAreas(np.diff(y), np.diff(x), "km2", _area_scale(crs, y, x))


def _area_scale(crs: "pyproj.CRS", y: Array, x: Array) -> Array:
    """Square kilometres per square unit of the projection, from small steps along each axis."""
    import pyproj

    assert crs.ellipsoid is not None
    to_degrees = pyproj.Transformer.from_crs(crs, crs.geodetic_crs, always_xy=True).transform
    geod = pyproj.Geod(a=crs.ellipsoid.semi_major_metre, b=crs.ellipsoid.semi_minor_metre)
    east, north = np.meshgrid(np.linspace(x[0], x[-1], _NODES), np.linspace(y[0], y[-1], _NODES))
    step = 100.0
    (first, _, along), (second, _, across) = (
        geod.inv(*to_degrees(east, north), *to_degrees(east + dx, north + dy))
        for dx, dy in ((step, 0), (0, step))
    )
    scale = along * across * np.abs(np.sin(np.radians(first - second))) / (1000 * step) ** 2
    scale[~np.isfinite(scale)] = np.nanmedian(scale)  # corners off the globe
    return np.asarray(scale)


def locate_on_axis(
    grid: xr.Dataset | xr.DataArray,
    name: str,
    values: Array,
    on_edge: Literal["lower", "higher"] = "higher",
) -> Array:
    """Find the index of the cell that holds each coordinate along `name`, or -1 off the grid.

    `on_edge` says which of two cells holds a point on the edge between them.
    """
    axis = map_axis(grid, name)
    gaps = np.diff(axis.centres)
    if not len(gaps):  # a single row or column is as wide as the cells are long
        gaps = np.nan_to_num([map_axis(grid, "y" if name == "x" else "x").spacing])
    reach = gaps[[0, -1]] * (0.5 + 1e-9)
    first, last = axis.centres[0] - reach[0], axis.centres[-1] + reach[1]
    if name == "x" and is_geographic(grid):
        with np.errstate(invalid="ignore"):
            values = values - 360 * np.floor((values - first) / 360)
    edges = (axis.centres[1:] + axis.centres[:-1]) / 2
    index = np.searchsorted(edges, values, side="right" if on_edge == "higher" else "left")
    return np.where((values >= first) & (values <= last), axis.order[index], -1)
