"""Time xuncert beside its peers, on the same data in the same process.

A module `speed_*.py` here has a function `comparisons(cell_steps)` that yields `Comparison`s.
`run.py` lists the modules, runs them at each size and prints one table.
"""

import functools
import gc
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
import xarray as xr
from scipy.special import ndtri

import xuncert

LEVELS = np.arange(1, 10) / 10
Call = Callable[[], object]


@dataclass(frozen=True)
class Comparison:
    """One operation.

    Attributes:
        ours: A call per interface: "numpy", "dask", "command". Each must compute its result.
        peers: Other ways to the same result, by name. Leave one out at a size at which it would
            take minutes, or too much memory.
        cube: If given, our time is also shown as a multiple of one copy of this array.
    """

    operation: str
    ours: Mapping[str, Call]
    peers: Mapping[str, Call] = field(default_factory=dict)
    cube: np.ndarray | None = None


def through_accessor(ds: xr.Dataset, call: Callable[[xr.Dataset], object]) -> dict[str, Call]:
    """`call` on `ds` in memory, and in dask chunks of about 32 MB."""
    across = "y" if "y" in ds.dims else "site"
    planes = ds.sizes.get("init", 1) * ds.sizes["step"]
    parts = -(-ds.nbytes // (planes * 2**25))
    chunks = {"init": 1, "step": 1, across: -(-ds.sizes[across] // parts)}
    small = ds.nbytes < 2**25
    lazy = ds.chunk({} if small else {dim: n for dim, n in chunks.items() if dim in ds.dims})
    return {"numpy": lambda: call(ds), "dask": lambda: computed(call(lazy))}


def computed(result: object) -> object:
    return result.compute() if hasattr(result, "compute") else result


@functools.lru_cache(maxsize=1)
def cube(cell_steps: int, inits: int | None = None, steps: int = 3) -> xr.Dataset:
    """A biased, overconfident float32 forecast of 9 levels, with observations."""
    rng = np.random.default_rng(0)
    cells = cell_steps // (steps * (inits or 1))
    ny = round(cells**0.5)
    shape = (inits or 1, steps, ny, cells // ny)
    mean = 20 + 4 * rng.standard_normal(shape, np.float32)
    sd = 1 + rng.random(shape, np.float32)
    bias = np.sin(np.arange(shape[-1], dtype=np.float32) / 15) + 0.5
    observed = mean + bias + sd * rng.standard_normal(shape, np.float32)
    forecast = 0.6 * sd[..., None] * ndtri(LEVELS).astype(np.float32)
    forecast += mean[..., None]
    dims, attrs = ("init", "step", "y", "x", "quantile"), {"units": "mm"}
    ds = xr.Dataset(
        {"forecast": (dims, forecast, attrs), "observed": (dims[:-1], observed, attrs)},
        {
            "init": xr.date_range("2000", periods=shape[0], freq="YS" if shape[0] < 200 else "D"),
            "step": np.arange(1, steps + 1),
            "y": 5_000_000 - 30.0 * np.arange(ny),
            "x": 400_000 + 30.0 * np.arange(shape[-1]),
            "quantile": LEVELS,
        },
    )
    return xuncert.as_forecast(ds if inits else ds.isel(init=0, drop=True), crs="EPSG:32633")


def seconds(call: Call, budget: float = 1.0, long: float = 30.0) -> float:
    """The best of 2 to 50 runs; the first may also compile. A `long` run is not repeated."""
    times: list[float] = []
    gc.collect()
    while len(times) < 2 or (len(times) < 50 and sum(times[1:]) < budget):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
        if times[0] > long:
            break
    return min(times)
