"""A job loses nothing: no file of the user's, none of another command, and no finished raster."""

import shutil
from pathlib import Path
from unittest import mock
from xml.etree import ElementTree

import pytest
from commands import command

from xuncert.io.write import layers

JOB = ("calibrate", "hindcast.nc", "--method", "scale", "--threshold", 11)


@pytest.fixture(autouse=True)
def plain_report():
    """Drawing the figures would take most of these tests' time."""
    page = mock.Mock(**{"html.return_value": "<footer>Made by xuncert</footer>"})
    with (
        mock.patch("xuncert.jobs.summary.calibration_page", return_value=page),
        mock.patch("xuncert.jobs.verify.comparison_page", return_value=page),
    ):
        yield


def test_a_users_file_is_kept_under_any_name_that_a_job_writes(hindcast):
    command(*JOB, "-o", "first")
    names = [path.name for path in Path("first").iterdir() if path.is_file()]
    Path("out").mkdir()
    for name in names:
        Path("out", name).write_text(f"my {name}")
    assert "scores.kept-1.csv" in command(*JOB).out
    Path("out/scores.csv").write_text("my edit")
    command(*JOB[:-1], 12)
    kept = {path.read_text() for path in Path("out").glob("*.kept-*")}
    assert kept == {"my edit", *(f"my {name}" for name in names)}


def test_two_commands_take_turns_in_a_folder_and_keep_each_others_results(hindcast):
    command(*JOB)
    held_out = Path("out/scores.csv").read_text()
    for _ in range(2):
        command("verify", "hindcast.nc")
        verified = Path("out/scores.csv").read_text()
        assert Path("out/calibrate_scores.csv").read_text() == held_out != verified
        command(*JOB)
        assert Path("out/scores.csv").read_text() == held_out
        assert Path("out/verify_scores.csv").read_text() == verified
    assert not [*Path("out").glob("*kept*"), *Path("out").glob("calibrate_*")]


def shown_by(tree):
    """The content of each file that a layer tree loads."""
    root = ElementTree.parse(tree)
    sources = [each.text for each in root.iter("datasource")]
    assert {each.get("source") for each in root.iter("layer-tree-layer")} == set(sources)
    return [(Path(tree).parent / source.split("|")[0]).read_bytes() for source in sources]


def forecast_one_step(hindcast, **options):
    series = hindcast["observed"].isel(step=0, drop=True).drop_vars("valid_time", errors="ignore")
    series.rename(init="time").to_netcdf("series.nc")
    with mock.patch("xuncert.jobs.forecast.write_report"):
        return command("forecast", "series.nc", "--steps", 1, "--threshold", 11, **options)


def test_the_layer_tree_of_another_command_still_shows_its_own_maps(hindcast):
    command(*JOB)
    calibrated, rasters = shown_by("out/layers.qlr"), len([*Path("out").glob("*.tif")])
    Path("out/quantiles_step1.tif.ovr").write_text("overviews")
    Path("out/quantiles_step1.qml").write_text("my style")
    forecast_one_step(hindcast)
    assert shown_by("out/calibrate_layers.qlr") == calibrated
    assert len([*Path("out").glob("calibrate_*.tif")]) == rasters
    assert Path("out/calibrate_quantiles_step1.tif.ovr").read_text() == "overviews"
    forecasted = shown_by("out/layers.qlr")
    command(*JOB)
    assert shown_by("out/forecast_layers.qlr") == forecasted != calibrated
    assert shown_by("out/layers.qlr") == calibrated
    left = [*Path("out").glob("calibrate_*"), *Path("out").glob("*kept*")]
    assert {path.read_text() for path in left} == {"my style", "overviews"}


@pytest.mark.parametrize("change", ["no record", "edited tree"])
def test_a_kept_layer_tree_still_shows_its_own_maps(hindcast, change):
    command(*JOB)
    first, tree = shown_by("out/layers.qlr"), Path("out/layers.qlr")
    if change == "no record":
        shutil.rmtree("out/.xuncert")
    else:
        tree.write_text(tree.read_text().replace("<layername>", "<layername>my "))
    command(*JOB[:-1], 12)
    command("calibrate", "hindcast.nc", "--method", "conformal")
    assert shown_by("out/layers.kept-1.qlr") == first
    assert all(path.with_suffix(".qml").exists() for path in Path("out").glob("*.tif"))


def test_a_failed_run_leaves_no_layer_tree_that_mixes_two_runs(hindcast):
    command(*JOB)
    first = shown_by("out/layers.qlr")
    with mock.patch.object(layers, "_style_layers", side_effect=KeyboardInterrupt):
        forecast_one_step(hindcast, ok=False)
        assert shown_by("out/layers.qlr") == first
    command(*JOB)
    with mock.patch.object(layers, "_style_layers", side_effect=KeyboardInterrupt):
        command(*JOB[:-1], 12, ok=False)
    assert all(shown_by(tree) == first for tree in Path("out").glob("*.qlr"))


def test_a_single_output_replaces_an_earlier_calibration_and_nothing_else(hindcast):
    Path("fit.nc").write_bytes(mine := Path("future.nc").read_bytes())
    Path("fit.html").write_text("mine")
    for method in ("scale", "conformal"):
        command("fit", "hindcast.nc", "--method", method, "-o", "fit.nc")
    assert {path.read_bytes() for path in Path().glob("*kept*")} == {mine, b"mine"}


@pytest.mark.parametrize("fails", ["write_cog", "_publish_xml"])
def test_a_resumed_job_makes_only_the_rasters_that_it_lacks(hindcast, monkeypatch, fails):
    made, write_cog = [], layers.write_cog
    monkeypatch.setattr(layers, "write_cog", lambda cog: (write_cog(cog), made.append(cog.path)))
    real, calls = getattr(layers, fails), iter(range(3))

    def three_times(*arguments):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        real(*arguments)

    with mock.patch.object(layers, fails, three_times):
        command(*JOB, "--threads", 1, ok=False)
    command(*JOB)
    assert sorted(path.name for path in made) == sorted(p.name for p in Path("out").glob("*.tif"))
    assert not [*Path("out").glob("*kept*"), *Path("out/.xuncert").rglob("*.tif")]


def test_rasters_of_a_failed_run_with_other_settings_are_not_used(hindcast):
    with mock.patch.object(layers, "_style_layers", side_effect=KeyboardInterrupt):
        command(*JOB, ok=False)
    for folder in ("out", "whole"):
        command("calibrate", "hindcast.nc", "--method", "conformal", "-o", folder)
    for raster in Path("whole").glob("*.tif"):
        assert raster.read_bytes() == Path("out", raster.name).read_bytes()
