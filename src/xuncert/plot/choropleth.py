"""Draw results of zones on the zones' own shapes."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import shapely
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PathCollection
from matplotlib.path import Path

from xuncert.cube.grid import map_axis
from xuncert.errors import XuncertWarning
from xuncert.io.features import features_of
from xuncert.io.read.zones import outlines
from xuncert.io.write.place import Place
from xuncert.typing import Array

_DETAIL = 2000
"""Outlines are simplified to this part of the map's size, which is under a pixel in print."""
_NO_DATA = "#f0f0f0"
Eastings = Callable[[Array], Array]


def zone_shapes(array: xr.DataArray, place: Place) -> Array | None:
    """The shapes of the sites in the map's CRS. None if the sites are no zones."""
    if "site" not in array.dims or (features := features_of(array)) is None:
        return None
    with warnings.catch_warnings(action="ignore", category=XuncertWarning):  # said when totalling
        shapes = outlines.checked_shapes(features)
    if features.crs is not None and place.crs is not None:
        shapes = outlines.reprojected(shapes, features.crs, place.crs)
    if "data_share" in array.coords:  # zones far off the grid would shrink the rest to a dot
        share = array["data_share"]
        used = (share > 0).any([dim for dim in share.dims if dim != "site"]).values
        shapes = np.where(used | _are_near(shapes, used), shapes, shapely.Polygon())
    parts, zone = outlines.simple_parts(shapes)
    if not len(parts):
        return None
    if place.crs is not None and place.crs.is_geographic:
        parts = _on_one_turn(parts)
    west, south, east, north = shapely.total_bounds(parts)
    parts = shapely.simplify(parts, max(east - west, north - south) / _DETAIL)
    joined = np.full(len(shapes), shapely.GeometryCollection())
    return np.asarray(shapely.geometrycollections(parts, indices=zone, out=joined))


def span_of(shapes: Array) -> tuple[Array, Array]:
    """The least and greatest x, and y."""
    bounds = shapely.total_bounds(shapes)
    return bounds[::2], bounds[1::2]


def paint_zones(
    ax: Axes,
    shapes: Array,
    values: Array,
    colours: ScalarMappable,
    eastings: Eastings,
    transform: Any,
) -> None:
    """Fill polygons, and colour lines and points. Small zones go on top of those that hold them."""
    parts, zone = shapely.get_parts(shapes, return_index=True)
    order = np.argsort(-shapely.area(shapes)[zone], kind="stable")
    parts, values = parts[order], values[zone[order]]
    shades = colours.cmap.with_extremes(bad=_NO_DATA)(colours.norm(np.ma.masked_invalid(values)))
    kind = shapely.get_dimensions(parts)
    is_detailed = shapely.get_num_coordinates(parts).sum() > 20_000
    common = {"transform": transform, "rasterized": is_detailed}
    width = float(np.clip(8 / np.sqrt(len(shapes)), 0.05, 0.5))
    styles: dict[int, dict[str, Any]] = {
        2: {"facecolors": shades[kind == 2], "edgecolors": "0.25", "linewidths": width},
        1: {"facecolors": "none", "edgecolors": shades[kind == 1], "linewidths": 4 * width},
    }
    for dimension, style in styles.items():
        paths = [_path(part, eastings) for part in parts[kind == dimension]]
        ax.add_collection(PathCollection(paths, **style, **common), autolim=False)
    x, y = shapely.get_coordinates(parts[kind == 0]).T
    if len(x):
        ax.scatter(
            eastings(x),
            y,
            50 * width,
            shades[kind == 0],
            edgecolors="0.25",
            linewidths=width / 2,
            **common,
        )


def outline_zones(ax: Axes, shapes: Array, eastings: Eastings, transform: Any) -> None:
    paths = [_path(part, eastings) for part in shapely.get_parts(shapes)]
    style: dict[str, Any] = {"facecolors": "none", "edgecolors": "black", "linewidths": 1.2}
    ax.add_collection(PathCollection(paths, transform=transform, **style), autolim=False)


def _path(part: shapely.Geometry, eastings: Eastings) -> Path:
    """Holes must turn against their shell, or they would be filled."""
    is_polygon = isinstance(part, shapely.Polygon)
    lines = shapely.get_rings(shapely.normalize(part)) if is_polygon else [part]
    points = (shapely.get_coordinates(line) for line in lines)
    paths = (Path(np.column_stack([eastings(p[:, 0]), p[:, 1]]), closed=is_polygon) for p in points)
    return Path.make_compound_path(*paths)


def _are_near(shapes: Array, used: Array) -> Array:
    if not used.any():
        return ~used
    west, south, east, north = shapely.total_bounds(shapes[used])
    reach = max(east - west, north - south) / 2
    near = shapely.box(west - reach, south - reach, east + reach, north + reach)
    return np.asarray(shapely.contains(near, shapes))


def _on_one_turn(parts: Array) -> Array:
    """Shift parts by whole turns, so that those on both sides of the date line lie together."""
    west, _, east, _ = shapely.bounds(parts).T
    across = np.linspace(west, east, 9)
    sites = xr.Dataset(coords={"x": ("site", across.ravel(), {"units": "degrees_east"})})
    axis = map_axis(sites, "x")
    middle = axis.centres[np.argsort(axis.order)].reshape(across.shape)[4]
    points, owner = shapely.get_coordinates(parts, return_index=True)
    points[:, 0] += (middle - across[4]).round()[owner]
    return np.asarray(shapely.set_coordinates(parts.copy(), points))
