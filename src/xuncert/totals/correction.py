"""Calibrate totals against the history's own: shift and stretch their normal scores.

A history holds far fewer totals than cells, and neighbouring zones err together. So each correction
is shrunk by the evidence of the independent totals only, and what is still unknown about the shift
widens the result.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from xuncert.totals.dependence import evenly, recurring_share
from xuncert.totals.distributions import values_at
from xuncert.typing import Array

_PROBITS = np.linspace(-6, 6, 49)
_ZONES_FOR_FREEDOM = 500
_MEAN_SIZE = np.sqrt(2 / np.pi)
"""Of a standard normal value."""
_DOUBT_OF_ONE_INIT = 8
"""The dependence was fitted on that same map, so its totals add little."""
_LIKELY_SMALL = np.array([[0.03, 0.2, 0.6], [0.5, 0.35, 0.15]])
"""The prior of a shift, or of the log of a scale: the SDs of a normal mixture, and their shares."""
_OPEN = np.array([[1.0], [1.0]])
"""That of an extreme's shift. The mean of a sum is right if its cells are; an extreme's is not."""


class Evidence(NamedTuple):
    """How the totals of one past init turned out.

    Attributes:
        scores: `(step, zone)`: the normal score of each outcome among the members.
        shift_variance: That of the scores' mean, if the members are right.
        size_variance: That of their mean size, over its expected value.
    """

    scores: Array
    shift_variance: float
    size_variance: float


def evidence_of(members: Array, outcome: Array, rng: np.random.Generator) -> Evidence:
    """From members `(step, zone, member)`. An outcome that ties gets a score at random."""
    curve, outcome = values_at(np.sort(members), _PROBITS), outcome[..., None]
    slack = 1e-6 * np.abs(curve).max(axis=-1, keepdims=True)
    low, high = (ndtr(_probit_of(curve, outcome + side * slack)) for side in (-1, 1))
    scores = ndtri(low + rng.random(low.shape) * (high - low))
    scores[~(curve[..., -1] > curve[..., 0]) | np.isnan(outcome[..., 0])] = np.nan
    return Evidence(scores, *_null_variances(members[np.isfinite(scores)], rng))


def _null_variances(members: Array, rng: np.random.Generator) -> tuple[float, float]:
    """Take each member in turn as the outcome."""
    if not len(members):
        return np.nan, np.nan
    sample = members[evenly(len(members), _ZONES_FOR_FREEDOM)]
    ranks = np.lexsort((rng.random(sample.shape), sample)).argsort(axis=-1)
    scores = ndtri((ranks + 0.5) / sample.shape[-1])
    shifts, sizes = scores.mean(axis=0), np.abs(scores).mean(axis=0) / _MEAN_SIZE
    return float(shifts.var()), float(sizes.var())


def _probit_of(curve: Array, value: Array) -> Array:
    above = (curve < value).sum(axis=-1, keepdims=True).clip(1, len(_PROBITS) - 1)
    low, high = (np.take_along_axis(curve, k, -1) for k in (above - 1, above))
    with np.errstate(invalid="ignore", divide="ignore"):
        part = np.nan_to_num((value - low) / (high - low)).clip(0, 1)
    return np.asarray(_PROBITS[above - 1] + part * (_PROBITS[1] - _PROBITS[0]))[..., 0]


def fit_correction(
    past: list[Evidence], shape: tuple[int, int], is_extreme: bool
) -> tuple[Array, Array]:
    """The shift and the scale of each `(step, zone)`, from inits in the order of time."""
    past = [each for each in past if np.isfinite(each.scores).any()]
    if not past:
        return np.zeros(shape), np.ones(shape)
    scores = np.stack([each.scores for each in past])
    null = np.mean([each[1:] for each in past], axis=0)
    mean, variance = _mean_and_variance(scores.clip(-3, 3), null[0])
    shift, unknown = _shrunk(mean, variance, _OPEN if is_extreme else _LIKELY_SMALL)
    if len(past) == 1 and not is_extreme:  # one date's weather cannot be told from a lasting fault
        shift = unknown = 0.0
    shifts = shift + _departures(scores.clip(-3, 3))
    sizes = np.abs(scores - shifts) / _MEAN_SIZE
    mean, variance = _mean_and_variance(sizes, null[1] * np.nanmean(sizes) ** 2)
    mean = max(mean, 1e-3)
    doubt = 1 if len(past) > 1 else _DOUBT_OF_ONE_INIT
    log_scale, _ = _shrunk(np.log(mean), doubt * variance / mean**2, _LIKELY_SMALL)
    scales = np.exp(log_scale) * (1 + _departures(sizes / mean)).clip(0.5, 2)
    return shifts, np.sqrt(scales**2 + unknown)


def _mean_and_variance(values: Array, null: float) -> tuple[float, float]:
    """The mean of `(init, ...)`, and its variance: by the inits' scatter, or `null` if larger."""
    means = np.nanmean(values.reshape(len(values), -1), axis=1)
    count, centred = len(means), means - means.mean()
    scatter = centred @ centred / max(count - 1, 1)
    persistence = np.clip(centred[1:] @ centred[:-1] / max(centred @ centred, 1e-12), 0, 0.9)
    independent = max(count * (1 - persistence) / (1 + persistence), 1)
    return float(np.nanmean(values)), float(max(scatter, null, 1e-6) / independent)


def _shrunk(estimate: float, variance: float, prior: Array) -> tuple[float, float]:
    """The posterior mean and variance, under a mixture of normal priors."""
    sds, shares = prior
    total = sds**2 + variance
    log_odds = np.log(shares) - (estimate**2 / total + np.log(total)) / 2
    odds = np.exp(log_odds - log_odds.max())
    odds, kept = odds / odds.sum(), sds**2 / total
    mean = odds @ kept * estimate
    return float(mean), float(odds @ (kept * variance + (kept * estimate - mean) ** 2))


def _departures(values: Array) -> Array:
    """Each step's and each zone's departure from the mean, as far as it recurs in both halves."""
    result, centred = np.zeros(values.shape[1:]), values - np.nanmean(values)
    for axis in (1, 2) if len(values) >= 4 else ():
        halves = []
        for half in np.array_split(centred, 2):
            counts = np.isfinite(half).sum(axis=(0, axis))
            means = np.nansum(half, axis=(0, axis)) / np.maximum(counts, 1)
            halves.append((means - means.sum() / max((counts > 0).sum(), 1)) * (counts > 0))
        result += np.expand_dims(recurring_share(*halves) * (halves[0] + halves[1]) / 2, axis - 1)
    return result
