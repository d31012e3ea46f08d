"""The one distribution that a row of quantiles stands for.

Between two levels the quantile is linear in z, the level's probit, so a normal forecast is
reproduced exactly. Tied quantiles are a point mass. Beyond the outer levels the outer segment
carries on, with slope s, as `s * (u + w * u**2)` at a distance u in z: a tail weight w of 0 gives
a normal tail, and any more an exponential one. What lies beyond a bound is a mass at the bound.

Every function takes tidy rows (see `rows`) and the index of one of them.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from xuncert.stats.jit import Array, inline
from xuncert.stats.rows import clamp

LOWER, UPPER = 0, 1
"""The columns of a `tails` array, which holds each case's two tail weights."""


class Shape(NamedTuple):
    """What all the rows share: the probits of their levels, and the bounds."""

    z: Array
    lower: float
    upper: float


class Position(NamedTuple):
    """Where a level lies: `share` of the way from quantile `index` to the next."""

    index: int  # type: ignore[assignment]
    share: float


def shape_of(levels: Array, lower: float = -np.inf, upper: float = np.inf) -> Shape:
    return Shape(ndtri(np.asarray(levels, np.float64)), float(lower), float(upper))


def position_of(level: float, levels: Array) -> Position:
    """The share is exactly 0 or 1 at a level that the rows have, and outside 0..1 in a tail."""
    index = int(np.clip(np.searchsorted(levels, level, "right") - 1, 0, len(levels) - 2))
    start, end, z = ndtri([levels[index], levels[index + 1], level])
    return Position(index, float((z - start) / (end - start)))


@inline
def normal_cdf(z: float) -> float:
    return 0.5 * math.erfc(-z * math.sqrt(0.5))


@inline
def between(q: Array, i: int, index: int, share: float) -> float:
    """The value at a position on the straight line through two quantiles, exact at both."""
    start, end = np.float64(q[i, index]), np.float64(q[i, index + 1])
    return float(end if share == 1 else start + share * (end - start))


@inline
def slope(q: Array, i: int, z: Array, j: int) -> float:
    """The change in value per unit of z, from quantile j to the next."""
    return float((np.float64(q[i, j + 1]) - q[i, j]) / (z[j + 1] - z[j]))


@inline
def quantile(q: Array, i: int, shape: Shape, tails: Array, index: int, share: float) -> float:
    """The value at a `Position`."""
    value = between(q, i, index, share)
    if share < 0 or share > 1:
        u = (shape.z[index + 1] - shape.z[index]) * (-share if share < 0 else share - 1)
        weight = -tails[i, LOWER] if share < 0 else tails[i, UPPER]
        value += slope(q, i, shape.z, index) * weight * u * u
    return clamp(value, shape.lower, shape.upper)


@inline
def tail_distance(gap: float, slope: float, weight: float) -> float:
    """How far in z a tail runs before its value has moved by `gap`."""
    if gap <= 0:
        return 0.0
    ratio = gap / slope
    if weight == 0 or ratio == np.inf:
        return ratio
    return 2 * ratio / (1 + math.sqrt(1 + 4 * weight * ratio))


@inline
def count_below(q: Array, i: int, value: float, inclusive: bool) -> int:
    count = 0
    for j in range(q.shape[1]):
        count += (q[i, j] <= value) if inclusive else (q[i, j] < value)
    return count


@inline
def probit(q: Array, i: int, shape: Shape, tails: Array, value: float, inclusive: bool) -> float:
    """The probit of P(X <= value), or of P(X < value) if not `inclusive`."""
    z, last = shape.z, q.shape[1] - 1
    if np.isnan(q[i, 0]) or np.isnan(value):
        return np.nan
    if value < shape.lower or (value == shape.lower and not inclusive):
        return -np.inf
    if value > shape.upper or (value == shape.upper and inclusive):
        return np.inf
    below = count_below(q, i, value, inclusive)
    j = min(max(below - 1, 0), last - 1)
    rise = slope(q, i, z, j)
    if rise == 0:  # only a tail can be flat here: all its mass is at the outer quantile
        return -np.inf if below == 0 else np.inf
    x = np.float64(value)
    if below == 0:
        return float(z[0] - tail_distance(q[i, 0] - x, rise, tails[i, LOWER]))
    if below > last:
        return float(z[last] + tail_distance(x - q[i, last], rise, tails[i, UPPER]))
    return float(z[j] + (x - q[i, j]) / rise)
