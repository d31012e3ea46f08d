"""`isotonic`: the rising map that fits best, with ties pooled, and level beyond its ends."""

import numpy as np

from xuncert.stats.isotonic import pools_of
from xuncert.stats.jit import Array, lean_kernel
from xuncert.stats.table import Table

_SHORTCUTS = 4096


def fit(table: Table) -> Array:
    """Each knot's probability, then each knot's value."""
    return np.concatenate(pools_of(table).knots())


def fit_cautiously(table: Table) -> Array:
    """`fit`, but never surer than so many cases can make one: Laplace's rule of succession."""
    knots, values = pools_of(table).knots()
    least = 1 / (table.n_cases + 2)
    return np.concatenate([knots, values.clip(least, 1 - least)])


def apply(parameters: Array, probability: Array) -> Array:
    knots, values = parameters.reshape(2, -1)
    if len(probability) < _SHORTCUTS or len(knots) < 2:
        return np.where(np.isnan(probability), np.nan, np.interp(probability, knots, values))
    before = np.searchsorted(knots, np.arange(_SHORTCUTS + 2) / _SHORTCUTS, "right") - 1
    out = probability.astype(np.float64)
    _interpolate(knots.copy(), values.copy(), before.clip(0, len(knots) - 2), out)
    return out


@lean_kernel
def _interpolate(knots: Array, values: Array, before: Array, out: Array) -> None:
    """`before` leaves few knots to search, which is most of the cost of `np.interp`."""
    for i in range(len(out)):
        p = out[i]
        if np.isnan(p):
            continue
        shortcut = int(p * _SHORTCUTS)
        k, last = before[shortcut], before[shortcut + 1]
        while k < last:
            middle = (k + last + 1) // 2
            k, last = (middle, last) if knots[middle] <= p else (k, middle - 1)
        share = min(max((p - knots[k]) / (knots[k + 1] - knots[k]), 0.0), 1.0)
        out[i] = min(values[k] + share * (values[k + 1] - values[k]), values[k + 1])
