"""Outlines in GeoJSON hold their own cells and no others, wherever on Earth they lie."""

import json

import numpy as np
import pyproj
import pytest
import shapely
import xarray as xr
from hypothesis import example, given, settings
from hypothesis import strategies as st

import xuncert
from xuncert.io.write.outlines import shapes_in_degrees

PLACES = [(3832, 180, -17), (3035, 10, 55), (3413, 0, 90), (3031, 0, -90), (32660, 180, 60)]
FULL = [True] * 36
RING = [row not in (2, 3) or column not in (2, 3) for row, column in np.ndindex(6, 6)]


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.sampled_from(PLACES),
    st.lists(st.booleans(), min_size=36, max_size=36).filter(any),
    st.sampled_from([0, 0.3]),
)
@example(PLACES[2], FULL, 0)
@example(PLACES[3], RING, 0.3)
@example(PLACES[0], RING, 0)
def test_an_outline_holds_its_cells_and_no_others(place, cells, shift):
    (epsg, lon, lat), side, inside = place, 2e5, np.array(cells)
    to_degrees = pyproj.Transformer.from_crs(epsg, 4326, always_xy=True).transform
    centre = np.round(to_degrees(lon, lat, direction="INVERSE"))
    x, y = centre[:, None] + side * (np.indices((6, 6)).reshape(2, -1) - 3 + shift)
    shape = shapely.union_all(shapely.box(x, y, x + side, y + side)[inside]).simplify(0)
    outline = shapely.geometry.shape(shapes_in_degrees([shape, shape], to_degrees)[1])
    assert np.abs(outline.bounds[::2]).max() <= 180
    for east, north in ((0.01, 0.5), (0.5, 0.99), (0.5, 0.5), (0.99, 0.02)):
        held = shapely.intersects_xy(outline, *to_degrees(x + east * side, y + north * side))
        assert held.tolist() == cells


def test_shapes_in_degrees_keep_their_extent():
    def same(x, y):
        return x, y

    for box in ((-180, -90, 180, 90), (-170, 0, 170, 10), (0, 60, 360, 90), (170, 0, 200, 5)):
        found = shapely.geometry.shape(*shapes_in_degrees([shapely.box(*box)], same))
        assert found.area == shapely.box(*box).area
    (line,) = shapes_in_degrees([shapely.LineString([(170, 0), (190, 2)])], same)
    assert line["coordinates"] == [[[170, 0], [180, 1]], [[-180, 1], [-170, 2]]]


SIX, LATITUDES = np.arange(6.0), np.linspace(-90, 90, 6)
# The EPSG code, and the centres along x and y.
GRIDS = {
    "0 to 360": (4326, 60 * SIX, LATITUDES),
    "-180 to 180": (4326, 60 * SIX - 180, LATITUDES[::-1]),
    "edge on the line": (4326, 60 * SIX + 30, 30 * SIX - 75),
    "line within the last cell": (4326, 60 * SIX - 130, LATITUDES),
    "line within the first cell": (4326, 60 * SIX + 10, LATITUDES),
    "across": (4326, 177 + SIX, 85 + SIX),
    "across, off centre": (4326, 177.3 + SIX, SIX - 90),
    "ends on the line": (4326, 175 + SIX, SIX),
    "starts on the line": (4326, SIX - 180, SIX),
    "Pacific Mercator": (3832, 3_339_585 + 2e5 * (SIX - 3), 2e5 * SIX),
    "past the edge of Mercator": (3857, 2e7 + 2e5 * (SIX - 3), 2e5 * SIX),
    "UTM": (32660, 7e5 + 1e5 * (SIX - 3), 66e5 + 1e5 * SIX),
    "pole at a centre": (3413, 2e5 * (SIX - 3), 2e5 * (SIX - 3)),
    "pole at a corner": (3413, 2e5 * (SIX - 2.5), 2e5 * (SIX - 2.5)),
    "pole on an edge": (3031, 2e5 * (SIX - 2.5), 2e5 * (SIX - 3)),
    "line along edges": (3031, 2e5 * (SIX - 2.5), 2e5 * (SIX - 2.5)),
}


def hotspots_of(inside, epsg, x, y):
    ds = xr.Dataset({"probability": (("step", "y", "x"), [1.0 * inside])}, {"x": x, "y": y})
    return xuncert.as_forecast(ds.assign_coords(step=[1]), crs=f"EPSG:{epsg}").uncert.hotspots()


@pytest.mark.parametrize("grid", GRIDS)
@settings(max_examples=8, deadline=None, derandomize=True)
@given(cells=st.lists(st.booleans(), min_size=36, max_size=36).filter(any))
@example(cells=FULL)
@example(cells=RING)
def test_hotspots_hold_their_cells_at_the_date_line_and_the_poles(tmp_path_factory, grid, cells):
    (epsg, x, y), inside = GRIDS[grid], np.reshape(cells, (6, 6))
    found = hotspots_of(inside, epsg, x, y)
    (path,) = found.uncert.to_geojson(tmp_path_factory.getbasetemp() / "hotspots.geojson")
    features = json.loads(path.read_text())["features"]
    outlines = np.array([shapely.geometry.shape(each["geometry"]) for each in features])
    assert shapely.is_valid(outlines).all()
    assert (np.abs(shapely.bounds(outlines)) <= [180, 90, 180, 90]).all()
    to_degrees = pyproj.Transformer.from_crs(epsg, 4326, always_xy=True).transform
    for east, north in ((-0.49, 0.1), (0.49, -0.1), (0.1, 0.49), (-0.13, -0.48)):
        lon, lat = to_degrees(*np.meshgrid(x + east * np.ptp(x) / 5, y + north * np.ptp(y) / 5))
        lon, lat = (lon + 180) % 360 - 180, lat.clip(-89.99, 89.99) if epsg == 4326 else lat
        held = shapely.intersects_xy(outlines[:, None, None], lon, lat)
        assert held.sum(0).tolist() == inside.tolist()
        assert held.sum((1, 2)).tolist() == found.n_cells.values.tolist()


def test_rounded_longitudes_leave_no_sliver_beyond_the_date_line():
    x = (np.arange(3600) / 10 + 0.05).astype("float32")
    for hot in (1799, 1800):
        inside = np.array([np.arange(3600) == hot, np.zeros(3600)])
        outline = shapely.from_geojson(hotspots_of(inside, 4326, x, [0, 0.1]).geometry.item())
        assert (outline.geom_type, outline.area) == ("Polygon", pytest.approx(0.01, rel=1e-3))


def test_an_outline_that_touches_a_pole_is_valid(tmp_path):
    inside = np.zeros((6, 6))
    inside[3:5, 3] = 1
    found = hotspots_of(inside, *GRIDS["pole at a corner"])
    (path,) = found.uncert.to_geojson(tmp_path / "a.geojson")
    assert shapely.from_geojson(path.read_text()).is_valid
