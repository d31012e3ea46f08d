"""Weigh the evidence for an overall bias and for another overall width, and predict with both.

The cells of a map err together, so a history may hold only a handful of independent errors. Their
mean and SD are then rough, and the raw forecast's own claim (no bias, this spread) still counts.
This module computes the posterior on a grid. The interval that it returns is the posterior
predictive one, so it is wider where less is known.

An error is the bias, plus a part that the whole map shares, plus a part of the cell's own. The
shared part is correlated between the steps of one init, by an amount that is learnt too.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr, ndtri

from xuncert.stats.ridge import EFFECT_SDS, half_cauchy
from xuncert.typing import Array

_NEARLY_SOUND = 0.1
"""A width counts as right within this share of itself, and a bias within this share of the SD."""
_BIAS_PRIORS = np.array([half_cauchy(_NEARLY_SOUND / 2), half_cauchy(1.5)])
_RIGHT_WIDTH = 0.1
"""The prior chance of the right width. Otherwise its log is Cauchy: often off by a factor of 2,
and more often too narrow than too wide."""
_STEP_CORRELATIONS = np.array([0, 0.5, 0.9, 0.99, 0.999])[:, None]
"""They reach nearly 1. Otherwise steps that agree closely would pass for proof of a small error."""
_CORRELATION_PRIOR = np.array([0.5, 0.2, 0.15, 0.1, 0.05])[:, None]


class Overall(NamedTuple):
    """The share of the mean error to correct, and the factor on the residuals' SD."""

    trust: float
    widening: float


def weigh_overall(
    residuals: Array,
    init: Array,
    step: Array,
    bias: float,
    claimed: float,
    repeats: float,
    faulty: float,
) -> Overall:
    """Compute the posterior predictive bias and width.

    Args:
        residuals: Per case, about the fitted bias. They and the next two are in units of their SD.
        init, step: Each case's positions, with the inits in time order.
        bias: The mean error of the raw forecast.
        claimed: The raw forecast's spread.
        repeats: How many inits overlap in the period that they forecast, and so count as one.
        faulty: The chance that the forecast has other faults, such as local biases.
    """
    within, by_step, by_init, steps, inits = _split_variance(residuals, init, step, repeats)

    # The axes of the grid: the bias's prior, the correlation of the steps, the shared variance.
    contrasts = inits * (steps - 1)
    reach = min(8 / np.sqrt(inits), 6) * np.linspace(-1, 1, 41)
    shared = max(1 - within, 1e-8) * np.exp(np.append(reach, reach[-1] + np.arange(1, 12)))
    apart = shared * (1 - _STEP_CORRELATIONS)
    of_init = shared * _STEP_CORRELATIONS + apart / steps
    log_likelihood = -0.5 * (
        (inits - 1) * np.log(of_init)
        + inits * by_init / of_init
        + contrasts * np.log(apart)
        + inits * steps * by_step / apart
    )
    total = within + shared
    signal = total * EFFECT_SDS[:, None, None] ** 2
    signal[-1] = np.maximum(signal[-1], bias**2)  # a gross bias, as from other units
    uncertain = signal + of_init / inits
    log_posterior = log_likelihood - 0.5 * (np.log(uncertain) + bias**2 / uncertain)
    posterior = np.exp(log_posterior - log_posterior.max())
    log_ratio = 0.5 * np.log(total / max(claimed, 1e-3) ** 2)
    right = np.exp(-0.5 * (log_ratio / _NEARLY_SOUND) ** 2) / (_NEARLY_SOUND * np.sqrt(2 * np.pi))
    wrong = 1 / (np.pi * np.log(2) * (1 + (log_ratio / np.log(2) - 0.25) ** 2))
    unbiased = np.clip(1 - faulty, 0.1, 0.85) * np.exp(-2 * log_ratio**2)  # faults come together
    posterior *= (_BIAS_PRIORS.T @ [unbiased, 1 - unbiased])[:, None] * _CORRELATION_PRIOR
    posterior *= right * _RIGHT_WIDTH + wrong * (1 - _RIGHT_WIDTH)
    # A map need not err together at all, so small shared variances keep much of the prior.
    posterior *= np.gradient(np.log(shared)) * (shared / total) ** 0.25
    posterior /= posterior.sum()

    kept = signal / uncertain
    trust = float((posterior * kept).sum())
    variance = total + kept * of_init / inits + ((kept - trust) * bias) ** 2
    return Overall(trust, _matching_sd(np.sqrt(variance), posterior))


def _matching_sd(sds: Array, chances: Array) -> float:
    """The SD of the normal that has the same 80% interval as this mixture of normals."""
    z, likely = ndtri(0.9), chances > 1e-9
    sds, chances = sds[likely], chances[likely]
    return float(brentq(lambda sd: chances @ (ndtr(z * sd / sds) - 0.9), 0, 2 * sds.max()))


def _split_variance(
    residuals: Array, init: Array, step: Array, repeats: float
) -> tuple[float, float, float, float, float]:
    """Split the variance into that within maps, between an init's steps, and between inits.

    Also return the number of steps of an init, and the number of independent inits.
    """
    maps, of_map = np.unique(init * (step.max() + 1) + step, return_inverse=True)
    of_init = np.unique(init, return_inverse=True)[1]
    residuals = residuals - residuals.mean()
    by_map = (np.bincount(of_map, residuals) / np.bincount(of_map))[of_map]
    counts = np.bincount(of_init)
    means = np.bincount(of_init, residuals) / counts
    parts = np.array([residuals - by_map, by_map - means[of_init], means[of_init]])
    within, by_step, by_init = (parts**2).mean(1) / max(float((residuals**2).mean()), 1e-30)
    # Errors that last from one init to the next repeat each other, as overlapping periods do.
    lasting = max(means[1:] @ means[:-1] / (means @ means + 1e-30) - len(means) ** -0.5, 0)
    inits = counts.sum() ** 2 / (counts @ counts) / max(repeats, (1 + lasting) / (1 - lasting))
    return within, by_step, by_init, len(maps) / len(counts), max(inits, 1)
