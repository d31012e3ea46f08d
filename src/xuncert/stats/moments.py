"""Weighted means and variances that merge across chunks.

A state's first columns are the weight, the mean and the centred sum of squares. Raw sums of
squares would lose every digit of a small spread about a large mean.
"""

import numpy as np

from xuncert.stats.jit import Array, inline

WEIGHT, MEAN, SQUARES = range(3)


@inline
def store(
    state: Array, row: int, weight: float, shift: float, total: float, squares: float
) -> None:
    """Set a row from the sums of `w * (x - shift)` and `w * (x - shift) ** 2`.

    Any one of the values serves as `shift`.
    """
    mean = total / weight if weight > 0 else 0.0
    state[row, WEIGHT] = weight
    state[row, MEAN] = shift + mean
    state[row, SQUARES] = max(squares - mean * total, 0.0)


def combine(first: Array, second: Array) -> Array:
    """Merge two states (Chan, Golub and LeVeque). Columns after the moments are plain sums."""
    both: Array = first + second
    share = second[:, WEIGHT] / np.where(both[:, WEIGHT] > 0, both[:, WEIGHT], 1)
    gap = second[:, MEAN] - first[:, MEAN]
    both[:, MEAN] = first[:, MEAN] + gap * share
    both[:, SQUARES] += gap**2 * first[:, WEIGHT] * share
    return both
