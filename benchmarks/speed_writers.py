"""The writers beside xarray and rioxarray, with the same layout of the files."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import rioxarray  # noqa: F401
import xarray as xr
from harness import Comparison, through_accessor

from xuncert.io.write import to_geotiff


def maps(steps: int, ny: int, nx: int) -> xr.Dataset:
    """Nine quantiles and two other maps of float32: a smooth field with noise."""
    rng = np.random.default_rng(0)
    y, x = np.arange(ny), np.arange(nx)
    mean = 10 + np.outer(np.sin(y / 40), np.cos(x / 50)) + rng.normal(0, 0.1, (steps, ny, nx))
    mean, dims = mean.astype("float32"), ("step", "y", "x")
    variables = {
        "forecast": ((*dims, "quantile"), mean[..., None] * np.linspace(0.8, 1.2, 9, dtype="f4")),
        "exceedance": (dims, 1 / (1 + np.exp(10 - mean))),
        "residual_sd": (dims, mean / 7),
    }
    coords = {"step": range(steps), "y": -30.0 * y, "x": 30.0 * x, "quantile": np.r_[1:10] / 10}
    return xr.Dataset(variables, coords).rio.write_crs(32633)


def peer_rasters(ds: xr.Dataset, folder: Path) -> None:
    for name, array in ds.transpose("step", ..., "y", "x").items():
        for index, step in enumerate(array):
            step.rio.to_raster(folder / f"{name}_{index}.tif", driver="COG", compress="deflate")


def in_a_folder(write: Callable[[xr.Dataset, Path], object], ds: xr.Dataset) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write(ds, Path(folder))


def netcdf(ds: xr.Dataset, folder: Path) -> None:
    ds.uncert.to_netcdf(folder / "a.nc")


def peer_netcdf(ds: xr.Dataset, folder: Path) -> None:
    ds.transpose("quantile", ...).to_netcdf(folder / "a.nc")


def comparisons(cell_steps: int) -> Iterator[Comparison]:
    steps = 90 if cell_steps < 100_000 else 3  # small jobs are many small files
    side = round((cell_steps / steps) ** 0.5)
    ds = maps(steps, side, side)
    yield Comparison(
        "to_geotiff",
        through_accessor(ds, partial(in_a_folder, to_geotiff)),
        {"rioxarray": partial(in_a_folder, peer_rasters, ds)},
    )
    yield Comparison(
        "to_netcdf",
        through_accessor(ds, partial(in_a_folder, netcdf)),
        {"xarray": partial(in_a_folder, peer_netcdf, ds)},
    )
