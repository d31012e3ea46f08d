"""Forecasts from a series, beside statsforecast's AutoETS: `python benchmarks/series.py`.

Speed: 10,000 generated monthly series. AutoETS makes one forecast of each, and is timed on
`--peer-cells` of them, since its cost is the same for each. xuncert makes a whole hindcast.
Install `statsforecast` in an environment of its own: it holds pandas below version 3.

With `--skill`: the pinball loss and the 80% coverage on two real series, from four origins each.
It needs `iris-sample-data`, and `XUNCERT_TEST_DATA` for the ground motion.
"""

import argparse
import os
import time
from pathlib import Path

import numpy as np
import xarray as xr
from harness import LEVELS, seconds

import xuncert

CELLS, MONTHS, STEPS = (100, 100), 72, [1, 2, 3]


def generated() -> xr.DataArray:
    rng, months = np.random.default_rng(0), np.arange(MONTHS)[:, None, None]
    values = 0.2 * months * rng.normal(size=CELLS) + 3 * np.sin(months * np.pi / 6)
    values += rng.normal(size=values.shape) + 0.3 * rng.normal(size=values.shape).cumsum(axis=0)
    coords = {"time": xr.date_range("2019", periods=MONTHS, freq="MS")}
    coords |= {dim: 100.0 * np.arange(size) for dim, size in zip("yx", CELLS, strict=True)}
    return xr.DataArray(values.astype(np.float32), coords)


def auto_ets(columns: np.ndarray) -> None:
    from statsforecast.models import AutoETS

    for values in columns:
        AutoETS(season_length=12).forecast(values, max(STEPS), level=[20, 40, 60, 80])


def speed(peer_cells: int) -> None:
    series = generated()
    columns = series.values.reshape(MONTHS, -1).T.astype(np.float64, order="C")
    auto_ets(columns[:2])
    start = time.perf_counter()
    auto_ets(columns[:peer_cells])
    peer = (time.perf_counter() - start) * len(columns) / peer_cells
    print(f"AutoETS: {peer:.1f} s for {len(columns):,} cells, from {peer_cells:,} on one core")

    def calibrated() -> xr.Dataset:
        history = xuncert.hindcast(series, STEPS)
        return history.isel(init=[-1]).uncert.calibrate(history)

    for name, call in {
        "hindcast": lambda: xuncert.hindcast(series, STEPS),
        "hindcast, and its last init calibrated": calibrated,
    }.items():
        ours = seconds(call)
        print(f"{name}: {ours:.2f} s, {peer / ours:.0f}x as fast")


def real_series() -> dict[str, tuple[xr.DataArray, list[int], list[int], float]]:
    """Each with its steps, its origins, and the loss of AutoETS when fitted in each cell."""
    import iris_sample_data

    sea = xr.load_dataset(Path(iris_sample_data.path) / "ostia_monthly.nc")["surface_temperature"]
    sea = sea.rename(latitude="y", longitude="x").thin(y=3, x=6).reset_coords(drop=True)
    found = {"OSTIA": (sea, STEPS, [38, 42, 46, 50], 0.2575)}
    if folder := os.environ.get("XUNCERT_TEST_DATA"):
        ground = xr.load_dataset(Path(folder) / "series" / "egms_ustica.nc")["displacement"]
        found["EGMS"] = ground, [15, 30, 60], [150, 180, 210, 240], 1.0398
    return found


def skill() -> None:
    for name, (series, steps, origins, peer) in real_series().items():
        complete, errors = series.notnull().all("time").values, []
        for origin in origins:
            history = xuncert.hindcast(series.isel(time=slice(origin + 1)), steps)
            latest = history.uncert.calibrate()["forecast"].isel(init=-1).values
            errors.append((series.values[np.add(origin, steps), ..., None] - latest)[:, complete])
        error = np.array(errors)
        loss = np.maximum(LEVELS * error, (LEVELS - 1) * error).mean()
        coverage = ((error[..., 0] >= 0) & (error[..., -1] <= 0)).mean()
        print(f"{name}: {loss / peer:.3f} of AutoETS's loss, coverage {coverage:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--skill", action="store_true")
    parser.add_argument("--peer-cells", type=int, default=1000)
    arguments = parser.parse_args()
    skill() if arguments.skill else speed(arguments.peer_cells)
