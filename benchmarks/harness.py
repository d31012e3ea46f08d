"""Time xuncert beside its peers, on the same data in the same process.

A module `speed_*.py` here has a function `comparisons(cell_steps)` that yields `Comparison`s.
`run.py` finds the modules, runs them at each size and prints one table.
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
class Peer:
    """Another way to the same result, and how many times as fast as it we mean to be."""

    call: Call
    target: float = 2


@dataclass(frozen=True)
class Comparison:
    """One operation.

    Attributes:
        ours: A call per interface: "numpy", "dask", "command". Each must compute its result.
        peers: By name. Leave out a peer at a size that it cannot finish in minutes or in memory.
        cube: If given, our time is also shown as a multiple of one copy of this array.
    """

    operation: str
    ours: Mapping[str, Call]
    peers: Mapping[str, Peer] = field(default_factory=dict)
    cube: np.ndarray | None = None


def through_accessor(ds: xr.Dataset, call: Callable[[xr.Dataset], object]) -> dict[str, Call]:
    """`call` on `ds` in memory, and in dask chunks of about 32 MB."""
    across = "y" if "y" in ds.dims else "site"
    planes = ds.sizes.get("init", 1) * ds.sizes["step"]
    parts = -(-ds.nbytes // (planes * 2**25))
    chunks = {"init": 1, "step": 1, across: -(-ds.sizes[across] // parts)}
    small = ds.nbytes < 2**25
    lazy = ds.chunk({} if small else {dim: n for dim, n in chunks.items() if dim in ds.dims})
    return {"numpy": lambda: call(ds), "dask": lambda: _computed(call(lazy))}


def _computed(result: object) -> object:
    return result.compute() if hasattr(result, "compute") else result


@functools.lru_cache(maxsize=1)
def cube(cell_steps: int, inits: int | None = None) -> xr.Dataset:
    """A biased, overconfident float32 forecast of 3 steps and 9 levels, with observations."""
    rng = np.random.default_rng(0)
    cells = cell_steps // (3 * (inits or 1))
    ny = round(cells**0.5)
    shape = (inits or 1, 3, ny, cells // ny)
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
            "init": xr.date_range("2000", periods=shape[0], freq="YS"),
            "step": [1, 2, 3],
            "y": 5_000_000 - 30.0 * np.arange(ny),
            "x": 400_000 + 30.0 * np.arange(shape[-1]),
            "quantile": LEVELS,
        },
    )
    return xuncert.as_forecast(ds if inits else ds.isel(init=0, drop=True), crs="EPSG:32633")


def seconds(call: Call, budget: float = 1.0) -> float:
    """The best of 2 to 50 runs; the first may also compile. A run of over 30 s stands alone."""
    times: list[float] = []
    gc.collect()
    while len(times) < 2 or (len(times) < 50 and sum(times[1:]) < budget):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
        if times[0] > 30:
            break
    return min(times)
