"""Rows of quantiles in the form that kernels assume: ascending and finite, or all NaN."""

from collections.abc import Callable
from typing import Any

import numpy as np

from xuncert.stats.jit import Array, inline, kernel


def tidy(quantiles: Array) -> Array:
    """Sort crossed rows and blank incomplete ones. Clean input comes back without a copy."""
    flat = quantiles.reshape(-1, quantiles.shape[-1])
    if is_tidy(flat):
        return quantiles
    result = flat.copy()
    tidy_in_place(result)
    result.flags.writeable = False
    return result.reshape(quantiles.shape)


def on_tidy_rows(fill: Callable[..., None], quantiles: Array, *arguments: Any) -> None:
    """`fill(tidy(quantiles), *arguments)`, for a quick kernel that is safe on any rows.

    It runs first and is checked after: its arithmetic then hides the wait for memory, and the
    check reads from the cache. Rows are seldom untidy, and then it runs again.
    """
    fill(quantiles, *arguments)
    if (rows := tidy(quantiles)) is not quantiles:
        fill(rows, *arguments)


@kernel
def is_tidy(quantiles: Array) -> bool:
    """Compare all neighbours in memory, which vectorises, but not those in different rows."""
    values, width = quantiles.ravel(), quantiles.shape[1]
    infinity = values.dtype.type(np.inf)
    same_row = np.ones(64 * width, np.int32)
    for end in range(width - 1, len(same_row), width):
        same_row[end] = 0
    faulty = len(values) > 0 and abs(values[0]) == infinity
    for start in range(0, len(values) - 1, len(same_row)):
        earlier, later = values[start:], values[start + 1 : start + 1 + len(same_row)]
        for k in range(len(later)):
            a, b = earlier[k], later[k]
            out_of_order = (b < a) | ((a != a) != (b != b))
            faulty |= (out_of_order & (same_row[k] != 0)) | (abs(b) == infinity)
    return not faulty


@kernel
def tidy_in_place(quantiles: Array) -> int:
    """Tidy the rows, and return how many were crossed."""
    crossed = 0
    for i in range(len(quantiles)):
        complete, moved = True, False
        for j in range(quantiles.shape[1]):
            value, k = quantiles[i, j], j
            complete &= np.isfinite(value)
            while k > 0 and quantiles[i, k - 1] > value:
                quantiles[i, k] = quantiles[i, k - 1]
                k -= 1
                moved = True
            quantiles[i, k] = value
        if not complete:
            for j in range(quantiles.shape[1]):
                quantiles[i, j] = np.nan
        crossed += complete & moved
    return crossed


@inline
def clamp(value: float, lower: float, upper: float) -> float:
    """`value` within the bounds; NaN stays NaN."""
    value = lower if value < lower else value
    return upper if value > upper else value
