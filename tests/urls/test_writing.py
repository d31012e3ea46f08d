"""A Zarr store at a URL is whole or absent, and replaces only xuncert's own."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from servers import SECRET, assert_no_secret
from synthetic import normal_forecast

import xuncert
from xuncert import OutputError, open_forecast


@pytest.fixture
def ds(ds):
    """With few coordinates, since each costs the server several requests."""
    bare = ds[["forecast"]].isel(init=[0, 1]).drop_vars(["init", "step", "y", "x", "spatial_ref"])
    return bare.chunk(init=1)


def objects(s3):
    return s3.fs.cat(names) if (names := s3.fs.find(s3.bucket)) else {}


def test_xarray_reads_the_store_and_a_second_write_replaces_it(ds, s3, served):
    url = f"{s3.bucket}/runs/a.zarr"
    ds.assign(extra=ds["forecast"]).uncert.to_zarr(url, s3.options)
    (written,) = (ds + 1).uncert.to_zarr(url, storage_options=s3.options)
    found = xr.open_zarr(url, storage_options=s3.options)
    np.testing.assert_array_equal(found["forecast"].transpose(..., "quantile"), ds["forecast"] + 1)
    assert all("/runs/a.zarr/" in name and "extra" not in name for name in objects(s3))
    assert_no_secret(written, objects(s3))
    assert str(written) == url
    assert not any(Path().iterdir())
    with pytest.raises(OutputError, match="is an input"):
        (open_forecast(written) * 2).uncert.to_zarr(url, s3.options)


@pytest.mark.parametrize("name", ["a.zarr", "a.zarr/.zgroup", "a.zarr/notes.txt"])
def test_what_xuncert_did_not_write_is_kept(name, ds, s3):
    s3.fs.pipe(f"{s3.bucket}/{name}", b"mine")
    with pytest.raises(OutputError, match="did not write"):
        ds.uncert.to_zarr(f"{s3.bucket}/a.zarr", s3.options)
    assert list(objects(s3).values()) == [b"mine"]


@pytest.mark.parametrize("name", ["notes.txt", ".zattrs"])
def test_a_store_that_the_user_has_changed_is_kept(name, ds, tmp_path):
    import fsspec

    url = f"memory://{tmp_path.name}/a.zarr"
    ds.uncert.to_zarr(url)
    fsspec.filesystem("memory").pipe(f"{url}/{name}", b"{}")
    with pytest.raises(OutputError, match="have changed since"):
        ds.uncert.to_zarr(url)


def test_a_failed_write_loses_nothing(ds, s3):
    url, chunk = f"{s3.bucket}/a.zarr", "/forecast/1.0.0.0.0"
    ds.uncert.to_zarr(url, s3.options)
    before, once = {k: v for k, v in objects(s3).items() if "xuncert" not in k}, iter([True])
    for s3.refuses in (
        lambda method, path: method == "PUT" and path.endswith(f"new{chunk}"),
        lambda method, path: method == "PUT" and path.endswith(f"zarr{chunk}") and next(once, 0),
    ):
        with pytest.raises(OutputError, match=r"Cannot write .*a\.zarr.*refused"):
            (ds + 1).uncert.to_zarr(url, s3.options)
        assert {name: s3.fs.cat(name) for name in before} == before
    s3.refuses = lambda method, path: method == "PUT" and path.endswith(f"zarr{chunk}")
    with pytest.raises(OutputError, match="earlier store is kept as") as caught:
        (ds + 1).uncert.to_zarr(url, s3.options)
    kept = open_forecast(str(caught.value).split()[-1].rstrip("."), storage_options=s3.options)
    np.testing.assert_array_equal(kept["forecast"], ds["forecast"])
    assert not s3.fs.exists(f"{url}/.zgroup")
    s3.refuses = lambda method, path: False
    ds.uncert.to_zarr(url, s3.options)  # the remains are known for xuncert's


@pytest.mark.parametrize("as_path", [str, Path])
@pytest.mark.parametrize("kind", ["netcdf", "geotiff", "csv", "geopackage", "report"])
def test_other_outputs_refuse_a_url(kind, as_path, web):
    ds = xuncert.as_forecast(normal_forecast(steps=1, nx=2), crs=32633)
    url = as_path(web.with_login("a") + f"?sig={SECRET}")
    if kind == "geopackage":
        ds = ds.stack(site=("y", "x")).reset_index("site")
    with pytest.raises(OutputError, match="only Zarr") as caught:
        xuncert.report(ds, url) if kind == "report" else getattr(ds.uncert, f"to_{kind}")(url)
    assert_no_secret(caught.value)
    assert not any(Path().iterdir())


def test_a_glob_or_a_web_address_is_no_place_to_write(ds, web):
    for url in ("memory://run[1].zarr", web.public("a.zarr")):
        with pytest.raises(OutputError, match="cannot be written to"):
            ds.uncert.to_zarr(url)
