import subprocess
import sys
from pathlib import Path

import pytest
import xarray as xr
from commands import command

from xuncert.jobs.catalog import BUILT_IN

CATALOG = """
datasets:
  past: {path: ../hindcast.nc, levels: [0.1, 0.5, 0.9], licence: CC0}
jobs:
  broken: {forecast: ../missing.nc}
  risk: {forecast: past, method: scale, threshold: [9, 11], bounds: [0, null]}
  once: {command: fit, history: past, method: conformal}
"""


def catalog(text):
    Path("project").mkdir(exist_ok=True)
    Path("project/jobs.yaml").write_text(text)
    return "--catalog", "project/jobs.yaml"


def test_a_job_equals_its_command(hindcast):
    command("run", "risk", *catalog(CATALOG), "-o", "a")
    options = "--levels 0.1,0.5,0.9 --method scale --threshold 9 --threshold 11 --bounds 0,none"
    command("calibrate", "hindcast.nc", *options.split(), "-o", "b")
    xr.testing.assert_equal(xr.load_dataset("a/forecast.nc"), xr.load_dataset("b/forecast.nc"))


def test_all_goes_on_past_a_failed_job_and_then_fails(hindcast):
    result = command("run", "--all", *catalog(CATALOG), ok=False)
    assert "1 of 3 jobs failed: broken" in result.err
    assert Path("out/risk/forecast.nc").exists()
    assert Path("out/once/calibration.nc").exists()


def test_a_jobs_name_cannot_lead_out_of_the_folder(hindcast):
    result = command("run", "--all", *catalog("jobs: {../x: {forecast: ../hindcast.nc}}"), ok=False)
    assert "cannot name a folder" in result.err
    assert not Path("x").exists()


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CATALOG.replace("threshold", "treshold"), "Did you mean 'threshold'"),
        (CATALOG.replace("levels", "level"), "Did you mean 'levels'"),
        (CATALOG.replace("datasets", "dataset"), "Did you mean 'datasets'"),
        (CATALOG.replace("forecast: past", "forecast: pest"), "Did you mean 'past'"),
        (CATALOG.replace("risk:", "risks:"), "Did you mean 'risks'"),
        (CATALOG.replace("once:", "risk:"), "line 7: the key 'risk' is repeated"),
        (CATALOG.replace("[9, 11]", "yes"), "takes a number"),
        (CATALOG.replace("11]", "11"), "not valid YAML"),
        ("", "jobs:"),
        ("jobs: !!python/object:os.getcwd {}", "not valid YAML"),
        ("jobs: " + "[" * 5000, "limits"),
        ("jobs: &loop {risk: *loop}", "limits"),
        (BOMB, "limits"),
        ("#" * 1_000_001, "limit"),
    ],
    ids=lambda value: value[:24],
)
def test_a_faulty_catalog_is_refused_with_its_cause(hindcast, text, cause):
    assert cause in command("run", "risk", *catalog(text), ok=False).err


@pytest.mark.parametrize(("job", "words"), [("demo", "SYNTHETIC"), ("sst", "Met Office")])
def test_the_built_in_jobs_run_in_an_empty_folder(job, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert words in command("run", job, "-o", "out").out
    for stem in ("exceedance", "quantiles", "predictive_sd", "residual_sd", "residual_rmse"):
        assert len(list(Path("out").glob(f"{stem}*.tif"))) == 3
    assert "EPSG" in Path("out/layers.qlr").read_text()


def test_the_catalog_at_the_root_is_the_one_that_ships():
    assert (Path(__file__).parents[2] / "data_catalog.yaml").read_text() == BUILT_IN.read_text()


def test_the_package_and_its_help_load_nothing_heavy():
    heavy = [
        "numba",
        "matplotlib",
        "cartopy",
        "sklearn",
        "rioxarray",
        "rasterio",
        "distributed",
        "dask.array",
    ]
    code = f"import sys, xuncert.cli; print([name for name in {heavy} if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
