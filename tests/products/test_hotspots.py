import json

import numpy as np
import pytest
import shapely
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pyproj import Geod
from scipy import ndimage
from shapely.geometry import shape
from synthetic import normal_forecast

import xuncert
from xuncert import InputError, OptionError


def on_grid(steps, y, x, crs=None):
    dims, coords = ("step", "y", "x"), {"step": 2025 + np.arange(len(steps)), "y": y, "x": x}
    ds = xr.Dataset({"probability": (dims, np.array(steps, float))}, coords)
    return xuncert.as_forecast(ds, **({"crs": crs} if crs else {}))


GROWING = on_grid(
    [
        [[0.6, 0.0, 0.0, 0.0], [0.0, 0.0, 0.0, 0.0], [0.0, 0.0, 0.0, np.nan]],
        [[0.9, 0.5, 0.0, 0.0], [0.7, 0.4, 0.0, 0.8], [0.0, 0.6, 0.0, np.nan]],
    ],
    y=[3_000_200, 3_000_100, 3_000_000],
    x=[4_000_000, 4_000_100, 4_000_200, 4_000_300],
    crs="EPSG:3035",
)


@pytest.mark.parametrize("chunks", [None, {"step": 1, "y": 1, "x": 2}])
def test_cells_that_share_an_edge_are_measured_together(chunks):
    found = (GROWING.chunk(chunks) if chunks else GROWING).uncert.hotspots()
    assert found.step.values.tolist() == [2025, 2026, 2026, 2026]
    assert found["rank"].values.tolist() == [1, 1, 2, 3]
    assert found.first_step.values.tolist() == [2025, 2025, 2026, 2026]
    np.testing.assert_allclose(found.area, [0.01, 0.03, 0.01, 0.01], rtol=1e-4)
    largest = found.isel(hotspot=1)
    assert (largest.n_cells, largest.peak_probability) == (3, 0.9)
    np.testing.assert_allclose([largest.x - 4e6, largest.y - 3e6], [100 / 3, 500 / 3], atol=0.01)
    outline = shape(json.loads(largest.geometry.item()))
    assert (outline.area, outline.bounds) == (30_000, (3_999_950, 3_000_050, 4_000_150, 3_000_250))
    assert outline.exterior.is_ccw


def test_exposure_ranks_them_and_top_keeps_the_first():
    people = xr.ones_like(GROWING.probability[0], float).drop_vars("step")
    people[1, 3], people[0, 0] = 50, np.nan
    found = GROWING.uncert.hotspots(exposure=people[::-1], top=2).isel(hotspot=[1, 2])
    assert found.exposure.values.tolist() == [50, 2]
    np.testing.assert_allclose(found.expected_exposure, [40, 1.2])
    assert [shape(json.loads(each)).area for each in found.geometry.values] == [10_000, 30_000]


def test_areas_on_a_degree_grid_are_true():
    globe = on_grid([np.ones((19, 36))], np.linspace(90, -90, 19), np.arange(36) * 10, "EPSG:4326")
    assert globe.uncert.hotspots().area.item() == pytest.approx(510_065_622, rel=1e-7)
    north = on_grid([[[1, 0], [0, 0]]], [60.05, 60.15], [10.05, 10.15], "EPSG:4326")
    expected, _ = Geod(ellps="WGS84").polygon_area_perimeter(
        [10, 10.1, 10.1, 10], [60, 60, 60.1, 60.1]
    )
    assert north.uncert.hotspots().area.item() == pytest.approx(expected / 1e6, rel=1e-5)


def test_a_projection_that_inflates_areas_is_undone():
    at_60_north = on_grid([[[1, 0], [0, 0]]], [8_399_738, 8_400_738], [0, 1000], "EPSG:3857")
    assert at_60_north.uncert.hotspots().area.item() == pytest.approx(0.25, rel=0.005)


@pytest.mark.parametrize(("at_risk", "centre", "parts"), [((355, 5), 0, 1), ((175, 185), 180, 2)])
def test_a_hotspot_runs_on_across_the_seam_and_the_date_line(at_risk, centre, parts):
    x = np.arange(5, 360, 10)
    ds = on_grid([[np.isin(x, at_risk), 0 * x]], [0, 10], x, "EPSG:4326")
    found = ds.uncert.hotspots().squeeze()
    assert found.n_cells == 2
    assert abs(found.x.item()) == pytest.approx(centre, abs=1e-9)
    outline = shape(json.loads(found.geometry.item()))
    assert (outline.area, len(getattr(outline, "geoms", [0]))) == (200, parts)
    assert np.abs(outline.bounds).max() <= 180


def test_each_init_and_threshold_has_its_own():
    ds = normal_forecast(inits=2, steps=2)
    every = ds.uncert.hotspots([11, 13], probability=0.8)
    one = ds.isel(init=1).uncert.hotspots(13, probability=0.8)
    own = every.isel(hotspot=(every.threshold == 13) & (every.init == ds.init[1]))
    assert own.geometry.values.tolist() == one.geometry.values.tolist()
    assert one.n_cells.sum() == (ds.isel(init=1).uncert.exceedance(13) >= 0.8).sum()
    assert ds.uncert.hotspots(99).sizes["hotspot"] == 0


def test_sites_are_joined_to_their_near_neighbours():
    x = np.array([0, 1, 2, 3, 4, 5, 100, 101, 102, 103, 104, 105.0])
    chances = (("step", "site"), [1.0 * np.isin(x, [3, 4, 5, 100, 101])])
    ds = xr.Dataset({"probability": chances}, {"step": [1], "x": ("site", x), "y": ("site", 0 * x)})
    found = ds.uncert.hotspots()
    assert (found.n_cells.values.tolist(), found.x.values.round(9).tolist()) == ([3, 2], [4, 100.5])


def test_what_makes_no_sense_is_refused():
    with pytest.raises(OptionError, match="probability="):
        GROWING.uncert.hotspots(probability=50)
    with pytest.raises(OptionError, match="settled"):
        GROWING.uncert.hotspots(0.5)
    with pytest.raises(OptionError, match="needs a threshold"):
        normal_forecast().uncert.hotspots()
    with pytest.raises(InputError, match="between 0 and 1"):
        (100 * GROWING).uncert.hotspots()


@settings(derandomize=True, deadline=None, max_examples=60)
@given(arrays(bool, (3, 6, 7), elements=st.booleans(), fill=st.nothing()))
def test_outlines_and_first_steps_are_those_of_the_cells(at_risk):
    found = on_grid(at_risk, np.arange(6) + 0.5, np.arange(7) + 0.5, "EPSG:3035").uncert.hotspots()
    expected = []
    for step, own in enumerate(at_risk):
        labels, count = ndimage.label(own)
        for y, x in (np.nonzero(labels == k + 1) for k in range(count)):
            cells = shapely.union_all(shapely.box(x, y, x + 1, y + 1)).normalize().simplify(0)
            expected.append((step, at_risk[:, y, x].any(1).argmax(), cells.normalize().wkt))
    outlines = shapely.from_geojson(found.geometry.values)
    assert all(each.is_valid and each.exterior.is_ccw for each in outlines)
    texts = [each.normalize().wkt for each in outlines]
    rows = zip(found.step.values - 2025, found.first_step.values - 2025, texts, strict=True)
    assert sorted(rows) == sorted(expected)
