"""Tell from a sample of the values whether they are running totals, as accumulated rain is."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from xuncert.cube import times
from xuncert.cube.times import DAY
from xuncert.typing import Array


def falls_with_step(totals: xr.Variable) -> bool:
    """Whether a sample shows that amounts, which are never negative, are no running totals."""
    values = _sample(totals, "step", {"init": slice(2), "step": slice(8)})
    falls, rises = _falls_and_rises(values)
    is_signed = (values < -1e-3 * np.nanmax(values, initial=0)).any()
    return bool(not is_signed and falls.sum() > rises.sum() / 20)


def adds_up_daily(totals: xr.Variable, dim: str, stamps: Array) -> bool:
    """Whether a sample of a series only rises through each day, and falls back after 00 UTC."""
    count = int(np.clip(1e7 * len(stamps) / totals.size, 50, 2000))  # more of a smaller map
    falls, rises = _falls_and_rises(abs(_sample(totals, dim, {dim: slice(count)})))
    days = times.floored(times.seconds_later(stamps[:count], -1), DAY)
    same_day = days[1:] == days[:-1]
    resets = falls[~same_day].sum() > rises[~same_day].sum()
    return bool(resets and rises[same_day].sum() > max(20 * falls[same_day].sum(), 10))


def _sample(variable: xr.Variable, first: str, chosen: Mapping[str, slice]) -> Array:
    stride = {dim: slice(None, None, -(-size // 32)) for dim, size in variable.sizes.items()}
    return variable.isel({**stride, **chosen}, missing_dims="ignore").transpose(first, ...).values


def _falls_and_rises(values: Array) -> tuple[Array, Array]:
    """Count the changes from each row to the next that are more than rounding."""
    changes = np.diff(values.reshape(len(values), -1), axis=0)
    rounding = 1e-3 * np.nanmax(values, initial=0)
    return (changes < -rounding).sum(axis=1), (changes > rounding).sum(axis=1)
