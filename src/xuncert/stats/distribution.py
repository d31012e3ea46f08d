"""The continuous distribution that is interpolated from a row of quantiles.

Between two levels the quantile is linear in z, the level's probit, so a normal forecast is
reproduced exactly. Tied quantiles are a point mass. Beyond an outer level the outer segment, of
slope s, continues as `s * (u + w * u**2)` at a distance u in z. A tail weight w of 0 gives a normal
tail, and a positive weight an exponential tail. Probability beyond a bound is a mass at the bound.

A case whose quantiles all lie on a bound, such as a dry day, has no slope to continue. It leaves
the bound at a probit z0, as `a * (z - z0)**2`. Its two tail weights mean nothing, so they hold
`-z0` and `a`, which is negative at the upper bound. `fit_tails_to_bounds` puts them there.

Functions take either tidy rows and the index of one row, or a whole tile (see `rows`).
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermevander
from scipy.special import ndtr, ndtri

from xuncert.stats.jit import inline, kernel
from xuncert.stats.rows import TILE, clamp
from xuncert.typing import Array

LOWER, UPPER = 0, 1
"""The columns of a `tails` array, which holds each case's two tail weights."""


class Shape(NamedTuple):
    """What all the rows share: the probits of their levels, and the bounds."""

    z: Array
    lower: float
    upper: float


class Places(NamedTuple):
    """For each case of a tile, where a value lies in the case's distribution. `place` fills it.

    Attributes:
        below: How many quantiles are below the value.
        at: The value's z.
        rise: The `slope` of the segment that holds the value.
        past: The value minus the start of that segment.
        weight: The weight of the tail on the value's side.
    """

    below: Array
    at: Array
    rise: Array
    past: Array
    weight: Array


def new_places() -> Places:
    return Places(np.empty(TILE, np.uint32), *np.empty((4, TILE)))


class Position(NamedTuple):
    """Where a level lies: `share` of the way from quantile `index` to the next."""

    index: int  # type: ignore[assignment]
    share: float


def shape_of(levels: Array, lower: float = -np.inf, upper: float = np.inf) -> Shape:
    return Shape(ndtri(np.asarray(levels, np.float64)), float(lower), float(upper))


def position_of(level: float, levels: Array) -> Position:
    """Locate a level. The share is exactly 0 or 1 at one of `levels`, and beyond them in a tail."""
    index = int(np.clip(np.searchsorted(levels, level, "right") - 1, 0, len(levels) - 2))
    start, end, z = ndtri([levels[index], levels[index + 1], level])
    return Position(index, float((z - start) / (end - start)))


@inline
def is_bounded(shape: Shape) -> bool:
    return (shape.lower > -np.inf) | (shape.upper < np.inf)


@kernel
def fit_tails_to_bounds(q: Array, shape: Shape, parts: Array, factor: float, out: Array) -> None:
    """Give each case its two tail weights, allowing for quantiles that lie on a bound.

    A tail that starts next to a bound is made at least as heavy as one that starts on it.

    Args:
        parts: Per case: the lower and the upper tail's weight, then `z0` and `a` for leaving the
            lower bound, and for leaving the upper one. With an `a` of 0, it is never left.
        factor: Takes `a` to the quantiles' units.
    """
    last = q.shape[1] - 1
    for i in range(len(q)):
        out[i, LOWER], out[i, UPPER] = parts[i, LOWER], parts[i, UPPER]
        for side, bound, inner, outer in ((0, shape.lower, last - 1, last), (1, shape.upper, 1, 0)):
            z0, a = parts[i, 2 + 2 * side], factor * parts[i, 3 + 2 * side]
            if a > 0 and abs(q[i, inner] - bound) <= 1e-6 * abs(bound) < np.inf:
                rise = (np.float64(q[i, outer]) - q[i, inner]) / (shape.z[outer] - shape.z[inner])
                if rise > 0:
                    out[i, 1 - side] = max(out[i, 1 - side], min(a / rise, 1e30))
                else:
                    out[i, LOWER], out[i, UPPER] = -z0, -a if side else a


@inline
def between(q: Array, i: int, index: int, share: float) -> float:
    """The value at a position on the straight line through two quantiles, exact at both."""
    here = np.uint64(index)  # unsigned: no check for a negative index
    start, end = np.float64(q[i, here]), np.float64(q[i, here + np.uint64(1)])
    return float(end if share == 1 else start + share * (end - start))


@inline
def at_position(tile: Array, count: int, index: int, share: float, out: Array) -> None:
    """Put in `out` the result of `between` for the first `count` cases of a tile."""
    q, column = tile.T, tile[index]
    for i in range(count):
        out[i] = column[i] if share == 0 else between(q, i, index, share)


@inline
def slope(q: Array, i: int, z: Array, j: Any) -> float:
    """The change in value per unit of z, from quantile j to the next."""
    here = np.uint64(j)  # unsigned: no check for a negative index
    after = here + np.uint64(1)
    return float((np.float64(q[i, after]) - q[i, here]) / (z[after] - z[here]))


@inline
def quantiles_at(
    tile: Array, shape: Shape, tails: Array, index: int, share: float, out: Array
) -> None:
    """Put in `out` the quantiles of a tile's cases at a `Position`, with tails and bounds."""
    q, beyond = tile.T, max(-share, share - 1)
    if beyond <= 0:
        at_position(tile, len(tails), index, share, out)
    else:
        side = LOWER if share < 0 else UPPER
        bend = math.copysign(beyond * beyond * (shape.z[index + 1] - shape.z[index]), share)
        for i in range(len(tails)):
            out[i] = between(q, i, index, share + tails[i, side] * bend)
        z = shape.z[index] + share * (shape.z[index + 1] - shape.z[index])
        for i in range(len(tails) if is_bounded(shape) else 0):
            if tails[i, LOWER] < 0:
                past = max(math.copysign(1.0, tails[i, UPPER]) * z + tails[i, LOWER], 0.0)
                out[i] += tails[i, UPPER] * past * past
    for i in range(len(tails)):
        out[i] = clamp(out[i], shape.lower, shape.upper)


@inline
def tail_distance(straight: float, weight: float) -> float:
    """The distance in z at which a tail has the value that a normal tail has at `straight`."""
    bent = 2 * straight / (1 + math.sqrt(1 + 4 * weight * straight))
    return bent if straight < np.inf else straight


@inline
def count_below(tile: Array, values: Array, inclusive: bool, counts: Array) -> None:
    """Count each case's quantiles below its value, and those equal to the value if `inclusive`."""
    for i in range(len(values)):
        counts[i] = 0
    for j in range(len(tile)):
        column = tile[j]
        for i in range(len(values)):
            counts[i] += column[i] <= values[i] if inclusive else column[i] < values[i]


@kernel
def place(tile: Array, z: Array, tails: Array, values: Array, inclusive: bool, out: Places) -> None:
    """Locate each value, ignoring the bounds. If `inclusive`, equal quantiles count as below it.

    The processor cannot predict a value's segment, so the code does not branch on the segment.
    The look-ups have a loop of their own, so that the arithmetic can vectorise.
    """
    below, at, rise, past, weight = out
    q = tile.T
    count_below(tile, values, inclusive, below)
    for i in range(len(values)):
        j = np.uint64(below[i] - (below[i] > 0) - (below[i] == len(tile)))
        at[i], past[i] = z[j], values[i] - np.float64(q[i, j])
        rise[i], weight[i] = slope(q, i, z, j), tails[i, np.uint64(below[i] > 0)]
    first, last = z[0], z[len(z) - 1]
    for i in range(len(values)):
        straight = at[i] + past[i] / rise[i]
        edge = clamp(straight, first, last)
        bent = edge + math.copysign(tail_distance(abs(straight - edge), weight[i]), straight - edge)
        flat = np.inf if below[i] else -np.inf  # beyond a tail that has no width
        at[i] = flat if rise[i] == 0 else bent


@inline
def probits(
    tile: Array, shape: Shape, tails: Array, values: Array, inclusive: bool, out: Places
) -> None:
    """Put in `out.at` the probit of P(X <= value), or of P(X < value) if not `inclusive`."""
    place(tile, shape.z, tails, values, inclusive, out)
    lowest = tile[0]
    for i in range(len(values) if is_bounded(shape) else 0):
        a = tails[i, UPPER]
        squared = (values[i] - lowest[i]) / a
        if tails[i, LOWER] < 0 and (squared > 0 or (squared == 0 and inclusive == (a > 0))):
            out.at[i] = math.copysign(math.sqrt(squared) - tails[i, LOWER], a)
    for i in range(len(values)):
        value, at = values[i], out.at[i]
        at = -np.inf if (value < shape.lower) | ((value == shape.lower) & (not inclusive)) else at
        at = np.inf if (value > shape.upper) | ((value == shape.upper) & inclusive) else at
        out.at[i] = np.nan if np.isnan(lowest[i] + value) else at


# Look-up tables for the standard normal CDF and its integrals, with a Taylor polynomial per node.
# A look-up takes a fifth of the time of `erfc`, and never branches. The CDF has a relative error of
# 1e-12 out to eight standard deviations, and the integrals an error of 1e-13.
_FIRST, _LAST, _PER_UNIT, _TERMS = -37.0, 8.5, 64, 8
_Z = np.arange(_FIRST * _PER_UNIT, _LAST * _PER_UNIT + 1) / _PER_UNIT
_NEAR = _Z >= -_LAST


def _integrate(start: Array, series: Array) -> Array:
    """Integrate the Taylor series in each row. `start` holds the constants of integration."""
    return np.column_stack([start, series[:, : _TERMS - 1] / np.arange(1, _TERMS)])


def _build_tables() -> tuple[Array, ...]:
    z, cdf, pdf = _Z, ndtr(_Z), np.exp(-(_Z**2) / 2) / math.sqrt(2 * math.pi)
    factorials = [math.factorial(k) for k in range(_TERMS)]
    series = _integrate(cdf, pdf[:, None] * hermevander(-z, _TERMS - 1) / factorials)
    square = np.column_stack(
        [(series[:, : k + 1] * series[:, k::-1]).sum(1) for k in range(_TERMS)]
    )
    times_z = z[:, None] * square + np.pad(square[:, :-1], ((0, 0), (1, 0)))
    area = z * cdf**2 + 2 * pdf * cdf - ndtr(math.sqrt(2) * z) / math.sqrt(math.pi)
    moment = (z**2 - 1) * cdf**2 / 2 + z * pdf * cdf + pdf**2 / 2
    series[0] = 0  # so that minus infinity gives exactly 0
    tables = series, _integrate(area, square)[_NEAR], _integrate(moment, times_z)[_NEAR]
    return tuple(map(np.ascontiguousarray, tables))


_CDF, _AREA, _MOMENT = _build_tables()
_MIRRORED = (-1) ** np.arange(_TERMS)
_CRPS, _GAP = _AREA + _AREA[::-1] * _MIRRORED, _MOMENT - _MOMENT[::-1] * _MIRRORED


@inline
def _look_up(table: Array, first: float, z: float) -> float:
    """Evaluate a table that starts at `first`. z is clipped to its range, and NaN stays NaN."""
    inside = z if z > first else first
    inside = inside if inside < _LAST else _LAST
    k = np.uint64(np.int64((inside - first) * _PER_UNIT + 0.5))
    t = inside - (first + np.int64(k) / _PER_UNIT)
    t2 = t * t
    low = table[k, 0] + t * table[k, 1] + t2 * (table[k, 2] + t * table[k, 3])
    high = table[k, 4] + t * table[k, 5] + t2 * (table[k, 6] + t * table[k, 7])
    return float(low + t2 * t2 * high) if z == z else z


@inline
def normal_cdf(z: float) -> float:
    return _look_up(_CDF, _FIRST, z)


@inline
def area(z: float) -> float:
    """The integral, up to z, of the CDF squared."""
    return _look_up(_AREA, -_LAST, z) + (z - _LAST if z > _LAST else 0.0)


@inline
def normal_crps(z: float) -> float:
    """`area(z) + area(-z)`: the CRPS of a standard normal against z."""
    return _look_up(_CRPS, -_LAST, z) + (abs(z) - _LAST if abs(z) > _LAST else 0.0)


@inline
def moment(z: float) -> float:
    """The integral, up to z, of z times the CDF squared."""
    return _look_up(_MOMENT, -_LAST, z) if z < _LAST else (z * z - 1) / 2


@inline
def moment_gap(z: float) -> float:
    """`moment(z) - moment(-z)`."""
    return _look_up(_GAP, -_LAST, z) if abs(z) < _LAST else math.copysign((z * z - 1) / 2, z)
