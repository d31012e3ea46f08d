"""Rows of quantiles in the form that kernels assume: ascending and finite, or all NaN."""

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


@kernel
def is_tidy(quantiles: Array) -> bool:
    """Count faults between all neighbours in memory, which vectorises, less those between rows."""
    values, width = quantiles.ravel(), quantiles.shape[1]
    if not values.size:
        return True
    later = values[1:]
    faults = int(np.isinf(values[0]))
    for i in range(later.size):
        faults += _out_of_order(values[i], later[i]) + (abs(later[i]) == np.inf)
    for i in range(1, len(quantiles)):
        faults -= _out_of_order(quantiles[i - 1, width - 1], quantiles[i, 0])
    return faults == 0


@inline
def _out_of_order(first: float, second: float) -> int:
    return int((second < first) | ((first != first) != (second != second)))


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
