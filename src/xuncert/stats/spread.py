"""The standard deviation of the interpolated distribution, tails and bounds included."""

import math

import numpy as np

from xuncert.stats.distribution import LOWER, UPPER, Shape, normal_cdf, slope, tail_distance
from xuncert.stats.jit import Array, inline, kernel
from xuncert.stats.rows import clamp

_Powers = tuple[float, float, float, float, float]


@inline
def _powers(z: float, reach: float) -> _Powers:
    """The integrals of u**0 .. u**4 against the normal density at z + u, for u in 0..reach."""
    reach = min(reach, 40.0)
    start = math.exp(-z * z / 2) / math.sqrt(2 * math.pi)
    end = math.exp(-((z + reach) ** 2) / 2) / math.sqrt(2 * math.pi)
    m0 = normal_cdf(-z) - normal_cdf(-z - reach)
    m1 = start - end - z * m0
    m2 = m0 - z * m1 - reach * end
    m3 = 2 * m1 - z * m2 - reach**2 * end
    return m0, m1, m2, m3, 3 * m2 - z * m3 - reach**3 * end


@kernel
def powers_of(z: Array) -> Array:
    """For `standard_deviation`: a row of integrals per segment, then the lower and upper tail's."""
    last = len(z) - 1
    powers = np.empty((last + 2, 5))
    for k in range(last + 2):
        start = z[k] if k < last else -z[0] if k == last else z[last]
        for power, value in enumerate(_powers(start, z[k + 1] - z[k] if k < last else np.inf)):
            powers[k, power] = value / (z[k + 1] - z[k]) ** power if k < last else value
    return powers


@inline
def _tail(
    z: float, start: float, rise: float, weight: float, to_bound: float, whole: _Powers
) -> tuple[float, float]:
    """An upper tail's part of E[X] and E[X**2]."""
    reach = (
        tail_distance(max(to_bound, 0.0) / rise, weight)
        if rise > 0 and to_bound < np.inf
        else np.inf
    )
    m = whole if z + reach > 9 else _powers(z, reach)
    mean = rise * (m[1] + weight * m[2])
    square = rise * rise * (m[2] + 2 * weight * m[3] + weight * weight * m[4])
    if m[0] < whole[0]:
        mean += (whole[0] - m[0]) * to_bound
        square += (whole[0] - m[0]) * to_bound * to_bound
    return start * whole[0] + mean, start * start * whole[0] + 2 * start * mean + square


@inline
def _row(powers: Array, k: int) -> _Powers:
    return powers[k, 0], powers[k, 1], powers[k, 2], powers[k, 3], powers[k, 4]


@inline
def standard_deviation(q: Array, i: int, shape: Shape, powers: Array, tails: Array) -> float:
    z, last = shape.z, q.shape[1] - 1
    centre = np.float64(q[i, last // 2])
    mean = square = 0.0
    for j in range(last):
        start, rise = q[i, j] - centre, np.float64(q[i, j + 1]) - q[i, j]
        mean += start * powers[j, 0] + rise * powers[j, 1]
        square += start * (start * powers[j, 0] + 2 * rise * powers[j, 1])
        square += rise * rise * powers[j, 2]
    low_mean, low_square = _tail(
        -z[0], centre - q[i, 0], slope(q, i, z, 0), tails[i, LOWER],
        q[i, 0] - shape.lower, _row(powers, last),
    )  # fmt: skip
    high_mean, high_square = _tail(
        z[last], q[i, last] - centre, slope(q, i, z, last - 1), tails[i, UPPER],
        shape.upper - q[i, last], _row(powers, last + 1),
    )  # fmt: skip
    variance = square + low_square + high_square - (mean - low_mean + high_mean) ** 2
    return math.sqrt(clamp(variance, 0.0, np.inf))
