"""The cells of a grid with 2-D longitudes and latitudes, as quadrilaterals."""

from typing import NamedTuple, Self

import numpy as np
import shapely
import xarray as xr

from xuncert.cube.grid import EARTH_RADIUS, on_unit_sphere, wrap_longitude
from xuncert.cube.intake.names import LATITUDES, LONGITUDES, plain_name
from xuncert.io.read.zones.outlines import TURNS
from xuncert.typing import Array


class Quadrilaterals(NamedTuple):
    """The cells' centres, in degrees. Corners lie midway between four of them."""

    longitude: Array
    latitude: Array

    @classmethod
    def of(cls, grid: xr.DataArray) -> Self | None:
        """None for any other grid, and for one that has 1-D coordinates in a known CRS too."""
        if {"x", "y", "spatial_ref"} <= grid.coords.keys() or min(grid.shape) < 2:
            return None
        maps = [c.transpose("y", "x") for c in grid.coords.values() if set(c.dims) == {"y", "x"}]
        found = [
            [c for c in maps if {plain_name(c.name), c.attrs.get("standard_name")} & {*names}]
            for names in ((*LONGITUDES, "xlong"), (*LATITUDES, "xlat"))
        ]
        return cls(*(each[0].values.astype(np.float64) for each in found)) if all(found) else None

    def areas(self) -> Array:
        """Of each cell, in km²."""
        a, b, c, d = np.moveaxis(self._corners(), 1, 0)
        steradians = np.linalg.norm(np.cross(c - a, d - b), axis=-1) / 2
        return np.asarray(steradians * (EARTH_RADIUS / 1000) ** 2)

    def cover(self, shapes: Array) -> tuple[Array, Array, Array, Array]:
        """Each pair of a zone and a cell with its share, then how much of each zone is covered."""
        x, y, z = np.moveaxis(self._corners(), -1, 0)
        centre = self.longitude.reshape(-1, 1)
        east = centre + wrap_longitude(np.degrees(np.arctan2(y, x)) - centre)
        north = np.degrees(np.arctan2(z, np.hypot(x, y)))
        cells = shapely.convex_hull(shapely.linestrings(east, north))
        tree, is_area, pairs = shapely.STRtree(cells), shapely.area(shapes) > 0, []
        reached = np.zeros(len(shapes))
        for turn in TURNS:
            moved = shapely.transform(shapes, lambda xy, turn=turn: xy + np.array([turn, 0]))
            zone, cell = tree.query(moved, "intersects")
            shapely.prepare(moved)
            parts, cut = cells[cell], ~shapely.contains(moved[zone], cells[cell])
            parts[cut] = shapely.intersection(parts[cut], moved[zone[cut]])
            share = np.where(is_area[zone], shapely.area(parts) / shapely.area(cells[cell]), 1)
            reached += np.bincount(zone, _measure(parts), len(shapes))
            pairs.append([each[share > 1e-12] for each in (zone, cell, share.astype(np.float32))])
        zone, cell, share = map(np.concatenate, zip(*pairs, strict=True))
        on_map = reached / np.maximum(_measure(shapes), 1e-300)
        return zone, cell, share, on_map.round(6).clip(0, 1)

    def _corners(self) -> Array:
        """Points on the unit sphere: cells by four corners by three axes."""
        points = on_unit_sphere(self.longitude, self.latitude)
        points = np.pad(points, ((1, 1), (1, 1), (0, 0)), "reflect", reflect_type="odd")
        points = points[1:] + points[:-1]
        points = points[:, 1:] + points[:, :-1]
        points /= np.linalg.norm(points, axis=-1, keepdims=True)
        corners = points[:-1, :-1], points[:-1, 1:], points[1:, 1:], points[1:, :-1]
        return np.asarray(np.stack(corners, axis=2).reshape(-1, 4, 3))


def _measure(shapes: Array) -> Array:
    """The area; or else the length; or else the number of points.

    Lengths and counts are made tiny, so that they add nothing to a sum that holds an area.
    """
    area, length = shapely.area(shapes), shapely.length(shapes)
    points = shapely.get_num_coordinates(shapes) * 1e-20
    return np.asarray(np.where(area > 0, area, np.where(length > 0, length * 1e-10, points)))
