"""The files in real QGIS. It calls a misplaced layer valid, so these sample known places."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pyproj
import pytest
import shapely
import xarray as xr
from zoning import frame, totals_over

import xuncert
from xuncert.io.write import write_layers
from xuncert.io.write.overlays import hotspot_layers, hotspot_rows

PYTHON = os.environ.get("XUNCERT_QGIS_PYTHON", "/usr/bin/python3")
LAMBERT = "+proj=laea +lat_0=54.9 +lon_0=-2.5 +ellps=GRS80"
EAST, NORTH = 400_000 + 100.0 * np.arange(6), 5_000_000 - 100.0 * np.arange(4)
LATITUDES = [48.0, 47, 46, 45]
# x, y, CRS; and for some cells, their row, column, and x on the map.
GRIDS = {
    "projected": (EAST, NORTH, "EPSG:32633", [(0, 0, 400_000), (3, 4, 400_400)]),
    "south-up": (EAST, NORTH[::-1], "EPSG:32633", [(0, 0, 400_000), (3, 4, 400_400)]),
    "lambert": (2e3 * np.arange(6), -2e3 * np.arange(4), LAMBERT, [(0, 1, 2e3), (3, 4, 8e3)]),
    "global": (np.arange(0.0, 360, 10), LATITUDES, "EPSG:4326", [(0, 1, 10), (3, 35, -10)]),
    "split": (np.r_[0.0:41, 348:360], LATITUDES, "EPSG:4326", [(0, 40, 40), (2, 41, -12)]),
    "date-line": (np.r_[177.0:180, -180:-176], LATITUDES, "EPSG:4326", [(0, 0, 177), (1, 5, 182)]),
    "gaussian": (np.arange(5.0), [35.433, 36.378, 37.32, 38.268], "EPSG:4326", [(3, 4, 4)]),
}
DATES = ["2030-01-01T00:00:00", "2030-02-01T00:00:00", "2030-03-15T00:00:00"]


def in_qgis(arguments, text=""):
    environment = {"QT_QPA_PLATFORM": "offscreen", "PATH": os.defpath}
    return subprocess.run(
        [PYTHON, *arguments], input=text, text=True, capture_output=True, env=environment
    )


@pytest.fixture(scope="module")
def qgis():
    if not Path(PYTHON).exists() or in_qgis(["-c", "import qgis.core"]).returncode:
        (pytest.fail if os.environ.get("XUNCERT_REQUIRE_QGIS") == "1" else pytest.skip)(
            f"{PYTHON} has no QGIS"
        )

    def ask(requests):
        done = in_qgis(
            [Path(__file__).with_name("qgis_probe.py")], json.dumps(requests, default=str)
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return ask


@pytest.fixture(scope="module")
def seen(qgis, tmp_path_factory, field, result):
    root, requests = tmp_path_factory.mktemp("qgis"), {}
    for name, (x, y, crs, cells) in GRIDS.items():
        array = field(x, y, crs).assign_coords(evaluation="raw")
        array.uncert.to_geotiff(root / name)
        array.uncert.to_netcdf(root / name / "map.nc")
        where = {"points": [(east, y[row]) for row, _, east in cells]}
        if name != "date-line":
            to_degrees = pyproj.Transformer.from_crs(crs, 4326, always_xy=True)
            where["degrees"] = [to_degrees.transform(*point) for point in where["points"]]
        for file in ("error_sd.tif", "map.nc", "layers.qlr"):
            requests[f"{name} {file}"] = {"path": root / name / file, **where}
    maps = result.copy(deep=True).rename(observed='<b>&"')
    maps["exceedance"][0, 0, :2] = [0, 1]
    write_layers(maps, root / "before")
    maps.uncert.to_netcdf(root / "before/forecast.nc")
    moved = (root / "before").rename(root / "after the move")
    corner = {"points": [(400_000, 5_000_000), (400_100, 5_000_000)]}
    sites = xr.Dataset({"v": ("site", [1.0])}, {"x": ("site", [500_000]), "y": ("site", [0])})
    requests |= {
        "tree": {"path": moved / "layers.qlr", "dates": DATES, **corner},
        "chance": {"path": moved / "exceedance_gt11_step1.tif", **corner},
        "quantiles": {"path": moved / "quantiles_step2.tif"},
        "cube": {"path": f'NETCDF:"{moved}/forecast.nc":forecast', **corner},
        "sites": {"path": sites.uncert.to_geojson(root / "sites.geojson", "EPSG:32633")[0]},
    }
    return qgis(requests)


@pytest.mark.parametrize("file", ["error_sd.tif", "map.nc", "layers.qlr"])
@pytest.mark.parametrize("grid", GRIDS)
def test_known_values_lie_at_known_places(seen, grid, file):
    layer, (_, _, crs, cells) = seen[f"{grid} {file}"], GRIDS[grid]
    layer = layer[0] if file.endswith("qlr") else layer
    expected = [100 * row + column for row, column, _ in cells]
    assert layer["has_crs"]
    assert layer["crs"] == crs or crs == LAMBERT
    assert layer["values"] == expected * (1 if grid == "date-line" else 2)
    assert file == "map.nc" or layer["range"][0] == 0


def test_a_probability_is_drawn_from_0_to_1_with_a_legend(seen):
    assert seen["chance"]["range"] == [0, 1]
    assert [label for label, _ in seen["chance"]["legend"]] == ["0", "0.25", "0.5", "0.75", "1"]
    assert seen["chance"]["colours"] == ["#ffffb2", "#bd0026"]


def test_quantiles_are_drawn_by_their_median_in_their_units(seen):
    assert seen["quantiles"]["band"] == 2
    assert all(label.endswith(" mm") for label, _ in seen["quantiles"]["legend"])


def test_the_tree_loads_in_groups_after_its_folder_has_moved(seen):
    layers = seen["tree"]
    assert all(layer["valid"] and "after the move" in layer["source"] for layer in layers)
    groups = [layer["group"] for layer in layers]
    titles = ["P(value > 11 mm)", "median of forecast (mm)", '<b>&" (mm)', "residual_mean (mm)"]
    assert groups == np.repeat(titles, 3).tolist()
    assert [layer["on"] for layer in layers] == [True] * 3 + [False] * 9
    assert len({(layer["group"], *layer["range"]) for layer in layers}) == 4
    assert layers[0]["colours"] == ["#ffffb2", "#bd0026"]


def test_the_time_slider_shows_one_step_at_a_time(seen):
    assert [layer["shown"] for layer in seen["tree"][:3]] == np.eye(3, dtype=bool).tolist()


def test_the_cube_opens_beside_its_text_coordinates(seen, result):
    assert seen["cube"]["crs"] == "EPSG:32633"
    assert seen["cube"]["values"] == pytest.approx(result["forecast"].values[0, 0, :2, 0])


def test_sites_are_placed(seen):
    assert seen["sites"]["points"] == [pytest.approx([15, 0])]


@pytest.mark.filterwarnings("ignore:1 of 3 zones miss")
def test_zones_are_drawn_in_their_classes_alone_and_in_the_tree(qgis, tmp_path, field):
    boxes = [shapely.box(x, 0, x + 2, 4) for x in (0, 2, 4)]
    chance = totals_over(frame(boxes, "EPSG:6933")).uncert.exceedance(2)
    write_layers(field(EAST, NORTH, "EPSG:32633"), tmp_path, chance)
    where = {"points": [[1, 2], [3, 2], [5, 2]]}
    seen = qgis({name: {"path": tmp_path / name} | where for name in ("zones.gpkg", "layers.qlr")})
    for layer in (seen["zones.gpkg"], seen["layers.qlr"][0]):
        assert layer["colours"] == ["#ffffb2", "#bd0026", "#d4d4d4"]
        assert layer["crs"] == "EPSG:6933"
    assert [layer["on"] for layer in seen["layers.qlr"]] == [True, False, False]


def test_many_steps_are_one_layer_whose_band_the_slider_chooses(qgis, tmp_path, field):
    days = xr.date_range("2030-01-01", periods=30)
    chances = (field(EAST, NORTH, "EPSG:32633") < 1).rename("probability").astype(float)
    chances = chances.expand_dims(step=np.arange(30)).assign_coords(valid_time=("step", days))
    found = xuncert.as_forecast(chances.to_dataset()).uncert.hotspots()
    (file,) = found.uncert.to_geojson(tmp_path / "hotspots.geojson")
    outlines = hotspot_layers(file, hotspot_rows(found, chances), 0.5, at_sites=False)
    write_layers(chances, tmp_path, overlays=outlines)
    where = {
        "points": [(EAST[0], NORTH[0]), (EAST[1], NORTH[0])],
        "dates": [DATES[0][:9] + "9T12:00:00"],
    }
    hotspots, chance = qgis({"": {"path": tmp_path / "layers.qlr"} | where})[""]
    assert all(layer["on"] and layer["valid"] for layer in (hotspots, chance))
    assert chance["colours"] == ["#bd0026", "#ffffb2"]
    assert chance["bands"] in ([9], [None])


def test_overlays_and_sites_are_drawn_from_the_tree(qgis, tmp_path, field):
    grid = field(EAST, NORTH, "EPSG:32633")
    chances = (grid % 100 < 3).rename("probability").astype(float).expand_dims(step=[1])
    found = xuncert.as_forecast(chances.to_dataset()).uncert.hotspots()
    (file,) = found.uncert.to_geojson(tmp_path / "grid/hotspots.geojson")
    outlines = hotspot_layers(file, hotspot_rows(found, chances), 0.5, at_sites=False)
    maps = xr.Dataset({"probability": chances, "applicable": grid < 100})
    write_layers(maps, tmp_path / "grid", overlays=outlines)
    at = {"x": ("site", [15.0, 16]), "y": ("site", [45.0, 46])}
    sites = xr.Dataset(
        {"probability": (("step", "site"), [[0.0, 1], [1, 0]])}, at | {"step": [1, 2]}
    )
    write_layers(xuncert.as_forecast(sites, crs=4326), tmp_path / "sites")
    cells, places = [(EAST[0], NORTH[0]), (EAST[0], NORTH[1])], [(15, 45), (16, 46)]
    seen = qgis({
        "grid": {"path": tmp_path / "grid/layers.qlr", "points": cells},
        "sites": {"path": tmp_path / "sites/layers.qlr", "points": places},
    })  # fmt: skip
    hotspots, veil, chance = seen["grid"]
    assert hotspots["name"] == f"hotspots of {chance['name']}"
    assert all(layer["on"] and layer["valid"] for layer in seen["grid"])
    assert veil["colours"][0] == "#ffffff" != veil["colours"][1]
    low, high = "#ffffb2", "#bd0026"
    assert [layer["colours"] for layer in seen["sites"]] == [[low, high], [high, low]]
