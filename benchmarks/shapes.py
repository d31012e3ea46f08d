"""Time each feature on the same number of cases in four shapes: `python benchmarks/shapes.py`.

A call is timed once on NumPy input and once on dask input, which is in memory and has the chunks
that `open_forecast` chooses. A command is timed from its start, on a NetCDF file. Each feature
first runs on a small input, so that no time includes compiling.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import xarray as xr
from harness import computed, cube

import xuncert

CASES, SMALL, THRESHOLD = 4_000_000, 20_000, 26
SHAPES = {"map": (5, 4), "steps": (5, 400), "inits": (3000, 4), "sites": (5, 4)}
"""The numbers of inits and of steps. Cells or sites make up the rest of the cases."""


def hindcast_of(shape: str, cases: int) -> xr.Dataset:
    inits, steps = SHAPES[shape]
    ds = cube(cases, inits, steps)
    # Days for steps and between inits, but years between five inits, so that they hold a climate.
    dates = xr.date_range("2000", periods=inits, freq="D" if shape == "inits" else "2YS")
    ds = ds.assign_coords(init=dates, step=np.arange(1, steps + 1) * np.timedelta64(24, "h"))
    if shape == "sites":
        ds = ds.stack(site=("y", "x"), create_index=False).transpose(..., "quantile")
        moves = np.random.default_rng(0).uniform(-14, 14, (2, ds.sizes["site"]))
        ds = ds.assign_coords(x=ds["x"] + moves[0], y=ds["y"] + moves[1])
    return xuncert.as_forecast(ds, crs="EPSG:32633")


class Inputs:
    """A hindcast, and what features need besides. All are made before a feature is timed."""

    def __init__(self, hindcast: xr.Dataset, folder: Path) -> None:
        self.hindcast, self.folder = hindcast, folder

    @cached_property
    def latest(self) -> xr.Dataset:
        return self.hindcast.isel(init=[-1])

    @cached_property
    def earlier(self) -> xr.Dataset:
        return self.hindcast.isel(init=slice(-1))

    @cached_property
    def calibration(self) -> xr.Dataset:
        return self.earlier.uncert.fit()

    @cached_property
    def events(self) -> xr.Dataset:
        return self.hindcast.uncert.events(THRESHOLD).persist()

    @cached_property
    def series(self) -> xr.DataArray:
        """The observations in a row, as one daily series."""
        rows = self.hindcast["observed"].stack(time=("init", "step"), create_index=False)
        days = xr.date_range("2000", periods=rows.sizes["time"])
        rows = rows.drop_vars(["init", "step", "valid_time"], errors="ignore")
        return rows.assign_coords(time=days).transpose("time", ...).persist()

    @cached_property
    def zones(self) -> xr.DataArray:
        """Ten strips."""
        x = self.hindcast["x"]
        strips = 10 * (x - x.min()) // (np.ptp(x.values) + 1)
        return strips if x.dims == ("site",) else strips.broadcast_like(self.hindcast["y"])


def call(subject: str, method: str, /, *arguments: object, **options: object) -> Callable:
    """`subject.uncert.method(...)`. `Inputs.name` in an argument stands for that input."""

    def prepare(inputs: Inputs) -> Callable:
        def own(value: object) -> object:
            is_input = isinstance(value, cached_property)
            return getattr(inputs, value.attrname) if is_input else value

        function = getattr(getattr(inputs, subject).uncert, method)
        return partial(function, *map(own, arguments), **{k: own(v) for k, v in options.items()})

    return prepare


def write(method: str, name: str, dim: str = "step") -> Callable:
    """Write the latest init, if it has `dim`."""
    return lambda i: dim in i.latest.dims and call("latest", method, i.folder / name)(i)


QUICK_FIT = {"method": "conformal"}
"""Totals cross-validate their history, which with `regression` would repeat the first row."""
CALLS = {
    "regression": call("hindcast", "calibrate", method="regression"),
    "damped": call("hindcast", "calibrate", method="damped"),
    "scale": call("hindcast", "calibrate", method="scale"),
    "conformal": call("hindcast", "calibrate", method="conformal"),
    "isotonic": call("events", "calibrate", method="isotonic"),
    "update": call("calibration", "update", Inputs.latest),
    "drift": call("calibration", "drift", Inputs.latest),
    "exceedance": call("hindcast", "exceedance", THRESHOLD),
    "residual_maps": call("hindcast", "residual_maps"),
    "hotspots": call("latest", "hotspots", THRESHOLD),
    "categories": call("latest", "categories", Inputs.earlier),
    "scores": call("hindcast", "scores"),
    "skill": call("hindcast", "scores", reference="climatology"),
    "pit": call("hindcast", "pit"),
    "reliability": call("events", "reliability"),
    "compare": lambda i: partial(xuncert.compare, {"first": i.hindcast, "second": i.hindcast}),
    "hindcast": lambda i: partial(xuncert.hindcast, i.series, [1, 2]),
    "scenarios": call("latest", "scenarios", Inputs.earlier, n=10, **QUICK_FIT),
    "aggregate": call(
        "latest", "aggregate", Inputs.earlier, zones=Inputs.zones, time="sum", n=50, **QUICK_FIT
    ),
    "to_netcdf": write("to_netcdf", "a.nc"),
    "to_geotiff": write("to_geotiff", "maps", "y"),
    "to_csv": write("to_csv", "a.csv"),
    "to_geojson": write("to_geojson", "a.geojson", "site"),
    "to_geopackage": write("to_geopackage", "a.gpkg", "site"),
}
COMMANDS = ["calibrate", "verify"]


def run_command(name: str, file: Path) -> None:
    with tempfile.TemporaryDirectory(dir=file.parent) as out:
        words = "-m", "xuncert", name, file, "--threshold", str(THRESHOLD), "-o", out
        subprocess.run([sys.executable, *words], check=True, capture_output=True)


def cpu_seconds() -> float:
    return sum(os.times()[:4])


class Shape:
    """One shape's inputs, in a file, in NumPy and in dask."""

    def __init__(self, name: str, cases: int, folder: Path) -> None:
        ds, self.file = hindcast_of(name, cases), folder / f"{name}-{cases}.nc"
        ds.to_netcdf(self.file)
        lazy = xuncert.open_forecast(self.file).persist()
        self.inputs = [Inputs(each, folder / self.file.stem) for each in (ds, lazy)]

    def cell(self, feature: str, clock: Callable[[], float]) -> str:
        """The seconds of each way to run the feature."""
        if feature in COMMANDS:
            runs = [partial(run_command, feature, self.file)]
        else:
            runs = filter(None, map(CALLS[feature], self.inputs))
        times = []
        for run in runs:
            start = clock()
            computed(run())
            times.append(f"{clock() - start:.2f}")
        return " / ".join(times)


def main() -> None:
    features = [*CALLS, *COMMANDS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--features", nargs="+", choices=features, default=features)
    parser.add_argument("--cases", type=lambda text: int(float(text)), default=CASES)
    parser.add_argument("--cpu", action="store_true", help="CPU time, for a busy machine")
    arguments = parser.parse_args()
    clock = cpu_seconds if arguments.cpu else time.perf_counter
    warnings.simplefilter("ignore", xuncert.errors.XuncertWarning)
    with tempfile.TemporaryDirectory() as folder:
        small = Shape("sites" if arguments.shapes == ["sites"] else "map", SMALL, Path(folder))
        shapes = [Shape(name, arguments.cases, Path(folder)) for name in arguments.shapes]
        sizes = (each.inputs[0].hindcast["observed"].sizes.items() for each in shapes)
        headings = [", ".join(f"{dim} {size:,}" for dim, size in each) for each in sizes]
        print("| seconds, NumPy / dask |", " | ".join(headings), "|")
        print("| --- " * (len(shapes) + 1) + "|")
        for feature in arguments.features:
            small.cell(feature, clock)
            cells = " | ".join(shape.cell(feature, clock) for shape in shapes)
            print(f"| `{'xuncert ' * (feature in COMMANDS)}{feature}` | {cells} |", flush=True)


if __name__ == "__main__":
    main()
