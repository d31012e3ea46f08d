"""When each forecast was issued and when its outcome was known, as plain numbers."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from xuncert.cube.dims import init_count
from xuncert.cube.periods import END
from xuncert.cube.times import label_type, seconds_between
from xuncert.errors import OptionError
from xuncert.typing import Array

SLACK = 1e-6
"""Times that are closer than this are the same."""


class Times(NamedTuple):
    """Per init, when it was issued; and per `(init, step)`, when its period ended.

    Dates are in days. Inits that are numbers, such as years, keep their own unit.
    """

    issued: Array
    valid: Array


def period_ends(ds: xr.Dataset) -> xr.Variable | None:
    """When each case's period ends; None unless that is labelled as the inits are."""
    ends = ds.coords.get(END, ds.coords.get("valid_time"))
    if ends is None or label_type(ends.values) != label_type(ds["init"].values):
        return None
    variable: xr.Variable = ends.variable.to_base_variable()
    return variable


def times_of(ds: xr.Dataset, spacing: float) -> Times | None:
    """None if the inits have no times. Without valid times, step k ends k inits later."""
    if "init" not in ds.coords or label_type(ds["init"].values) not in ("dates", "numbers"):
        return None
    issued = _numbers(ds["init"].values.ravel())
    sizes = {"init": init_count(ds), "step": ds.sizes["step"]}
    if (ends := period_ends(ds)) is None:
        return Times(issued, issued[:, None] + spacing * np.arange(1, sizes["step"] + 1))
    return Times(issued, _numbers(ends.set_dims(sizes).values))


def spacing_of(ds: xr.Dataset) -> float:
    """The usual time from one init to the next; NaN if that is not known."""
    times = times_of(ds, 1.0)
    gaps = np.diff(np.unique(times.issued)) if times else np.empty(0)
    return float(np.median(gaps)) if gaps.size else np.nan


def parse_delay(delay: Any) -> float:
    """A duration in days, or a plain number as it is."""
    try:
        is_number = not isinstance(delay, np.timedelta64) and np.isfinite(float(delay or 0))
    except (TypeError, ValueError):
        is_number = False
    try:
        days = float(delay or 0) if is_number else pd.Timedelta(delay) / pd.Timedelta(days=1)
    except (TypeError, ValueError):
        days = np.nan
    if not days >= 0:
        raise OptionError(
            f"delay= takes days, or a duration such as '6h' or '2D', but got {delay!r}."
        )
    return float(days)


def _numbers(labels: Array) -> Array:
    if label_type(labels) == "numbers":
        return labels.astype(np.float64)
    start = {"year": 2000, "month": 1, "day": 1, "hour": 0, "minute": 0, "second": 0}
    epoch = np.datetime64("2000") if labels.dtype.kind == "M" else labels.flat[0].replace(**start)
    return np.asarray(seconds_between(np.full(labels.shape, epoch), labels) / 86400)
