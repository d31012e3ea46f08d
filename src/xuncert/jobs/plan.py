"""What `--dry-run` says of a job's passes, memory and outputs."""

import math

import xarray as xr
from dask.utils import format_bytes

from xuncert.calibration.kinds import kind_of
from xuncert.jobs.cluster import is_distributed, threads_of
from xuncert.jobs.sources import fits_in_memory
from xuncert.jobs.specs.base import Job

_LIBRARIES = 600 * 2**20
_COPIES_IN_MEMORY, _CHUNKS_PER_THREAD = 4, 8
"""Rough, from `benchmarks/large.py`."""
_SEARCHES = {"scale": 1, "conformal": 1, "damped": 2}
"""For exact order statistics, each of which may take a pass per two bytes of a value."""


def fit_passes(history: xr.Dataset, method: str) -> str:
    """How often a fit, with all its folds, reads the forecast."""
    if method == "auto" and history.sizes.get("init", 1) == 1:
        method = "damped"
    searches = _SEARCHES.get(method, 0) if "forecast" in history else 0
    return (
        f"up to {searches * history['forecast'].dtype.itemsize // 2} to fit"
        if searches
        else "1 to fit"
    )


def plan_of(job: Job, ds: xr.Dataset, passes: list[str], outputs: list[str]) -> dict[str, str]:
    """Facts about a job whose largest input is `ds`."""
    main = ds[kind_of(ds).variable]
    if fits_in_memory(ds) and not is_distributed(job.cluster):
        facts = {"Passes": "1: the input is small enough to keep in memory"}
        memory, where = _COPIES_IN_MEMORY * ds.nbytes, ""
    else:
        chunks = main.chunks or [(size,) for size in main.shape]
        size = math.prod(map(max, chunks)) * main.dtype.itemsize
        facts = {
            "Chunks": f"{math.prod(map(len, chunks)):,} of up to {format_bytes(size)}",
            "Passes": ", then ".join(["1 over the observations alone", *passes]),
        }
        memory = _CHUNKS_PER_THREAD * size * threads_of(job.cluster)
        where = " per worker" if is_distributed(job.cluster) else ""
    estimate = f"about {(_LIBRARIES + memory) / 1e9:.1f} GB{where} (an estimate)"
    return facts | {"Memory": estimate, "Outputs": ", ".join([*outputs, "the report"])}
