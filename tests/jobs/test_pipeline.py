from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import rasterio
import xarray as xr
from commands import command
from synthetic import normal_forecast, real_data

import xuncert
from xuncert.jobs import sources


def sampled(pattern, x, y):
    """The first band of each matching raster at one place on the map."""
    values = []
    for path in sorted(Path("out").glob(pattern)):
        with rasterio.open(path) as raster:
            values.append(next(raster.sample([(x, y)]))[0])
    return values


def assert_same_outputs(first, second):
    for name in ("forecast.nc", "calibration.nc"):
        xr.testing.assert_allclose(*(xr.load_dataset(Path(f, name)) for f in (first, second)))
    assert Path(first, "scores.csv").read_text() == Path(second, "scores.csv").read_text()
    rasters = [{p.name: p.read_bytes() for p in Path(f).glob("*.tif")} for f in (first, second)]
    assert rasters[0]
    assert rasters[0] == rasters[1]


@pytest.mark.parametrize("in_memory", [True, False])
@pytest.mark.parametrize("method", ["auto", "scale"])
def test_the_commands_numbers_are_those_of_the_python_calls(
    hindcast, method, in_memory, monkeypatch
):
    if not in_memory:
        monkeypatch.setattr(sources, "IN_MEMORY_BYTES", 0)
    result = command("calibrate", "hindcast.nc", "--threshold", 11, "--method", method)
    expected = hindcast.uncert.calibrate(method=method, thresholds=[11])
    chance, residual_sd = expected.uncert.exceedance(11), expected.uncert.residual_sd()
    written = xuncert.open_forecast("out/forecast.nc")
    np.testing.assert_allclose(written.forecast, expected.forecast, rtol=1e-5)
    np.testing.assert_allclose(written.exceedance.transpose(*chance.dims), chance, atol=1e-5)
    place = {"x": 400_300, "y": 4_999_800}
    np.testing.assert_allclose(
        sampled("exceedance*.tif", **place), chance[-1].sel(place), atol=1e-5
    )
    np.testing.assert_allclose(sampled("residual_sd*.tif", **place), residual_sd.sel(place), 1e-4)
    scores = pd.read_csv("out/scores.csv").set_index("model")
    np.testing.assert_allclose(scores.pinball["raw"], hindcast.uncert.scores().pinball)
    np.testing.assert_allclose(scores.crps["calibrated"], expected.uncert.scores().crps, 1e-5)
    assert set(scores.evaluation["calibrated"]) == {"held-out in time"}
    assert f"{expected.uncert.scores(by=None).pinball.item():.3f}" in result.out


def test_a_saved_calibration_gives_the_outputs_of_its_history(hindcast):
    first = command(
        "calibrate", "future.nc", "--history", "hindcast.nc", "--threshold", 11, "-o", "a"
    )
    command("fit", "hindcast.nc", "--threshold", 11, "-o", "saved.nc")
    Path("hindcast.nc").unlink()
    second = command(
        "calibrate", "future.nc", "--calibration", "saved.nc", "--threshold", 11, "-o", "b"
    )
    assert_same_outputs("a", "b")
    table = first.out[first.out.index("Scores") :].split("\n\n")[0]
    assert table in second.out
    assert xr.load_dataset("b/forecast.nc").evaluation == "transferred"


def test_one_init_is_scored_on_spatial_blocks_and_the_summary_says_what_that_means(hindcast):
    hindcast.isel(init=0).to_netcdf("one.nc")
    result = command("calibrate", "one.nc")
    assert "held-out in space" in result.out
    assert "no evidence about another date" in result.out
    assert "in-sample" not in result.out + Path("out/scores.csv").read_text()


def test_a_history_too_short_to_hold_out_is_still_calibrated(hindcast):
    normal_forecast(ny=1, nx=4).to_netcdf("short.nc")
    result = command("calibrate", "short.nc", "--method", "scale")
    assert "no held-out scores" in result.out
    assert Path("out/forecast.nc").exists()


def test_zarr_replaces_netcdf_when_asked(hindcast):
    command("calibrate", "hindcast.nc", "--method", "scale", "--format", "zarr")
    assert not Path("out/forecast.nc").exists()
    expected = hindcast.uncert.calibrate(method="scale").forecast
    np.testing.assert_array_equal(xuncert.open_forecast("out/forecast.zarr").forecast, expected)


def test_a_dry_run_prints_the_plan_and_writes_nothing(hindcast):
    result = command("calibrate", "hindcast.nc", "--dry-run", "--workers", 3)
    for text in ("init 5, step 2", "Passes", "Memory", "forecast.nc", "3 local worker"):
        assert text in result.out
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.nc"], "missing.nc does not exist"),
        (["future.nc"], "--history"),
        (["hindcast.nc", "--history", "future.nc"], "--history-observed"),
        (["hindcast.nc", "--method", "scaled"], "Did you mean 'scale'"),
        (["hindcast.nc", "--threshold", "5,5"], "threshold"),
        (["hindcast.nc", "--bounds", "9,1"], "bounds"),
        (["hindcast.nc", "--interval", "0.05,0.95"], "at_levels"),
        (["hindcast.nc", "--workers", "0"], "workers"),
        (["hindcast.nc", "--memory-limit", "lots"], "4GB"),
        (["hindcast.nc", "-o", "future.nc"], "output folder"),
        (["future.nc", "--calibration", "hindcast.nc"], "--history"),
        (["future.nc", "--calibration", "hindcast.nc", "--method", "scale"], "fitted already"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(hindcast, arguments, cause):
    result = command("calibrate", *arguments, ok=False)
    assert cause in result.err.splitlines()[-1]
    assert sorted(p.name for p in Path().iterdir()) == ["future.nc", "hindcast.nc"]


@pytest.mark.parametrize(
    "arguments",
    [["calibrate", "forecast.nc", "-o", "."], ["fit", "forecast.nc", "-o", "forecast.nc"]],
)
def test_an_input_is_never_overwritten(hindcast, arguments):
    before = Path("hindcast.nc").rename("forecast.nc").read_bytes()
    assert "is an input" in command(*arguments, ok=False).err
    assert Path("forecast.nc").read_bytes() == before


def test_users_text_is_printed_as_it_is(hindcast):
    Path("hindcast.nc").rename("[red]x.nc")
    assert "[red]x.nc" in command("calibrate", "[red]x.nc", "--dry-run").out


@pytest.mark.parametrize(
    ("name", "threshold", "raw_coverage", "coverage", "loss"),
    [
        ("seas5_tas", 280, 0.62, 0.75, 0.92),
        ("mogreps_t2m", 288, 0.31, 0.68, 0.76),
        ("cfs_pr_monthly", 2, None, 0.74, 0.9),
    ],
)
def test_real_hindcasts_improve(
    name, threshold, raw_coverage, coverage, loss, tmp_path, monkeypatch
):
    path = real_data(f"hindcasts/{name}.nc").absolute()
    monkeypatch.chdir(tmp_path)
    command("calibrate", path, "--threshold", threshold)
    scores = pd.read_csv("out/scores.csv").groupby("model")[["coverage", "pinball"]].mean()
    assert raw_coverage is None or round(scores.coverage["raw"], 2) == raw_coverage
    assert scores.coverage["calibrated"] >= coverage
    assert scores.pinball["calibrated"] <= loss * scores.pinball["raw"]
    chance = xr.load_dataset("out/forecast.nc").exceedance.isel(init=-1, y=5)
    for cell in (chance.isel(x=3), chance.isel(x=-2)):
        x = cell.x.item() - 360 * (180 < cell.x.item() < 360)
        np.testing.assert_array_equal(sampled("exceedance*.tif", x, cell.y.item()), cell)


def test_the_lessons_future_is_calibrated_from_its_history_or_the_saved_fit(tmp_path, monkeypatch):
    past, future = (
        real_data(f"lessons/quantiles_overconfident{end}.csv").absolute() for end in ("", "_future")
    )
    monkeypatch.chdir(tmp_path)
    command("calibrate", future, "--history", past, "--threshold", 4, "-o", "a")
    command("calibrate", future, "--calibration", "a/calibration.nc", "--threshold", 4, "-o", "b")
    assert_same_outputs("a", "b")


def test_a_job_opens_its_predictors_once(hindcast):
    hindcast["observed"].isel(init=0, step=0, drop=True).rename("height").to_netcdf("height.nc")
    job = ("calibrate", "future.nc", "--history", "hindcast.nc", "--predictor", "height.nc")
    with mock.patch("xuncert.io.covariates.open_covariates", wraps=xuncert.open_covariates) as spy:
        command(*job)
    assert spy.call_count == 1
