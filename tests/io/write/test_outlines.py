"""Outlines in GeoJSON hold their own cells and no others, wherever on Earth they lie."""

import numpy as np
import pyproj
import shapely
from hypothesis import example, given, settings
from hypothesis import strategies as st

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
