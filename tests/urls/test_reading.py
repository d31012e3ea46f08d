"""What is read from a URL equals what is read from the same local file."""

import pickle
import shutil
import traceback
import zipfile
from pathlib import Path
from urllib.parse import quote

import landscape
import numpy as np
import pandas as pd
import pytest
import shapely
import xarray as xr
import zoning
from hypothesis import example, given
from hypothesis import strategies as st
from servers import LOGIN, SECRET, assert_no_secret
from synthetic import normal_forecast

import xuncert
from xuncert import InputError, open_forecast
from xuncert.io.urls import locate

WRITERS = {
    "a.nc": lambda ds, path: ds.uncert.to_netcdf(path),
    "classic.nc": lambda ds, path: ds.to_netcdf(path, format="NETCDF3_64BIT"),
    "packed.nc": lambda ds, path: ds.assign_coords(model_name="wet").to_netcdf(
        path, encoding={"forecast": {"dtype": "i2", "scale_factor": 0.01, "_FillValue": -1}}
    ),
    "a.zarr": lambda ds, path: ds.uncert.to_zarr(path),
    "a b.csv.gz": lambda ds, path: ds.uncert.to_table().to_csv(path, index=False),
    "a.parquet": lambda ds, path: ds.uncert.to_table().to_parquet(path),
    "a.tif": lambda ds, path: ds["forecast"].isel(init=0).uncert.to_geotiff(path),
}


def assert_same(remote, path):
    xr.testing.assert_identical(remote.compute(), open_forecast(path).compute())


@pytest.mark.filterwarnings("ignore:.*[Cc]onsolidated")
@pytest.mark.parametrize("name", WRITERS)
def test_each_format_from_each_server(name, ds, served, web, s3):
    WRITERS[name](ds, served / name)
    s3.fs.put(str(served / name), f"{s3.bucket}/{name}", recursive=True)
    from_s3 = open_forecast(f"{s3.bucket}/{name}", storage_options=s3.options)
    assert_same(pickle.loads(pickle.dumps(from_s3)), served / name)
    assert_same(open_forecast(web.with_login(name)), served / name)
    web.ranges = web.lists = web.dates = False
    signed = open_forecast(web.signed(name))
    assert_same(signed, served / name)
    assert signed.encoding["source"] == web.public(name)
    assert_no_secret(signed, signed.encoding, dict(signed.__dask_graph__() or {}))
    assert not any(Path().iterdir())


@pytest.mark.parametrize("name", ["runs", "runs/", "runs/run_*.nc", "r*/run_[0-9]*.nc"])
def test_folders_and_globs(name, ds, served, web, s3):
    for k in range(3):
        ds.isel(init=[k]).uncert.to_netcdf(served / f"runs/run_{k}.nc")
    (served / "runs/notes.md").write_text("no data")
    s3.fs.put(str(served / "runs"), f"{s3.bucket}/runs", recursive=True)
    options = {"s3": s3.options}
    for url in (f"{s3.bucket}/{name}", web.with_login(name)):
        found = open_forecast(url, storage_options=options)
        np.testing.assert_array_equal(found["forecast"], ds["forecast"][:3])


def test_a_list_may_mix_places_and_observations_may_be_remote(ds, served, web, s3):
    for k in range(3):
        ds[["forecast"]].isel(init=[k]).to_netcdf(served / f"{k}.nc")
    ds[["observed"]].to_netcdf(served / "observed.nc")
    s3.fs.put(str(served / "0.nc"), f"{s3.bucket}/0.nc")
    paths = [f"{s3.bucket}/0.nc", web.signed("1.nc"), (served / "2.nc").as_uri()]
    found = open_forecast(paths, web.signed("observed.nc"), storage_options={"s3": s3.options})
    xr.testing.assert_equal(found["observed"].variable, ds["observed"][:3].variable)


def test_a_chain_of_protocols(ds, served, web):
    ds.to_netcdf(served / "a.nc")
    with zipfile.ZipFile(served / "a.zip", "w") as archive:
        archive.write(served / "a.nc", "inner/a.nc")
    found = open_forecast(f"zip://inner/*.nc::{web.with_login('a.zip')}")
    assert_same(found, served / "a.nc")
    assert found.encoding["source"] == f"zip://inner/a.nc::{web.public('a.zip')}"


@pytest.mark.parametrize("name", ["a.nc", "a.zarr"])
def test_only_the_bytes_that_are_used_are_fetched(name, served, web):
    ds = normal_forecast(inits=10, steps=1, ny=150, nx=200, dtype="float32")
    WRITERS[name](ds.chunk(init=1), served / name)
    found = open_forecast(web.signed(name), chunks={"init": 1})
    np.testing.assert_array_equal(found["forecast"][4], ds["forecast"][4])
    assert web.sent < ds.nbytes / 2


def test_a_machine_without_the_temporary_copy_fetches_its_own(ds, served, web):
    WRITERS["a.tif"](ds, served / "a.tif")
    sent = pickle.dumps(open_forecast(web.signed("a.tif")))
    shutil.rmtree(Path(locate(web.signed("a.tif"))).parent)
    assert_same(pickle.loads(sent), served / "a.tif")


def test_another_process_does_not_take_a_store_in_memory_for_empty(ds, tmp_path, monkeypatch):
    (url,) = ds.uncert.to_zarr(f"memory://{tmp_path.name}/a.zarr")
    found = open_forecast(url)
    monkeypatch.setattr("xuncert.io.urls.url._PROCESS", "a worker")
    assert_fails("Workers cannot reach", found.compute)


def test_a_changed_file_is_read_anew(ds, served, s3):
    for shift in (0, 1):
        (ds + shift).to_netcdf(served / "a.nc")
        s3.fs.put(str(served / "a.nc"), f"{s3.bucket}/a.nc")
        found = open_forecast(f"{s3.bucket}/a.nc", storage_options=s3.options)
        np.testing.assert_array_equal(found["observed"], ds["observed"] + shift)


def test_zones_in_a_shapefile_come_with_their_attributes_and_crs(ds, served, s3):
    boxes = [shapely.box(x, 4_999_000, x + 500, 5_000_000) for x in (400_000, 400_600)]
    zoning.frame(boxes, name=["west", "east"]).to_crs(4326).to_file(served / "zones.shp")
    s3.fs.put(f"{served}/", s3.bucket, recursive=True)
    url, options = f"{s3.bucket}/zones.shp", {"storage_options": s3.options}
    scores = ds.uncert.scores(url, **options)
    assert scores["zone"].values.tolist() == ["west", "east"]
    xr.testing.assert_identical(scores, ds.uncert.scores(served / "zones.shp"))
    assert xuncert.compare({"a": ds}, url, **options)["zone"].values.tolist() == ["west", "east"]
    members = ds.rename(quantile="member").drop_vars("member")
    totals = members.uncert.aggregate(zones=url, **options)
    xr.testing.assert_equal(totals, members.uncert.aggregate(zones=served / "zones.shp"))


def test_samples_covariates_and_series(served, s3):
    layers = landscape.rasters()
    layers.to_netcdf(served / "layers.nc")
    points = landscape.samples(layers)
    points.to_csv(served / "points.csv", index=False)
    dates = pd.date_range("2000", periods=40, freq="MS")
    pd.DataFrame({"time": dates, "level": np.arange(40) % 7}).to_csv(served / "s.csv", index=False)
    s3.fs.put(f"{served}/", s3.bucket, recursive=True)

    def results(folder, **options):
        inputs = f"{folder}/points.csv", [f"{folder}/layers.nc"], points.columns[-1]
        yield xuncert.monte_carlo("linear", *inputs, repeats=1, folds=3, **options)
        yield xuncert.open_covariates(f"{folder}/layers.nc", **options)
        yield xuncert.hindcast(f"{folder}/s.csv", [1], model="persistence", **options)

    remote = results(s3.bucket, storage_options=s3.options)
    for found, expected in zip(remote, results(served), strict=True):
        xr.testing.assert_identical(found, expected)


def assert_fails(words, call, *arguments, **options):
    """The error, and each that it came from, is free of the secret."""
    with pytest.raises(InputError, match=words) as caught:
        call(*arguments, **options)
    error = caught.value
    assert_no_secret("".join(traceback.format_exception(error)))
    while error := error.__context__:
        assert_no_secret(repr(error), error)


@pytest.mark.parametrize("name", ["a.nc", "a.zarr", "*.nc"])
def test_missing_and_refused_are_told_apart(name, web, s3):
    missing = "matches no file" if "*" in name else "does not exist"
    url, wrong = f"{s3.bucket}/{name}", s3.options | {"key": "other"}
    assert_fails(missing, open_forecast, url, storage_options=s3.options)
    assert_fails("refused.*storage_options", open_forecast, url, storage_options=wrong)
    assert_fails(missing, open_forecast, web.with_login(name))
    assert_fails("refused", open_forecast, web.public(name) + f"?sig={SECRET}")


@pytest.mark.parametrize("name", ["a.nc", "a.zarr"])
def test_a_server_that_fails_later_is_an_error_and_not_missing_values(name, served, web):
    ds = normal_forecast(inits=4, steps=1, ny=150, nx=200, dtype="float32")
    WRITERS[name](ds, served / name)
    found = open_forecast(web.signed(name))
    for web.status, words in [(403, "refused"), (503, "HTTP 503")]:
        assert_fails(words, found.compute)


def test_other_failures_name_their_cause(web, served, monkeypatch):
    import fsspec

    (served / "a.nc").write_bytes(b"\x89HDF and no more")
    assert_fails("cannot be read as NetCDF", open_forecast, web.signed("a.nc"))
    assert_fails("unknown protocol 's4'", open_forecast, f"s4://{LOGIN}@bucket/a.nc")
    options = {"storage_options": {"secret": SECRET}}
    assert_fails("the key 'secret'.*protocol", open_forecast, web.signed("a.nc"), **options)
    fsspec.register_implementation("absent", "no_such.Files", True, "Install no_such")
    assert_fails("needs a package.*Install no_such", open_forecast, f"absent://{LOGIN}@b/a.nc")


@given(
    st.sampled_from(["https://ann:{}@host:81/a/b.nc", "zip://b.nc::sftp://ann:{}@host/a.zip"]),
    st.tuples(st.text("/?#:=&%* a", max_size=4), st.text("@/:=* a", max_size=3)).map("".join),
)
@example("https://ann:{}@host/b.nc", "/?=")
def test_a_password_or_a_query_may_hold_the_marks_of_a_url(pattern, extra):
    url = locate(pattern.format(f"{SECRET}{extra}{SECRET}"))
    assert (str(url), url.name) == (pattern.replace("ann:{}@", ""), "b.nc")
    signed = locate(f"https://host/b.nc?user=ann@x&sig={SECRET}{quote(extra)}")
    both = locate(f"https://{LOGIN}@host/b.nc?a.{SECRET}@{SECRET}{extra}")
    assert str(signed) == str(both) == "https://host/b.nc"


@pytest.mark.parametrize("url", ["s3://b/a@2/run_?.nc", "http://[::1]:80/a.nc", "http://h:1/a@b"])
def test_a_url_with_no_credentials_is_shown_whole(url):
    assert str(locate(url)) == url
