"""The one distribution that a row of quantiles stands for.

Between two levels the quantile is linear in z, the level's probit, so a normal forecast is
reproduced exactly. Tied quantiles are a point mass. Beyond the outer levels the outer segment
carries on, with slope s, as `s * (u + w * u**2)` at a distance u in z: a tail weight w of 0 gives
a normal tail, and any more an exponential one. What lies beyond a bound is a mass at the bound.

Every function takes tidy rows (see `rows`) and the index of one of them.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from xuncert.stats.jit import Array, inline
from xuncert.stats.normal import normal_cdf as normal_cdf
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
def between(q: Array, i: int, index: int, share: float) -> float:
    """The value at a position on the straight line through two quantiles, exact at both."""
    here = np.uint64(index)  # unsigned: no check for negatives
    start, end = np.float64(q[i, here]), np.float64(q[i, here + np.uint64(1)])
    return float(end if share == 1 else start + share * (end - start))


@inline
def slope(q: Array, i: int, z: Array, j: Any) -> float:
    """The change in value per unit of z, from quantile j to the next."""
    here, after = np.uint64(j), np.uint64(j) + np.uint64(1)  # unsigned: no check for negatives
    return float((np.float64(q[i, after]) - q[i, here]) / (z[after] - z[here]))


@inline
def quantile(q: Array, i: int, shape: Shape, tails: Array, index: int, share: float) -> float:
    """The value at a `Position`."""
    beyond = -share if share < 0 else share - 1 if share > 1 else 0.0
    weight = -tails[i, LOWER] if share < 0 else tails[i, UPPER]
    bend = weight * beyond * beyond * (shape.z[index + 1] - shape.z[index])
    return clamp(between(q, i, index, share + bend), shape.lower, shape.upper)


@inline
def tail_distance(straight: float, weight: float) -> float:
    """How far in z a weighted tail runs to reach what a straight one does at `straight`."""
    bent = 2 * straight / (1 + math.sqrt(1 + 4 * weight * straight))
    return bent if straight < np.inf else straight


@inline
def count_below(q: Array, i: int, value: float, inclusive: bool) -> int:
    count = 0
    if inclusive:
        for j in range(q.shape[1]):
            count += q[i, j] <= value
    else:
        for j in range(q.shape[1]):
            count += q[i, j] < value
    return count


@inline
def place(q: Array, i: int, z: Array, tails: Array, value: float, j: Any, past: bool) -> float:
    """The z of a value on segment j, bounds aside. `past`: whether it is past the segment's start.

    Where a value falls cannot be predicted, so no branch depends on that.
    """
    rise = slope(q, i, z, j)
    at = z[j] + (np.float64(value) - q[i, j]) / rise
    if rise == 0:  # only a tail can be flat here: all its mass is at the outer quantile
        at = np.inf if past else -np.inf
    elif tails[i, LOWER] != 0 or tails[i, UPPER] != 0:
        edge = clamp(at, z[0], z[len(z) - 1])
        bent = tail_distance(abs(at - edge), tails[i, np.uint64(past)])
        at = edge + math.copysign(bent, at - edge)
    return float(at)


@inline
def probit(q: Array, i: int, shape: Shape, tails: Array, value: float, inclusive: bool) -> float:
    """The probit of P(X <= value), or of P(X < value) if not `inclusive`."""
    below = count_below(q, i, value, inclusive)
    segment = np.uint64(below - (below > 0) - (below == q.shape[1]))
    at = place(q, i, shape.z, tails, value, segment, below > 0)
    if (value < shape.lower) | ((value == shape.lower) & (not inclusive)):
        at = -np.inf
    if (value > shape.upper) | ((value == shape.upper) & inclusive):
        at = np.inf
    return np.nan if np.isnan(q[i, 0] + value) else at
