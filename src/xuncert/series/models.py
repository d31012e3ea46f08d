"""The built-in models: regressions on level, trend and season, with a persisting residual.

A candidate is a least-squares fit to the series so far, plus a share of its latest residuals. The
candidates are backtested on each place's own past, and weighted by their errors at each lead. A
*trial* is one such backtest. Nothing after an init, and nothing from another place, enters the
init's forecast.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr

from xuncert.blocks import map_cases
from xuncert.series.schedule import LEAST_VALUES, Schedule
from xuncert.stats.jit import inline, kernel
from xuncert.typing import Array


class _Fit(NamedTuple):
    """A regression beside the level. Sample i has the weight `i ** recency`.

    `odds` is its weight before any trial. The plain line has the most: where there is no trend it
    costs little, and where there is one, the fits without it miss by far at long leads.
    """

    trend: bool = False
    season: bool = False
    recency: int = 0
    odds: float = 1


class _Model(NamedTuple):
    """Each of `fits` with each of `residuals` is a candidate.

    Attributes:
        fits: A seasonal fit comes right after the plain one that stands in for its first cycle.
        residuals: Pairs of a position in `_MEMORIES`, and the share of that residual that persists.
    """

    fits: tuple[_Fit, ...]
    residuals: tuple[tuple[int, float], ...] = ((0, 0.0),)


_MEMORIES = (1.0, 4.0, 16.0)
"""The latest residual is averaged over about so many samples."""
MODELS = {
    "auto": _Model(
        tuple(
            _Fit(trend, season, recency, odds)
            for trend, recency, odds in ((False, 0, 1), (True, 0, 3), (True, 2, 1))
            for season in (False, True)
        ),
        ((0, 0.0), (0, 1 / 3), (0, 2 / 3), (0, 1.0), (1, 0.5), (1, 1.0), (2, 1.0)),
    ),
    "climatology": _Model((_Fit(), _Fit(season=True))),
    "persistence": _Model((_Fit(),), ((0, 1.0),)),
    "trend": _Model((_Fit(trend=True),)),
}

_TERMS = 8
"""The level, the trend, and a cosine and a sine for each of up to three periods."""
_VAGUE, _HARMONIC = 1e6, 4.0
"""Prior variances, in units of the noise: none to speak of, and a light ridge penalty."""
_LEADS = np.unique([base * 2**k for base in (1, 3) for k in range(24)])
"""The leads, in samples, at which the candidates are tried: 1, 2, 3, 4, 6, 8, 12 and so on."""
_TRIALS_PER_LEAD = 4
"""So many trials start within the length of one."""
_LEAST_GROWTH = 0.3, 0.7
"""Past the leads that were tried, the error grows as the lead to the power that it did before,
but at least the first of these if it is all noise, and the second if all of it builds up."""


class _Setup(NamedTuple):
    """What all places share.

    Attributes:
        times, terms: Of each sample: its time, and the regression's terms.
        inits: The positions of the inits among the samples, ascending.
        targets, target_terms: The same as `times` and `terms`, along (init, step). Steps ascend.
        priors: The prior variance of each fit's terms. 0 leaves a term out.
        recency: Of each fit.
        waits: The span of time that each fit needs before it is used.
        memories, shares: Of each persisting residual.
        odds: Of each candidate.
        first_fit: The fits before it only stand in for others.
    """

    times: Array
    terms: Array
    inits: Array
    targets: Array
    target_terms: Array
    priors: Array
    recency: Array
    waits: Array
    memories: Array
    shares: Array
    odds: Array
    first_fit: int


def mean_and_sd(
    series: xr.DataArray, schedule: Schedule, targets: Array, model: str
) -> tuple[xr.Variable, xr.Variable]:
    """The forecast from each init to each of its `targets`, and the SD of its error."""
    fits, residuals = MODELS[model]
    has_season = bool(schedule.periods)
    fits = tuple(fit for fit in fits if has_season or not fit.season)
    harmonics = np.arange(_TERMS - 2) < 2 * len(schedule.periods)
    first_fit = int(model == "climatology" and has_season)
    priors = [[_VAGUE, _VAGUE * fit.trend, *(_HARMONIC * fit.season * harmonics)] for fit in fits]
    setup = _Setup(
        times=schedule.times,
        terms=_terms(schedule.times, schedule),
        inits=schedule.inits,
        targets=np.ascontiguousarray(targets),
        target_terms=_terms(targets, schedule),
        priors=np.array(priors),
        recency=np.array([fit.recency for fit in fits]),
        waits=np.array([schedule.periods[0] if fit.season else 0.0 for fit in fits]),
        memories=np.array([memory for memory, _ in residuals]),
        shares=np.array([share for _, share in residuals]),
        odds=np.repeat([float(fit.odds) for fit in fits[first_fit:]], len(residuals)),
        first_fit=first_fit,
    )
    rows = map_cases(
        partial(_fill, setup),
        xr.DataArray(series.variable),
        dtype=series.dtype,
        core=("time",),
        out_core={"field": 2 * targets.size},
    )
    dims = (*rows.dims[:-1], "init", "step")
    both = rows.data.reshape(*rows.shape[:-1], 2, *targets.shape)
    return xr.Variable(dims, both[..., 0, :, :]), xr.Variable(dims, both[..., 1, :, :])


def _terms(times: Array, schedule: Schedule) -> Array:
    terms = np.zeros((*times.shape, _TERMS))
    terms[..., 0], terms[..., 1] = 1, times / schedule.first_spacing
    for k, period in enumerate(schedule.periods, 1):
        angle = 2 * np.pi * times / period
        terms[..., 2 * k], terms[..., 2 * k + 1] = np.cos(angle), np.sin(angle)
    return terms


def _fill(setup: _Setup, values: Array, out: Array) -> None:
    _forecast_places(values, setup, out.reshape(len(out), 2, *setup.targets.shape))


@kernel
def _forecast_places(values: Array, setup: _Setup, out: Array) -> None:
    """A place's gaps are left out of its series, which then merely has uneven dates."""
    shape = values.shape[1], len(setup.priors)
    gains, coefficients = np.empty((*shape, _TERMS)), np.empty((*shape, _TERMS))
    residuals = np.empty((*shape, len(_MEMORIES)))
    known = np.empty(0, np.intp)
    times, terms = setup.times[known], setup.terms[known]
    for place in range(len(values)):
        out[place] = np.nan
        own = np.flatnonzero(np.isfinite(values[place]))
        if len(own) < LEAST_VALUES:
            continue
        if not np.array_equal(own, known):  # the gains depend on the dates alone
            known, times, terms = own, setup.times[own], setup.terms[own]
            terms[:, 1] -= terms[0, 1]
            _gains(terms, setup, gains)
        y = values[place][known].astype(np.float64)
        first = y[0]
        y -= first
        _fit(y, times, terms, gains, setup, coefficients, residuals)
        _forecast(y, known, times, terms, coefficients, residuals, setup, out[place])
        out[place, 0] += first


@kernel
def _gains(terms: Array, setup: _Setup, gains: Array) -> None:
    """How far each sample's error moves each fit's coefficients, by recursive least squares."""
    pull = np.empty(_TERMS)
    for fit in range(len(setup.priors)):
        covariance = np.diag(setup.priors[fit])
        size = np.flatnonzero(setup.priors[fit])[-1] + 1
        gains[:, fit] = 0
        for i in range(len(terms)):
            variance = 1 / (i + 1.0) ** setup.recency[fit]
            for a in range(size):
                pull[a] = _dot(covariance[a], terms[i])
                variance += pull[a] * terms[i, a]
            for a in range(size):
                gains[i, fit, a] = pull[a] / variance
                for b in range(size):
                    covariance[a, b] -= pull[a] * pull[b] / variance


@kernel
def _fit(
    y: Array, times: Array, terms: Array, gains: Array, setup: _Setup,
    coefficients: Array, residuals: Array,
) -> None:  # fmt: skip
    """Each fit's coefficients and latest residuals, as they were after each sample."""
    current = np.zeros((len(setup.priors), _TERMS))
    recent_y, recent_terms = np.zeros(len(_MEMORIES)), np.zeros((len(_MEMORIES), _TERMS))
    for i in range(len(y)):
        for m, memory in enumerate(_MEMORIES):
            rate = 1 / min(memory, i + 1)
            recent_y[m] += rate * (y[i] - recent_y[m])
            for a in range(_TERMS):
                recent_terms[m, a] += rate * (terms[i, a] - recent_terms[m, a])
        for fit in range(len(current)):
            error = y[i] - _dot(current[fit], terms[i])
            used = fit if times[i] - times[0] >= setup.waits[fit] else fit - 1
            for a in range(_TERMS):
                current[fit, a] += gains[i, fit, a] * error
                coefficients[i, fit, a] = current[used, a]
            for m in range(len(_MEMORIES)):
                residuals[i, fit, m] = recent_y[m] - _dot(current[used], recent_terms[m])


@kernel
def _forecast(
    y: Array, known: Array, times: Array, terms: Array, coefficients: Array, residuals: Array,
    setup: _Setup, out: Array,
) -> None:  # fmt: skip
    """Go through the inits in order. A lead's trials are brought up to date when it is needed."""
    count = len(setup.odds)
    leads = _LEADS[: np.searchsorted(_LEADS, len(y))]
    squares, totals = np.zeros((len(leads), count)), np.zeros(len(leads))
    origins = np.maximum(leads, LEAST_VALUES - 2)  # no trial reaches farther than its fit is long
    candidates, weights, target = np.empty(count), np.empty(count), np.empty(_TERMS)

    def catch_up(k: int, now: int) -> None:
        while origins[k] + leads[k] <= now:
            origin, later = origins[k], origins[k] + leads[k]
            _predict(coefficients[origin], residuals[origin], terms[later], setup, candidates)
            for c in range(count):  # a later trial counts more: its fit is more like today's
                squares[k, c] += origin * (candidates[c] - y[later]) ** 2
            totals[k] += origin
            origins[k] += max(1, leads[k] // _TRIALS_PER_LEAD)

    def best(k: int) -> float:
        return float(squares[k].min() / totals[k])

    for i, init in enumerate(setup.inits):
        now = np.searchsorted(known, init, "right") - 1
        if now < LEAST_VALUES - 1:
            continue
        longest = np.searchsorted(leads, now / 3, "right") - 1
        widest = 0.0
        for step in range(setup.targets.shape[1]):
            lead = (setup.targets[i, step] - times[now]) * now / (times[now] - times[0])
            k = min(np.searchsorted(leads, lead / 1.2), longest)
            catch_up(0, now)
            catch_up(k, now)
            # Trials overlap, but share only the part of their error that builds up with the lead.
            shared = 1 - best(0) / best(k) if best(k) > best(0) else 0.0
            trials = (now + 1 - leads[k] - max(leads[k], LEAST_VALUES - 2)) / leads[k]
            trials /= max(shared, 1 / min(leads[k], 2 * _TRIALS_PER_LEAD))
            variance = _weigh(squares[k], trials, setup.odds, weights) / totals[k]
            if lead > 1.2 * leads[k]:
                power, shorter = 0.5, max(k - 3, 0)  # a random walk's, if only one lead was tried
                if k:
                    catch_up(shorter, now)
                    seen = math.log(best(k) / best(shorter)) / math.log(leads[k] / leads[shorter])
                    least = _LEAST_GROWTH[0] + shared * (_LEAST_GROWTH[1] - _LEAST_GROWTH[0])
                    power = min(seen / 2, 1.0) if seen / 2 > least else least
                variance *= (lead / leads[k]) ** (2 * power)
            target[:] = setup.target_terms[i, step]
            target[1] -= setup.terms[known[0], 1]
            _predict(coefficients[now], residuals[now], target, setup, candidates)
            out[0, i, step] = np.sum(weights * candidates)
            # Few trials leave the variance itself in doubt, as in Student's t.
            sd = math.sqrt(variance * (1 + 1.5 / trials))
            if setup.targets[i, step] > setup.times[init]:  # it is a step, not a change's origin
                widest = max(widest, sd)
            # A lead this long has about one trial, which may have been lucky.
            out[1, i, step] = widest if lead > now / 3 else sd


@inline
def _predict(
    coefficients: Array, residuals: Array, terms: Array, setup: _Setup, candidates: Array
) -> None:
    c = 0
    for fit in range(setup.first_fit, len(coefficients)):
        fitted = _dot(coefficients[fit], terms)
        for r in range(len(setup.shares)):
            candidates[c] = fitted + setup.shares[r] * residuals[fit, setup.memories[r]]
            c += 1


@inline
def _weigh(squares: Array, trials: float, odds: Array, weights: Array) -> float:
    """Weigh the candidates by their likelihood over independent trials. Returns the mean square."""
    least, total, mean = squares.min(), 0.0, 0.0
    for c in range(len(squares)):
        weights[c] = (least / squares[c]) ** (trials / 2) if squares[c] > least else 1.0
        weights[c] *= odds[c]
        total += weights[c]
    for c in range(len(squares)):
        weights[c] /= total
        mean += weights[c] * squares[c]
    return mean


@inline
def _dot(first: Array, second: Array) -> float:
    total = 0.0
    for a in range(_TERMS):
        total += first[a] * second[a]
    return total
