"""The interpolated distribution by brute force, from its definition."""

import numpy as np
from scipy.stats import norm

Z = np.linspace(-9, 9, 360_001)
MASS = norm.pdf(Z) / norm.pdf(Z).sum()


def values_at(z, row, levels, tails=(0, 0), bounds=(-np.inf, np.inf)):
    knots = norm.ppf(levels)
    slopes = np.diff(row) / np.diff(knots)
    under, over = np.maximum(knots[0] - z, 0), np.maximum(z - knots[-1], 0)
    values = np.interp(z, knots, row) - slopes[0] * (under + tails[0] * under**2)
    return np.clip(values + slopes[-1] * (over + tails[1] * over**2), *bounds)


def crps(values, observed):
    """Twice the pinball loss over all levels, from the values at `Z`."""
    error, level = observed - values, norm.cdf(Z)
    return 2 * MASS @ np.maximum(level * error, (level - 1) * error)


def standard_deviation(values):
    return np.sqrt(MASS @ (values - MASS @ values) ** 2)
