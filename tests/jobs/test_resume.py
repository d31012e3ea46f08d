"""Jobs that are run again, killed, run twice at once, or run out of room."""

import os
import signal
from pathlib import Path
from unittest import mock

import pandas as pd
import pytest
import xarray as xr
from commands import command, start
from filelock import FileLock

JOB = ("calibrate", "hindcast.nc", "--method", "scale", "--threshold", 11)


def modified(folder="out"):
    return {p.name: p.stat().st_mtime_ns for p in Path(folder).iterdir() if p.is_file()}


def test_an_identical_run_keeps_every_file_and_prints_the_same_scores(hindcast):
    first, before = command(*JOB), modified()
    second = command(*JOB, "--threads", 1)
    assert modified() == before
    assert first.out.split("\n\n")[:2] == second.out.split("\n\n")[:2]


def test_a_lost_or_changed_output_is_written_again(hindcast):
    command(*JOB)
    before, raster = modified(), next(Path("out").glob("exceedance*.tif"))
    content = raster.read_bytes()
    raster.write_bytes(content[:100])
    command(*JOB)
    assert raster.read_bytes() == content
    assert modified()["forecast.nc"] == before["forecast.nc"]


def test_a_changed_input_is_worked_through_again(hindcast):
    command(*JOB)
    before = xr.load_dataset("out/calibration.nc").factor
    hindcast.assign(observed=hindcast.observed + 1).to_netcdf("hindcast.nc")
    command(*JOB)
    assert (xr.load_dataset("out/calibration.nc").factor != before).all()


def test_other_settings_replace_the_old_maps_but_no_file_of_the_users(hindcast):
    command(*JOB)
    edited = next(Path("out").glob("exceedance*11*.qml"))
    edited.write_text("my own style")
    Path("out/notes.txt").write_text("mine")
    command(*JOB[:-1], 12)
    assert not list(Path("out").glob("exceedance*11*.tif"))
    assert len(list(Path("out").glob("exceedance*12*.tif"))) == 2
    assert (edited.read_text(), Path("out/notes.txt").read_text()) == ("my own style", "mine")


def test_a_calibration_in_the_output_folder_can_be_applied_there(hindcast):
    command(*JOB)
    before = modified()["calibration.nc"]
    command("calibrate", "future.nc", "--calibration", "out/calibration.nc")
    command("calibrate", "future.nc", "--calibration", "out/calibration.nc", "--threshold", 9)
    assert modified()["calibration.nc"] == before


def test_a_folder_that_another_run_holds_is_refused(hindcast):
    Path("out/.xuncert").mkdir(parents=True)
    with FileLock("out/.xuncert/lock"):
        assert "Another run" in command(*JOB, ok=False).err
    assert not modified()


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_a_job_killed_while_it_writes_its_maps_resumes_there(hindcast):
    die_at_a_raster = (
        "import os, signal, sys\n"
        "sys.addaudithook(lambda event, args: event == 'os.rename' and '.tif' in str(args[1])"
        " and os.kill(os.getpid(), signal.SIGKILL))"
    )
    process = start(*JOB, before=die_at_a_raster)
    process.communicate()
    assert process.returncode == -signal.SIGKILL
    before = modified()
    assert "Kept from an identical earlier run" in command(*JOB).out
    assert modified()["forecast.nc"] == before["forecast.nc"]
    command(*JOB, "-o", "whole")
    assert sorted(p.name for p in Path("out").iterdir()) == sorted(
        p.name for p in Path("whole").iterdir()
    )
    for raster in Path("whole").glob("*.tif"):
        assert raster.read_bytes() == Path("out", raster.name).read_bytes()


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX resource limits")
def test_a_disk_with_no_room_gives_a_clear_error_and_no_partial_file(hindcast):
    command(*JOB, "-o", "whole")  # compiles, so that only outputs meet the limit
    limit = Path("whole/forecast.nc").stat().st_size // 2
    process = start(
        *JOB, before=f"import resource as r; r.setrlimit(r.RLIMIT_FSIZE, ({limit},) * 2)"
    )
    _, err = process.communicate()
    assert process.returncode == 1
    assert "OutputError: Cannot write" in err
    assert "Traceback" not in err
    assert not Path("out/forecast.nc").exists()
    assert not list(Path().rglob("*.part"))


@pytest.mark.parametrize("steps", [[1, 2], pd.to_timedelta(["12h", "2D"]), ["wet", "dry"]])
def test_verify_that_failed_at_its_report_does_not_score_again(hindcast, steps):
    hindcast.assign_coords(step=steps).to_netcdf("labelled.nc")
    job = ("verify", "labelled.nc", "--threshold", 11, "--below")
    whole = command(*job, "-o", "whole")
    with mock.patch("xuncert.plot.reporting.Page.html", side_effect=KeyboardInterrupt):
        command(*job, ok=False)
    with mock.patch(
        "xuncert.jobs.verify.compute_scorecard", side_effect=AssertionError("scored again")
    ):
        resumed = command(*job)
    assert resumed.out.split("\n\n")[:3] == whole.out.split("\n\n")[:3]
    assert "Chance of under 11" in resumed.out
    assert ".nc" not in resumed.out.splitlines()[-1]
    for name in ("scores.csv", "exceedance_scores.csv", "report.html"):
        assert Path("out", name).read_bytes() == Path("whole", name).read_bytes()
    written = pd.read_csv("out/scores.csv")["step"]
    assert list(written) == [*pd.Index(steps).astype(str), "all"]


def test_a_job_of_many_steps_resumes_among_its_rasters(hindcast):
    long = hindcast.isel(step=[0, 1] * 13).assign_coords(step=range(26))
    long.drop_vars("valid_time", errors="ignore").to_netcdf("hindcast.nc")
    with mock.patch("xuncert.io.write.layers._publish_xml", side_effect=KeyboardInterrupt):
        command(*JOB, ok=False)
    before = modified()
    with mock.patch("xuncert.io.write.layers.write_cog", side_effect=AssertionError("made again")):
        command(*JOB)
    assert modified()["exceedance_gt11.tif"] == before["exceedance_gt11.tif"]
    assert len(list(Path("out").glob("*.tif"))) == 15
