"""Convert shapes to longitude and latitude, so that they still hold the places that they held.

GeoJSON joins points by lines that are straight in degrees. So long edges get points along their
true course, shapes are cut at the date line, and a ring around a pole is closed through the pole.
"""

import itertools
import json
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from xuncert.cube.grid import wrap_longitude
from xuncert.typing import Array

ToDegrees = Callable[[Any, Any], tuple[Any, Any]]
_TOLERANCE = 1e-5
"""How far an edge may stray from its true course, in degrees: about a metre."""
_MOST_HALVINGS, _DECIMALS = 16, 8


def shapes_in_degrees(shapes: Iterable[Any], transform: ToDegrees) -> list[Any]:
    """GeoJSON geometries, from such as mappings or as text, or from shapely geometries.

    Their lines may be arrays.
    """
    given = (json.loads(shape) if isinstance(shape, str) else shape for shape in shapes)
    mappings = [getattr(shape, "__geo_interface__", shape) for shape in given]
    traced = _trace([line for shape in mappings for line in _lines_of(shape)], transform)
    return [_rebuild(shape, traced, transform) for shape in mappings]


def _lines_of(shape: Any) -> list[Any]:
    """The lines and rings of a geometry, in order."""
    if not shape:
        return []
    if "geometries" in shape:
        return [line for part in shape["geometries"] for line in _lines_of(part)]
    if shape["type"].endswith("Point") or not len(shape["coordinates"]):
        return []
    parts = shape["coordinates"] if shape["type"].startswith("Multi") else [shape["coordinates"]]
    return [ring for part in parts for ring in part] if shape["type"].endswith("Polygon") else parts


def _rebuild(shape: Any, traced: Iterator[Array], transform: ToDegrees) -> Any:
    """The geometry in degrees. It takes its `_lines_of` from `traced`."""
    if not shape:
        return shape
    if "geometries" in shape:
        parts = [_rebuild(part, traced, transform) for part in shape["geometries"]]
        return {"type": shape["type"], "geometries": parts}
    if not len(shape["coordinates"]):
        return dict(shape)
    kind = shape["type"].removeprefix("Multi")
    is_single = kind == shape["type"]
    parts = [shape["coordinates"]] if is_single else shape["coordinates"]
    if kind == "Point":
        x, y, *_ = np.array(parts, float).T
        points = points_in_degrees(x, y, transform)
        parts = points[np.isfinite(points).all(axis=1)].tolist()
    elif kind == "Polygon":
        parts = [piece for rings in parts for piece in _polygon([next(traced) for _ in rings])]
    else:
        parts = [piece for _ in parts for piece in _line(next(traced))]
    if is_single and len(parts) == 1:
        return {"type": kind, "coordinates": parts[0]}
    return {"type": f"Multi{kind}", "coordinates": parts} if parts else None


def points_in_degrees(x: Array, y: Array, transform: ToDegrees) -> Array:
    """A row of longitude, from -180 to 180, and latitude for each point."""
    lon, lat = transform(x, y)
    with np.errstate(invalid="ignore"):
        lon = np.where(np.abs(lon) > 180, wrap_longitude(lon), lon)
    return np.column_stack([lon, lat]).round(_DECIMALS)


def _trace(lines: list[Any], transform: ToDegrees) -> Iterator[Array]:
    """Follow all the lines at once in degrees. Their longitudes run on past 180, with no jump."""
    source = np.array([point[:2] for line in lines for point in line], float).reshape(-1, 2)
    owner = np.repeat(np.arange(len(lines)), [len(line) for line in lines])
    line = np.column_stack(transform(*source.T))
    unsettled = np.flatnonzero(owner[:-1] == owner[1:])  # edges, by their first points
    with np.errstate(invalid="ignore"):
        for _ in range(_MOST_HALVINGS):
            if not unsettled.size:
                break
            middles = (source[unsettled] + source[unsettled + 1]) / 2
            true = np.column_stack(transform(*middles.T))
            strays = _strays(line[unsettled], true, line[unsettled + 1])
            at = unsettled[strays] + 1
            source = np.insert(source, at, middles[strays], axis=0)
            line, owner = np.insert(line, at, true[strays], axis=0), np.insert(owner, at, owner[at])
            unsettled = np.add.outer(at + np.arange(len(at)), [-1, 0]).ravel()
    on_earth = np.isfinite(line).all(axis=1)  # a satellite's grid has corners off the Earth
    line, owner = line[on_earth], owner[on_earth]
    starts = np.searchsorted(owner, np.arange(len(lines) + 1))
    turns = np.round(np.diff(line[:, 0], prepend=0) / 360).cumsum()
    line[:, 0] -= 360 * (turns - turns[starts[owner]])
    line = line.round(_DECIMALS)
    return (line[start:stop] for start, stop in itertools.pairwise(starts.tolist()))


def _strays(starts: Array, true_middles: Array, ends: Array) -> Array:
    """Whether each edge, if drawn straight in degrees, would leave its true course."""
    width = wrap_longitude(ends[:, 0] - starts[:, 0])
    east = wrap_longitude(true_middles[:, 0] - starts[:, 0] - width / 2)
    north = true_middles[:, 1] - (starts[:, 1] + ends[:, 1]) / 2
    gap = np.hypot(east * np.cos(np.radians(true_middles[:, 1])).clip(0.01), north)
    is_long = np.abs(width) > 90  # which way round is in doubt
    return np.asarray((gap > _TOLERANCE) | is_long)


def _is_on_the_map(line: Array) -> bool:
    return bool(np.abs(line[:, 0]).max() <= 180)


def _is_plain_ring(ring: Array) -> bool:
    """Whether it is valid as it is. At a pole all longitudes meet, and a ring may double back."""
    is_off_the_poles = np.abs(ring[:, 1]).max() < 90 - _TOLERANCE
    return bool(_is_on_the_map(ring) and ring[0, 0] == ring[-1, 0] and is_off_the_poles)


def _line(line: Array) -> list[Any]:
    import shapely

    if len(line) < 2:
        return []
    if _is_on_the_map(line):
        return [line]
    pieces = _cut_at_date_line(shapely.LineString(line))
    return [shapely.get_coordinates(piece).tolist() for piece in pieces]


def _polygon(lines: list[Array]) -> list[Any]:
    if not lines or len(lines[0]) < 4:
        return []
    lines = [line for line in lines if len(line) >= 4]
    if all(map(_is_plain_ring, lines)):
        return [lines]
    import shapely
    from shapely.geometry.polygon import orient

    outer, *holes = map(_area_within, lines)
    area = outer.difference(shapely.union_all(holes)) if holes else outer
    parts = (orient(part) for part in shapely.get_parts(area) if part.area)
    return [part.__geo_interface__["coordinates"] for part in parts]


def _area_within(ring: Array) -> Any:
    import shapely

    if turn := 360 * round((ring[-1, 0] - ring[0, 0]) / 360):  # it goes around a pole
        pole = math.copysign(90, ring[:, 1].mean())
        start = int((pole * ring[:-1, 1]).argmax())  # from here the way to the pole is free
        ring = np.concatenate([ring[start:-1], ring[: start + 1] + np.array([turn, 0])])
        ring = np.concatenate([ring, [[ring[-1, 0], pole], [ring[0, 0], pole]]])
    pieces = _cut_at_date_line(shapely.make_valid(shapely.Polygon(ring)))
    return shapely.union_all([piece for piece in pieces if piece.area], grid_size=10**-_DECIMALS)


def _cut_at_date_line(shape: Any) -> Iterator[Any]:
    """The parts of a shape whose longitudes run on, each moved to between -180 and 180."""
    import shapely
    from shapely.affinity import translate

    west, _, east, _ = shape.bounds
    for turn in range(math.floor((west + 180) / 360), math.ceil((east + 180) / 360)):
        inside = translate(shape, -360 * turn).intersection(shapely.box(-180, -90, 180, 90))
        yield from (part for part in shapely.get_parts(inside) if part.length)
