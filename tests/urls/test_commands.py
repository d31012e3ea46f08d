"""The commands and the catalog take URLs, and never show or save a credential."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from commands import command
from servers import SECRET, assert_no_secret

from xuncert import open_forecast
from xuncert.jobs.catalog import open_catalog
from xuncert.jobs.specs.mapping import MapJob
from xuncert.jobs.specs.storage import parse_storage_options


def test_a_job_from_and_to_urls_resumes_until_something_changes(ds, served, web, s3):
    def upload(history):
        history.to_zarr(served / "history.zarr", mode="w", zarr_format=2)
        s3.fs.put(f"{served}/history.zarr/", f"{s3.bucket}/history.zarr", recursive=True)

    def run(*more):
        result = command("run", "job", "--storage-options", f"s3.secret={SECRET}", *more)
        assert_no_secret(result)
        return result.out

    upload(ds)
    ds.isel(init=0).drop_vars(["observed", "init"]).to_netcdf(served / "today.nc")
    job = {"forecast": web.signed("today.nc"), "history": "past", "method": "scale"}
    catalog = {
        "datasets": {"past": {"path": f"{s3.bucket}/history.zarr"}},
        "jobs": {"job": job | {"zarr_out": f"{s3.bucket}/out"}},
    }
    Path("data_catalog.yaml").write_text(json.dumps(catalog))
    run_with = "--storage-options", json.dumps({"s3": s3.options})
    assert f"{s3.bucket}/out" in run(*run_with, "--dry-run")
    assert f"In {s3.bucket}/out: forecast.zarr" in run(*run_with)
    s3.fs.get(f"{s3.bucket}/out", "out/fetched", recursive=True)
    assert_no_secret(folder="out")
    expected = open_forecast(served / "today.nc").uncert.calibrate(ds, method="scale")
    found = xr.open_zarr("out/fetched/forecast.zarr").transpose(..., "quantile")
    np.testing.assert_allclose(found["forecast"], expected["forecast"], rtol=1e-6)
    assert "earlier run: calibration, forecast, scores, maps, report" in run(*run_with)
    upload(ds.assign(observed=ds["observed"] + 1))
    assert "earlier run" not in run(*run_with)


def test_a_place_that_cannot_be_written_is_refused_before_the_fit(ds, served, s3):
    ds.to_netcdf("a.nc")
    s3.refuses = lambda method, path: method == "PUT" and "locked" in path
    for place, cause in [("s3://absent", "bucket does not"), (f"{s3.bucket}/locked", "refused")]:
        options = "--storage-options", json.dumps(s3.options)
        result = command("calibrate", "a.nc", "--zarr-out", place, *options, ok=False)
        assert cause in result.err
        assert "started" not in result.err


def test_a_server_that_does_not_date_its_files_is_never_resumed_from(ds, served, web):
    from xuncert.io.urls import locate
    from xuncert.jobs.record import signature

    ds.to_netcdf(served / "a.nc")
    first, same = (signature(locate(web.signed("a.nc"))) for _ in range(2))
    os.utime(served / "a.nc", (0, 1e9))
    changed, web.dates = signature(locate(web.signed("a.nc"))), False
    undated = [signature(locate(web.signed("a.nc"))) for _ in range(2)]
    assert first == same
    assert len({first, changed, *undated}) == 4


def test_a_data_set_s_options_come_before_the_job_s_and_the_catalog_s(ds, served, s3):
    ds.to_netcdf(served / "a.nc")
    s3.fs.put(str(served / "a.nc"), f"{s3.bucket}/a.nc")
    source = {"path": "a.nc", "storage_options": {"key": s3.options["key"]}}
    job = {"command": "verify", "forecast": source, "storage_options": {"key": "job's"}}
    catalog = {"storage_options": s3.options | {"key": "catalog's"}, "jobs": {"job": job}}
    Path("data_catalog.yaml").write_text(json.dumps(catalog).replace("a.nc", f"{s3.bucket}/a.nc"))
    assert "init 5" in command("run", "job", "--dry-run").out
    found = open_catalog(Path("data_catalog.yaml")).job("job")
    assert_no_secret(found, found.settings(), found.model_dump())


def test_the_paths_of_a_remote_catalog_start_at_it(ds, served, web):
    ds.to_netcdf(served / "a.nc")
    (served / "jobs.yaml").write_text("jobs: {job: {command: verify, forecast: a.nc}}")
    assert "init 5" in command("run", "job", "--catalog", web.signed("jobs.yaml"), "--dry-run").out


def test_a_signed_url_is_no_name_and_value(web):
    job = MapJob.of({"points": "a.csv", "scenario": [web.signed("a.tif"), f"b={web.signed('b')}"]})
    assert [(name, str(url)) for name, url in job.scenario] == [
        (None, web.public("a.tif")),
        ("b", web.public("b")),
    ]


def test_storage_options_as_text():
    texts = ["anon=false,key=007,secret=a,b/c==", "client_kwargs.region_name=x", '{"port": 22}']
    assert parse_storage_options(texts) == {
        "anon": False,
        "key": "007",
        "secret": "a,b/c==",
        "client_kwargs": {"region_name": "x"},
        "port": 22,
    }


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("inspect URL", "does not exist"),
        ("verify a.nc -o URL", "only Zarr"),
        ("verify a.nc --threshold URL", "threshold"),
        ("calibrate a.nc --history URL URL", "takes one value"),
        ("calibrate a.nc --zarr-out here", "zarr_out is a URL"),
        ("run demo URL", "extra argument"),
        ("run URL", "no job"),
        ("URL", "No such command"),
        (f"inspect a.nc --storage-options {SECRET}", "KEY=VALUE"),
        (f"inspect a.nc --storage-options key=a secret={SECRET}", "takes one value"),
    ],
)
def test_a_mistake_on_the_command_line_shows_no_secret(words, cause, web):
    url = web.with_login("a.nc") + f"?sig={SECRET}"
    result = command(*words.replace("URL", url).split(), ok=False)
    assert cause in result.err
    assert_no_secret(result)
    assert not any(Path().iterdir())


@pytest.mark.parametrize(
    "text",
    [
        "storage_options: {secret: SECRET\njobs: {}",
        "storage_options: {secret: *SECRET}\njobs: {}",
        "storage_options: {secret: !SECRET }\njobs: {}",
        "storage_options: SECRET\njobs: {}",
        "jobs: [{storage_options: {secret: SECRET}}]",
        "jobs: {job: {forecast: a.nc, storage_options: [SECRET]}}",
        "jobs: {job: {forecast: a.nc, calibration: ['https://ann:SECRET@host/a.nc']}}",
    ],
)
def test_a_mistake_in_the_catalog_shows_no_secret(text, served):
    Path("data_catalog.yaml").write_text(text.replace("SECRET", SECRET))
    result = command("run", "job", ok=False)
    assert "data_catalog.yaml" in result.err
    assert_no_secret(result)
