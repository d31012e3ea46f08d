"""What a reader of a printed map sees: titles, ticks, ranges and overviews."""

from xml.etree import ElementTree

import numpy as np
import pytest
import rasterio
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from xuncert.errors import XuncertWarning
from xuncert.io.write import to_geotiff
from xuncert.io.write.ramps import SIGNED, SPREAD, VALUE


def on_a_grid(values, name, **attrs):
    coords = {"lat": np.arange(len(values)) / 100, "lon": np.arange(values.shape[1]) / 100}
    return xr.DataArray(values, coords, name=name, attrs=attrs)


def legend(path):
    return [item.get("label") for item in ElementTree.parse(path).iter("item")]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.sampled_from([VALUE, SPREAD, SIGNED]), st.floats(-1e6, 1e6), st.floats(1e-2, 1e6))
def test_ticks_are_a_few_round_steps_that_span_the_values(ramp, low, span):
    ticks = ramp.ticks(low, low + span)
    assert ticks[0] <= low < low + span <= ticks[-1]
    assert 4 <= len(ticks) <= 10
    assert {f"{step:.2e}"[:4] for step in np.diff(ticks)} in ({"1.00"}, {"2.00"}, {"5.00"})


def test_the_range_fits_the_median_and_leaves_out_wild_cells(tmp_path):
    median = np.linspace(0.1, 9.9, 400).reshape(20, 20)
    median[3, :3] = 1e6
    levels = xr.DataArray([-500, 0, 500], {"quantile": [0.1, 0.5, 0.9]})
    forecast = (on_a_grid(median, "forecast") + levels).rename("forecast")
    *_, style, tree = to_geotiff(forecast.assign_attrs(long_name="zinc", units="ppm"), tmp_path)
    assert legend(style) == ["0 ppm", "2 ppm", "4 ppm", "6 ppm", "8 ppm", "≥ 10 ppm"]
    assert ElementTree.parse(tree).findtext(".//layername") == "median of zinc (ppm)"


@pytest.mark.parametrize(
    ("name", "dtype"), [("applicable", float), ("extrapolated", float), ("soil", int)]
)
def test_the_overviews_of_classes_hold_classes(tmp_path, name, dtype):
    codes = np.random.default_rng(0).integers(2, size=(600, 600)).astype(dtype)
    with rasterio.open(to_geotiff(on_a_grid(codes, name), tmp_path / "a.tif")[0]) as raster:
        assert raster.overviews(1)
        assert set(np.unique(raster.read(1, out_shape=(300, 300)))) == {0, 1}


def test_a_users_own_files_are_kept_under_names_that_the_caller_did_not_give(tmp_path):
    for name in (names := ["layers.qlr", "depth.qml", "depth.tif"]):
        (tmp_path / name).write_text(name)
    with pytest.warns(XuncertWarning, match="is kept as"):
        to_geotiff(on_a_grid(np.eye(3), "depth"), tmp_path)
    to_geotiff(on_a_grid(5 * np.eye(3), "depth"), tmp_path)
    assert {path.read_text() for path in tmp_path.glob("*.kept-*")} == set(names)


def test_a_kept_raster_keeps_its_style_its_sidecars_and_its_place_in_a_kept_tree(tmp_path):
    for name in (names := ["depth.tif", "depth.qml", "depth.tif.aux.xml", "depth.tif.ovr"]):
        (tmp_path / name).write_text(name)
    (tmp_path / "depth.kept-1.qml").write_text("the style of another raster")
    tree = "<datasource>./{}.tif</datasource><datasource>../depth.tif</datasource>"
    (tmp_path / "layers.qlr").write_text(tree.format("depth"))
    with pytest.warns(XuncertWarning, match="is kept as"):
        to_geotiff(on_a_grid(np.eye(3), "depth"), tmp_path)
    assert [(tmp_path / n.replace("depth", "depth.kept-2")).read_text() for n in names] == names
    assert (tmp_path / "layers.kept-1.qlr").read_text() == tree.format("depth.kept-2")
