"""Fit what the latest known errors say about the next ones, by their age and the step.

The history's held-out errors are replayed in time order. At each init, the memory of that moment
gives the terms of a regression on the errors that followed. An older memory is that of an earlier
init. The coefficients are shrunk by their evidence, so independent errors teach nothing.
"""

import numpy as np
from scipy.special import erf

from xuncert.calibration.online.clock import Times
from xuncert.calibration.online.following import (
    SHIFT_TERMS,
    WIDTH_TERMS,
    Features,
    Lessons,
    Usual,
    features_of,
)
from xuncert.calibration.online.memory import Errors, Memory, outcomes_due
from xuncert.stats.ridge import CrossFit, Prior
from xuncert.stats.smoothing import Neighbourhoods
from xuncert.typing import Array

_LAGS = (0, 1, 3, 7, 15, 31)
"""The ages that are fitted, in inits."""
_FOLDS, _BLOCKS = 8, 8
_NEGLIGIBLE = 0.05
"""A smaller effect than this share of the errors' size is not kept, nor is any at a greater age."""


def no_lessons(steps: int) -> Lessons:
    terms = len(SHIFT_TERMS), 1 + len(WIDTH_TERMS)
    return Lessons(np.zeros(1), *(np.zeros((1, steps, count)) for count in terms))


def learn(
    errors: Errors,
    times: Times,
    spacing: float,
    delay: float,
    neighbours: Neighbourhoods,
    runs: Array,
) -> Lessons:
    """Fit the lessons on `(init, step, place)` errors, with the inits in time order.

    The steps of one of the `runs` share their coefficients.
    """
    inits, steps, places = errors.error.shape
    memory, terms = Memory(steps, places, spacing, np.zeros(steps)), errors.terms()
    sums, latest = np.empty((inits, *memory.sums.shape), np.float32), np.empty(inits)
    has_outcomes = terms[0].any(-1)
    for init, due in outcomes_due(times.issued, times.valid + delay):
        for case in (case for case in due if has_outcomes[case]):
            memory.add(times.valid[case], case[1], terms[:, *case])
        sums[init], latest[init] = memory.sums, memory.latest
    features = features_of(np.moveaxis(sums, 0, 2), neighbours)

    found: list[tuple[float, Array, Array]] = []
    first, nothing = int(np.isinf(latest).sum()), no_lessons(steps)
    for lag in (lag for lag in _LAGS if first + lag < inits / 2):
        then, now = slice(first, inits - lag), slice(first + lag, None)
        old, new = Features(*(f[:, then] for f in features)), Errors(*(e[now] for e in errors))
        age = float(np.median(times.issued[now] - latest[then])) / spacing
        if (lesson := _fit_one_age(old, new, runs)) is None:
            break
        found.append((age, *lesson))
    if not found:
        return nothing
    found.append((2 * found[-1][0] + 2, nothing.shift[0], nothing.width[0]))
    return Lessons(*map(np.array, zip(*found, strict=True)))


def _fit_one_age(features: Features, errors: Errors, runs: Array) -> tuple[Array, Array] | None:
    known = np.isfinite(errors.error)
    init, step, _ = np.nonzero(known)
    z, sd = (errors.error / errors.sd)[known].clip(-20, 20), errors.sd[known]
    if len(z) < _FOLDS:
        return None
    cluster = runs[step] * _FOLDS * _BLOCKS + init * _FOLDS * _BLOCKS // len(known)
    weights = np.sqrt(sd / (np.bincount(step, sd) / np.bincount(step).clip(1))[step])
    terms = features.design(errors.sd, errors.correction)[:, known].T.clip(-20, 20)
    shift, explained = _regress(terms, z, weights, cluster, int(runs[-1]) + 1, is_robust=True)
    hidden = errors.hidden[known]
    absolute = _mean_absolute(z, hidden)
    usual = absolute.mean() + 1e-30
    if np.abs(explained).mean() < _NEGLIGIBLE * usual:
        shift, explained = 0 * shift, 0 * explained

    left, sizes = _mean_absolute(z - explained, hidden) / usual + 1e-30, features.sizes[:, known].T
    run, count = runs[step], len(shift)
    before, after = (np.bincount(run, each, count) + 1e-30 for each in (absolute / usual, left))
    factor, centre = np.minimum(after / before, 1), sizes.mean(0)
    target = (
        left / left.mean() - (after / np.bincount(run, minlength=count).clip(1))[run] / left.mean()
    )
    slopes, varied = _regress(
        sizes - centre, target.clip(max=4), weights, cluster, count, is_robust=False
    )
    if np.abs(varied).mean() < _NEGLIGIBLE:
        slopes = 0 * slopes
    if not shift.any() and not slopes.any():
        return None
    width = factor[:, None] * np.column_stack([1 - slopes @ centre, slopes])
    width[:, 0] -= 1
    return shift[runs], width[runs]


def _mean_absolute(mean: Array, variance: Array) -> Array:
    """Of a normal variable."""
    sd = np.sqrt(variance) + 1e-9
    ratio = mean / sd
    return np.asarray(
        mean * erf(ratio / np.sqrt(2)) + sd * np.sqrt(2 / np.pi * np.exp(-(ratio**2)))
    )


def _regress(
    terms: Array, target: Array, weights: Array, cluster: Array, runs: int, is_robust: bool
) -> tuple[Array, Array]:
    """The coefficients per run of steps, and the out-of-fold predictions. There is no constant."""
    order = np.argsort(cluster, kind="stable")
    matrix = np.column_stack([np.ones(len(target)), terms])[order]
    target, weights, cluster = target[order], weights[order], cluster[order]
    run, fold = np.divmod(cluster // _BLOCKS, _FOLDS)
    edges = np.searchsorted(cluster, np.arange(runs * _FOLDS + 1) * _BLOCKS)[1:-1]
    count = matrix.shape[1]
    odds = np.append(0.0, np.ones(count - 1))
    # Held-out errors add up to about 0, so past ones seem to foretell their opposite. That would
    # not hold for new ones, and so no coefficient may be negative.
    fit = CrossFit(runs, _FOLDS, Prior(np.arange(count), odds, np.ones(count, bool)))
    predicted = np.zeros(len(target))
    for _ in range(4):
        left = target - predicted
        noise = float(np.abs(left).mean()) + 1e-6
        weight = weights / np.sqrt(1 + (left / noise) ** 2) if is_robust else weights
        rows = np.split(matrix * np.sqrt(weight)[:, None], edges)
        gram = np.array([each.T @ each for each in rows]).reshape(runs, _FOLDS, count, count)
        scores = [
            np.bincount(cluster, each * weight * left, runs * _FOLDS * _BLOCKS) for each in matrix.T
        ]
        fit.improve(gram, np.transpose(scores).reshape(runs, _FOLDS, _BLOCKS, count), noise, 0.1)
        predicted = np.einsum("ik,ik->i", matrix, fit.coefficients[fold, run])
    return fit.coefficients[-1, :, 1:], predicted[np.argsort(order)]


def summarise(errors: Errors, init: Array, step: Array, steps: int) -> Usual:
    """Describe a sample of errors. `init` is each case's rank in time."""
    parts = np.zeros((len(Usual._fields), 2, steps))
    order, (z, squared) = np.argsort(step, kind="stable"), errors.moments()
    for s, cases in enumerate(np.split(order, np.searchsorted(step[order], np.arange(1, steps)))):
        _, maps, counts = np.unique(init[cases], return_inverse=True, return_counts=True)
        for k, values in enumerate((z[cases], squared[cases])):
            parts[:, k, s] = (
                _summarise_step(values, maps, counts) if len(cases) else (k, 1, 0, 1, 0)
            )
    parts[0, 1] = np.maximum(parts[0, 1], 1e-3)
    return Usual(*parts)


def _summarise_step(values: Array, maps: Array, counts: Array) -> tuple[float, ...]:
    means, inits = np.bincount(maps, values) / counts, len(counts)
    own = ((values - means[maps]) ** 2).sum() / max(len(values) - inits, 1)
    means = means - means.mean()
    # One more init, of a map that errs as one, guards against a few that agree by chance.
    between = (means @ means + (values.var() + 1e-6) / inits) / max(inits - 1, 1)
    shared = max(between - own * np.mean(1 / counts), 0)
    return values.mean(), shared, own, _count_repeats(means), inits


def _count_repeats(anomalies: Array) -> float:
    """How many values in a row tell as much as one.

    The correlation of neighbours misses a slow swing under noise, such as the season's. The means
    of longer runs show it, if they differ by more than two standard errors over what chance gives.
    """
    count, squares = len(anomalies), anomalies @ anomalies + 1e-30
    lasting = np.clip(anomalies[1:] @ anomalies[:-1] / squares + 1 / count, 0, 0.9)
    repeats = (1 + lasting) / (1 - lasting)
    runs = np.array_split(anomalies, min(count, int(np.sqrt(count)) + 1))
    by_run = sum(run.sum() ** 2 / len(run) for run in runs) / (freedom := max(len(runs) - 1, 1))
    return float(max(repeats, by_run * count / squares - 2 * repeats * np.sqrt(2 / freedom)))
