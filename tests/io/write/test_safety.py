"""Inputs are never overwritten, and a file under its final name is whole."""

import contextlib
import os
import signal
import time
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest
import rasterio
import xarray as xr

from xuncert import OutputError, blocks, open_forecast
from xuncert.io.write import (
    cog,
    layers_plan,
    to_geotiff,
    to_netcdf,
    to_zarr,
    write_netcdf,
    write_text,
    write_zarr,
)

WRITERS = [(to_netcdf, "a.nc"), (to_zarr, "a.zarr"), (to_geotiff, "a.tif")]
writers = pytest.mark.parametrize(("save", "name"), WRITERS)


def values_in(path):
    if path.suffix == ".tif":
        with rasterio.open(path) as file:
            return file.read(1)
    return xr.load_dataset(path)["error_sd"].values


@contextlib.contextmanager
def files_limited_to(size):
    """Stands in for a full disk: a write fails once its file has `size` bytes."""
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.fixture
def noise(field):
    array = field(np.arange(300), -np.arange(300), "EPSG:32633")
    return array.copy(data=np.random.default_rng(0).random(array.shape, "float32"))


@writers
def test_a_file_that_the_graph_still_reads_is_refused(tmp_path, noise, save, name):
    path = save(noise, tmp_path / name)[0]
    engine = "rasterio" if name == "a.tif" else None
    with xr.open_dataset(path, chunks={}, engine=engine, decode_coords="all") as ds:
        derived = (ds * 2).drop_encoding()
        (link := tmp_path / f"link{path.suffix}").symlink_to(path)
        for obj, target in ((ds.compute(), path), (derived, path), (derived, link)):
            with pytest.raises(OutputError, match="is an input"):
                save(obj, target)
    np.testing.assert_array_equal(values_in(path), noise)


def test_a_product_does_not_overwrite_its_forecast(tmp_path, result):
    (path,) = to_netcdf(result[["forecast"]], tmp_path / "a.nc")
    with pytest.raises(OutputError, match="is an input"):
        open_forecast(path).uncert.exceedance(10).uncert.to_netcdf(path)


@writers
def test_a_failure_leaves_the_old_file_and_a_success_replaces_it(tmp_path, noise, save, name):
    before = sorted(save(noise, tmp_path / name))
    broken = noise.copy(data=da.from_array(noise.data, 100).map_blocks(lambda _: 1 / 0, dtype="f4"))
    with pytest.raises(ZeroDivisionError):
        save(broken, tmp_path / name)
    assert sorted(tmp_path.iterdir()) == before
    np.testing.assert_array_equal(values_in(tmp_path / name), noise)
    np.testing.assert_array_equal(values_in(save(noise + 1, tmp_path / name)[0]), noise + 1)


def test_zarr_does_not_replace_a_folder_of_other_files(tmp_path, noise):
    write_text("mine", tmp_path / "notes.txt")
    with pytest.raises(OutputError, match="other files"):
        to_zarr(noise, tmp_path)


@writers
def test_a_folder_that_cannot_be_made_is_named(tmp_path, noise, save, name):
    (tmp_path / "file").touch()
    with pytest.raises(OutputError, match=f"Cannot write .*{name}"):
        save(noise, tmp_path / "file" / "inner" / name)


@writers
@pytest.mark.parametrize("lazy", [False, True])
def test_a_disk_that_takes_no_more_gives_one_clear_error(tmp_path, noise, save, name, lazy):
    with (
        files_limited_to(100_000),
        pytest.raises(OutputError, match=f"Cannot write .*{name}.*has room"),
    ):
        save(noise.chunk() if lazy else noise, tmp_path / name)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("lazy", [False, True])
def test_chunks_written_after_one_has_failed_leave_nothing(tmp_path, field, lazy):
    array = field(np.arange(1500), -np.arange(1500), "EPSG:32633")
    array = array.copy(data=np.random.default_rng(0).random(array.shape, "float32"))
    with files_limited_to(100_000), pytest.raises(OutputError, match="has room"):
        to_zarr(array.chunk(375) if lazy else array, tmp_path / "a.zarr")
    time.sleep(0.3)  # for the writes that were under way
    assert list(tmp_path.iterdir()) == []


def test_a_file_that_cannot_fit_is_refused_before_any_work(tmp_path):
    petabytes = xr.DataArray(da.zeros((10**8, 10**7), chunks=10**7))
    with pytest.raises(OutputError, match="No space left"):
        to_netcdf(petabytes, tmp_path / "a.nc")


def test_a_large_raster_on_a_full_disk_gives_a_clear_error(tmp_path, noise, monkeypatch):
    monkeypatch.setattr(cog, "IN_MEMORY", 0)
    with files_limited_to(noise.nbytes + 10), pytest.raises(OutputError, match="has room"):
        to_geotiff(noise, tmp_path / "a.tif")


def test_a_lost_worker_costs_only_time(tmp_path, noise):
    from distributed import Client

    def die_once(chunk, marker, block_id=None):
        if block_id == (1, 1) and not Path(marker).exists():
            Path(marker).touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return chunk

    marker = tmp_path / "died"
    data = da.from_array(noise.data, 100).map_blocks(die_once, str(marker), dtype="f4")
    plans = {"a.nc": write_netcdf, "a.zarr": write_zarr, "maps": layers_plan}
    with Client(host="127.0.0.1", n_workers=2, threads_per_worker=1, dashboard_address=None):
        writes = [plan(noise.copy(data=data), tmp_path / name) for name, plan in plans.items()]
        written = blocks.run(blocks.together(*writes))
    assert marker.exists()
    for paths in written:
        np.testing.assert_array_equal(values_in(paths[0]), noise)


def test_a_task_that_outlives_its_pass_leaves_nothing(tmp_path, noise):
    plan = write_zarr(noise.chunk(100), tmp_path / "a.zarr")
    (late,) = next(plan)
    plan.close()
    with pytest.raises(FileNotFoundError):
        late.compute(scheduler="sync")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("save", "name"), WRITERS[:2])
def test_a_worker_that_cannot_see_the_folder_fails_the_write(tmp_path, noise, save, name):
    folder, away = tmp_path / "out", tmp_path / "away"

    def on_another_disk(graph, keys, **options):
        folder.rename(away)
        try:
            return dask.get(graph, keys)
        finally:
            away.replace(folder)

    with dask.config.set(scheduler=on_another_disk), pytest.raises(OutputError, match=name):
        save(noise.chunk(100), folder / name)
    assert list(folder.iterdir()) == []
