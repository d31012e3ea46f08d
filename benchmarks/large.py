"""Time and peak memory of `xuncert calibrate` on a large generated hindcast.

    python benchmarks/large.py FOLDER GIGABYTES [OPTION...]

The hindcast has 20 inits, 3 steps and 9 levels of float32, and is kept in FOLDER for the next run.
Options go to the command, as in `--workers 2 --memory-limit 1GB`.
"""

import contextlib
import itertools
import shutil
import sys
import time
from pathlib import Path

import dask.array as da
import numpy as np
import psutil
import xarray as xr
from harness import LEVELS
from scipy.special import ndtri

import xuncert


def write_hindcast(path: Path, gigabytes: float) -> None:
    side = round((gigabytes * 1e9 / (20 * 3 * 40)) ** 0.5)
    shape, chunks = (20, 3, side, side), (1, 1, 800_000 // side, side)
    rng = da.random.default_rng(0)
    mean = 20 + 4 * rng.standard_normal(shape, chunks=chunks).astype(np.float32)
    noise = rng.standard_normal(shape, chunks=chunks).astype(np.float32)
    bias = np.sin(np.arange(side, dtype=np.float32) / 15) + 0.5
    dims, attrs = ("init", "step", "y", "x", "quantile"), {"units": "mm"}
    variables = {
        "forecast": (dims, mean[..., None] + ndtri(LEVELS).astype(np.float32), attrs),
        "observed": (dims[:-1], mean + bias + 1.5 * noise, attrs),
    }
    coords = {
        "init": xr.date_range("2000", periods=20, freq="YS"),
        "step": [1, 2, 3],
        "y": 5_000_000 - 30.0 * np.arange(side),
        "x": 400_000 + 30.0 * np.arange(side),
        "quantile": LEVELS,
    }
    xuncert.as_forecast(xr.Dataset(variables, coords), crs="EPSG:32633").uncert.to_netcdf(path)


def main(folder: str, gigabytes: str, *options: str) -> None:
    source, out = Path(folder, f"hindcast_{gigabytes}.nc"), Path(folder, "out")
    if not source.exists():
        write_hindcast(source, float(gigabytes))
    shutil.rmtree(out, ignore_errors=True)
    arguments = ["calibrate", source, "--threshold", "25", "-o", out, *options]
    start, job = time.perf_counter(), psutil.Popen([sys.executable, "-m", "xuncert", *arguments])
    peaks, processes = {job.pid: 0}, [job]
    for tick in itertools.count():
        if job.poll() is not None:
            break
        with contextlib.suppress(psutil.Error):
            if not tick % 40:  # this reads the whole process table, on a core that the job needs
                processes = [job, *job.children(recursive=True)]
            for process in processes:
                peaks[process.pid] = max(peaks.get(process.pid, 0), process.memory_info().rss)
        time.sleep(0.05)
    main_peak, children = peaks.pop(job.pid), max(peaks.values(), default=0)
    print(
        f"{source.stat().st_size / 1e9:.1f} GB: {time.perf_counter() - start:.0f} s, peak "
        f"{main_peak / 1e9:.2f} GB, largest worker {children / 1e9:.2f} GB, exit {job.returncode}"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
