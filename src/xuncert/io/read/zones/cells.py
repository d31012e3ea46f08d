"""Find the cells or sites of each zone, with their shares and true areas."""

import math
import warnings
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import shapely
import xarray as xr
from scipy import sparse

from xuncert.cube.align import align_to
from xuncert.cube.crs import crs_of, crs_text, parse_crs, transform_points
from xuncert.cube.dims import space_dims
from xuncert.cube.grid import cell_areas, cell_edges, is_geographic, map_axis
from xuncert.errors import GridMismatchError, InputError, XuncertWarning
from xuncert.io.features import Features, pack_features
from xuncert.io.read.zones import outlines, scan
from xuncert.io.read.zones.curvilinear import Quadrilaterals
from xuncert.io.read.zones.labels import numbered, traced
from xuncert.io.read.zones.sources import ZoneSource, read_zones
from xuncert.messages import shortlist
from xuncert.typing import Array

if TYPE_CHECKING:
    import pyproj

_AREAS_AT_ONCE = 1 << 18


class ZoneCells(NamedTuple):
    """The places of each zone. A place is a cell or a site, counted in C order over `sizes`.

    Attributes:
        sizes: Of the forecast's `y` and `x`, or of its `site`.
        shares: Sparse, zones by places: how much of the place is in the zone, from 0 to 1.
        areas: The same entries times the place's true area. A site's area is 1.
        area_units: `km2` where the map's units are known, and `1` for sites.
        on_map: How much of each zone lies on the grid, from 0 to 1.
        coords: For a result along `site`: the ids, which carry the features; a point in each zone
            as `x` and `y`; and the forecast's CRS.
    """

    sizes: dict[str, int]
    shares: Any
    areas: Any
    area_units: str
    on_map: Array
    coords: dict[str, xr.Variable]

    @property
    def ids(self) -> Array:
        return self.coords["site"].values


class _Entries(NamedTuple):
    zone: Array
    place: Array
    share: Array
    on_map: Array


def zone_cells(zones: ZoneSource | None, like: xr.Dataset | xr.DataArray) -> ZoneCells:
    """Lay zones over the map of `like`, which is in the data model. None is one zone, `all`.

    Raises:
        InputError: If the zones lack a CRS, have invalid shapes or repeated ids, or all miss.
    """
    sizes = {dim: like.sizes[dim] for dim in space_dims(like)}
    if tuple(sizes) not in (("y", "x"), ("site",)):
        raise InputError(f"Zones need a grid or sites, and this has the dims {list(like.dims)}.")
    coords = {n: c.variable for n, c in like.coords.items() if set(c.dims) <= sizes.keys()}
    places = xr.DataArray(np.broadcast_to(np.int8(1), tuple(sizes.values())), coords, tuple(sizes))
    found = places.astype(bool) if zones is None else read_zones(zones)
    if isinstance(found, xr.DataArray):
        ids, features, entries = _of_labels(found, places)
    else:
        ids, features, entries = found.table.index, found, _of_features(found, places)
    if zones is None:
        ids = pd.Index(["all"], object, name="zone")
        features = features and features._replace(table=pd.DataFrame(index=ids))
    shape = len(ids), places.size
    shares = sparse.csr_array((entries.share, (entries.zone, entries.place)), shape)
    shares.data.clip(max=1, out=shares.data)
    _check_hits(shares, ids, features, places)
    areas, units = _areas(shares, places)
    return ZoneCells(sizes, shares, areas, units, entries.on_map, _coords(ids, features, places))


def _of_labels(
    labels: xr.DataArray, places: xr.DataArray
) -> tuple[pd.Index, Features | None, _Entries]:
    """Labels on the forecast's own places are used as they are, and others by their outlines."""
    own = align_to(labels, xr.Dataset(), "zones").squeeze(drop=True)
    try:
        aligned = align_to(labels, places, "zones")
        aligned = aligned.squeeze([d for d, n in aligned.sizes.items() if n == 1], drop=True)
        if extra := [dim for dim in aligned.dims if dim not in places.dims]:
            raise InputError(f"The labels of the zones have the dims {extra}. Select one map.")
    except GridMismatchError:
        if (features := _outlines_of(own, places, must_have_crs=True)) is None:
            raise
        return features.table.index, features, _of_features(features, places)
    if own.size > aligned.size and (features := _outlines_of(own, places, must_have_crs=False)):
        return features.table.index, features, _of_features(features, places)
    on_places = places.copy(data=aligned.variable.set_dims(places.sizes).values).rename(labels.name)
    ids, codes = numbered(on_places)
    inside = np.flatnonzero(codes >= 0)
    shares = np.ones(len(inside), np.float32)
    entries = _Entries(codes.ravel()[inside], inside, shares, np.ones(len(ids)))
    return ids, traced(on_places, ids, codes), entries


def _outlines_of(
    labels: xr.DataArray, places: xr.DataArray, must_have_crs: bool
) -> Features | None:
    if set(labels.dims) != {"y", "x"} or (must_have_crs and crs_of(labels) is None):
        return None
    labels = labels.transpose("y", "x")
    features = traced(labels, *numbered(labels))
    return features and features._replace(crs=features.crs or crs_of(places))


def _of_features(features: Features, places: xr.DataArray) -> _Entries:
    curvilinear = Quadrilaterals.of(places)
    if not curvilinear and not {"y", "x"} <= places.coords.keys():
        raise InputError("The forecast has no x and y to lay shapes over. Give zones as labels.")
    crs = parse_crs("EPSG:4326") if curvilinear else crs_of(places)
    if features.crs is None and crs is not None:
        raise InputError(
            f"The zones have no CRS, and the forecast is in {crs_text(crs)}. Give them theirs: "
            "with set_crs() on a GeoDataFrame, or as the .prj file of a shapefile."
        )
    if features.crs is not None and crs is None:
        raise InputError(
            f"The zones are in {crs_text(features.crs)}, and the forecast has no CRS. "
            "Open it with crs= (--crs)."
        )
    shapes = outlines.checked_shapes(features)
    if "site" in places.dims:
        return _sites_within(shapes, features.crs, places)
    kept = np.ones(len(shapes))
    if features.crs is not None and crs is not None:
        if features.crs.is_geographic and crs.is_projected:  # a projection fails far from home
            whole, shapes = shapes, outlines.clipped_to(shapes, _bounds_in(features.crs, places))
            before, after = (_sizes_in_degrees(each) for each in (whole, shapes))
            kept = np.where(shapes == whole, 1, after / before)
        shapes = outlines.reprojected(shapes, features.crs, crs)
    entries = _Entries(*curvilinear.cover(shapes)) if curvilinear else _on_grid(shapes, places)
    return entries._replace(on_map=entries.on_map * kept)


def _sizes_in_degrees(shapes: Array) -> Array:
    return outlines.sizes_of(outlines.segments_of(shapes), len(shapes), in_degrees=True)


def _edges(grid: xr.DataArray) -> tuple[Array, Array]:
    if grid.size == 1:
        raise InputError("The size of a single cell is unknown, so zones cannot be laid over it.")
    east = map_axis(grid, "x")
    y, x = cell_edges(map_axis(grid, "y").centres, east.centres)
    if is_geographic(grid):  # a global grid may hold both 0 and 360
        return y.clip(-90, 90), x.clip(max=x[0] + 360)
    return y, x


def _bounds_in(crs: "pyproj.CRS", grid: xr.DataArray) -> tuple[float, float, float, float]:
    import pyproj

    y, x = _edges(grid)
    transformer = pyproj.Transformer.from_crs(crs_of(grid), crs, always_xy=True)
    bounds = transformer.transform_bounds(x[0], y[0], x[-1], y[-1])
    return bounds if np.isfinite(bounds).all() else (-180, -90, 180, 90)


def _on_grid(shapes: Array, grid: xr.DataArray) -> _Entries:
    (y, x), count, in_degrees = _edges(grid), len(shapes), is_geographic(grid)
    segments = outlines.segments_of(shapes)
    west, _, east, _ = shapely.bounds(shapes).T
    covers, reached = [], np.zeros(count)
    for turn in (*outlines.TURNS, 720) if in_degrees else (0,):
        near = segments.where(((west + turn <= x[-1]) & (east + turn >= x[0]))[segments.zone])
        lines, pieces = scan.touched_cells(near.where(near.sign == 0), y, x - turn)
        covers += [lines, scan.enclosed_cells(near.where(near.sign != 0), y, x - turn)]
        reached += outlines.sizes_of(pieces, count, in_degrees)
    zone, cell, share = scan.each_cell(scan.Cover(*map(np.concatenate, zip(*covers, strict=True))))
    row, column = np.divmod(cell, len(x) - 1)
    heights, widths = np.diff(y), np.diff(x)
    flat = np.bincount(zone, share * heights[row] * widths[column], count)
    if in_degrees:
        heights, widths = np.diff(np.sin(np.radians(y))), np.radians(widths)
    true = np.bincount(zone, share * heights[row] * widths[column], count)
    area, size = shapely.area(shapes), outlines.sizes_of(segments, count, in_degrees)
    with np.errstate(invalid="ignore", divide="ignore"):
        on_map = np.nan_to_num(np.where(area > 0, true, reached) / size).clip(0, 1)
    on_map[((area > 0) & (flat > area * (1 - 1e-4))) | (on_map > 1 - 1e-9)] = 1
    place = map_axis(grid, "y").order[row] * (len(x) - 1) + map_axis(grid, "x").order[column]
    return _Entries(zone, place, share, on_map)


def _sites_within(shapes: Array, crs: "pyproj.CRS | None", sites: xr.DataArray) -> _Entries:
    """A site on the border between zones belongs to the first of them, so it counts once."""
    x, y = (sites[name].values.astype(np.float64) for name in "xy")
    if crs is not None and (own := crs_of(sites)) is not None and not own.equals(crs):
        x, y = transform_points(x, y, own, crs)
    turns = outlines.TURNS if crs is not None and crs.is_geographic else (0,)
    points = np.concatenate([shapely.points(x + turn, y) for turn in turns])
    zone, point = shapely.STRtree(points).query(shapes, "intersects")
    shapely.prepare(shapes)
    on_border = np.flatnonzero(~shapely.contains(shapes[zone], points[point]))
    site = point % len(x)
    repeated = on_border[pd.Index(site[on_border]).duplicated()]
    zone, site = np.delete(zone, repeated), np.delete(site, repeated)
    return _Entries(zone, site, np.ones(len(zone), np.float32), np.ones(len(shapes)))


def _check_hits(
    shares: Any, ids: pd.Index, features: Features | None, places: xr.DataArray
) -> None:
    missed = np.diff(shares.indptr) == 0
    what = "sites" if "site" in places.dims else "grid"
    if missed.all() and features is not None:
        theirs = _extent_text(shapely.total_bounds(features.shapes), features.crs)
        ours = ""
        if {"x", "y"} <= places.coords.keys():
            bounds = [end(places[name].values) for end in (np.nanmin, np.nanmax) for name in "xy"]
            ours = f", and the forecast {_extent_text(bounds, crs_of(places))}"
        raise GridMismatchError(
            f"The zones all miss the forecast's {what}: they span {theirs}{ours}. Check the CRS "
            "of both, and that x and y are not swapped."
        )
    if missed.any():
        warnings.warn(
            f"{missed.sum():,} of {len(ids):,} zones miss the forecast's {what}, and have no "
            f"values: {shortlist(ids[missed], 5)}.",
            XuncertWarning,
            stacklevel=3,
        )


def _extent_text(bounds: Any, crs: "pyproj.CRS | None") -> str:
    west, south, east, north = bounds
    text = f"x {west:.7g} to {east:.7g}, y {south:.7g} to {north:.7g}"
    return f"{text} in {crs_text(crs)}" if crs else text


def _areas(shares: Any, places: xr.DataArray) -> tuple[Any, str]:
    if curvilinear := Quadrilaterals.of(places):
        data, units = shares.data * curvilinear.areas()[shares.indices], "km2"
    elif places.dims == ("y", "x") and {"y", "x"} <= places.coords.keys() and places.size > 1:
        areas = cell_areas(places, *_edges(places))
        rows, columns = (np.argsort(map_axis(places, name).order) for name in "yx")
        data, units = shares.data.copy(), areas.units
        for start in range(0, len(data), _AREAS_AT_ONCE):
            part = slice(start, start + _AREAS_AT_ONCE)
            row, column = np.divmod(shares.indices[part], len(columns))
            data[part] *= areas.at(rows[row], columns[column])
    else:
        return shares, "1"
    return sparse.csr_array((data, shares.indices, shares.indptr), shares.shape), units


def _coords(
    ids: pd.Index, features: Features | None, places: xr.DataArray
) -> dict[str, xr.Variable]:
    attrs = {"long_name": "zone"} | (pack_features(features) if features else {})
    encoding = {"source": features.file} if features and features.file else {}
    coords = {"site": xr.Variable("site", np.asarray(ids), attrs, encoding)}
    if features is None or not {"x", "y"} <= places.coords.keys():
        return coords
    with warnings.catch_warnings(action="ignore", category=XuncertWarning):  # said already
        inner = shapely.point_on_surface(outlines.checked_shapes(features))
    point = shapely.get_x(inner), shapely.get_y(inner)
    if features.crs is not None and (crs := crs_of(places)) is not None:
        point = transform_points(*point, source=features.crs, target=crs)
        coords["spatial_ref"] = places["spatial_ref"].variable
    for name, values in zip("xy", point, strict=True):
        attrs = {k: v for k, v in places[name].attrs.items() if k in ("standard_name", "units")}
        coords[name] = xr.Variable("site", np.where(np.isfinite(values), values, math.nan), attrs)
    return coords
