"""Keep the untested leads of a series' forecast as wide as the calibrated ones before them."""

import numpy as np
import xarray as xr

from xuncert.typing import Array


def widen_untested(values: xr.Variable, tested: Array, has_fit: Array) -> xr.Variable:
    """Stretch each untested step after the last fitted one, where it is narrower than that one.

    Such a step stays raw. But what calibration found of a place's errors at a shorter lead is the
    least that can be expected at a longer one.
    """
    if not has_fit.any():
        return values
    last = np.flatnonzero(has_fit)[-1]
    is_later = xr.Variable("step", ~tested.astype(bool) & (np.arange(len(tested)) > last))
    width = values.isel(quantile=-1) - values.isel(quantile=0)
    ratio = width.isel(step=last) / width.where(width > 0)
    middle = values.isel(quantile=values.sizes["quantile"] // 2)
    stretched = (values - middle) * ratio + middle
    widened: xr.Variable = values.where(~(is_later & (ratio > 1)), stretched)
    return widened
