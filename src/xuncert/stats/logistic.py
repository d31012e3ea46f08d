"""Logistic maps from one probability to another, and their fit to a value table.

All of them are `logit(new) = a * log(p) - b * log(1 - p) + c`, Kull's beta family, in which
Platt's map has a = b, and (1, 1, 0) changes nothing.
"""

import math

import numpy as np

from xuncert.stats.jit import Array, inline, kernel
from xuncert.stats.rows import clamp

CLIP = 1e-6
"""Logits take no probability as nearer to 0 or 1 than this."""
IDENTITY = (1.0, 1.0, 0.0)


def log_terms(probability: Array) -> tuple[Array, Array]:
    """What a and b multiply."""
    clipped = probability.clip(CLIP, 1 - CLIP)
    return np.log(clipped), -np.log(1 - clipped)


@inline
def beta_map(p: float, a: float, b: float, c: float) -> float:
    if a == 1 and b == 1 and c == 0:
        return p
    p = clamp(p, CLIP, 1 - CLIP)
    return 1 / (1 + math.exp(b * math.log(1 - p) - a * math.log(p) - c))


def fit_logistic(terms: Array, weight: Array, events: Array, ridge: float = 0.0) -> Array:
    """The coefficients of the rows of `terms`, then the intercept, by Newton's method.

    They minimise the summed log loss plus `ridge / 2` times the squares of all but the intercept.
    A term that does not vary gets 0.
    """
    centre = terms @ weight / weight.sum()
    varies = np.ptp(terms, axis=1, keepdims=True) > 0
    design = np.vstack([(terms - centre[:, None]) * varies, np.ones(len(weight))])
    penalty = np.append(np.full(len(terms), ridge), 0)
    rate = clamp(events.sum() / weight.sum(), CLIP, 1 - CLIP)
    start = np.append(np.zeros(len(terms)), math.log(rate / (1 - rate)))
    coefficients = _newton(design, weight, events, penalty, start)
    coefficients[-1] -= coefficients[:-1] @ centre
    return coefficients


def _newton(design: Array, weight: Array, events: Array, penalty: Array, at: Array) -> Array:
    def slopes(point: Array) -> tuple[Array, Array]:
        gradient, curvature = _derivatives(
            design, weight, events, np.exp(-(point @ design).clip(-700))
        )
        return gradient + penalty * point, curvature + np.diag(penalty)

    gradient, curvature = slopes(at)
    for _ in range(200):
        step = -np.linalg.lstsq(curvature, gradient, rcond=1e-14)[0]
        gain = -(gradient @ step)
        if gain <= 1e-15 * weight.sum():
            return np.asarray(at + step)
        # The loss is convex, so a step that ends on a steep rise has gone too far.
        while (found := slopes(at + step))[0] @ step > gain / 2:
            step, gain = step / 2, gain / 2
        at, (gradient, curvature) = at + step, found
    return at


@kernel
def _derivatives(design: Array, weight: Array, events: Array, odds: Array) -> tuple[Array, Array]:
    """The log loss's gradient and curvature, given the odds against each entry."""
    size = len(design)
    gradient, curvature = np.zeros(size), np.zeros((size, size))
    for i in range(len(weight)):
        p = 1 / (1 + odds[i])
        excess, variance = weight[i] * p - events[i], weight[i] * p * (odds[i] * p)
        for j in range(size):
            gradient[j] += excess * design[j, i]
            for k in range(size):
                curvature[j, k] += variance * design[j, i] * design[k, i]
    return gradient, curvature
