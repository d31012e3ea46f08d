"""Beyond 24 steps, a file has a band per step."""

from xml.etree import ElementTree

import numpy as np
import pyogrio
import pytest
import rasterio
import shapely
from synthetic import normal_forecast
from zoning import frame, totals_over

import xuncert
from xuncert.io.write import cog, geopackage, raster_files, write_layers


def forecast(steps, **sizes):
    ds = normal_forecast(steps=steps, levels=[0.1, 0.5, 0.9], dtype="float32", **sizes)
    return xuncert.as_forecast(ds[["forecast"]], crs="EPSG:32633")


def names(paths):
    return [path.name for path in paths if path.suffix == ".tif"]


def test_24_steps_have_a_file_each_and_25_a_file_per_level(tmp_path):
    assert len(names(forecast(24).uncert.to_geotiff(tmp_path / "few"))) == 24
    ds = forecast(25)
    files = names(ds.chunk(step=7).uncert.to_geotiff(tmp_path))
    assert files == ["quantiles_q10.tif", "quantiles_q50.tif", "quantiles_q90.tif"]
    with rasterio.open(tmp_path / files[2]) as raster:
        np.testing.assert_array_equal(raster.read(), ds["forecast"].values[..., 2])
        assert raster.descriptions[6] == "forecast, step 7, q90 (mm)"
    tree = ElementTree.parse(tmp_path / "layers.qlr")
    assert [each.text for each in tree.iter("datasource")] == ["./quantiles_q50.tif"]
    again = xuncert.open_forecast(tmp_path / "quantiles_*.tif")
    np.testing.assert_array_equal(again["forecast"], ds["forecast"])


@pytest.mark.parametrize("in_memory", [0, cog.IN_MEMORY])
def test_each_band_has_its_own_tiles_and_overview(tmp_path, monkeypatch, in_memory):
    monkeypatch.setattr(cog, "IN_MEMORY", in_memory)
    chance = forecast(25, ny=4, nx=600).uncert.exceedance(10)
    with rasterio.open(chance.uncert.to_geotiff(tmp_path)[0]) as raster:
        assert (raster.interleaving.value, raster.overviews(25)) == ("BAND", [2])
        halved = chance[24].coarsen(y=2, x=2).mean()
        np.testing.assert_allclose(raster.read(25, out_shape=(2, 300)), halved, atol=1e-6)


def test_steps_past_the_limit_of_bands_go_to_the_next_file(tmp_path, monkeypatch):
    monkeypatch.setattr(raster_files, "MAX_BANDS", 20)
    chance = forecast(25).uncert.exceedance(10)
    files = names(chance.uncert.to_geotiff(tmp_path))
    assert files == ["exceedance_gt10_from-step01.tif", "exceedance_gt10_from-step21.tif"]
    with rasterio.open(tmp_path / files[1]) as raster:
        np.testing.assert_array_equal(raster.read(), chance[20:])


def test_sites_get_layers_for_24_steps_from_the_first_to_the_last(tmp_path):
    sites = forecast(100, ny=2, nx=2).stack(site=("y", "x"), create_index=False)
    write_layers(sites, tmp_path)
    titles = [each.text for each in ElementTree.parse(tmp_path / "layers.qlr").iter("layername")]
    assert (len(titles), titles[0][-6:], titles[-1][-8:]) == (24, "step 1", "step 100")


@pytest.mark.filterwarnings("ignore:.*zones miss")
def test_zones_with_too_many_columns_keep_the_steps_that_are_drawn(tmp_path, monkeypatch):
    monkeypatch.setattr(geopackage, "MAX_FIELDS", 60)
    chance = totals_over(frame([shapely.box(0, 0, 2, 4)], "EPSG:6933")).uncert.exceedance(2)
    chance = chance.isel(step=[0] * 100).assign_coords(step=np.arange(1, 101))
    with pytest.warns(xuncert.XuncertWarning, match="24 evenly spaced"):
        write_layers(chance.reset_coords(drop=True), tmp_path)
    columns = pyogrio.read_info(tmp_path / "zones.gpkg", layer="zones")["fields"]
    assert {"exceedance_step001", "exceedance_step100"} <= set(columns)
