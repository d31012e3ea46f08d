"""From a memory of errors to the adjustment of a new forecast.

There are two parts. What the history showed about errors that last (`learning.py`) is applied as
it was fitted. And a lasting change, such as a new version of the model, is followed though the
history held none: a running mean is shrunk to nothing while chance explains it, and is applied in
full once chance does not.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from xuncert.calibration.online.memory import (
    CORRECTION,
    ERROR,
    HALF_LIVES,
    SQUARED,
    STANDARDISED,
    WEIGHT,
)
from xuncert.stats.smoothing import Neighbourhoods
from xuncert.typing import Array

_DOUBT = (HALF_LIVES / 10).astype(np.float32)
"""A running mean counts this many cases of no error besides, so that it fades with its weight."""
_ODDS_OF_CHANGE = 1 / 40
_WEEKS, _MONTHS = 2, 3
"""The half-lives over which the map as a whole, and each place, are followed."""
OLDEST = 128
"""In inits. An older memory adjusts nothing."""

SHIFT_TERMS = (
    "last error", "errors of days", "errors of weeks",
    "last error, all steps", "errors of days, all steps",
    "last correction", "last correction, all steps",
    "last error nearby", "errors of days nearby", "errors of weeks nearby",
    "last error of the map", "errors of days of the map", "errors of weeks of the map",
)  # fmt: skip
_ABSOLUTE, _CORRECTIONS = 7, slice(5, 7)
"""The first terms are on the fitting scale, and the others are standardised."""
WIDTH_TERMS = ("size of days", "size of weeks", "size of days of the map")


class Adjustment(NamedTuple):
    """How to move and stretch calibrated quantiles, on the fitting scale.

    Their centre moves by `shift + per_sd * sd + per_correction * correction`, where the last two
    are as in `Errors`. Their distances from it are multiplied by `1 + stretch`.
    """

    shift: Array
    per_sd: Array
    per_correction: Array
    stretch: Array


class Features(NamedTuple):
    """What a memory says about each `(..., step, place)`. The first axis of each lists terms.

    Attributes:
        means: `SHIFT_TERMS`.
        presence: For the two corrections: 1 where the memory has a fresh one, and 0 where none.
        sizes: `WIDTH_TERMS`, as logs.
    """

    means: Array
    presence: Array
    sizes: Array

    def design(self, sd: Array, correction: Array) -> Array:
        """The terms of the standardised shift of cases with this spread and correction."""
        terms = self.means.copy()
        terms[_CORRECTIONS] -= self.presence * correction
        terms[:_ABSOLUTE] /= sd
        return terms


class Usual(NamedTuple):
    """The history's held-out standardised errors, and their squares: each part is `(2, step)`.

    Attributes:
        mean: Over all cases.
        shared: The variance of the part that a whole map shares.
        own: The variance of the rest.
        repeats: How many inits in a row tell as much as one.
        inits: How many there were.
    """

    mean: Array
    shared: Array
    own: Array
    repeats: Array
    inits: Array

    def variance(self, places: Array) -> Array:
        """Of the mean of one map with outcomes at this many places."""
        return np.asarray(self.shared + self.own / np.maximum(places, 1))


class Lessons(NamedTuple):
    """What recent errors say, at a few ages of the memory. Nothing, beyond the last.

    Attributes:
        ages: In inits, from the latest outcome to the forecast's init.
        shift: `(age, step, term)`, for `SHIFT_TERMS`.
        width: `(age, step, 1 + term)`: the stretch's constant, and its slopes on `WIDTH_TERMS`.
    """

    ages: Array
    shift: Array
    width: Array

    def at(self, age: float) -> tuple[Array, Array]:
        weights = [np.interp(age, self.ages, each) for each in np.eye(len(self.ages))]
        shift, width = (np.tensordot(weights, each, 1).astype(np.float32) for each in self[1:])
        return shift, width


def features_of(sums: Array, neighbours: Neighbourhoods) -> Features:
    """From `(half-life, sum, ..., step, place)` sums."""
    pooled = sums[:_MONTHS].sum(-2, keepdims=True)
    places = np.maximum((pooled[-1, WEIGHT] > 0).sum(-1, keepdims=True), 1)
    whole = pooled.sum(-1, keepdims=True) / places.astype(np.float32)

    def mean(of: Array, half_life: int, name: int, usual: float = 0) -> Array:
        doubt = _DOUBT[half_life]
        return np.asarray((of[half_life, name] + doubt * usual) / (of[half_life, WEIGHT] + doubt))

    def stacked(*terms: Array) -> Array:
        return np.stack([np.broadcast_to(term, sums.shape[2:]) for term in terms])

    nearby = neighbours.sums(pooled[:, [WEIGHT, WEIGHT, STANDARDISED]], 1)
    means = stacked(
        *(mean(sums, k, ERROR) for k in range(3)),
        *(mean(pooled, k, ERROR) for k in range(2)),
        *(mean(of, 0, CORRECTION) for of in (sums, pooled)),
        *(mean(of, k, STANDARDISED) for of in (nearby, whole) for k in range(3)),
    )
    squares = stacked(
        *(mean(of, k, SQUARED, 1) for of, k in ((pooled, 1), (pooled, 2), (whole, 1)))
    )
    return Features(
        means, stacked(*(mean(of, 0, WEIGHT) for of in (sums, pooled))), np.log(squares) / 2
    )


def adjust(
    sums: Array, age: float, lessons: Lessons, usual: Usual, neighbours: Neighbourhoods
) -> Adjustment:
    """The adjustment of each `(step, place)` of a forecast that is `age` inits after the memory."""
    shift, width = lessons.at(age)
    parts = np.zeros((len(Adjustment._fields), *sums.shape[2:]), np.float32)
    if shift.any() or width.any():
        means, presence, sizes = features_of(sums, neighbours)
        weighted = means * shift.T[..., None]
        parts[0], parts[1] = weighted[:_ABSOLUTE].sum(0), weighted[_ABSOLUTE:].sum(0)
        parts[2] = -(presence * shift.T[_CORRECTIONS, :, None]).sum(0)
        # What recent errors explain narrows the intervals, but only where there are some.
        stretch = width[:, :1] + (sizes * width.T[1:, :, None]).sum(0)
        fresh = sums[1, WEIGHT].sum(0) / (sums[1, WEIGHT].sum(0) + _DOUBT[0])
        parts[3] = fresh * stretch.clip(np.maximum(width[:, :1] + 1, 0.1) / 3 - 1, 2)
    followed = shift.sum(1) - shift[:, _CORRECTIONS].sum(1), width[:, 1:].sum(1)
    left = (1 - np.clip(followed, 0, 1)[..., None]) * (1 - age / OLDEST)
    change, log_widening = _lasting_change(sums, usual)
    parts[1] += left[0] * change
    parts[3] = (1 + parts[3]) * np.exp(left[1] * log_widening) - 1
    return Adjustment(*parts)


def _lasting_change(sums: Array, usual: Usual) -> tuple[Array, Array]:
    """The standardised shift and the log of the widening that chance does not explain."""

    def running_mean(of: Array, half_life: int) -> tuple[Array, Array]:
        """Of the errors and their squares; and its variance, per variance of one init."""
        weight = of[WEIGHT] + _DOUBT[half_life]
        filled = np.minimum(of[WEIGHT] * (1 - 0.5 ** (1 / HALF_LIVES[half_life])), 1)
        means = (of[[STANDARDISED, SQUARED]] - usual.mean[..., None] * of[WEIGHT]) / weight
        return means, of[WEIGHT] * (1 - filled / 2) / weight**2 + 1e-12

    def beyond_chance(mean: Array, variance: Array) -> Array:
        return np.asarray(mean * expit(mean**2 / (2 * variance) + np.log(_ODDS_OF_CHANGE)))

    places = (sums[_WEEKS, WEIGHT] > 0).sum(-1)
    whole = sums[_WEEKS:].sum(-1, keepdims=True) / np.maximum(places, 1)[:, None]
    (mean, square), share = running_mean(whole[0], _WEEKS)
    noise = (usual.variance(places) * usual.repeats)[..., None] * share
    of_weeks = running_mean(sums[_WEEKS], _WEEKS)[0][0] - mean
    (local, _), share = running_mean(sums[_MONTHS], _MONTHS)
    local -= running_mean(whole[1], _MONTHS)[0][0] * (sums[_MONTHS, WEIGHT] > 0)
    local = beyond_chance(local, (usual.own * usual.repeats)[0, :, None] * share + 1e-12)

    # The errors' variance, less what the two shifts take away.
    explained = (local * (2 * of_weeks - local)).sum(-1, keepdims=True)
    explained /= np.maximum(places, 1)[:, None]
    spread = np.maximum(1 + (square - mean**2 - explained) / usual.mean[1, :, None], 0.01)
    log_widening = beyond_chance(np.log(spread), noise[1] / usual.mean[1, :, None] ** 2) / 2
    return beyond_chance(mean, noise[0]) + local, log_widening
