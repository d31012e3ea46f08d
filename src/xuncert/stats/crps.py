"""The CRPS of the interpolated distribution, tails and bounds included, in closed form.

The CRPS integrates F**2 below the observation and (1 - F)**2 above it. On each segment F is the
normal CDF of a z that is linear in the value, so all that is needed is the integral of that CDF
squared (`area`) and, for a weighted tail, of z times it (`moment`). Both are read from cubic
tables that are good to 1e-10, at a fifth of the cost of `erfc` and `exp`.
"""

import math

import numpy as np
from scipy.special import ndtr

from xuncert.stats.distribution import LOWER, UPPER, Shape, count_below, slope, tail_distance
from xuncert.stats.jit import Array, inline
from xuncert.stats.rows import clamp

_REACH, _PER_UNIT = 8.0, 128


def _area_exactly(z: Array) -> Array:
    cdf, pdf = ndtr(z), np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)
    return np.asarray(z * cdf**2 + 2 * pdf * cdf - ndtr(math.sqrt(2) * z) / math.sqrt(math.pi))


def _moment_exactly(z: Array) -> Array:
    cdf, pdf = ndtr(z), np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)
    return np.asarray((z**2 - 1) * cdf**2 / 2 + z * pdf * cdf + pdf**2 / 2)


def _cubics(values: Array, derivatives: Array) -> Array:
    """Per interval, the coefficients of the cubic that meets both ends' values and derivatives."""
    rise, start, end = np.diff(values), derivatives[:-1] / _PER_UNIT, derivatives[1:] / _PER_UNIT
    return np.column_stack([values[:-1], start, 3 * rise - 2 * start - end, start + end - 2 * rise])


_Z = np.arange(-_REACH * _PER_UNIT, _REACH * _PER_UNIT + 2) / _PER_UNIT
_AREA = _cubics(_area_exactly(_Z), ndtr(_Z) ** 2)
_MOMENT = _cubics(_moment_exactly(_Z), _Z * ndtr(_Z) ** 2)


def areas_of(shape: Shape) -> Array:
    """Rows for `crps`, a column per level: its area from below and from above, and, per unit of
    rise, the whole cost of the segment after it when that lies below or above the observation.
    """
    rising, falling = _area_exactly(shape.z), _area_exactly(-shape.z)
    whole = np.diff([rising, -falling]) / np.diff(shape.z)
    return np.vstack([rising, falling, np.pad(whole, ((0, 0), (0, 1)))])


@inline
def _look_up(table: Array, z: float) -> float:
    place = (clamp(z, -_REACH, _REACH) + _REACH) * _PER_UNIT
    k = np.uint64(place)
    t = place - k
    return float(table[k, 0] + t * (table[k, 1] + t * (table[k, 2] + t * table[k, 3])))


@inline
def _area(z: float) -> float:
    return _look_up(_AREA, z) + max(z - _REACH, 0.0)


@inline
def _moment(z: float) -> float:
    return _look_up(_MOMENT, z) if z < _REACH else (z * z - 1) / 2


@inline
def _tail(z: float, rise: float, weight: float, to_bound: float, to_outcome: float) -> float:
    """A lower tail from `z` outwards, given how far out the bound and the observation lie."""
    if rise == 0:
        return max(to_outcome, 0.0)
    bound = z - tail_distance(to_bound, rise, weight)
    outcome = z - tail_distance(to_outcome, rise, weight)
    area = _area(outcome) - _area(bound) + _area(-outcome) - _area(-z)
    if weight == 0:
        return rise * area
    moment = _moment(outcome) - _moment(bound) + _moment(-z) - _moment(-outcome)
    return rise * ((1 + 2 * weight * z) * area - 2 * weight * moment)


@inline
def crps(q: Array, i: int, shape: Shape, areas: Array, tails: Array, observed: float) -> float:
    """The CRPS of a complete row against a finite observation."""
    z, last = shape.z, q.shape[1] - 1
    y = clamp(float(observed), shape.lower, shape.upper)
    total = abs(observed - y)
    below = count_below(q, i, y, True)
    for j in range(last):
        cost = areas[2, j] if j + 1 < below else areas[3, j] if j >= below else 0.0
        total += cost * (np.float64(q[i, j + 1]) - q[i, j])
    if 0 < below <= last:
        j = below - 1
        rise = slope(q, i, z, j)
        at = z[j] + (y - q[i, j]) / rise
        total += rise * (_area(at) - areas[0, j] + _area(-at) - areas[1, j + 1])
    first, final = np.float64(q[i, 0]), np.float64(q[i, last])
    total += _tail(z[0], slope(q, i, z, 0), tails[i, LOWER], first - shape.lower, first - y)
    rise = slope(q, i, z, last - 1)
    return total + _tail(-z[last], rise, tails[i, UPPER], shape.upper - final, y - final)
