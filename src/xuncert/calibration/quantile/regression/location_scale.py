"""Fit the shift and the size of the errors: a censored logistic regression with varying scale.

The logistic loss is quadratic for small errors and linear for large ones, so outliers weigh
little. An outcome on a bound, such as a dry day, says only that the value was at or beyond it
(Messner, Mayr, Wilks and Zeileis 2014). Values are in each step's unit, from `Scaling`.
"""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import erfcx, expit, log_expit

from xuncert.calibration.online.memory import FARTHEST, Errors
from xuncert.calibration.quantile.regression.design_matrix import Design
from xuncert.calibration.quantile.regression.subsample import BLOCKS
from xuncert.calibration.quantile.regression.summary import Summary
from xuncert.calibration.quantile.regression.terms import (
    ANOMALY,
    CONSTANT,
    SPREAD,
    Term,
    relative_spread,
)
from xuncert.stats.ridge import CrossFit, Prior
from xuncert.typing import Array

SIZE_FLOOR = 0.15
"""The least size, as a share of the mean size. It is lower where the raw spread is small."""
_ODDS_IN_SIZE = {"neighbouring cells": (1.0, 1.0)}
_ODDS_IN_SHIFT = _ODDS_IN_SIZE | {
    "drift": (1.0, 0.4),
    "local drift": (0.2, 0.0),
    SPREAD.group: (0.2, 0.0),
}
"""`Prior.odds` and `Prior.with_faults` of the groups that need more evidence. Neighbours take time
to apply, slow swings pass for a drift, and a bias seldom follows the spread."""
_NEGLIGIBLE = 0.01
"""A group of terms with less effect than this is dropped, so that applying need not compute it.
The terms that take a map, or its neighbourhoods, cost the most and need three times as much."""
_SIZE_PER_SD = np.sqrt(2 / np.pi)
"""A normal distribution's mean absolute deviation, in SDs."""
_SIZE_PER_SCALE = 2 * np.log(2)
"""A logistic distribution's mean absolute deviation, in units of its scale parameter."""


class Regression:
    """One linear predictor, on columns that are centred within each run of steps."""

    def __init__(
        self,
        design: Design,
        columns: Mapping[Term, Array],
        odds_by_group: Mapping[str, tuple[float, float]],
    ) -> None:
        self._design, cases = design, design.cases
        varied = {term: column for term, column in columns.items() if np.ptp(column) > 1e-6}
        self.terms = [CONSTANT, *varied]
        self._centres = np.array([design.mean_by_run(c) for c in varied.values()])
        self._matrix = np.ones((len(cases.step), len(self.terms)), order="F")
        for k, column in enumerate(varied.values()):
            self._matrix[:, k + 1] = column - self._centres[k][cases.step]
        self._matrix = np.ascontiguousarray(self._matrix)
        self._expected = np.zeros(len(self.terms))

        # A part is the cases of one run of steps and one fold. They lie next to each other.
        self._shape = int(design.runs[-1]) + 1, design.folds
        part = design.runs[cases.step] * design.folds + cases.fold
        edges = np.searchsorted(part, np.arange(np.prod(self._shape) + 1))
        self._parts = [slice(*pair) for pair in itertools.pairwise(edges)]
        self._clusters = csr_array(
            (np.ones(len(part)), (part * BLOCKS + cases.block, np.arange(len(part)))),
            (len(self._parts) * BLOCKS, len(part)),
        )

        self._groups = np.unique([term.group for term in self.terms], return_inverse=True)[1]
        # The longer the history, the more of the effects that are real but small it can show.
        usual = np.clip(design.length, 1, 10), 1.0
        by_term = (odds_by_group.get(term.group, usual) for term in varied)
        odds, with_faults = np.transpose([(np.inf, 1.0), *by_term])
        positive = np.array([term.positive for term in self.terms])
        prior = Prior(self._groups, odds, positive, design.fold_repeats, with_faults)
        self._fit = CrossFit(*self._shape, prior)

    @property
    def overall(self) -> Array:
        """The constant that all steps share: without each fold in turn, and then with all."""
        return self._fit.shared[:, 0]

    @property
    def faulty(self) -> float:
        return self._fit.faulty

    def expect(self, term: Term, coefficient: float) -> None:
        """Shrink the term's coefficient towards this value, and not towards 0."""
        if term in self.terms:
            self._expected[self.terms.index(term)] = coefficient

    def improve(self, gradient: Array, curvature: Array, noise: float, faulty: float) -> None:
        """Take a Newton step, from each case's derivatives of the loss at its held-out value."""
        weighted = self._matrix * np.sqrt(curvature)[:, None]
        gram = np.array([weighted[part].T @ weighted[part] for part in self._parts])
        clusters = self._clusters.copy()
        clusters.data = gradient[clusters.indices]
        sums = (clusters @ self._matrix).reshape(*self._shape, BLOCKS, -1)
        self._fit.improve(gram.reshape(*self._shape, *gram.shape[1:]), sums, noise, faulty)

    def predict(self) -> Array:
        """Each case's value, from coefficients that were fitted without its fold."""
        held_out = (self._fit.coefficients[:-1] + self._expected).swapaxes(0, 1)
        pairs = zip(self._parts, held_out.reshape(len(self._parts), -1), strict=True)
        return np.concatenate([self._matrix[part] @ row for part, row in pairs])

    def coefficients(self, noise: float) -> tuple[dict[Term, Array], dict[str, Array]]:
        """Each term's coefficient per step, and each group's root mean square effect per step."""
        found = self._fit.coefficients[-1][self._design.runs] + self._expected
        step = self._design.cases.step
        terms, effects = {CONSTANT: found[:, 0].copy()}, {}
        for group in np.unique(self._groups[1:]):
            members = np.flatnonzero(self._groups == group)
            effect = np.einsum("ik,ik->i", self._matrix[:, members], found[:, members][step])
            rms = np.sqrt(self._design.mean_by_run(effect**2))
            name = self.terms[members[0]].group
            cost = 3 if name.startswith(("local", "neighbouring")) else 1
            if rms.max() > cost * _NEGLIGIBLE * noise:
                effects[name] = rms
                terms |= {self.terms[k]: found[:, k] for k in members}
                terms[CONSTANT] -= (found[:, members] * self._centres[members - 1].T).sum(1)
        return terms, effects


class Outcomes(NamedTuple):
    """Each case's error, and its side: -1 on the lower bound, 1 on the upper, and otherwise 0."""

    error: Array
    side: Array

    def derivatives(self, shift: Array, size: Array) -> tuple[Array, Array]:
        """Minus the loss's gradient in the shift, and its curvature."""
        scale = size / _SIZE_PER_SCALE
        z = (self.error - shift) / scale
        gradient = np.tanh(z / 2)
        curvature = (1 - gradient**2) / 2
        # The gradient's own curvature vanishes at outliers, which would make Newton's step wild.
        inside = self.side == 0
        usual = max(float(curvature[inside].mean()), 0.1) if inside.any() else 1 / 3
        gradient = np.where(inside, gradient, (gradient + self.side) / 2)
        return gradient, usual * self.information(shift, size) / scale

    def information(self, shift: Array, size: Array) -> Array:
        """A case's information as a share of an uncensored one's: little, far past a bound."""
        share = np.ones(len(shift))
        for side in (-1, 1):
            if (on_bound := self.side == side).any():
                z = side * (shift - self.error)[on_bound] * _SIZE_PER_SCALE / size[on_bound]
                share[on_bound] = np.maximum(2 * expit(-z), 0.05).clip(max=1)
        return share

    def residuals(self, shift: Array, size: Array) -> tuple[Array, Array]:
        """The residuals and their absolute values; on a bound, the expected values of both."""
        residuals = self.error - shift
        absolute, on_bound = np.abs(residuals), np.flatnonzero(self.side)
        scale, side = size[on_bound] / _SIZE_PER_SCALE, self.side[on_bound]
        z = np.minimum(side * residuals[on_bound] / scale, 30)
        beyond = np.abs(z) * expit(-np.abs(z)) - log_expit(np.abs(z))
        scale = scale / expit(-z)
        residuals[on_bound] = side * scale * beyond
        absolute[on_bound] = scale * np.where(z > 0, beyond, _SIZE_PER_SCALE - beyond)
        return residuals, absolute

    def log_likelihood(self, shift: Array, size: Array) -> Array:
        z = (self.error - shift) * _SIZE_PER_SCALE / size
        density = log_expit(z) + log_expit(-z) - np.log(size / _SIZE_PER_SCALE)
        return np.asarray(np.where(self.side == 0, density, log_expit(-self.side * z)))


def errors_of(
    summary: Summary, calibrated: Array, raw_centre: Array, observed: Array, least: Array
) -> Errors:
    """The errors of calibrated quantiles that are on the fitting scale, and not yet clipped.

    Their spread counts as at least `least`.
    """
    centre, sd = summary.measure(calibrated)
    sd, side = np.maximum(sd, least), summary.share_on_bound(observed[:, None]).astype(int)
    error = Outcomes(observed, side).residuals(centre, _SIZE_PER_SD * sd)[0]
    # The variance of a standard normal, given that it lies beyond the bound.
    hidden, on_bound = np.zeros_like(error), np.flatnonzero(side)
    bound = (side * (observed - centre) / sd)[on_bound].clip(-8, 8)
    mean = np.sqrt(2 / np.pi) / erfcx(bound / np.sqrt(2))
    hidden[on_bound] = 1 + mean * (bound - mean)
    return Errors(error, sd, centre - raw_centre, hidden)


class LocationScale(NamedTuple):
    """The two regressions, and each case's shift and size from coefficients that did not see it.

    The constants that all steps share are those of the whole history, since `overall.py` allows
    for their errors.
    """

    shift_fit: Regression
    size_fit: Regression
    shift: Array
    size: Array


def fit_location_scale(
    design: Design,
    outcomes: Outcomes,
    columns: tuple[Mapping[Term, Array], Mapping[Term, Array]],
) -> LocationScale:
    """Improve the shift and the size in turn.

    Two coefficients shrink towards a value that depends on the chance that the forecast is faulty.
    A sound forecast's errors are as large as its spread says, and do not follow its anomalies. A
    faulty one's spread and anomalies are partly noise, so only a part of each is expected to hold.
    """
    cases, importance = design.cases, design.cases.importance
    shift_fit = Regression(design, columns[0], _ODDS_IN_SHIFT)
    size_fit = Regression(design, columns[1], _ODDS_IN_SIZE)
    middle = np.median(outcomes.error)
    shift = np.full(len(cases.step), middle)
    size = np.full(len(cases.step), np.abs(outcomes.error - middle).mean() + 1e-6)
    floor = SIZE_FLOOR * relative_spread(cases.spread, design.scaling.mean_spread[cases.step])
    spread = cases.spread / design.scaling.unit[cases.step]
    anomaly = columns[0].get(ANOMALY, 0 * shift)

    def settle(fit: Regression) -> Array:
        return np.asarray(fit.predict() + (fit.overall[-1] - fit.overall)[cases.fold])

    suspicion = _suspicion(outcomes, spread)
    signal, steepest = anomaly.var(), _steepest_fall(design, anomaly, outcomes.error)
    for _ in range(5):
        noise_share = shift_fit.faulty / 2
        variance = (size.mean() / _SIZE_PER_SD) ** 2
        damping = noise_share * variance / (variance + 2 * signal)
        shift_fit.expect(ANOMALY, _unless_refuted(-damping, steepest))
        gradient, curvature = outcomes.derivatives(shift, size)
        gradient += curvature * (shift - shift_fit.predict())
        shift_fit.improve(
            importance * gradient, importance * curvature, float(size.mean()), suspicion
        )
        shift = settle(shift_fit)

        absolute = outcomes.residuals(shift, size)[1]
        mean = float(absolute.mean()) + 1e-6
        sound = min(mean / (spread.mean() + 1e-30), _SIZE_PER_SD)
        fall = _steepest_fall(design, spread, absolute - sound * spread)
        size_fit.expect(SPREAD, sound + _unless_refuted(-noise_share * sound, fall))
        information = outcomes.information(shift, size)
        weights = importance / np.maximum(size / size.mean(), 0.3)
        gradient = absolute - size + information * (size - size_fit.predict())
        size_fit.improve(weights * gradient, weights * information, mean, shift_fit.faulty)
        size = np.maximum(settle(size_fit), floor * mean)
    return LocationScale(shift_fit, size_fit, shift, size)


def _unless_refuted(slope: float, steepest: float) -> float:
    """An expected negative slope, faded if it is steeper than `_steepest_fall` allows."""
    return float(slope * min(steepest**2 / (slope**2 + 1e-30), 1))


def _steepest_fall(design: Design, term: Array, target: Array) -> float:
    """The size of the steepest negative slope of `target` on `term` that the folds leave likely."""
    fold, step = design.cases.fold, design.cases.step
    term, target = (each - design.mean_by_run(each)[step] for each in (term, target))
    squares, products = np.bincount(fold, term**2), np.bincount(fold, term * target)
    total, folds = squares.sum() + 1e-30, len(squares)
    found = products.sum() / total
    scatter = ((products - found * squares) ** 2).sum() * folds / max(folds - 1, 1)
    variance = design.fold_repeats * scatter / total**2 + target.var() / total
    return float(np.sqrt(min(found, 0) ** 2 + 4 * variance))


def _suspicion(outcomes: Outcomes, spread: Array) -> float:
    """The prior chance that the forecast is faulty.

    Faults come together, and errors far from the size that each case's spread claims are one.
    """
    if not (counted := (outcomes.side == 0) & (spread > 0)).any():
        return 1.0
    sizes = np.minimum(np.abs(outcomes.error[counted]) / spread[counted], FARTHEST)
    ratio = sizes.mean() / _SIZE_PER_SD
    return float(1 - 0.9 * np.exp(-((np.log(ratio + 1e-30) / 0.35) ** 2)))
