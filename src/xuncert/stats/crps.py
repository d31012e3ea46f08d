"""The CRPS of the interpolated distribution, tails and bounds included, in closed form.

The CRPS integrates F**2 below the observation and (1 - F)**2 above it. On each segment F is the
normal CDF of a z that is linear in the value, so a segment costs its slope times a difference of
`area`s. The outer segments run on to infinity. A tail's weight adds to that, and a bound takes
off what lies beyond it.
"""

import numpy as np

from xuncert.stats.distribution import LOWER, UPPER, Shape, place, slope, tail_distance
from xuncert.stats.jit import Array, inline, lean_kernel
from xuncert.stats.normal import area, moment, normal_crps
from xuncert.stats.rows import clamp


def costs_of(shape: Shape) -> Array:
    """Each segment's cost per unit of rise: a row each for below, above and around an outcome."""
    costs = np.empty((3, len(shape.z) - 1))
    _costs(shape.z, costs)
    return costs


@lean_kernel
def _costs(z: Array, costs: Array) -> None:
    last = len(z) - 1
    for j in range(last):
        before, after = area(z[j]) if j else 0.0, area(-z[j + 1]) if j + 1 < last else 0.0
        costs[0, j] = (area(z[j + 1]) - before) / (z[j + 1] - z[j])
        costs[1, j] = (area(-z[j]) - after) / (z[j + 1] - z[j])
        costs[2, j] = -(before + after) / (z[j + 1] - z[j])


@inline
def _tail(z: float, at: float, rise: float, weight: float, to_bound: float) -> float:
    """What a weight and a bound change in a lower tail from `z`, with the observation `at`."""
    change = 0.0
    if weight != 0:
        turn = min(at, z)
        change = z * area(turn) - moment(turn)
        if turn < z:
            change += z * (area(-turn) - area(-z)) + moment(-turn) - moment(-z)
        change *= 2 * weight
    if to_bound < np.inf:
        end = z - tail_distance(max(to_bound, 0.0) / rise, weight)
        change -= (1 + 2 * weight * z) * area(end) - 2 * weight * moment(end)
    return rise * change if rise > 0 else 0.0


@lean_kernel
def crps(
    q: Array, columns: Array, y: Array, shape: Shape, costs: Array, tails: Array, work: Array
) -> None:
    """Put the CRPS of each row in `work[0]`; two more rows of `work` are scratch.

    `columns` is `q` transposed, so that the loop over the segments vectorises across the cases.
    """
    z, last = shape.z, q.shape[1] - 1
    total, inside, segment = work[0], work[1], work[2]
    for i in range(len(q)):
        inside[i] = clamp(y[i], shape.lower, shape.upper)
        total[i], segment[i] = abs(y[i] - inside[i]), 0
    for j in range(last):
        starts, ends = columns[j], columns[j + 1]
        below, above, around = costs[0, j], costs[1, j], costs[2, j]
        for i in range(len(q)):
            passed, ahead = (
                (ends[i] <= inside[i]) & (j + 1 < last),
                (starts[i] > inside[i]) & (j > 0),
            )
            total[i] += (ends[i] - starts[i]) * (below if passed else above if ahead else around)
            segment[i] += passed
    for i in range(len(q)):
        k = np.uint64(np.int64(segment[i]))
        rise = slope(q, i, z, k)
        at = place(q, i, z, tails, inside[i], k, inside[i] >= q[i, k])
        total[i] += rise * normal_crps(at) if rise > 0 else abs(inside[i] - q[i, k])
        if tails[i, LOWER] != 0 or shape.lower > -np.inf:
            total[i] += _tail(z[0], at, slope(q, i, z, 0), tails[i, LOWER], q[i, 0] - shape.lower)
        if tails[i, UPPER] != 0 or shape.upper < np.inf:
            rise = slope(q, i, z, last - 1)
            total[i] += _tail(-z[last], -at, rise, tails[i, UPPER], shape.upper - q[i, last])
